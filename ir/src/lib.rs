//! The tile-level GPU IR of tileguard: its types, builder, text form, verifier and interpreter. No I/O.

mod arena;
mod builder;
mod contract;
mod error;
mod float;
pub mod interp;
mod kernel;
mod layout;
pub mod limits;
mod ops;
mod text;
mod types;
mod uniformity;
mod verify;

pub use arena::{Arena, Id};
pub use builder::Builder;
pub use contract::{Clause, Launch, Refusal, evaluate_header};
pub use error::{Error, Result, Span};
pub use float::{FloatFormat, Specials};
pub use kernel::*;
pub use layout::{Arguments, Elements, Layout};
pub use ops::*;
pub use text::parse;
pub use types::{Annotation, Kind, Number, Scalar, Type};
pub use uniformity::Uniformity;

/// Runs one step of a recursion whose depth the input decides, on a stack that grows as needed.
#[inline]
pub fn deep<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 10, 4 << 20, step)
}
