//! The state of the pass that writes guards.

use tileguard_ir::*;

use super::observe::Observer;
use crate::analysis::{Analysis, Site};
use crate::edit::Names;
use crate::plan::{Policy, Purpose, VectorPlan, VectorPlanner};
use crate::prover::{Context, Term};

pub(super) struct GuardWriter<'k> {
    pub analysis: Analysis<'k>,
    pub names: Names,
    pub policy: Policy,
    pub observer: Observer,
    /// By place.
    is_open: Vec<bool>,
    /// What the guard of a store says to the loads that moved inside it.
    pub enclosing: Vec<Term>,
}

impl<'k> GuardWriter<'k> {
    pub fn new(analysis: Analysis<'k>, open: &[Site], policy: Policy) -> Self {
        let mut is_open = vec![false; analysis.kernel.places.len()];
        open.iter().for_each(|site| is_open[site.place.index()] = true);
        let (names, observer) = (Names::default(), Observer::new(policy.options));
        Self { analysis, names, policy, observer, is_open, enclosing: Vec::new() }
    }

    pub fn is_open(&self, place: PlaceId) -> bool {
        self.is_open[place.index()]
    }

    pub fn context_of(&mut self, place: PlaceId) -> Context {
        let own = self.analysis.context_of(place);
        self.enclosing.iter().fold(own, |context, &fact| self.analysis.prover.assume(context, fact))
    }

    pub fn plan(&mut self, context: Context, place: &Place, purpose: Purpose) -> VectorPlan {
        VectorPlanner { analysis: &mut self.analysis, policy: self.policy }.plan(context, place, purpose)
    }
}
