//! The buffers of a host, and the bounds that an element has to keep: its own, and those of all that it is a view of.

use std::rc::Rc;

use tileguard_ir::{self as ir, Binary, Compare, deep};

use crate::model::{Bound, Node, Program, Role, Subject, Value};

/// How far below an index to look for the division that made it. A lowering puts steps after one, to round it down.
const MAX_PATTERN_DEPTH: u32 = 8;

/// Where the elements of a view are in its parent.
#[derive(Clone)]
pub enum Mapping {
    /// Each axis of the parent has a start, a step, and the axis of the view that moves along it, if any.
    Axes(Vec<(Value, Value, Option<usize>)>),
    /// Each axis of the view is so many of the parent's.
    Collapse(Vec<usize>),
    /// Each axis of the parent is so many of the view's.
    Expand(Vec<usize>),
    /// The parent is a list of bytes, and the view begins at this one.
    Bytes(Value),
    /// It has the parent's pointer, and only its layout and the size of its elements say.
    Layout,
}

/// A buffer that owns its storage, or a view of one.
#[derive(Clone)]
pub struct View {
    /// What the adapter calls it.
    pub label: usize,
    pub element_bits: Option<u32>,
    pub sizes: Vec<Value>,
    /// In elements from its pointer: the offset, then the strides.
    pub layout: Option<Vec<Value>>,
    /// In bytes.
    pub pointer: Value,
    pub parent: Option<(Rc<View>, Mapping)>,
    /// Whether its layout may put an element elsewhere than the mapping does, and so outside the storage.
    pub may_stray: bool,
    /// Whether its strides are sure to be row-major.
    pub is_contiguous: bool,
    /// Whether it may stand for an allocation of a size that is not known.
    pub is_open_ended: bool,
    /// Whether an element is held only to its span, so that a column may run on into the next row.
    pub is_flat: bool,
}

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

impl View {
    /// A buffer that owns its storage, at an address that is aligned to anything.
    pub fn row_major(p: &mut Program, label: usize, element_bits: u32, sizes: Vec<Value>) -> Self {
        let (layout, pointer) = (Some(row_major(p, &sizes)), p.int(0));
        let (parent, may_stray, is_open_ended, is_flat) = (None, false, false, false);
        Self {
            label,
            element_bits: Some(element_bits),
            sizes,
            layout,
            pointer,
            parent,
            may_stray,
            is_contiguous: true,
            is_open_ended,
            is_flat,
        }
    }

    /// Makes it a view of the storage of `owner`. It needs no more bounds if ranges alone show that it fits.
    pub fn over(mut self, p: &mut Program, owner: &Rc<View>) -> Option<Self> {
        let is_same =
            (self.element_bits, &self.sizes, &self.layout) == (owner.element_bits, &owner.sizes, &owner.layout);
        let ((start, count), (owner_start, owner_count)) = (self.span(p)?, owner.span(p)?);
        let (most, room) = (
            p.range(count).hi.saturating_mul(self.element_bits?.into()),
            p.range(owner_count).lo.saturating_mul(owner.element_bits?.into()),
        );
        let fits = [start, owner_start].iter().all(|&start| p.as_constant(start) == Some(0)) && most <= room;
        self.parent = (!is_same && !fits).then(|| (owner.clone(), Mapping::Layout));
        Some(self)
    }

    fn element_bytes(&self) -> Option<i64> {
        self.element_bits.filter(|bits| bits % 8 == 0).map(|bits| (bits / 8).into())
    }

    fn on_axis(&self, axis: usize, index: Value, size: Value) -> Bound {
        Bound { role: Role::Inside, index, size, subject: Subject::Axis { buffer: self.label, axis } }
    }

    fn whole(&self) -> Subject {
        if self.is_flat { Subject::Span(self.label) } else { Subject::Storage(self.label) }
    }

    /// The bounds of the element at `indices`. `None` if too little is known of a layout.
    pub fn element(&self, p: &mut Program, indices: &[Value]) -> Option<Vec<Bound>> {
        let mut bounds = Vec::new();
        self.bounds(p, indices, &mut bounds).map(|()| bounds)
    }

    /// The bounds of so many bits of a row, which the hardware moves at once.
    pub fn row(&self, p: &mut Program, indices: &[Value], lane: Value, bits: u32) -> Option<Vec<Bound>> {
        let each = self.has_rows(p).then(|| p.spread(indices, &[lane]))??;
        let (mut bounds, address) = (self.element(p, &each)?, self.address(p, indices)?);
        bounds.push(Bound::aligned(p, self.label, address, 8, bits));
        Some(bounds)
    }

    /// That the unit of so many bits at `position`, which counts such units from its pointer, is within its span.
    pub fn unit_bounds(&self, p: &mut Program, position: Value, bits: u32, bounds: &mut Vec<Bound>) -> Option<()> {
        let ((lowest, count), own_bits) = (self.span(p)?, self.element_bits?);
        let common = num_integer::gcd(bits, own_bits);
        let (parts, own_parts) = (i64::from(bits / common), i64::from(own_bits / common));
        let [lowest, count] = [lowest, count].map(|amount| p.binary_int(Binary::Mul, amount, own_parts));
        // From a start of 0, whole units can be counted with no product that could wrap.
        let (index, size) = if p.as_constant(lowest) == Some(0) {
            (position, p.binary_int(Binary::Div, count, parts))
        } else {
            let first = p.binary_int(Binary::Mul, position, parts);
            (p.binary(Binary::Sub, first, lowest), p.binary_int(Binary::Sub, count, parts - 1))
        };
        bounds.push(Bound { role: Role::Inside, index, size, subject: self.whole() });
        match &self.parent {
            None => Some(()),
            Some((parent, Mapping::Layout)) => parent.unit_bounds(p, position, bits, bounds),
            Some(_) => None,
        }
    }

    /// It, its parent, and so on.
    pub fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |view| view.parent.as_ref().map(|(parent, _)| &**parent))
    }

    /// Whether every element within its sizes is sure to exist.
    pub fn is_whole(&self) -> bool {
        let is_all_of_parent = |it: &Self| matches!(it.parent, None | Some((_, Mapping::Collapse(_)))) && !it.may_stray;
        self.ancestry().all(is_all_of_parent)
    }

    pub fn has_rows(&self, p: &Program) -> bool {
        self.layout.as_ref().and_then(|layout| p.as_constant(*layout[1..].last()?)) == Some(1)
    }

    /// The nearest view that its offset counts from.
    fn storage(&self) -> &Self {
        self.ancestry().find(|it| matches!(it.parent, None | Some((_, Mapping::Bytes(_))))).unwrap_or(self)
    }

    /// Of an element, in elements from the pointer.
    pub fn position(&self, p: &mut Program, indices: &[Value]) -> Option<Value> {
        let (&offset, strides) = self.layout.as_ref()?.split_first()?;
        Some(indices.iter().zip(strides).fold(offset, |at, (&index, &stride)| p.advance(at, index, stride)))
    }

    pub fn address(&self, p: &mut Program, indices: &[Value]) -> Option<Value> {
        let (position, bytes) = (self.position(p, indices)?, p.int(self.element_bytes()?));
        Some(p.advance(self.pointer, position, bytes))
    }

    /// The position of its lowest element, and how many there are from that to its highest.
    pub fn span(&self, p: &mut Program) -> Option<(Value, Value)> {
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
    fn bounds(&self, p: &mut Program, indices: &[Value], bounds: &mut Vec<Bound>) -> Option<()> {
        let is_plainly_inside =
            |(&index, &size): (&Value, &Value)| p.range(index).lo >= 0 && p.range(index).hi < p.range(size).lo;
        if self.is_flat
            && (indices.len() == 1 && self.is_contiguous || !indices.iter().zip(&self.sizes).all(is_plainly_inside))
        {
            let position = self.position(p, indices)?;
            return self.unit_bounds(p, position, self.element_bits?, bounds);
        }
        for (axis, (&index, &size)) in indices.iter().zip(&self.sizes).enumerate() {
            bounds.push(self.on_axis(axis, index, size));
        }
        deep(|| self.parent_bounds(p, indices, bounds))
    }

    /// The bounds of the element so many after its lowest. A view has to be contiguous.
    fn flat_bounds(&self, p: &mut Program, flat: Value, bounds: &mut Vec<Bound>) -> Option<()> {
        let role = if self.is_open_ended { Role::Unguardable } else { Role::Inside };
        bounds.push(Bound { role, index: flat, size: self.span(p)?.1, subject: self.whole() });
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
    pub fn run(&self, p: &mut Program, indices: &[Value], distance: Value) -> Option<Vec<Bound>> {
        let mut bounds = Vec::new();
        self.run_bounds(p, indices, distance, &mut bounds).map(|()| bounds)
    }

    fn run_bounds(&self, p: &mut Program, indices: &[Value], distance: Value, bounds: &mut Vec<Bound>) -> Option<()> {
        let (&last, rows) = indices.split_last()?;
        let (column, zero) = (p.add(last, distance), p.int(0));
        let in_row = [rows, &[column]].concat();
        if rows.is_empty() {
            return self.bounds(p, &in_row, bounds);
        }
        for (axis, (&index, &size)) in rows.iter().zip(&self.sizes).enumerate() {
            bounds.push(self.on_axis(axis, index, size));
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
    pub fn storage_bounds(&self, p: &mut Program, indices: &[Value], bounds: &mut Vec<Bound>) -> Option<()> {
        let (position, storage) = (self.position(p, indices)?, self.storage());
        if self.element_bits != storage.element_bits {
            return storage.unit_bounds(p, position, self.element_bits?, bounds);
        }
        let lowest = storage.span(p)?.0;
        let flat = p.binary(Binary::Sub, position, lowest);
        storage.flat_bounds(p, flat, bounds)
    }

    fn byte_bounds(
        &self,
        p: &mut Program,
        bytes: &Self,
        start: Value,
        flat: Value,
        bounds: &mut Vec<Bound>,
    ) -> Option<()> {
        let size = self.element_bytes()?;
        let size = [size, size - 1].map(|it| p.int(it));
        let first = p.advance(start, flat, size[0]);
        [p.add(first, size[1]), first].into_iter().try_for_each(|byte| bytes.bounds(p, &[byte], bounds))
    }

    fn parent_bounds(&self, p: &mut Program, indices: &[Value], bounds: &mut Vec<Bound>) -> Option<()> {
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
