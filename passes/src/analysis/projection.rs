//! Guesses a condition on a few unknowns that makes a goal hold for all values of the others.
//!
//! It puts each other unknown at the end of its range that is worst for the goal. Nothing here is trusted: callers
//! ask the prover whether a guess is enough.

use std::collections::BTreeMap;

use itertools::Itertools;
use num_integer::Integer;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tileguard_ir::*;

use super::state::{Analysis, Origin};
use crate::prover::{Node, Term, Terms};

/// The terms that a condition may use, each with an expression for it.
pub(crate) type Nameable = FxHashMap<Term, ExprId>;

/// How large a term or a polynomial may be.
const MAX_SIZE: usize = 96;
/// A range that ends beyond this comes from a type, and would give a useless condition.
const MAX_USEFUL_BOUND: i128 = 1 << 24;

/// Coefficients by sorted lists of factors.
#[derive(Clone, Default)]
struct Polynomial(BTreeMap<SmallVec<[Term; 3]>, i64>);

impl Polynomial {
    fn constant(value: i64) -> Self {
        Self((value != 0).then_some((SmallVec::new(), value)).into_iter().collect())
    }

    /// `self + factor * a * b`
    fn plus_product(mut self, factor: i64, a: &Self, b: &Self) -> Option<Self> {
        for ((x, p), (y, q)) in itertools::iproduct!(&a.0, &b.0) {
            let sum = self.0.entry(itertools::merge(x, y).copied().collect()).or_default();
            *sum =
                sum.checked_add(p.checked_mul(*q)?.checked_mul(factor)?).filter(|sum| sum.unsigned_abs() < 1 << 62)?;
        }
        self.0.retain(|_, coefficient| *coefficient != 0);
        (self.0.len() <= MAX_SIZE && self.0.keys().all(|factors| factors.len() <= 6)).then_some(self)
    }

    fn plus(self, factor: i64, other: &Self) -> Option<Self> {
        self.plus_product(factor, other, &Self::constant(1))
    }

    fn of(terms: &Terms, term: Term) -> Option<Self> {
        let (Node::Wrapping(op, a, b) | Node::Exact(op, a, b)) = terms.node(term) else {
            return Self::default().plus(1, &terms.as_constant(term).map_or_else(|| Self::atom(term), Self::constant));
        };
        match op {
            Binary::Add | Binary::Sub => {
                Self::of(terms, a)?.plus(if op == Binary::Add { 1 } else { -1 }, &Self::of(terms, b)?)
            }
            Binary::Mul => Self::default().plus_product(1, &Self::of(terms, a)?, &Self::of(terms, b)?),
            _ => Some(Self::atom(term)),
        }
    }

    fn atom(term: Term) -> Self {
        Self([(SmallVec::from_slice(&[term]), 1)].into())
    }

    /// The constant comes last, as people write it.
    fn to_term(&self, terms: &mut Terms) -> Term {
        let ordered = self.0.iter().sorted_by_key(|&(factors, &coefficient)| (factors.is_empty(), coefficient < 0));
        ordered.fold(Term::ZERO, |sum, (factors, &coefficient)| {
            let product = factors.iter().fold(Term::ONE, |product, &factor| terms.binary(Binary::Mul, product, factor));
            let (op, size) = if coefficient < 0 && sum != Term::ZERO {
                (Binary::Sub, coefficient.wrapping_neg())
            } else {
                (Binary::Add, coefficient)
            };
            let part = terms.with_constant(Binary::Mul, product, size);
            terms.binary(op, sum, part)
        })
    }
}

/// Whether a term has few nodes, counting a shared one at each use.
fn is_small(terms: &Terms, term: Term) -> bool {
    let mut pending = vec![term];
    for _ in 0..MAX_SIZE * 4 {
        let Some(next) = pending.pop() else { return true };
        pending.extend(terms.operands(next));
    }
    false
}

pub(crate) struct Projection<'a, 'k> {
    analysis: &'a mut Analysis<'k>,
}

impl<'a, 'k> Projection<'a, 'k> {
    pub(crate) fn of(analysis: &'a mut Analysis<'k>) -> Self {
        Self { analysis }
    }

    /// The scalar parameters.
    pub(crate) fn nameable_params(&mut self) -> Nameable {
        let params = self.analysis.kernel.header().scalar_params().filter(|(_, scalar)| !scalar.is_float());
        params
            .map(|(symbol, _)| (self.analysis.symbol_term(symbol), self.analysis.builder.expr(Expr::Name(symbol))))
            .collect()
    }

    pub(crate) fn can_name(&self, term: Term, names: &Nameable) -> bool {
        let terms = &self.analysis.prover.terms;
        names.contains_key(&term)
            || (!matches!(terms.node(term), Node::Unknown(_) | Node::Deferred(_) | Node::Exact(..))
                && terms.operands(term).iter().all(|&operand| self.can_name(operand, names)))
    }

    /// An expression for a term of which [`Self::can_name`] holds.
    pub(crate) fn expression_for(&mut self, term: Term, is_bool: bool, names: &Nameable) -> ExprId {
        let terms = &self.analysis.prover.terms;
        let node = terms.node(term);
        let denied = if let Node::Not(inner) = node { Some(terms.node(inner)) } else { None };
        let is_literal = |term| terms.as_constant(term).is_some();
        let (op, operands): (Op, &[(Term, bool)]) = match (node, denied) {
            (Node::Const(value), _) => {
                return self.analysis.builder.expr(if is_bool { Expr::Bool(value != 0) } else { Expr::Int(value) });
            }
            _ if !is_bool && names.contains_key(&term) => return names[&term],
            (Node::AtMost(a, b), _) if is_literal(a) => (Op::Compare(Compare::Ge), &[(b, false), (a, false)]),
            (Node::AtMost(a, b), _) => (Op::Compare(Compare::Le), &[(a, false), (b, false)]),
            (_, Some(Node::AtMost(a, b))) if is_literal(b) => (Op::Compare(Compare::Gt), &[(a, false), (b, false)]),
            (_, Some(Node::AtMost(a, b))) => (Op::Compare(Compare::Lt), &[(b, false), (a, false)]),
            (Node::Equal(a, b), _) | (_, Some(Node::Equal(a, b))) => {
                let (a, b) = if is_literal(a) { (b, a) } else { (a, b) };
                (Op::Compare(if denied.is_some() { Compare::Ne } else { Compare::Eq }), &[(a, false), (b, false)])
            }
            (Node::Not(a), _) => (Op::Not, &[(a, true)]),
            (Node::And(a, b), _) => (Op::And, &[(a, true), (b, true)]),
            (Node::Choice(condition, a, b), _) => (Op::Cond, &[(condition, true), (a, is_bool), (b, is_bool)]),
            _ if is_bool => (Op::Compare(Compare::Ne), &[(term, false), (Term::ZERO, false)]),
            (Node::Wrapping(Binary::Add, ..), _) if terms.split_offset(term).1 != 0 => {
                let (base, amount) = terms.split_offset(term);
                let base = self.expression_for(base, false, names);
                return self.analysis.builder.offset(base, amount);
            }
            (Node::Wrapping(op, a, b), _) => (Op::Binary(op), &[(a, false), (b, false)]),
            (Node::Cast(to, a), _) => (Op::Cast(to), &[(a, false)]),
            _ => unreachable!("the caller checked that the term can be named"),
        };
        let operands: Exprs =
            operands.iter().map(|&(operand, is_bool)| self.expression_for(operand, is_bool, names)).collect();
        let expr = self.analysis.builder.apply(op, &operands);
        let gives_bool = matches!(op, Op::Compare(_) | Op::Not | Op::And);
        if gives_bool && !is_bool { self.analysis.builder.apply(Op::Cast(Scalar::I32), &[expr]) } else { expr }
    }

    /// What is at most 0 exactly if `goal` holds, at its greatest over the unknowns outside `names`.
    fn worst_excess(&mut self, goal: Term, names: &Nameable) -> Option<Polynomial> {
        let terms = &self.analysis.prover.terms;
        let (low, high, gap) = terms.as_order(goal).filter(|_| is_small(terms, goal))?;
        let excess =
            Polynomial::of(terms, low)?.plus(-1, &Polynomial::of(terms, high)?)?.plus(gap, &Polynomial::constant(1))?;
        self.extreme(excess, true, names)
    }

    /// A term of the other `names`, such that `goal` probably holds while `counter` is below it.
    pub(crate) fn project_limit(&mut self, goal: Term, counter: Term, names: &Nameable) -> Option<Term> {
        let mut excess = self.worst_excess(goal, names)?;
        let rate = excess.0.remove(&[counter][..]).filter(|&rate| rate > 0)?;
        let room = Polynomial::constant(rate).plus(-1, &excess)?.to_term(&mut self.analysis.prover.terms);
        let limit = self.analysis.prover.terms.with_constant(Binary::Div, room, rate);
        (!self.analysis.prover.terms.subterms(&[limit], usize::MAX).contains(&counter)).then_some(limit)
    }

    /// Conditions on `names` alone that together probably imply `goal`.
    pub(crate) fn project(&mut self, goal: Term, names: &Nameable) -> Option<Vec<Term>> {
        let terms = &self.analysis.prover.terms;
        is_small(terms, goal).then_some(())?;
        if let Some((value, modulus)) = terms.as_multiple(goal) {
            return self.project_multiple(value, modulus, names);
        }
        if terms.as_order(goal).is_none() {
            return self.can_name(goal, names).then(|| vec![goal]);
        }
        let mut excess = self.worst_excess(goal, names)?;
        // `left + constant <= right`, in lowest terms.
        let constant = excess.0.remove(&SmallVec::new()).unwrap_or(0);
        let common = excess.0.values().fold(0, |common, coefficient| common.gcd(coefficient)).max(1);
        let constant = Integer::div_ceil(&constant, &common);
        let side = |sign: i64| {
            Polynomial(
                excess
                    .0
                    .iter()
                    .filter(|(_, it)| it.signum() == sign)
                    .map(|(key, it)| (key.clone(), it / common * sign))
                    .collect(),
            )
        };
        let (mut left, mut right) = (side(1), side(-1));
        let is_strict = constant == 1 && !left.0.is_empty() && !right.0.is_empty();
        if constant > 0 && !is_strict && !right.0.is_empty() || left.0.is_empty() {
            left = left.plus(1, &Polynomial::constant(constant))?;
        } else if !is_strict {
            right = right.plus(-1, &Polynomial::constant(constant))?;
        }
        let terms = &mut self.analysis.prover.terms;
        let (left, right) = (left.to_term(terms), right.to_term(terms));
        Some(vec![terms.compare(if is_strict { Compare::Lt } else { Compare::Le }, left, right)])
    }

    /// A sum is a multiple for all values of the other unknowns if the coefficient of each product of them is.
    fn project_multiple(&mut self, value: Term, modulus: i64, names: &Nameable) -> Option<Vec<Term>> {
        let mut groups: BTreeMap<SmallVec<[Term; 3]>, Polynomial> = BTreeMap::new();
        for (factors, coefficient) in Polynomial::of(&self.analysis.prover.terms, value)?.0 {
            let zeros = |factors: &[Term]| {
                factors.iter().map(|&factor| self.analysis.prover.terms.known(factor).zeros).sum::<u32>().min(16)
            };
            let (named, others): (SmallVec<_>, SmallVec<_>) =
                factors.iter().copied().partition(|&factor| self.can_name(factor, names));
            if coefficient.checked_mul(1 << zeros(&factors))? % modulus != 0 {
                let coefficient = coefficient.checked_mul(1 << zeros(&others))?;
                groups.entry(others).or_default().0.insert(named, coefficient);
            }
        }
        let conditions = groups.into_values().map(|mut group| {
            let common = group.0.values().fold(modulus, |common, coefficient| common.gcd(coefficient));
            group.0.values_mut().for_each(|coefficient| *coefficient /= common);
            let sum = group.to_term(&mut self.analysis.prover.terms);
            self.analysis.prover.terms.is_multiple(sum, modulus / common)
        });
        Some(conditions.collect())
    }

    /// The greatest or the least value of a polynomial, taking every factor to be at least 0.
    fn extreme(&mut self, mut polynomial: Polynomial, is_greatest: bool, names: &Nameable) -> Option<Polynomial> {
        // An inner loop's bounds may use an outer counter, so the newest factor goes first.
        for _ in 0..MAX_SIZE {
            let unnamed = polynomial.0.keys().flatten().copied().filter(|&factor| !self.can_name(factor, names));
            let Some(factor) = unnamed.max() else { return Some(polynomial) };
            let with_factor = polynomial
                .0
                .iter()
                .filter(|(factors, _)| factors.contains(&factor))
                .map(|(key, it)| (key.clone(), *it));
            for (mut factors, coefficient) in with_factor.collect_vec() {
                polynomial.0.remove(&factors);
                factors.remove(factors.iter().position(|&other| other == factor)?);
                let end = self.end_of(factor, is_greatest == (coefficient > 0), names)?;
                let end = Polynomial::of(&self.analysis.prover.terms, end)?;
                polynomial = polynomial.plus_product(coefficient, &Polynomial([(factors, 1)].into()), &end)?;
            }
        }
        None
    }

    fn extreme_term(&mut self, term: Term, is_greatest: bool, names: &Nameable) -> Option<Term> {
        let polynomial = Polynomial::of(&self.analysis.prover.terms, term)?;
        Some(self.extreme(polynomial, is_greatest, names)?.to_term(&mut self.analysis.prover.terms))
    }

    /// One end of the range of a factor, in terms of older ones.
    fn end_of(&mut self, factor: Term, is_greatest: bool, names: &Nameable) -> Option<Term> {
        let terms = &mut self.analysis.prover.terms;
        let range = terms.range(factor);
        let end = match (terms.node(factor), self.analysis.origins.get(&factor), is_greatest) {
            (_, Some(&Origin::Builtin(Builtin::Block, axis)), true) => {
                Some(terms.with_constant(Binary::Sub, self.analysis.grid[axis as usize], 1))
            }
            (_, Some(&Origin::Position(count)), true) => Some(terms.with_constant(Binary::Sub, count, 1)),
            (_, Some(&Origin::Counter { start, .. }), false) => Some(start),
            (_, Some(&Origin::Counter { start, end, step, .. }), true) => {
                let length = terms.binary(Binary::Sub, end, start);
                let trips = if step == Term::ONE { length } else { terms.binary(Binary::CeilDiv, length, step) };
                let last = terms.with_constant(Binary::Sub, trips, 1);
                let distance = terms.binary(Binary::Mul, last, step);
                let is_regular = self.can_name(start, names);
                let terms = &mut self.analysis.prover.terms;
                Some(if is_regular {
                    terms.binary(Binary::Add, start, distance)
                } else {
                    terms.with_constant(Binary::Sub, end, 1)
                })
            }
            (Node::Wrapping(Binary::Rem, _, divisor), ..) if terms.as_constant(divisor).is_none() => {
                Some(if is_greatest { terms.with_constant(Binary::Sub, divisor, 1) } else { Term::ZERO })
            }
            (
                Node::Wrapping(
                    op @ (Binary::Div | Binary::CeilDiv | Binary::TruncDiv | Binary::Min | Binary::Max),
                    a,
                    b,
                ),
                ..,
            ) => {
                let a = self.extreme_term(a, is_greatest, names);
                let b = self.extreme_term(b, is_greatest == matches!(op, Binary::Min | Binary::Max), names);
                let is_one_enough = op == if is_greatest { Binary::Min } else { Binary::Max };
                a.zip(b).map(|(a, b)| self.analysis.prover.terms.binary(op, a, b)).or(a.or(b).filter(|_| is_one_enough))
            }
            (Node::Cast(_, a), ..) if range.magnitude() > MAX_USEFUL_BOUND => Some(a),
            _ => None,
        };
        let own = Some(if is_greatest { range.hi } else { range.lo }).filter(|end| end.abs() <= MAX_USEFUL_BOUND);
        end.filter(|&end| is_small(&self.analysis.prover.terms, end))
            .or_else(|| Some(self.analysis.prover.terms.constant(own? as i64)))
    }
}
