//! Mends the divisions, shifts and conversions that an access rests on, and that may be undefined.

use melior::Context;
use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::*;

use super::affine::Divisor;
use super::ops::{Ops, Written, editable, results_of};
use super::reader::Reading;
use super::snapshot::{Ssa, name_of};
use super::types::{integer_bits, lane_type};
use crate::ir::Compare;
use crate::ssa::{ArithWriter, total_form};

/// One of `arith` or `index` gets its total form. `affine` has no room for a `select`, so its divisors are tested.
pub fn define<'c>(context: &'c Context, reading: &mut Reading<'c>, handles: &[usize]) -> Written<()> {
    for handle in handles {
        let (op, snapshot) = (reading.snapshot.ops[*handle], &mut reading.snapshot);
        let mut ops = Ops::before(context, op);
        let Some(divisors) = reading.divisors.get(handle) else {
            let operands: Vec<Ssa> = OperationLike::operands(&op).collect();
            let bits =
                integer_bits(lane_type(results_of(op)[0].r#type())).ok_or("a partial operation is on no integers")?;
            let total = total_form(&mut ops, &name_of(op), bits, &operands)?;
            // SAFETY: it has the type of the one result, and each handle comes once.
            unsafe { snapshot.replace(op, &[total]) };
            continue;
        };
        for divisor in divisors {
            let value = match *divisor {
                Divisor::Ssa(id) => snapshot.values[id],
                Divisor::Affine(expr, ref operands, dims) => {
                    let map = AffineMap::new(context, dims, operands.len() - dims, &[expr]);
                    ops.affine_apply(map, &Vec::from_iter(operands.iter().map(|&id| snapshot.values[id])))?
                }
            };
            let is_positive = Ops::compare(&ops, Compare::Gt, value, ops.number(0, ops.index())?)?;
            ops.assert(is_positive, &format!("a divisor of `{}` is not positive", name_of(op)))?;
        }
    }
    Ok(())
}

/// For the operation that they go before.
impl<'c> ArithWriter for Ops<'c> {
    type Value = Ssa<'c>;
    type Error = String;

    fn constant(&mut self, value: i64) -> Written<Ssa<'c>> {
        self.number(value, results_of(self.before)[0].r#type())
    }

    fn compare(&mut self, predicate: usize, a: Ssa<'c>, b: Ssa<'c>) -> Written<Ssa<'c>> {
        self.compare_by_number(predicate, a, b)
    }

    fn arith(&mut self, name: &str, operands: &[Ssa<'c>]) -> Written<Ssa<'c>> {
        Ops::arith(self, name, operands)
    }

    fn cast(&mut self, name: &str, value: Ssa<'c>, bits: u32) -> Written<Ssa<'c>> {
        self.op(&format!("arith.{name}"), &[value], self.like(value, self.integer(bits)))
    }

    fn original(&mut self, second: Ssa<'c>) -> Written<Ssa<'c>> {
        let copy = self.insert(Operation::clone(&self.before))?;
        editable(copy).set_operand(1, second);
        Ok(results_of(copy)[0])
    }
}
