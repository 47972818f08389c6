//! Judges the accesses of a Triton kernel's TTIR for one launch, and mends them: it widens offsets that overflow, and
//! adds the masks that are missing.

mod contract;
mod doubts;
mod edit;
mod flags;
mod flow;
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

pub use contract::Contract;
pub use kernel::{Error, Ttir};
pub use launch::{Argument, Contents, Launch, Meaning, Strided, Tensor};
pub use legalize::Legalized;
pub use masks::{Ends, Masks};
pub use overflow::Forecast;
pub use report::{Cause, LaunchReport};
pub use syntax::{SyntaxError, reprint};
