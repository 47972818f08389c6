//! Drops the writes whose index was read from outside a memref with no declared fill.

use itertools::Itertools;
use melior::Context;
use melior::ir::block::BlockArgument;
use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::*;
use rustc_hash::FxHashSet;

use super::access::{Access, Kind};
use super::emit::Emitter;
use super::ops::{Written, editable, results_of};
use super::presence::Presence;
use super::reader::Reading;
use super::snapshot::{Handle, Ssa, as_result, blocks_of, is_function, name_of};
use super::{Error, Names, rewrite};
use crate::host::{Check, Test, Verb};

/// Says whether it changed anything.
pub fn guard_writes<'c>(context: &'c Context, reading: &mut Reading<'c>, names: &Names) -> Result<bool, Error<'c>> {
    let location = reading.snapshot.ops[0].location();
    let is_write = |access: &Access| access.is_real() && access.sides[0].verb != Verb::Read;
    let writes = reading.accesses.iter().positions(is_write).collect_vec();
    if !is_loaded(writes.iter().flat_map(|&at| address(reading, at))) {
        return Ok(false);
    }
    let findings = reading.program.findings(false).map_err(|error| Error::Analysis { location, error })?;
    let mut presence = Presence::new(context, reading, findings);
    let flags: Written<Vec<_>> = writes.iter().map(|&at| presence.of_address(at)).collect();
    let (flags, sources) = (flags.map_err(|message| Error::internal(location, message))?, presence.into_sources());
    let is_unclear = |(at, checks): &&(usize, Vec<Check>)| {
        checks.iter().any(|check| check.test == Test::Lower) && !is_loaded(address(reading, *at))
    };
    if let Some(&(at, _)) = sources.iter().find(is_unclear) {
        let (access, snapshot) = (&reading.accesses[at], &reading.snapshot);
        let message = format!(
            "this element may be before the start of {}, and a write takes its index from it: \
             give it a `tileguard.fill` if it should count as 0 there, or put it under a test of its index",
            names.of(snapshot.values[access.sides[0].memref])
        );
        return Err(Error::Invalid { location: snapshot.ops[access.op.handle].location(), message });
    }
    for (at, flag) in writes.into_iter().zip(flags).filter_map(|(at, flag)| Some((at, flag?))) {
        guard(context, reading, at, flag).map_err(|message| Error::internal(location, message))?;
    }
    Ok(!sources.is_empty())
}

fn address<'c>(reading: &Reading<'c>, at: usize) -> impl Iterator<Item = Ssa<'c>> {
    reading.accesses[at].address_operands().iter().map(|&id| reading.snapshot.values[id])
}

/// A flag for each lane narrows the mask of a scatter, and one for all becomes a branch.
fn guard<'c>(context: &'c Context, reading: &mut Reading<'c>, at: usize, flag: Ssa<'c>) -> Written<()> {
    let emitter = Emitter::new(context, reading, at);
    if let (&Kind::Masked { mask, .. }, true) = (&emitter.access.kind, flag.r#type().is_vector()) {
        let (op, position) = (emitter.original(), if emitter.access.masking.is_some() { 0 } else { mask });
        let old = OperationLike::operand(&op, position).map_err(|error| error.to_string())?;
        editable(op).set_operand(position, emitter.arith("andi", &[old, flag])?);
        return Ok(());
    }
    rewrite::replace(context, reading, at, |emitter| {
        emitter.branch(Some(flag), &emitter.result_types(), |it| it.repeat().map(results_of), Emitter::outside)
    })
}

/// Whether one of `values` is computed from what is in memory.
fn is_loaded<'c>(values: impl Iterator<Item = Ssa<'c>>) -> bool {
    let (mut pending, mut seen) = (values.collect_vec(), FxHashSet::default());
    while let Some(value) = pending.pop() {
        let Some((op, is_counter)) = owner(value).filter(|_| seen.insert(value.to_raw().ptr)) else { continue };
        if ["load", "gather", "transfer_read", "atomic"].iter().any(|word| name_of(op).contains(word)) {
            return true;
        }
        let bounds = op.operand_count() - if is_counter { op.result_count() } else { 0 };
        pending.extend(OperationLike::operands(&op).take(bounds));
        for block in OperationLike::regions(&op).flat_map(blocks_of).filter(|_| !is_counter) {
            BlockLike::terminator(&block).inspect(|end| pending.extend(OperationLike::operands(end)));
        }
    }
    false
}

/// The operation that gives a value or whose block takes it, and whether the value is the counter of that `for`.
fn owner(value: Ssa) -> Option<(Handle, bool)> {
    if let Some(result) = as_result(value) {
        return Some((super::handle(result.owner()), false));
    }
    let argument = BlockArgument::try_from(value).ok()?;
    let op = BlockLike::parent_operation(&argument.owner()).map(super::handle)?;
    let name = name_of(op);
    (!is_function(&name)).then_some((op, name.ends_with(".for") && argument.argument_number() == 0))
}
