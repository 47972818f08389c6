//! Says which integers of a kernel are amounts, which are meant whole, and which are a hash, which is meant to wrap.

use super::edit::Body;
use super::flow::{Flow, Ids, Source, is_move};
use super::pointers::pointer_operands;
use super::syntax::integer_bits;
use crate::ir::{Binary, Compare};
use crate::ssa::{Block, Id, Op};

const WRAPPING: [(&str, Binary, &str); 4] = [
    ("arith.addi", Binary::Add, "+"),
    ("arith.subi", Binary::Sub, "-"),
    ("arith.muli", Binary::Mul, "*"),
    ("arith.shli", Binary::Shl, "<<"),
];

/// A constant factor from this on that is odd is there to stir bits, if the product is then divided or clamped.
const LARGE_FACTOR: u64 = 1 << 16;

/// Its operator, and how Python spells that.
pub fn wrapping(op: &Op) -> Option<(Binary, &'static str)> {
    WRAPPING.iter().find(|wrapping| wrapping.0 == op.name).map(|wrapping| (wrapping.1, wrapping.2))
}

/// The operands whose low bits are all that the low bits of the result depend on.
pub fn summands(op: &Op) -> &[Id] {
    match &op.name[..] {
        "arith.shli" => &op.operands[..1],
        "arith.select" => &op.operands[1..],
        "scf.for" => &op.operands,
        _ if wrapping(op).is_some() || is_move(op) => &op.operands,
        _ => &[],
    }
}

/// Whether it is a `tl.sum` or a `tl.cumsum` of integers.
pub fn adds_lanes(op: &Op) -> bool {
    let adds = |block: &Block| match &block.ops[..] {
        [sum, last] => {
            sum.name == "arith.addi"
                && last.operands == sum.results
                && block.arguments.iter().all(|id| sum.operands.contains(id))
        }
        _ => false,
    };
    matches!(&op.name[..], "tt.reduce" | "tt.scan") && op.operands.len() == 1 && adds(&op.regions[0][0])
}

/// The predicates after these are unsigned.
pub fn is_signed_comparison(op: &Op) -> bool {
    op.name == "arith.cmpi" && op.int("predicate") < Some(6)
}

/// The arithmetic that a `for` implies, written out so that it is judged as any other is.
pub struct LoopTests {
    pub handle: usize,
    pub counter: Id,
    /// The counter plus the step.
    pub next: Id,
    /// Whether the loop is entered, and whether it goes on.
    pub tests: [Id; 2],
}

pub fn write_out_loop_tests(body: &mut Body) -> Vec<LoopTests> {
    let mut loops = Vec::new();
    body.edit(|emit, mut op| {
        if op.name == "scf.for" {
            let ([start, end, step], block) = ([0, 1, 2].map(|at| op.operands[at]), &mut op.regions[0][0]);
            let (counter, enters, first) = (block.arguments[0], emit.compare(Compare::Lt, start, end), emit.ops.len());
            let next = emit.arith("addi", &[counter, step]);
            let goes_on = emit.compare(Compare::Lt, next, end);
            block.ops.splice(..0, emit.ops.drain(first..));
            loops.push(LoopTests { handle: op.handle, counter, next, tests: [enters, goes_on] });
        }
        emit.ops.push(op);
    });
    loops
}

/// What an amount is followed through, besides sums and products.
#[derive(Clone, Copy)]
pub struct Reach {
    pub quotients: bool,
    pub remainders: bool,
    /// Those two even if they are of a hash.
    pub hashes: bool,
}

impl Reach {
    pub const SUMS: Self = Self { quotients: false, remainders: false, hashes: false };
    pub const QUOTIENTS: Self = Self { quotients: true, ..Self::SUMS };
    pub const ALL_BUT_HASHES: Self = Self { remainders: true, ..Self::QUOTIENTS };
    const ALL: Self = Self { hashes: true, ..Self::ALL_BUT_HASHES };
}

pub struct Amounts<'a> {
    pub flow: Flow<'a>,
    types: &'a [String],
    hashes: Ids,
}

impl<'a> Amounts<'a> {
    pub fn new(body: &'a Body) -> Self {
        let mut amounts = Self { flow: Flow::of(&body.function), types: &body.tables.types, hashes: Ids::default() };
        let stirs = |op: &&&Op| amounts.factor(op).is_some_and(|factor| factor >= LARGE_FACTOR && factor % 2 == 1);
        let products = amounts.flow.ops.iter().filter(stirs).map(|op| op.results[0]);
        amounts.hashes = amounts.flow.forward(products, |op| amounts.operands(op, Reach::ALL));
        amounts
    }

    fn constant(&self, id: Id) -> Option<i64> {
        self.flow.definition(id).filter(|op| op.name == "arith.constant")?.ints("value")?.first().copied()
    }

    /// The size of the constant in a product.
    fn factor(&self, op: &Op) -> Option<u64> {
        (op.name == "arith.muli").then_some(())?;
        op.operands.iter().find_map(|&id| self.constant(id)).map(i64::unsigned_abs)
    }

    /// For `a - a // b * b` and `a - (a >> b << b)`, the quotient and the product.
    fn parts_of_remainder(&self, op: &Op) -> Option<[Id; 2]> {
        (op.name == "arith.subi").then_some(())?;
        let product =
            self.flow.definition(op.operands[1]).filter(|it| matches!(&it.name[..], "arith.muli" | "arith.shli"))?;
        let divides =
            |it: &Op| matches!(&it.name[..], "arith.divsi" | "arith.shrsi") && it.operands[0] == op.operands[0];
        let quotient = product.operands.iter().find(|&&id| self.flow.definition(id).is_some_and(divides))?;
        Some([*quotient, op.operands[1]])
    }

    /// Those that the result is meant to have the whole values of.
    fn operands(&self, op: &'a Op, reach: Reach) -> &'a [Id] {
        let only_if = |is_followed: bool, operands: &'a [Id]| {
            let is_hash = !reach.hashes && operands.iter().any(|id| self.hashes.contains(id));
            if is_followed && !is_hash { operands } else { &[] }
        };
        match &op.name[..] {
            "tt.addptr" | "arith.extsi" => &op.operands,
            "tt.bitcast" => pointer_operands(op),
            "arith.minsi" | "arith.maxsi" => only_if(true, &op.operands),
            "arith.divsi" => only_if(reach.quotients, &op.operands),
            "arith.shrsi" => only_if(reach.quotients, &op.operands[..1]),
            "arith.remsi" => only_if(reach.remainders, &op.operands),
            // The order of the lanes does not matter to their sum.
            "tt.reshape" if self.flow.ops.iter().any(|sum| sum.operands == op.results && adds_lanes(sum)) => {
                &op.operands
            }
            _ if adds_lanes(op) => only_if(true, &op.operands),
            _ if self.parts_of_remainder(op).is_some() => only_if(reach.remainders, &op.operands),
            _ => summands(op),
        }
    }

    /// The amounts that `roots` are made of.
    pub fn parts(&self, roots: impl IntoIterator<Item = Id>, reach: Reach) -> Ids {
        self.flow.backward(roots, |op| self.operands(op, reach))
    }

    /// The comparisons that have a position on one side, so that both sides are amounts. `offsets` are known amounts.
    pub fn comparisons(&self, offsets: &Ids) -> Vec<&'a Op> {
        let is_source = |id: &Id| match self.flow.sources[id] {
            Source::Result(op) => matches!(&op.name[..], "tt.get_program_id" | "tt.make_range" | "tt.load"),
            _ => true,
        };
        let sources = self.flow.sources.keys().copied().filter(is_source);
        let varying = self.flow.forward(sources, |op| &op.operands);
        let positions = self.flow.forward(offsets & &varying, |op| match &op.name[..] {
            "arith.muli" if self.factor(op).is_none_or(|factor| factor >= LARGE_FACTOR) => &[],
            _ => self.operands(op, Reach::ALL_BUT_HASHES),
        });
        let has_position = |op: &&Op| is_signed_comparison(op) && op.operands.iter().any(|id| positions.contains(id));
        self.flow.ops.iter().copied().filter(has_position).collect()
    }

    /// `seeds`, and those of `known` that are made of them and have fewer than 64 bits.
    pub fn made_of(&self, seeds: impl IntoIterator<Item = Id>, known: &Ids) -> Ids {
        let remainders = known.iter().filter_map(|&id| self.parts_of_remainder(self.flow.definition(id)?));
        let known: Ids = remainders.flatten().chain(known.iter().copied()).collect();
        let is_narrow = |id: &Id| integer_bits(&self.types[*id]).is_some_and(|bits| bits < 64);
        let follows = |op: &'a Op| match op.results.first() {
            _ if op.name == "scf.for" => &op.operands[..],
            Some(result) if known.contains(result) && is_narrow(result) => self.operands(op, Reach::ALL),
            _ => &[],
        };
        let seeds = Ids::from_iter(seeds);
        let found = self.flow.forward(seeds.iter().copied().filter(is_narrow), follows);
        found.into_iter().filter(|id| known.contains(id)).chain(seeds).collect()
    }
}
