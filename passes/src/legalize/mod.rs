//! Rewrites a kernel of the IR until a fresh analysis proves every site of it.

mod accesses;
mod guards;
mod observe;
mod transfers;

use std::ops::Deref;

pub use observe::{Dropped, Drops};
use tileguard_ir::*;

use crate::access::{Footprint, analyze, verdicts};
use crate::analysis::{Analysis, Site, Usage};
use crate::driver::{Round, drive, not_proved};
use crate::edit::{Edit, Names};
use crate::internal::as_internal;
use crate::plan::{Options, OutOfBounds};
use crate::prover::{Budget, Term};
use crate::{absent, tiles, version};
use guards::GuardWriter;

/// A kernel of which every site is proved. Only [`legalize`] makes one.
#[derive(Clone, Debug)]
pub struct Proved(Kernel);

impl Deref for Proved {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.0
    }
}

impl From<Proved> for Kernel {
    fn from(proved: Proved) -> Self {
        proved.0
    }
}

#[derive(Clone, Debug)]
pub struct Legalized {
    pub kernel: Proved,
    /// The places of the input that have an element outside in every launch that reaches them.
    pub always_outside: Vec<PlaceId>,
    /// The input's `assume`s that cannot hold where they are reached. Nothing after one gets a guard.
    pub false_assumes: Vec<Span>,
    /// With [`Options::count_drops`], how to read the counts.
    pub drops: Option<Drops>,
}

/// Rewrites each access that is not proved. A kernel that has none comes back unchanged.
pub fn legalize(kernel: &Kernel, options: Options) -> Result<Legalized> {
    let (mut current, mut always_outside, mut false_assumes, mut drops) =
        (kernel.clone(), Vec::new(), Vec::new(), None);
    let (mut is_first_round, mut may_version) = (true, !options.wants_elements());
    let proved = drive(options, |policy| {
        let kernel = current.clone();
        let mut analysis = analyze(&kernel);
        let judged = verdicts(&mut analysis)?.into_iter().zip(&analysis.sites);
        let open: Vec<Site> = judged.filter(|(is_proved, _)| !is_proved).map(|(_, site)| *site).collect();
        if std::mem::take(&mut is_first_round) {
            false_assumes = analysis.false_assumes();
            always_outside
                .extend(open.iter().filter(|&&site| is_always_outside(&mut analysis, site)).map(|site| site.place));
            // A trap stops the kernel at the very read that would give an absent index.
            if !open.is_empty()
                && options.out_of_bounds == OutOfBounds::Fill
                && let Some(guarded) = absent::guard_writes(&kernel, &open, options.count_drops)?
            {
                current = guarded;
                return Ok(Round::Prepared);
            }
        }
        if open.is_empty() {
            return Ok(Round::Done(Proved(kernel.clone())));
        }
        if let Some(versioned) =
            std::mem::take(&mut may_version).then(|| version::version(&mut analysis, &open)).flatten()
        {
            current = versioned.map_err(as_internal)?;
            return Ok(Round::Prepared);
        }
        if open.iter().any(|site| matches!(site.usage, Usage::TileSource | Usage::TileDestination | Usage::Matrix)) {
            current = tiles::lower(analysis, &open, policy.options)?;
            return Ok(Round::Prepared);
        }
        let mut writer = GuardWriter::new(analysis, &open, policy);
        writer.block(kernel.body());
        drops = drops.take().or(writer.observer.finish(&mut writer.analysis.builder));
        current = writer.analysis.builder.finish().map_err(as_internal)?;
        Ok(Round::Guarded)
    })?;
    Ok(Legalized {
        kernel: proved.ok_or_else(|| not_proved(kernel.header().span))?,
        always_outside,
        false_assumes,
        drops,
    })
}

impl<'k> Edit<'k> for GuardWriter<'k> {
    fn analysis(&mut self) -> &mut Analysis<'k> {
        &mut self.analysis
    }

    fn names(&mut self) -> &mut Names {
        &mut self.names
    }

    fn replace_stmt(&mut self, stmt: &Stmt) -> bool {
        match &stmt.kind {
            StmtKind::Store(place, value) if self.is_open(*place) => self.store(*place, *value),
            StmtKind::Transfer(copy) if self.is_open(copy.destination) || self.is_open(copy.source) => {
                self.transfer(copy)
            }
            _ => return false,
        }
        true
    }

    fn replace_expr(&mut self, expr: ExprId) -> Option<ExprId> {
        let kernel = self.analysis.kernel;
        let Expr::Access(access, place, values) = &kernel[expr] else { return None };
        self.is_open(*place).then(|| {
            let span = std::mem::replace(&mut self.analysis.builder.span, kernel.places.span(*place));
            let rewritten = deep(|| self.access(*access, *place, values));
            self.analysis.builder.span = span;
            rewritten
        })
    }
}

/// Whether an element of the site is outside each time that it is reached.
fn is_always_outside(analysis: &mut Analysis, site: Site) -> bool {
    let (mut context, kernel) = (site.context, analysis.kernel);
    if let Usage::TransferSource(transfer) = site.usage {
        if transfer.take.is_some() {
            return false;
        }
        context = transfer.zero_unless.map_or(context, |live| analysis.assume(context, live));
    }
    let bounds = Footprint::of(analysis).bounds(&kernel[site.place], None);
    let inside = analysis.prover.terms.all(bounds.iter().map(|condition| condition.goal));
    analysis.prover.refutes(context, inside, Budget::SMALL)
        && !analysis.prover.proves(context, Term::FALSE, Budget::SMALL)
}
