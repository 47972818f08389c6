//! The loop that every host goes through: read, judge, plan, write, and read again until all is proved.

use tileguard_ir::{Error, Span};

use crate::plan::{Effort, Options, Policy};

/// After so many rounds of guards, a guard spells out every condition that takes a search to prove. Such a guard is
/// accepted with no search, so the rounds end.
const SEARCHING_ROUNDS: usize = 3;
const MAX_ROUNDS: usize = 16;

/// How one round ended.
pub(crate) enum Round<T> {
    /// A fresh reading has nothing left to rewrite.
    Done(T),
    /// It has made a rewrite that comes before the guards.
    Prepared,
    Guarded,
}

/// Runs rounds until one is done. `None` means that the guards do not prove what they guard, which is a fault of the
/// code that wrote them.
pub(crate) fn drive<T, E>(
    options: Options,
    mut round: impl FnMut(Policy) -> Result<Round<T>, E>,
) -> Result<Option<T>, E> {
    let mut guard_rounds = 0;
    for _ in 0..MAX_ROUNDS {
        let effort = if guard_rounds < SEARCHING_ROUNDS { Effort::Search } else { Effort::Cautious };
        // Later guards only repeat what is known, so they never find an element outside.
        let options = if guard_rounds == 0 { options } else { Options::default() };
        match round(Policy { options, effort })? {
            Round::Done(result) => return Ok(Some(result)),
            Round::Prepared => {}
            Round::Guarded => guard_rounds += 1,
        }
    }
    Ok(None)
}

pub(crate) fn not_proved(span: Span) -> Error {
    Error::Internal { span, message: "the rewritten kernel is not proved".into() }
}
