//! `copy` and `copy.async`: neighbouring threads take neighbouring vectors, as wide as the addresses allow.

use itertools::Itertools;
use tileguard_ir::*;

use super::super::rewriter::Rewriter;
use super::{Region, fixed_buffer, multiply_add, named, repeat, thread_index, when, widest_vector};
use crate::analysis::{Conditions, Rule};
use crate::prover::Context;

/// How many loads a thread has in flight before it stores the first.
const VECTORS_IN_FLIGHT: u32 = 8;
const ELEMENTS_IN_FLIGHT: u32 = 32;
/// The bits of each aligned load from which a misaligned vector is put together.
const SHIFTED_LOAD_BITS: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Async,
    LoadAndStore,
    /// Loads the aligned words around each vector, and shifts them into place.
    Shifted,
}

/// One way to do a copy.
#[derive(Clone, Copy)]
struct Way {
    method: Method,
    lanes: u32,
}

impl Rewriter<'_, '_> {
    pub(super) fn lower_copy(&mut self, context: Context, to: &Region, from: &Region, is_async: bool) {
        let element = self.a.b[from.place.buffer].element;
        let widest = from.axes().last().map_or(1, |&axis| widest_vector(from.len(axis), element));
        let way = |lanes: u32| {
            let can_be_async = is_async && lanes * element.bits() >= 32;
            Way { method: if can_be_async { Method::Async } else { Method::LoadAndStore }, lanes }
        };
        let mut ways = Vec::new();
        if !self.observer.wants_elements() {
            let sizes = std::iter::successors(Some(widest), |lanes| Some(lanes / 2)).take_while(|&lanes| lanes > 1);
            // Below 16 bytes, only a copy that stays asynchronous gains much over coalesced elements.
            ways.extend(sizes.map(way).filter(|it| it.lanes == widest || it.method == Method::Async));
            if is_async && element.bits() < 32 && widest * element.bits() == 128 {
                ways.push(Way { method: Method::Shifted, lanes: widest });
            }
        }
        ways.push(if self.observer.options.each_element {
            Way { method: Method::LoadAndStore, lanes: 1 }
        } else {
            way(1)
        });
        self.try_ways(context, to, from, &ways);
    }

    fn try_ways(&mut self, context: Context, to: &Region, from: &Region, ways: &[Way]) {
        let Some((&way, later)) = ways.split_first() else { return };
        let conditions = if later.is_empty() { Conditions::new() } else { self.conditions(to, from, way) };
        let guard = self.guard(context, conditions);
        if self.never_passes(context, &guard) {
            return self.try_ways(context, to, from, later);
        }
        let write = |this: &mut Self| {
            this.inside_or_edge(guard.context, &[to, from], |this, _| {
                Copier::new(&mut this.a.b, to, from, way).write(&mut this.a.b)
            });
        };
        let goal = self.goal_of(&guard);
        let otherwise = self.a.prover.assume_not(context, goal);
        match self.test_of(&guard) {
            Some(test) => self.branch(test, write, |this| this.try_ways(otherwise, to, from, later)),
            None => write(self),
        }
    }

    /// When `way` is fast. It is right in any case, since its accesses are legalized like all others.
    fn conditions(&mut self, to: &Region, from: &Region, way: Way) -> Conditions {
        if let (Method::Shifted, Some(&axis)) = (way.method, from.axes().last()) {
            // The words around the row's ends must be in the row too.
            let margin = SHIFTED_LOAD_BITS / self.a.b[from.place.buffer].element.bits();
            let mut wider = from.place.clone();
            wider.subscripts[..axis].iter_mut().for_each(|subscript| subscript.len = None);
            let start = self.a.b.offset(wider.subscripts[axis].start, -i64::from(margin));
            wider.subscripts[axis] = Subscript { start, len: Some(from.len(axis) + 2 * margin) };
            let mut conditions = self.a.bounds(&wider, None);
            conditions.retain(|it| matches!(it.rule, Rule::Lower(own) | Rule::Upper(own) if own == axis));
            conditions.extend(self.a.contiguous(&wider));
            return conditions;
        }
        // Shared memory can take a vector lane by lane at little cost, and global memory cannot.
        let is_global = |region: &&Region| self.a.b.space(region.place.buffer) == Space::Global;
        let global = [from, to].into_iter().filter(is_global).collect_vec();
        let deciding = if global.is_empty() { vec![from, to] } else { global };
        deciding.into_iter().flat_map(|region| self.a.tile_layout(&region.place, way.lanes)).collect()
    }
}

/// Writes a copy in one way. In each pass, every thread takes one vector.
struct Copier<'a> {
    to: &'a Region,
    from: &'a Region,
    way: Way,
    element: Scalar,
    threads: u32,
    /// Vectors in a row, and in all.
    across: u32,
    total: u32,
    thread: ExprId,
}

/// A thread's share of one pass.
struct Share {
    /// Whether it has one, unless every thread does.
    exists: Option<ExprId>,
    row: ExprId,
    column: ExprId,
}

impl<'a> Copier<'a> {
    fn new(b: &mut Builder, to: &'a Region, from: &'a Region, way: Way) -> Self {
        let across = from.axes().last().map_or(1, |&axis| from.len(axis)) / way.lanes;
        let (element, threads, total) =
            (b[from.place.buffer].element, b.header.threads(), from.place.lanes() / way.lanes);
        let thread = thread_index(b);
        Self { to, from, way, element, threads, across, total, thread: named(b, "thread", thread) }
    }

    /// Keeps the thread's part and the pass's part apart where it can, so that passes differ by constants.
    fn share(&self, b: &mut Builder, pass: ExprId, slots: u32) -> Share {
        let Self { threads, across, thread, .. } = *self;
        let index = multiply_add(b, pass, threads, thread);
        let split =
            |b: &mut Builder, value, by: u32| [Binary::Div, Binary::Rem].map(|op| b.binary_int(op, value, by.into()));
        let (row, vector) = if threads % across == 0 {
            let [row, vector] = split(b, thread, across);
            (multiply_add(b, pass, threads / across, row), vector)
        } else if across % threads == 0 {
            let [row, step] = split(b, pass, across / threads);
            (row, multiply_add(b, step, threads, thread))
        } else {
            split(b, index, across).into()
        };
        let exists = (slots * threads > self.total).then(|| b.compare_int(Compare::Lt, index, self.total.into()));
        Share { exists, row, column: b.binary_int(Binary::Mul, vector, self.way.lanes.into()) }
    }

    fn site(&self, b: &mut Builder, region: &Region, row: ExprId, column: ExprId, lanes: u32) -> PlaceId {
        let part = region.part(b, row, region.axes().last().copied(), column, lanes);
        region.site(b, part)
    }

    fn write(&self, b: &mut Builder) {
        let passes = self.total.div_ceil(self.threads);
        let is_far = b.space(self.from.place.buffer) == Space::Global;
        if self.way.method != Method::Async && is_far && (passes > 1 || self.way.method == Method::Shifted) {
            return self.write_batched(b, passes);
        }
        repeat(b, "pass", passes, |b, pass| {
            let Share { exists, row, column } = self.share(b, pass, passes);
            let [to, from] = [self.to, self.from].map(|region| self.site(b, region, row, column, self.way.lanes));
            let kind = match self.way.method {
                Method::Async => StmtKind::Transfer(b.transfer(to, from, TransferForm::Regions)),
                _ => StmtKind::Store(to, b.load(from)),
            };
            when(b, exists, |b| b.push(kind));
        });
    }

    /// Issues a batch of loads before the first store, since a store might alias the next load.
    fn write_batched(&self, b: &mut Builder, passes: u32) {
        let (lanes, is_shifted) = (self.way.lanes, self.way.method == Method::Shifted);
        let batches = passes.div_ceil(if lanes > 1 { VECTORS_IN_FLIGHT } else { ELEMENTS_IN_FLIGHT });
        let (batch, word) = (passes.div_ceil(batches), SHIFTED_LOAD_BITS / self.element.bits().min(32));
        // Each load gets whole registers to itself.
        let row_lanes = if is_shifted { 2 * lanes } else { lanes.max(32 / self.element.bits()) };
        let held = fixed_buffer(b, "held", Space::Local, self.element, &[batch, row_lanes]);
        let slot = |b: &mut Builder, at: ExprId, first: u32, count: u32| {
            let lanes = Subscript { start: b.int(first.into()), len: (count > 1).then_some(count) };
            b.place(Place { buffer: held, subscripts: [at.into(), lanes].into(), run: None })
        };
        let each_share = |b: &mut Builder, first: ExprId, write: &dyn Fn(&mut Builder, ExprId, &Share)| {
            repeat(b, "pass", batch, |b, at| {
                let pass = multiply_add(b, first, batch, at);
                let share = self.share(b, pass, batches * batch);
                when(b, share.exists, |b| write(b, at, &share));
            });
        };
        repeat(b, "batch", batches, |b, first| {
            each_share(b, first, &|b, at, share| {
                let (shift, count) = if is_shifted { (self.shift(b, share), word) } else { (b.int(0), lanes) };
                let start = b.binary(Binary::Sub, share.column, shift);
                for first in (0..lanes + u32::from(is_shifted)).step_by(count as usize) {
                    let column = b.offset(start, first.into());
                    let source = self.site(b, self.from, share.row, column, count);
                    let (slot, value) = (slot(b, at, first, count), b.load(source));
                    b.push(StmtKind::Store(slot, value));
                }
            });
            each_share(b, first, &|b, at, share| {
                let own = slot(b, at, 0, lanes);
                let mut value = b.load(own);
                if is_shifted {
                    let next = slot(b, at, lanes, word);
                    let (next, shift) = (b.load(next), self.shift(b, share));
                    let around = b.apply(Op::Vector, &[value, next]);
                    value = b.apply(Op::Lanes(lanes), &[around, shift]);
                }
                let destination = self.site(b, self.to, share.row, share.column, lanes);
                b.push(StmtKind::Store(destination, value));
            });
        });
    }

    /// How many elements a share's vector lies past an aligned word.
    fn shift(&self, b: &mut Builder, share: &Share) -> ExprId {
        let word = SHIFTED_LOAD_BITS / self.element.bits();
        let zero = b.int(0);
        // Whatever the pitch is, a whole number of words lies between rows that are `word` apart.
        let is_same_in_each_pass = self.threads % (self.across * word) == 0 && self.from.axes().len() == 2;
        let row = if is_same_in_each_pass { self.share(b, zero, 0).row } else { share.row };
        let first = self.site(b, self.from, row, zero, 1);
        let shift = b.access(Access::Misalignment(SHIFTED_LOAD_BITS / 8), first, &[]);
        b.bind("shift", shift)
    }
}
