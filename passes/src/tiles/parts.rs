//! The regions of tile operations, and the pieces of thread code that all lowerings are made of.

use itertools::Itertools;
use tileguard_ir::*;

/// An operand of a tile operation, whose subscripts can be repeated.
pub(super) struct Region {
    pub place: Place,
    pub span: Span,
}

impl Region {
    /// The axes that are sliced into more than one element.
    pub(super) fn axes(&self) -> Vec<usize> {
        self.place.subscripts.iter().positions(|subscript| subscript.len > Some(1)).collect()
    }

    pub(super) fn len(&self, axis: usize) -> u32 {
        self.place.subscripts[axis].len.unwrap_or(1)
    }

    /// So many lanes from `column` along `axis`, in a row that counts row-major over the other slices.
    pub(super) fn part(&self, b: &mut Builder, row: ExprId, axis: Option<usize>, column: ExprId, lanes: u32) -> Place {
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

    pub(super) fn site(&self, b: &mut Builder, part: Place) -> PlaceId {
        b.places.push(part, self.span)
    }
}

/// The most elements, up to 16 bytes, into which a row of `width` divides.
pub(crate) fn widest_vector(width: u32, element: Scalar) -> u32 {
    (hardware::VECTOR_BITS / element.bits()).min(1 << width.trailing_zeros())
}

/// The thread's position in its block.
pub(super) fn thread_index(b: &mut Builder) -> ExprId {
    let sizes = b.header.block_dim();
    Axis::ALL.into_iter().zip(sizes).rev().filter(|&(_, size)| size > 1).fold(b.int(0), |outer, (axis, size)| {
        let (outer, own) = (b.binary_int(Binary::Mul, outer, size.into()), b.builtin(Builtin::Thread, axis));
        b.binary(Binary::Add, outer, own)
    })
}

/// `for name in 0..count`, or its one round.
pub(super) fn repeat(b: &mut Builder, name: &str, count: u32, body: impl FnOnce(&mut Builder, ExprId)) {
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
pub(super) fn when(b: &mut Builder, test: Option<ExprId>, body: impl FnOnce(&mut Builder)) {
    let Some(test) = test else { return body(b) };
    let body = b.nested(body);
    b.push(StmtKind::If(test, body, Block::new()));
}

/// `a * factor + c`
pub(super) fn multiply_add(b: &mut Builder, a: ExprId, factor: u32, c: ExprId) -> ExprId {
    let product = b.binary_int(Binary::Mul, a, factor.into());
    b.binary(Binary::Add, c, product)
}

/// Gives a name to anything but a literal or a name.
pub(super) fn named(b: &mut Builder, name: &str, value: ExprId) -> ExprId {
    if matches!(b[value], Expr::Int(_) | Expr::Name(_) | Expr::Builtin(..)) { value } else { b.bind(name, value) }
}

pub(super) fn fixed_buffer(b: &mut Builder, name: &str, space: Space, element: Scalar, dims: &[u32]) -> BufferId {
    let dims: Exprs = dims.iter().map(|&dim| b.int(dim.into())).collect();
    b.declare(Buffer::new(name, Storage::Own(space), element, &dims))
}
