//! What a walk over a function finds: the model, and what it takes to write each access again.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::amounts::Amounts;
use super::hazards::Partial;
use super::hiding::Hiding;
use crate::Place;
use crate::host::{Program, Value, Verb};
use crate::tir::dtype::DType;
use crate::tir::tree::{Buffer, Expr, Stmt};

/// The start of the name of each, such as that of `T.copy`.
pub const TILE_OPERATION: &str = "tl.tileop.";

#[derive(Default)]
pub struct Reading {
    pub program: Program,
    /// In the order of the program's operations.
    pub accesses: Vec<Access>,
    /// The position of the access that a node is.
    pub positions: FxHashMap<Expr, usize>,
    pub loops: Vec<VectorLoop>,
    /// These two are by label.
    pub buffers: Vec<Buffer>,
    pub partials: Vec<Partial>,
    pub amounts: Amounts,
    pub hiding: Hiding,
    /// The operations that may touch memory in a way that is not known.
    pub unanalyzed: Vec<(Rc<str>, Place)>,
}

impl AsMut<Program> for Reading {
    fn as_mut(&mut self) -> &mut Program {
        &mut self.program
    }
}

/// A vectorized loop. Its rounds are the lanes of each access in it.
pub struct VectorLoop {
    pub statement: Stmt,
    pub var: Expr,
    pub count: u32,
    pub lane: Value,
    /// The variables that are bound inside it.
    pub locals: FxHashSet<Expr>,
    /// Whether it has a call, such as a shuffle, that all threads have to make in one place.
    pub has_effect: bool,
    /// Whether one of its variables is given a loaded value.
    pub names_a_load: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AccessKind {
    Load,
    Store,
    Atomic,
    /// A `cp.async`.
    Copy,
    /// A statement that calls an external function.
    Extern,
    /// An operand of a tile operation.
    Region,
}

#[derive(Clone)]
pub struct Access {
    pub kind: AccessKind,
    /// The load, the element of the store, or the call.
    pub node: Expr,
    pub sides: Vec<Side>,
    /// For a call, the position of each side among its arguments.
    pub pointers: Vec<usize>,
    /// The operands that are no index: a value and a predicate, or the other arguments of a call but a copy's size.
    pub values: Vec<Expr>,
    /// The positions of the vectorized loops around it, outermost first.
    pub loops: Vec<usize>,
    /// The lanes of its own vector or run, and the type of one.
    pub count: u32,
    pub unit: DType,
    pub fill: Option<Expr>,
    /// Whether its operands do something that has to be done even if it is dropped.
    pub has_effect: bool,
    /// The `__ldg` that a load is the argument of.
    pub wrapper: Option<Expr>,
    pub place: Place,
}

impl Access {
    pub fn operation(&self) -> &str {
        match self.kind {
            AccessKind::Load => "tirx.BufferLoad",
            AccessKind::Store => "tirx.BufferStore",
            _ => self.node.name(),
        }
    }
}

/// One buffer operand of an access.
#[derive(Clone)]
pub struct Side {
    pub buffer: Buffer,
    /// The buffer that owns its storage.
    pub root: Buffer,
    pub verb: Verb,
    /// Whether it is a pointer with no element, which has one index: an offset from the data.
    pub is_raw: bool,
    /// Whether TileLang may load it where the kernel as written does not. It then neither traps nor counts.
    pub is_speculative: bool,
    /// As the function has them.
    pub written_indices: Vec<Expr>,
    /// With a new variable for each load or opaque value, which a guard should not evaluate again.
    pub indices: Vec<Expr>,
    /// Those variables, each with what it stands for.
    pub named: Vec<(Expr, Expr)>,
    /// Whether the indices might be other valid ones in 32 bits than in 64. A rewritten access is then made in 64.
    pub may_wrap: bool,
    /// Whether a rewrite may widen an index of it, and an offset in its buffer may pass 32 bits.
    pub is_large: bool,
    /// For a pointer or a vector: the offset from the data, and the offset after the buffer's last element.
    pub offset_and_end: Option<(Value, Value)>,
}
