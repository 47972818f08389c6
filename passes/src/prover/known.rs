//! What holds of a term without any facts: its range and its low zero bits. Most proofs end here.

use tileguard_ir::Binary;

use super::{Interval, Node, Term, Terms};

/// More low zero bits than this are not tracked, so that `1 << zeros` is a safe coefficient.
const MAX_ZEROS: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Known {
    pub range: Interval,
    /// The value is a multiple of `2^zeros`. Wrapping keeps that true.
    pub zeros: u32,
    /// Whether an operation anywhere in the term may wrap.
    pub may_wrap: bool,
    /// The newest unknown in the term, which tells in which loops its value stays the same.
    pub newest: Term,
}

impl Known {
    pub(super) fn of_unknown(term: Term, range: Interval, zeros: u32) -> Self {
        Self { range, zeros, may_wrap: false, newest: term }.tightened()
    }

    pub(super) fn of(terms: &Terms, node: Node, term: Term) -> Self {
        let known = |term| terms.known(term);
        let from = |operands: &[Term], range, zeros| Self {
            range,
            zeros,
            may_wrap: operands.iter().any(|&operand| known(operand).may_wrap),
            newest: operands.iter().map(|&operand| known(operand).newest).max().unwrap_or(Term::ZERO),
        };
        let truth = |operands: &[Term], always: bool, never: bool| {
            from(operands, Interval::new(always.into(), (!never).into()), 0)
        };
        match node {
            Node::Const(value) => from(&[], Interval::point(value.into()), value.trailing_zeros()),
            Node::Unknown(_) | Node::Deferred(_) => Self::of_unknown(term, Interval::BOOL, 0),
            Node::Exact(op, a, b) | Node::Wrapping(op, a, b) => {
                let (range, zeros) = (range_of(op, known(a), known(b), a == b), zeros_of(op, known(a), known(b)));
                match matches!(node, Node::Exact(..)) || range.is_within(Interval::I64) {
                    true => from(&[a, b], range, zeros),
                    false => Self { may_wrap: true, ..from(&[a, b], Interval::I64, zeros) },
                }
            }
            Node::Cast(to, a) if known(a).range.is_within(Interval::of(to)) => known(a),
            Node::Cast(to, a) => from(&[a], Interval::of(to), known(a).zeros),
            Node::Choice(condition, a, b) => {
                from(&[condition, a, b], known(a).range.hull(known(b).range), known(a).zeros.min(known(b).zeros))
            }
            Node::AtMost(a, b) | Node::Equal(a, b) => {
                let gap = known(b).range.minus(known(a).range);
                match node {
                    Node::AtMost(..) => truth(&[a, b], gap.lo >= 0, gap.hi < 0),
                    _ => truth(&[a, b], gap.as_point() == Some(0), !gap.contains(0)),
                }
            }
            Node::Not(a) => truth(&[a], known(a).range.hi == 0, known(a).range.lo == 1),
            Node::And(a, b) => {
                let (x, y) = (known(a).range, known(b).range);
                truth(&[a, b], x.lo.min(y.lo) == 1, x.hi.min(y.hi) == 0)
            }
        }
        .tightened()
    }

    /// Moves the ends of the range in to multiples of `2^zeros`.
    fn tightened(self) -> Self {
        let zeros = self.zeros.min(MAX_ZEROS);
        let Interval { lo, hi } = self.range;
        let range = if self.range.is_finite() {
            Interval::new(-(-lo >> zeros << zeros), hi >> zeros << zeros)
        } else {
            self.range
        };
        Self { range, zeros: if range.as_point() == Some(0) { MAX_ZEROS } else { zeros }, ..self }
    }
}

fn zeros_of(op: Binary, a: Known, b: Known) -> u32 {
    match op {
        Binary::Mul => a.zeros + b.zeros,
        Binary::BitAnd => a.zeros.max(b.zeros),
        Binary::Shl => a.zeros,
        Binary::Shr => 0,
        Binary::Div | Binary::CeilDiv | Binary::TruncDiv => match b.range.as_point() {
            Some(divisor) if divisor.count_ones() == 1 => a.zeros.saturating_sub(divisor.trailing_zeros()),
            _ => 0,
        },
        // A remainder is the dividend less a multiple of the divisor.
        _ => a.zeros.min(b.zeros),
    }
}

/// The range of `a op b` before it wraps.
fn range_of(op: Binary, a: Known, b: Known, is_square: bool) -> Interval {
    let (x, y) = (a.range, b.range);
    let zero = Interval::point(0);
    let counts = if y.is_within(Interval::new(0, 63)) { y } else { Interval::new(0, 63) };
    match op {
        Binary::Add => x.plus(y),
        Binary::Sub => x.minus(y),
        Binary::Mul if is_square => x.times(y).meet(Interval::at_least(0)),
        Binary::Mul => x.times(y),
        Binary::Min => Interval::new(x.lo.min(y.lo), x.hi.min(y.hi)),
        Binary::Max => Interval::new(x.lo.max(y.lo), x.hi.max(y.hi)),
        Binary::Div | Binary::CeilDiv | Binary::TruncDiv => {
            // With the divisor's sign fixed, a quotient is monotone in each operand, so its extremes are at corners.
            let signed = [y.meet(Interval::at_least(1)), y.meet(Interval::at_most(-1))];
            let divisors = signed.into_iter().filter(|part| !part.is_empty()).flat_map(|part| [part.lo, part.hi]);
            let divisors = divisors.chain(y.contains(0).then_some(0));
            let corners =
                divisors.flat_map(|d| [x.lo, x.hi].map(|n| Interval::point(op.unwrapped(n as i64, d as i64))));
            corners.reduce(Interval::hull).unwrap_or(zero)
        }
        Binary::Rem | Binary::TruncRem => {
            let largest = (y.magnitude() - 1).max(0);
            let by_divisor = match op {
                Binary::Rem if x.lo < 0 || y.lo < 0 => Interval::new((y.lo + 1).min(0), (y.hi - 1).max(0)),
                // It has the dividend's sign, and is no larger.
                _ => Interval::new(-largest, largest).meet(x.hull(zero)),
            };
            if y.contains(0) { by_divisor.hull(x) } else { by_divisor }
        }
        Binary::BitAnd => {
            // Clearing bits of a value that is not negative cannot raise it.
            let masks = [x, y].into_iter().filter(|range| range.lo >= 0).map(|range| range.hull(zero));
            masks.fold(x.hull(y).bit_hull(), Interval::meet)
        }
        Binary::BitOr | Binary::BitXor if x.lo >= 0 && y.lo >= 0 => {
            // The narrower operand changes only the low bits, so the result stays in the other's aligned block.
            let low = x.bit_hull().hi.min(y.bit_hull().hi);
            Interval::new(x.lo.max(y.lo) & !low, (x.hi.max(y.hi) | low).min(x.hi + y.hi))
        }
        Binary::BitOr | Binary::BitXor => x.hull(y).bit_hull(),
        Binary::Shl => x.times(Interval::new(1 << counts.lo, 1 << counts.hi)),
        Binary::Shr => x.floor_div(1 << counts.lo).hull(x.floor_div(1 << counts.hi)),
    }
}
