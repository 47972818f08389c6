//! Looks for small inputs under which a bound fails, and replays them on the model.

use itertools::Itertools;
use tileguard_ir::interp::{self, Breach, FaultKind, Reading};
use tileguard_ir::*;

use super::judge::{Finding, Judge};
use super::values::Doubt;
use super::{Check, Role, Value};
use crate::explain::smallest_counterexample;

const REPLAY_STEPS: u64 = 5_000_000;
/// Later operands go without, so that a long function is quick to check.
const MAX_SEARCHES: usize = 64;

/// A replayed run in which a bound of an operand fails. No opaque value has a part in it.
#[derive(Clone, Debug)]
pub struct Counterexample {
    /// The inputs and choices that matter, by name. The others are as near 0 as they can be.
    pub inputs: Vec<(String, i64)>,
    pub bound: usize,
    /// Of an address, this is its remainder.
    pub index: i64,
    pub size: i64,
}

impl Judge<'_> {
    pub(super) fn add_counterexamples(&mut self, findings: &mut [Vec<Finding>]) {
        let program = self.program;
        let is_faithful = |doubt: Doubt| !(doubt.is_opaque || doubt.reads_variable && program.assigned_doubt.is_opaque);
        let operands = findings.iter_mut().enumerate().flat_map(|(at, it)| it.iter_mut().map(move |it| (at, it)));
        let open = operands.filter(|(at, it)| !it.open.is_empty() && is_faithful(program.operations[*at].1));
        for (at, finding) in open.take(MAX_SEARCHES) {
            finding.counterexample = finding.open.iter().rev().find_map(|&check| self.counterexample(at, check));
        }
    }

    fn counterexample(&mut self, at: usize, check: Check) -> Option<Counterexample> {
        let (program, kernel) = (self.program, self.a.kernel);
        let (context, goal) = (self.live(at, check.operand), self.goal(at, check));
        let context = program.premises.iter().fold(context, |context, &premise| {
            let premise = self.term(premise);
            self.a.prover.assume(context, premise)
        });
        let mut roots = self.a.prover.all_facts(context);
        roots.extend(self.checks(at, check.operand).into_iter().map(|other| self.goal(at, other)));
        let used = self.a.prover.terms.subterms(&roots, 4096);
        let terms = program.choices.iter().map(|choice| self.term(choice.value)).collect_vec();
        let unknowns = terms.iter().copied().filter(|term| used.contains(term)).collect_vec();
        let mut model = smallest_counterexample(&mut self.a.prover, context, goal, &unknowns)?;
        let mut value = |(term, value): (_, Value)| {
            let range = program.range(value);
            let found = unknowns.contains(&term).then(|| model.value(&self.a.prover.terms, term)).flatten();
            found.unwrap_or(0).clamp(range.lo, range.hi) as i64
        };
        let chosen = terms.iter().zip(&program.choices).map(|(&term, it)| value((term, it.value))).collect_vec();
        let buffers = vec![Elements::from_values(Scalar::I64, &chosen), Elements::zeros(Scalar::U8, 1)];
        let options = interp::Options { reading: Reading::KeepGoing, max_steps: REPLAY_STEPS, only_block: None };
        let report = interp::run(kernel, &mut Arguments { scalars: Vec::new(), buffers }, options).ok()?;
        report.fault.is_none_or(|fault| fault.kind != FaultKind::BrokenAssume).then_some(())?;
        let tag = (2 * at + check.operand + 1) as u32;
        let access = report.illegal.into_iter().find(|it| kernel.places.span(it.place).end == tag)?;
        let bound = kernel.places.span(access.place).start as usize;
        let is_misaligned = self.bound(at, Check { bound, ..check }).role == Role::Aligned;
        let named = itertools::izip!(&program.choices, terms, chosen)
            .filter(|(choice, term, _)| unknowns.contains(term) && (is_misaligned || !choice.is_address));
        Some(Counterexample {
            inputs: named.filter_map(|(choice, _, value)| Some((choice.name.clone()?, value))).collect(),
            bound,
            index: access.indices[0],
            size: if let Breach::Axis { size, .. } = access.breach { size } else { 0 },
        })
    }
}
