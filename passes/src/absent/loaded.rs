//! Which values depend on what is in memory.

use tileguard_ir::*;

pub(super) struct Loaded<'k> {
    kernel: &'k Kernel,
    /// By symbol.
    is_loaded: Vec<bool>,
    has_grown: bool,
}

impl<'k> Loaded<'k> {
    pub fn of(kernel: &'k Kernel) -> Self {
        let mut this = Self { kernel, is_loaded: vec![false; kernel.symbols.len()], has_grown: true };
        while std::mem::take(&mut this.has_grown) {
            this.block(kernel.body(), false);
            for (_, node) in kernel.exprs.iter() {
                if let Expr::Let { symbol, value, .. } = *node {
                    this.mark(symbol, this.feeds(value));
                }
            }
        }
        this
    }

    /// Whether a loaded value has a part in `expr`.
    pub fn feeds(&self, expr: ExprId) -> bool {
        self.kernel.any_expr(expr, &mut |node| match node {
            Expr::Name(symbol) => self.is_loaded[symbol.index()],
            node => matches!(node, Expr::Access(Access::Load | Access::Atomic(_), ..)),
        })
    }

    fn mark(&mut self, symbol: SymbolId, is_loaded: bool) {
        self.has_grown |= is_loaded && !std::mem::replace(&mut self.is_loaded[symbol.index()], true);
    }

    /// With `is_steered`, a loaded value decides whether the block runs.
    fn block(&mut self, block: &Block, is_steered: bool) {
        for stmt in block {
            let is_fed = self.kernel.stmt_operands(stmt).iter().any(|&operand| self.feeds(operand));
            match stmt.kind {
                StmtKind::Let(symbol, _) | StmtKind::For(Counter { symbol, .. }, _) => self.mark(symbol, is_fed),
                StmtKind::Assign(symbol, _) => self.mark(symbol, is_fed || is_steered),
                _ => {}
            }
            stmt.blocks().for_each(|inner| deep(|| self.block(inner, is_steered || is_fed)));
        }
    }
}
