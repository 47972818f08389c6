//! Writes the plan of a `cp.async`.

use tileguard_ir::hardware::{VECTOR_BITS, chunks, is_copy_size};
use tileguard_ir::*;

use super::accesses::{Lanes, name_and_span};
use super::guards::GuardWriter;
use crate::access::Footprint;
use crate::edit::{Edit, Scope, constant};
use crate::plan::{Action, Move, Purpose, Rung, plan_transfer};
use crate::prover::{Context, Interval};

/// A transfer of more 16-byte copies than this becomes a loop.
const MAX_UNROLLED_COPIES: u32 = 4;

impl GuardWriter<'_> {
    pub(super) fn transfer(&mut self, transfer: &Transfer) {
        let scope = &mut Scope::Statement;
        let (to, from) =
            (self.repeatable_place(transfer.destination, scope), self.repeatable_place(transfer.source, scope));
        let take = transfer.take.map(|take| self.repeatable(take, "take", scope));
        let live = transfer.zero_unless.map(|live| self.repeatable(live, "live", scope));
        let whole = Move { to, from, form: transfer.form, take, live, original: *transfer };
        let context = self.context_of(transfer.source);

        if Footprint::of(&mut self.analysis).has_legal_size(&whole.from, true) {
            return self.copy(context, &whole);
        }
        if take.is_some() && whole.from.lanes() > 0 {
            return self.synchronous(context, &whole);
        }
        let total = self.analysis.builder.bits(&whole.from);
        let mut first_bit = if total / VECTOR_BITS > MAX_UNROLLED_COPIES {
            self.copy_in_loop(context, &whole, total / VECTOR_BITS)
        } else {
            0
        };
        for bits in chunks(total - first_bit) {
            let part = self.part(&whole, first_bit, bits);
            if is_copy_size(bits) {
                self.copy(context, &part)
            } else {
                self.synchronous(context, &part)
            }
            first_bit += bits;
        }
    }

    /// Copies the first so many times 16 bytes. Returns their bits.
    fn copy_in_loop(&mut self, context: Context, whole: &Move, count: u32) -> u32 {
        let symbol = self.analysis.builder.symbol("chunk", false, None);
        let (chunk, value) = (
            self.analysis.builder.expr(Expr::Name(symbol)),
            self.analysis.prover.terms.unknown(Interval::new(0, (count - 1).into()), 0),
        );
        self.analysis.set_term(chunk, value);
        let mut part = self.part(whole, 0, VECTOR_BITS);
        for subscript in part.to.all_subscripts_mut().chain(part.from.all_subscripts_mut()) {
            if let Some(lanes) = subscript.len {
                let distance = self.analysis.builder.binary_int(Binary::Mul, chunk, lanes.into());
                subscript.start = self.analysis.builder.binary(Binary::Add, subscript.start, distance);
            }
        }
        let (start, end, body) = (
            self.analysis.builder.int(0),
            self.analysis.builder.int(count.into()),
            self.nested(|this| this.copy(context, &part)),
        );
        self.analysis.builder.push(StmtKind::For(Counter { symbol, start, end, step: None }, body));
        count * VECTOR_BITS
    }

    fn part(&mut self, whole: &Move, first_bit: u32, bits: u32) -> Move {
        let [to, from] =
            [&whole.to, &whole.from].map(|place| Footprint::of(&mut self.analysis).piece(place, first_bit, bits));
        Move { to, from, form: TransferForm::Regions, ..whole.clone() }
    }

    /// Writes a move of a size that the hardware has.
    fn copy(&mut self, context: Context, transfer: &Move) {
        if self.policy.options.each_element {
            return self.synchronous(context, transfer);
        }
        let (plan, last_context) = plan_transfer(&mut self.analysis, self.policy, context, transfer);
        self.when(&plan.guard, |this| this.write_rungs(&plan.rungs, last_context, transfer), |_| {});
    }

    fn when(&mut self, tests: &[ExprId], then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        match self.analysis.builder.all(tests.iter().copied()) {
            Some(test) => self.branch(test, then, otherwise),
            None => then(self),
        }
    }

    fn write_rungs(&mut self, rungs: &[Rung<ExprId>], last_context: Context, transfer: &Move) {
        let Some((rung, later)) = rungs.split_first() else { return };
        let act = |this: &mut Self| match rung.action {
            Action::Whole => this.issue(transfer),
            Action::ZeroUnless(ref tests) => {
                let live = this.analysis.builder.all(transfer.live.iter().chain(tests).copied());
                this.issue(&Move { live, ..transfer.clone() });
            }
            Action::Prefix { live, lanes } => {
                this.issue(&Move { live: Some(live), take: Some(lanes), ..transfer.clone() })
            }
            Action::Pieces(bits) => {
                for first_bit in (0..this.analysis.builder.bits(&transfer.from)).step_by(bits as usize) {
                    let piece = this.part(transfer, first_bit, bits);
                    this.issue(&piece);
                }
            }
            Action::Lanes(_) => this.synchronous(last_context, transfer),
        };
        self.when(&rung.tests, act, |this| this.write_rungs(later, last_context, transfer));
    }

    fn issue(&mut self, transfer: &Move) {
        let places = &self.analysis.kernel.places;
        let destination =
            self.analysis.builder.places.push(transfer.to.clone(), places.span(transfer.original.destination));
        let source = self.analysis.builder.places.push(transfer.from.clone(), places.span(transfer.original.source));
        self.analysis.builder.push(StmtKind::Transfer(Transfer {
            destination,
            source,
            form: transfer.form,
            take: transfer.take,
            zero_unless: transfer.live,
        }));
    }

    /// Does the move as a load and a store, which keeps every valid element whatever else is wrong.
    fn synchronous(&mut self, context: Context, transfer: &Move) {
        let kernel = self.analysis.kernel;
        let (from, to) = (kernel.lane_type(&transfer.from), kernel.lane_type(&transfer.to));
        let span = self.analysis.builder.span;
        self.observer.site = name_and_span(kernel, transfer.original.source);
        self.analysis.builder.span = self.observer.site.1;
        let reads = transfer.live.map_or(context, |live| self.analysis.assume(context, live));
        let zero = constant(&mut self.analysis.builder, 0, from);
        let mut value = match transfer.take {
            None => self.read(reads, Access::Load, &transfer.from, &[]),
            Some(take) => {
                let lanes = (0..transfer.from.lanes()).map(|lane| {
                    let is_taken = self.analysis.builder.compare_int(Compare::Gt, take, lane.into());
                    let place =
                        Footprint::of(&mut self.analysis).piece(&transfer.from, lane * from.bits(), from.bits());
                    let value = self.read(reads, Access::Load, &place, &[]);
                    self.analysis.builder.apply(Op::Cond, &[is_taken, value, zero])
                });
                let lanes: Exprs = lanes.collect();
                self.analysis.builder.apply(Op::Vector, &lanes)
            }
        };
        if let Some(live) = transfer.live {
            value = self.analysis.builder.apply(Op::Cond, &[live, value, zero]);
        }
        let value = self.bitcast(value, from, to);
        let value = self.name(value, to.kind(), "value", &mut Scope::Statement);
        self.observer.site = name_and_span(kernel, transfer.original.destination);
        self.analysis.builder.span = self.observer.site.1;
        let plan = self.plan(context, &transfer.to, Purpose::Store);
        self.write_store(&plan, (to, transfer.to.lanes()), Lanes::all(value, transfer.to.lanes()));
        self.analysis.builder.span = span;
    }
}
