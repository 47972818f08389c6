//! `wgmma` as plain multiplies, for operands that are not proved and for targets that lack it.

use tileguard_ir::*;

use super::lowering::Lowering;
use super::parts::{multiply_add, repeat, thread_index};

impl Lowering<'_> {
    pub(super) fn lower_wgmma(&mut self, wgmma: &Wgmma) {
        let [sums, left, right] = [wgmma.accumulator, wgmma.a, wgmma.b].map(|place| self.region(place));
        let b = &mut self.analysis.builder;
        // An earlier one may still be adding to this accumulator.
        b.push(StmtKind::WgmmaWait(0));
        let thread = thread_index(b);
        // Each piece is `value / divisor % modulus * factor`.
        let sum_of = |b: &mut Builder, pieces: [(ExprId, i64, i64, u32); 3]| {
            pieces.into_iter().fold(b.int(0), |sum, (value, divisor, modulus, factor)| {
                let quotient = b.binary_int(Binary::Div, value, divisor);
                let digit = b.binary_int(Binary::Rem, quotient, modulus);
                multiply_add(b, digit, factor, sum)
            })
        };
        repeat(b, "k", left.place.lanes() / Wgmma::ROWS, |b, k| {
            repeat(b, "at", sums.place.lanes(), |b, at| {
                let row = sum_of(b, [(thread, 32, 4, 16), (thread, 4, 8, 1), (at, 2, 2, 8)]);
                let column = sum_of(b, [(thread, 1, 4, 2), (at, 4, 32, 8), (at, 1, 2, 1)]);
                let [sum, x, y] =
                    [(&sums, at, at), (&left, row, k), (&right, column, k)].map(|(region, row, column)| {
                        let element = region.part(b, row, Some(region.place.subscripts.len() - 1), column, 1);
                        region.site(b, element)
                    });
                let [old, x, y] = [sum, x, y].map(|place| b.load(place));
                let [x, y] = [x, y].map(|value| b.apply(Op::Cast(Scalar::F32), &[value]));
                let product = b.binary(Binary::Mul, x, y);
                let new = b.binary(Binary::Add, old, product);
                b.push(StmtKind::Store(sum, new));
            });
        });
    }
}
