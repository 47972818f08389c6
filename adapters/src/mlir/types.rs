//! What the adapter reads of MLIR's types.

use melior::ir::r#type::IntegerType;
use melior::ir::*;
use mlir_sys::*;

/// MLIR's mark for a size, a stride or an offset that is not known until run time.
const DYNAMIC: i64 = i64::MIN;

fn known(value: i64) -> Option<i64> {
    (value != DYNAMIC).then_some(value)
}

/// The sizes of a ranked memref, tensor or vector.
pub fn sizes_of(ty: Type) -> Vec<Option<i64>> {
    // SAFETY: each call is made on a shaped type with a rank, and for one of its axes.
    unsafe {
        let rank =
            if ty.is_shaped() && mlirShapedTypeHasRank(ty.to_raw()) { mlirShapedTypeGetRank(ty.to_raw()) } else { 0 };
        (0..rank as isize).map(|axis| known(mlirShapedTypeGetDimSize(ty.to_raw(), axis))).collect()
    }
}

/// The element of a shaped type. Any other type is its own.
pub fn lane_type(ty: Type) -> Type {
    // SAFETY: it is shaped.
    if ty.is_shaped() { unsafe { Type::from_raw(mlirShapedTypeGetElementType(ty.to_raw())) } } else { ty }
}

/// The lanes of a vector of a fixed size, and none for a scalar.
pub fn shape_of(ty: Type) -> Option<Vec<u32>> {
    let has_lanes = !ty.is_shaped() || ty.is_vector() && !ty.is_scalable_vector();
    has_lanes.then(|| sizes_of(ty).into_iter().map(|size| size?.try_into().ok()).collect())?
}

pub fn vector_of<'c>(shape: &[u32], lane: Type<'c>) -> Type<'c> {
    Type::vector(&shape.iter().map(|&size| size.into()).collect::<Vec<_>>(), lane)
}

fn as_integer(ty: Type) -> Option<IntegerType> {
    ty.is_integer().then(|| ty.try_into().ok())?
}

/// The type of the real and of the imaginary part.
pub fn complex_part(ty: Type) -> Option<Type> {
    // SAFETY: the second call is made on a complex type.
    unsafe { mlirTypeIsAComplex(ty.to_raw()).then(|| Type::from_raw(mlirComplexTypeGetElementType(ty.to_raw()))) }
}

/// For a signed or an unsigned integer, the plain one of its width.
pub fn signless<'c>(ty: Type<'c>, context: &'c melior::Context) -> Option<Type<'c>> {
    as_integer(ty)
        .filter(|integer| !integer.is_signless())
        .map(|integer| IntegerType::new(context, integer.width()).into())
}

/// Of an `index`, or of an integer that `arith` takes and that has at most 64.
pub fn integer_bits(ty: Type) -> Option<u32> {
    let signless = as_integer(ty).filter(IntegerType::is_signless).map(|it| it.width());
    signless.filter(|bits| (1..=64).contains(bits)).or(ty.is_index().then_some(64))
}

pub fn scalar_bits(ty: Type) -> Option<u32> {
    let integer = as_integer(ty).map(|it| it.width());
    integer.or(ty.is_index().then_some(64)).or_else(|| ty.is_float().then(|| ty.float_width()))
}

/// How far apart the LLVM lowering puts the elements of a memref.
pub fn element_bytes(ty: Type) -> Option<i64> {
    if let Some(part) = complex_part(ty) {
        return Some(2 * element_bytes(part)?);
    }
    let (shape, bits) = (shape_of(ty)?, scalar_bits(lane_type(ty)).filter(|&bits| bits <= 128)?);
    let (last, rows) = shape.split_last().unwrap_or((&1, &[]));
    let row = (u64::from(*last) * u64::from(bits)).div_ceil(8).next_power_of_two();
    rows.iter().try_fold(row as i64, |bytes, &count| bytes.checked_mul(count.into()))
}

/// What the LLVM lowering takes the address of an element to be a multiple of.
pub fn element_alignment(ty: Type) -> Option<i64> {
    let last_row = shape_of(ty)
        .filter(|_| ty.is_vector())
        .and_then(|shape| Some(vector_of(shape.last_chunk::<1>()?, lane_type(ty))));
    element_bytes(complex_part(ty).or(last_row).unwrap_or(ty))
}

pub struct MemrefType<'c> {
    pub element: Type<'c>,
    pub sizes: Vec<Option<i64>>,
    pub is_row_major: bool,
    /// The offset, then the strides, if the layout has any.
    pub layout: Option<Vec<Option<i64>>>,
    pub is_shared: bool,
    pub has_space: bool,
}

impl<'c> MemrefType<'c> {
    pub fn of(ty: Type<'c>) -> Option<Self> {
        ty.is_mem_ref().then_some(())?;
        let (memref, sizes) = (r#type::MemRefType::try_from(ty).ok()?, sizes_of(ty));
        let mut layout = vec![0; 1 + sizes.len()];
        let (offset, strides) = layout.split_at_mut(1);
        // SAFETY: there is room for a stride of each axis. melior's wrapper does not say whether it found any.
        let found = unsafe { mlirMemRefTypeGetStridesAndOffset(ty.to_raw(), strides.as_mut_ptr(), &mut offset[0]) };
        let space = memref.memory_space().map(|space| space.to_string());
        Some(Self {
            element: lane_type(ty),
            is_row_major: memref.layout().is_affine_map() && memref.affine_map().is_identity(),
            layout: (found.value != 0).then(|| layout.into_iter().map(known).collect()),
            has_space: space.is_some(),
            is_shared: space.is_some_and(|space| space.starts_with("3 ") || space.contains("workgroup")),
            sizes,
        })
    }
}

/// Whether an operation that is given a value of this type can reach memory through it. A tensor becomes memory.
pub fn reaches_memory(ty: Type) -> bool {
    let (lane, words) = (lane_type(ty), ["ptr", "memref", "descriptor", "tensormap", "mbarrier.group"]);
    let is_pointer = || scalar_bits(lane).is_none() && words.iter().any(|word| lane.to_string().contains(word));
    ty.is_mem_ref() || ty.is_unranked_mem_ref() || ty.is_tensor() || is_pointer()
}
