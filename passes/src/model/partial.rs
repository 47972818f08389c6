//! Operations that a host leaves undefined for some operands, such as a division by 0.
//!
//! A compiler takes such operands for impossible, and drops whatever test or mask only they would need. So unless they
//! are proved impossible, nothing is known of the result or of anything computed from it, and no guard can stand in.
//! The mend is to make the operation total.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tileguard_ir::*;

use super::program::{Program, Requirement};
use super::values::{Cell, Entry, Node, Provenance, Value, bit_of};

impl Program {
    /// `result`, of an operation that is undefined unless `condition` holds. [`Decision::Define`](crate::host::Decision)
    /// gives `label` back.
    pub fn defined_if(&mut self, label: usize, condition: Value, result: Value) -> Value {
        let condition = self.as_truth(condition);
        if self.as_constant(condition) == Some(1) {
            return result;
        }
        let (node, entry) = (self.new_leaf(&[]), self.entry(condition));
        let condition = self.bind_term(node, entry.expr, true, entry.term, Provenance::NONE);
        self.requirements.push(Requirement { label, origin: result, condition });
        self.marked(result, result)
    }

    /// Whether it is computed from the result of a partial operation.
    pub fn may_be_undefined(&self, value: Value) -> bool {
        self.entry(value).may_be_undefined
    }

    /// Says that `value` is stored in `cell`.
    pub fn put(&mut self, cell: Cell, value: Value) {
        let provenance = self.entry(value).provenance;
        if provenance.partials != 0 || provenance.reads_variable {
            self.assigned_provenance.partials |= provenance.partials;
            self.stored.push((cell, value));
        }
    }

    /// Says that `value`, which has just been made with no formula, comes out of `cell`.
    pub fn take(&mut self, cell: Cell, value: Value) {
        if let Node::Leaf { id, .. } = *self.node(value) {
            self.entries[value.0 as usize].provenance.reads_variable = true;
            self.taken.push((cell, id));
        }
    }

    /// The origins that have a say in which elements are touched. The others give only data.
    pub(crate) fn deciding_origins(&self) -> FxHashSet<Value> {
        let stored = self.stored.iter().copied().into_group_map();
        let cells = self.taken.iter().map(|&(cell, id)| (id, cell)).into_group_map();
        let (mut pending, mut seen, mut origins) = (self.deciders.clone(), FxHashSet::default(), FxHashSet::default());
        while let Some(value) = pending.pop() {
            let Entry { node, provenance, .. } = self.entry(value);
            if provenance.partials == 0 && !provenance.reads_variable || !seen.insert(value) {
                continue;
            }
            match node {
                Node::Partial { value, origin } => {
                    origins.insert(*origin);
                    pending.push(*value);
                }
                Node::Leaf { id, lanes } => {
                    let sources = cells.get(id).into_iter().flatten().filter_map(|cell| stored.get(cell)).flatten();
                    pending.extend(sources.chain(lanes));
                }
                other => pending.extend(other.parts()),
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
                    Node::Leaf { id, .. } => leaves.contains(id),
                    other => other.parts().iter().any(|part| is_poison[part.0 as usize]),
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
            let provenance = Provenance { partials: bit_of(origin), ..Provenance::NONE };
            this.bind_term(node, entry.expr, entry.is_bool, entry.term, provenance)
        })
    }

    /// `model`, with an opaque value for each that is computed from one of `undefined`.
    pub(crate) fn pessimistic(&self, model: &Kernel, undefined: &FxHashSet<Value>) -> Result<Kernel> {
        let mut builder = Builder::editing(model);
        builder.body = model.body().clone();
        let any = Expr::Opaque(Opaque { label: u32::MAX, least: i64::MIN, most: i64::MAX });
        for (entry, is_poisoned) in self.entries.iter().zip(self.poisoned(undefined)) {
            if let Some(definition) = entry.definition.filter(|made| is_poisoned && made.index() < model.exprs.len()) {
                let operands = [builder.expr(any.clone()), builder.int(0)];
                let either = Expr::Apply(Op::Compare(Compare::Ne), Exprs::from_slice(&operands));
                builder.exprs[definition] = if entry.is_bool { either } else { any.clone() };
            }
        }
        builder.finish_model()
    }
}
