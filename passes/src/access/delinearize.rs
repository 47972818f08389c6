//! Takes an offset apart into its axes again. `row * n + column < m * n` takes the prover a search once a host has
//! multiplied it out, and `row < m` and `column < n` take none.

use tileguard_ir::{Binary, Op, deep};

use super::views::View;
use crate::model::{Bound, Node, Program, Role, Subject, Value};

/// `(quotient, rest)`, where `value` is `quotient * factor + rest` by the laws of `+`, `-` and `*` alone.
fn factor_out(p: &mut Program, value: Value, factor: Value) -> (Value, Value) {
    let zero = p.int(0);
    match *p.node(value) {
        Node::Expression { value, .. } => factor_out(p, value, factor),
        Node::Apply(Op::Binary(op), ref parts) if op.is_ring() => {
            let [a, b] = [parts[0], parts[1]];
            let [of_a, of_b] = [a, b].map(|part| deep(|| factor_out(p, part, factor)));
            match op {
                _ if of_a.0 == zero && of_b.0 == zero => (zero, value),
                Binary::Mul => {
                    let ((quotient, rest), other) = if of_a.0 == zero { (of_b, a) } else { (of_a, b) };
                    (p.binary(op, quotient, other), p.binary(op, rest, other))
                }
                _ => (p.binary(op, of_a.0, of_b.0), p.binary(op, of_a.1, of_b.1)),
            }
        }
        _ if p.is_same(value, factor) && !p.may_be_undefined(value) => (p.int(1), zero),
        _ => (zero, value),
    }
}

impl View {
    /// Bounds from which it follows that the element at `offset` from its pointer is within its span. `None` unless the
    /// offset is made of a size or a stride that is no constant.
    pub fn delinearized(&self, p: &mut Program, offset: Value) -> Option<Vec<Bound>> {
        let (&start, strides) = self.layout.as_ref()?.split_first()?;
        let goes_forward = self.is_contiguous || strides.iter().all(|&stride| p.range(stride).lo >= 0);
        (p.as_constant(start) == Some(0) && goes_forward && self.parent.is_none()).then_some(())?;
        let (mut view, mut rest, mut pairs, zero) = (self.clone(), offset, Vec::new(), p.int(0));
        for (axis, (&size, &stride)) in self.sizes.iter().zip(strides).enumerate().rev() {
            let factor = if self.is_contiguous { size } else { stride };
            if p.as_constant(factor).is_some() || p.range(factor).lo < 0 || self.is_contiguous && axis == 0 {
                continue;
            }
            let (quotient, remainder) = factor_out(p, rest, factor);
            if quotient == zero {
                continue;
            }
            if self.is_contiguous {
                // With `c` for the product of the later sizes, and `t` for that of all but this one: if the remainder is
                // below `c * size` and the quotient at most `t - c`, the offset is below `t * size`.
                let one = p.int(1);
                let later = view.sizes[axis + 1..].iter().fold(one, |count, &size| p.binary(Binary::Mul, count, size));
                let slack = p.binary(Binary::Sub, later, one);
                pairs.push((remainder, p.binary(Binary::Mul, later, size)));
                rest = p.add(quotient, slack);
                pairs.push((quotient, p.int(i64::MAX)));
            } else {
                pairs.push((quotient, size));
                rest = remainder;
            }
            view.sizes[axis] = p.int(1);
        }
        (!pairs.is_empty()).then_some(())?;
        pairs.push((rest, view.span(p)?.1));
        let bound = |(index, size)| Bound { role: Role::Inside, index, size, subject: Subject::Storage(self.label) };
        Some(pairs.into_iter().map(bound).collect())
    }
}
