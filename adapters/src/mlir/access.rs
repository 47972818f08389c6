//! What is kept of an operation that touches memory, to report it and to write it again.

use melior::ir::*;
use rustc_hash::FxHashMap;

use super::memrefs::Leaf;
use crate::host::{Value, Verb};
use crate::ssa::{Id, Op};

/// What it takes to write an operation again.
pub enum Kind {
    /// One element of the memref.
    Element,
    /// `vector.load`, `vector.store` or their `affine` forms.
    Vector,
    /// Its mask is, or would be, the operand at this position.
    Masked {
        mask: usize,
        has_mask: bool,
    },
    /// `memref.copy`, over these sizes.
    Copy(Vec<Value>),
    Async {
        count: u32,
    },
    Matrices {
        count: u32,
        is_transposed: bool,
    },
    /// A view goes where its accesses cannot be traced back to it.
    HandOver,
    /// Only the alignment of an access through a view of bytes. The rest of it follows as an access of its own.
    Alignment,
}

/// What a read gives outside.
#[derive(Clone, Copy)]
pub enum Fill<'c> {
    Constant(Attribute<'c>),
    /// The operation's own padding, or the vector that its masked lanes take.
    Padding(Id),
}

/// One buffer operand.
pub struct Side {
    pub memref: Id,
    pub verb: Verb,
    /// Of the first lane.
    pub indices: Vec<Value>,
}

pub struct Access<'c> {
    pub op: Op,
    /// The `vector.mask` around it.
    pub masking: Option<Op>,
    pub kind: Kind,
    /// That of a mask for it.
    pub shape: Vec<u32>,
    pub sides: Vec<Side>,
    pub fill: Option<Fill<'c>>,
    /// Whether its author gave that fill.
    pub has_declared_fill: bool,
    /// The position of its own padding if that is poison, which is no value to give an element that is outside.
    pub poison: Option<usize>,
    /// For each clamp, its position in `in_bounds`.
    pub clamped: Vec<usize>,
    /// For each axis of a transfer's mask, its axis in the memref and in the vector.
    pub moving: Vec<(usize, usize)>,
    pub leaves: FxHashMap<Value, Leaf<'c>>,
}

impl Access<'_> {
    /// The operation, or the `vector.mask` that it is in.
    pub fn outermost(&self) -> &Op {
        self.masking.as_ref().unwrap_or(&self.op)
    }

    /// Whether it is the access itself, and not one more test of it.
    pub fn is_real(&self) -> bool {
        !matches!(self.kind, Kind::HandOver | Kind::Alignment)
    }

    /// The operands that say where its first side is: the memref, its indices, and the offsets of a gather or a scatter.
    pub fn address_operands(&self) -> &[Id] {
        let (op, side) = (&self.op, &self.sides[0]);
        let first = op.operands.iter().position(|&operand| operand == side.memref).unwrap_or(0);
        let end = match self.kind {
            Kind::Copy(_) => first + 1,
            Kind::Masked { mask, .. } if !op.name.contains("transfer") => mask,
            _ if op.name.starts_with("affine") => op.operands.len(),
            _ => first + 1 + side.indices.len(),
        };
        &op.operands[first..end]
    }

    /// Whether it has no form for a misaligned address.
    pub fn needs_alignment(&self) -> bool {
        self.masking.is_some() || self.op.name.contains("transfer") || self.op.name.contains("atomic")
    }
}
