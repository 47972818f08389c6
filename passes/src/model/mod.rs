//! The model of a host's function: its integers, its control flow and the bounds of its accesses, as a kernel of the IR.

mod control;
mod integers;
mod lanes;
mod operation;
mod operators;
mod partial;
mod program;
mod values;

pub use integers::{Arithmetic, Partiality, Predicate};
pub use operation::{At, Bound, Check, Form, Operand, Operation, Role, Subject, Test, Verb};
pub use program::Program;
pub(crate) use program::{Choice, Requirement, Source};
pub use values::{Cell, Node, Value, Variable};
pub(crate) use values::{Provenance, bit_of};
