//! Drops the writes whose index was never there, as in `Out[Index[i]] = x` with `i` past the end of `Index`.
//!
//! This runs before any guard is written, since a guarded load gives an ordinary 0. Afterwards no write depends on
//! [absence](IndexFlow), so the other rewrites need not know of it.

mod loaded;
mod presence;
mod state;
mod writes;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tileguard_ir::*;

use crate::access::{Rule, analyze};
use crate::analysis::Site;
use crate::internal::as_internal;
use loaded::Loaded;
use state::WriteGuards;

/// `None` if no write needs a guard. With `evaluates_all`, a dropped write still loads its operands.
pub(crate) fn guard_writes(kernel: &Kernel, open: &[Site], evaluates_all: bool) -> Result<Option<Kernel>> {
    let is_open: FxHashSet<PlaceId> = open.iter().map(|site| site.place).collect();
    let flow = IndexFlow::of(kernel, |place| is_open.contains(&place));
    if flow.writes().is_empty() {
        return Ok(None);
    }
    refuse_unclear_starts(kernel, &flow)?;
    let guards = WriteGuards::add(analyze(kernel), &flow, Rule::is_bound, evaluates_all);
    guards.map(|guarded| guarded.finish().map_err(as_internal)).transpose()
}

/// The author of `Out[Ends[b - 1]] = x` may mean 0 for the element before the first, or may mean no write.
fn refuse_unclear_starts(kernel: &Kernel, flow: &IndexFlow) -> Result<()> {
    let loaded = Loaded::of(kernel);
    let is_candidate = |&place: &PlaceId| flow.is_source(place) && !kernel.indices(place).any(|at| loaded.feeds(at));
    let mut reads = &kernel.places.iter().map(|(place, _)| place).filter(is_candidate).collect_vec()[..];
    let any_is_unclear = |reads: &[PlaceId]| {
        let flow =
            IndexFlow::of(kernel, |place| reads.binary_search_by_key(&place.index(), |read| read.index()).is_ok());
        WriteGuards::add(analyze(kernel), &flow, Rule::is_start, false).is_some()
    };
    if reads.is_empty() || !any_is_unclear(reads) {
        return Ok(());
    }
    while reads.len() > 1 {
        let (first, second) = reads.split_at(reads.len() / 2);
        reads = if any_is_unclear(first) { first } else { second };
    }
    let name = &kernel[kernel[reads[0]].buffer].name;
    let message = format!("this element may be before the start of `{name}`, and a write takes its index from it");
    let help = format!(
        "if it should count as 0 there, declare `{name}` with `fill(0)`; \
         if the write should not happen there, put it under an `if`"
    );
    Err(Error::invalid(kernel.places.span(reads[0]), message).with_help(help))
}
