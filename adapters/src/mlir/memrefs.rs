//! Memrefs, as views with what it takes to write a guard on them, and those that are no view of another.

use std::rc::Rc;

use melior::ir::operation::OperationLike;
use melior::ir::*;

use super::reader::Reader;
use super::snapshot::{as_result, int_of};
use super::types::{MemrefType, element_alignment, element_bytes, lane_type};
use crate::host::{Value, View, row_major};
use crate::ir::{Binary, limits};
use crate::prover::Interval;
use crate::ssa::{Id, Importer, Op};

pub const FILL: &str = "tileguard.fill";
/// No size, stride or offset reaches this.
pub const MOST: i128 = limits::BUFFER_BYTES as i128 - 1;

/// How a guard gets a value that has no formula.
#[derive(Clone, Copy)]
pub enum Leaf<'c> {
    Ssa(Id),
    Size(Id, usize),
    /// The offset of a memref at 0, and then its strides.
    Layout(Id, usize),
    Pointer(Id),
    SharedBytes,
    /// One result of a map on the operands of an operation, from the one at this position on.
    Affine(AffineMap<'c>, usize),
}

pub struct Memref<'c> {
    /// Its label is the id of the value.
    pub view: Rc<View>,
    pub ty: MemrefType<'c>,
    pub fill: Option<Attribute<'c>>,
    /// Its own, and those of all that it is a view of.
    pub leaves: Vec<(Value, Leaf<'c>)>,
    /// Whether its size is that of the dynamic shared memory, which the lowering does not know.
    pub is_dynamic_shared: bool,
}

impl std::ops::Deref for Memref<'_> {
    type Target = View;
    fn deref(&self) -> &View {
        &self.view
    }
}

impl Memref<'_> {
    /// Whether the lowering may take its strides to be other than they are, and go by its type.
    pub fn has_misleading_type(&self) -> bool {
        self.ty.is_row_major && !self.is_contiguous
    }
}

/// Of an element that is a whole number of bytes.
pub fn element_bits(ty: Type) -> Option<u32> {
    u32::try_from(element_bytes(ty)? * 8).ok()
}

impl<'c> Reader<'c, '_> {
    /// An attribute of the operation that gives a value, or of the argument that it is.
    pub fn promise(&self, id: Id, name: &str) -> Option<Attribute<'c>> {
        match as_result(self.value(id)) {
            Some(result) => result.owner().attribute(name).ok(),
            None => self.promises.get(&id)?.element_by_name(name),
        }
    }

    /// A memref that is no view, and of which only the type is known. Does nothing for a value of another type.
    pub fn root(&mut self, im: &mut Importer, id: Id, is_argument: bool) {
        self.root_with(im, id, is_argument, &[], None);
        if let Some(memref) = self.memrefs.get_mut(&id).and_then(Rc::get_mut) {
            Rc::make_mut(&mut memref.view).is_open_ended = memref.sizes.is_empty() && memref.ty.is_row_major;
        }
    }

    /// The same, of one that is known to be a whole allocation. `given` has its first dynamic sizes.
    pub fn root_with(&mut self, im: &mut Importer, id: Id, is_argument: bool, given: &[Id], align: Option<i64>) {
        let Some(ty) = MemrefType::of(self.type_of(id)) else { return };
        let (name, mut given, mut leaves) = (self.name(id), given.iter(), Vec::new());
        let mut part = |im: &mut Importer, known: Option<i64>, leaf: Leaf<'c>| {
            let mut unknown = |what: String, least| {
                let range = Interval::new(least, MOST);
                if is_argument { im.p.input(&format!("{what} of {name}"), range) } else { im.p.opaque(range, &[]) }
            };
            let value = match (known, leaf) {
                (Some(known), _) => return im.p.int(known),
                (None, Leaf::Ssa(id)) => im.get(id),
                (None, Leaf::Size(_, axis)) => unknown(format!("size {axis}"), 0),
                (None, Leaf::Layout(_, at @ 1..)) => unknown(format!("stride {}", at - 1), -MOST),
                _ => unknown("offset".into(), -MOST),
            };
            leaves.push((value, leaf));
            value
        };
        let size = |(axis, &known): (usize, &Option<i64>)| {
            let operand = known.is_none().then(|| given.next()).flatten();
            part(im, known, operand.map_or(Leaf::Size(id, axis), |&operand| Leaf::Ssa(operand)))
        };
        let sizes: Vec<Value> = ty.sizes.iter().enumerate().map(size).collect();
        let layout = match &ty.layout {
            _ if ty.is_row_major => Some(row_major(&mut im.p, &sizes)),
            layout => {
                layout.as_ref().map(|it| (0..it.len()).map(|at| part(im, it[at], Leaf::Layout(id, at))).collect())
            }
        };
        if is_argument && ty.is_row_major && ty.sizes.contains(&None) {
            im.p.assume_storage(&sizes);
        }
        let promised = ["alignment", "llvm.align"].into_iter().find_map(|name| int_of(self.promise(id, name)?));
        let natural = element_alignment(lane_type(ty.element));
        let unit =
            align.into_iter().chain(promised).chain(natural).filter(|it| it.count_ones() == 1).max().unwrap_or(1);
        let units = im.p.address(&format!("address of {name} / {unit}"), Interval::new(0, (i64::MAX / unit).into()));
        let pointer = im.p.binary_int(Binary::Mul, units, unit);
        leaves.push((pointer, Leaf::Pointer(id)));
        let (element_bits, is_contiguous) = (element_bits(ty.element), ty.is_row_major);
        let (parent, may_stray, is_open_ended, is_flat) = (None, false, false, false);
        let view = View {
            label: id,
            element_bits,
            sizes,
            layout,
            pointer,
            parent,
            may_stray,
            is_contiguous,
            is_open_ended,
            is_flat,
        };
        self.memrefs.insert(
            id,
            Memref { view: view.into(), ty, fill: self.promise(id, FILL), leaves, is_dynamic_shared: false }.into(),
        );
    }

    /// Makes a root the list that the launch's dynamic shared memory is, whatever size its type gives.
    pub fn spread_over_shared_memory(&mut self, im: &mut Importer, op: &Op) -> Option<()> {
        let bytes = self.launch().shared_bytes(&mut im.p);
        let memref = Rc::get_mut(self.memrefs.get_mut(&op.results[0])?)?;
        memref.is_dynamic_shared = true;
        Rc::make_mut(&mut memref.view).sizes =
            vec![im.p.binary_int(Binary::TruncDiv, bytes, element_bytes(memref.ty.element)?)];
        memref.leaves.push((bytes, Leaf::SharedBytes));
        Some(())
    }
}
