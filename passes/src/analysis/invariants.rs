//! Finds what holds of `var`s at the head of each loop.
//!
//! It guesses freely, assumes all guesses, and drops each that does not hold on entry or after a round. Once
//! nothing more is dropped, the rest hold by induction. A bad guess costs time, and nothing else.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tileguard_ir::{Binary, Compare};

use crate::prover::{Budget, Context, Interval, Node, Prover, Term, Terms};

const MAX_GUESSES: usize = 160;
/// Relations are guessed among so many `var`s of one loop.
const MAX_RELATED: usize = 6;
/// How much of a term is read for hints.
const MAX_TERMS: usize = 256;

/// A value that a loop changes.
#[derive(Clone, Copy)]
pub(super) struct Carried {
    pub head: Term,
    pub entry: Term,
    pub next: Term,
}

pub(super) struct Loop {
    pub invariant: Term,
    pub entry: Context,
    /// The facts at the end of a round.
    pub back: Context,
    /// Unknowns older than this keep their value in the loop.
    pub born: Term,
    /// Unknowns older than this have a value at the head.
    pub body_born: Term,
    /// How many rounds are done.
    pub trips: Term,
    /// For a `for` loop, the value that the counter is about to take, and its start, end and step.
    pub counter: Option<(Term, [Term; 3])>,
    /// What holds when a round begins.
    pub goes_round: Term,
    /// Every value that the loop changes. A guess may mention any of them.
    pub carried: Vec<Carried>,
    /// Those that guesses are made for.
    pub studied: Vec<Carried>,
    /// What a round has tested by its end.
    pub tests: Term,
}

/// A guess at the head, on entry, and after a round.
#[derive(Clone, Copy)]
struct Guess([Term; 3]);

/// The loops of a kernel that change a `var`.
pub struct Loops(pub(super) Vec<Loop>);

impl Loops {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `goals` are what the accesses need, and the source of most guesses.
    pub(crate) fn find_invariants(&mut self, prover: &mut Prover, goals: &[Term]) {
        self.drop_irrelevant_vars(&mut prover.terms, goals);
        let (mut guesses, mut totals) = (Vec::new(), FxHashMap::default());
        for it in &self.0 {
            guesses.push(it.guesses(&mut prover.terms, goals, &mut totals));
            prover.define(it.invariant, strongest(prover, &guesses[guesses.len() - 1]));
        }
        // Each check, with the invariants that it assumes. It is made again only when one of those has changed.
        let checks = self.0.iter().enumerate().flat_map(|(at, it)| [(at, it.entry, 1), (at, it.back, 2)]);
        let checks = checks.map(|(at, context, stage)| (at, context, stage, prover.deferred_in(context))).collect_vec();
        let mut is_due = vec![true; checks.len()];
        while let Some(next) = is_due.iter().position(|&is_due| is_due) {
            let (at, context, stage, _) = checks[next];
            let before = guesses[at].len();
            is_due[next] = false;
            let mut shown = Context::default();
            guesses[at].retain(|&Guess(stages)| {
                let holds =
                    prover.is_evident(shown, stages[stage]) || prover.proves(context, stages[stage], Budget::MEDIUM);
                shown = if holds { prover.assume(shown, stages[stage]) } else { shown };
                holds
            });
            if guesses[at].len() < before {
                let invariant = self.0[at].invariant;
                prover.define(invariant, strongest(prover, &guesses[at]));
                is_due.iter_mut().zip(&checks).for_each(|(is_due, check)| *is_due |= check.3.contains(&invariant));
            }
        }
    }

    /// Keeps the `var`s that an access or a loop's end depends on, and the counters, which others may keep step with.
    fn drop_irrelevant_vars(&mut self, terms: &mut Terms, goals: &[Term]) {
        let mut roots = goals.iter().copied().chain(self.0.iter().map(|it| it.goes_round)).collect_vec();
        let mut others = self.0.iter().flat_map(|it| &it.studied).collect_vec();
        while !roots.is_empty() {
            let used: FxHashSet<Term> = terms.subterms(&roots, usize::MAX).into_iter().collect();
            let is_needed = |var: &mut &Carried| {
                used.contains(&var.head)
                    || outcomes(terms, var.next).iter().all(|&it| step(terms, var.head, it).is_some())
            };
            roots = others.extract_if(.., is_needed).flat_map(|var| [var.entry, var.next]).collect();
        }
        let others: FxHashSet<Term> = others.iter().map(|var| var.head).collect();
        self.0.iter_mut().for_each(|it| it.studied.retain(|var| !others.contains(&var.head)));
    }

    /// The statements that the induction rests on, for an oracle to check.
    pub fn obligations(&self, terms: &mut Terms) -> Vec<(Context, Term)> {
        let of_loop = |it: &Loop| {
            let guesses = it.instances(terms, terms.operands(it.invariant).to_vec());
            guesses.into_iter().flat_map(|Guess([_, first, next])| [(it.entry, first), (it.back, next)]).collect_vec()
        };
        self.0.iter().flat_map(of_loop).collect()
    }
}

impl Loop {
    fn is_fixed(&self, terms: &Terms, term: Term) -> bool {
        terms.known(term).newest < self.born
    }

    fn instances(&self, terms: &mut Terms, guesses: Vec<Term>) -> Vec<Guess> {
        let one_more = terms.exact(Binary::Add, self.trips, Term::ONE);
        let mut first: FxHashMap<_, _> =
            self.carried.iter().map(|it| (it.head, it.entry)).chain([(self.trips, Term::ZERO)]).collect();
        let mut next: FxHashMap<_, _> =
            self.carried.iter().map(|it| (it.head, it.next)).chain([(self.trips, one_more)]).collect();
        guesses
            .into_iter()
            .map(|guess| Guess([guess, terms.substitute(guess, &mut first), terms.substitute(guess, &mut next)]))
            .collect()
    }

    /// `totals` has what the `var`s of inner loops probably end as, and gets those of this loop.
    fn guesses(&self, terms: &mut Terms, goals: &[Term], totals: &mut FxHashMap<Term, Term>) -> Vec<Guess> {
        let mut guesses = Vec::new();
        self.studied.iter().for_each(|&var| self.guess_from_steps(terms, var, totals, &mut guesses));
        let changing = goals.iter().copied().filter(|&goal| !self.is_fixed(terms, goal));
        let hints =
            [self.tests].into_iter().chain(self.studied.iter().map(|var| var.next)).chain(changing).collect_vec();
        for hint in
            hints.iter().flat_map(|&hint| terms.subterms(&[hint], MAX_TERMS)).unique().take(8 * MAX_TERMS).collect_vec()
        {
            self.guess_from_test(terms, hint, &mut guesses);
        }
        self.guess_conditionally(terms, goals, &mut guesses);
        for (a, b) in self.studied.iter().take(MAX_RELATED).tuple_combinations() {
            guesses.extend(ORDERS.map(|op| terms.compare(op, a.head, b.head)));
            for op in [Binary::Add, Binary::Sub] {
                let (now, at_first) = (terms.exact(op, a.head, b.head), terms.exact(op, a.entry, b.entry));
                guesses.extend([Compare::Le, Compare::Ge].map(|op| terms.compare(op, now, at_first)));
            }
        }
        // One counter may count what two others do between them.
        for (a, b, c) in self.studied.iter().take(MAX_RELATED).tuple_combinations() {
            for [sum, x, y] in [[a, b, c], [b, a, c], [c, a, b]] {
                let [sum, x, y] = [sum, x, y].map(|var| terms.exact(Binary::Sub, var.head, var.entry));
                let both = terms.exact(Binary::Add, x, y);
                guesses.push(terms.compare(Compare::Eq, sum, both));
            }
        }
        let guesses = guesses.into_iter().unique().filter(|&guess| terms.range(guess) == Interval::BOOL).collect();
        let mut guesses = self.instances(terms, guesses);
        guesses.retain(|guess| guess.0.iter().all(|&stage| terms.range(stage).hi == 1));
        guesses.truncate(MAX_GUESSES);
        guesses
    }

    /// Guesses from the values that a round can give `var`.
    fn guess_from_steps(
        &self,
        terms: &mut Terms,
        var: Carried,
        totals: &mut FxHashMap<Term, Term>,
        guesses: &mut Vec<Term>,
    ) {
        let (mut bounds, mut steps) = (vec![var.entry, Term::ZERO], Vec::new());
        for outcome in outcomes(terms, var.next) {
            let (base, offset) = terms.split_offset(outcome);
            let outcome = totals.get(&base).map_or(outcome, |&total| terms.with_constant(Binary::Add, total, offset));
            match step(terms, var.head, outcome) {
                Some(parts) => {
                    steps.push(parts.into_iter().fold(Term::ZERO, |sum, (op, part)| terms.binary(op, sum, part)))
                }
                _ if self.is_fixed(terms, outcome) => bounds.push(outcome),
                _ => {
                    let range = terms.range(outcome);
                    // A value that goes back and forth has seen both its ends after one round.
                    let second = terms.substitute(outcome, &mut [(var.head, var.entry)].into_iter().collect());
                    bounds.extend(self.is_fixed(terms, second).then_some(second));
                    bounds.extend([range.lo, range.hi].map(|end| terms.constant(end as i64)));
                    bounds.extend(self.counter.iter().flat_map(|&(position, [_, end, _])| [position, end]));
                }
            }
        }
        for bound in bounds {
            guesses.extend(ORDERS.map(|op| terms.compare(op, var.head, bound)));
        }
        let is_steady = steps.len() == 1 && self.is_fixed(terms, steps[0]);
        let sizes = steps.iter().map(|&step| terms.range(step)).reduce(Interval::hull);
        if let Some((_, [start, end, stride])) = self.counter.filter(|_| is_steady) {
            let length = terms.binary(Binary::Sub, end, start);
            let length = terms.binary(Binary::Max, length, Term::ZERO);
            let trips = if stride == Term::ONE { length } else { terms.binary(Binary::CeilDiv, length, stride) };
            let advance = terms.binary(Binary::Mul, trips, steps[0]);
            totals.insert(var.head, terms.binary(Binary::Add, var.entry, advance));
        }
        let rates = match sizes {
            _ if is_steady => vec![(Compare::Eq, steps[0])],
            Some(sizes) => {
                vec![(Compare::Ge, terms.constant(sizes.lo as i64)), (Compare::Le, terms.constant(sizes.hi as i64))]
            }
            None => Vec::new(),
        };
        for (op, rate) in rates {
            let distance = terms.exact(Binary::Mul, self.trips, rate);
            let reached = terms.exact(Binary::Add, var.entry, distance);
            guesses.push(terms.compare(op, var.head, reached));
        }
        // Alignment: what divides the first value and every step divides every value.
        let zeros = steps.iter().chain([&var.entry]).map(|&term| terms.known(term).zeros).min().unwrap_or(0);
        let powers = if steps.is_empty() { 1..=zeros.min(4) } else { zeros.clamp(1, 10)..=zeros.min(10) };
        guesses.extend(powers.map(|power| terms.is_multiple(var.head, 1 << power)));
    }

    /// What an access needs may hold only while a flag is set, or only if another round follows.
    fn guess_conditionally(&self, terms: &mut Terms, goals: &[Term], guesses: &mut Vec<Term>) {
        let mut escapes =
            Vec::from_iter(self.counter.map(|(position, [_, end, _])| terms.compare(Compare::Ge, position, end)));
        for var in self.carried.iter().take(MAX_RELATED) {
            let is_flag = outcomes(terms, var.next).iter().all(|&it| it == var.head || terms.as_constant(it).is_some());
            if terms.range(var.head) == Interval::BOOL {
                escapes.extend([var.head, terms.not(var.head)]);
            } else if is_flag {
                escapes.push(terms.compare(Compare::Eq, var.head, var.entry));
            }
        }
        let is_at_head = |goal: &Term| (self.born..self.body_born).contains(&terms.known(*goal).newest);
        for (goal, &escape) in
            itertools::iproduct!(goals.iter().copied().filter(is_at_head).take(MAX_RELATED).collect_vec(), &escapes)
        {
            guesses.push(terms.or(escape, goal));
        }
    }

    /// Guesses from a comparison that the kernel makes, or that one of its accesses needs.
    fn guess_from_test(&self, terms: &mut Terms, test: Term, guesses: &mut Vec<Term>) {
        let (Node::AtMost(a, b) | Node::Equal(a, b)) = terms.node(test) else { return };
        let parts = terms.subterms(&[test], MAX_TERMS);
        let vars = self.studied.iter().filter(|var| parts.contains(&var.head)).collect_vec();
        if !vars.is_empty() && terms.known(test).newest < self.body_born {
            // A loop that runs while `a <= b` often ends one past that.
            let (above, below) = (terms.exact(Binary::Add, b, Term::ONE), terms.exact(Binary::Sub, b, Term::ONE));
            guesses.extend([test, terms.compare(Compare::Le, a, above), terms.compare(Compare::Ge, a, below)]);
            guesses.extend(ORDERS.map(|op| terms.compare(op, a, b)));
        }
        for (var, bound) in
            itertools::iproduct!(vars, [a, b]).filter(|&(_, bound)| self.is_fixed(terms, bound)).collect_vec()
        {
            guesses.extend(ORDERS.map(|op| terms.compare(op, var.head, bound)));
        }
    }
}

/// The stronger of each pair comes first, so that the weaker needs no search.
const ORDERS: [Compare; 4] = [Compare::Lt, Compare::Gt, Compare::Le, Compare::Ge];

/// The guesses at the head, without those that another plainly implies.
fn strongest(prover: &Prover, guesses: &[Guess]) -> Vec<Term> {
    let mut kept: Vec<Term> = Vec::new();
    for &Guess([guess, ..]) in guesses {
        if !kept.iter().any(|&known| prover.plainly_implies(known, guess)) {
            kept.retain(|&known| !prover.plainly_implies(guess, known));
            kept.push(guess);
        }
    }
    kept
}

/// How `outcome` is made of `head` by sums alone: each other part, with `Add` or `Sub`.
fn step(terms: &Terms, head: Term, mut outcome: Term) -> Option<Vec<(Binary, Term)>> {
    let mut parts = Vec::new();
    while outcome != head && parts.len() < 8 {
        let Node::Wrapping(op @ (Binary::Add | Binary::Sub), a, b) = terms.node(outcome) else { return None };
        let is_right = op == Binary::Add && b == head;
        parts.push((op, if is_right { a } else { b }));
        outcome = if is_right { b } else { a };
    }
    (outcome == head).then_some(parts)
}

/// The terms that a tree of choices chooses among.
fn outcomes(terms: &Terms, term: Term) -> Vec<Term> {
    let (mut outcomes, mut pending) = (Vec::new(), vec![term]);
    for _ in 0..MAX_TERMS {
        match pending.pop().map(|next| (next, terms.node(next))) {
            Some((_, Node::Choice(_, a, b) | Node::Wrapping(Binary::Min | Binary::Max, a, b))) => {
                pending.extend([a, b])
            }
            // A narrow counter mostly goes as if it did not wrap.
            Some((_, Node::Cast(_, inner)))
                if matches!(terms.node(inner), Node::Wrapping(Binary::Add | Binary::Sub, ..)) =>
            {
                pending.push(inner)
            }
            Some((outcome, _)) => outcomes.push(outcome),
            None => break,
        }
    }
    outcomes.into_iter().unique().collect()
}
