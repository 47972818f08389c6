//! Reads a kernel once, and records each expression's value, the facts at each point and each site.
//!
//! Questions come afterwards, in any order.

mod address;
mod examples;
mod footprint;
mod invariants;
mod offsets;
mod projection;
mod statements;
mod values;

pub use footprint::{Condition, Conditions, Rule};
pub(crate) use projection::Nameable;
use rustc_hash::FxHashMap;
use tileguard_ir::*;

use crate::prover::{Budget, Context, Interval, Prover, Term, Terms};

const MAX_SEARCHED_TERMS: usize = 96;

/// What an access does with a place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    Load,
    Store,
    Atomic,
    TransferSource(Transfer),
    TransferDestination,
    TileSource,
    TileDestination,
    /// A matrix that `wgmma` reads.
    Matrix,
}

impl Usage {
    /// `read`, `write` or `atomic`.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Load | Self::TransferSource(_) | Self::TileSource | Self::Matrix => "read",
            Self::Store | Self::TransferDestination | Self::TileDestination => "write",
            Self::Atomic => "atomic",
        }
    }
}

/// One buffer operand of one access.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub place: PlaceId,
    pub usage: Usage,
    pub context: Context,
    /// Whether it is in an arm of an `if` or of a lazy operator.
    pub is_conditional: bool,
}

/// One thing that must hold for a site to be legal, given the ones before it.
#[derive(Clone, Copy, Debug)]
pub struct Obligation {
    pub condition: Condition,
    pub context: Context,
}

/// What an unknown stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Param(SymbolId),
    Builtin(Builtin, Axis),
    /// A parameter's address, in units of its alignment.
    Base(BufferId),
    Load(PlaceId),
    /// A loop's counter, which goes from `start` by `step` and stays below `end`.
    Counter {
        symbol: SymbolId,
        start: Term,
        end: Term,
        step: Term,
    },
}

pub struct Analysis<'k> {
    pub kernel: &'k Kernel,
    /// The kernel's arenas, with room for the expressions of conditions and rewrites.
    pub b: Builder,
    pub prover: Prover,
    /// In source order.
    pub sites: Vec<Site>,
    pub origins: FxHashMap<Term, Origin>,
    /// Each `assume`, with the facts before it and its own.
    assumptions: Vec<(Span, Context, Term)>,
    /// What the contract alone gives.
    pub contract: Context,
    /// Makes [`Self::obligations`] list even what ranges alone decide, for an oracle to check.
    pub lists_all: bool,
    /// By expression.
    terms: Vec<Option<Term>>,
    contexts: Vec<Context>,
    /// By place.
    place_contexts: Vec<Context>,
    /// By symbol. That of a `var` changes as the walk goes.
    symbols: Vec<Term>,
    thread: [Term; 3],
    block: [Term; 3],
    grid: [Term; 3],
    /// By buffer parameter.
    bases: Vec<Term>,
    element_ranges: Vec<Interval>,
    loops: Vec<invariants::Loop>,
    opaque: FxHashMap<values::Opaque, Term>,
    /// The facts where the walk is.
    here: Context,
    is_in_arm: bool,
}

impl<'k> Analysis<'k> {
    pub fn new(kernel: &'k Kernel) -> Self {
        Self::with_ranges(kernel, Vec::new())
    }

    /// Takes it on trust that each element of the first buffer parameter is in its range, and each `var` in that of
    /// the type written on it.
    pub(crate) fn with_ranges(kernel: &'k Kernel, element_ranges: Vec<Interval>) -> Self {
        let mut this = Self {
            element_ranges,
            kernel,
            b: Builder::editing(kernel),
            prover: Prover::default(),
            sites: Vec::new(),
            origins: FxHashMap::default(),
            assumptions: Vec::new(),
            contract: Context::default(),
            lists_all: false,
            terms: vec![None; kernel.exprs.len()],
            contexts: vec![Context::default(); kernel.exprs.len()],
            place_contexts: vec![Context::default(); kernel.places.len()],
            symbols: vec![Term::ZERO; kernel.symbols.len()],
            thread: [Term::ZERO; 3],
            block: [Term::ZERO; 3],
            grid: [Term::ONE; 3],
            bases: Vec::new(),
            loops: Vec::new(),
            opaque: FxHashMap::default(),
            here: Context::default(),
            is_in_arm: false,
        };
        this.prover.terms.reserve(kernel.exprs.len() / 8);
        this.header();
        this.contract = this.here;
        this.suggest_launches();
        this.walk(kernel.body());
        this.sites.sort_by_cached_key(|site| kernel.places.span(site.place).start);
        this.find_invariants();
        this
    }

    fn site(&mut self, place: PlaceId, usage: Usage) {
        self.sites.push(Site { place, usage, context: self.here, is_conditional: self.is_in_arm });
        self.place_contexts[place.index()] = self.here;
    }

    /// The facts where a site of the kernel is reached.
    pub fn context_of(&self, place: PlaceId) -> Context {
        self.place_contexts[place.index()]
    }

    /// The facts where an expression of the kernel is evaluated.
    pub fn context_at(&self, expr: ExprId) -> Context {
        self.contexts[expr.index()]
    }

    pub fn assume(&mut self, context: Context, test: ExprId) -> Context {
        let fact = self.term(test);
        self.prover.assume(context, fact)
    }

    /// Whether an integer expression of the kernel stays in `range` wherever it is evaluated.
    pub fn stays_within(&mut self, expr: ExprId, range: Interval) -> bool {
        let (term, context) = (self.term(expr), self.context_at(expr));
        // Each link of a long chain, such as a hash, would be a search over all the links before it.
        let is_short = |terms: &Terms| terms.subterms(&[term], MAX_SEARCHED_TERMS).len() < MAX_SEARCHED_TERMS;
        self.prover.terms.range(term).is_within(range)
            || is_short(&self.prover.terms)
                && [(Compare::Le, range.hi), (Compare::Ge, range.lo)].into_iter().all(|(op, end)| {
                    let goal = self.prover.terms.compare_constant(op, term, end as i64);
                    self.prover.proves(context, goal, Budget::SMALL)
                })
    }

    /// The `assume`s that are false wherever they are reached. Whatever follows one is proved, and means nothing.
    pub fn false_assumes(&mut self) -> Vec<Span> {
        let prover = &mut self.prover;
        let mut is_false = |&(_, context, fact): &(Span, Context, Term)| {
            prover.refutes(context, fact, Budget::FULL) && !prover.proves(context, Term::FALSE, Budget::FULL)
        };
        self.assumptions.iter().filter(|assumption| is_false(assumption)).map(|assumption| assumption.0).collect()
    }

    pub fn obligations(&mut self, site: Site) -> Vec<Obligation> {
        let mut obligations = Vec::new();
        let mut context = site.context;
        for (premise, conditions) in self.requirements(&self.kernel[site.place], site.usage) {
            context = premise.map_or(context, |premise| self.assume(context, premise));
            let mut previous = None;
            for condition in conditions {
                context = previous.replace(condition.goal).map_or(context, |goal| self.prover.assume(context, goal));
                obligations.push(Obligation { condition, context });
            }
            context = previous.map_or(context, |goal| self.prover.assume(context, goal));
        }
        obligations
    }

    pub fn discharges(&mut self, obligation: &Obligation) -> bool {
        self.prover.proves(obligation.context, obligation.condition.goal, Budget::FULL)
    }

    /// The obligations of `site` that are not proved.
    pub fn open_obligations(&mut self, site: Site) -> Vec<Obligation> {
        let mut obligations = self.obligations(site);
        obligations.retain(|obligation| !self.discharges(obligation));
        obligations
    }

    /// For each site, whether it is proved.
    pub fn verdicts(&mut self) -> Result<Vec<bool>> {
        (0..self.sites.len())
            .map(|at| {
                let site = self.sites[at];
                let is_proved = self.obligations(site).iter().all(|obligation| self.discharges(obligation));
                if !is_proved && site.usage == Usage::Atomic {
                    self.require_aligned_elements(site)?;
                }
                Ok(is_proved)
            })
            .collect()
    }

    fn require_aligned_elements(&mut self, site: Site) -> Result<()> {
        let place = &self.kernel[site.place];
        let bytes = self.kernel.lane_type(place).bits() / 8;
        let Some(aligned) = self.aligned(place, bytes) else { return Ok(()) };
        let first = self.piece(place, 0, bytes * 8);
        let inside =
            self.bounds(&first, None).iter().fold(site.context, |context, it| self.prover.assume(context, it.goal));
        let is_scalar = place.lanes() == 1;
        if self.prover.proves(if is_scalar { inside } else { site.context }, aligned.goal, Budget::FULL) {
            return Ok(());
        }
        let message = format!("this atomic is not proved to be aligned to {bytes} bytes, and it cannot be split");
        let help =
            "promise an alignment of the parameter with `align`, and of the view's offset with `requires` or `assume`";
        Err(Error::invalid(self.kernel.places.span(site.place), message).with_help(help))
    }
}
