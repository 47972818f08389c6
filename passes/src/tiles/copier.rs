//! Writes a copy in one way. In each pass, neighbouring threads take neighbouring vectors.

use tileguard_ir::*;

use super::parts::{Region, fixed_buffer, multiply_add, named, repeat, thread_index, when};

/// How many loads a thread has in flight before it stores the first.
const VECTORS_IN_FLIGHT: u32 = 8;
const ELEMENTS_IN_FLIGHT: u32 = 16;
/// The size of the aligned loads from which a misaligned vector is put together. Narrower ones take more
/// instructions, and wider ones more registers.
pub(super) const WORD_BITS: u32 = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    Async,
    LoadAndStore,
    /// Loads the aligned words around each vector, and shifts them into place. The words may reach into the rows
    /// beside it, so each vector must be within its row.
    Shifted,
    /// Puts each vector together from elements. This is for the ends of rows, where words will not do.
    Gathered,
    /// Starts each row's vectors at its first aligned address in global memory. The ends go element by element.
    Skewed,
}

#[derive(Clone, Copy)]
pub(super) struct Way {
    pub method: Method,
    pub lanes: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Copier<'a> {
    pub to: &'a Region,
    from: &'a Region,
    way: Way,
    element: Scalar,
    /// Lanes in an aligned word, if the source is read in such words.
    word: Option<u32>,
    /// For a skewed copy, the elements at both ends of a row together.
    ends: u32,
    /// Whether this copies those elements.
    is_for_ends: bool,
    threads: u32,
    thread: ExprId,
    /// The vectors of a row, and the rows.
    across: u32,
    rows: u32,
}

/// A thread's share of one pass.
struct Share {
    /// Whether it has one, unless every thread does.
    exists: Option<ExprId>,
    row: ExprId,
    column: ExprId,
}

impl<'a> Copier<'a> {
    pub fn new(b: &mut Builder, to: &'a Region, from: &'a Region, way: Way) -> Self {
        let (element, width) = (b[from.place.buffer].element, from.axes().last().map_or(1, |&axis| from.len(axis)));
        let is_between_globals = [to, from].iter().all(|region| b.space(region.place.buffer) == Space::Global);
        let shifts = way.method == Method::Shifted || (way.method == Method::Skewed && is_between_globals);
        let word = (shifts && element.bits() < WORD_BITS).then(|| WORD_BITS / element.bits());
        // Longer ends keep the words around each vector inside the tile.
        let ends = if way.method == Method::Skewed { way.lanes << u32::from(word.is_some()) } else { 0 };
        let (threads, thread) = (b.header.threads(), thread_index(b));
        let (thread, across, rows) = (named(b, "thread", thread), width / way.lanes, from.place.lanes() / width);
        Self { to, from, way, element, word, ends, is_for_ends: false, threads, thread, across, rows }
    }

    fn passes(&self) -> u32 {
        (self.rows * self.across).div_ceil(self.threads)
    }

    pub fn batches(&self) -> u32 {
        self.passes().div_ceil(if self.way.lanes > 1 { VECTORS_IN_FLIGHT } else { ELEMENTS_IN_FLIGHT })
    }

    /// The passes of one batch.
    pub fn batch(&self) -> u32 {
        self.passes().div_ceil(self.batches())
    }

    /// Keeps the thread's part and the pass's part apart where it can, so that passes differ by constants.
    fn row_and_vector(&self, b: &mut Builder, pass: ExprId) -> [ExprId; 2] {
        let Self { threads, across, thread, .. } = *self;
        let split =
            |b: &mut Builder, value, by: u32| [Binary::Div, Binary::Rem].map(|op| b.binary_int(op, value, by.into()));
        if threads % across == 0 {
            let [row, vector] = split(b, thread, across);
            [multiply_add(b, pass, threads / across, row), vector]
        } else if across % threads == 0 {
            let [row, step] = split(b, pass, across / threads);
            [row, multiply_add(b, step, threads, thread)]
        } else {
            let index = multiply_add(b, pass, threads, thread);
            split(b, index, across)
        }
    }

    /// `slots` is how many passes are made.
    fn share(&self, b: &mut Builder, pass: ExprId, slots: u32) -> Share {
        let [row, vector] = self.row_and_vector(b, pass);
        let has_row =
            (slots * self.threads > self.rows * self.across).then(|| b.compare_int(Compare::Lt, row, self.rows.into()));
        let column = b.binary_int(Binary::Mul, vector, self.way.lanes.into());
        if self.ends == 0 {
            return Share { exists: has_row, row, column };
        }
        let (head, width) = (self.head(b, row), self.from.axes().last().map_or(1, |&axis| self.from.len(axis)));
        if self.is_for_ends {
            let (is_head, in_tail) =
                (b.compare(Compare::Lt, column, head), b.offset(column, (width - self.ends).into()));
            let column = b.apply(Op::Cond, &[is_head, column, in_tail]);
            return Share { exists: has_row, row, column: b.bind("column", column) };
        }
        let is_whole = b.compare_int(Compare::Lt, column, (width - self.ends).into());
        Share { exists: b.all(has_row.into_iter().chain([is_whole])), row, column: b.binary(Binary::Add, head, column) }
    }

    /// The first row that this thread takes, if each of its rows lies as far past a multiple of so many lanes.
    /// Whatever the pitch is, that holds for rows that are a multiple of that many apart.
    fn row_like_all(&self, b: &mut Builder, lanes: u32) -> Option<ExprId> {
        let first_pass = b.int(0);
        (self.threads.is_multiple_of(self.across * lanes) && self.from.axes().len() <= 2)
            .then(|| self.row_and_vector(b, first_pass)[0])
    }

    /// The column of a row's first vector in a skewed copy.
    fn head(&self, b: &mut Builder, row: ExprId) -> ExprId {
        let anchor = if b.space(self.to.place.buffer) == Space::Global { self.to } else { self.from };
        let (lanes, margin) = (
            hardware::VECTOR_BITS / self.element.bits(),
            if self.ends > hardware::VECTOR_BITS / self.element.bits() { WORD_BITS / self.element.bits() } else { 0 },
        );
        let (row, margin) = (self.row_like_all(b, lanes).unwrap_or(row), b.int(margin.into()));
        let first = self.site(b, anchor, row, margin, 1);
        let past = b.access(Access::Misalignment(16), first, &[]);
        let back = b.apply(Op::Neg, &[past]);
        let ahead = b.binary_int(Binary::Rem, back, lanes.into());
        let head = b.binary(Binary::Add, ahead, margin);
        b.bind("head", head)
    }

    /// How many elements each of the thread's vectors lies past an aligned word, if that is the same for all.
    pub fn common_shift(&self, b: &mut Builder) -> Option<ExprId> {
        let (row, zero) = (self.row_like_all(b, self.word?).filter(|_| self.ends == 0)?, b.int(0));
        Some(self.shift_at(b, row, zero))
    }

    fn shift_at(&self, b: &mut Builder, row: ExprId, column: ExprId) -> ExprId {
        let first = self.site(b, self.from, row, column, 1);
        b.access(Access::Misalignment(WORD_BITS / 8), first, &[])
    }

    fn shift(&self, b: &mut Builder, share: &Share) -> ExprId {
        let shift = self.common_shift(b).unwrap_or_else(|| self.shift_at(b, share.row, share.column));
        b.bind("shift", shift)
    }

    fn site(&self, b: &mut Builder, region: &Region, row: ExprId, column: ExprId, lanes: u32) -> PlaceId {
        let part = region.part(b, row, region.axes().last().copied(), column, lanes);
        region.site(b, part)
    }

    pub fn write(&self, b: &mut Builder) {
        if self.ends == 0 {
            return self.write_passes(b);
        }
        let way = Way { method: Method::LoadAndStore, lanes: 1 };
        let ends = Self { way, word: None, is_for_ends: true, across: self.ends, ..*self };
        if ends.batches() > 1 {
            return [self, &ends].iter().for_each(|part| part.write_passes(b));
        }
        // The loads of the ends are in flight together with those of the vectors.
        let (held, zero) = (ends.hold(b), b.int(0));
        ends.load_batch(b, held, zero);
        self.write_passes(b);
        ends.store_batch(b, held, zero, None);
    }

    fn write_passes(&self, b: &mut Builder) {
        let is_far = b.space(self.from.place.buffer) == Space::Global;
        if !matches!(self.way.method, Method::Async | Method::Gathered)
            && is_far
            && (self.passes() > 1 || self.word.is_some())
        {
            // A store might alias the next load, so a batch of loads is issued before the first store.
            let held = self.hold(b);
            return repeat(b, "batch", self.batches(), |b, batch| {
                self.load_batch(b, held, batch);
                self.store_batch(b, held, batch, None);
            });
        }
        repeat(b, "pass", self.passes(), |b, pass| {
            let share = self.share(b, pass, self.passes());
            when(b, share.exists, |b| {
                let sources = self.parts(b, self.from, &share);
                if self.way.method == Method::Async {
                    let destination = self.parts(b, self.to, &share)[0];
                    let transfer = b.transfer(destination, sources[0], TransferForm::Regions);
                    return b.push(StmtKind::Transfer(transfer));
                }
                let loads: Exprs = sources.into_iter().map(|source| b.load(source)).collect();
                let value = if let [only] = loads[..] { only } else { b.apply(Op::Vector, &loads) };
                self.store(b, &share, value);
            });
        });
    }

    /// Declares the registers for one batch. Each load gets whole registers to itself.
    pub fn hold(&self, b: &mut Builder) -> BufferId {
        let lanes = if self.word.is_some() { 2 * self.way.lanes } else { self.way.lanes.max(32 / self.element.bits()) };
        fixed_buffer(b, "held", Space::Local, self.element, &[self.batch(), lanes])
    }

    fn each_share(&self, b: &mut Builder, batch: ExprId, write: impl FnOnce(&mut Builder, ExprId, &Share)) {
        repeat(b, "pass", self.batch(), |b, at| {
            let pass = multiply_add(b, batch, self.batch(), at);
            let share = self.share(b, pass, self.batches() * self.batch());
            when(b, share.exists, |b| write(b, at, &share));
        });
    }

    pub fn load_batch(&self, b: &mut Builder, held: BufferId, batch: ExprId) {
        self.each_share(b, batch, |b, at, share| {
            let zero = b.int(0);
            let (shift, count) = self.word.map_or((zero, self.way.lanes), |word| (self.shift(b, share), word));
            let back = b.binary(Binary::Sub, zero, shift);
            for first in (0..self.way.lanes + self.word.unwrap_or(0)).step_by(count as usize) {
                let start = b.offset(back, first.into());
                let source = if self.word.is_some() && self.ends == 0 {
                    let mut run = self.from.part(b, share.row, self.from.axes().last().copied(), share.column, 1);
                    run.run = Some(Run { lane: self.element, at: Subscript { start, len: Some(count) } });
                    self.from.site(b, run)
                } else {
                    let column = b.binary(Binary::Add, share.column, start);
                    self.site(b, self.from, share.row, column, count)
                };
                let (slot, value) = (slot(b, held, at, first, count), b.load(source));
                b.push(StmtKind::Store(slot, value));
            }
        });
    }

    /// `shift` is what [`Self::common_shift`] was when the batch was loaded, if the source has moved on since.
    pub fn store_batch(&self, b: &mut Builder, held: BufferId, batch: ExprId, shift: Option<ExprId>) {
        self.each_share(b, batch, |b, at, share| {
            let own = slot(b, held, at, 0, self.way.lanes);
            let mut value = b.load(own);
            if let Some(word) = self.word {
                let next = slot(b, held, at, self.way.lanes, word);
                let (next, shift) = (b.load(next), shift.unwrap_or_else(|| self.shift(b, share)));
                let around = b.apply(Op::Vector, &[value, next]);
                value = b.apply(Op::Lanes(self.way.lanes), &[around, shift]);
            }

            self.store(b, share, value);
        });
    }

    /// A share's vector, or each of its lanes. Skewed vectors lie anywhere in shared memory, and there a test of each
    /// one's alignment would split the warp.
    fn parts(&self, b: &mut Builder, region: &Region, share: &Share) -> Vec<PlaceId> {
        let is_loose = match self.way.method {
            Method::Skewed => b.space(region.place.buffer) == Space::Shared,
            Method::Gathered => b.space(region.place.buffer) == Space::Global,
            _ => false,
        };
        let lanes = if is_loose { 1 } else { self.way.lanes };
        let part = |first: u32| {
            let column = b.offset(share.column, first.into());
            self.site(b, region, share.row, column, lanes)
        };
        (0..self.way.lanes).step_by(lanes as usize).map(part).collect()
    }

    fn store(&self, b: &mut Builder, share: &Share, value: ExprId) {
        let parts = self.parts(b, self.to, share);
        if let [whole] = parts[..] {
            return b.push(StmtKind::Store(whole, value));
        }
        let value = b.bind("value", value);
        for (lane, part) in parts.into_iter().enumerate() {
            let lane = b.int(lane as i64);
            let own = b.apply(Op::Lanes(1), &[value, lane]);
            b.push(StmtKind::Store(part, own));
        }
    }
}

fn slot(b: &mut Builder, held: BufferId, pass: ExprId, first: u32, count: u32) -> PlaceId {
    let lanes = Subscript { start: b.int(first.into()), len: (count > 1).then_some(count) };
    b.place(Place { buffer: held, subscripts: [pass.into(), lanes].into(), run: None })
}
