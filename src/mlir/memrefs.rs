//! Memrefs, and the bounds that an element of one has to be within: its own, and those of all that it is a view of.

use std::rc::Rc;

use melior::ir::operation::OperationLike;
use melior::ir::*;

use super::reader::Reader;
use super::snapshot::{as_result, int_of};
use super::types::{MemrefType, element_alignment, element_bytes, lane_type};
use crate::host::{Bound, Node, Program, Role, Value};
use crate::ir::{self, Binary, Compare, deep, limits};
use crate::prover::Interval;
use crate::ssa::{Id, Importer, Op};

pub const FILL: &str = "tileguard.fill";
/// No size, stride or offset reaches this.
pub const MOST: i128 = limits::BUFFER_BYTES as i128 - 1;

/// The steps that upstream's lowering puts after a division, to round it down, and a few more.
const MAX_PATTERN_DEPTH: u32 = 8;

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

/// Where the elements of a view are in its parent.
pub enum Mapping {
    /// Each axis of the parent has a start, a step, and the axis of the view that moves along it, if any.
    Axes(Vec<(Value, Value, Option<usize>)>),
    /// Each axis of the view is so many of the parent's.
    Collapse(Vec<usize>),
    /// Each axis of the parent is so many of the view's.
    Expand(Vec<usize>),
    /// The parent is a list of bytes, and the view begins at this one.
    Bytes(Value),
    /// Only the layout says.
    Layout,
}

pub struct Memref<'c> {
    pub id: Id,
    pub ty: MemrefType<'c>,
    pub sizes: Vec<Value>,
    /// The offset, then the strides.
    pub layout: Option<Vec<Value>>,
    pub pointer: Value,
    pub parent: Option<(Rc<Memref<'c>>, Mapping)>,
    /// Whether its layout may put an element elsewhere than the mapping does, and so outside the storage.
    pub may_stray: bool,
    /// Whether its strides are sure to be row-major. A view's type may say so and be wrong.
    pub is_contiguous: bool,
    /// Whether it may be a base buffer from elsewhere, which stands for an allocation of a size that is not known.
    pub is_open_ended: bool,
    pub fill: Option<Attribute<'c>>,
    pub leaves: Vec<(Value, Leaf<'c>)>,
}

/// What a bound is of, for a diagnostic.
#[derive(Clone, Copy)]
pub enum Subject {
    Axis(Id, usize),
    Storage(Id),
    Address(Id),
    SourceSize,
}

pub type Bounds = Vec<(Bound, Subject)>;

pub fn row_major(p: &mut Program, sizes: &[Value]) -> Vec<Value> {
    let mut layout = vec![p.int(0); 1 + sizes.len()];
    for axis in (0..sizes.len()).rev() {
        layout[1 + axis] = match sizes.get(axis + 1) {
            Some(&size) => p.binary(Binary::Mul, size, layout[2 + axis]),
            None => p.int(1),
        };
    }
    layout
}

/// Whether one of `ops` by `divisor` is among the last steps that give `value`.
fn has_division(p: &Program, value: Value, ops: [Binary; 2], divisor: Value, depth: u32) -> bool {
    // The total form of a division chooses between 1 and its divisor.
    let is_divisor =
        |used| used == divisor || matches!(p.node(used), Node::Apply(ir::Op::Select, arms) if arms[2] == divisor);
    let parts = match p.node(value) {
        Node::Apply(ir::Op::Binary(op), parts) if ops.contains(op) && is_divisor(parts[1]) => return true,
        Node::Apply(_, parts) => parts,
        Node::Partial { value, .. } => std::slice::from_ref(value),
        _ => return false,
    };
    depth > 0 && parts.iter().any(|&part| has_division(p, part, ops, divisor, depth - 1))
}

impl<'c> Memref<'c> {
    /// It, its parent, and so on.
    pub fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |memref| memref.parent.as_ref().map(|(parent, _)| &**parent))
    }

    /// Whether every element within its sizes is sure to exist.
    pub fn is_whole(&self) -> bool {
        let is_all_of_parent = |it: &Self| matches!(it.parent, None | Some((_, Mapping::Collapse(_)))) && !it.may_stray;
        self.ancestry().all(is_all_of_parent)
    }

    /// Whether the lowering may take its strides to be other than they are, and go by its type.
    pub fn belies_type(&self) -> bool {
        self.ty.is_row_major && !self.is_contiguous
    }

    pub fn has_rows(&self, p: &Program) -> bool {
        self.layout.as_ref().and_then(|layout| p.as_constant(*layout[1..].last()?)) == Some(1)
    }

    /// Whether its size is that of the dynamic shared memory, which the lowering does not know.
    pub fn is_dynamic_shared(&self) -> bool {
        self.leaves.iter().any(|(_, leaf)| matches!(leaf, Leaf::SharedBytes))
    }

    /// The nearest memref that its offset counts from.
    fn storage(&self) -> &Self {
        self.ancestry().find(|it| matches!(it.parent, None | Some((_, Mapping::Bytes(_))))).unwrap_or(self)
    }

    fn position(&self, p: &mut Program, indices: &[Value]) -> Option<Value> {
        let (&offset, strides) = self.layout.as_ref()?.split_first()?;
        Some(indices.iter().zip(strides).fold(offset, |at, (&index, &stride)| p.advance(at, index, stride)))
    }

    pub fn address(&self, p: &mut Program, indices: &[Value]) -> Option<Value> {
        let (position, bytes) = (self.position(p, indices)?, p.int(element_bytes(self.ty.element)?));
        Some(p.advance(self.pointer, position, bytes))
    }

    /// The position of its lowest element, and how many there are from that to its highest.
    fn span(&self, p: &mut Program) -> Option<(Value, Value)> {
        let ((&offset, strides), zero, one) = (self.layout.as_ref()?.split_first()?, p.int(0), p.int(1));
        if self.is_contiguous {
            return Some((offset, self.sizes.iter().fold(one, |count, &size| p.binary(Binary::Mul, count, size))));
        }
        let (mut lowest, mut highest, mut has_any) = (offset, offset, p.truth(true));
        for (&size, &stride) in self.sizes.iter().zip(strides) {
            let (last, is_positive) = (p.binary(Binary::Sub, size, one), p.compare(Compare::Gt, size, zero));
            let (reach, goes_up) = (p.binary(Binary::Mul, last, stride), p.compare(Compare::Ge, stride, zero));
            let (down, up) = (p.select(goes_up, zero, reach), p.select(goes_up, reach, zero));
            (lowest, highest, has_any) = (p.add(lowest, down), p.add(highest, up), p.and(has_any, is_positive));
        }
        let distance = p.binary(Binary::Sub, highest, lowest);
        let count = p.add(distance, one);
        Some((lowest, p.select(has_any, count, zero)))
    }

    /// The bounds of the element at `indices`. Its own axes come first.
    pub fn bounds(&self, p: &mut Program, indices: &[Value], bounds: &mut Bounds) -> Option<()> {
        for (axis, (&index, &size)) in indices.iter().zip(&self.sizes).enumerate() {
            bounds.push((Bound::inside(index, size), Subject::Axis(self.id, axis)));
        }
        deep(|| self.parent_bounds(p, indices, bounds))
    }

    /// The bounds of the element so many after its lowest. A view has to be contiguous.
    pub fn flat_bounds(&self, p: &mut Program, flat: Value, bounds: &mut Bounds) -> Option<()> {
        let role = if self.is_open_ended { Role::Unguardable } else { Role::Inside };
        bounds.push((Bound { role, index: flat, size: self.span(p)?.1 }, Subject::Storage(self.id)));
        match self.parent {
            None => Some(()),
            Some((ref parent, Mapping::Bytes(start))) => self.byte_bounds(p, parent, start, flat, bounds),
            Some(_) => {
                let indices = p.unflatten(flat, &self.sizes);
                self.parent_bounds(p, &indices, bounds)
            }
        }
    }

    /// The bounds of the element so many on in memory from the one at `indices`, which may be in another row.
    pub fn run_bounds(&self, p: &mut Program, indices: &[Value], distance: Value, bounds: &mut Bounds) -> Option<()> {
        let (&last, rows) = indices.split_last()?;
        let (column, zero) = (p.add(last, distance), p.int(0));
        let in_row = [rows, &[column]].concat();
        if rows.is_empty() {
            return self.bounds(p, &in_row, bounds);
        }
        for (axis, (&index, &size)) in rows.iter().zip(&self.sizes).enumerate() {
            bounds.push((Bound::inside(index, size), Subject::Axis(self.id, axis)));
        }
        if self.is_contiguous {
            let flat = p.flatten(&in_row, &self.sizes);
            return self.flat_bounds(p, flat, bounds);
        }
        // Whatever the strides are, the indices that are found here have the same address.
        let strides = &self.layout.as_ref()?[1..=rows.len()];
        let mut rest = rows.iter().zip(strides).fold(column, |at, (&index, &stride)| p.advance(at, index, stride));
        let ends = [p.compare(Compare::Ge, column, zero), p.compare(Compare::Lt, column, self.sizes[rows.len()])];
        let (stays, mut found) = (p.all(ends), Vec::new());
        for &stride in strides {
            let divisor = p.binary_int(Binary::Max, stride, 1);
            found.push(p.binary(Binary::TruncDiv, rest, divisor));
            let skipped = p.binary(Binary::Mul, found[found.len() - 1], stride);
            rest = p.binary(Binary::Sub, rest, skipped);
        }
        found.push(rest);
        let chosen: Vec<Value> =
            in_row.into_iter().zip(found).map(|(own, other)| p.select(stays, own, other)).collect();
        self.bounds(p, &chosen, bounds)
    }

    /// Whether the indices are one position cut into a row and a column, as when a `collapse_shape` is folded away.
    pub fn is_walked_flat(&self, p: &Program, indices: &[Value]) -> bool {
        let (&[.., row, column], Some(&width)) = (indices, self.sizes.last()) else { return false };
        has_division(p, column, [Binary::Rem, Binary::TruncRem], width, MAX_PATTERN_DEPTH)
            && has_division(p, row, [Binary::Div, Binary::TruncDiv], width, MAX_PATTERN_DEPTH)
    }

    /// Whether it is cut out of bytes, so that nothing says that its elements are aligned.
    pub fn is_cut_from_bytes(&self) -> bool {
        self.ancestry().any(|view| matches!(view.parent, Some((_, Mapping::Bytes(_)))))
    }

    /// That the element at `indices` is within the storage, wherever the axes end.
    pub fn storage_bounds(&self, p: &mut Program, indices: &[Value], bounds: &mut Bounds) -> Option<()> {
        let (position, storage) = (self.position(p, indices)?, self.storage());
        let lowest = storage.span(p)?.0;
        let flat = p.binary(Binary::Sub, position, lowest);
        storage.flat_bounds(p, flat, bounds)
    }

    fn byte_bounds(&self, p: &mut Program, bytes: &Self, start: Value, flat: Value, bounds: &mut Bounds) -> Option<()> {
        let size = element_bytes(self.ty.element)?;
        let size = [size, size - 1].map(|it| p.int(it));
        let first = p.advance(start, flat, size[0]);
        [p.add(first, size[1]), first].into_iter().try_for_each(|byte| bytes.bounds(p, &[byte], bounds))
    }

    fn parent_bounds(&self, p: &mut Program, indices: &[Value], bounds: &mut Bounds) -> Option<()> {
        let Some((parent, mapping)) = self.parent.as_ref().filter(|_| !self.is_whole()) else { return Some(()) };
        let mapped: Vec<Value> = match mapping {
            Mapping::Axes(axes) => {
                let index = |&(start, step, axis): &(_, _, Option<usize>)| {
                    axis.map_or(start, |axis| p.advance(start, indices[axis], step))
                };
                axes.iter().map(index).collect()
            }
            Mapping::Collapse(groups) => {
                let mut sizes = &parent.sizes[..];
                let split = |(&count, &index)| p.unflatten(index, sizes.split_off(..count).unwrap_or_default());
                let mut mapped: Vec<Value> = groups.iter().zip(indices).flat_map(split).collect();
                mapped.resize(parent.sizes.len(), p.int(0));
                mapped
            }
            Mapping::Expand(groups) => {
                let (mut indices, mut sizes) = (indices, &self.sizes[..]);
                let join = |&count| Some(p.flatten(indices.split_off(..count)?, sizes.split_off(..count)?));
                groups.iter().map(join).collect::<Option<_>>()?
            }
            &Mapping::Bytes(start) => {
                let flat = p.flatten(indices, &self.sizes);
                return self.byte_bounds(p, parent, start, flat, bounds);
            }
            Mapping::Layout => return self.storage_bounds(p, indices, bounds),
        };
        parent.bounds(p, &mapped, bounds)?;
        if self.may_stray { self.storage_bounds(p, indices, bounds) } else { Some(()) }
    }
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
            memref.is_open_ended = memref.sizes.is_empty() && memref.ty.is_row_major;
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
        let (fill, is_contiguous) = (self.promise(id, FILL), ty.is_row_major);
        let (parent, may_stray, is_open_ended) = (None, false, false);
        let memref =
            Memref { id, ty, sizes, layout, pointer, is_contiguous, parent, may_stray, is_open_ended, fill, leaves };
        self.memrefs.insert(id, memref.into());
    }

    /// Makes a root the list that the launch's dynamic shared memory is, whatever size its type gives.
    pub fn spread_over_shared_memory(&mut self, im: &mut Importer, op: &Op) -> Option<()> {
        let bytes = self.launch().shared_bytes(&mut im.p);
        let memref = Rc::get_mut(self.memrefs.get_mut(&op.results[0])?)?;
        memref.sizes = vec![im.p.binary_int(Binary::TruncDiv, bytes, element_bytes(memref.ty.element)?)];
        memref.leaves.push((bytes, Leaf::SharedBytes));
        Some(())
    }
}
