//! Adds plain operations to a block.

use itertools::Itertools;
use melior::Context;
use melior::ir::attribute::{AttributeLike, DenseElementsAttribute};
use melior::ir::operation::{OperationBuilder, OperationLike};
use melior::ir::r#type::IntegerType;
use melior::ir::*;

use super::snapshot::{Handle, Ssa};
use super::types::{complex_part, lane_type, shape_of, signless, vector_of};
use crate::ir::Compare;

/// A failure is a fault of the adapter.
pub type Written<T> = Result<T, String>;

/// The zero of a number type, or of a vector of one.
pub fn zero_of(ty: Type) -> Option<Attribute> {
    let lane = complex_part(ty).unwrap_or(lane_type(ty));
    let zero = if lane.is_float() { "0.0" } else { (lane.is_integer() || lane.is_index()).then_some("0")? };
    let text = match complex_part(ty) {
        Some(part) => format!("[{zero} : {part}, {zero} : {part}]"),
        None if ty.is_vector() => format!("dense<{zero}> : {ty}"),
        None => format!("{zero} : {ty}"),
    };
    let context = ty.context();
    // SAFETY: the reference points into `context`, and is not kept.
    shape_of(ty).and_then(|_| Attribute::parse(unsafe { context.to_ref() }, &text))
}

#[derive(Clone, Copy)]
pub struct Ops<'c> {
    pub context: &'c Context,
    pub location: Location<'c>,
    /// New operations go before this one.
    pub before: Handle<'c>,
}

impl<'c> Ops<'c> {
    pub fn before(context: &'c Context, op: Handle<'c>) -> Self {
        Self { context, location: op.location(), before: op }
    }

    pub fn index(&self) -> Type<'c> {
        Type::index(self.context)
    }

    pub fn integer(&self, bits: u32) -> Type<'c> {
        IntegerType::new(self.context, bits).into()
    }

    pub fn parse(&self, text: &str) -> Written<Attribute<'c>> {
        Attribute::parse(self.context, text).ok_or_else(|| format!("`{text}` is no attribute"))
    }

    pub fn insert(&self, op: Operation<'c>) -> Written<Handle<'c>> {
        let block = OperationLike::block(&self.before).ok_or("an access is in no block")?;
        Ok(BlockLike::insert_operation_before(&block, self.before, op))
    }

    pub fn builder(&self, name: &str, operands: &[Ssa<'c>], results: &[Type<'c>]) -> OperationBuilder<'c> {
        OperationBuilder::new(name, self.location).add_operands(operands).add_results(results)
    }

    pub fn build(&self, builder: OperationBuilder<'c>) -> Written<Vec<Ssa<'c>>> {
        Ok(results_of(self.insert(builder.build().map_err(|error| error.to_string())?)?))
    }

    pub fn op_with(
        &self,
        name: &str,
        operands: &[Ssa<'c>],
        results: &[Type<'c>],
        attributes: &[(&str, Attribute<'c>)],
    ) -> Written<Vec<Ssa<'c>>> {
        let attributes =
            attributes.iter().map(|&(name, value)| (Identifier::new(self.context, name), value)).collect_vec();
        self.build(self.builder(name, operands, results).add_attributes(&attributes))
    }

    /// An operation with one result and no attributes.
    pub fn op(&self, name: &str, operands: &[Ssa<'c>], result: Type<'c>) -> Written<Ssa<'c>> {
        Ok(self.op_with(name, operands, &[result], &[])?[0])
    }

    /// An operation of `arith` whose result is like its last operand.
    pub fn arith(&self, name: &str, operands: &[Ssa<'c>]) -> Written<Ssa<'c>> {
        self.op(&format!("arith.{name}"), operands, operands[operands.len() - 1].r#type())
    }

    /// `value` in each lane of `ty`.
    pub fn constant(&self, value: Attribute<'c>, ty: Type<'c>) -> Written<Ssa<'c>> {
        if complex_part(ty).is_some() {
            return Ok(self.op_with("complex.constant", &[], &[ty], &[("value", value)])?[0]);
        }
        // `arith` has no signed or unsigned types, and the lowering drops this cast.
        if let Some(plain) = signless(lane_type(ty), self.context) {
            let scalar = if value.is_dense_elements() {
                DenseElementsAttribute::try_from(value).map(|it| it.splat_value()).ok()
            } else {
                Some(value)
            };
            let number = scalar.map(|scalar| scalar.to_string()).unwrap_or_default();
            let bits = self.parse(&format!("{} : {plain}", number.split(' ').next().unwrap_or_default()))?;
            let shape = shape_of(ty).filter(|_| ty.is_vector());
            let bits = self.constant(bits, shape.map_or(plain, |shape| vector_of(&shape, plain)))?;
            return self.op("builtin.unrealized_conversion_cast", &[bits], ty);
        }
        let value = if value.r#type() == ty { value } else { DenseElementsAttribute::splat(ty, value).into() };
        Ok(self.op_with("arith.constant", &[], &[ty], &[("value", value)])?[0])
    }

    pub fn number(&self, value: i64, ty: Type<'c>) -> Written<Ssa<'c>> {
        self.constant(attribute::IntegerAttribute::new(lane_type(ty), value).into(), ty)
    }

    /// `value`, or a vector of it, as `ty` is.
    pub fn broadcast(&self, value: Ssa<'c>, ty: Type<'c>) -> Written<Ssa<'c>> {
        if value.r#type() == ty { Ok(value) } else { self.op("vector.broadcast", &[value], ty) }
    }

    /// The type of `model`, with other lanes.
    pub fn like(&self, model: Ssa<'c>, lane: Type<'c>) -> Type<'c> {
        shape_of(model.r#type()).filter(|_| model.r#type().is_vector()).map_or(lane, |shape| vector_of(&shape, lane))
    }

    pub fn compare(&self, op: Compare, a: Ssa<'c>, b: Ssa<'c>) -> Written<Ssa<'c>> {
        let order = [Compare::Eq, Compare::Ne, Compare::Lt, Compare::Le, Compare::Gt, Compare::Ge];
        self.compare_by_number(order.iter().position(|&other| other == op).unwrap_or(0), a, b)
    }

    pub fn compare_by_number(&self, predicate: usize, a: Ssa<'c>, b: Ssa<'c>) -> Written<Ssa<'c>> {
        let predicate = attribute::IntegerAttribute::new(self.integer(64), predicate as i64).into();
        Ok(self.op_with("arith.cmpi", &[a, b], &[self.like(a, self.integer(1))], &[("predicate", predicate)])?[0])
    }

    pub fn cast(&self, value: Ssa<'c>, lane: Type<'c>) -> Written<Ssa<'c>> {
        if lane_type(value.r#type()) == lane {
            Ok(value)
        } else {
            self.op("arith.index_cast", &[value], self.like(value, lane))
        }
    }

    pub fn affine_apply(&self, map: AffineMap<'c>, operands: &[Ssa<'c>]) -> Written<Ssa<'c>> {
        // SAFETY: any map makes an attribute.
        let map = unsafe { Attribute::from_raw(mlir_sys::mlirAffineMapAttrGet(map.to_raw())) };
        Ok(self.op_with("affine.apply", operands, &[self.index()], &[("map", map)])?[0])
    }

    /// Stops the program unless `condition` holds.
    pub fn assert(&self, condition: Ssa<'c>, message: &str) -> Written<()> {
        let message = attribute::StringAttribute::new(self.context, message).into();
        self.op_with("cf.assert", &[condition], &[], &[("msg", message)]).map(drop)
    }
}

pub fn results_of(op: Handle) -> Vec<Ssa> {
    OperationLike::results(&op).map(Into::into).collect()
}

pub fn editable<'c>(op: Handle<'c>) -> operation::OperationRefMut<'c, 'c> {
    // SAFETY: the pass has the function to itself, and holds no reference into the operation.
    unsafe { operation::OperationRefMut::from_raw(op.to_raw()) }
}
