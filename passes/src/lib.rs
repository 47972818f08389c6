//! The prover, the access analysis and the legalizer of tileguard. `docs/architecture.md` has the map.

mod absent;
#[doc(hidden)]
pub mod access;
#[doc(hidden)]
pub mod analysis;
mod driver;
mod edit;
mod explain;
pub mod host;
mod internal;
mod legalize;
mod model;
mod plan;
#[doc(hidden)]
pub mod prover;
mod tiles;
mod version;

pub use access::Rule;
pub use analysis::Usage;
pub use explain::{Report, SiteReport, Suggestion, Verdict, Witness, check};
pub use legalize::{Dropped, Drops, Legalized, Proved, legalize};
pub use plan::{Options, OutOfBounds};
pub use tiles::lower_tiles;
