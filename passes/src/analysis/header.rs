//! Turns the contract into unknowns and facts.

use itertools::Itertools;
use tileguard_ir::*;

use super::state::{Analysis, Origin};
use crate::prover::{Interval, Term};

pub(super) fn read(analysis: &mut Analysis) {
    let (kernel, contract) = (analysis.kernel, analysis.kernel.contract());
    for (axis, size) in Axis::ALL.into_iter().zip(kernel.header().block_dim()).filter(|&(_, size)| size > 1) {
        let range = Interval::new(0, i128::from(size) - 1);
        analysis.thread[axis as usize] = analysis.unknown(Origin::Builtin(Builtin::Thread, axis), range, 0);
    }
    for &clause in &contract {
        match clause {
            Clause::Fits(_, scalar) if scalar.is_float() => {}
            Clause::Fits(symbol, scalar) => {
                let is_size = |clause: &Clause| matches!(*clause, Clause::NotNegative(_, size) if kernel[size] == Expr::Name(symbol));
                let sign = if contract.iter().any(is_size) { Interval::at_least(0) } else { Interval::ALL };
                analysis.symbols[symbol.index()] = analysis.unknown(
                    Origin::Param(symbol),
                    declared_range(&kernel[symbol], Interval::of(scalar)).meet(sign),
                    0,
                );
            }
            Clause::Grid(axis, size) => {
                let (size, limit) = (header_term(analysis, size), limits::GRID[axis as usize]);
                let range = Interval::new(0, analysis.prover.terms.range(size).hi.min(limit.into()) - 1);
                let block = analysis.unknown(Origin::Builtin(Builtin::Block, axis), range, 0);
                (analysis.block[axis as usize], analysis.grid[axis as usize]) = (block, size);
                let limit = analysis.prover.terms.constant(limit);
                analysis.learn_that(size, Compare::Le, limit);
                analysis.learn_that(block, Compare::Lt, size);
            }
            Clause::Requires(condition) => {
                let fact = header_term(analysis, condition);
                analysis.learn(fact);
            }
            Clause::NotNegative(_, size) => {
                let size = header_term(analysis, size);
                analysis.learn_that(size, Compare::Ge, Term::ZERO);
            }
            Clause::Storage(buffer) => {
                let base =
                    analysis.unknown(Origin::Base(buffer), Interval::new(0, i128::from(limits::TESTED_ALIGN) - 1), 0);
                analysis.bases.push(base);
                limit_size(analysis, &kernel[buffer]);
            }
        }
    }
}

/// The term of a header expression. The contract says that no part of it that is evaluated overflows.
fn header_term(analysis: &mut Analysis, expr: ExprId) -> Term {
    let (term, mut pending) = (analysis.term(expr), vec![expr]);
    while let Some(part) = pending.pop() {
        let Expr::Apply(op, operands) = &analysis.kernel[part] else { continue };
        pending.extend(&operands[..if op.is_lazy() { 1 } else { operands.len() }]);
        if let Some((op, a, b)) = analysis.kernel.ring_node(part).filter(|_| analysis.kernel.type_of(part) == Type::INT)
        {
            let (a, b) = (analysis.term(a), analysis.term(b));
            let exact = analysis.prover.terms.exact(op, a, b);
            for (op, end) in [(Compare::Le, i64::MAX), (Compare::Ge, i64::MIN)] {
                let fits = analysis.prover.terms.compare_constant(op, exact, end);
                analysis.learn(fits);
            }
        }
    }
    term
}

fn limit_size(analysis: &mut Analysis, buffer: &Buffer) {
    let dims = buffer.dims.iter().map(|&dim| analysis.term(dim)).collect_vec();
    let strides =
        buffer.strides.as_ref().map(|strides| strides.iter().map(|&stride| analysis.term(stride)).collect_vec());
    let terms = &mut analysis.prover.terms;
    let most = (limits::BUFFER_BYTES * 8 / u64::from(buffer.element.bits())) as i64;
    let fact = match strides {
        None => {
            let extent = dims[1..].iter().fold(dims[0], |extent, &dim| terms.exact(Binary::Mul, extent, dim));
            terms.compare_constant(Compare::Lt, extent, most)
        }
        Some(strides) => {
            let (mut last, mut is_empty) = (Term::ZERO, Term::FALSE);
            for (dim, stride) in dims.into_iter().zip(strides) {
                let steps = terms.exact(Binary::Sub, dim, Term::ONE);
                let (reach, is_zero) =
                    (terms.exact(Binary::Mul, steps, stride), terms.compare(Compare::Le, dim, Term::ZERO));
                (last, is_empty) = (terms.exact(Binary::Add, last, reach), terms.or(is_empty, is_zero));
            }
            let is_small = terms.compare_constant(Compare::Lt, last, most);
            terms.or(is_small, is_empty)
        }
    };
    analysis.prover.assume_size_limit(fact);
}

pub(super) fn declared_range(symbol: &Symbol, otherwise: Interval) -> Interval {
    symbol.range.map_or(otherwise, |[least, most]| Interval::new(least.into(), most.into()))
}
