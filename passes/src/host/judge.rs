//! Asks the prover about the bounds of a model.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tileguard_ir::*;

use crate::access::analyze;
use crate::analysis::{Analysis, Origin};
use crate::model::{At, Bound, Check, Node, Operation, Program, Role, Test, Value};
use crate::plan::Effort;
use crate::prover::{Budget, Context, Term};

pub(super) struct Judge<'a> {
    pub program: &'a Program,
    pub analysis: Analysis<'a>,
}

impl<'a> Judge<'a> {
    pub fn new(program: &'a Program, model: &'a Kernel) -> Self {
        let mut this = Self { program, analysis: analyze(model) };
        for &(id, count) in &program.positions {
            let (id, count) = (this.term(id), this.term(count));
            this.analysis.origins.insert(id, Origin::Position(count));
        }
        for sizes in &program.storages {
            let sizes = sizes.iter().map(|&size| this.term(size)).collect_vec();
            let terms = &mut this.analysis.prover.terms;
            let count =
                sizes.into_iter().reduce(|count, size| terms.exact(Binary::Mul, count, size)).unwrap_or(Term::ONE);
            let is_small = terms.compare_constant(Compare::Lt, count, limits::BUFFER_BYTES as i64);
            this.analysis.prover.assume_size_limit(is_small);
        }
        this
    }

    pub fn term(&mut self, value: Value) -> Term {
        self.analysis.term(self.program.entry(value).expr)
    }

    /// The facts where a value is bound.
    pub fn context_of(&self, value: Value) -> Context {
        self.program.entry(value).definition.map(|definition| self.analysis.context_at(definition)).unwrap_or_default()
    }

    pub fn is_proved(&mut self, at: usize) -> bool {
        (0..self.operation(at).operands.len()).all(|operand| self.open(at, operand, Effort::Search).is_empty())
    }

    pub fn operation(&self, at: usize) -> &'a Operation {
        self.program.operation_at(at)
    }

    pub fn bound(&self, at: usize, check: Check) -> Bound {
        self.operation(at).operands[check.operand].bounds[check.bound]
    }

    /// The facts in a lane that an operand's mask leaves on.
    pub fn masked(&mut self, at: usize, operand: usize) -> Context {
        let context = self.analysis.checks[self.program.operations[at].labels[operand] as usize].context;
        let active = self.operation(at).operands[operand].active.map_or(Term::TRUE, |active| self.term(active));
        self.analysis.prover.assume(context, active)
    }

    /// Every check of an operand, in the order in which they may rely on each other.
    pub fn checks(&self, at: usize, operand: usize) -> Vec<Check> {
        let bounds = self.operation(at).operands[operand].bounds.iter().enumerate();
        let of_bound = |(position, bound): (usize, &Bound)| {
            let tests = match bound.role {
                Role::Aligned { .. } => vec![Test::Multiple(self.program.as_constant(bound.size).unwrap_or(1) as u32)],
                _ => vec![Test::Lower, Test::Upper],
            };
            let varies = self.program.varies(bound.index) || self.program.varies(bound.size);
            let at = if varies { At::Each } else { At::Corner(0) };
            tests.into_iter().map(move |test| Check { operand, bound: position, test, at })
        };
        bounds.flat_map(of_bound).collect()
    }

    /// The state of the switch that can stand for a check.
    pub fn clamp(&self, at: usize, check: Check) -> Option<bool> {
        match (self.bound(at, check).role, check.test) {
            (Role::Clamp { is_on }, Test::Upper) => Some(is_on),
            _ => None,
        }
    }

    pub fn goal(&mut self, at: usize, check: Check) -> Term {
        let bound = self.bound(at, check);
        let (index, size) = (self.term(bound.index), self.term(bound.size));
        let terms = &mut self.analysis.prover.terms;
        let goal = match check.test {
            Test::Lower => terms.compare(Compare::Ge, index, Term::ZERO),
            Test::Upper => terms.compare(Compare::Lt, index, size),
            Test::Multiple(bytes) => terms.is_multiple(index, bytes.into()),
        };
        let At::Corner(corner) = check.at else { return goal };
        if !self.program.varies(bound.index) && !self.program.varies(bound.size) {
            return goal;
        }
        let mut ends = FxHashMap::default();
        for (position, &lane) in self.operation(at).lanes.iter().enumerate() {
            if let Node::Lane { last } = *self.program.node(lane) {
                ends.insert(self.term(lane), if corner >> position & 1 == 1 { self.term(last) } else { Term::ZERO });
            }
        }
        self.analysis.prover.terms.substitute(goal, &mut ends)
    }

    pub fn assume(&mut self, at: usize, context: Context, checks: &[Check]) -> Context {
        checks.iter().fold(context, |context, &check| {
            let goal = self.goal(at, check);
            self.analysis.prover.assume(context, goal)
        })
    }

    pub fn proves(&mut self, at: usize, context: Context, check: Check, effort: Effort) -> bool {
        let goal = self.goal(at, check);
        effort.proves(&mut self.analysis.prover, context, goal)
    }

    /// Those of `checks` that do not follow from the facts and from the ones before them.
    pub fn unproved(&mut self, at: usize, mut context: Context, mut checks: Vec<Check>, effort: Effort) -> Vec<Check> {
        checks.retain(|&check| {
            let is_proved = self.proves(at, context, check, effort);
            context = self.assume(at, context, &[check]);
            !is_proved
        });
        checks
    }

    /// The facts in a lane that touches memory.
    pub fn live(&mut self, at: usize, operand: usize) -> Context {
        let mut clamped = self.checks(at, operand);
        clamped.retain(|&check| self.clamp(at, check) == Some(true));
        let masked = self.masked(at, operand);
        self.assume(at, masked, &clamped)
    }

    /// Whether its alternative bounds show that an operand is inside.
    pub fn holds_otherwise(&mut self, at: usize, operand: usize) -> bool {
        let Some(bounds) = &self.operation(at).operands[operand].alternative else { return false };
        let mut context = self.masked(at, operand);
        bounds.iter().all(|bound| {
            let (index, size, prover) = (self.term(bound.index), self.term(bound.size), &mut self.analysis.prover);
            let goals =
                [prover.terms.compare(Compare::Ge, index, Term::ZERO), prover.terms.compare(Compare::Lt, index, size)];
            goals.into_iter().all(|goal| {
                let is_proved = prover.proves(context, goal, Budget::FULL);
                context = prover.assume(context, goal);
                is_proved
            })
        })
    }

    /// The checks of an operand that are not proved.
    pub fn open(&mut self, at: usize, operand: usize, effort: Effort) -> Vec<Check> {
        let context = self.live(at, operand);
        if self.holds_otherwise(at, operand) {
            let mut layout = self.checks(at, operand);
            layout.retain(|&check| matches!(self.bound(at, check).role, Role::Layout | Role::Aligned { .. }));
            return self.unproved(at, context, layout, effort);
        }
        let mut open = self.unproved(at, context, self.checks(at, operand), effort);
        for check in self.checks(at, operand) {
            let start = Check { at: At::Corner(0), ..check };
            open.extend((self.clamp(at, check) == Some(true) && !self.is_in_reach(at, start)).then_some(start));
        }
        open
    }

    /// A switch may count the room that is left in 32 bits, and then fails for a start far past the end.
    pub fn is_in_reach(&mut self, at: usize, start: Check) -> bool {
        let (context, is_before_end) = (self.masked(at, start.operand), self.goal(at, start));
        let (Bound { index, size, .. }, prover) = (self.bound(at, start), &self.analysis.prover);
        prover.is_evident(context, is_before_end) || {
            let (index, size) = (self.term(index), self.term(size));
            let terms = &mut self.analysis.prover.terms;
            let excess = terms.exact(Binary::Sub, index, size);
            let is_near = terms.compare_constant(Compare::Le, excess, i32::MAX.into());
            let is_ahead = terms.compare(Compare::Ge, index, Term::ZERO);
            let goal = terms.and(is_ahead, is_near);
            [goal, is_before_end].into_iter().any(|goal| self.analysis.prover.proves(context, goal, Budget::FULL))
        }
    }
}
