//! Launches that refute most false goals, which saves the prover a search for each. They cannot change an answer.

use itertools::Itertools;

use super::{Analysis, Origin};
use crate::prover::{Model, Term};

const RANDOM_LAUNCHES: usize = 8;

impl Analysis<'_> {
    /// Only the header has been read, so no unknown has a range that starts above 0.
    pub(super) fn suggest_launches(&mut self) {
        let params = self.kernel.header().scalar_params().map(|(symbol, _)| self.symbols[symbol.index()]).collect_vec();
        if params.is_empty() {
            return self.suggest_round_launch(&params, None);
        }
        let mut random = fastrand::Rng::with_seed(0);
        (0..RANDOM_LAUNCHES).for_each(|_| self.suggest_ragged_launch(&mut random));
        for small in params.iter().take(6).copied().map(Some).chain([None]) {
            self.suggest_round_launch(&params, small);
        }
    }

    /// A large round launch shows that most guards can pass, and making one size small that they are needed.
    fn suggest_round_launch(&mut self, params: &[Term], small: Option<Term>) {
        let most = |unknown: Term| self.prover.terms.range(unknown).hi;
        let sizes = params.iter().map(|&it| (it, most(it).min(if Some(it) == small { 1 } else { 1 << 15 })));
        let threads = self.thread.iter().filter(|_| small.is_some()).map(|&thread| (thread, most(thread)));
        let model = Model::new(sizes.chain(threads));
        self.prover.suggest_example(model);
    }

    /// A thread well inside large, odd sizes shows that an address may be aligned or not, and may need 64 bits.
    fn suggest_ragged_launch(&mut self, random: &mut fastrand::Rng) {
        let values = self.origins.iter().sorted_by_key(|it| it.0).map(|(&unknown, origin)| {
            let small = random.i128(1..=8);
            let value = if matches!(origin, Origin::Param(_)) { (1 << 16) + 2 * small - 1 } else { small };
            (unknown, value.min(self.prover.terms.range(unknown).hi))
        });
        let model = Model::new(values);
        self.prover.suggest_example(model);
    }
}
