//! The arithmetic that C leaves undefined. nvcc takes it that no divisor is 0 and that nothing overflows, and would
//! remove a test that only then can fail.

use crate::ir::{Binary, Compare};
use crate::tir::lanes::LoopLane;
use crate::tir::tree::{Expr, ExprKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Hazard {
    /// The part of an element's offset that TileLang leaves in 32 bits overflows.
    Offset,
    Overflow,
    /// A divisor is 0, a quotient does not fit, or a shift goes too far.
    Operand {
        may_be_negative: bool,
    },
}

/// An operation that may be undefined.
pub struct Partial {
    pub lineage: usize,
    pub hazard: Hazard,
    pub loops: Vec<LoopLane>,
}

fn is_shift(node: &Expr) -> bool {
    matches!(node.kind, ExprKind::Binary(Binary::Shl | Binary::Shr))
}

/// C works on a narrow type as on `int`.
fn promoted_bits(node: &Expr) -> i64 {
    node.dtype.bits.max(32).into()
}

/// Whether the total form of `node` has to allow for a negative second operand.
fn is_signed(node: &Expr, may_be_negative: bool) -> bool {
    !node.dtype.is_unsigned() && (may_be_negative || node.dtype.bits < 32)
}

/// A second operand for which `node` is defined, and which is `given` wherever it is for that. It is a selection.
pub fn harmless_operand(node: &Expr, given: &Expr, may_be_negative: bool) -> Expr {
    let (is_unfit, is_negative_and_unfit, other) = if is_shift(node) {
        let most = Expr::constant(given.dtype, promoted_bits(node) - 1);
        (most.clone().compare(Compare::Lt, given.clone()), (Compare::Lt, 0), most)
    } else {
        (given.compare_int(Compare::Eq, 0), (Compare::Eq, -1), Expr::constant(given.dtype, 1))
    };
    let (op, number) = is_negative_and_unfit;
    let is_unfit = if is_signed(node, may_be_negative) { is_unfit.or(given.compare_int(op, number)) } else { is_unfit };
    is_unfit.select(other, given.clone())
}

/// Whether it is a division or a shift whose second operand is neither a fit constant nor made harmless.
pub fn may_lack_a_result(node: &Expr, may_be_negative: bool) -> bool {
    use Binary::*;
    if !matches!(node.kind, ExprKind::Binary(Div | Rem | TruncDiv | TruncRem | Shl | Shr)) || !node.dtype.is_integer() {
        return false;
    }
    let operand = &node.operands[1];
    let scalar = if operand.kind == ExprKind::Broadcast { &operand.operands[0] } else { operand };
    match scalar.kind {
        ExprKind::Int(count) if is_shift(node) => !(0..promoted_bits(node)).contains(&count),
        ExprKind::Int(divisor) => matches!(divisor, 0 | -1),
        ExprKind::Select if !scalar.has_effects() => ![true, may_be_negative]
            .into_iter()
            .any(|sign| scalar.is_like(&harmless_operand(node, &scalar.operands[2], sign))),
        _ => true,
    }
}

/// Whether only `+`, `-` and `*` lie between them, so that an overflow in `node` does no more than move the index.
pub fn is_outermost(node: &Expr, index: &Expr) -> bool {
    if index.is_ring() || matches!(index.kind, ExprKind::Ramp | ExprKind::Broadcast) {
        return index.operands.iter().all(|operand| crate::ir::deep(|| is_outermost(node, operand)));
    }
    !index.any(&mut |inner| inner == node)
}
