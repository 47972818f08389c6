//! Decides whether truth values can all hold.
//!
//! It solves the linear part, and then mends only what that solution gets wrong: it adds products of facts and
//! facts about bit operators, or splits into cases. Each addition holds and each split covers all cases, so
//! `Impossible` is a proof. `Example` is checked by evaluating the terms.

use std::rc::Rc;

use tileguard_ir::deep;

use super::atoms::{Atoms, Function, at_least, at_most, is_zero, product_range, within};
use super::eliminate::{Relaxation, relax};
use super::linear::{Contradiction, Formula, Linear, Row, System, Var};
use super::lower::Lowering;
use super::products::{Products, true_value};
use super::{Budget, Interval, Model, Term, Terms};

/// Limits on one path through the cases.
const MAX_SPLITS: u32 = 80;
const MAX_PRODUCT_ROUNDS: u32 = 10;
const PROPAGATION_ROUNDS: u32 = 4;
/// How many points near a solution are tried as examples, once a search has turned out not to be quick.
const NEIGHBOURS: usize = 6;

pub enum Outcome {
    Impossible,
    /// Values of the unknowns.
    Example(Vec<(Term, i128)>),
    GaveUp,
}

/// Looks for values under which `goal` is false and all `facts` are true. The nearest facts should come first.
pub fn refute(terms: &Terms, goal: Term, facts: &[Term], budget: Budget) -> Outcome {
    let mut lowering = Lowering::new(terms, budget);
    lowering.scale_multiples(facts);
    let mut formulas = Vec::new();
    let mut add = |lowering: &mut Lowering, term, holds| {
        formulas.push(lowering.formula(term, holds));
        formulas.extend(lowering.atoms.definitions.drain(..).rev());
    };
    add(&mut lowering, goal, false);
    let quotients = lowering.quotients.clone();
    facts.iter().for_each(|&fact| add(&mut lowering, fact, true));
    let Lowering { atoms, budget, unknowns, .. } = lowering;
    Search { terms, goal, facts, atoms, budget, unknowns, quotients, random: fastrand::Rng::with_seed(0) }
        .case(Case::default(), &formulas)
}

/// What is assumed on one path.
#[derive(Clone, Default)]
struct Case {
    system: System,
    /// Rows that came from multiplying others. They are not multiplied again.
    products: Vec<Row>,
    /// Alternatives of which one holds.
    choices: Vec<Rc<[Formula]>>,
    /// How many of the atoms' definitions it has.
    definitions: usize,
    splits: u32,
    product_rounds: u32,
    has_substituted: bool,
}

impl Case {
    fn assume(&mut self, formula: &Formula) -> Result<(), Contradiction> {
        match formula {
            Formula::Row(row) => self.system.add(row.clone()),
            Formula::All(parts) => parts.iter().try_for_each(|part| self.assume(part)),
            Formula::Any(parts) => self.assume_any(parts, || parts[..].into()),
        }
    }

    fn assume_any(&mut self, parts: &[Formula], keep: impl FnOnce() -> Rc<[Formula]>) -> Result<(), Contradiction> {
        let (mut open, mut last) = (0, None);
        for part in parts {
            match self.decide(part) {
                Some(true) => return Ok(()),
                Some(false) => {}
                None => (open, last) = (open + 1, Some(part)),
            }
        }
        match last {
            None => Err(Contradiction),
            Some(only) if open == 1 => self.assume(only),
            Some(_) => {
                self.choices.push(keep());
                Ok(())
            }
        }
    }

    fn decide(&self, formula: &Formula) -> Option<bool> {
        formula.decide(&self.system)
    }
}

/// What to do about a solution of the linear part that is no real one.
enum Mend {
    Again,
    Split(Rc<[Formula]>),
    Done(Outcome),
}

/// Splits on whether `form` has its value at the point.
fn split_at(form: &Linear, value: i128) -> Mend {
    Mend::Split([within(form, Interval::point(value)), at_least(form, value + 1), at_most(form, value - 1)].into())
}

struct Search<'a> {
    terms: &'a Terms,
    goal: Term,
    facts: &'a [Term],
    atoms: Atoms,
    budget: Budget,
    unknowns: Vec<(Term, Linear)>,
    /// The quotients by symbols that the goal is about.
    quotients: Vec<Var>,
    random: fastrand::Rng,
}

impl Search<'_> {
    fn case(&mut self, mut case: Case, formulas: &[Formula]) -> Outcome {
        let alternatives = match self.narrow_down(&mut case, formulas) {
            Err(Contradiction) => return Outcome::Impossible,
            Ok(Mend::Done(outcome)) => return outcome,
            Ok(Mend::Split(alternatives)) if case.splits < MAX_SPLITS => alternatives,
            Ok(_) => return Outcome::GaveUp,
        };
        case.splits += 1;
        let mut outcome = Outcome::Impossible;
        for alternative in alternatives.iter().filter(|alternative| case.decide(alternative) != Some(false)) {
            match deep(|| self.case(case.clone(), std::slice::from_ref(alternative))) {
                Outcome::Impossible => {}
                Outcome::GaveUp if self.budget.spend(1) => outcome = Outcome::GaveUp,
                decided => return decided,
            }
        }
        outcome
    }

    /// Adds what holds in this case until it is decided or has to be split.
    fn narrow_down(&mut self, case: &mut Case, formulas: &[Formula]) -> Result<Mend, Contradiction> {
        self.assume(case, formulas)?;
        loop {
            self.propagate(case)?;
            let mut system = case.system.clone();
            case.products.iter().try_for_each(|row| system.add(row.clone()))?;
            let mend = match relax(&system, &mut self.budget)? {
                _ if !self.budget.spend(4 + case.choices.len()) => Mend::Done(Outcome::GaveUp),
                Relaxation::GaveUp => Mend::Done(Outcome::GaveUp),
                Relaxation::Gap(form, below, point) => self.mend(case, &system, &point, Some((form, below)))?,
                Relaxation::Point(point) => self.mend(case, &system, &point, None)?,
            };
            if !matches!(mend, Mend::Again) {
                return Ok(mend);
            }
        }
    }

    /// Also takes in the variables and definitions that were made since the last call.
    fn assume(&mut self, case: &mut Case, formulas: &[Formula]) -> Result<(), Contradiction> {
        let known = case.system.bounds.len();
        case.system.bounds.extend_from_slice(&self.atoms.ranges[known..]);
        let new = &self.atoms.definitions[std::mem::replace(&mut case.definitions, self.atoms.definitions.len())..];
        formulas.iter().chain(new).try_for_each(|formula| case.assume(formula))
    }

    fn propagate(&mut self, case: &mut Case) -> Result<(), Contradiction> {
        for _ in 0..PROPAGATION_ROUNDS {
            self.budget.spend(case.system.rows.len() + case.choices.len());
            let mut changed = case.system.propagate()?;
            for var in (0..case.system.bounds.len()).filter(|&var| self.atoms.factors[var].len() > 1) {
                changed |= narrow_product(&mut case.system, var, &self.atoms.factors[var])?;
            }
            for function in &self.atoms.functions {
                if let Function::PowerOfTwo { exponent, result } = function {
                    let counts = case.system.span(exponent).meet(Interval::new(0, 63));
                    let powers = Interval::new(1 << counts.lo.min(64), (1 << (counts.hi + 1).max(0)) / 2);
                    changed |= case.system.narrow(*result, powers)?;
                }
            }
            let before = case.choices.len();
            for choice in std::mem::take(&mut case.choices) {
                case.assume_any(&choice, || choice.clone())?;
            }
            if !changed && case.choices.len() == before {
                break;
            }
        }
        self.linearize(case)?;
        case.system.simplify()
    }

    /// A product with a fixed factor is a multiple of its other factors.
    fn linearize(&mut self, case: &mut Case) -> Result<(), Contradiction> {
        for var in 0..case.system.bounds.len() {
            let (mut scale, mut free) = (Some(1), self.atoms.factors[var].clone());
            free.retain(|factor| {
                let value = case.system.bounds[*factor].as_point();
                scale = scale.and_then(|scale| super::interval::checked_product(scale, value.unwrap_or(1)));
                value.is_none()
            });
            if let Some(scale) = scale.filter(|_| !free.is_empty() && free.len() < self.atoms.factors[var].len()) {
                let rest = Linear::term(self.atoms.product_of(free), 1);
                self.assume(case, Linear::term(var, 1).plus(-scale, &rest).map(|gap| is_zero(&gap)).as_slice())?;
            }
        }
        Ok(())
    }

    /// The unknowns' values at the point or near it, if they really refute the goal.
    fn example(&mut self, case: &Case, point: &[i128]) -> Option<Vec<(Term, i128)>> {
        let within = |unknown: Term, value: i128| {
            (unknown, value.clamp(self.terms.range(unknown).lo, self.terms.range(unknown).hi))
        };
        let at_point = self
            .unknowns
            .iter()
            .map(|(unknown, form)| Some(within(*unknown, form.value(point)?)))
            .collect::<Option<Vec<_>>>()?;
        let neighbours = if case.splits + case.product_rounds >= 3 && !at_point.is_empty() { NEIGHBOURS } else { 0 };
        (0..=neighbours).find_map(|attempt| {
            let mut values = at_point.clone();
            for _ in 0..attempt {
                let at = self.random.usize(..values.len());
                let (var, step) = self.unknowns[at].1.sum[0];
                let moved = if self.random.u8(..4) == 0 {
                    case.system.bounds[var].hi.min(point[var].saturating_add(1 << 16))
                } else {
                    point[var].saturating_add(self.random.i128(-2..=4))
                };
                values[at] = within(values[at].0, moved.saturating_mul(step));
            }
            let mut model = Model::new(values.iter().copied());
            let refutes = self.budget.spend(2) && model.value(self.terms, self.goal) == Some(0);
            (refutes && self.facts.iter().all(|&fact| model.holds(self.terms, fact))).then_some(values)
        })
    }

    /// With a `gap`, the point only nearly solves the linear part.
    fn mend(
        &mut self,
        case: &mut Case,
        system: &System,
        point: &[i128],
        gap: Option<(Linear, i128)>,
    ) -> Result<Mend, Contradiction> {
        if let Some(values) = self.example(case, point) {
            return Ok(Mend::Done(Outcome::Example(values)));
        }
        if gap.is_none() && self.mend_bits(case, point)? {
            return Ok(Mend::Again);
        }
        let is_restricted = |var: Var| system.bounds[var] != product_range(&self.atoms.factors[var], &system.bounds);
        let mut is_used: Vec<bool> = (0..point.len()).map(is_restricted).collect();
        system.rows.iter().flat_map(|row| &row.sum).for_each(|term| is_used[term.0] = true);
        case.choices.iter().flat_map(|choice| choice.iter()).for_each(|part| part.mark_variables(&mut is_used));
        let is_wrong = |&var: &Var| is_used[var] && true_value(&self.atoms.factors[var], point) != Some(point[var]);
        let wrong: Vec<Var> = (0..point.len()).filter(is_wrong).collect();
        let mut products = Products {
            atoms: &mut self.atoms,
            rows: &case.system.rows,
            bounds: &system.bounds,
            is_used: &is_used,
            point,
            quotients: &self.quotients,
        };
        let is_due = !wrong.is_empty() && !std::mem::replace(&mut case.has_substituted, true);
        let mut rows = if is_due { products.by_substitution() } else { Vec::new() };
        rows.retain(|row| !case.products.contains(row));
        let broken = case.choices.iter().position(|choice| !choice.iter().any(|part| part.holds(point)));
        let unsettled = case.choices.iter().position(|choice| !wrong.is_empty() && products.depend_on(choice));
        let broken = broken.or(unsettled);
        let (may_multiply, mut order) = (!wrong.is_empty() && case.product_rounds < MAX_PRODUCT_ROUNDS, None);
        if rows.is_empty() && may_multiply && (broken.is_none() || case.splits >= 2 && unsettled.is_none()) {
            let is_promising;
            (rows, is_promising) = products.against_point(&wrong, &mut self.budget);
            if !is_promising && (broken.is_some() || gap.is_some()) {
                rows.clear();
            } else {
                order = products.misordered(is_promising);
            }
        }
        self.assume(case, &[])?;
        if let Some(order) = order.filter(|it| case.system.span(it).contains(0) && case.system.span(it).width() > 0) {
            // Each order is a new fact to multiply.
            (case.product_rounds, case.has_substituted) = (0, false);
            return Ok(split_at(&order, 0));
        }
        if !rows.is_empty() {
            case.products.extend(rows);
            case.product_rounds += 1;
            return Ok(Mend::Again);
        }
        if let Some(at) = broken {
            case.has_substituted = false;
            return Ok(Mend::Split(case.choices.remove(at)));
        }
        if let Some((form, below)) = gap {
            return Ok(match narrow_partner(system, &form).filter(|_| case.splits >= 2) {
                Some(var) => {
                    split_at(&Linear::term(var, 1), point[var].clamp(system.bounds[var].lo, system.bounds[var].hi))
                }
                None => Mend::Split([at_most(&form, below), at_least(&form, below + 1)].into()),
            });
        }
        // What is left is tried value by value, beginning with whatever has the fewest.
        let mut forms: Vec<Linear> =
            wrong.iter().flat_map(|&var| &self.atoms.factors[var]).map(|&var| Linear::term(var, 1)).collect();
        for function in self.atoms.functions.iter().filter(|function| !function.holds(point)) {
            match function {
                Function::BitAnd { x, y, .. } => forms.extend([x.clone(), y.clone()]),
                Function::PowerOfTwo { exponent, .. } => forms.push(exponent.clone()),
            }
        }
        let open = forms.iter().filter(|form| system.span(form).width() > 0);
        let narrowest = open.min_by_key(|form| system.span(form).width());
        Ok(narrowest.and_then(|form| Some(split_at(form, form.value(point)?))).unwrap_or(Mend::Done(Outcome::GaveUp)))
    }

    /// Adds facts about `x & y` that the point breaks. Returns whether there were any.
    fn mend_bits(&mut self, case: &mut Case, point: &[i128]) -> Result<bool, Contradiction> {
        let mut facts = Vec::new();
        for function in self.atoms.functions.clone().iter().filter(|function| !function.holds(point)) {
            let Function::BitAnd { x, y, result } = function else { continue };
            for (wide, narrow) in [(x, y), (y, x)] {
                facts.extend(self.bit_fact(wide, narrow, case.system.span(narrow), result, point));
            }
        }
        self.assume(case, &facts)?;
        Ok(!facts.is_empty())
    }

    fn bit_fact(
        &mut self,
        wide: &Linear,
        narrow: &Linear,
        range: Interval,
        result: &Linear,
        point: &[i128],
    ) -> Option<Formula> {
        if let Some(mask) = range.as_point() {
            return Some(is_zero(&self.atoms.masked(wide, mask)?.minus(result)?));
        }
        // With 0 <= narrow < 2^k, only the low k bits of `wide` count, and `low | narrow` has k bits too.
        // That is what keeps `x ^ y` in the aligned block of `x`.
        let mask = Some(range.bit_hull()).filter(|bits| bits.lo == 0 && bits.hi < 1 << 62)?.hi;
        let (low, both) = (wide.value(point)? & mask, result.value(point)?);
        (both > low || low + narrow.value(point)? - both > mask).then_some(())?;
        let only_wide = self.atoms.masked(wide, mask)?.minus(result)?;
        Some(Formula::All(vec![at_least(&only_wide, 0), at_most(&only_wide.plus(1, narrow)?, mask)]))
    }
}

/// A variable with few values that shares an equality with `form`, such as a remainder. Trying its values ends,
/// where stepping along a wide variable may not.
fn narrow_partner(system: &System, form: &Linear) -> Option<Var> {
    let mut near: Vec<Var> = form.sum.iter().map(|term| term.0).collect();
    for _ in 0..2 {
        let equalities = system
            .rows
            .iter()
            .filter(|row| row.range.as_point().is_some() && row.sum.iter().any(|term| near.contains(&term.0)));
        near.extend(equalities.flat_map(|row| &row.sum).map(|term| term.0).collect::<Vec<_>>());
    }
    near.into_iter()
        .filter(|&var| (1..64).contains(&system.bounds[var].width()))
        .min_by_key(|&var| system.bounds[var].width())
}

/// Narrows a product by its factors, and the factors by a product that is not 0.
fn narrow_product(system: &mut System, product: Var, factors: &[Var]) -> Result<bool, Contradiction> {
    let mut changed = system.narrow(product, product_range(factors, &system.bounds))?;
    let range = system.bounds[product];
    if range.contains(0) {
        return Ok(changed);
    }
    for &factor in factors {
        let (own, size) = (system.bounds[factor], range.magnitude());
        changed |= system
            .narrow(factor, Interval::new(if own.lo >= 0 { 1 } else { -size }, if own.hi <= 0 { -1 } else { size }))?;
    }
    Ok(changed)
}
