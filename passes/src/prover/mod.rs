//! Proves statements about wrapping integer arithmetic from lists of facts.
//!
//! A query tries, in order: the goal's range, a fact that states it, counterexamples to earlier goals, and a search
//! with a budget of steps. Overflow or an empty budget means "not proved".

mod atoms;
mod eliminate;
mod facts;
mod interval;
mod known;
mod linear;
mod lower;
mod model;
mod products;
mod search;
pub mod smt;
mod term;

pub use facts::Context;
pub use interval::Interval;
pub use model::Model;
use rustc_hash::FxHashMap;
use search::{Outcome, refute};
pub use term::{Node, Term, Terms};
use tileguard_ir::{Binary, Compare};

/// The steps that one search may take. A step is about one operation on one row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget(usize);

impl Budget {
    /// For a bound of an access.
    pub const FULL: Self = Self(60_000);
    /// For a guess at a loop's invariant or at a contract.
    pub const MEDIUM: Self = Self(12_000);
    /// For a question whose answer only makes the code better.
    pub const SMALL: Self = Self(4_000);

    /// Returns whether there were that many left.
    fn spend(&mut self, steps: usize) -> bool {
        self.0 = self.0.saturating_sub(steps);
        self.0 > 0
    }
}

/// How many facts one search is given, and how many counterexamples are kept.
const MAX_FACTS: usize = 96;
const MAX_EXAMPLES: usize = 24;
/// How often a [`Budget::SMALL`] goal may exhaust its budget before it gets a fraction of it.
const PATIENCE: u32 = 2;

/// A model, and the contexts that it is known to meet or break.
struct Example {
    model: Model,
    meets: FxHashMap<Context, bool>,
}

/// `a + gap <= b`, which holds wherever the facts do.
struct Lemma {
    gap: i128,
    facts: Vec<Term>,
    /// The gap of the first goal that was proved of these sides.
    first_gap: i128,
}

pub struct Prover {
    pub terms: Terms,
    facts: facts::Facts,
    /// Facts that hold everywhere, and that only help to show that something does not wrap.
    size_limits: Vec<Term>,
    /// Most goals that fail do so for the same few launches. The last that helped comes first.
    examples: Vec<Example>,
    answers: FxHashMap<(Context, Term), bool>,
    /// How often each goal has exhausted a small budget.
    give_ups: FxHashMap<Term, u32>,
    /// By the sides of a comparison. Unrolled code asks the same of one index again and again, at other offsets.
    lemmas: FxHashMap<(Term, Term), Lemma>,
}

impl Default for Prover {
    fn default() -> Self {
        let examples =
            [1, 1 << 12, 1 << 62].map(|usual| Example { model: Model::with_usual(usual), meets: FxHashMap::default() });
        let (terms, facts, size_limits, answers, give_ups, lemmas) = Default::default();
        Self { terms, facts, size_limits, examples: examples.into(), answers, give_ups, lemmas }
    }
}

impl Prover {
    pub fn assume(&mut self, context: Context, fact: Term) -> Context {
        self.facts.add(&self.terms, context, fact)
    }

    pub fn assume_not(&mut self, context: Context, fact: Term) -> Context {
        let denial = self.terms.not(fact);
        self.assume(context, denial)
    }

    pub fn assume_size_limit(&mut self, fact: Term) {
        self.size_limits.extend((self.terms.range(fact).lo == 0).then_some(fact));
    }

    /// Offers values that may refute goals without a search. They are checked against the facts each time.
    pub fn suggest_example(&mut self, model: Model) {
        self.examples.truncate(MAX_EXAMPLES - 1);
        self.examples.insert(0, Example { model, meets: FxHashMap::default() });
    }

    /// The facts of `context` that its tail `since` lacks, as one term.
    pub fn facts_since(&mut self, context: Context, since: Context) -> Term {
        let facts: Vec<Term> = self.facts.since(context, since).collect();
        self.terms.all(facts.into_iter().rev())
    }

    /// Everything that a query in `context` may use.
    pub fn all_facts(&self, context: Context) -> Vec<Term> {
        self.facts.recent(&self.terms, context).chain(self.size_limits.iter().copied()).collect()
    }

    /// Gives a [deferred](Terms::deferred) term its conjuncts. Answers that used earlier ones no longer count.
    pub fn define(&mut self, deferred: Term, conjuncts: Vec<Term>) {
        self.terms.define(deferred, conjuncts);
        self.answers.clear();
        self.lemmas.clear();
    }

    pub fn proves(&mut self, context: Context, goal: Term, budget: Budget) -> bool {
        if self.is_evident(context, goal) || self.has_lemma(context, goal) {
            return true;
        }
        if self.has_counterexample(context, goal) {
            return false;
        }
        if let Some(&answer) = self.answers.get(&(context, goal)) {
            return answer;
        }
        let is_hopeless = budget == Budget::SMALL && self.give_ups.get(&goal) >= Some(&PATIENCE);
        let outcome = self.search(context, goal, if is_hopeless { Budget(budget.0 / 16) } else { budget });
        if budget == Budget::SMALL && goal != Term::FALSE && matches!(outcome, Outcome::GaveUp) {
            *self.give_ups.entry(goal).or_default() += 1;
        }
        let answer = matches!(outcome, Outcome::Impossible);
        self.answers.insert((context, goal), answer);
        answer
    }

    pub fn refutes(&mut self, context: Context, goal: Term, budget: Budget) -> bool {
        let denial = self.terms.not(goal);
        self.proves(context, denial, budget)
    }

    /// Small values under which the facts hold and `goal` does not.
    pub fn counterexample(&mut self, context: Context, goal: Term, budget: Budget) -> Option<Model> {
        if let Outcome::Example(values) = self.search(context, goal, budget) { Some(Model::new(values)) } else { None }
    }

    /// Proves with no search. This is what accepts the guards that the legalizer writes, however hard the index.
    pub fn is_evident(&self, context: Context, goal: Term) -> bool {
        if self.terms.range(goal).lo == 1 {
            return true;
        }
        let wanted = self.as_difference(goal);
        self.facts
            .recent(&self.terms, context)
            .any(|fact| fact == goal || fact == Term::FALSE || self.is_stronger(fact, wanted))
    }

    /// Whether `goal` is `fact`, or the same comparison with more room.
    pub fn plainly_implies(&self, fact: Term, goal: Term) -> bool {
        fact == goal || self.is_stronger(fact, self.as_difference(goal))
    }

    fn is_stronger(&self, fact: Term, wanted: Option<((Term, Term), i128)>) -> bool {
        wanted.is_some_and(|(sides, gap)| {
            self.as_difference(fact).is_some_and(|known| known.0 == sides && known.1 >= gap)
        })
    }

    /// The [deferred](Terms::deferred) terms that the facts of `context` hold.
    pub fn deferred_in(&self, context: Context) -> Vec<Term> {
        let facts: Vec<Term> = self.facts.since(context, Context::default()).collect();
        self.terms
            .subterms(&facts, usize::MAX)
            .into_iter()
            .filter(|&part| matches!(self.terms.node(part), Node::Deferred(_)))
            .collect()
    }

    /// A comparison as `((a, b), gap)`, which means `a + gap <= b` exactly.
    fn as_difference(&self, comparison: Term) -> Option<((Term, Term), i128)> {
        let (low, high, gap) = self.terms.as_order(comparison)?;
        let split = |side| {
            let (base, offset) = self.terms.split_offset(side);
            let is_exact = self.terms.range(base).plus(Interval::point(offset.into())).is_within(Interval::I64);
            if is_exact { (base, i128::from(offset)) } else { (side, 0) }
        };
        let ((a, a_offset), (b, b_offset)) = (split(low), split(high));
        Some(((a, b), i128::from(gap) + a_offset - b_offset))
    }

    fn has_lemma(&self, context: Context, goal: Term) -> bool {
        let lemma =
            self.as_difference(goal).and_then(|(sides, gap)| self.lemmas.get(&sides).filter(|lemma| lemma.gap >= gap));
        let is_known = |fact: &Term| {
            self.facts.recent(&self.terms, context).any(|known| known == *fact) || self.size_limits.contains(fact)
        };
        lemma.is_some_and(|lemma| lemma.facts.iter().all(is_known))
    }

    /// Notes that `goal` follows from `facts`. If the goals have been getting stronger, it tries to get ahead of them.
    fn remember(&mut self, goal: Term, facts: Vec<Term>) {
        let Some((sides, mut gap)) = self.as_difference(goal) else { return };
        let first_gap =
            self.lemmas.get(&sides).filter(|old| old.facts == facts && old.gap < gap).map_or(gap, |old| old.first_gap);
        let mut lead = 4 * (gap - first_gap);
        while lead > 2
            && let Ok(ahead) = i64::try_from(gap + lead)
        {
            let ahead = self.terms.constant(ahead);
            let low = self.terms.exact(Binary::Add, sides.0, ahead);
            let stronger = self.terms.compare(Compare::Le, low, sides.1);
            if let Outcome::Impossible = refute(&self.terms, stronger, &facts, Budget(Budget::SMALL.0 / 8)) {
                gap += std::mem::take(&mut lead);
            }
            lead /= 4;
        }
        self.lemmas.insert(sides, Lemma { gap, facts, first_gap });
    }

    fn has_counterexample(&mut self, context: Context, goal: Term) -> bool {
        let Self { terms, facts, size_limits, examples, .. } = self;
        let found = examples.iter_mut().position(|example| {
            example.model.value(terms, goal) == Some(0) && example.meets(terms, facts, size_limits, context)
        });
        found.inspect(|&at| examples[..=at].rotate_right(1)).is_some()
    }

    fn search(&mut self, context: Context, goal: Term, budget: Budget) -> Outcome {
        let mut facts: Vec<Term> = self.facts.recent(&self.terms, context).collect();
        if facts.iter().chain([&goal]).any(|&term| self.terms.known(term).may_wrap) {
            facts.extend(&self.size_limits);
        }
        let mut relevance = self.facts.relevance(&self.terms, goal, &facts);
        for list in [&mut relevance.direct, &mut relevance.connected, &mut relevance.unrelated] {
            list.truncate(MAX_FACTS);
        }
        if relevance.direct.len() < relevance.connected.len()
            && let Outcome::Impossible = refute(&self.terms, goal, &relevance.direct, Budget(budget.0 / 8))
        {
            self.remember(goal, relevance.direct);
            return Outcome::Impossible;
        }
        let mut outcome = refute(&self.terms, goal, &relevance.connected, budget);
        if let Outcome::Impossible = outcome {
            self.remember(goal, relevance.connected);
        } else if !relevance.unrelated.is_empty() {
            // No launch reaches a place whose facts contradict each other, whatever they are about.
            outcome = match (outcome, refute(&self.terms, Term::FALSE, &relevance.unrelated, Budget(budget.0 / 8))) {
                (_, Outcome::Impossible) => Outcome::Impossible,
                (Outcome::Example(near), Outcome::Example(far)) => Outcome::Example([near, far].concat()),
                _ => Outcome::GaveUp,
            };
        }
        if let Outcome::Example(values) = &outcome {
            self.suggest_example(Model::new(values.iter().copied()));
        }
        outcome
    }
}

impl Example {
    fn meets(&mut self, terms: &Terms, facts: &facts::Facts, size_limits: &[Term], context: Context) -> bool {
        let (mut unseen, mut rest) = (smallvec::SmallVec::<[_; 8]>::new(), context);
        let mut meets = loop {
            match (self.meets.get(&rest), facts.split(rest)) {
                (Some(&known), _) => break known,
                (None, None) => break size_limits.iter().all(|&limit| self.model.holds(terms, limit)),
                (None, Some((fact, tail))) => unseen.push((fact, std::mem::replace(&mut rest, tail))),
            }
        };
        for (fact, context) in unseen.into_iter().rev() {
            meets = meets && self.model.holds(terms, fact);
            self.meets.insert(context, meets);
        }
        meets
    }
}
