//! Symbolic values with the IR's exact meaning, each stored once.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use tileguard_ir::{Binary, Compare, Scalar, deep};

use super::Interval;
use super::known::Known;

/// An integer, or a truth value as 0 or 1. Equal handles are equal values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term(u32);

impl Term {
    pub const FALSE: Self = Self(0);
    pub const TRUE: Self = Self(1);
    pub const ZERO: Self = Self::FALSE;
    pub const ONE: Self = Self::TRUE;

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Const(i64),
    /// Any value in the term's range. The number only keeps unknowns apart.
    Unknown(u32),
    /// The IR's operator, which wraps to 64 bits.
    Wrapping(Binary, Term, Term),
    /// `+`, `-`, `*`, `min` or `max` on unbounded integers.
    Exact(Binary, Term, Term),
    Cast(Scalar, Term),
    Choice(Term, Term, Term),
    AtMost(Term, Term),
    Equal(Term, Term),
    Not(Term),
    And(Term, Term),
    /// The conjunction of a list that is filled in later: the invariants of a loop.
    Deferred(u32),
}

/// The store of terms. It folds constants and nothing that needs a range, so an oracle sees all of the reasoning.
pub struct Terms {
    nodes: Vec<(Node, Known)>,
    /// Holds handles and no nodes, which keeps it in the cache for a long kernel.
    interned: HashTable<Term>,
    deferred: Vec<Vec<Term>>,
}

impl Default for Terms {
    fn default() -> Self {
        let mut terms = Self { nodes: Vec::new(), interned: HashTable::new(), deferred: Vec::new() };
        terms.constant(0);
        terms.constant(1);
        terms
    }
}

impl Terms {
    /// Makes room for so many more.
    pub fn reserve(&mut self, more: usize) {
        self.nodes.reserve(more);
        self.interned.reserve(more, |it| FxBuildHasher.hash_one(self.nodes[it.index()].0));
    }

    pub fn node(&self, term: Term) -> Node {
        self.nodes[term.index()].0
    }

    pub fn known(&self, term: Term) -> Known {
        self.nodes[term.index()].1
    }

    /// The values that `term` can have whatever the facts are.
    pub fn range(&self, term: Term) -> Interval {
        self.known(term).range
    }

    /// A handle above every term so far, and below none that is made later.
    pub fn watermark(&self) -> Term {
        Term(self.nodes.len() as u32)
    }

    pub fn as_constant(&self, term: Term) -> Option<i64> {
        if let Node::Const(value) = self.node(term) { Some(value) } else { None }
    }

    pub fn operands(&self, term: Term) -> SmallVec<[Term; 4]> {
        match self.node(term) {
            Node::Const(_) | Node::Unknown(_) => SmallVec::new(),
            Node::Cast(_, a) | Node::Not(a) => SmallVec::from_slice(&[a]),
            Node::Wrapping(_, a, b)
            | Node::Exact(_, a, b)
            | Node::AtMost(a, b)
            | Node::Equal(a, b)
            | Node::And(a, b) => SmallVec::from_slice(&[a, b]),
            Node::Choice(condition, a, b) => SmallVec::from_slice(&[condition, a, b]),
            Node::Deferred(list) => SmallVec::from_slice(&self.deferred[list as usize]),
        }
    }

    #[inline(always)]
    fn intern(&mut self, node: Node) -> Term {
        let hash = FxBuildHasher.hash_one(node);
        self.interned.find(hash, |&it| self.node(it) == node).copied().unwrap_or_else(|| self.add(node, hash))
    }

    fn add(&mut self, node: Node, hash: u64) -> Term {
        let term = self.watermark();
        self.nodes.push((node, Known::of(self, node, term)));
        self.interned.insert_unique(hash, term, |it| FxBuildHasher.hash_one(self.nodes[it.index()].0));
        term
    }

    pub fn constant(&mut self, value: i64) -> Term {
        self.intern(Node::Const(value))
    }

    /// A new unknown in `range`, which is a multiple of `2^zeros`.
    pub fn unknown(&mut self, range: Interval, zeros: u32) -> Term {
        let term = self.watermark();
        // An unknown of code that never runs must still have a value, or it would contradict facts elsewhere.
        let range = if range.unscaled(1 << zeros).is_empty() { Interval::point(0) } else { range };
        self.nodes.push((Node::Unknown(term.0), Known::of_unknown(term, range, zeros)));
        term
    }

    /// A truth value that is true until [`Self::define`] says more. It may only be assumed, never denied.
    pub fn deferred(&mut self) -> Term {
        self.deferred.push(Vec::new());
        self.intern(Node::Deferred(self.deferred.len() as u32 - 1))
    }

    pub fn define(&mut self, deferred: Term, conjuncts: Vec<Term>) {
        if let Node::Deferred(list) = self.node(deferred) {
            self.deferred[list as usize] = conjuncts;
        }
    }

    /// Splits `base + constant`. Anything else has the offset 0.
    pub fn split_offset(&self, term: Term) -> (Term, i64) {
        match self.node(term) {
            Node::Const(value) => (Term::ZERO, value),
            Node::Wrapping(Binary::Add, base, last) => {
                self.as_constant(last).map_or((term, 0), |amount| (base, amount))
            }
            _ => (term, 0),
        }
    }

    /// A comparison as `(a, b, gap)`, which means `a + gap <= b`.
    pub fn as_order(&self, comparison: Term) -> Option<(Term, Term, i64)> {
        match self.node(comparison) {
            Node::AtMost(a, b) => Some((a, b, 0)),
            Node::Not(inner) => self.as_order(inner).map(|(a, b, gap)| (b, a, 1 - gap)),
            _ => None,
        }
    }

    /// `value % of == 0` as `(value, of)`, for a positive constant.
    pub fn as_multiple(&self, test: Term) -> Option<(Term, i64)> {
        let Node::Equal(remainder, Term::ZERO) = self.node(test) else { return None };
        let Node::Wrapping(Binary::Rem, value, of) = self.node(remainder) else { return None };
        Some((value, self.as_constant(of).filter(|&of| of > 0)?))
    }

    pub fn binary(&mut self, op: Binary, a: Term, b: Term) -> Term {
        use Binary::*;
        let commutes = matches!(op, Add | Mul | Min | Max) || op.is_bitwise();
        match (op, self.as_constant(a), self.as_constant(b)) {
            (_, Some(a), Some(b)) => self.constant(op.on_ints(a, b)),
            (_, Some(_), None) if commutes => self.binary(op, b, a),
            (Add, _, Some(0)) | (Mul | Div, _, Some(1)) => a,
            (Mul, _, Some(0)) => Term::ZERO,
            (Sub, _, Some(amount)) => self.with_constant(Add, a, amount.wrapping_neg()),
            (Add, _, Some(amount)) if self.split_offset(a).1 != 0 => {
                let (base, own) = self.split_offset(a);
                self.with_constant(Add, base, own.wrapping_add(amount))
            }
            (Shl, _, Some(count)) => self.with_constant(Mul, a, 1 << (count & 63)),
            (Shr, _, Some(count)) if count & 63 < 63 => self.with_constant(Div, a, 1 << (count & 63)),
            (BitAnd, _, Some(mask @ 0..)) if mask < i64::MAX && mask & (mask + 1) == 0 => {
                self.with_constant(Rem, a, mask + 1)
            }
            _ => self.intern(Node::Wrapping(op, a, b)),
        }
    }

    pub fn with_constant(&mut self, op: Binary, a: Term, value: i64) -> Term {
        let value = self.constant(value);
        self.binary(op, a, value)
    }

    pub fn exact(&mut self, op: Binary, a: Term, b: Term) -> Term {
        let folded = self.as_constant(a).zip(self.as_constant(b)).and_then(|(a, b)| op.unwrapped(a, b).try_into().ok());
        match folded {
            Some(value) => self.constant(value),
            None => self.intern(Node::Exact(op, a, b)),
        }
    }

    pub fn cast(&mut self, to: Scalar, a: Term) -> Term {
        match self.as_constant(a) {
            Some(value) => self.constant(to.wrap(value)),
            None if to == Scalar::I64 => a,
            None => self.intern(Node::Cast(to, a)),
        }
    }

    pub fn choice(&mut self, condition: Term, a: Term, b: Term) -> Term {
        match condition {
            _ if a == b => a,
            Term::TRUE => a,
            Term::FALSE => b,
            _ => self.intern(Node::Choice(condition, a, b)),
        }
    }

    pub fn compare(&mut self, op: Compare, a: Term, b: Term) -> Term {
        if let Some((a, b)) = self.as_constant(a).zip(self.as_constant(b)).or((a == b).then_some((0, 0))) {
            return self.constant(op.holds(a, b).into());
        }
        let positive = self.intern(match op {
            Compare::Le | Compare::Gt => Node::AtMost(a, b),
            Compare::Ge | Compare::Lt => Node::AtMost(b, a),
            Compare::Eq | Compare::Ne => Node::Equal(a.max(b), a.min(b)),
        });
        if matches!(op, Compare::Le | Compare::Ge | Compare::Eq) { positive } else { self.not(positive) }
    }

    pub fn compare_constant(&mut self, op: Compare, a: Term, value: i64) -> Term {
        let value = self.constant(value);
        self.compare(op, a, value)
    }

    pub fn is_multiple(&mut self, a: Term, of: i64) -> Term {
        let remainder = self.with_constant(Binary::Rem, a, of);
        self.compare(Compare::Eq, remainder, Term::ZERO)
    }

    pub fn not(&mut self, a: Term) -> Term {
        match self.node(a) {
            Node::Const(value) => self.constant((value == 0).into()),
            Node::Not(inner) => inner,
            _ => self.intern(Node::Not(a)),
        }
    }

    pub fn and(&mut self, a: Term, b: Term) -> Term {
        match (a, b) {
            (Term::FALSE, _) | (_, Term::FALSE) => Term::FALSE,
            (Term::TRUE, only) | (only, Term::TRUE) => only,
            _ => self.intern(Node::And(a, b)),
        }
    }

    pub fn or(&mut self, a: Term, b: Term) -> Term {
        let (not_a, not_b) = (self.not(a), self.not(b));
        let neither = self.and(not_a, not_b);
        self.not(neither)
    }

    pub fn all(&mut self, conjuncts: impl IntoIterator<Item = Term>) -> Term {
        conjuncts.into_iter().fold(Term::TRUE, |a, b| self.and(a, b))
    }

    /// `term` with the terms in `replacements` replaced. The map also collects what has been worked out.
    pub fn substitute(&mut self, term: Term, replacements: &mut FxHashMap<Term, Term>) -> Term {
        if let Some(&replacement) = replacements.get(&term) {
            return replacement;
        }
        let mut operands = self.operands(term);
        deep(|| operands.iter_mut().for_each(|operand| *operand = self.substitute(*operand, replacements)));
        let result = self.rebuild(term, &operands);
        replacements.insert(term, result);
        result
    }

    /// The operator of `term` on other operands.
    pub fn rebuild(&mut self, term: Term, operands: &[Term]) -> Term {
        match (self.node(term), operands) {
            (Node::Wrapping(op, ..), &[a, b]) => self.binary(op, a, b),
            (Node::Exact(op, ..), &[a, b]) => self.exact(op, a, b),
            (Node::Cast(to, _), &[a]) => self.cast(to, a),
            (Node::Choice(..), &[condition, a, b]) => self.choice(condition, a, b),
            (Node::AtMost(..), &[a, b]) => self.compare(Compare::Le, a, b),
            (Node::Equal(..), &[a, b]) => self.compare(Compare::Eq, a, b),
            (Node::Not(_), &[a]) => self.not(a),
            (Node::And(..), &[a, b]) => self.and(a, b),
            _ => term,
        }
    }

    /// The distinct terms in `roots`, nearest first, up to `limit` of them.
    pub fn subterms(&self, roots: &[Term], limit: usize) -> Vec<Term> {
        let mut seen = rustc_hash::FxHashSet::default();
        let mut found: Vec<Term> = roots.iter().copied().filter(|&root| seen.insert(root)).collect();
        let mut at = 0;
        while at < found.len() && found.len() < limit {
            found.extend(self.operands(found[at]).into_iter().filter(|&operand| seen.insert(operand)));
            at += 1;
        }
        found
    }

    pub fn is_unknown(&self, term: Term) -> bool {
        matches!(self.node(term), Node::Unknown(_))
    }
}
