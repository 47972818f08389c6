//! One rounding rule for every float type, from 4 to 64 bits.

use crate::Scalar;

/// What the top exponent of a format encodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// Infinities and NaNs, as in IEEE 754.
    Ieee,
    /// One NaN for each sign. Values that are too large saturate.
    NanOnly,
    /// Finite values alone. Values that are too large saturate, and NaN becomes 0.
    None,
}

/// The layout of a float type. Values are passed as their bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub specials: Specials,
}

impl FloatFormat {
    pub fn of(scalar: Scalar) -> Option<Self> {
        let (exponent_bits, mantissa_bits, specials) = match scalar {
            Scalar::F4E2M1 => (2, 1, Specials::None),
            Scalar::F8E4M3 => (4, 3, Specials::NanOnly),
            Scalar::F8E5M2 => (5, 2, Specials::Ieee),
            Scalar::F16 => (5, 10, Specials::Ieee),
            Scalar::BF16 => (8, 7, Specials::Ieee),
            Scalar::F32 => (8, 23, Specials::Ieee),
            Scalar::F64 => (11, 52, Specials::Ieee),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, specials })
    }

    pub fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    pub fn sign_bit(self) -> i64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The bits of the largest value that is not NaN.
    pub fn largest(self) -> i64 {
        let ones = self.sign_bit().wrapping_sub(1);
        match self.specials {
            Specials::Ieee => ones >> self.mantissa_bits << self.mantissa_bits,
            Specials::NanOnly => ones - 1,
            Specials::None => ones,
        }
    }

    /// The bits that a NaN is converted to.
    pub fn nan(self) -> i64 {
        match self.specials {
            Specials::Ieee => self.largest() | 1 << (self.mantissa_bits - 1),
            Specials::NanOnly => self.largest() + 1,
            Specials::None => 0,
        }
    }

    pub fn decode(self, bits: i64) -> f64 {
        match self.mantissa_bits {
            52 => return f64::from_bits(bits as u64),
            23 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let magnitude = bits & (self.sign_bit() - 1);
        let value = if magnitude > self.largest() {
            f64::NAN
        } else if magnitude == self.largest() && self.specials == Specials::Ieee {
            f64::INFINITY
        } else {
            // A subnormal shares the scale of exponent 1, and lacks the leading one.
            let exponent = (magnitude >> self.mantissa_bits).max(1);
            let significand = magnitude - ((exponent - 1) << self.mantissa_bits);
            significand as f64 * power_of_two(exponent as i32 - self.bias() - self.mantissa_bits as i32)
        };
        if bits & self.sign_bit() == 0 { value } else { -value }
    }

    /// Rounds to nearest, ties to even.
    pub fn encode(self, value: f64) -> i64 {
        if self.mantissa_bits == 52 {
            return value.to_bits() as i64;
        }
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        if value.is_nan() {
            return if self.specials == Specials::None { 0 } else { sign | self.nan() };
        }
        let value = value.abs().min(power_of_two(200));
        let exponent = ((value.to_bits() >> 52) as i32 - 1023).max(1 - self.bias());
        let significand = (value * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even() as i64;
        // The leading one, and a carry out of rounding, add themselves to the exponent field.
        sign | ((i64::from(exponent + self.bias() - 1) << self.mantissa_bits) + significand).min(self.largest())
    }

    pub fn encode_int(self, value: i64) -> i64 {
        // Folding the low bits into a sticky bit makes the step through f64 exact, so there is one rounding.
        let is_long = self.mantissa_bits < 52 && value.unsigned_abs() >> 53 != 0;
        self.encode(if is_long { value & !0x7ff | i64::from(value & 0x7ff != 0) << 11 } else { value } as f64)
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format(scalar: Scalar) -> FloatFormat {
        FloatFormat::of(scalar).unwrap()
    }

    #[test]
    fn every_narrow_value_round_trips() {
        for scalar in [Scalar::F4E2M1, Scalar::F8E4M3, Scalar::F8E5M2, Scalar::F16, Scalar::BF16] {
            let format = format(scalar);
            for bits in (0..1 << scalar.bits()).filter(|&bits| !format.decode(bits).is_nan()) {
                assert_eq!(format.encode(format.decode(bits)), bits, "{scalar}");
            }
        }
    }

    #[test]
    fn overflow_saturates_only_without_an_infinity() {
        let round = |scalar, value| format(scalar).decode(format(scalar).encode(value));
        assert_eq!(round(Scalar::F4E2M1, 100.0), 6.0);
        assert_eq!(round(Scalar::F8E4M3, f64::NEG_INFINITY), -448.0);
        assert_eq!(round(Scalar::F8E5M2, 61439.0), 57344.0);
        assert_eq!(round(Scalar::F16, 65519.0), 65504.0);
        assert_eq!(round(Scalar::F16, 65520.0), f64::INFINITY);
    }

    #[test]
    fn f32_rounds_as_the_hardware_does() {
        let mut state = 1u64;
        for _ in 0..100_000 {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let float = f64::from_bits(state & !(0x7ff << 52) | (860 + (state >> 20) % 300) << 52);
            assert_eq!(format(Scalar::F32).encode(float), i64::from((float as f32).to_bits()));
            let int = (state as i64 >> 39 << 39) + (state as i64 >> 3 & 3) - 1;
            assert_eq!(format(Scalar::F32).encode_int(int), i64::from((int as f32).to_bits()));
        }
    }
}
