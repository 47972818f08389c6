//! Takes a host's function through the [driver](crate::driver).

use itertools::Itertools;
use tileguard_ir::{Error, Span};

use super::planning::{Decision, Rewrite};
use crate::driver::{Round, drive, not_proved};
use crate::model::Program;
use crate::plan::Options;

/// Reads one function of a host, and writes plans back into it.
pub trait Adapter {
    /// The function as it stands, with what it takes to write each operation again.
    type Reading: AsMut<Program>;
    type Error;

    fn read(&mut self) -> Result<Self::Reading, Self::Error>;

    /// Makes the [partial operations](Program::defined_if) with these labels total. Says whether it could.
    fn define(&mut self, reading: &mut Self::Reading, labels: &[usize]) -> Result<bool, Self::Error>;

    /// Says whether it has made a change that has to come before the guards. The function is then read again.
    fn prepare(&mut self, _: &mut Self::Reading, _: &[(usize, Rewrite)]) -> Result<bool, Self::Error> {
        Ok(false)
    }

    /// Whether the host can write this plan for the operation at this position. One that it cannot stays unproved.
    fn accepts(&self, _: &Self::Reading, _: usize, _: &Rewrite) -> bool {
        true
    }

    /// Each rewrite comes with the position of its operation.
    fn write(&mut self, reading: &mut Self::Reading, rewrites: &[(usize, Rewrite)]) -> Result<(), Self::Error>;

    /// For a passed limit, or a fault of tileguard.
    fn error(&self, error: Error) -> Self::Error;
}

pub struct Outcome<Reading> {
    /// Of the function as it is in the end.
    pub reading: Reading,
    pub is_changed: bool,
    /// The positions of its operations that are not proved and cannot be rewritten.
    pub unproved: Vec<usize>,
}

/// Rewrites the function until a fresh reading of it proves every operation that can be rewritten.
pub fn legalize<A: Adapter>(adapter: &mut A, options: Options) -> Result<Outcome<A::Reading>, A::Error> {
    let mut is_changed = false;
    let outcome = drive(options, |policy| {
        let mut reading = adapter.read()?;
        let decisions = reading.as_mut().decide(policy).map_err(|error| adapter.error(error))?;
        let (mut rewrites, mut unproved, mut undefined) = (Vec::new(), Vec::new(), Vec::new());
        for (at, decision) in decisions.into_iter().enumerate() {
            match decision {
                Decision::Keep => {}
                Decision::Rewrite(rewrite) if adapter.accepts(&reading, at, &rewrite) => rewrites.push((at, rewrite)),
                Decision::Rewrite(_) | Decision::Unproved => unproved.push(at),
                Decision::Define(labels) => {
                    unproved.push(at);
                    undefined.extend(labels);
                }
            }
        }
        let undefined = undefined.into_iter().sorted().dedup().collect_vec();
        let is_prepared = !undefined.is_empty() && adapter.define(&mut reading, &undefined)?
            || !rewrites.is_empty() && adapter.prepare(&mut reading, &rewrites)?;
        if !is_prepared && rewrites.is_empty() {
            return Ok(Round::Done(Outcome { reading, is_changed, unproved }));
        }
        is_changed = true;
        if is_prepared { Ok(Round::Prepared) } else { adapter.write(&mut reading, &rewrites).map(|()| Round::Guarded) }
    })?;
    outcome.ok_or_else(|| adapter.error(not_proved(Span::default())))
}
