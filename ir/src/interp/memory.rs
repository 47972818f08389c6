//! Storage that knows what has been written, and where each buffer lies in it.

use std::ops::Range;

use super::FaultKind;
use crate::{BufferId, Elements, Layout, Name, Scalar};

/// What has happened to four bits of shared or local memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Unwritten,
    Written,
    /// The destination of an async copy that has not been waited for.
    InFlight,
    /// Waited for, and until the next barrier visible to its owner alone.
    Landed,
}

/// The storage of one `shared` or `local` buffer.
pub(super) struct Scratch {
    pub data: Elements,
    states: Vec<State>,
    /// For each state, the thread that it has landed for. Empty until one has.
    owners: Vec<u16>,
}

impl Scratch {
    pub fn new(element: Scalar, len: usize) -> Self {
        let states = vec![State::Unwritten; len * element.bits() as usize / 4];
        Self { data: Elements::zeros(element, len), states, owners: Vec::new() }
    }

    pub fn states(&mut self, bits: Range<usize>) -> &mut [State] {
        &mut self.states[bits.start / 4..bits.end / 4]
    }

    pub fn land(&mut self, bits: Range<usize>, owner: u16) {
        self.owners.resize(self.states.len(), 0);
        self.owners[bits.start / 4..bits.end / 4].fill(owner);
        self.states(bits).fill(State::Landed);
    }

    /// What forbids `thread` to touch these bits, if anything.
    pub fn hazard(&self, bits: Range<usize>, thread: u16, is_read: bool) -> Option<fn(Name) -> FaultKind> {
        (bits.start / 4..bits.end / 4).find_map(|at| -> Option<fn(Name) -> FaultKind> {
            match self.states[at] {
                State::Unwritten if is_read => Some(FaultKind::Unwritten),
                State::InFlight => Some(FaultKind::BeforeWait),
                State::Landed if self.owners[at] != thread => Some(FaultKind::BeforeBarrier),
                _ => None,
            }
        })
    }
}

/// Bits of a shared buffer that an async copy writes.
pub(super) struct Flight {
    pub root: BufferId,
    pub bits: Range<usize>,
    /// A `copy.async`, of which no thread knows which part it copied.
    pub is_block_wide: bool,
}

/// Where a buffer lies in the storage of its root. Positions are in bits.
pub(super) struct Geometry {
    pub root: BufferId,
    pub layout: Layout,
    pub element: Scalar,
    pub origin: i128,
    /// The part of the root that is within the flattened extent of every parent.
    pub window: Range<i128>,
    pub root_bits: i128,
}

impl Geometry {
    pub fn of_root(root: BufferId, element: Scalar, layout: Layout) -> Self {
        let root_bits = layout.extent * i128::from(element.bits());
        Self { root, layout, element, origin: 0, window: 0..root_bits, root_bits }
    }

    pub fn view(&self, element: Scalar, layout: Layout, offset: i64) -> Self {
        let window = self.window.start.max(self.origin)..self.window.end.min(self.position(self.layout.extent));
        Self { layout, element, origin: self.position(offset.into()), window, ..*self }
    }

    /// The first bit of the element at a flat offset.
    pub fn position(&self, offset: i128) -> i128 {
        self.origin.saturating_add(offset.saturating_mul(self.element.bits().into()))
    }

    /// An element's position modulo 2^64, which is right even where the exact one is far outside.
    pub fn wrapping_position(&self, indices: &[i64], is_row_major: bool) -> i64 {
        let mut offset = 0i64;
        for (axis, &index) in indices.iter().enumerate().take(self.layout.dims.len()) {
            offset = match is_row_major {
                true => offset.wrapping_mul(self.layout.dims[axis]).wrapping_add(index),
                false => offset.wrapping_add(index.wrapping_mul(self.layout.strides[axis] as i64)),
            };
        }
        (self.origin as i64).wrapping_add(offset.wrapping_mul(self.element.bits().into()))
    }
}
