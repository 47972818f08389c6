//! What has to hold for an access to be legal.

use smallvec::SmallVec;
use tileguard_ir::ExprId;

use crate::prover::Term;

/// Which raw rule a condition states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Size,
    /// No view on the way to the storage is empty.
    Shape,
    Lower(usize),
    Upper(usize),
    /// A run does not begin before its buffer, or an element of a view before a parent.
    Start,
    /// A run ends within the flattened extent.
    Extent,
    /// A view's elements end within its parents.
    Parent,
    Contiguous,
    Aligned,
    SourceSize,
    Granule,
}

impl Rule {
    /// Whether breaking it puts an element outside.
    pub fn is_bound(self) -> bool {
        self.is_start() || matches!(self, Self::Shape | Self::Upper(_) | Self::Extent | Self::Parent)
    }

    /// Whether breaking it puts an element before the first.
    pub fn is_start(self) -> bool {
        matches!(self, Self::Lower(_) | Self::Start)
    }
}

/// `goal` is what the prover is asked, and `test` is how a guard says the same.
#[derive(Clone, Copy, Debug)]
pub struct Condition<Test = ExprId> {
    pub rule: Rule,
    pub test: Test,
    pub goal: Term,
}

pub type Conditions = SmallVec<[Condition; 6]>;
