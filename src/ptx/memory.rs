//! Loads, stores and `cp.async`.

use tileguard_ir::*;

use super::Emitter;
use super::address::{Address, Home};
use super::values::{Operands, Value};
use super::writer::Class::{B32, Pred};
use super::writer::Operand::Imm;
use super::writer::{Operand, tuple};

/// The suffix of an `ld` or `st` of so many bits.
fn width(bits: u32) -> String {
    if bits > 32 { format!("v{}.b32", bits / 32) } else { format!("u{}", bits.max(8)) }
}

/// Half a byte is moved as a part of its word.
fn is_access_size(bits: u32) -> bool {
    bits == 4 || hardware::is_vector_size(bits)
}

impl Emitter<'_, '_> {
    /// The size of an access, if an instruction has it. In a proved kernel no thread reaches any other.
    fn size(&mut self, id: PlaceId, is_size: fn(u32) -> bool) -> Option<u32> {
        let bits = self.kernel.bits(&self.kernel[id]);
        let exists = is_size(bits);
        if !exists {
            self.w.line_if(self.predicate, "trap");
        }
        exists.then_some(bits)
    }

    /// The words of a local array in registers that hold so many bits, and the first bit. Unrolling can leave
    /// accesses outside in code that never runs, and those get registers of their own.
    pub(super) fn registers(&mut self, address: &Address, bits: u32) -> Option<(Operands, u32)> {
        let (Home::Registers(words), Imm(odd)) = (&address.home, address.odd_nibble) else { return None };
        let bit = address.displacement.wrapping_mul(8).wrapping_add(odd * 4);
        let word = |at| {
            words.get(((bit >> 5) as usize).wrapping_add(at as usize)).copied().unwrap_or_else(|| self.w.register(B32))
        };
        Some(((0..bits.div_ceil(32)).map(word).collect(), (bit & 31) as u32))
    }

    pub(super) fn load(&mut self, id: PlaceId) -> Result<Value> {
        let (address, place) = (self.address(id)?, &self.kernel[id]);
        Ok(match self.size(id, is_access_size) {
            Some(bits) => self.load_from(&address, self.kernel.lane_type(place), bits),
            None => Value::Lanes(Operands::from_elem(Imm(0), place.lanes() as usize)),
        })
    }

    pub(super) fn load_from(&mut self, address: &Address, scalar: Scalar, bits: u32) -> Value {
        let lanes = bits / scalar.bits();
        if let Some((words, bit)) = self.registers(address, bits) {
            let words = words.into_iter().map(|word| self.w.op(B32, "shr.u32", &[word, Imm(bit.into())])).collect();
            return self.unpacked(words, scalar, lanes);
        }
        // A register that a false predicate left undefined would count as live from the kernel's start.
        let word = |_| if self.predicate.is_some() { self.w.copied(B32, Imm(0)) } else { self.w.register(B32) };
        let words: Operands = (0..bits.div_ceil(32)).map(word).collect();
        let is_one_small = lanes == 1 && matches!(bits, 8 | 16);
        let width = if is_one_small && scalar.is_signed() { format!("s{bits}") } else { width(bits) };
        let path = if address.is_readonly { ".nc" } else { "" };
        self.w.line_if(self.predicate, format_args!("ld.{}{path}.{width} {}, {address}", address.space, tuple(&words)));
        match bits {
            4 => {
                let bit = self.int(Binary::Mul, address.odd_nibble, Imm(4), B32);
                Value::one(self.extract_at(words[0], bit, scalar))
            }
            _ if is_one_small => Value::Lanes(words),
            _ => self.unpacked(words, scalar, lanes),
        }
    }

    pub(super) fn store(&mut self, id: PlaceId, value: ExprId) -> Result<()> {
        let (address, value) = (self.address(id)?, self.expr(value)?);
        if let Some(bits) = self.size(id, is_access_size) {
            self.store_to(&address, self.kernel.lane_type(&self.kernel[id]), bits, &value);
        }
        Ok(())
    }

    pub(super) fn store_to(&mut self, address: &Address, scalar: Scalar, bits: u32, value: &Value) {
        let words = self.words(value, scalar, bits / scalar.bits());
        if let Some((registers, bit)) = self.registers(address, bits) {
            for (register, word) in registers.into_iter().zip(words) {
                let word = if bits < 32 { self.insert(register, Imm(bit.into()), bits, word) } else { word };
                self.w.copy(register, word);
            }
        } else if bits == 4 {
            self.store_nibble(address, words[0]);
        } else {
            let words: Operands = words.into_iter().map(|word| self.w.in_register(B32, word)).collect();
            self.w.line(format_args!("st.{}.{} {address}, {}", address.space, width(bits), tuple(&words)));
        }
    }

    /// The aligned 32-bit word around an address, and the address's bit in it.
    pub(super) fn word_around(&mut self, address: &Address) -> (Address, Operand) {
        let byte = self.int(Binary::Add, address.base(), Imm(address.displacement), address.class());
        let home = Home::Memory(self.int(Binary::BitAnd, byte, Imm(-4), address.class()));
        (Address { home, displacement: 0, odd_nibble: Imm(0), ..*address }, self.excess_bits(address, 4))
    }

    /// Another thread may be writing the other half of the byte.
    fn store_nibble(&mut self, address: &Address, value: Operand) {
        let (word, bit) = self.word_around(address);
        if word.space == Space::Local {
            let old = self.load_from(&word, Scalar::I32, 32).registers()[0];
            let new = Value::one(self.insert(old, bit, 4, value));
            return self.store_to(&word, Scalar::I32, 32, &new);
        }
        for (op, others) in [("and", -1), ("or", 0)] {
            let operand = self.insert(Imm(others), bit, 4, value);
            self.w.line(format_args!("red.{}.{op}.b32 {word}, {operand}", word.space));
        }
    }

    pub(super) fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        let (to, from) = (self.address(transfer.destination)?, self.address(transfer.source)?);
        let Some(bytes) = self.size(transfer.source, hardware::is_copy_size).map(|bits| bits / 8) else {
            return Ok(());
        };
        let take = transfer.take.map(|take| self.scalar(take)).transpose()?;
        let live = transfer.zero_unless.map_or(Ok(Imm(1)), |live| self.scalar(live))?;
        let last = match (take, live) {
            (None, Imm(1)) => String::new(),
            (None, _) => {
                let ignores = self.not(live);
                format!(", {}", self.w.in_register(Pred, ignores))
            }
            (Some(lanes), _) => {
                let bits = self.int(
                    Binary::Mul,
                    lanes,
                    Imm(self.kernel.lane_type(&self.kernel[transfer.source]).bits().into()),
                    B32,
                );
                let size = self.int(Binary::Shr, bits, Imm(3), B32);
                let size = self.select(live, size, Imm(0), B32);
                format!(", {}", self.w.in_register(B32, size))
            }
        };
        // Only 16-byte copies can bypass L1.
        self.w.line(format_args!(
            "cp.async.{}.shared.global {to}, {from}, {bytes}{last}",
            if bytes == 16 { "cg" } else { "ca" }
        ));
        Ok(())
    }
}
