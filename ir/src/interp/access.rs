//! The safe and the raw reading of loads, stores, atomics and transfers.

use std::rc::Rc;

use smallvec::SmallVec;

use super::execute::{Machine, Step, Thread};
use super::memory::{Flight, Geometry, Scratch, State};
use super::{Breach, FaultKind, Illegal, Reading};
use crate::*;

/// A place with its subscripts evaluated.
pub(super) struct Target {
    pub id: PlaceId,
    pub geometry: Rc<Geometry>,
    pub lane: Scalar,
    pub indices: SmallVec<[i64; 4]>,
    /// The first bit of each lane in the root, or why the lane is outside. Row-major over the slices.
    pub lanes: SmallVec<[Result<usize, Breach>; 8]>,
}

impl Target {
    pub fn first_outside(&self) -> Option<Breach> {
        self.lanes.iter().find_map(|lane| lane.err())
    }
}

fn locate(place: &Place, geometry: &Geometry, indices: &[i64], lane: u32) -> Result<usize, Breach> {
    let layout = &geometry.layout;
    let mut coordinates: SmallVec<[i128; 4]> = indices[..layout.dims.len()].iter().map(|&index| index.into()).collect();
    let mut rest = lane;
    for (coordinate, subscript) in coordinates.iter_mut().zip(&place.subscripts).rev() {
        if let Some(len) = subscript.len {
            *coordinate += i128::from(rest % len);
            rest /= len;
        }
    }
    let mut axes = coordinates.iter().zip(&layout.dims);
    if let Some(axis) = axes.position(|(&coordinate, &dim)| coordinate < 0 || coordinate >= dim.into()) {
        return Err(Breach::Axis { axis, size: layout.dims[axis] });
    }
    let (bits, mut offset, mut within) = (i128::from(geometry.element.bits()), layout.flatten(coordinates), 0);
    if let Some(run) = place.run {
        let distance = (i128::from(indices[layout.dims.len()]) + i128::from(lane)) * i128::from(run.lane.bits());
        (offset, within) = (offset.saturating_add(distance.div_euclid(bits)), distance.rem_euclid(bits));
    }
    if offset < 0 || offset >= layout.extent {
        return Err(Breach::Extent { extent: layout.extent });
    }
    let position = geometry.position(offset);
    if position < geometry.window.start || position > geometry.window.end.saturating_sub(bits) {
        return Err(Breach::Parent);
    }
    Ok((position + within) as usize)
}

fn locate_all(place: &Place, geometry: &Geometry, indices: &[i64]) -> SmallVec<[Result<usize, Breach>; 8]> {
    let (count, at) = (place.lanes(), |lane| locate(place, geometry, indices, lane));
    // The lanes of one slice are evenly spaced, so those between two that are inside are inside too.
    if count > 2
        && place.shape().count() == 1
        && let (Ok(first), Ok(last)) = (at(0), at(count - 1))
    {
        let step = (last - first) / (count as usize - 1);
        return (0..count as usize).map(|lane| Ok(first + lane * step)).collect();
    }
    (0..count).map(at).collect()
}

impl Machine<'_> {
    /// Takes the place's subscripts off the stack.
    pub(super) fn target(&mut self, thread: &mut Thread, id: PlaceId) -> Target {
        let place = &self.kernel[id];
        let indices: SmallVec<[i64; 4]> = thread.pop_many(place.operands().count());
        let geometry = thread.geometry[place.buffer.index()].clone().expect("a buffer is declared before its use");
        let lanes = locate_all(place, &geometry, &indices);
        self.steps += u64::from(place.lanes());
        Target { id, geometry, lane: self.kernel.lane_type(place), indices, lanes }
    }

    /// The first lane's address in bits, modulo 2^64. Each root lies at the least aligned address that it may.
    fn address(&self, target: &Target) -> i64 {
        let place = &self.kernel[target.id];
        let base = target.geometry.wrapping_position(&target.indices, self.kernel[place.buffer].strides.is_none());
        let run =
            place.run.map_or(0, |run| target.indices[place.subscripts.len()].wrapping_mul(run.lane.bits().into()));
        base.wrapping_add(run).wrapping_add(i64::from(self.kernel[target.geometry.root].alignment()) * 8)
    }

    /// The raw rules, for an access that needs its first `used` lanes and moves `sizes` bytes.
    fn breach(&self, target: &Target, used: usize, is_size: fn(u32) -> bool) -> Option<Breach> {
        let place = &self.kernel[target.id];
        let bits = self.kernel.bits(place);
        if !is_size(bits) {
            return Some(Breach::Size { bits });
        }
        if used == 0 {
            return None;
        }
        let mut axes = place.subscripts.iter().zip(&target.geometry.layout.strides);
        let is_strided = axes.any(|(subscript, &stride)| subscript.len > Some(1) && stride != 1);
        let is_misaligned = self.address(target) % i64::from(bits) != 0;
        (target.lanes[..used].iter().find_map(|lane| lane.err()))
            .or(is_strided.then_some(Breach::NotContiguous))
            .or(is_misaligned.then_some(Breach::Misaligned { bytes: bits / 8 }))
    }

    /// Does what the reading says about a broken raw rule.
    pub(super) fn judge(&mut self, thread: &Thread, target: &Target, breach: Option<Breach>) -> Step {
        let Some(breach) = breach.filter(|_| self.options.reading != Reading::Safe) else { return Ok(()) };
        if std::mem::replace(&mut self.is_listed[target.id.index()], true) {
            return Ok(());
        }
        // Leaves room to count from, however far outside the access is.
        const FAR: i128 = 1 << 120;
        let layout = &target.geometry.layout;
        let illegal = Illegal {
            place: target.id,
            buffer: self.kernel[self.kernel[target.id].buffer].name.clone(),
            position: self.position(thread),
            breach,
            indices: target.indices.to_vec(),
            flat: (layout.flatten(target.indices.iter().map(|&index| index.into())).clamp(-FAR, FAR), layout.extent),
            inside: target.lanes.iter().map(Result::is_ok).collect(),
        };
        if self.options.reading == Reading::Raw {
            return Err(self.fault(thread, self.kernel.places.span(target.id), FaultKind::Illegal(illegal)));
        }
        self.report.illegal.push(illegal);
        Ok(())
    }

    fn judge_vector(&mut self, thread: &Thread, target: &Target) -> Step {
        let is_size = if self.kernel[target.id].is_sliced() { hardware::is_vector_size } else { |_| true };
        self.judge(thread, target, self.breach(target, target.lanes.len(), is_size))
    }

    fn scratch<'s>(&'s mut self, thread: &'s mut Thread, root: BufferId) -> Option<&'s mut Scratch> {
        thread.local[root.index()].as_mut().or(self.shared[root.index()].as_mut())
    }

    /// The storage that holds one lane, after checking that the thread may touch it. A write leaves `state`.
    fn touch<'s>(
        &'s mut self,
        thread: &'s mut Thread,
        target: &Target,
        bit: usize,
        state: Option<State>,
    ) -> Step<&'s mut Elements> {
        let (root, bits, index) = (target.geometry.root, bit..bit + target.lane.bits() as usize, thread.index);
        let is_busy = self.products.iter().any(|product| product.forbids(root, &bits, index, state.is_some()));
        let Some(scratch) = self.scratch(thread, root) else {
            // The verifier numbers the buffer parameters first.
            return Ok(&mut self.global[root.index()]);
        };
        let hazard =
            scratch.hazard(bits.clone(), index, state.is_none()).or(is_busy.then_some(FaultKind::BeforeProduct));
        if let Some(state) = state {
            scratch.states(bits).fill(state);
        }
        if let Some(kind) = hazard {
            let fault = self.fault(thread, self.kernel.places.span(target.id), kind(self.kernel[root].name.clone()));
            if self.options.reading != Reading::KeepGoing {
                return Err(fault);
            }
            self.report.fault.get_or_insert(*fault);
        }
        Ok(&mut self.scratch(thread, root).expect("it was there above").data)
    }

    pub(super) fn read_lane(&mut self, thread: &mut Thread, target: &Target, lane: usize) -> Step<i64> {
        if let Ok(bit) = target.lanes[lane] {
            return Ok(self.touch(thread, target, bit, None)?.read(bit, target.lane));
        }
        let place = &self.kernel[target.id];
        let start = place.run.map_or(0, |_| target.indices[place.subscripts.len()]);
        let distance = start.wrapping_add(lane as i64).wrapping_mul(target.lane.bits().into());
        let within = distance.rem_euclid(target.geometry.element.bits().into());
        Ok(target.lane.wrap(self.kernel[place.buffer].fill_value() >> within))
    }

    pub(super) fn write_lane(&mut self, thread: &mut Thread, target: &Target, lane: usize, value: i64) -> Step {
        if let Ok(bit) = target.lanes[lane] {
            self.touch(thread, target, bit, Some(State::Written))?.write(bit, target.lane, value);
        }
        Ok(())
    }

    /// Writes all lanes as an async copy of the thread's open group.
    pub(super) fn write_async(
        &mut self,
        thread: &mut Thread,
        to: &Target,
        values: &[i64],
        is_block_wide: bool,
    ) -> Step {
        // Lanes may coincide, so none is in flight until all are written.
        values.iter().enumerate().try_for_each(|(lane, &value)| self.write_lane(thread, to, lane, value))?;
        let root = to.geometry.root;
        for &bit in to.lanes.iter().flatten() {
            let bits = bit..bit + to.lane.bits() as usize;
            self.async_target(root).states(bits.clone()).fill(State::InFlight);
            thread.open_group.push(Flight { root, bits, is_block_wide });
        }
        Ok(())
    }

    pub(super) fn access(&mut self, thread: &mut Thread, expr: ExprId, access: Access, place: PlaceId) -> Step {
        let lanes = self.kernel[place].lanes() as usize;
        let values: SmallVec<[i64; 4]> = thread.pop_many(lanes * access.arity());
        let mut target = self.target(thread, place);
        self.note_absence_of_read(thread, expr, &target);
        if let Access::Aligned(bytes) | Access::Misalignment(bytes) = access {
            let excess = self.address(&target).rem_euclid(i64::from(bytes) * 8);
            let elements = excess / i64::from(target.geometry.element.bits());
            thread.stack.push(if access == Access::Aligned(bytes) { (excess == 0).into() } else { elements });
            return Ok(());
        }
        self.judge_vector(thread, &target)?;
        if access != Access::Load {
            self.drop_if_absent(thread, &mut target);
        }
        for lane in 0..lanes {
            let old = self.read_lane(thread, &target, lane)?;
            thread.stack.push(old);
            let Access::Atomic(op) = access else { continue };
            let value = target.lane.wrap(values[lane]);
            let new = match op.binary() {
                Some(op) => Op::Binary(op).on_lane(target.lane.kind(), &[old, value]).unwrap_or(old),
                None if op == Atomic::Exchange => value,
                None if old == value => values[lanes + lane],
                None => old,
            };
            self.write_lane(thread, &target, lane, new)?;
        }
        Ok(())
    }

    pub(super) fn store(&mut self, thread: &mut Thread, place: PlaceId) -> Step {
        let values: SmallVec<[i64; 8]> = thread.pop_many(self.kernel[place].lanes() as usize);
        let mut target = self.target(thread, place);
        self.judge_vector(thread, &target)?;
        self.drop_if_absent(thread, &mut target);
        values.iter().enumerate().try_for_each(|(lane, &value)| self.write_lane(thread, &target, lane, value))
    }

    pub(super) fn transfer(&mut self, thread: &mut Thread, transfer: &Transfer) -> Step {
        let (is_live, take) = (thread.pop() != 0, thread.pop());
        let source = self.target(thread, transfer.source);
        let mut destination = self.target(thread, transfer.destination);
        let lanes = source.lanes.len();
        let used = if is_live { take.clamp(0, lanes as i64) as usize } else { 0 };
        let mut breach = self.breach(&source, used, hardware::is_copy_size);
        if is_live && transfer.take.is_some() {
            let is_bad_size = take != used as i64 || !(used * source.lane.bits() as usize).is_multiple_of(8);
            let end = source
                .lanes
                .first()
                .and_then(|lane| lane.ok())
                .map_or(0, |bit| bit + lanes * source.lane.bits() as usize);
            breach = (breach.or(is_bad_size.then_some(Breach::SourceSize { lanes: take })))
                .or((used > 0 && end as i128 > source.geometry.root_bits).then_some(Breach::Granule));
        }
        self.judge(thread, &source, breach)?;
        self.judge(thread, &destination, self.breach(&destination, destination.lanes.len(), hardware::is_copy_size))?;
        self.drop_if_absent(thread, &mut destination);
        let mut values = (0..used).map(|lane| self.read_lane(thread, &source, lane)).collect::<Step<Vec<_>>>()?;
        values.resize(lanes, 0);
        self.write_async(thread, &destination, &recut(&values, source.lane, destination.lane), false)
    }
}
