//! Turns tile operations into thread code with no guards. A later round guards what it has to.

mod barriers;
mod copier;
mod copy;
mod deferred;
mod scan;
mod wgmma;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tileguard_ir::*;

use super::observe::Observer;
use super::rewriter::{Rewriter, Scope};
use crate::analysis::{Analysis, Site};
use crate::prover::Context;

pub(super) struct Lowering<'k> {
    uniformity: Uniformity<'k>,
    /// A `wgmma` with one of these places is lowered too.
    open: FxHashSet<PlaceId>,
    /// By address: how a block starts and ends, where more is known than that it is among other accesses.
    surroundings: FxHashMap<*const Stmt, barriers::Surroundings>,
    /// Of the innermost loop that commits async copies.
    pipeline: Option<deferred::Pipeline>,
}

pub(super) fn lower(analysis: Analysis, open: &[Site], observer: &mut Observer) -> Result<Kernel> {
    let surroundings = [(analysis.kernel.body().as_ptr(), barriers::Surroundings::of_kernel())].into_iter().collect();
    let lowering = Lowering {
        uniformity: Uniformity::of(analysis.kernel),
        open: open.iter().map(|site| site.place).collect(),
        surroundings,
        pipeline: None,
    };
    let mut rewriter = Rewriter::new(analysis, &[], observer, false);
    rewriter.lowering = Some(lowering);
    rewriter.run()
}

/// An operand of a tile operation, whose subscripts can be repeated.
pub(super) struct Region {
    place: Place,
    span: Span,
}

impl Region {
    /// The axes that are sliced into more than one element.
    fn axes(&self) -> Vec<usize> {
        self.place.subscripts.iter().positions(|subscript| subscript.len > Some(1)).collect()
    }

    fn len(&self, axis: usize) -> u32 {
        self.place.subscripts[axis].len.unwrap_or(1)
    }

    /// So many lanes from `column` along `axis`, in a row that counts row-major over the other slices.
    fn part(&self, b: &mut Builder, row: ExprId, axis: Option<usize>, column: ExprId, lanes: u32) -> Place {
        let (mut part, mut rest) = (self.place.clone(), row);
        part.subscripts.iter_mut().for_each(|subscript| subscript.len = None);
        let outer = self.axes().into_iter().filter(|&other| Some(other) != axis).collect_vec();
        for (position, &axis) in outer.iter().enumerate().rev() {
            let own = if position == 0 { rest } else { b.binary_int(Binary::Rem, rest, self.len(axis).into()) };
            rest = b.binary_int(Binary::Div, rest, self.len(axis).into());
            part.subscripts[axis].start = b.binary(Binary::Add, part.subscripts[axis].start, own);
        }
        if let Some(subscript) = axis.map(|axis| &mut part.subscripts[axis]) {
            *subscript =
                Subscript { start: b.binary(Binary::Add, subscript.start, column), len: (lanes > 1).then_some(lanes) };
        }
        part
    }

    fn site(&self, b: &mut Builder, part: Place) -> PlaceId {
        b.places.push(part, self.span)
    }
}

/// The most elements, up to 16 bytes, into which a row of `width` divides.
pub(super) fn widest_vector(width: u32, element: Scalar) -> u32 {
    (128 / element.bits()).min(1 << width.trailing_zeros())
}

/// The thread's position in its block.
fn thread_index(b: &mut Builder) -> ExprId {
    let sizes = b.header.block_dim();
    Axis::ALL.into_iter().zip(sizes).rev().filter(|&(_, size)| size > 1).fold(b.int(0), |outer, (axis, size)| {
        let (outer, own) = (b.binary_int(Binary::Mul, outer, size.into()), b.builtin(Builtin::Thread, axis));
        b.binary(Binary::Add, outer, own)
    })
}

/// `for name in 0..count`, or its one round.
fn repeat(b: &mut Builder, name: &str, count: u32, body: impl FnOnce(&mut Builder, ExprId)) {
    let (start, end) = (b.int(0), b.int(count.into()));
    if count == 1 {
        return body(b, start);
    }
    let symbol = b.symbol(name, false, None);
    let counter = b.expr(Expr::Name(symbol));
    let body = b.nested(|b| body(b, counter));
    b.push(StmtKind::For(Counter { symbol, start, end, step: None }, body));
}

/// `if test { body }`, or the body alone if there is no test.
fn when(b: &mut Builder, test: Option<ExprId>, body: impl FnOnce(&mut Builder)) {
    let Some(test) = test else { return body(b) };
    let body = b.nested(body);
    b.push(StmtKind::If(test, body, Block::new()));
}

/// `a * factor + c`
fn multiply_add(b: &mut Builder, a: ExprId, factor: u32, c: ExprId) -> ExprId {
    let product = b.binary_int(Binary::Mul, a, factor.into());
    b.binary(Binary::Add, c, product)
}

/// Gives a name to anything but a literal or a name.
fn named(b: &mut Builder, name: &str, value: ExprId) -> ExprId {
    if matches!(b[value], Expr::Int(_) | Expr::Name(_) | Expr::Builtin(..)) { value } else { b.bind(name, value) }
}

fn fixed_buffer(b: &mut Builder, name: &str, space: Space, element: Scalar, dims: &[u32]) -> BufferId {
    let dims: Exprs = dims.iter().map(|&dim| b.int(dim.into())).collect();
    b.declare(Buffer::new(name, Storage::Own(space), element, &dims))
}

impl Rewriter<'_, '_> {
    fn region(&mut self, id: PlaceId) -> Region {
        Region { place: self.repeatable_place(id, &mut Scope::Statement), span: self.a.kernel.places.span(id) }
    }

    fn lower_tile(&mut self, tile: &Tile) {
        let (to, from) = (self.region(tile.destination), self.region(tile.source));
        let mut subscripts =
            [tile.destination, tile.source].into_iter().flat_map(|place| self.a.kernel[place].operands());
        let reads_memory =
            subscripts.any(|it| self.a.kernel.any_expr(it, &mut |node| matches!(node, Expr::Access(..))));
        if reads_memory {
            // A subscript may be read from the very elements that are about to be written.
            self.a.b.push(StmtKind::Barrier);
        }
        let context = self.a.context_of(tile.source);
        match tile.operator() {
            Some(operator) => self.lower_scan(context, &to, &from, operator, matches!(tile.kind, TileKind::Scan(_))),
            None => self.lower_copy(context, &to, &from, tile.kind == TileKind::CopyAsync),
        }
    }

    /// Writes the code twice, where it helps: once under the test that `regions` are wholly inside, which lets the
    /// prover drop every guard there, and once for the edges. `write` is told which it is.
    fn inside_or_edge(&mut self, context: Context, regions: &[&Region], write: impl Fn(&mut Self, bool)) {
        let bounds = regions.iter().flat_map(|region| self.a.bounds(&region.place, None)).collect_vec();
        let guard = self.guard(context, bounds);
        match self.test_of(&guard) {
            None => write(self, true),
            Some(_) if self.observer.options.each_element || self.never_passes(context, &guard) => write(self, false),
            Some(test) => self.branch(test, |this| write(this, true), |this| write(this, false)),
        }
    }
}
