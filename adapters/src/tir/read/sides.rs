//! Describes the buffer operands of an access: their views, their indices and their pointers.

use std::rc::Rc;

use itertools::Itertools;

use super::expressions::{POINTERS, RAW_POINTER};
use super::hazards::Hazard;
use super::integers::Integer;
use super::reader::Reader;
use super::reading::Side;
use crate::host::{Interval, Operand, Value, Vector, Verb, View, row_major};
use crate::ir::{Binary, Compare, hardware};
use crate::tir::build::brackets;
use crate::tir::dtype::DType;
use crate::tir::function::{Error, Stage};
use crate::tir::tree::{Buffer, Expr};

const LAID_OUT: &str = "each view of a buffer of TIR has a layout";

/// A side as it is being described.
pub struct Draft {
    pub side: Side,
    pub operand: Operand,
    /// What a run from the element has to stay in. `None` if nothing says where its storage ends.
    view: Option<Rc<View>>,
    /// The indices in 64 bits, and in 32 if they might be others there.
    readings: Vec<Vec<Value>>,
    /// The first reading, with nothing that tells two spellings of it apart.
    pub values: Vec<Value>,
}

impl Reader {
    fn amount(&mut self, expr: &Expr, value: Value, is_widened: bool) -> Value {
        self.found.amounts.of(&mut self.found.program, expr, value, is_widened)
    }

    /// A size, a stride or an offset of a buffer. To declare one is to say that it has a value of its type.
    pub fn size(&mut self, buffer: &Buffer, size: &Expr) -> Value {
        if let Some(number) = size.as_int() {
            return self.p().int(number);
        }
        let term = self.reading(|purpose| purpose.is_in_size = true, |this| this.outermost(size, false));
        let Some(Integer { wrapped, exact, .. }) = term.integer else {
            self.fail(Error::Size(buffer.name.to_string()));
            return self.p().int(0);
        };
        if wrapped != exact {
            let fits = self.p().compare(Compare::Eq, wrapped, exact);
            self.p().assume(fits);
        }
        self.amount(size, wrapped, false)
    }

    /// A tile on the chip may be walked as one row, so it is held only to its span.
    pub fn view(&mut self, buffer: &Buffer) -> View {
        let label = self.label(buffer);
        let sizes = buffer.shape.iter().map(|size| self.size(buffer, size)).collect_vec();
        let strides = buffer.strides.iter().map(|stride| self.size(buffer, stride)).collect_vec();
        let (offset, p) = (self.size(buffer, &buffer.offset), self.p());
        let mut layout = row_major(p, &sizes);
        let is_contiguous = buffer.is_row_major();
        layout.splice(..if is_contiguous { 1 } else { layout.len() }, [offset]);
        layout.extend(strides.into_iter().filter(|_| !is_contiguous));
        let view = View::row_major(p, label, buffer.element_bits(), sizes);
        View { layout: Some(layout), is_contiguous, is_flat: buffer.is_on_chip(), ..view }
    }

    pub fn draft(&mut self, buffer: &Buffer, verb: Verb, is_raw: bool) -> Draft {
        let root = self.memory.roots.get(&buffer.data).cloned();
        let view = match &root {
            _ if is_raw || self.stage == Stage::Device => root.as_ref().map(|root| self.view(root)),
            Some(root) if root != buffer => {
                let (view, owner) = (self.view(buffer), Rc::new(self.view(root)));
                view.over(self.p(), &owner)
            }
            _ => Some(self.view(buffer)),
        };
        if verb != Verb::Read {
            self.memory.note_write(&buffer.data);
        }
        let mut operand = Operand::new(self.label(buffer), verb, self.active([]), Vec::new());
        operand.has_declared_fill = self.memory.fills.contains_key(&buffer.data);
        let is_speculative = verb == Verb::Read && self.purpose.is_in_decoupled_cast;
        let (written_indices, indices, named, may_wrap, is_large, offset_and_end) = Default::default();
        let (buffer, root) = (buffer.clone(), root.unwrap_or_else(|| buffer.clone()));
        let side = Side {
            buffer,
            root,
            verb,
            is_raw,
            is_speculative,
            written_indices,
            indices,
            named,
            may_wrap,
            is_large,
            offset_and_end,
        };
        Draft { side, operand, view: view.map(Rc::new), readings: vec![Vec::new(); 2], values: Vec::new() }
    }

    /// Gives it its indices. Both readings are tested in 64 bits: the compilers take it that nothing overflows, and
    /// would remove a test that it does not.
    fn index(&mut self, draft: &mut Draft, indices: &[Expr]) {
        for written in indices {
            let (index, Integer { wrapped, exact, wraps }) = self.split(written, &mut draft.side.named);
            let keeps_a_wrap = wraps.is_some_and(|wraps| self.p().range(wraps.stays).as_point() != Some(0));
            let narrow = match wraps {
                Some(wraps) => self.anything_where(wraps.misleads, wrapped, index.dtype),
                // With no simplifier to come, it is C that may work out what overflows in either way.
                None if self.stage == Stage::Device => wrapped,
                None => exact,
            };
            let is_widened = keeps_a_wrap || exact != wrapped || wrapped != narrow;
            for (reading, value) in draft.readings.iter_mut().zip([exact, narrow]) {
                reading.push(self.amount(&index, value, is_widened));
            }
            draft.values.push(exact);
            draft.side.may_wrap |= keeps_a_wrap || narrow != exact;
            draft.side.indices.push(index);
            draft.side.written_indices.push(written.clone());
        }
        draft.readings.truncate(1 + usize::from(draft.side.may_wrap));
    }

    /// An index with a new variable, which goes into `named`, for each part that a guard should not evaluate again.
    fn split(&mut self, written: &Expr, named: &mut Vec<(Expr, Expr)>) -> (Expr, Integer) {
        let index = written.substitute(&self.inlined);
        let enter = |purpose: &mut super::reader::Purpose| {
            (purpose.is_in_index, purpose.is_strict, purpose.index) = (true, false, Some(index.clone()));
        };
        self.reading(enter, |this| {
            let term = this.term(&index);
            match term.integer {
                Some(integer) if term.is_plain => (index.clone(), integer),
                Some(integer) => (this.with_names(&index, named), integer),
                None => {
                    let wide = index.cast(DType::I64.with_lanes(index.dtype.lane_count()));
                    named.push((Expr::var("index", wide.dtype), wide));
                    (named[named.len() - 1].0.clone(), this.made_of(&index, Interval::I64).into())
                }
            }
        })
    }

    fn with_names(&self, node: &Expr, named: &mut Vec<(Expr, Expr)>) -> Expr {
        let Some(value) = self.unrepeatable.get(node) else {
            return node.map_operands(|operand| self.with_names(operand, named));
        };
        named.push((Expr::var("index", node.dtype), value.clone()));
        named[named.len() - 1].0.clone()
    }

    /// The element that `load` is of.
    pub fn element(&mut self, load: &Expr, verb: Verb) -> Draft {
        let (buffer, indices, _) = load.as_load().expect("an element is a load");
        let mut draft = self.draft(buffer, verb, false);
        self.index(&mut draft, indices);
        if let Some(&alignment) = self.memory.alignments.get(&buffer.data)
            && buffer.element_bits().is_multiple_of(16 * alignment)
        {
            let (buffer, bytes) = (draft.side.root.name.to_string(), buffer.element_bits() / 8);
            self.fail(Error::Misaligned { buffer, bytes, alignment });
        }
        if self.stage == Stage::Device {
            self.hold_to_storage(&mut draft);
            return draft;
        }
        let view = draft.view.clone().expect(LAID_OUT);
        if !buffer.is_on_chip() && !indices.is_empty() {
            if draft.side.may_wrap || !draft.side.named.is_empty() {
                let end = self.end(&view);
                draft.side.is_large = !self.found.amounts.is_narrow(&self.found.program, end);
            }
            if buffer.has_mixed_offset(indices) {
                self.expect_whole_offset(load, &view, &mut draft.readings[0][0]);
            }
        }
        for reading in &draft.readings {
            draft.operand.bounds.extend(view.element(self.p(), reading).expect(LAID_OUT));
        }
        draft
    }

    /// The offset after its last element.
    fn end(&mut self, view: &View) -> Value {
        let (lowest, count) = view.span(self.p()).expect(LAID_OUT);
        self.p().add(lowest, count)
    }

    /// Makes the first index undefined unless the part of the offset that TileLang leaves in 32 bits fits in them.
    fn expect_whole_offset(&mut self, load: &Expr, view: &View, first: &mut Value) {
        let mut narrow = view.clone();
        if load.operands[0].dtype == DType::I64 && !self.p().range(*first).is_within(Interval::of_width(32)) {
            narrow.sizes.remove(0);
            narrow.layout.as_mut().expect(LAID_OUT).remove(1);
        }
        let end = self.end(&narrow);
        let fits = self.p().compare_int(Compare::Lt, end, 1 << 31);
        self.partial(load, Hazard::Offset, fits, std::slice::from_mut(first));
    }

    /// For an index that is an offset from the data.
    fn hold_to_storage(&mut self, draft: &mut Draft) {
        let offsets = draft.readings.iter().filter_map(|reading| reading.iter().copied().exactly_one().ok());
        self.hold_units(draft, &offsets.collect_vec(), draft.side.buffer.element_bits());
    }

    /// That the unit of so many bits at each of `offsets` is within its view.
    fn hold_units(&mut self, Draft { view, operand, .. }: &mut Draft, offsets: &[Value], bits: u32) {
        let (Some(view), p) = (view, &mut self.found.program) else { return };
        for &offset in offsets {
            let is_first = operand.bounds.is_empty();
            view.unit_bounds(p, offset, bits, &mut operand.bounds).expect(LAID_OUT);
            let by_axis = (view.element_bits == Some(bits)).then(|| view.delinearized(p, offset)).flatten();
            let earlier = if is_first { Some(Vec::new()) } else { operand.alternative.take() };
            operand.alternative = earlier.zip(by_axis).map(|(earlier, own)| [earlier, own].concat());
        }
    }

    /// The offset of the element from the data, in each reading.
    pub fn offsets(&mut self, draft: &mut Draft) -> Vec<Value> {
        let is_offset = draft.side.is_raw || self.stage == Stage::Device;
        let offset = |reading: &Vec<Value>| match &draft.view {
            Some(view) if !is_offset => view.position(self.p(), reading).expect(LAID_OUT),
            _ => reading.last().copied().unwrap_or_else(|| self.p().int(0)),
        };
        let offsets = draft.readings.iter().map(offset).collect_vec();
        let mut end = draft.view.as_ref().map_or(offsets[0], |view| self.end(view));
        let [from, to] = [&draft.side.root, &draft.side.buffer].map(|buffer| i64::from(buffer.element_bits()));
        if is_offset && from != to {
            end = self.p().binary_int(Binary::Mul, end, from);
            end = self.p().binary_int(Binary::Div, end, to);
        }
        draft.side.offset_and_end = Some((offsets[0], end));
        offsets
    }

    /// Whether it is a call that [`Self::pointer`] takes.
    pub fn is_pointer(&self, node: &Expr) -> bool {
        if node.calls(RAW_POINTER) {
            return self.memory.roots.contains_key(&node.operands[1]);
        }
        POINTERS.iter().any(|name| node.calls(name))
            && node.operands[0].as_load().is_some_and(|(buffer, ..)| buffer.dtype == node.operands[0].dtype)
    }

    /// The element that a pointer is at.
    pub fn pointer(&mut self, call: &Expr, verb: Verb) -> Draft {
        let draft = if call.calls(RAW_POINTER) {
            let typed =
                self.memory.roots[&call.operands[1]].as_list(call.operands[0].dtype, Expr::constant(DType::I32, 1));
            let mut draft = self.draft(&typed, verb, true);
            self.index(&mut draft, &call.operands[2..3]);
            self.hold_to_storage(&mut draft);
            draft
        } else {
            self.element(&call.operands[0], verb)
        };
        if verb != Verb::Read && draft.side.buffer.scope.starts_with("local") {
            self.memory.give_up_on(&draft.side.buffer.data);
        }
        draft
    }

    /// Makes a pointer a run of `count` units of so many bits, which goes on across rows. Gives the offset of a unit in
    /// each reading.
    pub fn run(&mut self, draft: &mut Draft, count: u32, bits: u32) -> Vec<Value> {
        let (offsets, p) = (self.offsets(draft), &mut self.found.program);
        let (lane, units) = (p.lanes(&[count])[0], p.int((draft.side.buffer.element_bits() / bits).into()));
        let offsets = offsets.into_iter().map(|offset| p.advance(lane, offset, units)).collect_vec();
        if count > 1 {
            self.hold_units(draft, &offsets, bits);
        }
        offsets
    }

    /// That the hardware can move all lanes as one. Each is a unit of so many bits at `offsets`.
    pub fn at_once(&mut self, draft: &mut Draft, offsets: &[Value], count: u32, unit_bits: u32, may_scatter: bool) {
        let buffer = &draft.side.buffer;
        // TileLang makes a loop wider than a plain vector only where it is aligned, but not so a ramp.
        let widest_bits = if self.loops.is_empty() { self.widest_bits } else { hardware::VECTOR_BITS };
        let is_base_in_doubt = buffer.is_global() && self.memory.alignment(&buffer.data).is_some();
        let base = is_base_in_doubt.then(|| {
            let address = self.address(&buffer.data);
            self.amount(&Expr::call(DType::I32, brackets::ADDRESS, [buffer.data.clone()]), address, false)
        });
        let vector = Vector { lanes: self.lanes(count), unit_bits, widest_bits, may_scatter };
        vector.bounds(self.p(), draft.operand.buffer, offsets, base, &mut draft.operand.bounds);
    }

    /// The low bits of a pointer.
    pub fn address(&mut self, data: &Expr) -> Value {
        let (unit, p) = (self.memory.alignment(data).unwrap_or(1), &mut self.found.program);
        let units = *self.memory.addresses.entry(data.clone()).or_insert_with(|| {
            let name = format!("the address of {} / {unit}", data.name());
            p.input(name.trim_end_matches(" / 1"), Interval::new(0, i128::from(i32::MAX) / i128::from(unit)))
        });
        p.binary_int(Binary::Mul, units, unit.into())
    }
}
