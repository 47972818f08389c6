//! The prover, the access analysis and the legalizer of tileguard.

#[doc(hidden)]
pub mod analysis;
mod explain;
pub mod host;
mod legalize;
#[doc(hidden)]
pub mod prover;

pub use analysis::{Rule, Usage};
pub use explain::{Report, SiteReport, Suggestion, Verdict, Witness, check};
pub use legalize::{Dropped, Drops, Legalized, Options, OutOfBounds, Proved, legalize, lower_tiles};
