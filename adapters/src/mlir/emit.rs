//! Writes the branches, loops, values and checks of a plan.

use std::ops::{Deref, DerefMut};

use itertools::Itertools;
use melior::Context;
use melior::ir::attribute::DenseElementsAttribute;
use melior::ir::operation::{OperationLike, OperationMutLike};
use melior::ir::*;
use rustc_hash::FxHashMap;

use super::access::Access;
use super::memrefs::Leaf;
use super::ops::{Ops, Written, editable};
use super::reader::Reading;
use super::snapshot::{Snapshot, Ssa};
use super::types::{lane_type, sizes_of, vector_of};
use crate::host::{self, At, Check, Node, Program, Test};
use crate::ir::{Binary, Compare, Op, deep};

pub struct Emitter<'c, 'a> {
    pub ops: Ops<'c>,
    pub snapshot: &'a Snapshot<'c>,
    pub program: &'a mut Program,
    pub access: &'a Access<'c>,
    /// The position of the access in the program.
    pub at: usize,
    /// What has been written that is still in scope, as a scalar or as a vector of the mask's shape.
    pub written: FxHashMap<(host::Value, bool), Ssa<'c>>,
}

impl<'c> Deref for Emitter<'c, '_> {
    type Target = Ops<'c>;

    fn deref(&self) -> &Ops<'c> {
        &self.ops
    }
}

impl DerefMut for Emitter<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.ops
    }
}

impl<'c, 'a> Emitter<'c, 'a> {
    /// Writes before the access at this position.
    pub fn new(context: &'c Context, reading: &'a mut Reading<'c>, at: usize) -> Self {
        let Reading { snapshot, program, accesses, .. } = reading;
        let (access, written) = (&accesses[at], FxHashMap::default());
        let (location, before) = (snapshot.ops[access.op.handle].location(), snapshot.ops[access.outermost().handle]);
        Self { ops: Ops { context, location, before }, snapshot, program, access, at, written }
    }

    /// A constant `index`.
    pub fn int(&mut self, value: i64) -> Written<Ssa<'c>> {
        let value = self.program.int(value);
        self.scalar(value)
    }

    /// A region of one block, which yields what `fill` gives.
    fn region(
        &mut self,
        arguments: &[Type<'c>],
        fill: impl FnOnce(&mut Self, &[Ssa<'c>]) -> Written<Vec<Ssa<'c>>>,
    ) -> Written<Region<'c>> {
        let region = Region::new();
        let block = region.append_block(Block::new(&arguments.iter().map(|&ty| (ty, self.location)).collect_vec()));
        let end = block.append_operation(self.builder("scf.yield", &[], &[]).build().map_err(|it| it.to_string())?);
        let arguments =
            (0..arguments.len()).flat_map(|at| BlockLike::argument(&block, at)).map(Into::into).collect_vec();
        let (outer, written) = (std::mem::replace(&mut self.before, end), self.written.clone());
        let yielded = deep(|| fill(self, &arguments))?;
        (self.before, self.written) = (outer, written);
        editable(end).set_operands(&yielded);
        Ok(region)
    }

    /// An `scf.if`, or only its first arm if there is no test.
    pub fn branch(
        &mut self,
        test: Option<Ssa<'c>>,
        results: &[Type<'c>],
        then: impl FnOnce(&mut Self) -> Written<Vec<Ssa<'c>>>,
        otherwise: impl FnOnce(&mut Self) -> Written<Vec<Ssa<'c>>>,
    ) -> Written<Vec<Ssa<'c>>> {
        let Some(test) = test else { return then(self) };
        let (then, mut otherwise) =
            (self.region(&[], |this, _| then(this))?, self.region(&[], |this, _| otherwise(this))?);
        let first = otherwise.first_block().and_then(|block| block.first_operation());
        if results.is_empty() && first.is_some_and(|first| first.next_in_block().is_none()) {
            otherwise = Region::new();
        }
        self.build(self.builder("scf.if", &[test], results).add_regions([then, otherwise]))
    }

    /// A nest of loops, each of which takes one lane from 0 to its end.
    pub fn each_lane(
        &mut self,
        lanes: &[(host::Value, host::Value)],
        body: &mut dyn FnMut(&mut Self) -> Written<()>,
    ) -> Written<()> {
        let Some((&(lane, end), inner)) = lanes.split_first() else { return body(self) };
        if !self.program.varies(lane) {
            return self.each_lane(inner, body);
        }
        let bounds = [self.int(0)?, self.scalar(end)?, self.int(1)?];
        let region = self.region(&[self.index()], |this, counter| {
            this.written.insert((lane, false), counter[0]);
            this.each_lane(inner, body).map(|()| Vec::new())
        })?;
        self.build(self.builder("scf.for", &bounds, &[]).add_regions([region])).map(drop)
    }

    /// Inside [`Self::each_lane`], it may depend on the lanes.
    pub fn scalar(&mut self, value: host::Value) -> Written<Ssa<'c>> {
        self.value(value, false)
    }

    pub fn scalars(&mut self, values: &[host::Value]) -> Written<Vec<Ssa<'c>>> {
        values.iter().map(|&value| self.scalar(value)).collect()
    }

    fn value(&mut self, value: host::Value, is_vector: bool) -> Written<Ssa<'c>> {
        if let Some(&known) = self.written.get(&(value, is_vector)) {
            return Ok(known);
        }
        let written = match (self.program.node(value).clone(), self.access.leaves.get(&value)) {
            _ if is_vector && !self.program.varies(value) => {
                let scalar = self.scalar(value)?;
                self.broadcast(scalar, vector_of(&self.access.shape, scalar.r#type()))?
            }
            (Node::Int(value), _) => self.number(value, self.index())?,
            (Node::Bool(value), _) => self.number(value.into(), self.integer(1))?,
            (Node::Lane { .. }, _) if is_vector => self.positions(value)?,
            (_, Some(&leaf)) => self.leaf(leaf, is_vector)?,
            (Node::Apply(op, operands), None) => {
                let operands: Vec<Ssa> = deep(|| operands.iter().map(|&it| self.value(it, is_vector)).try_collect())?;
                self.apply(op, &operands)?
            }
            (node, None) => return Err(format!("{node:?} has no value in the function")),
        };
        self.written.insert((value, is_vector), written);
        Ok(written)
    }

    /// The vector that holds, in each lane, where that lane is along one axis.
    fn positions(&mut self, lane: host::Value) -> Written<Ssa<'c>> {
        let lanes = &self.program.operation_at(self.at).lanes;
        let axis = lanes.iter().position(|&other| other == lane).ok_or("a lane is not of this access")?;
        let (shape, index) = (&self.access.shape, self.index());
        let column = [shape[axis]].into_iter().chain(shape[axis + 1..].iter().map(|_| 1)).collect_vec();
        let numbers =
            (0..shape[axis]).map(|at| attribute::IntegerAttribute::new(index, at.into()).into()).collect_vec();
        let ty = vector_of(&column, index);
        let column =
            self.constant(DenseElementsAttribute::new(ty, &numbers).map_err(|it| it.to_string())?.into(), ty)?;
        self.broadcast(column, vector_of(shape, index))
    }

    fn apply(&mut self, op: Op, operands: &[Ssa<'c>]) -> Written<Ssa<'c>> {
        let name = match op {
            Op::Compare(op) => return self.compare(op, operands[0], operands[1]),
            Op::Binary(Binary::Add) => "addi",
            Op::Binary(Binary::Sub) => "subi",
            Op::Binary(Binary::Mul) => "muli",
            Op::Binary(Binary::TruncDiv) => "divsi",
            Op::Binary(Binary::TruncRem) => "remsi",
            Op::Binary(Binary::Min) => "minsi",
            Op::Binary(Binary::Max) => "maxsi",
            Op::And => "andi",
            Op::Select => "select",
            other => return Err(format!("{other:?} has no operation")),
        };
        self.arith(name, operands)
    }

    fn leaf(&mut self, leaf: Leaf<'c>, is_vector: bool) -> Written<Ssa<'c>> {
        let (index, values) = (self.index(), &self.snapshot.values);
        let value = match leaf {
            Leaf::Ssa(id) if values[id].r#type().is_vector() && !is_vector => {
                let first =
                    self.parse(&format!("array<i64: {}>", sizes_of(values[id].r#type()).iter().map(|_| 0).join(", ")))?;
                self.op_with(
                    "vector.extract",
                    &[values[id]],
                    &[lane_type(values[id].r#type())],
                    &[("static_position", first)],
                )?[0]
            }
            Leaf::Ssa(id) => values[id],
            Leaf::Size(id, axis) => {
                let axis = self.int(axis as i64)?;
                self.op("memref.dim", &[values[id], axis], index)?
            }
            Leaf::Layout(id, at) => {
                let ty = r#type::MemRefType::try_from(values[id].r#type()).map_err(|error| error.to_string())?;
                let base = r#type::MemRefType::new(ty.element(), &[], None, ty.memory_space()).into();
                let results = [vec![base], vec![index; 1 + 2 * ty.rank()]].concat();
                self.op_with("memref.extract_strided_metadata", &[values[id]], &results, &[])?
                    [1 + at + at.min(1) * ty.rank()]
            }
            Leaf::Pointer(id) => self.op("memref.extract_aligned_pointer_as_index", &[values[id]], index)?,
            Leaf::SharedBytes => self.op("nvvm.read.ptx.sreg.dynamic.smem.size", &[], self.integer(32))?,
            Leaf::Affine(map, first) => {
                let operands = self.access.op.operands[first..].iter().map(|&id| values[id]).collect_vec();
                self.affine_apply(map, &operands)?
            }
        };
        self.cast(value, index)
    }

    fn check(&mut self, check: Check, is_vector: bool) -> Written<Ssa<'c>> {
        let ([index, size], zero) = (self.program.sides(self.at, check), self.program.int(0));
        let is_vector = is_vector && check.at == At::Each;
        let index = self.value(index, is_vector)?;
        let (op, a, b) = match check.test {
            Test::Lower => (Compare::Ge, index, zero),
            Test::Upper => (Compare::Lt, index, size),
            Test::Multiple(bytes) => {
                let low_bits = self.int(i64::from(bytes) - 1)?;
                (Compare::Eq, self.arith("andi", &[index, low_bits])?, zero)
            }
        };
        let b = self.value(b, is_vector)?;
        self.compare(op, a, b)
    }

    /// Whether all hold, as one `i1`. `None` if there are none.
    pub fn test(&mut self, checks: impl IntoIterator<Item = Check>) -> Written<Option<Ssa<'c>>> {
        checks.into_iter().try_fold(None, |all, check| {
            let own = self.check(check, false)?;
            all.map_or(Ok(own), |all| self.arith("andi", &[all, own])).map(Some)
        })
    }

    /// The lanes that `mask` leaves on and in which all checks hold.
    pub fn mask(&mut self, mask: Option<Ssa<'c>>, checks: &[Check]) -> Written<Ssa<'c>> {
        let ty = vector_of(&self.access.shape, self.integer(1));
        let narrowed = checks.iter().try_fold(mask, |all, &check| {
            let own = self.check(check, true)?;
            let own = self.broadcast(own, ty)?;
            all.map_or(Ok(own), |all| self.arith("andi", &[all, own])).map(Some)
        })?;
        narrowed.map_or_else(|| self.constant(self.parse("true")?, ty), Ok)
    }
}
