//! The values of a host's program. Each is also a `let` of a kernel that models the program.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tileguard_ir::*;

use super::Operation;
use super::control::{Scope, Stored};
use super::partial::{Cell, Requirement};
use crate::prover::{Interval, Term, Terms};

/// A wrapping `i64`, or a truth value. It can be used until the scope that it was made in is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub u32);

pub(super) type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Int(i64),
    Bool(bool),
    Apply(Op, Values),
    /// A position from 0 to `last`.
    Lane {
        last: Value,
    },
    /// Has no formula. The values with one `id` are one vector, at these lanes.
    Leaf {
        id: u32,
        lanes: Values,
    },
    /// `value`, unless the operation that gave `origin` is undefined. See [`Program::defined_if`].
    Partial {
        value: Value,
        origin: Value,
    },
}

/// How far a run of the model may differ from a run of the host's program.
#[derive(Clone, Copy, Debug)]
pub(super) struct Doubt {
    pub is_opaque: bool,
    /// It may differ as far as any variable does.
    pub reads_variable: bool,
    /// The partial operations that it rests on, by [`bit_of`](super::partial::bit_of).
    pub partials: u64,
}

impl Doubt {
    pub const NONE: Self = Self { is_opaque: false, reads_variable: false, partials: 0 };
    pub const VARIABLES: Self = Self { reads_variable: true, ..Self::NONE };
    pub const OPAQUE: Self = Self { is_opaque: true, ..Self::NONE };

    pub fn join(self, other: Self) -> Self {
        Self {
            is_opaque: self.is_opaque || other.is_opaque,
            reads_variable: self.reads_variable || other.reads_variable,
            partials: self.partials | other.partials,
        }
    }
}

pub(super) struct Entry {
    pub node: Node,
    pub expr: ExprId,
    /// The value of its `let`, if it has one.
    pub definition: Option<ExprId>,
    pub is_bool: bool,
    /// In [`Program::ranges`].
    pub term: Term,
    pub varies: bool,
    /// Whether a leaf of it varies, so that its value in another lane cannot be worked out.
    pub hides_lanes: bool,
    /// Its range then holds only where it is defined, so nothing is folded by it.
    pub may_be_undefined: bool,
    pub doubt: Doubt,
}

/// A value that the model reads from its one parameter.
pub(super) struct Choice {
    pub value: Value,
    pub name: Option<String>,
    pub is_address: bool,
}

/// The part of a host's function that decides which elements it touches.
pub struct Program {
    pub(super) b: Builder,
    pub(super) entries: Vec<Entry>,
    pub(super) choices: Vec<Choice>,
    pub(super) operations: Vec<(Operation, Doubt)>,
    /// The sizes of each buffer that is known to exist.
    pub(super) storages: Vec<Vec<Value>>,
    pub(super) requirements: Vec<Requirement>,
    /// The values that go into each cell, and the ids of the leaves that come out.
    pub(super) stored: Vec<(Cell, Value)>,
    pub(super) taken: Vec<(Cell, u32)>,
    /// The conditions, the bounds of loops, the indices and the sizes.
    pub(super) deciders: Vec<Value>,
    /// What a counterexample keeps to, since the model is true to the host only there.
    pub(super) premises: Vec<Value>,
    pub(super) scopes: Vec<Scope>,
    pub(super) variables: Vec<Stored>,
    /// Of the conditions that lead here, of all assumptions so far, and of all assignments.
    pub(super) path_doubt: Doubt,
    pub(super) assumed_doubt: Doubt,
    pub(super) assigned_doubt: Doubt,
    /// The statements that stand before all others: those of the inputs, then those of the lanes.
    pub(super) preludes: [Block; 2],
    /// A term for each value, of which only the range is used.
    pub(super) ranges: Terms,
    pub(super) chosen: BufferId,
    pub(super) unit: BufferId,
    pub(super) interned: FxHashMap<Node, Value>,
    /// The keys of `interned` that the open scopes have added.
    pub(super) trail: Vec<Node>,
    /// By the position from the last axis, and the size.
    pub(super) vector_lanes: FxHashMap<(usize, u32), Value>,
}

impl Default for Program {
    fn default() -> Self {
        let mut b = Builder::new("model");
        let one = b.int(1);
        b.launch(&[one], &[1]);
        let [chosen, unit] = [("chosen", Scalar::I64), ("unit", Scalar::U8)]
            .map(|(name, element)| b.buffer_param(Buffer::new(name, Storage::Own(Space::Global), element, &[one])));
        let (entries, choices, operations, scopes, variables, preludes, interned, trail, vector_lanes) =
            Default::default();
        let [path_doubt, assumed_doubt, assigned_doubt] = [Doubt::NONE; 3];
        Self {
            b,
            entries,
            choices,
            operations,
            storages: Vec::new(),
            requirements: Vec::new(),
            stored: Vec::new(),
            taken: Vec::new(),
            deciders: Vec::new(),
            premises: Vec::new(),
            scopes,
            variables,
            path_doubt,
            assumed_doubt,
            assigned_doubt,
            preludes,
            ranges: Terms::default(),
            chosen,
            unit,
            interned,
            trail,
            vector_lanes,
        }
    }
}

impl Program {
    pub(super) fn entry(&self, value: Value) -> &Entry {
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

    /// Whether it may differ from lane to lane.
    pub fn varies(&self, value: Value) -> bool {
        self.entry(value).varies
    }

    fn add_entry(&mut self, node: Node, expr: ExprId, is_bool: bool, term: Term, doubt: Doubt) -> Value {
        let parts = match &node {
            Node::Apply(_, parts) | Node::Leaf { lanes: parts, .. } => parts,
            Node::Partial { value, .. } => std::slice::from_ref(value),
            _ => &[][..],
        };
        let parts = || parts.iter().map(|&part| self.entry(part));
        let varies = matches!(node, Node::Lane { .. }) || parts().any(|part| part.varies);
        let hides_lanes = parts().any(|part| part.hides_lanes) || varies && matches!(node, Node::Leaf { .. });
        let may_be_undefined = match node {
            Node::Apply(..) => parts().any(|part| part.may_be_undefined),
            _ => matches!(node, Node::Partial { .. }),
        };
        let (doubt, definition) = (parts().map(|part| part.doubt).fold(doubt, Doubt::join), None);
        self.entries.push(Entry {
            node,
            expr,
            definition,
            is_bool,
            term,
            varies,
            hides_lanes,
            may_be_undefined,
            doubt,
        });
        Value(self.entries.len() as u32 - 1)
    }

    /// The symbol of the next value. Its span finds it again once the model is verified.
    pub(super) fn next_symbol(&mut self) -> SymbolId {
        let at = self.entries.len() as u32;
        let symbol = Symbol { name: format!("v{at}").into(), mutable: false, annotation: None };
        self.b.symbols.push(symbol, Span { start: at, end: at + 1 })
    }

    pub(super) fn named(&mut self, node: Node, symbol: SymbolId, range: Interval, doubt: Doubt) -> Value {
        let name = self.b.expr(Expr::Name(symbol));
        let term = self.ranges.unknown(range, 0);
        self.add_entry(node, name, false, term, doubt)
    }

    pub(super) fn bind(&mut self, node: Node, expr: ExprId, is_bool: bool, range: Interval, doubt: Doubt) -> Value {
        let term = self.ranges.unknown(range, 0);
        self.bind_term(node, expr, is_bool, term, doubt)
    }

    pub(super) fn bind_term(&mut self, node: Node, expr: ExprId, is_bool: bool, term: Term, doubt: Doubt) -> Value {
        let symbol = self.next_symbol();
        // A name or a literal is shared, and a definition has to be its own.
        let definition = match self.b[expr] {
            Expr::Apply(..) | Expr::Access(..) => expr,
            ref shared => {
                let copy = shared.clone();
                self.b.expr(copy)
            }
        };
        self.b.push(StmtKind::Let(symbol, definition));
        let name = self.b.expr(Expr::Name(symbol));
        let value = self.add_entry(node, name, is_bool, term, doubt);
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
        let (is_bool, expr) = (matches!(expr, Expr::Bool(_)), self.b.expr(expr));
        let term = self.ranges.constant(number);
        let value = self.add_entry(node.clone(), expr, is_bool, term, Doubt::NONE);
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

    pub(super) fn choose(&mut self, node: Node, name: Option<&str>, range: Interval, doubt: Doubt) -> Value {
        let slot = self.b.int(self.choices.len() as i64);
        let place = self.b.element(self.chosen, &[slot]);
        let load = self.b.load(place);
        let value = self.bind(node, load, false, range, doubt);
        self.choices.push(Choice { value, name: name.map(String::from), is_address: false });
        value
    }

    pub(super) fn choose_in_prelude(
        &mut self,
        prelude: usize,
        node: Node,
        name: Option<&str>,
        range: Interval,
    ) -> Value {
        let value = self.choose(node, name, range, Doubt::NONE);
        self.preludes[prelude].extend(self.b.body.pop());
        value
    }

    /// A value that whoever calls the function chooses freely, once. It can be used in every scope.
    pub fn input(&mut self, name: &str, range: Interval) -> Value {
        self.choose_in_prelude(0, self.new_leaf(&[]), Some(name), range)
    }

    /// A value that can really be anything in `range` here, such as a thread's id.
    pub fn choice(&mut self, name: &str, range: Interval) -> Value {
        self.choose(self.new_leaf(&[]), Some(name), range, Doubt::NONE)
    }

    /// A [choice](Self::choice) that a counterexample shows only if it is about alignment.
    pub fn address(&mut self, name: &str, range: Interval) -> Value {
        let value = self.choice(name, range);
        self.choices.last_mut().into_iter().for_each(|choice| choice.is_address = true);
        value
    }

    /// A value of which only its range is known. It differs from lane to lane if one of `lanes` does.
    pub fn opaque(&mut self, range: Interval, lanes: &[Value]) -> Value {
        self.choose(self.new_leaf(lanes), None, range, Doubt::OPAQUE)
    }

    /// An element of memory that nothing writes, which `memory`, an input, stands for. Equal indices give one value.
    pub fn unchanging(&mut self, memory: Value, indices: &[Value], range: Interval) -> Value {
        let node = Node::Leaf { id: memory.0, lanes: indices.into() };
        self.once_in_scope(node, |this, node| this.choose(node, None, range, Doubt::OPAQUE))
    }

    pub(super) fn choice_ranges(&self) -> Vec<Interval> {
        self.choices.iter().map(|choice| self.range(choice.value)).collect()
    }

    pub fn ints<T: Copy + Into<i64>>(&mut self, values: &[T]) -> Vec<Value> {
        values.iter().map(|&value| self.int(value.into())).collect()
    }
}
