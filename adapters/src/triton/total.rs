//! Makes divisions, shifts and conversions of TTIR defined for all operands.

use std::convert::Infallible;

use crate::ir::deep;
use crate::ssa::{ArithWriter, Id, Op, total_form};

use super::offsets::constant;
use super::syntax::{Tables, like, shape_and_element};

struct Writer<'a> {
    tables: &'a mut Tables,
    original: &'a Op,
    ops: &'a mut Vec<Op>,
}

/// Replaces each operation in `function` that has one of `handles`.
pub fn make_total(function: &mut Op, tables: &mut Tables, handles: &[usize]) {
    for block in function.regions.iter_mut().flatten() {
        for mut op in std::mem::take(&mut block.ops) {
            if !handles.contains(&op.handle) {
                deep(|| make_total(&mut op, tables, handles));
                block.ops.push(op);
                continue;
            }
            let bits = shape_and_element(&tables.types[op.results[0]]).1[1..].parse().unwrap_or(64);
            let mut writer = Writer { tables, original: &op, ops: &mut block.ops };
            let Ok(_) = total_form(&mut writer, &op.name, bits, &op.operands);
            block.ops.last_mut().into_iter().for_each(|last| last.results = op.results.clone());
        }
    }
}

impl Writer<'_> {
    fn push(&mut self, op: Op) -> Result<Id, Infallible> {
        self.ops.push(op);
        Ok(self.ops[self.ops.len() - 1].results[0])
    }
}

impl ArithWriter for Writer<'_> {
    type Value = Id;
    type Error = Infallible;

    fn constant(&mut self, value: i64) -> Result<Id, Infallible> {
        let ty = self.tables.types[self.original.results[0]].clone();
        let op = constant(self.tables, self.original.handle, value, &ty);
        self.push(op)
    }

    fn compare(&mut self, predicate: usize, a: Id, b: Id) -> Result<Id, Infallible> {
        let (truth, properties) = (like(&self.tables.types[a], "i1"), format!("predicate = {predicate} : i64"));
        let op = self.tables.op(self.original.handle, "arith.cmpi", &[a, b], Some(truth), properties);
        self.push(op)
    }

    fn arith(&mut self, name: &str, operands: &[Id]) -> Result<Id, Infallible> {
        let (name, ty) = (format!("arith.{name}"), self.tables.types[operands[operands.len() - 1]].clone());
        let op = self.tables.op(self.original.handle, &name, operands, Some(ty), String::new());
        self.push(op)
    }

    fn cast(&mut self, name: &str, value: Id, bits: u32) -> Result<Id, Infallible> {
        let (name, ty) = (format!("arith.{name}"), like(&self.tables.types[value], &format!("i{bits}")));
        let op = self.tables.op(self.original.handle, &name, &[value], Some(ty), String::new());
        self.push(op)
    }

    fn original(&mut self, second: Id) -> Result<Id, Infallible> {
        let results = vec![self.tables.value(self.tables.types[second].clone())];
        self.push(Op { operands: vec![self.original.operands[0], second], results, ..self.original.clone() })
    }
}
