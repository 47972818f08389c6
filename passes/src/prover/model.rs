//! Values for the unknowns, and the value that each term then has.

use rustc_hash::FxHashMap;
use tileguard_ir::{Binary, deep};

use super::{Interval, Node, Term, Terms};

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// What an unknown with no value is taken to be, as far as its range allows.
    pub(super) usual: i128,
    /// Holds the unknowns that were given, and every term worked out so far. `None` is an overflow.
    values: FxHashMap<Term, Option<i128>>,
}

impl Model {
    pub fn new(values: impl IntoIterator<Item = (Term, i128)>) -> Self {
        Self { usual: 0, values: values.into_iter().map(|(unknown, value)| (unknown, Some(value))).collect() }
    }

    pub(super) fn with_usual(usual: i128) -> Self {
        Self { usual, values: FxHashMap::default() }
    }

    /// The value of `term` if it was given or has been needed.
    pub fn settled(&self, term: Term) -> Option<i128> {
        self.values.get(&term).copied().flatten()
    }

    pub fn holds(&mut self, terms: &Terms, term: Term) -> bool {
        self.value(terms, term) == Some(1)
    }

    pub fn value(&mut self, terms: &Terms, term: Term) -> Option<i128> {
        if let Node::Const(value) = terms.node(term) {
            return Some(value.into());
        }
        if let Some(&value) = self.values.get(&term) {
            return value;
        }
        let value = deep(|| self.compute(terms, term));
        self.values.insert(term, value);
        value
    }

    fn compute(&mut self, terms: &Terms, term: Term) -> Option<i128> {
        let usual = Interval::point(self.usual);
        let mut of = |operand| self.value(terms, operand);
        Some(match terms.node(term) {
            Node::Const(value) => value.into(),
            Node::Unknown(_) => {
                let (known, nearest) = (terms.known(term), terms.range(term).minus(usual).nearest_zero() + usual.lo);
                nearest >> known.zeros << known.zeros
            }
            Node::Wrapping(op, a, b) => op.on_ints(of(a)? as i64, of(b)? as i64).into(),
            Node::Exact(op, a, b) => match (op, of(a)?, of(b)?) {
                (Binary::Add, a, b) => a.checked_add(b)?,
                (Binary::Sub, a, b) => a.checked_sub(b)?,
                (Binary::Mul, a, b) => a.checked_mul(b)?,
                (Binary::Min, a, b) => a.min(b),
                (_, a, b) => a.max(b),
            },
            Node::Cast(to, a) => to.wrap(of(a)? as i64).into(),
            Node::Choice(condition, a, b) => {
                let chosen = if of(condition)? != 0 { a } else { b };
                of(chosen)?
            }
            Node::AtMost(a, b) => (of(a)? <= of(b)?).into(),
            Node::Equal(a, b) => (of(a)? == of(b)?).into(),
            Node::Not(a) => (of(a)? == 0).into(),
            Node::And(..) | Node::Deferred(_) => {
                terms.operands(term).into_iter().try_fold(1, |all, part| if all == 0 { Some(0) } else { of(part) })?
            }
        })
    }
}
