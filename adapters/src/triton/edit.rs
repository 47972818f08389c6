//! Adds operations to a function.

use rustc_hash::FxHashMap;

use super::flow::{Carry, Ids, List, carries};
use super::syntax::{Tables, like, shape_and_element};
use crate::host::Predicate;
use crate::ir::{Compare, deep};
use crate::ssa::{Id, Op, PREDICATES};

/// A function, with the types and the spellings of its module.
#[derive(Clone)]
pub struct Body {
    pub function: Op,
    pub tables: Tables,
}

/// Makes operations at the end of a block.
pub struct Emitter<'a> {
    pub tables: &'a mut Tables,
    pub ops: &'a mut Vec<Op>,
    /// The handle of the operation whose place in the source they get.
    pub at: usize,
}

impl Emitter<'_> {
    pub fn ty(&self, id: Id) -> String {
        self.tables.types[id].clone()
    }

    /// The type with the shape of `id`, and another element.
    pub fn like(&self, id: Id, element: &str) -> String {
        like(&self.tables.types[id], element)
    }

    pub fn op(&mut self, name: &str, operands: &[Id], ty: String, properties: &str) -> Id {
        self.ops.push(self.tables.op(self.at, name, operands, Some(ty), properties.into()));
        self.ops[self.ops.len() - 1].results[0]
    }

    /// An operation of `arith` whose result is like its last operand.
    pub fn arith(&mut self, name: &str, operands: &[Id]) -> Id {
        self.op(&format!("arith.{name}"), operands, self.ty(operands[operands.len() - 1]), "")
    }

    /// The same operation as `op`, with its hints, on other operands and with another element.
    pub fn again(&mut self, op: &Op, operands: &[Id], element: &str) -> Id {
        let spelling = self.tables.spellings[op.handle].clone();
        let result = self.op(&op.name, operands, self.like(op.results[0], element), &spelling.properties);
        self.tables.spellings.last_mut().into_iter().for_each(|new| new.attributes = spelling.attributes.clone());
        result
    }

    /// `ty` is an integer, a float or a tensor of them.
    pub fn constant(&mut self, value: i64, ty: String) -> Id {
        let (shape, element) = shape_and_element(&ty);
        let number = if element.starts_with('i') { value.to_string() } else { format!("{value}.0") };
        let value = if shape.is_empty() { number } else { format!("dense<{number}>") };
        let properties = format!("value = {value} : {ty}");
        self.op("arith.constant", &[], ty, &properties)
    }

    pub fn predicate(&mut self, predicate: Predicate, a: Id, b: Id) -> Id {
        let number = PREDICATES.iter().position(|&other| other == predicate).unwrap_or(0);
        self.op("arith.cmpi", &[a, b], self.like(a, "i1"), &format!("predicate = {number} : i64"))
    }

    pub fn compare(&mut self, op: Compare, a: Id, b: Id) -> Id {
        self.predicate(Predicate::Signed(op), a, b)
    }

    pub fn compare_int(&mut self, op: Compare, a: Id, number: i64) -> Id {
        let number = self.constant(number, self.ty(a));
        self.compare(op, a, number)
    }

    pub fn not(&mut self, truth: Id) -> Id {
        let always = self.constant(1, self.ty(truth));
        self.arith("xori", &[truth, always])
    }

    /// `None` if there are none.
    pub fn all(&mut self, truths: impl IntoIterator<Item = Id>) -> Option<Id> {
        truths.into_iter().reduce(|a, b| self.arith("andi", &[a, b]))
    }

    /// A signed integer as an `i64`.
    pub fn wide(&mut self, id: Id) -> Id {
        let ty = self.like(id, "i64");
        if ty == self.tables.types[id] { id } else { self.op("arith.extsi", &[id], ty, "") }
    }

    /// `value`, which is a scalar or has that shape already, in the shape of `other`.
    pub fn spread(&mut self, value: Id, other: Id) -> Id {
        let ty = self.like(other, shape_and_element(&self.tables.types[value]).1);
        if ty == self.tables.types[value] { value } else { self.op("tt.splat", &[value], ty, "") }
    }

    /// Gives an integer the name `result` too. Triton folds the operation away.
    pub fn define(&mut self, result: Id, value: Id) {
        let is_truth = shape_and_element(&self.tables.types[value]).1 == "i1";
        let neutral = self.constant(is_truth.into(), self.ty(value));
        self.arith(if is_truth { "andi" } else { "addi" }, &[value, neutral]);
        self.ops.last_mut().into_iter().for_each(|last| last.results = vec![result]);
    }
}

/// How to work out a companion of some values, such as the offset of a pointer.
pub trait Shadow {
    /// The element type of a companion, which has the shape of its value.
    const ELEMENT: &str;

    /// For a value that has no companion of its own, where it is used.
    fn plain(&self, emit: &mut Emitter, id: Id) -> Id;

    /// For the result of `op`. `of` gives that of an operand.
    fn derive(&self, emit: &mut Emitter, op: &Op, of: &dyn Fn(&mut Emitter, Id) -> Id) -> Id;
}

pub type Companions = FxHashMap<Id, Id>;

fn edit_regions(op: &mut Op, tables: &mut Tables, change: &mut impl FnMut(&mut Emitter, Op)) {
    for block in op.regions.iter_mut().flatten() {
        for mut op in std::mem::take(&mut block.ops) {
            deep(|| edit_regions(&mut op, tables, change));
            change(&mut Emitter { tables, ops: &mut block.ops, at: op.handle }, op);
        }
    }
}

impl Body {
    pub fn arguments(&self) -> &[Id] {
        &self.function.regions[0][0].arguments
    }

    /// Hands each operation to `change`, inner ones first, which emits what takes its place.
    pub fn edit(&mut self, mut change: impl FnMut(&mut Emitter, Op)) {
        edit_regions(&mut self.function, &mut self.tables, &mut change);
    }

    /// Works out a companion for each of `wanted`, which are single results or carried values. Branches and loops carry
    /// it beside its value.
    pub fn shadow<Rule: Shadow>(&mut self, wanted: &Ids, rule: &Rule) -> Companions {
        let mut ids = Vec::from_iter(wanted.iter().copied());
        ids.sort_unstable();
        let companion = |id: Id| (id, self.tables.value(like(&self.tables.types[id], Rule::ELEMENT)));
        let companions: Companions = ids.into_iter().map(companion).collect();
        let of = |emit: &mut Emitter, id: Id| companions.get(&id).copied().unwrap_or_else(|| rule.plain(emit, id));
        self.edit(|emit, mut op| {
            let carries = carries(&op);
            let own = op.results.first().filter(|_| carries.is_empty()).and_then(|result| companions.get(result));
            carries.iter().for_each(|carry| carry_companions::<Rule>(emit, &mut op, carry, &companions, &of));
            let derived = own.map(|&own| (own, op.clone()));
            emit.ops.push(op);
            if let Some((own, op)) = derived {
                let value = rule.derive(emit, &op, &of);
                emit.define(own, value);
            }
        });
        companions
    }
}

fn carry_companions<Rule: Shadow>(
    emit: &mut Emitter,
    op: &mut Op,
    Carry { to, from }: &Carry,
    companions: &Companions,
    of: &dyn Fn(&mut Emitter, Id) -> Id,
) {
    for at in 0..to[0].of(op).len() {
        if !to.iter().any(|list| companions.contains_key(&list.of(op)[at])) {
            continue;
        }
        for &list in to.iter().chain(from) {
            let id = list.of(op)[at];
            let mut defined =
                || companions.get(&id).copied().unwrap_or_else(|| emit.tables.value(emit.like(id, Rule::ELEMENT)));
            match list {
                List::Results => op.results.push(defined()),
                List::Arguments { region, .. } => op.regions[region][0].arguments.push(defined()),
                List::Operands(_) => op.operands.push(of(emit, id)),
                List::Yielded { region, .. } => {
                    let ops = &mut op.regions[region][0].ops;
                    let Some(mut last) = ops.pop() else { continue };
                    last.operands.push(of(&mut Emitter { tables: emit.tables, ops, at: last.handle }, id));
                    ops.push(last);
                }
            }
        }
    }
}
