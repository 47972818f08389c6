//! Gives each expression its term.
//!
//! A float's term means nothing. A vector's term is the value of any one lane.

use smallvec::SmallVec;
use tileguard_ir::*;

use super::address;
use super::state::{Analysis, Origin, Uninterpreted, Usage};
use crate::prover::{Interval, Term};

impl Analysis<'_> {
    /// The term of an expression of the kernel, or of a new one made of those with pure integer operators.
    pub fn term(&mut self, expr: ExprId) -> Term {
        if let Some(&Some(term)) = self.terms.get(expr.index()) {
            return term;
        }
        if let Some(context) = self.contexts.get_mut(expr.index()) {
            *context = self.here;
        }
        let term = match self.builder[expr] {
            Expr::Int(value) => self.prover.terms.constant(value),
            Expr::Bool(value) => self.prover.terms.constant(value.into()),
            Expr::Float(_) => Term::ZERO,
            Expr::Name(symbol) => self.symbols.get(symbol.index()).copied().unwrap_or_else(|| self.any_of(Scalar::I64)),
            Expr::Builtin(builtin, axis) => self.builtin(builtin, axis),
            Expr::Opaque(Opaque { least, most, .. }) => {
                self.prover.terms.unknown(Interval::new(least.into(), most.into()), 0)
            }
            // Index arithmetic is most of a kernel, and needs none of the cases below.
            Expr::Apply(Op::Binary(op), ref operands) if self.is_integer(expr) => {
                let [a, b] = [operands[0], operands[1]];
                let (a, b) = deep(|| (self.term(a), self.term(b)));
                self.prover.terms.binary(op, a, b)
            }
            Expr::Apply(op, ref operands) => {
                let operands = Exprs::from_slice(operands);
                let fresh = deep(|| self.apply(op, &operands));
                self.opaque_key(expr, op, &operands)
                    .map_or(fresh, |key| *self.uninterpreted.entry(key).or_insert(fresh))
            }
            Expr::Access(access, place, _) => deep(|| self.access(expr, access, place)),
            Expr::Let { symbol, value, body } => deep(|| {
                self.symbols[symbol.index()] = self.term(value);
                self.term(body)
            }),
        };
        self.set_term(expr, term);
        term
    }

    fn is_integer(&self, expr: ExprId) -> bool {
        expr.index() >= self.kernel.exprs.len() || self.kernel.type_of(expr).kind == Kind::Int
    }

    /// Whether the prover cannot see through a node of the kernel, and so makes an unknown of each use of it.
    pub(crate) fn is_opaque(&self, node: &Expr) -> bool {
        let Expr::Apply(op, operands) = node else { return false };
        matches!(op, Op::Bitcast(..) | Op::Lanes(_) | Op::Vector)
            || operands.iter().any(|&it| matches!(self.kernel.type_of(it).kind, Kind::Float(_)))
    }

    /// Tells apart the opaque integers that are exact functions of `let`s and literals, and so have one value. Float
    /// arithmetic is not among them, since one use of it may be fused and another not.
    fn opaque_key(&self, expr: ExprId, op: Op, operands: &[ExprId]) -> Option<Uninterpreted> {
        let kernel = self.kernel;
        let is_integer = expr.index() < kernel.exprs.len() && matches!(kernel.type_of(expr), Type::INT | Type::BOOL);
        (is_integer && !op.is_collective() && self.is_opaque(&kernel[expr])).then_some(())?;
        let operand = |&operand: &ExprId| match kernel[operand] {
            Expr::Name(symbol) => (!kernel[symbol].mutable).then_some(Err(symbol)),
            _ => kernel.literal(operand).map(|bits| Ok((bits, kernel.type_of(operand).kind))),
        };
        Some((op, operands.iter().map(operand).collect::<Option<_>>()?))
    }

    /// Says that a new expression has a known value.
    pub(crate) fn set_term(&mut self, expr: ExprId, term: Term) {
        if self.terms.len() <= expr.index() {
            self.terms.resize(self.builder.exprs.len(), None);
        }
        self.terms[expr.index()] = Some(term);
    }

    /// The values that `expr` can have whatever the facts are.
    pub fn range(&mut self, expr: ExprId) -> Interval {
        let term = self.term(expr);
        self.prover.terms.range(term)
    }

    /// The value of a `let`, a parameter or a loop counter of the kernel.
    pub fn symbol_term(&self, symbol: SymbolId) -> Term {
        self.symbols[symbol.index()]
    }

    pub fn builtin(&mut self, builtin: Builtin, axis: Axis) -> Term {
        match builtin {
            Builtin::Thread => self.thread[axis as usize],
            Builtin::Block => self.block[axis as usize],
            Builtin::GridDim => self.grid[axis as usize],
            Builtin::BlockDim => self.prover.terms.constant(self.kernel.header().block_dim()[axis as usize].into()),
        }
    }

    /// Any value that loading a `scalar` can give.
    pub(super) fn any_of(&mut self, scalar: Scalar) -> Term {
        if scalar.is_float() { Term::ZERO } else { self.prover.terms.unknown(Interval::of(scalar), 0) }
    }

    /// Another lane's or another thread's value. Only what holds without facts carries over.
    fn any_like(&mut self, samples: &[Term]) -> Term {
        let terms = &mut self.prover.terms;
        let known = samples.iter().map(|&sample| (terms.range(sample), terms.known(sample).zeros));
        let (range, zeros) = known.reduce(|a, b| (a.0.hull(b.0), a.1.min(b.1))).unwrap_or((Interval::I64, 0));
        terms.unknown(range, zeros)
    }

    fn access(&mut self, expr: ExprId, access: Access, place: PlaceId) -> Term {
        for operand in self.builder.operands(expr) {
            self.term(operand);
        }
        if let Access::Aligned(bytes) | Access::Misalignment(bytes) = access {
            let (address, element) =
                (address::of(self, place, bytes), self.builder[self.builder[place].buffer].element);
            let terms = &mut self.prover.terms;
            let excess = terms.with_constant(Binary::Rem, address, i64::from(bytes) * 2);
            return match access {
                Access::Aligned(_) => terms.compare(Compare::Eq, excess, Term::ZERO),
                _ => terms.with_constant(Binary::Div, excess, (element.bits() / 4).into()),
            };
        }
        self.site(place, if access == Access::Load { Usage::Load } else { Usage::Atomic });
        // Another thread may write at any time, so each load is an unknown of its own.
        let value = self.any_of(self.builder.lane_type(&self.builder[place]));
        if value != Term::ZERO {
            self.origins.insert(value, Origin::Load(place));
        }
        value
    }

    /// The term of `expr`, which is evaluated only where `condition` is `case`.
    fn lazily(&mut self, condition: Term, case: bool, expr: ExprId) -> Term {
        let outer = (self.here, std::mem::replace(&mut self.is_in_arm, true));
        if expr.index() < self.contexts.len() {
            self.here = if case {
                self.prover.assume(self.here, condition)
            } else {
                self.prover.assume_not(self.here, condition)
            };
        }
        let term = self.term(expr);
        (self.here, self.is_in_arm) = outer;
        term
    }

    pub(crate) fn exact(&mut self, expr: ExprId) -> Term {
        // The emitter may still ask for the wrapped value of a part.
        let wrapped = self.term(expr);
        let Some((op, a, b)) = self.builder.ring_node(expr) else { return wrapped };
        let (a, b) = deep(|| (self.exact(a), self.exact(b)));
        self.prover.terms.exact(op, a, b)
    }

    fn apply(&mut self, op: Op, operands: &[ExprId]) -> Term {
        let mut values = SmallVec::<[Term; 4]>::new();
        for (at, &operand) in operands.iter().enumerate() {
            values.push(match values.first() {
                Some(&condition) if op.is_lazy() => self.lazily(condition, at == 1 && op != Op::Or, operand),
                _ if op == Op::Exact => self.exact(operand),
                _ => self.term(operand),
            });
        }
        let kind = match operands.last() {
            Some(&last) if last.index() < self.kernel.exprs.len() => self.kernel.type_of(last).kind,
            _ if op == Op::Not => Kind::Bool,
            _ => Kind::Int,
        };
        let terms = &mut self.prover.terms;
        match (op, kind, &values[..]) {
            (Op::Bitcast(_, to), ..) | (Op::Cast(to), Kind::Float(_), _) => self.any_of(to),
            (Op::Compare(_), Kind::Float(_), _) => terms.unknown(Interval::BOOL, 0),
            (_, Kind::Float(_), _) | (Op::Trap, ..) => Term::ZERO,
            (Op::Cast(to), _, &[a]) => {
                if to.is_float() {
                    Term::ZERO
                } else {
                    terms.cast(to, a)
                }
            }
            (Op::And, _, &[a, b]) | (Op::Binary(Binary::BitAnd), Kind::Bool, &[a, b]) => terms.and(a, b),
            (Op::Or, _, &[a, b]) | (Op::Binary(Binary::BitOr), Kind::Bool, &[a, b]) => terms.or(a, b),
            (Op::Binary(_), Kind::Bool, &[a, b]) => terms.compare(Compare::Ne, a, b),
            (Op::Binary(op), _, &[a, b]) => terms.binary(op, a, b),
            (Op::Compare(op), _, &[a, b]) => terms.compare(op, a, b),
            (Op::Not, Kind::Bool, &[a]) => terms.not(a),
            (Op::Not | Op::Neg | Op::Abs, _, &[a]) => {
                let negated = terms.binary(Binary::Sub, Term::ZERO, a);
                // The least integer is its own negation, and so its own absolute value.
                let least = if terms.range(a).lo == Interval::I64.lo { i64::MIN } else { 0 };
                match op {
                    Op::Not => terms.with_constant(Binary::Sub, negated, 1),
                    Op::Neg => negated,
                    _ => {
                        let larger = terms.binary(Binary::Max, a, negated);
                        terms.with_constant(Binary::Max, larger, least)
                    }
                }
            }
            (Op::Cond | Op::Select, _, &[condition, a, b]) => terms.choice(condition, a, b),
            (Op::Exact, _, &[a]) if terms.range(a).is_within(Interval::I64) => a,
            (Op::Exact, _, &[a]) => {
                [(Binary::Min, i64::MAX), (Binary::Max, i64::MIN)].into_iter().fold(a, |value, (op, end)| {
                    let end = terms.constant(end);
                    terms.exact(op, value, end)
                })
            }
            (Op::Ballot, ..) => self.any_of(Scalar::U32),
            (Op::Lanes(_) | Op::Shuffle, _, &[a, _]) => self.any_like(&[a]),
            (Op::Vector, _, lanes) => self.any_like(lanes),
            _ => terms.unknown(Interval::I64, 0),
        }
    }
}
