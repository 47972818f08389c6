//! What the hardware asks of a host's access that moves all its lanes at once.

use tileguard_ir::{Binary, Compare, hardware};

use super::views::View;
use crate::model::{Bound, Form, Operand, Operation, Program, Role, Subject, Value};

impl Bound {
    /// That `address`, which counts units of `unit_bits` in the buffer with this label, is a multiple of `bits`.
    pub fn aligned(p: &mut Program, buffer: usize, address: Value, unit_bits: u32, bits: u32) -> Self {
        let size = p.int((bits / unit_bits).max(1).into());
        Self { role: Role::Aligned { unit_bits, address }, index: address, size, subject: Subject::Address(buffer) }
    }
}

/// Lanes that a host moves with one instruction.
pub struct Vector {
    /// Each lane variable with its count, outermost first.
    pub lanes: Vec<(Value, u32)>,
    /// The size of one lane, which positions count in.
    pub unit_bits: u32,
    /// The host cuts a wider vector into instructions of this size.
    pub widest_bits: u32,
    /// Whether the host moves the lanes one by one, with no need of alignment, unless they follow each other.
    pub may_scatter: bool,
}

impl Vector {
    pub fn count(&self) -> u32 {
        self.lanes.iter().map(|&(_, count)| count).product()
    }

    fn in_lane(&self, p: &mut Program, value: Value, choose: fn(u32) -> u32) -> Value {
        let lanes: Vec<Value> = self.lanes.iter().map(|&(lane, _)| lane).collect();
        let position: Vec<Value> = self.lanes.iter().map(|&(_, count)| p.int(choose(count).into())).collect();
        p.in_lanes(value, &lanes, &position)
    }

    /// That the lanes follow each other from an aligned address. `positions` count from the data of `buffer`, one for
    /// each reading of the index. `base` is the address of that data in bytes, if it may be too little aligned.
    pub fn bounds(
        &self,
        p: &mut Program,
        buffer: usize,
        positions: &[Value],
        base: Option<Value>,
        bounds: &mut Vec<Bound>,
    ) {
        let (first, zero) = (self.in_lane(p, positions[0], |_| 0), p.int(0));
        let mut follows = p.truth(true);
        if self.may_scatter {
            let last = self.in_lane(p, positions[0], |count| count - 1);
            let wanted = p.binary_int(Binary::Add, first, (self.count() - 1).into());
            follows = p.compare(Compare::Eq, last, wanted);
        } else if let Some(gap) = self.gap(p, positions[0]) {
            bounds.push(Bound { role: Role::Layout, index: gap, size: p.int(1), subject: Subject::Contiguity });
        }
        let bits = num_integer::gcd(self.count() * self.unit_bits, self.widest_bits);
        let addresses = positions.iter().map(|&position| (position, self.unit_bits)).chain(base.map(|base| (base, 8)));
        for (address, unit_bits) in addresses.filter(|_| bits > self.unit_bits) {
            let first = self.in_lane(p, address, |_| 0);
            let index = p.select(follows, first, zero);
            bounds.push(Bound { index, ..Bound::aligned(p, buffer, address, unit_bits, bits) });
        }
    }

    /// How far a lane is from where it would be in a run. `None` if that is 0 by construction.
    fn gap(&self, p: &mut Program, position: Value) -> Option<Value> {
        let mut wanted = p.first_lane(position, &self.lanes.iter().map(|&(lane, _)| lane).collect::<Vec<_>>());
        let mut stride = 1;
        for &(lane, count) in self.lanes.iter().rev() {
            let step = p.int(stride);
            wanted = p.advance(wanted, lane, step);
            stride *= i64::from(count);
        }
        (!p.is_same(wanted, position)).then(|| p.binary(Binary::Sub, position, wanted))
    }
}

/// A `cp.async`.
pub struct AsyncCopy {
    pub to: Operand,
    pub from: Operand,
    pub lanes: Vec<Value>,
    pub bits: u32,
    /// The smallest piece of it that the host can spell.
    pub piece_bits: u32,
    /// Whether zeros are right for a source that is outside.
    pub zero_fills: bool,
}

impl AsyncCopy {
    /// Makes it read only its first `take` lanes, of `count`, from the element of `source` at `indices` on.
    pub fn take(&mut self, p: &mut Program, take: Value, count: u32, source: &View, indices: &[Value]) -> Option<()> {
        let size = p.int(i64::from(count) + 1);
        self.to.bounds.push(Bound { role: Role::Layout, index: take, size, subject: Subject::SourceSize });
        // The whole granule counts as read, whatever the source size.
        let (mut granule, last) = (Vec::new(), p.int(i64::from(count) - 1));
        let last = p.spread(indices, &[last])?;
        source.storage_bounds(p, &last, &mut granule)?;
        self.from.bounds.extend(granule.into_iter().map(|bound| Bound { role: Role::Layout, ..bound }));
        self.from.active = Some(p.compare(Compare::Lt, self.lanes[0], take));
        self.piece_bits = self.bits;
        Some(())
    }

    pub fn operation(self, p: &mut Program) -> Operation {
        let Self { mut to, from, lanes, bits, piece_bits, zero_fills } = self;
        if !hardware::is_copy_size(bits) {
            let one = p.int(1);
            to.bounds.push(Bound { role: Role::Layout, index: one, size: one, subject: Subject::CopySize });
        }
        Operation { form: Form::Async { bits, piece_bits, zero_fills }, lanes, operands: vec![to, from] }
    }
}
