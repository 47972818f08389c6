//! Statements and control flow.

use tileguard_ir::*;

use super::Emitter;
use super::address::Home;
use super::values::Value;
use super::writer::Operand::Imm;
use super::writer::{Class, Operand};

/// A loop with constant bounds is unrolled up to so many nodes, or further where that keeps an array in registers.
const UNROLLED_NODES: u64 = 1500;
const UNROLLED_NODES_FOR_REGISTERS: u64 = 60_000;

impl Emitter<'_, '_> {
    pub(super) fn block(&mut self, block: &Block) -> Result<()> {
        deep(|| block.iter().try_for_each(|stmt| self.stmt(stmt)))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<()> {
        let kernel = self.kernel;
        match &stmt.kind {
            StmtKind::Comment { .. } | StmtKind::BlankLine => {}
            StmtKind::Declare(buffer) => match kernel[*buffer].storage {
                Storage::View { .. } => self.place_buffer(*buffer, Home::Memory(Imm(0)))?,
                Storage::Own(_) => self.clear_registers(*buffer),
            },
            StmtKind::Let(symbol, value) => {
                let mut first = self.expr(*value)?;
                if kernel[*symbol].mutable {
                    let class = self.class_of_var(*symbol, *value);
                    let registers = Value::Lanes((0..first.len()).map(|_| self.w.register(class)).collect());
                    self.assign(&registers, &first);
                    first = registers;
                }
                self.symbols[symbol.index()] = Some(first);
            }
            StmtKind::Assign(symbol, value) => {
                let (value, target) = (self.expr(*value)?, self.symbols[symbol.index()].clone());
                self.assign(&target.expect("a name is declared before its use"), &value);
            }
            StmtKind::Store(place, value) => self.store(*place, *value)?,
            StmtKind::Check(_) => return Err(Error::invalid(stmt.span, "a model cannot be emitted")),
            StmtKind::Assume(condition) if !kernel.has_effects(*condition) => {}
            StmtKind::Eval(value) | StmtKind::Assume(value) => _ = self.expr(*value)?,
            StmtKind::If(condition, then, otherwise) => {
                let (splits_warp, condition) = (self.splits_warp(stmt), self.scalar(*condition)?);
                self.branch(condition, splits_warp, !otherwise.is_empty(), |this, arm| {
                    this.block([then, otherwise][arm])
                })?;
            }
            StmtKind::While(condition, body) => {
                self.repeat(stmt, |this| this.scalar(*condition), |this| this.block(body))?
            }
            StmtKind::For(counter, body) => self.count(stmt, counter, body)?,
            StmtKind::Return => self.w.line("ret"),
            StmtKind::Wgmma(wgmma) => self.wgmma(wgmma)?,
            StmtKind::WgmmaWait(pending) if self.has_wgmma => {
                self.w.line(format_args!("wgmma.wait_group.sync.aligned {}", pending.min(&7)))
            }
            StmtKind::WgmmaWait(_) => {}
            StmtKind::Barrier => {
                if self.has_wgmma {
                    // The matrix units read shared memory by a path that a barrier alone does not order.
                    self.w.line("fence.proxy.async.shared::cta");
                }
                // The aligned form is faster, and needs every thread of a warp to be there.
                self.w.line(if self.uniformity.barriers_are_uniform() { "bar.sync 0" } else { "barrier.sync 0" });
            }
            StmtKind::Transfer(transfer) => self.transfer(transfer)?,
            StmtKind::Commit => self.w.line("cp.async.commit_group"),
            StmtKind::Wait(groups) => self.w.line(format_args!("cp.async.wait_group {}", groups.min(&63))),
            StmtKind::Tile(_) => {
                return Err(Error::Internal { span: stmt.span, message: "a tile operation was not lowered".into() });
            }
        }
        Ok(())
    }

    /// The register that holds every value that a `var` is given.
    fn class_of_var(&mut self, var: SymbolId, first: ExprId) -> Class {
        let mut values = vec![first];
        if self.kernel.symbol_type(var).kind == Kind::Int {
            values.extend(self.assignments.get(&var).into_iter().flatten());
        }
        values.into_iter().map(|value| self.class_of(value)).max().unwrap_or(Class::B64)
    }

    /// Whether only some lanes may reach a warp operation inside `stmt`.
    fn splits_warp(&self, stmt: &Stmt) -> bool {
        self.kernel.stmt_operands(stmt).iter().any(|&operand| self.uniformity.varies(operand))
            && self.kernel.any_expr_in(std::slice::from_ref(stmt), &mut Expr::is_collective)
    }

    /// Calls `arm` with 0 for the true case and 1 for the false one. If the warp splits, each gets its own mask.
    pub(super) fn branch(
        &mut self,
        condition: Operand,
        splits_warp: bool,
        has_else: bool,
        mut arm: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        if let Imm(value) = condition {
            return arm(self, usize::from(value == 0));
        }
        let (outer, otherwise) = (self.mask, self.w.label());
        let masks = match splits_warp {
            true => [condition, self.not(condition)].map(|vote| self.ballot(vote)),
            false => [outer; 2],
        };
        self.w.jump_if(condition, false, otherwise);
        self.mask = masks[0];
        arm(self, 0)?;
        let mut end = otherwise;
        if has_else {
            end = self.w.label();
            self.w.jump(end);
            self.w.place(otherwise);
            self.mask = masks[1];
            arm(self, 1)?;
        }
        self.w.place(end);
        self.mask = outer;
        Ok(())
    }

    fn repeat(
        &mut self,
        stmt: &Stmt,
        goes_on: impl FnOnce(&mut Self) -> Result<Operand>,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (outer, top, end, splits_warp) = (self.mask, self.w.label(), self.w.label(), self.splits_warp(stmt));
        if splits_warp {
            self.mask = self.w.copied(Class::B32, outer);
        }
        self.w.place(top);
        let goes_on = goes_on(self)?;
        if splits_warp {
            let staying = self.ballot(goes_on);
            self.w.copy(self.mask, staying);
        }
        self.w.jump_if(goes_on, false, end);
        body(self)?;
        self.w.jump(top);
        self.w.place(end);
        self.mask = outer;
        Ok(())
    }

    fn count(&mut self, stmt: &Stmt, counter: &Counter, body: &Block) -> Result<()> {
        let (start, end) = (self.scalar(counter.start)?, self.scalar(counter.end)?);
        let step = counter.step.map_or(Ok(Imm(1)), |step| self.scalar(step))?;
        if let (Imm(start), Imm(end), Imm(step @ 1..)) = (start, end, step)
            && self.is_worth_unrolling(counter.symbol, trips(start, end, step), body)
        {
            return (start..end).step_by(step as usize).try_for_each(|value| {
                self.symbols[counter.symbol.index()] = Some(Value::one(Imm(value)));
                self.block(body)
            });
        }
        let class = start.class().max(end.class()).max(step.class());
        let [start, end, step] = [start, end, step].map(|bound| self.resize(bound, class));
        let (current, steps) = (self.w.copied(class, start), self.compare(Compare::Gt, step, Imm(0)));
        self.symbols[counter.symbol.index()] = Some(Value::one(current));
        let largest =
            self.analysis.range(counter.end).hi - 1 + counter.step.map_or(1, |step| self.analysis.range(step).hi);
        let can_wrap = largest >> (class.bits() - 1) > 0;
        let goes_on = |this: &mut Self| {
            let is_inside = this.compare(Compare::Lt, current, end);
            Ok(this.logic(Binary::BitAnd, is_inside, steps))
        };
        self.repeat(stmt, goes_on, |this| {
            if let (Imm(_), Imm(_)) = (start, end) {
                // It was too large to unroll here, and ptxas would run out of registers doing so.
                this.w.line(".pragma \"nounroll\"");
            }
            this.block(body)?;
            let mut stride = step;
            if can_wrap {
                // Stopping at the end, since a whole step could go past the largest integer.
                let left = this.int(Binary::Sub, end, current, class);
                stride = this.w.op(class, format_args!("min.u{}", class.bits()), &[left, step]);
            }
            let next = this.int(Binary::Add, current, stride, class);
            this.w.copy(current, next);
            Ok(())
        })
    }

    fn is_worth_unrolling(&mut self, counter: SymbolId, trips: u64, body: &Block) -> bool {
        let (kernel, counter) = (self.kernel, self.analysis.symbol_term(counter));
        let mut is_in_registers = |place: PlaceId| {
            let root = kernel.root(kernel[place].buffer);
            let uses_counter = |index| {
                let index = self.analysis.term(index);
                self.analysis.prover.terms.subterms(&[index], 64).contains(&counter)
            };
            kernel.space(root) == Space::Local
                && !self.in_memory.contains(&root)
                && kernel[place].operands().any(uses_counter)
        };
        let indexes_registers = any_stmt(body, &mut |stmt| stmt.places().into_iter().any(&mut is_in_registers))
            || kernel
                .any_expr_in(body, &mut |node| matches!(node, Expr::Access(_, place, _) if is_in_registers(*place)));
        trips.saturating_mul(self.nodes(body))
            <= if indexes_registers { UNROLLED_NODES_FOR_REGISTERS } else { UNROLLED_NODES }
    }

    /// About how large a block is once its loops are unrolled.
    fn nodes(&mut self, block: &Block) -> u64 {
        block.iter().fold(1u64, |total, stmt| {
            let mut own = 1;
            for operand in self.kernel.stmt_operands(stmt) {
                self.kernel.any_expr(operand, &mut |_| {
                    own += 1;
                    false
                });
            }
            let repeats = match stmt.kind {
                StmtKind::For(Counter { start, end, step, .. }, _) => {
                    let (start, end, step) = (
                        self.analysis.range(start).lo,
                        self.analysis.range(end).hi,
                        step.map_or(1, |step| self.analysis.range(step).lo),
                    );
                    // A longer one stays a loop.
                    Some(trips(start as i64, end as i64, step.max(1) as i64)).filter(|&trips| trips <= 512).unwrap_or(1)
                }
                _ => 1,
            };
            let inner = deep(|| stmt.blocks().fold(0u64, |sum, inner| sum.saturating_add(self.nodes(inner))));
            total.saturating_add(own).saturating_add(inner.saturating_mul(repeats))
        })
    }
}

fn trips(start: i64, end: i64, step: i64) -> u64 {
    if start < end { end.abs_diff(start).div_ceil(step as u64) } else { 0 }
}
