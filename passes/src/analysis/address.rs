//! Addresses, in half bytes. They wrap, which keeps every remainder by a power of two.

use smallvec::SmallVec;
use tileguard_ir::*;

use super::Analysis;
use crate::prover::Term;

impl Analysis<'_> {
    /// How far each subscript moves the address.
    pub(super) fn subscript_offsets(&mut self, place: &Place) -> SmallVec<[Term; 4]> {
        let Buffer { element, dims, strides, .. } = self.b[place.buffer].clone();
        let mut offsets = SmallVec::new();
        for (axis, subscript) in place.all_subscripts().enumerate() {
            let (bits, factors) = match (place.run.filter(|_| axis == dims.len()), &strides) {
                (Some(run), _) => (run.lane.bits(), &[][..]),
                (None, Some(strides)) => (element.bits(), &strides[axis..=axis]),
                (None, None) => (element.bits(), &dims[axis + 1..]),
            };
            offsets.push(self.scaled(subscript.start, factors, bits));
        }
        offsets
    }

    fn scaled(&mut self, index: ExprId, factors: &[ExprId], bits: u32) -> Term {
        let mut product = self.term(index);
        for &factor in factors {
            let factor = self.term(factor);
            product = self.prover.terms.binary(Binary::Mul, product, factor);
        }
        self.prover.terms.with_constant(Binary::Mul, product, (bits / 4).into())
    }

    /// The first lane's address, up to a multiple of `bytes` and of 16 bytes.
    pub(super) fn address(&mut self, place: PlaceId, bytes: u32) -> Term {
        let place = self.b[place].clone();
        let mut parts = SmallVec::<[Term; 4]>::new();
        for id in self.b.ancestry(place.buffer).collect::<SmallVec<[_; 4]>>() {
            match self.b[id].storage {
                Storage::View { parent, offset } => {
                    parts.extend(offset.map(|it| self.scaled(it, &[], self.b[parent].element.bits())))
                }
                Storage::Own(Space::Global) => {
                    let unit = i64::from(self.b[id].alignment()) * 2;
                    parts.push(self.prover.terms.with_constant(Binary::Mul, self.bases[id.index()], unit));
                }
                Storage::Own(_) => {}
            }
        }
        parts.extend(self.subscript_offsets(&place));
        let terms = &mut self.prover.terms;
        parts.retain(|part| terms.known(*part).zeros <= bytes.max(16).ilog2());
        parts.into_iter().fold(Term::ZERO, |sum, part| terms.binary(Binary::Add, sum, part))
    }
}
