//! Makes the model of a launch, and translates the operations of Triton's own dialect.

use itertools::Itertools;

use super::amounts::{adds_lanes, wrapping};
use super::contract::Contract;
use super::flow::{Flow, Ids, is_move};
use super::kernel::Ttir;
use super::launch::{Argument, Contents, Launch, Limit, LimitKind, Quantity, Tensor};
use super::pointers::Traced;
use super::sites::{Site, access, mask_of};
use super::syntax::Tables;
use super::total::{Undefined, is_opaque_copy};
use crate::host::{Bound, Form, Interval, Operand, Operation, Program, Role, Subject, Value, Verb, View};
use crate::ir::{Binary, Compare, limits};
use crate::ssa::{Dialects, Id, Importer, Op};

/// The launches that a model is of.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub launch: &'a Launch,
    pub breadth: Breadth<'a>,
}

#[derive(Clone, Copy)]
pub enum Breadth<'a> {
    /// That one alone.
    Exact,
    /// All that a contract admits, of which it is one.
    Contract(&'a Contract),
    /// With any spans, and with any integers and grid too if it says so.
    AnySpans { and_integers: bool },
}

impl<'a> Scope<'a> {
    pub fn exact(launch: &'a Launch) -> Self {
        Self { launch, breadth: Breadth::Exact }
    }

    /// The numbers that are the same in all its launches.
    pub fn constants(self) -> Launch<Option<i64>> {
        let Breadth::Contract(contract) = self.breadth else { return self.launch.map(|_, number| Some(number)) };
        let mut constants = contract.constants();
        self.launch.map(|_, number| constants.next()?.then_some(number))
    }

    fn values(self, p: &mut Program, ttir: &Ttir) -> Launch<Value> {
        let mut formulas =
            if let Breadth::Contract(contract) = self.breadth { contract.model(p) } else { Vec::new() }.into_iter();
        self.launch.map(|quantity, number| match (self.breadth, quantity) {
            (Breadth::AnySpans { .. }, Quantity::Span(at)) => {
                p.input(&format!("span of {}", ttir.name(at)), Interval::new(0, limits::BUFFER_BYTES.into()))
            }
            (Breadth::AnySpans { and_integers: true }, Quantity::Integer(at)) => {
                p.input(ttir.name(at), ttir.range_of(at))
            }
            (Breadth::AnySpans { and_integers: true }, Quantity::Grid(axis)) => {
                p.input(&format!("num_programs({axis})"), Interval::new(1, limits::GRID[axis].into()))
            }
            _ => formulas.next().unwrap_or_else(|| p.int(number)),
        })
    }
}

/// A site, where the walk has come to it.
pub struct Visit<'a, 'b> {
    pub im: &'a mut Importer<'b>,
    pub number: usize,
    pub site: &'a Site,
    pub launch: &'a Launch<Value>,
    /// The lanes that touch the site's argument.
    pub active: Value,
    pub offset: Value,
    ttir: &'a Ttir,
}

/// The value of a limit in the model.
fn limit(p: &mut Program, ttir: &Ttir, launch: &Launch<Value>, Limit { argument, kind, bytes }: Limit) -> Value {
    let Some(tensor) = launch.tensor(argument) else { return p.int(0) };
    let (number, times) = tensor.limit(kind);
    let own = ttir.pointee_bytes(argument).unwrap_or(1);
    let scaled = p.binary_int(Binary::Mul, number, times * (own / bytes).max(1));
    p.binary_int(if kind.rounds_up() { Binary::CeilDiv } else { Binary::Div }, scaled, (bytes / own).max(1))
}

impl Visit<'_, '_> {
    pub fn limit(&mut self, kind: LimitKind) -> Value {
        limit(&mut self.im.p, self.ttir, self.launch, self.site.limit(kind))
    }

    /// That `offset` is from one limit on, and below another.
    pub fn between(&mut self, offset: Value, ends: [LimitKind; 2]) -> Bound {
        let ([start, end], p) = (ends.map(|kind| self.limit(kind)), &mut self.im.p);
        let (index, size) = (p.binary(Binary::Sub, offset, start), p.binary(Binary::Sub, end, start));
        let span =
            View { is_flat: ends[0] == LimitKind::Start, ..View::row_major(p, self.site.argument, 8, vec![size]) };
        let mut bounds = Vec::new();
        span.unit_bounds(p, index, 8, &mut bounds);
        bounds[0]
    }

    /// Those of its tensor's meaning: the ends, and then one for each gap.
    pub fn bounds(&mut self) -> Vec<Bound> {
        let mut bounds = vec![self.between(self.offset, [LimitKind::Start, LimitKind::End])];
        let tensor = self.launch.tensor(self.site.argument);
        let ratio = self.site.bytes / self.ttir.pointee_bytes(self.site.argument).unwrap_or(1);
        let range = |value| self.im.p.range(value);
        let constant = |value| (range(value).lo == range(value).hi).then(|| range(value).lo as i64);
        let is_clear = tensor.is_none_or(|tensor| tensor.has_clear_gaps(ratio, constant));
        for gap in 0..tensor.map_or(0, Tensor::gap_count) {
            let (pitch, width) = (self.limit(LimitKind::Pitch(gap)), self.limit(LimitKind::Width(gap)));
            let index = self.im.p.binary(Binary::Rem, bounds[gap].index, pitch);
            let size = if is_clear { width } else { self.im.p.opaque(Interval::new(0, 1), &[]) };
            bounds.push(Bound { role: Role::Inside, index, size, subject: Subject::Row(self.site.argument) });
        }
        if tensor.is_some_and(|tensor| tensor.alignment < self.site.bytes) {
            // An offset counts whole elements, so no lane is aligned. This is proved only where none is active.
            bounds.push(Bound { size: self.im.p.opaque(Interval::new(0, 1), &[]), ..bounds[0] });
        }
        bounds
    }

    pub fn holds(&mut self, Bound { index, size, .. }: Bound) -> Value {
        let p = &mut self.im.p;
        let ends = [p.compare_int(Compare::Ge, index, 0), p.compare(Compare::Lt, index, size)];
        p.all(ends)
    }

    /// Asks whether `bounds` hold in the active lanes where `given` does. Gives the position of the answer.
    pub fn ask(&mut self, given: &[Value], bounds: Vec<Bound>) -> usize {
        let active = self.im.p.all([self.active].into_iter().chain(given.iter().copied()));
        self.ask_where(active, bounds, Form::Fixed)
    }

    /// Asks whether `flag` is true in the active lanes.
    pub fn require(&mut self, flag: Id) -> usize {
        require(self.im, flag, self.active)
    }

    fn ask_where(&mut self, active: Value, bounds: Vec<Bound>, form: Form) -> usize {
        let operand = Operand::new(self.site.argument, self.site.verb, Some(active), bounds);
        let lanes = self.im.lanes(self.site.pointer);
        self.im.p.operation(Operation { form, lanes, operands: vec![operand] })
    }
}

impl Site {
    pub fn limit(&self, kind: LimitKind) -> Limit {
        Limit { argument: self.argument, kind, bytes: self.bytes }
    }
}

/// The results whose ranges do not show that they fit their types.
#[derive(Default)]
pub struct Suspects {
    /// Of `+`, `-`, `*` and `<<` in fewer than 64 bits.
    pub signed: Ids,
    /// The same, if they are meant unsigned.
    pub unsigned: Ids,
    /// Of casts from 64 bits to 32.
    pub cuts: Ids,
}

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.signed.is_empty() && self.unsigned.is_empty() && self.cuts.is_empty()
    }
}

/// An operation that only asks whether its operand is true.
pub const REQUIRE: &str = "tileguard.require";

fn require(im: &mut Importer, flag: Id, active: Value) -> usize {
    let (holds, lanes, p) = (im.get(flag), im.lanes(flag), &mut im.p);
    let bound = Bound { role: Role::Inside, index: p.not(holds), size: p.int(1), subject: Subject::Span(0) };
    p.operation(Operation {
        form: Form::Fixed,
        lanes,
        operands: vec![Operand::new(0, Verb::Read, Some(active), vec![bound])],
    })
}

pub struct Model {
    pub program: Program,
    pub suspects: Suspects,
    /// For each [`REQUIRE`], the position of its answer, and its operand.
    pub required: Vec<(usize, Id)>,
}

struct Reader<'a> {
    ttir: &'a Ttir,
    traced: &'a Traced,
    launch: Launch<Value>,
    program_ids: [Value; 3],
    /// The values in which Triton may see a run of consecutive integers.
    runs: Ids,
    has_unsigned: bool,
    suspects: Suspects,
    required: Vec<(usize, Id)>,
    visit: &'a mut dyn FnMut(&mut Visit),
}

/// Reads a form of the kernel, and calls `visit` at each site, which adds its questions to the model.
pub fn read(ttir: &Ttir, traced: &Traced, scope: Scope, visit: &mut dyn FnMut(&mut Visit)) -> Model {
    let types = traced.body.tables.integer_types();
    let mut im = Importer::new(&types);
    let launch = scope.values(&mut im.p, ttir);
    for (at, &id) in traced.body.arguments().iter().enumerate() {
        let Some(bits) = types[id].bits else { continue };
        let value = match launch.arguments.get(at) {
            Some(&Argument::Integer(value)) => value,
            Some(&Argument::Limit(own)) => limit(&mut im.p, ttir, &launch, own),
            _ => im.p.input(ttir.name(at), Interval::of_width(bits)),
        };
        let value = im.p.wrap(bits, value);
        im.set(id, value);
    }
    let program_ids = [0, 1, 2].map(|axis| {
        let (p, count) = (&mut im.p, launch.grid[axis]);
        let id =
            p.input(&format!("program_id({axis})"), Interval::new(0, p.range(count).hi.clamp(1, i32::MAX.into()) - 1));
        p.note_position(id, count);
        let is_launched = p.compare(Compare::Lt, id, count);
        p.open_if(is_launched);
        id
    });
    let (flow, (suspects, required)) = (Flow::of(&traced.body.function), Default::default());
    let (runs, has_unsigned) = (runs(&flow), flow.ops.iter().any(|op| op.name == "arith.extui"));
    let mut reader = Reader { ttir, traced, launch, program_ids, runs, has_unsigned, suspects, required, visit };
    im.region(&traced.body.function.regions[0], &mut reader);
    Model { program: im.p, suspects: reader.suspects, required: reader.required }
}

/// The model that asks whether each site is inside, and the number of the site of each of its operations.
pub fn read_bounds(ttir: &Ttir, traced: &Traced, scope: Scope) -> (Model, Vec<usize>) {
    let mut numbers = Vec::new();
    let model = read(ttir, traced, scope, &mut |visit| {
        let bounds = visit.bounds();
        visit.ask_where(visit.active, bounds, visit.site.form);
        numbers.push(visit.number);
    });
    (model, numbers)
}

fn runs(flow: &Flow) -> Ids {
    let ranges = flow.ops.iter().filter(|op| op.name == "tt.make_range").map(|op| op.results[0]);
    let ends_a_run =
        |op: &Op| !op.name.starts_with("arith.") && !is_move(op) || matches!(&op.name[6..], "muli" | "shli" | "cmpi");
    flow.forward(ranges, |op| if ends_a_run(op) { &[] } else { &op.operands })
}

/// The entry of `values` at `offset`, which counts from `first`. One outside gives the nearest.
fn entry(p: &mut Program, offset: Value, first: i64, values: &[i64]) -> Value {
    let (low, high) = values.split_at(values.len() / 2);
    if low.is_empty() {
        return p.int(high.first().copied().unwrap_or(0));
    }
    let middle = first + low.len() as i64;
    let (is_low, low, high) =
        (p.compare_int(Compare::Lt, offset, middle), entry(p, offset, first, low), entry(p, offset, middle, high));
    p.select(is_low, low, high)
}

impl Reader<'_> {
    fn tables(&self) -> &Tables {
        &self.traced.body.tables
    }

    fn access(&mut self, im: &mut Importer, op: &Op) {
        let (pointer, Traced { offsets, choices, .. }) = (op.operands[0], self.traced);
        let mask = mask_of(op).map(|mask| im.get(mask)).unwrap_or_else(|| im.p.truth(true));
        let offset = offsets.get(&pointer).map(|&offset| im.get(offset)).unwrap_or_else(|| im.p.int(0));
        let sites = self.ttir.sites_of(op);
        for (number, site) in sites.clone().zip(&self.ttir.sites[sites.clone()]) {
            let mut active = mask;
            if let Some(&choice) = choices.get(&pointer) {
                let choice = im.get(choice);
                let is_chosen = im.p.compare_int(Compare::Eq, choice, site.argument as i64);
                active = im.p.and(mask, is_chosen);
            }
            (self.visit)(&mut Visit { im, number, site, launch: &self.launch, active, offset, ttir: self.ttir });
        }
        if op.name == "tt.load" && im.types[op.results[0]].bits.is_some() {
            let site = self.ttir.sites[sites].iter().exactly_one().ok();
            let known = site.and_then(|site| self.contents(im, op, site, mask, offset));
            let loaded = known.unwrap_or_else(|| im.opaque(op.results[0]));
            let value = op.operands.get(2).map(|&other| im.get(other)).map(|other| im.p.select(mask, loaded, other));
            im.set(op.results[0], value.unwrap_or(loaded));
        }
    }

    /// What a load gives but for its `other`, if the launch says.
    fn contents(&self, im: &mut Importer, op: &Op, site: &Site, mask: Value, offset: Value) -> Option<Value> {
        (Some(site.bytes) == self.ttir.pointee_bytes(site.argument)).then_some(())?;
        let (lanes, p) = (im.lanes(site.pointer), &mut im.p);
        let stored = match self.launch.tensor(site.argument)?.contents.as_ref()? {
            Contents::All(values) => entry(p, offset, 0, values),
            &Contents::Between([least, most]) => p.opaque(Interval::new(least.into(), most.into()), &lanes),
            Contents::Samples(samples) => {
                let (mut is_sampled, mut value) = (p.truth(false), p.int(0));
                for &[at, sample] in samples {
                    let (is_here, sample) = (p.compare_int(Compare::Eq, offset, at), p.int(sample));
                    (is_sampled, value) = (p.or(is_sampled, is_here), p.select(is_here, sample, value));
                }
                let has_other = p.truth(op.operands.len() > 2);
                let is_known = p.select(mask, is_sampled, has_other);
                p.assume(is_known);
                return Some(value);
            }
        };
        // A lane that is off, or that is outside the tensor, may give anything.
        let (end, zero) = (self.launch.tensor(site.argument)?.span[1], p.int(0));
        let tests = [mask, p.compare(Compare::Ge, offset, zero), p.compare(Compare::Lt, offset, end)];
        let (is_stored, anything) = (p.all(tests), im.opaque(op.results[0]));
        Some(im.p.select(is_stored, stored, anything))
    }

    /// Triton takes it that `//` and `%` have no negative dividend. For one that is, it may give all lanes of an aligned
    /// run the quotient of the first, and consecutive remainders.
    fn division(&self, im: &mut Importer, op: &Op) -> Option<Value> {
        let (value, [a, b]) = (im.arithmetic(op)?, [0, 1].map(|at| im.get(op.operands[at])));
        let (p, label) = (&mut im.p, Undefined::NegativeDividend(op.handle).label());
        let parity = p.binary_int(Binary::Rem, b, 2);
        let is_plain = p.compare_int(Compare::Ge, a, 0);
        let is_defined = p.or(is_plain, parity);
        Some(p.defined_if(label, is_defined, value))
    }

    fn note_overflow(&mut self, im: &mut Importer, op: &Op, bits: u32) {
        let (result, [a, b]) = (op.results[0], [0, op.operands.len() - 1].map(|at| im.get(op.operands[at])));
        let exact = wrapping(op).map_or(a, |(binary, _)| im.p.binary(binary, a, b));
        let fits = im.p.range(exact).is_within(Interval::of_width(bits));
        let has_no_sign = || [a, b, exact].iter().all(|&value| im.p.range(value).lo >= 0);
        if wrapping(op).is_some() {
            self.suspects.signed.extend((!fits).then_some(result));
            self.suspects.unsigned.extend((self.has_unsigned && !(fits && has_no_sign())).then_some(result));
        } else {
            self.suspects.cuts.extend((!fits && bits == 32).then_some(result));
        }
    }

    /// A sum of values that may be anything, as loaded ones may, is not suspected.
    fn note_sum(&mut self, im: &mut Importer, op: &Op) {
        let (term, ty) = (im.get(op.operands[0]), &im.types[op.operands[0]]);
        let count = op.int("axis").and_then(|axis| ty.shape.get(axis as usize)).map_or(1, |&count| count as i64);
        let (sum, all) = (im.p.binary_int(Binary::Mul, term, count), Interval::of_width(32));
        let is_suspect = ty.bits == Some(32) && im.p.range(term) != all && !im.p.range(sum).is_within(all);
        self.suspects.signed.extend(is_suspect.then_some(op.results[0]));
    }

    fn integer(&mut self, im: &mut Importer, op: &Op) -> Option<Value> {
        let (&[result], types) = (&op.results[..], im.types) else { return None };
        op.operands.iter().chain([&result]).all(|&id| types[id].bits.is_some()).then_some(())?;
        Some(match &op.name[..] {
            "tt.get_program_id" => *self.program_ids.get(op.int("axis")? as usize)?,
            "tt.get_num_programs" => *self.launch.grid.get(op.int("axis")? as usize)?,
            "tt.make_range" => {
                let lane = im.lanes(result)[0];
                im.p.binary_int(Binary::Add, lane, op.int("start")?)
            }
            "tt.splat" | "tt.broadcast" => im.get(op.operands[0]),
            "tt.expand_dims" | "tt.reshape" if is_move(op) => {
                let source = im.get(op.operands[0]);
                im.p.reshape(source, &types[op.operands[0]].shape, &types[result].shape)
            }
            "tt.reshape" => {
                let (source, lanes) = (im.get(op.operands[0]), im.lanes(result));
                (!im.p.may_be_undefined(source)).then(|| im.p.opaque(im.p.range(source), &lanes))?
            }
            "tt.trans" => im.transposed(op, "order")?,
            "math.absi" => {
                let (value, zero) = (im.get(op.operands[0]), im.p.int(0));
                let negated = im.p.binary(Binary::Sub, zero, value);
                let larger = im.p.binary(Binary::Max, value, negated);
                im.p.wrap(types[result].bits?, larger)
            }
            "arith.divsi" | "arith.remsi" if self.runs.contains(&op.operands[0]) => self.division(im, op)?,
            _ if is_opaque_copy(op, self.tables()) => im.get(op.operands[0]),
            _ => {
                let may_wrap = wrapping(op).is_some() || op.name == "arith.trunci";
                self.note_overflow(im, op, types[result].bits.filter(|bits| may_wrap && (8..64).contains(bits))?);
                return None;
            }
        })
    }

    /// A result of a reduction that only ever chooses among its inputs, as that of `argmax` does, is one of them.
    fn reduction(im: &mut Importer, op: &Op) {
        let (block, count) = (&op.regions[0][0], op.operands.len());
        let (flow, yielded) = (Flow::of(op), block.ops.last().map_or(&[][..], |last| &last.operands));
        let chosen = |op: &'_ Op| match &op.name[..] {
            "arith.select" => 1..3,
            "arith.maxsi" | "arith.minsi" => 0..2,
            _ => 0..0,
        };
        for (at, (&result, &combined)) in op.results.iter().zip(yielded).enumerate() {
            let is_own = |id: &Id| match flow.definition(*id) {
                Some(choice) => !chosen(choice).is_empty(),
                None => [block.arguments[at], block.arguments[count + at]].contains(id),
            };
            if im.types[result].bits.is_some()
                && flow.backward([combined], |op| &op.operands[chosen(op)]).iter().all(is_own)
            {
                let (input, lanes) = (im.get(op.operands[at]), im.lanes(result));
                let range = im.p.range(input);
                if !im.p.may_be_undefined(input) {
                    let value = im.p.opaque(range, &lanes);
                    im.set(result, value);
                }
            }
        }
    }
}

impl Dialects for Reader<'_> {
    fn translate(&mut self, im: &mut Importer, op: &Op) -> bool {
        match &op.name[..] {
            // A launch may make it false, and would then prove everything.
            "llvm.intr.assume" => return true,
            REQUIRE => {
                let always = im.p.truth(true);
                self.required.push((require(im, op.operands[0], always), op.operands[0]));
                return true;
            }
            _ if adds_lanes(op) => self.note_sum(im, op),
            "tt.reduce" => Self::reduction(im, op),
            _ if access(op).is_some() => {
                self.access(im, op);
                return true;
            }
            _ => {}
        }
        self.integer(im, op).inspect(|&value| im.set(op.results[0], value)).is_some()
    }
}
