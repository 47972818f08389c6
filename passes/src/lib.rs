//! The prover, the access analysis and the legalizer of tileguard.

pub mod analysis;
mod explain;
pub mod host;
mod legalize;
pub mod prover;

pub use explain::{Report, SiteReport, Suggestion, Verdict, Witness, check};
pub use legalize::{Dropped, Drops, Legalized, Options, OutOfBounds, Proved, legalize, lower_tiles};
