//! Which values of a function are computed from which.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::deep;
use crate::ssa::{Block, Id, Op};

pub type Ids = FxHashSet<Id>;

/// Whether it only moves the lanes of its one operand.
pub fn is_move(op: &Op) -> bool {
    matches!(&op.name[..], "tt.splat" | "tt.broadcast" | "tt.expand_dims" | "tt.trans" | "tt.reshape")
        && op.ints("allow_reorder").is_none()
}

pub fn each_op<'a>(regions: &'a [Vec<Block>], visit: &mut impl FnMut(&'a Op)) {
    for op in regions.iter().flatten().flat_map(|block| &block.ops) {
        visit(op);
        deep(|| each_op(&op.regions, visit));
    }
}

/// A list of values of an operation, from a position on. The blocks are those of its regions.
#[derive(Clone, Copy)]
pub enum List {
    Operands(usize),
    Results,
    Arguments { region: usize, from: usize },
    Yielded { region: usize, from: usize },
}

impl List {
    pub fn of(self, op: &Op) -> &[Id] {
        match self {
            Self::Operands(from) => &op.operands[from..],
            Self::Results => &op.results,
            Self::Arguments { region, from } => &op.regions[region][0].arguments[from..],
            Self::Yielded { region, from } => {
                op.regions[region].first().and_then(|block| block.ops.last()).map_or(&[], |last| &last.operands[from..])
            }
        }
    }
}

/// Lists that a branch or a loop defines, and the lists that flow into each of them.
pub struct Carry {
    pub to: Vec<List>,
    pub from: Vec<List>,
}

pub fn carries(op: &Op) -> Vec<Carry> {
    let (arguments, yielded) =
        (|region, from| List::Arguments { region, from }, |region, from| List::Yielded { region, from });
    let carry = |to: &[List], from: &[List]| Carry { to: to.into(), from: from.into() };
    match &op.name[..] {
        "scf.if" => vec![carry(&[List::Results], &[yielded(0, 0), yielded(1, 0)])],
        "scf.for" => vec![carry(&[List::Results, arguments(0, 1)], &[List::Operands(3), yielded(0, 0)])],
        "scf.while" => vec![
            carry(&[arguments(0, 0)], &[List::Operands(0), yielded(1, 0)]),
            carry(&[arguments(1, 0), List::Results], &[yielded(0, 1)]),
        ],
        _ => Vec::new(),
    }
}

/// Where a value comes from.
pub enum Source<'a> {
    Result(&'a Op),
    /// A branch or a loop hands on one of these. For a loop, the first is what it starts as.
    Carried(Vec<Id>),
    /// Of this `scf.for`.
    Counter(&'a Op),
}

pub struct Flow<'a> {
    /// In order.
    pub ops: Vec<&'a Op>,
    /// An argument of the function, or of any other block, has none.
    pub sources: FxHashMap<Id, Source<'a>>,
    /// Those that have one, in the order of their operations.
    order: Vec<Id>,
}

impl<'a> Flow<'a> {
    pub fn of(function: &'a Op) -> Self {
        let (mut ops, mut sources) = (Vec::new(), Vec::new());
        each_op(&function.regions, &mut |op| {
            ops.push(op);
            let carries = carries(op);
            sources.extend(op.results.iter().filter(|_| carries.is_empty()).map(|&id| (id, Source::Result(op))));
            sources.extend((op.name == "scf.for").then(|| (op.regions[0][0].arguments[0], Source::Counter(op))));
            for Carry { to, from } in carries {
                let carried =
                    |at| Source::Carried(from.iter().filter_map(|list| list.of(op).get(at)).copied().collect());
                sources.extend(
                    to.iter().flat_map(|list| list.of(op).iter().enumerate()).map(|(at, &id)| (id, carried(at))),
                );
            }
        });
        Self { ops, order: sources.iter().map(|source| source.0).collect(), sources: sources.into_iter().collect() }
    }

    pub fn definition(&self, id: Id) -> Option<&'a Op> {
        if let Some(&Source::Result(op)) = self.sources.get(&id) { Some(op) } else { None }
    }

    /// `follows` chooses among the operands of an operation. For a counter, it is given the loop.
    fn inputs<'b>(&'b self, id: Id, follows: &impl Fn(&'a Op) -> &'a [Id]) -> &'b [Id] {
        match self.sources.get(&id) {
            Some(&Source::Result(op)) => follows(op),
            Some(&Source::Counter(op)) => follows(op).get(..3).unwrap_or_default(),
            Some(Source::Carried(ids)) => ids,
            None => &[],
        }
    }

    /// `roots`, and all that they are computed from.
    pub fn backward(&self, roots: impl IntoIterator<Item = Id>, follows: impl Fn(&'a Op) -> &'a [Id]) -> Ids {
        let (mut found, mut pending) = (Ids::default(), Vec::from_iter(roots));
        while let Some(id) = pending.pop() {
            if found.insert(id) {
                pending.extend(self.inputs(id, &follows));
            }
        }
        found
    }

    /// `seeds`, and all that is computed from them.
    pub fn forward(&self, seeds: impl IntoIterator<Item = Id>, follows: impl Fn(&'a Op) -> &'a [Id]) -> Ids {
        let (mut found, mut known) = (Ids::from_iter(seeds), 0);
        while std::mem::replace(&mut known, found.len()) < found.len() {
            for &id in &self.order {
                if self.inputs(id, &follows).iter().any(|input| found.contains(input)) {
                    found.insert(id);
                }
            }
        }
        found
    }

    /// The conditions and the bounds that decide what runs.
    pub fn controls(&self) -> impl Iterator<Item = Id> {
        let controls = |op: &&'a Op| match &op.name[..] {
            "scf.for" => &op.operands[..3],
            "scf.if" | "scf.condition" => &op.operands[..1],
            name if name.starts_with("cf.") => &op.operands,
            _ => &[],
        };
        self.ops.iter().flat_map(controls).copied()
    }
}
