//! Rewrites a kernel until a fresh analysis proves every site of it.

mod absent;
mod accesses;
mod observe;
mod plan;
mod rewriter;
mod tiles;
mod transfers;
mod version;

use std::borrow::Cow;
use std::ops::Deref;

pub use observe::{Dropped, Drops};
use tileguard_ir::*;

use crate::analysis::{Analysis, Site, Usage};
use crate::prover::{Budget, Term};
use observe::Observer;
use rewriter::Rewriter;

/// After so many rounds, guards spell out every condition that takes a search to prove. Such guards are accepted
/// with no search, so the rounds end.
const SEARCHING_ROUNDS: usize = 3;
const MAX_ROUNDS: usize = 15;

/// What becomes of an element that is outside its buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum OutOfBounds {
    /// It reads as the fill, and a write to it is dropped.
    #[default]
    Fill,
    /// It stops the kernel, unless its buffer declares a fill.
    Trap,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub out_of_bounds: OutOfBounds,
    /// Makes the guards count what they drop, in a last parameter. See [`Drops`].
    pub count_drops: bool,
    /// Guards each element by itself, with no fast path. This is a baseline for benchmarks.
    pub each_element: bool,
}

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
    let mut observer = Observer::new(options);
    let (mut current, mut always_outside, mut false_assumes) = (Cow::Borrowed(kernel), Vec::new(), Vec::new());
    let (mut guard_rounds, mut may_version) = (0, !observer.wants_elements());
    for round in 0..MAX_ROUNDS {
        let mut analysis = Analysis::new(&current);
        let verdicts = analysis.verdicts()?;
        let open: Vec<Site> =
            analysis.sites.iter().zip(verdicts).filter(|(_, is_proved)| !is_proved).map(|(site, _)| *site).collect();
        if round == 0 {
            false_assumes = analysis.false_assumes();
        }
        if open.is_empty() {
            return Ok(Legalized {
                kernel: Proved(current.into_owned()),
                always_outside,
                false_assumes,
                drops: observer.into_drops(),
            });
        }
        if round == 0 {
            always_outside.extend(open.iter().filter(|&&site| analysis.is_always_outside(site)).map(|site| site.place));
            // A trap stops the kernel at the very read that would give an absent index.
            if options.out_of_bounds == OutOfBounds::Fill
                && let Some(guarded) = absent::guard_writes(kernel, &open, options.count_drops)?
            {
                current = Cow::Owned(guarded);
                continue;
            }
        }
        let versioned = std::mem::take(&mut may_version).then(|| version::version(&mut analysis, &open)).flatten();
        let rewritten = if let Some(versioned) = versioned {
            versioned
        } else if open
            .iter()
            .any(|site| matches!(site.usage, Usage::TileSource | Usage::TileDestination | Usage::Matrix))
        {
            tiles::lower(analysis, &open, &mut observer)
        } else {
            guard_rounds += 1;
            Rewriter::new(analysis, &open, &mut observer, guard_rounds > SEARCHING_ROUNDS).run()
        };
        current = Cow::Owned(rewritten.map_err(as_internal)?);
    }
    Err(Error::Internal { span: kernel.header().span, message: "the rewritten kernel is not proved".into() })
}

fn as_internal(error: Error) -> Error {
    match error {
        Error::Invalid { span, message, .. } => {
            Error::Internal { span, message: format!("a rewrite is invalid: {message}") }
        }
        other => other,
    }
}

/// The kernel with `copy`, `scan` and `reduce` turned into thread code, and with `wgmma` too unless `keeps_wgmma`.
/// `None` if it has none of them. The result is not legalized.
pub fn lower_tiles(kernel: &Kernel, keeps_wgmma: bool) -> Result<Option<Kernel>> {
    let is_lowered =
        |kind: &StmtKind| matches!(kind, StmtKind::Tile(_)) || (!keeps_wgmma && matches!(kind, StmtKind::Wgmma(_)));
    if !any_stmt(kernel.body(), &mut |stmt| is_lowered(&stmt.kind)) {
        return Ok(None);
    }
    let analysis = Analysis::new(kernel);
    let matrices: Vec<Site> =
        analysis.sites.iter().copied().filter(|site| !keeps_wgmma && site.usage == Usage::Matrix).collect();
    tiles::lower(analysis, &matrices, &mut Observer::new(Options::default())).map(Some).map_err(as_internal)
}

impl Analysis<'_> {
    /// Whether an element of the site is outside each time that it is reached.
    fn is_always_outside(&mut self, site: Site) -> bool {
        let mut context = site.context;
        if let Usage::TransferSource(transfer) = site.usage {
            if transfer.take.is_some() {
                return false;
            }
            context = transfer.zero_unless.map_or(context, |live| self.assume(context, live));
        }
        let bounds = self.bounds(&self.kernel[site.place], None);
        let inside = self.prover.terms.all(bounds.iter().map(|condition| condition.goal));
        self.prover.refutes(context, inside, Budget::SMALL) && !self.prover.proves(context, Term::FALSE, Budget::SMALL)
    }
}
