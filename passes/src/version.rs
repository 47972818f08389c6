//! Copies code so that one early test stands for many guards.
//!
//! The kernel gets a second body under a test that is the same for the whole block, and in it each long loop is cut
//! into a steady part and a tail. In the other body, a long loop of async copies is repeated for each alignment. All
//! copies say the same as the original, so a poor test costs only speed. The guards are dropped later, where the
//! prover finds that a test makes them needless.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tileguard_ir::*;

use crate::access::{Footprint, Offsets, open_obligations};
use crate::analysis::{Analysis, Nameable, Origin, Projection, Site, Usage};
use crate::prover::{Budget, Context, Interval, Term};
use crate::tiles::widest_vector;

/// A larger kernel is not copied. No statement stands more than six times in the result.
const MAX_EXPRESSIONS: usize = 3000;
/// A test must save a thread so many guards to be worth a copy of the code.
const MIN_SAVED: u64 = 4;
const MAX_CLAUSES: usize = 16;
/// Loop bounds within this leave room for the arithmetic of a split.
const MODERATE: Interval = Interval::new(-(1 << 60), 1 << 60);

/// Something that would make a site cheaper if it were proved.
struct Goal {
    place: PlaceId,
    context: Context,
    goal: Term,
}

/// The `for` loops around each place, outermost first, and how often a thread reaches it.
type Nests<'k> = FxHashMap<PlaceId, (Vec<&'k Stmt>, u64)>;

/// Which copy of the code is being written.
#[derive(Clone, Copy, PartialEq)]
enum Body {
    /// Under the early test.
    Fast,
    General,
    /// Inside a loop that is already copied.
    Plain,
}

struct Versioner<'a, 'k> {
    analysis: &'a mut Analysis<'k>,
    names: Nameable,
    /// The early test: each clause's term and expression.
    clauses: Vec<(Term, ExprId)>,
    /// By loop counter: values that it must stay below in the steady part.
    limits: FxHashMap<SymbolId, Vec<Term>>,
}

/// `None` if no copy would pay.
pub(crate) fn version(analysis: &mut Analysis, open: &[Site]) -> Option<Result<Kernel>> {
    let kernel = analysis.kernel;
    (kernel.exprs.len() <= MAX_EXPRESSIONS).then_some(())?;
    let mut nests = Nests::default();
    find_nests(kernel, kernel.body(), &mut Vec::new(), 1, &mut nests);
    let weight = |place: PlaceId| nests[&place].1.saturating_mul(kernel[place].lanes().div_ceil(32 * 16).into());
    let worth =
        |places: &mut dyn Iterator<Item = PlaceId>| places.map(weight).fold(0, u64::saturating_add) >= MIN_SAVED;
    worth(&mut open.iter().map(|site| site.place)).then_some(())?;
    let mut names = Projection::of(analysis).nameable_params();
    for axis in Axis::ALL {
        let block = analysis.builtin(Builtin::Block, axis);
        names.extend((block != Term::ZERO).then(|| (block, analysis.builder.builtin(Builtin::Block, axis))));
    }
    let (goals, uniformity) = (goals(analysis, open), Uniformity::of(kernel));
    let mut versioner = Versioner { analysis, names, clauses: Vec::new(), limits: FxHashMap::default() };
    let mut helped = FxHashSet::default();
    for wanted in &goals {
        let mut loops = nests[&wanted.place].0.iter();
        if loops.any(|stmt| versioner.limit_loop(wanted, stmt, &uniformity)) || versioner.test_early(wanted) {
            helped.insert(wanted.place);
        }
    }
    let has_change = !versioner.clauses.is_empty() || !versioner.limits.is_empty();
    (has_change && worth(&mut helped.iter().copied())).then_some(())?;
    versioner.prefer_small_offsets(open);
    Some(versioner.write())
}

fn find_nests<'k>(kernel: &'k Kernel, block: &'k Block, loops: &mut Vec<&'k Stmt>, times: u64, nests: &mut Nests<'k>) {
    for stmt in block {
        let mut places = stmt.places();
        for operand in kernel.stmt_operands(stmt) {
            kernel.any_expr(operand, &mut |node| {
                places.extend(if let Expr::Access(_, place, _) = node { Some(*place) } else { None });
                false
            });
        }
        nests.extend(places.into_iter().map(|place| (place, (loops.clone(), times))));
        let trips = match stmt.kind {
            StmtKind::For(counter, _) => constant_trips(kernel, counter).unwrap_or(MIN_SAVED),
            StmtKind::While(..) => MIN_SAVED,
            _ => 1,
        };
        let outer = loops.len();
        loops.extend(matches!(stmt.kind, StmtKind::For(..)).then_some(stmt));
        stmt.blocks().for_each(|inner| deep(|| find_nests(kernel, inner, loops, times.saturating_mul(trips), nests)));
        loops.truncate(outer);
    }
}

fn constant_trips(kernel: &Kernel, counter: Counter) -> Option<u64> {
    let length = kernel.constant(counter.end)?.saturating_sub(kernel.constant(counter.start)?);
    let step = counter.step.map_or(Some(1), |step| kernel.constant(step))?;
    Some(Binary::CeilDiv.on_ints(length, step.max(0)).max(0) as u64)
}

fn is_short(kernel: &Kernel, counter: Counter) -> bool {
    constant_trips(kernel, counter).is_some_and(|trips| trips <= 16)
}

/// That the rows of a tile can be cut into aligned vectors of up to so many bits.
fn alignment_goals(analysis: &mut Analysis, id: PlaceId, bits: u32) -> Vec<Goal> {
    let (place, context) = (&analysis.kernel[id], analysis.context_of(id));
    let element = analysis.kernel.lane_type(place);
    let lanes = widest_vector(place.shape().last().unwrap_or(1), element).min(bits / element.bits());
    let layout = if lanes > 1 { Footprint::of(analysis).tile_layout(place, lanes) } else { Default::default() };
    layout.iter().map(|it| Goal { place: id, context, goal: it.goal }).collect()
}

/// The open obligations, and for each tile in global memory that its rows are aligned.
fn goals(analysis: &mut Analysis, open: &[Site]) -> Vec<Goal> {
    let mut goals = Vec::new();
    for site in analysis.sites.clone() {
        let place = &analysis.kernel[site.place];
        if matches!(site.usage, Usage::TileSource | Usage::TileDestination)
            && analysis.kernel.space(place.buffer) == Space::Global
        {
            goals.extend(alignment_goals(analysis, site.place, hardware::VECTOR_BITS));
        }
    }
    for &site in open {
        goals.extend(open_obligations(analysis, site).iter().map(|it| Goal {
            place: site.place,
            context: it.context,
            goal: it.condition.goal,
        }));
    }
    goals
}

impl Versioner<'_, '_> {
    fn assume_all(&mut self, context: Context, facts: impl IntoIterator<Item = Term>) -> Context {
        facts.into_iter().fold(context, |context, fact| self.analysis.prover.assume(context, fact))
    }

    fn proves(&mut self, wanted: &Goal, more: &[Term]) -> bool {
        let clauses = self.clauses.iter().map(|clause| clause.0).collect_vec();
        let context = self.assume_all(wanted.context, clauses.into_iter().chain(more.iter().copied()));
        self.analysis.prover.proves(context, wanted.goal, Budget::MEDIUM)
    }

    /// Tries to prove a goal in the steady part of a loop.
    fn limit_loop(&mut self, wanted: &Goal, stmt: &Stmt, uniformity: &Uniformity) -> bool {
        let (kernel, StmtKind::For(counter, body)) = (self.analysis.kernel, &stmt.kind) else { return false };
        let bounds = kernel.stmt_operands(stmt);
        // Threads that meet inside the loop must all be in the same copy of it.
        let threads_meet = kernel.any_expr_in(body, &mut Expr::is_collective)
            || any_stmt(body, &mut |it| {
                matches!(it.kind, StmtKind::Barrier | StmtKind::Tile(_) | StmtKind::Wgmma(_) | StmtKind::WgmmaWait(_))
            });
        if is_short(kernel, *counter)
            || (threads_meet && bounds.iter().any(|&bound| uniformity.varies(bound)))
            || uniformity.may_meet_out_of_step(body)
            || !bounds.iter().all(|&bound| self.analysis.range(bound).is_within(MODERATE))
            || counter.step.is_some_and(|step| self.analysis.range(step).lo < 1)
        {
            return false;
        }
        let (own, mut names) = (self.analysis.symbol_term(counter.symbol), self.names.clone());
        names.insert(own, counter.start);
        let Some(limit) = Projection::of(self.analysis)
            .project_limit(wanted.goal, own, &names)
            .filter(|&it| self.analysis.prover.terms.range(it).is_within(MODERATE))
        else {
            return false;
        };
        let is_below = self.analysis.prover.terms.compare(Compare::Lt, own, limit);
        let is_enough = self.proves(wanted, &[is_below]);
        if is_enough {
            let mut limits = self.limits.remove(&counter.symbol).unwrap_or_default();
            let mut is_at_most = |a, b| {
                let goal = self.analysis.prover.terms.compare(Compare::Le, a, b);
                self.analysis.prover.proves(self.analysis.contract, goal, Budget::SMALL)
            };
            if !limits.iter().any(|&known| is_at_most(known, limit)) && limits.len() < MAX_CLAUSES {
                limits.retain(|&known| !is_at_most(limit, known));
                limits.push(limit);
            }
            self.limits.insert(counter.symbol, limits);
        }
        is_enough
    }

    /// Tries to prove a goal by the early test.
    fn test_early(&mut self, wanted: &Goal) -> bool {
        if self.proves(wanted, &[]) {
            return true;
        }
        let (mut clauses, mut goal) = (Vec::new(), wanted.goal);
        // A parameter's address is tested by itself, and then counts as 0.
        for part in self.analysis.prover.terms.subterms(&[goal], 64) {
            if let Some(&Origin::Base(buffer)) = self.analysis.origins.get(&part) {
                let origin = vec![self.analysis.builder.int(0); self.analysis.builder[buffer].dims.len()];
                let origin = self.analysis.builder.element(buffer, &origin);
                let test = self.analysis.builder.access(Access::Aligned(hardware::VECTOR_BITS / 8), origin, &[]);
                clauses.push((self.analysis.term(test), test));
                goal = self.analysis.prover.terms.substitute(goal, &mut [(part, Term::ZERO)].into_iter().collect());
            }
        }
        for term in if goal == Term::TRUE {
            Vec::new()
        } else {
            Projection::of(self.analysis).project(goal, &self.names).unwrap_or_default()
        } {
            clauses.push((term, Projection::of(self.analysis).expression_for(term, true, &self.names)));
        }
        self.proves(wanted, &clauses.iter().map(|clause| clause.0).collect_vec()) && self.add(&clauses)
    }

    /// Adds clauses unless no block could pass them, and drops those that become needless.
    fn add(&mut self, clauses: &[(Term, ExprId)]) -> bool {
        let mut all = [&self.clauses[..], clauses].concat();
        let passes = self.assume_all(self.analysis.contract, all.iter().map(|clause| clause.0));
        if all.len() > MAX_CLAUSES || self.analysis.prover.proves(passes, Term::FALSE, Budget::SMALL) {
            return false;
        }
        for at in (0..all.len()).rev() {
            let clause = all.remove(at);
            let others = self.assume_all(self.analysis.contract, all.iter().map(|clause| clause.0));
            if !self.analysis.prover.proves(others, clause.0, Budget::SMALL) {
                all.insert(at, clause);
            }
        }
        self.clauses = all;
        true
    }

    /// With a test to pay for anyway, one more clause lets the emitter use 32-bit offsets.
    fn prefer_small_offsets(&mut self, open: &[Site]) {
        let kernel = self.analysis.kernel;
        let buffers = open.iter().map(|site| kernel[site.place].buffer).unique();
        for buffer in
            buffers.filter(|&it| kernel[it].storage == Storage::Own(Space::Global) && kernel[it].dims.len() > 1)
        {
            let is_small = Offsets::of(self.analysis).is_small(buffer);
            let is_open = self.analysis.prover.terms.range(is_small) == Interval::BOOL
                && self.clauses.iter().all(|clause| clause.0 != is_small);
            if is_open
                && !self.clauses.is_empty()
                && self.analysis.prover.terms.subterms(&[is_small], 64).len() < 32
                && Projection::of(self.analysis).can_name(is_small, &self.names)
            {
                let test = Projection::of(self.analysis).expression_for(is_small, true, &self.names);
                self.clauses.push((is_small, test));
            }
        }
    }

    fn write(mut self) -> Result<Kernel> {
        let kernel = self.analysis.kernel;
        // A copy of a declaration would be a second buffer.
        for (id, _) in
            kernel.buffers.iter().filter(|(_, it)| matches!(it.storage, Storage::Own(Space::Shared | Space::Local)))
        {
            let mut buffer = kernel[id].clone();
            buffer
                .operands_mut()
                .for_each(|size| *size = self.analysis.builder.int(kernel.constant(*size).unwrap_or(0)));
            self.analysis.builder.buffers[id] = buffer;
            self.analysis.builder.push(StmtKind::Declare(id));
        }
        let is_prelude = |stmt: &&Stmt| match stmt.kind {
            StmtKind::Let(_, value) => !kernel.any_expr(value, &mut |node| matches!(node, Expr::Access(..))),
            StmtKind::Declare(buffer) => matches!(kernel[buffer].storage, Storage::Own(_)),
            _ => matches!(stmt.kind, StmtKind::Comment { .. } | StmtKind::BlankLine),
        };
        let (prelude, rest) = kernel.body().split_at(kernel.body().iter().take_while(is_prelude).count());
        let (prelude, fast) = (self.copy(prelude, Body::Plain), self.copy(rest, Body::Fast));
        self.analysis.builder.body.extend(prelude);
        match self.analysis.builder.all(self.clauses.iter().map(|clause| clause.1)) {
            Some(test) => {
                let general = self.copy(rest, Body::General);
                self.analysis.builder.span = kernel.header().span;
                self.analysis.builder.push(StmtKind::If(test, fast, general));
            }
            None => self.analysis.builder.body.extend(fast),
        }
        self.analysis.builder.finish()
    }

    /// The statements without the declarations that moved to the top.
    fn copy(&mut self, block: &[Stmt], body_kind: Body) -> Block {
        let (kernel, outer) = (self.analysis.kernel, std::mem::take(&mut self.analysis.builder.body));
        for stmt in block {
            let kind = deep(|| match &stmt.kind {
                StmtKind::Declare(buffer) if matches!(kernel[*buffer].storage, Storage::Own(_)) => None,
                StmtKind::If(test, then, otherwise) => {
                    Some(StmtKind::If(*test, self.copy(then, body_kind), self.copy(otherwise, body_kind)))
                }
                StmtKind::While(test, body) => Some(StmtKind::While(*test, self.copy(body, body_kind))),
                StmtKind::For(counter, body)
                    if body_kind == Body::Fast && self.limits.contains_key(&counter.symbol) =>
                {
                    let body = self.copy(body, Body::Plain);
                    self.analysis.builder.span = stmt.span;
                    Some(self.split(*counter, body))
                }
                StmtKind::For(counter, body) if body_kind == Body::General && !is_short(kernel, *counter) => {
                    let body = self.copy(body, Body::Plain);
                    Some(self.by_alignment(stmt, StmtKind::For(*counter, body)))
                }
                StmtKind::For(counter, body) => Some(StmtKind::For(*counter, self.copy(body, body_kind))),
                other => Some(other.clone()),
            });
            self.analysis.builder.body.extend(kind.map(|kind| Stmt { kind, span: stmt.span }));
        }
        std::mem::replace(&mut self.analysis.builder.body, outer)
    }

    /// Repeats a loop under a test of each alignment that its async copies may have, so that no round asks again.
    fn by_alignment(&mut self, original: &Stmt, copy: StmtKind) -> StmtKind {
        let mut sources = Vec::new();
        each_stmt(std::slice::from_ref(original), |stmt| {
            if let StmtKind::Tile(Tile { kind: TileKind::CopyAsync, source, .. }) = stmt.kind {
                sources.push(source);
            }
        });
        let (early, alone) = (std::mem::take(&mut self.clauses), |kind| vec![Stmt { kind, span: original.span }]);
        let mut chain = copy.clone();
        for bits in (0..=hardware::VECTOR_BITS).filter(|&bits| hardware::is_copy_size(bits)) {
            let narrower = std::mem::take(&mut self.clauses);
            let goals = sources.iter().flat_map(|&source| alignment_goals(self.analysis, source, bits)).collect_vec();
            let is_proved = goals.iter().all(|wanted| self.test_early(wanted));
            let is_new = !self.clauses.iter().map(|clause| clause.0).eq(narrower.iter().map(|clause| clause.0));
            if let Some(test) =
                self.analysis.builder.all(self.clauses.iter().map(|clause| clause.1)).filter(|_| is_proved && is_new)
            {
                chain = StmtKind::If(test, alone(copy.clone()), alone(chain));
            }
        }
        self.clauses = early;
        chain
    }

    /// Adds the steady part of a loop, and gives its tail.
    fn split(&mut self, counter: Counter, body: Block) -> StmtKind {
        let limits = self.limits[&counter.symbol]
            .clone()
            .into_iter()
            .map(|it| Projection::of(self.analysis).expression_for(it, false, &self.names))
            .collect_vec();
        let (kernel, b) = (self.analysis.kernel, &mut self.analysis.builder);
        let mut once = |name, bound| if kernel.constant(bound).is_some() { bound } else { b.bind(name, bound) };
        let (start, end, step) =
            (once("start", counter.start), once("end", counter.end), counter.step.map(|step| once("stride", step)));
        let steady_end = limits.into_iter().fold(end, |end, limit| b.binary(Binary::Min, end, limit));
        let steady_end = b.bind("steady_end", steady_end);
        b.push(StmtKind::For(Counter { start, end: steady_end, step, ..counter }, body.clone()));
        let mut resume = b.binary(Binary::Max, steady_end, start);
        if let Some(step) = step {
            let done = b.binary(Binary::Sub, resume, start);
            let trips = b.binary(Binary::CeilDiv, done, step);
            let distance = b.binary(Binary::Mul, trips, step);
            resume = b.binary(Binary::Add, start, distance);
        }
        StmtKind::For(Counter { start: resume, end, step, ..counter }, body)
    }
}
