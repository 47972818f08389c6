//! Storage types and the types of expressions.

use std::fmt;

use strum::{Display, EnumIter, EnumString};

use crate::FloatFormat;

/// How an element or a parameter is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Scalar {
    I4,
    U4,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    F4E2M1,
    F8E4M3,
    F8E5M2,
    F16,
    BF16,
    F32,
    F64,
}

impl Scalar {
    pub fn bits(self) -> u32 {
        match self {
            Self::I4 | Self::U4 | Self::F4E2M1 => 4,
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 8,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 16,
            Self::I32 | Self::U32 | Self::F32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }

    /// The integer type that holds `bits` raw bits.
    pub fn raw(bits: u32) -> Self {
        match bits {
            ..=4 => Self::U4,
            5..=8 => Self::U8,
            9..=16 => Self::U16,
            17..=32 => Self::U32,
            _ => Self::I64,
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_float(self) -> bool {
        FloatFormat::of(self).is_some()
    }

    /// The kind of value that a load gives.
    pub fn kind(self) -> Kind {
        if self.is_float() { Kind::Float(self) } else { Kind::Int }
    }

    /// The least and the greatest value of an integer type.
    pub fn range(self) -> (i64, i64) {
        let spare = 64 - self.bits();
        if self.is_signed() { (i64::MIN >> spare, i64::MAX >> spare) } else { (0, self.truncate(-1) as i64) }
    }

    /// The bits that storing `value` leaves.
    pub fn truncate(self, value: i64) -> u64 {
        value as u64 & (u64::MAX >> (64 - self.bits()))
    }

    /// What storing `value` and loading it again gives. A float's value is its bits.
    pub fn wrap(self, value: i64) -> i64 {
        let spare = 64 - self.bits();
        if self.is_signed() { value << spare >> spare } else { self.truncate(value) as i64 }
    }

    /// The bytes that `count` packed elements take.
    pub fn bytes_for(self, count: u64) -> u64 {
        count.saturating_mul(self.bits().into()).div_ceil(8)
    }
}

/// What one lane of a value holds. Every integer is a wrapping `i64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Bool,
    Int,
    Float(Scalar),
}

/// The type of an expression. A scalar has one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub kind: Kind,
    pub lanes: u32,
}

impl Type {
    pub const BOOL: Self = Self { kind: Kind::Bool, lanes: 1 };
    pub const INT: Self = Self { kind: Kind::Int, lanes: 1 };
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("bool"),
            Self::Int => f.write_str("integer"),
            Self::Float(scalar) => scalar.fmt(f),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.lanes == 1 { self.kind.fmt(f) } else { write!(f, "{} x {}", self.lanes, self.kind) }
    }
}

/// The type written on a `let` or a `var`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Annotation {
    Bool,
    Scalar(Scalar),
}

impl Annotation {
    pub fn kind(self) -> Kind {
        match self {
            Self::Bool => Kind::Bool,
            Self::Scalar(scalar) => scalar.kind(),
        }
    }
}

/// A number as it is written: a fill, or an argument of a launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    /// The value in `scalar`, if it has one. Floats round to nearest.
    pub fn encode(self, scalar: Scalar) -> Option<i64> {
        match (self, FloatFormat::of(scalar)) {
            (Self::Int(value), Some(format)) => Some(format.encode_int(value)),
            (Self::Float(value), Some(format)) => Some(format.encode(value)),
            (Self::Int(value), None) => (scalar.wrap(value) == value).then_some(value),
            (Self::Float(_), None) => None,
        }
    }

    /// As [`Self::encode`], but a whole float is an integer too, since many programs write every number as a float.
    pub fn convert(self, scalar: Scalar) -> Option<i64> {
        match self {
            Self::Float(float) if !scalar.is_float() && float.fract() == 0.0 && float.abs() < 9e15 => {
                Self::Int(float as i64).encode(scalar)
            }
            _ => self.encode(scalar),
        }
    }

    pub fn decode(value: i64, scalar: Scalar) -> Self {
        match FloatFormat::of(scalar) {
            Some(format) => Self::Float(format.decode(value)),
            None => Self::Int(scalar.wrap(value)),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => value.fmt(f),
            Self::Float(value) if value.is_nan() => f.write_str(if value.is_sign_negative() { "-nan" } else { "nan" }),
            Self::Float(value) => {
                let text = format!("{value:?}");
                f.write_str(&if text.contains('.') { text } else { text.replace('e', ".0e") })
            }
        }
    }
}
