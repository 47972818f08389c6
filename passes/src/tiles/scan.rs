//! `scan` and `reduce`: each thread combines a vector, then lanes combine by shuffles, then warps through shared
//! memory. Operands stay in order, and each partial result says whether it holds any element, so the operator needs
//! neither to commute nor an identity.

use itertools::Itertools;
use tileguard_ir::*;

use super::lowering::Lowering;
use super::parts::{Region, fixed_buffer, multiply_add, named, repeat, thread_index, when, widest_vector};
use crate::access::Footprint;
use crate::edit::constant;
use crate::prover::Context;

/// Warps trade totals through shared memory only in a kernel that is well below the limit of every target.
const ROOMY_SHARED_BYTES: u64 = 144 << 10;

/// The result over some neighbouring elements.
#[derive(Clone, Copy)]
struct Partial {
    value: ExprId,
    /// Whether any of them is inside. `None` is always. If not, the value is the fill.
    exists: Option<ExprId>,
}

/// A [`Partial`] in `var`s.
#[derive(Clone, Copy)]
struct Running {
    value: SymbolId,
    exists: SymbolId,
}

struct Scanner<'a> {
    to: &'a Region,
    from: &'a Region,
    operator: Operator,
    is_scan: bool,
    element: Scalar,
    axis: usize,
    /// Elements that a thread takes at once.
    lanes: u32,
    /// Threads to a row, and threads that work. Both are powers of two.
    team: u32,
    active: u32,
    /// For the edges: when each lane of the thread's vector is inside, in terms of `row` and `column`.
    inside: Option<Vec<Option<ExprId>>>,
    row: SymbolId,
    column: SymbolId,
}

impl Lowering<'_> {
    pub(super) fn lower_scan(
        &mut self,
        context: Context,
        to: &Region,
        from: &Region,
        operator: Operator,
        is_scan: bool,
    ) {
        let element = self.analysis.builder[from.place.buffer].element;
        let axis = from.place.subscripts.iter().rposition(|subscript| subscript.len.is_some()).unwrap_or(0);
        let (width, active) = (from.len(axis), 1 << self.analysis.builder.header.threads().ilog2());
        // Wide vectors save shuffles, unless they leave threads idle.
        let share = (from.place.lanes() / active).max(1).next_power_of_two();
        let lanes = if self.options.wants_elements() { 1 } else { widest_vector(width, element).min(share).min(8) };
        let rows = (from.place.lanes() / width).next_power_of_two();
        // With a row for each warp, no barrier is needed.
        let shared = self.analysis.kernel.buffers.iter().filter(|(_, it)| it.storage == Storage::Own(Space::Shared));
        let has_room = shared.map(|(id, it)| self.analysis.kernel.fixed_layout(id).bytes(it.element)).sum::<u64>()
            <= ROOMY_SHARED_BYTES;
        let team =
            (width / lanes).next_power_of_two().min(if has_room { (active / rows).max(32) } else { 32 }).min(active);
        self.inside_or_edge(context, &[from], |this, is_inside| {
            let [row, column] = ["row", "column"].map(|name| this.analysis.builder.symbol(name, false, None));
            let inside = (!is_inside).then(|| {
                let [row, column] = [row, column].map(|symbol| this.analysis.builder.expr(Expr::Name(symbol)));
                let lane = |lane: u32| {
                    let column = this.analysis.builder.offset(column, lane.into());
                    let element = from.part(&mut this.analysis.builder, row, Some(axis), column, 1);
                    let bounds = Footprint::of(&mut this.analysis).bounds(&element, None);
                    this.analysis.builder.all(bounds.iter().map(|condition| condition.test))
                };
                (0..lanes).map(lane).collect()
            });
            Scanner { to, from, operator, is_scan, element, axis, lanes, team, active, inside, row, column }
                .write(&mut this.analysis.builder);
        });
    }
}

fn both(b: &mut Builder, x: Option<ExprId>, y: Option<ExprId>) -> Option<ExprId> {
    b.all(x.into_iter().chain(y))
}

fn truth(b: &mut Builder, test: Option<ExprId>) -> ExprId {
    test.unwrap_or_else(|| b.expr(Expr::Bool(true)))
}

fn define(b: &mut Builder, symbol: SymbolId, value: ExprId) -> ExprId {
    b.push(StmtKind::Let(symbol, value));
    b.expr(Expr::Name(symbol))
}

impl Running {
    fn get(self, b: &mut Builder) -> Partial {
        Partial { value: b.expr(Expr::Name(self.value)), exists: Some(b.expr(Expr::Name(self.exists))) }
    }

    fn set(self, b: &mut Builder, to: Partial) {
        let exists = truth(b, to.exists);
        b.push(StmtKind::Assign(self.value, to.value));
        b.push(StmtKind::Assign(self.exists, exists));
    }
}

impl Scanner<'_> {
    fn fill(&self, b: &mut Builder) -> ExprId {
        constant(b, b[self.from.place.buffer].fill_value(), self.element)
    }

    fn typed(&self, b: &mut Builder, name: &str, mutable: bool) -> SymbolId {
        b.symbol(name, mutable, self.element.is_float().then_some(Annotation::Scalar(self.element)))
    }

    fn bind(&self, b: &mut Builder, name: &str, value: ExprId) -> ExprId {
        let symbol = self.typed(b, name, false);
        define(b, symbol, value)
    }

    fn running(&self, b: &mut Builder, name: &str, first: Option<Partial>) -> Running {
        let running =
            Running { value: self.typed(b, name, true), exists: b.symbol(&format!("has_{name}"), true, None) };
        let (value, exists) = match first {
            Some(first) => (first.value, truth(b, first.exists)),
            None => (self.fill(b), b.expr(Expr::Bool(false))),
        };
        define(b, running.value, value);
        define(b, running.exists, exists);
        running
    }

    /// The operator, on two partial results that both exist. Otherwise whichever does.
    fn combine(&self, b: &mut Builder, left: Partial, right: Partial) -> Partial {
        let Operator { left: left_name, right: right_name, body } = self.operator;
        // The casts tell the prover again what the operands' type told it of the operator.
        let [left_value, right_value, body] =
            [left.value, right.value, body].map(|value| b.apply(Op::Cast(self.element), &[value]));
        let body = if self.element.is_float() { self.operator.body } else { body };
        let inner = b.expr(Expr::Let { symbol: right_name, value: right_value, body });
        let mut value = b.expr(Expr::Let { symbol: left_name, value: left_value, body: inner });
        for (exists, other) in [(right.exists, left.value), (left.exists, right.value)] {
            value = exists.map_or(value, |exists| b.apply(Op::Cond, &[exists, value, other]));
        }
        let either = left.exists.zip(right.exists).map(|(left, right)| b.apply(Op::Or, &[left, right]));
        Partial { value: self.bind(b, "sum", value), exists: either.map(|either| b.bind("has_sum", either)) }
    }

    /// What lane `source` has, if `is_wanted`.
    fn fetch(&self, b: &mut Builder, own: Partial, source: ExprId, is_wanted: Option<ExprId>) -> Partial {
        let value = b.apply(Op::Shuffle, &[own.value, source]);
        let exists = own.exists.map(|exists| {
            let exists = b.apply(Op::Shuffle, &[exists, source]);
            b.bind("has_other", exists)
        });
        Partial { value: self.bind(b, "other", value), exists: both(b, is_wanted, exists) }
    }

    fn write(&self, b: &mut Builder) {
        let (width, threads) = (self.from.len(self.axis), b.header.threads());
        let (rows, at_once) = (self.from.place.lanes() / width, self.active / self.team);
        let (passes, segments) = (rows.div_ceil(at_once), width.div_ceil(self.team * self.lanes));
        let thread = thread_index(b);
        let thread = named(b, "thread", thread);
        let is_active = (self.active < threads).then(|| b.compare_int(Compare::Lt, thread, self.active.into()));
        let board = (self.team > 32).then(|| {
            [("totals", self.element), ("has_totals", Scalar::U8)].map(|(name, element)| {
                // A slot for each warp, and whole bytes for each slot.
                fixed_buffer(
                    b,
                    name,
                    Space::Shared,
                    element,
                    &[threads.div_ceil(32).next_multiple_of(self.team / 32), (8 / element.bits()).max(1)],
                )
            })
        });
        // Idle threads must still come to the barriers.
        let (around, within) = if board.is_some() { (None, is_active) } else { (is_active, None) };
        when(b, around, |b| {
            let [slot, rank] = [Binary::Div, Binary::Rem].map(|op| b.binary_int(op, thread, self.team.into()));
            let rank = named(b, "rank", rank);
            repeat(b, "pass", passes, |b, pass| {
                let row = multiply_add(b, pass, at_once, slot);
                let row = define(b, self.row, row);
                let has_row = (passes * at_once > rows).then(|| b.compare_int(Compare::Lt, row, rows.into()));
                let has_row = both(b, within, has_row);
                let carry = (segments > 1 || !self.is_scan).then(|| self.running(b, "carry", None));
                repeat(b, "segment", segments, |b, segment| {
                    let vector = multiply_add(b, segment, self.team, rank);
                    let column = b.binary_int(Binary::Mul, vector, self.lanes.into());
                    let column = define(b, self.column, column);
                    let has_column = (segments * self.team * self.lanes > width)
                        .then(|| b.compare_int(Compare::Lt, column, width.into()));
                    let has_share = both(b, has_row, has_column);
                    self.segment(b, Position { thread, rank, row, column, has_share }, carry, board);
                });
                if let Some(carry) = carry.filter(|_| !self.is_scan) {
                    let (is_first, total) = (b.compare_int(Compare::Eq, rank, 0), carry.get(b));
                    let (result, fill, exists) =
                        (self.to.part(b, row, None, row, 1), self.fill(b), truth(b, total.exists));
                    let kind =
                        StmtKind::Store(self.to.site(b, result), b.apply(Op::Cond, &[exists, total.value, fill]));
                    let writes = both(b, has_row, Some(is_first));
                    when(b, writes, |b| b.push(kind));
                }
            });
        });
    }

    fn segment(&self, b: &mut Builder, at: Position, carry: Option<Running>, board: Option<[BufferId; 2]>) {
        let items = self.load(b, at);
        let mut prefixes = vec![items[0]];
        for &item in &items[1..] {
            prefixes.push(self.combine(b, prefixes[prefixes.len() - 1], item));
        }
        let span = self.team.min(32);
        let lane = b.binary_int(Binary::Rem, at.rank, span.into());
        // A lane that has no neighbour so far below asks itself, since a last warp may lack the others.
        let below = |this: &Self, b: &mut Builder, own: Partial, distance: u32| {
            let (is_there, other) =
                (b.compare_int(Compare::Ge, lane, distance.into()), b.offset(at.thread, -i64::from(distance)));
            let source = b.apply(Op::Cond, &[is_there, other, at.thread]);
            this.fetch(b, own, source, Some(is_there))
        };
        let mut upto = prefixes[prefixes.len() - 1];
        for distance in (0..span.ilog2()).map(|step| 1 << step) {
            let lower = below(self, b, upto, distance);
            upto = self.combine(b, lower, upto);
        }
        let earlier_lanes = (self.is_scan && span > 1).then(|| below(self, b, upto, 1));
        let mut before = carry.filter(|_| self.is_scan).map(|carry| {
            let now = carry.get(b);
            self.running(b, "before", Some(now))
        });
        if let Some(board) = board {
            let before = self.is_scan.then(|| *before.get_or_insert_with(|| self.running(b, "before", None)));
            self.across_warps(b, at, upto, board, [before, carry]);
        } else if let Some(carry) = carry {
            let last = b.binary_int(Binary::BitOr, at.thread, (span - 1).into());
            let (so_far, whole) = (carry.get(b), self.fetch(b, upto, last, None));
            let sum = self.combine(b, so_far, whole);
            carry.set(b, sum);
        }
        if self.is_scan {
            let before = before
                .map(|before| before.get(b))
                .into_iter()
                .chain(earlier_lanes)
                .reduce(|x, y| self.combine(b, x, y));
            let results = prefixes
                .iter()
                .map(|&own| before.map_or(own, |before| self.combine(b, before, own)).value)
                .collect_vec();
            self.store(b, at, &items, &results);
        }
    }

    /// Adds the totals of the team's earlier warps to the first of `sums`, and those of all its warps to the second.
    fn across_warps(
        &self,
        b: &mut Builder,
        at: Position,
        upto: Partial,
        board: [BufferId; 2],
        sums: [Option<Running>; 2],
    ) {
        let (zero, warps) = (b.int(0), self.team / 32);
        let [warp, lane] = [Binary::Div, Binary::Rem].map(|op| b.binary_int(op, at.thread, 32));
        let is_last = b.compare_int(Compare::Eq, lane, 31);
        let flag = upto.exists.map(|exists| b.apply(Op::Cast(Scalar::U8), &[exists]));
        when(b, Some(is_last), |b| {
            for (buffer, value) in board.into_iter().zip([upto.value].into_iter().chain(flag)) {
                let slot = b.element(buffer, &[warp, zero]);
                b.push(StmtKind::Store(slot, value));
            }
        });
        b.push(StmtKind::Barrier);
        let is_active =
            (self.active < b.header.threads()).then(|| b.compare_int(Compare::Lt, at.thread, self.active.into()));
        when(b, is_active, |b| {
            repeat(b, "warp", warps, |b, other| {
                let team = b.binary_int(Binary::Div, at.thread, self.team.into());
                let slot = multiply_add(b, team, warps, other);
                let [value, has] = board.map(|buffer| {
                    let place = b.element(buffer, &[slot, zero]);
                    b.load(place)
                });
                let total = Partial {
                    value: self.bind(b, "total", value),
                    exists: flag.map(|_| b.compare_int(Compare::Ne, has, 0)),
                };
                for (sum, only) in sums.into_iter().zip([Some(b.compare(Compare::Lt, slot, warp)), None]) {
                    let Some(sum) = sum else { continue };
                    let (so_far, exists) = (sum.get(b), both(b, only, total.exists));
                    let next = self.combine(b, so_far, Partial { exists, ..total });
                    sum.set(b, next);
                }
            });
        });
        // The board is written again in the next segment, or in a loop around the operation.
        b.push(StmtKind::Barrier);
    }

    fn load(&self, b: &mut Builder, at: Position) -> Vec<Partial> {
        let vector = self.from.part(b, at.row, Some(self.axis), at.column, self.lanes);
        let vector = self.from.site(b, vector);
        let (loaded, fill) = (b.load(vector), self.fill(b));
        let loaded = at.has_share.map_or(loaded, |has_share| b.apply(Op::Cond, &[has_share, loaded, fill]));
        let items = self.bind(b, "items", loaded);
        let item = |lane: usize| {
            let (index, inside) = (b.int(lane as i64), self.inside.as_ref().and_then(|inside| inside[lane]));
            let value = if self.lanes == 1 { items } else { b.apply(Op::Lanes(1), &[items, index]) };
            Partial { value, exists: both(b, at.has_share, inside).map(|exists| b.bind("has_item", exists)) }
        };
        (0..self.lanes as usize).map(item).collect()
    }

    /// Writes the results of the items that are inside.
    fn store(&self, b: &mut Builder, at: Position, items: &[Partial], results: &[ExprId]) {
        let axis = self.to.axes().last().copied().filter(|_| self.from.len(self.axis) > 1);
        let write = |b: &mut Builder, first: usize, results: &[ExprId]| {
            let column = b.offset(at.column, first as i64);
            let part = self.to.part(b, at.row, axis, column, results.len() as u32);
            let (place, value) =
                (self.to.site(b, part), if let [only] = *results { only } else { b.apply(Op::Vector, results) });
            b.push(StmtKind::Store(place, value));
        };
        if self.inside.is_none() {
            return when(b, at.has_share, |b| write(b, 0, results));
        }
        for (lane, item) in items.iter().enumerate() {
            when(b, item.exists, |b| write(b, lane, &results[lane..=lane]));
        }
    }
}

/// Where a thread is in one segment of one row.
#[derive(Clone, Copy)]
struct Position {
    thread: ExprId,
    /// Its position in its team.
    rank: ExprId,
    row: ExprId,
    column: ExprId,
    /// Whether the tile reaches that far, unless it always does.
    has_share: Option<ExprId>,
}
