//! Copies a kernel with some parts replaced, and keeps the order of evaluation around them.

use tileguard_ir::*;

use crate::analysis::Analysis;
use crate::prover::Term;

/// A pure operand with more nodes than this gets a name before a guard repeats it.
const MAX_REPEATED_NODES: usize = 7;
/// How many of the latest names are searched for one with the same value.
const MAX_REUSED_NAMES: usize = 16;

/// Bindings that an expression needs first, outermost first.
pub(crate) type Lets = Vec<(SymbolId, ExprId)>;

/// Where a new name is declared.
pub(crate) enum Scope<'a> {
    /// Before the statement. Right for the statement's own operands, taken in order.
    Statement,
    Expression(&'a mut Lets),
}

/// What an editor knows of the names that it has made and may make.
#[derive(Default)]
pub(crate) struct Names {
    /// Whether a part of the current expression can be evaluated before the statement with no change of meaning.
    may_hoist: bool,
    /// The integers that have been given names in the open blocks, newest last.
    named: Vec<(Term, ExprId)>,
}

/// A pass that writes a kernel again into the builder of its analysis. By default everything is copied.
pub(crate) trait Edit<'k>: Sized {
    fn analysis(&mut self) -> &mut Analysis<'k>;

    fn names(&mut self) -> &mut Names;

    fn block(&mut self, block: &Block) {
        deep(|| block.iter().for_each(|stmt| self.stmt(stmt)));
    }

    /// Says whether it has written something in the place of `stmt`.
    fn replace_stmt(&mut self, _: &Stmt) -> bool {
        false
    }

    fn replace_expr(&mut self, _: ExprId) -> Option<ExprId> {
        None
    }

    fn kernel(&mut self) -> &'k Kernel {
        self.analysis().kernel
    }

    fn builder<'a>(&'a mut self) -> &'a mut Builder
    where
        'k: 'a,
    {
        &mut self.analysis().builder
    }

    /// The statements that `build` adds.
    fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Block {
        let (outer, span, named) =
            (std::mem::take(&mut self.builder().body), self.builder().span, self.names().named.len());
        build(self);
        self.names().named.truncate(named);
        self.builder().span = span;
        std::mem::replace(&mut self.builder().body, outer)
    }

    fn branch(&mut self, test: ExprId, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        let (then, otherwise) = (self.nested(then), self.nested(otherwise));
        if !then.is_empty() || !otherwise.is_empty() {
            self.builder().push(StmtKind::If(test, then, otherwise));
        }
    }

    /// Gets ready for the operands of a statement.
    fn begin(&mut self, stmt: &Stmt) {
        let kernel = self.kernel();
        self.builder().span = stmt.span;
        self.names().may_hoist = !kernel.stmt_operands(stmt).iter().any(|&operand| kernel.has_effects(operand));
    }

    fn stmt(&mut self, stmt: &Stmt) {
        self.begin(stmt);
        if self.replace_stmt(stmt) {
            return;
        }
        let kind = match &stmt.kind {
            StmtKind::Declare(buffer) => {
                self.pin_view(*buffer);
                stmt.kind.clone()
            }
            StmtKind::Let(symbol, value) => StmtKind::Let(*symbol, self.expr(*value)),
            StmtKind::Assign(symbol, value) => StmtKind::Assign(*symbol, self.expr(*value)),
            StmtKind::Assume(condition) => StmtKind::Assume(self.expr(*condition)),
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
            StmtKind::Transfer(it) => {
                let (destination, source) = (self.place(it.destination), self.place(it.source));
                let [take, zero_unless] =
                    [it.take, it.zero_unless].map(|operand| operand.map(|operand| self.expr(operand)));
                StmtKind::Transfer(Transfer { destination, source, take, zero_unless, ..*it })
            }
            &StmtKind::Tile(mut tile) => {
                // Its operands are evaluated after its opening barrier, so nothing can move before it.
                self.names().may_hoist = false;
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
        self.builder().body.push(Stmt { kind, span: stmt.span });
    }

    /// Names the operands of a view that a later guard could not repeat and get the same value.
    fn pin_view(&mut self, id: BufferId) {
        let mut buffer = self.builder()[id].clone();
        if let Storage::View { .. } = buffer.storage {
            let name = format!("{}_shape", buffer.name);
            for operand in buffer.operands_mut() {
                let kernel = self.kernel();
                let can_change = kernel
                    .any_expr(*operand, &mut |node| matches!(node, Expr::Name(symbol) if kernel[*symbol].mutable));
                *operand = match can_change {
                    true => self.rewrite_and_name(*operand, &name, &mut Scope::Statement),
                    false => self.repeatable(*operand, &name, &mut Scope::Statement),
                };
            }
            self.builder().buffers[id] = buffer;
        }
    }

    /// Adds statements that have the effects of `expr`.
    fn perform(&mut self, expr: ExprId) {
        match self.builder()[expr].clone() {
            _ if !self.builder().has_effects(expr) => {}
            Expr::Apply(Op::Cond, arms) => {
                self.branch(arms[0], |this| this.perform(arms[1]), |this| this.perform(arms[2]))
            }
            Expr::Let { symbol, value, body } => {
                self.builder().push(StmtKind::Let(symbol, value));
                self.perform(body);
            }
            call @ (Expr::Access(Access::Atomic(_), ..)
            | Expr::Apply(Op::Trap | Op::Shuffle | Op::Ballot | Op::Mma, _)) => {
                let call = self.builder().expr(call);
                self.builder().push(StmtKind::Eval(call));
            }
            Expr::Apply(op, operands) if op.is_lanewise() && !op.is_lazy() || op == Op::Vector => {
                operands.into_iter().for_each(|operand| self.perform(operand))
            }
            _ => _ = self.builder().bind("unused", expr),
        }
    }

    /// Rewrites an expression that may be skipped or repeated, so that nothing of it can move before the statement.
    fn in_place(&mut self, expr: ExprId) -> ExprId {
        let may_hoist = std::mem::replace(&mut self.names().may_hoist, false);
        let rewritten = self.expr(expr);
        self.names().may_hoist = may_hoist;
        rewritten
    }

    /// Rewrites an expression of the kernel. One in which nothing is replaced comes back as it is.
    fn expr(&mut self, expr: ExprId) -> ExprId {
        let kernel = self.kernel();
        if let Some(replacement) = self.replace_expr(expr) {
            return self.standing_for(expr, replacement);
        }
        let node = match &kernel[expr] {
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
        let rewritten = self.builder().exprs.push(node, kernel.exprs.span(expr));
        self.standing_for(expr, rewritten)
    }

    fn standing_for(&mut self, original: ExprId, rewritten: ExprId) -> ExprId {
        let term = self.analysis().term(original);
        self.analysis().set_term(rewritten, term);
        rewritten
    }

    /// Rewrites the subscripts of a place that needs no guard itself.
    fn place(&mut self, id: PlaceId) -> PlaceId {
        let mut place = self.kernel()[id].clone();
        place.all_subscripts_mut().for_each(|subscript| subscript.start = self.expr(subscript.start));
        let kernel = self.kernel();
        if place == kernel[id] { id } else { self.builder().places.push(place, kernel.places.span(id)) }
    }

    /// A place whose subscripts guards can repeat.
    fn repeatable_place(&mut self, id: PlaceId, scope: &mut Scope) -> Place {
        let mut place = self.kernel()[id].clone();
        place
            .all_subscripts_mut()
            .for_each(|subscript| subscript.start = self.repeatable(subscript.start, "at", scope));
        place
    }

    /// An expression with the value of `expr`, which is short and can be evaluated any number of times.
    fn repeatable(&mut self, expr: ExprId, name: &str, scope: &mut Scope) -> ExprId {
        let mut nodes = 0;
        let analysis = &*self.analysis();
        let needs_name = analysis.kernel.any_expr(expr, &mut |node| {
            nodes += 1;
            match node {
                Expr::Access(..) | Expr::Let { .. } | Expr::Apply(Op::Trap, _) => true,
                node => node.is_collective() || analysis.is_opaque(node) || nodes > MAX_REPEATED_NODES,
            }
        });
        if needs_name { self.rewrite_and_name(expr, name, scope) } else { expr }
    }

    fn rewrite_and_name(&mut self, expr: ExprId, name: &str, scope: &mut Scope) -> ExprId {
        let (ty, term) = (self.kernel().type_of(expr), self.analysis().term(expr));
        let is_reusable = ty == Type::INT
            && !self.kernel().any_expr(expr, &mut |node| {
                matches!(node, Expr::Access(..) | Expr::Apply(Op::Trap, _)) || node.is_collective()
            });
        if let Some(&(_, known)) =
            self.names().named.iter().rev().take(MAX_REUSED_NAMES).find(|known| is_reusable && known.0 == term)
        {
            return known;
        }
        let (value, statements) = (self.expr(expr), self.builder().body.len());
        let named = self.name(value, ty.kind, name, scope);
        if is_reusable && self.builder().body.len() > statements {
            self.names().named.push((term, named));
        }
        self.standing_for(expr, named)
    }

    fn name(&mut self, value: ExprId, kind: Kind, name: &str, scope: &mut Scope) -> ExprId {
        // Without its type, a float made of literals would become an f32.
        let annotation = if let Kind::Float(scalar) = kind { Some(Annotation::Scalar(scalar)) } else { None };
        let symbol = self.builder().symbol(name, false, annotation);
        match scope {
            Scope::Expression(lets) if !self.names().may_hoist => lets.push((symbol, value)),
            _ => self.builder().push(StmtKind::Let(symbol, value)),
        }
        self.builder().expr(Expr::Name(symbol))
    }
}

/// A literal with these bits.
pub(crate) fn constant(b: &mut Builder, bits: i64, scalar: Scalar) -> ExprId {
    match Number::decode(bits, scalar) {
        Number::Int(value) => b.int(value),
        Number::Float(value) if value.is_nan() => {
            let bits = b.int(bits);
            b.apply(Op::Bitcast(Scalar::raw(scalar.bits()), scalar), &[bits])
        }
        Number::Float(value) => b.expr(Expr::Float(value)),
    }
}
