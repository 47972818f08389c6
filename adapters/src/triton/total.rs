//! Makes divisions, shifts and conversions of TTIR defined for all operands.

use std::convert::Infallible;

use super::edit::{Body, Emitter};
use super::syntax::{Tables, integer_bits};
use crate::ssa::{ArithWriter, Id, Op, PREDICATES, total_form};

/// Why the operation with a handle may not give what it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Undefined {
    /// A divisor of 0, a shift too far, or a float that does not fit.
    Operand(usize),
    /// Triton's vectorizer takes it that there is none.
    NegativeDividend(usize),
}

/// Sets the labels of the second kind apart from the handles, which are the labels of the first.
const NEGATIVE_DIVIDEND: usize = 1 << (usize::BITS - 1);

impl Undefined {
    pub fn label(self) -> usize {
        match self {
            Self::Operand(handle) => handle,
            Self::NegativeDividend(handle) => handle | NEGATIVE_DIVIDEND,
        }
    }

    pub fn of(label: usize) -> Self {
        if label < NEGATIVE_DIVIDEND { Self::Operand(label) } else { Self::NegativeDividend(label - NEGATIVE_DIVIDEND) }
    }
}

/// The assembly and the constraints of a copy, in 32 bits and in 64.
const COPIES: [(&str, &str); 2] = [("\"mov.b32 $0, $1;\"", "\"=r,r\""), ("\"mov.b64 $0, $1;\"", "\"=l,l\"")];

/// Whether it gives its operand, in a way that Triton cannot see through.
pub fn is_opaque_copy(op: &Op, tables: &Tables) -> bool {
    let is_copy = |bits| {
        let (assembly, constraints) = COPIES[usize::from(bits == 64)];
        let spelled = ["asm_string", "constraints"].map(|name| tables.property(op, name));
        bits >= 32 && spelled == [Some(assembly), Some(constraints)] && op.int("packed_element") == Some(1)
    };
    op.name == "tt.elementwise_inline_asm"
        && matches!((&op.operands[..], &op.results[..]), (&[from], &[to]) if tables.types[from] == tables.types[to])
        && integer_bits(&tables.types[op.results[0]]).is_some_and(is_copy)
}

fn opaque_copy(emit: &mut Emitter, value: Id) -> Id {
    let (ty, is_plain) = (emit.ty(value), integer_bits(&emit.tables.types[value]) == Some(32));
    let (value, (assembly, constraints)) =
        (if is_plain { value } else { emit.wide(value) }, COPIES[usize::from(!is_plain)]);
    let properties =
        format!("asm_string = {assembly}, constraints = {constraints}, packed_element = 1 : i32, pure = true");
    let copy = emit.op("tt.elementwise_inline_asm", &[value], emit.ty(value), &properties);
    if emit.ty(copy) == ty { copy } else { emit.op("arith.trunci", &[copy], ty, "") }
}

pub fn make_total(body: &mut Body, undefined: &[Undefined]) {
    body.edit(|emit, mut op| {
        if undefined.contains(&Undefined::NegativeDividend(op.handle)) {
            op.operands[0] = opaque_copy(emit, op.operands[0]);
        }
        if !undefined.contains(&Undefined::Operand(op.handle)) {
            return emit.ops.push(op);
        }
        let bits = integer_bits(&emit.tables.types[op.results[0]]).unwrap_or(64);
        let Ok(_) = total_form(&mut Writer { emit, original: &op }, &op.name, bits, &op.operands);
        emit.ops.last_mut().into_iter().for_each(|last| last.results = op.results.clone());
    });
}

struct Writer<'a, 'b> {
    emit: &'a mut Emitter<'b>,
    original: &'a Op,
}

impl ArithWriter for Writer<'_, '_> {
    type Value = Id;
    type Error = Infallible;

    fn constant(&mut self, value: i64) -> Result<Id, Infallible> {
        Ok(self.emit.constant(value, self.emit.ty(self.original.results[0])))
    }

    fn compare(&mut self, predicate: usize, a: Id, b: Id) -> Result<Id, Infallible> {
        Ok(self.emit.predicate(PREDICATES[predicate], a, b))
    }

    fn arith(&mut self, name: &str, operands: &[Id]) -> Result<Id, Infallible> {
        Ok(self.emit.arith(name, operands))
    }

    fn cast(&mut self, name: &str, value: Id, bits: u32) -> Result<Id, Infallible> {
        Ok(self.emit.op(&format!("arith.{name}"), &[value], self.emit.like(value, &format!("i{bits}")), ""))
    }

    fn original(&mut self, second: Id) -> Result<Id, Infallible> {
        let result = self.emit.tables.value(self.emit.ty(second));
        let operands = vec![self.original.operands[0], second];
        self.emit.ops.push(Op { operands, results: vec![result], ..self.original.clone() });
        Ok(result)
    }
}
