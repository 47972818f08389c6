//! Fourier-Motzkin elimination over the integers, with equalities solved exactly.
//!
//! Every derived row follows from the given ones, so a contradiction is a proof. A row that overflows is left out,
//! which can only lose one.

use itertools::Itertools;

use super::Budget;
use super::interval::{INFINITE, Interval, floor_quotient};
use super::linear::{Contradiction, Linear, Row, Sum, System, Var, coefficient, combine, evaluate, gcd, span};

/// Rows past this many are left out.
const MAX_ROWS: usize = 160;

pub enum Relaxation {
    /// Small values that meet the rows.
    Point(Vec<i128>),
    /// No integer was found: the rows hold between this value of the form and the next. The point nearly meets them.
    Gap(Linear, i128, Vec<i128>),
    GaveUp,
}

/// How to find a variable's value once the later ones have theirs.
enum Step {
    Defined(Var, Linear),
    Bounded(Var, Vec<Row>),
}

/// Whether a row bounds one of its variables from below, and from above.
#[derive(Clone, Copy)]
struct Sides([bool; 2]);

impl Sides {
    fn of(row: &Row, coefficient: i128) -> Self {
        let (has_lo, has_hi) = (row.range.lo > -INFINITE, row.range.hi < INFINITE);
        Self(if coefficient > 0 { [has_lo, has_hi] } else { [has_hi, has_lo] })
    }

    fn opposes(self, other: Self) -> bool {
        self.0[0] && other.0[1] || self.0[1] && other.0[0]
    }
}

struct Eliminator {
    system: System,
    trail: Vec<Step>,
    /// How many variables were given. For each one made since, what it is in terms of earlier ones.
    given: usize,
    meanings: Vec<Linear>,
}

pub fn relax(system: &System, budget: &mut Budget) -> Result<Relaxation, Contradiction> {
    let mut this =
        Eliminator { system: system.clone(), trail: Vec::new(), given: system.bounds.len(), meanings: Vec::new() };
    while !this.system.rows.is_empty() {
        if !budget.spend(this.system.rows.len()) {
            return Ok(Relaxation::GaveUp);
        }
        let equalities = this.system.rows.iter().filter(|row| row.range.as_point().is_some());
        match equalities.min_by_key(|row| row.sum.iter().map(|term| term.1.abs()).min()) {
            Some(equality) => this.solve(&equality.clone())?,
            None => this.project(this.cheapest(), budget)?,
        }
    }
    Ok(this.back_substitute().unwrap_or(Relaxation::GaveUp))
}

impl Eliminator {
    fn take_rows_with(&mut self, var: Var) -> Vec<Row> {
        let mut rows: Vec<Row> = self.system.rows.extract_if(.., |row| coefficient(&row.sum, var) != 0).collect();
        rows.push(Linear::term(var, 1).within(self.system.bounds[var]));
        rows
    }

    /// One step of Euclid's algorithm on an equality. With a coefficient of 1 it removes a variable.
    fn solve(&mut self, equality: &Row) -> Result<(), Contradiction> {
        // Keeping the narrow variables keeps `x = 8q + r` in terms of `q` and `r`, where rounding sees the 8.
        let rank = |&&(var, factor): &&(Var, i128)| (-factor.abs(), self.system.bounds[var].width(), var);
        let &(var, factor) = equality.sum.iter().max_by_key(rank).expect("a row has variables");
        let others = equality.sum.iter().filter(|term| term.0 != var);
        let sum: Sum = others.map(|&(other, weight)| (other, -(weight / factor))).filter(|term| term.1 != 0).collect();
        let mut value = Linear { sum, constant: 0 };
        if factor.abs() == 1 {
            value.constant = equality.range.lo * factor;
        } else {
            // `var = fresh + value` is a change of variables over the integers, and leaves smaller coefficients.
            self.meanings.push(Linear::term(var, 1).minus(&value).unwrap_or_default());
            value.sum.push((self.system.bounds.len(), 1));
            self.system.bounds.push(Interval::ALL);
        }
        let change = value.minus(&Linear::term(var, 1)).unwrap_or_default();
        for row in self.take_rows_with(var) {
            let weight = coefficient(&row.sum, var);
            if let Some(replaced) = (Linear { sum: row.sum, constant: 0 }).plus(weight, &change) {
                self.system.add(replaced.within(row.range))?;
            }
        }
        self.trail.push(Step::Defined(var, value));
        Ok(())
    }

    /// The variable whose projection is exact over the integers, if any is, and makes the fewest rows.
    fn cheapest(&self) -> Var {
        let bounds = &self.system.bounds;
        let mut sides = vec![[(0i64, 1i128); 2]; bounds.len()];
        for row in &self.system.rows {
            for &(var, factor) in &row.sum {
                for (side, exists) in sides[var].iter_mut().zip(Sides::of(row, factor).0) {
                    if exists {
                        *side = (side.0 + 1, side.1.max(factor.abs()));
                    }
                }
            }
        }
        let cost = |&var: &Var| {
            let [(lower, lower_factor), (upper, upper_factor)] = sides[var];
            let is_fixed = bounds[var].as_point().is_some();
            (
                !is_fixed,
                lower_factor.min(upper_factor),
                lower * upper,
                lower_factor.max(upper_factor),
                std::cmp::Reverse(var),
            )
        };
        let used = (0..bounds.len()).filter(|&var| sides[var][0].0 + sides[var][1].0 > 0);
        used.min_by_key(cost).unwrap_or(self.system.rows[0].sum[0].0)
    }

    /// Replaces the rows of `var` by what each pair of them says about the other variables.
    fn project(&mut self, var: Var, budget: &mut Budget) -> Result<(), Contradiction> {
        let mut rows = self.take_rows_with(var);
        let is_fixed = self.system.bounds[var].as_point().is_some();
        let own_bound = rows.len() - 1;
        for row in &mut rows[..own_bound] {
            // A side that the bounds imply would only breed more of its kind.
            let span = span(&row.sum, &self.system.bounds);
            row.range.lo = if span.lo >= row.range.lo { -INFINITE } else { row.range.lo };
            row.range.hi = if span.hi <= row.range.hi { INFINITE } else { row.range.hi };
        }
        let sides = rows.iter().map(|row| Sides::of(row, coefficient(&row.sum, var))).collect_vec();
        let pairs = (0..rows.len()).rev().take(if is_fixed { 1 } else { usize::MAX });
        for (first, second) in pairs.flat_map(|first| (0..first).map(move |second| (first, second))) {
            if !sides[first].opposes(sides[second]) {
                continue;
            }
            let (first, second) = (&rows[first], &rows[second]);
            let (a, b) = (coefficient(&first.sum, var), coefficient(&second.sum, var));
            let common = gcd(&[(var, b)], a.abs());
            let (a, b) = (floor_quotient(a, common), floor_quotient(b, common));
            let range = first.range.scaled(b).minus(second.range.scaled(a));
            if range == Interval::ALL {
                continue;
            } else if self.system.rows.len() >= MAX_ROWS || !budget.spend(1) {
                break;
            } else if let Some(sum) = combine(b, &first.sum, -a, &second.sum) {
                self.system.add(Row::new(sum, range))?;
            }
        }
        self.trail.push(Step::Bounded(var, rows));
        Ok(())
    }

    fn back_substitute(&self) -> Option<Relaxation> {
        let mut values: Vec<i128> = self.system.bounds.iter().map(|bound| bound.nearest_zero()).collect();
        let mut gap = None;
        for step in self.trail.iter().rev() {
            match step {
                Step::Defined(var, value) => values[*var] = value.value(&values)?,
                Step::Bounded(var, rows) => {
                    values[*var] = 0;
                    let allowed = rows.iter().try_fold(Interval::ALL, |allowed, row| {
                        let others = Interval::point(evaluate(&row.sum, &values)?);
                        Some(allowed.meet(row.range.minus(others).unscaled(coefficient(&row.sum, *var))))
                    })?;
                    if allowed.is_empty() && gap.is_none() {
                        gap = Some((self.in_given_variables(*var)?, allowed.hi));
                    }
                    values[*var] = allowed.nearest_zero();
                }
            }
        }
        values.truncate(self.given);
        Some(match gap {
            Some((form, below)) => Relaxation::Gap(form, below, values),
            None => Relaxation::Point(values),
        })
    }

    fn in_given_variables(&self, var: Var) -> Option<Linear> {
        let mut form = Linear::term(var, 1);
        while let Some(&(made, factor)) = form.sum.last().filter(|last| last.0 >= self.given) {
            form.sum.pop();
            form = form.plus(factor, &self.meanings[made - self.given])?;
        }
        Some(form)
    }
}
