//! Floats. Narrow ones are computed in `f32` and rounded back, which gives the same bits as rounding once.

use std::f64::consts::{LN_2, LOG2_E};

use tileguard_ir::*;

use super::Emitter;
use super::ints::relation;
use super::writer::Class::{B16, B32, B64, Pred};
use super::writer::Operand::Imm;
use super::writer::{Class, Operand};

/// The type that `scalar` is computed in.
fn working(scalar: Scalar) -> Scalar {
    if scalar == Scalar::F64 { scalar } else { Scalar::F32 }
}

fn format(scalar: Scalar) -> FloatFormat {
    FloatFormat::of(scalar).expect("the verifier checked that it is a float")
}

impl Emitter<'_, '_> {
    /// `name.f32` or `name.f64`.
    fn float_op(&mut self, name: &str, ty: Scalar, operands: &[Operand]) -> Operand {
        let operands: Vec<_> =
            operands.iter().map(|&operand| self.w.in_register(Class::holding(ty), operand)).collect();
        self.w.op(
            if name.starts_with("setp") { Pred } else { Class::holding(ty) },
            format_args!("{name}.{ty}"),
            &operands,
        )
    }

    /// A lane-wise operator on floats of type `scalar`.
    pub(super) fn float(&mut self, op: Op, scalar: Scalar, operands: &[Operand]) -> Operand {
        let (ty, class, sign) = (working(scalar), Class::holding(scalar), format(scalar).sign_bit());
        match op {
            Op::Neg if scalar != ty => return self.int(Binary::BitXor, operands[0], Imm(sign), class),
            Op::Abs if scalar != ty => return self.int(Binary::BitAnd, operands[0], Imm(!sign), class),
            _ => {}
        }
        let wide: Vec<_> = operands.iter().map(|&operand| self.widen(operand, scalar)).collect();
        let name = match op {
            Op::Compare(Compare::Ne) => return self.float_op("setp.neu", ty, &wide),
            Op::Compare(op) => return self.float_op(&format!("setp.{}", relation(op)), ty, &wide),
            Op::Math(Math::Exp) => "",
            Op::Math(Math::Rsqrt) if ty == Scalar::F32 => "rsqrt.approx",
            Op::Math(_) => "sqrt.rn",
            // With no rounding mode named, ptxas may fuse a product into a sum.
            Op::Binary(Binary::Add) => "add",
            Op::Binary(Binary::Sub) => "sub",
            Op::Binary(Binary::Mul) => "mul",
            Op::Binary(Binary::Min) => "min",
            Op::Binary(Binary::Max) => "max",
            Op::Neg => "neg",
            Op::Abs => "abs",
            _ => "div.rn",
        };
        let mut result = if name.is_empty() { self.exp(ty, wide[0]) } else { self.float_op(name, ty, &wide) };
        if op == Op::Math(Math::Rsqrt) && ty == Scalar::F64 {
            result = self.float_op("rcp.rn", ty, &[result]);
        }
        self.narrow(result, scalar)
    }

    fn exp(&mut self, ty: Scalar, x: Operand) -> Operand {
        let number = |value: f64| Imm(format(ty).encode(value));
        if ty == Scalar::F32 {
            let exponent = self.float_op("mul", ty, &[x, number(LOG2_E)]);
            return self.float_op("ex2.approx", ty, &[exponent]);
        }
        // e^x = 2^k * e^r with |r| <= ln(2) / 2, where 14 terms of the series reach the last bit.
        const LN_2_LOW: f64 = 2.319_046_813_846_299_6e-17;
        let low = self.float_op("max", ty, &[x, number(-800.0)]);
        let clamped = self.float_op("min", ty, &[low, number(800.0)]);
        let scaled = self.float_op("mul", ty, &[clamped, number(LOG2_E)]);
        let k = self.float_op("cvt.rni.f64", ty, &[scaled]);
        let r =
            [LN_2, LN_2_LOW].into_iter().fold(clamped, |r, part| self.float_op("fma.rn", ty, &[k, number(-part), r]));
        let inverse_factorial = |n: u32| number((1..=n).map(f64::from).product::<f64>().recip());
        let mut result = (0..14).rfold(Imm(0), |sum, n| self.float_op("fma.rn", ty, &[sum, r, inverse_factorial(n)]));
        // In two halves, so that each is a normal number even where the result overflows or is subnormal.
        let k = self.w.op(B32, "cvt.rzi.s32.f64", &[k]);
        let half = self.int(Binary::Shr, k, Imm(1), B32);
        for part in [half, self.int(Binary::Sub, k, half, B32)] {
            let biased = self.int(Binary::Add, part, Imm(1023), B32);
            let power = self.int(Binary::Shl, biased, Imm(52), B64);
            result = self.float_op("mul.rn", ty, &[result, power]);
        }
        let is_nan = self.float_op("setp.nan", ty, &[x, x]);
        self.select(is_nan, x, result, B64)
    }

    /// The same value in the type that it is computed in.
    fn widen(&mut self, bits: Operand, from: Scalar) -> Operand {
        let layout = format(from);
        match (from, bits) {
            (Scalar::F32 | Scalar::F64, _) => bits,
            (_, Imm(bits)) => Imm(format(Scalar::F32).encode(layout.decode(bits))),
            (Scalar::BF16, _) => self.int(Binary::Shl, bits, Imm(16), B32),
            (Scalar::F16, _) => {
                let half = self.w.op(B16, "cvt.u16.u32", &[bits]);
                self.w.op(B32, "cvt.f32.f16", &[half])
            }
            _ => {
                // Lined up with the fields of an f32, the value is off by a power of two, subnormals included.
                let magnitude = self.int(Binary::BitAnd, bits, Imm(layout.sign_bit() - 1), B32);
                let placed = self.int(Binary::Shl, magnitude, Imm((23 - layout.mantissa_bits).into()), B32);
                let mut value = self.float_op("mul.rn", Scalar::F32, &[placed, power_of_two(127 - layout.bias())]);
                let is_ieee = layout.specials == Specials::Ieee;
                for (op, special) in
                    [(Compare::Eq, f32::INFINITY), (Compare::Gt, f32::NAN)].into_iter().skip(usize::from(!is_ieee))
                {
                    let is_special = self.compare(op, magnitude, Imm(layout.largest()));
                    value = self.select(is_special, Imm(special.to_bits().into()), value, B32);
                }
                let sign = self.int(Binary::BitXor, bits, magnitude, B32);
                let sign = self.int(Binary::Shl, sign, Imm((32 - from.bits()).into()), B32);
                self.int(Binary::BitOr, value, sign, B32)
            }
        }
    }

    /// Rounds a value from the type that `to` is computed in.
    fn narrow(&mut self, value: Operand, to: Scalar) -> Operand {
        let layout = format(to);
        match to {
            Scalar::F32 | Scalar::F64 => value,
            Scalar::F16 | Scalar::BF16 => {
                let value = self.w.in_register(B32, value);
                let half = self.w.op(B16, format_args!("cvt.rn.{to}.f32"), &[value]);
                self.w.op(B32, "cvt.u32.u16", &[half])
            }
            _ => {
                let (dropped, magnitude) =
                    (i64::from(23 - layout.mantissa_bits), self.int(Binary::BitAnd, value, Imm(0x7fff_ffff), B32));
                // A normal number: add just under a half, and one more if the kept part is odd, then cut.
                let odd = self.w.op(B32, "bfe.u32", &[magnitude, Imm(dropped), Imm(1)]);
                let rebias = i64::from(127 - layout.bias()) << 23;
                let shifted = self.int(Binary::Add, magnitude, Imm((1 << (dropped - 1)) - 1 - rebias), B32);
                let rounded = self.int(Binary::Add, shifted, odd, B32);
                let normal = self.int(Binary::Shr, rounded, Imm(dropped), B32);
                // A subnormal one is a whole number of the least step.
                let steps = self.float_op(
                    "mul.rn",
                    Scalar::F32,
                    &[magnitude, power_of_two(layout.bias() - 1 + layout.mantissa_bits as i32)],
                );
                let subnormal = self.w.op(B32, "cvt.rni.s32.f32", &[steps]);
                let is_subnormal = self.compare(Compare::Lt, magnitude, power_of_two(1 - layout.bias()));
                let bits = self.select(is_subnormal, subnormal, normal, B32);
                let bits = self.int(Binary::Min, bits, Imm(layout.largest()), B32);
                let sign = self.int(Binary::Shr, value, Imm(31), B32);
                let sign = self.int(Binary::BitAnd, sign, Imm(layout.sign_bit()), B32);
                let signed = self.int(Binary::BitOr, bits, sign, B32);
                let is_nan = self.compare(Compare::Gt, magnitude, Imm(0x7f80_0000));
                self.select(is_nan, Imm(layout.nan()), signed, B32)
            }
        }
    }

    /// `value as to`, where at least one side is a float.
    pub(super) fn convert(&mut self, value: Operand, from: Kind, to: Scalar) -> Operand {
        let (value, source) = match from {
            Kind::Float(from) if from == to => return value,
            Kind::Float(from) => {
                let wide = self.widen(value, from);
                (self.w.in_register(Class::holding(from), wide), working(from).to_string())
            }
            _ => (value, format!("s{}", value.class().bits())),
        };
        if let (Kind::Float(from), false) = (from, to.is_float()) {
            let class = if to.range().1 > i32::MAX.into() { B64 } else { B32 };
            let mut whole = self.w.op(class, format_args!("cvt.rzi.s{}.{source}", class.bits()), &[value]);
            if !matches!(to, Scalar::I32 | Scalar::I64) {
                whole = self.int(Binary::Max, whole, Imm(to.range().0), class);
                whole = self.int(Binary::Min, whole, Imm(to.range().1), class);
            }
            let is_nan = self.float_op("setp.nan", working(from), &[value, value]);
            return self.select(is_nan, Imm(0), whole, class);
        }
        let ty = working(to);
        let result = match source.as_str() {
            same if same == ty.to_string() => value,
            "f32" => self.w.op(B64, "cvt.f64.f32", &[value]),
            _ if to == ty => self.w.op(Class::holding(ty), format_args!("cvt.rn.{ty}.{source}"), &[value]),
            _ => {
                // Rounding to odd on the way keeps the second rounding right.
                let [down, up, cut] =
                    ["rm", "rp", "rz"].map(|mode| self.w.op(B32, format_args!("cvt.{mode}.f32.{source}"), &[value]));
                let is_inexact = self.compare(Compare::Ne, down, up);
                let sticky = self.select(is_inexact, Imm(1), Imm(0), B32);
                self.int(Binary::BitOr, cut, sticky, B32)
            }
        };
        self.narrow(result, to)
    }
}

/// The bits of an `f32`.
fn power_of_two(exponent: i32) -> Operand {
    Imm(i64::from(exponent + 127) << 23)
}
