//! Traces each pointer to the arguments that it may point into, and works out its offset there.
//!
//! An offset is an `i64` of the pointer's shape, and counts the pointer's own elements. The prover reads it, and a
//! mask compares it. Triton sees the same contiguity in it as in the pointer, so a masked access stays a vector.

use rustc_hash::FxHashMap;

use super::edit::{Body, Companions, Emitter, Shadow};
use super::flow::{Flow, Ids, Source, is_move};
use super::syntax::pointee_bytes;
use crate::ssa::{Id, Op};

/// For each pointer that always points into an argument, the positions of those that it may be.
pub type Bases = FxHashMap<Id, Vec<usize>>;

/// The pointers that the result of `op` is one of, or is an offset from.
pub fn pointer_operands(op: &Op) -> &[Id] {
    match &op.name[..] {
        "tt.addptr" | "tt.bitcast" => &op.operands[..1],
        "arith.select" => &op.operands[1..],
        _ if is_move(op) => &op.operands,
        _ => &[],
    }
}

pub fn bases(body: &Body, flow: &Flow) -> Bases {
    let bytes = |id: Id| pointee_bytes(&body.tables.types[id]);
    let arguments = body.arguments();
    let is_foreign = |&id: &Id| match flow.sources.get(&id) {
        // An offset in narrower elements need not be a whole number of wider ones.
        Some(Source::Result(op)) if op.name == "tt.bitcast" => {
            bytes(op.operands[0]) < bytes(id) && !arguments.contains(&op.operands[0])
        }
        Some(Source::Result(op)) => pointer_operands(op).is_empty(),
        Some(_) => false,
        None => !arguments.contains(&id),
    };
    let pointers = (0..body.tables.types.len()).filter(|&id| bytes(id).is_some());
    let untraced = flow.forward(pointers.filter(is_foreign), pointer_operands);
    let mut bases = Bases::default();
    for (position, &argument) in arguments.iter().enumerate().filter(|&(_, &id)| bytes(id).is_some()) {
        let derived = flow.forward([argument], pointer_operands);
        derived.difference(&untraced).for_each(|&id| bases.entry(id).or_default().push(position));
    }
    bases
}

/// An offset, or the part of one that some of its terms make up.
pub struct Parts<'a> {
    /// The integers that are taken apart, as pointers are.
    pub sums: &'a Ids,
    /// Whether a term that is not taken apart counts.
    pub counts: &'a dyn Fn(Id) -> bool,
}

impl Shadow for Parts<'_> {
    const ELEMENT: &'static str = "i64";

    fn plain(&self, emit: &mut Emitter, id: Id) -> Id {
        let is_term = pointee_bytes(&emit.tables.types[id]).is_none() && (self.counts)(id);
        if is_term { emit.wide(id) } else { emit.constant(0, emit.like(id, "i64")) }
    }

    fn derive(&self, emit: &mut Emitter, op: &Op, of: &dyn Fn(&mut Emitter, Id) -> Id) -> Id {
        let is_factor = |id: &Id| op.name == "arith.muli" && !self.sums.contains(id);
        let part = |(at, id): (usize, &Id)| match (&op.name[..], at) {
            ("arith.select", 0) => *id,
            _ if is_factor(id) => emit.wide(*id),
            _ => of(emit, *id),
        };
        let parts = Vec::from_iter(op.operands.iter().enumerate().map(part));
        match &op.name[..] {
            "tt.addptr" => emit.arith("addi", &parts),
            "arith.extsi" => parts[0],
            "tt.bitcast" => {
                let [from, to] =
                    [op.operands[0], op.results[0]].map(|id| pointee_bytes(&emit.tables.types[id]).unwrap_or(1));
                let ratio = emit.constant(from / to, emit.ty(parts[0]));
                emit.arith("muli", &[parts[0], ratio])
            }
            name => {
                let properties = emit.tables.spellings[op.handle].properties.clone();
                emit.op(name, &parts, emit.like(op.results[0], "i64"), &properties)
            }
        }
    }
}

/// The position of the argument that a pointer is into.
struct Choice<'a>(&'a Bases);

impl Shadow for Choice<'_> {
    const ELEMENT: &'static str = "i32";

    fn plain(&self, emit: &mut Emitter, id: Id) -> Id {
        emit.constant(self.0.get(&id).map_or(-1, |bases| bases[0] as i64), emit.like(id, "i32"))
    }

    fn derive(&self, emit: &mut Emitter, op: &Op, of: &dyn Fn(&mut Emitter, Id) -> Id) -> Id {
        let choices = Vec::from_iter(pointer_operands(op).iter().map(|&pointer| of(emit, pointer)));
        match &op.name[..] {
            "tt.addptr" | "tt.bitcast" => choices[0],
            "arith.select" => emit.arith("select", &[op.operands[0], choices[0], choices[1]]),
            _ => emit.again(op, &choices, "i32"),
        }
    }
}

/// A function that works out where its pointers are.
#[derive(Clone)]
pub struct Traced {
    pub body: Body,
    /// An argument has none, as its offset is 0.
    pub offsets: Companions,
    /// Of each pointer that may be into several arguments.
    pub choices: Companions,
}

impl Traced {
    pub fn new(mut body: Body, bases: &Bases) -> Self {
        let derived: Ids = bases.keys().copied().filter(|id| !body.arguments().contains(id)).collect();
        let chosen = derived.iter().copied().filter(|id| bases[id].len() > 1).collect();
        let offsets = body.shadow(&derived, &Parts { sums: &Ids::default(), counts: &|_| true });
        let choices = body.shadow(&chosen, &Choice(bases));
        Self { body, offsets, choices }
    }
}
