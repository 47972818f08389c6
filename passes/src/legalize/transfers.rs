//! The ladder of rewrites for `cp.async`, cheapest first.

use tileguard_ir::*;

use super::accesses::{Lanes, constant, name_and_span};
use super::plan::{Purpose, chunks};
use super::rewriter::{Guard, Rewriter, Scope};
use crate::analysis::{Condition, Conditions, Rule, Usage};
use crate::prover::{Budget, Context, Interval};

/// A transfer of more 16-byte copies than this becomes a loop.
const MAX_UNROLLED_COPIES: u32 = 4;

/// A transfer whose operands can be repeated.
#[derive(Clone)]
struct Move {
    to: Place,
    from: Place,
    form: TransferForm,
    take: Option<ExprId>,
    live: Option<ExprId>,
    /// The transfer of the kernel that this is, or is a part of.
    original: Transfer,
}

/// One way to do a move, and what has to be tested for it.
struct Rung {
    tests: Vec<ExprId>,
    moves: Vec<Move>,
}

impl Rewriter<'_, '_> {
    pub(super) fn transfer(&mut self, transfer: &Transfer) {
        let scope = &mut Scope::Statement;
        let (to, from) =
            (self.repeatable_place(transfer.destination, scope), self.repeatable_place(transfer.source, scope));
        let take = transfer.take.map(|take| self.repeatable(take, "take", scope));
        let live = transfer.zero_unless.map(|live| self.repeatable(live, "live", scope));
        let whole = Move { to, from, form: transfer.form, take, live, original: *transfer };
        let context = self.context_of(transfer.source);

        if self.a.has_legal_size(&whole.from, true) {
            return self.guard_destination(context, &whole);
        }
        if take.is_some() && whole.from.lanes() > 0 {
            return self.synchronous(context, &whole);
        }
        let total = self.a.b.bits(&whole.from);
        let mut first_bit =
            if total / 128 > MAX_UNROLLED_COPIES { self.copy_in_loop(context, &whole, total / 128) } else { 0 };
        for bits in chunks(total - first_bit) {
            let part = self.part(&whole, first_bit, bits);
            if bits >= 32 {
                self.guard_destination(context, &part)
            } else {
                self.synchronous(context, &part)
            }
            first_bit += bits;
        }
    }

    /// Copies the first so many times 16 bytes. Returns their bits.
    fn copy_in_loop(&mut self, context: Context, whole: &Move, count: u32) -> u32 {
        let symbol = self.a.b.symbol("chunk", false, None);
        let (chunk, value) =
            (self.a.b.expr(Expr::Name(symbol)), self.a.prover.terms.unknown(Interval::new(0, (count - 1).into()), 0));
        self.a.set_term(chunk, value);
        let mut part = self.part(whole, 0, 128);
        for subscript in part.to.all_subscripts_mut().chain(part.from.all_subscripts_mut()) {
            if let Some(lanes) = subscript.len {
                let distance = self.a.b.binary_int(Binary::Mul, chunk, lanes.into());
                subscript.start = self.a.b.binary(Binary::Add, subscript.start, distance);
            }
        }
        let (start, end, body) =
            (self.a.b.int(0), self.a.b.int(count.into()), self.nested(|this| this.guard_destination(context, &part)));
        self.a.b.push(StmtKind::For(Counter { symbol, start, end, step: None }, body));
        count * 128
    }

    fn part(&mut self, whole: &Move, first_bit: u32, bits: u32) -> Move {
        let [to, from] = [&whole.to, &whole.from].map(|place| self.a.piece(place, first_bit, bits));
        Move { to, from, form: TransferForm::Regions, ..whole.clone() }
    }

    /// A predicate would still write zeros, so a destination that is not proved needs a real branch.
    fn guard_destination(&mut self, context: Context, it: &Move) {
        if self.observer.options.each_element {
            return self.synchronous(context, it);
        }
        let bounds = self.a.bounds(&it.to, None);
        let guard = self.guard(context, bounds);
        match self.test_of(&guard) {
            Some(test) if !self.observer.is_active() && self.is_all_or_nothing(context, &it.to, &guard) => {
                self.branch(test, |this| this.ladder(guard.context, it), |_| {});
            }
            _ => self.ladder(context, it),
        }
    }

    /// Tries the full size, then narrower copies, and leaves what remains to loads and stores.
    fn ladder(&mut self, mut context: Context, it: &Move) {
        let mut rungs = Vec::new();
        let mut size = self.a.b.bits(&it.from);
        loop {
            let (rung, is_aligned) = match rungs.is_empty() && size == self.a.b.bits(&it.from) {
                true => self.full_size(context, it),
                false => self.narrower(context, it, size),
            };
            let passes = self.a.b.all(rung.tests.iter().copied());
            let goal = passes.map(|test| self.a.term(test));
            if !goal.is_some_and(|goal| self.a.prover.refutes(context, goal, Budget::SMALL)) {
                rungs.push((passes, rung.moves));
            }
            let Some(goal) = goal else { break };
            context = self.a.prover.assume_not(context, goal);
            size /= 2;
            if is_aligned || size < 32 || it.take.is_some() {
                break;
            }
        }
        self.write_rungs(&rungs, context, it);
    }

    fn write_rungs(&mut self, rungs: &[(Option<ExprId>, Vec<Move>)], rest: Context, it: &Move) {
        let Some(((test, moves), later)) = rungs.split_first() else { return self.synchronous(rest, it) };
        let issue = |this: &mut Self| moves.iter().for_each(|it| this.issue(it));
        match test {
            Some(test) => self.branch(*test, issue, |this| this.write_rungs(later, rest, it)),
            None => issue(self),
        }
    }

    fn issue(&mut self, it: &Move) {
        let places = &self.a.kernel.places;
        let destination = self.a.b.places.push(it.to.clone(), places.span(it.original.destination));
        let source = self.a.b.places.push(it.from.clone(), places.span(it.original.source));
        self.a.b.push(StmtKind::Transfer(Transfer {
            destination,
            source,
            form: it.form,
            take: it.take,
            zero_unless: it.live,
        }));
    }

    fn layout(&mut self, place: &Place, size: u32) -> Conditions {
        let mut conditions = self.a.contiguous(place);
        conditions.extend(self.a.aligned(place, size / 8));
        conditions
    }

    /// The guards for the destination of copies of `size` bits, for the source's bounds and for its layout.
    fn guards(&mut self, context: Context, it: &Move, size: u32) -> [Guard; 3] {
        let mut destination = self.a.bounds(&it.to, None);
        destination.extend(self.layout(&it.to, size));
        let destination = self.guard(context, destination);
        let reads = it.live.map_or(destination.context, |live| self.a.assume(destination.context, live));
        let (bounds, layout) = (self.a.bounds(&it.from, None), self.layout(&it.from, size));
        let bounds = self.guard(reads, bounds);
        let layout = self.guard(bounds.context, layout);
        [destination, bounds, layout]
    }

    /// Copies of `size` bits, for a move that is wholly inside. Also says whether no alignment was left to test.
    fn narrower(&mut self, context: Context, it: &Move, size: u32) -> (Rung, bool) {
        let guards = self.guards(context, it, size);
        let moves = (0..self.a.b.bits(&it.from))
            .step_by(size as usize)
            .map(|first_bit| self.part(it, first_bit, size))
            .collect();
        (Rung { tests: tests(&guards), moves }, is_aligned(&guards))
    }

    fn full_size(&mut self, context: Context, it: &Move) -> (Rung, bool) {
        let guards = self.guards(context, it, self.a.b.bits(&it.from));
        let [destination, bounds, layout] = &guards;
        let reads = it.live.map_or(destination.context, |live| self.a.assume(destination.context, live));
        // Whatever the hardware does not read becomes zeros.
        let zeros_are_right = self.a.b[it.from.buffer].fill_value() == 0 && !self.observer.watches(&self.a.b, &it.from);
        let rung = if it.take.is_some() {
            self.with_source_size(destination, it.clone())
        } else if bounds.tests.is_empty() || !zeros_are_right {
            Rung { tests: tests(&guards), moves: vec![it.clone()] }
        } else if self.is_all_or_nothing(reads, &it.from, bounds) {
            let live = self.a.b.all(it.live.into_iter().chain(tests([bounds])));
            Rung { tests: tests([destination, layout]), moves: vec![Move { live, ..it.clone() }] }
        } else if let Some(prefix) = self.prefix(reads, it, bounds) {
            self.with_source_size(destination, prefix)
        } else {
            Rung { tests: tests(&guards), moves: vec![it.clone()] }
        };
        (rung, is_aligned(&guards))
    }

    /// The move with a source size that stops at the end of its row, if that can ever save the fallback.
    fn prefix(&mut self, reads: Context, it: &Move, bounds: &Guard) -> Option<Move> {
        let Buffer { dims, strides, .. } = self.a.b[it.from.buffer].clone();
        let is_list = it.form != TransferForm::Regions && dims.len() == 1 && strides.is_none();
        let axis = match it.from.run {
            None => it.from.subscripts.iter().position(|subscript| subscript.len.is_some())?,
            Some(run) => (is_list && run.lane == self.a.b[it.from.buffer].element).then_some(0)?,
        };
        let (start, b) = (it.from.subscripts[axis].start, &mut self.a.b);
        // A false test of another axis, or of the slice's start, means that no lane is inside.
        let is_other_axis = |rule| matches!(rule, Rule::Lower(other) | Rule::Upper(other) if other != axis);
        let others = bounds.tests.iter().filter(|it| is_other_axis(it.rule)).map(|it| it.test);
        let starts_inside = b.compare(Compare::Lt, start, dims[axis]);
        let live = b.all(it.live.into_iter().chain(others).chain([starts_inside]))?;
        let room = b.binary(Binary::Sub, dims[axis], start);
        let take = b.binary_int(Binary::Min, room, it.from.lanes().into());
        let prefix = Move { take: Some(take), live: Some(live), ..it.clone() };
        // In a plain list the granule of a straddling transfer always hangs over the storage.
        let (passes, _) = self.source_conditions(reads, &prefix);
        let whole = self.goal_of(bounds);
        let is_worthless = self.a.prover.proves(passes, whole, Budget::SMALL);
        (!is_worthless).then_some(prefix)
    }

    /// The facts once the source of a move with a source size is legal and read, and what has to be tested for that.
    fn source_conditions(&mut self, mut context: Context, it: &Move) -> (Context, Vec<Condition>) {
        let (usage, mut open) =
            (Usage::TransferSource(Transfer { take: it.take, zero_unless: it.live, ..it.original }), Vec::new());
        for (premise, conditions) in self.a.requirements(&it.from, usage) {
            context = premise.map_or(context, |premise| self.a.assume(context, premise));
            let guard = self.guard(context, conditions);
            open.extend(guard.tests);
            context = guard.context;
        }
        (context, open)
    }

    fn with_source_size(&mut self, destination: &Guard, it: Move) -> Rung {
        let (_, open) = self.source_conditions(destination.context, &it);
        // What does not depend on the bounds is tested by itself, so that it can be hoisted.
        let (layout, bounds): (Vec<_>, Vec<_>) =
            open.iter().partition(|it| matches!(it.rule, Rule::Contiguous | Rule::Aligned));
        let mut tests = tests([destination]);
        tests.extend(layout.iter().map(|it: &Condition| it.test));
        if let Some(legal) = self.a.b.all(bounds.iter().map(|it| it.test)) {
            let is_original = it.original.take.is_some();
            tests.push(match it.live.filter(|_| !is_original) {
                Some(live) => {
                    let is_idle = self.a.b.apply(Op::Not, &[live]);
                    self.a.b.apply(Op::Or, &[is_idle, legal])
                }
                None => legal,
            });
        }
        Rung { tests, moves: vec![it] }
    }

    /// Does the move as a load and a store, which keeps every valid element whatever else is wrong.
    fn synchronous(&mut self, context: Context, it: &Move) {
        let kernel = self.a.kernel;
        let (from, to) = (kernel.lane_type(&it.from), kernel.lane_type(&it.to));
        let span = self.a.b.span;
        self.observer.site = name_and_span(kernel, it.original.source);
        self.a.b.span = self.observer.site.1;
        let reads = it.live.map_or(context, |live| self.a.assume(context, live));
        let zero = constant(&mut self.a.b, 0, from);
        let mut value = match it.take {
            None => self.read(reads, Access::Load, &it.from, &[]),
            Some(take) => {
                let lanes = (0..it.from.lanes()).map(|lane| {
                    let is_taken = self.a.b.compare_int(Compare::Gt, take, lane.into());
                    let place = self.a.piece(&it.from, lane * from.bits(), from.bits());
                    let value = self.read(reads, Access::Load, &place, &[]);
                    self.a.b.apply(Op::Cond, &[is_taken, value, zero])
                });
                let lanes: Exprs = lanes.collect();
                self.a.b.apply(Op::Vector, &lanes)
            }
        };
        if let Some(live) = it.live {
            value = self.a.b.apply(Op::Cond, &[live, value, zero]);
        }
        let value = self.bitcast(value, from, to);
        let value = self.name(value, to.kind(), "value", &mut Scope::Statement);
        self.observer.site = name_and_span(kernel, it.original.destination);
        self.a.b.span = self.observer.site.1;
        let plan = self.plan(context, &it.to, Purpose::Store);
        self.write_store(&plan, (to, it.to.lanes()), Lanes::all(value, it.to.lanes()));
        self.a.b.span = span;
    }
}

fn tests<'a>(guards: impl IntoIterator<Item = &'a Guard>) -> Vec<ExprId> {
    guards.into_iter().flat_map(|guard| &guard.tests).map(|condition| condition.test).collect()
}

fn is_aligned(guards: &[Guard]) -> bool {
    guards.iter().flat_map(|guard| &guard.tests).all(|condition| condition.rule != Rule::Aligned)
}
