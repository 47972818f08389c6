//! Buffers whose sizes are known, and their contents on the host.

use smallvec::SmallVec;

use crate::{Buffer, ExprId, Scalar};

/// A buffer's shape in one launch. Sizes saturate far above anything that an offset can bring back into a buffer.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub dims: SmallVec<[i64; 4]>,
    pub strides: SmallVec<[i128; 4]>,
    /// The flattened extent, in elements.
    pub extent: i128,
}

impl Layout {
    /// Calls `value` on the dimensions, then on the strides.
    pub fn of(buffer: &Buffer, mut value: impl FnMut(ExprId) -> i64) -> Self {
        let dims: SmallVec<[i64; 4]> = buffer.dims.iter().map(|&dim| value(dim)).collect();
        let row_major =
            |axis: usize| dims[axis + 1..].iter().fold(1, |size: i128, &dim| size.saturating_mul(dim.into()));
        let strides: SmallVec<[i128; 4]> = match &buffer.strides {
            Some(strides) => strides.iter().map(|&stride| value(stride).into()).collect(),
            None => (0..dims.len()).map(row_major).collect(),
        };
        let mut layout = Self { dims, strides, extent: 0 };
        if layout.dims.iter().all(|&dim| dim > 0) && layout.strides.iter().all(|&stride| stride >= 0) {
            layout.extent = layout.flatten(layout.dims.iter().map(|&dim| i128::from(dim) - 1)).saturating_add(1);
        }
        layout
    }

    /// The offset of an element, in elements.
    pub fn flatten(&self, indices: impl IntoIterator<Item = i128>) -> i128 {
        let parts = indices.into_iter().zip(&self.strides).map(|(index, &stride)| index.saturating_mul(stride));
        parts.fold(0, i128::saturating_add)
    }

    pub fn bytes(&self, element: Scalar) -> u64 {
        element.bytes_for(self.extent.try_into().unwrap_or(u64::MAX))
    }
}

/// The flattened storage of a buffer. Floats are passed as their bits.
#[derive(Clone, Debug, PartialEq)]
pub struct Elements {
    element: Scalar,
    len: usize,
    bytes: Vec<u8>,
}

impl Elements {
    pub fn zeros(element: Scalar, len: usize) -> Self {
        Self { element, len, bytes: vec![0; element.bytes_for(len as u64) as usize] }
    }

    pub fn from_values(element: Scalar, values: &[i64]) -> Self {
        let mut elements = Self::zeros(element, values.len());
        values.iter().enumerate().for_each(|(at, &value)| elements.set(at, value));
        elements
    }

    pub fn element(&self) -> Scalar {
        self.element
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    pub fn values(&self) -> impl Iterator<Item = i64> {
        (0..self.len).map(|at| self.get(at))
    }

    pub fn get(&self, at: usize) -> i64 {
        self.read(at * self.element.bits() as usize, self.element)
    }

    pub fn set(&mut self, at: usize, value: i64) {
        self.write(at * self.element.bits() as usize, self.element, value);
    }

    /// Reads a `scalar` that starts at any nibble.
    pub(crate) fn read(&self, bit: usize, scalar: Scalar) -> i64 {
        let bytes = &self.bytes[bit / 8..(bit + scalar.bits() as usize).div_ceil(8)];
        scalar.wrap((bytes.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte)) >> (bit % 8)) as i64)
    }

    pub(crate) fn write(&mut self, bit: usize, scalar: Scalar, value: i64) {
        let [mask, bits] = [-1, value].map(|value| u128::from(scalar.truncate(value)) << (bit % 8));
        for (at, byte) in self.bytes[bit / 8..(bit + scalar.bits() as usize).div_ceil(8)].iter_mut().enumerate() {
            *byte = *byte & !(mask >> (8 * at)) as u8 | (bits >> (8 * at)) as u8;
        }
    }
}

/// What a launch is given, each list in the order of the parameters. Floats are passed as their bits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arguments {
    pub scalars: Vec<i64>,
    pub buffers: Vec<Elements>,
}
