//! Judges the accesses of a Triton kernel's TTIR for one launch, and mends them: it widens offsets that overflow, and
//! adds the masks that are missing.

mod amounts;
mod contract;
mod doubts;
mod edit;
mod flags;
mod flow;
mod forecast;
mod kernel;
mod launch;
mod legalize;
mod masks;
mod overflow;
mod pointers;
mod reader;
mod report;
mod rows;
mod sites;
mod syntax;
mod total;
mod widen;

pub use contract::Contract;
pub use forecast::Forecast;
pub use kernel::{Error, Ttir};
pub use launch::{Argument, Contents, Launch, Meaning, Strided, Tensor};
pub use legalize::Legalized;
pub use masks::{Ends, Masks};
pub use report::{Cause, LaunchReport};
pub use syntax::{SyntaxError, reprint};
