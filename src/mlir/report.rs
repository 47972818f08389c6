//! What is known of each access of a function.

use itertools::Itertools;
use melior::ir::Location;
use melior::ir::operation::OperationLike;
use rustc_hash::FxHashSet;

use super::Names;
use super::access::Kind;
use super::memrefs::Subject;
use super::reader::Reading;
use super::snapshot::name_of;
use crate::host::{Finding, Role};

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

/// One memory operand of one operation.
#[derive(Clone, Debug)]
pub struct Site<'c> {
    pub location: Location<'c>,
    /// Such as `memref.load`.
    pub operation: String,
    pub buffer: String,
    /// `read`, `write`, `atomic`, `view` for a view that is handed on, or `unknown`.
    pub access: &'static str,
    pub verdict: Verdict,
    /// What is not proved.
    pub doubts: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Function<'c> {
    pub name: String,
    /// In the order of their operations.
    pub sites: Vec<Site<'c>>,
}

impl Function<'_> {
    pub fn is_proved(&self) -> bool {
        self.sites.iter().all(|site| site.verdict == Verdict::Proved)
    }
}

pub fn sites<'c>(reading: &Reading<'c>, findings: Vec<Vec<Finding>>, names: &Names) -> Vec<Site<'c>> {
    let Reading { snapshot, program, accesses, unanalyzed, .. } = reading;
    let name = |id: usize| names.of(snapshot.values[id]);
    let describe = |subject| match subject {
        Subject::Axis(id, axis) => format!("axis {axis} of {}", name(id)),
        Subject::Storage(id) => format!("the storage of {}", name(id)),
        Subject::Address(id) => format!("the address in {}", name(id)),
        Subject::SourceSize => "the range of `srcElements`".into(),
    };
    let site = |handle: usize, buffer, access, verdict, doubts| {
        let op = snapshot.ops[handle];
        (handle, Site { location: op.location(), operation: name_of(op), buffer, access, verdict, doubts })
    };
    let mut sites = Vec::new();
    let (mut is_proved_as_run, mut alignment) = (FxHashSet::default(), None);
    for (access, operation, findings) in itertools::izip!(accesses, program.operations(), findings) {
        let is_proved = findings.iter().all(Finding::is_proved);
        if let Kind::Run = access.kind {
            is_proved_as_run.extend(is_proved.then_some(access.op.handle));
            continue;
        }
        let findings = match access.kind {
            Kind::Alignment => findings,
            _ if is_proved_as_run.contains(&access.op.handle) => vec![Finding::default()],
            _ => findings,
        };
        for (side, operand, finding) in itertools::izip!(&access.sides, &operation.operands, findings) {
            let doubts = finding.open.iter().map(|check| check.test.doubt(&describe(side.subjects[check.bound])));
            let doubts = doubts.chain(finding.undefined.first().map(|_| Finding::UNDEFINED.into())).unique().collect();
            // Whoever gets a view may never touch the part that is missing, and a base buffer may have more behind it.
            let is_certain = |bound: usize| {
                !matches!(access.kind, Kind::HandOver) && operand.bounds[bound].role != Role::Unguardable
            };
            let verdict = match finding.counterexample {
                _ if finding.is_proved() => Verdict::Proved,
                Some(it) if is_certain(it.bound) => {
                    let subject = describe(side.subjects[it.bound]);
                    let failure = match operand.bounds[it.bound].role {
                        Role::Aligned => format!("{subject} is {} bytes past an aligned one", it.index),
                        _ => format!("{} is outside {subject}, which has the size {}", it.index, it.size),
                    };
                    Verdict::Unsafe { failure, inputs: it.inputs }
                }
                _ => Verdict::Unknown,
            };
            let (handle, mut site) = site(access.op.handle, name(side.memref), side.verb, verdict, doubts);
            if let Kind::Alignment = access.kind {
                alignment = Some(site);
                continue;
            }
            alignment.take().into_iter().for_each(|alignment| site.merge(alignment));
            sites.push((handle, site));
        }
    }
    for it in unanalyzed {
        sites.push(site(
            it.handle,
            it.operand.map(name).unwrap_or_default(),
            "unknown",
            Verdict::NotAnalyzed,
            Vec::new(),
        ));
    }
    sites.sort_by_key(|(handle, _)| *handle);
    sites.into_iter().map(|(_, site)| site).collect()
}

impl Site<'_> {
    /// Takes in the verdict on another rule for the same operand.
    fn merge(&mut self, other: Self) {
        self.doubts.extend(other.doubts);
        if !matches!(self.verdict, Verdict::Unsafe { .. }) && other.verdict != Verdict::Proved {
            self.verdict = other.verdict;
        }
    }
}
