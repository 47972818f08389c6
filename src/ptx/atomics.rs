//! Atomics: one instruction where the hardware has it, and a compare-and-swap loop elsewhere.

use tileguard_ir::*;

use super::Emitter;
use super::address::Address;
use super::values::{Operands, Value};
use super::writer::Class::{B16, B32, B64};
use super::writer::Operand::Imm;
use super::writer::{Class, Operand};

/// The bits of 2^-100. A subnormal is too small to change a sum with this, and such a sum is never subnormal.
const LEAST_SAFE_ADDEND: i64 = (127 - 100) << 23;

fn instruction(op: Atomic, scalar: Scalar) -> Option<String> {
    let bits = scalar.bits();
    Some(match op {
        Atomic::Add if scalar == Scalar::F16 => "add.noftz.f16".into(),
        _ if bits < 32 => return None,
        Atomic::Exchange => format!("exch.b{bits}"),
        Atomic::Cas | Atomic::And | Atomic::Or | Atomic::Xor => format!("{op}.b{bits}"),
        Atomic::Add => format!("add.{}{bits}", if scalar.is_float() { 'f' } else { 'u' }),
        _ if scalar.is_float() => return None,
        Atomic::Min | Atomic::Max => format!("{op}.{}{bits}", if scalar.is_signed() { 's' } else { 'u' }),
    })
}

impl Emitter<'_, '_> {
    pub(super) fn atomic(&mut self, op: Atomic, id: PlaceId, values: &[ExprId]) -> Result<Value> {
        let (scalar, lanes, address) =
            (self.kernel.lane_type(&self.kernel[id]), self.kernel[id].lanes(), self.address(id)?);
        let values: Vec<Operands> = values
            .iter()
            .map(|&value| self.expr(value).map(|value| self.lanes(&value, lanes)))
            .collect::<Result<_>>()?;
        let lane = |lane: u32| {
            let nibbles = i64::from(lane * scalar.bits() / 4);
            let odd_nibble = if lanes == 1 { address.odd_nibble } else { Imm(nibbles % 2) };
            let address = Address { displacement: address.displacement + nibbles / 2, odd_nibble, ..address.clone() };
            let operands: Operands = values.iter().map(|value| value[lane as usize]).collect();
            self.atomic_lane(op, scalar, &address, &operands)
        };
        Ok(Value::Lanes((0..lanes).map(lane).collect()))
    }

    fn atomic_lane(&mut self, op: Atomic, scalar: Scalar, address: &Address, operands: &[Operand]) -> Operand {
        let (class, space) = (Class::holding(scalar), address.space);
        let operands: Operands = operands.iter().map(|&operand| self.resize(operand, class)).collect();
        if space == Space::Local {
            let old = self.load_from(address, scalar, scalar.bits());
            let old = self.lane(&old, 0);
            let new = Value::one(self.combine(op, scalar, old, &operands));
            self.store_to(address, scalar, scalar.bits(), &new);
            return old;
        }
        let Some(name) = instruction(op, scalar) else { return self.swap_until_done(op, scalar, address, &operands) };
        if (op, scalar, space) != (Atomic::Add, Scalar::F32, Space::Global) {
            let old = self.atom(&name, scalar.bits(), address, &operands);
            return self.extract(old, 0, scalar);
        }
        // This instruction flushes subnormals to zero, so it gets only the addends for which that changes nothing.
        let magnitude = self.int(Binary::BitAnd, operands[0], Imm(i32::MAX.into()), B32);
        let is_tiny = self.compare(Compare::Lt, magnitude, Imm(LEAST_SAFE_ADDEND));
        let (result, tiny, done) = (self.w.register(B32), self.w.label(), self.w.label());
        self.w.jump_if(is_tiny, true, tiny);
        let old = self.atom(&name, 32, address, &operands);
        self.w.copy(result, old);
        self.w.jump(done);
        self.w.place(tiny);
        let old = self.swap_until_done(op, scalar, address, &operands);
        self.w.copy(result, old);
        self.w.place(done);
        result
    }

    fn swap_until_done(&mut self, op: Atomic, scalar: Scalar, address: &Address, operands: &[Operand]) -> Operand {
        let (class, space) = (Class::holding(scalar), address.space);
        // The narrowest compare-and-swap has 16 bits.
        let is_narrow = scalar.bits() < 16;
        let (word, bit) = if is_narrow { self.word_around(address) } else { (address.clone(), Imm(0)) };
        let bits = if is_narrow { 32 } else { scalar.bits() };
        let (expected, retry) =
            (self.w.named(class, format_args!("ld.volatile.{space}.u{bits}"), &word), self.w.label());
        self.w.place(retry);
        let is_part = scalar.bits() < 32;
        let old = if is_part { self.extract_at(expected, bit, scalar) } else { self.w.copied(class, expected) };
        let new = self.combine(op, scalar, old, operands);
        let new = if is_narrow { self.insert(expected, bit, scalar.bits(), new) } else { new };
        // An update that changes nothing, such as adding 0, need not compete with the others.
        let (is_unchanged, done) = (self.compare(Compare::Eq, new, expected), self.w.label());
        self.w.jump_if(is_unchanged, true, done);
        let found = self.atom(&format!("cas.b{bits}"), bits, &word, &[expected, new]);
        let has_lost = self.compare(Compare::Ne, found, expected);
        self.w.copy(expected, found);
        self.w.jump_if(has_lost, true, retry);
        self.w.place(done);
        old
    }

    /// One `atom` instruction. Values of 16 bits are held in registers of 32.
    fn atom(&mut self, name: &str, bits: u32, address: &Address, operands: &[Operand]) -> Operand {
        let class = match bits {
            16 => B16,
            32 => B32,
            _ => B64,
        };
        let in_register = |&operand: &Operand| {
            let held = self.w.in_register(if class == B16 { B32 } else { class }, operand);
            if class == B16 { self.w.op(B16, "cvt.u16.u32", &[held]) } else { held }
        };
        let operands = itertools::join(operands.iter().map(in_register), ", ");
        let old =
            self.w.named(class, format_args!("atom.{}.{name}", address.space), format_args!("{address}, {operands}"));
        if class == B16 { self.w.op(B32, "cvt.u32.u16", &[old]) } else { old }
    }

    /// What an atomic leaves in place of `old`.
    fn combine(&mut self, op: Atomic, scalar: Scalar, old: Operand, operands: &[Operand]) -> Operand {
        let (value, class) = (self.extract(operands[0], 0, scalar), old.class());
        match op.binary() {
            Some(op) if scalar.is_float() => self.float(Op::Binary(op), scalar, &[old, value]),
            Some(op) => self.int(op, old, value, class),
            None if op == Atomic::Exchange => value,
            None => {
                let is_expected = self.compare(Compare::Eq, old, value);
                self.select(is_expected, operands[1], old, class)
            }
        }
    }
}
