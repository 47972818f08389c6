//! The values of a host's program. Each is also a `let` of a kernel that models the program.
//!
//! A vector is the value of one lane, which is an unknown. So what is proved of it holds for every lane.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tileguard_ir::*;

use super::control::{Scope, Stored};
use super::{At, Check, Operation};
use crate::prover::{Interval, Term, Terms};

/// A wrapping `i64`, or a truth value. It can be used until the scope that it was made in is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub u32);

type Values = SmallVec<[Value; 4]>;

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
}

/// How far a run of the model may differ from a run of the host's program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    #[default]
    None,
    /// As far as any variable does.
    Variables,
    Opaque,
}

pub(super) struct Entry {
    pub node: Node,
    pub expr: ExprId,
    pub is_bool: bool,
    /// In [`Program::ranges`].
    pub term: Term,
    pub varies: bool,
    /// Whether a leaf of it varies, so that its value in another lane cannot be worked out.
    pub hides_lanes: bool,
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
    pub(super) scopes: Vec<Scope>,
    pub(super) variables: Vec<Stored>,
    /// Of the conditions that lead here, of all assumptions so far, and of all assignments.
    pub(super) path_doubt: Doubt,
    pub(super) assumed_doubt: Doubt,
    pub(super) assigned_doubt: Doubt,
    /// The statements that stand before all others: those of the inputs, then those of the lanes.
    pub(super) preludes: [Block; 2],
    /// A term for each value, of which only the range is used.
    ranges: Terms,
    pub(super) chosen: BufferId,
    pub(super) unit: BufferId,
    pub(super) interned: FxHashMap<Node, Value>,
    /// The keys of `interned` that the open scopes have added.
    pub(super) trail: Vec<Node>,
    /// By the position from the last axis, and the size.
    vector_lanes: FxHashMap<(usize, u32), Value>,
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
        let [path_doubt, assumed_doubt, assigned_doubt] = [Doubt::None; 3];
        Self {
            b,
            entries,
            choices,
            operations,
            storages: Vec::new(),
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
        let (Node::Apply(_, parts) | Node::Leaf { lanes: parts, .. }) = &node else {
            let varies = matches!(node, Node::Lane { .. });
            self.entries.push(Entry { node, expr, is_bool, term, varies, hides_lanes: false, doubt });
            return Value(self.entries.len() as u32 - 1);
        };
        let parts = || parts.iter().map(|&part| self.entry(part));
        let varies = parts().any(|part| part.varies);
        let hides_lanes = parts().any(|part| part.hides_lanes) || varies && matches!(node, Node::Leaf { .. });
        let doubt = parts().map(|part| part.doubt).fold(doubt, Doubt::max);
        self.entries.push(Entry { node, expr, is_bool, term, varies, hides_lanes, doubt });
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

    fn bind_term(&mut self, node: Node, expr: ExprId, is_bool: bool, term: Term, doubt: Doubt) -> Value {
        let symbol = self.next_symbol();
        self.b.push(StmtKind::Let(symbol, expr));
        let name = self.b.expr(Expr::Name(symbol));
        self.add_entry(node, name, is_bool, term, doubt)
    }

    fn once_in_scope(&mut self, node: Node, make: impl FnOnce(&mut Self, Node) -> Value) -> Value {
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
        let value = self.add_entry(node.clone(), expr, is_bool, term, Doubt::None);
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

    fn choose(&mut self, node: Node, name: Option<&str>, range: Interval, doubt: Doubt) -> Value {
        let slot = self.b.int(self.choices.len() as i64);
        let place = self.b.element(self.chosen, &[slot]);
        let load = self.b.load(place);
        let value = self.bind(node, load, false, range, doubt);
        self.choices.push(Choice { value, name: name.map(String::from), is_address: false });
        value
    }

    fn choose_in_prelude(&mut self, prelude: usize, node: Node, name: Option<&str>, range: Interval) -> Value {
        let value = self.choose(node, name, range, Doubt::None);
        self.preludes[prelude].extend(self.b.body.pop());
        value
    }

    /// A value that whoever calls the function chooses freely, once. It can be used in every scope.
    pub fn input(&mut self, name: &str, range: Interval) -> Value {
        self.choose_in_prelude(0, self.new_leaf(&[]), Some(name), range)
    }

    /// A value that can really be anything in `range` here, such as a thread's id.
    pub fn choice(&mut self, name: &str, range: Interval) -> Value {
        self.choose(self.new_leaf(&[]), Some(name), range, Doubt::None)
    }

    /// A [choice](Self::choice) that a counterexample shows only if it is about alignment.
    pub fn address(&mut self, name: &str, range: Interval) -> Value {
        let value = self.choice(name, range);
        self.choices.last_mut().into_iter().for_each(|choice| choice.is_address = true);
        value
    }

    /// A value of which only its range is known. It differs from lane to lane if one of `lanes` does.
    pub fn opaque(&mut self, range: Interval, lanes: &[Value]) -> Value {
        self.choose(self.new_leaf(lanes), None, range, Doubt::Opaque)
    }

    /// An element of memory that nothing writes, which `memory`, an input, stands for. Equal indices give one value.
    pub fn unchanging(&mut self, memory: Value, indices: &[Value], range: Interval) -> Value {
        let node = Node::Leaf { id: memory.0, lanes: indices.into() };
        self.once_in_scope(node, |this, node| this.choose(node, None, range, Doubt::Opaque))
    }

    /// The position along each axis of a vector. Shapes that end alike share lanes, so a broadcast changes nothing.
    pub fn lanes(&mut self, shape: &[u32]) -> Vec<Value> {
        let lane = |(axis, &size): (usize, &u32)| {
            let key = (shape.len() - axis, size);
            if size <= 1 {
                return self.int(0);
            }
            if let Some(&known) = self.vector_lanes.get(&key) {
                return known;
            }
            let last = i64::from(size) - 1;
            let node = Node::Lane { last: self.int(last) };
            let lane = self.choose_in_prelude(1, node, None, Interval::new(0, last.into()));
            *self.vector_lanes.entry(key).or_insert(lane)
        };
        shape.iter().enumerate().map(lane).collect()
    }

    /// The element of a vector of `shape` at `position`.
    pub fn element(&mut self, vector: Value, shape: &[u32], position: &[Value]) -> Value {
        let lanes = self.lanes(shape);
        self.in_lanes(vector, &lanes, position)
    }

    /// `value` where each of `lanes` is at its position.
    pub fn in_lanes(&mut self, value: Value, lanes: &[Value], position: &[Value]) -> Value {
        let pairs = lanes.iter().copied().zip(position.iter().copied());
        let mut replacements: FxHashMap<_, _> = pairs.filter(|&(lane, at)| self.varies(lane) && lane != at).collect();
        if replacements.is_empty() { value } else { self.substitute(value, &mut replacements) }
    }

    /// The index and the size that a check of an operation compares, for the lane that it is made for.
    pub fn sides(&mut self, operation: usize, check: Check) -> [Value; 2] {
        let Operation { lanes, operands, .. } = self.operation_at(operation);
        let (lanes, bound) = (lanes.clone(), operands[check.operand].bounds[check.bound]);
        let At::Corner(corner) = check.at else { return [bound.index, bound.size] };
        let end = |(axis, &lane): (usize, &Value)| match *self.node(lane) {
            Node::Lane { last } if corner >> axis & 1 == 1 => last,
            _ => self.int(0),
        };
        let position: Values = lanes.iter().enumerate().map(end).collect();
        [bound.index, bound.size].map(|side| self.in_lanes(side, &lanes, &position))
    }

    /// The same elements in row-major order, as a vector of another shape.
    pub fn reshape(&mut self, vector: Value, from: &[u32], to: &[u32]) -> Value {
        let (lanes, zero) = (self.lanes(to), self.int(0));
        let long = |shape: &[u32]| shape.iter().copied().filter(|&size| size > 1).collect::<Vec<_>>();
        let position = if long(from) == long(to) {
            let mut lanes = lanes.into_iter().filter(|&lane| lane != zero);
            from.iter().map(|&size| (size > 1).then(|| lanes.next()).flatten().unwrap_or(zero)).collect()
        } else {
            let [from, to] = [from, to].map(|shape| self.ints(shape));
            let flat = self.flatten(&lanes, &to);
            self.unflatten(flat, &from)
        };
        self.element(vector, from, &position)
    }

    pub fn ints<T: Copy + Into<i64>>(&mut self, values: &[T]) -> Vec<Value> {
        values.iter().map(|&value| self.int(value.into())).collect()
    }

    fn substitute(&mut self, value: Value, replacements: &mut FxHashMap<Value, Value>) -> Value {
        if let Some(&known) = replacements.get(&value) {
            return known;
        }
        let (&Entry { ref node, varies, is_bool, .. }, range) = (self.entry(value), self.range(value));
        let (Node::Apply(_, old) | Node::Leaf { lanes: old, .. }) = node.clone() else { return value };
        if !varies {
            return value;
        }
        let new: Values = deep(|| old.iter().map(|&part| self.substitute(part, replacements)).collect());
        let result = match *self.node(value) {
            _ if new == old => value,
            Node::Apply(op, _) => self.apply(op, &new),
            Node::Leaf { id, .. } => {
                let choose = |this: &mut Self, node| this.choose(node, None, range, Doubt::Opaque);
                let other = self.once_in_scope(Node::Leaf { id, lanes: new }, choose);
                if is_bool { self.as_truth(other) } else { other }
            }
            _ => value,
        };
        replacements.insert(value, result);
        result
    }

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
    fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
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
        if let Some(only) = self.ranges.range(term).as_point() {
            return if is_bool { self.truth(only != 0) } else { self.int(only as i64) };
        }
        self.once_in_scope(Node::Apply(op, Values::from_slice(operands)), |this, node| {
            let operands: Exprs = operands.iter().map(|&operand| this.entry(operand).expr).collect();
            let expr = this.b.apply(op, &operands);
            this.bind_term(node, expr, is_bool, term, Doubt::None)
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

    /// The row-major position of an element.
    pub fn flatten(&mut self, position: &[Value], sizes: &[Value]) -> Value {
        let zero = self.int(0);
        position.iter().zip(sizes).fold(zero, |flat, (&at, &size)| {
            let before = self.binary(Binary::Mul, flat, size);
            self.add(before, at)
        })
    }

    /// Undoes [`Self::flatten`] for a position that is not negative. It never divides by 0, so a guard may run it.
    pub fn unflatten(&mut self, mut flat: Value, sizes: &[Value]) -> Vec<Value> {
        let mut position = vec![flat; sizes.len()];
        for (axis, &size) in sizes.iter().enumerate().skip(1).rev() {
            let size = self.binary_int(Binary::Max, size, 1);
            position[axis] = self.binary(Binary::TruncRem, flat, size);
            flat = self.binary(Binary::TruncDiv, flat, size);
            position[0] = flat;
        }
        position
    }
}
