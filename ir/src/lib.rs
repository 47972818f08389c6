//! The tile-level GPU IR of tileguard: its types, builder, text form, verifier and interpreter. No I/O.

mod arena;
mod builder;
mod contract;
mod error;
mod float;
pub mod hardware;
mod index_flow;
pub mod interp;
mod kernel;
mod layout;
pub mod limits;
mod ops;
mod pool;
mod text;
mod types;
mod uniformity;
mod verify;

pub use arena::{Arena, Id};
pub use builder::Builder;
pub use contract::{Clause, Launch, Refusal, evaluate_header};
pub use error::{Error, Result, Span};
pub use float::{FloatFormat, Specials};
pub use index_flow::IndexFlow;
pub use kernel::*;
pub use layout::{Arguments, Elements, Layout};
pub use ops::*;
pub use pool::Pool;
pub use text::parse;
pub use types::{Annotation, Kind, Number, Scalar, Type};
pub use uniformity::Uniformity;

/// Runs one step of a recursion whose depth the input decides, on a stack that grows as needed.
#[inline]
pub fn deep<T>(step: impl FnOnce() -> T) -> T {
    thread_local!(static FIRST: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    let local = 0u8;
    let here = (&raw const local).addr();
    if FIRST.get() == 0 {
        FIRST.set(here);
    }
    // Finding the end of the main thread's stack reads a file, and most runs never get near it.
    if FIRST.get().abs_diff(here) < 32 << 10 { step() } else { stacker::maybe_grow(128 << 10, 4 << 20, step) }
}
