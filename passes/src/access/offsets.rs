//! Flat offsets, as polynomials in the subscripts. They are compared exactly if their bounds say that they could wrap.

use smallvec::SmallVec;
use tileguard_ir::*;

use crate::analysis::Analysis;
use crate::prover::{Interval, Term};

/// An integer expression, and a bound on the size of its exact value.
#[derive(Clone, Copy)]
pub(super) struct Amount {
    pub expr: ExprId,
    pub bound: i128,
}

/// No parameter has this many elements.
const MAX_EXTENT: i128 = 2 * limits::BUFFER_BYTES as i128;

pub struct Offsets<'a, 'k> {
    analysis: &'a mut Analysis<'k>,
}

impl<'a, 'k> Offsets<'a, 'k> {
    pub fn of(analysis: &'a mut Analysis<'k>) -> Self {
        Self { analysis }
    }

    fn amount(&mut self, expr: ExprId) -> Amount {
        let term = self.analysis.term(expr);
        let known = self.analysis.prover.terms.known(term);
        // `exact` must not reach into an expression that means its wrapped value.
        let unwrapped = self.analysis.exact(expr);
        let must_wrap = !self.analysis.prover.terms.range(unwrapped).is_within(Interval::I64);
        let expr = if must_wrap { self.analysis.builder.apply(Op::Cast(Scalar::I64), &[expr]) } else { expr };
        Amount { expr, bound: known.range.magnitude() }
    }

    pub(super) fn literal(&mut self, value: u32) -> Amount {
        Amount { expr: self.analysis.builder.int(value.into()), bound: value.into() }
    }

    pub(super) fn arithmetic(&mut self, a: Amount, op: Binary, b: Amount) -> Amount {
        let bound = if op == Binary::Mul { a.bound.saturating_mul(b.bound) } else { a.bound.saturating_add(b.bound) };
        let may_fold = bound <= Interval::I64.hi
            || [a, b].iter().any(|it| !matches!(self.analysis.builder[it.expr], Expr::Int(_)));
        let expr = match op {
            Binary::Mul if bound == 0 => self.analysis.builder.int(0),
            _ if may_fold => self.analysis.builder.binary(op, a.expr, b.expr),
            _ => self.analysis.builder.apply(Op::Binary(op), &[a.expr, b.expr]),
        };
        Amount { expr, bound }
    }

    fn with_literal(&mut self, a: Amount, op: Binary, value: u32) -> Amount {
        let value = self.literal(value);
        self.arithmetic(a, op, value)
    }

    /// The flat offset of an element whose indices are within their axes.
    fn flatten(&mut self, id: BufferId, indices: &[Amount]) -> Amount {
        let Buffer { storage, dims, strides, .. } = self.analysis.builder[id].clone();
        let mut offset = self.literal(0);
        for (axis, &index) in indices.iter().enumerate() {
            let dim = self.amount(dims[axis]);
            let index = Amount { bound: index.bound.min(dim.bound), ..index };
            let (before, own) = match &strides {
                Some(strides) => {
                    let stride = self.amount(strides[axis]);
                    (offset, self.arithmetic(index, Binary::Mul, stride))
                }
                None => (self.arithmetic(offset, Binary::Mul, dim), index),
            };
            offset = self.arithmetic(before, Binary::Add, own);
        }
        within_storage(offset, storage)
    }

    /// The flattened extent. A view, or a buffer with strides, must not be empty.
    pub(super) fn extent(&mut self, id: BufferId) -> Amount {
        let Buffer { storage, dims, strides, .. } = self.analysis.builder[id].clone();
        let dims: SmallVec<[Amount; 4]> = dims.iter().map(|&dim| self.amount(dim)).collect();
        if strides.is_none() {
            return within_storage(
                dims[1..].iter().fold(dims[0], |size, &dim| self.arithmetic(size, Binary::Mul, dim)),
                storage,
            );
        }
        let last: SmallVec<[Amount; 4]> = dims.into_iter().map(|dim| self.with_literal(dim, Binary::Sub, 1)).collect();
        let last = self.flatten(id, &last);
        self.with_literal(last, Binary::Add, 1)
    }

    /// That every flat offset in a buffer that owns its storage fits in 32 bits, if the buffer is not empty.
    pub fn is_small(&mut self, buffer: BufferId) -> Term {
        let extent = self.extent(buffer);
        let extent = self.analysis.term(extent.expr);
        self.analysis.prover.terms.compare_constant(Compare::Le, extent, i32::MAX.into())
    }

    /// The flat offset of the first element, and of the one after the last. No stride is negative, so all the
    /// others lie between.
    pub(super) fn flat_range(&mut self, place: &Place, count: Option<ExprId>) -> (Amount, Amount) {
        let count = count.map(|count| Amount { bound: place.lanes().into(), ..self.amount(count) });
        let starts: SmallVec<[Amount; 4]> =
            place.subscripts.iter().map(|subscript| self.amount(subscript.start)).collect();
        let first = self.flatten(place.buffer, &starts);
        let Some(run) = place.run else {
            let mut lasts = starts;
            for (last, len) in lasts.iter_mut().zip(&place.subscripts).filter_map(|(last, it)| Some((last, it.len?))) {
                let steps = match count {
                    Some(count) => self.with_literal(count, Binary::Sub, 1),
                    None => self.literal(len - 1),
                };
                *last = self.arithmetic(*last, Binary::Add, steps);
            }
            let last = self.flatten(place.buffer, &lasts);
            return (first, self.with_literal(last, Binary::Add, 1));
        };
        let per_element = i64::from(self.analysis.builder[place.buffer].element.bits() / run.lane.bits());
        let mut elements = count.unwrap_or_else(|| self.literal(place.lanes()));
        if per_element > 1 {
            let skipped = self.analysis.builder.binary_int(Binary::Rem, run.at.start, per_element);
            let lanes = self.analysis.builder.binary(Binary::Add, skipped, elements.expr);
            elements = Amount {
                expr: self.analysis.builder.binary_int(Binary::CeilDiv, lanes, per_element),
                bound: elements.bound + 1,
            };
        }
        let start = self.analysis.builder.binary_int(Binary::Div, run.at.start, per_element);
        let start = self.amount(start);
        let first = self.arithmetic(first, Binary::Add, start);
        (first, self.arithmetic(first, Binary::Add, elements))
    }

    /// A flat range of a view as a range of each parent, with that parent's extent. The root comes last. All three
    /// count the narrowest element of the family, which keeps them whole numbers.
    pub(super) fn in_parents(
        &mut self,
        view: BufferId,
        first: Amount,
        end: Amount,
    ) -> SmallVec<[(Amount, Amount, Amount); 2]> {
        let family: SmallVec<[BufferId; 4]> = self.analysis.builder.ancestry(view).collect();
        let unit = family.iter().map(|&id| self.analysis.builder[id].element.bits()).min().unwrap_or(4);
        let in_units = |this: &mut Self, amount, id: BufferId| {
            this.with_literal(amount, Binary::Mul, this.analysis.builder[id].element.bits() / unit)
        };
        let (mut range, mut levels) = ([first, end].map(|amount| in_units(self, amount, view)), SmallVec::new());
        for id in family {
            let Storage::View { parent, offset } = self.analysis.builder[id].storage else { break };
            if let Some(offset) = offset {
                let offset = self.amount(offset);
                let offset = in_units(self, offset, parent);
                range = range.map(|amount| self.arithmetic(offset, Binary::Add, amount));
            }
            let extent = self.extent(parent);
            levels.push((range[0], range[1], in_units(self, extent, parent)));
        }
        levels
    }
}

/// The contract bounds every offset in a buffer that owns its storage.
fn within_storage(offset: Amount, storage: Storage) -> Amount {
    Amount { bound: if let Storage::Own(_) = storage { offset.bound.min(MAX_EXTENT) } else { offset.bound }, ..offset }
}
