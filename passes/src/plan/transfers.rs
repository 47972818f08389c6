//! A `cp.async` of the IR, as the ladder sees it.

use tileguard_ir::*;

use super::guard::Guard;
use super::ladder::{Abilities, Action, Ladder, Plan, Rung, WholeGuards, plan};
use super::policy::Policy;
use super::vectors::VectorPlanner;
use crate::access::{Condition, Conditions, Footprint, Rule};
use crate::analysis::{Analysis, Usage};
use crate::prover::{Budget, Context, Prover, Term};

/// A transfer whose operands can be repeated.
#[derive(Clone)]
pub(crate) struct Move {
    pub to: Place,
    pub from: Place,
    pub form: TransferForm,
    pub take: Option<ExprId>,
    pub live: Option<ExprId>,
    /// The transfer of the kernel that this is, or is a part of.
    pub original: Transfer,
}

struct Planned<'a, 'k> {
    analysis: &'a mut Analysis<'k>,
    policy: Policy,
    transfer: &'a Move,
    context: Context,
}

/// For a move of a size that the hardware has. Also gives the facts on the last rung.
pub(crate) fn plan_transfer(
    analysis: &mut Analysis,
    policy: Policy,
    context: Context,
    transfer: &Move,
) -> (Plan<ExprId>, Context) {
    let outside = |place: &Place| policy.options.outside(analysis.builder[place.buffer].fill.is_some());
    let outside = [&transfer.to, &transfer.from].map(outside).into();
    let mut planned = Planned { analysis, policy, transfer, context };
    (plan(&mut planned, outside), planned.context)
}

impl Ladder for Planned<'_, '_> {
    type Test = ExprId;

    fn abilities(&self) -> Abilities {
        let (builder, from) = (&self.analysis.builder, &self.transfer.from);
        let zero_fills = builder[from.buffer].fill_value() == 0;
        Abilities { skips: true, masks_freely: false, zero_fills, cuts: Some((builder.bits(from), 0)) }
    }

    fn has_one_lane(&self) -> bool {
        false
    }

    fn prover(&mut self) -> &mut Prover {
        &mut self.analysis.prover
    }

    fn context(&self) -> Context {
        self.context
    }

    fn goal(&mut self, tests: &[ExprId]) -> Term {
        self.analysis.builder.all(tests.iter().copied()).map_or(Term::TRUE, |all| self.analysis.term(all))
    }

    fn all_or_nothing(&mut self) -> Option<Guard> {
        let (context, to) = (self.context, &self.transfer.to);
        let bounds = Footprint::of(self.analysis).bounds(to, None);
        let guard = self.guard(context, bounds);
        (!guard.is_empty() && self.vectors().is_all_or_nothing(context, to, &guard)).then_some(guard)
    }

    /// The fallback tests them, and only there do they save anything.
    fn common_bounds(&mut self) -> Option<Guard> {
        None
    }

    fn enter(&mut self, guard: &Guard, _: bool) {
        self.context = guard.context;
    }

    fn descend(&mut self, passes: Term) {
        self.context = self.analysis.prover.assume_not(self.context, passes);
    }

    fn is_legal(&self) -> bool {
        false
    }

    fn whole(&mut self, piece_bits: Option<u32>) -> Option<WholeGuards<ExprId>> {
        let Move { to, from, .. } = self.transfer;
        let bits = piece_bits.unwrap_or(self.analysis.builder.bits(from));
        let mut destination = Footprint::of(self.analysis).bounds(to, None);
        destination.extend(self.layout(to, bits));
        let first = self.guard(self.context, destination);
        let reads = self.reading(first.context);
        let (bounds, layout) = (Footprint::of(self.analysis).bounds(from, None), self.layout(from, bits));
        let source_bounds = self.guard(reads, bounds);
        let source_layout = self.guard(source_bounds.context, layout);
        Some(WholeGuards { first, source_bounds, source_layout })
    }

    fn source_predicate(&mut self, guards: &WholeGuards<ExprId>) -> Option<Vec<ExprId>> {
        let (reads, from, bounds) = (self.reading(guards.first.context), &self.transfer.from, &guards.source_bounds);
        (!self.has_source_size() && self.vectors().is_all_or_nothing(reads, from, bounds))
            .then(|| bounds.tests().collect())
    }

    fn with_source_size(&mut self, guards: &WholeGuards<ExprId>, may_add: bool) -> Option<Rung<ExprId>> {
        if self.has_source_size() {
            return Some(Rung { tests: self.source_size_tests(&guards.first, self.transfer), action: Action::Whole });
        }
        let reads = self.reading(guards.first.context);
        let prefix = may_add.then(|| self.prefix(reads, &guards.source_bounds))??;
        let action = Action::Prefix { live: prefix.live?, lanes: prefix.take? };
        Some(Rung { tests: self.source_size_tests(&guards.first, &prefix), action })
    }

    fn has_source_size(&self) -> bool {
        self.transfer.take.is_some()
    }

    /// The fallback is a load and a store, and each of those is planned by itself.
    fn lane_bounds(&mut self) -> Vec<ExprId> {
        Vec::new()
    }
}

impl<'k> Planned<'_, 'k> {
    fn vectors(&mut self) -> VectorPlanner<'_, 'k> {
        VectorPlanner { analysis: self.analysis, policy: self.policy }
    }

    fn guard(&mut self, context: Context, conditions: Conditions) -> Guard {
        Guard::of(&mut self.analysis.prover, self.policy.effort, context, conditions)
    }

    /// The facts where the source is read.
    fn reading(&mut self, context: Context) -> Context {
        self.transfer.live.map_or(context, |live| self.analysis.assume(context, live))
    }

    fn layout(&mut self, place: &Place, bits: u32) -> Conditions {
        let mut footprint = Footprint::of(self.analysis);
        let mut conditions = footprint.contiguous(place);
        conditions.extend(footprint.aligned(place, bits / 8));
        conditions
    }

    /// The move with a source size that stops at the end of its row, if that can ever save the fallback.
    fn prefix(&mut self, reads: Context, bounds: &Guard) -> Option<Move> {
        let (Move { from, form, live, .. }, builder) = (self.transfer, &mut self.analysis.builder);
        let Buffer { dims, strides, element, .. } = builder[from.buffer].clone();
        let is_list = *form != TransferForm::Regions && dims.len() == 1 && strides.is_none();
        let axis = match from.run {
            None => from.subscripts.iter().position(|subscript| subscript.len.is_some())?,
            Some(run) => (is_list && run.lane == element).then_some(0)?,
        };
        let start = from.subscripts[axis].start;
        // A false test of another axis, or of the slice's start, means that no lane is inside.
        let is_other_axis = |rule| matches!(rule, Rule::Lower(other) | Rule::Upper(other) if other != axis);
        let others = bounds.conditions.iter().filter(|bound| is_other_axis(bound.rule)).map(|bound| bound.test);
        let starts_inside = builder.compare(Compare::Lt, start, dims[axis]);
        let live = builder.all(live.iter().copied().chain(others).chain([starts_inside]))?;
        let room = builder.binary(Binary::Sub, dims[axis], start);
        let take = builder.binary_int(Binary::Min, room, from.lanes().into());
        let prefix = Move { take: Some(take), live: Some(live), ..self.transfer.clone() };
        // In a plain list the granule of a straddling transfer always hangs over the storage.
        let (passes, _) = self.source_conditions(reads, &prefix);
        let whole = bounds.goal(&mut self.analysis.prover);
        let is_worthless = self.analysis.prover.proves(passes, whole, Budget::SMALL);
        (!is_worthless).then_some(prefix)
    }

    /// The facts once the source of a move with a source size is legal and read, and what has to be tested for that.
    fn source_conditions(&mut self, mut context: Context, sized: &Move) -> (Context, Vec<Condition>) {
        let usage = Usage::TransferSource(Transfer { take: sized.take, zero_unless: sized.live, ..sized.original });
        let mut open = Vec::new();
        for (premise, conditions) in Footprint::of(self.analysis).requirements(&sized.from, usage) {
            context = premise.map_or(context, |premise| self.analysis.assume(context, premise));
            let guard = self.guard(context, conditions);
            open.extend(guard.conditions);
            context = guard.context;
        }
        (context, open)
    }

    fn source_size_tests(&mut self, destination: &Guard, sized: &Move) -> Vec<ExprId> {
        let (_, open) = self.source_conditions(destination.context, sized);
        // What does not depend on the bounds is tested by itself, so that it can be hoisted.
        let (layout, bounds): (Vec<Condition>, Vec<Condition>) =
            open.iter().partition(|condition| matches!(condition.rule, Rule::Contiguous | Rule::Aligned));
        let mut tests: Vec<ExprId> = destination.tests().chain(layout.iter().map(|condition| condition.test)).collect();
        let builder = &mut self.analysis.builder;
        if let Some(legal) = builder.all(bounds.iter().map(|condition| condition.test)) {
            tests.push(match sized.live.filter(|_| sized.original.take.is_none()) {
                Some(live) => {
                    let is_idle = builder.apply(Op::Not, &[live]);
                    builder.apply(Op::Or, &[is_idle, legal])
                }
                None => legal,
            });
        }
        tests
    }
}
