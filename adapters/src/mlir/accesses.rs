//! Describes each operation that touches memory.

use std::rc::Rc;

use itertools::Itertools;
use melior::ir::attribute::AttributeLike;
use melior::ir::operation::OperationLike;
use melior::ir::*;

use super::Error;
use super::access::{Access, Fill, Kind, Side};
use super::affine::{map_of, results_of};
use super::memrefs::{FILL, Leaf, MOST, Memref};
use super::ops::zero_of;
use super::reader::{Reader, Unanalyzed};
use super::snapshot::{as_result, elements_of, name_of};
use super::types::{complex_part, element_alignment, scalar_bits, shape_of};
use crate::host::{AsyncCopy, Bound, Cell, Form, Node, Operand, Operation, Program, Role, Value, Verb};
use crate::ir::hardware::MATRIX_ROW_BITS;
use crate::ir::{Binary, Compare, Op as Operator};
use crate::prover::Interval;
use crate::ssa::{Id, Importer, Op};

/// A memref under the name that an operation has for it, which may be that of a cast.
struct Named<'c> {
    id: Id,
    memref: Rc<Memref<'c>>,
}

impl<'c> std::ops::Deref for Named<'c> {
    type Target = Memref<'c>;

    fn deref(&self) -> &Memref<'c> {
        &self.memref
    }
}

/// An access as it is put together.
struct Draft<'c> {
    access: Access<'c>,
    operation: Operation,
}

impl<'c> Draft<'c> {
    fn add(&mut self, memref: &Named<'c>, verb: Verb, indices: Vec<Value>, active: Option<Value>, bounds: Vec<Bound>) {
        self.operation.operands.push(Operand::new(memref.id, verb, active, bounds));
        self.access.sides.push(Side { memref: memref.id, verb, indices });
        for &(value, leaf) in &memref.leaves {
            self.access.leaves.entry(value).or_insert(leaf);
        }
    }
}

/// That the elements of a memref are aligned. `None` if any address will do.
fn aligned(p: &mut Program, memref: &Memref) -> Option<Bound> {
    let bytes = element_alignment(memref.ty.element).filter(|&bytes| bytes > 1)?;
    Some(Bound::aligned(p, memref.label, memref.pointer, 8, bytes as u32 * 8))
}

impl<'c> Reader<'c, '_> {
    fn memref(&self, id: Id) -> Option<Named<'c>> {
        Some(Named { id, memref: self.memrefs.get(&id).filter(|_| self.type_of(id).is_mem_ref())?.clone() })
    }

    fn draft(&self, im: &mut Importer, op: &Op, kind: Kind, form: Form, shape: &[u32]) -> Draft<'c> {
        let integers = op.operands.iter().filter(|&&id| self.type_of(id).is_index());
        let access = Access {
            op: Op { regions: Vec::new(), ..op.clone() },
            masking: self.masking.clone(),
            kind,
            shape: shape.into(),
            sides: Vec::new(),
            fill: None,
            has_declared_fill: false,
            poison: None,
            clamped: Vec::new(),
            moving: Vec::new(),
            leaves: integers.map(|&id| (im.get(id), Leaf::Ssa(id))).collect(),
        };
        Draft { access, operation: Operation { form, lanes: im.p.lanes(shape), operands: Vec::new() } }
    }

    fn finish(&mut self, im: &mut Importer, Draft { access, mut operation }: Draft<'c>) {
        let needs_fill =
            !matches!(access.kind, Kind::Alignment) && access.sides.iter().any(|side| side.verb != Verb::Write);
        if needs_fill && access.fill.is_none() {
            operation.form = Form::Fixed;
        }
        // The fill is that of the operand that is read, which is the last.
        operation.operands.last_mut().into_iter().for_each(|last| last.has_declared_fill = access.has_declared_fill);
        im.p.operation(operation);
        self.accesses.push(access);
    }

    /// Gives an access the fill of `memref`, and none if its elements have no zero.
    fn fill(&mut self, access: &mut Access<'c>, memref: &Memref<'c>) {
        let (element, stated) = (memref.ty.element, self.attribute(&access.op, FILL).or(memref.fill));
        let fits = |stated: Attribute<'c>| match complex_part(element) {
            Some(part) => elements_of(stated).map(|it| it.r#type()).eq([part; 2]),
            None => stated.r#type() == element,
        };
        if let Some(stated) = stated.filter(|&stated| !fits(stated)) {
            let message = format!("`{FILL}` is {stated}, and has to be a constant of the type {element}");
            self.error.get_or_insert(Error::Invalid { location: self.handle(&access.op).location(), message });
        }
        (access.fill, access.has_declared_fill) =
            (stated.or_else(|| zero_of(element)).map(Fill::Constant), stated.is_some());
    }

    /// Adds the test that the elements of a view of bytes are aligned, unless the operation says what they are.
    fn require_alignment(&mut self, im: &mut Importer, op: &Op, side: &Side) -> Option<()> {
        let memref = self.memref(side.memref).filter(|it| it.is_cut_from_bytes() && op.int("alignment").is_none())?;
        let (mut draft, bound) = (self.draft(im, op, Kind::Alignment, Form::Plain, &[]), aligned(&mut im.p, &memref)?);
        self.note_affine_indices(&mut draft.access, &side.indices, side.memref);
        draft.add(&memref, side.verb, side.indices.clone(), None, vec![bound]);
        self.finish(im, draft);
        Some(())
    }

    fn note_affine_indices(&self, access: &mut Access<'c>, indices: &[Value], memref: Id) {
        let Some(map) = self.attribute(&access.op, "map").and_then(map_of) else { return };
        let first = access.op.operands.iter().rposition(|&operand| operand == memref).map_or(0, |at| at + 1);
        for (at, &index) in indices.iter().enumerate() {
            access.leaves.entry(index).or_insert(Leaf::Affine(map.sub_map(&[at]), first));
        }
    }

    /// Adds a vector along the last axes. One along the last alone may go on across rows, if that is meant.
    fn add_vector(
        &self,
        p: &mut Program,
        draft: &mut Draft<'c>,
        memref: &Named<'c>,
        verb: Verb,
        indices: Vec<Value>,
        active: Option<Value>,
    ) -> Option<()> {
        let (lanes, mut alternative) = (draft.operation.lanes.clone(), None);
        if let [lane] = lanes[..]
            && p.varies(lane)
            && indices.len() > 1
            && memref.has_rows(p)
        {
            if memref.is_walked_flat(p, &indices) {
                let as_run = memref.run(p, &indices, lane)?;
                draft.add(memref, verb, indices, active, as_run);
                return Some(());
            }
            alternative = memref.is_contiguous.then(|| memref.run(p, &indices, lane)).flatten();
        }
        let each = p.spread(&indices, &lanes)?;
        draft.add(memref, verb, indices, active, memref.element(p, &each)?);
        draft.operation.operands[0].alternative = alternative;
        Some(())
    }

    /// Takes the operand at `position` for the fill.
    fn pad(&mut self, access: &mut Access<'c>, memref: &Memref<'c>, position: usize) {
        let padding = access.op.operands[position];
        let is_poison = as_result(self.value(padding)).is_some_and(|it| name_of(it.owner()) == "ub.poison");
        if is_poison {
            self.fill(access, memref);
        }
        match access.fill {
            Some(_) => access.poison = Some(position),
            None => (access.fill, access.has_declared_fill) = (Some(Fill::Padding(padding)), true),
        }
    }

    /// `None` if it is no access, or one that cannot be described.
    pub fn access(&mut self, im: &mut Importer, op: &Op) -> Option<()> {
        let draft = match &op.name[..] {
            "memref.load" | "affine.load" | "vector.load" | "affine.vector_load" => self.plain(im, op, 0, Verb::Read),
            "memref.store" | "affine.store" | "vector.store" | "affine.vector_store" => {
                self.plain(im, op, 1, Verb::Write)
            }
            "memref.atomic_rmw" => self.plain(im, op, 1, Verb::Atomic),
            "memref.generic_atomic_rmw" => self.plain(im, op, 0, Verb::Atomic),
            "vector.maskedload" | "vector.gather" => self.masked(im, op, Verb::Read),
            "vector.maskedstore" | "vector.scatter" => self.masked(im, op, Verb::Write),
            "vector.transfer_read" => self.transfer(im, op, 0, Verb::Read),
            "vector.transfer_write" => self.transfer(im, op, 1, Verb::Write),
            "memref.copy" => return self.copy(im, op),
            "nvgpu.device_async_copy" => self.async_copy(im, op),
            "nvgpu.ldmatrix" => self.matrices(im, op),
            _ => None,
        }?;
        // These have an alignment of their own among their bounds.
        if !op.name.starts_with("nvgpu") {
            self.require_alignment(im, op, &draft.access.sides[0]);
        }
        self.finish(im, draft);
        if op.name.ends_with(".store") {
            self.hand_over(im, op, op.operands[0]);
        }
        self.pass_through_memory(im, op);
        Some(())
    }

    /// A later pass may forward a stored integer to its load, and with it an operation that is undefined.
    fn pass_through_memory(&mut self, im: &mut Importer, op: &Op) -> Option<()> {
        let memref = op.operands.iter().find_map(|&it| self.memref(it))?;
        let cell = Cell::Memory(memref.ancestry().last()?.label);
        let moved = op.results.first().or(op.operands.first());
        let moved = *moved.filter(|&&it| im.types[it].bits.is_some())?;
        let value = im.get(moved);
        if op.results.is_empty() {
            im.p.put(cell, value);
        } else {
            im.set(moved, value);
            im.p.take(cell, value);
        }
        Some(())
    }

    /// The memref is the operand at `position`, and its indices follow.
    fn plain(&mut self, im: &mut Importer, op: &Op, position: usize, verb: Verb) -> Option<Draft<'c>> {
        let (memref, operands) = (self.memref(op.operands[position])?, &op.operands[position + 1..]);
        let moved = self.type_of(if verb == Verb::Write { op.operands[0] } else { op.results[0] });
        let mut draft = match moved == memref.ty.element {
            true => self.draft(im, op, Kind::Element, Form::Plain, &[]),
            false => self.draft(im, op, Kind::Vector, Form::Plain, &shape_of(moved)?),
        };
        let indices = self.mapped(im, op, "map", operands).unwrap_or_else(|| im.get_all(operands));
        self.note_affine_indices(&mut draft.access, &indices, memref.id);
        self.add_vector(&mut im.p, &mut draft, &memref, verb, indices, None)?;
        self.fill(&mut draft.access, &memref);
        Some(draft)
    }

    /// The lowering takes the mask of a `vector.mask` in place of the operation's own.
    fn active(&self, im: &mut Importer, own: Option<Id>) -> Option<Value> {
        self.masking.as_ref().map(|masking| masking.operands[0]).or(own).map(|mask| im.get(mask))
    }

    /// Its operands are the memref, the indices, perhaps a vector of offsets, the mask, and a vector of values.
    fn masked(&mut self, im: &mut Importer, op: &Op, verb: Verb) -> Option<Draft<'c>> {
        let (memref, mask) = (self.memref(op.operands[0])?, op.operands.len() - 2);
        // Whatever the last stride is, the lowering takes it to be 1.
        let shape = shape_of(self.type_of(op.operands[mask])).filter(|_| memref.has_rows(&im.p))?;
        let mut draft = self.draft(im, op, Kind::Masked { mask, has_mask: true }, Form::Masked, &shape);
        let indices = im.get_all(&op.operands[1..=memref.sizes.len()]);
        let active = self.active(im, Some(op.operands[mask]));
        if op.name.contains("masked") {
            self.add_vector(&mut im.p, &mut draft, &memref, verb, indices, active)?;
        } else {
            im.types[op.operands[mask - 1]].bits.filter(|&bits| bits > 1)?;
            let offset = im.get(op.operands[mask - 1]);
            draft.access.leaves.entry(offset).or_insert(Leaf::Ssa(op.operands[mask - 1]));
            let bounds = memref.run(&mut im.p, &indices, offset)?;
            draft.add(&memref, verb, indices, active, bounds);
        }
        match &self.masking {
            Some(masking) => {
                let own = masking.operands.get(1).map(|&it| Fill::Padding(it));
                draft.access.has_declared_fill = own.is_some();
                draft.access.fill = own.or(zero_of(memref.ty.element).map(Fill::Constant));
            }
            None if verb == Verb::Read => self.pad(&mut draft.access, &memref, mask + 1),
            None => {}
        }
        Some(draft)
    }

    fn transfer(&mut self, im: &mut Importer, op: &Op, position: usize, verb: Verb) -> Option<Draft<'c>> {
        let memref = self.memref(op.operands[position]).filter(|memref| !memref.ty.element.is_vector())?;
        let sizes = shape_of(self.type_of(if verb == Verb::Write { op.operands[0] } else { op.results[0] }))?;
        let results = results_of(map_of(self.attribute(op, "permutation_map")?)?).enumerate();
        // A mask has the axes that move, in the memref's order.
        let moving = results.filter(|it| it.1.is_dim()).map(|(at, it)| (it.dim_position(), at)).sorted().collect_vec();
        let own_mask = op.segment(3).first().copied();
        let kind = Kind::Masked { mask: op.operands.len() - op.segment(3).len(), has_mask: own_mask.is_some() };
        let active = self.active(im, own_mask);
        let form = if active.is_some() { Form::Masked } else { Form::Plain };
        let mut draft = self.draft(im, op, kind, form, &moving.iter().map(|&(_, at)| sizes[at]).collect_vec());
        draft.access.moving = moving.clone();
        let indices = im.get_all(op.segment(position + 1));
        let mut each = indices.clone();
        moving
            .iter()
            .zip(&draft.operation.lanes)
            .for_each(|(&(axis, _), &lane)| each[axis] = im.p.add(each[axis], lane));
        let mut bounds = memref.element(&mut im.p, &each)?;
        for &(axis, at) in &moving {
            // The lowering counts the elements that are left in 32 bits, so a longer axis would lose some to a clamp.
            let is_short = im.p.range(memref.sizes[axis]).hi < 1 << 30 && !memref.is_dynamic_shared;
            let is_on = *op.ints("in_bounds")?.get(at)? == 0;
            if is_on || is_short {
                bounds[axis].role = Role::Clamp { is_on };
                draft.access.clamped.push(at);
            }
        }
        draft.add(&memref, verb, indices, active, bounds);
        if verb == Verb::Read {
            self.pad(&mut draft.access, &memref, 1 + op.segment(1).len());
        }
        Some(draft)
    }

    /// The lowering goes by the sizes of either side, so it has to be legal for the greater.
    fn copy(&mut self, im: &mut Importer, op: &Op) -> Option<()> {
        let (from, to) = (self.memref(op.operands[0])?, self.memref(op.operands[1])?);
        (!from.has_misleading_type() && !to.has_misleading_type()).then_some(())?;
        let greater = |(&a, &b)| if a == b { a } else { im.p.binary(Binary::Max, a, b) };
        let sizes = from.sizes.iter().zip(&to.sizes).map(greater).collect_vec();
        let mut draft = self.draft(im, op, Kind::Copy(sizes.clone()), Form::Plain, &[]);
        // A negative size is a huge one to the lowering. One lane, which is outside, stands for that.
        let open = |(&size, (&a, &b))| {
            let (least, some) = (im.p.binary(Binary::Min, a, b), im.p.binary_int(Binary::Max, size, 1));
            let is_negative = im.p.compare_int(Compare::Lt, least, 0);
            let count = im.p.select(is_negative, some, size);
            im.p.open_lanes(count)
        };
        let lanes = sizes.iter().zip(from.sizes.iter().zip(&to.sizes)).map(open).collect_vec();
        let described = [(&to, Verb::Write), (&from, Verb::Read)].into_iter().try_for_each(|(memref, verb)| {
            draft.add(memref, verb, lanes.clone(), None, memref.element(&mut im.p, &lanes)?);
            Some(())
        });
        draft.operation.lanes = lanes;
        self.fill(&mut draft.access, &from);
        let described = described.map(|()| self.finish(im, draft));
        sizes.iter().for_each(|_| im.p.close());
        described
    }

    fn async_copy(&mut self, im: &mut Importer, op: &Op) -> Option<Draft<'c>> {
        let (to, from) = (self.memref(op.segment(0)[0])?, self.memref(op.segment(2)[0])?);
        let (count, take) = (op.int("dstElements")? as u32, op.segment(4).first().map(|&id| im.get(id)));
        let element_bytes = scalar_bits(to.ty.element).filter(|bits| bits % 8 == 0)? / 8;
        let bits = count * element_bytes * 8;
        let mut draft = self.draft(im, op, Kind::Async { count }, Form::Fixed, &[count]);
        self.fill(&mut draft.access, &from);
        let zero_fills =
            matches!(draft.access.fill, Some(Fill::Constant(fill)) if Some(fill) == zero_of(from.ty.element));
        let ([to_indices, from_indices], lane) =
            ([1, 3].map(|at| im.get_all(op.segment(at))), draft.operation.lanes[0]);
        let p = &mut im.p;
        let (to_bounds, from_bounds) = (to.row(p, &to_indices, lane, bits)?, from.row(p, &from_indices, lane, bits)?);
        let active = take.and_then(|take| all_or_none(p, take, count));
        draft.add(&to, Verb::Write, to_indices, None, to_bounds);
        draft.add(&from, Verb::Read, from_indices.clone(), active, from_bounds);
        let [destination, source] = std::mem::take(&mut draft.operation.operands).try_into().ok()?;
        let piece_bits = if take.is_some() { bits } else { element_bytes * 8 };
        let mut copy = AsyncCopy { to: destination, from: source, lanes: vec![lane], bits, piece_bits, zero_fills };
        if let (Some(take), None) = (take, active) {
            copy.take(p, take, count, &from, &from_indices)?;
        }
        draft.operation = copy.operation(p);
        Some(draft)
    }

    fn matrices(&mut self, im: &mut Importer, op: &Op) -> Option<Draft<'c>> {
        let memref = self.memref(op.operands[0])?;
        let bits = scalar_bits(memref.ty.element).filter(|bits| matches!(bits, 8 | 16 | 32))?;
        let kind = Kind::Matrices { count: op.int("numTiles")? as u32, is_transposed: op.int("transpose")? != 0 };
        let mut draft = self.draft(im, op, kind, Form::Collective, &[MATRIX_ROW_BITS / bits]);
        let indices = im.get_all(&op.operands[1..]);
        let bounds = memref.row(&mut im.p, &indices, draft.operation.lanes[0], MATRIX_ROW_BITS)?;
        draft.add(&memref, Verb::Read, indices, None, bounds);
        self.fill(&mut draft.access, &memref);
        Some(draft)
    }

    /// Whoever gets a memref takes all its elements to exist, so a view has to be wholly inside its parents.
    pub fn hand_over(&mut self, im: &mut Importer, op: &Op, id: Id) {
        let Some(memref) = self.memrefs.get(&id).filter(|memref| !memref.is_whole()) else { return };
        let memref = Named { id, memref: memref.clone() };
        let (mut draft, mut tests) = (self.draft(im, op, Kind::HandOver, Form::Fixed, &[]), Vec::new());
        let index = |(axis, &size): (usize, &Value)| {
            let most = im.p.as_constant(size).map_or(MOST, |size| i128::from(size.max(1)) - 1);
            let index = im.p.choice(&format!("index {axis}"), Interval::new(0, most));
            let (is_below, is_negative) =
                (im.p.compare(Compare::Lt, index, size), im.p.compare_int(Compare::Lt, size, 0));
            tests.push(im.p.or(is_below, is_negative));
            index
        };
        let indices = memref.sizes.iter().enumerate().map(index).collect_vec();
        match memref.element(&mut im.p, &indices).filter(|_| !memref.has_misleading_type()) {
            Some(mut bounds) => {
                bounds.extend(memref.is_cut_from_bytes().then(|| aligned(&mut im.p, &memref)).flatten());
                draft.add(&memref, Verb::View, indices, Some(im.p.all(tests)), bounds);
                self.finish(im, draft);
            }
            None => self.unanalyzed.push(Unanalyzed { handle: op.handle, operand: Some(id) }),
        }
    }
}

/// The condition of a source size that is `count` if it holds and 0 if not.
fn all_or_none(p: &mut Program, take: Value, count: u32) -> Option<Value> {
    match p.node(take).clone() {
        Node::Int(size) if size == 0 || size == i64::from(count) => Some(p.truth(size != 0)),
        Node::Apply(Operator::Select, parts) if p.as_constant(parts[2]) == Some(0) => {
            all_or_none(p, parts[1], count).map(|inner| p.and(parts[0], inner))
        }
        _ => None,
    }
}
