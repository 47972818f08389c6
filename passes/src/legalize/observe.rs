//! Makes guards trap, or count what they drop. Both are ordinary IR, so they work alike on the CPU and the GPU.

use tileguard_ir::*;

use crate::plan::{Options, Outside};

/// A row of the counts holds a count, then one element's subscripts.
const ROW: usize = 2 + limits::RANK as usize;

/// The sites whose guards count. The kernel's last parameter takes the counts, and must start as zeros.
#[derive(Clone, Debug, Default)]
pub struct Drops {
    /// Each site's buffer, place and rank.
    sites: Vec<(Name, Span, usize)>,
}

/// What the guards of one site dropped in one launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Dropped {
    pub buffer: Name,
    pub span: Span,
    pub elements: i64,
    /// The indices of the first element that was counted. For a pointer, those of its base.
    pub first: Vec<i64>,
    /// How many lanes past a pointer's base that element is.
    pub distance: i64,
}

impl Drops {
    /// The argument to add to a launch.
    pub fn counters(&self) -> Elements {
        Elements::zeros(Scalar::I64, self.sites.len() * ROW)
    }

    /// The sites that dropped something, in source order.
    pub fn read(&self, counters: &Elements) -> Vec<Dropped> {
        let counters: Vec<i64> = counters.values().collect();
        let rows = self.sites.iter().zip(counters.chunks(ROW)).filter(|(_, row)| row[0] > 0);
        let dropped = |((buffer, span, rank), row): (&(Name, Span, usize), &[i64])| Dropped {
            buffer: buffer.clone(),
            span: *span,
            elements: row[0],
            first: row[1..=*rank].to_vec(),
            distance: row[rank + 1],
        };
        let mut all: Vec<Dropped> = rows.map(dropped).collect();
        all.sort_by_key(|dropped| dropped.span);
        all
    }
}

pub(super) struct Observer {
    options: Options,
    drops: Drops,
    counters: Option<BufferId>,
    /// The buffer and the place of the site that is being rewritten.
    pub site: (Name, Span),
}

impl Observer {
    pub fn new(options: Options) -> Self {
        Self { options, drops: Drops::default(), counters: None, site: Default::default() }
    }

    /// An expression to evaluate where `place` is outside.
    pub fn on_outside(&mut self, b: &mut Builder, place: &Place) -> Option<ExprId> {
        match self.options.outside(b[place.buffer].fill.is_some()) {
            Outside::Ignore => None,
            Outside::Trap => Some(b.apply(Op::Trap, &[])),
            Outside::Count => Some(self.count(b, place)),
        }
    }

    fn count(&mut self, b: &mut Builder, place: &Place) -> ExprId {
        let counters = *self.counters.get_or_insert_with(|| {
            let is_free = |name: &String| {
                b.buffers.iter().all(|(_, it)| *it.name != **name) && b.symbols.iter().all(|(_, it)| *it.name != **name)
            };
            let name = (0..).map(|length| format!("Drops{}", "_".repeat(length))).find(is_free).unwrap_or_default();
            b.buffer_param(Buffer::new(&name, Storage::Own(Space::Global), Scalar::I64, &[]))
        });
        let site = (self.site.0.clone(), self.site.1, place.subscripts.len());
        let row = self.drops.sites.iter().rposition(|known| *known == site).unwrap_or_else(|| {
            self.drops.sites.push(site);
            self.drops.sites.len() - 1
        });
        let add = |b: &mut Builder, column: usize, value| {
            let at = b.int((row * ROW + column) as i64);
            let counter = b.element(counters, &[at]);
            b.access(Access::Atomic(Atomic::Add), counter, &[value])
        };
        let (zero, one) = (b.int(0), b.int(1));
        let before = add(b, 0, one);
        let is_first = b.compare(Compare::Eq, before, zero);
        let writes: Exprs = place.operands().enumerate().map(|(axis, index)| add(b, axis + 1, index)).collect();
        let record = writes.into_iter().reduce(|a, next| b.binary(Binary::Add, a, next)).unwrap_or(zero);
        b.apply(Op::Cond, &[is_first, record, zero])
    }

    /// Gives the counters their size. `None` if no guard counts.
    pub fn finish(self, b: &mut Builder) -> Option<Drops> {
        let (counters, len) = (self.counters?, b.int((self.drops.sites.len() * ROW) as i64));
        b.buffers[counters].dims.push(len);
        Some(self.drops)
    }
}
