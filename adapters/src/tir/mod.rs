//! Judges and guards the accesses of TileLang's TIR.
//!
//! It works on a copy of the function in a tree of its own, which needs no TVM. The Python package fills that tree
//! from TVM's objects, and makes objects again of the nodes that have changed.

mod build;
mod dtype;
mod function;
mod lanes;
mod later_passes;
mod legalize;
mod read;
mod tree;
mod widening;
mod write;

pub use dtype::DType;
pub use function::{Error, Function, Parameter, Stage};
pub use legalize::Legalized;
pub use tree::{Block, Buffer, BufferNode, Callee, Expr, ExprKind, Handle, LoopKind, Origin, Stmt, StmtKind};
