//! The interface for host compilers, which keep their own IR.
//!
//! An adapter describes the host's integers, control flow and accesses as a [`Program`], with opaque values for
//! whatever else there is. It gets back a verdict for each [`Operand`], and for each [`Operation`] a [`Plan`] that it
//! writes out in the host's own terms.
//!
//! ```
//! use tileguard_passes::host::*;
//!
//! // for i in 0..n step 4 { load A[i +: 4] }
//! let mut p = Program::default();
//! let (n, zero, four) = (p.input("n", Interval::new(0, 1 << 30)), p.int(0), p.int(4));
//! let i = p.open_for(zero, n, four);
//! let lanes = p.lanes(&[4]);
//! let index = p.add(i, lanes[0]);
//! let operand = Operand { active: None, bounds: vec![Bound::inside(index, n)] };
//! p.operation(Operation { form: Form::Plain, lanes, operands: vec![operand] });
//! p.close();
//!
//! let Decision::Rewrite(plan) = p.decisions(Effort::Search)?.remove(0) else { unreachable!() };
//! // The vector load if its last lane is inside, and otherwise each lane under its own test.
//! assert!(matches!(plan.rungs[..], [Rung { action: Action::Whole, .. }, Rung { action: Action::Lanes(_), .. }]));
//! # Ok::<(), tileguard_ir::Error>(())
//! ```

mod control;
mod integers;
mod judge;
mod ladder;
mod lanes;
mod operators;
mod partial;
mod values;
mod witness;

pub use crate::prover::Interval;
pub use control::Variable;
pub use integers::{Arithmetic, Partiality, Predicate};
pub use judge::{Effort, Finding};
pub use partial::Cell;
pub use values::{Node, Program, Value};
pub use witness::Counterexample;

/// What a [`Bound`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A lane that breaks it is outside its buffer.
    Inside,
    /// The same, where the host's operation has a switch that skips the lanes past the end. The index rises with them.
    Clamp { is_on: bool },
    /// The operation is illegal without it, though its lanes may all be inside.
    Layout,
    /// `index` is an address, which must be a multiple of `size`, a constant power of two.
    Aligned,
    /// A lane that breaks it may or may not be inside. It is judged, and never guarded. Such bounds come last.
    Unguardable,
}

/// `0 <= index < size`, unless its role says otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub role: Role,
    pub index: Value,
    pub size: Value,
}

impl Bound {
    pub fn inside(index: Value, size: Value) -> Self {
        Self { role: Role::Inside, index, size }
    }
}

/// One buffer operand of one access: a site.
#[derive(Clone, Debug, Default)]
pub struct Operand {
    /// Which lanes touch memory. `None` is all.
    pub active: Option<Value>,
    pub bounds: Vec<Bound>,
}

/// What the host can make of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// It can be skipped, and be done lane by lane at a cost.
    Plain,
    /// It can be skipped, and takes a mask at no cost.
    Masked,
    /// It takes a mask, and nothing else.
    Predicated,
    /// An asynchronous copy from its second operand to its first.
    Async {
        /// Whether zeros are right for a source that is outside.
        zero_fills: bool,
        /// The fewest bytes that it can be cut down to.
        least_bytes: u32,
    },
    /// A warp runs it together. The host takes a rung only if its tests hold in all the threads.
    Collective,
    /// It cannot be rewritten.
    Fixed,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub form: Form,
    /// From [`Program::lanes`] or [`Program::open_lanes`]. A scalar access has none.
    pub lanes: Vec<Value>,
    /// One, or a destination and a source.
    pub operands: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    /// `index >= 0`
    Lower,
    /// `index < size`
    Upper,
    /// `index % bytes == 0`
    Multiple(u32),
}

impl Test {
    /// What may be wrong where it is not proved. `what` names the bound, such as "axis 1 of `A`".
    pub fn doubt(self, what: &str) -> String {
        match self {
            Self::Lower => format!("may be before the start of {what}"),
            Self::Upper => format!("may be past the end of {what}"),
            Self::Multiple(bytes) => format!("{what} may not be aligned to {bytes} bytes"),
        }
    }
}

/// The lane that a [`Check`] is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum At {
    Each,
    /// Bit `k` says that the operation's lane `k` is at its last value, and not at 0.
    Corner(u32),
}

/// A test of one bound of one operand, both by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub operand: usize,
    pub bound: usize,
    pub test: Test,
    pub at: At,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// The operation as it is.
    Whole,
    /// The copy, which writes zeros and reads nothing unless the checks hold.
    ZeroUnless(Vec<Check>),
    /// The copy, as several of so many bytes.
    Pieces(u32),
    /// Lane by lane, by a mask or a loop. A lane is outside an operand unless that operand's checks hold.
    Lanes(Vec<Check>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rung {
    pub checks: Vec<Check>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// It is proved.
    Keep,
    Rewrite(Plan),
    /// It is not proved, and its form is fixed, or only bounds that cannot be guarded are open.
    Unproved,
    /// The [partial operations](Program::defined_if) with these labels have to be made total first. The host then reads
    /// its function again.
    Define(Vec<usize>),
}

impl Decision {
    /// The labels of [`Self::Define`].
    pub fn undefined(&self) -> &[usize] {
        if let Self::Define(labels) = self { labels } else { &[] }
    }
}

/// What an operation becomes.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The new state of each [`Role::Clamp`] of the first operand, in order.
    pub clamps: Vec<bool>,
    /// Unless these hold, no lane is inside: a read gives the fill, and a write is dropped.
    pub guard: Vec<Check>,
    /// The first whose checks hold is taken. The last has none.
    pub rungs: Vec<Rung>,
}

impl Plan {
    /// Whether it adds any test, and does not only set clamps.
    pub fn has_checks(&self) -> bool {
        !self.guard.is_empty() || self.rungs[0] != Rung { checks: Vec::new(), action: Action::Whole }
    }
}
