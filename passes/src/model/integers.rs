//! The integers of hosts: any width, signed or not, wrapping.
//!
//! A value of `bits` bits is held sign-extended, and one of a single bit as a truth value.

use tileguard_ir::{Binary, Compare, Op, Scalar};

use super::program::Program;
use super::values::{Node, Value};
use crate::prover::Interval;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Signed(Binary),
    /// On the operands read as unsigned.
    Unsigned(Binary),
}

/// The operators that hosts leave undefined for some operands, and what their total forms give there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partiality {
    /// 0 for a divisor of 0, as in the IR. A quotient that does not fit wraps.
    Quotient,
    /// The dividend for a divisor of 0, as in the IR.
    Remainder,
    /// All bits are shifted out, as on the GPU.
    Shift,
}

impl Arithmetic {
    pub fn partiality(self) -> Option<Partiality> {
        match self {
            Self::Signed(op) | Self::Unsigned(op) => match op {
                Binary::Div | Binary::CeilDiv | Binary::TruncDiv => Some(Partiality::Quotient),
                Binary::Rem | Binary::TruncRem => Some(Partiality::Remainder),
                Binary::Shl | Binary::Shr => Some(Partiality::Shift),
                _ => None,
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predicate {
    Signed(Compare),
    Unsigned(Compare),
}

impl Interval {
    /// How the integers of this width are held. Wider ones than 64 bits are not followed.
    pub fn of_width(bits: u32) -> Self {
        let half = 1 << (bits.clamp(1, 64) - 1);
        if bits == 1 { Self::BOOL } else { Self::new(-half, half - 1) }
    }
}

impl Program {
    /// The low `bits` of `value`, held as that width is.
    pub fn wrap(&mut self, bits: u32, value: Value) -> Value {
        match bits {
            1 => {
                let low = self.binary_int(Binary::Rem, value, 2);
                self.as_truth(low)
            }
            8 => self.cast(Scalar::I8, value),
            16 => self.cast(Scalar::I16, value),
            32 => self.cast(Scalar::I32, value),
            64.. => self.as_integer(value),
            _ => {
                let high = self.binary_int(Binary::Shl, value, (64 - bits).into());
                self.binary_int(Binary::Shr, high, (64 - bits).into())
            }
        }
    }

    /// A value of `bits` bits, as a 64-bit one.
    pub fn extend(&mut self, bits: u32, is_signed: bool, value: Value) -> Value {
        match (bits, is_signed) {
            (1, true) => self.binary_int(Binary::Mul, value, -1),
            (8 | 16 | 32, false) => self.cast(Scalar::raw(bits), value),
            (2..64, false) => self.binary_int(Binary::BitAnd, value, i64::MAX >> (63 - bits)),
            _ => self.as_integer(value),
        }
    }

    /// What every host needs for `a op b` to be defined: a divisor that is not 0, a quotient that fits, and a shift by
    /// less than the width.
    pub fn is_defined(&mut self, op: Arithmetic, bits: u32, [a, b]: [Value; 2]) -> Value {
        // A total form has swapped the second operand where it had to. That is accepted with no search.
        let b = match *self.node(b) {
            Node::Apply(Op::Select, ref parts) => {
                let [condition, harmless, given] = [parts[0], parts[1], parts[2]];
                if condition == self.is_undefined(op, bits, a, given) { harmless } else { b }
            }
            _ => b,
        };
        let is_undefined = self.is_undefined(op, bits, a, b);
        self.not(is_undefined)
    }

    fn is_undefined(&mut self, op: Arithmetic, bits: u32, a: Value, b: Value) -> Value {
        match op.partiality() {
            None => self.truth(false),
            Some(Partiality::Shift) => {
                let most = self.int((bits - 1).into());
                self.predicate(Predicate::Unsigned(Compare::Gt), bits, b, most)
            }
            Some(_) if matches!(op, Arithmetic::Unsigned(_)) => self.compare_int(Compare::Eq, b, 0),
            Some(_) => {
                let cases = [(b, 0), (a, Interval::of_width(bits).lo as i64), (b, -1)];
                let [is_zero, is_least, negates] =
                    cases.map(|(value, case)| self.compare_int(Compare::Eq, value, case));
                let overflows = self.and(is_least, negates);
                self.or(is_zero, overflows)
            }
        }
    }

    /// `a op b` in `bits` bits, where it [is defined](Self::is_defined). `lanes` are those of the operands.
    pub fn arithmetic(&mut self, op: Arithmetic, bits: u32, [a, b]: [Value; 2], lanes: &[Value]) -> Value {
        let (Arithmetic::Signed(binary) | Arithmetic::Unsigned(binary)) = op;
        let is_signed = matches!(op, Arithmetic::Signed(_));
        match (binary, bits, self.as_constant(b)) {
            (Binary::BitAnd, 1, _) => return self.and(a, b),
            (Binary::BitOr, 1, _) => return self.or(a, b),
            (Binary::BitXor, 1, Some(1)) => return self.not(a),
            (Binary::BitXor, 1, _) => return self.compare(Compare::Ne, a, b),
            (Binary::Min | Binary::Max, 64, _) if !is_signed => {
                let is_less = self.predicate(Predicate::Unsigned(Compare::Lt), bits, a, b);
                return if binary == Binary::Min { self.select(is_less, a, b) } else { self.select(is_less, b, a) };
            }
            (_, 64, _) if !is_signed => return self.unsigned_quotient(binary, a, b, lanes),
            _ => {}
        }
        let [a, b] = [a, b].map(|operand| self.extend(bits, is_signed, operand));
        let result = self.binary(binary, a, b);
        let stays_in_range = binary.is_bitwise() || matches!(binary, Binary::Min | Binary::Max | Binary::Shr);
        if is_signed && stays_in_range && bits > 1 { result } else { self.wrap(bits, result) }
    }

    /// A quotient, a remainder or a right shift of unsigned 64-bit operands. Those with the top bit set are opaque.
    fn unsigned_quotient(&mut self, op: Binary, a: Value, b: Value, lanes: &[Value]) -> Value {
        match (op, self.as_constant(b)) {
            (Binary::Div, Some(divisor @ 2..)) if divisor.count_ones() == 1 => {
                let count = self.int(divisor.ilog2().into());
                return self.unsigned_quotient(Binary::Shr, a, count, lanes);
            }
            (Binary::Rem, Some(divisor @ 1..)) if divisor.count_ones() == 1 => return self.binary(op, a, b),
            _ => {}
        }
        let [is_a_plain, is_b_plain] = [a, b].map(|operand| self.compare_int(Compare::Ge, operand, 0));
        let other = match (op, self.as_constant(b)) {
            (Binary::Shr, Some(count @ 1..64)) => {
                let shifted = self.binary(op, a, b);
                self.binary_int(Binary::Add, shifted, (1u64 << (64 - count)) as i64)
            }
            (Binary::Rem, _) => {
                let any = self.opaque(Interval::I64, lanes);
                let below_divisor = self.binary(op, any, b);
                self.select(is_b_plain, below_divisor, any)
            }
            _ => self.opaque(Interval::I64, lanes),
        };
        let (is_plain, plain) = (self.and(is_a_plain, is_b_plain), self.binary(op, a, b));
        self.select(is_plain, plain, other)
    }

    pub fn predicate(&mut self, predicate: Predicate, bits: u32, a: Value, b: Value) -> Value {
        let (op, low, high) = match predicate {
            Predicate::Signed(op @ (Compare::Eq | Compare::Ne))
            | Predicate::Unsigned(op @ (Compare::Eq | Compare::Ne)) => return self.compare(op, a, b),
            Predicate::Signed(op) => {
                let [a, b] = [a, b].map(|operand| self.extend(bits, true, operand));
                return self.compare(op, a, b);
            }
            Predicate::Unsigned(op) if bits == 1 => return self.compare(op, a, b),
            Predicate::Unsigned(op @ (Compare::Lt | Compare::Le)) => (op, a, b),
            Predicate::Unsigned(op) => (if op == Compare::Gt { Compare::Lt } else { Compare::Le }, b, a),
        };
        // Negative values lie above all others, and in their own order.
        let (is_low_small, is_high_large) =
            (self.compare_int(Compare::Ge, low, 0), self.compare_int(Compare::Lt, high, 0));
        let in_order = self.compare(op, low, high);
        let (both, either) = (self.and(is_low_small, in_order), self.or(is_low_small, in_order));
        let above = self.and(is_high_large, either);
        self.or(both, above)
    }
}
