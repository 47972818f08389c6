//! Finds the [partial operations](crate::model::Program::defined_if) that may be undefined, and what rests on them.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tileguard_ir::Result;

use super::judge::Judge;
use crate::model::{Provenance, Requirement, Value, bit_of};
use crate::prover::{Budget, Context};

/// Adds the origins that may be undefined, and says whether there were new ones.
fn find_undefined(judge: &mut Judge, relevant: &FxHashSet<Value>, undefined: &mut FxHashSet<Value>) -> bool {
    let known = undefined.len();
    for Requirement { origin, condition, .. } in &judge.program.requirements {
        let (context, goal) = (judge.context_of(*condition), judge.term(*condition));
        // The total form of an operation needs no facts, and so no budget for them.
        let is_defined = |this: &mut Judge| {
            [(Context::default(), Budget::SMALL), (context, Budget::FULL)]
                .into_iter()
                .any(|(context, budget)| this.analysis.prover.proves(context, goal, budget))
        };
        if relevant.contains(origin) && !undefined.contains(origin) && !is_defined(judge) {
            undefined.insert(*origin);
        }
    }
    undefined.len() > known
}

/// For each operation, the labels of the partial operations that may be undefined, and on which its proof or its
/// guard would rest.
pub(super) fn undefined_under(judge: &mut Judge) -> Result<Vec<Vec<usize>>> {
    let program = judge.program;
    let partials = |provenance: &Provenance| {
        provenance.partials | if provenance.reads_variable { program.assigned_provenance.partials } else { 0 }
    };
    let partials = program.operations.iter().map(|described| partials(&described.provenance)).collect_vec();
    let relevant = if program.requirements.is_empty() { FxHashSet::default() } else { program.deciding_origins() };
    let mut undefined = FxHashSet::default();
    if !find_undefined(judge, &relevant, &mut undefined) {
        return Ok(vec![Vec::new(); partials.len()]);
    }
    loop {
        let kernel = program.pessimistic(judge.analysis.kernel, &undefined)?;
        let mut judge = Judge::new(program, &kernel);
        if find_undefined(&mut judge, &relevant, &mut undefined) {
            continue;
        }
        let culprits = program.requirements.iter().filter(|it| undefined.contains(&it.origin)).collect_vec();
        let labels = |(at, own): (usize, &u64)| {
            let labels = culprits.iter().filter(|it| own & bit_of(it.origin) != 0).map(|it| it.label);
            Some(labels.unique().collect_vec()).filter(|labels| !labels.is_empty() && !judge.is_proved(at))
        };
        return Ok(partials.iter().enumerate().map(labels).map(Option::unwrap_or_default).collect());
    }
}
