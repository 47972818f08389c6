//! Works out in the function whether each lane of a value is present: computed from no element that was outside a
//! memref with no declared fill.
//!
//! Absence passes through arithmetic, moves of lanes, the results of branches, views and the indices of further reads.
//! It stops at a value that a loop or a block takes, at a call and at memory.

use itertools::Itertools;
use melior::Context;
use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::*;
use rustc_hash::FxHashMap;

use super::access::Kind;
use super::emit::Emitter;
use super::ops::{Ops, Written, editable, results_of};
use super::reader::Reading;
use super::snapshot::{Handle, Ssa, as_result, blocks_of, name_of};
use super::types::{lane_type, scalar_bits, shape_of};
use crate::host::{At, Check, Finding, Role, Test};
use crate::ir::{Compare, deep};
use crate::ssa::Id;

/// Each takes its lanes from so many first operands, and positions after them.
const MOVES: [(&str, usize); 12] = [
    ("vector.broadcast", 1),
    ("vector.deinterleave", 1),
    ("vector.extract", 1),
    ("vector.extract_strided_slice", 1),
    ("vector.from_elements", usize::MAX),
    ("vector.insert", 2),
    ("vector.insert_strided_slice", 2),
    ("vector.interleave", 2),
    ("vector.shape_cast", 1),
    ("vector.shuffle", 2),
    ("vector.to_elements", 1),
    ("vector.transpose", 1),
];
const BRANCHES: [&str; 4] = ["affine.if", "scf.execute_region", "scf.if", "scf.index_switch"];

/// An `i1` for all lanes, a vector of them, or `None` for a value that is always present.
type Flag<'c> = Option<Ssa<'c>>;

pub struct Presence<'c, 'r> {
    context: &'c Context,
    reading: &'r mut Reading<'c>,
    findings: Vec<Vec<Finding>>,
    /// The position of the access that gives a value.
    reads: FxHashMap<Id, usize>,
    flags: FxHashMap<Id, Flag<'c>>,
    /// The reads whose values may be absent, with the checks that decide that.
    sources: Vec<(usize, Vec<Check>)>,
}

impl<'c, 'r> Presence<'c, 'r> {
    pub fn new(context: &'c Context, reading: &'r mut Reading<'c>, findings: Vec<Vec<Finding>>) -> Self {
        let accesses = reading.accesses.iter().enumerate().filter(|(_, access)| access.is_real());
        let reads = accesses.filter_map(|(at, access)| Some((*access.outermost().results.first()?, at))).collect();
        Self { context, reading, findings, reads, flags: FxHashMap::default(), sources: Vec::new() }
    }

    pub fn into_sources(self) -> Vec<(usize, Vec<Check>)> {
        self.sources
    }

    /// Of the address of the access at this position.
    pub fn of_address(&mut self, at: usize) -> Written<Flag<'c>> {
        let access = &self.reading.accesses[at];
        let (operands, op) = (access.address_operands().to_vec(), self.reading.snapshot.ops[access.outermost().handle]);
        let flags: Vec<Flag> = operands.into_iter().map(|id| self.of(id)).try_collect()?;
        all(Ops::before(self.context, op), flags)
    }

    fn of(&mut self, id: Id) -> Written<Flag<'c>> {
        if let Some(&known) = self.flags.get(&id) {
            return Ok(known);
        }
        let Some(result) = as_result(self.reading.snapshot.values[id]) else { return Ok(None) };
        let op = super::handle(result.owner());
        let ids = results_of(op).into_iter().filter_map(|value| self.reading.snapshot.id_of(value)).collect_vec();
        // In a graph region, a value can be computed from itself.
        self.flags.extend(ids.iter().map(|&id| (id, None)));
        let flags = deep(|| match self.reads.get(&id) {
            Some(&at) => Ok(vec![self.of_read(at)?]),
            None => self.of_results(op),
        })?;
        self.flags.extend(ids.into_iter().zip(flags));
        Ok(self.flags[&id])
    }

    /// By position, since working out one flag can replace the value of a later operand.
    fn of_operands(&mut self, op: Handle<'c>, positions: impl Iterator<Item = usize>) -> Written<Vec<Flag<'c>>> {
        let of = |at| {
            let id = OperationLike::operand(&op, at).ok().and_then(|value| self.reading.snapshot.id_of(value));
            id.map_or(Ok(None), |id| self.of(id))
        };
        positions.map(of).collect()
    }

    fn of_read(&mut self, at: usize) -> Written<Flag<'c>> {
        let (address, checks) = (self.of_address(at)?, self.bounds_to_test(at));
        let mut emitter = Emitter::new(self.context, self.reading, at);
        let (ops, access, result) = (emitter.ops, emitter.access, results_of(emitter.original())[0]);
        let mut inside = emitter.test(checks.iter().copied().filter(|check| check.at != At::Each))?;
        if let lanes @ [_, ..] = &checks.iter().copied().filter(|check| check.at == At::Each).collect_vec()[..] {
            let mut mask = emitter.mask(None, lanes)?;
            if !access.moving.is_empty() {
                mask = emitter.in_result_order(mask, &shape_of(result.r#type()).unwrap_or_default())?;
            }
            inside = all(ops, [inside, Some(mask)])?;
        }
        if !checks.is_empty() {
            emitter.pad_with_fill()?;
            self.sources.push((at, checks));
        }
        let flag = all(ops, [address, inside])?;
        match access.kind {
            // A lane that is off takes its value from the last operand.
            Kind::Masked { mask, .. } if access.masking.is_none() && !access.op.name.contains("transfer") => {
                let op = emitter.original();
                let other = self.of_operands(op, [mask + 1].into_iter())?[0];
                chosen(
                    ops,
                    OperationLike::operand(&op, mask).map_err(|error| error.to_string())?,
                    [flag, other],
                    result,
                )
            }
            _ => Ok(flag),
        }
    }

    /// The checks of a read that are not proved, unless it has a fill to give where they fail.
    fn bounds_to_test(&self, at: usize) -> Vec<Check> {
        let (access, bounds) = (&self.reading.accesses[at], &self.reading.program.operation_at(at).operands[0].bounds);
        if access.has_declared_fill || !matches!(access.kind, Kind::Element | Kind::Vector | Kind::Masked { .. }) {
            return Vec::new();
        }
        let open = self.findings[at][0].open.iter().copied();
        let open = open.filter(|check| matches!(bounds[check.bound].role, Role::Inside | Role::Clamp { .. }));
        // A transfer pads past an end that it may reach, and its padding is poison.
        let padded = bounds.iter().positions(|bound| bound.role == Role::Clamp { is_on: true });
        open.chain(padded.map(|bound| Check { operand: 0, bound, test: Test::Upper, at: At::Each })).collect()
    }

    fn of_results(&mut self, op: Handle<'c>) -> Written<Vec<Flag<'c>>> {
        let (name, ops, count) = (name_of(op), Ops::before(self.context, op), op.operand_count());
        if BRANCHES.contains(&&name[..]) {
            return self.of_branch(op);
        }
        let (dialect, short) = name.split_once('.').unwrap_or_default();
        let carrying = match (dialect, short) {
            ("arith" | "index" | "math", _) | ("gpu", "shuffle") | ("vector", "bitcast" | "fma" | "reduction") => count,
            ("affine", "apply" | "min" | "max" | "linearize_index" | "delinearize_index") => count,
            // The source, and where the view starts in it.
            ("memref", "subview" | "reinterpret_cast") => 1 + dynamic_offsets(op),
            ("memref", "view") => 2,
            ("memref", "dim" | "alloc" | "alloca" | "rank") => 0,
            ("memref", _) => count.min(1),
            _ if MOVES.iter().any(|moves| moves.0 == name) => count,
            _ => 0,
        };
        let flags = self.of_operands(op, 0..carrying)?;
        if flags.iter().all(Option::is_none) {
            return Ok(Vec::new());
        }
        let (operands, results) = (OperationLike::operands(&op).collect_vec(), results_of(op));
        let flag = match (&name[..], MOVES.iter().find(|moves| moves.0 == name)) {
            (_, Some(&(_, sources))) => return moved(ops, op, sources.min(count), &flags),
            ("arith.select", _) => all(ops, [flags[0], chosen(ops, operands[0], [flags[1], flags[2]], results[0])?])?,
            ("vector.bitcast", _) => flags[0].map(|flag| recut(ops, flag, operands[0], results[0])).transpose()?,
            ("vector.reduction", _) => {
                let whole = flags[0].map(|flag| in_all_lanes(ops, flag)).transpose()?;
                all(ops, flags[1..].iter().copied().chain([whole]))?
            }
            ("gpu.shuffle", _) => all(ops, [flags[0].map(|flag| shuffled(ops, op, flag)).transpose()?, flags[1]])?,
            _ => all(ops, flags)?,
        };
        // Of a memref's metadata, only the offset says where a view starts.
        let is_carried = |at: usize| name != "memref.extract_strided_metadata" || at == 1;
        Ok((0..results.len()).map(|at| flag.filter(|_| is_carried(at))).collect())
    }

    /// Gives the branch one more result for each that may be absent.
    fn of_branch(&mut self, op: Handle<'c>) -> Written<Vec<Flag<'c>>> {
        let blocks = OperationLike::regions(&op).flat_map(blocks_of).filter_map(|block| BlockLike::terminator(&block));
        let ends = blocks.filter(|&end| name_of(end).ends_with(".yield")).collect_vec();
        let (ops, count) = (Ops::before(self.context, op), op.result_count());
        let conditions = self.of_operands(op, 0..op.operand_count())?;
        let yielded: Vec<Vec<Flag>> = ends.iter().map(|&end| self.of_operands(end, 0..count)).try_collect()?;
        let (condition, old) = (all(ops, conditions)?, results_of(op));
        let carried = (0..count).filter(|&at| yielded.iter().any(|flags| flags[at].is_some())).collect_vec();
        if carried.is_empty() {
            return Ok(vec![condition; count]);
        }
        for (&end, flags) in ends.iter().zip(&yielded) {
            let flag = |&at: &usize| for_each_lane(Ops::before(self.context, end), flags[at], old[at]);
            let more: Vec<Ssa> = carried.iter().map(flag).try_collect()?;
            editable(end).set_operands(&OperationLike::operands(&end).chain(more).collect_vec());
        }
        let flag_types = carried.iter().map(|&at| ops.like(old[at], ops.integer(1)));
        let types = old.iter().map(ValueLike::r#type).chain(flag_types).collect_vec();
        let new = like_op(ops, op, &OperationLike::operands(&op).collect_vec(), &types)?;
        let after = OperationLike::next_in_block(&op).ok_or("a branch ends a block")?;
        // SAFETY: the first results have the same types, and no access is a branch.
        unsafe { self.reading.snapshot.replace(op, &new) };
        let own = |at| carried.iter().position(|&other| other == at).map(|position| new[count + position]);
        (0..count).map(|at| all(Ops { before: after, ..ops }, [condition, own(at)])).collect()
    }
}

fn dynamic_offsets(op: Handle) -> usize {
    let sizes =
        op.attribute("operandSegmentSizes").ok().and_then(|it| attribute::DenseI32ArrayAttribute::try_from(it).ok());
    sizes.and_then(|sizes| sizes.element(1).ok()).unwrap_or(0) as usize
}

/// The same operation on other values. It takes over the regions.
fn like_op<'c>(ops: Ops<'c>, op: Handle<'c>, operands: &[Ssa<'c>], results: &[Type<'c>]) -> Written<Vec<Ssa<'c>>> {
    let take_body = |old: RegionRef| {
        let new = Region::new();
        // SAFETY: both regions exist, and the old one is left empty.
        unsafe { mlir_sys::mlirRegionTakeBody(new.to_raw(), old.to_raw()) };
        new
    };
    // The builder keeps a pointer to the name.
    let (name, regions) = (name_of(op), OperationLike::regions(&op).map(take_body).collect());
    let builder = ops.builder(&name, operands, results).add_attributes(&op.attributes().collect_vec());
    ops.build(builder.add_regions_vec(regions))
}

fn all<'c>(ops: Ops<'c>, flags: impl IntoIterator<Item = Flag<'c>>) -> Written<Flag<'c>> {
    let flags = flags.into_iter().flatten().unique_by(|flag| flag.to_raw().ptr).collect_vec();
    let vector = flags.iter().map(ValueLike::r#type).find(TypeLike::is_vector);
    flags.into_iter().try_fold(None, |all, flag| {
        let flag = vector.map_or(Ok(flag), |ty| ops.broadcast(flag, ty))?;
        all.map_or(Ok(flag), |all| ops.arith("andi", &[all, flag])).map(Some)
    })
}

/// A flag with the shape of `value`.
fn for_each_lane<'c>(ops: Ops<'c>, flag: Flag<'c>, value: Ssa<'c>) -> Written<Ssa<'c>> {
    let ty = ops.like(value, ops.integer(1));
    flag.map_or_else(|| ops.number(1, ty), |flag| ops.broadcast(flag, ty))
}

fn chosen<'c>(ops: Ops<'c>, condition: Ssa<'c>, arms: [Flag<'c>; 2], result: Ssa<'c>) -> Written<Flag<'c>> {
    if arms.iter().all(Option::is_none) {
        return Ok(None);
    }
    let [then, otherwise] = arms.map(|arm| for_each_lane(ops, arm, result));
    ops.arith("select", &[condition, then?, otherwise?]).map(Some)
}

/// The flags take the same way as the lanes of the first `sources` operands.
fn moved<'c>(ops: Ops<'c>, op: Handle<'c>, sources: usize, flags: &[Flag<'c>]) -> Written<Vec<Flag<'c>>> {
    let mut operands = OperationLike::operands(&op).collect_vec();
    for (operand, &flag) in operands.iter_mut().zip(&flags[..sources]) {
        *operand = for_each_lane(ops, flag, *operand)?;
    }
    let types = results_of(op).into_iter().map(|result| ops.like(result, ops.integer(1))).collect_vec();
    let moved = like_op(ops, op, &operands, &types)?;
    moved.into_iter().map(|flag| all(ops, flags[sources..].iter().copied().chain([Some(flag)]))).collect()
}

/// A lane of a bit cast is present if all its bits are.
fn recut<'c>(ops: Ops<'c>, flag: Ssa<'c>, from: Ssa<'c>, to: Ssa<'c>) -> Written<Ssa<'c>> {
    let [narrow, wide] =
        [from, to].map(|it| ops.like(it, ops.integer(scalar_bits(lane_type(it.r#type())).unwrap_or(64))));
    let (flag, [ones, zeros]) = (for_each_lane(ops, Some(flag), from)?, [-1, 0].map(|bits| ops.number(bits, narrow)));
    let bits = ops.op("vector.bitcast", &[ops.arith("select", &[flag, ones?, zeros?])?], wide)?;
    ops.compare(Compare::Eq, bits, ops.number(-1, wide)?)
}

fn shuffled<'c>(ops: Ops<'c>, op: Handle<'c>, flag: Ssa<'c>) -> Written<Ssa<'c>> {
    let (mut operands, word) = (OperationLike::operands(&op).collect_vec(), ops.like(flag, ops.integer(32)));
    operands[0] = ops.op("arith.extui", &[flag], word)?;
    let moved = like_op(ops, op, &operands, &[word, ops.integer(1)])?;
    ops.compare(Compare::Ne, moved[0], ops.number(0, word)?)
}

fn in_all_lanes<'c>(ops: Ops<'c>, flag: Ssa<'c>) -> Written<Ssa<'c>> {
    if !flag.r#type().is_vector() {
        return Ok(flag);
    }
    let kind = ops.parse("#vector.kind<and>")?;
    Ok(ops.op_with("vector.reduction", &[flag], &[ops.integer(1)], &[("kind", kind)])?[0])
}
