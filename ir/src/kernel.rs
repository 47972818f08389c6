//! The IR: expressions in arenas, under a tree of statements.

use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Access, Annotation, Axis, Builtin, Id, Kind, Layout, Number, Op, Pool, Scalar, Span, Type, deep};

pub type ExprId = Id<Expr>;
pub type PlaceId = Id<Place>;
pub type SymbolId = Id<Symbol>;
pub type BufferId = Id<Buffer>;
pub type Exprs = SmallVec<[ExprId; 4]>;
pub type Name = Arc<str>;
pub type Block = Vec<Stmt>;

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Int(i64),
    /// Takes the float type that its use needs.
    Float(f64),
    Bool(bool),
    Name(SymbolId),
    Builtin(Builtin, Axis),
    Apply(Op, Exprs),
    Access(Access, PlaceId, Exprs),
    /// `(let name = value; body)`
    Let {
        symbol: SymbolId,
        value: ExprId,
        body: ExprId,
    },
    /// Only in a [model](crate::Builder::finish_model).
    Opaque(Opaque),
}

/// An integer that the kernel does not compute. It may be any in its range, and another at each evaluation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opaque {
    /// The position of its value among those of a [replay](crate::interp::replay).
    pub label: u32,
    pub least: i64,
    pub most: i64,
}

/// Stands for an access of a host: where `active` holds, each pair of `bounds` should have `0 <= index < size`.
#[derive(Clone, Debug, PartialEq)]
pub struct BoundsCheck {
    pub label: u32,
    pub active: ExprId,
    pub bounds: Vec<[ExprId; 2]>,
}

/// A named value: a scalar parameter, a `let`, a `var`, a loop counter or an operand of a tile operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Symbol {
    pub name: Name,
    pub mutable: bool,
    pub annotation: Option<Annotation>,
    /// Only in a [model](crate::Builder::finish_model): the least and the most that a parameter or a `var` ever holds.
    pub range: Option<[i64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Space {
    Global,
    Shared,
    Local,
}

/// Where a buffer's bits are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Own(Space),
    /// In `parent`, from an offset in the parent's elements.
    View {
        parent: BufferId,
        offset: Option<ExprId>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub name: Name,
    pub storage: Storage,
    pub element: Scalar,
    pub dims: Exprs,
    /// In elements. `None` is row-major.
    pub strides: Option<Exprs>,
    pub align: Option<u32>,
    /// Permutes the 16-byte chunks of shared memory within so many bytes, to spread them over the banks. No access
    /// can tell.
    pub swizzle: Option<u32>,
    pub fill: Option<Number>,
    /// A promise that nothing writes this parameter during the launch, so its loads may move past any store.
    pub readonly: bool,
}

impl Buffer {
    /// A row-major buffer with no promises and no fill.
    pub fn new(name: &str, storage: Storage, element: Scalar, dims: &[ExprId]) -> Self {
        Self {
            name: name.into(),
            storage,
            element,
            dims: dims.into(),
            strides: None,
            align: None,
            swizzle: None,
            fill: None,
            readonly: false,
        }
    }

    /// What an element outside reads as.
    pub fn fill_value(&self) -> i64 {
        match self.fill {
            Some(Number::Int(value)) if !self.element.is_float() => self.element.wrap(value),
            fill => fill.and_then(|fill| fill.encode(self.element)).unwrap_or(0),
        }
    }

    /// The bytes that its own storage is sure to be aligned to.
    pub fn alignment(&self) -> u32 {
        let least = match (self.storage, self.element.bits()) {
            (Storage::Own(Space::Shared | Space::Local), _) => 16,
            (_, 4) => 4,
            (_, bits) => bits / 8,
        };
        least.max(self.align.unwrap_or(1))
    }

    /// The expressions of its declaration, in the order that they are evaluated.
    pub fn operands(&self) -> impl Iterator<Item = ExprId> {
        let offset = if let Storage::View { offset, .. } = self.storage { offset } else { None };
        self.dims.iter().chain(self.strides.iter().flatten()).copied().chain(offset)
    }

    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut ExprId> {
        let offset = if let Storage::View { offset, .. } = &mut self.storage { offset.as_mut() } else { None };
        self.dims.iter_mut().chain(self.strides.iter_mut().flatten()).chain(offset)
    }
}

/// `start`, or `start +: len`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Subscript {
    pub start: ExprId,
    pub len: Option<u32>,
}

impl From<ExprId> for Subscript {
    fn from(start: ExprId) -> Self {
        Self { start, len: None }
    }
}

/// The `.f16[k +: 4]` of `A[i, j].f16[k +: 4]`: lanes of the flattened storage, counted from an element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    /// No wider than the buffer's element.
    pub lane: Scalar,
    pub at: Subscript,
}

/// One buffer operand of one access.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub buffer: BufferId,
    pub subscripts: SmallVec<[Subscript; 2]>,
    pub run: Option<Run>,
}

impl Place {
    /// Every subscript, the run's last.
    pub fn all_subscripts(&self) -> impl Iterator<Item = &Subscript> {
        self.subscripts.iter().chain(self.run.as_ref().map(|run| &run.at))
    }

    pub fn all_subscripts_mut(&mut self) -> impl Iterator<Item = &mut Subscript> {
        self.subscripts.iter_mut().chain(self.run.as_mut().map(|run| &mut run.at))
    }

    pub fn operands(&self) -> impl Iterator<Item = ExprId> {
        self.all_subscripts().map(|subscript| subscript.start)
    }

    /// The length of each slice.
    pub fn shape(&self) -> impl Iterator<Item = u32> {
        self.all_subscripts().filter_map(|subscript| subscript.len)
    }

    pub fn is_sliced(&self) -> bool {
        self.shape().next().is_some()
    }

    pub fn lanes(&self) -> u32 {
        self.shape().fold(1, u32::saturating_mul)
    }
}

/// How a `cp.async` is written. Both operands of the pointer forms are runs from lane 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransferForm {
    Regions,
    Elements(u32),
    Bytes(u32),
}

/// A `cp.async`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub destination: PlaceId,
    pub source: PlaceId,
    pub form: TransferForm,
    /// The source size: how many lanes are read. The rest of the destination gets zeros.
    pub take: Option<ExprId>,
    pub zero_unless: Option<ExprId>,
}

/// `(left, right) => body`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operator {
    pub left: SymbolId,
    pub right: SymbolId,
    pub body: ExprId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TileKind {
    Copy,
    CopyAsync,
    Scan(Operator),
    Reduce(Operator),
}

/// An operation that the whole block runs together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    pub kind: TileKind,
    pub destination: PlaceId,
    pub source: PlaceId,
}

impl Tile {
    pub fn operator(&self) -> Option<Operator> {
        match self.kind {
            TileKind::Scan(operator) | TileKind::Reduce(operator) => Some(operator),
            TileKind::Copy | TileKind::CopyAsync => None,
        }
    }
}

/// `accumulator += a * transpose(b)`, run by four warps together. It goes on until a `wgmma.wait`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wgmma {
    pub accumulator: PlaceId,
    pub a: PlaceId,
    pub b: PlaceId,
}

impl Wgmma {
    pub const THREADS: u32 = 128;
    /// The rows of `a`.
    pub const ROWS: u32 = 64;
    /// What the first row and the first column of `a` and `b` must be multiples of.
    pub const STEPS: [i64; 2] = [8, 16];
}

/// The head of a `for`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counter {
    pub symbol: SymbolId,
    pub start: ExprId,
    pub end: ExprId,
    pub step: Option<ExprId>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StmtKind {
    /// The text after `//`. A trailing one stays on the line before it.
    Comment {
        text: Name,
        trailing: bool,
    },
    BlankLine,
    Declare(BufferId),
    Let(SymbolId, ExprId),
    Assign(SymbolId, ExprId),
    Store(PlaceId, ExprId),
    /// A call whose result is not used.
    Eval(ExprId),
    If(ExprId, Block, Block),
    While(ExprId, Block),
    For(Counter, Block),
    Return,
    Barrier,
    Assume(ExprId),
    Transfer(Transfer),
    Commit,
    Wait(u32),
    Tile(Tile),
    Wgmma(Wgmma),
    WgmmaWait(u32),
    /// Only in a [model](crate::Builder::finish_model).
    Check(BoundsCheck),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stmt {
    pub kind: StmtKind,
    pub span: Span,
}

impl Stmt {
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        let blocks = match &self.kind {
            StmtKind::If(_, then, otherwise) => [Some(then), Some(otherwise)],
            StmtKind::While(_, body) | StmtKind::For(_, body) => [Some(body), None],
            _ => [None, None],
        };
        blocks.into_iter().flatten()
    }

    /// The places that the statement itself names, outside its expressions.
    pub fn places(&self) -> SmallVec<[PlaceId; 3]> {
        match self.kind {
            StmtKind::Store(place, _) => [place].into_iter().collect(),
            StmtKind::Transfer(Transfer { destination, source, .. })
            | StmtKind::Tile(Tile { destination, source, .. }) => SmallVec::from_slice(&[destination, source]),
            StmtKind::Wgmma(Wgmma { accumulator, a, b }) => [accumulator, a, b].into(),
            _ => SmallVec::new(),
        }
    }

    /// The place that the statement itself writes. Its subscripts are evaluated before any other operand.
    pub fn destination(&self) -> Option<PlaceId> {
        self.places().first().copied()
    }
}

/// Whether `test` holds for a statement of `block`, at any depth.
pub fn any_stmt<'a>(block: &'a [Stmt], test: &mut impl FnMut(&'a Stmt) -> bool) -> bool {
    deep(|| block.iter().any(|stmt| test(stmt) || stmt.blocks().any(|inner| any_stmt(inner, test))))
}

/// Visits the statements of `block` at every depth, in source order.
pub fn each_stmt<'a>(block: &'a [Stmt], mut visit: impl FnMut(&'a Stmt)) {
    any_stmt(block, &mut |stmt| {
        visit(stmt);
        false
    });
}

impl Expr {
    /// Whether the threads of a warp run this node together.
    pub fn is_collective(&self) -> bool {
        matches!(self, Self::Apply(op, _) if op.is_collective())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Param {
    Scalar(SymbolId, Scalar),
    Buffer(BufferId),
}

/// A piece of a kernel's text, outside its statements, that comments can be about. These are in source order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeaderPart {
    Name,
    Param(usize),
    Grid,
    Block,
    Requires(usize),
    Body,
}

/// A comment on the line before a part, or at the end of the part's line.
#[derive(Clone, Debug, PartialEq)]
pub struct HeaderComment {
    pub part: HeaderPart,
    pub trailing: bool,
    pub text: Name,
}

/// Everything of a kernel that stands before its body.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub name: Name,
    /// The span of the name.
    pub span: Span,
    /// Those above the kernel.
    pub comments: Vec<Name>,
    /// The positions of the `comments` that a blank line follows.
    pub blank_lines: Vec<usize>,
    /// In the order of their parts.
    pub part_comments: Vec<HeaderComment>,
    pub params: Vec<Param>,
    pub grid: Exprs,
    pub block: SmallVec<[u32; 3]>,
    pub requires: Vec<ExprId>,
}

impl Header {
    pub fn block_dim(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.block.get(axis).copied().unwrap_or(1))
    }

    pub fn threads(&self) -> u32 {
        self.block.iter().product()
    }

    pub fn scalar_params(&self) -> impl Iterator<Item = (SymbolId, Scalar)> {
        self.params.iter().filter_map(|param| match *param {
            Param::Scalar(symbol, scalar) => Some((symbol, scalar)),
            Param::Buffer(_) => None,
        })
    }

    pub fn buffer_params(&self) -> impl Iterator<Item = BufferId> {
        self.params.iter().filter_map(|param| if let Param::Buffer(buffer) = *param { Some(buffer) } else { None })
    }
}

/// A verified kernel, which is cheap to clone. Each expression has one use. [`Builder`](crate::Builder) makes one.
#[derive(Clone, Debug)]
pub struct Kernel(pub(crate) Arc<Verified>);

#[derive(Debug)]
pub(crate) struct Verified {
    pub header: Header,
    pub body: Block,
    pub pool: Pool,
    pub expr_types: Vec<Type>,
    pub symbol_types: Vec<Type>,
    pub constants: Vec<Option<i64>>,
}

impl Kernel {
    pub fn header(&self) -> &Header {
        &self.0.header
    }

    pub fn name(&self) -> &str {
        &self.0.header.name
    }

    pub fn body(&self) -> &Block {
        &self.0.body
    }

    pub fn type_of(&self, expr: ExprId) -> Type {
        self.0.expr_types[expr.index()]
    }

    pub fn symbol_type(&self, symbol: SymbolId) -> Type {
        self.0.symbol_types[symbol.index()]
    }

    /// The value of an integer or bool that is the same in every launch and thread.
    pub fn constant(&self, expr: ExprId) -> Option<i64> {
        self.0.constants[expr.index()]
    }

    /// A constant, or the bits of a float literal.
    pub fn literal(&self, expr: ExprId) -> Option<i64> {
        match (&self[expr], self.type_of(expr).kind) {
            (Expr::Float(value), Kind::Float(scalar)) => Number::Float(*value).encode(scalar),
            _ => self.constant(expr),
        }
    }

    /// The shape of a `shared` or `local` buffer.
    pub fn fixed_layout(&self, buffer: BufferId) -> Layout {
        Layout::of(&self[buffer], |size| self.constant(size).unwrap_or(0))
    }
}

impl Deref for Kernel {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        &self.0.pool
    }
}

/// The kernels of one file.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub kernels: Vec<Kernel>,
    /// The comments after the last kernel.
    pub comments: Vec<Name>,
}
