//! The state of the pass, and what the lowering of each operation needs of it.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tileguard_ir::*;

use super::deferred::Pipeline;
use super::parts::Region;
use crate::access::{Condition, Footprint};
use crate::analysis::{Analysis, Site};
use crate::edit::{Edit, Names, Scope};
use crate::plan::{Effort, Guard, Options};
use crate::prover::Context;

pub(super) struct Lowering<'k> {
    pub analysis: Analysis<'k>,
    pub names: Names,
    pub options: Options,
    pub uniformity: Uniformity<'k>,
    /// A `wgmma` with one of these places is lowered too.
    pub open: FxHashSet<PlaceId>,
    /// Of the innermost loop that commits async copies.
    pub pipeline: Option<Pipeline>,
}

impl<'k> Lowering<'k> {
    pub fn new(analysis: Analysis<'k>, open: &[Site], options: Options) -> Self {
        let (uniformity, open) = (Uniformity::of(analysis.kernel), open.iter().map(|site| site.place).collect());
        Self { analysis, names: Names::default(), options, uniformity, open, pipeline: None }
    }

    pub fn guard(&mut self, context: Context, conditions: impl IntoIterator<Item = Condition>) -> Guard {
        Guard::of(&mut self.analysis.prover, Effort::Search, context, conditions)
    }

    pub fn region(&mut self, id: PlaceId) -> Region {
        Region { place: self.repeatable_place(id, &mut Scope::Statement), span: self.analysis.kernel.places.span(id) }
    }

    pub fn lower_tile(&mut self, tile: &Tile) {
        let (to, from) = (self.region(tile.destination), self.region(tile.source));
        let mut subscripts =
            [tile.destination, tile.source].into_iter().flat_map(|place| self.analysis.kernel[place].operands());
        let reads_memory =
            subscripts.any(|it| self.analysis.kernel.any_expr(it, &mut |node| matches!(node, Expr::Access(..))));
        if reads_memory {
            // A subscript may be read from the very elements that are about to be written.
            self.analysis.builder.push(StmtKind::Barrier);
        }
        let context = self.analysis.context_of(tile.source);
        match tile.operator() {
            Some(operator) => self.lower_scan(context, &to, &from, operator, matches!(tile.kind, TileKind::Scan(_))),
            None => self.lower_copy(context, &to, &from, tile.kind == TileKind::CopyAsync),
        }
    }

    /// Writes the code twice, where it helps: once under the test that `regions` are wholly inside, which lets the
    /// prover drop every guard there, and once for the edges. `write` is told which it is.
    pub fn inside_or_edge(&mut self, context: Context, regions: &[&Region], write: impl Fn(&mut Self, bool)) {
        let bounds = regions
            .iter()
            .flat_map(|region| Footprint::of(&mut self.analysis).bounds(&region.place, None))
            .collect_vec();
        let guard = self.guard(context, bounds);
        match guard.test(&mut self.analysis.builder) {
            None => write(self, true),
            Some(_) if self.options.each_element || guard.never_passes(&mut self.analysis.prover, context) => {
                write(self, false)
            }
            Some(test) => self.branch(test, |this| write(this, true), |this| write(this, false)),
        }
    }
}
