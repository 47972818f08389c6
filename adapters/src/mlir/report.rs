//! Puts the sites of a function in the order of its operations.

use melior::ir::Location;
use melior::ir::operation::OperationLike;

use super::access::Kind;
use super::error::Error;
use super::reader::Reading;
use super::snapshot::name_of;
use super::text::Names;
use crate::host::{self, Verdict};

/// One memory operand of one operation.
pub type Site<'c> = host::Site<Location<'c>>;
/// The report on one function.
pub type Function<'c> = host::Report<Location<'c>>;

pub fn sites<'c>(reading: &mut Reading<'c>, names: &Names) -> Result<Vec<Site<'c>>, Error<'c>> {
    let Reading { snapshot, program, accesses, unanalyzed, .. } = reading;
    let (name, operation) = (|id: usize| names.of(snapshot.values[id]), |handle: usize| name_of(snapshot.ops[handle]));
    let found = program.sites(|at| (at, operation(accesses[at].op.handle)), name);
    let (mut sites, mut alignment) = (Vec::new(), None);
    for mut site in found.map_err(|error| Error::Analysis { location: snapshot.ops[0].location(), error })? {
        if let Kind::Alignment = accesses[site.location].kind {
            alignment = Some(site);
            continue;
        }
        alignment.take().into_iter().for_each(|alignment| merge(&mut site, alignment));
        sites.push(site.at(|at| accesses[at].op.handle));
    }
    for unknown in unanalyzed.iter() {
        let buffer = unknown.operand.map(name).unwrap_or_default();
        sites.push(host::Site::not_analyzed(unknown.handle, operation(unknown.handle), buffer));
    }
    sites.sort_by_key(|site| site.location);
    Ok(sites.into_iter().map(|site| site.at(|handle| snapshot.ops[handle].location())).collect())
}

/// Takes in the verdict on another rule for the same operand.
fn merge(site: &mut host::Site<usize>, other: host::Site<usize>) {
    site.doubts.extend(other.doubts);
    if !matches!(site.verdict, Verdict::Unsafe { .. }) && other.verdict != Verdict::Proved {
        site.verdict = other.verdict;
    }
}
