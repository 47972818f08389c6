//! Integers and truth values, with the IR's meaning and with literals folded.

use tileguard_ir::{Binary, Compare};

use super::Emitter;
use super::writer::Operand::Imm;
use super::writer::{Class, Operand};

/// What is proved of a division's operands.
#[derive(Clone, Copy, Default)]
pub(super) struct Signs {
    pub dividend_is_natural: bool,
    pub divisor_is_positive: bool,
}

impl Emitter<'_, '_> {
    /// Sign-extends, or keeps the low 32 bits.
    pub(super) fn resize(&mut self, value: Operand, class: Class) -> Operand {
        match (value, class) {
            (Imm(value), Class::B32) => Imm((value as i32).into()),
            (Operand::Reg(Class::B32, _), Class::B64) => self.w.op(class, "cvt.s64.s32", &[value]),
            (Operand::Reg(Class::B64, _), Class::B32) => {
                let (base, literal) = self.split_literal(value);
                let base = self.w.op(class, "cvt.u32.u64", &[base]);
                self.sum(base, Imm(literal), class)
            }
            _ => value,
        }
    }

    /// An integer as a register and a literal, whose sum wraps as the integer's own register does.
    pub(super) fn split_literal(&self, value: Operand) -> (Operand, i64) {
        if let Imm(literal) = value { (Imm(0), literal) } else { self.sums.get(&value).copied().unwrap_or((value, 0)) }
    }

    /// Adds literals last, so that neighbouring accesses share the rest of their address arithmetic.
    pub(super) fn sum(&mut self, a: Operand, b: Operand, class: Class) -> Operand {
        let [(a, a_literal), (b, b_literal)] = [a, b].map(|operand| {
            let operand = self.resize(operand, class);
            self.split_literal(operand)
        });
        let (base, literal) =
            (self.int(Binary::Add, a, b, class), self.resize(Imm(a_literal.wrapping_add(b_literal)), class));
        let total = self.int(Binary::Add, base, literal, class);
        if let (Operand::Reg(..), Imm(literal)) = (base, literal)
            && literal != 0
        {
            self.sums.insert(total, (base, literal));
        }
        total
    }

    /// `a op b` in `class`, which must hold the result unless only its low bits are needed. Not for divisions.
    pub(super) fn int(&mut self, op: Binary, a: Operand, b: Operand, class: Class) -> Operand {
        use Binary::*;
        let folded = match (op, a, b) {
            (_, Imm(a), Imm(b)) => Imm(op.on_ints(a, b)),
            (Add | Sub | BitOr | BitXor | Shl | Shr, same, Imm(0)) | (Add | BitOr | BitXor, Imm(0), same) => same,
            (Mul, same, Imm(1)) | (Mul, Imm(1), same) => same,
            (Mul | BitAnd, _, Imm(0)) | (Mul | BitAnd, Imm(0), _) => Imm(0),
            (Mul, ..) if class == Class::B64 && a.class().max(b.class()) == Class::B32 => {
                self.w.op(class, "mul.wide.s32", &[a, b])
            }
            _ => {
                // These three look at the high bits of their operands.
                let own = if matches!(op, Min | Max | Shr) {
                    a.class().max(if op == Shr { class } else { b.class() })
                } else {
                    class
                };
                let a = self.resize(a, own);
                let b = match op {
                    Shl | Shr => self.int(BitAnd, b, Imm(63), Class::B32),
                    _ => self.resize(b, own),
                };
                let name = match op {
                    Add => "add.s",
                    Sub => "sub.s",
                    Mul => "mul.lo.s",
                    Min => "min.s",
                    Max => "max.s",
                    BitAnd => "and.b",
                    BitOr => "or.b",
                    BitXor => "xor.b",
                    Shl => "shl.b",
                    _ => "shr.s",
                };
                self.w.op(own, format_args!("{name}{}", own.bits()), &[a, b])
            }
        };
        // A narrow value stays narrow, since it stands for its extension.
        if class == Class::B32 { self.resize(folded, class) } else { folded }
    }

    /// A quotient or a remainder, in a `class` that holds it.
    pub(super) fn divide(&mut self, op: Binary, a: Operand, b: Operand, signs: Signs, class: Class) -> Operand {
        let rounds_down =
            matches!(op, Binary::Div | Binary::Rem) || (signs.dividend_is_natural && op != Binary::CeilDiv);
        let is_remainder = matches!(op, Binary::Rem | Binary::TruncRem);
        match (a, b) {
            (Imm(a), Imm(b)) => return Imm(op.on_ints(a, b)),
            (_, Imm(d @ 1..)) if d.count_ones() == 1 && rounds_down => {
                let (op, operand) =
                    if is_remainder { (Binary::BitAnd, d - 1) } else { (Binary::Shr, d.ilog2().into()) };
                return self.int(op, a, Imm(operand), class);
            }
            _ => {}
        }
        let own = a.class().max(b.class()).max(class);
        let (a, b, bits) = (self.resize(a, own), self.resize(b, own), own.bits());
        // The hardware leaves a division by 0 undefined, and that of the least integer by -1.
        let [is_zero, is_minus_one] =
            [0, -1].map(|it| if signs.divisor_is_positive { Imm(0) } else { self.compare(Compare::Eq, b, Imm(it)) });
        let is_special = self.logic(Binary::BitOr, is_zero, is_minus_one);
        let divisor = self.select(is_special, Imm(1), b, own);
        let is_plain = signs.dividend_is_natural && signs.divisor_is_positive;
        let mut quotient =
            self.w.op(own, format_args!("div.{}{bits}", if is_plain { 'u' } else { 's' }), &[a, divisor]);
        if op == Binary::CeilDiv || (matches!(op, Binary::Div | Binary::Rem) && !is_plain) {
            let whole = self.int(Binary::Mul, quotient, divisor, own);
            let is_inexact = self.compare(Compare::Ne, whole, a);
            let signs_differ = if is_plain { Imm(0) } else { self.int(Binary::BitXor, a, divisor, own) };
            let (side, step) = if op == Binary::CeilDiv { (Compare::Ge, 1) } else { (Compare::Lt, -1) };
            let is_that_side = self.compare(side, signs_differ, Imm(0));
            let moves = self.logic(Binary::BitAnd, is_inexact, is_that_side);
            let step = self.select(moves, Imm(step), Imm(0), own);
            quotient = self.int(Binary::Add, quotient, step, own);
        }
        if !signs.divisor_is_positive {
            // Times 0 or -1 is the quotient by 0 or -1.
            let special = self.int(Binary::Mul, a, b, own);
            quotient = self.select(is_special, special, quotient, own);
        }
        if !is_remainder {
            return self.resize(quotient, class.min(own));
        }
        let whole = self.int(Binary::Mul, quotient, b, class);
        self.int(Binary::Sub, a, whole, class)
    }

    pub(super) fn compare(&mut self, op: Compare, a: Operand, b: Operand) -> Operand {
        if let (Imm(a), Imm(b)) = (a, b) {
            return Imm(op.holds(a, b).into());
        }
        let class = a.class().max(b.class());
        let operands = [self.resize(a, class), self.resize(b, class)];
        self.w.op(Class::Pred, format_args!("setp.{}.s{}", relation(op), class.bits()), &operands)
    }

    /// `&`, `|` or `^` on truth values.
    pub(super) fn logic(&mut self, op: Binary, a: Operand, b: Operand) -> Operand {
        match (op, a, b) {
            (_, Imm(a), Imm(b)) => Imm(op.on_ints(a, b)),
            (_, Imm(_), _) => self.logic(op, b, a),
            (Binary::BitAnd, _, Imm(0)) | (Binary::BitOr, _, Imm(1)) => b,
            (Binary::BitXor, _, Imm(1)) => self.w.op(Class::Pred, "not.pred", &[a]),
            (_, _, Imm(_)) => a,
            (Binary::BitAnd, ..) => self.w.op(Class::Pred, "and.pred", &[a, b]),
            (Binary::BitOr, ..) => self.w.op(Class::Pred, "or.pred", &[a, b]),
            _ => self.w.op(Class::Pred, "xor.pred", &[a, b]),
        }
    }

    pub(super) fn not(&mut self, a: Operand) -> Operand {
        self.logic(Binary::BitXor, a, Imm(1))
    }

    pub(super) fn select(&mut self, condition: Operand, a: Operand, b: Operand, class: Class) -> Operand {
        if class == Class::Pred {
            let otherwise = self.not(condition);
            let (a, b) = (self.logic(Binary::BitAnd, condition, a), self.logic(Binary::BitAnd, otherwise, b));
            return self.logic(Binary::BitOr, a, b);
        }
        let (a, b) = (self.resize(a, class), self.resize(b, class));
        match condition {
            Imm(0) => b,
            _ if a == b || condition == Imm(1) => a,
            _ => self.w.op(class, format_args!("selp.{class}"), &[a, b, condition]),
        }
    }

    /// `a op b` on integers of many 64-bit words, lowest first, in two's complement.
    pub(super) fn long(&mut self, op: Binary, a: &[Operand], b: &[Operand]) -> Vec<Operand> {
        let extended = |this: &mut Self, words: &[Operand], len| {
            let sign = this.w.op(Class::B64, "shr.s64", &[words[words.len() - 1], Imm(63)]);
            words.iter().copied().chain(std::iter::repeat(sign)).take(len).collect::<Vec<_>>()
        };
        let chain = |this: &mut Self, name: &str, a: &[Operand], b: &[Operand]| -> Vec<Operand> {
            let word = |at| {
                this.w.op(Class::B64, format_args!("{name}{}.cc.u64", if at == 0 { "" } else { "c" }), &[a[at], b[at]])
            };
            (0..a.len()).map(word).collect()
        };
        let len = if op == Binary::Mul { a.len() + b.len() } else { a.len().max(b.len()) + 1 };
        let (a, b) = (extended(self, a, len), extended(self, b, len));
        if op != Binary::Mul {
            return chain(self, if op == Binary::Add { "add" } else { "sub" }, &a, &b);
        }
        let mut total = vec![Imm(0); len];
        for (at, (half, from)) in
            itertools::iproduct!(0..len, [("lo", 0), ("hi", 1)]).filter(|(at, (_, from))| at + from < len)
        {
            let parts = b[..len - at - from]
                .iter()
                .map(|&word| self.w.op(Class::B64, format_args!("mul.{half}.u64"), &[a[at], word]));
            let parts: Vec<_> = parts.collect();
            let sum = chain(self, "add", &total[at + from..], &parts);
            total.splice(at + from.., sum);
        }
        total
    }

    /// The nearest `i64` to an integer of many words.
    pub(super) fn clamp_long(&mut self, words: &[Operand]) -> Operand {
        let extension = self.int(Binary::Shr, words[0], Imm(63), Class::B64);
        let fits = words[1..].iter().fold(Imm(1), |fits, &word| {
            let is_extension = self.compare(Compare::Eq, word, extension);
            self.logic(Binary::BitAnd, fits, is_extension)
        });
        let sign = self.int(Binary::Shr, words[words.len() - 1], Imm(63), Class::B64);
        let end = self.int(Binary::BitXor, sign, Imm(i64::MAX), Class::B64);
        self.select(fits, words[0], end, Class::B64)
    }
}

pub(super) fn relation(op: Compare) -> &'static str {
    match op {
        Compare::Eq => "eq",
        Compare::Ne => "ne",
        Compare::Lt => "lt",
        Compare::Le => "le",
        Compare::Gt => "gt",
        Compare::Ge => "ge",
    }
}
