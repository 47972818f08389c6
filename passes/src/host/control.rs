//! Scopes, variables, facts and accesses. Each `open_` is ended by [`Program::close`].

use tileguard_ir::*;

use super::partial::Cell;
use super::values::Doubt;
use super::{Node, Operation, Program, Role, Value};
use crate::prover::Interval;

/// A value that a branch or a loop changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variable(pub u32);

pub(super) struct Stored {
    symbol: SymbolId,
    bits: u32,
    lanes: Vec<Value>,
}

enum Head {
    If(ExprId),
    Else(ExprId, Block),
    For(Counter),
    While(ExprId),
}

pub(super) struct Scope {
    head: Head,
    outer: Block,
    trail: usize,
    path_doubt: Doubt,
}

impl Program {
    fn open(&mut self, head: Head, deciders: &[Value]) {
        let outer = std::mem::take(&mut self.b.body);
        self.scopes.push(Scope { head, outer, trail: self.trail.len(), path_doubt: self.path_doubt });
        self.deciders.extend(deciders);
        self.path_doubt = deciders.iter().map(|&it| self.entry(it).doubt).fold(self.path_doubt, Doubt::join);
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
        scope.head = Head::Else(condition, std::mem::take(&mut self.b.body));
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
        let condition = self.b.expr(Expr::Name(self.variables[goes_on.0 as usize].symbol));
        self.open(Head::While(condition), &[]);
        self.path_doubt = self.path_doubt.join(Doubt::OPAQUE);
        self.redraw(goes_on);
    }

    fn redraw(&mut self, flag: Variable) {
        let value = self.opaque(Interval::BOOL, &[]);
        self.assign(flag, value);
    }

    fn open_counted(&mut self, node: Node, bounds: [Value; 3]) -> Value {
        let bounds = bounds.map(|bound| self.as_integer(bound));
        let [start, end, step] = bounds.map(|bound| self.entry(bound).expr);
        let symbol = self.next_symbol();
        self.open(Head::For(Counter { symbol, start, end, step: Some(step) }), &bounds);
        let range = Interval::new(self.range(bounds[0]).lo, self.range(bounds[1]).hi - 1);
        let counter = self.named(node, symbol, range, self.path_doubt);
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
            (self.open_for(start, end, step), self.choose(self.new_leaf(&[]), None, range, Doubt::NONE));
        self.select(is_regular, counter, any)
    }

    /// A loop from 0 whose rounds the host does at once, as the lanes of one operation. Gives the lane.
    pub fn open_lanes(&mut self, count: Value) -> Value {
        let (zero, one, last) = (self.int(0), self.int(1), self.binary_int(Binary::Sub, count, 1));
        self.open_counted(Node::Lane { last }, [zero, count, one])
    }

    pub fn close(&mut self) {
        let Some(Scope { head, outer, trail, path_doubt, .. }) = self.scopes.pop() else { return };
        let body = std::mem::replace(&mut self.b.body, outer);
        self.forget_since(trail);
        self.path_doubt = path_doubt;
        self.b.push(match head {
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
            self.assumed_doubt = self.assumed_doubt.join(self.path_doubt).join(self.entry(fact).doubt);
            self.deciders.push(fact);
            self.b.push(StmtKind::Assume(self.entry(fact).expr));
        }
    }

    /// Says that a buffer of these sizes, which are inputs or constants, exists, so that no position in it wraps.
    pub fn assume_storage(&mut self, sizes: &[Value]) {
        self.storages.push(sizes.into());
    }

    /// A variable that is only given values of so many bits. A vector names its `lanes`.
    pub fn variable(&mut self, bits: u32, first: Value, lanes: &[Value]) -> Variable {
        let first = if bits == 1 { self.as_truth(first) } else { self.as_integer(first) };
        let annotation = (2..=32).contains(&bits).then_some(Annotation::Scalar(Scalar::I32));
        let symbol = self.b.symbol(&format!("m{}", self.variables.len()), true, annotation);
        self.b.push(StmtKind::Let(symbol, self.entry(first).expr));
        self.assigned_doubt = self.assigned_doubt.join(self.entry(first).doubt);
        self.variables.push(Stored { symbol, bits, lanes: lanes.into() });
        let variable = Variable(self.variables.len() as u32 - 1);
        self.put(Cell::Variable(variable), first);
        variable
    }

    pub fn assign(&mut self, variable: Variable, value: Value) {
        let Stored { symbol, bits, .. } = self.variables[variable.0 as usize];
        let value = if bits == 1 { self.as_truth(value) } else { self.as_integer(value) };
        self.assigned_doubt = self.assigned_doubt.join(self.path_doubt).join(self.entry(value).doubt);
        self.b.push(StmtKind::Assign(symbol, self.entry(value).expr));
        self.put(Cell::Variable(variable), value);
    }

    /// What the variable holds now.
    pub fn read(&mut self, variable: Variable) -> Value {
        let Stored { symbol, bits, ref lanes } = self.variables[variable.0 as usize];
        let (node, name) = (self.new_leaf(lanes), self.b.expr(Expr::Name(symbol)));
        let value = self.bind(node, name, bits == 1, Interval::of_width(bits), Doubt::VARIABLES);
        self.take(Cell::Variable(variable), value);
        value
    }

    /// Adds an access, and gives its position among the results.
    ///
    /// In the model, an operand is an `if` on its lanes, and each bound a load from a list of that size. A stride of 0
    /// lets the list be a view of one byte.
    pub fn operation(&mut self, mut operation: Operation) -> usize {
        let (at, mut doubt) = (self.operations.len(), self.path_doubt.join(self.assumed_doubt));
        for (position, operand) in operation.operands.iter_mut().enumerate() {
            operand.active = operand.active.map(|active| self.as_truth(active));
            let (mut tests, mut sites) = (Vec::from_iter(operand.active), Vec::new());
            for bound in &mut operand.bounds {
                [bound.index, bound.size] = [bound.index, bound.size].map(|it| self.as_integer(it));
                if bound.role == (Role::Clamp { is_on: true }) {
                    tests.push(self.compare(Compare::Lt, bound.index, bound.size));
                }
                sites.push(match bound.role {
                    Role::Aligned => [self.binary(Binary::Rem, bound.index, bound.size), self.int(1)],
                    _ => [bound.index, bound.size],
                });
            }
            let live = self.all(tests);
            doubt = sites.iter().flatten().chain([&live]).map(|&it| self.entry(it).doubt).fold(doubt, Doubt::join);
            self.deciders.extend(sites.iter().flatten().chain([&live]));
            let tag = (2 * at + position + 1) as u32;
            let outer = std::mem::take(&mut self.b.body);
            for (bound, site) in sites.into_iter().enumerate() {
                let [index, size] = site.map(|it| self.entry(it).expr);
                let list = Buffer::new("list", Storage::View { parent: self.unit, offset: None }, Scalar::U8, &[size]);
                let strides = Some([self.b.int(0)].into_iter().collect());
                let buffer = self.b.declare(Buffer { strides, ..list });
                let place = Place { buffer, subscripts: [index.into()].into_iter().collect(), run: None };
                let place = self.b.places.push(place, Span { start: bound as u32, end: tag });
                let load = self.b.load(place);
                self.b.bind("read", load);
            }
            let kind = StmtKind::If(self.entry(live).expr, std::mem::replace(&mut self.b.body, outer), Block::new());
            self.b.body.push(Stmt { kind, span: Span { start: 0, end: tag } });
        }
        self.operations.push((operation, doubt));
        at
    }

    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().map(|(operation, _)| operation)
    }

    pub fn operation_at(&self, at: usize) -> &Operation {
        &self.operations[at].0
    }

    /// Closes what is open, and verifies the model.
    pub(super) fn model(&mut self) -> Result<Kernel> {
        while !self.scopes.is_empty() {
            self.close();
        }
        let prelude = self.preludes.iter_mut().flat_map(std::mem::take);
        self.b.body.splice(..0, prelude);
        self.b.buffers[self.chosen].dims[0] = self.b.int(self.choices.len() as i64);
        self.b.finish()
    }
}
