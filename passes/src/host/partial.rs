//! Operations that a host leaves undefined for some operands, such as a division by 0.
//!
//! A compiler takes such operands for impossible, and drops whatever test or mask only they would need. So unless they
//! are proved impossible, nothing is known of the result or of anything computed from it, and no guard can stand in.
//! The mend is to make the operation total.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tileguard_ir::*;

use super::judge::Judge;
use super::values::{Doubt, Entry};
use super::{Interval, Node, Program, Value, Variable};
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

/// Somewhere that values pass through with no formula. A compiler follows them all the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell {
    Variable(Variable),
    /// By a number of the adapter's choice.
    Memory(usize),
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

    /// Says that `value` is stored in `cell`.
    pub fn put(&mut self, cell: Cell, value: Value) {
        let doubt = self.entry(value).doubt;
        if doubt.partials != 0 || doubt.reads_variable {
            self.assigned_doubt.partials |= doubt.partials;
            self.stored.push((cell, value));
        }
    }

    /// Says that `value`, which has just been made with no formula, comes out of `cell`.
    pub fn take(&mut self, cell: Cell, value: Value) {
        if let Node::Leaf { id, .. } = *self.node(value) {
            self.entries[value.0 as usize].doubt.reads_variable = true;
            self.taken.push((cell, id));
        }
    }

    /// The origins that have a say in which elements are touched. The others give only data.
    fn deciding_origins(&self) -> FxHashSet<Value> {
        let stored = self.stored.iter().copied().into_group_map();
        let cells = self.taken.iter().map(|&(cell, id)| (id, cell)).into_group_map();
        let (mut pending, mut seen, mut origins) = (self.deciders.clone(), FxHashSet::default(), FxHashSet::default());
        while let Some(value) = pending.pop() {
            let Entry { node, doubt, .. } = self.entry(value);
            if doubt.partials == 0 && !doubt.reads_variable || !seen.insert(value) {
                continue;
            }
            match node {
                Node::Partial { value, origin } => {
                    origins.insert(*origin);
                    pending.push(*value);
                }
                Node::Apply(_, parts) => pending.extend(parts),
                Node::Leaf { id, lanes } => {
                    let sources = cells.get(id).into_iter().flatten().filter_map(|cell| stored.get(cell)).flatten();
                    pending.extend(sources.chain(lanes));
                }
                _ => {}
            }
        }
        origins
    }

    /// For each value, whether it is computed from one of `undefined`.
    fn poisoned(&self, undefined: &FxHashSet<Value>) -> Vec<bool> {
        let mut leaves = FxHashSet::default();
        loop {
            let mut is_poison = Vec::with_capacity(self.entries.len());
            for entry in &self.entries {
                is_poison.push(match &entry.node {
                    Node::Partial { value, origin } => undefined.contains(origin) || is_poison[value.0 as usize],
                    Node::Apply(_, parts) => parts.iter().any(|part| is_poison[part.0 as usize]),
                    Node::Leaf { id, .. } => leaves.contains(id),
                    _ => false,
                });
            }
            let cells: FxHashSet<_> =
                self.stored.iter().filter(|it| is_poison[it.1.0 as usize]).map(|it| it.0).collect();
            let known = leaves.len();
            leaves.extend(self.taken.iter().filter(|it| cells.contains(&it.0)).map(|it| it.1));
            if leaves.len() == known {
                return is_poison;
            }
        }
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
        for (entry, is_poisoned) in self.entries.iter().zip(self.poisoned(undefined)) {
            if let Some(definition) = entry.definition.filter(|_| is_poisoned) {
                b.exprs[definition] = b[if entry.is_bool { either } else { any }].clone();
            }
        }
        Ok((b.finish()?, ranges))
    }
}

impl Judge<'_> {
    /// Adds the origins that may be undefined, and says whether there were new ones.
    fn find_undefined(&mut self, relevant: &FxHashSet<Value>, undefined: &mut FxHashSet<Value>) -> bool {
        let known = undefined.len();
        for Requirement { origin, condition, .. } in &self.program.requirements {
            let (context, goal) = (self.context_of(*condition), self.term(*condition));
            // The total form of an operation needs no facts, and so no budget for them.
            let is_defined = |this: &mut Self| {
                [(Context::default(), Budget::SMALL), (context, Budget::FULL)]
                    .into_iter()
                    .any(|(context, budget)| this.a.prover.proves(context, goal, budget))
            };
            if relevant.contains(origin) && !undefined.contains(origin) && !is_defined(self) {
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
        let relevant = if program.requirements.is_empty() { FxHashSet::default() } else { program.deciding_origins() };
        let mut undefined = FxHashSet::default();
        if !self.find_undefined(&relevant, &mut undefined) {
            return Ok(vec![Vec::new(); partials.len()]);
        }
        loop {
            let (kernel, ranges) = program.pessimistic_model(&undefined)?;
            let mut judge = Judge::new(program, &kernel, ranges);
            if judge.find_undefined(&relevant, &mut undefined) {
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
