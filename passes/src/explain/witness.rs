//! Looks for a small launch in which a site is illegal. A launch counts only once the interpreter has replayed it.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tileguard_ir::interp::{self, FaultKind, Reading};
use tileguard_ir::*;

use super::Witness;
use crate::access::{Footprint, Obligation};
use crate::analysis::{Analysis, Origin, Projection};
use crate::prover::{Budget, Context, Model, Prover, Term};

/// Interpreter steps for one replay, and for all of one kernel.
const REPLAY_STEPS: u64 = 20_000_000;
const TOTAL_STEPS: u64 = 120_000_000;
/// The largest buffer that a witness may have, and the largest whose contents it may list.
const MAX_ELEMENTS: i128 = 1 << 28;
const MAX_LISTED: i128 = 1 << 16;
/// After so many searches, a site keeps a witness that was found for another.
const MAX_OWN_SEARCHES: usize = 64;
const RANDOM_LAUNCHES: usize = 400;

#[derive(Clone)]
struct Candidate {
    scalars: Vec<i64>,
    buffers: Vec<Option<Elements>>,
    /// The block in which the access is expected, if loaded values play no part.
    block: Option<[u32; 3]>,
}

struct Finder<'a, 'k> {
    analysis: &'a mut Analysis<'k>,
    /// By place.
    best: Vec<Option<Witness>>,
    replayed: FxHashSet<Vec<i64>>,
    steps_left: u64,
}

/// For each site that has open obligations, the smallest witness that was found.
pub(super) fn find(analysis: &mut Analysis, open: &[Vec<Obligation>]) -> Vec<Option<Witness>> {
    let places = analysis.sites.iter().map(|site| site.place.index()).collect_vec();
    let best = vec![None; analysis.kernel.places.len()];
    let mut finder = Finder { analysis, best, replayed: FxHashSet::default(), steps_left: TOTAL_STEPS };
    let unproved = places.iter().zip(open).filter(|(_, open)| !open.is_empty()).collect_vec();
    for (searches, &(&place, obligations)) in unproved.iter().enumerate() {
        for obligation in obligations {
            if finder.steps_left > 0 && (searches < MAX_OWN_SEARCHES || finder.best[place].is_none()) {
                finder.try_obligation(obligation, place);
            }
        }
    }
    let mut random = fastrand::Rng::with_seed(0);
    for round in 0..RANDOM_LAUNCHES {
        if finder.steps_left > 0 && unproved.iter().any(|&(&place, _)| finder.best[place].is_none()) {
            finder.try_random(&mut random, 2 + round as i64 / 8);
        }
    }
    places.into_iter().map(|place| finder.best[place].take()).collect()
}

/// Orders witnesses: no data before some, then small scalars.
fn size(scalars: &[i64], buffers: &[Option<Elements>]) -> (bool, u128) {
    (buffers.iter().any(Option::is_some), scalars.iter().map(|scalar| u128::from(scalar.unsigned_abs())).sum())
}

/// A counterexample with `params` as near 0 as the prover can get them, one after another.
pub(crate) fn smallest_counterexample(
    prover: &mut Prover,
    mut context: Context,
    goal: Term,
    params: &[Term],
) -> Option<Model> {
    let mut model = prover.counterexample(context, goal, Budget::FULL)?;
    let groups = std::iter::once(params).chain(params.chunks(1));
    for group in groups {
        let magnitude = |model: &mut Model, prover: &Prover| {
            group
                .iter()
                .filter_map(|&param| model.value(&prover.terms, param))
                .map(i128::abs)
                .max()
                .unwrap_or(0)
                .min(i64::MAX.into())
        };
        let limited = |prover: &mut Prover, limit: i128| {
            itertools::iproduct!(group, [(Compare::Le, limit), (Compare::Ge, -limit)]).fold(
                context,
                |context, (&param, (op, end))| {
                    let fact = prover.terms.compare_constant(op, param, end as i64);
                    prover.assume(context, fact)
                },
            )
        };
        let (mut too_small, mut enough) = (-1, magnitude(&mut model, prover));
        while too_small + 1 < enough {
            // Doubling first, since most witnesses are tiny.
            let limit = (2 * too_small + 2).min((too_small + enough) / 2);
            let narrowed = limited(prover, limit);
            match prover.counterexample(narrowed, goal, Budget::SMALL) {
                Some(smaller) => {
                    model = smaller;
                    enough = magnitude(&mut model, prover).min(limit);
                }
                None => too_small = limit,
            }
        }
        // Bounding all together only finds a good start. One may grow so that another can shrink.
        context =
            if group.len() == 1 { limited(prover, enough) } else { limited(prover, (enough * 2).min(i64::MAX.into())) };
    }
    Some(model)
}

impl Finder<'_, '_> {
    fn try_obligation(&mut self, obligation: &Obligation, place: usize) {
        let goal = obligation.condition.goal;
        let context = self.realistic(obligation.context, goal);
        let params = Projection::of(self.analysis).nameable_params().into_keys().sorted().collect_vec();
        let Some(mut model) = smallest_counterexample(&mut self.analysis.prover, context, goal, &params) else {
            return;
        };
        for is_everywhere in [false, true] {
            if let Some(candidate) =
                self.candidate(&mut model, is_everywhere).filter(|_| !is_everywhere || self.best[place].is_none())
            {
                self.replay(candidate);
            }
        }
    }

    /// Adds what the interpreter will do anyway: least aligned addresses, and the fill for a load from outside.
    fn realistic(&mut self, mut context: Context, goal: Term) -> Context {
        let analysis = &mut *self.analysis;
        let mut roots = analysis.prover.all_facts(context);
        roots.push(goal);
        for term in analysis.prover.terms.subterms(&roots, 4096) {
            let fact = match analysis.origins.get(&term) {
                Some(Origin::Base(_)) => analysis.prover.terms.compare(Compare::Eq, term, Term::ONE),
                Some(&Origin::Load(place)) => {
                    let place = &analysis.kernel[place];
                    let bounds = Footprint::of(analysis).bounds(place, None);
                    let terms = &mut analysis.prover.terms;
                    let inside = terms.all(bounds.iter().map(|condition| condition.goal));
                    let is_fill = terms.compare_constant(Compare::Eq, term, analysis.kernel[place.buffer].fill_value());
                    terms.or(inside, is_fill)
                }
                _ => continue,
            };
            context = analysis.prover.assume(context, fact);
        }
        context
    }

    /// The launch that a model describes. A loaded value goes to its element, or to the whole buffer.
    fn candidate(&mut self, model: &mut Model, is_everywhere: bool) -> Option<Candidate> {
        let kernel = self.analysis.kernel;
        let loads = self.analysis.origins.iter().filter_map(|(&term, origin)| match origin {
            Origin::Load(place) => {
                Some((term, &kernel[*place], model.settled(term).filter(|&value| value != 0)? as i64))
            }
            _ => None,
        });
        let loads = loads.sorted_by_key(|load| load.0).collect_vec();
        let scalar = |(symbol, scalar): (SymbolId, Scalar)| match scalar.is_float() {
            true => Number::Int(1).encode(scalar),
            false => {
                model.value(&self.analysis.prover.terms, self.analysis.symbol_term(symbol)).map(|value| value as i64)
            }
        };
        let scalars: Vec<i64> = kernel.header().scalar_params().map(scalar).collect::<Option<_>>()?;
        let layouts = Launch::new(kernel, &scalars).ok()?.layouts;
        let mut buffers = vec![None; layouts.len()];
        for &(_, place, value) in &loads {
            let root = kernel.root(place.buffer);
            let Some(layout) = layouts.get(root.index()).filter(|layout| layout.extent <= MAX_LISTED) else { continue };
            let elements = buffers[root.index()]
                .get_or_insert_with(|| Elements::zeros(kernel[root].element, layout.extent as usize));
            let indices = place.subscripts.iter().map(|subscript| {
                let index = self.analysis.term(subscript.start);
                model.value(&self.analysis.prover.terms, index).unwrap_or(0)
            });
            let at = layout.flatten(indices.collect_vec());
            (0..elements.len())
                .filter(|&other| is_everywhere || other as i128 == at)
                .for_each(|at| elements.set(at, value));
        }
        let block = Axis::ALL.map(|axis| {
            let block = self.analysis.builtin(Builtin::Block, axis);
            model.value(&self.analysis.prover.terms, block).unwrap_or(0) as u32
        });
        Some(Candidate { scalars, buffers, block: loads.is_empty().then_some(block) })
    }

    /// Finds what the prover's view hides, such as an index that passes through shared memory.
    fn try_random(&mut self, random: &mut fastrand::Rng, reach: i64) {
        let kernel = self.analysis.kernel;
        let number = |random: &mut fastrand::Rng, scalar: Scalar| {
            let value = match random.u8(..8) {
                0 => -random.i64(..=reach).rem_euclid(reach),
                1 => 1 << random.u32(..8),
                _ => random.i64(0..=reach),
            };
            Number::Int(value).encode(scalar).unwrap_or(scalar.range().1)
        };
        let scalars = kernel.header().scalar_params().map(|(_, scalar)| number(random, scalar)).collect_vec();
        let Ok(launch) = Launch::new(kernel, &scalars) else { return };
        let buffers = kernel.header().buffer_params().zip(&launch.layouts).map(|(id, layout)| {
            let (element, style) = (kernel[id].element, random.u8(..5));
            let same = if style == 1 { element.range().1 >> 1 } else { number(random, element) };
            let value = |at: i64| match style {
                1 | 2 if !element.is_float() => same,
                3 => Number::Int(at).encode(element).unwrap_or(0),
                _ => number(random, element),
            };
            (style > 0 && layout.extent <= MAX_LISTED)
                .then(|| Elements::from_values(element, &(0..layout.extent as i64).map(value).collect_vec()))
        });
        let buffers = buffers.collect();
        if self.replay(Candidate { scalars: scalars.clone(), buffers, block: None }) {
            self.drop_needless_data(&scalars);
        }
    }

    fn drop_needless_data(&mut self, scalars: &[i64]) {
        for at in 0..self.analysis.kernel.header().buffer_params().count() {
            let found = self
                .best
                .iter()
                .flatten()
                .filter(|witness| witness.scalars == scalars && witness.buffers[at].is_some());
            let Some(mut buffers) = found.map(|witness| witness.buffers.to_vec()).next() else { continue };
            buffers[at] = None;
            self.replay(Candidate { scalars: scalars.to_vec(), buffers, block: None });
        }
    }

    /// Runs a launch, and keeps it for each site where it is the best so far. Returns whether there was one.
    fn replay(&mut self, Candidate { scalars, buffers, block }: Candidate) -> bool {
        let kernel = self.analysis.kernel;
        let Ok(launch) = Launch::new(kernel, &scalars) else { return false };
        let is_repeat = buffers.iter().all(Option::is_none)
            && !self
                .replayed
                .insert(scalars.iter().copied().chain(block.into_iter().flatten().map(i64::from)).collect());
        if is_repeat || launch.layouts.iter().any(|layout| layout.extent > MAX_ELEMENTS) {
            return false;
        }
        let mut run = |only_block| {
            let contents = itertools::izip!(kernel.header().buffer_params(), &launch.layouts, &buffers).map(
                |(id, layout, given)| {
                    given.clone().unwrap_or_else(|| Elements::zeros(kernel[id].element, layout.extent as usize))
                },
            );
            let mut arguments = Arguments { scalars: scalars.clone(), buffers: contents.collect() };
            let options = interp::Options {
                reading: Reading::KeepGoing,
                max_steps: REPLAY_STEPS.min(self.steps_left),
                only_block,
            };
            let report = interp::run(kernel, &mut arguments, options).unwrap_or_default();
            self.steps_left = self.steps_left.saturating_sub(report.steps + 1000);
            report
        };
        let mut report = run(None);
        if block.is_some() && matches!(report.fault.as_ref().map(|fault| &fault.kind), Some(FaultKind::StepLimit(_))) {
            report.illegal.extend(run(block).illegal);
        }
        if report.fault.is_some_and(|fault| fault.kind == FaultKind::BrokenAssume) {
            return false;
        }
        let (buffers, mut is_used): (Arc<[_]>, _) = (buffers.into(), false);
        let listed = |buffers: &[Option<Elements>]| buffers.iter().flatten().count();
        for access in report.illegal {
            let best = &mut self.best[access.place.index()];
            if best.as_ref().is_none_or(|old| {
                (size(&scalars, &buffers), listed(&buffers)) < (size(&old.scalars, &old.buffers), listed(&old.buffers))
            }) {
                (*best, is_used) = (Some(Witness { scalars: scalars.clone(), buffers: buffers.clone(), access }), true);
            }
        }
        is_used
    }
}
