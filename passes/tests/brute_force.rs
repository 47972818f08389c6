//! The prover against brute force. Each problem has a few unknowns in small windows, some at the ends of `i64`.
//!
//! The goals are the tightest true bounds of a random expression, and the same bounds off by one.
//! `TILEGUARD_OBLIGATIONS=1000000` runs more.

use fastrand::Rng;
use itertools::Itertools;
use tileguard_ir::{Binary, Compare, Scalar};
use tileguard_passes::prover::{Budget, Context, Interval, Prover, Term, Terms};

const OPERATORS: [Binary; 21] = {
    use Binary::*;
    [
        Add, Add, Add, Sub, Sub, Mul, Mul, Mul, Div, Div, Rem, Rem, CeilDiv, TruncDiv, TruncRem, Min, Max, BitAnd,
        BitOr, BitXor, Shl,
    ]
};
const COMPARISONS: [Compare; 6] = [Compare::Lt, Compare::Le, Compare::Gt, Compare::Ge, Compare::Eq, Compare::Ne];
const FAR: [i64; 8] =
    [i64::MIN, i64::MAX - 9, 1 << 62, -(1 << 62) - 4, (1 << 31) - 4, -(1 << 31) - 4, (1 << 32) - 4, 3037000496];

/// A term, and its value at every point of the problem.
#[derive(Clone)]
struct Sample(Term, Vec<i64>);

struct Problem<'a> {
    random: &'a mut Rng,
    terms: &'a mut Terms,
    /// Earlier results are reused, as index arithmetic does.
    pool: Vec<Sample>,
}

impl Problem<'_> {
    fn constant(&mut self, value: i64) -> Sample {
        Sample(self.terms.constant(value), vec![value; self.pool[0].1.len()])
    }

    fn int(&mut self, depth: u32) -> Sample {
        if depth == 0 || self.random.u8(..5) == 0 {
            let value = match self.random.u8(..30) {
                0 => self.random.choice(FAR).unwrap(),
                1..4 => 1 << self.random.u32(..6),
                4..9 => self.random.i64(-5..10),
                _ => return self.random.choice(&self.pool).unwrap().clone(),
            };
            return self.constant(value);
        }
        let (a, b) = (self.int(depth - 1), self.int(depth - 1));
        let result = match self.random.u8(..20) {
            0 => {
                let to = self.random.choice([Scalar::I4, Scalar::U4, Scalar::I8, Scalar::I32, Scalar::U32]).unwrap();
                Sample(self.terms.cast(to, a.0), a.1.iter().map(|&value| to.wrap(value)).collect())
            }
            1 => {
                let test = self.test(depth - 1);
                let values = itertools::izip!(test.1, a.1, b.1).map(|(test, a, b)| if test != 0 { a } else { b });
                Sample(self.terms.choice(test.0, a.0, b.0), values.collect())
            }
            kind => {
                let op = if kind == 2 { Binary::Shr } else { self.random.choice(OPERATORS).unwrap() };
                Sample(self.terms.binary(op, a.0, b.0), a.1.iter().zip(b.1).map(|(&a, b)| op.on_ints(a, b)).collect())
            }
        };
        self.pool.push(result.clone());
        result
    }

    fn test(&mut self, depth: u32) -> Sample {
        if depth > 0 && self.random.u8(..6) == 0 {
            let (a, b) = (self.test(depth - 1), self.test(depth - 1));
            return Sample(self.terms.or(a.0, b.0), a.1.iter().zip(b.1).map(|(a, b)| a | b).collect());
        }
        let (op, a, b) = (self.random.choice(COMPARISONS).unwrap(), self.int(depth), self.int(depth.min(1)));
        Sample(self.terms.compare(op, a.0, b.0), a.1.iter().zip(b.1).map(|(&a, b)| op.holds(a, b).into()).collect())
    }
}

/// The facts, and goals with whether each is true.
fn generate(random: &mut Rng, terms: &mut Terms) -> (Vec<Term>, Vec<(Term, bool)>) {
    let window = |_| {
        let start =
            if random.u8(..8) == 0 { random.choice(FAR).unwrap() } else { random.i64(-6..3).max(random.i64(-20..3)) };
        start..=start + random.i64(1..10)
    };
    let windows = (0..3).map(window).collect_vec();
    let points = windows.iter().cloned().multi_cartesian_product().collect_vec();
    let (mut facts, mut pool) = (Vec::new(), Vec::new());
    for (at, window) in windows.iter().enumerate() {
        // A window that only facts state has to be found by search.
        let own = Interval::new((*window.start()).into(), (*window.end()).into());
        let range = random.choice([own, own.hull(Interval::of(Scalar::I32)), Interval::I64]).unwrap();
        let unknown = terms.unknown(range, 0);
        facts.extend(
            [(Compare::Ge, *window.start()), (Compare::Le, *window.end())]
                .map(|(op, end)| terms.compare_constant(op, unknown, end)),
        );
        pool.push(Sample(unknown, points.iter().map(|point| point[at]).collect()));
    }
    let (mut problem, mut is_allowed) = (Problem { random, terms, pool }, vec![true; points.len()]);
    for _ in 0..problem.random.u8(..3) {
        let fact = problem.test(2);
        is_allowed.iter_mut().zip(fact.1).for_each(|(is_allowed, holds)| *is_allowed &= holds != 0);
        facts.push(fact.0);
    }
    let (value, guess) = (problem.int(3), problem.test(2));
    let allowed = |sample: &Sample| {
        sample.1.iter().zip(&is_allowed).filter(|(_, is_allowed)| **is_allowed).map(|(&value, _)| value).collect_vec()
    };
    let mut goals = vec![(guess.0, allowed(&guess).iter().all(|&holds| holds != 0))];
    if let Some((least, greatest)) = allowed(&value).into_iter().minmax().into_option() {
        let bounds = [
            (Compare::Ge, least, true),
            (Compare::Gt, least, false),
            (Compare::Le, greatest, true),
            (Compare::Lt, greatest, false),
        ];
        goals.extend(bounds.map(|(op, end, is_true)| (terms.compare_constant(op, value.0, end), is_true)));
        goals.push((terms.is_multiple(value.0, 4), allowed(&value).iter().all(|value| value % 4 == 0)));
    }
    (facts, goals)
}

/// Asks `wanted` obligations or a few more. Returns how many were asked, how many are true and how many were proved.
fn ask(seeds: impl Iterator<Item = u64>, wanted: usize) -> [usize; 3] {
    let [mut asked, mut true_ones, mut proved] = [0; 3];
    for seed in seeds {
        let mut prover = Prover::default();
        let (facts, goals) = generate(&mut Rng::with_seed(seed), &mut prover.terms);
        let context = facts.into_iter().fold(Context::default(), |context, fact| prover.assume(context, fact));
        for (goal, is_true) in goals {
            let is_proved = prover.proves(context, goal, Budget::FULL);
            assert!(is_true || !is_proved, "seed {seed}: WRONG PROOF\n{}", prover.to_smt(context, goal));
            (asked, true_ones, proved) = (asked + 1, true_ones + usize::from(is_true), proved + usize::from(is_proved));
        }
        if asked >= wanted {
            break;
        }
    }
    [asked, true_ones, proved]
}

#[test]
fn nothing_false_is_proved_and_most_that_is_true_is() {
    const THREADS: usize = 16;
    let wanted: usize = std::env::var("TILEGUARD_OBLIGATIONS").map_or(10_000, |count| count.parse().unwrap());
    let share = |first| std::thread::spawn(move || ask((first..).step_by(THREADS), wanted.div_ceil(THREADS)));
    let threads = (0..).take(THREADS).map(share).collect_vec();
    let counts = threads.into_iter().map(|thread| thread.join().unwrap()).collect_vec();
    let [asked, true_ones, proved] = [0, 1, 2].map(|at| counts.iter().map(|count| count[at]).sum::<usize>());
    println!("{asked} obligations, {true_ones} true, {proved} of those proved");
    // 47% are true, and 90% of those are proved.
    assert!(true_ones * 100 >= asked * 45 && proved * 100 >= true_ones * 89);
}
