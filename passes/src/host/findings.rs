//! What is known of each operand of a model, and the contract under which all would be proved.

use itertools::Itertools;
use tileguard_ir::*;

use super::judge::Judge;
use super::undefined::undefined_under;
use super::witness::{Counterexample, counterexample};
use crate::analysis::Nameable;
use crate::explain::weakest_contract;
use crate::model::{Check, Program, Source};
use crate::plan::Effort;
use crate::prover::{Context, Term};

/// Later operands go without a counterexample, so that a long function is quick to check.
const MAX_SEARCHES: usize = 64;

/// What is known of one operand.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    /// The checks that are not proved.
    pub open: Vec<Check>,
    pub counterexample: Option<Counterexample>,
    /// The labels of the [partial operations](Program::defined_if) that it rests on, and that may be undefined.
    pub undefined: Vec<usize>,
}

impl Finding {
    pub fn is_proved(&self) -> bool {
        self.open.is_empty() && self.undefined.is_empty()
    }
}

impl Program {
    /// For each operation, what is known of each of its operands. With `explains`, it looks for counterexamples.
    pub fn findings(&mut self, explains: bool) -> Result<Vec<Vec<Finding>>> {
        let kernel = self.model()?;
        let (mut judge, mut searches) = (Judge::new(self, &kernel), 0..if explains { MAX_SEARCHES } else { 0 });
        let mut findings = Vec::new();
        for (at, undefined) in undefined_under(&mut judge)?.into_iter().enumerate() {
            let finding = |operand| {
                let open = judge.open(at, operand, Effort::Search);
                let is_searched = !open.is_empty() && self.is_faithful(at) && searches.next().is_some();
                let found =
                    open.iter().rev().filter(|_| is_searched).find_map(|&check| counterexample(&mut judge, at, check));
                Finding { open, counterexample: found, undefined: undefined.clone() }
            };
            findings.push((0..self.operation_at(at).operands.len()).map(finding).collect());
        }
        Ok(findings)
    }

    /// A condition on the inputs under which every operand is proved, and which rules out few calls. `None` if none is
    /// needed or found.
    pub fn suggestion(&mut self) -> Result<Option<String>> {
        let kernel = self.model()?;
        let mut judge = Judge::new(self, &kernel);
        if undefined_under(&mut judge)?.iter().any(|labels| !labels.is_empty()) {
            return Ok(None);
        }
        let open = obligations(&mut judge).into_iter().filter(|&(.., is_proved)| !is_proved);
        let open = open.map(|(context, goal, _)| (context, goal)).collect_vec();
        let inputs = self.choices.iter().filter(|choice| choice.source == Source::Input);
        let names: Nameable = inputs.map(|choice| (judge.term(choice.value), self.entry(choice.value).expr)).collect();
        Ok(weakest_contract(&mut judge.analysis, names, &open).map(|condition| judge.analysis.builder.show(condition)))
    }

    /// For an oracle: each check that is proved, as SMT-LIB assertions that have to be unsatisfiable.
    #[doc(hidden)]
    pub fn proofs(&mut self) -> Result<Vec<String>> {
        let kernel = self.model()?;
        let mut judge = Judge::new(self, &kernel);
        let proved = obligations(&mut judge).into_iter().filter(|&(.., is_proved)| is_proved);
        Ok(proved.map(|(context, goal, _)| judge.analysis.prover.to_smt(context, goal)).collect())
    }
}

/// Each check with the facts that it may rely on, and whether it is proved. An operand whose alternative holds has none.
fn obligations(judge: &mut Judge) -> Vec<(Context, Term, bool)> {
    let mut found = Vec::new();
    for (at, operation) in judge.program.operations().enumerate() {
        for operand in 0..operation.operands.len() {
            if judge.holds_otherwise(at, operand) {
                continue;
            }
            let (open, mut context) = (judge.open(at, operand, Effort::Search), judge.live(at, operand));
            for check in judge.checks(at, operand) {
                found.push((context, judge.goal(at, check), !open.contains(&check)));
                context = judge.assume(at, context, &[check]);
            }
            let starts = open.into_iter().filter(|check| !judge.checks(at, operand).contains(check)).collect_vec();
            found.extend(starts.into_iter().map(|start| (judge.masked(at, operand), judge.goal(at, start), false)));
        }
    }
    found
}
