//! Rewrites a kernel until a fresh analysis proves every site of it.

mod accesses;
mod observe;
mod plan;
mod rewriter;
mod transfers;

use std::borrow::Cow;
use std::ops::Deref;

pub use observe::{Dropped, Drops};
use tileguard_ir::*;

use crate::analysis::{Analysis, Rule, Site};
use crate::prover::Budget;
use rewriter::Rewriter;

/// From this round on, guards spell out every condition that takes a search to prove. Such guards are accepted
/// with no search, so the rounds end.
const CAUTIOUS_ROUND: usize = 3;
const MAX_ROUNDS: usize = 10;

/// What becomes of an element that is outside its buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    /// With [`Options::count_drops`], how to read the counts.
    pub drops: Option<Drops>,
}

pub fn legalize(kernel: &Kernel, options: Options) -> Result<Legalized> {
    let mut observer = observe::Observer::new(options);
    let (mut current, mut always_outside) = (Cow::Borrowed(kernel), Vec::new());
    for round in 0..MAX_ROUNDS {
        let mut analysis = Analysis::new(&current);
        let verdicts = analysis.verdicts()?;
        let open: Vec<Site> =
            analysis.sites.iter().zip(verdicts).filter(|(_, is_proved)| !is_proved).map(|(site, _)| *site).collect();
        if open.is_empty() {
            return Ok(Legalized {
                kernel: Proved(current.into_owned()),
                always_outside,
                drops: observer.into_drops(),
            });
        }
        if round == 0 {
            always_outside.extend(open.iter().filter(|&&site| analysis.is_always_outside(site)).map(|site| site.place));
        }
        let rewritten = Rewriter::new(analysis, &open, &mut observer, round >= CAUTIOUS_ROUND).run();
        current = Cow::Owned(rewritten.map_err(|error| match error {
            Error::Invalid { span, message, .. } => {
                Error::Internal { span, message: format!("a rewrite is invalid: {message}") }
            }
            other => other,
        })?);
    }
    Err(Error::Internal { span: kernel.header().span, message: "the rewritten kernel is not proved".into() })
}

impl Analysis<'_> {
    /// Whether an element of the site is outside each time that it is reached.
    pub fn is_always_outside(&mut self, site: Site) -> bool {
        let mut bounds = self.obligations(site);
        bounds.retain(|obligation| obligation.condition.rule.is_bound());
        if let [] = bounds[..] {
            // An access of an illegal size has no other obligation.
            let conditions = self.bounds(&self.kernel[site.place], None);
            let inside = self.prover.terms.all(conditions.iter().map(|condition| condition.goal));
            return self.obligations(site).iter().any(|it| it.condition.rule == Rule::Size)
                && self.prover.refutes(site.context, inside, Budget::SMALL);
        }
        let inside = self.prover.terms.all(bounds.iter().map(|obligation| obligation.condition.goal));
        self.prover.refutes(bounds[0].context, inside, Budget::SMALL)
    }
}
