//! The values of a host's program. Each is also a name or a literal in the kernel that models the program.

use smallvec::SmallVec;
use tileguard_ir::{ExprId, Op};

use crate::prover::Term;

/// A wrapping `i64`, or a truth value. It can be used until the scope that it was made in is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub u32);

pub(crate) type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Int(i64),
    Bool(bool),
    Apply(Op, Values),
    /// A position from 0 to `last`.
    Lane {
        last: Value,
    },
    /// Has no formula. The values with one `id` are one vector, at these lanes.
    Leaf {
        id: u32,
        lanes: Values,
    },
    /// `value`, unless the operation that gave `origin` is undefined. See [`defined_if`](super::Program::defined_if).
    Partial {
        value: Value,
        origin: Value,
    },
    /// `value`, as an expression of the host that a guard can repeat. See [`expression`](super::Program::expression).
    Expression {
        label: usize,
        value: Value,
    },
    /// `value`, which is `of` in its first lane.
    FirstLane {
        of: Value,
        value: Value,
    },
}

/// What a value is computed from, as far as that lets a run of the model differ from a run of the host's program.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Provenance {
    pub is_opaque: bool,
    /// It may differ as far as any variable does.
    pub reads_variable: bool,
    /// The partial operations that it rests on, by [`bit_of`].
    pub partials: u64,
}

impl Provenance {
    pub const NONE: Self = Self { is_opaque: false, reads_variable: false, partials: 0 };
    pub const VARIABLES: Self = Self { reads_variable: true, ..Self::NONE };
    pub const OPAQUE: Self = Self { is_opaque: true, ..Self::NONE };

    pub fn join(self, other: Self) -> Self {
        Self {
            is_opaque: self.is_opaque || other.is_opaque,
            reads_variable: self.reads_variable || other.reads_variable,
            partials: self.partials | other.partials,
        }
    }
}

pub(crate) struct Entry {
    pub node: Node,
    pub expr: ExprId,
    /// The value of its `let`, if it has one.
    pub definition: Option<ExprId>,
    pub is_bool: bool,
    /// In the program's `ranges`.
    pub term: Term,
    pub varies: bool,
    /// Whether a leaf of it varies, so that its value in another lane cannot be worked out.
    pub hides_lanes: bool,
    /// Its range then holds only where it is defined, so nothing is folded by it.
    pub may_be_undefined: bool,
    pub provenance: Provenance,
}

/// A value that a branch or a loop changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variable(pub u32);

/// Somewhere that values pass through with no formula. A compiler follows them all the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell {
    Variable(Variable),
    /// By a number of the adapter's choice.
    Memory(usize),
}

/// A set of origins, with a bit for each. Origins that share a bit cost precision only.
pub(crate) fn bit_of(origin: Value) -> u64 {
    1 << (origin.0 % u64::BITS)
}

impl Node {
    /// The values that it is made of.
    pub(crate) fn parts(&self) -> &[Value] {
        match self {
            Self::Apply(_, parts) | Self::Leaf { lanes: parts, .. } => parts,
            Self::Partial { value, .. } | Self::Expression { value, .. } | Self::FirstLane { value, .. } => {
                std::slice::from_ref(value)
            }
            _ => &[],
        }
    }
}
