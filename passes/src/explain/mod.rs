//! Verdicts for people: what is not proved, a launch that shows it, and a contract that would mend it.

mod suggest;
mod witness;

use std::sync::Arc;

pub use suggest::Suggestion;
pub(crate) use suggest::weakest_contract;
use tileguard_ir::interp::Illegal;
use tileguard_ir::*;
pub(crate) use witness::smallest_counterexample;

use crate::access::{Obligation, Rule, analyze, open_obligations, verdicts};
use crate::analysis::Usage;
use crate::prover::{Budget, Term};

/// A launch that was replayed, and the illegal access that it made.
#[derive(Clone, Debug)]
pub struct Witness {
    pub scalars: Vec<i64>,
    /// For each buffer parameter, its contents, or `None` for zeros.
    pub buffers: Arc<[Option<Elements>]>,
    pub access: Illegal,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Proved,
    Unsafe(Box<Witness>),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct SiteReport {
    pub place: PlaceId,
    pub usage: Usage,
    pub verdict: Verdict,
    /// Each rule that is not proved, with its condition as source text.
    pub open: Vec<(Rule, String)>,
}

#[derive(Clone, Debug)]
pub struct Report {
    /// In source order.
    pub sites: Vec<SiteReport>,
    pub suggestion: Option<Suggestion>,
    /// The places that no launch reaches, though they are under no condition. They are proved, but hardly what their author meant.
    pub unreached: Vec<PlaceId>,
    /// The `assume`s that cannot hold where they are reached. Every site after one is proved for that reason alone.
    pub false_assumes: Vec<Span>,
}

impl Report {
    pub fn is_proved(&self) -> bool {
        self.sites.iter().all(|site| matches!(site.verdict, Verdict::Proved))
    }
}

/// Gives each site of `kernel` a verdict.
pub fn check(kernel: &Kernel) -> Result<Report> {
    let mut analysis = analyze(kernel);
    let (verdicts, sites) = (verdicts(&mut analysis)?, analysis.sites.clone());
    let obligations =
        |(&site, is_proved): (_, bool)| if is_proved { Vec::new() } else { open_obligations(&mut analysis, site) };
    let open: Vec<Vec<Obligation>> = sites.iter().zip(verdicts.iter().copied()).map(obligations).collect();
    let witnesses = witness::find(&mut analysis, &open);
    let mut reports = Vec::new();
    for (site, is_proved, open, witness) in itertools::izip!(sites, verdicts, &open, witnesses) {
        let verdict =
            if is_proved { Verdict::Proved } else { witness.map(Box::new).map_or(Verdict::Unknown, Verdict::Unsafe) };
        let open = open
            .iter()
            .map(|it| {
                (
                    it.condition.rule,
                    if it.condition.goal == Term::FALSE {
                        "false".into()
                    } else {
                        analysis.builder.show(it.condition.test)
                    },
                )
            })
            .collect();
        reports.push(SiteReport { place: site.place, usage: site.usage, verdict, open });
    }
    let suggestion = suggest::suggest(&mut analysis, &open.concat());
    let proved =
        analysis.sites.iter().zip(&reports).filter(|it| matches!(it.1.verdict, Verdict::Proved)).map(|it| it.0);
    let unreached =
        proved.filter(|site| !site.is_conditional && analysis.prover.proves(site.context, Term::FALSE, Budget::SMALL));
    let unreached = unreached.map(|site| site.place).collect();
    Ok(Report { unreached, false_assumes: analysis.false_assumes(), sites: reports, suggestion })
}
