//! Runs the threads of one block in turn, and lets them meet at barriers and warp operations.

use itertools::Itertools;

use super::FaultKind;
use super::compile::Instr;
use super::execute::{Machine, Status, Step, Thread};
use super::memory::State;
use crate::*;

/// Instructions that one thread may run before the others get their turn.
const TURN: u64 = 1 << 14;

impl Machine<'_> {
    pub(super) fn run_block(&mut self, block: [u32; 3]) -> Step {
        self.block = block;
        self.landed.clear();
        self.products.clear();
        self.shared = self.kernel.buffers.iter().map(|(buffer, _)| self.new_scratch(buffer, Space::Shared)).collect();
        let mut threads = (0..self.kernel.header().threads() as u16).map(|index| self.new_thread(index)).collect_vec();
        loop {
            for warp in threads.chunks_mut(32) {
                warp.iter_mut().try_for_each(|thread| self.run_thread(thread, TURN))?;
                if warp.iter().all(|thread| thread.status != Status::Ready) {
                    self.release_collective(warp)?;
                }
            }
            for group in threads.chunks_mut(Wgmma::THREADS as usize) {
                if group.iter().all(|thread| !matches!(thread.status, Status::Ready | Status::AtCollective)) {
                    self.release_warpgroup(group)?;
                }
            }
            if threads.iter().all(|thread| thread.status == Status::Returned) {
                return Ok(());
            }
            if threads.iter().all(|thread| matches!(thread.status, Status::AtBarrier | Status::Returned)) {
                self.release_barrier(&mut threads)?;
            }
        }
    }

    fn release_barrier(&mut self, threads: &mut [Thread]) -> Step {
        let mut waiting = threads.iter_mut().filter(|thread| thread.status == Status::AtBarrier).collect_vec();
        if let Some(other) = waiting.iter().find(|thread| thread.pc != waiting[0].pc)
            && let Instr::Barrier(span) = self.program.code[waiting[0].pc - 1]
        {
            return Err(self.fault(waiting[0], span, FaultKind::StuckBarrier(self.position(other).thread)));
        }
        waiting.iter_mut().for_each(|thread| thread.status = Status::Ready);
        for flight in std::mem::take(&mut self.landed) {
            let landed = self.async_target(flight.root).states(flight.bits).iter_mut();
            landed.filter(|state| **state == State::Landed).for_each(|state| *state = State::Written);
        }
        Ok(())
    }

    /// Runs the earliest warp operation that lanes wait at. Lanes at a later one have skipped it.
    fn release_collective(&mut self, warp: &mut [Thread]) -> Step {
        let waiting = warp.iter().filter(|thread| thread.status == Status::AtCollective);
        let Some(pc) = waiting.map(|thread| thread.pc).min() else { return Ok(()) };
        let takes_part = |thread: &Thread| thread.status == Status::AtCollective && thread.pc == pc;
        if let Instr::Collective(Some(expr)) = self.program.code[pc - 1] {
            let Expr::Apply(op, operands) = &self.kernel[expr] else { unreachable!("only operators are collective") };
            let kind = self.kernel.type_of(operands[0]).kind;
            let count = if *op == Op::Mma {
                16
            } else {
                operands.iter().map(|&it| self.kernel.type_of(it).lanes as usize).sum()
            };
            if self.program.carries(expr) {
                self.shuffle_absence(warp, takes_part, expr, operands);
            }
            let operands =
                warp.iter_mut().map(|thread| takes_part(thread).then(|| thread.pop_many(count))).collect_vec();
            for (lane, thread) in warp.iter_mut().enumerate().filter(|(_, thread)| takes_part(thread)) {
                let missing = |lane| self.fault(thread, self.kernel.exprs.span(expr), FaultKind::MissingLane(lane));
                let result = collective(*op, kind, &operands, lane).map_err(missing)?;
                thread.stack.extend(result);
            }
        }
        warp.iter_mut().filter(|thread| takes_part(thread)).for_each(|thread| thread.status = Status::Ready);
        Ok(())
    }
}

/// What `lane` gets, from the operands of each lane that takes part, or the lane that it lacks.
fn collective(op: Op, kind: Kind, operands: &[Option<Vec<i64>>], lane: usize) -> Result<Vec<i64>, usize> {
    let of = |lane: usize| operands.get(lane).and_then(Option::as_deref).ok_or(lane);
    match op {
        Op::Ballot => {
            Ok(vec![(0..32).filter(|&lane| of(lane).is_ok_and(|vote| vote[0] != 0)).map(|lane| 1 << lane).sum()])
        }
        Op::Shuffle => {
            let lanes = of(lane)?.len() - 1;
            Ok(of((of(lane)?[lanes] & 31) as usize)?[..lanes].to_vec())
        }
        _ => Ok(super::matrix::fragment(op, kind, &(0..32).map(of).collect::<Result<Vec<_>, _>>()?, lane)),
    }
}
