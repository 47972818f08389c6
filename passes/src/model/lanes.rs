//! Vectors. A vector is modelled by one symbolic lane, so a proof for that lane covers them all.

use rustc_hash::FxHashMap;
use tileguard_ir::*;

use super::operation::{At, Check, Operation};
use super::program::{Program, Source};
use super::values::{Entry, Node, Provenance, Value, Values};
use crate::prover::Interval;

impl Program {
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
            let lane = self.parameter(node, None, Interval::new(0, last.into()), Source::Parameter);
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

    /// `value` where each of `lanes` is 0. The result remembers what it is the first lane of.
    pub(crate) fn first_lane(&mut self, of: Value, lanes: &[Value]) -> Value {
        let zeros = vec![self.int(0); lanes.len()];
        let value = self.in_lanes(of, lanes, &zeros);
        if value == of || self.as_constant(value).is_some() {
            value
        } else {
            self.alias(Node::FirstLane { of, value }, value)
        }
    }

    /// `indices`, with each of `lanes` added to one of the last. `None` if there are too few.
    pub fn spread(&mut self, indices: &[Value], lanes: &[Value]) -> Option<Vec<Value>> {
        let (fixed, moving) = indices.split_at(indices.len().checked_sub(lanes.len())?);
        Some(
            fixed
                .iter()
                .copied()
                .chain(moving.iter().zip(lanes).map(|(&index, &lane)| self.add(index, lane)))
                .collect(),
        )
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

    fn substitute(&mut self, value: Value, replacements: &mut FxHashMap<Value, Value>) -> Value {
        if let Some(&known) = replacements.get(&value) {
            return known;
        }
        let (&Entry { ref node, varies, is_bool, .. }, range) = (self.entry(value), self.range(value));
        let old = Values::from_slice(if varies { node.parts() } else { return value });
        let new: Values = deep(|| old.iter().map(|&part| self.substitute(part, replacements)).collect());
        let result = match *self.node(value) {
            _ if new == old => value,
            Node::Apply(op, _) => self.apply(op, &new),
            Node::Expression { .. } | Node::FirstLane { .. } => new[0],
            Node::Partial { origin, .. } => self.marked(new[0], origin),
            Node::Leaf { id, .. } => {
                let choose = |this: &mut Self, node| this.choose(node, None, range, Provenance::OPAQUE);
                let other = self.once_in_scope(Node::Leaf { id, lanes: new }, choose);
                if is_bool { self.as_truth(other) } else { other }
            }
            _ => value,
        };
        replacements.insert(value, result);
        result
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
