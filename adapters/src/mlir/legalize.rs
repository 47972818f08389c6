//! Takes one function through the driver.

use melior::Context;
use melior::ir::operation::OperationLike;

use super::access::Kind;
use super::error::Error;
use super::observe::add_counter;
use super::ops::Ops;
use super::reader::{Reading, read};
use super::snapshot::Handle;
use super::text::Names;
use super::{absent, rewrite, total};
use crate::host::{Adapter, Outside, Program, Rewrite};

pub struct FunctionAdapter<'c, 'a> {
    pub context: &'c Context,
    pub function: Handle<'c>,
    pub names: &'a Names<'a>,
    /// Whether the writes at an absent index are still to be guarded.
    pub may_have_absent: bool,
    /// The names of the globals that count, in all functions so far.
    pub counters: &'a mut Vec<String>,
}

impl AsMut<Program> for Reading<'_> {
    fn as_mut(&mut self) -> &mut Program {
        &mut self.program
    }
}

impl<'c> FunctionAdapter<'c, '_> {
    fn fault(&self, message: String) -> Error<'c> {
        Error::internal(self.function.location(), message)
    }

    /// By operand: the global that it counts in, if it does.
    fn counters_for(
        &mut self,
        reading: &Reading<'c>,
        at: usize,
        rewrite: &Rewrite,
    ) -> Result<Vec<Option<String>>, String> {
        let (op, mut counters) = (reading.snapshot.ops[reading.accesses[at].op.handle], Vec::new());
        for (position, operand) in reading.program.operation_at(at).operands.iter().enumerate() {
            let counts = rewrite.plan.outside[position] == Outside::Count
                && rewrite.bounds.iter().any(|check| check.operand == position);
            let what = || {
                format!("{} of {}", <&str>::from(operand.verb), self.names.of(reading.snapshot.values[operand.buffer]))
            };
            let name = counts
                .then(|| add_counter(Ops::before(self.context, op), op, self.counters.len(), &what()))
                .transpose()?;
            self.counters.extend(name.clone());
            counters.push(name);
        }
        Ok(counters)
    }
}

impl<'c> Adapter for FunctionAdapter<'c, '_> {
    type Reading = Reading<'c>;
    type Error = Error<'c>;

    fn read(&mut self) -> Result<Reading<'c>, Error<'c>> {
        read(self.function, self.names)
    }

    fn define(&mut self, reading: &mut Reading<'c>, labels: &[usize]) -> Result<bool, Error<'c>> {
        total::define(self.context, reading, labels).map(|()| true).map_err(|message| self.fault(message))
    }

    fn prepare(&mut self, reading: &mut Reading<'c>, rewrites: &[(usize, Rewrite)]) -> Result<bool, Error<'c>> {
        // A guarded load gives an ordinary 0, so this comes before any guard.
        if std::mem::take(&mut self.may_have_absent) && absent::guard_writes(self.context, reading, self.names)? {
            return Ok(true);
        }
        // An operation is rewritten once for each reading, so alignments get a round of their own.
        let mut is_changed = false;
        for (at, rewrite) in rewrites {
            if let Kind::Alignment = reading.accesses[*at].kind {
                rewrite::apply(self.context, reading, *at, rewrite, &[]).map_err(|message| self.fault(message))?;
                is_changed = true;
            }
        }
        Ok(is_changed)
    }

    /// An access that is never aligned, and cannot be done otherwise, stays as it is.
    fn accepts(&self, reading: &Reading<'c>, at: usize, rewrite: &Rewrite) -> bool {
        let access = &reading.accesses[at];
        !(matches!(access.kind, Kind::Alignment) && rewrite.plan.rungs.len() == 1 && access.needs_alignment())
    }

    fn write(&mut self, reading: &mut Reading<'c>, rewrites: &[(usize, Rewrite)]) -> Result<(), Error<'c>> {
        let written = rewrites.iter().try_for_each(|(at, rewrite)| {
            let counters = self.counters_for(reading, *at, rewrite)?;
            rewrite::apply(self.context, reading, *at, rewrite, &counters)
        });
        written.map_err(|message| self.fault(message))
    }

    fn error(&self, error: crate::ir::Error) -> Error<'c> {
        Error::Analysis { location: self.function.location(), error }
    }
}
