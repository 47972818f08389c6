//! Asks the prover about the bounds of a [`Program`].

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tileguard_ir::*;

use super::witness::Counterexample;
use super::{At, Bound, Check, Decision, Interval, Node, Operation, Program, Role, Test, Value};
use crate::analysis::Analysis;
use crate::prover::{Budget, Context, Term};

/// How plans are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Leaves out each check that can be proved.
    Search,
    /// Spells out every check of an operation that is not proved, so that the result is proved with no search.
    Cautious,
}

/// What is known of one operand.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    /// The checks that are not proved.
    pub open: Vec<Check>,
    pub counterexample: Option<Counterexample>,
    /// The labels of the [partial operations](Program::defined_if) that it rests on, and that may be undefined.
    pub undefined: Vec<usize>,
}

impl Finding {
    /// What to say of one that has [`Self::undefined`] operations.
    pub const UNDEFINED: &str = "it rests on a division by 0, a shift too far or an overflow that may happen";

    pub fn is_proved(&self) -> bool {
        self.open.is_empty() && self.undefined.is_empty()
    }
}

pub(super) struct Judge<'a> {
    pub program: &'a Program,
    pub a: Analysis<'a>,
    /// By value, for those that have a name in the model.
    terms: Vec<Option<Term>>,
    /// By value: the expression of its `let`. Empty unless there are partial operations.
    definitions: FxHashMap<Value, ExprId>,
    /// By the tag of an operand: the facts there, whichever lanes are active.
    contexts: FxHashMap<u32, Context>,
}

impl Program {
    /// For each operation, what is known of each of its operands. With `explains`, it looks for counterexamples.
    pub fn findings(&mut self, explains: bool) -> Result<Vec<Vec<Finding>>> {
        let kernel = self.model()?;
        let mut judge = Judge::new(self, &kernel, self.choice_ranges());
        let mut findings = Vec::new();
        for (at, (operation, undefined)) in self.operations().zip(judge.undefined_under()?).enumerate() {
            let finding = |operand| Finding {
                open: judge.open(at, operand, Effort::Search),
                counterexample: None,
                undefined: undefined.clone(),
            };
            findings.push((0..operation.operands.len()).map(finding).collect_vec());
        }
        if explains {
            judge.add_counterexamples(&mut findings);
        }
        Ok(findings)
    }

    /// For each operation, what it becomes.
    pub fn decisions(&mut self, effort: Effort) -> Result<Vec<Decision>> {
        let kernel = self.model()?;
        let mut judge = Judge::new(self, &kernel, self.choice_ranges());
        let undefined = judge.undefined_under()?.into_iter().enumerate();
        let decide = |(at, labels): (_, Vec<_>)| {
            if labels.is_empty() { judge.decide(at, effort) } else { Decision::Define(labels) }
        };
        Ok(undefined.map(decide).collect())
    }
}

impl<'a> Judge<'a> {
    pub fn new(program: &'a Program, kernel: &'a Kernel, ranges: Vec<Interval>) -> Self {
        let a = Analysis::with_ranges(kernel, ranges);
        let mut terms = vec![None; program.entries.len()];
        for (symbol, _) in kernel.symbols.iter() {
            terms[kernel.symbols.span(symbol).range()].fill(Some(a.symbol_term(symbol)));
        }
        let (mut contexts, mut definitions) = (FxHashMap::default(), FxHashMap::default());
        each_stmt(kernel.body(), |stmt| match (&stmt.kind, stmt.span.end) {
            (&StmtKind::If(live, ..), tag @ 1..) => _ = contexts.insert(tag, a.context_at(live)),
            (&StmtKind::Let(symbol, definition), _) if !program.requirements.is_empty() => {
                definitions.extend(kernel.symbols.span(symbol).range().map(|at| (Value(at as u32), definition)));
            }
            _ => {}
        });
        let mut this = Self { program, a, terms, definitions, contexts };
        for sizes in &program.storages {
            let sizes = sizes.iter().map(|&size| this.term(size)).collect_vec();
            let terms = &mut this.a.prover.terms;
            let count =
                sizes.into_iter().reduce(|count, size| terms.exact(Binary::Mul, count, size)).unwrap_or(Term::ONE);
            let is_small = terms.compare_constant(Compare::Lt, count, limits::BUFFER_BYTES as i64);
            this.a.prover.assume_size_limit(is_small);
        }
        this
    }

    pub fn term(&mut self, value: Value) -> Term {
        let literal = || self.a.prover.terms.constant(self.program.as_constant(value).unwrap_or(0));
        self.terms[value.0 as usize].unwrap_or_else(literal)
    }

    /// The facts where a value is bound.
    pub fn context_of(&self, value: Value) -> Context {
        self.a.context_at(self.definitions[&value])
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
        let context = self.contexts[&((2 * at + operand + 1) as u32)];
        let active = self.operation(at).operands[operand].active.map_or(Term::TRUE, |active| self.term(active));
        self.a.prover.assume(context, active)
    }

    /// Every check of an operand, in the order in which they may rely on each other.
    pub fn checks(&self, at: usize, operand: usize) -> Vec<Check> {
        let bounds = self.operation(at).operands[operand].bounds.iter().enumerate();
        let of_bound = |(position, bound): (usize, &Bound)| {
            let tests = match bound.role {
                Role::Aligned => vec![Test::Multiple(self.program.as_constant(bound.size).unwrap_or(1) as u32)],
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
        let terms = &mut self.a.prover.terms;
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
        self.a.prover.terms.substitute(goal, &mut ends)
    }

    pub fn assume(&mut self, at: usize, context: Context, checks: &[Check]) -> Context {
        checks.iter().fold(context, |context, &check| {
            let goal = self.goal(at, check);
            self.a.prover.assume(context, goal)
        })
    }

    pub fn proves(&mut self, at: usize, context: Context, check: Check, effort: Effort) -> bool {
        let goal = self.goal(at, check);
        match effort {
            Effort::Search => self.a.prover.proves(context, goal, Budget::FULL),
            Effort::Cautious => self.a.prover.is_evident(context, goal),
        }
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

    pub fn open(&mut self, at: usize, operand: usize, effort: Effort) -> Vec<Check> {
        let context = self.live(at, operand);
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
        let (Bound { index, size, .. }, prover) = (self.bound(at, start), &self.a.prover);
        prover.is_evident(context, is_before_end) || {
            let (index, size) = (self.term(index), self.term(size));
            let terms = &mut self.a.prover.terms;
            let excess = terms.exact(Binary::Sub, index, size);
            let is_near = terms.compare_constant(Compare::Le, excess, i32::MAX.into());
            let is_ahead = terms.compare(Compare::Ge, index, Term::ZERO);
            let goal = terms.and(is_ahead, is_near);
            [goal, is_before_end].into_iter().any(|goal| self.a.prover.proves(context, goal, Budget::FULL))
        }
    }
}
