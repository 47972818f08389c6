//! The verdicts on a host's function, in words.

use itertools::Itertools;
use tileguard_ir::Result;

use super::findings::Finding;
use super::witness::Counterexample;
use crate::model::{Bound, Operand, Program, Role, Subject, Test, Verb};

const UNDEFINED: &str = "it rests on a division by 0, a shift too far or an overflow that may happen";

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Proved,
    /// Says how it fails, for these values of the function's inputs.
    Unsafe {
        failure: String,
        inputs: Vec<(String, i64)>,
    },
    Unknown,
    /// The operation may touch memory in a way that tileguard does not know.
    NotAnalyzed,
}

impl Verdict {
    /// As the command line spells it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Proved => "proved",
            Self::Unsafe { .. } => "unsafe",
            Self::Unknown | Self::NotAnalyzed => "unknown",
        }
    }
}

/// One memory operand of one operation.
#[derive(Clone, Debug)]
pub struct Site<Location> {
    pub location: Location,
    /// Such as `memref.load`.
    pub operation: String,
    pub buffer: String,
    /// `read`, `write`, `atomic`, `view` for a view that is handed on, or `unknown`.
    pub access: &'static str,
    pub verdict: Verdict,
    /// What is not proved.
    pub doubts: Vec<String>,
}

impl<Location> Site<Location> {
    pub fn not_analyzed(location: Location, operation: String, buffer: String) -> Self {
        Self { location, operation, buffer, access: "unknown", verdict: Verdict::NotAnalyzed, doubts: Vec::new() }
    }

    pub fn at<Other>(self, locate: impl FnOnce(Location) -> Other) -> Site<Other> {
        let Self { location, operation, buffer, access, verdict, doubts } = self;
        Site { location: locate(location), operation, buffer, access, verdict, doubts }
    }
}

#[derive(Clone, Debug)]
pub struct Report<Location> {
    pub name: String,
    pub sites: Vec<Site<Location>>,
    /// A condition on the function's inputs under which every site that is analyzed is proved.
    pub suggestion: Option<String>,
}

impl<Location> Report<Location> {
    pub fn is_proved(&self) -> bool {
        self.sites.iter().all(|site| site.verdict == Verdict::Proved)
    }
}

impl Program {
    /// A site for each operand, in order. `describe` gives the location and the name of the operation at a position,
    /// and `name_of` the name of the buffer with a label.
    pub fn sites<Location>(
        &mut self,
        describe: impl Fn(usize) -> (Location, String),
        name_of: impl Fn(usize) -> String,
    ) -> Result<Vec<Site<Location>>> {
        let findings = self.findings(true)?;
        Ok(self.worded(findings, describe, name_of))
    }

    /// The same, of [findings](Self::findings) that have been made.
    pub fn worded<Location>(
        &self,
        findings: Vec<Vec<Finding>>,
        describe: impl Fn(usize) -> (Location, String),
        name_of: impl Fn(usize) -> String,
    ) -> Vec<Site<Location>> {
        let mut sites = Vec::new();
        for (at, (operation, findings)) in self.operations().zip(findings).enumerate() {
            for (operand, finding) in operation.operands.iter().zip(findings) {
                let ((location, operation), wording) = (describe(at), Wording { operand, name_of: &name_of });
                let (buffer, access, doubts) = (name_of(operand.buffer), operand.verb.into(), wording.doubts(&finding));
                sites.push(Site { location, operation, buffer, access, verdict: wording.verdict(finding), doubts });
            }
        }
        sites
    }

    /// The same, with a suggested contract.
    pub fn report<Location>(
        &mut self,
        name: String,
        describe: impl Fn(usize) -> (Location, String),
        name_of: impl Fn(usize) -> String,
    ) -> Result<Report<Location>> {
        let mut report = Report { name, sites: self.sites(describe, name_of)?, suggestion: None };
        if !report.is_proved() {
            report.suggestion = self.suggestion()?;
        }
        Ok(report)
    }
}

struct Wording<'a> {
    operand: &'a Operand,
    name_of: &'a dyn Fn(usize) -> String,
}

impl Wording<'_> {
    /// A name that could be taken for a word is quoted.
    fn name(&self, label: usize) -> String {
        let name = (self.name_of)(label);
        if name.starts_with('%') || name.contains(' ') { name } else { format!("`{name}`") }
    }

    fn subject(&self, bound: Bound) -> String {
        match bound.subject {
            Subject::Axis { buffer, axis } => format!("axis {axis} of {}", self.name(buffer)),
            Subject::Span(buffer) => format!("the span of {}", self.name(buffer)),
            Subject::Storage(buffer) => format!("the storage of {}", self.name(buffer)),
            Subject::Row(buffer) => format!("a row of {}", self.name(buffer)),
            Subject::Address(buffer) => format!("the address in {}", self.name(buffer)),
            Subject::SourceSize => "the range of its source size".into(),
            Subject::Contiguity => "contiguous".into(),
            Subject::CopySize => "of a size that a `cp.async` has".into(),
        }
    }

    fn doubts(&self, finding: &Finding) -> Vec<String> {
        let doubts = finding.open.iter().map(|check| {
            let bound = self.operand.bounds[check.bound];
            let subject = self.subject(bound);
            match (bound.subject, bound.role, check.test) {
                (Subject::Contiguity | Subject::CopySize, ..) => format!("may not be {subject}"),
                (_, Role::Aligned { unit_bits, .. }, Test::Multiple(units)) => {
                    format!("{subject} may not be aligned to {} bytes", units * unit_bits / 8)
                }
                (.., Test::Lower) => format!("may be before the start of {subject}"),
                _ => format!("may be past the end of {subject}"),
            }
        });
        doubts.chain(finding.undefined.first().map(|_| UNDEFINED.into())).unique().collect()
    }

    fn verdict(&self, finding: Finding) -> Verdict {
        let Some(Counterexample { inputs, bound, index, size }) = finding.counterexample.clone() else {
            return if finding.is_proved() { Verdict::Proved } else { Verdict::Unknown };
        };
        let bound = self.operand.bounds[bound];
        let subject = self.subject(bound);
        let failure = match (bound.subject, bound.role) {
            // Whoever gets a view may never touch the part that is missing, and a base buffer may have more behind it.
            (_, role) if role == Role::Unguardable || self.operand.verb == Verb::View => return Verdict::Unknown,
            (Subject::Contiguity | Subject::CopySize, _) => format!("it is not {subject}"),
            (_, Role::Aligned { unit_bits, .. }) => {
                let [size, excess] = [size, index].map(|units| (units * i64::from(unit_bits)) as f64 / 8.0);
                format!("{subject} is not aligned to {size} bytes: it is off by {excess}")
            }
            _ => format!("{index} is outside {subject}, which has the size {size}"),
        };
        Verdict::Unsafe { failure, inputs }
    }
}
