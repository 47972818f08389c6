//! Cuts source text into tokens.

use std::collections::VecDeque;

use logos::Logos;

use crate::{Error, INFIX, Span};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\f\u{feff}\u{a0}]+")]
pub(super) enum TokenKind {
    #[regex(r"[\p{XID_Start}_]\p{XID_Continue}*")]
    Word,
    #[regex(r"[0-9][0-9_]*|0x[0-9a-fA-F_]+")]
    Int,
    #[regex(r"[0-9][0-9_]*(\.[0-9][0-9_]*([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)")]
    Float,
    /// With its position in [`INFIX`].
    #[regex(r"[-+*/%<>&|^]|<<|>>|<=|>=|==|!=|&&|\|\|", |lexer| INFIX.iter().position(|it| it.0 == lexer.slice()).map(|at| at as u8))]
    Infix(u8),
    #[regex(r"[=!?:;,.(){}\[\]]|\+:|\.\.|=>")]
    Mark,
    #[regex(r"//[^\r\n]*", allow_greedy = true)]
    Comment,
    /// A character that starts no token. No rule of the grammar takes it.
    Stray,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: TokenKind,
    pub span: Span,
    pub text: &'a str,
}

impl Token<'_> {
    pub fn unexpected(self, wanted: &str) -> Error {
        Error::invalid(
            self.span,
            match self.kind {
                TokenKind::Stray => format!("unexpected character {:?}", self.text.chars().next().unwrap_or_default()),
                TokenKind::End => format!("expected {wanted}, found the end of the file"),
                _ => format!("expected {wanted}, found `{}`", self.text),
            },
        )
    }
}

/// Gives tokens on demand, and [`TokenKind::End`] for ever after the last.
pub(super) struct Tokens<'a> {
    lexer: logos::Lexer<'a, TokenKind>,
    /// Those that were passed, and that the parser has not taken yet.
    pub comments: VecDeque<Span>,
    end: u32,
}

impl<'a> Tokens<'a> {
    pub fn starting_at(source: &'a str, start: u32) -> Self {
        let mut lexer = TokenKind::lexer(source);
        lexer.bump(start as usize);
        Self { lexer, comments: VecDeque::new(), end: start }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Token<'a> {
        while let Some(kind) = self.lexer.next() {
            let span = Span { start: self.lexer.span().start as u32, end: self.lexer.span().end as u32 };
            if kind != Ok(TokenKind::Comment) {
                self.end = span.end;
                return Token { kind: kind.unwrap_or(TokenKind::Stray), span, text: self.lexer.slice() };
            }
            self.comments.push_back(span);
        }
        Token { kind: TokenKind::End, span: Span { start: self.end, end: self.end }, text: "" }
    }
}

/// Whether `text` can name a value or a buffer. Most keywords can, since their position tells them apart.
pub(crate) fn is_name(text: &str) -> bool {
    let mut lexer = TokenKind::lexer(text);
    lexer.next() == Some(Ok(TokenKind::Word))
        && lexer.slice() == text
        && !matches!(text, "true" | "false" | "inf" | "let" | "as" | "if" | "else")
}
