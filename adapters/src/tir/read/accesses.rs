//! Describes each access to the model: loads, stores, atomics, `cp.async`, external calls and the regions of tiles.

use itertools::Itertools;
use num_integer::gcd;

use super::expressions::{RAW_POINTER, Term};
use super::memory::cell;
use super::reader::Reader;
use super::reading::{Access, AccessKind, TILE_OPERATION};
use super::sides::Draft;
use crate::host::{AsyncCopy, Form, Interval, Operation, Value, Verb};
use crate::ir::{Compare, hardware};
use crate::tir::dtype::DType;
use crate::tir::function::Stage;
use crate::tir::tree::{Buffer, Expr, ExprKind};

/// The mask of a region that is only read.
const READ: i64 = 1;

impl Reader {
    /// An access with no operand but its sides, which [`Self::add`] gives it.
    fn access(&self, kind: AccessKind, node: &Expr, count: u32, buffer: &Buffer) -> Access {
        let (sides, values, has_effect, wrapper) = Default::default();
        let (node, pointers, unit) = (node.clone(), vec![0, 1], buffer.dtype);
        let (loops, place, fill) =
            (self.loops.clone(), self.place.clone(), self.memory.fills.get(&buffer.data).cloned());
        Access { kind, node, sides, pointers, values, loops, count, unit, fill, has_effect, wrapper, place }
    }

    /// Whether a guard can be written for it here.
    fn can_guard(&self, Draft { side, .. }: &Draft) -> bool {
        let is_out_of_reach =
            |node: &Expr| node.is_var() && self.passed.as_ref().is_some_and(|all| !all.contains(node));
        let is_memory = side.buffer.is_global() || side.buffer.is_on_chip() || &*side.buffer.scope == "local.var";
        is_memory && !self.purpose.is_in_size && !side.root.layout().any(|size| size.any(&mut &is_out_of_reach))
    }

    /// Makes it an operation of the model.
    fn add(&mut self, mut access: Access, drafts: Vec<Draft>, mut form: Form) {
        let can_guard = drafts.iter().all(|draft| self.can_guard(draft));
        let (sides, mut operands): (_, Vec<_>) = drafts.into_iter().map(|draft| (draft.side, draft.operand)).unzip();
        let lanes = self.lanes(access.count).into_iter().map(|(lane, _)| lane).collect();
        let is_judged = match self.stage {
            Stage::Tiles => access.kind == AccessKind::Region,
            Stage::Loops => true,
            Stage::Device => self.passed.is_some(),
        };
        if !is_judged {
            form = Form::Fixed;
            operands.iter_mut().for_each(|operand| (operand.bounds, operand.alternative) = Default::default());
        }
        let mut operation = match (form, <[_; 2]>::try_from(operands)) {
            (Form::Async { bits, piece_bits, zero_fills }, Ok([to, from])) => {
                AsyncCopy { to, from, lanes, bits, piece_bits, zero_fills }.operation(self.p())
            }
            (_, operands) => Operation { form, lanes, operands: operands.map_or_else(|all| all, Vec::from) },
        };
        operation.form = if can_guard { form } else { Form::Fixed };
        let position = self.p().operation(operation);
        self.found.positions.insert(access.node.clone(), position);
        access.sides = sides;
        self.found.accesses.push(access);
    }

    /// A load, or a store of `stored`. Gives the values of its indices.
    fn plain(&mut self, element: &Expr, stored: Option<&Expr>, has_effect: bool) -> Vec<Value> {
        let (buffer, indices, predicate) = element.as_load().expect("an element is a load");
        let (kind, verb) =
            if stored.is_some() { (AccessKind::Store, Verb::Write) } else { (AccessKind::Load, Verb::Read) };
        let mut draft = self.element(element, verb);
        if let Some(predicate) = predicate {
            let holds = self.value(predicate);
            draft.operand.active = self.active([holds]);
        }
        let count = stored.unwrap_or(element).dtype.lane_count() / buffer.dtype.lane_count();
        // Once nothing simplifies any more, only a ramp is printed as one access.
        let may_be_one =
            |index: &Expr| if self.stage == Stage::Device { index.kind == ExprKind::Ramp } else { !index.is_list() };
        let is_vector = indices.iter().all(may_be_one) && draft.values.iter().any(|&index| self.p().varies(index));
        if is_vector && !buffer.scope.starts_with("local") {
            let offsets = self.offsets(&mut draft);
            self.at_once(&mut draft, &offsets, count, buffer.element_bits(), true);
        }
        let (values, indices) = (stored.into_iter().chain(predicate).cloned().collect(), draft.values.clone());
        let access = Access { values, has_effect, ..self.access(kind, element, count, buffer) };
        self.add(access, vec![draft], if predicate.is_none() { Form::Plain } else { Form::Fixed });
        indices
    }

    /// The variable that an element is, if it is followed. Any other access to its storage ends that.
    fn variable(&mut self, element: &Expr) -> Option<crate::host::Variable> {
        let (buffer, indices, _) = element.as_load()?;
        let variable = *self.memory.variables.get(&buffer.data)?;
        if self.memory.roots[&buffer.data].dtype != buffer.dtype || !indices.iter().map(Expr::as_int).eq([Some(0)]) {
            self.memory.give_up_on(&buffer.data);
        }
        Some(variable)
    }

    pub fn load(&mut self, node: &Expr) -> Term {
        let (buffer, ..) = node.as_load().expect("every other kind of node is read elsewhere");
        if let Some(variable) = self.variable(node) {
            let value = Some(self.p().read(variable));
            // TileLang keeps an assumption after the variable changes, and would remove a guard that names it.
            self.memory.assumed.extend(self.purpose.is_in_assumption.then(|| buffer.data.clone()));
            let is_named = self.purpose.is_in_index && self.memory.assumed.contains(&buffer.data);
            return if is_named { self.unrepeatable(node, value) } else { Term::plain(value) };
        }
        let may_be_shared = self.purpose.is_in_index && !self.loops.is_empty();
        let steady = may_be_shared.then(|| node.steady(&self.loop_vars())).flatten().unwrap_or_else(|| node.clone());
        let mut indices = self.plain(&steady, None, false);
        self.found.positions.insert(node.clone(), self.found.accesses.len() - 1);
        self.unrepeatable.extend(self.purpose.is_in_index.then(|| (node.clone(), steady)));
        let Some(range) = node.dtype.range() else { return Term { integer: None, is_plain: false } };

        if self.stage == Stage::Device && indices.len() > 1 {
            // TileLang does not flatten the loads of an assumption.
            indices = Vec::from_iter(self.view(buffer).position(self.p(), &indices));
        }
        let (memory, p) = (&mut self.memory, &mut self.found.program);
        indices.extend((node.dtype.lanes > 1).then(|| p.lanes(&[node.dtype.lane_count()])[0]));
        let is_root = |root: &Buffer| root == buffer || self.stage == Stage::Device && root.dtype == buffer.dtype;
        let value = if memory.is_constant(&buffer.data) && is_root(&memory.roots[&buffer.data]) {
            let contents = memory.contents.entry(buffer.data.clone()).or_default();
            let contents = *contents.get_or_insert_with(|| p.contents());
            p.unchanging(contents, &indices, range)
        } else {
            let (key, is_private) = ((buffer.clone(), indices), buffer.scope.starts_with("local"));
            let earlier = memory.private_loads.get(&key).copied();
            memory.reloaded.extend(earlier.map(|_| buffer.data.clone()));
            let value = earlier.unwrap_or_else(|| p.opaque(range, &key.1));
            p.take(cell(&buffer.data), value);
            memory
                .private_loads
                .extend((is_private && !memory.unfollowed.data.contains(&buffer.data)).then_some((key, value)));
            value
        };
        Term { integer: Some(value.into()), is_plain: false }
    }

    pub fn store(&mut self, element: &Expr, stored: &Expr) {
        let (data, effects) = (&element.as_load().expect("an element is a load").0.data, self.effects);
        let (value, _) = self.stored(data, stored);
        let has_effect = self.effects > effects;
        match (self.variable(element), value) {
            (Some(variable), Some(value)) if self.loops.is_empty() => self.p().assign(variable, value),
            (Some(_), _) => self.memory.give_up_on(data),
            _ => {}
        }
        self.plain(element, Some(stored), has_effect);
    }

    /// `None` for any other call.
    pub fn call_that_accesses(&mut self, call: &Expr) -> Option<Term> {
        let (name, arguments) = (call.name(), &call.operands[..]);
        match (name, arguments) {
            ("tl.ptx_cp_async" | "tirx.ptx_cp_async", [to, from, size, ..])
                if self.is_pointer(to) && self.is_pointer(from) =>
            {
                self.copy(call, size.as_int()?.try_into().ok().filter(|&size| size > 0)?);
                Some(Term { integer: None, is_plain: false })
            }
            (_, [to, ..]) if name.starts_with("tl.atomic_") && name.ends_with("_elem_op") && self.is_pointer(to) => {
                let value = call.dtype.range().map(|range| self.unknown(range, call.dtype.lane_count()));
                self.atomic(call);
                Some(self.unrepeatable(call, value))
            }
            ("tl.__ldg", [load]) if load.as_load().is_some() => {
                let term = self.load(load);
                if let Some(&position) = self.found.positions.get(load) {
                    self.found.accesses[position].wrapper = Some(call.clone());
                    self.found.positions.insert(call.clone(), position);
                    let steady = call.with_operands([self.found.accesses[position].node.clone()]);
                    self.found.positions.insert(steady.clone(), position);
                    self.unrepeatable.insert(call.clone(), steady);
                }
                Some(term)
            }
            _ if self.stage == Stage::Tiles && name.starts_with(TILE_OPERATION) => {
                arguments
                    .iter()
                    .filter(|argument| argument.calls("tl.region"))
                    .for_each(|region| _ = self.region(region));
                Some(Term::NOTHING)
            }
            _ => None,
        }
    }

    fn atomic(&mut self, call: &Expr) {
        let (name, effects) = (call.name(), self.effects);
        let count = [2, 4].into_iter().find(|count| name.starts_with(&format!("tl.atomic_addx{count}"))).unwrap_or(1);
        let mut drafts = vec![self.pointer(&call.operands[0], Verb::Atomic)];
        if count > 1 && self.is_pointer(&call.operands[1]) {
            drafts.push(self.pointer(&call.operands[1], Verb::Read));
        }
        let values = call.operands[drafts.len()..].to_vec();
        self.arguments(name, call, &values);
        for draft in &mut drafts {
            let bits = draft.side.buffer.element_bits();
            let offsets = self.run(draft, count, bits);
            if count > 1 || !self.loops.is_empty() && name == "tl.atomic_add_elem_op" {
                self.at_once(draft, &offsets, count, bits, false);
            }
        }
        let (access, has_effect) =
            (self.access(AccessKind::Atomic, call, count, &drafts[0].side.buffer), self.effects > effects);
        self.add(Access { values, has_effect, ..access }, drafts, Form::Plain);
        self.effects += 1;
    }

    /// `size` counts bytes for TVM's intrinsic, and elements for TileLang's.
    fn copy(&mut self, call: &Expr, size: u32) {
        let mut drafts =
            vec![self.pointer(&call.operands[0], Verb::Write), self.pointer(&call.operands[1], Verb::Read)];
        let values = call.operands[3..].to_vec();
        if let Some(predicate) = values.first() {
            let reads = self.value(predicate);
            drafts[1].operand.active = self.active([reads]);
        }
        let [to, from] = [0, 1].map(|side| drafts[side].side.buffer.clone());
        let total = size.saturating_mul(if call.calls("tirx.ptx_cp_async") { 8 } else { from.element_bits() });
        let bits = gcd(total, gcd(to.element_bits(), from.element_bits()));
        let unit = if to.dtype == from.dtype && bits == to.element_bits() { to.dtype } else { DType::unsigned(bits) };
        for draft in &mut drafts {
            let offsets = self.run(draft, total / bits, bits);
            self.at_once(draft, &offsets, total / bits, bits, false);
        }
        let access = Access { values, unit, ..self.access(AccessKind::Copy, call, total / bits, &from) };
        let zero_fills = access.fill.as_ref().is_none_or(|fill| match fill.kind {
            ExprKind::Float(number) => number.to_bits() == 0,
            _ => fill.as_int() == Some(0),
        });
        // A piece is whole calls of a loop, or whole elements of one call.
        let smallest = if self.loops.is_empty() { to.element_bits().max(from.element_bits()) } else { total };
        let bits = self.lanes(1).into_iter().fold(total, |bits, (_, rounds)| bits.saturating_mul(rounds));
        self.add(access, drafts, Form::Async { bits, piece_bits: smallest.max(hardware::MIN_COPY_BITS), zero_fills });
    }

    /// A statement that calls a function. How much it touches is not known, but it is skipped unless each pointer into
    /// global memory is at an element, as with TileLang's own pass.
    pub fn extern_call(&mut self, call: &Expr) {
        let is_element = |argument: &Expr| {
            self.is_pointer(argument)
                && !argument.calls(RAW_POINTER)
                && argument.operands[0].as_load().is_some_and(|(buffer, ..)| buffer.is_global())
        };
        let pointers = call.operands.iter().positions(is_element).collect_vec();
        // On the device a raw pointer, which may be at no element, looks like any other.
        if pointers.is_empty() || self.stage == Stage::Device {
            self.term(call);
            return;
        }
        self.not_analyzed(call.name());
        let mut drafts = pointers.iter().map(|&at| self.pointer(&call.operands[at], Verb::Write)).collect_vec();
        drafts.iter_mut().for_each(|draft| _ = self.offsets(draft));
        let others = call.operands.iter().enumerate().filter(|(at, _)| !pointers.contains(at));
        let values = others.map(|(_, argument)| argument.clone()).collect_vec();
        self.arguments(call.name(), call, &values);
        let access = self.access(AccessKind::Extern, call, 1, &drafts[0].side.buffer);
        self.add(Access { pointers, values, fill: None, ..access }, drafts, Form::Plain);
    }

    /// Holds an operand of a tile operation to its buffer on the chip. TileLang clips a copy to its buffers as it lowers
    /// it. At the edge of a tensor that is meant. In a tile it loses data, and nothing of that is left to see afterwards.
    fn region(&mut self, call: &Expr) -> Option<()> {
        let [start, mask, extents @ ..] = &call.operands[..] else { return None };
        let (buffer, indices, _) = start.as_load()?;
        let verb = if mask.as_int() == Some(READ) { Verb::Read } else { Verb::Write };
        if verb == Verb::Write {
            self.memory.give_up_on(&buffer.data);
        }
        (!buffer.is_global() && extents.len() == indices.len() && start.dtype == buffer.dtype).then_some(())?;
        let (mut holds, mut position) = (Vec::new(), Vec::new());
        for (first, extent) in indices.iter().zip(extents) {
            let (first, count) = (self.value(first), self.value(extent));
            let p = self.p();
            let step = p.choice("element", Interval::new(0, p.range(count).hi.max(1) - 1));
            holds.push(p.compare(Compare::Lt, step, count));
            position.push(p.add(first, step));
        }
        let (mut draft, mut view) = (self.draft(buffer, verb, false), self.view(buffer));
        view.is_flat = false;
        (draft.operand.bounds, draft.operand.active) = (view.element(self.p(), &position)?, self.active(holds));
        self.add(self.access(AccessKind::Region, call, 1, buffer), vec![draft], Form::Fixed);
        Some(())
    }
}
