//! Walks a kernel, keeps what is proved, and keeps the order of evaluation around what is not.

use tileguard_ir::*;

use super::observe::Observer;
use super::tiles::Lowering;
use crate::analysis::{Analysis, Condition, Site};
use crate::prover::{Budget, Context, Term};

/// A pure operand with more nodes than this gets a name before a guard repeats it.
const MAX_REPEATED_NODES: usize = 7;
/// How many of the latest names are searched for one with the same value.
const MAX_REUSED_NAMES: usize = 16;

/// Bindings that an expression needs first, outermost first.
pub(super) type Lets = Vec<(SymbolId, ExprId)>;

/// Where a new name is declared.
pub(super) enum Scope<'a> {
    /// Before the statement. Right for the statement's own operands, taken in order.
    Statement,
    Expression(&'a mut Lets),
}

/// The conditions that a guard has to test, and the facts behind it.
pub(super) struct Guard {
    pub tests: Vec<Condition>,
    pub context: Context,
}

pub(super) struct Rewriter<'k, 'o> {
    pub a: Analysis<'k>,
    pub observer: &'o mut Observer,
    /// By place.
    is_open: Vec<bool>,
    is_cautious: bool,
    /// Set in the round that turns tile operations into thread code.
    pub lowering: Option<Lowering<'k>>,
    /// Whether a part of the current expression can be evaluated before the statement with no change of meaning.
    may_hoist: bool,
    /// What the guard of a store says to the loads that moved inside it.
    pub enclosing: Vec<Term>,
    /// The integers that have been given names in the open blocks, newest last.
    named: Vec<(Term, ExprId)>,
}

impl<'k, 'o> Rewriter<'k, 'o> {
    pub fn new(a: Analysis<'k>, open: &[Site], observer: &'o mut Observer, is_cautious: bool) -> Self {
        let mut is_open = vec![false; a.kernel.places.len()];
        open.iter().for_each(|site| is_open[site.place.index()] = true);
        Self {
            a,
            observer,
            is_open,
            is_cautious,
            lowering: None,
            may_hoist: false,
            enclosing: Vec::new(),
            named: Vec::new(),
        }
    }

    pub fn run(mut self) -> Result<Kernel> {
        self.block(self.a.kernel.body());
        if self.lowering.is_none() {
            self.observer.finish(&mut self.a.b);
        }
        self.a.b.finish()
    }

    pub fn is_open(&self, place: PlaceId) -> bool {
        self.is_open[place.index()]
    }

    pub fn context_of(&mut self, place: PlaceId) -> Context {
        self.enclosing.iter().fold(self.a.context_of(place), |context, &fact| self.a.prover.assume(context, fact))
    }

    pub fn proves(&mut self, context: Context, goal: Term) -> bool {
        if self.is_cautious {
            self.a.prover.is_evident(context, goal)
        } else {
            self.a.prover.proves(context, goal, Budget::FULL)
        }
    }

    /// Keeps the conditions that do not follow from the facts and from the conditions before them.
    pub fn guard(&mut self, mut context: Context, conditions: impl IntoIterator<Item = Condition>) -> Guard {
        let mut tests = Vec::new();
        for condition in conditions {
            if !self.proves(context, condition.goal) {
                tests.push(condition);
            }
            context = self.a.prover.assume(context, condition.goal);
        }
        Guard { tests, context }
    }

    pub fn goal_of(&mut self, guard: &Guard) -> Term {
        self.a.prover.terms.all(guard.tests.iter().map(|condition| condition.goal))
    }

    /// `None` if the guard has nothing to test.
    pub fn test_of(&mut self, guard: &Guard) -> Option<ExprId> {
        self.a.b.all(guard.tests.iter().map(|condition| condition.test))
    }

    pub fn never_passes(&mut self, context: Context, guard: &Guard) -> bool {
        let goal = self.goal_of(guard);
        !guard.tests.is_empty() && self.a.prover.refutes(context, goal, Budget::SMALL)
    }

    /// The statements that `build` adds.
    pub fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Block {
        let (outer, span, named) = (std::mem::take(&mut self.a.b.body), self.a.b.span, self.named.len());
        build(self);
        self.named.truncate(named);
        self.a.b.span = span;
        std::mem::replace(&mut self.a.b.body, outer)
    }

    pub fn branch(&mut self, test: ExprId, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        let (then, otherwise) = (self.nested(then), self.nested(otherwise));
        if !then.is_empty() || !otherwise.is_empty() {
            self.a.b.push(StmtKind::If(test, then, otherwise));
        }
    }

    fn block(&mut self, block: &Block) {
        deep(|| match self.lowering {
            Some(_) => self.lower_block(block),
            None => block.iter().for_each(|stmt| self.stmt(stmt)),
        });
    }

    pub fn stmt(&mut self, stmt: &Stmt) {
        let kernel = self.a.kernel;
        self.a.b.span = stmt.span;
        self.may_hoist = !kernel.stmt_operands(stmt).iter().any(|&operand| kernel.has_effects(operand));
        let kind = match &stmt.kind {
            StmtKind::Declare(buffer) => {
                self.pin_view(*buffer);
                stmt.kind.clone()
            }
            StmtKind::Let(symbol, value) => StmtKind::Let(*symbol, self.expr(*value)),
            StmtKind::Assign(symbol, value) => StmtKind::Assign(*symbol, self.expr(*value)),
            StmtKind::Assume(condition) => StmtKind::Assume(self.expr(*condition)),
            StmtKind::Store(place, value) if self.is_open(*place) => return self.store(*place, *value),
            StmtKind::Store(place, value) => StmtKind::Store(self.place(*place), self.expr(*value)),
            StmtKind::Eval(call) => match self.expr(*call) {
                same if same == *call => stmt.kind.clone(),
                rewritten => return self.perform(rewritten),
            },
            StmtKind::If(condition, then, otherwise) => StmtKind::If(
                self.expr(*condition),
                self.nested(|this| this.block(then)),
                self.nested(|this| this.block(otherwise)),
            ),
            StmtKind::While(condition, body) => {
                StmtKind::While(self.in_place(*condition), self.nested(|this| this.block(body)))
            }
            StmtKind::For(counter, body) => {
                let (start, end) = (self.expr(counter.start), self.expr(counter.end));
                let counter = Counter { start, end, step: counter.step.map(|step| self.expr(step)), ..*counter };
                StmtKind::For(counter, self.nested(|this| this.block(body)))
            }
            StmtKind::Transfer(it) if self.is_open(it.destination) || self.is_open(it.source) => {
                return self.transfer(it);
            }
            StmtKind::Transfer(it) => {
                let (destination, source) = (self.place(it.destination), self.place(it.source));
                let [take, zero_unless] =
                    [it.take, it.zero_unless].map(|operand| operand.map(|operand| self.expr(operand)));
                StmtKind::Transfer(Transfer { destination, source, take, zero_unless, ..*it })
            }
            &StmtKind::Tile(mut tile) => {
                // Its operands are evaluated after its opening barrier, so nothing can move before it.
                self.may_hoist = false;
                (tile.destination, tile.source) = (self.place(tile.destination), self.place(tile.source));
                if let TileKind::Scan(operator) | TileKind::Reduce(operator) = &mut tile.kind {
                    operator.body = self.expr(operator.body);
                }
                StmtKind::Tile(tile)
            }
            StmtKind::Wgmma(it) => StmtKind::Wgmma(Wgmma {
                accumulator: self.place(it.accumulator),
                a: self.place(it.a),
                b: self.place(it.b),
            }),
            other => other.clone(),
        };
        self.a.b.body.push(Stmt { kind, span: stmt.span });
    }

    /// Names the operands of a view that a later guard could not repeat and get the same value.
    fn pin_view(&mut self, id: BufferId) {
        let mut buffer = self.a.b[id].clone();
        if let Storage::View { .. } = buffer.storage {
            let name = format!("{}_shape", buffer.name);
            for operand in buffer.operands_mut() {
                let kernel = self.a.kernel;
                let can_change = kernel
                    .any_expr(*operand, &mut |node| matches!(node, Expr::Name(symbol) if kernel[*symbol].mutable));
                *operand = match can_change {
                    true => self.rewrite_and_name(*operand, &name, &mut Scope::Statement),
                    false => self.repeatable(*operand, &name, &mut Scope::Statement),
                };
            }
            self.a.b.buffers[id] = buffer;
        }
    }

    /// Adds statements that have the effects of `expr`.
    pub fn perform(&mut self, expr: ExprId) {
        match self.a.b[expr].clone() {
            _ if !self.a.b.has_effects(expr) => {}
            Expr::Apply(Op::Cond, arms) => {
                self.branch(arms[0], |this| this.perform(arms[1]), |this| this.perform(arms[2]))
            }
            Expr::Let { symbol, value, body } => {
                self.a.b.push(StmtKind::Let(symbol, value));
                self.perform(body);
            }
            call @ (Expr::Access(Access::Atomic(_), ..)
            | Expr::Apply(Op::Trap | Op::Shuffle | Op::Ballot | Op::Mma, _)) => {
                let call = self.a.b.expr(call);
                self.a.b.push(StmtKind::Eval(call));
            }
            Expr::Apply(op, operands) if op.is_lanewise() && !op.is_lazy() || op == Op::Vector => {
                operands.into_iter().for_each(|operand| self.perform(operand))
            }
            _ => _ = self.a.b.bind("unused", expr),
        }
    }

    /// Rewrites an expression that may be skipped or repeated, so that nothing of it can move before the statement.
    fn in_place(&mut self, expr: ExprId) -> ExprId {
        let may_hoist = std::mem::replace(&mut self.may_hoist, false);
        let rewritten = self.expr(expr);
        self.may_hoist = may_hoist;
        rewritten
    }

    /// Rewrites an expression of the kernel. One with no open site comes back as it is.
    pub fn expr(&mut self, expr: ExprId) -> ExprId {
        let kernel = self.a.kernel;
        let node = match &kernel[expr] {
            Expr::Access(access, place, values) if self.is_open(*place) => {
                let span = std::mem::replace(&mut self.a.b.span, kernel.places.span(*place));
                let rewritten = deep(|| self.access(*access, *place, values));
                self.a.b.span = span;
                return self.standing_for(expr, rewritten);
            }
            Expr::Access(access, place, values) => Expr::Access(
                *access,
                deep(|| self.place(*place)),
                values.iter().map(|&value| self.expr(value)).collect(),
            ),
            Expr::Apply(op, operands) => {
                let operand =
                    |(at, &operand)| if at > 0 && op.is_lazy() { self.in_place(operand) } else { self.expr(operand) };
                Expr::Apply(*op, deep(|| operands.iter().enumerate().map(operand).collect()))
            }
            Expr::Let { symbol, value, body } => {
                deep(|| Expr::Let { symbol: *symbol, value: self.expr(*value), body: self.in_place(*body) })
            }
            _ => return expr,
        };
        if node == kernel[expr] {
            return expr;
        }
        let rewritten = self.a.b.exprs.push(node, kernel.exprs.span(expr));
        self.standing_for(expr, rewritten)
    }

    fn standing_for(&mut self, original: ExprId, rewritten: ExprId) -> ExprId {
        let term = self.a.term(original);
        self.a.set_term(rewritten, term);
        rewritten
    }

    /// Rewrites the subscripts of a place that needs no guard itself.
    fn place(&mut self, id: PlaceId) -> PlaceId {
        let mut place = self.a.kernel[id].clone();
        place.all_subscripts_mut().for_each(|subscript| subscript.start = self.expr(subscript.start));
        if place == self.a.kernel[id] { id } else { self.a.b.places.push(place, self.a.kernel.places.span(id)) }
    }

    /// A place whose subscripts guards can repeat.
    pub fn repeatable_place(&mut self, id: PlaceId, scope: &mut Scope) -> Place {
        let mut place = self.a.kernel[id].clone();
        place
            .all_subscripts_mut()
            .for_each(|subscript| subscript.start = self.repeatable(subscript.start, "at", scope));
        place
    }

    /// An expression with the value of `expr`, which is short and can be evaluated any number of times.
    pub fn repeatable(&mut self, expr: ExprId, name: &str, scope: &mut Scope) -> ExprId {
        let mut nodes = 0;
        let needs_name = self.a.kernel.any_expr(expr, &mut |node| {
            nodes += 1;
            match node {
                Expr::Access(..) | Expr::Let { .. } | Expr::Apply(Op::Trap, _) => true,
                node => node.is_collective() || self.a.is_opaque(node) || nodes > MAX_REPEATED_NODES,
            }
        });
        if needs_name { self.rewrite_and_name(expr, name, scope) } else { expr }
    }

    pub fn rewrite_and_name(&mut self, expr: ExprId, name: &str, scope: &mut Scope) -> ExprId {
        let (ty, term) = (self.a.kernel.type_of(expr), self.a.term(expr));
        let is_reusable = ty == Type::INT
            && !self.a.kernel.any_expr(expr, &mut |node| {
                matches!(node, Expr::Access(..) | Expr::Apply(Op::Trap, _)) || node.is_collective()
            });
        if let Some(&(_, known)) =
            self.named.iter().rev().take(MAX_REUSED_NAMES).find(|known| is_reusable && known.0 == term)
        {
            return known;
        }
        let (value, statements) = (self.expr(expr), self.a.b.body.len());
        let named = self.name(value, ty.kind, name, scope);
        self.named.extend((is_reusable && self.a.b.body.len() > statements).then_some((term, named)));
        self.standing_for(expr, named)
    }

    pub fn name(&mut self, value: ExprId, kind: Kind, name: &str, scope: &mut Scope) -> ExprId {
        // Without its type, a float made of literals would become an f32.
        let annotation = if let Kind::Float(scalar) = kind { Some(Annotation::Scalar(scalar)) } else { None };
        let symbol = self.a.b.symbol(name, false, annotation);
        match scope {
            Scope::Expression(lets) if !self.may_hoist => lets.push((symbol, value)),
            _ => self.a.b.push(StmtKind::Let(symbol, value)),
        }
        self.a.b.expr(Expr::Name(symbol))
    }
}
