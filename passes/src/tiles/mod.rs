//! Turns tile operations into thread code with no guards. A later round guards what it has to.

mod barriers;
mod copier;
mod copy;
mod deferred;
mod lowering;
mod parts;
mod pipeline;
mod scan;
mod wgmma;

use tileguard_ir::*;

use crate::access::analyze;
use crate::analysis::{Analysis, Site, Usage};
use crate::internal::as_internal;
use crate::plan::Options;
use barriers::Surroundings;
use lowering::Lowering;
pub(crate) use parts::widest_vector;

/// A `wgmma` is lowered too if one of its sites is `open`.
pub(crate) fn lower(analysis: Analysis, open: &[Site], options: Options) -> Result<Kernel> {
    let (kernel, mut lowering) = (analysis.kernel, Lowering::new(analysis, open, options));
    lowering.lower_block(kernel.body(), Surroundings::of_kernel());
    lowering.analysis.builder.finish().map_err(as_internal)
}

/// The kernel with `copy`, `scan` and `reduce` turned into thread code, and with `wgmma` too unless `keeps_wgmma`.
/// `None` if it has none of them. The result is not legalized.
pub fn lower_tiles(kernel: &Kernel, keeps_wgmma: bool) -> Result<Option<Kernel>> {
    let is_lowered =
        |kind: &StmtKind| matches!(kind, StmtKind::Tile(_)) || (!keeps_wgmma && matches!(kind, StmtKind::Wgmma(_)));
    if !any_stmt(kernel.body(), &mut |stmt| is_lowered(&stmt.kind)) {
        return Ok(None);
    }
    let analysis = analyze(kernel);
    let matrices: Vec<Site> =
        analysis.sites.iter().copied().filter(|site| !keeps_wgmma && site.usage == Usage::Matrix).collect();
    lower(analysis, &matrices, Options::default()).map(Some)
}
