//! What is known of a kernel: each expression's value, the facts at each point, and each site.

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

/// A [`BoundsCheck`], with the facts where it stands.
#[derive(Clone, Debug)]
pub struct CheckSite {
    pub context: Context,
    pub active: Term,
    pub bounds: Vec<[Term; 2]>,
}

/// An operator that the prover cannot see through, and for each operand its literal value or its name.
pub(super) type Uninterpreted = (Op, Vec<Result<(i64, Kind), SymbolId>>);

/// What an unknown stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Param(SymbolId),
    Builtin(Builtin, Axis),
    /// A parameter's address, in units of its alignment.
    Base(BufferId),
    Load(PlaceId),
    /// The id of a block or a thread in a model, which is below this.
    Position(Term),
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
    pub builder: Builder,
    pub prover: Prover,
    /// In source order.
    pub sites: Vec<Site>,
    /// Of a model, in source order.
    pub checks: Vec<CheckSite>,
    pub origins: FxHashMap<Term, Origin>,
    /// Each `assume`, with the facts before it and its own.
    pub(super) assumptions: Vec<(Span, Context, Term)>,
    /// What the contract alone gives.
    pub contract: Context,
    /// Makes obligations list even what ranges alone decide, for an oracle to check.
    pub lists_all: bool,
    /// By expression.
    pub(super) terms: Vec<Option<Term>>,
    pub(super) contexts: Vec<Context>,
    /// By place.
    pub(super) place_contexts: Vec<Context>,
    /// By symbol. That of a `var` changes as the walk goes.
    pub(super) symbols: Vec<Term>,
    pub(super) thread: [Term; 3],
    pub(super) block: [Term; 3],
    pub(super) grid: [Term; 3],
    /// By buffer parameter.
    pub(super) bases: Vec<Term>,
    pub(super) uninterpreted: FxHashMap<Uninterpreted, Term>,
    /// The facts where the walk is.
    pub(super) here: Context,
    pub(super) is_in_arm: bool,
}

impl<'k> Analysis<'k> {
    /// Knows nothing until the kernel has been walked.
    pub(super) fn empty(kernel: &'k Kernel) -> Self {
        Self {
            kernel,
            checks: Vec::new(),
            builder: Builder::editing(kernel),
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
            uninterpreted: FxHashMap::default(),
            here: Context::default(),
            is_in_arm: false,
        }
    }

    pub(super) fn learn(&mut self, fact: Term) {
        self.here = self.prover.assume(self.here, fact);
    }

    pub(super) fn learn_that(&mut self, a: Term, op: Compare, b: Term) {
        let fact = self.prover.terms.compare(op, a, b);
        self.learn(fact);
    }

    pub(super) fn unknown(&mut self, origin: Origin, range: Interval, zeros: u32) -> Term {
        let unknown = self.prover.terms.unknown(range, zeros);
        self.origins.insert(unknown, origin);
        unknown
    }

    pub(super) fn site(&mut self, place: PlaceId, usage: Usage) {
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
}
