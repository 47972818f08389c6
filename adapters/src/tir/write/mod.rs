//! Writes plans back into a function, and makes the changes that have to come before them.

mod guards;
mod lifting;
mod observe;
mod total;
mod writer;

pub(super) use lifting::lifted;
pub(super) use observe::Observer;
pub(super) use total::made_total;
pub(super) use writer::guarded;
