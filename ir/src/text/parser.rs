//! The parser's state: its place in the tokens, and the names in scope.

use std::str::FromStr;

use rustc_hash::{FxHashMap, FxHashSet};

use super::lexer::{Token, TokenKind, Tokens, is_name};
use crate::error::require;
use crate::*;

/// Parses and verifies the kernels of one file.
pub fn parse(source: &str) -> Result<Module> {
    Error::check_limit(Span::default(), "the size of the file", source.len() as u64, limits::SOURCE_BYTES)?;
    let mut tokens = Tokens::starting_at(source, 0);
    let mut parser = Parser {
        source,
        token: tokens.next(),
        following: tokens.next(),
        tokens,
        last_span: Span::default(),
        written_to: 0,
        b: Builder::new(""),
        names: FxHashMap::default(),
        hidden: Vec::new(),
        depth: 0,
        expr_depth: 0,
    };
    let (mut module, mut names, mut exprs) = (Module::default(), FxHashSet::default(), 0);
    while parser.token.kind != TokenKind::End {
        let kernel = parser.kernel()?;
        let is_new = names.insert(kernel.header().name.clone());
        require!(is_new, kernel.header().span, "there is already a kernel named `{}`", kernel.name());
        exprs += kernel.exprs.len() as u64;
        Error::check_limit(kernel.header().span, "the number of expressions", exprs, limits::EXPRESSIONS)?;
        module.kernels.push(kernel);
    }
    module.comments = parser.last_comments();
    Ok(module)
}

#[derive(Clone, Copy)]
pub(super) enum Named {
    Value(SymbolId),
    Buffer(BufferId),
}

pub(super) struct Parser<'a> {
    pub source: &'a str,
    pub tokens: Tokens<'a>,
    pub token: Token<'a>,
    pub following: Token<'a>,
    pub last_span: Span,
    /// The end of the last comment that was taken.
    pub written_to: u32,
    pub b: Builder,
    pub names: FxHashMap<&'a str, Named>,
    /// What each declaration in the open scopes hides.
    pub hidden: Vec<(&'a str, Option<Named>)>,
    pub depth: u64,
    pub expr_depth: u64,
}

impl<'a> Parser<'a> {
    #[inline(never)]
    pub fn advance(&mut self) -> &'a str {
        let Token { span, text, .. } = self.token;
        (self.last_span, self.token, self.following) = (span, self.following, self.tokens.next());
        text
    }

    #[inline(always)]
    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.token.text == text;
        if found {
            self.advance();
        }
        found
    }

    #[inline(always)]
    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.missing(text)) }
    }

    #[cold]
    fn missing(&self, text: &str) -> Error {
        let mut error = self.unexpected(&format!("`{text}`"));
        // A missing semicolon belongs to the line that lacks it.
        if let (";", Error::Invalid { span, .. }) = (text, &mut error)
            && self.token.kind != TokenKind::Stray
        {
            *span = self.last_span;
        }
        error
    }

    #[cold]
    pub fn unexpected(&self, wanted: &str) -> Error {
        self.token.unexpected(wanted)
    }

    /// The builder, set to give its nodes the span from `start` to the last token.
    pub fn since(&mut self, start: Span) -> &mut Builder {
        self.b.span = start.to(self.last_span);
        &mut self.b
    }

    pub fn word(&mut self) -> Result<&'a str> {
        if self.token.kind == TokenKind::Word { Ok(self.advance()) } else { Err(self.unexpected("a name")) }
    }

    /// A word that something is being named.
    pub fn new_name(&mut self) -> Result<&'a str> {
        let (span, name) = (self.token.span, self.word()?);
        require!(is_name(name), span, "`{name}` cannot be a name");
        Ok(name)
    }

    /// One of the words that `T` is spelled with.
    #[inline]
    pub fn keyword<T: FromStr>(&mut self, wanted: &str) -> Result<T> {
        let value = self.token.text.parse().map_err(|_| self.unexpected(wanted))?;
        self.advance();
        Ok(value)
    }

    pub fn scalar(&mut self) -> Result<Scalar> {
        self.keyword("a type such as `i32` or `f16`")
    }

    /// Items with commas between them, up to and including `close`.
    pub fn list<T, C: Default + Extend<T>>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        let mut items = C::default();
        while !self.eat(close) {
            items.extend([item(self)?]);
            if self.token.text != close && !self.eat(",") {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// `word(`, which opens an attribute.
    pub fn attribute(&mut self, word: &str) -> Result<bool> {
        let found = self.eat(word);
        if found {
            self.expect("(")?;
        }
        Ok(found)
    }

    pub fn declare(&mut self, name: &'a str, named: Named) {
        let before = self.names.insert(name, named);
        self.hidden.push((name, before));
    }

    pub fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.hidden.len();
        let result = inside(self);
        for (name, before) in self.hidden.drain(outer..).rev() {
            match before {
                Some(named) => self.names.insert(name, named),
                None => self.names.remove(name),
            };
        }
        result
    }

    /// A new name, with its type if one follows. It is not in scope yet.
    pub fn new_symbol(&mut self, mutable: bool, may_annotate: bool) -> Result<(&'a str, SymbolId)> {
        let span = self.token.span;
        let name = self.new_name()?;
        let annotation = match may_annotate && self.eat(":") {
            true if self.eat("bool") => Some(Annotation::Bool),
            true => Some(Annotation::Scalar(self.scalar()?)),
            false => None,
        };
        self.b.span = span;
        Ok((name, self.b.symbol(name, mutable, annotation)))
    }
}
