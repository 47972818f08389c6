//! Splits an offset into the start of a row and a column, by which of its terms are multiples of a pitch.

use itertools::Itertools;
use num_integer::gcd;
use rustc_hash::FxHashMap;

use super::edit::Body;
use super::flow::{Flow, Ids, Source, is_move};
use super::launch::{Argument, Launch};
use super::pointers::{Parts, pointer_operands};
use super::syntax::{is_pointer, pointee_bytes};
use crate::ir::deep;
use crate::ssa::{Id, Op};

/// Any split adds up to the offset. The analysis here only finds the one that was meant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Split {
    pointer: Id,
    /// The pointers and the integers that are taken apart.
    sums: Vec<Id>,
    /// The terms of those that make up the start of the row.
    row_terms: Vec<Id>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Row,
    Column,
}

impl Split {
    /// Works a part out, and gives it.
    pub fn trace(&self, body: &mut Body, part: Part) -> Id {
        let sums = self.sums.iter().copied().collect();
        let counts = |id| self.row_terms.contains(&id) == (part == Part::Row);
        body.shadow(&sums, &Parts { sums: &sums, counts: &counts })[&self.pointer]
    }
}

/// A value is `remainder` plus a multiple of `modulus`, which is 0 for a constant.
#[derive(Clone, Copy)]
struct Residue {
    modulus: i64,
    remainder: i64,
}

const ANY: Residue = Residue { modulus: 1, remainder: 0 };

impl Residue {
    fn constant(remainder: i64) -> Self {
        if remainder == i64::MIN { ANY } else { Self { modulus: 0, remainder } }
    }

    fn divisor(self) -> i64 {
        gcd(self.modulus, self.remainder)
    }

    fn new(modulus: Option<i64>, remainder: Option<i64>) -> Self {
        let is_small = |number: &i64| number.unsigned_abs() < 1 << 62;
        modulus
            .filter(is_small)
            .zip(remainder.filter(is_small))
            .map_or(ANY, |(modulus, remainder)| Self { modulus, remainder })
    }
}

pub struct Splitter<'a> {
    body: &'a Body,
    flow: Flow<'a>,
    launch: &'a Launch<Option<i64>>,
    residues: FxHashMap<Id, Residue>,
}

/// A split as it is being found.
#[derive(Default)]
struct Search {
    seen: Ids,
    row_terms: Ids,
    /// What the start of the row moves by, from lane to lane, from program to program and from round to round.
    step: i64,
}

impl<'a> Splitter<'a> {
    pub fn new(body: &'a Body, launch: &'a Launch<Option<i64>>) -> Self {
        Self { body, flow: Flow::of(&body.function), launch, residues: FxHashMap::default() }
    }

    fn residue(&mut self, id: Id) -> Residue {
        if let Some(&known) = self.residues.get(&id) {
            return known;
        }
        let residue = match self.flow.sources.get(&id) {
            Some(&Source::Result(op)) => deep(|| self.of_result(op)),
            Some(&Source::Counter(op)) => {
                let [start, step] = [0, 2].map(|at| deep(|| self.residue(op.operands[at])));
                Residue { modulus: gcd(start.modulus, step.divisor()), ..start }
            }
            // It is taken apart, so that what a round adds is seen by itself.
            Some(Source::Carried(_)) => ANY,
            None => match self
                .body
                .arguments()
                .iter()
                .position(|&own| own == id)
                .and_then(|at| self.launch.arguments.get(at))
            {
                Some(&Argument::Integer(Some(value))) => Residue::constant(value),
                _ => ANY,
            },
        };
        *self.residues.entry(id).or_insert(residue)
    }

    fn of_result(&mut self, op: &Op) -> Residue {
        let grid = |launch: &Launch<Option<i64>>| *launch.grid.get(op.int("axis")? as usize)?;
        match (&op.name[..], &op.operands[..]) {
            ("arith.constant", _) if let Some(&[value]) = op.ints("value") => Residue::constant(value),
            ("tt.get_program_id", _) if grid(self.launch) == Some(1) => Residue::constant(0),
            ("tt.get_num_programs", _) => grid(self.launch).map_or(ANY, Residue::constant),
            (name, &[only]) if name == "arith.extsi" || is_move(op) => self.residue(only),
            (name @ ("arith.addi" | "arith.subi" | "arith.muli"), &[a, b]) => {
                let (a, b) = (self.residue(a), self.residue(b));
                let common = Some(gcd(a.modulus, b.modulus));
                match name {
                    "arith.addi" => Residue::new(common, a.remainder.checked_add(b.remainder)),
                    "arith.subi" => Residue::new(common, a.remainder.checked_sub(b.remainder)),
                    _ => {
                        let steps = a.modulus.checked_mul(b.divisor()).zip(b.modulus.checked_mul(a.divisor()));
                        Residue::new(steps.map(|(a, b)| gcd(a.max(-i64::MAX), b)), a.remainder.checked_mul(b.remainder))
                    }
                }
            }
            _ => ANY,
        }
    }

    /// The terms of `id`, each with what it is multiplied by. A value that is no sum has none.
    fn terms(&mut self, id: Id) -> Vec<(Id, i64)> {
        let as_they_are = |ids: &[Id]| ids.iter().map(|&id| (id, 1)).collect();
        match self.flow.sources.get(&id) {
            Some(Source::Carried(ids)) => as_they_are(ids),
            Some(&Source::Result(op)) => match &op.name[..] {
                "tt.addptr" | "arith.addi" | "arith.subi" | "arith.extsi" => as_they_are(&op.operands),
                "arith.muli" => match [0, 1].map(|at| self.residue(op.operands[at])) {
                    [_, Residue { modulus: 0, remainder }] => vec![(op.operands[0], remainder)],
                    [Residue { modulus: 0, remainder }, _] => vec![(op.operands[1], remainder)],
                    _ => Vec::new(),
                },
                _ => as_they_are(pointer_operands(op)),
            },
            _ => Vec::new(),
        }
    }

    /// `id` counts `scale` times in the offset. `is_repeated` says that a loop adds it in each round.
    fn visit(&mut self, search: &mut Search, id: Id, scale: i64, pitch: i64, is_repeated: bool) -> Option<()> {
        if !search.seen.insert(id) {
            return Some(());
        }
        let residue = self.residue(id);
        let is_integer = !is_pointer(&self.body.tables.types[id]);
        let is_carried = matches!(self.flow.sources.get(&id), Some(Source::Carried(_)));
        if is_integer && !is_carried && residue.divisor().checked_mul(scale)? % pitch == 0 {
            search.row_terms.insert(id);
            let step = if is_repeated { residue.divisor() } else { residue.modulus };
            search.step = gcd(search.step, step.checked_mul(scale)?.checked_abs()?);
            return Some(());
        }
        for (at, (term, factor)) in self.terms(id).into_iter().enumerate() {
            let is_repeated = if is_carried { at > 0 } else { is_repeated };
            deep(|| self.visit(search, term, scale.checked_mul(factor)?, pitch, is_repeated))?;
        }
        Some(())
    }

    /// Whether the start of the row is made with no argument, as the start of a flat kernel's block is.
    pub fn has_constant_pitch(&self, split: &Split) -> bool {
        let inputs = self.flow.backward(split.row_terms.iter().copied(), |op| match &op.name[..] {
            "scf.for" | "tt.load" => &[],
            _ => &op.operands,
        });
        let steps = inputs.iter().filter_map(|id| match self.flow.sources.get(id) {
            Some(Source::Counter(op)) => Some(op.operands[2]),
            _ => None,
        });
        let scales = self.flow.ops.iter().filter(|op| op.name == "arith.muli" && split.sums.contains(&op.results[0]));
        let factors = scales.flat_map(|op| &op.operands).copied().filter(|id| !split.sums.contains(id));
        let others = self.flow.backward(steps.chain(factors), |op| &op.operands);
        !self.body.arguments().iter().any(|id| inputs.contains(id) || others.contains(id))
    }

    /// The one `arange` in the column, and its length, unless `mask` is made of that too.
    pub fn unmasked_block(&self, split: &Split, mask: Option<Id>) -> Option<(Id, i64)> {
        let is_column = |op: &Op| op.name == "scf.for" || !split.row_terms.contains(&op.results[0]);
        let follows = |op: &'a Op| if op.name != "tt.load" && is_column(op) { &op.operands[..] } else { &[] };
        let parts = self.flow.backward([split.pointer], follows).into_iter().filter_map(|id| self.flow.definition(id));
        let range = parts.filter(|op| op.name == "tt.make_range" && is_column(op)).exactly_one().ok()?;
        let is_masked =
            mask.is_some_and(|mask| self.flow.backward([mask], |op| &op.operands).contains(&range.results[0]));
        (!is_masked).then_some((range.results[0], range.int("end")? - range.int("start")?))
    }

    /// The split of a pointer's offset, and how many rows apart its starts are. `None` if it stays in one row.
    pub fn split(&mut self, pointer: Id, pitch: i64) -> Option<(Split, i64)> {
        let mut search = Search::default();
        self.visit(&mut search, pointer, 1, pitch, false)?;
        let pointers = search.seen.iter().filter_map(|&id| pointee_bytes(&self.body.tables.types[id]));
        (search.step != 0 && { pointers }.all_equal()).then_some(())?;
        let is_open = |id: &Id| !search.row_terms.contains(id) && self.flow.sources.contains_key(id);
        let open = Vec::from_iter(search.seen.iter().copied().filter(is_open));
        // A term with no row in it counts whole.
        let mut sums: Ids = open.iter().copied().filter(|&id| is_pointer(&self.body.tables.types[id])).collect();
        let mut known = usize::MAX;
        while std::mem::replace(&mut known, sums.len()) != sums.len() {
            for &id in &open {
                if self.terms(id).iter().any(|(term, _)| search.row_terms.contains(term) || sums.contains(term)) {
                    sums.insert(id);
                }
            }
        }
        // A product is taken apart only along a factor that is a sum itself.
        let is_whole_product = |id: &Id| {
            self.flow.definition(*id).is_some_and(|op| {
                op.name == "arith.muli" && op.operands.iter().filter(|factor| sums.contains(factor)).count() != 1
            })
        };
        (!sums.iter().any(is_whole_product)).then_some(())?;
        let [sums, row_terms] = [sums, search.row_terms].map(|ids| itertools::sorted(ids).collect());
        Some((Split { pointer, sums, row_terms }, search.step / pitch))
    }
}
