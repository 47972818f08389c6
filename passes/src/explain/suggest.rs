//! Looks for a contract under which every site is proved, and which rules out few launches.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tileguard_ir::*;

use crate::access::{Obligation, analyze, verdicts};
use crate::analysis::{Analysis, Nameable, Projection};
use crate::prover::{Budget, Context, Interval, Model, Node, Term};

/// How many launches are drawn to compare how much two conditions admit.
const SAMPLES: usize = 512;
const MAX_CLAUSES: usize = 24;

/// A condition on the scalar parameters under which a kernel needs no guard.
#[derive(Clone, Debug)]
pub struct Suggestion {
    /// The kernel with the condition as its last `requires`. Every site of it is proved.
    pub kernel: Kernel,
    /// An expression of [`Self::kernel`].
    pub condition: ExprId,
}

impl Suggestion {
    /// Whether a launch may use [`Self::kernel`]. `scalars` has one value for each scalar parameter.
    pub fn admits(&self, scalars: &[i64]) -> bool {
        Launch::new(&self.kernel, scalars).is_ok()
    }
}

impl std::fmt::Display for Suggestion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.kernel.show(self.condition))
    }
}

struct Chooser<'a, 'k> {
    analysis: &'a mut Analysis<'k>,
    names: Nameable,
    samples: Vec<Model>,
    admitted: FxHashMap<Term, usize>,
    clauses: Vec<Term>,
}

/// A goal that is not proved, and the facts where it has to hold.
type OpenGoal = (Context, Term);

pub(super) fn suggest(analysis: &mut Analysis, open: &[Obligation]) -> Option<Suggestion> {
    let names = Projection::of(analysis).nameable_params();
    let open = open.iter().map(|obligation| (obligation.context, obligation.condition.goal)).collect_vec();
    let condition = weakest_contract(analysis, names, &open)?;
    let mut bound = analysis.builder.clone();
    bound.header.requires.push(condition);
    bound.body = analysis.kernel.body().clone();
    let kernel = bound.finish().ok()?;
    verdicts(&mut analyze(&kernel)).ok()?.into_iter().all(|is_proved| is_proved).then_some(())?;
    Some(Suggestion { condition: *kernel.header().requires.last()?, kernel })
}

/// A condition on `names` under which each open goal has been proved, as an expression of the analysis's builder.
pub(crate) fn weakest_contract(analysis: &mut Analysis, names: Nameable, open: &[OpenGoal]) -> Option<ExprId> {
    (!open.is_empty() && !names.is_empty()).then_some(())?;
    let samples = samples(analysis, &names);
    let mut chooser = Chooser { samples, analysis, names, admitted: FxHashMap::default(), clauses: Vec::new() };
    // In unrolled code the last access needs the most, and then covers the others.
    open.iter().rev().try_for_each(|obligation| chooser.cover(obligation))?;
    chooser.clauses.reverse();
    chooser.drop_needless(open);
    let Chooser { analysis, names, clauses, .. } = chooser;
    let mut projection = Projection::of(analysis);
    let clauses = clauses.into_iter().map(|clause| projection.expression_for(clause, true, &names)).collect_vec();
    analysis.builder.all(clauses)
}

/// Launches that meet the contract, as people make them: small sizes, round sizes and the rest.
fn samples(analysis: &Analysis, names: &Nameable) -> Vec<Model> {
    let (mut random, params) = (fastrand::Rng::with_seed(0), names.keys().copied().sorted().collect_vec());
    let mut value = || match random.u8(..3) {
        0 => random.i128(-1..12),
        1 => random.i128(1..8) << random.u32(..12),
        _ => random.i128(0..3000),
    };
    let contract = analysis.prover.all_facts(analysis.contract);
    let drawn = (0..8 * SAMPLES).map(|_| Model::new(params.iter().map(|&param| (param, value()))));
    drawn
        .filter_map(|mut model| contract.iter().all(|&fact| model.holds(&analysis.prover.terms, fact)).then_some(model))
        .take(SAMPLES)
        .collect()
}

impl Chooser<'_, '_> {
    fn with(&mut self, context: Context, clauses: &[Term]) -> Context {
        clauses.iter().fold(context, |context, &clause| self.analysis.prover.assume(context, clause))
    }

    fn covers(&mut self, clauses: &[Term], &(context, goal): &OpenGoal, budget: Budget) -> bool {
        let context = self.with(context, clauses);
        self.analysis.prover.proves(context, goal, budget)
    }

    /// Adds the weakest condition that proves the obligation and still lets a launch reach it.
    fn cover(&mut self, obligation @ &(context, goal): &OpenGoal) -> Option<()> {
        let known = self.clauses.clone();
        if self.covers(&known, obligation, Budget::FULL) {
            return Some(());
        }
        let projected = Projection::of(self.analysis).project(goal, &self.names).unwrap_or_default();
        let candidates = self
            .candidates(obligation, &projected)
            .into_iter()
            .unique()
            .map(|clauses| (self.rank(&clauses), clauses))
            .sorted()
            .collect_vec();
        let mut enough = Vec::new();
        for (_, clauses) in candidates {
            let all = [&known[..], &clauses].concat();
            let launches = self.with(self.analysis.contract, &all);
            // The other candidates are blind guesses, and there can be hundreds.
            let budget = if clauses == projected { Budget::FULL } else { Budget::MEDIUM };
            if !self.covers(&all, obligation, budget)
                || self.analysis.prover.proves(launches, Term::FALSE, Budget::MEDIUM)
            {
                continue;
            }
            let reaches = self.with(context, &all);
            let is_vacuous = self.analysis.prover.proves(reaches, Term::FALSE, Budget::MEDIUM);
            enough.push(clauses);
            if !is_vacuous {
                enough.reverse();
                break;
            }
        }
        self.clauses.extend(enough.first()?);
        for at in (0..known.len()).rev() {
            let older = self.clauses.remove(at);
            let others = self.with(self.analysis.contract, &self.clauses.clone());
            if !self.analysis.prover.proves(others, older, Budget::SMALL) {
                self.clauses.insert(at, older);
            }
        }
        (self.clauses.len() <= MAX_CLAUSES).then_some(())
    }

    fn drop_needless(&mut self, open: &[OpenGoal]) {
        for at in (0..self.clauses.len()).rev() {
            let mut others = self.clauses.clone();
            others.remove(at);
            if !others.is_empty() && open.iter().all(|obligation| self.covers(&others, obligation, Budget::FULL)) {
                self.clauses = others;
            }
        }
    }

    /// Conditions that admit more come first, and of those the shorter.
    fn rank(&mut self, clauses: &[Term]) -> (std::cmp::Reverse<usize>, usize) {
        let terms = &mut self.analysis.prover.terms;
        let all = terms.all(clauses.iter().copied());
        let count = || self.samples.iter_mut().map(|sample| usize::from(sample.holds(terms, all))).sum();
        let admitted = *self.admitted.entry(all).or_insert_with(count);
        let operators = terms.subterms(&[all], 256).into_iter().filter(|&part| !terms.operands(part).is_empty());
        (std::cmp::Reverse(admitted), operators.count())
    }

    /// The goal at its worst case, round or positive sizes, and both together.
    fn candidates(&mut self, &(context, goal): &OpenGoal, projected: &[Term]) -> Vec<Vec<Term>> {
        let (mut candidates, mut roots) = (vec![projected.to_vec()], vec![goal]);
        roots.extend(self.analysis.prover.all_facts(context));
        let parts = self.analysis.prover.terms.subterms(&roots, 256);

        let sizes = parts
            .iter()
            .filter_map(|&part| self.analysis.prover.terms.as_constant(part))
            .filter(|size| (3..=4096).contains(size));
        let moduli = (1..=8).map(|power| 1 << power).chain(sizes).unique().take(24).collect_vec();
        let mut simple = Vec::new();
        for &part in &parts {
            let is_small = self.analysis.prover.terms.subterms(&[part], 16).len() < 12;
            let can_name = is_small && Projection::of(self.analysis).can_name(part, &self.names);
            let terms = &mut self.analysis.prover.terms;
            match terms.node(part) {
                Node::Unknown(_) if can_name => {
                    simple.extend(moduli.iter().map(|&modulus| terms.is_multiple(part, modulus)));
                    simple.extend([0, 1].map(|least| terms.compare_constant(Compare::Ge, part, least)));
                }
                Node::Wrapping(Binary::Div | Binary::CeilDiv | Binary::TruncDiv, dividend, divisor) if can_name => {
                    // `(n + 7) / 8` is `cdiv(n, 8)`.
                    let remainder = terms.binary(Binary::Rem, terms.split_offset(dividend).0, divisor);
                    simple.push(terms.compare(Compare::Eq, remainder, Term::ZERO));
                }
                _ => {}
            }
        }

        candidates.extend(simple.iter().map(|&clause| vec![clause]));
        candidates
            .extend(simple.iter().map(|&clause| [projected, &[clause]].concat()).filter(|_| !projected.is_empty()));
        let no_wraps = self.without_wraps(&parts);
        if !no_wraps.is_empty() {
            let limited = candidates.iter().map(|clauses| [&clauses[..], &no_wraps].concat()).collect_vec();
            candidates.extend(limited);
        }
        candidates.retain(|clauses| !clauses.is_empty() && !clauses.contains(&Term::FALSE));
        candidates
    }

    /// Conditions under which none of `parts` passes the top of an `i32` that it is cast to, as a host's index may.
    fn without_wraps(&mut self, parts: &[Term]) -> Vec<Term> {
        let mut clauses = Vec::new();
        for &part in parts {
            let terms = &mut self.analysis.prover.terms;
            if let Node::Cast(Scalar::I32, unwrapped) = terms.node(part)
                && terms.range(unwrapped).hi > Interval::of(Scalar::I32).hi
            {
                let fits = terms.compare_constant(Compare::Le, unwrapped, i32::MAX.into());
                clauses.extend(Projection::of(self.analysis).project(fits, &self.names).unwrap_or_default());
            }
        }
        clauses.into_iter().filter(|&clause| clause != Term::TRUE).unique().collect()
    }
}
