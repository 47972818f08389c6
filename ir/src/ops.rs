//! The operators, and what they compute on one lane.

use strum::{Display, EnumString, IntoStaticStr};

use crate::{FloatFormat, Kind, Scalar};

/// An operator on two values of one kind, which gives that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Rounds down.
    Div,
    Rem,
    CeilDiv,
    TruncDiv,
    TruncRem,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
    Shl,
    Shr,
}

impl Binary {
    /// The wrapping result on integers.
    pub fn on_ints(self, a: i64, b: i64) -> i64 {
        self.unwrapped(a, b) as i64
    }

    /// The result on integers before it wraps.
    pub fn unwrapped(self, a: i64, b: i64) -> i128 {
        let (wide_a, wide_b) = (i128::from(a), i128::from(b));
        let truncated = || if b == -1 { -wide_a } else { a.checked_div(b).unwrap_or(0).into() };
        let is_inexact = || b != 0 && a.wrapping_rem(b) != 0;
        let floor = || truncated() - i128::from(is_inexact() && (a < 0) != (b < 0));
        match self {
            Self::Add => wide_a + wide_b,
            Self::Sub => wide_a - wide_b,
            Self::Mul => wide_a * wide_b,
            Self::Div => floor(),
            Self::Rem => wide_a - floor() * wide_b,
            Self::CeilDiv => floor() + i128::from(is_inexact()),
            Self::TruncDiv => truncated(),
            Self::TruncRem => wide_a - truncated() * wide_b,
            Self::Min => wide_a.min(wide_b),
            Self::Max => wide_a.max(wide_b),
            Self::BitAnd => wide_a & wide_b,
            Self::BitOr => wide_a | wide_b,
            Self::BitXor => wide_a ^ wide_b,
            Self::Shl => wide_a << (b & 63),
            Self::Shr => wide_a >> (b & 63),
        }
    }

    /// `None` if the operator takes no floats.
    pub fn on_floats(self, a: f64, b: f64) -> Option<f64> {
        let pick = |first: bool| if b.is_nan() || (first && !a.is_nan()) { a } else { b };
        Some(match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Min => pick(a.total_cmp(&b).is_le()),
            Self::Max => pick(a.total_cmp(&b).is_ge()),
            _ => return None,
        })
    }

    pub fn is_ring(self) -> bool {
        matches!(self, Self::Add | Self::Sub | Self::Mul)
    }

    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::BitAnd | Self::BitOr | Self::BitXor)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Compare {
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            Self::Le => a <= b,
            Self::Gt => a > b,
            Self::Ge => a >= b,
        }
    }
}

/// A function of one float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    Sqrt,
    Rsqrt,
    Exp,
}

/// An operator that touches no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Binary(Binary),
    Compare(Compare),
    Math(Math),
    Neg,
    Not,
    Abs,
    /// `a && b`
    And,
    /// `a || b`
    Or,
    /// `c ? a : b`
    Cond,
    /// `select(c, a, b)`, which evaluates both arms.
    Select,
    Cast(Scalar),
    /// Packs lanes as the first type, and reads the bits back as lanes of the second.
    Bitcast(Scalar, Scalar),
    /// Joins its operands' lanes.
    Vector,
    /// `lanes(v, start, count)`. The start is clamped, so that every lane exists.
    Lanes(u32),
    /// Works out the `+`, `-` and `*` at the top of its operand without wrapping, and clamps the result to `i64`.
    Exact,
    Shuffle,
    /// A bit for each lane of the warp that runs it with a true operand.
    Ballot,
    /// Deals out so many 8 x 8 matrices, whose rows the lanes of a warp give in order, as fragments for `mma`.
    Ldmatrix {
        count: u32,
        transposed: bool,
    },
    /// `a * b + c` on the fragments of a 16 x 16, a 16 x 8 and a 16 x 8 matrix.
    Mma,
    /// Stops the kernel.
    Trap,
}

/// The operators that are spelled as calls with values for arguments.
pub(crate) const FUNCTIONS: &[(&str, Op)] = &[
    ("cdiv", Op::Binary(Binary::CeilDiv)),
    ("tdiv", Op::Binary(Binary::TruncDiv)),
    ("tmod", Op::Binary(Binary::TruncRem)),
    ("min", Op::Binary(Binary::Min)),
    ("max", Op::Binary(Binary::Max)),
    ("sqrt", Op::Math(Math::Sqrt)),
    ("rsqrt", Op::Math(Math::Rsqrt)),
    ("exp", Op::Math(Math::Exp)),
    ("abs", Op::Abs),
    ("select", Op::Select),
    ("vec", Op::Vector),
    ("exact", Op::Exact),
    ("shuffle", Op::Shuffle),
    ("ballot", Op::Ballot),
    ("mma", Op::Mma),
    ("trap", Op::Trap),
];

/// The infix operators, with how tightly each binds.
pub(crate) const INFIX: &[(&str, Op, u8)] = &[
    ("+", Op::Binary(Binary::Add), 8),
    ("*", Op::Binary(Binary::Mul), 9),
    ("-", Op::Binary(Binary::Sub), 8),
    ("<", Op::Compare(Compare::Lt), 3),
    ("&&", Op::And, 2),
    ("/", Op::Binary(Binary::Div), 9),
    ("%", Op::Binary(Binary::Rem), 9),
    ("<=", Op::Compare(Compare::Le), 3),
    (">", Op::Compare(Compare::Gt), 3),
    (">=", Op::Compare(Compare::Ge), 3),
    ("==", Op::Compare(Compare::Eq), 3),
    ("!=", Op::Compare(Compare::Ne), 3),
    ("||", Op::Or, 1),
    ("|", Op::Binary(Binary::BitOr), 4),
    ("^", Op::Binary(Binary::BitXor), 5),
    ("&", Op::Binary(Binary::BitAnd), 6),
    ("<<", Op::Binary(Binary::Shl), 7),
    (">>", Op::Binary(Binary::Shr), 7),
];

impl Op {
    /// How many operands it takes, or `None` for one or more.
    pub fn arity(self) -> Option<usize> {
        Some(match self {
            Self::Vector => return None,
            Self::Trap => 0,
            Self::Binary(_) | Self::Compare(_) | Self::And | Self::Or | Self::Lanes(_) | Self::Shuffle => 2,
            Self::Cond | Self::Select | Self::Mma => 3,
            _ => 1,
        })
    }

    /// Whether the first operand decides which of the others are evaluated.
    pub fn is_lazy(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Cond)
    }

    /// Whether the threads of a warp run it together.
    pub fn is_collective(self) -> bool {
        matches!(self, Self::Shuffle | Self::Ballot | Self::Ldmatrix { .. } | Self::Mma)
    }

    /// Whether each lane of the result depends on the same lane of the operands, and on nothing else.
    pub fn is_lanewise(self) -> bool {
        !self.is_collective()
            && !matches!(self, Self::Bitcast(..) | Self::Vector | Self::Lanes(_) | Self::Exact | Self::Trap)
    }

    /// The result on one lane, or `None` if the operator does not work lane by lane.
    /// `kind` is that of the last operand. Floats are passed as their bits, and bools as 0 or 1.
    pub fn on_lane(self, kind: Kind, operands: &[i64]) -> Option<i64> {
        let float = if let Kind::Float(scalar) = kind { FloatFormat::of(scalar) } else { None };
        Some(match (self, float, operands) {
            (Self::Binary(op), None, &[a, b]) => op.on_ints(a, b),
            (Self::Binary(op), Some(f), &[a, b]) => f.encode(op.on_floats(f.decode(a), f.decode(b))?),
            (Self::Compare(op), None, &[a, b]) => op.holds(a, b).into(),
            (Self::Compare(op), Some(f), &[a, b]) => op.holds(f.decode(a), f.decode(b)).into(),
            (Self::Math(Math::Sqrt), Some(f), &[a]) => f.encode(f.decode(a).sqrt()),
            (Self::Math(Math::Rsqrt), Some(f), &[a]) => f.encode(f.decode(a).sqrt().recip()),
            (Self::Math(Math::Exp), Some(f), &[a]) => f.encode(libm::exp(f.decode(a))),
            (Self::Neg, None, &[a]) => a.wrapping_neg(),
            (Self::Neg, Some(f), &[a]) => a ^ f.sign_bit(),
            (Self::Abs, None, &[a]) => a.wrapping_abs(),
            (Self::Abs, Some(f), &[a]) => a & !f.sign_bit(),
            (Self::Not, _, &[a]) if kind == Kind::Bool => a ^ 1,
            (Self::Not, _, &[a]) => !a,
            (Self::And, _, &[a, b]) => a & b,
            (Self::Or, _, &[a, b]) => a | b,
            (Self::Cond | Self::Select, _, &[0, _, b]) => b,
            (Self::Cond | Self::Select, _, &[_, a, _]) => a,
            (Self::Cast(to), from, &[a]) => match (from, FloatFormat::of(to)) {
                (None, None) => to.wrap(a),
                (None, Some(to)) => to.encode_int(a),
                (Some(from), None) => (from.decode(a) as i64).clamp(to.range().0, to.range().1),
                (Some(from), Some(to)) if from == to => a,
                (Some(from), Some(to)) => to.encode(from.decode(a)),
            },
            _ => return None,
        })
    }
}

/// Packs `lanes` as `from`, low bits first, and cuts the bits into lanes of `to`.
pub fn recut(lanes: &[i64], from: Scalar, to: Scalar) -> Vec<i64> {
    let (from_nibbles, to_nibbles) = (from.bits() as usize / 4, to.bits() as usize / 4);
    let nibble = |at: usize| lanes[at / from_nibbles] >> (at % from_nibbles * 4) & 15;
    let lane = |at: usize| (0..to_nibbles).fold(0, |bits, part| bits | nibble(at * to_nibbles + part) << (part * 4));
    (0..lanes.len() * from_nibbles / to_nibbles).map(|at| to.wrap(lane(at))).collect()
}

/// A read and a write of one element that no other thread can come between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Atomic {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    /// Takes the expected value, then the new one.
    Cas,
}

impl Atomic {
    /// The operator that combines the old value with the operand, if there is one.
    pub fn binary(self) -> Option<Binary> {
        Some(match self {
            Self::Add => Binary::Add,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
            Self::And => Binary::BitAnd,
            Self::Or => Binary::BitOr,
            Self::Xor => Binary::BitXor,
            Self::Exchange | Self::Cas => return None,
        })
    }
}

/// What an expression does with a [`Place`](crate::Place).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Load,
    Atomic(Atomic),
    /// Whether the address is a multiple of so many bytes. Reads nothing.
    Aligned(u32),
    /// How many whole elements the address lies past a multiple of so many bytes. Reads nothing.
    Misalignment(u32),
}

impl Access {
    pub fn touches_memory(self) -> bool {
        !matches!(self, Self::Aligned(_) | Self::Misalignment(_))
    }

    /// How many values follow the place.
    pub fn arity(self) -> usize {
        match self {
            Self::Atomic(Atomic::Cas) => 2,
            Self::Atomic(_) => 1,
            _ => 0,
        }
    }
}

/// A value that the launch gives each thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Builtin {
    Thread,
    Block,
    BlockDim,
    GridDim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Axis {
    X,
    Y,
    Z,
}

impl Axis {
    pub const ALL: [Self; 3] = [Self::X, Self::Y, Self::Z];
}
