//! The types of TIR.

use crate::host::Interval;

/// Has the codes and the layout of DLPack's `DLDataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct DType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const HANDLE: u8 = 3;
const BOOL: u8 = 6;

/// An integer type whose values are followed. A truth value has one bit.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Width {
    pub bits: u32,
    pub is_signed: bool,
}

impl Width {
    pub fn range(self) -> Interval {
        if self.is_signed { Interval::of_width(self.bits) } else { Interval::new(0, (1 << self.bits) - 1) }
    }
}

impl DType {
    pub const BOOL: Self = Self::scalar(BOOL, 8);
    pub const I32: Self = Self::scalar(INT, 32);
    pub const I64: Self = Self::scalar(INT, 64);
    pub const F32: Self = Self::scalar(FLOAT, 32);
    pub const HANDLE: Self = Self::scalar(HANDLE, 64);

    const fn scalar(code: u8, bits: u8) -> Self {
        Self { code, bits, lanes: 1 }
    }

    pub fn unsigned(bits: u32) -> Self {
        Self::scalar(UINT, bits as u8)
    }

    pub fn with_lanes(self, lanes: u32) -> Self {
        Self { lanes: lanes as u16, ..self }
    }

    pub(super) fn lane_count(self) -> u32 {
        self.lanes.max(1).into()
    }

    /// The type of one lane.
    pub(super) fn lane(self) -> Self {
        self.with_lanes(1)
    }

    /// Of all its lanes.
    pub(super) fn size_in_bits(self) -> u32 {
        u32::from(self.bits) * self.lane_count()
    }

    pub(super) fn is_bool(self) -> bool {
        self.code == BOOL
    }

    pub(super) fn is_handle(self) -> bool {
        self.code == HANDLE
    }

    pub(super) fn is_unsigned(self) -> bool {
        self.code == UINT
    }

    pub(super) fn is_integer(self) -> bool {
        matches!(self.code, INT | UINT)
    }

    pub(super) fn is_u64(self) -> bool {
        self.lane() == Self::unsigned(64)
    }

    /// `None` for a type that is no integer, and for `uint64`, which an `i64` cannot stand for.
    pub(super) fn width(self) -> Option<Width> {
        match (self.code, self.bits) {
            (BOOL, _) => Some(Width { bits: 1, is_signed: false }),
            (INT, 1..=64) | (UINT, 1..64) => Some(Width { bits: self.bits.into(), is_signed: self.code == INT }),
            _ => None,
        }
    }

    pub(super) fn range(self) -> Option<Interval> {
        self.width().map(Width::range)
    }
}
