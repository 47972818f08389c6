//! Linear forms and constraints. A product of atoms counts as a variable of its own.

use num_integer::Integer;
use smallvec::SmallVec;

use super::Interval;
use super::interval::{checked_product, checked_sum, floor_quotient};

pub type Var = usize;

/// Variables in rising order, each with a coefficient that is not 0.
pub type Sum = SmallVec<[(Var, i128); 4]>;

/// `a * x + b * y`, or `None` on overflow.
pub fn combine(a: i128, x: &[(Var, i128)], b: i128, y: &[(Var, i128)]) -> Option<Sum> {
    let (mut sum, mut x, mut y) = (Sum::new(), x, y);
    loop {
        let first = |terms: &[(Var, i128)]| terms.first().map_or(Var::MAX, |term| term.0);
        let (var, mut coefficient) = (first(x).min(first(y)), 0);
        if var == Var::MAX {
            return Some(sum);
        }
        for (factor, terms) in [(a, &mut x), (b, &mut y)] {
            if first(terms) == var {
                coefficient = checked_sum(coefficient, checked_product(factor, terms[0].1)?)?;
                *terms = &terms[1..];
            }
        }
        if coefficient != 0 {
            sum.push((var, coefficient));
        }
    }
}

pub fn coefficient(sum: &[(Var, i128)], var: Var) -> i128 {
    sum.iter().find(|term| term.0 == var).map_or(0, |term| term.1)
}

pub fn gcd(sum: &[(Var, i128)], start: i128) -> i128 {
    sum.iter().fold(start, |gcd, &(_, coefficient)| match (gcd, coefficient.abs()) {
        (1, _) => 1,
        // Most coefficients are powers of two, on which the general method is at its slowest.
        (a, b) if a.unsigned_abs().is_power_of_two() || b.unsigned_abs().is_power_of_two() => {
            1 << (a | b).trailing_zeros()
        }
        (a, b) => i64::try_from(a).ok().zip(i64::try_from(b).ok()).map_or_else(|| a.gcd(&b), |(a, b)| a.gcd(&b).into()),
    })
}

pub fn span(sum: &[(Var, i128)], bounds: &[Interval]) -> Interval {
    sum.iter().fold(Interval::point(0), |total, &(var, coefficient)| total.plus(bounds[var].scaled(coefficient)))
}

pub fn evaluate(sum: &[(Var, i128)], values: &[i128]) -> Option<i128> {
    sum.iter().try_fold(0, |total, &(var, coefficient)| checked_sum(total, checked_product(coefficient, values[var])?))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Linear {
    pub sum: Sum,
    pub constant: i128,
}

impl Linear {
    pub fn constant(constant: i128) -> Self {
        Self { sum: Sum::new(), constant }
    }

    pub fn term(var: Var, coefficient: i128) -> Self {
        Self { sum: Sum::from_slice(&[(var, coefficient)]), constant: 0 }
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.sum.is_empty().then_some(self.constant)
    }

    /// `self + factor * other`
    pub fn plus(&self, factor: i128, other: &Self) -> Option<Self> {
        let constant = checked_sum(self.constant, checked_product(factor, other.constant)?)?;
        Some(Self { sum: combine(1, &self.sum, factor, &other.sum)?, constant })
    }

    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.plus(-1, other)
    }

    pub fn scaled(&self, factor: i128) -> Option<Self> {
        Self::default().plus(factor, self)
    }

    pub fn shifted(&self, amount: i128) -> Option<Self> {
        Some(Self { sum: self.sum.clone(), constant: checked_sum(self.constant, amount)? })
    }

    pub fn span(&self, bounds: &[Interval]) -> Interval {
        span(&self.sum, bounds).plus(Interval::point(self.constant))
    }

    pub fn value(&self, values: &[i128]) -> Option<i128> {
        checked_sum(evaluate(&self.sum, values)?, self.constant)
    }

    pub fn within(&self, range: Interval) -> Row {
        Row::new(self.sum.clone(), range.minus(Interval::point(self.constant)))
    }
}

/// A sum that lies in a range.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub sum: Sum,
    pub range: Interval,
}

impl Row {
    /// Divides by the coefficients' gcd and rounds the range inward, which is where being integers counts.
    pub fn new(mut sum: Sum, mut range: Interval) -> Self {
        let divisor = sum.first().map_or(1, |first| gcd(&sum, 0) * first.1.signum());
        if divisor != 1 {
            sum.iter_mut().for_each(|term| term.1 = floor_quotient(term.1 * divisor.signum(), divisor.abs()));
            range = range.unscaled(divisor);
        }
        Self { sum, range }
    }

    /// Whether it holds, if the sum lying in `span` decides that.
    fn decide(&self, span: Interval) -> Option<bool> {
        if span.meet(self.range).is_empty() { Some(false) } else { span.is_within(self.range).then_some(true) }
    }
}

/// Constraints under `and` and `or`.
#[derive(Clone, Debug)]
pub enum Formula {
    Row(Row),
    All(Vec<Formula>),
    Any(Vec<Formula>),
}

impl Formula {
    /// Whether it holds, if a glance at `system` decides that.
    pub fn decide(&self, system: &System) -> Option<bool> {
        let (parts, deciding) = match self {
            Self::Row(row) => return row.decide(system.span_of(&row.sum)),
            Self::All(parts) => (parts, false),
            Self::Any(parts) => (parts, true),
        };
        let mut result = Some(!deciding);
        for part in parts {
            match part.decide(system) {
                Some(value) if value == deciding => return Some(deciding),
                Some(_) => {}
                None => result = None,
            }
        }
        result
    }

    /// Whether it gives `var` a value in older variables, or a range of its own.
    pub fn defines(&self, var: Var) -> bool {
        match self {
            Self::Row(row) => {
                (row.sum.len() == 1 || row.range.as_point().is_some())
                    && row.sum.last().is_some_and(|term| term.0 == var)
            }
            Self::All(parts) => parts.iter().any(|part| part.defines(var)),
            Self::Any(_) => false,
        }
    }

    pub fn mark_variables(&self, is_used: &mut [bool]) {
        match self {
            Self::Row(row) => row.sum.iter().for_each(|term| is_used[term.0] = true),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.mark_variables(is_used)),
        }
    }

    pub fn holds(&self, values: &[i128]) -> bool {
        match self {
            Self::Row(row) => evaluate(&row.sum, values).is_some_and(|value| row.range.contains(value)),
            Self::All(parts) => parts.iter().all(|part| part.holds(values)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(values)),
        }
    }
}

/// Constraints have no solution.
#[derive(Debug)]
pub struct Contradiction;

/// A conjunction of rows. One on a single variable is kept as that variable's bound.
#[derive(Clone, Default)]
pub struct System {
    pub bounds: Vec<Interval>,
    pub rows: Vec<Row>,
}

impl System {
    /// The range of a row's sum, from the bounds and from a row with the same sum.
    fn span_of(&self, sum: &Sum) -> Interval {
        let same = self.rows.iter().find(|row| row.sum == *sum);
        span(sum, &self.bounds).meet(same.map_or(Interval::ALL, |row| row.range))
    }

    pub fn span(&self, form: &Linear) -> Interval {
        let (fixed, free) = self.split_fixed(&form.sum);
        let reduced = Row::new(free.clone(), Interval::ALL).sum;
        let scale = free.first().map_or(1, |first| first.1 / reduced[0].1);
        self.span_of(&reduced).scaled(scale).plus(fixed).plus(Interval::point(form.constant))
    }

    /// The value of the variables that have only one, and the rest of the sum.
    fn split_fixed(&self, sum: &Sum) -> (Interval, Sum) {
        let (fixed, free): (Sum, Sum) = sum.iter().copied().partition(|term| self.bounds[term.0].as_point().is_some());
        (span(&fixed, &self.bounds), free)
    }

    /// Returns whether the bound changed.
    pub fn narrow(&mut self, var: Var, range: Interval) -> Result<bool, Contradiction> {
        let narrowed = self.bounds[var].meet(range);
        if narrowed.is_empty() {
            Err(Contradiction)
        } else {
            Ok(std::mem::replace(&mut self.bounds[var], narrowed) != narrowed)
        }
    }

    pub fn add(&mut self, mut row: Row) -> Result<(), Contradiction> {
        if row.sum.iter().any(|&(var, _)| self.bounds[var].as_point().is_some()) {
            let (fixed, free) = self.split_fixed(&row.sum);
            row = Row::new(free, row.range.minus(fixed));
        }
        match (&row.sum[..], row.decide(span(&row.sum, &self.bounds))) {
            (_, Some(holds)) => return if holds { Ok(()) } else { Err(Contradiction) },
            (&[(var, _)], _) => _ = self.narrow(var, row.range)?,
            _ => match self.rows.iter_mut().find(|other| other.sum == row.sum) {
                Some(other) if other.range.meet(row.range).is_empty() => return Err(Contradiction),
                Some(other) => other.range = other.range.meet(row.range),
                None => self.rows.push(row),
            },
        }
        Ok(())
    }

    /// Adds every row anew, so that variables that have become fixed leave them.
    pub fn simplify(&mut self) -> Result<(), Contradiction> {
        std::mem::take(&mut self.rows).into_iter().try_for_each(|row| self.add(row))
    }

    /// Narrows each variable by the bounds of the others in its rows. Returns whether any bound changed.
    pub fn propagate(&mut self) -> Result<bool, Contradiction> {
        let mut changed = false;
        for at in 0..self.rows.len() {
            for position in 0..self.rows[at].sum.len() {
                let Row { sum, range } = &self.rows[at];
                let others = span(&sum[..position], &self.bounds).plus(span(&sum[position + 1..], &self.bounds));
                changed |= self.narrow(sum[position].0, range.minus(others).unscaled(sum[position].1))?;
            }
        }
        Ok(changed)
    }
}
