//! Where each buffer is, and the address of a place in it.

use std::rc::Rc;

use tileguard_ir::*;
use tileguard_passes::prover::Budget;

use super::Emitter;
use super::values::Operands;
use super::writer::Operand::Imm;
use super::writer::{Class, Operand};

/// A thread has 255 registers.
pub(super) const MAX_REGISTER_BYTES: u64 = 1024;

#[derive(Clone)]
pub(super) enum Home {
    /// At this address.
    Memory(Operand),
    /// In these 32-bit words.
    Registers(Rc<[Operand]>),
}

#[derive(Clone)]
pub(super) struct Geometry {
    home: Home,
    /// From the start of the storage, in units of `unit` bits.
    origin: Operand,
    /// 4 if an element can start inside a byte, else 8.
    unit: u32,
    dims: Operands,
    strides: Operands,
    /// Whether every flat offset fits in 32 bits.
    is_small: bool,
}

#[derive(Clone)]
pub(super) struct Address {
    pub space: Space,
    pub is_readonly: bool,
    pub home: Home,
    /// Bytes past the home.
    pub displacement: i64,
    /// 1 where the place starts in the high half of its byte.
    pub odd_nibble: Operand,
}

impl Address {
    pub fn class(&self) -> Class {
        if self.space == Space::Global { Class::B64 } else { Class::B32 }
    }

    pub fn base(&self) -> Operand {
        if let Home::Memory(base) = self.home { base } else { Imm(0) }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.displacement == 0 {
            write!(f, "[{}]", self.base())
        } else {
            write!(f, "[{}+{}]", self.base(), self.displacement)
        }
    }
}

impl Emitter<'_, '_> {
    fn address_class(&self, buffer: BufferId) -> Class {
        if self.kernel.space(buffer) == Space::Global { Class::B64 } else { Class::B32 }
    }

    /// Evaluates the shape of a buffer that owns its storage, or the declaration of a view.
    pub(super) fn place_buffer(&mut self, id: BufferId, home: Home) -> Result<()> {
        let (buffer, class) = (&self.kernel[id], self.address_class(id));
        let is_fixed = matches!(buffer.storage, Storage::Own(Space::Shared | Space::Local));
        let evaluate =
            |size| if is_fixed { Ok(Imm(self.kernel.constant(size).unwrap_or(0))) } else { self.scalar(size) };
        let operands: Operands = buffer.operands().map(evaluate).collect::<Result<_>>()?;
        let rank = buffer.dims.len();
        let mut strides: Operands = std::iter::repeat_n(Imm(1), rank).collect();
        for axis in (0..rank).rev() {
            strides[axis] = match buffer.strides {
                Some(_) => operands[rank + axis],
                None if axis + 1 < rank => self.int(Binary::Mul, strides[axis + 1], operands[axis + 1], class),
                None => continue,
            };
        }
        let largest = Layout::of(buffer, |size| self.analysis.range(size).hi.clamp(1, i64::MAX.into()) as i64);
        let (is_small, unit) = (largest.extent <= i32::MAX.into(), buffer.element.bits().min(8));
        let mut geometry = Geometry { home, origin: Imm(0), unit, dims: operands[..rank].into(), strides, is_small };
        if let Storage::View { parent, offset } = buffer.storage {
            let Geometry { home, origin, unit: parent_unit, .. } = self.geometry(parent);
            let (unit, offset) = (unit.min(parent_unit), offset.map_or(Imm(0), |_| operands[operands.len() - 1]));
            let origin = self.multiply_add(origin, Imm((parent_unit / unit).into()), Imm(0), class);
            let origin =
                self.multiply_add(offset, Imm((self.kernel[parent].element.bits() / unit).into()), origin, class);
            geometry = Geometry { home, origin, unit, ..geometry };
        }
        self.buffers[id.index()] = Some(geometry);
        Ok(())
    }

    /// Gives a local array's registers a value. ptxas keeps undefined ones live, and can mishandle them.
    pub(super) fn clear_registers(&mut self, buffer: BufferId) {
        if let Home::Registers(words) = self.geometry(buffer).home {
            words.iter().for_each(|&word| self.w.copy(word, Imm(0)));
        }
    }

    fn geometry(&self, buffer: BufferId) -> Geometry {
        self.buffers[buffer.index()].clone().expect("a buffer is declared before its use")
    }

    fn multiply_add(&mut self, a: Operand, b: Operand, c: Operand, class: Class) -> Operand {
        let product = self.int(Binary::Mul, a, b, class);
        self.int(Binary::Add, c, product, class)
    }

    /// Whether the flat offsets of a place that is inside fit in 32 bits.
    fn has_small_offsets(&mut self, id: PlaceId) -> bool {
        let buffer = self.kernel[id].buffer;
        if self.geometry(buffer).is_small || self.kernel[buffer].storage != Storage::Own(Space::Global) {
            return self.geometry(buffer).is_small;
        }
        let (context, goal) =
            (self.analysis.context_of(id), tileguard_passes::access::Offsets::of(self.analysis).is_small(buffer));
        self.analysis.prover.proves(context, goal, Budget::SMALL)
    }

    /// The address is right if the place's first element is inside. Its low bits are right in any case.
    pub(super) fn address(&mut self, id: PlaceId) -> Result<Address> {
        let address = self.logical_address(id)?;
        let Some(bytes) = self.kernel[self.kernel.root(self.kernel[id].buffer)].swizzle else { return Ok(address) };
        // Bits 7 to 9 choose the permutation of bits 4 to 6, so higher bits can stay in the displacement.
        let near = self.int(Binary::Add, address.base(), Imm(address.displacement & 1023), Class::B32);
        let line = self.int(Binary::Shr, near, Imm(3), Class::B32);
        let flips = self.int(Binary::BitAnd, line, Imm((bytes - 16).into()), Class::B32);
        let home = Home::Memory(self.int(Binary::BitXor, near, flips, Class::B32));
        Ok(Address { home, displacement: address.displacement & !1023, ..address })
    }

    /// The address before any swizzle.
    pub(super) fn logical_address(&mut self, id: PlaceId) -> Result<Address> {
        let (place, class) = (&self.kernel[id], self.address_class(self.kernel[id].buffer));
        let Geometry { home, origin, unit: own_unit, dims, strides, .. } = self.geometry(place.buffer);
        let unit = own_unit.min(self.kernel.lane_type(place).bits());
        let size = |bits: u32| i64::from(bits / unit);
        let element_size = size(self.kernel[place.buffer].element.bits());
        let (mut parts, mut rows, mut literal) = (Vec::new(), Vec::new(), 0i64);
        for (subscript, dim, stride) in itertools::izip!(&place.subscripts, dims, strides) {
            let whole = self.scalar(subscript.start)?;
            let whole = self.resize(whole, dim.class().min(whole.class()));
            let (mut index, amount) = self.split_literal(whole);
            // What is left after taking out a small amount still fits wherever the whole does.
            let is_small = |value: i64| (0..1 << 24).contains(&value);
            match stride {
                Imm(stride) if is_small(amount) && is_small(amount.saturating_mul(stride)) => {
                    literal += amount * stride
                }
                Operand::Reg(Class::B32, _) if amount > 0 && is_small(amount) && class == Class::B64 && unit == 8 => {
                    rows.push((stride, amount))
                }
                _ => index = whole,
            }
            parts.push((index, stride));
        }
        let flat_class = if rows.is_empty() && self.has_small_offsets(id) { Class::B32 } else { class };
        let flat =
            parts.into_iter().fold(Imm(0), |flat, (index, stride)| self.multiply_add(index, stride, flat, flat_class));
        let origin = self.multiply_add(origin, Imm(size(own_unit)), Imm(0), class);
        let (mut offset, mut literal) =
            (self.multiply_add(flat, Imm(element_size), origin, class), literal * element_size);
        if let Some(run) = place.run {
            let whole = self.scalar(run.at.start)?;
            // A start may be negative, so here it takes a range to know that the rest fits.
            let is_near = self.analysis.range(run.at.start).magnitude() < 1 << 24;
            let (start, amount) = Some(self.split_literal(whole))
                .filter(|it| it.0 == Imm(0) || (is_near && it.1.unsigned_abs() < 1 << 24))
                .unwrap_or((whole, 0));
            offset = self.multiply_add(start, Imm(size(run.lane.bits())), offset, class);
            literal = literal.wrapping_add(amount.wrapping_mul(size(run.lane.bits())));
        }
        let mut odd_nibble = Imm(0);
        if unit == 4 || i32::try_from(literal).is_err() {
            offset = self.int(Binary::Add, offset, Imm(std::mem::take(&mut literal)), class);
        }
        if unit == 4 {
            odd_nibble = self.int(Binary::BitAnd, offset, Imm(1), Class::B32);
            offset = self.int(Binary::Shr, offset, Imm(1), class);
        }
        let (home, displacement) = match (home, offset) {
            (Home::Memory(base), _) => {
                // Whole rows come last. Each then costs one instruction, and none is worth a register across a loop.
                let first = self.int(Binary::Add, base, offset, class);
                let row = |address, (stride, count): (_, i64)| {
                    self.w.op(class, "mad.wide.s32", &[stride, Imm(count * element_size), address])
                };
                (Home::Memory(rows.into_iter().fold(first, row)), literal)
            }
            (Home::Registers(words), Imm(offset)) => (Home::Registers(words), offset.wrapping_add(literal)),
            _ => (self.spill(place.buffer), 0),
        };
        let is_readonly = self.kernel[self.kernel.root(place.buffer)].readonly;
        Ok(Address { space: self.kernel.space(place.buffer), is_readonly, home, displacement, odd_nibble })
    }

    /// Notes that a local array cannot be in registers. The code that is being written will be thrown away.
    pub(super) fn spill(&mut self, buffer: BufferId) -> Home {
        self.in_memory.insert(self.kernel.root(buffer));
        Home::Memory(self.w.register(Class::B32))
    }

    /// How many bits the address lies past a multiple of `bytes`.
    pub(super) fn excess_bits(&mut self, address: &Address, bytes: u32) -> Operand {
        let byte = self.int(Binary::Add, address.base(), Imm(address.displacement), Class::B32);
        let byte = self.int(Binary::BitAnd, byte, Imm((bytes - 1).into()), Class::B32);
        let nibble = self.multiply_add(address.odd_nibble, Imm(4), Imm(0), Class::B32);
        self.multiply_add(byte, Imm(8), nibble, Class::B32)
    }
}
