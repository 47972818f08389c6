//! Turns terms into polynomials over atoms, and truth values into formulas.

use num_integer::Integer;
use rustc_hash::FxHashMap;
use tileguard_ir::{Binary, deep};

use super::atoms::{Atoms, at_least, at_most, is_zero, within};
use super::linear::{Formula, Linear, Var};
use super::{Budget, Interval, Node, Term, Terms};

/// Truth values nested deeper than this count as unknown.
const MAX_DEPTH: u32 = 200;
/// So do integers under this many operators other than `+`, `-` and `*`.
const MAX_VALUE_DEPTH: u32 = 64;

pub struct Lowering<'a> {
    terms: &'a Terms,
    pub atoms: Atoms,
    pub budget: Budget,
    value_depth: u32,
    values: FxHashMap<Term, Linear>,
    residues: FxHashMap<Term, Linear>,
    /// Each unknown that was met, with its form.
    pub unknowns: Vec<(Term, Linear)>,
    /// The results of the divisions that were met whose divisor is no constant.
    pub quotients: Vec<Var>,
}

impl<'a> Lowering<'a> {
    pub fn new(terms: &'a Terms, budget: Budget) -> Self {
        let (values, residues) = Default::default();
        Self {
            terms,
            atoms: Atoms::default(),
            budget,
            value_depth: 0,
            values,
            residues,
            unknowns: Vec::new(),
            quotients: Vec::new(),
        }
    }

    /// Writes each unknown that the facts call a multiple of `c` as `c` times an atom. Every product of it then
    /// shows the factor, which is what alignment needs. Call it first.
    pub fn scale_multiples(&mut self, facts: &[Term]) {
        let mut multiples: Vec<(Term, i128)> = Vec::new();
        for (unknown, of) in facts
            .iter()
            .filter_map(|&fact| self.terms.as_multiple(fact))
            .filter(|it| self.terms.is_unknown(it.0) && it.1 < 1 << 20)
        {
            match multiples.iter_mut().find(|known| known.0 == unknown) {
                Some(known) if known.1 < 1 << 40 => known.1 = known.1.lcm(&of.into()),
                Some(_) => {}
                None => multiples.push((unknown, i128::from(of).lcm(&(1 << self.terms.known(unknown).zeros)))),
            }
        }
        for (unknown, of) in multiples {
            let range = self.terms.range(unknown).unscaled(of);
            if let Some(form) = (!range.is_empty()).then(|| self.atoms.fresh(range, 0).scaled(of)).flatten() {
                self.atoms.ages.insert(form.sum[0].0, unknown);
                self.values.insert(unknown, form.clone());
                self.unknowns.push((unknown, form));
            }
        }
    }

    /// A formula that follows from `term` having this truth value.
    pub fn formula(&mut self, term: Term, holds: bool) -> Formula {
        self.nested_formula(term, holds, 0)
    }

    fn nested_formula(&mut self, term: Term, holds: bool, depth: u32) -> Formula {
        if let Some(value) = self.terms.range(term).as_point() {
            return if (value != 0) == holds { Formula::All(Vec::new()) } else { Formula::Any(Vec::new()) };
        }
        let may_go_on = depth < MAX_DEPTH && self.budget.spend(1);
        may_go_on
            .then(|| deep(|| self.try_formula(term, holds, depth + 1)))
            .flatten()
            .unwrap_or(Formula::All(Vec::new()))
    }

    fn try_formula(&mut self, term: Term, holds: bool, depth: u32) -> Option<Formula> {
        Some(match self.terms.node(term) {
            Node::Not(a) => self.nested_formula(a, !holds, depth),
            Node::AtMost(a, b) | Node::Equal(a, b) => {
                let gap = self.value(b).minus(&self.value(a))?;
                match (self.terms.node(term), holds) {
                    (Node::AtMost(..), true) => at_least(&gap, 0),
                    (Node::AtMost(..), false) => at_most(&gap, -1),
                    (_, true) => is_zero(&gap),
                    (_, false) => Formula::Any(vec![at_least(&gap, 1), at_most(&gap, -1)]),
                }
            }
            Node::And(..) | Node::Deferred(_) => {
                let parts = self.terms.operands(term).into_iter().map(|part| self.nested_formula(part, holds, depth));
                if holds { Formula::All(parts.collect()) } else { Formula::Any(parts.collect()) }
            }
            Node::Choice(condition, a, b) => Formula::Any(Vec::from([(true, a), (false, b)].map(|(case, arm)| {
                Formula::All(vec![self.nested_formula(condition, case, depth), self.nested_formula(arm, holds, depth)])
            }))),
            _ => within(&self.value(term), Interval::point(holds.into())),
        })
    }

    /// A polynomial that equals `term`. Where that cannot be worked out, it is an atom with the term's range.
    pub fn value(&mut self, term: Term) -> Linear {
        if let Some(value) = self.terms.range(term).as_point() {
            return Linear::constant(value);
        }
        if let Some(known) = self.values.get(&term) {
            return known.clone();
        }
        let is_ring = matches!(self.terms.node(term), Node::Wrapping(op, ..) | Node::Exact(op, ..) if op.is_ring());
        let may_go_on = self.terms.is_unknown(term) || self.value_depth < MAX_VALUE_DEPTH && self.budget.spend(1);
        self.value_depth += u32::from(!is_ring);
        let value = may_go_on.then(|| deep(|| self.try_value(term))).flatten().unwrap_or_else(|| self.atom(term));
        self.value_depth -= u32::from(!is_ring);
        for &(var, _) in value.sum.iter().filter(|_| !is_ring) {
            self.atoms.ages.entry(var).or_insert(self.terms.known(term).newest);
        }
        self.values.insert(term, value.clone());
        value
    }

    fn atom(&mut self, term: Term) -> Linear {
        let known = self.terms.known(term);
        self.atoms.fresh(known.range, known.zeros)
    }

    /// A polynomial that equals `term` modulo 2^64. Sums and products may wrap on the way without harm.
    fn residue(&mut self, term: Term) -> Option<Linear> {
        let Node::Wrapping(op @ (Binary::Add | Binary::Sub | Binary::Mul), a, b) = self.terms.node(term) else {
            return Some(self.value(term));
        };
        if let Some(known) = self.residues.get(&term) {
            return Some(known.clone());
        }
        self.budget.spend(1).then_some(())?;
        let (a, b) = deep(|| Some((self.residue(a)?, self.residue(b)?)))?;
        let residue = self.ring(op, &a, &b)?;
        self.residues.insert(term, residue.clone());
        Some(residue)
    }

    fn ring(&mut self, op: Binary, a: &Linear, b: &Linear) -> Option<Linear> {
        match op {
            Binary::Add => a.plus(1, b),
            Binary::Sub => a.minus(b),
            _ => self.atoms.product(a, b),
        }
    }

    /// An atom for `term`, which is `first` where one formula holds and `second` where the other does.
    fn either(&mut self, term: Term, [first, second]: [(Formula, Linear); 2]) -> Option<Linear> {
        let result = self.atom(term);
        let case = |(condition, value): (Formula, Linear)| {
            Some(Formula::All(vec![condition, is_zero(&result.minus(&value)?)]))
        };
        self.atoms.definitions.push(Formula::Any(vec![case(first)?, case(second)?]));
        Some(result)
    }

    fn try_value(&mut self, term: Term) -> Option<Linear> {
        match self.terms.node(term) {
            Node::Unknown(_) => {
                let atom = self.atom(term);
                self.unknowns.push((term, atom.clone()));
                Some(atom)
            }
            Node::Exact(op @ (Binary::Min | Binary::Max), a, b)
            | Node::Wrapping(op @ (Binary::Min | Binary::Max), a, b) => {
                self.extreme(term, if op == Binary::Max { 1 } else { -1 }, a, b)
            }
            Node::Exact(op, a, b) => {
                let (a, b) = (self.value(a), self.value(b));
                self.ring(op, &a, &b)
            }
            Node::Wrapping(op, a, b) => {
                let exact = self.unwrapped(term, op, a, b)?;
                let can_wrap = match op {
                    // Of the quotients, only the least integer by -1 does.
                    Binary::Div | Binary::CeilDiv | Binary::TruncDiv => {
                        self.terms.range(a).lo == Interval::I64.lo && self.terms.range(b).contains(-1)
                    }
                    _ => op.is_ring() || op == Binary::Shl,
                };
                let value = if can_wrap && self.terms.known(term).may_wrap {
                    self.atoms.wrap(&exact, Interval::I64)?
                } else {
                    exact
                };
                if !op.is_ring() {
                    self.atoms.definitions.push(within(&value, self.terms.range(term)));
                }
                Some(value)
            }
            Node::Cast(to, a) if self.terms.range(a).is_within(Interval::of(to)) => Some(self.value(a)),
            Node::Cast(to, a) => self.residue(a).and_then(|residue| self.atoms.wrap(&residue, Interval::of(to))),
            Node::Choice(condition, a, b) => {
                let cases = [(true, a), (false, b)].map(|(case, arm)| (self.formula(condition, case), self.value(arm)));
                self.either(term, cases)
            }
            _ => {
                let cases = [true, false].map(|case| (self.formula(term, case), Linear::constant(case.into())));
                self.either(term, cases)
            }
        }
    }

    /// The greater of two terms for the sign 1, and the lesser for -1.
    fn extreme(&mut self, term: Term, sign: i128, a: Term, b: Term) -> Option<Linear> {
        let (a, b) = (self.value(a), self.value(b));
        let lead = a.minus(&b)?.scaled(sign)?;
        let leads = lead.span(&self.atoms.ranges);
        if leads.lo >= 0 || leads.hi <= 0 {
            return Some(if leads.lo >= 0 { a } else { b });
        }
        let result = self.either(term, [(at_least(&lead, 0), a.clone()), (at_most(&lead, -1), b.clone())])?;
        for operand in [a, b] {
            self.atoms.definitions.push(at_least(&result.minus(&operand)?.scaled(sign)?, 0));
        }
        Some(result)
    }

    /// `a op b` up to a multiple of 2^64.
    fn unwrapped(&mut self, term: Term, op: Binary, a: Term, b: Term) -> Option<Linear> {
        if op.is_ring() {
            return self.residue(term);
        }
        // A power of two divides 2^64, so the dividend's wrapping does not change the remainder.
        let keeps_low_bits =
            op == Binary::Rem && self.terms.as_constant(b).is_some_and(|d| d > 0 && d.count_ones() == 1);
        let (x, y) = (if keeps_low_bits { self.residue(a)? } else { self.value(a) }, self.value(b));
        match op {
            Binary::Div | Binary::CeilDiv | Binary::TruncDiv => {
                let quotient = self.atoms.divide(op, &x, &y)?.0;
                self.quotients.extend(quotient.sum.iter().filter(|_| y.as_constant().is_none()).map(|term| term.0));
                Some(quotient)
            }
            Binary::Rem => Some(self.atoms.divide(Binary::Div, &x, &y)?.1),
            Binary::TruncRem => Some(self.atoms.divide(Binary::TruncDiv, &x, &y)?.1),
            Binary::Shl => self.atoms.power_of_two(&y).and_then(|power| self.atoms.product(&x, &power)),
            Binary::Shr => {
                Some(self.atoms.power_of_two(&y).and_then(|power| self.atoms.divide(Binary::Div, &x, &power))?.0)
            }
            _ => {
                let both = self.atoms.bit_and(&x, &y, self.terms.known(a).zeros.max(self.terms.known(b).zeros))?;
                match op {
                    Binary::BitAnd => Some(both),
                    _ => x.plus(1, &y)?.plus(if op == Binary::BitOr { -1 } else { -2 }, &both),
                }
            }
        }
    }
}
