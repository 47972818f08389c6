//! Chooses among the ways to do a `copy` or a `copy.async`, by tests that are the same for the whole block.

use itertools::Itertools;
use tileguard_ir::*;

use super::copier::{Copier, Method, WORD_BITS, Way};
use super::lowering::Lowering;
use super::parts::{Region, widest_vector};
use crate::access::{Conditions, Footprint, Rule};
use crate::edit::Edit;
use crate::prover::Context;

/// In shorter rows, too much would be left over at the ends for skewing to pay.
const MIN_SKEWED_VECTORS: u32 = 8;

impl Lowering<'_> {
    pub(super) fn lower_copy(&mut self, context: Context, to: &Region, from: &Region, is_async: bool) {
        let (element, width) =
            (self.analysis.builder[from.place.buffer].element, from.axes().last().map_or(1, |&axis| from.len(axis)));
        let (widest, is_plain) = (widest_vector(width, element), self.options.each_element);
        let way = |lanes: u32| {
            let can_be_async = is_async && !is_plain && lanes * element.bits() >= hardware::MIN_COPY_BITS;
            Way { method: if can_be_async { Method::Async } else { Method::LoadAndStore }, lanes }
        };
        let mut ways = Vec::new();
        if !self.options.wants_elements() {
            let sizes = std::iter::successors(Some(widest), |lanes| Some(lanes / 2)).take_while(|&lanes| lanes > 1);
            // Below 16 bytes, only a copy that stays asynchronous beats the ways that follow.
            ways.extend(sizes.map(way).filter(|it| it.lanes == widest || it.method == Method::Async));
            let is_global =
                [to, from].iter().any(|region| self.analysis.builder.space(region.place.buffer) == Space::Global);
            let methods: &[Method] = match is_async {
                true if element.bits() < hardware::MIN_COPY_BITS => &[Method::Shifted, Method::Gathered],
                false if is_global && element.bits() >= 8 && width / widest >= MIN_SKEWED_VECTORS => &[Method::Skewed],
                _ => &[],
            };
            ways.extend(
                methods
                    .iter()
                    .filter(|_| widest * element.bits() == hardware::VECTOR_BITS)
                    .map(|&method| Way { method, lanes: widest }),
            );
        }
        ways.push(way(1));
        self.try_ways(context, to, from, &ways);
    }

    /// The last way takes what no test lets through.
    fn try_ways(&mut self, context: Context, to: &Region, from: &Region, ways: &[Way]) {
        let Some((&way, later)) = ways.split_first() else { return };
        let conditions = if later.is_empty() { Conditions::new() } else { self.conditions(to, from, way) };
        let guard = self.guard(context, conditions);
        if guard.never_passes(&mut self.analysis.prover, context) {
            return self.try_ways(context, to, from, later);
        }
        let goal = guard.goal(&mut self.analysis.prover);
        let rest = self.analysis.prover.assume_not(context, goal);
        let write = |this: &mut Self| this.write_way(guard.context, to, from, way);
        match guard.test(&mut self.analysis.builder) {
            Some(test) => self.branch(test, write, |this| this.try_ways(rest, to, from, later)),
            None => write(self),
        }
    }

    fn write_way(&mut self, context: Context, to: &Region, from: &Region, way: Way) {
        if way.method == Method::Gathered {
            return Copier::new(&mut self.analysis.builder, to, from, way).write(&mut self.analysis.builder);
        }
        let deferred = self.defer(to, from, way);
        deferred.iter().for_each(|earlier| earlier.finish_if(&mut self.analysis.builder, None));
        self.inside_or_edge(context, &[to, from], |this, _| {
            let copier = Copier::new(&mut this.analysis.builder, to, from, way);
            match &deferred {
                Some(deferred) => deferred.issue(&mut this.analysis.builder, &copier),
                None => copier.write(&mut this.analysis.builder),
            }
        });
    }

    /// When `way` is taken. Shifted words are right only under these. The other ways are right in any case, since
    /// their accesses are legalized like all others.
    fn conditions(&mut self, to: &Region, from: &Region, way: Way) -> Conditions {
        if let (Method::Shifted, Some(&axis)) = (way.method, from.axes().last()) {
            // With one more word in the row, the last row's words need no guard against the end of the storage.
            let mut row = from.place.clone();
            row.subscripts[..axis].iter_mut().for_each(|subscript| subscript.len = None);
            row.subscripts[axis].len =
                Some(from.len(axis) + WORD_BITS / self.analysis.builder[from.place.buffer].element.bits());
            let mut conditions = Footprint::of(&mut self.analysis).bounds(&row, None);
            conditions.retain(|it| it.rule == Rule::Lower(axis) || it.rule == Rule::Upper(axis));
            conditions.extend(Footprint::of(&mut self.analysis).contiguous(&row));
            return conditions;
        }
        // Shared memory can take a vector lane by lane at little cost, and global memory cannot.
        let is_global = |region: &&Region| self.analysis.builder.space(region.place.buffer) == Space::Global;
        let global = [from, to].into_iter().filter(is_global).collect_vec();
        let deciding = if global.is_empty() { vec![from, to] } else { global };
        let layout = deciding
            .into_iter()
            .flat_map(|region| Footprint::of(&mut self.analysis).tile_layout(&region.place, way.lanes));
        let needs_alignment = !matches!(way.method, Method::Skewed | Method::Gathered);
        let mut conditions: Conditions = layout.filter(|it| needs_alignment || it.rule == Rule::Contiguous).collect();
        if way.method == Method::Skewed {
            // At an edge, plain elements are as fast and far less code.
            conditions.extend(
                [from, to].into_iter().flat_map(|region| Footprint::of(&mut self.analysis).bounds(&region.place, None)),
            );
        }
        conditions
    }
}
