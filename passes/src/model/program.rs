//! A model as it is being put together, and its leaves: literals, inputs and opaque values.

use rustc_hash::FxHashMap;
use tileguard_ir::*;

use super::operation::Operation;
use super::values::{Cell, Entry, Node, Provenance, Value};
use crate::prover::{Interval, Term, Terms};

pub(super) struct Stored {
    pub symbol: SymbolId,
    pub bits: u32,
    pub lanes: Vec<Value>,
}

pub(super) enum Head {
    If(ExprId),
    Else(ExprId, Block),
    For(Counter),
    While(ExprId),
}

pub(super) struct Scope {
    pub head: Head,
    pub outer: Block,
    pub trail: usize,
    pub path_provenance: Provenance,
}

/// What has to hold for one use of a partial operation to be defined.
pub(crate) struct Requirement {
    /// What the adapter calls the operation.
    pub label: usize,
    /// Its result, before it was marked.
    pub origin: Value,
    /// Is bound where the operation stands, so that the facts there can be found.
    pub condition: Value,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// A parameter of the model, which a suggested contract may name.
    Input,
    /// Another parameter, such as a lane or the id of a block.
    Parameter,
    /// An opaque expression, which a counterexample shows if it has a name.
    Opaque,
    /// One that a counterexample shows only if it is about alignment.
    Address,
}

/// A value that the model does not compute.
pub(crate) struct Choice {
    pub value: Value,
    pub name: Option<String>,
    pub source: Source,
}

pub(crate) struct Described {
    pub operation: Operation,
    pub provenance: Provenance,
    /// By operand: the label of its check in the model.
    pub labels: Vec<u32>,
}

/// The part of a host's function that decides which elements it touches.
pub struct Program {
    pub(super) builder: Builder,
    pub(crate) entries: Vec<Entry>,
    pub(crate) choices: Vec<Choice>,
    pub(crate) operations: Vec<Described>,
    /// The sizes of each buffer that is known to exist.
    pub(crate) storages: Vec<Vec<Value>>,
    /// Ids of blocks and threads, each with the count that it is below.
    pub(crate) positions: Vec<(Value, Value)>,
    pub(crate) requirements: Vec<Requirement>,
    /// The values that go into each cell, and the ids of the leaves that come out.
    pub(super) stored: Vec<(Cell, Value)>,
    pub(super) taken: Vec<(Cell, u32)>,
    /// The conditions, the bounds of loops, the indices and the sizes.
    pub(super) deciders: Vec<Value>,
    /// What a counterexample keeps to, since the model is true to the host only there.
    pub(crate) premises: Vec<Value>,
    pub(super) scopes: Vec<Scope>,
    pub(super) variables: Vec<Stored>,
    /// Of the conditions that lead here, of all assumptions so far, and of all assignments.
    pub(super) path_provenance: Provenance,
    pub(super) assumed_provenance: Provenance,
    pub(crate) assigned_provenance: Provenance,
    pub(super) check_count: u32,
    /// The name of every `let`. Handles tell them apart.
    pub(super) anonymous: Name,
    /// The verified model, once nothing more is described.
    pub(super) finished: Option<Kernel>,
    /// A term for each value, of which only the range is used.
    pub(super) ranges: Terms,
    pub(super) interned: FxHashMap<Node, Value>,
    /// The keys of `interned` that the open scopes have added.
    pub(super) trail: Vec<Node>,
    /// By the position from the last axis, and the size.
    pub(super) vector_lanes: FxHashMap<(usize, u32), Value>,
}

impl Default for Program {
    fn default() -> Self {
        let mut builder = Builder::new("model");
        let one = builder.int(1);
        builder.launch(&[one], &[1]);
        let (entries, choices, operations, storages, positions, requirements, stored, taken) = Default::default();
        let (deciders, premises, scopes, variables, ranges, interned, trail, vector_lanes) = Default::default();
        let [path_provenance, assumed_provenance, assigned_provenance] = [Provenance::NONE; 3];
        let (check_count, anonymous, finished) = (0, "value".into(), None);
        Self {
            builder,
            entries,
            choices,
            operations,
            storages,
            positions,
            requirements,
            stored,
            taken,
            deciders,
            premises,
            scopes,
            variables,
            path_provenance,
            assumed_provenance,
            assigned_provenance,
            check_count,
            anonymous,
            finished,
            ranges,
            interned,
            trail,
            vector_lanes,
        }
    }
}

impl Program {
    pub(crate) fn entry(&self, value: Value) -> &Entry {
        &self.entries[value.0 as usize]
    }

    pub fn node(&self, value: Value) -> &Node {
        &self.entry(value).node
    }

    pub fn as_constant(&self, value: Value) -> Option<i64> {
        match *self.node(value) {
            Node::Int(value) => Some(value),
            Node::Bool(value) => Some(value.into()),
            _ => None,
        }
    }

    /// The values that it can have whatever the facts are.
    pub fn range(&self, value: Value) -> Interval {
        self.ranges.range(self.entry(value).term)
    }

    /// Whether both are worked out alike, whatever marks they have.
    pub(crate) fn is_same(&self, a: Value, b: Value) -> bool {
        self.entry(a).term == self.entry(b).term
    }

    /// Whether it may differ from lane to lane.
    pub fn varies(&self, value: Value) -> bool {
        self.entry(value).varies
    }

    fn add_entry(&mut self, node: Node, expr: ExprId, is_bool: bool, term: Term, provenance: Provenance) -> Value {
        let parts = || node.parts().iter().map(|&part| self.entry(part));
        let varies = matches!(node, Node::Lane { .. }) || parts().any(|part| part.varies);
        let hides_lanes = parts().any(|part| part.hides_lanes) || varies && matches!(node, Node::Leaf { .. });
        let may_be_undefined = match node {
            Node::Apply(..) | Node::Expression { .. } | Node::FirstLane { .. } => {
                parts().any(|part| part.may_be_undefined)
            }
            _ => matches!(node, Node::Partial { .. }),
        };
        let (provenance, definition) = (parts().map(|part| part.provenance).fold(provenance, Provenance::join), None);
        self.entries.push(Entry {
            node,
            expr,
            definition,
            is_bool,
            term,
            varies,
            hides_lanes,
            may_be_undefined,
            provenance,
        });
        Value(self.entries.len() as u32 - 1)
    }

    pub(super) fn symbol(&mut self, mutable: bool, range: Option<Interval>) -> SymbolId {
        let range = range.map(|range| [range.lo as i64, range.hi as i64]);
        self.builder
            .symbols
            .push(Symbol { name: self.anonymous.clone(), mutable, annotation: None, range }, Span::default())
    }

    /// The same value under another node.
    pub(super) fn alias(&mut self, node: Node, value: Value) -> Value {
        let &Entry { expr, is_bool, term, .. } = self.entry(value);
        self.once_in_scope(node, |this, node| this.add_entry(node, expr, is_bool, term, Provenance::NONE))
    }

    /// `value`, marked as the host's expression with this label. A bound that is derived from it then shows the adapter
    /// which of its own expressions a guard is made of.
    pub fn expression(&mut self, label: usize, value: Value) -> Value {
        let value = self.as_integer(value);
        if self.as_constant(value).is_some() { value } else { self.alias(Node::Expression { label, value }, value) }
    }

    pub(super) fn named(&mut self, node: Node, symbol: SymbolId, range: Interval, provenance: Provenance) -> Value {
        let name = self.builder.expr(Expr::Name(symbol));
        let term = self.ranges.unknown(range, 0);
        self.add_entry(node, name, false, term, provenance)
    }

    pub(super) fn bind(
        &mut self,
        node: Node,
        expr: ExprId,
        is_bool: bool,
        range: Interval,
        provenance: Provenance,
    ) -> Value {
        let term = self.ranges.unknown(range, 0);
        self.bind_term(node, expr, is_bool, term, provenance)
    }

    pub(super) fn bind_term(
        &mut self,
        node: Node,
        expr: ExprId,
        is_bool: bool,
        term: Term,
        provenance: Provenance,
    ) -> Value {
        let symbol = self.symbol(false, None);
        // A name or a literal is shared, and a definition has to be its own.
        let definition = match self.builder[expr] {
            Expr::Apply(..) | Expr::Opaque(_) => expr,
            ref shared => {
                let copy = shared.clone();
                self.builder.expr(copy)
            }
        };
        self.builder.push(StmtKind::Let(symbol, definition));
        let name = self.builder.expr(Expr::Name(symbol));
        let value = self.add_entry(node, name, is_bool, term, provenance);
        self.entries[value.0 as usize].definition = Some(definition);
        value
    }

    pub(super) fn once_in_scope(&mut self, node: Node, make: impl FnOnce(&mut Self, Node) -> Value) -> Value {
        if let Some(&known) = self.interned.get(&node) {
            return known;
        }
        let value = make(self, node.clone());
        self.interned.insert(node.clone(), value);
        self.trail.push(node);
        value
    }

    fn literal(&mut self, node: Node, expr: Expr, number: i64) -> Value {
        if let Some(&known) = self.interned.get(&node) {
            return known;
        }
        let (is_bool, expr) = (matches!(expr, Expr::Bool(_)), self.builder.expr(expr));
        let term = self.ranges.constant(number);
        let value = self.add_entry(node.clone(), expr, is_bool, term, Provenance::NONE);
        self.interned.insert(node, value);
        value
    }

    pub fn int(&mut self, value: i64) -> Value {
        self.literal(Node::Int(value), Expr::Int(value), value)
    }

    pub fn truth(&mut self, value: bool) -> Value {
        self.literal(Node::Bool(value), Expr::Bool(value), value.into())
    }

    pub(super) fn new_leaf(&self, lanes: &[Value]) -> Node {
        Node::Leaf { id: self.entries.len() as u32, lanes: lanes.into() }
    }

    /// An opaque expression, whose label is its position among the choices.
    pub(super) fn choose(&mut self, node: Node, name: Option<&str>, range: Interval, provenance: Provenance) -> Value {
        let opaque = Opaque { label: self.choices.len() as u32, least: range.lo as i64, most: range.hi as i64 };
        let expr = self.builder.expr(Expr::Opaque(opaque));
        let value = self.bind(node, expr, false, range, provenance);
        self.choices.push(Choice { value, name: name.map(String::from), source: Source::Opaque });
        value
    }

    /// A parameter of the model, which can be used in every scope.
    pub(super) fn parameter(&mut self, node: Node, name: Option<&str>, range: Interval, source: Source) -> Value {
        let symbol = self.symbol(false, Some(range));
        if let Some(name) = name {
            // A suggested contract prints it as an operand.
            self.builder.symbols[symbol].name =
                if name.contains(' ') { format!("({name})").into() } else { name.into() };
        }
        self.builder.header.params.push(Param::Scalar(symbol, Scalar::I64));
        let value = self.named(node, symbol, range, Provenance::NONE);
        self.choices.push(Choice { value, name: name.map(String::from), source });
        value
    }

    /// A value that whoever calls the function chooses freely, once. It can be used in every scope.
    pub fn input(&mut self, name: &str, range: Interval) -> Value {
        self.parameter(self.new_leaf(&[]), Some(name), range, Source::Input)
    }

    /// Says that an input or a choice is the id of one of `count` blocks or threads. That only guides the search for a
    /// contract: the fact itself has to be a branch or an assumption.
    pub fn note_position(&mut self, id: Value, count: Value) {
        self.positions.push((id, count));
        let inputs =
            self.choices.iter_mut().rev().filter(|choice| choice.value == id && choice.source == Source::Input);
        inputs.take(1).for_each(|choice| choice.source = Source::Parameter);
    }

    /// A value that can really be anything in `range` here, such as a thread's id.
    pub fn choice(&mut self, name: &str, range: Interval) -> Value {
        self.choose(self.new_leaf(&[]), Some(name), range, Provenance::NONE)
    }

    /// A [choice](Self::choice) that a counterexample shows only if it is about alignment.
    pub fn address(&mut self, name: &str, range: Interval) -> Value {
        let value = self.choice(name, range);
        self.choices.last_mut().into_iter().for_each(|choice| choice.source = Source::Address);
        value
    }

    /// A value of which only its range is known. It differs from lane to lane if one of `lanes` does.
    pub fn opaque(&mut self, range: Interval, lanes: &[Value]) -> Value {
        self.choose(self.new_leaf(lanes), None, range, Provenance::OPAQUE)
    }

    /// Stands for the contents of a memory that nothing writes.
    pub fn contents(&mut self) -> Value {
        self.parameter(self.new_leaf(&[]), None, Interval::new(0, 0), Source::Parameter)
    }

    /// An element of the memory that `memory` stands for. Equal indices give one value.
    pub fn unchanging(&mut self, memory: Value, indices: &[Value], range: Interval) -> Value {
        let node = Node::Leaf { id: memory.0, lanes: indices.into() };
        self.once_in_scope(node, |this, node| this.choose(node, None, range, Provenance::OPAQUE))
    }

    pub fn ints<T: Copy + Into<i64>>(&mut self, values: &[T]) -> Vec<Value> {
        values.iter().map(|&value| self.int(value.into())).collect()
    }
}
