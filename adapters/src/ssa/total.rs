//! Writes a division, a shift or a conversion of `arith` or `index` in a form that is defined for all operands.

use super::arithmetic::{PREDICATES, operator};
use crate::host::{Arithmetic, Interval, Partiality, Predicate};
use crate::ir::{Binary, Compare};

/// A float is converted in a register of at least this size. If it does not fit a narrower result, that has stray high bits.
pub(super) const CONVERSION_BITS: u32 = 32;

pub(super) fn is_conversion(name: &str) -> bool {
    matches!(name, "arith.fptosi" | "arith.fptoui")
}

/// Adds operations before the one that is being replaced. Each value has that one's shape.
pub trait ArithWriter {
    type Value: Copy;
    type Error;

    /// Of the type of its operands.
    fn constant(&mut self, value: i64) -> Result<Self::Value, Self::Error>;
    /// An `arith.cmpi`, by the number of its predicate.
    fn compare(&mut self, predicate: usize, a: Self::Value, b: Self::Value) -> Result<Self::Value, Self::Error>;
    /// An operation of `arith` whose result is like its last operand.
    fn arith(&mut self, name: &str, operands: &[Self::Value]) -> Result<Self::Value, Self::Error>;
    /// A cast of `arith` to integers of so many bits.
    fn cast(&mut self, name: &str, value: Self::Value, bits: u32) -> Result<Self::Value, Self::Error>;
    /// The operation itself, with another second operand.
    fn original(&mut self, second: Self::Value) -> Result<Self::Value, Self::Error>;
}

/// What stands for the operation `name`, whose result has so many bits. See [`Partiality`] for its values.
pub fn total_form<W: ArithWriter>(
    w: &mut W,
    name: &str,
    bits: u32,
    operands: &[W::Value],
) -> Result<W::Value, W::Error> {
    let (a, b) = (operands[0], operands[operands.len() - 1]);
    if is_conversion(name) {
        let whole = w.cast("fptosi", a, CONVERSION_BITS)?;
        return w.cast("trunci", whole, bits);
    }
    let op = name.split_once('.').and_then(|(_, name)| operator(name));
    let Some((op, partiality)) = op.and_then(|op| Some((op, op.partiality()?))) else { return w.original(b) };
    let test = |w: &mut W, value, predicate, number| {
        let number = w.constant(number)?;
        w.compare(PREDICATES.iter().position(|&other| other == predicate).unwrap_or(0), value, number)
    };
    let equal = Predicate::Signed(Compare::Eq);
    let (is_special, harmless) = match partiality {
        Partiality::Shift => (test(w, b, Predicate::Unsigned(Compare::Gt), (bits - 1).into())?, bits - 1),
        _ => (test(w, b, equal, 0)?, 1),
    };
    let mut is_undefined = is_special;
    if partiality != Partiality::Shift && matches!(op, Arithmetic::Signed(_)) {
        let overflow = [test(w, a, equal, Interval::of_width(bits).lo as i64)?, test(w, b, equal, -1)?];
        let overflows = w.arith("andi", &overflow)?;
        is_undefined = w.arith("ori", &[is_special, overflows])?;
    }
    let harmless = w.constant(harmless.into())?;
    let second = w.arith("select", &[is_undefined, harmless, b])?;
    let result = w.original(second)?;
    let special = match partiality {
        _ if op == Arithmetic::Signed(Binary::Shr) => return Ok(result),
        Partiality::Remainder => a,
        _ => w.constant(0)?,
    };
    w.arith("select", &[is_special, special, result])
}
