//! Makes new nodes. The arithmetic folds constants, as TVM's operators do.

use super::dtype::DType;
use super::tree::{Buffer, BufferNode, Callee, Expr, ExprKind, LoopKind, Origin, Stmt, StmtKind};
use crate::ir::{Binary, Compare};

pub(super) const IF_THEN_ELSE: &str = "tirx.if_then_else";

/// Functions of which TileLang knows nothing. The Python package tells its back ends how to print each.
pub(super) mod brackets {
    /// Its argument.
    pub const HIDDEN: &str = "tileguard.hidden";
    /// Its argument as an `int64_t`, and as a `uint64_t`.
    pub const SIGNED: &str = "tileguard.signed";
    pub const UNSIGNED: &str = "tileguard.unsigned";
    /// The low 32 bits of a pointer.
    pub const ADDRESS: &str = "tileguard.address";
    /// The start of the name of each that traps or counts.
    pub const OBSERVE: &str = "tileguard.observe_";
}

impl Expr {
    pub(super) fn of(dtype: DType, kind: ExprKind, operands: impl IntoIterator<Item = Expr>) -> Self {
        Self::new(dtype, kind, operands, Origin::New)
    }

    /// A vector has it in each lane.
    pub fn constant(dtype: DType, number: i64) -> Self {
        match dtype {
            _ if dtype.lanes > 1 => Self::constant(dtype.lane(), number).broadcast(dtype.lane_count()),
            _ if dtype.is_handle() => Self::constant(DType::unsigned(64), number).reinterpret(dtype),
            _ if dtype.is_integer() || dtype.is_bool() => Self::of(dtype, ExprKind::Int(number), []),
            _ => Self::of(dtype, ExprKind::Float(number as f64), []),
        }
    }

    pub fn var(name: &str, dtype: DType) -> Self {
        Self::of(dtype, ExprKind::Var(name.into()), [])
    }

    pub fn broadcast(self, lanes: u32) -> Self {
        if lanes > 1 { Self::of(self.dtype.with_lanes(lanes), ExprKind::Broadcast, [self]) } else { self }
    }

    pub fn ramp(self, stride: Expr, lanes: u32) -> Self {
        Self::of(self.dtype.with_lanes(lanes), ExprKind::Ramp, [self, stride])
    }

    pub fn cast(&self, dtype: DType) -> Self {
        match self.as_int() {
            _ if self.dtype == dtype => self.clone(),
            Some(number) if dtype.range().is_some_and(|range| (range.lo..=range.hi).contains(&number.into())) => {
                Self::constant(dtype, number)
            }
            _ => Self::of(dtype, ExprKind::Cast, [self.clone()]),
        }
    }

    pub fn binary(self, op: Binary, other: Expr) -> Self {
        let folded = match (op, self.as_int(), other.as_int()) {
            (Binary::Add | Binary::Sub, _, Some(0)) | (Binary::Mul | Binary::Div, _, Some(1)) => return self,
            (Binary::Add, Some(0), _) | (Binary::Mul, Some(1), _) => return other,
            (Binary::Add, Some(a), Some(b)) => a.checked_add(b),
            (Binary::Sub, Some(a), Some(b)) => a.checked_sub(b),
            (Binary::Mul, Some(a), Some(b)) => a.checked_mul(b),
            (Binary::TruncRem, Some(a), Some(b)) => a.checked_rem(b),
            _ => None,
        };
        let fits =
            |&number: &i64| self.dtype.range().is_some_and(|range| (range.lo..=range.hi).contains(&number.into()));
        match folded.filter(fits) {
            Some(number) => Self::constant(self.dtype, number),
            None => Self::of(self.dtype, ExprKind::Binary(op), [self, other]),
        }
    }

    /// `self op number`
    pub fn binary_int(self, op: Binary, number: i64) -> Self {
        let other = Self::constant(self.dtype, number);
        self.binary(op, other)
    }

    pub fn compare(self, op: Compare, other: Expr) -> Self {
        Self::of(DType::BOOL.with_lanes(self.dtype.lane_count()), ExprKind::Compare(op), [self, other])
    }

    /// `self op number`
    pub fn compare_int(&self, op: Compare, number: i64) -> Self {
        self.clone().compare(op, Self::constant(self.dtype, number))
    }

    pub fn and(self, other: Expr) -> Self {
        Self::of(self.dtype, ExprKind::And, [self, other])
    }

    pub(super) fn or(self, other: Expr) -> Self {
        Self::of(self.dtype, ExprKind::Or, [self, other])
    }

    /// It may evaluate both arms.
    pub(super) fn select(self, then: Expr, otherwise: Expr) -> Self {
        Self::of(then.dtype, ExprKind::Select, [self, then, otherwise])
    }

    /// It evaluates only one arm.
    pub(super) fn if_then_else(self, then: Expr, otherwise: Expr) -> Self {
        Self::call(then.dtype, IF_THEN_ELSE, [self, then, otherwise])
    }

    /// Of a function with no effect.
    pub fn call(dtype: DType, name: &str, arguments: impl IntoIterator<Item = Expr>) -> Self {
        Self::of(dtype, ExprKind::Call(Callee { name: name.into(), has_effect: false }), arguments)
    }

    pub(super) fn in_brackets(self, name: &str) -> Self {
        if self.as_int().is_some() { self } else { Self::call(self.dtype, name, [self]) }
    }

    pub(super) fn hidden(self) -> Self {
        self.in_brackets(brackets::HIDDEN)
    }

    pub(super) fn reinterpret(self, dtype: DType) -> Self {
        if self.dtype == dtype { self } else { Self::call(dtype, "tirx.reinterpret", [self]) }
    }

    pub(super) fn shuffle(vectors: Vec<Expr>, positions: std::ops::Range<u32>) -> Self {
        let (dtype, kind) = (vectors[0].dtype.with_lanes(positions.len() as u32), ExprKind::Shuffle(vectors.len()));
        Self::of(dtype, kind, vectors.into_iter().chain(positions.map(|at| Self::constant(DType::I32, at.into()))))
    }

    /// `self`, where `var` is `value`.
    pub(super) fn given(self, var: &Expr, value: Expr) -> Self {
        Self::of(self.dtype, ExprKind::Let(var.clone()), [value, self])
    }

    pub fn load(buffer: &Buffer, indices: impl IntoIterator<Item = Expr>, predicate: Option<Expr>) -> Self {
        let indices = Vec::from_iter(indices);
        let lanes = buffer.dtype.lane_count() * indices.last().map_or(1, |index| index.dtype.lane_count());
        let kind = ExprKind::Load { buffer: buffer.clone(), has_predicate: predicate.is_some() };
        Self::of(buffer.dtype.with_lanes(lanes), kind, indices.into_iter().chain(predicate))
    }
}

impl Stmt {
    pub fn sequence(statements: impl IntoIterator<Item = Stmt>) -> Self {
        let mut flat = Vec::new();
        for statement in statements {
            match statement.kind {
                StmtKind::Sequence => flat.extend_from_slice(&statement.children),
                _ => flat.push(statement),
            }
        }
        match flat.len() {
            0 => Self::evaluate(Expr::constant(DType::I32, 0)),
            1 => flat.remove(0),
            _ => Self::new(StmtKind::Sequence, [], flat),
        }
    }

    pub fn evaluate(value: Expr) -> Self {
        Self::new(StmtKind::Evaluate, [value], [])
    }

    pub fn bind(var: &Expr, value: Expr) -> Self {
        Self::new(StmtKind::Bind(var.clone()), [value], [])
    }

    /// `element` is a load of it.
    pub fn store(element: Expr, value: Expr) -> Self {
        Self::new(StmtKind::Store, [element, value], [])
    }

    pub fn branch(condition: Expr, then: Stmt, otherwise: Option<Stmt>) -> Self {
        Self::new(StmtKind::If, [condition], [then].into_iter().chain(otherwise))
    }

    /// A loop from 0.
    pub fn repeat(var: &Expr, count: u32, kind: LoopKind, body: Stmt) -> Self {
        let bounds = [0, count].map(|bound| Expr::constant(var.dtype, bound.into()));
        Self::new(StmtKind::For { var: var.clone(), kind }, bounds, [body])
    }
}

/// The product of `amounts`, as a constant and the other factors.
fn factors<'a>(amounts: impl IntoIterator<Item = &'a Expr>) -> Option<(i64, Vec<&'a Expr>)> {
    let (mut scale, mut others, mut pending) = (1i64, Vec::new(), Vec::from_iter(amounts));
    while let Some(amount) = pending.pop() {
        match amount.kind {
            ExprKind::Int(number) => scale = scale.checked_mul(number)?,
            ExprKind::Binary(Binary::Mul) if !amount.dtype.is_unsigned() => pending.extend(&amount.operands),
            ExprKind::Cast if amount.dtype == DType::I64 => pending.push(&amount.operands[0]),
            _ => others.push(amount),
        }
    }
    Some((scale, others))
}

impl Buffer {
    /// A row-major buffer with storage of its own.
    pub fn new(name: &str, dtype: DType, shape: Vec<Expr>, scope: &str) -> Self {
        let (data, offset) = (Expr::var(name, DType::HANDLE), Expr::constant(DType::I32, 0));
        let (name, scope) = (name.into(), scope.into());
        BufferNode { name, data, dtype, shape, strides: Vec::new(), offset, scope, origin: Origin::New }.into()
    }

    /// Its storage, as so many elements of `dtype`.
    pub(super) fn as_list(&self, dtype: DType, size: Expr) -> Self {
        let (offset, shape, strides) = (Expr::constant(size.dtype, 0), vec![size], Vec::new());
        BufferNode { dtype, shape, strides, offset, origin: Origin::New, ..(**self).clone() }.into()
    }

    /// Its sizes, its strides and its offset.
    pub(super) fn layout(&self) -> impl Iterator<Item = &Expr> {
        self.shape.iter().chain(&self.strides).chain([&self.offset])
    }

    /// Whether each stride is written as the product of the later sizes, in any order.
    pub(super) fn is_row_major(&self) -> bool {
        let is_product = |(axis, stride): (usize, &Expr)| {
            let (Some((scale, mut factors)), Some((wanted_scale, wanted))) =
                (factors([stride]), factors(&self.shape[axis + 1..]))
            else {
                return false;
            };
            let take =
                |size: &&Expr| factors.iter().position(|own| own.is_like(size)).map(|at| factors.remove(at)).is_some();
            scale == wanted_scale && wanted.iter().all(take) && factors.is_empty()
        };
        self.strides.len() != self.shape.len() || self.strides.iter().enumerate().all(is_product)
    }

    pub(super) fn element_bits(&self) -> u32 {
        self.dtype.size_in_bits()
    }

    pub(super) fn is_on_chip(&self) -> bool {
        matches!(&*self.scope, "shared" | "shared.dyn" | "local")
    }

    pub(super) fn is_global(&self) -> bool {
        &*self.scope == "global"
    }
}
