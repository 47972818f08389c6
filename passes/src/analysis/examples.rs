//! Launches that refute most false goals, which saves the prover a search for each. They cannot change an answer.

use itertools::Itertools;

use super::state::{Analysis, Origin};
use crate::prover::{Model, Term};

const RANDOM_LAUNCHES: usize = 8;

/// Is called once the header has been read.
pub(super) fn suggest_launches(analysis: &mut Analysis) {
    let params =
        analysis.kernel.header().scalar_params().map(|(symbol, _)| analysis.symbols[symbol.index()]).collect_vec();
    if params.is_empty() {
        return suggest_round_launch(analysis, &params, None);
    }
    let mut random = fastrand::Rng::with_seed(0);
    (0..RANDOM_LAUNCHES).for_each(|_| suggest_ragged_launch(analysis, &mut random));
    for small in params.iter().take(6).copied().map(Some).chain([None]) {
        suggest_round_launch(analysis, &params, small);
    }
}

/// A large round launch shows that most guards can pass, and making one size small that they are needed.
fn suggest_round_launch(analysis: &mut Analysis, params: &[Term], small: Option<Term>) {
    let most = |unknown: Term| analysis.prover.terms.range(unknown).hi;
    let sizes = params.iter().map(|&it| (it, nearest(analysis, it, if Some(it) == small { 1 } else { 1 << 15 })));
    let threads = analysis.thread.iter().filter(|_| small.is_some()).map(|&thread| (thread, most(thread)));
    let model = Model::new(sizes.chain(threads));
    analysis.prover.suggest_example(model);
}

/// A thread well inside large, odd sizes shows that an address may be aligned or not, and may need 64 bits.
fn suggest_ragged_launch(analysis: &mut Analysis, random: &mut fastrand::Rng) {
    let values = analysis.origins.iter().sorted_by_key(|it| it.0).map(|(&unknown, origin)| {
        let small = random.i128(1..=8);
        let value = if matches!(origin, Origin::Param(_)) { (1 << 16) + 2 * small - 1 } else { small };
        (unknown, nearest(analysis, unknown, value))
    });
    let model = Model::new(values);
    analysis.prover.suggest_example(model);
}

/// The value in the unknown's range that is nearest to `wanted`.
fn nearest(analysis: &Analysis, unknown: Term, wanted: i128) -> i128 {
    let range = analysis.prover.terms.range(unknown);
    wanted.clamp(range.lo, range.hi)
}
