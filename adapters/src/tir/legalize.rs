//! Takes a function through the driver.

use itertools::Itertools;
use tileguard_passes::Options;

use super::function::{Error, Function};
use super::read::{Reading, TILE_OPERATION, read};
use super::tree::Stmt;
use super::write::{Observer, guarded, lifted, made_total};
use crate::host::{self, Adapter, Rewrite};
use crate::{Counter, ir};

pub struct Legalized {
    /// `None` if nothing has changed.
    pub body: Option<Stmt>,
    /// Whether it has copies of a statement, which bind the same variables.
    pub has_copies: bool,
    /// The buffer of each access that is not proved, and cannot be guarded.
    pub unproved: Vec<String>,
    /// What each element of [`Function::counts`] counts.
    pub counters: Vec<Counter>,
}

struct FunctionAdapter {
    function: Function,
    observer: Observer,
    may_lift: bool,
    has_copies: bool,
}

impl Function {
    /// Guards what is not proved, and proves the result.
    pub fn legalize(&self, options: Options) -> Result<Legalized, Error> {
        let (function, observer) = (self.clone(), Observer::new(self));
        let options = Options { count_drops: self.counts.is_some(), ..options };
        let mut adapter = FunctionAdapter { function, observer, may_lift: true, has_copies: false };
        let outcome = host::legalize(&mut adapter, options)?;
        let buffer = |&at: &usize| outcome.reading.accesses[at].sides[0].buffer.name.to_string();
        Ok(Legalized {
            body: outcome.is_changed.then_some(adapter.function.body),
            has_copies: adapter.has_copies,
            unproved: outcome.unproved.iter().map(buffer).unique().collect(),
            counters: adapter.observer.counters,
        })
    }
}

impl FunctionAdapter {
    /// Says whether it is another.
    fn replace(&mut self, body: Stmt) -> bool {
        let is_new = body != self.function.body;
        if is_new {
            self.function.body = body.unshared();
        }
        is_new
    }
}

impl Adapter for FunctionAdapter {
    type Reading = Reading;
    type Error = Error;

    fn read(&mut self) -> Result<Reading, Error> {
        let reading = read(&self.function)?;
        let has_tiles = reading.unanalyzed.iter().any(|(name, _)| name.starts_with(TILE_OPERATION));
        if has_tiles { Err(Error::NotLowered) } else { Ok(reading) }
    }

    fn define(&mut self, reading: &mut Reading, labels: &[usize]) -> Result<bool, Error> {
        let wanted = labels.iter().map(|&label| &reading.partials[label]);
        Ok(self.replace(made_total(&self.function.body, wanted, self.function.stage)))
    }

    fn prepare(&mut self, reading: &mut Reading, rewrites: &[(usize, Rewrite)]) -> Result<bool, Error> {
        let loops = rewrites.iter().flat_map(|&(at, _)| &reading.accesses[at].loops).map(|&at| &reading.loops[at]);
        let loops = loops.filter(|vector| vector.names_a_load).map(|vector| vector.statement.clone()).collect();
        let is_lifted = std::mem::take(&mut self.may_lift) && self.replace(lifted(&self.function.body, &loops));
        self.has_copies |= is_lifted;
        Ok(is_lifted)
    }

    fn write(&mut self, reading: &mut Reading, rewrites: &[(usize, Rewrite)]) -> Result<(), Error> {
        let (body, has_copies) = guarded(&self.function.body, reading, rewrites, &mut self.observer);
        self.has_copies |= has_copies;
        self.replace(body);
        Ok(())
    }

    fn error(&self, error: ir::Error) -> Error {
        error.into()
    }
}
