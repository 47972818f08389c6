//! Reads a DLPack capsule. The tensor is only borrowed, so the capsule still frees it.

use std::ffi::c_void;
use std::ops::Range;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tileguard::ir::Scalar;

#[repr(C)]
struct Raw {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Raw,
}

/// A write to a copy would be lost.
const READ_ONLY_OR_COPIED: u64 = 0b11;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Device {
    Host,
    Cuda(usize),
    Other,
}

pub struct Tensor {
    pub address: u64,
    pub device: Device,
    /// `None` for a type that the IR lacks.
    pub element: Option<Scalar>,
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    pub is_read_only: bool,
    /// The memory that its library says is behind it. PyTorch's can be freed or shrunk under a tensor.
    storage: Range<u64>,
}

impl Tensor {
    /// `storage` is an address and a size, if they are known.
    pub fn of(capsule: &Bound<PyCapsule>, storage: Option<(u64, u64)>) -> PyResult<Self> {
        // SAFETY: the protocol says what a capsule of each name points to, which lives as long as the capsule.
        let (raw, is_read_only) = unsafe {
            match capsule.pointer_checked(Some(c"dltensor_versioned")) {
                Ok(pointer) => {
                    let versioned = pointer.cast::<Versioned>().as_ref();
                    (&versioned.tensor, versioned.flags & READ_ONLY_OR_COPIED != 0)
                }
                Err(_) => (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Raw>().as_ref(), false),
            }
        };
        // SAFETY: each list that is there has one entry for each axis.
        let list = |start: *const i64| {
            (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, raw.rank as usize) }.to_vec())
        };
        let shape = list(raw.shape).unwrap_or_default();
        let row_major = || (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
        let name = match (raw.code, raw.lanes) {
            (0, 1) => format!("i{}", raw.bits),
            (1 | 6, 1) => format!("u{}", raw.bits),
            (2, 1) => format!("f{}", raw.bits),
            (4, 1) => format!("bf{}", raw.bits),
            (10, 1) => "f8e4m3".into(),
            (12, 1) => "f8e5m2".into(),
            // Two 4-bit floats in a byte.
            (17, 2) => "u8".into(),
            _ => String::new(),
        };
        Ok(Self {
            address: raw.data as u64 + raw.byte_offset,
            device: match raw.device_type {
                1 | 3 => Device::Host,
                2 | 13 => Device::Cuda(raw.device_id as usize),
                _ => Device::Other,
            },
            element: name.parse().ok(),
            strides: list(raw.strides).unwrap_or_else(row_major),
            shape,
            is_read_only,
            storage: match storage.unwrap_or((raw.data as u64, u64::MAX)) {
                (0, _) => 0..0,
                (start, bytes) => start..start.saturating_add(bytes),
            },
        })
    }

    /// Whether its elements follow each other in row-major order.
    pub fn is_contiguous(&self) -> bool {
        let is_in_order =
            |axis: usize| self.shape[axis] == 1 || self.strides[axis] == self.shape[axis + 1..].iter().product::<i64>();
        self.shape.contains(&0) || (0..self.shape.len()).all(is_in_order)
    }

    pub fn span(&self) -> Range<u64> {
        self.address..self.address + self.bytes()
    }

    pub fn has_memory(&self) -> bool {
        self.bytes() == 0 || self.storage.start <= self.address && self.span().end <= self.storage.end
    }

    /// From its first element to its last.
    pub fn bytes(&self) -> u64 {
        let last: i64 = self.shape.iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride).sum();
        let count = if self.shape.contains(&0) { 0 } else { last.max(0) as u64 + 1 };
        self.element.map_or(0, |element| element.bytes_for(count))
    }
}
