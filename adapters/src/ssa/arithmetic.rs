//! The integer operations of `arith` and `index`.

use itertools::Itertools;

use super::total::{CONVERSION_BITS, is_conversion};
use super::{Importer, Op};
use crate::host::Arithmetic::{self, Signed, Unsigned};
use crate::host::{Predicate, Value};
use crate::ir::{Binary, Compare};
use crate::prover::Interval;

/// A constant vector of more straight pieces than this is known by its range alone.
const MAX_PIECES: usize = 8;

/// By the number that both dialects give them.
pub const PREDICATES: [Predicate; 10] = [
    Predicate::Signed(Compare::Eq),
    Predicate::Signed(Compare::Ne),
    Predicate::Signed(Compare::Lt),
    Predicate::Signed(Compare::Le),
    Predicate::Signed(Compare::Gt),
    Predicate::Signed(Compare::Ge),
    Predicate::Unsigned(Compare::Lt),
    Predicate::Unsigned(Compare::Le),
    Predicate::Unsigned(Compare::Gt),
    Predicate::Unsigned(Compare::Ge),
];

pub(super) fn operator(name: &str) -> Option<Arithmetic> {
    // `arith` ends most names in an `i` that `index` leaves out.
    Some(match name.strip_suffix('i').unwrap_or(name) {
        "add" => Signed(Binary::Add),
        "sub" => Signed(Binary::Sub),
        "mul" => Signed(Binary::Mul),
        "divs" => Signed(Binary::TruncDiv),
        "rems" => Signed(Binary::TruncRem),
        "floordivs" => Signed(Binary::Div),
        "ceildivs" => Signed(Binary::CeilDiv),
        "mins" => Signed(Binary::Min),
        "maxs" => Signed(Binary::Max),
        "and" => Signed(Binary::BitAnd),
        "or" => Signed(Binary::BitOr),
        "xor" => Signed(Binary::BitXor),
        "shl" => Signed(Binary::Shl),
        "shrs" => Signed(Binary::Shr),
        "divu" => Unsigned(Binary::Div),
        "remu" => Unsigned(Binary::Rem),
        "ceildivu" => Unsigned(Binary::CeilDiv),
        "minu" => Unsigned(Binary::Min),
        "maxu" => Unsigned(Binary::Max),
        "shru" => Unsigned(Binary::Shr),
        _ => return None,
    })
}

impl Importer<'_> {
    /// The one result of an operation on integers. Flags such as `nsw` are not relied on. A partial one is labelled by
    /// its handle.
    pub fn arithmetic(&mut self, op: &Op) -> Option<Value> {
        let (&[result], ("arith" | "index", name)) = (&op.results[..], op.name.split_once('.')?) else { return None };
        if is_conversion(&op.name) && self.types[result].bits? < CONVERSION_BITS {
            let (never, value) = (self.p.truth(false), self.opaque(result));
            return Some(self.p.defined_if(op.handle, never, value));
        }
        let widths: Vec<u32> = op.operands.iter().map(|&id| self.types[id].bits).collect::<Option<_>>()?;
        let (bits, operands) = (self.types[result].bits?, self.get_all(&op.operands));
        Some(match (name, &operands[..]) {
            ("constant" | "bool.constant", []) => self.constant(op.ints("value")?, &self.types[result].shape)?,
            ("cmpi" | "cmp", &[a, b]) => {
                let number = op.int("predicate").or(op.int("pred"))?;
                self.p.predicate(*PREDICATES.get(number as usize)?, widths[0], a, b)
            }
            ("select", &[condition, a, b]) => self.p.select(condition, a, b),
            ("extsi" | "trunci" | "index_cast" | "casts" | "extui" | "index_castui" | "castu", &[value]) => {
                let is_signed = !matches!(name, "extui" | "index_castui" | "castu");
                match bits > widths[0] {
                    true => self.p.extend(widths[0], is_signed, value),
                    false => self.p.wrap(bits, value),
                }
            }
            (_, &[a, b]) => {
                let (lanes, operator) = (self.lanes(result), operator(name)?);
                let is_defined = self.p.is_defined(operator, bits, [a, b]);
                let value = self.p.arithmetic(operator, bits, [a, b], &lanes);
                self.p.defined_if(op.handle, is_defined, value)
            }
            _ => return None,
        })
    }

    /// A constant with one value for all lanes, or one for each.
    fn constant(&mut self, values: &[i64], shape: &[u32]) -> Option<Value> {
        if let Ok(&only) = values.iter().all_equal_value() {
            return Some(self.p.int(only));
        }
        // Each piece is where it starts, and its step.
        let mut pieces: Vec<(usize, i64)> = Vec::new();
        let step_at = |at: usize| values.get(at + 1).map_or(0, |next| next.wrapping_sub(values[at]));
        for at in 0..values.len() {
            if pieces.last().is_none_or(|&(_, step)| step_at(at - 1) != step) {
                pieces.push((at, step_at(at)));
            }
        }
        let (lanes, sizes) = (self.p.lanes(shape), self.p.ints(shape));
        if pieces.len() > MAX_PIECES {
            let (least, most) = values.iter().copied().minmax().into_option()?;
            return Some(self.p.opaque(Interval::new(least.into(), most.into()), &lanes));
        }
        let flat = self.p.flatten(&lanes, &sizes);
        pieces.into_iter().fold(None, |before, (start, step)| {
            let (steps, first) = (self.p.binary_int(Binary::Sub, flat, start as i64), self.p.int(values[start]));
            let step = self.p.int(step);
            let own = self.p.advance(first, steps, step);
            Some(before.map_or(own, |before| {
                let has_begun = self.p.compare_int(Compare::Ge, flat, start as i64);
                self.p.select(has_begun, own, before)
            }))
        })
    }
}
