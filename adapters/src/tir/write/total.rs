//! The total forms that take the place of arithmetic that C leaves undefined.

use num_integer::gcd;
use rustc_hash::FxHashMap;

use crate::host::Interval;
use crate::ir::{Binary, Compare, deep};
use crate::tir::dtype::DType;
use crate::tir::function::Stage;
use crate::tir::lanes::LoopLane;
use crate::tir::read::{Hazard, Partial, harmless_operand, may_lack_a_result};
use crate::tir::tree::{Expr, ExprKind, Stmt};

/// In elements, the most that a vector can need.
const WIDEST_ALIGNMENT: i64 = 64;

struct Totalizer<'a> {
    /// By lineage.
    wanted: FxHashMap<usize, &'a Partial>,
    stage: Stage,
}

pub fn made_total<'a>(body: &Stmt, wanted: impl Iterator<Item = &'a Partial>, stage: Stage) -> Stmt {
    let totalizer = Totalizer { wanted: wanted.map(|partial| (partial.lineage, partial)).collect(), stage };
    body.map_exprs(&mut |expr| totalizer.total(expr))
}

impl Totalizer<'_> {
    /// Whether one of the outermost `+`, `-` and `*` of an `int32` may overflow.
    fn overflows(&self, node: &Expr) -> bool {
        let is_wanted = self.wanted.contains_key(&node.lineage);
        node.is_ring()
            && node.dtype == DType::I32
            && (is_wanted || node.operands.iter().any(|term| deep(|| self.overflows(term))))
    }

    fn total(&self, node: &Expr) -> Expr {
        // The simplifier turns `i - 64 < n` into `i < n + 64`, which keeps its meaning only if it does not wrap.
        let is_comparison = self.stage == Stage::Device && matches!(node.kind, ExprKind::Compare(_));
        if is_comparison && node.operands.iter().any(|side| self.overflows(side)) {
            return node.map_operands(|side| side.map_terms(&mut |term| self.total(term).cast(DType::I64)));
        }
        let with_total_operands = || node.map_operands(|operand| self.total(operand));
        let Some(Partial { hazard, loops, .. }) = self.wanted.get(&node.lineage) else { return with_total_operands() };
        match *hazard {
            Hazard::Offset => {
                let element = with_total_operands();
                let (buffer, indices, predicate) = element.as_load().expect("only an element has an offset");
                Expr::load(&buffer.with_wide_layout(), indices.to_vec(), predicate.cloned())
            }
            Hazard::Overflow if node.is_ring() => {
                let node = node.map_terms(&mut |term| self.total(term));
                (self.stage == Stage::Loops)
                    .then(|| aligned_and_wrapped(&node, loops))
                    .flatten()
                    .unwrap_or_else(|| wrapped(&node))
            }
            Hazard::Overflow => wrapped(&with_total_operands()),
            Hazard::Operand { may_be_negative } if may_lack_a_result(node, may_be_negative) => {
                with_any_operand(&with_total_operands(), may_be_negative)
            }
            Hazard::Operand { .. } => with_total_operands(),
        }
    }
}

fn wrapped(node: &Expr) -> Expr {
    let wide = DType::I64.with_lanes(node.dtype.lane_count());
    match node.is_ring() {
        _ if node.dtype == wide => node.wrapping(),
        true => node.map_terms(&mut |term| term.cast(wide)).wrapped_into(Interval::of_width(32)).cast(node.dtype),
        false => node.widened(true).cast(node.dtype),
    }
}

/// TileLang keeps a vector only if it can see the alignment and the lanes, so those stay outside the wrap.
fn aligned_and_wrapped(node: &Expr, loops: &[LoopLane]) -> Option<Expr> {
    let lanes = node.progression(loops).filter(|_| node.dtype.lanes == 1 && !node.has_effects())?;
    let unit = gcd(lanes.modulus, gcd(lanes.remainder % WIDEST_ALIGNMENT, WIDEST_ALIGNMENT));
    lanes.stays_within(unit, loops).then_some(())?;
    let first = wrapped(&node.in_first_round(loops)).binary_int(Binary::Div, unit).binary_int(Binary::Mul, unit);
    let moving = loops.iter().zip(lanes.steps).filter(|&(_, step)| step != 0);
    let distances = moving.map(|((var, _), step)| var.cast(node.dtype).binary_int(Binary::Mul, step));
    Some(distances.fold(first, |sum, distance| sum.binary(Binary::Add, distance)))
}

/// As in `.tile`, `a / 0` is 0 and `a % 0` is `a`. A shift too far moves all bits out.
fn with_any_operand(node: &Expr, may_be_negative: bool) -> Expr {
    let once = |given: &Expr| if given.has_effects() { Expr::var("operand", given.dtype) } else { given.clone() };
    let (a, b) = (once(&node.operands[0]), once(&node.operands[1]));
    let harmless = harmless_operand(node, &b, may_be_negative);
    let (is_unfit, is_zero) = (harmless.operands[0].clone(), b.compare_int(Compare::Eq, 0));
    let (result, zero) = (node.with_operands([a.clone(), harmless]), Expr::constant(node.dtype, 0));
    // In the arm of a choice that it can see, TileLang would take `b` back, and then move the division out of the arm.
    let result = match node.kind {
        ExprKind::Binary(Binary::Shr) if !node.dtype.is_unsigned() => result,
        ExprKind::Binary(Binary::Rem | Binary::TruncRem) => is_zero.hidden().select(a.clone(), result),
        ExprKind::Binary(Binary::Div | Binary::TruncDiv) if is_unfit.kind == ExprKind::Or => {
            let negated = zero.clone().binary(Binary::Sub, a.clone());
            is_unfit.hidden().select(is_zero.select(zero, negated), result)
        }
        _ => is_unfit.hidden().select(zero, result),
    };
    let named = [a, b].into_iter().zip(&node.operands).rev().filter(|(var, given)| var != *given);
    named.fold(result, |body, (var, given)| body.given(&var, given.clone()))
}
