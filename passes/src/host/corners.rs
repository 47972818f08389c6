//! Finds tests of the first and the last lanes of a vector that stand for a test of every lane.

use itertools::Itertools;

use super::judge::Judge;
use crate::model::{At, Check, Test};
use crate::plan::Effort;
use crate::prover::Context;

/// With more lanes than this, only the first and the last corner are tried.
const MAX_CORNERED_LANES: usize = 3;

impl Judge<'_> {
    /// Checks that hold exactly if an active lane of the operand is inside.
    pub fn all_or_nothing(&mut self, at: usize, context: Context, checks: &[Check]) -> Option<Vec<Check>> {
        let whole = self.for_all_lanes(at, context, checks)?;
        let inside = self.assume(at, context, checks);
        whole.iter().all(|&check| self.proves(at, inside, check, Effort::Search)).then_some(())?;
        // The same test of the first lane is shorter, and is what the host's own tests look like, so it can merge them.
        let first = whole.iter().map(|&check| Check { at: At::Corner(0), ..check }).unique().collect_vec();
        let given_first = self.assume(at, context, &first);
        let is_same = first != whole
            && [(inside, &first), (given_first, &whole)]
                .iter()
                .all(|&(context, checks)| checks.iter().all(|&check| self.proves(at, context, check, Effort::Search)));
        Some(if is_same { first } else { whole })
    }

    /// Checks at corners from which `checks` follow for every lane. They are guessed, and then proved.
    pub fn for_all_lanes(&mut self, at: usize, mut context: Context, checks: &[Check]) -> Option<Vec<Check>> {
        let lanes = self.operation(at).lanes.len();
        let last = u32::MAX.checked_shr(32u32.checked_sub(lanes as u32)?).unwrap_or(0);
        let mut found = Vec::new();
        for (_, wanted) in &checks.iter().copied().chunk_by(|check| check.bound) {
            let wanted = wanted.collect_vec();
            let bound = self.bound(at, wanted[0]);
            let enough = if wanted[0].at == At::Each {
                [bound.index, bound.size].iter().all(|&it| !self.program.entry(it).hides_lanes).then_some(())?;
                // An index mostly rises with its lanes. It may also fall, or wrap between the corners.
                let rising =
                    |&it: &Check| Check { at: At::Corner(if it.test == Test::Upper { last } else { 0 }), ..it };
                let corners = if lanes <= MAX_CORNERED_LANES { (0..=last).collect() } else { vec![0, last] };
                let everywhere = itertools::iproduct!([Test::Lower, Test::Upper], corners)
                    .map(|(test, corner)| Check { test, at: At::Corner(corner), ..wanted[0] });
                let guesses = [wanted.iter().map(rising).collect_vec(), everywhere.collect()];
                let guess = guesses.into_iter().find(|guess| self.implies(at, context, guess, &wanted))?;
                self.fewest(at, context, guess, &wanted)
            } else {
                wanted
            };
            context = self.assume(at, context, &enough);
            found.extend(enough);
        }
        Some(found)
    }

    fn implies(&mut self, at: usize, context: Context, premises: &[Check], wanted: &[Check]) -> bool {
        let context = self.assume(at, context, premises);
        self.unproved(at, context, wanted.into(), Effort::Search).is_empty()
    }

    fn fewest(&mut self, at: usize, context: Context, mut premises: Vec<Check>, wanted: &[Check]) -> Vec<Check> {
        for position in (0..premises.len()).rev() {
            let mut others = premises.clone();
            others.remove(position);
            if others.len() >= wanted.len() && self.implies(at, context, &others, wanted) {
                premises = others;
            }
        }
        premises
    }
}
