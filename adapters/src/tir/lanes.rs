//! How an expression depends on the lanes of a vector, or on the variables of vectorized loops.

use num_integer::gcd;
use smallvec::{SmallVec, smallvec};

use super::tree::{Expr, ExprKind};
use crate::ir::{Binary, Compare, deep};

/// The variable of a vectorized loop, and its extent.
pub(super) type LoopLane = (Expr, u32);

/// A value that is its first lane plus a multiple of each loop's variable.
#[derive(Clone)]
pub(super) struct Progression {
    /// The first lane is `remainder` plus a multiple of `modulus`, which is 0 for a constant.
    pub modulus: i64,
    pub remainder: i64,
    /// By loop.
    pub steps: SmallVec<[i64; 2]>,
}

impl Progression {
    fn steady(modulus: i64, remainder: i64, loops: &[LoopLane]) -> Self {
        Self { modulus, remainder, steps: smallvec![0; loops.len()] }
    }

    fn is_steady(&self) -> bool {
        self.steps.iter().all(|&step| step == 0)
    }

    fn as_constant(&self) -> Option<i64> {
        (self.modulus == 0 && self.is_steady()).then_some(self.remainder)
    }

    /// Whether no multiple of `size`, which divides the modulus, lies between two of its lanes.
    pub fn stays_within(&self, size: i64, loops: &[LoopLane]) -> bool {
        let reaches = self.steps.iter().zip(loops).map(|(&step, &(_, count))| i128::from(step) * i128::from(count - 1));
        let first: i128 = self.remainder.checked_rem_euclid(size).unwrap_or(-1).into();
        let (least, most) =
            reaches.fold((first, first), |(least, most), reach| (least + reach.min(0), most + reach.max(0)));
        least >= 0 && most < i128::from(size)
    }

    fn times(&self, factor: i64) -> Option<Self> {
        let steps = self.steps.iter().map(|step| step.checked_mul(factor)).collect::<Option<_>>()?;
        let modulus = self.modulus.checked_mul(factor)?.checked_abs()?;
        Some(Self { modulus, remainder: self.remainder.checked_mul(factor)?, steps })
    }

    fn plus(&self, other: &Self) -> Option<Self> {
        let steps = self.steps.iter().zip(&other.steps).map(|(a, b)| a.checked_add(*b)).collect::<Option<_>>()?;
        let remainder = self.remainder.checked_add(other.remainder)?;
        Some(Self { modulus: gcd(self.modulus, other.modulus), remainder, steps })
    }

    fn divided(&self, divisor: i64, is_remainder: bool, loops: &[LoopLane]) -> Option<Self> {
        let common = (divisor > 0).then(|| gcd(self.modulus, divisor)).filter(|&it| self.stays_within(it, loops))?;
        Some(match is_remainder {
            true => Self { modulus: common, remainder: self.remainder.rem_euclid(common), steps: self.steps.clone() },
            false if common < divisor => Self::steady(1, 0, loops),
            false => Self::steady(self.modulus / divisor, self.remainder.div_euclid(divisor), loops),
        })
    }

    /// `None` where no rule applies. As TileLang's simplifier does, it takes it that nothing overflows.
    fn apply(kind: &ExprKind, operands: &[Self], loops: &[LoopLane]) -> Option<Self> {
        let [a, b] = operands else { return matches!(kind, ExprKind::Cast).then(|| operands[0].clone()) };
        let power = || 1i64.checked_shl(b.as_constant()?.try_into().ok()?);
        let is_negative = |low: &Self, high: &Self| {
            let difference = low.plus(&high.times(-1)?)?;
            difference.stays_within(difference.modulus, loops).then(|| Self::steady(1, 0, loops))
        };
        match *kind {
            ExprKind::Binary(Binary::Add) => a.plus(b),
            ExprKind::Binary(Binary::Sub) => a.plus(&b.times(-1)?),
            ExprKind::Binary(Binary::Mul) => match (a.as_constant(), b.as_constant()) {
                (Some(factor), _) => b.times(factor),
                (_, Some(factor)) => a.times(factor),
                _ if a.is_steady() && b.is_steady() => {
                    let [a, b] = [a, b].map(|factor| gcd(factor.modulus, factor.remainder % factor.modulus));
                    Some(Self::steady(a.checked_mul(b)?, 0, loops))
                }
                _ => None,
            },
            ExprKind::Binary(Binary::Shl) => a.times(power()?),
            ExprKind::Binary(Binary::Shr) => a.divided(power()?, false, loops),
            ExprKind::Binary(op @ (Binary::Div | Binary::Rem)) => a.divided(b.as_constant()?, op == Binary::Rem, loops),
            ExprKind::Binary(Binary::BitAnd) => {
                a.divided(b.as_constant()?.checked_add(1).filter(|size| size.count_ones() == 1)?, true, loops)
            }
            ExprKind::Compare(Compare::Lt | Compare::Ge) => is_negative(a, b),
            ExprKind::Compare(Compare::Gt | Compare::Le) => is_negative(b, a),
            _ => None,
        }
    }
}

impl Expr {
    pub(super) fn progression(&self, loops: &[LoopLane]) -> Option<Progression> {
        if let Some(number) = self.as_int() {
            return Some(Progression::steady(0, number, loops));
        }
        if let Some(position) = loops.iter().position(|(var, _)| var == self) {
            let mut lane = Progression::steady(0, 0, loops);
            lane.steps[position] = 1;
            return Some(lane);
        }
        let operands = self.operands.iter().map(|operand| deep(|| operand.progression(loops)));
        let operands = operands.collect::<Option<SmallVec<[_; 2]>>>()?;
        let is_plain = |node: &Expr| node.dtype.width().is_some_and(|width| width.is_signed && width.bits >= 32);
        let has_rule =
            self.operands.iter().all(is_plain) && (is_plain(self) || matches!(self.kind, ExprKind::Compare(_)));
        let exact = has_rule.then(|| Progression::apply(&self.kind, &operands, loops)).flatten();
        exact.or_else(|| operands.iter().all(Progression::is_steady).then(|| Progression::steady(1, 0, loops)))
    }

    pub(super) fn in_first_round(&self, loops: &[LoopLane]) -> Self {
        self.substitute(&loops.iter().map(|(var, _)| (var.clone(), Self::constant(var.dtype, 0))).collect())
    }

    /// The same without the variables of the loops, if it has one value in all lanes. TileLang writes a row as
    /// `(i * 8 + lane) // 8`, which hides that.
    pub(super) fn steady(&self, loops: &[LoopLane]) -> Option<Self> {
        self.progression(loops).filter(Progression::is_steady).map(|_| self.in_first_round(loops))
    }

    /// Whether it is a vector that names each of its lanes, in order.
    pub(super) fn is_list(&self) -> bool {
        let ExprKind::Shuffle(count @ 2..) = self.kind else { return false };
        let (vectors, positions) = self.operands.split_at(count);
        vectors.iter().all(|vector| vector.dtype.lanes == 1)
            && positions.iter().map(Expr::as_int).eq((0..count as i64).map(Some))
    }

    /// One lane of a vector. A scalar is each of its lanes.
    pub(super) fn lane(&self, lane: u32) -> Self {
        match self.kind {
            _ if self.dtype.lanes <= 1 => self.clone(),
            ExprKind::Broadcast => self.operands[0].clone(),
            ExprKind::Ramp if lane == 0 => self.operands[0].clone(),
            ExprKind::Ramp => {
                let distance = self.operands[1].clone().binary_int(Binary::Mul, lane.into());
                self.operands[0].clone().binary(Binary::Add, distance)
            }
            _ if self.is_list() => self.operands[lane as usize].clone(),
            _ if self.is_elementwise() || self.kind == ExprKind::Cast => {
                let operands = self.operands.iter().map(|operand| deep(|| operand.lane(lane)));
                Self::of(self.dtype.lane(), self.kind.clone(), operands)
            }
            _ => Self::shuffle(vec![self.clone()], lane..lane + 1),
        }
    }
}
