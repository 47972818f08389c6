//! An access of a host: its operands, the bounds that they have to keep, and the checks that a guard can make.

use super::values::Value;

/// What a [`Bound`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A lane that breaks it is outside its buffer.
    Inside,
    /// The same, where the host's operation has a switch that skips the lanes past the end. The index rises with them.
    Clamp { is_on: bool },
    /// The operation is illegal without it, though its lanes may all be inside.
    Layout,
    /// `index` is an address in units of `unit_bits`, and must be a multiple of `size`, a constant power of two.
    /// A guard may test the first lane of `address` in its place.
    Aligned { unit_bits: u32, address: Value },
    /// A lane that breaks it may or may not be inside. It is judged, and never guarded.
    Unguardable,
}

/// What a bound is of, for a diagnostic. A buffer is given by its label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Axis {
        buffer: usize,
        axis: usize,
    },
    /// All from the buffer's first element to its last.
    Span(usize),
    Storage(usize),
    /// The elements of one row, whose length is the size.
    Row(usize),
    Address(usize),
    /// That the lanes follow each other in memory.
    Contiguity,
    CopySize,
    SourceSize,
}

/// `0 <= index < size`, unless its role says otherwise. [`View`](crate::host::View) derives these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub role: Role,
    pub index: Value,
    pub size: Value,
    pub subject: Subject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Read,
    Write,
    Atomic,
    /// A view is handed to code that may touch any of it, or none.
    View,
}

/// One buffer operand of one access: a site.
#[derive(Clone, Debug)]
pub struct Operand {
    /// The adapter's label for the buffer.
    pub buffer: usize,
    pub verb: Verb,
    /// Which lanes touch memory. `None` is all.
    pub active: Option<Value>,
    pub bounds: Vec<Bound>,
    /// Other bounds under which it is inside, such as those of another reading that the host allows. If all of them are
    /// proved, only its layout and its alignment are left to prove.
    pub alternative: Option<Vec<Bound>>,
    /// Whether the author has said what an element outside reads as. Such an element never traps.
    pub has_declared_fill: bool,
}

impl Operand {
    pub fn new(buffer: usize, verb: Verb, active: Option<Value>, bounds: Vec<Bound>) -> Self {
        Self { buffer, verb, active, bounds, alternative: None, has_declared_fill: false }
    }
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
    /// A `cp.async` from its second operand to its first. [`AsyncCopy`](crate::host::AsyncCopy) makes one.
    Async { bits: u32, piece_bits: u32, zero_fills: bool },
    /// A warp runs it together. The host takes a rung only if its tests hold in all the threads.
    Collective,
    /// It cannot be rewritten.
    Fixed,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub form: Form,
    /// From [`Program::lanes`](super::Program::lanes) or `open_lanes`. A scalar access has none.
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
    /// `index % n == 0`
    Multiple(u32),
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
