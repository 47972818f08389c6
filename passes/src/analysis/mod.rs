//! Reads a kernel once, and records each expression's value, the facts at each point and each site.
//!
//! Questions come afterwards, in any order. [`analyze`](crate::access::analyze) runs all the steps.

mod address;
mod examples;
mod header;
mod invariants;
mod projection;
mod state;
mod values;
mod walk;

pub(crate) use address::subscript_offsets;
pub use invariants::Loops;
pub(crate) use projection::{Nameable, Projection};
pub use state::{Analysis, CheckSite, Origin, Site, Usage};
pub(crate) use walk::walk;
