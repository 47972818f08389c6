//! The variables of one problem, and the arithmetic that defines new ones.
//!
//! Every definition can be met whatever its operands are, so adding one never makes a problem contradictory.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tileguard_ir::Binary;

use super::interval::checked_product;
use super::linear::{Formula, Linear, Sum, Var, gcd};
use super::{Interval, Term};

/// Products of more atoms, or polynomials of more terms, are not worked out.
const MAX_DEGREE: usize = 6;
const MAX_TERMS: usize = 48;

pub type Factors = SmallVec<[Var; 4]>;

/// An atom whose value is a function that rows cannot state.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a problem has only a few")]
pub enum Function {
    BitAnd { x: Linear, y: Linear, result: Linear },
    PowerOfTwo { exponent: Linear, result: Var },
}

impl Function {
    pub fn holds(&self, point: &[i128]) -> bool {
        match self {
            Self::BitAnd { x, y, result } => {
                x.value(point).zip(y.value(point)).map(|(x, y)| x & y) == result.value(point)
            }
            Self::PowerOfTwo { exponent, result } => {
                exponent.value(point).is_some_and(|count| (0..64).contains(&count) && 1 << count == point[*result])
            }
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    ByConstant(Linear, i128, i128),
    Binary(Binary, Linear, Linear),
}

#[derive(Default)]
pub struct Atoms {
    /// By variable.
    pub ranges: Vec<Interval>,
    /// By variable, in rising order. An atom is its own only factor.
    pub factors: Vec<Factors>,
    /// By atom, as far as known: the newest unknown that it is made of. An index is newer than the sizes that bound it.
    pub ages: FxHashMap<Var, Term>,
    products: FxHashMap<Factors, Var>,
    pub definitions: Vec<Formula>,
    pub functions: Vec<Function>,
    results: FxHashMap<Key, (Linear, Linear)>,
}

pub fn within(form: &Linear, range: Interval) -> Formula {
    Formula::Row(form.within(range))
}

pub fn at_least(form: &Linear, lo: i128) -> Formula {
    within(form, Interval::at_least(lo))
}

pub fn at_most(form: &Linear, hi: i128) -> Formula {
    within(form, Interval::at_most(hi))
}

pub fn is_zero(form: &Linear) -> Formula {
    within(form, Interval::point(0))
}

impl Atoms {
    fn variable(&mut self, range: Interval, factors: Factors) -> Var {
        self.ranges.push(range);
        self.factors.push(factors);
        self.ranges.len() - 1
    }

    /// A new multiple of `2^zeros` in `range`.
    pub fn fresh(&mut self, range: Interval, zeros: u32) -> Linear {
        Linear::term(self.variable(range.unscaled(1 << zeros), Factors::from_slice(&[self.ranges.len()])), 1 << zeros)
    }

    pub fn joined(&self, a: Var, b: Var) -> Factors {
        itertools::merge(&self.factors[a], &self.factors[b]).copied().collect()
    }

    pub fn find_product(&self, factors: &Factors) -> Option<Var> {
        if let [only] = factors[..] { Some(only) } else { self.products.get(factors).copied() }
    }

    pub fn product_of(&mut self, factors: Factors) -> Var {
        self.find_product(&factors).unwrap_or_else(|| {
            let var = self.variable(product_range(&factors, &self.ranges), factors.clone());
            self.products.insert(factors, var);
            var
        })
    }

    pub fn product(&mut self, a: &Linear, b: &Linear) -> Option<Linear> {
        let linear_part = Linear { sum: b.sum.clone(), constant: 0 };
        let mut total = a.scaled(b.constant)?.plus(a.constant, &linear_part)?;
        for (&(x, x_factor), &(y, y_factor)) in itertools::iproduct!(&a.sum, &b.sum) {
            let factors =
                Some(self.joined(x, y)).filter(|all| all.len() <= MAX_DEGREE && total.sum.len() < MAX_TERMS)?;
            total = total.plus(checked_product(x_factor, y_factor)?, &Linear::term(self.product_of(factors), 1))?;
        }
        Some(total)
    }

    /// `(q, r)` with `x = divisor * q + r` and `least <= r < least + divisor`, for a positive divisor.
    pub fn divide_by_constant(&mut self, x: &Linear, divisor: i128, least: i128) -> Option<(Linear, Linear)> {
        // Multiples of the divisor go straight to the quotient.
        let (whole, rest): (Sum, Sum) = x.sum.iter().copied().partition(|term| term.1 % divisor == 0);
        let carried = (x.constant.checked_sub(least)?).div_euclid(divisor);
        let whole =
            Linear { sum: whole.iter().map(|&(var, factor)| (var, factor / divisor)).collect(), constant: carried };
        let rest = Linear { sum: rest, constant: x.constant.checked_sub(checked_product(carried, divisor)?)? };
        let quotients = rest.span(&self.ranges).minus(Interval::point(least)).floor_div(divisor);
        let common = gcd(&rest.sum, divisor);
        let (quotient, remainder) = if let Some(quotient) = quotients.as_point() {
            (Linear::constant(quotient), rest.shifted(-checked_product(quotient, divisor)?)?)
        } else if common > 1 && least == 0 {
            // (g*y + c) / (g*d) is y / d for 0 <= c < g.
            let sum = rest.sum.iter().map(|&(var, factor)| (var, factor / common)).collect();
            let (quotient, remainder) =
                self.divide_by_constant(&Linear { sum, constant: rest.constant / common }, divisor / common, 0)?;
            (quotient, remainder.scaled(common)?.shifted(rest.constant % common)?)
        } else {
            self.once(Key::ByConstant(rest.clone(), divisor, least), |atoms| {
                let (quotient, remainder) =
                    (atoms.fresh(quotients, 0), atoms.fresh(Interval::new(least, least + divisor - 1), 0));
                atoms.definitions.push(is_zero(&rest.plus(-divisor, &quotient)?.minus(&remainder)?));
                Some((quotient, remainder))
            })?
        };
        Some((whole.plus(1, &quotient)?, remainder))
    }

    fn once(
        &mut self,
        key: Key,
        define: impl FnOnce(&mut Self) -> Option<(Linear, Linear)>,
    ) -> Option<(Linear, Linear)> {
        if let Some(known) = self.results.get(&key) {
            return Some(known.clone());
        }
        let result = define(self)?;
        self.results.insert(key, result.clone());
        Some(result)
    }

    /// What is left of `x` in a type with this range.
    pub fn wrap(&mut self, x: &Linear, range: Interval) -> Option<Linear> {
        if x.span(&self.ranges).is_within(range) {
            return Some(x.clone());
        }
        Some(self.divide_by_constant(x, range.width() + 1, range.lo)?.1)
    }

    /// `(q, r)` with `x = q * d + r`, where `rounding` is `Div`, `CeilDiv` or `TruncDiv`. `q` is not wrapped.
    pub fn divide(&mut self, rounding: Binary, x: &Linear, d: &Linear) -> Option<(Linear, Linear)> {
        let (dividends, divisors) = (x.span(&self.ranges), d.span(&self.ranges));
        match (rounding, d.as_constant()) {
            (_, Some(0)) => return Some((Linear::default(), x.clone())),
            (Binary::Div, Some(d @ 1..)) => return self.divide_by_constant(x, d, 0),
            (Binary::CeilDiv, Some(d @ 1..)) => {
                let (quotient, remainder) = self.divide_by_constant(&x.shifted(d - 1)?, d, 0)?;
                return Some((quotient, remainder.shifted(1 - d)?));
            }
            (Binary::TruncDiv, _) if dividends.lo >= 0 && divisors.lo >= 0 => return self.divide(Binary::Div, x, d),
            _ => {}
        }
        self.once(Key::Binary(rounding, x.clone(), d.clone()), |atoms| {
            let symmetric = |size: i128| Interval::new(-size, size);
            let q = atoms.fresh(symmetric(dividends.magnitude()), 0);
            let r = atoms.fresh(symmetric(dividends.magnitude().max(divisors.magnitude())), 0);
            let identity = x.minus(&atoms.product(&q, d)?)?.minus(&r)?;
            let (above, below) = (d.minus(&r)?, d.plus(1, &r)?);
            // The remainder is smaller than the divisor, and the rounding decides its sign.
            let sign = |divisor_sign: i128| -> Option<Formula> {
                Some(match rounding {
                    Binary::Div => at_least(&r.scaled(divisor_sign)?, 0),
                    Binary::CeilDiv => at_most(&r.scaled(divisor_sign)?, 0),
                    _ => Formula::Any(vec![
                        Formula::All(vec![at_least(x, 0), at_least(&r, 0)]),
                        Formula::All(vec![at_most(x, -1), at_most(&r, 0)]),
                    ]),
                })
            };
            atoms.definitions.extend([
                is_zero(&identity),
                Formula::Any(vec![
                    Formula::All(vec![at_least(d, 1), at_least(&above, 1), at_least(&below, 1), sign(1)?]),
                    Formula::All(vec![is_zero(d), is_zero(&q), is_zero(&x.minus(&r)?)]),
                    Formula::All(vec![at_most(d, -1), at_most(&above, -1), at_most(&below, -1), sign(-1)?]),
                ]),
                // This follows, but only by multiplying facts, and nearly every proof needs it.
                Formula::Any(vec![
                    Formula::All(vec![at_least(&q, 0), at_least(&x.minus(&q)?, 0), at_least(&x.minus(&r)?, 0)]),
                    at_most(x, -1),
                    at_most(d, -1),
                ]),
            ]);
            Some((q, r))
        })
    }

    /// `x & mask`, as a sum over the mask's runs of ones.
    pub fn masked(&mut self, x: &Linear, mask: i128) -> Option<Linear> {
        let mut total = if mask < 0 { x.clone() } else { Linear::default() };
        for bit in (1..=64).filter(|bit| mask >> bit & 1 != mask >> (bit - 1) & 1) {
            let low_bits = self.divide_by_constant(x, 1 << bit, 0)?.1;
            total = total.plus(if mask >> bit & 1 == 0 { 1 } else { -1 }, &low_bits)?;
        }
        Some(total)
    }

    /// `x & y`, from which `x | y = x + y - (x & y)` and `x ^ y = x + y - 2 * (x & y)` follow.
    pub fn bit_and(&mut self, x: &Linear, y: &Linear, zeros: u32) -> Option<Linear> {
        if let Some((mask, other)) = y.as_constant().map(|mask| (mask, x)).or(x.as_constant().map(|mask| (mask, y))) {
            return self.masked(other, mask);
        }
        let (x, y) = if (&x.sum, x.constant) <= (&y.sum, y.constant) { (x, y) } else { (y, x) };
        let define = |atoms: &mut Self| {
            let result = atoms.fresh(x.span(&atoms.ranges).hull(y.span(&atoms.ranges)).bit_hull(), zeros);
            let either = x.plus(1, y)?.minus(&result)?;
            for (own, other) in [(x, y), (y, x)] {
                // The bits that `own` has and `other` lacks are negative only if the sign bit is one of them.
                let only_own = own.minus(&result)?;
                atoms.definitions.extend([
                    Formula::Any(vec![
                        at_least(&only_own, 0),
                        Formula::All(vec![at_most(own, -1), at_least(other, 0)]),
                    ]),
                    Formula::Any(vec![
                        Formula::All(vec![at_least(own, 0), at_least(&result, 0)]),
                        Formula::All(vec![at_most(own, -1), at_most(&either, -1)]),
                    ]),
                ]);
            }
            atoms.functions.push(Function::BitAnd { x: x.clone(), y: y.clone(), result: result.clone() });
            Some((result, Linear::default()))
        };
        Some(self.once(Key::Binary(Binary::BitAnd, x.clone(), y.clone()), define)?.0)
    }

    /// `2^(count % 64)`
    pub fn power_of_two(&mut self, count: &Linear) -> Option<Linear> {
        let exponent = self.divide_by_constant(count, 64, 0)?.1;
        let define = |atoms: &mut Self| {
            let power = atoms.fresh(Interval::new(1, 1 << 63), 0);
            atoms.functions.push(Function::PowerOfTwo { exponent: exponent.clone(), result: power.sum[0].0 });
            Some((power, Linear::default()))
        };
        Some(self.once(Key::Binary(Binary::Shl, Linear::constant(1), exponent.clone()), define)?.0)
    }
}

pub fn product_range(factors: &[Var], bounds: &[Interval]) -> Interval {
    factors.chunk_by(|a, b| a == b).fold(Interval::point(1), |total, same| {
        let power = same[1..].iter().fold(bounds[same[0]], |power, &var| power.times(bounds[var]));
        total.times(if same.len() % 2 == 0 { power.meet(Interval::at_least(0)) } else { power })
    })
}
