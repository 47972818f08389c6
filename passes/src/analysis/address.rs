//! Addresses, in half bytes. They wrap, which keeps every remainder by a power of two.

use smallvec::SmallVec;
use tileguard_ir::*;

use super::state::Analysis;
use crate::prover::Term;

/// How far each subscript moves the address.
pub(crate) fn subscript_offsets(analysis: &mut Analysis, place: &Place) -> SmallVec<[Term; 4]> {
    let Buffer { element, dims, strides, .. } = analysis.builder[place.buffer].clone();
    let mut offsets = SmallVec::new();
    for (axis, subscript) in place.all_subscripts().enumerate() {
        let (bits, factors) = match (place.run.filter(|_| axis == dims.len()), &strides) {
            (Some(run), _) => (run.lane.bits(), &[][..]),
            (None, Some(strides)) => (element.bits(), &strides[axis..=axis]),
            (None, None) => (element.bits(), &dims[axis + 1..]),
        };
        offsets.push(scaled(analysis, subscript.start, factors, bits));
    }
    offsets
}

fn scaled(analysis: &mut Analysis, index: ExprId, factors: &[ExprId], bits: u32) -> Term {
    let mut product = analysis.term(index);
    for &factor in factors {
        let factor = analysis.term(factor);
        product = analysis.prover.terms.binary(Binary::Mul, product, factor);
    }
    analysis.prover.terms.with_constant(Binary::Mul, product, (bits / 4).into())
}

/// The first lane's address, up to a multiple of `bytes` and of 16 bytes.
pub(super) fn of(analysis: &mut Analysis, place: PlaceId, bytes: u32) -> Term {
    let place = analysis.builder[place].clone();
    let mut parts = SmallVec::<[Term; 4]>::new();
    for id in analysis.builder.ancestry(place.buffer).collect::<SmallVec<[_; 4]>>() {
        match analysis.builder[id].storage {
            Storage::View { parent, offset } => {
                parts.extend(offset.map(|it| scaled(analysis, it, &[], analysis.builder[parent].element.bits())))
            }
            Storage::Own(Space::Global) => {
                let unit = i64::from(analysis.builder[id].alignment()) * 2;
                parts.push(analysis.prover.terms.with_constant(Binary::Mul, analysis.bases[id.index()], unit));
            }
            Storage::Own(_) => {}
        }
    }
    parts.extend(subscript_offsets(analysis, &place));
    let terms = &mut analysis.prover.terms;
    parts.retain(|part| terms.known(*part).zeros <= bytes.max(16).ilog2());
    parts.into_iter().fold(Term::ZERO, |sum, part| terms.binary(Binary::Add, sum, part))
}
