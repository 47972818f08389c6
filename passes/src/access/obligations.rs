//! What the prover is asked about each site.

use itertools::Itertools;
use tileguard_ir::*;

use super::conditions::Condition;
use super::places::Footprint;
use crate::analysis::{Analysis, Loops, Site, Usage, walk};
use crate::prover::{Budget, Context, Term};

/// One thing that must hold for a site to be legal, given the ones before it.
#[derive(Clone, Copy, Debug)]
pub struct Obligation {
    pub condition: Condition,
    pub context: Context,
}

pub fn analyze(kernel: &Kernel) -> Analysis<'_> {
    analyze_with_loops(kernel).0
}

/// Also gives the loops, whose invariants an oracle can check.
pub fn analyze_with_loops(kernel: &Kernel) -> (Analysis<'_>, Loops) {
    let (mut analysis, mut loops) = walk(kernel);
    if !loops.is_empty() {
        let goals = unsettled_goals(&mut analysis);
        loops.find_invariants(&mut analysis.prover, &goals);
    }
    (analysis, loops)
}

/// The goals of sites and checks that take more than a look at ranges and facts.
fn unsettled_goals(analysis: &mut Analysis) -> Vec<Term> {
    let of_sites = analysis.sites.clone().into_iter().flat_map(|site| obligations(analysis, site));
    let mut goals = of_sites.map(|obligation| (obligation.context, obligation.condition.goal)).collect_vec();
    let prover = &mut analysis.prover;
    for check in &analysis.checks {
        let context = prover.assume(check.context, check.active);
        for &[index, size] in &check.bounds {
            goals.push((context, prover.terms.compare(Compare::Le, Term::ZERO, index)));
            goals.push((context, prover.terms.compare(Compare::Lt, index, size)));
        }
    }
    goals
        .into_iter()
        .filter(|&(context, goal)| !prover.is_evident(context, goal))
        .map(|(_, goal)| goal)
        .unique()
        .collect()
}

pub fn obligations(analysis: &mut Analysis, site: Site) -> Vec<Obligation> {
    let (mut obligations, kernel) = (Vec::new(), analysis.kernel);
    let mut context = site.context;
    for (premise, conditions) in Footprint::of(analysis).requirements(&kernel[site.place], site.usage) {
        context = premise.map_or(context, |premise| analysis.assume(context, premise));
        let mut previous = None;
        for condition in conditions {
            context = previous.replace(condition.goal).map_or(context, |goal| analysis.prover.assume(context, goal));
            obligations.push(Obligation { condition, context });
        }
        context = previous.map_or(context, |goal| analysis.prover.assume(context, goal));
    }
    obligations
}

pub fn discharges(analysis: &mut Analysis, obligation: &Obligation) -> bool {
    analysis.prover.proves(obligation.context, obligation.condition.goal, Budget::FULL)
}

/// The obligations of `site` that are not proved.
pub fn open_obligations(analysis: &mut Analysis, site: Site) -> Vec<Obligation> {
    let mut open = obligations(analysis, site);
    open.retain(|obligation| !discharges(analysis, obligation));
    open
}

/// For each site, whether it is proved.
pub fn verdicts(analysis: &mut Analysis) -> Result<Vec<bool>> {
    (0..analysis.sites.len())
        .map(|at| {
            let site = analysis.sites[at];
            let is_proved = obligations(analysis, site).iter().all(|obligation| discharges(analysis, obligation));
            if !is_proved && site.usage == Usage::Atomic {
                require_aligned_elements(analysis, site)?;
            }
            Ok(is_proved)
        })
        .collect()
}

fn require_aligned_elements(analysis: &mut Analysis, site: Site) -> Result<()> {
    let place = &analysis.kernel[site.place];
    let bytes = analysis.kernel.lane_type(place).bits() / 8;
    let Some(aligned) = Footprint::of(analysis).aligned(place, bytes) else { return Ok(()) };
    let first = Footprint::of(analysis).piece(place, 0, bytes * 8);
    let inside = Footprint::of(analysis)
        .bounds(&first, None)
        .iter()
        .fold(site.context, |context, it| analysis.prover.assume(context, it.goal));
    let is_scalar = place.lanes() == 1;
    if analysis.prover.proves(if is_scalar { inside } else { site.context }, aligned.goal, Budget::FULL) {
        return Ok(());
    }
    let message = format!("this atomic is not proved to be aligned to {bytes} bytes, and it cannot be split");
    let help =
        "promise an alignment of the parameter with `align`, and of the view's offset with `requires` or `assume`";
    Err(Error::invalid(analysis.kernel.places.span(site.place), message).with_help(help))
}
