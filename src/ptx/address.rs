//! Where each buffer is, and the address of a place in it.

use std::rc::Rc;

use tileguard_ir::*;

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

    fn geometry(&self, buffer: BufferId) -> Geometry {
        self.buffers[buffer.index()].clone().expect("a buffer is declared before its use")
    }

    fn multiply_add(&mut self, a: Operand, b: Operand, c: Operand, class: Class) -> Operand {
        let product = self.int(Binary::Mul, a, b, class);
        self.int(Binary::Add, c, product, class)
    }

    /// A subscript as a register and a literal, so that neighbouring accesses share their address arithmetic.
    fn split_index(&mut self, index: ExprId) -> Result<(Operand, i64)> {
        let (mut base, mut amount) = self.kernel.split_offset(index);
        if let Expr::Apply(Op::Binary(Binary::Add), operands) = &self.kernel[index]
            && let Expr::Name(symbol) = self.kernel[operands[1]]
            && let Some(&[Imm(value)]) = self.symbols[symbol.index()].as_ref().map(|value| &value.registers()[..])
        {
            (base, amount) = (operands[0], value);
        }
        if !(0..1 << 20).contains(&amount) {
            (base, amount) = (index, 0);
        }
        Ok(match self.scalar(base)? {
            Imm(value) => (Imm(0), value.wrapping_add(amount)),
            register => (register, amount),
        })
    }

    /// The address is right if the place's first element is inside. Its low bits are right in any case.
    pub(super) fn address(&mut self, id: PlaceId) -> Result<Address> {
        let (place, class) = (&self.kernel[id], self.address_class(self.kernel[id].buffer));
        let Geometry { home, origin, unit: own_unit, dims, strides, is_small } = self.geometry(place.buffer);
        let unit = own_unit.min(self.kernel.lane_type(place).bits());
        let size = |bits: u32| i64::from(bits / unit);
        let (flat_class, mut flat, mut literal) = (if is_small { Class::B32 } else { class }, Imm(0), 0i64);
        for (subscript, dim, stride) in itertools::izip!(&place.subscripts, dims, strides) {
            let (mut index, amount) = self.split_index(subscript.start)?;
            match stride {
                Imm(stride) => literal = literal.wrapping_add(amount.wrapping_mul(stride)),
                _ => index = self.int(Binary::Add, index, Imm(amount), dim.class()),
            }
            let index = self.resize(index, dim.class().min(index.class()));
            flat = self.multiply_add(index, stride, flat, flat_class);
        }
        let element_size = size(self.kernel[place.buffer].element.bits());
        let origin = self.multiply_add(origin, Imm(size(own_unit)), Imm(0), class);
        let (mut offset, mut literal) =
            (self.multiply_add(flat, Imm(element_size), origin, class), literal.wrapping_mul(element_size));
        if let Some(run) = place.run {
            let (start, amount) = self.split_index(run.at.start)?;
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
            (Home::Memory(base), _) => (Home::Memory(self.int(Binary::Add, base, offset, class)), literal),
            (Home::Registers(words), Imm(offset)) => (Home::Registers(words), offset.wrapping_add(literal)),
            _ => (self.spill(place.buffer), 0),
        };
        Ok(Address { space: self.kernel.space(place.buffer), home, displacement, odd_nibble })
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
