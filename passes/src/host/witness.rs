//! Looks for small inputs under which a bound fails, and replays them on the model.

use itertools::Itertools;
use tileguard_ir::interp::{self, FailedCheck, FaultKind};

use super::judge::Judge;
use crate::explain::smallest_counterexample;
use crate::model::{Check, Choice, Role, Source, Value};

const REPLAY_STEPS: u64 = 5_000_000;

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

pub(super) fn counterexample(judge: &mut Judge, at: usize, check: Check) -> Option<Counterexample> {
    let (program, kernel) = (judge.program, judge.analysis.kernel);
    let (context, goal) = (judge.live(at, check.operand), judge.goal(at, check));
    let context = program.premises.iter().fold(context, |context, &premise| {
        let premise = judge.term(premise);
        judge.analysis.prover.assume(context, premise)
    });
    let mut roots = judge.analysis.prover.all_facts(context);
    roots.extend(judge.checks(at, check.operand).into_iter().map(|other| judge.goal(at, other)));
    let used = judge.analysis.prover.terms.subterms(&roots, 4096);
    let terms = program.choices.iter().map(|choice| judge.term(choice.value)).collect_vec();
    let unknowns = terms.iter().copied().filter(|term| used.contains(term)).collect_vec();
    let mut model = smallest_counterexample(&mut judge.analysis.prover, context, goal, &unknowns)?;
    let mut value = |(term, value): (_, Value)| {
        let range = program.range(value);
        let found = unknowns.contains(&term).then(|| model.value(&judge.analysis.prover.terms, term)).flatten();
        found.unwrap_or(0).clamp(range.lo, range.hi) as i64
    };
    let chosen = terms.iter().zip(&program.choices).map(|(&term, it)| value((term, it.value))).collect_vec();
    let is_parameter = |choice: &Choice| matches!(choice.source, Source::Input | Source::Parameter);
    let scalars =
        program.choices.iter().zip(&chosen).filter(|(choice, _)| is_parameter(choice)).map(|(_, &value)| value);
    let report = interp::replay(kernel, scalars.collect(), &chosen, REPLAY_STEPS).ok()?;
    report.fault.is_none_or(|fault| fault.kind != FaultKind::BrokenAssume).then_some(())?;
    let FailedCheck { bound, index, size } =
        *report.failed_checks.get(&program.operations[at].labels[check.operand])?;
    let failed = judge.bound(at, Check { bound, ..check });
    let is_misaligned = matches!(failed.role, Role::Aligned { .. });
    let size = program.as_constant(failed.size).unwrap_or(size);
    let named = itertools::izip!(&program.choices, terms, chosen)
        .filter(|(choice, term, _)| unknowns.contains(term) && (is_misaligned || choice.source != Source::Address));
    let inputs = named.filter_map(|(choice, _, value)| Some((choice.name.clone()?, value))).collect();
    Some(Counterexample { inputs, bound, index, size })
}
