//! Parses kernels and statements, and resolves names.

use std::str::FromStr;

use itertools::Itertools;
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
    let (mut module, mut names) = (Module::default(), FxHashSet::default());
    while parser.token.kind != TokenKind::End {
        let kernel = parser.kernel()?;
        let is_new = names.insert(kernel.header().name.clone());
        require!(is_new, kernel.header().span, "there is already a kernel named `{}`", kernel.name());
        module.kernels.push(kernel);
    }
    module.comments = parser.comments_before(u32::MAX);
    Ok(module)
}

#[derive(Clone, Copy)]
pub(super) enum Named {
    Value(SymbolId),
    Buffer(BufferId),
}

pub(super) struct Parser<'a> {
    source: &'a str,
    tokens: Tokens<'a>,
    pub token: Token<'a>,
    pub following: Token<'a>,
    last_span: Span,
    /// The end of the last comment that was taken.
    written_to: u32,
    pub b: Builder,
    pub names: FxHashMap<&'a str, Named>,
    /// What each declaration in the open scopes hides.
    hidden: Vec<(&'a str, Option<Named>)>,
    depth: u64,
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
    fn new_name(&mut self) -> Result<&'a str> {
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
    fn attribute(&mut self, word: &str) -> Result<bool> {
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

    fn next_comment_before(&mut self, end: u32) -> Option<(Span, Name)> {
        let span = self.tokens.comments.front().copied().filter(|span| span.start < end)?;
        self.tokens.comments.pop_front();
        Some((span, self.source[span.range()][2..].trim_end().into()))
    }

    fn comments_before(&mut self, end: u32) -> Vec<Name> {
        std::iter::from_fn(|| self.next_comment_before(end)).map(|(_, text)| text).collect()
    }

    /// Keeps the comments and the blank lines that stand before the next token.
    fn trivia(&mut self) {
        let next = self.token.span.start;
        self.written_to = self.written_to.max(self.last_span.end);
        loop {
            let comment = self.next_comment_before(next);
            let start = comment.as_ref().map_or(next, |(span, _)| span.start);
            // A comment from inside the last statement has no gap before it.
            let gap = self.source.get(self.written_to as usize..start as usize).unwrap_or("");
            let breaks = gap.matches('\n').count();
            if breaks > 1 && !self.b.body.is_empty() && (comment.is_some() || self.token.text != "}") {
                self.b.push(StmtKind::BlankLine);
            }
            let Some((span, text)) = comment else { return };
            let follows_comment = matches!(self.b.body.last(), Some(Stmt { kind: StmtKind::Comment { .. }, .. }));
            self.b.push(StmtKind::Comment { text, trailing: breaks == 0 && !follows_comment });
            self.written_to = self.written_to.max(span.end);
        }
    }

    fn kernel(&mut self) -> Result<Kernel> {
        self.expect("kernel")?;
        let span = self.token.span;
        self.b = Builder::new(self.new_name()?);
        self.b.header.span = span;
        self.names.clear();
        self.hidden.clear();
        self.expect("(")?;
        // Growing by doubling would cost a long kernel a good part of its parsing time.
        let rest = &self.source[span.end as usize..];
        let bytes = rest.find("kernel").unwrap_or(rest.len()).min(1 << 20);
        self.b.exprs.reserve(bytes / 4);
        self.b.places.reserve(bytes / 48);
        self.declare_scalar_params();
        self.b.header.params = self.list(")", Self::param)?;
        self.expect("grid")?;
        self.expect("(")?;
        self.b.header.grid = self.list(")", Self::expr)?;
        self.expect("block")?;
        self.expect("(")?;
        self.b.header.block = self.list(")", Self::count)?;
        while self.eat("requires") {
            let condition = self.expr()?;
            self.b.header.requires.push(condition);
        }
        self.b.header.comments = self.comments_before(self.token.span.start);
        self.b.body = self.block()?;
        std::mem::replace(&mut self.b, Builder::new("")).finish_parsed()
    }

    /// Looks ahead through the parameters, so that a buffer's shape may use a scalar that follows it.
    fn declare_scalar_params(&mut self) {
        let mut tokens = Tokens::starting_at(self.source, self.last_span.end);
        let mut depth = 1;
        for (token, colon, _, bracket) in std::iter::repeat_with(|| tokens.next()).tuple_windows() {
            match token.text {
                "(" | "[" => depth += 1,
                ")" | "]" if depth > 1 => depth -= 1,
                ")" | "]" | "" => return,
                name if depth == 1 && colon.text == ":" && bracket.text != "[" => {
                    self.b.span = token.span;
                    let symbol = self.b.symbol(name, false, None);
                    self.declare(name, Named::Value(symbol));
                }
                _ => {}
            }
        }
    }

    fn param(&mut self) -> Result<Param> {
        let span = self.token.span;
        let name = self.new_name()?;
        self.expect(":")?;
        if self.following.text == "[" {
            let buffer = self.buffer(name, Storage::Own(Space::Global))?;
            require!(!self.names.contains_key(name), span, "there are two parameters named `{name}`");
            let buffer = self.b.buffers.push(buffer, span);
            self.declare(name, Named::Buffer(buffer));
            return Ok(Param::Buffer(buffer));
        }
        match (self.scalar()?, self.names.get(name)) {
            (scalar, Some(&Named::Value(symbol))) if self.b.symbols.span(symbol) == span => {
                Ok(Param::Scalar(symbol, scalar))
            }
            _ => Err(Error::invalid(span, format!("there are two parameters named `{name}`"))),
        }
    }

    fn buffer(&mut self, name: &str, storage: Storage) -> Result<Buffer> {
        let mut buffer = Buffer::new(name, storage, self.scalar()?, &[]);
        self.expect("[")?;
        buffer.dims = self.list("]", Self::expr)?;
        loop {
            if buffer.strides.is_none() && self.attribute("strides")? {
                buffer.strides = Some(self.list(")", Self::expr)?);
                continue;
            } else if !buffer.readonly && self.eat("readonly") {
                buffer.readonly = true;
                continue;
            } else if buffer.align.is_none() && self.attribute("align")? {
                buffer.align = Some(self.count()?);
            } else if buffer.swizzle.is_none() && self.attribute("swizzle")? {
                buffer.swizzle = Some(self.count()?);
            } else if buffer.fill.is_none() && self.attribute("fill")? {
                let negative = self.eat("-");
                buffer.fill = Some(self.number(negative)?);
            } else {
                return Ok(buffer);
            }
            self.expect(")")?;
        }
    }

    fn nested(&mut self, inside: impl FnOnce(&mut Self) -> Result<()>) -> Result<Block> {
        self.depth += 1;
        Error::check_limit(self.token.span, "the nesting of blocks", self.depth, limits::NESTING)?;
        let outer = std::mem::take(&mut self.b.body);
        deep(|| self.scoped(inside))?;
        self.depth -= 1;
        Ok(std::mem::replace(&mut self.b.body, outer))
    }

    fn block(&mut self) -> Result<Block> {
        self.expect("{")?;
        self.nested(|parser| {
            loop {
                parser.trivia();
                if parser.eat("}") {
                    return Ok(());
                }
                parser.stmt()?;
            }
        })
    }

    fn stmt(&mut self) -> Result<()> {
        let start = self.token.span;
        if self.token.kind != TokenKind::Word {
            return Err(self.unexpected("a statement or `}`"));
        }
        let kind = match (self.token.text, self.following.text) {
            (_, "=") => {
                let symbol = self.value_name()?;
                self.advance();
                StmtKind::Assign(symbol, self.expr()?)
            }
            (_, "[") => {
                let place = self.place()?;
                self.expect("=")?;
                StmtKind::Store(place, self.expr()?)
            }
            ("if" | "while" | "for", _) => {
                let kind = self.control()?;
                self.b.body.push(Stmt { kind, span: start });
                return Ok(());
            }
            (word, "(") if word != "assume" => StmtKind::Eval(self.expr()?),
            _ => self.keyword_stmt()?,
        };
        self.expect(";")?;
        self.since(start).push(kind);
        Ok(())
    }

    fn control(&mut self) -> Result<StmtKind> {
        match self.advance() {
            "if" => {
                let (condition, then) = (self.expr()?, self.block()?);
                let otherwise = match self.eat("else") {
                    true if self.token.text == "if" => self.nested(Self::stmt)?,
                    true => self.block()?,
                    false => Block::new(),
                };
                Ok(StmtKind::If(condition, then, otherwise))
            }
            "while" => Ok(StmtKind::While(self.expr()?, self.block()?)),
            _ => self.scoped(|parser| {
                let (name, symbol) = parser.new_symbol(false, false)?;
                parser.expect("in")?;
                let start = parser.expr()?;
                parser.expect("..")?;
                let (end, step) = (parser.expr()?, parser.clause("step")?);
                parser.declare(name, Named::Value(symbol));
                Ok(StmtKind::For(Counter { symbol, start, end, step }, parser.block()?))
            }),
        }
    }

    /// `word expr`, if it is there.
    fn clause(&mut self, word: &str) -> Result<Option<ExprId>> {
        self.eat(word).then(|| self.expr()).transpose()
    }

    fn keyword_stmt(&mut self) -> Result<StmtKind> {
        let first = self.token;
        Ok(match self.advance() {
            word @ ("let" | "var") => {
                let (name, symbol) = self.new_symbol(word == "var", true)?;
                self.expect("=")?;
                let value = self.expr()?;
                self.declare(name, Named::Value(symbol));
                StmtKind::Let(symbol, value)
            }
            word @ ("shared" | "local" | "view") => self.declaration(word)?,
            "return" => StmtKind::Return,
            "barrier" => StmtKind::Barrier,
            "assume" => StmtKind::Assume(self.expr()?),
            word @ ("copy" | "scan" | "reduce") => self.tile(word)?,
            "wgmma" if self.eat(".") => StmtKind::WgmmaWait(self.expect("wait").and_then(|()| self.count())?),
            "wgmma" => StmtKind::Wgmma(Wgmma {
                accumulator: self.place()?,
                a: self.after_comma(Self::place)?,
                b: self.after_comma(Self::place)?,
            }),
            "cp" if self.eat(".") => match self.token.text {
                _ if self.eat("async") => self.transfer()?,
                _ if self.eat("commit") => StmtKind::Commit,
                _ if self.eat("wait") => StmtKind::Wait(self.count()?),
                _ => return Err(self.unexpected("`async`, `commit` or `wait`")),
            },
            _ => return Err(first.unexpected("a statement")),
        })
    }

    fn declaration(&mut self, word: &str) -> Result<StmtKind> {
        let span = self.token.span;
        let name = self.new_name()?;
        self.expect(":")?;
        let mut buffer = self.buffer(name, Storage::Own(if word == "local" { Space::Local } else { Space::Shared }))?;
        if word == "view" {
            self.expect("=")?;
            buffer.storage = Storage::View { parent: self.buffer_name()?, offset: self.clause("+")? };
        }
        let buffer = self.b.buffers.push(buffer, span);
        self.declare(name, Named::Buffer(buffer));
        Ok(StmtKind::Declare(buffer))
    }

    fn transfer(&mut self) -> Result<StmtKind> {
        let is_pointers = self.eat("&");
        let destination = self.place()?;
        self.expect(",")?;
        if is_pointers {
            self.expect("&")?;
        }
        let source = self.place()?;
        let mut form = TransferForm::Regions;
        if is_pointers {
            for place in [destination, source] {
                require!(self.b[place].run.is_none(), self.b.places.span(place), "a pointer names one element");
            }
            self.expect(",")?;
            let count = self.count()?;
            form = if self.eat("bytes") { TransferForm::Bytes(count) } else { TransferForm::Elements(count) };
        }
        let (take, zero_unless) = (self.clause("take")?, self.clause("zero_unless")?);
        Ok(StmtKind::Transfer(Transfer { take, zero_unless, ..self.b.transfer(destination, source, form) }))
    }

    fn tile(&mut self, word: &str) -> Result<StmtKind> {
        let is_async = word == "copy" && self.eat(".");
        if is_async {
            self.expect("async")?;
        }
        let destination = self.place()?;
        self.expect(",")?;
        let source = self.place()?;
        let kind = match word {
            "scan" => TileKind::Scan(self.scoped(Self::operator)?),
            "reduce" => TileKind::Reduce(self.scoped(Self::operator)?),
            _ if is_async => TileKind::CopyAsync,
            _ => TileKind::Copy,
        };
        Ok(StmtKind::Tile(Tile { kind, destination, source }))
    }

    fn operator(&mut self) -> Result<Operator> {
        self.expect("with")?;
        self.expect("(")?;
        let span = self.token.span;
        let operands: Vec<_> = self.list(")", |parser| parser.new_symbol(false, false))?;
        let [(left_name, left), (right_name, right)] = operands[..] else {
            return Err(Error::invalid(span, "an operator takes two operands"));
        };
        require!(left_name != right_name, span, "both operands are named `{left_name}`");
        self.declare(left_name, Named::Value(left));
        self.declare(right_name, Named::Value(right));
        self.expect("=>")?;
        Ok(Operator { left, right, body: self.expr()? })
    }
}
