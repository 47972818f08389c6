//! Judges the accesses of a Triton kernel's TTIR, and adds the masks that are missing.

mod kernel;
mod legalize;
mod masks;
mod offsets;
mod reader;
mod syntax;
mod total;

pub use kernel::{Error, Launch, Ttir};
pub use legalize::Legalized;
pub use masks::{Ends, Masks, SpanArgument};
pub use syntax::{SyntaxError, reprint};
