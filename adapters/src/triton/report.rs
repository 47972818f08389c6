//! The verdicts on a launch of a kernel as it is written, each with its cause.

use itertools::Itertools;

use super::flow::Flow;
use super::kernel::{Error, Ttir, prefix};
use super::launch::{Argument, Launch};
use super::overflow::Overflow;
use super::reader::{Breadth, Scope, read_bounds};
use super::sites::{Site as Access, access};
use super::total::Undefined;
use crate::Place;
use crate::host::{Counterexample, Program, Report, Site, Verdict};

/// Why a site is not proved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Cause {
    /// It is seen to go outside its tensor, and may leave the storage too.
    Outside,
    /// Its offset is seen to overflow.
    Overflow,
    /// It may leave its tensor, and stays in the storage.
    View,
    /// It depends on values that the kernel loads.
    Data,
    /// The prover gave up.
    Unproved,
}

pub struct LaunchReport {
    pub report: Report<Place>,
    /// By site of the report. One that is proved or not analyzed has none.
    pub causes: Vec<Option<Cause>>,
    /// The tensors with a site that is not proved.
    pub detailed: Vec<usize>,
}

impl Ttir {
    /// The model of a launch, for an oracle.
    #[doc(hidden)]
    pub fn model(&self, launch: &Launch) -> Program {
        read_bounds(self, &self.traced, Scope::exact(launch)).0.program
    }

    pub fn report(&self, launch: &Launch) -> Result<LaunchReport, Error> {
        let scope = Scope::exact(launch);
        let (mut model, numbers) = read_bounds(self, &self.traced, scope);
        let findings = model.program.findings(true)?;
        let rests_on_a_sign = |at: usize| {
            findings[at][0]
                .undefined
                .iter()
                .any(|&label| matches!(Undefined::of(label), Undefined::NegativeDividend(_)))
        };
        let describe = |at: usize| (self.place_of(&self.sites[numbers[at]]), self.sites[numbers[at]].operation.clone());
        let mut sites = model.program.worded(findings.clone(), describe, |argument| self.name(argument).into());
        let with_verdict = |wanted: fn(&Verdict) -> bool| {
            numbers
                .iter()
                .zip(&sites)
                .filter(|(_, site)| wanted(&site.verdict))
                .map(|(&number, _)| number)
                .collect_vec()
        };
        let (open, seen) =
            (with_verdict(|it| *it != Verdict::Proved), with_verdict(|it| matches!(it, Verdict::Unsafe { .. })));
        let mut overflows = self.overflows(scope, &model.suspects, &|number| seen.contains(&number))?.by_site;
        let mut doubts = if open.is_empty() { Default::default() } else { self.doubts(&self.traced, scope, &open)? };

        let mut causes = Vec::new();
        for (at, (site, &number)) in sites.iter_mut().zip(&numbers).enumerate() {
            let (doubts, name) = (doubts.remove(&number).unwrap_or_default(), site.buffer.clone());
            let Access { argument, bytes, .. } = self.sites[number];
            if site.verdict != Verdict::Proved && launch.tensor(argument).is_some_and(|it| it.alignment < bytes) {
                site.doubts = vec![format!("the address of `{name}` is not aligned to {bytes} bytes")];
                site.verdict = Verdict::Unknown;
                causes.push(Some(Cause::Unproved));
                continue;
            }
            if rests_on_a_sign(at) {
                site.doubts.pop();
                site.doubts.push(
                    "it rests on a `//` or a `%` that may have a negative dividend, which Triton vectorizes wrongly"
                        .into(),
                );
            }
            if doubts.columns.iter().any(|column| column.lacks_mask) {
                site.doubts.push(format!("its block of columns passes the end of a row of `{name}`"));
            }
            if let Some(Counterexample { inputs, index, size, .. }) =
                doubts.columns.into_iter().find_map(|column| column.overrun)
            {
                let failure = format!("the column {index} is outside a row of `{name}`, which has the size {size}");
                site.verdict = Verdict::Unsafe { failure, inputs };
            }
            let is_overflow = overflows
                .get_mut(number)
                .and_then(Option::take)
                .is_some_and(|overflow| self.add_overflow(site, overflow));
            if doubts.is_in_storage && !is_overflow {
                site.verdict = Verdict::Unknown;
                site.doubts.push(format!("it stays in the storage of `{name}`: say with `bounds` which is meant"));
            }
            causes.push(match site.verdict {
                Verdict::Proved => None,
                Verdict::Unsafe { .. } => Some(if is_overflow { Cause::Overflow } else { Cause::Outside }),
                _ if doubts.is_in_storage => Some(Cause::View),
                _ if self.depends_on_data(number) => Some(Cause::Data),
                _ => Some(Cause::Unproved),
            });
        }
        let detailed = open.iter().map(|&number| self.sites[number].argument).sorted().dedup().collect();
        sites.extend(
            self.unanalyzed.iter().cloned().map(|(name, place)| Site::not_analyzed(place, name, String::new())),
        );
        causes.resize(sites.len(), None);
        Ok(LaunchReport { report: Report { name: String::new(), sites, suggestion: None }, causes, detailed })
    }

    /// Says whether it is seen to happen.
    fn add_overflow(&self, site: &mut Site<Place>, Overflow { culprits, finding }: Overflow) -> bool {
        let (operator, bits, place) = culprits.first().map_or(("", 32, None), |&first| self.describe_overflow(first));
        let place = prefix(&place.filter(|place| Some(place) != site.location.as_ref()));
        let operation =
            format!("the `{operator}` {}{}", if place.is_empty() { "" } else { "at " }, place.replace(": ", " "));
        site.doubts.push(format!("{operation}may overflow {bits} bits"));
        if let Some(Counterexample { inputs, .. }) = finding.counterexample {
            site.verdict = Verdict::Unsafe {
                failure: format!("{operation}overflows {bits} bits on the way to the access"),
                inputs,
            };
            return true;
        }
        if site.verdict == Verdict::Proved {
            site.verdict = Verdict::Unknown;
        }
        false
    }

    /// Whether a loaded value has a say in where a site is, or in whether it is reached.
    fn depends_on_data(&self, number: usize) -> bool {
        let (flow, site) = (Flow::of(&self.body.function), &self.sites[number]);
        let roots = [site.pointer].into_iter().chain(site.mask).chain(flow.controls());
        flow.backward(roots, |op| &op.operands).into_iter().any(|id| flow.definition(id).and_then(access).is_some())
    }

    /// A contract for every launch on dense tensors if one is found, and else one on the spans for these integers and
    /// this grid.
    pub fn suggestion(&self, launch: &Launch) -> Result<Option<String>, Error> {
        if launch.arguments.iter().any(|argument| matches!(argument, Argument::Tensor(tensor) if !tensor.is_dense())) {
            return Ok(None);
        }
        let mut launch = launch.essence(&[]);
        for argument in &mut launch.arguments {
            if let Argument::Tensor(tensor) = argument {
                tensor.meaning = None;
            }
        }
        let suggest = |and_integers| {
            let scope = Scope { launch: &launch, breadth: Breadth::AnySpans { and_integers } };
            read_bounds(self, &self.traced, scope).0.program.suggestion()
        };
        Ok(if let Some(general) = suggest(true)? { Some(general) } else { suggest(false)? })
    }
}
