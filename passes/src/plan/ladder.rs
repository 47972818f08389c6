//! The ladder of rewrites. Each rung is a way to do an operation, and is tried before the dearer ones below it.
//!
//! | Rung | Is taken where |
//! |---|---|
//! | Nothing | No lane of the first operand is inside |
//! | The whole operation | All lanes are inside, contiguous and aligned |
//! | A predicated copy | The same, but the source may be wholly outside, and its fill is zero |
//! | A copy with a source size | The same, but the source may end early |
//! | Narrower copies | All lanes are inside, and the addresses are aligned to less |
//! | Lane by lane | Everywhere else |

use smallvec::SmallVec;
use tileguard_ir::hardware;

use super::guard::Guard;
use super::policy::Outside;
use crate::access::Rule;
use crate::prover::{Budget, Context, Prover, Term};

#[derive(Clone, Debug, PartialEq)]
pub enum Action<Test> {
    /// The operation as it is.
    Whole,
    /// The copy, which writes zeros and reads nothing unless the tests hold.
    ZeroUnless(Vec<Test>),
    /// The same, and it reads only the first so many lanes.
    Prefix { live: Test, lanes: Test },
    /// The copy, as several of so many bits.
    Pieces(u32),
    /// Lane by lane, by a mask or a loop. A lane is outside an operand unless that operand's tests hold.
    Lanes(Vec<Test>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rung<Test> {
    pub tests: Vec<Test>,
    pub action: Action<Test>,
}

/// What an operation becomes.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan<Test> {
    /// Unless these hold, no lane of the first operand is inside: a read gives the fill, and a write is dropped.
    pub guard: Vec<Test>,
    /// The first whose tests hold is taken. The last has none.
    pub rungs: Vec<Rung<Test>>,
    /// By operand: what to do for each of its elements that the guard or the last rung finds outside.
    pub outside: SmallVec<[Outside; 2]>,
}

impl<Test> Plan<Test> {
    /// Whether it is more than the operation as it is.
    pub fn has_tests(&self) -> bool {
        let first = &self.rungs[0];
        !self.guard.is_empty() || !first.tests.is_empty() || !matches!(first.action, Action::Whole)
    }
}

/// What the host can make of an operation.
#[derive(Clone, Copy, Default)]
pub(crate) struct Abilities {
    /// It can be put under a branch.
    pub skips: bool,
    /// It takes a mask at no cost, so a test of the whole would gain nothing.
    pub masks_freely: bool,
    /// It is a copy, and zeros are right for a source that is outside.
    pub zero_fills: bool,
    /// For a copy that can be cut: its bits, and the fewest that the host can spell.
    pub cuts: Option<(u32, u32)>,
}

/// What has to be tested to do all lanes at once.
pub(crate) struct WholeGuards<Test> {
    /// The bounds and the layout of the destination, or of the only operand.
    pub first: Guard<Test>,
    pub source_bounds: Guard<Test>,
    pub source_layout: Guard<Test>,
}

/// An operation that is not proved, as the ladder sees it. The methods say what is true, and choose nothing.
pub(crate) trait Ladder {
    type Test: Copy;

    fn abilities(&self) -> Abilities;
    fn has_one_lane(&self) -> bool;
    fn prover(&mut self) -> &mut Prover;
    /// The facts on the current rung.
    fn context(&self) -> Context;
    fn goal(&mut self, tests: &[Self::Test]) -> Term;

    /// Tests that hold exactly where a lane of the first operand is inside, if there are such.
    fn all_or_nothing(&mut self) -> Option<Guard<Self::Test>>;
    /// The first operand's tests that are the same in every lane.
    fn common_bounds(&mut self) -> Option<Guard<Self::Test>>;
    /// Goes on behind a guard that one of those two has given.
    fn enter(&mut self, guard: &Guard<Self::Test>, covers_all_bounds: bool);
    /// Goes on where a rung is not taken.
    fn descend(&mut self, passes: Term);
    /// Whether it is known that nothing is left to test.
    fn is_legal(&self) -> bool;

    /// The guards for the operation as it is, or for pieces of so many bits. `None` if no test of the whole can tell.
    fn whole(&mut self, piece_bits: Option<u32>) -> Option<WholeGuards<Self::Test>>;
    /// Tests that hold exactly where a lane of the source is inside, if there are such.
    fn source_predicate(&mut self, guards: &WholeGuards<Self::Test>) -> Option<Vec<Self::Test>>;
    /// The copy with a source size that it already has, or, if `may_add`, with one that stops at the end of a row.
    fn with_source_size(&mut self, guards: &WholeGuards<Self::Test>, may_add: bool) -> Option<Rung<Self::Test>>;
    fn has_source_size(&self) -> bool;
    /// The bounds that each lane has to test.
    fn lane_bounds(&mut self) -> Vec<Self::Test>;
}

pub(crate) fn plan<L: Ladder>(operation: &mut L, outside: SmallVec<[Outside; 2]>) -> Plan<L::Test> {
    let mut abilities = operation.abilities();
    // A trap or a count has to see each element that is outside, so none may be skipped or zeroed with the others.
    let is_watched = |operand: &Outside| *operand != Outside::Ignore;
    abilities.skips &= !outside.iter().any(is_watched) || operation.has_one_lane();
    abilities.zero_fills &= !outside.last().is_some_and(is_watched);
    let guard = if abilities.skips { guard(operation, abilities) } else { Vec::new() };
    let mut rungs = match operation.is_legal() {
        true => vec![Rung { tests: Vec::new(), action: Action::Whole }],
        false if abilities.masks_freely => Vec::new(),
        false => whole_rungs(operation, abilities),
    };
    if rungs.last().is_none_or(|last| !last.tests.is_empty()) {
        rungs.push(Rung { tests: Vec::new(), action: Action::Lanes(operation.lane_bounds()) });
    }
    Plan { guard, rungs, outside }
}

/// A predicate on a copy would still write zeros, so a first operand that may be outside needs a real branch.
fn guard<L: Ladder>(operation: &mut L, abilities: Abilities) -> Vec<L::Test> {
    let exact = if abilities.masks_freely { None } else { operation.all_or_nothing() };
    let covers_all_bounds = exact.is_some();
    let Some(guard) = exact.or_else(|| operation.common_bounds()) else { return Vec::new() };
    operation.enter(&guard, covers_all_bounds);
    guard.tests().collect()
}

/// The rungs that do all lanes at once: the full size, and then narrower copies for as long as alignment is in doubt.
fn whole_rungs<L: Ladder>(operation: &mut L, abilities: Abilities) -> Vec<Rung<L::Test>> {
    let (mut rungs, mut piece_bits) = (Vec::new(), None);
    while let Some(guards) = operation.whole(piece_bits) {
        let rung = match piece_bits {
            None => full_size(operation, abilities, &guards),
            Some(bits) => Rung { tests: guards.tests(), action: Action::Pieces(bits) },
        };
        if rung.tests.is_empty() {
            rungs.push(rung);
            break;
        }
        let (passes, context) = (operation.goal(&rung.tests), operation.context());
        if !operation.prover().refutes(context, passes, Budget::SMALL) {
            rungs.push(rung);
        }
        operation.descend(passes);
        let Some((bits, fewest)) = abilities.cuts else { break };
        let half = piece_bits.unwrap_or(bits) / 2;
        if guards.is_aligned() || half < fewest || !hardware::is_copy_size(half) || operation.has_source_size() {
            break;
        }
        piece_bits = Some(half);
    }
    rungs
}

fn full_size<L: Ladder>(operation: &mut L, abilities: Abilities, guards: &WholeGuards<L::Test>) -> Rung<L::Test> {
    // Whatever the hardware does not read becomes zeros.
    let may_read_less = abilities.zero_fills && !guards.source_bounds.is_empty();
    if let Some(predicate) = may_read_less.then(|| operation.source_predicate(guards)).flatten() {
        let tests = guards.first.tests().chain(guards.source_layout.tests()).collect();
        return Rung { tests, action: Action::ZeroUnless(predicate) };
    }
    operation.with_source_size(guards, may_read_less).unwrap_or(Rung { tests: guards.tests(), action: Action::Whole })
}

impl<Test: Copy> WholeGuards<Test> {
    fn all(&self) -> [&Guard<Test>; 3] {
        [&self.first, &self.source_bounds, &self.source_layout]
    }

    fn tests(&self) -> Vec<Test> {
        self.all().into_iter().flat_map(Guard::tests).collect()
    }

    fn is_aligned(&self) -> bool {
        self.all().iter().flat_map(|guard| &guard.conditions).all(|condition| condition.rule != Rule::Aligned)
    }
}
