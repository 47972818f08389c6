//! The `.tile` text form.

mod comments;
mod lexer;
mod parse_expr;
mod parse_stmt;
mod parser;
mod printer;

pub(crate) use lexer::is_name;
pub use parser::parse;

/// How tightly `as` and the prefix operators bind. See [`INFIX`](crate::ops::INFIX) for the rest.
const CAST: u8 = 10;
const PREFIX: u8 = 11;
