//! Finds where a value that was read outside its buffer can reach the index of a write.
//!
//! Such a value is *absent*: it is 0, but names no element, so the write is dropped. Absence passes through operators,
//! `let`s, shuffles and the indices of further reads. It stops at a `var`, at a loop's counter and at memory.

use rustc_hash::FxHashSet;

use crate::*;

pub struct IndexFlow {
    /// By expression. `None` for one that no index of a write is computed from.
    carries: Vec<Option<bool>>,
    /// By symbol: the value of a `let`.
    definitions: Vec<Option<ExprId>>,
    sources: FxHashSet<PlaceId>,
    writes: Vec<PlaceId>,
}

impl IndexFlow {
    /// A read of a buffer with no fill is a source of absent values, unless `may_be_outside` rules that out.
    pub fn of(kernel: &Kernel, may_be_outside: impl Fn(PlaceId) -> bool) -> Self {
        let (mut definitions, mut writes) = (vec![None; kernel.symbols.len()], Vec::new());
        each_stmt(kernel.body(), |stmt| match stmt.kind {
            StmtKind::Let(symbol, value) if !kernel[symbol].mutable => definitions[symbol.index()] = Some(value),
            _ => writes.extend(stmt.destination()),
        });
        for (_, node) in kernel.exprs.iter() {
            match *node {
                Expr::Let { symbol, value, .. } => definitions[symbol.index()] = Some(value),
                Expr::Access(Access::Atomic(_), place, _) => writes.push(place),
                _ => {}
            }
        }
        let (carries, sources) = (vec![None; kernel.exprs.len()], FxHashSet::default());
        let mut flow = Self { carries, definitions, sources, writes: Vec::new() };
        writes.retain(|&place| flow.trace_all(kernel, kernel.indices(place), &may_be_outside));
        Self { writes, ..flow }
    }

    /// The places that are written at an index which may be absent.
    pub fn writes(&self) -> &[PlaceId] {
        &self.writes
    }

    /// Whether `expr` may be absent, and the index of a write is computed from it.
    pub fn carries(&self, expr: ExprId) -> bool {
        self.carries.get(expr.index()) == Some(&Some(true))
    }

    /// Whether an absent index may start at the read of `place`.
    pub fn is_source(&self, place: PlaceId) -> bool {
        self.sources.contains(&place)
    }

    pub fn definition(&self, symbol: SymbolId) -> Option<ExprId> {
        self.definitions[symbol.index()]
    }

    fn trace_all(
        &mut self,
        kernel: &Kernel,
        exprs: impl IntoIterator<Item = ExprId>,
        may_be_outside: &impl Fn(PlaceId) -> bool,
    ) -> bool {
        deep(|| exprs.into_iter().filter(|&expr| self.trace(kernel, expr, may_be_outside)).count() > 0)
    }

    fn trace(&mut self, kernel: &Kernel, expr: ExprId, may_be_outside: &impl Fn(PlaceId) -> bool) -> bool {
        if let Some(known) = self.carries[expr.index()] {
            return known;
        }
        let carries = match kernel[expr] {
            Expr::Name(symbol) => self.trace_all(kernel, self.definition(symbol), may_be_outside),
            Expr::Let { body, .. } => self.trace_all(kernel, [body], may_be_outside),
            // A lane that reads 0 votes no and adds nothing to a product, which is what its author wants.
            Expr::Apply(Op::Ballot | Op::Ldmatrix { .. } | Op::Mma, _) => false,
            Expr::Apply(_, ref operands) => self.trace_all(kernel, operands.iter().copied(), may_be_outside),
            Expr::Access(access, place, _) => {
                let is_read = matches!(access, Access::Load | Access::Atomic(_));
                let is_source = is_read && kernel[kernel[place].buffer].fill.is_none() && may_be_outside(place);
                self.sources.extend(is_source.then_some(place));
                self.trace_all(kernel, kernel.indices(place), may_be_outside) || is_source
            }
            Expr::Int(_) | Expr::Float(_) | Expr::Bool(_) | Expr::Builtin(..) | Expr::Opaque(_) => false,
        };
        *self.carries[expr.index()].insert(carries)
    }
}

impl Pool {
    /// The subscripts of a place, then the offset of each view that it is in.
    pub fn indices(&self, place: PlaceId) -> impl Iterator<Item = ExprId> {
        self[place].operands().chain(self.view_offsets(self[place].buffer))
    }

    pub fn view_offsets(&self, buffer: BufferId) -> impl Iterator<Item = ExprId> {
        self.ancestry(buffer).filter_map(|id| match self[id].storage {
            Storage::View { offset, .. } => offset,
            Storage::Own(_) => None,
        })
    }
}
