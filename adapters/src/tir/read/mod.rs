//! Describes a function to the model: its integers, its control flow and its accesses.

mod accesses;
mod amounts;
mod expressions;
mod hazards;
mod hiding;
mod integers;
mod memory;
mod reader;
mod reading;
mod sides;
mod statements;

pub(super) use amounts::Position;
pub(super) use hazards::{Hazard, Partial, harmless_operand, may_lack_a_result};
pub(super) use reader::read;
pub(super) use reading::{Access, AccessKind, Reading, Side, TILE_OPERATION, VectorLoop};
