//! The access model: a buffer, a view of it and an access give the conditions under which the hardware can make it.
//!
//! | An access of | Is described by | Its conditions are |
//! |---|---|---|
//! | A kernel in the IR | A `Place` | Expressions of that kernel (`places`, `offsets`) |
//! | A host | A [`View`] and indices | Values of the host's model (`views`, `vectors`) |
//!
//! The sizes that the hardware moves are in [`tileguard_ir::hardware`].

mod conditions;
mod delinearize;
mod obligations;
mod offsets;
mod places;
mod vectors;
mod views;

pub use conditions::{Condition, Conditions, Rule};
pub use obligations::{Obligation, analyze, analyze_with_loops, discharges, obligations, open_obligations, verdicts};
pub use offsets::Offsets;
pub(crate) use places::Footprint;
pub use vectors::{AsyncCopy, Vector};
pub use views::{Mapping, View, row_major};
