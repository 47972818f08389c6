//! Finds the 32-bit arithmetic that overflows on its way to a pointer, and makes it in 64 bits.
//!
//! A wrap that goes through a shift or an operator on bits is a hash, and stays. One that goes through a division may be
//! either, and is taken for an overflow only where it is seen to take an access outside.

use itertools::Itertools;

use super::edit::{Body, Companions, Emitter, Shadow};
use super::flags::Flags;
use super::flow::{Flow, Ids, Source, is_move};
use super::kernel::{Error, Ttir};
use super::launch::{Argument, Launch};
use super::pointers::{Traced, pointer_operands};
use super::reader::{Scope, read};
use super::sites::{Site, mask_of};
use super::syntax::integer_bits;
use crate::Place;
use crate::host::{Bound, Finding, Form, Role, Subject};
use crate::ir::{Binary, Compare, limits};
use crate::ssa::{Id, Op};

const WRAPPING: [(&str, Binary, &str); 4] = [
    ("arith.addi", Binary::Add, "+"),
    ("arith.subi", Binary::Sub, "-"),
    ("arith.muli", Binary::Mul, "*"),
    ("arith.shli", Binary::Shl, "<<"),
];

/// Nearly any loop overflows if its end is close to 2^31, which is not worth a forecast.
const LARGEST_LIKELY_SIZE: i64 = 1 << 30;

pub fn may_wrap(op: &Op) -> Option<Binary> {
    WRAPPING.iter().find(|wrapping| wrapping.0 == op.name).map(|wrapping| wrapping.1)
}

/// The operands whose low bits are all that the low bits of the result depend on.
fn summands(op: &Op) -> &[Id] {
    match &op.name[..] {
        "arith.shli" => &op.operands[..1],
        "arith.select" => &op.operands[1..],
        "scf.for" => &op.operands,
        _ if may_wrap(op).is_some() || is_move(op) => &op.operands,
        _ => &[],
    }
}

/// The operands that the result is meant to have the whole values of.
fn amounts(op: &Op, through_divisions: bool) -> &[Id] {
    match &op.name[..] {
        "arith.minsi" | "arith.maxsi" => &op.operands,
        "arith.divsi" | "arith.remsi" if through_divisions => &op.operands,
        _ => summands(op),
    }
}

/// What the offset of a site is made of.
fn offset_parts(flow: &Flow, site: &Site, through_divisions: bool) -> Ids {
    flow.backward([site.pointer], |op| match &op.name[..] {
        "tt.addptr" | "arith.extsi" => &op.operands,
        "tt.bitcast" => pointer_operands(op),
        _ => amounts(op, through_divisions),
    })
}

struct Widening;

impl Shadow for Widening {
    const ELEMENT: &'static str = "i64";

    fn plain(&self, emit: &mut Emitter, id: Id) -> Id {
        emit.wide(id)
    }

    fn derive(&self, emit: &mut Emitter, op: &Op, of: &dyn Fn(&mut Emitter, Id) -> Id) -> Id {
        if op.name == "arith.trunci" {
            return op.operands[0];
        }
        let operand = |(at, &id): (usize, &Id)| if op.name == "arith.select" && at == 0 { id } else { of(emit, id) };
        let operands = op.operands.iter().enumerate().map(operand).collect_vec();
        emit.again(op, &operands, "i64")
    }
}

/// Works `seeds`, and the amounts that are made of them, out in 64 bits too. Pointers, comparisons, extensions and loops
/// then use those. Gives the wide form of each.
pub fn widen(body: &mut Body, seeds: &[Id]) -> Companions {
    let wanted = Flow::of(&body.function).forward(seeds.iter().copied(), |op| amounts(op, true));
    let is_widened_loop = |op: &Op| op.name == "scf.for" && op.operands[..3].iter().any(|bound| wanted.contains(bound));
    body.edit(|emit, mut op| {
        if is_widened_loop(&op) {
            let block = &mut op.regions[0][0];
            let narrow = std::mem::replace(&mut block.arguments[0], emit.tables.value("i64".into()));
            let cut = emit.tables.op(op.handle, "arith.trunci", &block.arguments[..1], None, String::new());
            block.ops.insert(0, Op { results: vec![narrow], ..cut });
        }
        emit.ops.push(op);
    });
    let wide = body.shadow(&wanted, &Widening);
    body.edit(|emit, mut op| {
        let users = match &op.name[..] {
            "tt.addptr" => 1..2,
            "arith.extsi" => 0..1,
            // The predicates after these are unsigned.
            "arith.cmpi" if op.int("predicate") < Some(6) => 0..2,
            "scf.for" => 0..3,
            _ => 0..0,
        };
        if op.operands[users.clone()].iter().any(|id| wide.contains_key(id)) {
            op.operands[users].iter_mut().for_each(|id| *id = wide.get(id).copied().unwrap_or_else(|| emit.wide(*id)));
            if op.name == "arith.extsi" {
                return emit.define(op.results[0], op.operands[0]);
            }
        }
        emit.ops.push(op);
    });
    wide
}

/// Of one site.
pub struct Overflow {
    /// The results that may overflow and have a say in it, in the order of their operations.
    pub culprits: Vec<Id>,
    /// Of the question whether none does.
    pub finding: Finding,
}

/// Where a launch that is proved would first overflow, if it grew.
#[derive(Clone, Debug, PartialEq)]
pub struct Forecast {
    /// Such as `*`.
    pub operator: &'static str,
    pub place: Place,
    /// What grows: `num_programs(0)`, or the name of an argument.
    pub quantity: String,
    /// In this launch, and in the least that overflows.
    pub values: [i64; 2],
    /// The argument that the offset is into, and its elements in this launch.
    pub buffer: String,
    pub elements: i64,
}

impl Ttir {
    /// The operator and the place of the operation that gives `id`.
    pub(super) fn describe_overflow(&self, id: Id) -> (&'static str, Place) {
        let op = Flow::of(&self.body.function).definition(id);
        let operator = WRAPPING.iter().find(|wrapping| op.is_some_and(|op| op.name == wrapping.0));
        (operator.map_or("", |wrapping| wrapping.2), op.and_then(|op| self.body.tables.place(op.handle)))
    }

    /// By site. `suspects` are from the ranges of the kernel's model, and `is_unsafe` says which sites have been seen to
    /// go outside.
    pub(super) fn overflows(
        &self,
        scope: Scope,
        suspects: &Ids,
        is_unsafe: &dyn Fn(usize) -> bool,
    ) -> Result<Vec<Option<Overflow>>, Error> {
        let mut found = Vec::from_iter(self.sites.iter().map(|_| None));
        if suspects.is_empty() {
            return Ok(found);
        }
        let flow = Flow::of(&self.body.function);
        let parts =
            self.sites.iter().enumerate().flat_map(|(number, site)| offset_parts(&flow, site, is_unsafe(number)));
        let seeds = parts.filter(|id| suspects.contains(id)).sorted().dedup().collect_vec();
        if seeds.is_empty() {
            return Ok(found);
        }
        let (traced, flags) = self.with_flags_of_overflow(&seeds);
        let mut questions = Vec::new();
        let mut model = read(self, &traced, scope, &mut |visit| {
            let [pointer, mask] = [Some(visit.site.pointer), mask_of(visit.op)].map(|id| flags.get(&id?).copied());
            // A mask that overflows may turn off the very lanes in which the pointer does.
            for (flag, is_masked) in
                [(pointer, true), (mask, false)].into_iter().filter_map(|(flag, it)| Some((flag?, it)))
            {
                let (fits, p) = (visit.im.get(flag), &mut visit.im.p);
                let (index, size, always) = (p.not(fits), p.int(1), p.truth(true));
                let bound = Bound { role: Role::Inside, index, size, subject: Subject::Span(visit.site.argument) };
                visit.ask_where(if is_masked { visit.active } else { always }, vec![bound], Form::Fixed);
                questions.push(visit.number);
            }
        });
        for (number, mut findings) in questions.into_iter().zip(model.program.findings(true)?) {
            let (site, finding) = (&self.sites[number], findings.remove(0));
            let is_known =
                found[number].as_ref().is_some_and(|known: &Overflow| known.finding.counterexample.is_some());
            if !finding.open.is_empty() && !is_known {
                let inputs = flow.backward([site.pointer].into_iter().chain(site.mask), |op| {
                    if op.name == "tt.load" { &[] } else { &op.operands }
                });
                let culprits = seeds.iter().copied().filter(|seed| inputs.contains(seed)).collect();
                found[number] = Some(Overflow { culprits, finding });
            }
        }
        Ok(found)
    }

    /// The kernel with `seeds` widened, and for its pointers and masks whether they would be the same without that.
    fn with_flags_of_overflow(&self, seeds: &[Id]) -> (Traced, Companions) {
        let mut body = self.body.clone();
        let wide: Ids = widen(&mut body, seeds).into_values().collect();
        let flow = Flow::of(&body.function);
        // A wide value is defined as a copy of its formula.
        let copies = flow.ops.iter().filter(|op| op.results.first().is_some_and(|result| wide.contains(result)));
        let formulas: Ids =
            copies.filter(|op| op.regions.is_empty()).flat_map(|op| [op.operands[0], op.results[0]]).collect();
        // An overflow in a sum may cancel, so a value is tested only where more than its low bits is used.
        let needs_all_bits = |op: &Op| summands(op).is_empty() || !formulas.contains(&op.results[0]);
        let users = flow.ops.iter().filter(|op| op.regions.is_empty() && op.results.len() == 1 && needs_all_bits(op));
        let users = users.filter(|op| op.operands.iter().any(|id| wide.contains(id))).map(|op| op.results[0]).collect();
        let fits = |emit: &mut Emitter, op: &Op, id: Id| {
            (wide.contains(&id) && needs_all_bits(op)).then_some(())?;
            let ends = [(Compare::Ge, i32::MIN), (Compare::Le, i32::MAX)]
                .map(|(op, end)| emit.compare_int(op, id, end.into()));
            emit.all(ends)
        };
        let roots = self.sites.iter().flat_map(|site| [site.pointer].into_iter().chain(site.mask)).collect();
        let flags = Flags { passes_loads: false, of_result: &|_| None, of_use: &fits }.trace(&mut body, users, roots);
        (Traced::new(body, &self.bases), flags)
    }

    /// Grows each axis of the grid, and each argument that ends a loop, until ranges no longer show that all offsets fit.
    pub fn forecast(&self, launch: &Launch) -> Option<Forecast> {
        let flow = Flow::of(&self.body.function);
        let suspects = |launch: &Launch| read(self, &self.traced, Scope::exact(launch), &mut |_| {}).may_overflow;
        let (parts, known) =
            (self.sites.iter().map(|site| offset_parts(&flow, site, true)).collect_vec(), suspects(launch));
        let culprit = |launch: &Launch| {
            let mut new = suspects(launch).into_iter().filter(|id| !known.contains(id)).sorted();
            new.find_map(|id| Some((id, parts.iter().position(|parts| parts.contains(&id))?)))
        };
        let ends = flow
            .sources
            .values()
            .filter_map(|source| if let Source::Counter(op) = source { Some(op.operands[1]) } else { None });
        let ends = ends.filter(|&end| integer_bits(&self.body.tables.types[end]) == Some(32)).collect_vec();
        let integers = self.body.arguments().iter().positions(|argument| ends.contains(argument)).map(Err);
        let forecast = |knob: Result<usize, usize>| {
            let (quantity, now, most) = match (knob, knob.err().and_then(|at| launch.arguments.get(at))) {
                (Ok(axis), _) => (format!("num_programs({axis})"), launch.grid[axis], limits::GRID[axis]),
                (Err(at), Some(&Argument::Integer(value))) => (self.name(at).into(), value, LARGEST_LIKELY_SIZE),
                _ => return None,
            };
            let grown = |value| {
                let mut launch = launch.clone();
                match knob {
                    Ok(axis) => launch.grid[axis] = value,
                    Err(at) => launch.arguments[at] = Argument::Integer(value),
                }
                culprit(&launch)
            };
            let (mut fits, mut overflows, mut first) = (now.max(1), most, grown(most)?);
            while overflows - fits > 1 {
                let middle = fits + (overflows - fits) / 2;
                match grown(middle) {
                    Some(found) => (overflows, first) = (middle, found),
                    None => fits = middle,
                }
            }
            let ((operator, place), argument) = (self.describe_overflow(first.0), self.sites[first.1].argument);
            let elements = launch.tensor(argument).map_or(0, |tensor| tensor.span[1] - tensor.span[0]);
            let (values, buffer) = ([now.max(1), overflows], self.name(argument).into());
            Some(Forecast { operator, place, quantity, values, buffer, elements })
        };
        (0..3).map(Ok).chain(integers).filter_map(forecast).min_by_key(|found| found.values[1] / found.values[0])
    }
}
