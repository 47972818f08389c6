//! What a run can find.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Name, PlaceId, Span};

/// One thread of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([bx, by, bz], [x, y, z]) = (self.block, self.thread);
        write!(f, "block ({bx}, {by}, {bz}), thread ({x}, {y}, {z})")
    }
}

/// The raw rule that an access breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Breach {
    #[error("is outside axis {axis}, whose size is {size}")]
    Axis { axis: usize, size: i64 },
    #[error("runs outside the buffer, whose flattened extent is {extent}")]
    Extent { extent: i128 },
    #[error("is outside the storage that the view is of")]
    Parent,
    #[error("is not contiguous")]
    NotContiguous,
    #[error("is not aligned to {bytes} bytes")]
    Misaligned { bytes: u32 },
    #[error("has {bits} bits, which is no size that the hardware moves")]
    Size { bits: u32 },
    #[error("has a source size of {lanes} lanes, which is not a whole number of its bytes")]
    SourceSize { lanes: i64 },
    #[error("has a source size, but its whole granule is not inside the storage")]
    Granule,
    #[error("does not start at a multiple of 8 rows and of 16 columns")]
    MatrixStart,
}

/// An access that is illegal raw.
#[derive(Clone, Debug, PartialEq)]
pub struct Illegal {
    pub place: PlaceId,
    pub buffer: Name,
    pub position: Position,
    pub breach: Breach,
    /// The start of each subscript.
    pub indices: Vec<i64>,
    /// The flat offset of the first element, and the buffer's flattened extent.
    pub flat: (i128, i128),
    /// For each lane, whether it is inside.
    pub inside: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FaultKind {
    #[error("the access at `{}{:?}` {}", .0.buffer, .0.indices, .0.breach)]
    Illegal(Illegal),
    #[error("the kernel trapped")]
    Trap,
    #[error("this `assume` does not hold")]
    BrokenAssume,
    #[error("this reads a part of `{0}` that nothing wrote")]
    Unwritten(Name),
    #[error("this uses a `cp.async` destination in `{0}` before its `cp.wait`")]
    BeforeWait(Name),
    #[error("this uses another thread's `cp.async` destination in `{0}` with no `barrier` after the `cp.wait`")]
    BeforeBarrier(Name),
    #[error("this barrier cannot complete: thread {0:?} waits at another")]
    StuckBarrier([u32; 3]),
    #[error("this needs lane {0}, which does not run it")]
    MissingLane(usize),
    #[error("the 128 threads of a warpgroup must run this together, and on the same matrices")]
    SplitWarpgroup,
    #[error("this touches `{0}` while a `wgmma` uses it: it needs a `wgmma.wait` first")]
    BeforeProduct(Name),
    #[error("the run is past the limit of {0} steps")]
    StepLimit(u64),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{kind}, in {position}")]
pub struct Fault {
    pub kind: FaultKind,
    pub span: Span,
    pub position: Position,
}

/// The first pair of a [`BoundsCheck`](crate::BoundsCheck) that did not hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FailedCheck {
    pub bound: usize,
    pub index: i64,
    pub size: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Under [`Reading::KeepGoing`](super::Reading::KeepGoing), the first illegal access of each site.
    pub illegal: Vec<Illegal>,
    /// In a model, the first failure of each check, by its label.
    pub failed_checks: BTreeMap<u32, FailedCheck>,
    pub fault: Option<Fault>,
    pub steps: u64,
}
