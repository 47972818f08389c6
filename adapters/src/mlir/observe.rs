//! Makes an access trap on the elements that its guard finds outside, or count them.

use itertools::Itertools;
use melior::ir::operation::OperationLike;
use melior::ir::*;

use super::access::Kind;
use super::emit::Emitter;
use super::ops::{Ops, Written};
use super::snapshot::{Handle, Ssa, name_of, ops_of};
use super::types::vector_of;
use crate::host::{At, Check, Outside, Rewrite, Role, Test};
use crate::ir::Compare;

/// Makes a `memref.global` of one `i64` for an operand of `access`, in the module that it is in, and gives its name.
pub fn add_counter<'c>(ops: Ops<'c>, access: Handle<'c>, number: usize, what: &str) -> Written<String> {
    let mut scopes = std::iter::successors(Some(access), OperationLike::parent_operation);
    let module = scopes.find(|&scope| matches!(&name_of(scope)[..], "builtin.module" | "gpu.module"));
    let body = module.and_then(|module| RegionLike::first_block(&OperationLike::first_region(&module)?));
    let symbols = ops_of(body.ok_or("an access is in no module")?).collect_vec();
    let string = |text: &str| Attribute::from(attribute::StringAttribute::new(ops.context, text));
    let is_free = |name: &String| symbols.iter().all(|op| op.attribute("sym_name").ok() != Some(string(name)));
    let name = (number..).map(|number| format!("tileguard_dropped_{number}")).find(is_free).unwrap_or_default();
    let attributes = [
        ("sym_name", string(&name)),
        ("type", ops.parse("memref<i64>")?),
        ("initial_value", ops.parse("dense<0> : tensor<i64>")?),
        ("tileguard.site", string(what)),
    ];
    let is_counter = |op: &&Handle| op.attribute("tileguard.site").is_ok();
    let before = *symbols.iter().find(|op| !is_counter(op)).ok_or("a module is empty")?;
    Ops { before, ..ops }.op_with("memref.global", &[], &[], &attributes).map(|_| name)
}

impl<'c> Emitter<'c, '_> {
    /// `counters` has, by operand, the name of the global to count in.
    pub fn observe(&mut self, rewrite: &Rewrite, counters: &[Option<String>]) -> Written<()> {
        for (operand, counter) in counters.iter().enumerate() {
            let checks = rewrite.bounds.iter().copied().filter(|check| check.operand == operand).collect_vec();
            if checks.is_empty() || rewrite.plan.outside[operand] == Outside::Ignore {
                continue;
            }
            let lanes = self.program.operation_at(self.at).lanes.clone();
            let sizes = match &self.access.kind {
                Kind::Vector | Kind::Masked { .. } | Kind::Matrices { .. } => {
                    let lost = self.lost_lanes(rewrite, &checks)?;
                    self.report(lost, counter.as_deref())?;
                    continue;
                }
                Kind::Copy(sizes) => sizes.clone(),
                &Kind::Async { count } => vec![self.program.int(count.into())],
                _ => Vec::new(),
            };
            self.each_lane(&lanes.iter().copied().zip(sizes).collect_vec(), &mut |this| {
                let is_inside = this.test(checks.iter().copied())?.ok_or("a bound has no test")?;
                let mut is_lost = this.arith("xori", &[is_inside, this.number(1, this.integer(1))?])?;
                if let Some(size) = this.source_size().filter(|_| operand == 1) {
                    let lane = this.scalar(lanes[0])?;
                    is_lost = this.arith("andi", &[is_lost, this.compare(Compare::Lt, lane, size)?])?;
                }
                let lost = this.op("arith.extui", &[is_lost], this.integer(64))?;
                this.report(lost, counter.as_deref())
            })?;
        }
        Ok(())
    }

    /// How many lanes the operation would touch for which `checks` do not hold.
    fn lost_lanes(&mut self, rewrite: &Rewrite, checks: &[Check]) -> Written<Ssa<'c>> {
        let mask = match self.access.kind {
            Kind::Masked { .. } if self.access.masking.is_some() => OperationLike::operand(&self.original(), 0).ok(),
            Kind::Masked { mask, has_mask: true } => Some(self.operand(mask)),
            _ => None,
        };
        let bounds = &self.program.operation_at(self.at).operands[0].bounds;
        let switches = bounds.iter().positions(|bound| matches!(bound.role, Role::Clamp { .. })).zip(&rewrite.clamps);
        let clamps = switches.filter(|&(_, &is_on)| is_on).map(|(bound, _)| Check {
            operand: 0,
            bound,
            test: Test::Upper,
            at: At::Each,
        });
        let clamps = clamps.collect_vec();
        let active = self.mask(mask, &clamps)?;
        let kept = self.mask(Some(active), checks)?;
        let (lost, count) = (self.arith("xori", &[active, kept])?, [self.access.shape.iter().product()]);
        let lost = self.op("vector.shape_cast", &[lost], vector_of(&count, self.integer(1)))?;
        let ones = self.op("arith.extui", &[lost], vector_of(&count, self.integer(64)))?;
        Ok(self.op_with(
            "vector.reduction",
            &[ones],
            &[self.integer(64)],
            &[("kind", self.parse("#vector.kind<add>")?)],
        )?[0])
    }

    /// Adds `lost` to the counter. With no counter, it stops the program unless that is 0.
    fn report(&mut self, lost: Ssa<'c>, counter: Option<&str>) -> Written<()> {
        let is_none = self.compare(Compare::Eq, lost, self.number(0, self.integer(64))?)?;
        let Some(counter) = counter else {
            return self.assert(is_none, &format!("an element of a `{}` is outside its memref", self.access.op.name));
        };
        let add = |this: &mut Self| {
            let ty = r#type::MemRefType::new(this.integer(64), &[], None, None).into();
            let name = attribute::FlatSymbolRefAttribute::new(this.context, counter).into();
            let global = this.op_with("memref.get_global", &[], &[ty], &[("name", name)])?[0];
            let sum = this.op_with(
                "memref.atomic_rmw",
                &[lost, global],
                &[this.integer(64)],
                &[("kind", this.parse("1 : i64")?)],
            );
            sum.map(|_| Vec::new())
        };
        self.branch(Some(is_none), &[], |_| Ok(Vec::new()), add).map(drop)
    }
}
