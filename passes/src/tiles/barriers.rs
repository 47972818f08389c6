//! Puts barriers around tile operations, and leaves out each one that would order nothing.

use tileguard_ir::*;

use super::lowering::Lowering;
use crate::analysis::Analysis;
use crate::edit::{Edit, Names};
use crate::prover::{Budget, Context};

/// Past this many accesses, they all count as in the way.
const MAX_TRACKED: usize = 16;

/// What threads may have done since the last barrier.
#[derive(Clone, Default)]
struct Unordered {
    /// Each place, and whether it was written.
    accesses: Vec<(PlaceId, bool)>,
    /// There may have been any access at all.
    is_unknown: bool,
    /// A tile operation has finished, and whatever follows must see its results.
    is_owed: bool,
}

/// How a block starts and ends.
#[derive(Clone)]
pub(super) struct Surroundings {
    before: Unordered,
    /// Nothing touches memory after the block, so nothing needs to see its results.
    is_last: bool,
}

impl Surroundings {
    pub fn of_kernel() -> Self {
        Self { before: Unordered::default(), is_last: true }
    }
}

fn touches_memory(node: &Expr) -> bool {
    matches!(node, Expr::Access(access, ..) if access.touches_memory())
}

impl<'k> Edit<'k> for Lowering<'k> {
    fn analysis(&mut self) -> &mut Analysis<'k> {
        &mut self.analysis
    }

    fn names(&mut self) -> &mut Names {
        &mut self.names
    }

    fn block(&mut self, block: &Block) {
        let before = Unordered { is_unknown: true, ..Unordered::default() };
        deep(|| self.lower_block(block, Surroundings { before, is_last: false }));
    }
}

impl Lowering<'_> {
    pub fn lower_block(&mut self, block: &Block, Surroundings { before: mut unordered, is_last }: Surroundings) {
        let kernel = self.analysis.kernel;
        let last_busy = block.iter().rposition(|stmt| !is_quiet(kernel, stmt));
        for (at, stmt) in block.iter().enumerate() {
            self.analysis.builder.span = stmt.span;
            let in_expressions = kernel.any_expr_in(std::slice::from_ref(stmt), &mut touches_memory);
            let accesses = stmt.places().into_iter().enumerate().map(|(at, place)| (place, at == 0));
            match &stmt.kind {
                StmtKind::Tile(tile) => {
                    let context = self.analysis.context_of(tile.source);
                    let is_in_way = |this: &mut Self, own| {
                        unordered.accesses.iter().any(|&other| this.conflict(context, own, other))
                    };
                    let has_writes = || unordered.accesses.iter().any(|access| access.1);
                    if unordered.is_unknown
                        || (in_expressions && has_writes())
                        || accesses.clone().any(|own| is_in_way(self, own))
                    {
                        self.barrier(&mut unordered);
                    }
                    self.lower_tile(tile);
                    unordered.accesses.extend(accesses);
                    unordered.is_unknown |= unordered.accesses.len() > MAX_TRACKED || in_expressions;
                    unordered.is_owed |= tile.kind != TileKind::CopyAsync;
                    continue;
                }
                StmtKind::Barrier => unordered = Unordered::default(),
                _ if is_quiet(kernel, stmt) => {}
                kind => {
                    if unordered.is_owed {
                        self.barrier(&mut unordered);
                    }
                    if let StmtKind::If(condition, then, otherwise) = kind {
                        unordered.is_unknown |= kernel.any_expr(*condition, &mut touches_memory);
                        let around =
                            Surroundings { before: unordered.clone(), is_last: is_last && last_busy == Some(at) };
                        self.lower_branch(stmt, *condition, [then, otherwise], around);
                        unordered.is_unknown = true;
                        continue;
                    }
                    match kind {
                        StmtKind::Wgmma(_) if !in_expressions => unordered.accesses.extend(accesses),
                        _ => unordered.is_unknown = true,
                    }
                }
            }
            match &stmt.kind {
                StmtKind::Wgmma(wgmma) if stmt.places().iter().any(|place| self.open.contains(place)) => {
                    self.lower_wgmma(wgmma);
                }
                StmtKind::For(_, body) | StmtKind::While(_, body)
                    if any_stmt(body, &mut |it| matches!(it.kind, StmtKind::Commit)) =>
                {
                    self.lower_pipeline(stmt);
                }
                _ => self.stmt(stmt),
            }
        }
        if unordered.is_owed && !is_last {
            self.barrier(&mut unordered);
        }
    }

    fn lower_branch(&mut self, stmt: &Stmt, condition: ExprId, arms: [&Block; 2], around: Surroundings) {
        self.begin(stmt);
        let condition = self.expr(condition);
        let [then, otherwise] = arms.map(|arm| self.nested(|this| deep(|| this.lower_block(arm, around.clone()))));
        self.analysis.builder.body.push(Stmt { kind: StmtKind::If(condition, then, otherwise), span: stmt.span });
    }

    fn barrier(&mut self, unordered: &mut Unordered) {
        *unordered = Unordered::default();
        self.analysis.builder.push(StmtKind::Barrier);
    }

    /// Whether two threads could meet at one element through these accesses, with at least one writing.
    fn conflict(&mut self, context: Context, (a, a_writes): (PlaceId, bool), (b, b_writes): (PlaceId, bool)) -> bool {
        let kernel = self.analysis.kernel;
        let (a, b) = (&kernel[a], &kernel[b]);
        if !(a_writes || b_writes) || kernel.space(a.buffer) != kernel.space(b.buffer) {
            return false;
        }
        // Parameters may overlap, and so may the elements of a buffer with strides.
        if a.buffer != b.buffer || kernel[a.buffer].strides.is_some() {
            return kernel.space(a.buffer) == Space::Global || kernel.root(a.buffer) == kernel.root(b.buffer);
        }
        !a.subscripts.iter().zip(&b.subscripts).any(|(x, y)| {
            let varies = self.uniformity.varies(x.start) || self.uniformity.varies(y.start);
            let [(x, x_len), (y, y_len)] = [x, y].map(|it| (self.analysis.term(it.start), it.len.unwrap_or(1)));
            let terms = &mut self.analysis.prover.terms;
            let gap = terms.exact(Binary::Sub, y, x);
            let sides = (
                terms.compare_constant(Compare::Ge, gap, x_len.into()),
                terms.compare_constant(Compare::Le, gap, -i64::from(y_len)),
            );
            let is_apart = terms.or(sides.0, sides.1);
            !varies && self.analysis.prover.proves(context, is_apart, Budget::SMALL)
        })
    }
}

/// Whether nothing in the statement has a bearing on other threads.
fn is_quiet(pool: &Pool, stmt: &Stmt) -> bool {
    let alone = std::slice::from_ref(stmt);
    let orders = |kind: &StmtKind| {
        matches!(kind, StmtKind::Wait(_) | StmtKind::WgmmaWait(_) | StmtKind::Barrier | StmtKind::Return)
    };
    !pool.any_expr_in(alone, &mut touches_memory)
        && !any_stmt(alone, &mut |inner| !inner.places().is_empty() || orders(&inner.kind))
}
