//! Traces each pointer to the argument that it points into, and adds operations that work out its offset there.
//!
//! An offset is an `i64` of the pointer's shape, and counts the pointer's own elements. The prover reads it, and a
//! mask compares it. Triton sees the same contiguity in it as in the pointer, so a masked access stays a vector.

use crate::ir::deep;
use crate::ssa::{Block, Id, Op};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::syntax::{Tables, like, shape_and_element};

/// These only move the lanes of their one operand.
const MOVES: [&str; 5] = ["tt.splat", "tt.broadcast", "tt.expand_dims", "tt.trans", "tt.reshape"];

pub fn is_pointer(ty: &str) -> bool {
    shape_and_element(ty).1.starts_with("!tt.ptr<")
}

pub fn pointee(ty: &str) -> Option<&str> {
    shape_and_element(ty).1.strip_prefix("!tt.ptr<")?.split([',', '>']).next()
}

/// Of an integer or a float that `ty` points to.
pub fn pointee_bytes(ty: &str) -> Option<i64> {
    let digits = pointee(ty)?.trim_start_matches('b').strip_prefix(['i', 'f'])?.split('E').next()?;
    Some((digits.parse::<i64>().ok()? + 7) / 8)
}

pub fn each_op<'a>(regions: &'a [Vec<Block>], visit: &mut impl FnMut(&'a Op)) {
    for op in regions.iter().flatten().flat_map(|block| &block.ops) {
        visit(op);
        deep(|| each_op(&op.regions, visit));
    }
}

/// A list of values of an operation, from a position on. The blocks are those of its regions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum List {
    Operands(usize),
    Results,
    Arguments { region: usize, from: usize },
    Yielded { region: usize, from: usize },
}

impl List {
    fn of(self, op: &Op) -> &[Id] {
        match self {
            Self::Operands(from) => &op.operands[from..],
            Self::Results => &op.results,
            Self::Arguments { region, from } => &op.regions[region][0].arguments[from..],
            Self::Yielded { region, from } => {
                op.regions[region].first().and_then(|block| block.ops.last()).map_or(&[], |last| &last.operands[from..])
            }
        }
    }

    fn extend(self, op: &mut Op, more: Vec<Id>) {
        let list = match self {
            Self::Operands(_) => Some(&mut op.operands),
            Self::Results => Some(&mut op.results),
            Self::Arguments { region, .. } => Some(&mut op.regions[region][0].arguments),
            Self::Yielded { region, .. } => {
                op.regions[region].first_mut().and_then(|block| block.ops.last_mut()).map(|last| &mut last.operands)
            }
        };
        list.into_iter().for_each(|list| list.extend(&more));
    }
}

/// Each list that a branch or a loop defines, with each list that flows into it.
fn flows(op: &Op) -> Vec<(List, List)> {
    let (arguments, yielded) =
        (|region, from| List::Arguments { region, from }, |region, from| List::Yielded { region, from });
    match &op.name[..] {
        "scf.if" => vec![(List::Results, yielded(0, 0)), (List::Results, yielded(1, 0))],
        "scf.for" => {
            itertools::iproduct!([List::Results, arguments(0, 1)], [List::Operands(3), yielded(0, 0)]).collect()
        }
        "scf.while" => vec![
            (arguments(0, 0), List::Operands(0)),
            (arguments(0, 0), yielded(1, 0)),
            (arguments(1, 0), yielded(0, 1)),
            (List::Results, yielded(0, 1)),
        ],
        _ => Vec::new(),
    }
}

/// For each pointer that always points into the same argument of `function`, that argument's position.
pub fn bases(function: &Op, tables: &Tables) -> FxHashMap<Id, usize> {
    let (arguments, mut sources) = (&function.regions[0][0].arguments, FxHashMap::<Id, Vec<Id>>::default());
    each_op(&function.regions, &mut |op| {
        let bytes = |id: Id| pointee_bytes(&tables.types[id]).unwrap_or(0);
        let operands = match &op.name[..] {
            "tt.addptr" => &op.operands[..1],
            "arith.select" => &op.operands[1..],
            // An offset in narrower elements need not be a whole number of wider ones.
            "tt.bitcast" if bytes(op.operands[0]) >= bytes(op.results[0]) || arguments.contains(&op.operands[0]) => {
                &op.operands
            }
            name if MOVES.contains(&name) && op.ints("allow_reorder").is_none() => &op.operands,
            _ => &[],
        };
        let pairs = flows(op)
            .into_iter()
            .flat_map(|(to, from)| to.of(op).iter().zip(from.of(op)))
            .chain(op.results.iter().cartesian_product(operands));
        for (&to, &from) in pairs.filter(|&(&to, _)| pointee_bytes(&tables.types[to]).is_some()) {
            sources.entry(to).or_default().push(from);
        }
    });
    let own = |&(_, &id): &(usize, &Id)| pointee_bytes(&tables.types[id]).is_some();
    let mut bases: FxHashMap<Id, usize> = arguments.iter().enumerate().filter(own).map(|(at, &id)| (id, at)).collect();
    // Guess each from any source that has one, then take back each guess that another source contradicts.
    let order = sources.keys().copied().sorted().collect_vec();
    let mut known = 0;
    while std::mem::replace(&mut known, bases.len()) < bases.len() {
        for id in &order {
            let guess = bases.get(id).or_else(|| sources[id].iter().find_map(|from| bases.get(from))).copied();
            bases.extend(guess.map(|base| (*id, base)));
        }
    }
    while let Some(id) = order
        .iter()
        .find(|id| bases.contains_key(id) && sources[id].iter().any(|from| bases.get(from) != bases.get(id)))
    {
        bases.remove(id);
    }
    bases
}

pub struct Tracer<'a> {
    tables: &'a mut Tables,
    /// Has the pointers that get an offset.
    bases: &'a FxHashMap<Id, usize>,
    offsets: FxHashMap<Id, Id>,
}

/// Adds the offset of each pointer in `bases` to `function`, and gives them.
pub fn trace(function: &mut Op, tables: &mut Tables, bases: &FxHashMap<Id, usize>) -> FxHashMap<Id, Id> {
    let offsets = bases.keys().sorted().map(|&id| (id, tables.value(like(&tables.types[id], "i64")))).collect();
    let (mut tracer, handle) = (Tracer { tables, bases, offsets }, function.handle);
    tracer.regions(function);
    let entry = &mut function.regions[0][0];
    for argument in entry.arguments.iter().filter(|argument| bases.contains_key(argument)) {
        let zero = tracer.tables.op(handle, "arith.constant", &[], None, "value = 0 : i64".into());
        entry.ops.insert(0, Op { results: vec![tracer.offsets[argument]], ..zero });
    }
    tracer.offsets
}

/// A constant of the type `ty`, which is an integer, a float or a tensor of them.
pub fn constant(tables: &mut Tables, at: usize, value: i64, ty: &str) -> Op {
    let (shape, element) = shape_and_element(ty);
    let number = if element.starts_with('i') { value.to_string() } else { format!("{value}.0") };
    let value = if shape.is_empty() { number } else { format!("dense<{number}>") };
    tables.op(at, "arith.constant", &[], Some(ty.into()), format!("value = {value} : {ty}"))
}

impl Tracer<'_> {
    fn regions(&mut self, op: &mut Op) {
        for block in op.regions.iter_mut().flatten() {
            for mut op in std::mem::take(&mut block.ops) {
                deep(|| self.regions(&mut op));
                self.carry(&mut op);
                let added =
                    op.results.first().filter(|_| op.regions.is_empty()).and_then(|result| self.offsets.get(result));
                let added = added.copied().map(|offset| self.offset_of(&op, offset)).unwrap_or_default();
                block.ops.extend([op].into_iter().chain(added));
            }
        }
    }

    /// Gives a branch or a loop one more value for each pointer that it hands on.
    fn carry(&self, op: &mut Op) {
        let added = |to: List, from: List| {
            let traced = to.of(op).iter().zip(from.of(op)).filter(|(to, _)| self.bases.contains_key(to));
            (from, traced.map(|(_, from)| self.offsets[from]).collect_vec())
        };
        let lists: FxHashMap<_, _> =
            flows(op).into_iter().flat_map(|(to, from)| [added(to, to), added(to, from)]).collect();
        lists.into_iter().for_each(|(list, more)| list.extend(op, more));
    }

    /// The operations that give `offset`, for the pointer that `op` gives.
    fn offset_of(&mut self, op: &Op, offset: Id) -> Vec<Op> {
        let (ty, mut ops) = (self.tables.types[offset].clone(), Vec::new());
        let mut operands = op.operands.iter().map(|id| *self.offsets.get(id).unwrap_or(id)).collect_vec();
        let name = match &op.name[..] {
            "tt.addptr" => {
                if self.tables.types[operands[1]] != ty {
                    ops.push(self.tables.op(op.handle, "arith.extsi", &operands[1..], Some(ty), String::new()));
                    operands[1] = ops[0].results[0];
                }
                "arith.addi"
            }
            "tt.bitcast" => {
                let [from, to] =
                    [op.operands[0], op.results[0]].map(|id| pointee_bytes(&self.tables.types[id]).unwrap_or(1));
                ops.push(constant(self.tables, op.handle, from / to, &ty));
                operands.push(ops[0].results[0]);
                "arith.muli"
            }
            name => name,
        };
        let properties =
            if name == op.name { self.tables.spellings[op.handle].properties.clone() } else { String::new() };
        ops.push(Op { results: vec![offset], ..self.tables.op(op.handle, name, &operands, None, properties) });
        ops
    }
}
