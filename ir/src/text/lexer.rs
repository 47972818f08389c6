//! Cuts source text into tokens.

use logos::Logos;

use crate::{Error, INFIX, Result, Span, limits};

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
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub kind: TokenKind,
    pub span: Span,
}

/// The tokens, which end with [`TokenKind::End`], and the comments.
pub(super) fn lex(source: &str) -> Result<(Vec<Token>, Vec<Span>)> {
    Error::check_limit(Span::default(), "the size of the file", source.len() as u64, limits::SOURCE_BYTES)?;
    let (mut tokens, mut comments) = (Vec::with_capacity(source.len() / 2), Vec::new());
    for (kind, range) in TokenKind::lexer(source).spanned() {
        let span = Span { start: range.start as u32, end: range.end as u32 };
        match kind {
            Ok(TokenKind::Comment) => comments.push(span),
            Ok(kind) => tokens.push(Token { kind, span }),
            Err(()) => {
                let found = source[range.start..].chars().next().unwrap_or_default();
                let span = Span { end: span.start + found.len_utf8() as u32, ..span };
                return Err(Error::invalid(span, format!("unexpected character {found:?}")));
            }
        }
    }
    let end = tokens.last().map_or(0, |token| token.span.end);
    tokens.push(Token { kind: TokenKind::End, span: Span { start: end, end } });
    Ok((tokens, comments))
}

/// Whether `text` can name a value or a buffer. Most keywords can, since their position tells them apart.
pub(crate) fn is_name(text: &str) -> bool {
    let mut lexer = TokenKind::lexer(text);
    lexer.next() == Some(Ok(TokenKind::Word))
        && lexer.slice() == text
        && !matches!(text, "true" | "false" | "inf" | "let" | "as" | "if" | "else")
}
