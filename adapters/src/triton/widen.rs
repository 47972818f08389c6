//! Works amounts out in 64 bits.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::amounts::{adds_lanes, is_signed_comparison, summands, wrapping};
use super::edit::{Body, Emitter, Shadow};
use super::flow::{Flow, Ids};
use super::syntax::integer_bits;
use crate::ssa::{Block, Id, Op};

struct Widening {
    is_signed: bool,
    /// Constants in sums. They keep their sign, since `x - 1` may have become `x + 255`.
    addends: Ids,
}

impl Shadow for Widening {
    const ELEMENT: &'static str = "i64";

    fn plain(&self, emit: &mut Emitter, id: Id) -> Id {
        if self.is_signed { emit.wide(id) } else { emit.op("arith.extui", &[id], emit.like(id, "i64"), "") }
    }

    fn derive(&self, emit: &mut Emitter, op: &Op, of: &dyn Fn(&mut Emitter, Id) -> Id) -> Id {
        let operand = |(at, &id): (usize, &Id)| match &op.name[..] {
            "arith.select" if at == 0 => id,
            "arith.addi" if self.addends.contains(&id) => emit.wide(id),
            _ => of(emit, id),
        };
        let operands = op.operands.iter().enumerate().map(operand).collect_vec();
        if matches!(&op.name[..], "arith.trunci" | "arith.extsi") {
            return operands[0];
        }
        let result = emit.again(op, &operands, "i64");
        if adds_lanes(op) {
            let arguments = vec![emit.tables.value("i64".into()), emit.tables.value("i64".into())];
            let sum = emit.tables.op(emit.at, "arith.addi", &arguments, Some("i64".into()), String::new());
            let last = emit.tables.op(emit.at, &format!("{}.return", op.name), &sum.results, None, String::new());
            let position = emit.ops.len() - 1;
            emit.ops[position].regions = vec![vec![Block { arguments, ops: vec![sum, last] }]];
        }
        result
    }
}

/// The wide values, each with the bits of the value that it stands for.
#[derive(Default)]
pub struct Widened {
    pub signed: FxHashMap<Id, u32>,
    /// Only those that have taken the place of an extension.
    pub unsigned: FxHashMap<Id, u32>,
}

/// The unsigned arithmetic that an extension is of.
pub fn unsigned_parts(flow: &Flow, extension: &Op) -> Ids {
    let mut parts = flow.backward([extension.operands[0]], |op| if op.name == "scf.for" { &[] } else { summands(op) });
    let wrapped = parts.iter().copied().filter(|&id| flow.definition(id).and_then(wrapping).is_some());
    let made_of_those = flow.forward(wrapped, |op| if op.name == "scf.for" { &[] } else { summands(op) });
    parts.retain(|id| made_of_those.contains(id));
    parts
}

fn widen_unsigned(body: &mut Body, wanted: &[Id]) -> FxHashMap<Id, u32> {
    let (flow, mut widened) = (Flow::of(&body.function), FxHashMap::default());
    let is_wanted = |op: &Op| op.name == "arith.extui" && wanted.contains(&op.results[0]);
    let parts: Ids = flow.ops.iter().filter(|op| is_wanted(op)).flat_map(|op| unsigned_parts(&flow, op)).collect();
    let addends = flow.ops.iter().filter(|op| op.name == "arith.constant").map(|op| op.results[0]).collect();
    let wide = body.shadow(&parts, &Widening { is_signed: false, addends });
    body.edit(|emit, mut op| {
        if let Some(&whole) = op.operands.first().filter(|_| is_wanted(&op)).and_then(|narrow| wide.get(narrow)) {
            widened.insert(whole, integer_bits(&emit.tables.types[op.operands[0]]).unwrap_or(32));
            if emit.ty(whole) == emit.ty(op.results[0]) {
                return emit.define(op.results[0], whole);
            }
            op = Op { results: op.results, ..emit.tables.op(op.handle, "arith.trunci", &[whole], None, String::new()) };
        }
        emit.ops.push(op);
    });
    widened
}

/// Gives each of `wanted` a wide form, which pointers, comparisons, extensions and loops then use.
pub fn widen(body: &mut Body, wanted: &[Id]) -> Widened {
    if wanted.is_empty() {
        return Widened::default();
    }
    let unsigned = widen_unsigned(body, wanted);
    let bits = |&id: &Id| Some((id, integer_bits(&body.tables.types[id]).filter(|&bits| bits < 64)?));
    let (bits, mut loops) = (wanted.iter().filter_map(bits).collect::<FxHashMap<_, _>>(), Vec::new());
    body.edit(|emit, mut op| {
        if op.name == "scf.for" && bits.contains_key(&op.regions[0][0].arguments[0]) {
            let block = &mut op.regions[0][0];
            let narrow = std::mem::replace(&mut block.arguments[0], emit.tables.value("i64".into()));
            let cut = emit.tables.op(op.handle, "arith.trunci", &block.arguments[..1], None, String::new());
            block.ops.insert(0, Op { results: vec![narrow], ..cut });
            loops.push(op.handle);
        }
        emit.ops.push(op);
    });
    let wide = body.shadow(&bits.keys().copied().collect(), &Widening { is_signed: true, addends: Ids::default() });
    body.edit(|emit, mut op| {
        let has_wide = op.operands.iter().any(|id| wide.contains_key(id));
        let users = match &op.name[..] {
            "tt.addptr" if has_wide => 1..2,
            "arith.extsi" if has_wide && integer_bits(&emit.tables.types[op.results[0]]) == Some(64) => {
                return emit.define(op.results[0], wide[&op.operands[0]]);
            }
            "scf.for" if loops.contains(&op.handle) => 0..3,
            _ if has_wide && is_signed_comparison(&op) => 0..2,
            _ => 0..0,
        };
        op.operands[users].iter_mut().for_each(|id| *id = wide.get(id).copied().unwrap_or_else(|| emit.wide(*id)));
        emit.ops.push(op);
    });
    Widened { signed: wide.iter().map(|(narrow, &wide)| (wide, bits[narrow])).collect(), unsigned }
}
