//! The conditions that have to be tested at run time.

use tileguard_ir::{Builder, ExprId};

use crate::access::Condition;
use crate::prover::{Budget, Context, Prover, Term};

/// Which conditions a guard may leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Each that can be proved.
    Search,
    /// Only those that are evident, so that the guarded access is proved with no search.
    Cautious,
}

impl Effort {
    pub(crate) fn proves(self, prover: &mut Prover, context: Context, goal: Term) -> bool {
        match self {
            Self::Search => prover.proves(context, goal, Budget::FULL),
            Self::Cautious => prover.is_evident(context, goal),
        }
    }
}

/// The conditions that a guard has to test, and the facts behind it.
#[derive(Clone)]
pub(crate) struct Guard<Test = ExprId> {
    pub conditions: Vec<Condition<Test>>,
    pub context: Context,
}

impl<Test: Copy> Guard<Test> {
    /// Keeps the conditions that do not follow from the facts and from the conditions before them.
    pub fn of(
        prover: &mut Prover,
        effort: Effort,
        mut context: Context,
        all: impl IntoIterator<Item = Condition<Test>>,
    ) -> Self {
        let mut conditions = Vec::new();
        for condition in all {
            if !effort.proves(prover, context, condition.goal) {
                conditions.push(condition);
            }
            context = prover.assume(context, condition.goal);
        }
        Self { conditions, context }
    }

    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    pub fn tests(&self) -> impl Iterator<Item = Test> {
        self.conditions.iter().map(|condition| condition.test)
    }

    pub fn goal(&self, prover: &mut Prover) -> Term {
        prover.terms.all(self.conditions.iter().map(|condition| condition.goal))
    }

    pub fn never_passes(&self, prover: &mut Prover, context: Context) -> bool {
        let goal = self.goal(prover);
        !self.is_empty() && prover.refutes(context, goal, Budget::SMALL)
    }
}

impl Guard {
    /// `None` if there is nothing to test.
    pub fn test(&self, builder: &mut Builder) -> Option<ExprId> {
        builder.all(self.tests())
    }
}
