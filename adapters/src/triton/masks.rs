//! Writes the mended kernel.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::edit::{Body, Companions, Emitter};
use super::flags::Flags;
use super::flow::{Flow, Ids, Source};
use super::kernel::Ttir;
use super::launch::{Launch, Limit, LimitKind};
use super::pointers::{Traced, pointer_operands};
use super::rows::{Part, Split};
use super::sites::{Site, access, mask_of};
use super::syntax::{integer_bits, shape_and_element};
use super::total::{Undefined, make_total};
use super::widen::widen;
use crate::host::{Check, Outside, Test, Verb};
use crate::ir::{Binary, Compare};
use crate::ssa::{Block, Id, Op};

/// What Triton specializes an integer argument on.
const DIVISIBILITY: i64 = 16;

/// The ends of a range that a mask tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ends {
    pub lower: bool,
    pub upper: bool,
}

impl Ends {
    pub const NONE: Self = Self { lower: false, upper: false };
    pub const BOTH: Self = Self { lower: true, upper: true };

    pub(super) fn of<'a>(checks: impl IntoIterator<Item = &'a Check> + Clone) -> Self {
        let has = |test| checks.clone().into_iter().any(|check| check.test == test);
        Self { lower: has(Test::Lower), upper: has(Test::Upper) }
    }
}

/// What is added to the mask of one site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct SiteMask {
    /// Of its tensor or its storage.
    pub ends: Ends,
    /// With columns that stay in their rows, those ends are tested on the start of the row. That is the same for all
    /// lanes of a vector, and often for all rounds of a loop.
    pub by_row: Option<Split>,
    pub columns: Vec<(Split, LimitKind, Ends)>,
    /// How many levels of gaps it leaves out.
    pub gaps: usize,
}

/// A hidden argument, and the limits that it has the value of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slot {
    pub limits: Vec<Limit>,
    /// `None` for the constant 0, which takes no argument. Otherwise its bits, and whether it is round.
    pub kind: Option<(u32, bool)>,
}

fn kind_of(value: i64) -> Option<(u32, bool)> {
    (value != 0).then(|| (if i32::try_from(value).is_ok() { 32 } else { 64 }, value % DIVISIBILITY == 0))
}

/// All that makes a mended kernel differ from its original.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Masks {
    /// The values that are worked out in 64 bits.
    pub(super) widened: Vec<Id>,
    pub(super) made_total: Vec<Undefined>,
    /// By site.
    pub(super) sites: Vec<SiteMask>,
    pub(super) slots: Vec<Slot>,
    pub outside: Outside,
}

impl SiteMask {
    fn limits(&self) -> impl Iterator<Item = LimitKind> {
        let ends = [(self.ends.lower || self.gaps > 0, LimitKind::Start), (self.ends.upper, LimitKind::End)];
        let gaps = (0..self.gaps).flat_map(|gap| [LimitKind::Pitch(gap), LimitKind::Width(gap)]);
        let columns = self.columns.iter().filter(|column| column.2.upper).map(|column| column.1);
        ends.into_iter().filter_map(|(is_tested, kind)| is_tested.then_some(kind)).chain(gaps).chain(columns)
    }
}

impl Masks {
    pub(super) fn none(ttir: &Ttir) -> Self {
        let (sites, (widened, made_total, slots)) = (vec![SiteMask::default(); ttir.sites.len()], Default::default());
        Self { widened, made_total, sites, slots, outside: Outside::Ignore }
    }

    /// By site.
    pub fn ends(&self) -> Vec<Ends> {
        self.sites.iter().map(|site| site.ends).collect()
    }

    /// The bits of each hidden integer argument. They follow the kernel's own, and any counts come last.
    pub fn hidden_bits(&self) -> Vec<u32> {
        self.slots.iter().filter_map(|slot| Some(slot.kind?.0)).collect()
    }

    /// Gives each limit a slot. Limits of one value share theirs, so that their masks can be one.
    pub(super) fn assign_slots(&mut self, ttir: &Ttir, launch: &Launch) {
        let limits =
            ttir.sites.iter().zip(&self.sites).flat_map(|(site, mask)| mask.limits().map(|kind| site.limit(kind)));
        let groups = limits.sorted().dedup().into_group_map_by(|&limit| ttir.value_of(limit, launch)).into_iter();
        let slots = groups.map(|(value, limits)| Slot { limits, kind: kind_of(value) });
        self.slots = slots.sorted_by_key(|slot| slot.limits[0]).collect();
    }
}

impl Ttir {
    fn value_of(&self, Limit { argument, kind, bytes }: Limit, launch: &Launch) -> i64 {
        let (number, times) = launch.tensor(argument).map_or((0, 1), |tensor| tensor.limit(kind));
        let total = number.saturating_mul(times).saturating_mul(self.pointee_bytes(argument).unwrap_or(1));
        if kind.rounds_up() { Binary::CeilDiv } else { Binary::Div }.on_ints(total, bytes)
    }

    /// The hidden integers for a launch. `None` if they are not of the kinds that the kernel was compiled for.
    pub fn hidden_values(&self, masks: &Masks, launch: &Launch) -> Option<Vec<i64>> {
        let value = |slot: &Slot| {
            let value = slot.limits.iter().map(|&limit| self.value_of(limit, launch)).all_equal_value().ok()?;
            (kind_of(value) == slot.kind).then_some(value)
        };
        masks.slots.iter().map(value).filter(|&value| value != Some(0)).collect()
    }

    /// The kernel with the arithmetic of `masks`, and no mask yet.
    pub(super) fn prepared(&self, masks: &Masks) -> Traced {
        let mut body = self.body.clone();
        widen(&mut body, &masks.widened);
        make_total(&mut body, &masks.made_total);
        Traced::new(body, &self.bases)
    }

    /// The text of the mended module.
    pub fn masked(&self, masks: &Masks) -> String {
        let Traced { mut body, offsets, choices } = self.prepared(masks);
        let rows = masks.sites.iter().filter_map(|mask| Some((mask.by_row.as_ref()?, Part::Row)));
        let columns = masks.sites.iter().flat_map(|mask| &mask.columns).map(|column| (&column.0, Part::Column));
        let parts =
            rows.chain(columns).unique().map(|(split, part)| ((split, part), split.trace(&mut body, part))).collect();
        let (limits, counts) = self.add_arguments(&mut body, masks);
        let (flow, arguments) = (Flow::of(&body.function), body.arguments().to_vec());
        let carried = flow.sources.iter().filter(|(_, source)| matches!(source, Source::Carried(_))).map(|(&id, _)| id);
        let carried = flow.forward(carried, pointer_operands);
        let masker = Masker { ttir: self, masks, arguments, carried, offsets, choices, parts, limits, counts };
        let mut presences = Companions::default();
        body.edit(|emit, op| masker.mask(emit, op, &mut presences));
        drop_absent_writes(&mut body, &presences);
        self.print(body)
    }

    /// Gives the argument of each limit that has one, and that of the counts.
    fn add_arguments(&self, body: &mut Body, masks: &Masks) -> (FxHashMap<Limit, Id>, Option<Id>) {
        let (mut promises, mut limits) =
            (self.promises().into_iter().map(String::from).collect_vec(), FxHashMap::default());
        let Body { function, tables } = body;
        let mut add = |ty: String, promise: String| {
            function.regions[0][0].arguments.push(tables.value(ty));
            promises.push(promise);
            tables.types.len() - 1
        };
        for (slot, (bits, is_round)) in masks.slots.iter().filter_map(|slot| Some((slot, slot.kind?))) {
            let promise = if is_round { format!("{{tt.divisibility = {DIVISIBILITY} : i32}}") } else { "{}".into() };
            let argument = add(format!("i{bits}"), promise);
            limits.extend(slot.limits.iter().map(|&limit| (limit, argument)));
        }
        let counts = (masks.outside == Outside::Count).then(|| add("!tt.ptr<i64>".into(), "{}".into()));
        let types = function.regions[0][0].arguments.iter().map(|&id| &tables.types[id]).join(", ");
        tables.set_property(function, "function_type", &format!("({types}) -> ()"));
        tables.set_property(function, "arg_attrs", &format!("[{}]", promises.join(", ")));
        (limits, counts)
    }
}

struct Masker<'a> {
    ttir: &'a Ttir,
    masks: &'a Masks,
    arguments: Vec<Id>,
    /// The pointers that have come through a branch or a loop.
    carried: Ids,
    offsets: Companions,
    choices: Companions,
    parts: FxHashMap<(&'a Split, Part), Id>,
    limits: FxHashMap<Limit, Id>,
    /// The argument with an `i64` for each site, if the masks count.
    counts: Option<Id>,
}

impl Masker<'_> {
    /// As an `i64` in the shape of the site.
    fn limit(&self, emit: &mut Emitter, site: &Site, kind: LimitKind) -> Id {
        let scalar = self.limits.get(&site.limit(kind)).map(|&argument| emit.wide(argument));
        match scalar {
            Some(scalar) => emit.spread(scalar, site.pointer),
            None => emit.constant(0, emit.like(site.pointer, "i64")),
        }
    }

    /// The lanes that are not outside the argument of a site. `None` if it needs no mask.
    fn inside(&self, emit: &mut Emitter, site: &Site, mask: &SiteMask) -> Option<Id> {
        (*mask != SiteMask::default()).then_some(())?;
        let offset = self.offsets.get(&site.pointer).copied().unwrap_or_else(|| emit.constant(0, "i64".into()));
        let (tested, mut tests) =
            (mask.by_row.as_ref().map_or(offset, |split| self.parts[&(split, Part::Row)]), Vec::new());
        if mask.ends.lower {
            let start = self.limit(emit, site, LimitKind::Start);
            tests.push(emit.compare(Compare::Ge, tested, start));
        }
        if mask.ends.upper {
            let end = self.limit(emit, site, LimitKind::End);
            tests.push(emit.compare(Compare::Lt, tested, end));
        }
        for &(ref split, kind, ends) in &mask.columns {
            let column = self.parts[&(split, Part::Column)];
            tests.extend(ends.lower.then(|| emit.compare_int(Compare::Ge, column, 0)));
            let width = ends.upper.then(|| self.limit(emit, site, kind));
            tests.extend(width.map(|width| emit.compare(Compare::Lt, column, width)));
        }
        let mut rest = offset;
        for gap in 0..mask.gaps {
            let start = (gap == 0).then(|| self.limit(emit, site, LimitKind::Start));
            rest = start.map_or(rest, |start| emit.arith("subi", &[rest, start]));
            let [pitch, width] =
                [LimitKind::Pitch(gap), LimitKind::Width(gap)].map(|kind| self.limit(emit, site, kind));
            rest = emit.arith("remui", &[rest, pitch]);
            tests.push(emit.compare(Compare::Lt, rest, width));
        }
        let inside = emit.all(tests)?;
        let is_other =
            self.choices.get(&site.pointer).map(|&choice| emit.compare_int(Compare::Ne, choice, site.argument as i64));
        Some(is_other.map_or(inside, |is_other| emit.arith("ori", &[is_other, inside])))
    }

    /// Traps on the lanes that `mask` leaves on and that are not `inside`, or counts them for the site with this number.
    fn observe(&self, emit: &mut Emitter, number: usize, mask: Option<Id>, inside: Id) {
        let outside = emit.not(inside);
        let lost = mask.map_or(outside, |mask| emit.arith("andi", &[mask, outside]));
        let Some(counts) = self.counts else {
            let (is_fine, message) = (emit.not(lost), "message = \"an access is outside its tensor\"");
            return emit.ops.push(emit.tables.op(emit.at, "tt.assert", &[is_fine], None, message.into()));
        };
        let number = emit.constant(number as i64, "i32".into());
        let count = emit.op("tt.addptr", &[counts, number], emit.ty(counts), "");
        let (count, one) = (emit.spread(count, lost), emit.constant(1, emit.like(lost, "i64")));
        let relaxed_add = "atomic_rmw_op = 4 : i32, scope = 1 : i32, sem = 1 : i32";
        emit.op("tt.atomic_rmw", &[count, one, lost], emit.ty(one), relaxed_add);
    }

    /// The pointer of these sites, made of the very offset that their masks test. A loop then carries only that, and no
    /// proof has to find out that the two keep step.
    fn at_offset(&self, emit: &mut Emitter, sites: &[Site]) -> Id {
        let (pointer, mut chosen) = (sites[0].pointer, None);
        let ty = shape_and_element(&emit.tables.types[pointer]).1.to_owned();
        for site in sites {
            let base = self.arguments[site.argument];
            let base = if emit.ty(base) == ty { base } else { emit.op("tt.bitcast", &[base], ty.clone(), "") };
            let base = emit.spread(base, pointer);
            chosen = Some(chosen.map_or(base, |other| {
                let is_chosen = emit.compare_int(Compare::Eq, self.choices[&pointer], site.argument as i64);
                emit.arith("select", &[is_chosen, base, other])
            }));
        }
        emit.op("tt.addptr", &[chosen.unwrap_or(pointer), self.offsets[&pointer]], emit.ty(pointer), "")
    }

    /// `presences` gets, for a load with no `other`, the lanes that it really reads or that its own mask turns off.
    fn mask(&self, emit: &mut Emitter, mut op: Op, presences: &mut Companions) {
        let (numbers, mut tests) = (self.ttir.sites_of(&op), Vec::new());
        for number in numbers.clone() {
            let Some(inside) = self.inside(emit, &self.ttir.sites[number], &self.masks.sites[number]) else { continue };
            if self.masks.outside != Outside::Ignore {
                self.observe(emit, number, mask_of(&op), inside);
            }
            tests.push(inside);
        }
        let Some(inside) = emit.all(tests) else { return emit.ops.push(op) };
        if self.carried.contains(&op.operands[0])
            && self.masks.sites[numbers.clone()].iter().all(|mask| mask.by_row.is_none())
        {
            op.operands[0] = self.at_offset(emit, &self.ttir.sites[numbers]);
        }
        if may_be_absent(&op, &emit.tables.types) {
            let is_off = mask_of(&op).map(|mask| emit.not(mask));
            presences.insert(op.results[0], is_off.map_or(inside, |is_off| emit.arith("ori", &[is_off, inside])));
        }
        restrict(emit, op, inside);
    }
}

/// Whether it loads integers, and does not say what a lane that is off gives.
pub(super) fn may_be_absent(op: &Op, types: &[String]) -> bool {
    op.name == "tt.load" && op.operands.len() < 3 && integer_bits(&types[op.results[0]]).is_some()
}

pub(super) const PRESENCE: Flags = Flags { passes_loads: true, of_result: &|_| None, of_use: &|_, _, _| None };

pub(super) fn written_pointers(flow: &Flow) -> Vec<Id> {
    flow.ops
        .iter()
        .filter(|op| access(op).is_some_and(|(verb, _)| verb != Verb::Read))
        .map(|op| op.operands[0])
        .collect()
}

/// An index that was read outside its tensor names nothing, so a write through it is dropped.
fn drop_absent_writes(body: &mut Body, presences: &Companions) {
    let (seeds, roots) = (presences.keys().copied().collect(), written_pointers(&Flow::of(&body.function)));
    let of_result = |op: &Op| presences.get(&op.results[0]).copied();
    let flags = Flags { of_result: &of_result, ..PRESENCE }.trace(body, seeds, roots);
    body.edit(|emit, op| {
        let is_scalar = |op: &Op| !emit.tables.types[op.operands[0]].starts_with("tensor");
        let can_drop = access(&op).is_some_and(|(verb, mask)| verb != Verb::Read && (mask.is_some() || is_scalar(&op)));
        match op.operands.first().filter(|_| can_drop).and_then(|pointer| flags.get(pointer)) {
            Some(&is_present) => restrict(emit, op, is_present),
            None => emit.ops.push(op),
        }
    });
}

/// Emits an access so that it touches only the lanes where `holds`. The others give 0, or a load's `other`.
fn restrict(emit: &mut Emitter, mut op: Op, holds: Id) {
    let result = op.results.first().copied();
    let fill = result.map(|result| emit.constant(0, emit.ty(result)));
    let Some(position) = access(&op).and_then(|(_, mask)| mask) else { return branch(emit, op, holds, fill) };
    match op.operands.get(position) {
        Some(&mask) => op.operands[position] = emit.arith("andi", &[mask, holds]),
        None => op.operands.push(holds),
    }
    let (Some(result), Some(fill)) = (result, fill) else { return emit.ops.push(op) };
    if op.name == "tt.load" {
        op.operands.resize(3, fill);
        emit.tables.set_property(&op, "operandSegmentSizes", "array<i32: 1, 1, 1>");
        return emit.ops.push(op);
    }
    // An atomic gives no defined value in a lane that is off.
    let old = emit.tables.value(emit.ty(result));
    emit.ops.push(Op { results: vec![old], ..op });
    let select = emit.tables.op(emit.at, "arith.select", &[holds, old, fill], None, String::new());
    emit.ops.push(Op { results: vec![result], ..select });
}

/// For a scalar operation that takes no mask.
fn branch(emit: &mut Emitter, mut op: Op, holds: Id, fill: Option<Id>) {
    let results = op.results.clone();
    op.results.iter_mut().for_each(|result| *result = emit.tables.value(emit.ty(*result)));
    let [then, otherwise] =
        [&op.results[..], fill.as_slice()].map(|ids| emit.tables.op(emit.at, "scf.yield", ids, None, String::new()));
    let regions = [vec![op, then], vec![otherwise]].map(|ops| vec![Block { arguments: Vec::new(), ops }]).into();
    emit.ops.push(Op { results, regions, ..emit.tables.op(emit.at, "scf.if", &[holds], None, String::new()) });
}
