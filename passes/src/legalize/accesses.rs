//! Writes a [`VectorPlan`] out as a load, an atomic or a store.

use tileguard_ir::*;

use super::guards::GuardWriter;
use crate::edit::{Edit, Lets, Scope, constant};
use crate::plan::{Purpose, VectorPlan};
use crate::prover::Context;

/// A value of which lanes can be taken: a name, or a scalar that every lane gets.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    expr: ExprId,
    /// How many lanes `expr` has.
    total: u32,
    first: u32,
}

impl Lanes {
    pub fn all(expr: ExprId, total: u32) -> Self {
        Self { expr, total, first: 0 }
    }

    fn take(self, b: &mut Builder, count: u32) -> ExprId {
        if self.total == 1 || self.total == count {
            return self.expr;
        }
        let first = b.int(self.first.into());
        b.apply(Op::Lanes(count), &[self.expr, first])
    }
}

impl GuardWriter<'_> {
    /// Rewrites a load or an atomic that is not proved.
    pub(super) fn access(&mut self, access: Access, id: PlaceId, values: &[ExprId]) -> ExprId {
        let mut lets = Lets::new();
        let scope = &mut Scope::Expression(&mut lets);
        let place = self.repeatable_place(id, scope);
        let operand =
            |&value| Lanes::all(self.repeatable(value, "value", scope), self.analysis.kernel.type_of(value).lanes);
        let values: Vec<Lanes> = values.iter().map(operand).collect();
        let context = self.context_of(id);
        self.observer.site = name_and_span(self.analysis.kernel, id);
        let result = self.read(context, access, &place, &values);
        lets.into_iter()
            .rfold(result, |body, (symbol, value)| self.analysis.builder.expr(Expr::Let { symbol, value, body }))
    }

    /// The safe reading of a load or an atomic whose operands can be repeated.
    pub(super) fn read(&mut self, context: Context, access: Access, place: &Place, values: &[Lanes]) -> ExprId {
        let lane = self.analysis.builder.lane_type(place);
        let plan = self.plan(context, place, if access == Access::Load { Purpose::Load } else { Purpose::Atomic });
        let result = self.write_read(&plan, access, (lane, place.lanes()), values);
        // With no access left, nothing else would say which float type the fill has.
        let is_only_literals =
            !self.analysis.builder.any_expr(result, &mut |node| matches!(node, Expr::Access(Access::Load, ..)));
        if lane.is_float() && is_only_literals {
            self.analysis.builder.apply(Op::Cast(lane), &[result])
        } else {
            result
        }
    }

    fn write_read(
        &mut self,
        plan: &VectorPlan,
        access: Access,
        (lane, lanes): (Scalar, u32),
        values: &[Lanes],
    ) -> ExprId {
        match plan {
            VectorPlan::Whole(place) => {
                let values: Exprs = values.iter().map(|value| value.take(&mut self.analysis.builder, lanes)).collect();
                let place = self.analysis.builder.place(place.clone());
                self.analysis.builder.access(access, place, &values)
            }
            VectorPlan::Outside(place) => self.outside(place, true),
            VectorPlan::Shifted { words, shift } => {
                let words = self.write_read(words, access, (lane, lanes), values);
                self.analysis.builder.apply(Op::Lanes(lanes), &[words, *shift])
            }
            VectorPlan::Branch { test, then, otherwise, .. } => {
                let then = self.write_read(then, access, (lane, lanes), values);
                let otherwise = match &**otherwise {
                    VectorPlan::Outside(place) => self.outside(place, false),
                    plan => self.write_read(plan, access, (lane, lanes), values),
                };
                self.analysis.builder.apply(Op::Cond, &[*test, then, otherwise])
            }
            VectorPlan::Split { lane: part_lane, parts } => {
                let (mut values, mut results) = (values.to_vec(), Exprs::new());
                for (bits, part) in parts {
                    let count = bits / part_lane.bits();
                    results.push(self.write_read(part, access, (*part_lane, count), &values));
                    values.iter_mut().for_each(|value| value.first += count);
                }
                let joined =
                    if let [only] = results[..] { only } else { self.analysis.builder.apply(Op::Vector, &results) };
                self.bitcast(joined, *part_lane, lane)
            }
        }
    }

    pub(super) fn bitcast(&mut self, value: ExprId, from: Scalar, to: Scalar) -> ExprId {
        if from == to { value } else { self.analysis.builder.apply(Op::Bitcast(from, to), &[value]) }
    }

    /// What reading `place` gives when it is outside. Unless `needs_lanes`, a scalar may stand for equal lanes.
    fn outside(&mut self, place: &Place, needs_lanes: bool) -> ExprId {
        let (lane, element) = (self.analysis.builder.lane_type(place), self.analysis.builder[place.buffer].element);
        let fill = self.analysis.builder[place.buffer].fill_value();
        let b = &mut self.analysis.builder;
        let value = match place.run.filter(|_| lane.bits() < element.bits() && fill != 0) {
            Some(run) => {
                let parts = (0..place.lanes()).map(|at| {
                    let (index, fill) = (b.offset(run.at.start, at.into()), b.int(fill));
                    let part = b.binary_int(Binary::Rem, index, (element.bits() / lane.bits()).into());
                    let shift = b.binary_int(Binary::Mul, part, lane.bits().into());
                    b.binary(Binary::Shr, fill, shift)
                });
                let parts: Exprs = parts.collect();
                let joined = b.apply(Op::Vector, &parts);
                b.apply(Op::Bitcast(Scalar::raw(lane.bits()), lane), &[joined])
            }
            None => {
                let fill = constant(b, fill, lane);
                if needs_lanes { broadcast(b, fill, place.lanes()) } else { fill }
            }
        };
        match self.observer.on_outside(b, place) {
            Some(effect) => {
                let symbol = b.symbol("dropped", false, None);
                b.expr(Expr::Let { symbol, value: effect, body: value })
            }
            None => value,
        }
    }

    /// Rewrites a store that is not proved.
    pub(super) fn store(&mut self, id: PlaceId, value: ExprId) {
        let (kernel, site) = (self.analysis.kernel, name_and_span(self.analysis.kernel, id));
        let place = self.repeatable_place(id, &mut Scope::Statement);
        let context = self.context_of(id);
        let plan = self.plan(context, &place, Purpose::Store);
        // A value that only loads need not be evaluated for a dropped store, and the guard may cover its loads too.
        if let VectorPlan::Branch { test, facts, then, otherwise } = &plan
            && let (VectorPlan::Whole(_), VectorPlan::Outside(_)) = (&**then, &**otherwise)
            && !kernel.has_effects(value)
            && !self.policy.options.is_watching()
        {
            self.enclosing = facts.conditions.iter().map(|condition| condition.goal).collect();
            let guarded = |this: &mut Self| {
                let (place, value) = (this.analysis.builder.places.push(place, site.1), this.expr(value));
                this.analysis.builder.push(StmtKind::Store(place, value));
            };
            self.branch(*test, guarded, |_| {});
            return self.enclosing.clear();
        }
        let lanes = Lanes::all(self.repeatable(value, "value", &mut Scope::Statement), kernel.type_of(value).lanes);
        self.analysis.builder.span = site.1;
        self.observer.site = site;
        self.write_store(&plan, (kernel.lane_type(&place), place.lanes()), lanes);
    }

    pub(super) fn write_store(&mut self, plan: &VectorPlan, (lane, lanes): (Scalar, u32), mut value: Lanes) {
        match plan {
            VectorPlan::Whole(place) => {
                let (place, value) =
                    (self.analysis.builder.place(place.clone()), value.take(&mut self.analysis.builder, lanes));
                self.analysis.builder.push(StmtKind::Store(place, value));
            }
            VectorPlan::Outside(place) => self.drop_write(place),
            VectorPlan::Shifted { .. } => unreachable!("only a load is shifted"),
            VectorPlan::Branch { test, then, otherwise, .. } => {
                self.branch(
                    *test,
                    |this| this.write_store(then, (lane, lanes), value),
                    |this| this.write_store(otherwise, (lane, lanes), value),
                );
            }
            VectorPlan::Split { lane: part_lane, parts } => {
                if *part_lane != lane {
                    let own = value.take(&mut self.analysis.builder, lanes);
                    let own = if value.total == 1 { broadcast(&mut self.analysis.builder, own, lanes) } else { own };
                    let raw = self.bitcast(own, lane, *part_lane);
                    let raw = self.name(raw, Kind::Int, "bits", &mut Scope::Statement);
                    value = Lanes::all(raw, lanes * lane.bits() / part_lane.bits());
                }
                for (bits, part) in parts {
                    let count = bits / part_lane.bits();
                    self.write_store(part, (*part_lane, count), value);
                    value.first += count;
                }
            }
        }
    }

    pub(super) fn drop_write(&mut self, place: &Place) {
        if let Some(effect) = self.observer.on_outside(&mut self.analysis.builder, place) {
            self.perform(effect);
        }
    }
}

pub(super) fn name_and_span(kernel: &Kernel, place: PlaceId) -> (Name, Span) {
    (kernel[kernel[place].buffer].name.clone(), kernel.places.span(place))
}

pub(super) fn broadcast(b: &mut Builder, scalar: ExprId, lanes: u32) -> ExprId {
    if lanes == 1 { scalar } else { b.apply(Op::Vector, &vec![scalar; lanes as usize]) }
}
