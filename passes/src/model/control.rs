//! Scopes, variables, facts and accesses. Each `open_` is ended by [`Program::close`].

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tileguard_ir::*;

use super::operation::{Bound, Operation, Role};
use super::program::{Described, Head, Program, Scope, Stored};
use super::values::{Cell, Node, Provenance, Value, Variable};
use crate::prover::Interval;

impl Program {
    fn open(&mut self, head: Head, deciders: &[Value]) {
        let outer = std::mem::take(&mut self.builder.body);
        self.scopes.push(Scope { head, outer, trail: self.trail.len(), path_provenance: self.path_provenance });
        self.deciders.extend(deciders);
        self.path_provenance =
            deciders.iter().map(|&it| self.entry(it).provenance).fold(self.path_provenance, Provenance::join);
    }

    fn forget_since(&mut self, trail: usize) {
        self.trail.drain(trail..).for_each(|node| _ = self.interned.remove(&node));
    }

    pub fn open_if(&mut self, condition: Value) {
        let condition = self.as_truth(condition);
        self.open(Head::If(self.entry(condition).expr), &[condition]);
    }

    /// Goes on to the other arm of the `if` that is open. One `close` ends both.
    pub fn open_else(&mut self) {
        let Some(scope @ &mut Scope { head: Head::If(condition), trail, .. }) = self.scopes.last_mut() else { return };
        scope.head = Head::Else(condition, std::mem::take(&mut self.builder.body));
        self.forget_since(trail);
    }

    /// Code that may not run.
    pub fn open_maybe(&mut self) {
        let runs = self.opaque(Interval::BOOL, &[]);
        self.open_if(runs);
    }

    /// Code that runs any number of times.
    pub fn open_repeat(&mut self) {
        let goes_on = self.truth(true);
        let goes_on = self.variable(1, goes_on, &[]);
        self.redraw(goes_on);
        let condition = self.builder.expr(Expr::Name(self.variables[goes_on.0 as usize].symbol));
        self.open(Head::While(condition), &[]);
        self.path_provenance = self.path_provenance.join(Provenance::OPAQUE);
        self.redraw(goes_on);
    }

    fn redraw(&mut self, flag: Variable) {
        let value = self.opaque(Interval::BOOL, &[]);
        self.assign(flag, value);
    }

    fn open_counted(&mut self, node: Node, bounds: [Value; 3]) -> Value {
        let bounds = bounds.map(|bound| self.as_integer(bound));
        let [start, end, step] = bounds.map(|bound| self.entry(bound).expr);
        let symbol = self.symbol(false, None);
        self.open(Head::For(Counter { symbol, start, end, step: Some(step) }), &bounds);
        let range = Interval::new(self.range(bounds[0]).lo, self.range(bounds[1]).hi - 1);
        let counter = self.named(node, symbol, range, self.path_provenance);
        self.entries[counter.0 as usize].may_be_undefined = bounds.iter().any(|&bound| self.may_be_undefined(bound));
        counter
    }

    /// A loop whose counter does not wrap. Gives the counter.
    pub fn open_for(&mut self, start: Value, end: Value, step: Value) -> Value {
        self.open_counted(self.new_leaf(&[]), [start, end, step])
    }

    /// A loop that adds its step in so many bits and compares with `<`. If the step is not positive or that sum wraps,
    /// the counter can be anything, for any number of rounds.
    pub fn open_wrapping_for(&mut self, bits: u32, [start, end, step]: [Value; 3]) -> Value {
        let range = Interval::of_width(bits);
        let [zero, one, most, endless] = [0, 1, range.hi as i64, i64::MAX].map(|number| self.int(number));
        // The sum after the last round is at most `end - 1 + step`.
        let stride = self.binary(Binary::Max, step, one);
        let overshoot = self.binary(Binary::Sub, stride, one);
        let last_end = self.binary(Binary::Sub, most, overshoot);
        let conditions = [self.compare(Compare::Ge, step, one), self.compare(Compare::Le, end, last_end)];
        let is_regular = self.all(conditions);
        if self.as_constant(is_regular) == Some(1) {
            return self.open_for(start, end, step);
        }
        self.premises.push(is_regular);
        let [start, end, step] =
            [(start, zero), (end, endless), (step, one)].map(|(own, other)| self.select(is_regular, own, other));
        let (counter, any) =
            (self.open_for(start, end, step), self.choose(self.new_leaf(&[]), None, range, Provenance::NONE));
        self.select(is_regular, counter, any)
    }

    /// A loop from 0 whose rounds the host does at once, as the lanes of one operation. Gives the lane.
    pub fn open_lanes(&mut self, count: Value) -> Value {
        let (zero, one, last) = (self.int(0), self.int(1), self.binary_int(Binary::Sub, count, 1));
        self.open_counted(Node::Lane { last }, [zero, count, one])
    }

    pub fn close(&mut self) {
        let Some(Scope { head, outer, trail, path_provenance, .. }) = self.scopes.pop() else { return };
        let body = std::mem::replace(&mut self.builder.body, outer);
        self.forget_since(trail);
        self.path_provenance = path_provenance;
        self.builder.push(match head {
            Head::If(condition) => StmtKind::If(condition, body, Block::new()),
            Head::Else(condition, then) => StmtKind::If(condition, then, body),
            Head::For(counter) => StmtKind::For(counter, body),
            Head::While(condition) => StmtKind::While(condition, body),
        });
    }

    /// The thread goes no further unless `fact` holds.
    pub fn assume(&mut self, fact: Value) {
        let fact = self.as_truth(fact);
        if self.as_constant(fact) != Some(1) {
            self.assumed_provenance =
                self.assumed_provenance.join(self.path_provenance).join(self.entry(fact).provenance);
            self.deciders.push(fact);
            self.builder.push(StmtKind::Assume(self.entry(fact).expr));
        }
    }

    /// Says that a buffer of these sizes, which are inputs or constants, exists, so that no position in it wraps.
    pub fn assume_storage(&mut self, sizes: &[Value]) {
        self.storages.push(sizes.into());
    }

    /// A variable that is only given values of so many bits. A vector names its `lanes`.
    pub fn variable(&mut self, bits: u32, first: Value, lanes: &[Value]) -> Variable {
        let first = if bits == 1 { self.as_truth(first) } else { self.as_integer(first) };
        let symbol = self.symbol(true, (2..=32).contains(&bits).then(|| Interval::of_width(32)));
        self.builder.push(StmtKind::Let(symbol, self.entry(first).expr));
        self.assigned_provenance = self.assigned_provenance.join(self.entry(first).provenance);
        self.variables.push(Stored { symbol, bits, lanes: lanes.into() });
        let variable = Variable(self.variables.len() as u32 - 1);
        self.put(Cell::Variable(variable), first);
        variable
    }

    pub fn assign(&mut self, variable: Variable, value: Value) {
        let Stored { symbol, bits, .. } = self.variables[variable.0 as usize];
        let value = if bits == 1 { self.as_truth(value) } else { self.as_integer(value) };
        self.assigned_provenance =
            self.assigned_provenance.join(self.path_provenance).join(self.entry(value).provenance);
        self.builder.push(StmtKind::Assign(symbol, self.entry(value).expr));
        self.put(Cell::Variable(variable), value);
    }

    /// What the variable holds now.
    pub fn read(&mut self, variable: Variable) -> Value {
        let Stored { symbol, bits, ref lanes } = self.variables[variable.0 as usize];
        let (node, name) = (self.new_leaf(lanes), self.builder.expr(Expr::Name(symbol)));
        let value = self.bind(node, name, bits == 1, Interval::of_width(bits), Provenance::VARIABLES);
        self.take(Cell::Variable(variable), value);
        value
    }

    /// Adds an access, and gives its position among the results.
    pub fn operation(&mut self, mut operation: Operation) -> usize {
        let (mut provenance, mut labels) = (self.path_provenance.join(self.assumed_provenance), Vec::new());
        for operand in &mut operation.operands {
            operand.active = operand.active.map(|active| self.as_truth(active));
            labels.push(self.check_count);
            for bounds in [&mut operand.bounds].into_iter().chain(&mut operand.alternative) {
                *bounds = self.in_order(std::mem::take(bounds));
                provenance = provenance.join(self.check(operand.active, bounds));
            }
        }
        self.operations.push(Described { operation, provenance, labels });
        self.operations.len() - 1
    }

    /// Each bound once, since a view often repeats one of its parent. Those that cannot be guarded come last, so that
    /// no other relies on them.
    fn in_order(&mut self, mut bounds: Vec<Bound>) -> Vec<Bound> {
        let mut seen = FxHashSet::default();
        bounds.retain_mut(|bound| {
            [bound.index, bound.size] = [bound.index, bound.size].map(|side| self.as_integer(side));
            matches!(bound.role, Role::Aligned { .. })
                || seen.insert((bound.index, bound.size))
                || bound.role != Role::Inside
        });
        bounds.sort_by_key(|bound| bound.role == Role::Unguardable);
        bounds
    }

    /// Adds the statement that stands for one operand.
    fn check(&mut self, active: Option<Value>, bounds: &[Bound]) -> Provenance {
        let (mut tests, mut pairs) = (Vec::from_iter(active), Vec::new());
        for bound in bounds {
            if bound.role == (Role::Clamp { is_on: true }) {
                tests.push(self.compare(Compare::Lt, bound.index, bound.size));
            }
            pairs.push(match bound.role {
                Role::Aligned { .. } => [self.binary(Binary::Rem, bound.index, bound.size), self.int(1)],
                _ => [bound.index, bound.size],
            });
        }
        let live = self.all(tests);
        let deciders = pairs.as_flattened().iter().copied().chain([live]);
        self.deciders.extend(deciders.clone());
        let bounds = pairs.iter().map(|pair| pair.map(|side| self.entry(side).expr)).collect_vec();
        self.builder.push(StmtKind::Check(BoundsCheck {
            label: self.check_count,
            active: self.entry(live).expr,
            bounds,
        }));
        self.check_count += 1;
        deciders.map(|value| self.entry(value).provenance).fold(Provenance::NONE, Provenance::join)
    }

    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().map(|described| &described.operation)
    }

    pub fn operation_at(&self, at: usize) -> &Operation {
        &self.operations[at].operation
    }

    /// Whether no opaque value has a part in an operation, so that a run of the model is a run of the host's function.
    pub(crate) fn is_faithful(&self, at: usize) -> bool {
        let provenance = self.operations[at].provenance;
        !(provenance.is_opaque || provenance.reads_variable && self.assigned_provenance.is_opaque)
    }

    /// Closes what is open, and verifies the model. Values can still be made afterwards, for the guards.
    pub(crate) fn model(&mut self) -> Result<Kernel> {
        if self.finished.is_none() {
            while !self.scopes.is_empty() {
                self.close();
            }
            let body = std::mem::take(&mut self.builder.body);
            let mut builder = self.builder.clone();
            builder.body = body;
            // The model is always valid, so a complaint about it is not the user's to mend.
            self.finished = Some(builder.finish_model().map_err(crate::internal::as_internal)?);
        }
        Ok(self.finished.clone().expect("it has just been made"))
    }
}
