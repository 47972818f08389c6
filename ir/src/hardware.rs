//! The sizes that one instruction of the GPU moves. Whatever it moves at once is contiguous, and aligned to its size.

/// The widest load, store or `cp.async`.
pub const VECTOR_BITS: u32 = 128;
/// The widest load or store of global memory from sm_100 on. A host may emit it, and tileguard does not.
pub const WIDE_VECTOR_BITS: u32 = 256;
/// The narrowest `cp.async`.
pub const MIN_COPY_BITS: u32 = 32;
/// One row of a matrix that `ldmatrix` reads.
pub const MATRIX_ROW_BITS: u32 = 128;

pub fn is_vector_size(bits: u32) -> bool {
    bits.is_power_of_two() && (8..=VECTOR_BITS).contains(&bits)
}

/// Whether a `cp.async` has this size.
pub fn is_copy_size(bits: u32) -> bool {
    is_vector_size(bits) && bits >= MIN_COPY_BITS
}

/// The widest load or store on `sm_{capability}`.
pub fn widest_vector(capability: u32) -> u32 {
    if capability >= 100 { WIDE_VECTOR_BITS } else { VECTOR_BITS }
}

/// The sizes, largest first, that cut `bits` into powers of two no wider than a vector.
pub fn chunks(mut bits: u32) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let size = 1 << bits.min(VECTOR_BITS).checked_ilog2()?;
        bits -= size;
        Some(size)
    })
}
