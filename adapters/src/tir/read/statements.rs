//! Reads statements: loops, branches, variables and facts.

use rustc_hash::FxHashSet;

use super::reader::Reader;
use super::reading::VectorLoop;
use crate::host::{Interval, Value};
use crate::ir::{Compare, deep, limits};
use crate::tir::dtype::DType;
use crate::tir::function::Stage;
use crate::tir::tree::{Block, Buffer, BufferNode, Callee, Expr, ExprKind, LoopKind, Stmt, StmtKind};

/// The most that a launch can have on an axis.
fn most_ids(tag: &str) -> i64 {
    let axis = |name| ["x", "y", "z"].iter().position(|&axis| axis == name);
    match tag.split_once('.') {
        Some(("threadIdx", name)) if let Some(axis) = axis(name) => limits::BLOCK[axis] as i64,
        Some(("blockIdx", name)) if let Some(axis) = axis(name) => limits::GRID[axis],
        _ => i32::MAX.into(),
    }
}

impl Reader {
    pub fn statement(&mut self, node: &Stmt) {
        use StmtKind::*;
        if let (Store | Evaluate | Bind(_) | For { .. }, Some((_, place))) = (&node.kind, &node.span) {
            self.place = place.clone();
        }
        self.memory.private_loads.clear();
        let exprs = &node.exprs;
        match &node.kind {
            Sequence | Attribute => self.children(node),
            Store => self.store(&exprs[0], &exprs[1]),
            Evaluate if exprs[0].calls("tirx.call_extern") => self.extern_call(&exprs[0]),
            // An assertion is no fact, as a device may leave it out.
            Evaluate | Assert => _ = self.term(&exprs[0]),
            Bind(var) => {
                self.note_shared_part(var, &exprs[0]);
                self.bind(var, &exprs[0]);
            }
            If => {
                let holds = self.value(&exprs[0]);
                self.p().open_if(holds);
                self.scoped(|this| deep(|| this.statement(&node.children[0])));
                self.p().open_else();
                self.close_after(|this| node.children[1..].iter().for_each(|arm| deep(|| this.statement(arm))));
            }
            While => {
                self.p().open_repeat();
                self.close_after(|this| {
                    let holds = this.value(&exprs[0]);
                    this.p().assume(holds);
                    this.children(node);
                });
            }
            For { var, kind } => self.for_loop(node, var, *kind),
            Launch { var, tag } => self.launch(node, var, tag),
            Assume(fact) => {
                // It generates no code, so its loads are no accesses.
                let never = self.p().truth(false);
                self.conditions.push(never);
                let fact = self.assumption(fact);
                self.conditions.pop();
                self.p().assume(fact);
                self.children(node);
            }
            Realize(vars) => {
                vars.iter().zip(&exprs[1..]).for_each(|(var, value)| _ = self.bind(var, value));
                if exprs[0].as_int() == Some(1) {
                    return self.children(node);
                }
                let holds = self.value(&exprs[0]);
                self.p().open_if(holds);
                self.close_after(|this| this.children(node));
            }
            Block(block) => self.reading(
                |purpose| purpose.is_in_decoupled_cast |= block.name == "decoupled_cast",
                |this| this.block(node, block),
            ),
            Allocate(buffer) => self.allocate(buffer),
            Declare => {}
            Kernel(passed) => {
                self.passed = Some(FxHashSet::from_iter(passed.iter().cloned()));
                // What one kernel assumes, or that it returns, says nothing of the next.
                self.p().open_maybe();
                self.close_after(|this| this.children(node));
                self.passed = None;
            }
        }
    }

    fn children(&mut self, node: &Stmt) {
        node.children.iter().for_each(|child| deep(|| self.statement(child)));
    }

    /// Runs `read` in the scope that has just been opened, and closes that.
    fn close_after(&mut self, read: impl FnOnce(&mut Self)) {
        self.scoped(read);
        self.p().close();
    }

    fn for_loop(&mut self, node: &Stmt, var: &Expr, kind: LoopKind) {
        let bounds = &node.exprs;
        self.found.hiding.bind(var, bounds);
        let (start, count) = (self.value(&bounds[0]), self.extent(&bounds[1]));
        let step = match bounds.get(2) {
            Some(step) => self.value(step),
            None => self.p().int(1),
        };
        self.loops.iter().for_each(|&outer| _ = self.found.loops[outer].locals.insert(var.clone()));
        if let (LoopKind::Vectorized, [first, extent]) = (kind, &bounds[..])
            && let (Some(0), Some(Ok(lanes @ 2..))) = (first.as_int(), extent.as_int().map(u32::try_from))
        {
            return self.vector_loop(node, var, count, lanes);
        }
        // The generated loop evaluates its end and its step again in each round.
        let counter = if bounds.iter().all(|bound| self.is_kept_by(bound, &node.children[0])) {
            let end = self.p().add(start, count);
            self.p().open_for(start, end, step)
        } else {
            let (zero, one, end) = (self.p().int(0), self.p().int(1), self.unknown(Interval::I64, 1));
            self.p().open_for(zero, end, one);
            self.unknown(var.dtype.range().unwrap_or(Interval::I64), 1)
        };
        self.close_after(|this| {
            this.set(var, Some(counter));
            this.children(node);
        });
    }

    fn vector_loop(&mut self, node: &Stmt, var: &Expr, extent: Value, count: u32) {
        let (lane, inlined) = (self.p().open_lanes(extent), self.inlined.clone());
        let (locals, has_effect, names_a_load) = Default::default();
        let statement = node.clone();
        self.loops.push(self.found.loops.len());
        self.found.loops.push(VectorLoop {
            statement,
            var: var.clone(),
            count,
            lane,
            locals,
            has_effect,
            names_a_load,
        });
        self.close_after(|this| {
            this.set(var, Some(lane));
            this.children(node);
        });
        self.loops.pop();
        self.inlined = inlined;
    }

    /// Whether running `body` leaves `bound` as it is.
    fn is_kept_by(&self, bound: &Expr, body: &Stmt) -> bool {
        !bound.any(&mut |node| match &node.kind {
            ExprKind::Load { buffer, .. } if self.memory.variables.contains_key(&buffer.data) => {
                let mut is_stored = false;
                body.visit(&mut |inner| {
                    let element = inner.exprs.first().filter(|_| matches!(inner.kind, StmtKind::Store));
                    is_stored |= element.and_then(Expr::as_load).is_some_and(|(to, ..)| to.data == buffer.data);
                });
                is_stored
            }
            ExprKind::Load { buffer, .. } => !self.memory.is_constant(&buffer.data),
            ExprKind::Call(Callee { has_effect, .. }) => *has_effect,
            _ => false,
        })
    }

    fn launch(&mut self, node: &Stmt, var: &Expr, tag: &str) {
        let count = self.reading(|purpose| purpose.is_in_launch = true, |this| this.value(&node.exprs[0]));
        self.found.hiding.bind(var, &node.exprs);
        let p = self.p();
        let id = p.choice(tag, Interval::new(0, p.range(count).hi.clamp(1, most_ids(tag).into()) - 1));
        p.note_position(id, count);
        let limits = [p.compare(Compare::Lt, id, count), p.compare_int(Compare::Le, count, most_ids(tag))];
        let is_launched = p.all(limits);
        p.open_if(is_launched);
        self.close_after(|this| {
            this.set(var, Some(id));
            this.children(node);
        });
    }

    fn block(&mut self, node: &Stmt, block: &Block) {
        block.allocated.iter().for_each(|buffer| self.allocate(buffer));
        let matched = block.matched.iter().map(|buffer| (format!("match_buffer {}", buffer.name).into(), None));
        self.found.unanalyzed.extend(matched);
        self.memory.fills.extend(block.fills.iter().cloned());
        if block.may_alias {
            self.memory.give_up_on_parameters();
        }
        if let Some(initializer) = node.children.get(1) {
            self.p().open_maybe();
            self.close_after(|this| deep(|| this.statement(initializer)));
        }
        deep(|| self.statement(&node.children[0]));
    }

    fn allocate(&mut self, buffer: &Buffer) {
        let (data, unfollowed) = (&buffer.data, &self.memory.unfollowed);
        let is_followed = &*buffer.scope == "local.var" && !unfollowed.variables && !unfollowed.data.contains(data);
        if let Some(width) = buffer.dtype.width().filter(|_| is_followed && buffer.dtype.lanes == 1) {
            let first = self.unknown(width.range(), 1);
            let variable = self.p().variable(width.bits + u32::from(buffer.dtype.is_unsigned()), first, &[]);
            self.memory.variables.insert(data.clone(), variable);
        }
        self.memory.roots.insert(data.clone(), buffer.clone());
    }

    /// TileLang merges the shared buffers into one allocation of bytes, and binds the data of each to a place in that.
    /// The storage of such a pointer is the rest of the allocation.
    fn note_shared_part(&mut self, data: &Expr, value: &Expr) -> Option<()> {
        (self.stage == Stage::Device && value.calls("tirx.handle_add_byte_offset")).then_some(())?;
        let (whole, start) = (self.memory.roots.get(&value.operands[0])?, value.operands[1].as_int()?);
        let [size] = &whole.shape[..] else { return None };
        let bytes = size.as_int()?.checked_mul((whole.element_bits() / 8).into())? - start;
        let rest = whole.as_list(DType::unsigned(8), Expr::constant(DType::I64, bytes));
        let part = BufferNode { name: data.name().into(), data: data.clone(), ..(*rest).clone() };
        self.memory.roots.insert(data.clone(), part.into());
        Some(())
    }
}
