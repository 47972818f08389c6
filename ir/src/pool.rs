//! The arenas of a kernel, and the questions that they can answer with no types.

use std::ops::Index;

use rustc_hash::FxHashMap;

use crate::*;

/// The arenas of one kernel.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub exprs: Arena<Expr>,
    pub places: Arena<Place>,
    pub symbols: Arena<Symbol>,
    pub buffers: Arena<Buffer>,
    /// How the text wrote each integer that is not in plain decimal, such as a mask.
    pub(crate) spellings: FxHashMap<ExprId, Name>,
}

macro_rules! index_pool {
    ($($arena:ident: $item:ty),*) => {$(
        impl Index<Id<$item>> for Pool {
            type Output = $item;

            fn index(&self, id: Id<$item>) -> &$item {
                &self.$arena[id]
            }
        }
    )*};
}
index_pool!(exprs: Expr, places: Place, symbols: Symbol, buffers: Buffer);

impl Pool {
    pub fn name_of(&self, param: Param) -> &str {
        match param {
            Param::Scalar(symbol, _) => &self[symbol].name,
            Param::Buffer(buffer) => &self[buffer].name,
        }
    }

    /// The direct operands of `expr`, left to right.
    pub fn operands(&self, expr: ExprId) -> Exprs {
        match &self[expr] {
            Expr::Apply(_, operands) => Exprs::from_slice(operands),
            Expr::Access(_, place, values) => self[*place].operands().chain(values.iter().copied()).collect(),
            Expr::Let { value, body, .. } => Exprs::from_slice(&[*value, *body]),
            _ => Exprs::new(),
        }
    }

    /// The expressions that `stmt` evaluates outside its blocks, left to right.
    pub fn stmt_operands(&self, stmt: &Stmt) -> Exprs {
        let mut operands: Exprs = stmt.places().iter().flat_map(|&place| self[place].operands()).collect();
        match stmt.kind {
            StmtKind::Declare(buffer) => operands.extend(self[buffer].operands()),
            StmtKind::Let(_, value)
            | StmtKind::Assign(_, value)
            | StmtKind::Store(_, value)
            | StmtKind::Eval(value)
            | StmtKind::If(value, ..)
            | StmtKind::While(value, _)
            | StmtKind::Assume(value) => operands.push(value),
            StmtKind::For(counter, _) => operands.extend([counter.start, counter.end].into_iter().chain(counter.step)),
            StmtKind::Transfer(transfer) => operands.extend(transfer.take.into_iter().chain(transfer.zero_unless)),
            StmtKind::Tile(tile) => operands.extend(tile.operator().map(|operator| operator.body)),
            StmtKind::Check(ref check) => {
                operands.extend([check.active].iter().chain(check.bounds.as_flattened()).copied())
            }
            _ => {}
        }
        operands
    }

    /// Whether `test` holds for a node of `expr`.
    pub fn any_expr(&self, expr: ExprId, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        test(&self[expr])
            || match &self[expr] {
                Expr::Apply(_, operands) => deep(|| operands.iter().any(|&operand| self.any_expr(operand, test))),
                Expr::Access(..) | Expr::Let { .. } => {
                    deep(|| self.operands(expr).iter().any(|&operand| self.any_expr(operand, test)))
                }
                _ => false,
            }
    }

    /// Whether `test` holds for a node of an expression anywhere in `block`.
    pub fn any_expr_in(&self, block: &[Stmt], test: &mut impl FnMut(&Expr) -> bool) -> bool {
        any_stmt(block, &mut |stmt| self.stmt_operands(stmt).iter().any(|&operand| self.any_expr(operand, test)))
    }

    /// Whether skipping `expr`, or running it twice, could change a result.
    pub fn has_effects(&self, expr: ExprId) -> bool {
        self.any_expr(expr, &mut |node| match node {
            Expr::Access(Access::Atomic(_), ..) | Expr::Apply(Op::Trap, _) => true,
            node => node.is_collective(),
        })
    }

    /// `expr` as a `+`, `-` or `*`, which `exact` works out without wrapping.
    pub fn ring_node(&self, expr: ExprId) -> Option<(Binary, ExprId, ExprId)> {
        match &self[expr] {
            Expr::Apply(Op::Binary(op), operands) if op.is_ring() => Some((*op, operands[0], operands[1])),
            _ => None,
        }
    }

    /// What is left of `expr` under its [ring nodes](Self::ring_node), left to right.
    pub fn ring_leaves(&self, expr: ExprId) -> Vec<ExprId> {
        let (mut leaves, mut pending) = (Vec::new(), vec![expr]);
        while let Some(next) = pending.pop() {
            match self.ring_node(next) {
                Some((_, a, b)) => pending.extend([b, a]),
                None => leaves.push(next),
            }
        }
        leaves
    }

    /// `buffer`, its parent, and so on to the buffer that owns the storage.
    pub fn ancestry(&self, buffer: BufferId) -> impl Iterator<Item = BufferId> {
        std::iter::successors(Some(buffer), |&buffer| match self[buffer].storage {
            Storage::View { parent, .. } => Some(parent),
            Storage::Own(_) => None,
        })
    }

    pub fn root(&self, buffer: BufferId) -> BufferId {
        self.ancestry(buffer).last().unwrap_or(buffer)
    }

    pub fn space(&self, buffer: BufferId) -> Space {
        match self[buffer].storage {
            Storage::Own(space) => space,
            Storage::View { parent, .. } => self.space(parent),
        }
    }

    /// The type of one lane of `place`.
    pub fn lane_type(&self, place: &Place) -> Scalar {
        place.run.map_or(self[place.buffer].element, |run| run.lane)
    }

    /// How many bits `place` covers.
    pub fn bits(&self, place: &Place) -> u32 {
        self.lane_type(place).bits().saturating_mul(place.lanes())
    }
}
