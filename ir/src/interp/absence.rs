//! Follows the values that were read outside a buffer with no fill, on their way to the index of a write.

use itertools::Itertools;
use smallvec::SmallVec;

use super::Breach;
use super::access::Target;
use super::execute::{Machine, Thread};
use crate::*;

/// For each lane of a value, whether it is absent.
pub(super) type Absence = SmallVec<[bool; 8]>;

impl Machine<'_> {
    /// Of the latest value of `expr`. A scalar is each of its lanes.
    pub(super) fn is_absent(&self, thread: &Thread, mut expr: ExprId, lane: usize) -> bool {
        let Some(flow) = self.program.flow.as_ref().filter(|flow| flow.carries(expr)) else { return false };
        loop {
            expr = match self.kernel[expr] {
                Expr::Name(symbol) => flow.definition(symbol).expect("only a `let` carries"),
                Expr::Let { body, .. } => body,
                _ => return thread.absent.get(&expr).is_some_and(|lanes| lanes[lane % lanes.len()]),
            }
        }
    }

    pub(super) fn absence(&self, thread: &Thread, expr: ExprId) -> Absence {
        (0..self.kernel.type_of(expr).lanes as usize).map(|lane| self.is_absent(thread, expr, lane)).collect()
    }

    /// Notes the absence of an operator's result. Its operands are still on the stack.
    pub(super) fn pass_absence(&self, thread: &mut Thread, expr: ExprId, op: Op, operands: &[ExprId]) {
        let lanes = self.kernel.type_of(expr).lanes as usize;
        let of = |operand: usize, lane| self.is_absent(thread, operands[operand], lane);
        let absence = match op {
            Op::Vector => operands.iter().flat_map(|&operand| self.absence(thread, operand)).collect(),
            Op::Exact => {
                let leaves = self.kernel.ring_leaves(operands[0]);
                [leaves.into_iter().any(|leaf| self.is_absent(thread, leaf, 0))].into_iter().collect()
            }
            Op::Bitcast(from, to) => {
                let ones = self.absence(thread, operands[0]).into_iter().map(|lane| -i64::from(lane)).collect_vec();
                recut(&ones, from, to).into_iter().map(|bits| bits != 0).collect()
            }
            Op::Lanes(_) => {
                let last_start = self.kernel.type_of(operands[0]).lanes as usize - lanes;
                let start = thread.stack[thread.stack.len() - 1].clamp(0, last_start as i64) as usize;
                (0..lanes).map(|lane| of(0, start + lane) || of(1, 0)).collect()
            }
            Op::Select => {
                let conditions = &thread.stack[thread.stack.len() - 3 * lanes..];
                (0..lanes).map(|lane| of(0, lane) || of(if conditions[lane] != 0 { 1 } else { 2 }, lane)).collect()
            }
            _ => (0..lanes).map(|lane| (0..operands.len()).any(|operand| of(operand, lane))).collect(),
        };
        thread.absent.insert(expr, absence);
    }

    /// Notes the absence of a lazy operator's result, from its condition and the arm that ran, if any.
    pub(super) fn pass_absence_of_arm(&self, thread: &mut Thread, expr: ExprId, arm: Option<ExprId>) {
        let evaluated = [self.kernel.operands(expr)[0]].into_iter().chain(arm);
        let is_absent = |lane| evaluated.clone().any(|operand| self.is_absent(thread, operand, lane));
        let absence = (0..self.kernel.type_of(expr).lanes as usize).map(is_absent).collect();
        thread.absent.insert(expr, absence);
    }

    /// A lane gets the absence of a value with the value. The operands are still on each stack.
    pub(super) fn shuffle_absence(
        &self,
        warp: &mut [Thread],
        takes_part: impl Fn(&Thread) -> bool,
        expr: ExprId,
        operands: &[ExprId],
    ) {
        let offered = warp.iter().map(|thread| self.absence(thread, operands[0])).collect_vec();
        for thread in warp.iter_mut().filter(|thread| takes_part(thread)) {
            let (source, all) = (thread.stack[thread.stack.len() - 1] & 31, self.is_absent(thread, operands[1], 0));
            if let Some(lanes) = offered.get(source as usize) {
                thread.absent.insert(expr, lanes.iter().map(|&lane| lane || all).collect());
            }
        }
    }

    fn has_absent_index(&self, thread: &Thread, place: PlaceId) -> bool {
        !thread.absent.is_empty() && self.kernel.indices(place).any(|index| self.is_absent(thread, index, 0))
    }

    pub(super) fn note_absence_of_read(&self, thread: &mut Thread, expr: ExprId, target: &Target) {
        if let Some(flow) = self.program.flow.as_ref().filter(|flow| flow.carries(expr)) {
            let (all, own) = (self.has_absent_index(thread, target.id), flow.is_source(target.id));
            thread.absent.insert(expr, target.lanes.iter().map(|lane| all || own && lane.is_err()).collect());
        }
    }

    /// An absent index names no element, so a write at one has no lane inside.
    pub(super) fn drop_if_absent(&self, thread: &Thread, target: &mut Target) {
        if self.has_absent_index(thread, target.id) {
            target.lanes.fill(Err(Breach::Extent { extent: 0 }));
        }
    }
}
