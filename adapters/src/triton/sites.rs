//! The operations of a kernel that touch memory.

use super::flow::Flow;
use super::pointers::Bases;
use super::syntax::{Tables, is_pointer, pointee_bytes, shape_and_element};
use crate::host::{Form, Verb};
use crate::ssa::{Id, Op};

/// These take a pointer, and touch nothing through it.
const HARMLESS: [&str; 12] = [
    "tt.addptr",
    "tt.bitcast",
    "tt.broadcast",
    "tt.cat",
    "tt.expand_dims",
    "tt.join",
    "tt.print",
    "tt.ptr_to_int",
    "tt.reshape",
    "tt.splat",
    "tt.split",
    "tt.trans",
];

/// What an access does, and where its mask is or would be.
pub fn access(op: &Op) -> Option<(Verb, Option<usize>)> {
    Some(match &op.name[..] {
        "tt.load" => (Verb::Read, Some(1)),
        "tt.store" => (Verb::Write, Some(2)),
        "tt.atomic_rmw" => (Verb::Atomic, Some(2)),
        "tt.atomic_cas" => (Verb::Atomic, None),
        _ => return None,
    })
}

pub fn mask_of(op: &Op) -> Option<Id> {
    op.operands.get(access(op)?.1?).copied()
}

/// An access, as far as it is into one argument. A pointer that a branch chooses makes several.
#[derive(Clone, PartialEq)]
pub struct Site {
    pub handle: usize,
    pub operation: String,
    pub argument: usize,
    pub pointer: Id,
    pub mask: Option<Id>,
    /// Of an element of the pointer.
    pub bytes: i64,
    pub verb: Verb,
    pub form: Form,
}

pub fn sites(flow: &Flow, tables: &Tables, bases: &Bases) -> Vec<Site> {
    let mut sites = Vec::new();
    for (op, (verb, mask_position)) in flow.ops.iter().filter_map(|op| Some((op, access(op)?))) {
        let (pointer, ty) = (op.operands[0], &tables.types[op.operands[0]]);
        let form = match mask_position {
            Some(_) => Form::Predicated,
            None if shape_and_element(ty).0.is_empty() => Form::Plain,
            None => Form::Fixed,
        };
        let (handle, mask, bytes) = (op.handle, mask_of(op), pointee_bytes(ty).unwrap_or(1));
        let site = |&argument| Site { handle, operation: op.name.clone(), argument, pointer, mask, bytes, verb, form };
        sites.extend(bases.get(&pointer).into_iter().flatten().map(site));
    }
    sites
}

/// Whether it may reach memory. In PTX, every address stands in square brackets.
pub fn may_touch_memory(op: &Op, tables: &Tables) -> bool {
    let is_address = |&id: &Id| is_pointer(&tables.types[id]) || tables.types[id].starts_with("!tt.tensordesc");
    let is_harmless = op.only_forwards() || HARMLESS.contains(&&op.name[..]);
    !is_harmless && op.operands.iter().any(is_address)
        || tables.property(op, "asm_string").is_some_and(|assembly| assembly.contains('['))
}
