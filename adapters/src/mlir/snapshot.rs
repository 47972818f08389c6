//! Copies a function out of MLIR, and keeps the way back to each operation and value.

use melior::ir::attribute::{ArrayAttribute, AttributeLike, DenseElementsAttribute, IntegerAttribute};
use melior::ir::attribute::{DenseI32ArrayAttribute, DenseI64ArrayAttribute};
use melior::ir::operation::{OperationLike, OperationResult};
use melior::ir::*;
use rustc_hash::FxHashMap;

use super::types::{integer_bits, lane_type, shape_of};
use crate::ir::deep;
use crate::ssa::{self, Id, Op, Ty};

pub type Handle<'c> = OperationRef<'c, 'c>;
pub type Ssa<'c> = Value<'c, 'c>;

/// A longer constant is not read.
const MAX_LISTED: usize = 4096;

/// The cases of the enumerations that are read, which MLIR's C interface shows only as text.
const ENUMERATIONS: [(&str, &[&str]); 2] =
    [("dimension", &["x", "y", "z"]), ("pred", &["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"])];

#[derive(Default)]
pub struct Snapshot<'c> {
    /// By [`Op::handle`].
    pub ops: Vec<Handle<'c>>,
    /// Both by [`Id`].
    pub values: Vec<Ssa<'c>>,
    pub types: Vec<Ty>,
    /// The functions inside, which are not copied.
    pub functions: Vec<Handle<'c>>,
    ids: FxHashMap<usize, Id>,
}

pub fn name_of(op: OperationRef) -> String {
    op.name().as_string_ref().as_str().unwrap_or_default().into()
}

pub fn is_function(name: &str) -> bool {
    matches!(name, "func.func" | "gpu.func")
}

pub fn blocks_of<'c>(region: RegionRef<'c, 'c>) -> impl Iterator<Item = BlockRef<'c, 'c>> {
    std::iter::successors(region.first_block(), BlockLike::next_in_region)
}

pub fn ops_of<'c>(block: BlockRef<'c, 'c>) -> impl Iterator<Item = Handle<'c>> {
    std::iter::successors(BlockLike::first_operation(&block), OperationLike::next_in_block)
}

impl<'c> Snapshot<'c> {
    fn id(&mut self, value: Ssa<'c>) -> Id {
        *self.ids.entry(value.to_raw().ptr as usize).or_insert_with(|| {
            let ty = value.r#type();
            self.types.push(match shape_of(ty) {
                Some(shape) => Ty { bits: integer_bits(lane_type(ty)), shape },
                None => Ty::default(),
            });
            self.values.push(value);
            self.values.len() - 1
        })
    }

    /// Gives each use of an operation's results a new value, here too, and removes it.
    ///
    /// # Safety
    /// The values must have the types of the results, and nothing may use the operation's handle afterwards.
    pub unsafe fn replace(&mut self, op: Handle<'c>, values: &[Ssa<'c>]) {
        for (old, &new) in OperationLike::results(&op).zip(values) {
            if let Some(id) = self.ids.remove(&(old.to_raw().ptr as usize)) {
                self.ids.insert(new.to_raw().ptr as usize, id);
                self.values[id] = new;
            }
        }
        // SAFETY: the caller answers for both.
        unsafe {
            for (old, new) in OperationLike::results(&op).zip(values) {
                mlir_sys::mlirValueReplaceAllUsesOfWith(old.to_raw(), new.to_raw());
            }
            mlir_sys::mlirOperationDestroy(op.to_raw());
        }
    }

    /// `None` for a value that was made after the copy.
    pub fn id_of(&self, value: Ssa<'c>) -> Option<Id> {
        self.ids.get(&(value.to_raw().ptr as usize)).copied()
    }

    pub fn copy(&mut self, op: Handle<'c>, siblings: &FxHashMap<usize, usize>) -> Op {
        let attribute = |(name, value): (Identifier, Attribute)| {
            let name = name.as_string_ref().as_str().ok()?.to_owned();
            let values = ints_of(value).or_else(|| case_of(&name, value))?;
            Some((name, values))
        };
        let (handle, position) = (self.ops.len(), |block: BlockRef| siblings[&(block.to_raw().ptr as usize)]);
        self.ops.push(op);
        Op {
            handle,
            name: name_of(op),
            operands: OperationLike::operands(&op).map(|value| self.id(value)).collect(),
            results: OperationLike::results(&op).map(|result| self.id(result.into())).collect(),
            attributes: op.attributes().filter_map(attribute).collect(),
            regions: OperationLike::regions(&op).map(|region| deep(|| self.region(region))).collect(),
            successors: op.successors().map(position).collect(),
        }
    }

    fn region(&mut self, region: RegionRef<'c, 'c>) -> Vec<ssa::Block> {
        let positions = blocks_of(region).enumerate().map(|(at, block)| (block.to_raw().ptr as usize, at)).collect();
        blocks_of(region).map(|block| self.block(block, &positions)).collect()
    }

    fn block(&mut self, block: BlockRef<'c, 'c>, siblings: &FxHashMap<usize, usize>) -> ssa::Block {
        let arguments = (0..block.argument_count()).flat_map(|at| BlockLike::argument(&block, at));
        let mut copy = ssa::Block { arguments: arguments.map(|it| self.id(it.into())).collect(), ops: Vec::new() };
        for op in ops_of(block) {
            if op.region_count() > 0 && is_function(&name_of(op)) {
                self.functions.push(op);
            } else {
                copy.ops.push(self.copy(op, siblings));
            }
        }
        copy
    }
}

fn case_of(name: &str, attribute: Attribute) -> Option<Vec<i64>> {
    let cases = ENUMERATIONS.iter().find(|it| it.0 == name)?.1;
    let text = attribute.to_string();
    let case = text.trim_end_matches('>').rsplit([' ', '<']).next()?;
    Some(vec![cases.iter().position(|&other| other == case)? as i64])
}

/// melior prints whatever it fails to convert, which is slow, so each conversion here is tested for first.
pub fn as_result<'c, 'a>(value: Value<'c, 'a>) -> Option<OperationResult<'c, 'a>> {
    value.is_operation_result().then(|| value.try_into().ok())?
}

pub fn int_of(attribute: Attribute) -> Option<i64> {
    let is_narrow = attribute.is_integer() && integer_bits(attribute.r#type()).is_some();
    is_narrow.then(|| IntegerAttribute::try_from(attribute).ok().map(|it| it.value()))?
}

fn ints_of(attribute: Attribute) -> Option<Vec<i64>> {
    if attribute.is_dense_i64_array() {
        let list = DenseI64ArrayAttribute::try_from(attribute).ok()?;
        (0..list.len()).map(|at| list.element(at).ok()).collect()
    } else if attribute.is_dense_i32_array() {
        let list = DenseI32ArrayAttribute::try_from(attribute).ok()?;
        (0..list.len()).map(|at| list.element(at).ok().map(i64::from)).collect()
    } else if attribute.is_array() {
        elements_of(attribute).map(int_of).collect()
    } else if attribute.is_dense_int_elements() {
        dense_ints(attribute)
    } else {
        attribute.is_unit().then(Vec::new).or_else(|| Some(vec![int_of(attribute)?]))
    }
}

/// Nothing, unless it is an array.
pub fn elements_of<'c>(attribute: Attribute<'c>) -> impl Iterator<Item = Attribute<'c>> {
    let array = attribute.is_array().then(|| ArrayAttribute::try_from(attribute));
    array.into_iter().flatten().flat_map(|array| (0..array.len()).flat_map(move |at| array.element(at)))
}

fn dense_ints(attribute: Attribute) -> Option<Vec<i64>> {
    let dense = DenseElementsAttribute::try_from(attribute).ok()?;
    if dense.is_splat() && attribute.r#type().is_vector() {
        return Some(vec![int_of(dense.splat_value())?]);
    }
    let element = |at| match integer_bits(lane_type(attribute.r#type()))? {
        1 => dense.bool_element(at).ok().map(i64::from),
        8 => dense.i8_element(at).ok().map(i64::from),
        16 => dense.i16_element(at).ok().map(i64::from),
        32 => dense.i32_element(at).ok().map(i64::from),
        // SAFETY: `index` and `i64` elements are both stored as 64 bits, and the position is within them.
        64 => Some(unsafe { mlir_sys::mlirDenseElementsAttrGetIndexValue(attribute.to_raw(), at as isize) } as i64),
        _ => None,
    };
    (dense.len() <= MAX_LISTED).then(|| (0..dense.len()).map(element).collect())?
}
