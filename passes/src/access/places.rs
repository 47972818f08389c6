//! The conditions under which a place of a kernel is legal, as expressions.
//!
//! Each condition is both what the prover is asked and what a guard tests, so a fresh analysis finds a guard's
//! conditions among its facts. A condition's arithmetic may rely on the conditions before it, and then cannot wrap.

use smallvec::SmallVec;
use tileguard_ir::*;

use super::conditions::{Condition, Conditions, Rule};
use super::offsets::{Amount, Offsets};
use crate::analysis::{Analysis, Usage, subscript_offsets};
use crate::prover::{Interval, Term};

pub(crate) struct Footprint<'a, 'k> {
    analysis: &'a mut Analysis<'k>,
}

impl<'a, 'k> Footprint<'a, 'k> {
    pub(crate) fn of(analysis: &'a mut Analysis<'k>) -> Self {
        Self { analysis }
    }

    fn offsets(&mut self) -> Offsets<'_, 'k> {
        Offsets::of(self.analysis)
    }

    /// What makes an access legal: groups of conditions, each of which counts only if the premises so far hold.
    pub(crate) fn requirements(&mut self, place: &Place, usage: Usage) -> SmallVec<[(Option<ExprId>, Conditions); 1]> {
        let mut conditions = Conditions::new();
        let is_transfer = matches!(usage, Usage::TransferSource(_) | Usage::TransferDestination);
        if matches!(usage, Usage::TileSource | Usage::TileDestination | Usage::Matrix) {
            conditions = self.bounds(place, None);
            for (subscript, step) in
                place.subscripts.iter().rev().zip(Wgmma::STEPS.into_iter().rev()).filter(|_| usage == Usage::Matrix)
            {
                self.require_multiple(&mut conditions, Rule::Aligned, subscript.start, step);
            }
            return [(None, conditions)].into();
        }
        if !self.has_legal_size(place, is_transfer) {
            let never = self.analysis.builder.expr(Expr::Bool(false));
            conditions.push(self.condition(Rule::Size, never));
            return [(None, conditions)].into();
        }
        let (live, take) = if let Usage::TransferSource(it) = usage { (it.zero_unless, it.take) } else { (None, None) };
        let mut conditions = self.bounds(place, take);
        conditions.extend(self.contiguous(place));
        conditions.extend(self.aligned(place, self.analysis.builder.bits(place) / 8));
        let Some(take) = take else { return [(live, conditions)].into() };
        conditions.extend(self.granule(place));
        let reads = self.analysis.builder.compare_int(Compare::Gt, take, 0);
        [(live, self.source_size(place, take)), (Some(reads), conditions)].into_iter().collect()
    }

    pub(crate) fn has_legal_size(&self, place: &Place, is_transfer: bool) -> bool {
        let bits = self.analysis.builder.bits(place);
        if is_transfer { hardware::is_copy_size(bits) } else { !place.is_sliced() || hardware::is_vector_size(bits) }
    }

    fn condition(&mut self, rule: Rule, test: ExprId) -> Condition {
        Condition { rule, test, goal: self.analysis.term(test) }
    }

    /// Adds `a op b`, unless it is true on its face.
    fn require(&mut self, conditions: &mut Conditions, rule: Rule, a: ExprId, op: Compare, b: ExprId) {
        let (x, y) = (self.analysis.term(a), self.analysis.term(b));
        // Most conditions are this plain, and are not worth writing down.
        let is_plain = matches!(op, Compare::Le | Compare::Lt)
            && op.holds(self.analysis.prover.terms.range(x).hi, self.analysis.prover.terms.range(y).lo);
        if (self.analysis.lists_all || !is_plain) && self.analysis.prover.terms.compare(op, x, y) != Term::TRUE {
            let test = self.analysis.builder.compare(op, a, b);
            conditions.push(self.condition(rule, test));
        }
    }

    /// Adds `low <= high`, where no `low` means 0.
    fn require_order(&mut self, conditions: &mut Conditions, rule: Rule, low: Option<Amount>, high: Amount) {
        let low = low.unwrap_or_else(|| self.offsets().literal(0));
        if low.bound.max(high.bound) <= Interval::I64.hi {
            return self.require(conditions, rule, low.expr, Compare::Le, high.expr);
        }
        let gap = self.offsets().arithmetic(high, Binary::Sub, low);
        let gap = self.analysis.builder.apply(Op::Exact, &[gap.expr]);
        self.require_at_least(conditions, rule, 0, gap);
    }

    fn require_at_least(&mut self, conditions: &mut Conditions, rule: Rule, least: i64, value: ExprId) {
        if self.analysis.lists_all || self.analysis.range(value).lo < least.into() {
            let least = self.analysis.builder.int(least);
            self.require(conditions, rule, least, Compare::Le, value);
        }
    }

    fn require_multiple(&mut self, conditions: &mut Conditions, rule: Rule, value: ExprId, of: i64) {
        let (remainder, zero) =
            (self.analysis.builder.binary_int(Binary::Rem, value, of), self.analysis.builder.int(0));
        self.require(conditions, rule, remainder, Compare::Eq, zero);
    }

    /// That a tile can be cut along its last slice into vectors of so many lanes, each contiguous and aligned.
    pub(crate) fn tile_layout(&mut self, tile: &Place, lanes: u32) -> Conditions {
        let mut row = tile.clone();
        let Some(last) = tile.subscripts.iter().rposition(|subscript| subscript.len > Some(1)) else {
            return Conditions::new();
        };
        row.subscripts[..last].iter_mut().for_each(|subscript| subscript.len = None);
        let (mut conditions, Buffer { dims, strides, element, .. }) =
            (self.contiguous(&row), self.analysis.builder[tile.buffer].clone());
        for axis in (0..last).filter(|&axis| tile.subscripts[axis].len > Some(1)) {
            let factors = strides.as_ref().map_or(&dims[axis + 1..], |strides| &strides[axis..=axis]);
            let stride = factors[1..]
                .iter()
                .fold(factors[0], |product, &factor| self.analysis.builder.binary(Binary::Mul, product, factor));
            self.require_multiple(&mut conditions, Rule::Aligned, stride, lanes.into());
        }
        conditions.extend(self.aligned(&row, lanes * element.bits() / 8));
        conditions
    }

    /// That every element is inside. With `count`, which is from 1 to all, that so many first lanes are.
    pub(crate) fn bounds(&mut self, place: &Place, count: Option<ExprId>) -> Conditions {
        let mut conditions = Conditions::new();
        let Buffer { storage, element, ref dims, ref strides, .. } = self.analysis.builder[place.buffer];
        let (is_view, is_list, dims) =
            (matches!(storage, Storage::View { .. }), dims.len() == 1 && strides.is_none(), Exprs::from_slice(dims));
        if is_view {
            self.shapes(place.buffer, &mut conditions);
        }
        // A run that goes forward in a plain list is a slice of it.
        let forward = place.run.filter(|_| is_list && count.is_none());
        let reach = forward.and_then(|run| match self.analysis.builder[run.at.start] {
            Expr::Int(start @ 0..=0xffff) => {
                Some(((start as u32 + place.lanes()) * run.lane.bits()).div_ceil(element.bits()))
            }
            _ => None,
        });
        for (axis, (subscript, &dim)) in place.subscripts.iter().zip(&dims).enumerate() {
            self.require_at_least(&mut conditions, Rule::Lower(axis), 0, subscript.start);
            let len = subscript.len.or(reach).unwrap_or(1);
            if len == 1 {
                self.require(&mut conditions, Rule::Upper(axis), subscript.start, Compare::Lt, dim);
                continue;
            }
            // `start + len <= dim` could wrap. `dim - len` cannot, unless a view's dimension is hugely negative.
            if is_view && self.analysis.range(dim).lo < Interval::I64.lo + i128::from(len) {
                self.require_at_least(&mut conditions, Rule::Shape, 0, dim);
            }
            let last_start = match count {
                Some(count) if subscript.len.is_some() => self.analysis.builder.binary(Binary::Sub, dim, count),
                _ => self.analysis.builder.offset(dim, -i64::from(len)),
            };
            self.require(&mut conditions, Rule::Upper(axis), subscript.start, Compare::Le, last_start);
        }
        let has_own_extent = place.run.is_some() && reach.is_none();
        if has_own_extent || is_view {
            let (first, end) = self.offsets().flat_range(place, count);
            if let Some(run) = place.run.filter(|_| has_own_extent) {
                let start = self.analysis.range(run.at.start);
                if start.lo < 0 {
                    self.require_order(&mut conditions, Rule::Start, None, first);
                }
                // A run that ends with its first element has nothing to add to the axes.
                if start.hi > 0 || self.analysis.builder.bits(place) > element.bits() {
                    let extent = self.offsets().extent(place.buffer);
                    self.require_order(&mut conditions, Rule::Extent, Some(end), extent);
                }
            }
            for (first, end, extent) in self.offsets().in_parents(place.buffer, first, end) {
                self.require_order(&mut conditions, Rule::Start, None, first);
                self.require_order(&mut conditions, Rule::Parent, Some(end), extent);
            }
        }
        conditions
    }

    /// What must hold for any lane of a vector to be inside.
    pub(crate) fn overlaps(&mut self, place: &Place) -> Conditions {
        let mut conditions = Conditions::new();
        for (axis, (subscript, dim)) in
            place.subscripts.iter().zip(self.analysis.builder[place.buffer].dims.clone()).enumerate()
        {
            self.require_at_least(
                &mut conditions,
                Rule::Lower(axis),
                1 - i64::from(subscript.len.unwrap_or(1)),
                subscript.start,
            );
            self.require(&mut conditions, Rule::Upper(axis), subscript.start, Compare::Lt, dim);
        }
        conditions
    }

    /// That [`Offsets::extent`] is right for each parent of a view, and that no stride is negative.
    fn shapes(&mut self, view: BufferId, conditions: &mut Conditions) {
        for id in self.analysis.builder.ancestry(view).collect::<SmallVec<[_; 4]>>() {
            let Buffer { storage, dims, strides, .. } = self.analysis.builder[id].clone();
            let is_view = matches!(storage, Storage::View { .. });
            if id != view && (is_view || strides.is_some()) {
                dims.iter().for_each(|&dim| self.require_at_least(conditions, Rule::Shape, 1, dim));
            }
            for &stride in strides.iter().flatten().filter(|_| is_view) {
                self.require_at_least(conditions, Rule::Shape, 0, stride);
            }
        }
    }

    /// That the lanes follow each other in memory.
    pub(crate) fn contiguous(&mut self, place: &Place) -> Conditions {
        let mut conditions = Conditions::new();
        if let Some(axis) = place.subscripts.iter().position(|subscript| subscript.len > Some(1)) {
            let Buffer { dims, strides, .. } = self.analysis.builder[place.buffer].clone();
            let one = self.analysis.builder.int(1);
            // A row-major stride is the product of the later dimensions.
            for &factor in strides.as_ref().map_or(&dims[axis + 1..], |strides| &strides[axis..=axis]) {
                self.require(&mut conditions, Rule::Contiguous, factor, Compare::Eq, one);
            }
        }
        conditions
    }

    /// That the first lane's address is a multiple of `bytes`, unless it must be.
    pub(crate) fn aligned(&mut self, place: &Place, bytes: u32) -> Option<Condition> {
        let buffer = &self.analysis.builder[place.buffer];
        let lane_bits = self.analysis.builder.lane_type(place).bits();
        if bytes == 0 || (matches!(buffer.storage, Storage::Own(_)) && bytes * 8 <= lane_bits) {
            return None;
        }
        // A subscript that only moves by whole multiples is left out, so the test can move out of more loops.
        let mut start = place.clone();
        let moves = subscript_offsets(self.analysis, place);
        for (subscript, moves) in start.all_subscripts_mut().zip(moves) {
            let is_neutral = self.analysis.prover.terms.known(moves).zeros > bytes.trailing_zeros();
            *subscript = if is_neutral { self.analysis.builder.int(0) } else { subscript.start }.into();
        }
        start.run = start.run.filter(|run| self.analysis.builder[run.at.start] != Expr::Int(0));
        let start = self.analysis.builder.place(start);
        let test = self.analysis.builder.access(Access::Aligned(bytes), start, &[]);
        Some(self.condition(Rule::Aligned, test))
    }

    fn source_size(&mut self, place: &Place, take: ExprId) -> Conditions {
        let mut conditions = Conditions::new();
        let (zero, all) = (self.analysis.builder.int(0), self.analysis.builder.int(place.lanes().into()));
        self.require(&mut conditions, Rule::SourceSize, zero, Compare::Le, take);
        self.require(&mut conditions, Rule::SourceSize, take, Compare::Le, all);
        if self.analysis.builder.lane_type(place).bits() < 8 {
            self.require_multiple(&mut conditions, Rule::SourceSize, take, 2);
        }
        conditions
    }

    /// That all lanes are within the root's storage, given that the first is inside and that they are contiguous.
    fn granule(&mut self, place: &Place) -> Conditions {
        let mut conditions = Conditions::new();
        let mut run = place.clone();
        if run.run.is_none() {
            run.subscripts.iter_mut().for_each(|subscript| subscript.len = None);
            let at = Subscript { start: self.analysis.builder.int(0), len: Some(place.lanes()) };
            run.run = Some(Run { lane: self.analysis.builder.lane_type(place), at });
        }
        let (first, end) = self.offsets().flat_range(&run, None);
        let (_, end, extent) = self
            .offsets()
            .in_parents(place.buffer, first, end)
            .pop()
            .unwrap_or_else(|| (first, end, self.offsets().extent(place.buffer)));
        self.require_order(&mut conditions, Rule::Granule, Some(end), extent);
        conditions
    }

    /// The part of `place` that covers so many bits from `first_bit`. One lane comes without a slice, and a part of
    /// one lane as a run of raw bits.
    pub(crate) fn piece(&mut self, place: &Place, first_bit: u32, bits: u32) -> Place {
        let (mut piece, lane_bits) = (place.clone(), self.analysis.builder.lane_type(place).bits());
        let lanes = bits / lane_bits;
        for subscript in piece.all_subscripts_mut().filter(|subscript| subscript.len.is_some()) {
            // If this wraps, it goes from past every end to below every start.
            let start = self.analysis.builder.offset(subscript.start, (first_bit / lane_bits).into());
            *subscript = Subscript { start, len: (lanes > 1).then_some(lanes) };
        }
        if bits < lane_bits {
            let whole_lanes = piece.run.map_or_else(|| self.analysis.builder.int(0), |run| run.at.start);
            let parts = self.analysis.builder.binary_int(Binary::Mul, whole_lanes, (lane_bits / bits).into());
            let at = self.analysis.builder.offset(parts, (first_bit % lane_bits / bits).into()).into();
            piece.run = Some(Run { lane: Scalar::raw(bits), at });
        }
        piece.run = piece.run.filter(|run| {
            run.at.len.is_some()
                || run.lane != self.analysis.builder[place.buffer].element
                || self.analysis.builder[run.at.start] != Expr::Int(0)
        });
        piece
    }
}
