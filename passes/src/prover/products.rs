//! Products of facts: from `m - 1 - r >= 0` and `n >= 0` follows `m*n - n - r*n >= 0`.
//!
//! Elimination treats `r*n` as a free variable. Only the products that rule out its latest solution are added.

use std::cmp::{Ordering, Reverse};

use itertools::Itertools;

use super::atoms::{Atoms, Factors, product_range};
use super::interval::{INFINITE, checked_product, checked_sum};
use super::linear::{Formula, Linear, Row, Var, coefficient};
use super::{Budget, Interval};

/// How many products one round adds, and how many variables each may bring in.
const PER_ROUND: usize = 6;
const MAX_NEW_VARIABLES: usize = 3;
const MAX_SUBSTITUTIONS: usize = 16;

/// A form that is at least 0, or exactly 0.
struct Fact {
    form: Linear,
    is_equality: bool,
}

impl Fact {
    fn range(&self) -> Interval {
        if self.is_equality { Interval::point(0) } else { Interval::at_least(0) }
    }

    /// A bound that comes from a type's range rarely helps.
    fn is_loose(&self) -> bool {
        self.form.constant.abs() > 1 << 14
    }
}

fn sides(row: &Row) -> impl Iterator<Item = Fact> + use<> {
    let is_equality = row.range.as_point().is_some();
    let side = |end: i128| Linear { sum: row.sum.clone(), constant: -end };
    let lower = (row.range.lo > -INFINITE).then(|| side(row.range.lo));
    let upper = (row.range.hi < INFINITE && !is_equality).then(|| side(row.range.hi).scaled(-1)).flatten();
    lower.into_iter().chain(upper).map(move |form| Fact { form, is_equality })
}

pub struct Products<'a> {
    pub atoms: &'a mut Atoms,
    /// The rows that are not products themselves.
    pub rows: &'a [Row],
    pub bounds: &'a [Interval],
    /// By variable: whether any row has it.
    pub is_used: &'a [bool],
    pub point: &'a [i128],
    /// The quotients by symbols that the goal is about.
    pub quotients: &'a [Var],
}

pub fn true_value(factors: &[Var], point: &[i128]) -> Option<i128> {
    factors.iter().try_fold(1, |product, &factor| checked_product(product, point[factor]))
}

impl Products<'_> {
    /// Rows that hold, and that the point breaks. `wrong` lists the products whose value at the point is wrong.
    /// Also says whether they are of the kind that usually helps.
    pub fn against_point(&mut self, wrong: &[Var], budget: &mut Budget) -> (Vec<Row>, bool) {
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
                        found.push((cost, a.form.clone(), b.form.clone(), a.range()));
                    }
                }
            }
        }
        found.sort_by_key(|candidate| candidate.0);
        let is_promising = |&(is_loose, new_variables, _): &(bool, usize, usize)| !is_loose && new_variables == 0;
        let has_promising = found.first().is_some_and(|best| is_promising(&best.0));
        found.retain(|candidate| is_promising(&candidate.0) == has_promising);
        let rows = found.into_iter().filter_map(|(_, a, b, range)| Some(self.atoms.product(&a, &b)?.within(range)));
        (rows.dedup().take(PER_ROUND).collect(), has_promising)
    }

    /// In each product, puts an index's bound in place of the index: `r < m` turns `r*n` into `m*n - n`. Flat
    /// indices need a chain of these, none of which helps by itself.
    pub fn by_substitution(&mut self) -> Vec<Row> {
        let ages = self.atoms.ages.clone();
        let age = |var: Var| (ages.get(&var).map_or(usize::MAX, |newest| newest.index()), var);
        let mut pending = self.used().collect_vec();
        let (mut found, mut at) = (Vec::new(), 0);
        while at < pending.len() && found.len() < MAX_SUBSTITUTIONS {
            let factors = self.atoms.factors[pending[at]].clone();
            at += 1;
            let Some(position) = factors.iter().position_max_by_key(|&&factor| age(factor)) else { continue };
            for position in 0..factors.len() {
                found.extend(self.by_definition(&factors, position));
            }
            let (index, rest, keeps_order) = self.split_off(&factors, position);
            let youngest = |row: &Row| {
                row.sum.iter().flat_map(|term| &self.atoms.factors[term.0]).copied().max_by_key(|&it| age(it))
            };
            let is_bound = |row: &&Row| {
                let scale = coefficient(&row.sum, index).abs();
                row.sum.len() <= 3
                    && (scale == 1 || scale > 1 && row.range.as_point().is_none())
                    && youngest(row) == Some(index)
            };
            let is_useful = |fact: &Fact| !fact.is_loose() && (keeps_order || fact.is_equality);
            let bounds = self.rows.iter().filter(is_bound).flat_map(sides).filter(is_useful).collect_vec();
            if bounds.is_empty() {
                continue;
            }
            let multiplier = Linear::term(self.atoms.product_of(rest), 1);
            for bound in bounds {
                let Some(product) = self.atoms.product(&bound.form, &multiplier) else { continue };
                let new = product
                    .sum
                    .iter()
                    .map(|term| term.0)
                    .filter(|var| self.atoms.factors[*var].len() > 1 && !pending.contains(var));
                pending.extend(new.collect_vec());
                found.push(product.within(bound.range()));
            }
        }
        found
    }

    /// One factor of a product, the others, and whether multiplying by those keeps the sense of an inequality.
    fn split_off(&self, factors: &Factors, position: usize) -> (Var, Factors, bool) {
        let mut rest = factors.clone();
        let factor = rest.remove(position);
        let keeps_order = product_range(&rest, self.bounds).lo >= 0;
        (factor, rest, keeps_order)
    }

    /// Multiplies rows about one factor by the others: those that make it a quotient by a constant, and long ones
    /// whose products all exist already, or nearly all for an equality.
    fn by_definition(&mut self, factors: &Factors, position: usize) -> Vec<Row> {
        let (factor, rest, keeps_order) = self.split_off(factors, position);
        let multiplier = self.atoms.product_of(rest);
        let is_new =
            |term: &&(Var, i128)| self.value(&self.atoms.joined(term.0, multiplier)).is_none_or(|(_, is_new)| is_new);
        let defines = |row: &&Row| {
            let new_products = || row.sum.iter().filter(is_new).count();
            match (coefficient(&row.sum, factor).abs(), row.range.as_point(), row.sum.len()) {
                (1, Some(_), 3) => new_products() <= 1,
                (2..0x10_0000, Some(_), ..=3) => true,
                (1.., None, 4..) => keeps_order && new_products() == 0,
                _ => false,
            }
        };
        let definitions = self.rows.iter().filter(defines).flat_map(sides).collect_vec();
        let multiplier = Linear::term(multiplier, 1);
        definitions
            .iter()
            .filter_map(|fact| Some(self.atoms.product(&fact.form, &multiplier)?.within(fact.range())))
            .collect()
    }

    /// `x - y`, for two products `x*s` and `y*s` that the point puts in an order that `x` and `y` do not have.
    /// With `only_asked`, one of them has to be a quotient of the goal.
    pub fn misordered(&mut self, only_asked: bool) -> Option<Linear> {
        let products =
            self.used().map(|var| (var, self.rows.iter().any(|row| coefficient(&row.sum, var) != 0))).collect_vec();
        let factored = products.iter().tuple_combinations().filter_map(|(&(a, is_a_given), &(b, is_b_given))| {
            let (mut x, mut y, mut shared) =
                (self.atoms.factors[a].clone(), self.atoms.factors[b].clone(), Factors::new());
            x.retain(|factor| y.iter().position(|other| other == factor).map(|at| shared.push(y.remove(at))).is_none());
            let is_quotient = |side: &Factors| matches!(side[..], [var] if self.quotients.contains(&var));
            let is_plain = is_a_given && is_b_given || x.len() == y.len();
            let is_asked = is_plain && (is_a_given && is_quotient(&x) || is_b_given && is_quotient(&y));
            // Products that the problem gives and that differ least are likeliest to be two sides of one bound.
            let rank = (!is_asked, !(is_a_given && is_b_given), x.len() + y.len(), Reverse(shared.len()));
            (is_asked || !only_asked).then_some((rank, a, b, x, y, shared))
        });
        for (_, a, b, x, y, shared) in factored.sorted_by_key(|pair| pair.0) {
            let value = |factors: &Factors| Some(self.value(factors).filter(|_| !factors.is_empty())?.0);
            let [Some(x_value), Some(y_value), Some(scale @ 1..)] = [&x, &y, &shared].map(value) else {
                continue;
            };
            let gap = self.point[a].saturating_sub(self.point[b]);
            let is_right = match x_value.cmp(&y_value) {
                Ordering::Less => gap <= -scale,
                Ordering::Equal => gap == 0,
                Ordering::Greater => gap >= scale,
            };
            let difference = (!is_right)
                .then(|| Linear::term(self.atoms.product_of(x), 1).minus(&Linear::term(self.atoms.product_of(y), 1)))
                .flatten();
            if let Some(difference) =
                difference.filter(|it| self.rows.iter().all(|row| row.sum != it.within(Interval::ALL).sum))
            {
                return Some(difference);
            }
        }
        None
    }

    /// Whether these cases decide the value or the sign of a factor. It has nothing to multiply until they are split.
    pub fn depend_on(&self, cases: &[Formula]) -> bool {
        self.used()
            .flat_map(|product| &self.atoms.factors[product])
            .any(|&factor| cases.iter().all(|case| case.defines(factor)))
    }

    /// The products that some row has.
    fn used(&self) -> impl Iterator<Item = Var> {
        (0..self.is_used.len()).filter(|&var| self.is_used[var] && self.atoms.factors[var].len() > 1)
    }

    fn facts_about(&self, var: Var) -> Vec<Fact> {
        let bound = product_range(&self.atoms.factors[var], self.bounds);
        let own = Linear::term(var, 1).within(self.bounds.get(var).map_or(bound, |own| own.meet(bound)));
        std::iter::once(&own)
            .chain(self.rows.iter().filter(|row| coefficient(&row.sum, var) != 0))
            .flat_map(sides)
            .collect()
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
        let is_loose = a.is_loose() || b.is_loose();
        (is_broken && new_variables <= MAX_NEW_VARIABLES).then_some((
            is_loose,
            new_variables,
            a.form.sum.len() * b.form.sum.len(),
        ))
    }
}
