//! Products of facts: from `m - 1 - r >= 0` and `n >= 0` follows `m*n - n - r*n >= 0`.
//!
//! Elimination treats `r*n` as a free variable. Only the products that rule out its latest solution are added.

use itertools::Itertools;

use super::atoms::{Atoms, Factors};
use super::interval::{INFINITE, checked_product, checked_sum};
use super::linear::{Linear, Row, Var, coefficient};
use super::{Budget, Interval};

/// How many products one round adds, and how many variables each may bring in.
const PER_ROUND: usize = 6;
const MAX_NEW_VARIABLES: usize = 3;

/// A form that is at least 0, or exactly 0.
struct Fact {
    form: Linear,
    is_equality: bool,
}

pub struct Products<'a> {
    pub atoms: &'a mut Atoms,
    /// The rows that are not products themselves.
    pub rows: &'a [Row],
    pub bounds: &'a [Interval],
    /// By variable: whether any row has it.
    pub is_used: &'a [bool],
    pub point: &'a [i128],
}

pub fn true_value(factors: &[Var], point: &[i128]) -> Option<i128> {
    factors.iter().try_fold(1, |product, &factor| checked_product(product, point[factor]))
}

impl Products<'_> {
    /// Rows that hold, and that the point breaks. `wrong` lists the products whose value at the point is wrong.
    pub fn against_point(&mut self, wrong: &[Var], budget: &mut Budget) -> Vec<Row> {
        let degree = wrong.iter().map(|&var| self.atoms.factors[var].len()).max().unwrap_or(0);
        let mut found = Vec::new();
        for &product in wrong {
            let factors = self.atoms.factors[product].clone();
            for split in 1..1usize << (factors.len() - 1) {
                let side = |wanted| -> Factors {
                    factors
                        .iter()
                        .enumerate()
                        .filter(|(at, _)| split >> at & 1 == wanted)
                        .map(|(_, &var)| var)
                        .collect()
                };
                let [x, y] = [0, 1].map(|wanted| self.atoms.product_of(side(wanted)));
                let (about_x, about_y) = (self.facts_about(x), self.facts_about(y));
                let alone = |var| Fact { form: Linear::term(var, 1), is_equality: false };
                let (x_alone, y_alone) = (alone(x), alone(y));
                let signed = itertools::iproduct!(&about_x, &about_y).filter(|(a, b)| !a.is_equality && !b.is_equality);
                // Zero times anything is zero, so an equality needs no sign from the other side.
                let by_y = about_x.iter().filter(|fact| fact.is_equality).map(|fact| (fact, &y_alone));
                let by_x = about_y.iter().filter(|fact| fact.is_equality).map(|fact| (fact, &x_alone));
                for (a, b) in by_y.chain(by_x).chain(signed).take_while(|_| budget.spend(1)) {
                    if let Some(cost) = self.cost_if_broken(a, b, degree + 1) {
                        found.push((cost, a.form.clone(), b.form.clone(), a.is_equality));
                    }
                }
            }
        }
        found.sort_by_key(|candidate| candidate.0);
        let rows = found.into_iter().filter_map(|(_, a, b, is_equality)| {
            Some(self.atoms.product(&a, &b)?.within(if is_equality {
                Interval::point(0)
            } else {
                Interval::at_least(0)
            }))
        });
        rows.dedup().take(PER_ROUND).collect()
    }

    fn facts_about(&self, var: Var) -> Vec<Fact> {
        let bound = super::atoms::product_range(&self.atoms.factors[var], self.bounds);
        let own = Linear::term(var, 1).within(self.bounds.get(var).map_or(bound, |own| own.meet(bound)));
        let mut facts = Vec::new();
        for row in std::iter::once(&own).chain(self.rows.iter().filter(|row| coefficient(&row.sum, var) != 0)) {
            let is_equality = row.range.as_point().is_some();
            let side = |end: i128| Linear { sum: row.sum.clone(), constant: -end };
            let lower = (row.range.lo > -INFINITE).then(|| side(row.range.lo));
            let upper = (row.range.hi < INFINITE && !is_equality).then(|| side(row.range.hi).scaled(-1)).flatten();
            facts.extend(lower.into_iter().chain(upper).map(|form| Fact { form, is_equality }));
        }
        facts
    }

    /// A variable that no row has yet counts with its true value.
    fn value(&self, factors: &Factors) -> Option<(i128, bool)> {
        match self.atoms.find_product(factors).filter(|&var| self.is_used.get(var) == Some(&true)) {
            Some(var) => Some((self.point[var], false)),
            None => Some((true_value(factors, self.point)?, factors.len() > 1)),
        }
    }

    /// Orders the products that the point breaks: small constants first, then few new variables, then few terms.
    fn cost_if_broken(&self, a: &Fact, b: &Fact, max_degree: usize) -> Option<(bool, usize, usize)> {
        let parts = |fact: &Fact| {
            fact.form
                .sum
                .iter()
                .map(|&(var, factor)| (Some(var), factor))
                .chain([(None, fact.form.constant)])
                .collect_vec()
        };
        let (mut total, mut new_variables) = (0, 0);
        for ((x, x_factor), (y, y_factor)) in itertools::iproduct!(parts(a), parts(b)) {
            let factors = match (x, y) {
                (Some(x), Some(y)) => self.atoms.joined(x, y),
                (only, None) | (None, only) => only.map_or(Factors::new(), |var| self.atoms.factors[var].clone()),
            };
            let (value, is_new) = self.value(&factors).filter(|_| factors.len() <= max_degree)?;
            new_variables += usize::from(is_new);
            total = checked_sum(total, checked_product(checked_product(x_factor, y_factor)?, value)?)?;
        }
        let is_broken = total < 0 || (a.is_equality && total != 0);
        // A bound that comes from a type's range rarely helps.
        let is_loose = a.form.constant.abs().max(b.form.constant.abs()) > 1 << 14;
        (is_broken && new_variables <= MAX_NEW_VARIABLES).then_some((
            is_loose,
            new_variables,
            a.form.sum.len() * b.form.sum.len(),
        ))
    }
}
