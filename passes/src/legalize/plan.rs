//! Chooses how a load, a store or an atomic is done: the ladder from one wide access down to guarded elements.

use tileguard_ir::*;

use super::rewriter::{Guard, Rewriter};
use crate::prover::{Budget, Context, Term};

/// The narrowest load that is worth a shift.
const WORD_BITS: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Load,
    Store,
    /// Cannot be split below one lane.
    Atomic,
}

pub(super) enum Plan {
    /// One access, which is legal here.
    Whole(Place),
    /// The lanes of a wider load, from the one at `shift` on.
    Shifted {
        words: Box<Plan>,
        shift: ExprId,
    },
    /// No element of it is inside.
    Outside(Place),
    /// Consecutive parts, each with its size in bits. `lane` is their lane type.
    Split {
        lane: Scalar,
        parts: Vec<(u32, Plan)>,
    },
    Branch {
        test: ExprId,
        facts: Guard,
        then: Box<Plan>,
        otherwise: Box<Plan>,
    },
}

/// The sizes, largest first, that cut `bits` into powers of two of at most 16 bytes.
pub(super) fn chunks(mut bits: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let size = 1 << bits.min(128).checked_ilog2()?;
        bits -= size;
        Some(size)
    })
}

impl Rewriter<'_, '_> {
    pub(super) fn plan(&mut self, context: Context, place: &Place, purpose: Purpose) -> Plan {
        let (bits, lane_bits) = (self.a.b.bits(place), self.a.b.lane_type(place).bits());
        if self.observer.options.each_element && place.lanes() > 1 {
            let sizes = std::iter::repeat_n(lane_bits, place.lanes() as usize);
            return self.split(place, sizes, |this, lane| this.plan(context, lane, purpose));
        }
        if !self.a.has_legal_size(place, false) {
            return self.split(place, chunks(bits), |this, part| this.plan(context, part, purpose));
        }
        let bounds = self.a.bounds(place, None);
        let guard = self.guard(context, bounds);
        let is_one_element = place.lanes() == 1;
        // Asking whether a guard can pass costs a search, which only the size of a vector's code is worth.
        let goal = self.goal_of(&guard);
        let never_passes =
            self.a.prover.terms.range(goal).hi == 0 || (!is_one_element && self.never_passes(context, &guard));
        let is_indivisible = is_one_element || guard.tests.is_empty() || self.is_all_or_nothing(context, place, &guard);
        let outside = |this: &mut Self| {
            if is_indivisible { Plan::Outside(place.clone()) } else { this.plan_straddle(context, place, purpose) }
        };
        if never_passes {
            return outside(self);
        }
        self.branch_plan(guard, |this, inside| this.plan_inside(inside, place, purpose), outside)
    }

    /// Plans a vector lane by lane. What all lanes need is tested once, which also skips a vector that is far outside.
    fn plan_straddle(&mut self, context: Context, place: &Place, purpose: Purpose) -> Plan {
        let sizes = std::iter::repeat_n(self.a.b.lane_type(place).bits(), place.lanes() as usize);
        let overlaps = if self.observer.watches(&self.a.b, place) || place.lanes() < 4 {
            Default::default()
        } else {
            self.a.overlaps(place)
        };
        let guard = self.guard(context, overlaps);
        let lanes = |this: &mut Self, context| this.split(place, sizes, |this, lane| this.plan(context, lane, purpose));
        self.branch_plan(guard, lanes, |_| Plan::Outside(place.clone()))
    }

    /// Plans an access of a legal size whose elements are all inside.
    fn plan_inside(&mut self, context: Context, place: &Place, purpose: Purpose) -> Plan {
        let (bits, lane_bits) = (self.a.b.bits(place), self.a.b.lane_type(place).bits());
        let contiguous = self.a.contiguous(place);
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
    fn plan_aligned(&mut self, context: Context, place: &Place, size: u32, purpose: Purpose) -> Plan {
        let bits = self.a.b.bits(place);
        let aligned = self
            .a
            .aligned(place, size / 8)
            .filter(|_| purpose != Purpose::Atomic || size > self.a.b.lane_type(place).bits());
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
            true => Plan::Whole(place.clone()),
            false => this
                .split(place, std::iter::repeat_n(size, (bits / size) as usize), |_, part| Plan::Whole(part.clone())),
        };
        self.branch_plan(guard, parts, narrower)
    }

    /// Plans a load that is aligned to no word as the words around it, wherever those are in the buffer's storage.
    fn plan_shifted(&mut self, context: Context, place: &Place, otherwise: impl FnOnce(&mut Self) -> Plan) -> Plan {
        let (b, lane) = (&mut self.a.b, self.a.kernel.lane_type(place));
        // Of shared memory, the neighbours may be unwritten or in flight.
        if b.space(place.buffer) != Space::Global
            || lane != b[place.buffer].element
            || lane.bits() >= WORD_BITS
            || b.bits(place) < 128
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
        let bounds = self.a.bounds(&around, None);
        let guard = self.guard(context, bounds);
        if self.never_passes(context, &guard) {
            return otherwise(self);
        }
        let words = |this: &mut Self, _| {
            let sizes = std::iter::repeat_n(WORD_BITS, (around.lanes() / per_word) as usize);
            Plan::Shifted { words: Box::new(this.split(&around, sizes, |_, word| Plan::Whole(word.clone()))), shift }
        };
        self.branch_plan(guard, words, otherwise)
    }

    fn branch_plan(
        &mut self,
        guard: Guard,
        then: impl FnOnce(&mut Self, Context) -> Plan,
        otherwise: impl FnOnce(&mut Self) -> Plan,
    ) -> Plan {
        let then = then(self, guard.context);
        match self.test_of(&guard) {
            Some(test) => {
                Plan::Branch { test, facts: guard, then: Box::new(then), otherwise: Box::new(otherwise(self)) }
            }
            None => then,
        }
    }

    fn split(
        &mut self,
        place: &Place,
        sizes: impl Iterator<Item = u32>,
        mut plan: impl FnMut(&mut Self, &Place) -> Plan,
    ) -> Plan {
        let (mut lane, mut parts, mut first_bit) = (self.a.b.lane_type(place), Vec::new(), 0);
        for bits in sizes {
            let part = self.a.piece(place, first_bit, bits);
            lane = self.a.b.lane_type(&part);
            parts.push((bits, plan(self, &part)));
            first_bit += bits;
        }
        Plan::Split { lane, parts }
    }

    /// Whether `guard`, which tests the bounds of the whole access, can stand for a test of each lane.
    pub(super) fn is_all_or_nothing(&mut self, context: Context, place: &Place, guard: &Guard) -> bool {
        if self.observer.watches(&self.a.b, place) {
            return self.observer.traps(&self.a.b, place) && !self.observer.counts();
        }
        // What every lane needs needs no proof.
        let (shared, lane_bits) = (self.a.overlaps(place), self.a.b.lane_type(place).bits());
        let goals = guard.tests.iter().map(|it| it.goal).filter(|&goal| shared.iter().all(|it| it.goal != goal));
        let whole = self.a.prover.terms.all(goals);
        whole == Term::TRUE
            || (0..place.lanes()).all(|lane| {
                let lane = self.a.piece(place, lane * lane_bits, lane_bits);
                let inside = self
                    .a
                    .bounds(&lane, None)
                    .iter()
                    .fold(context, |context, it| self.a.prover.assume(context, it.goal));
                self.a.prover.proves(inside, whole, Budget::SMALL)
            })
    }
}
