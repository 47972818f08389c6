//! What the user wants of an element that is outside its buffer.

use super::guard::Effort;

/// What becomes of an element that is outside its buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum OutOfBounds {
    /// It reads as the fill, and a write to it is dropped.
    #[default]
    Fill,
    /// It stops the kernel, unless its buffer declares a fill.
    Trap,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub out_of_bounds: OutOfBounds,
    /// Makes the guards count what they drop. A kernel gets a last parameter for that: see [`Drops`](crate::Drops).
    pub count_drops: bool,
    /// Guards each element of a kernel by itself, with no fast path. This is a baseline for benchmarks.
    pub each_element: bool,
}

/// What a guard does for an element that it finds outside, besides giving the fill or dropping the write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outside {
    Ignore,
    Trap,
    Count,
}

impl Options {
    pub(crate) fn outside(self, has_declared_fill: bool) -> Outside {
        match self.out_of_bounds {
            OutOfBounds::Trap if !has_declared_fill => Outside::Trap,
            _ if self.count_drops => Outside::Count,
            _ => Outside::Ignore,
        }
    }

    /// Whether some guard may trap or count.
    pub(crate) fn is_watching(self) -> bool {
        self.outside(false) != Outside::Ignore
    }

    /// Whether every element must come to a guard of its own.
    pub(crate) fn wants_elements(self) -> bool {
        self.is_watching() || self.each_element
    }
}

/// How the plans of one round are made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub options: Options,
    pub effort: Effort,
}
