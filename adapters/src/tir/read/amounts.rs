//! Spells the index or the size of a bound in TIR, from the expressions that it was derived from.

use rustc_hash::FxHashMap;

use crate::host::{Interval, Node, Program, Value};
use crate::ir::{Binary, Op, deep};
use crate::tir::dtype::DType;
use crate::tir::tree::{Expr, ExprKind};

/// The expressions of the function that bounds are made of, by label.
#[derive(Default)]
pub struct Amounts {
    /// Each says whether it has its value only once it is widened, as it might wrap.
    exprs: Vec<(Expr, bool)>,
    labels: FxHashMap<(Expr, bool), usize>,
    /// Whether nothing will lower a floor division any more.
    pub is_lowered: bool,
}

/// The lane for which an amount is spelled.
#[derive(Clone)]
pub struct Position {
    /// For each vectorized loop: its lane in the model, its variable, and what that is here.
    pub loops: Vec<(Value, Expr, Expr)>,
    /// Within the vector or the run that the access is.
    pub lane: Expr,
}

impl Position {
    pub fn first(&self) -> Self {
        let zero = |(lane, var, _): &(Value, Expr, Expr)| (*lane, var.clone(), Expr::constant(var.dtype, 0));
        Self { loops: self.loops.iter().map(zero).collect(), lane: Expr::constant(DType::I32, 0) }
    }
}

impl Amounts {
    /// `value`, as one that is spelled `expr`.
    pub fn of(&mut self, p: &mut Program, expr: &Expr, value: Value, is_widened: bool) -> Value {
        if p.as_constant(value).is_some() {
            return p.as_integer(value);
        }
        let label = *self.labels.entry((expr.clone(), is_widened)).or_insert_with_key(|key| {
            self.exprs.push(key.clone());
            self.exprs.len() - 1
        });
        p.expression(label, value)
    }

    /// Whether every step of it fits in 32 bits.
    pub fn is_narrow(&self, p: &Program, value: Value) -> bool {
        p.range(value).is_within(Interval::of_width(32))
            && match p.node(value) {
                &Node::Expression { label, .. } => !self.exprs[label].1,
                &Node::FirstLane { of, .. } | &Node::Partial { value: of, .. } => self.is_narrow(p, of),
                Node::Apply(_, parts) => parts.iter().all(|&part| deep(|| self.is_narrow(p, part))),
                _ => true,
            }
    }

    /// In the integer type `dtype`, unless it is a truth value.
    pub fn spell(&self, p: &Program, value: Value, at: &Position, dtype: DType) -> Expr {
        match *p.node(value) {
            Node::Int(number) => Expr::constant(DType::I64, number).cast(dtype),
            Node::Bool(holds) => Expr::constant(DType::BOOL, holds.into()),
            Node::Lane { .. } => at.loops.iter().find(|own| own.0 == value).map_or(&at.lane, |own| &own.2).cast(dtype),
            Node::FirstLane { of, .. } => self.spell(p, of, &at.first(), dtype),
            Node::Partial { value, .. } => self.spell(p, value, at, dtype),
            Node::Expression { label, .. } => {
                let (expr, is_widened) = &self.exprs[label];
                let rounds = at.loops.iter().map(|(_, var, round)| (var.clone(), round.clone())).collect();
                let here = expr.lane(at.lane.as_int().unwrap_or(0) as u32).substitute(&rounds);
                if *is_widened && dtype == DType::I64 { here.widened(false).cast(dtype) } else { here.cast(dtype) }
            }
            Node::Apply(op, ref parts) => {
                let parts = Vec::from_iter(parts.iter().map(|&part| deep(|| self.spell(p, part, at, dtype))));
                let part = |position: usize| parts[position].clone();
                match op {
                    // Only a size is divided, which is not negative.
                    Op::Binary(Binary::Div) if self.is_lowered => part(0).binary(Binary::TruncDiv, part(1)),
                    Op::Binary(op) => part(0).binary(op, part(1)),
                    Op::Compare(op) => part(0).compare(op, part(1)),
                    Op::And => part(0).and(part(1)),
                    Op::Or => part(0).or(part(1)),
                    Op::Not => Expr::of(DType::BOOL, ExprKind::Not, parts),
                    Op::Select => part(0).select(part(1), part(2)),
                    _ => unreachable!("a view derives no bound with {op:?}"),
                }
            }
            Node::Leaf { .. } => unreachable!("each leaf of a bound is within an expression"),
        }
    }
}
