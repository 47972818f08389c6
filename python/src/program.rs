//! [`host::Program`] for an adapter that is written in Python. A value is its number.

use std::cell::{RefCell, RefMut};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tileguard::host::{self, Action, At, Cell, Check, Decision, Effort, Finding, Form, Role, Test, Value, Variable};
use tileguard::ir::{Binary, Compare};
use tileguard::prover::Interval;

use crate::tir;

/// An operand, a bound, the test (-1 for the lower end, 0 for the upper, or a multiple), and a corner or none for each lane.
pub type CheckTuple = (usize, usize, i64, Option<u32>);
/// The checks, the action's name, its checks and the size of its pieces.
type RungTuple = (Vec<CheckTuple>, &'static str, Vec<CheckTuple>, u32);
/// The guard and the rungs. An operation that is not proved and cannot be rewritten has no rung.
type PlanTuple = (Vec<CheckTuple>, Vec<RungTuple>);
/// The open checks, a counterexample (its inputs, its bound, and that bound's index and size), and whether it rests on an
/// operation that may be undefined.
pub type FindingTuple = (Vec<CheckTuple>, Option<(Vec<(String, i64)>, usize, i64, i64)>, bool);
/// Which lanes are active, and the role, the index and the size of each bound.
type OperandTuple = (Option<u32>, Vec<(String, u32, u32)>);

pub fn failure(error: tileguard::ir::Error) -> PyErr {
    crate::Error::new_err(error.to_string())
}

fn checks(checks: &[Check]) -> Vec<CheckTuple> {
    let tuple = |&Check { operand, bound, test, at }: &Check| {
        let test = match test {
            Test::Lower => -1,
            Test::Upper => 0,
            Test::Multiple(size) => size.into(),
        };
        (operand, bound, test, if let At::Corner(corner) = at { Some(corner) } else { None })
    };
    checks.iter().map(tuple).collect()
}

pub fn finding(Finding { open, counterexample, undefined }: Finding) -> FindingTuple {
    (checks(&open), counterexample.map(|it| (it.inputs, it.bound, it.index, it.size)), !undefined.is_empty())
}

fn values(numbers: Vec<u32>) -> Vec<Value> {
    numbers.into_iter().map(Value).collect()
}

#[pyclass(frozen, unsendable, module = "tileguard._native")]
#[derive(Default)]
pub struct Program {
    // Reading an expression calls back into Python, which calls these methods, so each borrow is brief.
    program: RefCell<host::Program>,
    pub tir: RefCell<tir::Memory>,
}

impl Program {
    pub fn p(&self) -> RefMut<'_, host::Program> {
        self.program.borrow_mut()
    }
}

#[pymethods]
impl Program {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Translates an expression of TIR, and hands `reader` each node that is no arithmetic or may be undefined.
    fn term(&self, expr: &Bound<PyAny>, reader: &Bound<PyAny>, is_strict: bool) -> PyResult<tir::Term> {
        Ok(tir::read(self, expr, reader, tir::Overflow { is_strict, wraps: false })?.term)
    }

    fn put(&self, memory: usize, value: u32) {
        self.p().put(Cell::Memory(memory), Value(value));
    }

    fn take(&self, memory: usize, value: u32) {
        self.p().take(Cell::Memory(memory), Value(value));
    }

    fn defined_if(&self, label: usize, condition: u32, result: u32) -> u32 {
        self.p().defined_if(label, Value(condition), Value(result)).0
    }

    /// Gives a variable of TIR its value, or `None` if it is no integer.
    fn bind(&self, var: &Bound<PyAny>, value: Option<u32>) -> PyResult<()> {
        self.tir.borrow_mut().bind(var, value)
    }

    fn constant(&self, value: i64) -> u32 {
        self.p().int(value).0
    }

    fn range(&self, value: u32) -> (i128, i128) {
        let Interval { lo, hi } = self.p().range(Value(value));
        (lo, hi)
    }

    fn varies(&self, value: u32) -> bool {
        self.p().varies(Value(value))
    }

    fn input(&self, name: &str, least: i128, most: i128) -> u32 {
        self.p().input(name, Interval::new(least, most)).0
    }

    fn choice(&self, name: &str, least: i128, most: i128) -> u32 {
        self.p().choice(name, Interval::new(least, most)).0
    }

    fn opaque(&self, least: i128, most: i128, lanes: Vec<u32>) -> u32 {
        self.p().opaque(Interval::new(least, most), &values(lanes)).0
    }

    fn unchanging(&self, memory: u32, indices: Vec<u32>, least: i128, most: i128) -> u32 {
        self.p().unchanging(Value(memory), &values(indices), Interval::new(least, most)).0
    }

    fn lane(&self, count: u32) -> u32 {
        self.p().lanes(&[count])[0].0
    }

    fn in_lane(&self, value: u32, lane: u32, position: i64) -> u32 {
        let p = &mut *self.p();
        let position = p.int(position);
        p.in_lanes(Value(value), &[Value(lane)], &[position]).0
    }

    fn apply(&self, op: &str, a: u32, b: u32) -> PyResult<u32> {
        let (p, a, b) = (&mut *self.p(), Value(a), Value(b));
        let result = match op {
            "+" => p.add(a, b),
            "-" => p.binary(Binary::Sub, a, b),
            "*" => p.binary(Binary::Mul, a, b),
            "//" => p.binary(Binary::Div, a, b),
            "max" => p.binary(Binary::Max, a, b),
            "<" => p.compare(Compare::Lt, a, b),
            "==" => p.compare(Compare::Eq, a, b),
            "and" => p.and(a, b),
            "or" => p.or(a, b),
            _ => return Err(PyValueError::new_err(format!("there is no operator `{op}`"))),
        };
        Ok(result.0)
    }

    fn negate(&self, value: u32) -> u32 {
        self.p().not(Value(value)).0
    }

    fn select(&self, condition: u32, a: u32, b: u32) -> u32 {
        self.p().select(Value(condition), Value(a), Value(b)).0
    }

    fn assume(&self, fact: u32) {
        self.p().assume(Value(fact));
    }

    fn variable(&self, bits: u32, first: u32) -> u32 {
        self.p().variable(bits, Value(first), &[]).0
    }

    fn assign(&self, variable: u32, value: u32) {
        self.tir.borrow_mut().forget_terms();
        self.p().assign(Variable(variable), Value(value));
    }

    fn read(&self, variable: u32) -> u32 {
        self.p().read(Variable(variable)).0
    }

    fn open_if(&self, condition: u32) {
        self.p().open_if(Value(condition));
    }

    fn open_else(&self) {
        self.tir.borrow_mut().forget_terms();
        self.p().open_else();
    }

    fn open_for(&self, start: u32, end: u32, step: u32) -> u32 {
        self.tir.borrow_mut().forget_terms();
        self.p().open_for(Value(start), Value(end), Value(step)).0
    }

    fn open_lanes(&self, count: u32) -> u32 {
        self.p().open_lanes(Value(count)).0
    }

    fn open_repeat(&self) {
        self.tir.borrow_mut().forget_terms();
        self.p().open_repeat();
    }

    fn close(&self) {
        self.tir.borrow_mut().forget_terms();
        self.p().close();
    }

    /// A copy has `least`, the size of its smallest pieces.
    fn operation(
        &self,
        form: &str,
        lanes: Vec<u32>,
        operands: Vec<OperandTuple>,
        zero_fills: bool,
        least: u32,
    ) -> usize {
        let form = match form {
            "plain" => Form::Plain,
            "async" => Form::Async { zero_fills, least_bytes: least },
            _ => Form::Fixed,
        };
        let bound = |(role, index, size): (String, u32, u32)| {
            let role = match &role[..] {
                "inside" => Role::Inside,
                "aligned" => Role::Aligned,
                _ => Role::Layout,
            };
            host::Bound { role, index: Value(index), size: Value(size) }
        };
        let operand = |(active, bounds): OperandTuple| host::Operand {
            active: active.map(Value),
            bounds: bounds.into_iter().map(bound).collect(),
        };
        self.p().operation(host::Operation {
            form,
            lanes: values(lanes),
            operands: operands.into_iter().map(operand).collect(),
        })
    }

    fn findings(&self) -> PyResult<Vec<Vec<FindingTuple>>> {
        let findings = self.p().findings(true).map_err(failure)?;
        Ok(findings.into_iter().map(|operands| operands.into_iter().map(finding).collect()).collect())
    }

    /// `None` for an operation that is proved. Also the labels of the partial operations to make total first.
    fn plans(&self) -> PyResult<(Vec<Option<PlanTuple>>, Vec<usize>)> {
        let rung = |rung: &host::Rung| match &rung.action {
            Action::Whole => (checks(&rung.checks), "whole", Vec::new(), 0),
            Action::ZeroUnless(own) => (checks(&rung.checks), "zero_unless", checks(own), 0),
            Action::Pieces(size) => (checks(&rung.checks), "pieces", Vec::new(), *size),
            Action::Lanes(own) => (checks(&rung.checks), "lanes", checks(own), 0),
        };
        let plan = |decision| match decision {
            Decision::Keep => None,
            Decision::Rewrite(host::Plan { guard, rungs, .. }) => {
                Some((checks(&guard), rungs.iter().map(rung).collect()))
            }
            Decision::Unproved | Decision::Define(_) => Some(PlanTuple::default()),
        };
        let decisions = self.p().decisions(Effort::Search).map_err(failure)?;
        let undefined = decisions.iter().flat_map(Decision::undefined).copied().collect();
        Ok((decisions.into_iter().map(plan).collect(), undefined))
    }
}
