//! The maps, sets, loops and branches of `affine`.

use melior::ir::attribute::AttributeLike;
use melior::ir::*;
use mlir_sys::*;
use rustc_hash::FxHashMap;

use super::reader::Reader;
use crate::host::{Program, Value};
use crate::ir::{Binary, Compare, deep};
use crate::ssa::{Id, Importer, Op};

pub fn map_of(attribute: Attribute) -> Option<AffineMap> {
    // SAFETY: it is a map.
    attribute.is_affine_map().then(|| unsafe { AffineMap::from_raw(mlirAffineMapAttrGetValue(attribute.to_raw())) })
}

pub fn results_of<'c>(map: AffineMap<'c>) -> impl Iterator<Item = AffineExpr<'c>> {
    (0..map.result_count()).flat_map(move |at| map.result(at))
}

/// How to work out a divisor that has to be positive.
pub enum Divisor<'c> {
    Ssa(Id),
    /// An expression of these operands, of which so many are dimensions.
    Affine(AffineExpr<'c>, Vec<Id>, usize),
}

/// By the handle of their operation.
pub type Divisors<'c> = FxHashMap<usize, Vec<Divisor<'c>>>;

fn extreme(p: &mut Program, op: Binary, values: &[Value]) -> Option<Value> {
    values.iter().copied().reduce(|a, b| p.binary(op, a, b))
}

impl<'c> Reader<'c, '_> {
    /// `operands` has the dimensions, and from `dims` on the symbols.
    fn evaluate(&mut self, im: &mut Importer, op: &Op, expr: AffineExpr<'c>, operands: &[Id], dims: usize) -> Value {
        let binary = match expr {
            _ if expr.is_constant() => return im.p.int(expr.constant_value()),
            _ if expr.is_dim() => return im.get(operands[expr.dim_position()]),
            _ if expr.is_symbol() => return im.get(operands[dims + expr.symbol_position()]),
            _ if expr.is_add() => Binary::Add,
            _ if expr.is_mul() => Binary::Mul,
            _ if expr.is_mod() => Binary::Rem,
            _ if expr.is_floor_div() => Binary::Div,
            _ => Binary::CeilDiv,
        };
        let [a, b] = [expr.lhs(), expr.rhs()].map(|side| deep(|| self.evaluate(im, op, side, operands, dims)));
        match binary.is_ring() {
            true => im.p.binary(binary, a, b),
            false => self.divide(im, op, binary, [a, b], || Some(Divisor::Affine(expr.rhs(), operands.into(), dims))),
        }
    }

    /// `affine` leaves a division undefined unless its divisor is positive.
    fn divide(
        &mut self,
        im: &mut Importer,
        op: &Op,
        binary: Binary,
        [a, b]: [Value; 2],
        divisor: impl FnOnce() -> Option<Divisor<'c>>,
    ) -> Value {
        let (is_positive, result) = (im.p.compare_int(Compare::Gt, b, 0), im.p.binary(binary, a, b));
        if im.p.as_constant(is_positive) != Some(1) {
            self.divisors.entry(op.handle).or_default().extend(divisor());
        }
        im.p.defined_if(op.handle, is_positive, result)
    }

    /// The results of the map in an attribute.
    pub fn mapped(&mut self, im: &mut Importer, op: &Op, attribute: &str, operands: &[Id]) -> Option<Vec<Value>> {
        let map = map_of(self.attribute(op, attribute)?)?;
        Some(results_of(map).map(|expr| self.evaluate(im, op, expr, operands, map.dim_count())).collect())
    }

    pub fn affine(&mut self, im: &mut Importer, op: &Op, name: &str) -> Option<()> {
        match name {
            "apply" | "min" | "max" => {
                let results = self.mapped(im, op, "map", &op.operands)?;
                let value = extreme(&mut im.p, if name == "min" { Binary::Min } else { Binary::Max }, &results)?;
                im.set(op.results[0], value);
            }
            "for" => {
                let starts = self.mapped(im, op, "lowerBoundMap", op.segment(0))?;
                let ends = self.mapped(im, op, "upperBoundMap", op.segment(1))?;
                let (start, end) = (extreme(&mut im.p, Binary::Max, &starts)?, extreme(&mut im.p, Binary::Min, &ends)?);
                let step = im.p.int(op.int("step")?);
                im.counted_loop(op, [start, end, step], op.segment(2), self);
            }
            "parallel" => {
                let starts = self.grouped(im, op, "lowerBounds", 0, Binary::Max)?;
                let skipped = map_of(self.attribute(op, "lowerBoundsMap")?)?.input_count();
                let ends = self.grouped(im, op, "upperBounds", skipped, Binary::Min)?;
                let steps = im.p.ints(op.ints("steps")?);
                im.nest(op, [starts, ends, steps], self);
            }
            "if" => {
                let condition = self.membership(im, op)?;
                im.branch(op, condition, self);
            }
            "linearize_index" => {
                let (position, mut sizes) = (im.get_all(op.segment(0)), im.mixed(op, "static_basis", op.segment(1)));
                sizes.splice(..0, position[..position.len() - sizes.len()].iter().copied());
                let flat = im.p.flatten(&position, &sizes);
                im.set(op.results[0], flat);
            }
            "delinearize_index" => {
                let (mut rest, sizes) = (im.get(op.operands[0]), im.mixed(op, "static_basis", &op.operands[1..]));
                for (&result, &size) in op.results[1..].iter().rev().zip(sizes.iter().rev()) {
                    let operand = op.operands[1..].iter().copied().find(|&id| im.get(id) == size);
                    let position = self.divide(im, op, Binary::Rem, [rest, size], || operand.map(Divisor::Ssa));
                    im.set(result, position);
                    rest = self.divide(im, op, Binary::Div, [rest, size], || None);
                }
                im.set(op.results[0], rest);
            }
            _ => return None,
        }
        Some(())
    }

    /// One bound for each counter of an `affine.parallel`.
    fn grouped(&mut self, im: &mut Importer, op: &Op, side: &str, skipped: usize, pick: Binary) -> Option<Vec<Value>> {
        let mut results = &self.mapped(im, op, &format!("{side}Map"), &op.operands[skipped..])?[..];
        let group = |&count: &i64| extreme(&mut im.p, pick, results.split_off(..count as usize)?);
        op.ints(&format!("{side}Groups"))?.iter().map(group).collect()
    }

    fn membership(&mut self, im: &mut Importer, op: &Op) -> Option<Value> {
        let set = self.attribute(op, "condition").filter(|it| it.is_integer_set())?;
        // SAFETY: it is a set, and each position is that of one of its constraints.
        let (constraints, dims) = unsafe {
            let set = mlirIntegerSetAttrGetValue(set.to_raw());
            let constraint = |at| {
                (AffineExpr::from_raw(mlirIntegerSetGetConstraint(set, at)), mlirIntegerSetIsConstraintEq(set, at))
            };
            (
                (0..mlirIntegerSetGetNumConstraints(set)).map(constraint).collect::<Vec<_>>(),
                mlirIntegerSetGetNumDims(set),
            )
        };
        let test = |(expr, is_equality)| {
            let value = self.evaluate(im, op, expr, &op.operands, dims as usize);
            im.p.compare_int(if is_equality { Compare::Eq } else { Compare::Ge }, value, 0)
        };
        let tests: Vec<Value> = constraints.into_iter().map(test).collect();
        Some(im.p.all(tests))
    }
}
