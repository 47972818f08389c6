//! Flattens a kernel into code for a stack machine, so that a thread can stop at a barrier and go on later.

use super::Reading;
use crate::*;

/// Operands are on the stack, lane by lane, the last on top.
pub(super) enum Instr<'a> {
    Push(i64),
    Get {
        slot: usize,
        lanes: usize,
    },
    Set {
        slot: usize,
        lanes: usize,
    },
    Builtin(Builtin, Axis),
    Opaque(Opaque),
    /// Repeats the top value until it has so many lanes.
    Broadcast(usize),
    Drop(usize),
    /// An integer operator on two scalars, which is most of what runs.
    Int(Binary),
    Apply(ExprId, Op, &'a [ExprId]),
    Access(ExprId, Access, PlaceId),
    /// Comes before an operator whose result may be an absent index.
    PassAbsence(ExprId, Op, &'a [ExprId]),
    /// Ends an arm of such a lazy operator.
    PassAbsenceOfArm(ExprId, Option<ExprId>),
    Jump(usize),
    JumpUnless(usize),
    /// A loop's counter, end and step are in three slots from `slot`. Pushes whether a first round runs.
    EnterLoop {
        slot: usize,
    },
    /// Advances the counter, and jumps to `top` if another round runs.
    Repeat {
        slot: usize,
        top: usize,
    },
    /// The warp runs this together. `None` only brings its lanes into step.
    Collective(Option<ExprId>),
    Barrier(Span),
    /// Four warps run this `wgmma` or `wgmma.wait` together.
    Warpgroup(&'a Stmt),
    /// Pushes whether this is the block's first thread.
    IsFirstThread,
    /// The code of the operator, if there is one, starts two instructions on.
    Tile(&'a Tile),
    Stmt(&'a Stmt),
    /// Ends the thread, or one call of an operator.
    Return,
}

pub(super) struct Program<'a> {
    kernel: &'a Kernel,
    pub code: Vec<Instr<'a>>,
    /// The first slot of each symbol. The scalar parameters have the first slots of all.
    pub slots: Vec<usize>,
    pub slot_count: usize,
    next_slot: usize,
    /// `None` under the raw reading, which stops before any value is absent.
    pub flow: Option<IndexFlow>,
}

impl<'a> Program<'a> {
    pub fn new(kernel: &'a Kernel, reading: Reading) -> Self {
        let flow = (reading != Reading::Raw).then(|| IndexFlow::of(kernel, |_| true));
        let slots = vec![0; kernel.symbols.len()];
        let mut program = Self { kernel, code: Vec::new(), slots, slot_count: 0, next_slot: 0, flow };
        for (symbol, _) in kernel.header().scalar_params() {
            program.allocate(symbol, 1);
        }
        program.block(kernel.body());
        program.code.push(Instr::Return);
        program
    }

    pub fn carries(&self, expr: ExprId) -> bool {
        self.flow.as_ref().is_some_and(|flow| flow.carries(expr))
    }

    fn allocate(&mut self, symbol: SymbolId, lanes: usize) -> usize {
        self.slots[symbol.index()] = self.next_slot;
        self.next_slot += lanes;
        self.slot_count = self.slot_count.max(self.next_slot);
        self.slots[symbol.index()]
    }

    /// Adds a jump whose target [`Self::land`] fills in.
    fn jump(&mut self, jump: fn(usize) -> Instr<'a>) -> usize {
        self.code.push(jump(0));
        self.code.len() - 1
    }

    fn land(&mut self, jump: usize) {
        let here = self.code.len();
        if let Instr::Jump(target) | Instr::JumpUnless(target) = &mut self.code[jump] {
            *target = here;
        }
    }

    /// Chooses by the top of the stack.
    fn branch(&mut self, then: impl FnOnce(&mut Self), otherwise: impl FnOnce(&mut Self)) {
        let to_otherwise = self.jump(Instr::JumpUnless);
        then(self);
        let to_end = self.jump(Instr::Jump);
        self.land(to_otherwise);
        otherwise(self);
        self.land(to_end);
    }

    fn widened(&mut self, expr: ExprId, lanes: u32) {
        self.expr(expr);
        if self.kernel.type_of(expr).lanes < lanes {
            self.code.push(Instr::Broadcast(lanes as usize));
        }
    }

    fn exprs(&mut self, exprs: impl IntoIterator<Item = ExprId>) {
        exprs.into_iter().for_each(|expr| self.expr(expr));
    }

    fn or_else(&mut self, expr: Option<ExprId>, default: i64) {
        match expr {
            Some(expr) => self.expr(expr),
            None => self.code.push(Instr::Push(default)),
        }
    }

    fn bind(&mut self, symbol: SymbolId, value: ExprId) {
        let lanes = self.kernel.type_of(value).lanes as usize;
        self.expr(value);
        let slot = self.allocate(symbol, lanes);
        self.code.push(Instr::Set { slot, lanes });
    }

    fn expr(&mut self, expr: ExprId) {
        let (kernel, ty) = (self.kernel, self.kernel.type_of(expr));
        if let Some(value) = kernel.literal(expr) {
            return self.code.push(Instr::Push(value));
        }
        deep(|| match &kernel[expr] {
            Expr::Name(symbol) => {
                self.code.push(Instr::Get { slot: self.slots[symbol.index()], lanes: ty.lanes as usize })
            }
            Expr::Builtin(builtin, axis) => self.code.push(Instr::Builtin(*builtin, *axis)),
            Expr::Opaque(opaque) => self.code.push(Instr::Opaque(*opaque)),
            Expr::Apply(op, operands) => self.apply(expr, *op, operands),
            Expr::Access(access, place, values) => {
                self.exprs(kernel[*place].operands());
                values.iter().for_each(|&value| self.widened(value, ty.lanes));
                self.code.push(Instr::Access(expr, *access, *place));
            }
            Expr::Let { symbol, value, body } => {
                self.bind(*symbol, *value);
                self.expr(*body);
            }
            Expr::Int(_) | Expr::Float(_) | Expr::Bool(_) => unreachable!("a literal has a value"),
        });
    }

    fn apply(&mut self, expr: ExprId, op: Op, operands: &'a [ExprId]) {
        let ty = self.kernel.type_of(expr);
        if op.is_lazy() {
            let (then, otherwise) = match op {
                Op::And => (Some(operands[1]), None),
                Op::Or => (None, Some(operands[1])),
                _ => (Some(operands[1]), Some(operands[2])),
            };
            let arm = |arm: Option<ExprId>, default| {
                move |this: &mut Self| {
                    match arm {
                        Some(arm) => this.widened(arm, ty.lanes),
                        None => this.code.push(Instr::Push(default)),
                    }
                    this.code.extend(this.carries(expr).then_some(Instr::PassAbsenceOfArm(expr, arm)));
                }
            };
            self.expr(operands[0]);
            return self.branch(arm(then, 1), arm(otherwise, 0));
        }
        match op {
            Op::Exact => self.exprs(self.kernel.ring_leaves(operands[0])),
            Op::Mma => operands.iter().zip([8, 4, 4]).for_each(|(&it, lanes)| self.widened(it, lanes)),
            Op::Binary(_) | Op::Compare(_) | Op::Select => operands.iter().for_each(|&it| self.widened(it, ty.lanes)),
            _ => self.exprs(operands.iter().copied()),
        }
        if self.carries(expr) && !op.is_collective() {
            self.code.push(Instr::PassAbsence(expr, op, operands));
        }
        self.code.push(match op {
            Op::Binary(op) if ty == Type::INT => Instr::Int(op),
            _ if op.is_collective() => Instr::Collective(Some(expr)),
            _ => Instr::Apply(expr, op, operands),
        });
    }

    fn block(&mut self, block: &'a Block) {
        let outer = self.next_slot;
        deep(|| block.iter().for_each(|stmt| self.stmt(stmt)));
        self.next_slot = outer;
    }

    /// A loop's body. Lanes that skip a warp operation in one round must not run ahead into the next.
    fn round(&mut self, stmt: &Stmt, body: &'a Block) {
        self.block(body);
        if self.kernel.any_expr_in(std::slice::from_ref(stmt), &mut Expr::is_collective) {
            self.code.push(Instr::Collective(None));
        }
    }

    fn stmt(&mut self, stmt: &'a Stmt) {
        let kernel = self.kernel;
        let indices = stmt.places().into_iter().flat_map(|place| kernel[place].operands());
        match &stmt.kind {
            StmtKind::Comment { .. } | StmtKind::BlankLine => {}
            StmtKind::Let(symbol, value) => self.bind(*symbol, *value),
            StmtKind::Assign(symbol, value) => {
                let lanes = kernel.symbol_type(*symbol).lanes;
                self.widened(*value, lanes);
                self.code.push(Instr::Set { slot: self.slots[symbol.index()], lanes: lanes as usize });
            }
            StmtKind::Eval(call) => {
                self.expr(*call);
                self.code.push(Instr::Drop(kernel.type_of(*call).lanes as usize));
            }
            StmtKind::If(condition, then, otherwise) => {
                self.expr(*condition);
                self.branch(|this| this.block(then), |this| this.block(otherwise));
            }
            StmtKind::While(condition, body) => {
                let top = self.code.len();
                self.expr(*condition);
                let to_end = self.jump(Instr::JumpUnless);
                self.round(stmt, body);
                self.code.push(Instr::Jump(top));
                self.land(to_end);
            }
            StmtKind::For(counter, body) => {
                self.exprs([counter.start, counter.end]);
                self.or_else(counter.step, 1);
                let slot = self.allocate(counter.symbol, 3);
                self.code.extend([Instr::Set { slot, lanes: 3 }, Instr::EnterLoop { slot }]);
                let to_end = self.jump(Instr::JumpUnless);
                self.round(stmt, body);
                self.code.push(Instr::Repeat { slot, top: to_end + 1 });
                self.land(to_end);
            }
            StmtKind::Wgmma(_) | StmtKind::WgmmaWait(_) => {
                self.exprs(indices);
                self.code.push(Instr::Warpgroup(stmt));
            }
            StmtKind::Return => self.code.push(Instr::Return),
            StmtKind::Barrier => self.code.push(Instr::Barrier(stmt.span)),
            StmtKind::Store(place, value) => {
                self.exprs(indices);
                self.widened(*value, kernel[*place].lanes());
                self.code.push(Instr::Stmt(stmt));
            }
            StmtKind::Transfer(transfer) => {
                self.exprs(indices);
                self.or_else(transfer.take, kernel[transfer.source].lanes().into());
                self.or_else(transfer.zero_unless, 1);
                self.code.push(Instr::Stmt(stmt));
            }
            StmtKind::Tile(tile) => {
                self.code.extend([Instr::Barrier(stmt.span), Instr::IsFirstThread]);
                let others = self.jump(Instr::JumpUnless);
                self.exprs(indices);
                self.code.push(Instr::Tile(tile));
                let past_operator = self.jump(Instr::Jump);
                if let Some(Operator { left, right, body }) = tile.operator() {
                    self.allocate(left, 1);
                    self.allocate(right, 1);
                    self.expr(body);
                    self.code.push(Instr::Return);
                }
                self.land(past_operator);
                self.land(others);
                self.code.push(Instr::Barrier(stmt.span));
            }
            StmtKind::Declare(_) | StmtKind::Assume(_) | StmtKind::Commit | StmtKind::Wait(_) | StmtKind::Check(_) => {
                self.exprs(kernel.stmt_operands(stmt));
                self.code.push(Instr::Stmt(stmt));
            }
        }
    }
}
