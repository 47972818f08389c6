//! The matrix instructions. A fragment is a lane's share of a matrix, laid out as PTX defines it.

use std::ops::Range;

use itertools::Itertools;

use super::access::Target;
use super::compile::Instr;
use super::execute::{Machine, Status, Step, Thread};
use super::{Breach, FaultKind};
use crate::*;

fn decode(bits: i64, kind: Kind) -> f64 {
    let Kind::Float(scalar) = kind else { return bits as f64 };
    FloatFormat::of(scalar).map_or(0.0, |format| format.decode(bits))
}

fn accumulate(sum: i64, products: impl Iterator<Item = f64>) -> i64 {
    ((f64::from(f32::from_bits(sum as u32)) + products.sum::<f64>()) as f32).to_bits().into()
}

/// The row and the column of a thread's accumulator at this position. Each warp has 16 rows.
fn coordinates(thread: usize, at: usize) -> (usize, usize) {
    (thread / 32 * 16 + thread % 32 / 4 + at / 2 % 2 * 8, at / 4 * 8 + thread % 4 * 2 + at % 2)
}

/// What `ldmatrix` or `mma` gives `lane`, from the operands of all 32.
pub(super) fn fragment(op: Op, kind: Kind, warp: &[&[i64]], lane: usize) -> Vec<i64> {
    if let Op::Ldmatrix { count, transposed } = op {
        let element = |at: usize| {
            let (row, column) = coordinates(lane, at % 2);
            if transposed { warp[at / 2 * 8 + column][row] } else { warp[at / 2 * 8 + row][column] }
        };
        return (0..2 * count as usize).map(element).collect();
    }
    let a = |row: usize, k: usize| decode(warp[row % 8 * 4 + k % 8 / 2][k / 8 * 4 + row / 8 * 2 + k % 2], kind);
    let b = |column: usize, k: usize| decode(warp[column * 4 + k % 8 / 2][8 + k / 8 * 2 + k % 2], kind);
    let result = |at: usize| {
        let (row, column) = coordinates(lane, at);
        accumulate(warp[lane][12 + at], (0..16).map(|k| a(row, k) * b(column, k)))
    };
    (0..4).map(result).collect()
}

/// A `wgmma` that has not been waited for.
pub(super) struct Product {
    group: u16,
    /// Bits of a root: the accumulator, then the rows of both matrices.
    uses: Vec<(BufferId, Range<usize>)>,
}

impl Product {
    pub fn forbids(&self, root: BufferId, bits: &Range<usize>, thread: u16, is_write: bool) -> bool {
        let overlaps =
            |(own, range): &(BufferId, Range<usize>)| *own == root && range.start < bits.end && bits.start < range.end;
        (thread / Wgmma::THREADS as u16 == self.group && overlaps(&self.uses[0]))
            || (is_write && self.uses[1..].iter().any(overlaps))
    }
}

/// The bits of a target's lanes, as few ranges.
fn ranges(target: &Target) -> impl Iterator<Item = (BufferId, Range<usize>)> {
    let lanes = target.lanes.iter().flatten().map(|&bit| bit..bit + target.lane.bits() as usize);
    lanes
        .coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) })
        .map(|bits| (target.geometry.root, bits))
}

impl Machine<'_> {
    /// Runs the instruction that a warpgroup waits at, if it does. None of its threads can go on by itself.
    pub(super) fn release_warpgroup(&mut self, threads: &mut [Thread]) -> Step {
        let Some(first) = threads.iter().find(|thread| thread.status == Status::AtWarpgroup) else { return Ok(()) };
        let Instr::Warpgroup(stmt) = self.program.code[first.pc - 1] else { return Ok(()) };
        // Each thread has its own accumulator, so the subscripts of that may differ.
        let own = stmt.places().first().map_or(0, |&place| self.kernel[place].subscripts.len());
        if let Some(other) =
            threads.iter().find(|other| other.pc != first.pc || other.stack[own..] != first.stack[own..])
        {
            return Err(self.fault(other, stmt.span, FaultKind::SplitWarpgroup));
        }
        let group = first.index / Wgmma::THREADS as u16;
        match stmt.kind {
            StmtKind::Wgmma(wgmma) => self.multiply(threads, wgmma, group)?,
            StmtKind::WgmmaWait(pending) => {
                let mut done =
                    self.products.iter().filter(|it| it.group == group).count().saturating_sub(pending as usize);
                self.products.retain(|it| it.group != group || done.checked_sub(1).map(|left| done = left).is_none());
            }
            _ => {}
        }
        threads.iter_mut().for_each(|thread| thread.status = Status::Ready);
        Ok(())
    }

    fn multiply(&mut self, threads: &mut [Thread], wgmma: Wgmma, group: u16) -> Step {
        let (mut uses, mut matrices) = (Vec::new(), Vec::new());
        for place in [wgmma.b, wgmma.a] {
            let (thread, rank) = (&mut threads[0], self.kernel[place].subscripts.len());
            let target = self.target(thread, place);
            let is_misplaced =
                target.indices[rank - 2..].iter().zip(Wgmma::STEPS).any(|(index, step)| index % step != 0);
            self.judge(thread, &target, target.first_outside().or(is_misplaced.then_some(Breach::MatrixStart)))?;
            let values = (0..target.lanes.len())
                .map(|lane| Ok(decode(self.read_lane(thread, &target, lane)?, target.lane.kind())));
            matrices.push(values.collect::<Step<Vec<f64>>>()?);
            uses.extend(ranges(&target));
        }
        let depth = matrices[1].len() / Wgmma::ROWS as usize;
        // One `wgmma` may add to the accumulator of another.
        let pending = std::mem::take(&mut self.products);
        for (position, thread) in threads.iter_mut().enumerate() {
            thread.stack.truncate(self.kernel[wgmma.accumulator].subscripts.len());
            let mut sums = self.target(thread, wgmma.accumulator);
            self.judge(thread, &sums, sums.first_outside())?;
            self.drop_if_absent(thread, &mut sums);
            for at in 0..sums.lanes.len() {
                let (row, column) = coordinates(position, at);
                let products =
                    matrices[1][row * depth..][..depth].iter().zip(&matrices[0][column * depth..]).map(|(a, b)| a * b);
                let sum = accumulate(self.read_lane(thread, &sums, at)?, products);
                self.write_lane(thread, &sums, at, sum)?;
            }
            if position == 0 {
                uses.insert(0, ranges(&sums).next().unwrap_or((sums.geometry.root, 0..0)));
            }
        }
        self.products = pending;
        self.products.push(Product { group, uses });
        Ok(())
    }
}
