//! Cuts a load, a store or an atomic of the IR into the widest pieces that are legal, down to guarded elements.

use tileguard_ir::*;

use super::guard::Guard;
use super::policy::{Outside, Policy};
use crate::access::{Condition, Footprint};
use crate::analysis::Analysis;
use crate::prover::{Budget, Context, Term};

/// The narrowest load that is worth a shift.
const WORD_BITS: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Load,
    Store,
    /// Cannot be split below one lane.
    Atomic,
}

pub(crate) enum VectorPlan {
    /// One access, which is legal here.
    Whole(Place),
    /// The lanes of a wider load, from the one at `shift` on.
    Shifted {
        words: Box<VectorPlan>,
        shift: ExprId,
    },
    /// No element of it is inside.
    Outside(Place),
    /// Consecutive parts, each with its size in bits. `lane` is their lane type.
    Split {
        lane: Scalar,
        parts: Vec<(u32, VectorPlan)>,
    },
    Branch {
        test: ExprId,
        facts: Guard,
        then: Box<VectorPlan>,
        otherwise: Box<VectorPlan>,
    },
}

pub(crate) struct VectorPlanner<'a, 'k> {
    pub analysis: &'a mut Analysis<'k>,
    pub policy: Policy,
}

impl VectorPlanner<'_, '_> {
    fn guard(&mut self, context: Context, conditions: impl IntoIterator<Item = Condition>) -> Guard {
        Guard::of(&mut self.analysis.prover, self.policy.effort, context, conditions)
    }

    fn never_passes(&mut self, context: Context, guard: &Guard) -> bool {
        guard.never_passes(&mut self.analysis.prover, context)
    }

    fn outside(&self, place: &Place) -> Outside {
        self.policy.options.outside(self.analysis.builder[place.buffer].fill.is_some())
    }

    pub(crate) fn plan(&mut self, context: Context, place: &Place, purpose: Purpose) -> VectorPlan {
        let (bits, lane_bits) = (self.analysis.builder.bits(place), self.analysis.builder.lane_type(place).bits());
        if self.policy.options.each_element && place.lanes() > 1 {
            let sizes = std::iter::repeat_n(lane_bits, place.lanes() as usize);
            return self.split(place, sizes, |this, lane| this.plan(context, lane, purpose));
        }
        if !Footprint::of(self.analysis).has_legal_size(place, false) {
            return self.split(place, hardware::chunks(bits), |this, part| this.plan(context, part, purpose));
        }
        let bounds = Footprint::of(self.analysis).bounds(place, None);
        let guard = self.guard(context, bounds);
        let is_one_element = place.lanes() == 1;
        // Asking whether a guard can pass costs a search, which only the size of a vector's code is worth.
        let goal = guard.goal(&mut self.analysis.prover);
        let never_passes =
            self.analysis.prover.terms.range(goal).hi == 0 || (!is_one_element && self.never_passes(context, &guard));
        let is_indivisible = is_one_element || guard.is_empty() || self.is_all_or_nothing(context, place, &guard);
        let outside = |this: &mut Self| {
            if is_indivisible {
                VectorPlan::Outside(place.clone())
            } else {
                this.plan_straddle(context, place, purpose)
            }
        };
        if never_passes {
            return outside(self);
        }
        self.branch_plan(guard, |this, inside| this.plan_inside(inside, place, purpose), outside)
    }

    /// Plans a vector lane by lane. What all lanes need is tested once, which also skips a vector that is far outside.
    fn plan_straddle(&mut self, context: Context, place: &Place, purpose: Purpose) -> VectorPlan {
        let sizes = std::iter::repeat_n(self.analysis.builder.lane_type(place).bits(), place.lanes() as usize);
        let overlaps = if self.outside(place) != Outside::Ignore || place.lanes() < 4 {
            Default::default()
        } else {
            Footprint::of(self.analysis).overlaps(place)
        };
        let guard = self.guard(context, overlaps);
        let lanes = |this: &mut Self, context| this.split(place, sizes, |this, lane| this.plan(context, lane, purpose));
        self.branch_plan(guard, lanes, |_| VectorPlan::Outside(place.clone()))
    }

    /// Plans an access of a legal size whose elements are all inside.
    fn plan_inside(&mut self, context: Context, place: &Place, purpose: Purpose) -> VectorPlan {
        let (bits, lane_bits) = (self.analysis.builder.bits(place), self.analysis.builder.lane_type(place).bits());
        let contiguous = Footprint::of(self.analysis).contiguous(place);
        let guard = self.guard(context, contiguous);
        let lanes = |this: &mut Self| {
            let sizes = std::iter::repeat_n(lane_bits, place.lanes() as usize);
            this.split(place, sizes, |this, lane| this.plan_aligned(context, lane, lane_bits, purpose))
        };
        if self.never_passes(context, &guard) {
            return lanes(self);
        }
        self.branch_plan(guard, |this, context| this.plan_aligned(context, place, bits, purpose), lanes)
    }

    /// Plans a contiguous access as parts of `size` bits where its address allows, and as narrower ones elsewhere.
    fn plan_aligned(&mut self, context: Context, place: &Place, size: u32, purpose: Purpose) -> VectorPlan {
        let bits = self.analysis.builder.bits(place);
        let aligned = Footprint::of(self.analysis)
            .aligned(place, size / 8)
            .filter(|_| purpose != Purpose::Atomic || size > self.analysis.builder.lane_type(place).bits());
        let guard = self.guard(context, aligned);
        let narrower = |this: &mut Self| {
            let parts = |this: &mut Self| this.plan_aligned(context, place, size / 2, purpose);
            if size == WORD_BITS && purpose == Purpose::Load {
                this.plan_shifted(context, place, parts)
            } else {
                parts(this)
            }
        };
        if self.never_passes(context, &guard) {
            return narrower(self);
        }
        let parts = |this: &mut Self, _| match size == bits {
            true => VectorPlan::Whole(place.clone()),
            false => this.split(place, std::iter::repeat_n(size, (bits / size) as usize), |_, part| {
                VectorPlan::Whole(part.clone())
            }),
        };
        self.branch_plan(guard, parts, narrower)
    }

    /// Plans a load that is aligned to no word as the words around it, wherever those are in the buffer's storage.
    fn plan_shifted(
        &mut self,
        context: Context,
        place: &Place,
        otherwise: impl FnOnce(&mut Self) -> VectorPlan,
    ) -> VectorPlan {
        let (b, lane) = (&mut self.analysis.builder, self.analysis.kernel.lane_type(place));
        // Of shared memory, the neighbours may be unwritten or in flight.
        if b.space(place.buffer) != Space::Global
            || lane != b[place.buffer].element
            || lane.bits() >= WORD_BITS
            || b.bits(place) < hardware::VECTOR_BITS
        {
            return otherwise(self);
        }
        let (per_word, mut around) = (WORD_BITS / lane.bits(), place.clone());
        around.all_subscripts_mut().for_each(|subscript| subscript.len = None);
        let (first, start) = (b.place(around.clone()), around.run.map_or_else(|| b.int(0), |run| run.at.start));
        let shift = b.access(Access::Misalignment(WORD_BITS / 8), first, &[]);
        around.run = Some(Run {
            lane,
            at: Subscript { start: b.binary(Binary::Sub, start, shift), len: Some(place.lanes() + per_word) },
        });
        let bounds = Footprint::of(self.analysis).bounds(&around, None);
        let guard = self.guard(context, bounds);
        if self.never_passes(context, &guard) {
            return otherwise(self);
        }
        let words = |this: &mut Self, _| {
            let sizes = std::iter::repeat_n(WORD_BITS, (around.lanes() / per_word) as usize);
            VectorPlan::Shifted {
                words: Box::new(this.split(&around, sizes, |_, word| VectorPlan::Whole(word.clone()))),
                shift,
            }
        };
        self.branch_plan(guard, words, otherwise)
    }

    fn branch_plan(
        &mut self,
        guard: Guard,
        then: impl FnOnce(&mut Self, Context) -> VectorPlan,
        otherwise: impl FnOnce(&mut Self) -> VectorPlan,
    ) -> VectorPlan {
        let then = then(self, guard.context);
        match guard.test(&mut self.analysis.builder) {
            Some(test) => {
                VectorPlan::Branch { test, facts: guard, then: Box::new(then), otherwise: Box::new(otherwise(self)) }
            }
            None => then,
        }
    }

    fn split(
        &mut self,
        place: &Place,
        sizes: impl Iterator<Item = u32>,
        mut plan: impl FnMut(&mut Self, &Place) -> VectorPlan,
    ) -> VectorPlan {
        let (mut lane, mut parts, mut first_bit) = (self.analysis.builder.lane_type(place), Vec::new(), 0);
        for bits in sizes {
            let part = Footprint::of(self.analysis).piece(place, first_bit, bits);
            lane = self.analysis.builder.lane_type(&part);
            parts.push((bits, plan(self, &part)));
            first_bit += bits;
        }
        VectorPlan::Split { lane, parts }
    }

    /// Whether `guard`, which tests the bounds of the whole access, can stand for a test of each lane.
    pub(super) fn is_all_or_nothing(&mut self, context: Context, place: &Place, guard: &Guard) -> bool {
        if self.outside(place) != Outside::Ignore {
            return self.outside(place) == Outside::Trap && !self.policy.options.count_drops;
        }
        // What every lane needs needs no proof.
        let (shared, lane_bits) =
            (Footprint::of(self.analysis).overlaps(place), self.analysis.builder.lane_type(place).bits());
        let goals = guard.conditions.iter().map(|it| it.goal).filter(|&goal| shared.iter().all(|it| it.goal != goal));
        let whole = self.analysis.prover.terms.all(goals);
        whole == Term::TRUE
            || (0..place.lanes()).all(|lane| {
                let lane = Footprint::of(self.analysis).piece(place, lane * lane_bits, lane_bits);
                let inside = Footprint::of(self.analysis)
                    .bounds(&lane, None)
                    .iter()
                    .fold(context, |context, it| self.analysis.prover.assume(context, it.goal));
                self.analysis.prover.proves(inside, whole, Budget::SMALL)
            })
    }
}
