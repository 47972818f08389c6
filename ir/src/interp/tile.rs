//! What the tile operations mean. The first thread runs each alone, between two barriers.

use super::execute::{Machine, Status, Step, Thread};
use crate::*;

impl Machine<'_> {
    pub(super) fn tile(&mut self, thread: &mut Thread, tile: &Tile) -> Step {
        let source = self.target(thread, tile.source);
        let mut destination = self.target(thread, tile.destination);
        self.judge(thread, &source, source.first_outside())?;
        self.judge(thread, &destination, destination.first_outside())?;
        self.drop_if_absent(thread, &mut destination);
        let values =
            (0..source.lanes.len()).map(|lane| self.read_lane(thread, &source, lane)).collect::<Step<Vec<_>>>()?;
        let Some(operator) = tile.operator() else {
            if tile.kind == TileKind::CopyAsync {
                return self.write_async(thread, &destination, &values, true);
            }
            return values
                .iter()
                .enumerate()
                .try_for_each(|(lane, &value)| self.write_lane(thread, &destination, lane, value));
        };
        let width = self.kernel[tile.source].shape().last().unwrap_or(1) as usize;
        for row in 0..values.len() / width {
            let mut total = None;
            for lane in (row * width..(row + 1) * width).filter(|&lane| source.lanes[lane].is_ok()) {
                let next = match total {
                    Some(left) => source.lane.wrap(self.combine(thread, operator, left, values[lane])?),
                    None => values[lane],
                };
                total = Some(next);
                if let TileKind::Scan(_) = tile.kind {
                    self.write_lane(thread, &destination, lane, next)?;
                }
            }
            if let TileKind::Reduce(_) = tile.kind {
                // With no element inside, the row's first lane read as the fill.
                self.write_lane(thread, &destination, row, total.unwrap_or(values[row * width]))?;
            }
        }
        Ok(())
    }

    fn combine(&mut self, thread: &mut Thread, operator: Operator, left: i64, right: i64) -> Step<i64> {
        thread.slots[self.program.slots[operator.left.index()]] = left;
        thread.slots[self.program.slots[operator.right.index()]] = right;
        let resume = thread.pc;
        thread.pc += 1;
        self.run_thread(thread, u64::MAX)?;
        (thread.pc, thread.status) = (resume, Status::Ready);
        Ok(thread.pop())
    }
}
