//! The IR's operators on values, folded where ranges decide them.

use smallvec::SmallVec;
use tileguard_ir::*;

use super::program::Program;
use super::values::{Node, Provenance, Value, Values};
use crate::prover::{Interval, Term};

impl Program {
    /// Whether an integer is not 0. A truth value stays as it is.
    pub fn as_truth(&mut self, value: Value) -> Value {
        if self.entry(value).is_bool {
            return value;
        }
        let zero = self.int(0);
        self.compare(Compare::Ne, value, zero)
    }

    /// A truth value as 0 or 1. An integer stays as it is.
    pub fn as_integer(&mut self, value: Value) -> Value {
        if !self.entry(value).is_bool {
            return value;
        }
        let (one, zero) = (self.int(1), self.int(0));
        self.select(value, one, zero)
    }

    /// Its operands have the kinds that `op` takes.
    pub(super) fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
        let constants: SmallVec<[Option<i64>; 4]> = operands.iter().map(|&it| self.as_constant(it)).collect();
        let is_bool = match op {
            Op::Select => self.entry(operands[1]).is_bool,
            _ => matches!(op, Op::Compare(_) | Op::And | Op::Or | Op::Not),
        };
        match (op, &constants[..]) {
            (Op::Cast(to), _) if self.range(operands[0]).is_within(Interval::of(to)) => return operands[0],
            (Op::Binary(Binary::Rem), &[_, Some(size @ 1..)])
                if self.range(operands[0]).is_within(Interval::new(0, i128::from(size) - 1)) =>
            {
                return operands[0];
            }
            (Op::Select, &[Some(condition), ..]) => return operands[if condition == 0 { 2 } else { 1 }],
            (Op::Binary(Binary::Add | Binary::Sub) | Op::Or, [_, Some(0)])
            | (Op::Binary(Binary::Mul | Binary::Div | Binary::TruncDiv) | Op::And, [_, Some(1)])
            | (Op::Binary(Binary::Mul) | Op::And, [Some(0), _])
            | (Op::Or, [Some(1), _]) => return operands[0],
            (Op::Binary(Binary::Add) | Op::Or, [Some(0), _])
            | (Op::Binary(Binary::Mul) | Op::And, [Some(1), _] | [_, Some(0)])
            | (Op::Or, [_, Some(1)]) => return operands[1],
            _ => {}
        }
        let term = self.range_term(op, operands);
        let is_defined = !operands.iter().any(|&operand| self.may_be_undefined(operand));
        if let Some(only) = self.ranges.range(term).as_point().filter(|_| is_defined) {
            return if is_bool { self.truth(only != 0) } else { self.int(only as i64) };
        }
        self.once_in_scope(Node::Apply(op, Values::from_slice(operands)), |this, node| {
            let operands: Exprs = operands.iter().map(|&operand| this.entry(operand).expr).collect();
            let expr = this.builder.apply(op, &operands);
            this.bind_term(node, expr, is_bool, term, Provenance::NONE)
        })
    }

    fn range_term(&mut self, op: Op, operands: &[Value]) -> Term {
        let [a, b, c] = [0, 1, 2].map(|at| operands.get(at).map_or(Term::ZERO, |&it| self.entry(it).term));
        match op {
            Op::Binary(op) => self.ranges.binary(op, a, b),
            Op::Compare(op) => self.ranges.compare(op, a, b),
            Op::Cast(to) => self.ranges.cast(to, a),
            Op::And => self.ranges.and(a, b),
            Op::Or => self.ranges.or(a, b),
            Op::Not => self.ranges.not(a),
            _ => self.ranges.choice(a, b, c),
        }
    }

    /// `a op b` with the meaning that the IR gives it.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let operands = [a, b].map(|operand| self.as_integer(operand));
        self.apply(Op::Binary(op), &operands)
    }

    /// Whether `a op b` wraps, for `+`, `-` or `*`.
    pub fn overflows(&mut self, op: Binary, a: Value, b: Value) -> Value {
        let [a, b] = [a, b].map(|operand| self.as_integer(operand));
        let exact = self.ranges.exact(op, self.entry(a).term, self.entry(b).term);
        if self.ranges.range(exact).is_within(Interval::I64) {
            return self.truth(false);
        }
        let (node, operands) = (self.new_leaf(&[a, b]), [a, b].map(|operand| self.entry(operand).expr));
        let wrapped = self.builder.apply(Op::Binary(op), &operands);
        let clamped = self.builder.apply(Op::Exact, &[wrapped]);
        let differs = self.builder.compare(Compare::Ne, wrapped, clamped);
        self.bind(node, differs, true, Interval::BOOL, Provenance::NONE)
    }

    /// `a op value`
    pub fn binary_int(&mut self, op: Binary, a: Value, value: i64) -> Value {
        let value = self.int(value);
        self.binary(op, a, value)
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::Add, a, b)
    }

    /// `start + count * stride`
    pub fn advance(&mut self, start: Value, count: Value, stride: Value) -> Value {
        let distance = self.binary(Binary::Mul, count, stride);
        self.add(start, distance)
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        let operands = [a, b].map(|operand| self.as_integer(operand));
        self.apply(Op::Compare(op), &operands)
    }

    /// `a op value`
    pub fn compare_int(&mut self, op: Compare, a: Value, value: i64) -> Value {
        let value = self.int(value);
        self.compare(op, a, value)
    }

    pub fn cast(&mut self, to: Scalar, value: Value) -> Value {
        let value = self.as_integer(value);
        if to == Scalar::I64 { value } else { self.apply(Op::Cast(to), &[value]) }
    }

    pub fn and(&mut self, a: Value, b: Value) -> Value {
        let operands = [a, b].map(|operand| self.as_truth(operand));
        self.apply(Op::And, &operands)
    }

    pub fn or(&mut self, a: Value, b: Value) -> Value {
        let operands = [a, b].map(|operand| self.as_truth(operand));
        self.apply(Op::Or, &operands)
    }

    pub fn not(&mut self, value: Value) -> Value {
        let value = self.as_truth(value);
        self.apply(Op::Not, &[value])
    }

    pub fn all(&mut self, tests: impl IntoIterator<Item = Value>) -> Value {
        let always = self.truth(true);
        tests.into_iter().fold(always, |all, test| self.and(all, test))
    }

    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        let condition = self.as_truth(condition);
        let is_mixed = self.entry(a).is_bool != self.entry(b).is_bool;
        let [a, b] = [a, b].map(|arm| if is_mixed { self.as_integer(arm) } else { arm });
        if a == b { a } else { self.apply(Op::Select, &[condition, a, b]) }
    }
}
