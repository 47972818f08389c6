//! Shows each operation of a model that is not proved to the [ladder](crate::plan).

use itertools::Itertools;
use tileguard_ir::Result;

use super::judge::Judge;
use super::undefined::undefined_under;
use crate::access::{Condition, Rule};
use crate::model::{At, Check, Form, Program, Role, Test};
use crate::plan::{Abilities, Effort, Guard, Ladder, Options, Outside, Plan, Policy, Rung, WholeGuards, plan};
use crate::prover::{Context, Prover, Term};

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// It is proved.
    Keep,
    Rewrite(Rewrite),
    /// It is not proved, and its form is fixed, or only bounds that cannot be guarded are open.
    Unproved,
    /// The [partial operations](Program::defined_if) with these labels have to be made total first.
    Define(Vec<usize>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rewrite {
    pub plan: Plan<Check>,
    /// The new state of each [`Role::Clamp`] of the first operand, in order.
    pub clamps: Vec<bool>,
    /// An active lane of an operand is outside unless that operand's checks among these hold.
    pub bounds: Vec<Check>,
}

impl Program {
    /// For each operation, what it becomes. [`legalize`](super::legalize) also writes and proves the result.
    pub fn decisions(&mut self, options: Options) -> Result<Vec<Decision>> {
        self.decide(Policy { options, effort: Effort::Search })
    }

    pub(super) fn decide(&mut self, policy: Policy) -> Result<Vec<Decision>> {
        let kernel = self.model()?;
        let mut judge = Judge::new(self, &kernel);
        let undefined = undefined_under(&mut judge)?.into_iter().enumerate();
        let decision = |(at, labels): (_, Vec<_>)| {
            if labels.is_empty() { decide(&mut judge, at, policy) } else { Decision::Define(labels) }
        };
        Ok(undefined.map(decision).collect())
    }
}

fn decide(judge: &mut Judge, at: usize, Policy { options, effort }: Policy) -> Decision {
    let operation = judge.operation(at);
    let operands = 0..operation.operands.len();
    let mut open = operands.clone().map(|operand| judge.open(at, operand, Effort::Search)).collect_vec();
    let role = |check: &Check| operation.operands[check.operand].bounds[check.bound].role;
    let is_proved = open.iter().all(Vec::is_empty);
    let has_switch = operation.operands[0].bounds.iter().any(|bound| matches!(bound.role, Role::Clamp { .. }));
    if is_proved && (!has_switch || operation.form == Form::Fixed) {
        return Decision::Keep;
    }
    if operation.form == Form::Fixed
        || !is_proved && open.iter().flatten().all(|check| role(check) == Role::Unguardable)
    {
        return Decision::Unproved;
    }
    if effort == Effort::Cautious && !is_proved {
        open = operands.map(|operand| judge.open(at, operand, effort)).collect();
    }
    let outside: smallvec::SmallVec<_> =
        operation.operands.iter().map(|operand| options.outside(operand.has_declared_fill)).collect();
    // A switch is the cheapest way to stop at an end, but it tells nobody. It is turned off where nothing gets there.
    let may_switch_on = outside[0] == Outside::Ignore;
    let switches =
        judge.checks(at, 0).into_iter().filter_map(|check| Some((check, judge.clamp(at, check)?))).collect_vec();
    let masked = judge.masked(at, 0);
    let is_needed = |&(check, is_on): &(Check, bool)| match is_on {
        true => !judge.proves(at, masked, check, Effort::Search),
        false => may_switch_on && open[0].contains(&check),
    };
    let clamps = switches.iter().map(is_needed).collect_vec();
    if is_proved && switches.iter().map(|(_, is_on)| is_on).eq(&clamps) {
        return Decision::Keep;
    }
    let needs = open.into_iter().enumerate().map(|(operand, mut checks)| {
        let is_switched = |check| judge.clamp(at, check).is_some_and(|is_on| is_on || may_switch_on);
        checks.retain(|check| role(check) != Role::Unguardable && !is_switched(*check));
        let (inside, layout) =
            checks.into_iter().partition(|check| matches!(role(check), Role::Inside | Role::Clamp { .. }));
        Needs { context: judge.masked(at, operand), inside, layout }
    });
    let needs = needs.collect_vec();
    let bounds = needs.iter().flat_map(|needs| &needs.inside).copied().collect();
    let mut plan = plan(&mut Planned { judge, at, effort, needs, whole: Vec::new() }, outside);
    for ((check, _), _) in switches.into_iter().zip(&clamps).filter(|&(_, &is_on)| is_on && !is_proved) {
        let start = Check { at: At::Corner(0), ..check };
        plan.guard.extend((!judge.is_in_reach(at, start)).then_some(start));
    }
    Decision::Rewrite(Rewrite { plan, clamps, bounds })
}

/// The checks of one operand that are not proved.
struct Needs {
    context: Context,
    inside: Vec<Check>,
    layout: Vec<Check>,
}

struct Planned<'j, 'a> {
    judge: &'j mut Judge<'a>,
    at: usize,
    effort: Effort,
    /// By operand.
    needs: Vec<Needs>,
    /// The same, as checks of the corners that stand for all lanes.
    whole: Vec<Needs>,
}

impl Planned<'_, '_> {
    fn guard(&mut self, checks: impl IntoIterator<Item = Check>) -> Guard<Check> {
        let condition = |check: Check| {
            let rule = match check.test {
                Test::Lower => Rule::Lower(check.bound),
                Test::Upper => Rule::Upper(check.bound),
                Test::Multiple(_) => Rule::Aligned,
            };
            Condition { rule, test: check, goal: self.judge.goal(self.at, check) }
        };
        Guard { conditions: checks.into_iter().map(condition).collect(), context: self.needs[0].context }
    }

    /// That a test of corners stands for every lane takes a search to see.
    fn may_test_corners(&self) -> bool {
        self.effort == Effort::Search
    }

    fn find_corners(&mut self) -> Option<()> {
        for Needs { context, inside, layout } in &self.needs {
            let inside = self.judge.for_all_lanes(self.at, *context, inside)?;
            let behind = self.judge.assume(self.at, *context, &inside);
            let layout = self.judge.for_all_lanes(self.at, behind, layout)?;
            self.whole.push(Needs { context: *context, inside, layout });
        }
        Some(())
    }

    /// Asks for no more alignment than pieces of so many bits need.
    fn narrow(&mut self, bits: u32) {
        for Needs { context, layout, .. } in &mut self.whole {
            layout.retain_mut(|check| match (self.judge.bound(self.at, *check).role, check.test) {
                (Role::Aligned { unit_bits, .. }, Test::Multiple(units)) => {
                    check.test = Test::Multiple(units.min(bits / unit_bits).max(1));
                    !self.judge.proves(self.at, *context, *check, Effort::Search)
                }
                _ => true,
            });
        }
    }
}

impl Ladder for Planned<'_, '_> {
    type Test = Check;

    fn abilities(&self) -> Abilities {
        let plain = Abilities { skips: true, ..Abilities::default() };
        match self.judge.operation(self.at).form {
            Form::Plain => plain,
            Form::Masked => Abilities { masks_freely: true, ..plain },
            Form::Predicated => Abilities { masks_freely: true, ..Abilities::default() },
            Form::Async { bits, piece_bits, zero_fills } => {
                Abilities { zero_fills, cuts: Some((bits, piece_bits)), ..plain }
            }
            Form::Collective | Form::Fixed => Abilities::default(),
        }
    }

    fn has_one_lane(&self) -> bool {
        self.judge.operation(self.at).lanes.is_empty()
    }

    fn prover(&mut self) -> &mut Prover {
        &mut self.judge.analysis.prover
    }

    fn context(&self) -> Context {
        self.needs[0].context
    }

    fn goal(&mut self, tests: &[Check]) -> Term {
        self.guard(tests.iter().copied()).goal(self.prover())
    }

    fn all_or_nothing(&mut self) -> Option<Guard<Check>> {
        let Needs { context, inside, .. } = self.may_test_corners().then_some(&self.needs[0])?;
        let checks = self.judge.all_or_nothing(self.at, *context, inside)?;
        Some(self.guard(checks))
    }

    fn common_bounds(&mut self) -> Option<Guard<Check>> {
        let checks = self.needs[0].inside.iter().copied().filter(|check| check.at != At::Each).collect_vec();
        Some(self.guard(checks))
    }

    fn enter(&mut self, guard: &Guard<Check>, covers_all_bounds: bool) {
        let checks = guard.tests().collect_vec();
        self.needs[0].inside.retain(|check| !covers_all_bounds && !checks.contains(check));
        self.needs.iter_mut().for_each(|needs| needs.context = self.judge.assume(self.at, needs.context, &checks));
    }

    /// A host may pass over a rung whose tests hold, as when they fail in another thread, so nothing is learned.
    fn descend(&mut self, _: Term) {}

    fn is_legal(&self) -> bool {
        self.needs.iter().all(|needs| needs.inside.is_empty() && needs.layout.is_empty())
    }

    fn whole(&mut self, piece_bits: Option<u32>) -> Option<WholeGuards<Check>> {
        match piece_bits {
            None => self.may_test_corners().then(|| self.find_corners())??,
            Some(bits) => self.narrow(bits),
        }
        let (first, others) = self.whole.split_first()?;
        let first = [&first.inside[..], &first.layout].concat();
        let bounds = others.iter().flat_map(|needs| needs.inside.clone()).collect_vec();
        let layout = others.iter().flat_map(|needs| needs.layout.clone()).collect_vec();
        Some(WholeGuards {
            first: self.guard(first),
            source_bounds: self.guard(bounds),
            source_layout: self.guard(layout),
        })
    }

    fn source_predicate(&mut self, _: &WholeGuards<Check>) -> Option<Vec<Check>> {
        self.judge.all_or_nothing(self.at, self.needs[1].context, &self.needs[1].inside)
    }

    /// A check cannot spell a count of lanes. A source size that the copy has is among its bounds.
    fn with_source_size(&mut self, _: &WholeGuards<Check>, _: bool) -> Option<Rung<Check>> {
        None
    }

    fn has_source_size(&self) -> bool {
        false
    }

    fn lane_bounds(&mut self) -> Vec<Check> {
        self.needs.iter().flat_map(|needs| &needs.inside).copied().collect()
    }
}
