//! Which values and statements may differ between the threads of a block.

use crate::error::require;
use crate::*;

/// A load from one address counts as one value for all threads: only a race could make it differ.
pub struct Uniformity<'a> {
    kernel: &'a Kernel,
    exprs: Vec<bool>,
    symbols: Vec<bool>,
    buffers: Vec<bool>,
    /// The statements that only some threads may reach, of those that the block must run together.
    divergent: Vec<&'a Stmt>,
    /// Those of them that a thread may pass by, and then reach in a later round of a loop.
    skippable: Vec<&'a Stmt>,
    changed: bool,
}

impl<'a> Uniformity<'a> {
    pub fn of(kernel: &'a Kernel) -> Self {
        let mut this = Self {
            kernel,
            exprs: vec![false; kernel.exprs.len()],
            symbols: vec![false; kernel.symbols.len()],
            buffers: vec![false; kernel.buffers.len()],
            divergent: Vec::new(),
            skippable: Vec::new(),
            changed: true,
        };
        while std::mem::take(&mut this.changed) {
            this.divergent.clear();
            this.skippable.clear();
            this.block(kernel.body(), false, &mut false);
        }
        this
    }

    pub fn varies(&self, expr: ExprId) -> bool {
        self.exprs[expr.index()]
    }

    pub fn symbol_varies(&self, symbol: SymbolId) -> bool {
        self.symbols[symbol.index()]
    }

    /// Whether every thread reaches each barrier, or none does.
    pub fn barriers_are_uniform(&self) -> bool {
        self.divergent.is_empty()
    }

    /// Whether threads may meet at a barrier in `block` while they are in different rounds of a loop.
    pub fn may_meet_out_of_step(&self, block: &[Stmt]) -> bool {
        any_stmt(block, &mut |stmt| self.skippable.iter().any(|&it| std::ptr::eq(it, stmt)))
    }

    fn mark(&mut self, symbol: SymbolId, varies: bool) {
        self.changed |= varies && !std::mem::replace(&mut self.symbols[symbol.index()], true);
    }

    fn expr(&mut self, expr: ExprId) -> bool {
        let kernel = self.kernel;
        if let Expr::Let { symbol, value, body } = kernel[expr] {
            let varies = deep(|| self.expr(value));
            self.mark(symbol, varies);
            self.exprs[expr.index()] = deep(|| self.expr(body));
            return self.varies(expr);
        }
        let own = match kernel[expr] {
            Expr::Name(symbol) => self.symbol_varies(symbol),
            Expr::Builtin(Builtin::Thread, axis) => kernel.header().block_dim()[axis as usize] > 1,
            Expr::Access(Access::Atomic(_), ..) | Expr::Opaque(_) => true,
            Expr::Access(_, place, _) if self.buffers[kernel[place].buffer.index()] => true,
            ref node => node.is_collective(),
        };
        self.exprs[expr.index()] = deep(|| self.any(&kernel.operands(expr))) || own;
        self.varies(expr)
    }

    /// Visits every one of `exprs`.
    fn any(&mut self, exprs: &[ExprId]) -> bool {
        exprs.iter().filter(|&&expr| self.expr(expr)).count() > 0
    }

    /// `some_left` is set once a thread may have returned without the others.
    fn block(&mut self, block: &'a Block, is_divergent: bool, some_left: &mut bool) {
        for stmt in block {
            let varies = self.any(&self.kernel.stmt_operands(stmt));
            match stmt.kind {
                StmtKind::Let(symbol, _) | StmtKind::For(Counter { symbol, .. }, _) => self.mark(symbol, varies),
                StmtKind::Assign(symbol, _) => self.mark(symbol, varies || is_divergent),
                StmtKind::Declare(buffer) => {
                    self.buffers[buffer.index()] = match self.kernel[buffer].storage {
                        Storage::Own(space) => space == Space::Local,
                        Storage::View { parent, .. } => varies || self.buffers[parent.index()],
                    };
                }
                StmtKind::Return => *some_left |= is_divergent,
                StmtKind::Barrier | StmtKind::Tile(_) if is_divergent || *some_left => {
                    self.divergent.push(stmt);
                    self.skippable.extend(is_divergent.then_some(stmt));
                }
                _ => {}
            }
            let had_left = *some_left;
            for inner in stmt.blocks() {
                // One arm of an `if` does not run after the other.
                let mut left = had_left;
                deep(|| self.block(inner, is_divergent || varies, &mut left));
                // A thread that left in one round is missing from the top of the next.
                if left && !had_left && !matches!(stmt.kind, StmtKind::If(..)) {
                    deep(|| self.block(inner, is_divergent || varies, &mut left));
                }
                *some_left |= left;
            }
        }
    }
}

/// Refuses a tile operation that the threads of a block would not run as one.
pub(crate) fn check_block_operations(kernel: &Kernel) -> Result<()> {
    let mut tiles = Vec::new();
    each_stmt(kernel.body(), |stmt| tiles.extend(matches!(stmt.kind, StmtKind::Tile(_)).then_some(stmt)));
    if tiles.is_empty() || kernel.header().threads() == 1 {
        return Ok(());
    }
    let uniformity = Uniformity::of(kernel);
    let divergent = uniformity.divergent.iter().find(|stmt| matches!(stmt.kind, StmtKind::Tile(_)));
    if let Some(stmt) = divergent {
        return Err(Error::invalid(
            stmt.span,
            "the whole block must run a tile operation, and here only some threads may",
        ));
    }
    for stmt in tiles {
        let view_varies = stmt.places().iter().any(|&place| uniformity.buffers[kernel[place].buffer.index()]);
        let varies = view_varies || kernel.stmt_operands(stmt).iter().any(|&operand| uniformity.varies(operand));
        require!(!varies, stmt.span, "the operands of a tile operation must be the same in every thread");
    }
    Ok(())
}
