//! Chooses what an operation that is not proved becomes, cheapest first.

use itertools::Itertools;

use super::judge::{Effort, Judge};
use super::{Action, At, Check, Decision, Form, Plan, Role, Rung, Test};
use crate::prover::{Budget, Context};

/// With more lanes than this, only the first and the last corner are tried.
const MAX_CORNERED_LANES: usize = 3;

/// The checks of one operand that are not proved.
struct Needs {
    context: Context,
    inside: Vec<Check>,
    layout: Vec<Check>,
}

impl Judge<'_> {
    pub(super) fn decide(&mut self, at: usize, effort: Effort) -> Decision {
        let operation = self.operation(at);
        let operands = 0..operation.operands.len();
        let mut open = operands.clone().map(|operand| self.open(at, operand, Effort::Search)).collect_vec();
        let is_guardable =
            |check: &Check| operation.operands[check.operand].bounds[check.bound].role != Role::Unguardable;
        let is_proved = open.iter().all(Vec::is_empty);
        if operation.form == Form::Fixed || !is_proved && !open.iter().flatten().any(is_guardable) {
            return if is_proved { Decision::Keep } else { Decision::Unproved };
        }
        if effort == Effort::Cautious && !is_proved {
            open = operands.map(|operand| self.open(at, operand, effort)).collect();
        }
        open.iter_mut().for_each(|checks| checks.retain(is_guardable));
        let switches = self.checks(at, 0).into_iter().filter_map(|it| Some((it, self.clamp(at, it)?))).collect_vec();
        let clamps = self.clamps(at, &switches, &open[0]);
        if is_proved && switches.iter().map(|switch| &switch.1).eq(&clamps) {
            return Decision::Keep;
        }
        let needs = open.into_iter().enumerate().map(|(operand, mut checks)| {
            checks.retain(|&check| self.clamp(at, check).is_none());
            let is_inside = |&check: &Check| matches!(self.bound(at, check).role, Role::Inside | Role::Clamp { .. });
            let (inside, layout) = checks.into_iter().partition(is_inside);
            Needs { context: self.masked(at, operand), inside, layout }
        });
        let mut needs = needs.collect_vec();
        let may_test_whole = effort == Effort::Search && !matches!(operation.form, Form::Masked | Form::Predicated);
        let mut guard = match operation.form {
            Form::Predicated | Form::Collective => Vec::new(),
            _ => self.guard(at, &mut needs, may_test_whole),
        };

        let starts = switches
            .iter()
            .zip(&clamps)
            .filter(|it| *it.1 && !is_proved)
            .map(|((it, _), _)| Check { at: At::Corner(0), ..*it });
        guard.extend(starts.collect_vec().into_iter().filter(|&start| !self.is_in_reach(at, start)));
        Decision::Rewrite(Plan { clamps, guard, rungs: self.rungs(at, &needs, may_test_whole) })
    }

    /// A switch is the cheapest way to stop at an end, and is off where nothing gets there.
    fn clamps(&mut self, at: usize, switches: &[(Check, bool)], open: &[Check]) -> Vec<bool> {
        let context = self.masked(at, 0);
        let is_needed = |&(check, is_on): &(Check, bool)| match is_on {
            true => !self.proves(at, context, check, Effort::Search),
            false => open.contains(&check),
        };
        switches.iter().map(is_needed).collect()
    }

    /// Takes out of the first operand's checks those that fail for all its lanes or for none.
    fn guard(&mut self, at: usize, needs: &mut [Needs], may_test_whole: bool) -> Vec<Check> {
        let first = &mut needs[0];
        let guard = match may_test_whole.then(|| self.all_or_nothing(at, first)).flatten() {
            Some(whole) => {
                first.inside.clear();
                whole
            }
            None => first.inside.extract_if(.., |check| check.at != At::Each).collect(),
        };
        needs.iter_mut().for_each(|it| it.context = self.assume(at, it.context, &guard));
        guard
    }

    fn rungs(&mut self, at: usize, needs: &[Needs], may_test_whole: bool) -> Vec<Rung> {
        if needs.iter().all(|it| it.inside.is_empty() && it.layout.is_empty()) {
            return vec![Rung { checks: Vec::new(), action: Action::Whole }];
        }
        let mut rungs = may_test_whole.then(|| self.whole_rungs(at, needs)).flatten().unwrap_or_default();
        rungs.retain(|rung| {
            let goals = rung.checks.iter().map(|&check| self.goal(at, check)).collect_vec();
            let passes = self.a.prover.terms.all(goals);
            rung.checks.is_empty() || !self.a.prover.refutes(needs[0].context, passes, Budget::SMALL)
        });
        let lanes = needs.iter().flat_map(|it| &it.inside).copied().collect();
        rungs.push(Rung { checks: Vec::new(), action: Action::Lanes(lanes) });
        rungs.into_iter().take_while_inclusive(|rung| !rung.checks.is_empty()).collect()
    }

    /// The ways to do the operation with all its lanes at once.
    fn whole_rungs(&mut self, at: usize, needs: &[Needs]) -> Option<Vec<Rung>> {
        let form = self.operation(at).form;
        let zero_fills = matches!(form, Form::Async { zero_fills: true, .. }) && !needs[1].inside.is_empty();
        let predicate = zero_fills.then(|| self.all_or_nothing(at, &needs[1])).flatten();
        let mut checks = Vec::new();
        for it in needs {
            let inside = self.for_all_lanes(at, it.context, &it.inside)?;
            let context = self.assume(at, it.context, &inside);
            checks.extend(inside.into_iter().chain(self.for_all_lanes(at, context, &it.layout)?));
        }
        let mut rungs = vec![match predicate {
            Some(predicate) => {
                let is_covered = |check: &Check| {
                    needs[1].inside.iter().any(|it| (it.operand, it.bound) == (check.operand, check.bound))
                };
                let checks = checks.iter().copied().filter(|check| !is_covered(check)).collect();
                Rung { checks, action: Action::ZeroUnless(predicate) }
            }
            None => Rung { checks: checks.clone(), action: Action::Whole },
        }];
        let bytes_of = |check: &Check| if let Test::Multiple(bytes) = check.test { Some(bytes) } else { None };
        while let (Form::Async { least_bytes, .. }, Some(bytes)) = (form, checks.iter().find_map(bytes_of))
            && bytes / 2 >= least_bytes
        {
            checks.retain_mut(|check| {
                bytes_of(check).is_none() || {
                    check.test = Test::Multiple(bytes / 2);
                    !self.proves(at, needs[check.operand].context, *check, Effort::Search)
                }
            });
            rungs.push(Rung { checks: checks.clone(), action: Action::Pieces(bytes / 2) });
        }
        Some(rungs)
    }

    /// Checks that hold exactly if an active lane of the operand is inside.
    fn all_or_nothing(&mut self, at: usize, needs: &Needs) -> Option<Vec<Check>> {
        let whole = self.for_all_lanes(at, needs.context, &needs.inside)?;
        let inside = self.assume(at, needs.context, &needs.inside);
        whole.iter().all(|&check| self.proves(at, inside, check, Effort::Search)).then_some(())?;
        // The same test of the first lane is shorter, and is what the host's own tests look like, so it can merge them.
        let first = whole.iter().map(|&check| Check { at: At::Corner(0), ..check }).unique().collect_vec();
        let given_first = self.assume(at, needs.context, &first);
        let is_same = first != whole
            && [(inside, &first), (given_first, &whole)]
                .iter()
                .all(|&(context, checks)| checks.iter().all(|&check| self.proves(at, context, check, Effort::Search)));
        Some(if is_same { first } else { whole })
    }

    /// Checks at corners from which `checks` follow for every lane. They are guessed, and then proved.
    fn for_all_lanes(&mut self, at: usize, mut context: Context, checks: &[Check]) -> Option<Vec<Check>> {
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
