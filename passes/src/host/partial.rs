//! Operations that a host leaves undefined for some operands, such as a division by 0.
//!
//! A compiler takes such operands for impossible, and drops whatever test or mask only they would need. So unless they
//! are proved impossible, nothing is known of the result or of anything computed from it, and no guard can stand in.
//! The mend is to make the operation total.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tileguard_ir::*;

use super::judge::Judge;
use super::values::Doubt;
use super::{Interval, Node, Program, Value};
use crate::prover::{Budget, Context};

/// What has to hold for one use of a partial operation to be defined.
pub(super) struct Requirement {
    /// What the adapter calls the operation.
    label: usize,
    /// Its result, before it was marked.
    origin: Value,
    /// Is bound where the operation stands, so that the facts there can be found.
    condition: Value,
}

/// A set of origins, with a bit for each. Origins that share a bit cost precision only.
pub(super) fn bit_of(origin: Value) -> u64 {
    1 << (origin.0 % u64::BITS)
}

impl Program {
    /// `result`, of an operation that is undefined unless `condition` holds. [`Decision::Define`](super::Decision)
    /// gives `label` back.
    pub fn defined_if(&mut self, label: usize, condition: Value, result: Value) -> Value {
        let condition = self.as_truth(condition);
        if self.as_constant(condition) == Some(1) {
            return result;
        }
        let (node, entry) = (self.new_leaf(&[]), self.entry(condition));
        let condition = self.bind_term(node, entry.expr, true, entry.term, Doubt::NONE);
        self.requirements.push(Requirement { label, origin: result, condition });
        self.marked(result, result)
    }

    /// Whether it is computed from the result of a partial operation.
    pub fn may_be_undefined(&self, value: Value) -> bool {
        self.entry(value).may_be_undefined
    }

    pub(super) fn marked(&mut self, value: Value, origin: Value) -> Value {
        self.once_in_scope(Node::Partial { value, origin }, |this, node| {
            let entry = this.entry(value);
            let doubt = Doubt { partials: bit_of(origin), ..Doubt::NONE };
            this.bind_term(node, entry.expr, entry.is_bool, entry.term, doubt)
        })
    }

    /// The model with an opaque value for each that is computed from one of `undefined`, and the ranges of its choices.
    fn pessimistic_model(&self, undefined: &FxHashSet<Value>) -> Result<(Kernel, Vec<Interval>)> {
        let (mut b, mut ranges) = (self.b.clone(), self.choice_ranges());
        let [zero, slot] = [0, ranges.len() as i64].map(|number| b.int(number));
        ranges.push(Interval::I64);
        b.buffers[self.chosen].dims[0] = b.int(ranges.len() as i64);
        let any = b.element(self.chosen, &[slot]);
        let any = b.load(any);
        let either = b.compare(Compare::Ne, any, zero);
        let mut is_poison = Vec::with_capacity(self.entries.len());
        for entry in &self.entries {
            let is_poisoned = match &entry.node {
                Node::Partial { value, origin } => undefined.contains(origin) || is_poison[value.0 as usize],
                Node::Apply(_, parts) => parts.iter().any(|part| is_poison[part.0 as usize]),
                _ => false,
            };
            is_poison.push(is_poisoned);
            if let Some(definition) = entry.definition.filter(|_| is_poisoned) {
                b.exprs[definition] = b[if entry.is_bool { either } else { any }].clone();
            }
        }
        Ok((b.finish()?, ranges))
    }
}

impl Judge<'_> {
    /// Adds the origins that may be undefined, and says whether there were new ones.
    fn find_undefined(&mut self, relevant: u64, undefined: &mut FxHashSet<Value>) -> bool {
        let known = undefined.len();
        for Requirement { origin, condition, .. } in &self.program.requirements {
            let (context, goal) = (self.context_of(*condition), self.term(*condition));
            // The total form of an operation needs no facts, and so no budget for them.
            let is_defined = |this: &mut Self| {
                [(Context::default(), Budget::SMALL), (context, Budget::FULL)]
                    .into_iter()
                    .any(|(context, budget)| this.a.prover.proves(context, goal, budget))
            };
            if relevant & bit_of(*origin) != 0 && !undefined.contains(origin) && !is_defined(self) {
                undefined.insert(*origin);
            }
        }
        undefined.len() > known
    }

    /// For each operation, the labels of the partial operations that may be undefined, and on which its proof or its
    /// guard would rest.
    pub(super) fn undefined_under(&mut self) -> Result<Vec<Vec<usize>>> {
        let program = self.program;
        let partials =
            |doubt: &Doubt| doubt.partials | if doubt.reads_variable { program.assigned_doubt.partials } else { 0 };
        let partials = program.operations.iter().map(|(_, doubt)| partials(doubt)).collect_vec();
        let (relevant, mut undefined) = (partials.iter().fold(0, |all, own| all | own), FxHashSet::default());
        if !self.find_undefined(relevant, &mut undefined) {
            return Ok(vec![Vec::new(); partials.len()]);
        }
        loop {
            let (kernel, ranges) = program.pessimistic_model(&undefined)?;
            let mut judge = Judge::new(program, &kernel, ranges);
            if judge.find_undefined(relevant, &mut undefined) {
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
}
