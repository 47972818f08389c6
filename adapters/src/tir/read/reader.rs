//! The state of a walk over a function.

use rustc_hash::FxHashMap;
use rustc_hash::FxHashSet;

use super::memory::{Memory, Unfollowed};
use super::reading::Reading;
use crate::Place;
use crate::host::{Interval, Program, Value};
use crate::ir::hardware;
use crate::tir::dtype::DType;
use crate::tir::function::{Error, Function, Parameter, Stage};
use crate::tir::lanes::LoopLane;
use crate::tir::tree::{Buffer, Expr};

/// What the expression that is being read is for.
#[derive(Clone, Default)]
pub struct Purpose {
    /// Whether an overflow in 32 bits is undefined here. In an index, both of its values are followed.
    pub is_strict: bool,
    /// The index that it is a part of, with nothing but arithmetic between them.
    pub index: Option<Expr>,
    pub is_in_index: bool,
    pub is_in_size: bool,
    pub is_in_assumption: bool,
    pub is_in_launch: bool,
    /// `DecoupleTypeCast` takes a load out from under its condition, so there an element outside need not be a mistake.
    pub is_in_decoupled_cast: bool,
}

impl Purpose {
    /// Whether the user declares it, or the host works it out before the launch.
    pub fn is_given(&self) -> bool {
        self.is_in_size || self.is_in_assumption || self.is_in_launch
    }
}

pub struct Reader {
    pub found: Reading,
    pub memory: Memory,
    pub stage: Stage,
    pub widest_bits: u32,
    pub purpose: Purpose,
    pub place: Place,
    /// The positions of the vectorized loops that the walk is in.
    pub loops: Vec<usize>,
    /// What holds in the arms of each `if_then_else` that the walk is in.
    pub conditions: Vec<Value>,
    /// The variables that those loops have bound to plain arithmetic. A test before the loop needs their values.
    pub inlined: FxHashMap<Expr, Expr>,
    /// The parts of indices that a guard does not repeat, as they load, are opaque or evaluate in their own way.
    pub unrepeatable: FxHashMap<Expr, Expr>,
    /// How many calls with an effect have been met.
    pub effects: usize,
    /// The host's variables that the device function is given, if the walk is in one.
    pub passed: Option<FxHashSet<Expr>>,
    /// The first, if there is any.
    pub error: Option<Error>,
    labels: FxHashMap<Buffer, usize>,
    /// `None` for one that is no integer.
    vars: FxHashMap<Expr, Option<Value>>,
    /// Each variable that the open scopes have bound, with what it was before.
    shadowed: Vec<(Expr, Option<Option<Value>>)>,
}

pub fn read(function: &Function) -> Result<Reading, Error> {
    let mut unfollowed = Unfollowed::default();
    loop {
        let mut reader = Reader::new(function, unfollowed);
        reader.statement(&function.body);
        if !reader.memory.is_stale {
            return reader.error.map_or(Ok(reader.found), Err);
        }
        unfollowed = reader.memory.unfollowed;
    }
}

impl Reader {
    fn new(function: &Function, unfollowed: Unfollowed) -> Self {
        let (found, purpose, place, loops, conditions, inlined, unrepeatable) = Default::default();
        let (effects, passed, error, labels, vars, shadowed) = Default::default();
        let (memory, stage) = (Memory { unfollowed, ..Memory::default() }, function.stage);
        let widest_bits = hardware::widest_vector(function.capability.unwrap_or(0));
        let mut this = Self {
            found,
            memory,
            stage,
            widest_bits,
            purpose,
            place,
            loops,
            conditions,
            inlined,
            unrepeatable,
            effects,
            passed,
            error,
            labels,
            vars,
            shadowed,
        };
        this.found.amounts.is_lowered = stage == Stage::Device;
        function.parameters.iter().for_each(|parameter| this.declare(parameter));
        // This learns that no size overflows, before a guard repeats one.
        let sizes = function
            .parameters
            .iter()
            .flat_map(|Parameter { buffer, .. }| buffer.layout().map(move |size| (buffer, size)));
        for (buffer, size) in sizes.filter(|(_, size)| !size.operands.is_empty()) {
            this.size(buffer, size);
        }
        if function.may_alias {
            this.memory.give_up_on_parameters();
        }
        this
    }

    fn declare(&mut self, Parameter { buffer, alignment, overlaps }: &Parameter) {
        for size in buffer.shape.iter().chain(&buffer.strides) {
            if size.is_var() && !self.vars.contains_key(size) {
                let most = if size.dtype == DType::I32 { i32::MAX.into() } else { 1 << 48 };
                let value = self.p().input(size.name(), Interval::new(0, most));
                self.vars.insert(size.clone(), Some(value));
            }
        }
        let (memory, data) = (&mut self.memory, &buffer.data);
        memory.roots.insert(data.clone(), buffer.clone());
        memory.contents.insert(data.clone(), None);
        memory.alignments.extend((8 * alignment < self.widest_bits).then(|| (data.clone(), *alignment)));
        memory.overlapping.extend(overlaps.then(|| data.clone()));
    }

    pub fn p(&mut self) -> &mut Program {
        &mut self.found.program
    }

    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// Runs `read` with a change of purpose.
    pub fn reading<T>(&mut self, change: impl FnOnce(&mut Purpose), read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.purpose.clone();
        change(&mut self.purpose);
        let result = read(self);
        self.purpose = outer;
        result
    }

    /// One that nothing has bound is an argument of the function.
    pub fn var(&mut self, var: &Expr) -> Option<Value> {
        let input = || var.dtype.range().map(|range| self.found.program.input(var.name(), range));
        *self.vars.entry(var.clone()).or_insert_with(input)
    }

    pub fn set(&mut self, var: &Expr, value: Option<Value>) {
        self.shadowed.push((var.clone(), self.vars.insert(var.clone(), value)));
        if let Some(passed) = &mut self.passed {
            passed.insert(var.clone());
        }
    }

    /// Runs `read`, and then forgets the variables that it has bound.
    pub fn scoped(&mut self, read: impl FnOnce(&mut Self)) {
        let outer = self.shadowed.len();
        read(self);
        for (var, before) in self.shadowed.drain(outer..).rev() {
            _ = match before {
                Some(value) => self.vars.insert(var, value),
                None => self.vars.remove(&var),
            };
        }
    }

    pub fn label(&mut self, buffer: &Buffer) -> usize {
        *self.labels.entry(buffer.clone()).or_insert_with(|| {
            self.found.buffers.push(buffer.clone());
            self.found.buffers.len() - 1
        })
    }

    pub fn loop_vars(&self) -> Vec<LoopLane> {
        self.loops.iter().map(|&at| (self.found.loops[at].var.clone(), self.found.loops[at].count)).collect()
    }

    /// The lanes of the open vectorized loops, and then those of a vector of `count`, each with their number.
    pub fn lanes(&mut self, count: u32) -> Vec<(Value, u32)> {
        let own = (count > 1).then(|| (self.p().lanes(&[count])[0], count));
        self.loops.iter().map(|&at| (self.found.loops[at].lane, self.found.loops[at].count)).chain(own).collect()
    }

    /// Any value of the range, which may differ in each lane.
    pub fn unknown(&mut self, range: Interval, count: u32) -> Value {
        let lanes = Vec::from_iter(self.lanes(count).into_iter().map(|(lane, _)| lane));
        self.p().opaque(range, &lanes)
    }

    /// Where the expression is evaluated. `None` is everywhere.
    pub fn active(&mut self, more: impl IntoIterator<Item = Value>) -> Option<Value> {
        self.conditions.iter().copied().chain(more).reduce(|a, b| self.found.program.and(a, b))
    }

    pub fn not_analyzed(&mut self, name: &str) {
        if self.found.unanalyzed.last().is_none_or(|(last, place)| (&**last, place) != (name, &self.place)) {
            self.found.unanalyzed.push((name.into(), self.place.clone()));
        }
    }
}
