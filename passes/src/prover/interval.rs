//! Ranges of integers.

use tileguard_ir::Scalar;

/// As an upper bound, no bound. Its negation is no lower bound.
pub const INFINITE: i128 = i128::MAX;

/// The integers from `lo` to `hi`, both included. Arithmetic only ever widens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interval {
    pub lo: i128,
    pub hi: i128,
}

impl Interval {
    pub const ALL: Self = Self::new(-INFINITE, INFINITE);
    pub const I64: Self = Self::new(i64::MIN as i128, i64::MAX as i128);
    pub const BOOL: Self = Self::new(0, 1);

    pub const fn new(lo: i128, hi: i128) -> Self {
        Self { lo, hi }
    }

    pub const fn point(value: i128) -> Self {
        Self::new(value, value)
    }

    pub const fn at_least(lo: i128) -> Self {
        Self::new(lo, INFINITE)
    }

    pub const fn at_most(hi: i128) -> Self {
        Self::new(-INFINITE, hi)
    }

    pub fn of(scalar: Scalar) -> Self {
        Self::new(scalar.range().0.into(), scalar.range().1.into())
    }

    pub fn as_point(self) -> Option<i128> {
        (self.lo == self.hi && self.is_finite()).then_some(self.lo)
    }

    pub fn is_empty(self) -> bool {
        self.lo > self.hi
    }

    pub fn is_finite(self) -> bool {
        self.lo > -INFINITE && self.hi < INFINITE
    }

    pub fn contains(self, value: i128) -> bool {
        self.lo <= value && value <= self.hi
    }

    pub fn is_within(self, outer: Self) -> bool {
        outer.lo <= self.lo && self.hi <= outer.hi
    }

    pub fn width(self) -> i128 {
        self.hi.saturating_sub(self.lo)
    }

    pub fn magnitude(self) -> i128 {
        self.hi.max(-self.lo)
    }

    pub fn nearest_zero(self) -> i128 {
        self.lo.max(self.hi.min(0))
    }

    pub fn meet(self, other: Self) -> Self {
        Self::new(self.lo.max(other.lo), self.hi.min(other.hi))
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.lo.min(other.lo), self.hi.max(other.hi))
    }

    pub fn negated(self) -> Self {
        Self::new(-self.hi, -self.lo)
    }

    pub fn plus(self, other: Self) -> Self {
        let upper = |a: i128, b: i128| if a.max(b) == INFINITE { INFINITE } else { a.saturating_add(b).max(-INFINITE) };
        Self::new(-upper(-self.lo, -other.lo), upper(self.hi, other.hi))
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(other.negated())
    }

    pub fn scaled(self, factor: i128) -> Self {
        let (a, b) = (saturating_product(self.lo, factor), saturating_product(self.hi, factor));
        Self::new(a.min(b), a.max(b))
    }

    pub fn times(self, other: Self) -> Self {
        self.scaled(other.lo).hull(self.scaled(other.hi))
    }

    /// The integers whose product with `factor` is in the range. `factor` is not 0.
    pub fn unscaled(self, factor: i128) -> Self {
        let (range, factor) = if factor < 0 { (self.negated(), -factor) } else { (self, factor) };
        Self::new(-floor_bound(-range.lo, factor), floor_bound(range.hi, factor))
    }

    /// The floors of the quotients by `divisor`, which is positive.
    pub fn floor_div(self, divisor: i128) -> Self {
        Self::new(
            if self.lo == -INFINITE { self.lo } else { self.lo.div_euclid(divisor) },
            floor_bound(self.hi, divisor),
        )
    }

    /// The least range of the form `0..2^k` or `-2^k..2^k` around this one. Bit operators do not leave it.
    pub fn bit_hull(self) -> Self {
        let mask = (u128::MAX >> 1).checked_shr(self.hi.max(!self.lo).max(0).leading_zeros() - 1).unwrap_or(0) as i128;
        Self::new(if self.lo < 0 { (!mask).max(-INFINITE) } else { 0 }, mask)
    }
}

fn floor_bound(hi: i128, divisor: i128) -> i128 {
    if hi == INFINITE { hi } else { floor_quotient(hi, divisor) }
}

/// For a positive divisor. Dividing 128 bits is slow, and most divisors are powers of two.
pub fn floor_quotient(dividend: i128, divisor: i128) -> i128 {
    if divisor & (divisor - 1) == 0 { dividend >> divisor.trailing_zeros() } else { dividend.div_euclid(divisor) }
}

fn saturating_product(a: i128, b: i128) -> i128 {
    checked_product(a, b).unwrap_or(if (a < 0) == (b < 0) { INFINITE } else { -INFINITE })
}

/// `a * b`, unless that is too large to tell from no bound.
pub fn checked_product(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b).and_then(finite),
    }
}

pub fn checked_sum(a: i128, b: i128) -> Option<i128> {
    a.checked_add(b).and_then(finite)
}

fn finite(value: i128) -> Option<i128> {
    (-INFINITE < value && value < INFINITE).then_some(value)
}
