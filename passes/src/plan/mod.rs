//! Chooses what an access that is not proved becomes, from its open conditions and from what its host can write.
//!
//! `ladder` has the choice, for the accesses of every host and for `cp.async` in the IR (`transfers`). The IR has no
//! masks, so `vectors` cuts its loads and stores into pieces where a host would go lane by lane.

mod guard;
mod ladder;
mod policy;
mod transfers;
mod vectors;

pub use guard::Effort;
pub(crate) use guard::Guard;
pub(crate) use ladder::{Abilities, Ladder, WholeGuards, plan};
pub use ladder::{Action, Plan, Rung};
pub(crate) use policy::Policy;
pub use policy::{Options, OutOfBounds, Outside};
pub(crate) use transfers::{Move, plan_transfer};
pub(crate) use vectors::{Purpose, VectorPlan, VectorPlanner};
