//! Translates what compilers built on MLIR have in common into a [`Program`]: `arith`, `index`, `scf` and `cf`.
//!
//! It reads a plain copy of the operations, so it needs no MLIR library. An adapter makes the copy, and translates
//! its own operations through [`Dialects`].

mod arithmetic;
mod branches;
mod structured;
mod total;

pub use arithmetic::PREDICATES;
pub use total::{ArithWriter, total_form};

use crate::host::{Program, Value};
use crate::ir::deep;
use crate::prover::Interval;

/// An SSA value, by its position in the list of types.
pub type Id = usize;

/// What the translation needs to know of a type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ty {
    /// The width of an integer of up to 64 bits, or of the lanes of a vector of them. No other value is followed.
    pub bits: Option<u32>,
    /// Empty for a scalar.
    pub shape: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Op {
    /// For the adapter to find its own operation again.
    pub handle: usize,
    pub name: String,
    pub operands: Vec<Id>,
    pub results: Vec<Id>,
    /// The attributes that are integers or lists of them, sign-extended. A flag is an empty list.
    pub attributes: Vec<(String, Vec<i64>)>,
    pub regions: Vec<Vec<Block>>,
    /// Positions among the blocks of its region.
    pub successors: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub arguments: Vec<Id>,
    pub ops: Vec<Op>,
}

impl Op {
    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        self.attributes.iter().find(|(other, _)| other == name).map(|(_, values)| &values[..])
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.ints(name)?.first().copied()
    }

    /// One of the groups that the operands of an operation with several lists fall into.
    pub fn segment(&self, at: usize) -> &[Id] {
        let sizes = self.ints("operandSegmentSizes").unwrap_or_default();
        let start = sizes.iter().take(at).sum::<i64>() as usize;
        &self.operands[start..start + sizes.get(at).map_or(0, |&size| size as usize)]
    }

    /// Whether it does nothing with an operand but hand it on to a result, a block or a caller.
    pub fn only_forwards(&self) -> bool {
        let (dialect, name) = self.name.split_once('.').unwrap_or_default();
        matches!(dialect, "scf" | "cf") || matches!(name, "select" | "return" | "yield") && self.regions.is_empty()
    }
}

/// The operations that only one host has.
pub trait Dialects {
    /// Sees each operation first. Returns whether it has translated it, regions included.
    fn translate(&mut self, im: &mut Importer, op: &Op) -> bool;

    /// Is told of each result and block argument that is no integer, once it is in scope.
    fn define(&mut self, _: &mut Importer, _: Id) {}
}

pub struct Importer<'a> {
    pub p: Program,
    pub types: &'a [Ty],
    values: Vec<Option<Value>>,
}

impl<'a> Importer<'a> {
    pub fn new(types: &'a [Ty]) -> Self {
        Self { p: Program::default(), types, values: vec![None; types.len()] }
    }

    pub fn set(&mut self, id: Id, value: Value) {
        self.values[id] = Some(if self.types[id].bits == Some(1) { self.p.as_truth(value) } else { value });
    }

    /// A value that is not followed is opaque at each use.
    pub fn get(&mut self, id: Id) -> Value {
        self.values[id].unwrap_or_else(|| self.opaque(id))
    }

    pub fn get_all(&mut self, ids: &[Id]) -> Vec<Value> {
        ids.iter().map(|&id| self.get(id)).collect()
    }

    pub fn lanes(&mut self, id: Id) -> Vec<Value> {
        self.p.lanes(&self.types[id].shape)
    }

    /// Any value of its type.
    pub fn opaque(&mut self, id: Id) -> Value {
        let lanes = self.lanes(id);
        self.p.opaque(Interval::of_width(self.types[id].bits.unwrap_or(64)), &lanes)
    }

    /// Makes each of these that has no value yet opaque.
    pub fn define(&mut self, ids: &[Id], dialects: &mut dyn Dialects) {
        for &id in ids {
            match (self.types[id].bits, self.values[id]) {
                (None, _) => dialects.define(self, id),
                (Some(_), None) => {
                    let value = self.opaque(id);
                    self.set(id, value);
                }
                _ => {}
            }
        }
    }

    /// The first operand, with its axes in the order that an attribute lists them in.
    pub fn transposed(&mut self, op: &Op, attribute: &str) -> Option<Value> {
        let (source, lanes) = (self.get(op.operands[0]), self.lanes(op.results[0]));
        let mut position = lanes.clone();
        op.ints(attribute)?.iter().zip(lanes).for_each(|(&axis, lane)| position[axis as usize] = lane);
        Some(self.p.element(source, &self.types[op.operands[0]].shape, &position))
    }

    /// Gives each integer among `to` the value at its position in `from`.
    fn forward(&mut self, to: &[Id], from: &[Id]) {
        for (&to, &from) in to.iter().zip(from).filter(|&(&to, _)| self.types[to].bits.is_some()) {
            let value = self.get(from);
            self.set(to, value);
        }
    }

    /// Translates a block, and gives the operands of its last operation.
    pub fn block<'b>(&mut self, block: &'b Block, dialects: &mut dyn Dialects) -> &'b [Id] {
        self.define(&block.arguments, dialects);
        let mut borrowed = Vec::new();
        for op in &block.ops {
            // In a graph region a value may be used before it is defined.
            let is_early = |&id: &Id| self.types[id].bits.is_some() && self.values[id].is_none();
            let early: Vec<Id> = op.operands.iter().copied().filter(is_early).collect();
            self.define(&early, dialects);
            if !deep(|| dialects.translate(self, op) || self.structured(op, dialects)) {
                match self.arithmetic(op) {
                    Some(value) => self.set(op.results[0], value),
                    None => deep(|| self.unknown_regions(op, dialects)),
                }
            }
            borrowed.extend(early);
            self.define(&op.results, dialects);
        }
        borrowed.into_iter().for_each(|id| self.values[id] = None);
        block.ops.last().map_or(&[], |last| &last.operands)
    }

    /// No variable from outside is assigned in a region, so one run with opaque arguments stands for any number.
    pub fn unknown_regions(&mut self, op: &Op, dialects: &mut dyn Dialects) {
        for region in &op.regions {
            self.p.open_maybe();
            self.region(region, dialects);
            self.p.close();
        }
    }
}
