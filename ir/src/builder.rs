//! Builds a kernel in code.

use std::ops::{Deref, DerefMut};

use crate::*;

/// A kernel under construction. Nothing is checked until [`Builder::finish`].
///
/// A handle may be used many times. As in the text, the expression is then evaluated at each use.
///
/// ```
/// use tileguard_ir::*;
///
/// let mut b = Builder::new("clear");
/// let n = b.scalar_param("n", Scalar::I32);
/// let a = b.buffer_param(Buffer::new("A", Storage::Own(Space::Global), Scalar::I32, &[n]));
/// b.launch(&[n], &[1]);
/// let (i, zero) = (b.builtin(Builtin::Block, Axis::X), b.int(0));
/// let element = b.element(a, &[i]);
/// b.push(StmtKind::Store(element, zero));
/// assert_eq!(b.finish()?.to_string(), "kernel clear(n: i32, A: i32[n]) grid(n) block(1) {\n  A[block.x] = 0;\n}\n");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Builder {
    pub header: Header,
    /// The block that statements are added to.
    pub body: Block,
    /// The span that new nodes get.
    pub span: Span,
    pool: Pool,
    /// The kernel being edited, whose arenas stand in for `pool` until something is added.
    borrowed: Option<Kernel>,
}

impl Deref for Builder {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        self.borrowed.as_deref().unwrap_or(&self.pool)
    }
}

impl DerefMut for Builder {
    #[inline]
    fn deref_mut(&mut self) -> &mut Pool {
        if self.borrowed.is_some() {
            self.copy_arenas();
        }
        &mut self.pool
    }
}

impl Builder {
    pub fn new(name: &str) -> Self {
        let header = Header { name: name.into(), ..Header::default() };
        Self { header, body: Block::new(), span: Span::default(), pool: Pool::default(), borrowed: None }
    }

    /// An empty body under the header of `kernel`, whose handles all stay valid.
    pub fn editing(kernel: &Kernel) -> Self {
        let header = kernel.header().clone();
        Self { span: header.span, header, body: Block::new(), pool: Pool::default(), borrowed: Some(kernel.clone()) }
    }

    #[cold]
    fn copy_arenas(&mut self) {
        self.pool = Pool::clone(self);
        self.borrowed = None;
    }

    /// Verifies the kernel.
    pub fn finish(&self) -> Result<Kernel> {
        let (header, body, pool) = verify::unshare(self)?;
        verify::verify(header, body, pool)
    }

    /// Verifies the model of a host's function, which is proved and replayed, and never rewritten or emitted.
    ///
    /// It may have ranges on symbols, opaque values and checks, and has no buffers. Every handle keeps its meaning, so
    /// symbols have to be made in the order of the source, and only names and literals may be used twice.
    pub fn finish_model(mut self) -> Result<Kernel> {
        if self.borrowed.is_some() {
            self.copy_arenas();
        }
        self.finish_parsed()
    }

    /// Verifies a kernel that was read from text, and so shares no node and hides no name that it uses.
    pub(crate) fn finish_parsed(self) -> Result<Kernel> {
        self.check_size(self.header.span)?;
        verify::verify(self.header, self.body, self.pool)
    }

    pub(crate) fn check_size(&self, span: Span) -> Result<()> {
        Error::check_limit(span, "the number of expressions", self.exprs.len() as u64, limits::EXPRESSIONS)
    }

    pub fn scalar_param(&mut self, name: &str, scalar: Scalar) -> ExprId {
        let symbol = self.symbol(name, false, None);
        self.header.params.push(Param::Scalar(symbol, scalar));
        self.expr(Expr::Name(symbol))
    }

    pub fn buffer_param(&mut self, buffer: Buffer) -> BufferId {
        let span = self.span;
        let buffer = self.buffers.push(buffer, span);
        self.header.params.push(Param::Buffer(buffer));
        buffer
    }

    pub fn launch(&mut self, grid: &[ExprId], block: &[u32]) {
        (self.header.grid, self.header.block) = (grid.into(), block.into());
    }

    pub fn symbol(&mut self, name: &str, mutable: bool, annotation: Option<Annotation>) -> SymbolId {
        let span = self.span;
        self.symbols.push(Symbol { name: name.into(), mutable, annotation, range: None }, span)
    }

    pub fn expr(&mut self, expr: Expr) -> ExprId {
        let span = self.span;
        self.exprs.push(expr, span)
    }

    pub fn int(&mut self, value: i64) -> ExprId {
        self.expr(Expr::Int(value))
    }

    pub fn builtin(&mut self, builtin: Builtin, axis: Axis) -> ExprId {
        self.expr(Expr::Builtin(builtin, axis))
    }

    pub fn apply(&mut self, op: Op, operands: &[ExprId]) -> ExprId {
        self.expr(Expr::Apply(op, Exprs::from_slice(operands)))
    }

    /// `a op b`, with integer literals folded and neutral ones left out.
    pub fn binary(&mut self, op: Binary, a: ExprId, b: ExprId) -> ExprId {
        match (op, &self[a], &self[b]) {
            (_, &Expr::Int(a), &Expr::Int(b)) => self.int(op.on_ints(a, b)),
            (Binary::Add | Binary::Sub, _, Expr::Int(0)) | (Binary::Mul | Binary::Div, _, Expr::Int(1)) => a,
            (Binary::Add, Expr::Int(0), _) | (Binary::Mul, Expr::Int(1), _) => b,
            _ => self.apply(Op::Binary(op), &[a, b]),
        }
    }

    /// `a op value`
    pub fn binary_int(&mut self, op: Binary, a: ExprId, value: i64) -> ExprId {
        let value = self.int(value);
        self.binary(op, a, value)
    }

    /// `a + amount`, merged with a literal that `a` ends in.
    pub fn offset(&mut self, a: ExprId, amount: i64) -> ExprId {
        let (base, own) = self.split_offset(a);
        match own.wrapping_add(amount) {
            _ if amount == 0 => a,
            total if total < 0 => self.binary_int(Binary::Sub, base, total.wrapping_neg()),
            total => self.binary_int(Binary::Add, base, total),
        }
    }

    pub fn compare(&mut self, op: Compare, a: ExprId, b: ExprId) -> ExprId {
        self.apply(Op::Compare(op), &[a, b])
    }

    /// `a op value`
    pub fn compare_int(&mut self, op: Compare, a: ExprId, value: i64) -> ExprId {
        let value = self.int(value);
        self.compare(op, a, value)
    }

    /// The `&&` of `tests`, or `None` if there are none.
    pub fn all(&mut self, tests: impl IntoIterator<Item = ExprId>) -> Option<ExprId> {
        tests.into_iter().reduce(|a, b| self.apply(Op::And, &[a, b]))
    }

    pub fn place(&mut self, place: Place) -> PlaceId {
        let span = self.span;
        self.places.push(place, span)
    }

    /// `buffer[indices]`
    pub fn element(&mut self, buffer: BufferId, indices: &[ExprId]) -> PlaceId {
        self.place(Place { buffer, subscripts: indices.iter().map(|&index| index.into()).collect(), run: None })
    }

    pub fn access(&mut self, access: Access, place: PlaceId, values: &[ExprId]) -> ExprId {
        self.expr(Expr::Access(access, place, Exprs::from_slice(values)))
    }

    pub fn load(&mut self, place: PlaceId) -> ExprId {
        self.access(Access::Load, place, &[])
    }

    pub fn push(&mut self, kind: StmtKind) {
        self.body.push(Stmt { kind, span: self.span });
    }

    /// Adds `let name = value;`, and gives the name.
    pub fn bind(&mut self, name: &str, value: ExprId) -> ExprId {
        let symbol = self.symbol(name, false, None);
        self.push(StmtKind::Let(symbol, value));
        self.expr(Expr::Name(symbol))
    }

    /// Adds the declaration of a `shared` or `local` buffer, or of a view.
    pub fn declare(&mut self, buffer: Buffer) -> BufferId {
        let span = self.span;
        let buffer = self.buffers.push(buffer, span);
        self.push(StmtKind::Declare(buffer));
        buffer
    }

    /// The statements that `build` adds, as a block for an `if` or a loop.
    pub fn nested(&mut self, build: impl FnOnce(&mut Self)) -> Block {
        let outer = std::mem::take(&mut self.body);
        build(self);
        std::mem::replace(&mut self.body, outer)
    }

    /// A `cp.async` in `form`. For a pointer form, both places name one element and become runs from it.
    pub fn transfer(&mut self, destination: PlaceId, source: PlaceId, form: TransferForm) -> Transfer {
        let bits = match form {
            TransferForm::Regions => None,
            TransferForm::Elements(count) => Some(count.saturating_mul(self[self[source].buffer].element.bits())),
            TransferForm::Bytes(count) => Some(count.saturating_mul(8)),
        };
        let [destination, source] = [destination, source].map(|place| {
            let Some(bits) = bits else { return place };
            let element = self[self[place].buffer].element;
            let lane = if bits % element.bits() == 0 { element } else { Scalar::raw(1 << bits.trailing_zeros()) };
            let at = Subscript { start: self.int(0), len: Some(bits / lane.bits()) };
            let (run, span) = (Place { run: Some(Run { lane, at }), ..self[place].clone() }, self.places.span(place));
            self.places.push(run, span)
        });
        Transfer { destination, source, form, take: None, zero_unless: None }
    }
}

impl Pool {
    /// Splits `base + literal` or `base - literal`. Anything else has the offset 0.
    pub fn split_offset(&self, expr: ExprId) -> (ExprId, i64) {
        if let Expr::Apply(Op::Binary(op @ (Binary::Add | Binary::Sub)), operands) = &self[expr]
            && let &[base, last] = &operands[..]
            && let Expr::Int(amount) = self[last]
        {
            return (base, op.on_ints(0, amount));
        }
        (expr, 0)
    }
}
