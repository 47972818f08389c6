//! Lowers the loops that commit async copies, in which a misaligned copy can be [deferred](super::deferred).

use tileguard_ir::*;

use super::copier::{Copier, Method, Way};
use super::deferred::{Deferred, Pipeline, declare, follow_groups};
use super::lowering::Lowering;
use super::parts::Region;
use crate::edit::Edit;

/// The vectors that one loop may keep in flight in each thread. Each takes six registers.
const MAX_HELD_VECTORS: u32 = 12;

impl Lowering<'_> {
    /// Lowers a loop that commits async copies.
    pub(super) fn lower_pipeline(&mut self, stmt: &Stmt) {
        let mut pipeline = Pipeline::default();
        each_stmt(std::slice::from_ref(stmt), |it| {
            pipeline.inner.extend(if let StmtKind::Declare(buffer) = it.kind { Some(buffer) } else { None })
        });
        let outer = self.pipeline.replace(pipeline);
        let lowered = self.nested(|this| this.stmt(stmt));
        let Pipeline { declarations, copies, .. } = std::mem::replace(&mut self.pipeline, outer).unwrap_or_default();
        let b = &mut self.analysis.builder;
        b.body.extend(declarations);
        follow_groups(b, lowered, &copies);
        copies.iter().for_each(|copy| copy.finish_if(b, None));
    }

    /// Sets a copy up to be deferred, if it can be.
    pub(super) fn defer(&mut self, to: &Region, from: &Region, way: Way) -> Option<Deferred> {
        let pipeline = self.pipeline.as_mut()?;
        (way.method == Method::Shifted && !pipeline.inner.contains(&to.place.buffer)).then_some(())?;
        let (b, mut deferred) = (&mut self.analysis.builder, None);
        let declarations = b.nested(|b| {
            let copier = Copier::new(b, to, from, way);
            if copier.batches() == 1
                && pipeline.vectors + copier.batch() <= MAX_HELD_VECTORS
                && copier.common_shift(b).is_some()
            {
                pipeline.vectors += copier.batch();
                let held = copier.hold(b);
                deferred = Some(declare(b, to, from, way, held));
            }
        });
        pipeline.copies.push(deferred.clone()?);
        pipeline.declarations.extend(declarations);
        deferred
    }
}
