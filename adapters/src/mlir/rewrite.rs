//! Writes a plan out in place of its operation.

use itertools::Itertools;
use melior::Context;
use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::*;

use super::access::{Fill, Kind};
use super::emit::Emitter;
use super::ops::{Written, editable, results_of, zero_of};
use super::reader::Reading;
use super::snapshot::{Handle, Ssa, elements_of};
use super::types::{MemrefType, lane_type, scalar_bits, shape_of, vector_of};
use crate::host::{self, Action, Check, Rewrite, Rung};
use crate::ir::Compare;

pub type Results<'c> = Written<Vec<Ssa<'c>>>;

/// Puts what `write` gives in the place of the access at this position.
pub fn replace<'c>(
    context: &'c Context,
    reading: &mut Reading<'c>,
    at: usize,
    write: impl FnOnce(&mut Emitter<'c, '_>) -> Results<'c>,
) -> Written<()> {
    let mut emitter = Emitter::new(context, reading, at);
    let (original, results) = (emitter.original(), write(&mut emitter)?);
    // SAFETY: the new values have the types of the old, and each access is replaced once for each reading.
    unsafe { reading.snapshot.replace(original, &results) };
    Ok(())
}

/// `counters` has an entry for each operand that may be observed.
pub fn apply<'c>(
    context: &'c Context,
    reading: &mut Reading<'c>,
    at: usize,
    rewrite: &Rewrite,
    counters: &[Option<String>],
) -> Written<()> {
    let Rewrite { plan, clamps, .. } = rewrite;
    let mut emitter = Emitter::new(context, reading, at);
    let (access, inner) = (emitter.access, emitter.snapshot.ops[emitter.access.op.handle]);
    let mut pads_more = plan.has_tests();
    if let Some(old) = inner.attribute("in_bounds").ok().filter(|_| !clamps.is_empty()) {
        let mut flags = elements_of(old).collect_vec();
        for (&axis, &is_on) in access.clamped.iter().zip(clamps) {
            let flag = attribute::BoolAttribute::new(context, !is_on).into();
            pads_more |= std::mem::replace(&mut flags[axis], flag) != flag && is_on;
        }
        editable(inner).set_attribute("in_bounds", attribute::ArrayAttribute::new(context, &flags).into());
    }
    if pads_more {
        emitter.pad_with_fill()?;
    }
    if !plan.has_tests() {
        return Ok(());
    }
    replace(context, reading, at, |emitter| {
        // An access of one lane is outside where its guard fails, and any other only on the last rung.
        let has_one_lane = emitter.program.operation_at(at).lanes.is_empty();
        let observe = |emitter: &mut Emitter<'c, '_>, is_due: bool| {
            if is_due { emitter.observe(rewrite, counters) } else { Ok(()) }
        };
        observe(emitter, has_one_lane)?;
        let guard = emitter.test(plan.guard.iter().copied())?;
        emitter.branch(
            guard,
            &emitter.result_types(),
            |emitter| emitter.ladder(&plan.rungs, &|emitter| observe(emitter, !has_one_lane)),
            Emitter::outside,
        )
    })
}

impl<'c> Emitter<'c, '_> {
    /// The operation, with the `vector.mask` that it is in.
    pub fn original(&self) -> Handle<'c> {
        self.snapshot.ops[self.access.outermost().handle]
    }

    /// Takes poison out of the operation's padding.
    pub fn pad_with_fill(&mut self) -> Written<()> {
        if let Some(position) = self.access.poison {
            let fill = self.fill(self.operand(position).r#type())?;
            editable(self.snapshot.ops[self.access.op.handle]).set_operand(position, fill);
        }
        Ok(())
    }

    pub fn result_types(&self) -> Vec<Type<'c>> {
        results_of(self.original()).iter().map(|result| result.r#type()).collect()
    }

    pub fn operand(&self, at: usize) -> Ssa<'c> {
        let operand = OperationLike::operand(&self.snapshot.ops[self.access.op.handle], at);
        operand.expect("the position is of the operation as it was read")
    }

    /// The memref of a side as the operation names it, and the indices of its first lane.
    pub fn place(&mut self, side: usize) -> Written<Vec<Ssa<'c>>> {
        let side = &self.access.sides[side];
        Ok([vec![self.snapshot.values[side.memref]], self.scalars(&side.indices)?].concat())
    }

    pub fn repeat(&mut self) -> Written<Handle<'c>> {
        self.insert(Operation::clone(&self.original()))
    }

    pub fn fill(&mut self, ty: Type<'c>) -> Written<Ssa<'c>> {
        match self.access.fill.ok_or("a read has no fill")? {
            Fill::Constant(value) => self.constant(value, ty),
            Fill::Padding(id) => self.broadcast(self.snapshot.values[id], ty),
        }
    }

    /// A token only orders copies, and one that was never issued needs no order.
    pub fn outside(&mut self) -> Results<'c> {
        let is_token = matches!(self.access.kind, Kind::Async { .. });
        self.result_types()
            .into_iter()
            .map(|ty| if is_token { self.op("ub.poison", &[], ty) } else { self.fill(ty) })
            .collect()
    }

    fn ladder(&mut self, rungs: &[Rung<Check>], before_lanes: &dyn Fn(&mut Self) -> Written<()>) -> Results<'c> {
        let (rung, later) = rungs.split_first().ok_or("a plan has no last rung")?;
        if let Action::Lanes(_) = rung.action {
            before_lanes(self)?;
        }
        let mut test = self.test(rung.tests.iter().copied())?;
        if let (Kind::Matrices { .. }, Some(own)) = (&self.access.kind, test) {
            test = Some(self.in_whole_warp(own)?);
        }
        self.branch(test, &self.result_types(), |this| this.act(&rung.action), |this| this.ladder(later, before_lanes))
    }

    fn act(&mut self, action: &Action<Check>) -> Results<'c> {
        match (action, &self.access.kind) {
            (Action::Whole, _) => Ok(results_of(self.repeat()?)),
            (Action::ZeroUnless(checks), &Kind::Async { count }) => self.zero_unless(checks, count),
            (&Action::Pieces(bits), &Kind::Async { count }) => self.pieces(bits, count),
            (Action::Lanes(checks), &Kind::Async { count }) => {
                let count = self.program.int(count.into());
                self.copy_elements(checks, &[count])
            }
            (Action::Lanes(_), Kind::Alignment) => self.misaligned(),
            (Action::Lanes(checks), Kind::Copy(sizes)) => self.copy_elements(checks, sizes),
            (Action::Lanes(checks), Kind::Vector) => self.masked_vector(checks),
            (Action::Lanes(checks), &Kind::Masked { mask, has_mask }) => self.narrow_mask(checks, mask, has_mask),
            (Action::Lanes(checks), &Kind::Matrices { count, is_transposed }) => {
                Ok(vec![self.shuffled_matrices(checks, count, is_transposed)?])
            }
            _ => Err(format!("`{}` cannot be done as {action:?}", self.access.op.name)),
        }
    }

    /// The access with no promise of alignment. One that always makes that promise stops the program instead.
    fn misaligned(&mut self) -> Results<'c> {
        let (name, results) = (&self.access.op.name[..], self.result_types());
        let bytewise = attribute::IntegerAttribute::new(self.integer(64), 1).into();
        if let Some(name) = name.strip_prefix("affine.") {
            let name = name.strip_prefix("vector_").map_or(format!("memref.{name}"), |name| format!("vector.{name}"));
            let operands = results.is_empty().then(|| self.operand(0)).into_iter().chain(self.place(0)?).collect_vec();
            return self.op_with(&name, &operands, &results, &[("alignment", bytewise)]);
        }
        if self.access.needs_alignment() {
            self.assert(self.number(0, self.integer(1))?, &format!("the address of a `{name}` is misaligned"))?;
            return results.into_iter().map(|ty| self.op("ub.poison", &[], ty)).collect();
        }
        let copy = self.repeat()?;
        editable(copy).set_attribute("alignment", bytewise);
        Ok(results_of(copy))
    }

    fn segments(&self, sizes: &[i64]) -> Written<Attribute<'c>> {
        self.parse(&format!("array<i32: {}>", sizes.iter().join(", ")))
    }

    /// Gives a copy of the operation its last operand, which is optional and is the only one of its list.
    fn repeat_with_last(&mut self, position: usize, value: Ssa<'c>) -> Results<'c> {
        let (copy, op) = (self.repeat()?, &self.access.op);
        let mut sizes = op.ints("operandSegmentSizes").unwrap_or_default().to_vec();
        sizes.last_mut().into_iter().for_each(|last| *last = 1);
        editable(copy).set_operands(&(0..position).map(|at| self.operand(at)).chain([value]).collect_vec());
        editable(copy).set_attribute("operandSegmentSizes", self.segments(&sizes)?);
        Ok(results_of(copy))
    }

    fn narrow_mask(&mut self, checks: &[Check], position: usize, has_mask: bool) -> Results<'c> {
        let position = if self.access.masking.is_some() { 0 } else { position };
        let old = OperationLike::operand(&self.original(), position).ok();
        let mask = self.mask(old, checks)?;
        if !self.access.moving.is_sorted_by_key(|&(_, in_vector)| in_vector) {
            return self.transfer_in_order(mask);
        }
        if self.access.masking.is_none() && !has_mask {
            return self.repeat_with_last(position, mask);
        }
        let copy = self.repeat()?;
        editable(copy).set_operand(position, mask);
        Ok(results_of(copy))
    }

    /// Only a transfer can take a mask of several axes down to the hardware.
    fn masked_vector(&mut self, checks: &[Check]) -> Results<'c> {
        let (mask, place, results) = (self.mask(None, checks)?, self.place(0)?, self.result_types());
        let (rank, axes) = (place.len() - 1, self.access.shape.len());
        let is_contiguous = MemrefType::of(place[0].r#type()).and_then(|ty| ty.layout?.pop()?) == Some(1);
        if axes == 1 && is_contiguous {
            let (name, last) = match results[..] {
                [ty] => ("vector.maskedload", self.fill(ty)?),
                _ => ("vector.maskedstore", self.operand(0)),
            };
            let alignment = Vec::from_iter(self.original().attribute("alignment").map(|bytes| ("alignment", bytes)));
            return self.op_with(name, &[&place[..], &[mask, last]].concat(), &results, &alignment);
        }
        let value = results.is_empty().then(|| self.operand(0));
        self.transfer(value, &(rank - axes..rank).map(|axis| (axis, "true".into())).collect_vec(), mask)
    }

    /// Reads a vector of the mask's shape, or writes `value`. Each axis is one of the memref, and its `in_bounds`.
    fn transfer(&mut self, value: Option<Ssa<'c>>, axes: &[(usize, String)], mask: Ssa<'c>) -> Results<'c> {
        let place = self.place(0)?;
        let (rank, element) = (place.len() - 1, lane_type(place[0].r#type()));
        let (name, operands, sizes) = match value {
            None => {
                ("vector.transfer_read", [&place[..], &[self.fill(element)?, mask]].concat(), [1, rank as i64, 1, 1])
            }
            Some(value) => ("vector.transfer_write", [&[value], &place[..], &[mask]].concat(), [1, 1, rank as i64, 1]),
        };
        let (all, moving) = (
            (0..rank).map(|axis| format!("d{axis}")).join(", "),
            axes.iter().map(|it| format!("d{}", it.0)).join(", "),
        );
        let attributes = [
            ("permutation_map", self.parse(&format!("affine_map<({all}) -> ({moving})>"))?),
            ("in_bounds", self.parse(&format!("[{}]", axes.iter().map(|it| &it.1).join(", ")))?),
            ("operandSegmentSizes", self.segments(&sizes)?),
        ];
        let result = value.is_none().then(|| vector_of(&self.access.shape, element));
        self.op_with(name, &operands, result.as_slice(), &attributes)
    }

    /// The lowering can misread the mask of a transfer that permutes its axes, so a transpose does that instead.
    fn transfer_in_order(&mut self, mask: Ssa<'c>) -> Results<'c> {
        let (moving, flags) = (&self.access.moving, self.snapshot.ops[self.access.op.handle].attribute("in_bounds"));
        let flags = flags.into_iter().flat_map(elements_of).collect_vec();
        let axes = moving.iter().map(|&(axis, at)| (axis, flags[at].to_string())).collect_vec();
        let Some(&result) = self.result_types().first() else {
            let value = self.transposed(self.operand(0), &moving.iter().map(|&(_, at)| at).collect_vec())?;
            return self.transfer(Some(value), &axes, mask);
        };
        let read = self.transfer(None, &axes, mask)?[0];
        Ok(vec![self.in_result_order(read, &shape_of(result).unwrap_or_default())?])
    }

    /// A vector with the axes of a transfer's mask, spread and turned into the shape of its result.
    pub fn in_result_order(&mut self, vector: Ssa<'c>, shape: &[u32]) -> Written<Ssa<'c>> {
        let moving = self.access.moving.iter().map(|&(_, at)| at);
        let order = (0..shape.len()).filter(|at| !moving.clone().contains(at)).chain(moving.clone()).collect_vec();
        let sizes = order.iter().map(|&at| shape[at]).collect_vec();
        let spread = self.broadcast(vector, vector_of(&sizes, lane_type(vector.r#type())))?;
        self.transposed(spread, &(0..order.len()).sorted_by_key(|&at| order[at]).collect_vec())
    }

    fn transposed(&mut self, vector: Ssa<'c>, order: &[usize]) -> Written<Ssa<'c>> {
        let shape = shape_of(vector.r#type()).unwrap_or_default();
        let result = vector_of(&order.iter().map(|&at| shape[at]).collect_vec(), lane_type(vector.r#type()));
        let permutation = self.parse(&format!("array<i64: {}>", order.iter().join(", ")))?;
        Ok(self.op_with("vector.transpose", &[vector], &[result], &[("permutation", permutation)])?[0])
    }

    pub fn source_size(&self) -> Option<Ssa<'c>> {
        self.access.op.segment(4).first().map(|&id| self.snapshot.values[id])
    }

    fn zero_unless(&mut self, checks: &[Check], count: u32) -> Results<'c> {
        let is_inside = self.test(checks.iter().copied())?.ok_or("a predicate has no checks")?;
        let (size, none) = (self.source_size().map_or_else(|| self.int(count.into()), Ok)?, self.int(0)?);
        let size = self.arith("select", &[is_inside, size, none])?;
        self.repeat_with_last(self.access.op.operands.len() - self.access.op.segment(4).len(), size)
    }

    /// A group takes in every copy that is pending, so the last token stands for all.
    fn pieces(&mut self, bits: u32, count: u32) -> Results<'c> {
        let element = lane_type(self.operand(0).r#type());
        let (each, mut token) = (bits / scalar_bits(element).ok_or("an element has no size")?, Vec::new());
        let ends = [self.access.op.segment(1).len(), self.access.op.operands.len() - 1];
        for start in (0..count).step_by(each as usize) {
            let (distance, mut moved) = (self.program.int(start.into()), Vec::new());
            for last in self.access.sides.iter().filter_map(|side| side.indices.last()) {
                let index = self.program.add(*last, distance);
                moved.push(self.scalar(index)?);
            }
            let mut copy = editable(self.repeat()?);
            ends.into_iter().zip(moved).for_each(|(position, index)| copy.set_operand(position, index));
            copy.set_attribute("dstElements", attribute::IntegerAttribute::new(self.index(), each.into()).into());
            // Only a copy of 16 bytes can bypass the L1 cache.
            _ = copy.remove_attribute("bypassL1");
            token = OperationLike::results(&copy).map(Into::into).collect();
        }
        Ok(token)
    }

    /// The indices of a side in the lane that the loops are at.
    fn element(&mut self, side: usize) -> Written<Vec<Ssa<'c>>> {
        let mut place = self.place(side)?;
        if let (Kind::Async { .. }, Some(&last)) = (&self.access.kind, self.access.sides[side].indices.last()) {
            let index = self.program.add(last, self.program.operation_at(self.at).lanes[0]);
            *place.last_mut().ok_or("a place is empty")? = self.scalar(index)?;
        }
        Ok(place)
    }

    fn copy_elements(&mut self, checks: &[Check], sizes: &[host::Value]) -> Results<'c> {
        let lanes = self.program.operation_at(self.at).lanes.iter().copied().zip(sizes.iter().copied()).collect_vec();
        let [to, from] = [0, 1].map(|operand| checks.iter().copied().filter(move |check| check.operand == operand));
        let element = lane_type(self.operand(0).r#type());
        let read = |this: &mut Self| {
            let is_inside = this.test(from.clone())?;
            let load = |this: &mut Self| {
                this.element(1).and_then(|place| this.op_with("memref.load", &place, &[element], &[]))
            };
            this.branch(is_inside, &[element], load, |this| Ok(vec![this.fill(element)?]))
        };
        let store = |this: &mut Self| {
            let is_taken = this.source_size().map(|size| {
                let lane = this.scalar(lanes[0].0)?;
                this.compare(Compare::Lt, lane, size)
            });
            let zero = |this: &mut Self| Ok(vec![this.constant(zero_of(element).ok_or("no zero")?, element)?]);
            let value = this.branch(is_taken.transpose()?, &[element], read, zero)?;
            let operands = [value, this.element(0)?].concat();
            this.op_with("memref.store", &operands, &[], &[])
        };
        self.each_lane(&lanes, &mut |this| {
            let is_inside = this.test(to.clone())?;
            this.branch(is_inside, &[], store, |_| Ok(Vec::new())).map(drop)
        })?;
        self.outside()
    }
}
