//! Gives each expression its type, and its value where that is a constant.

use smallvec::SmallVec;

use crate::error::require;
use crate::*;

pub(super) struct Checker<'a> {
    pub pool: &'a Pool,
    pub header: &'a Header,
    pub types: Vec<Type>,
    /// Floats made of literals alone. They count as `f32` until a use needs another type.
    pub is_open: Vec<bool>,
    pub constants: Vec<Option<i64>>,
    pub symbol_types: Vec<Type>,
    pub symbol_constants: Vec<Option<i64>>,
    /// The bytes of shared and of local memory declared so far.
    pub memory: [u64; 2],
    pub expr_depth: u64,
}

impl Checker<'_> {
    fn span(&self, expr: ExprId) -> Span {
        self.pool.exprs.span(expr)
    }

    /// Checks an expression that must have `wanted`'s kind, and its lanes or one.
    pub fn expect(&mut self, expr: ExprId, wanted: Type) -> Result<()> {
        self.expr(expr)?;
        self.conform(expr, wanted)
    }

    #[inline]
    fn conform(&mut self, expr: ExprId, wanted: Type) -> Result<()> {
        let is_same = self.types[expr.index()] == wanted && !self.is_open[expr.index()];
        if is_same { Ok(()) } else { self.adapt(expr, wanted) }
    }

    fn adapt(&mut self, expr: ExprId, wanted: Type) -> Result<()> {
        self.settle(expr, wanted.kind);
        let found = self.types[expr.index()];
        if found.kind == wanted.kind && (found.lanes == 1 || found.lanes == wanted.lanes) {
            return Ok(());
        }
        let error = Error::invalid(self.span(expr), format!("expected {wanted}, found {found}"));
        Err(match (wanted.kind, found.kind, &self.pool[expr]) {
            _ if wanted.kind == found.kind => error,
            (Kind::Float(_), _, Expr::Int(value)) => error.with_help(format!("write `{value}.0`")),
            (Kind::Float(scalar), ..) => error.with_help(format!("nothing converts by itself: add `as {scalar}`")),
            (Kind::Int, ..) => error.with_help("nothing converts by itself: add `as i32` or `as i64`"),
            (Kind::Bool, ..) => error.with_help("compare it with something"),
        })
    }

    /// Fixes the type of an open float, to `kind` if that is a float.
    fn settle(&mut self, expr: ExprId, kind: Kind) {
        if std::mem::take(&mut self.is_open[expr.index()]) {
            if let Kind::Float(_) = kind {
                self.types[expr.index()].kind = kind;
            }
            deep(|| self.pool.operands(expr).into_iter().for_each(|operand| self.settle(operand, kind)));
        }
    }

    /// Gives checked operands one kind. Returns it, and whether it is still open.
    fn common_kind(&mut self, operands: &[ExprId]) -> Result<(Kind, bool)> {
        let Some(fixed) = operands.iter().find(|operand| !self.is_open[operand.index()]) else {
            return Ok((Kind::Float(Scalar::F32), true));
        };
        let kind = self.types[fixed.index()].kind;
        for &operand in operands {
            self.conform(operand, Type { kind, lanes: self.types[operand.index()].lanes })?;
        }
        Ok((kind, false))
    }

    fn common_lanes(&self, operands: &[ExprId], span: Span) -> Result<u32> {
        operands.iter().map(|operand| self.types[operand.index()].lanes).try_fold(1, |a, b| {
            require!(a == b || a == 1 || b == 1, span, "a vector of {a} lanes meets one of {b}");
            Ok(a.max(b))
        })
    }

    pub fn bind(&mut self, symbol: SymbolId, value: ExprId) -> Result<()> {
        let found = self.expr(value)?;
        let Symbol { mutable, annotation, .. } = self.pool[symbol];
        let ty = Type { kind: annotation.map_or(found.kind, Annotation::kind), ..found };
        self.conform(value, ty)?;
        self.symbol_types[symbol.index()] = ty;
        self.symbol_constants[symbol.index()] = self.constants[value.index()].filter(|_| !mutable);
        Ok(())
    }

    /// Every later pass recurses as deep as this does.
    fn inner<T>(&mut self, expr: ExprId, check: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expr_depth += 1;
        Error::check_limit(
            self.span(expr),
            "the nesting of an expression",
            self.expr_depth,
            limits::EXPRESSION_NESTING,
        )?;
        let checked = deep(|| check(self));
        self.expr_depth -= 1;
        checked
    }

    pub fn expr(&mut self, expr: ExprId) -> Result<Type> {
        let (ty, is_open, constant) = match &self.pool[expr] {
            Expr::Int(value) => (Type::INT, false, Some(*value)),
            Expr::Opaque(_) => (Type::INT, false, None),
            Expr::Bool(value) => (Type::BOOL, false, Some(i64::from(*value))),
            Expr::Float(_) => (Type { kind: Kind::Float(Scalar::F32), lanes: 1 }, true, None),
            Expr::Name(symbol) => (self.symbol_types[symbol.index()], false, self.symbol_constants[symbol.index()]),
            Expr::Builtin(builtin, axis) => {
                let size = self.header.block_dim()[*axis as usize];
                (Type::INT, false, (*builtin == Builtin::BlockDim).then_some(size.into()))
            }
            Expr::Apply(op, operands) => {
                let (ty, is_open) = self.inner(expr, |this| this.apply(*op, operands, this.span(expr)))?;
                (ty, is_open, self.fold(*op, operands, ty))
            }
            Expr::Access(access, place, values) => {
                (self.inner(expr, |this| this.access(*access, *place, values))?, false, None)
            }
            Expr::Let { symbol, value, body } => {
                require!(!self.pool[*symbol].mutable, self.span(expr), "an expression cannot declare a `var`");
                let ty = self.inner(expr, |this| this.bind(*symbol, *value).and_then(|()| this.expr(*body)))?;
                (ty, self.is_open[body.index()], None)
            }
        };
        Error::check_limit(self.span(expr), "the number of lanes", ty.lanes.into(), limits::LANES)?;
        (self.types[expr.index()], self.is_open[expr.index()], self.constants[expr.index()]) = (ty, is_open, constant);
        Ok(ty)
    }

    fn fold(&self, op: Op, operands: &[ExprId], ty: Type) -> Option<i64> {
        self.constants[operands.first()?.index()]?;
        let values: Option<SmallVec<[i64; 3]>> =
            operands.iter().map(|operand| self.constants[operand.index()]).collect();
        let values = values.filter(|_| !matches!(ty.kind, Kind::Float(_)))?;
        op.on_lane(self.types[operands.last()?.index()].kind, &values)
    }

    /// The result's type, and whether it is open.
    fn apply(&mut self, op: Op, operands: &[ExprId], span: Span) -> Result<(Type, bool)> {
        let (found, wanted) = (operands.len(), op.arity().unwrap_or(operands.len().max(1)));
        require!(found == wanted, span, "expected {wanted} arguments, found {found}");
        for &operand in operands {
            self.expr(operand)?;
        }
        if matches!(op, Op::Binary(_)) && operands.iter().all(|operand| self.types[operand.index()] == Type::INT) {
            return Ok((Type::INT, false));
        }
        let first = operands.first().map_or(Type::INT, |first| self.types[first.index()]);
        let ((kind, is_open), lanes) = match op {
            Op::Binary(_) | Op::Compare(_) | Op::Math(_) | Op::Neg | Op::Not | Op::Abs => {
                let (kind, is_open) = self.common_kind(operands)?;
                require!(takes(op, kind), span, "this operator does not take {kind} operands");
                let lanes = self.common_lanes(operands, span)?;
                if let Op::Compare(_) = op {
                    operands.iter().for_each(|&operand| self.settle(operand, kind));
                    return Ok((Type { kind: Kind::Bool, lanes }, false));
                }
                ((kind, is_open), lanes)
            }
            Op::And | Op::Or | Op::Ballot | Op::Exact | Op::Trap => {
                let wanted = if op == Op::Exact { Type::INT } else { Type::BOOL };
                operands.iter().try_for_each(|&operand| self.conform(operand, wanted))?;
                ((if op.is_lazy() { Kind::Bool } else { Kind::Int }, false), 1)
            }
            Op::Cond | Op::Select => {
                self.conform(
                    operands[0],
                    Type { kind: Kind::Bool, lanes: if op == Op::Cond { 1 } else { first.lanes } },
                )?;
                (self.common_kind(&operands[1..])?, self.common_lanes(operands, span)?)
            }
            Op::Cast(to) => {
                self.settle(operands[0], if to.is_float() { to.kind() } else { first.kind });
                ((to.kind(), false), first.lanes)
            }
            Op::Bitcast(from, to) => {
                self.conform(operands[0], Type { kind: from.kind(), ..first })?;
                let bits = from.bits() * first.lanes;
                require!(bits.is_multiple_of(to.bits()), span, "{bits} bits are no whole number of {to} lanes");
                ((to.kind(), false), bits / to.bits())
            }
            Op::Vector => {
                let lanes = operands.iter().map(|operand| self.types[operand.index()].lanes);
                let lanes = lanes.fold(0, u32::saturating_add);
                (self.common_kind(operands)?, lanes)
            }
            Op::Ldmatrix { count, .. } => {
                require!(matches!(count, 1 | 2 | 4), span, "`ldmatrix` takes 1, 2 or 4 matrices");
                require!(
                    is_half(first.kind) && first.lanes == 8,
                    span,
                    "expected a row of 8 x f16 or bf16, found {first}"
                );
                ((first.kind, false), 2 * count)
            }
            Op::Mma => {
                require!(
                    is_half(first.kind) && first.lanes == 8,
                    span,
                    "expected a fragment of 8 x f16 or bf16, found {first}"
                );
                self.conform(operands[1], Type { lanes: 4, ..first })?;
                self.conform(operands[2], Type { kind: Kind::Float(Scalar::F32), lanes: 4 })?;
                ((Kind::Float(Scalar::F32), false), 4)
            }
            Op::Lanes(_) | Op::Shuffle => {
                self.conform(operands[1], Type::INT)?;
                let lanes = if let Op::Lanes(count) = op { count } else { first.lanes };
                require!((1..=first.lanes).contains(&lanes), span, "cannot take {lanes} lanes of {first}");
                (self.common_kind(&operands[..1])?, lanes)
            }
        };
        Ok((Type { kind, lanes }, is_open))
    }

    fn access(&mut self, access: Access, place: PlaceId, values: &[ExprId]) -> Result<Type> {
        let (ty, span) = (self.vector_place(place)?, self.pool.places.span(place));
        require!(
            values.len() == access.arity(),
            span,
            "expected {} values after this, found {}",
            access.arity(),
            values.len()
        );
        match access {
            Access::Load => Ok(ty),
            Access::Atomic(op) => {
                self.writable(place)?;
                let fits = op.binary().is_none_or(|op| takes(Op::Binary(op), ty.kind));
                require!(fits, span, "`atomic_{op}` does not take {} elements", ty.kind);
                values.iter().try_for_each(|&value| self.expect(value, ty))?;
                Ok(ty)
            }
            Access::Aligned(bytes) | Access::Misalignment(bytes) => {
                let most =
                    if self.pool.space(self.pool[place].buffer) == Space::Global { limits::TESTED_ALIGN } else { 16 };
                require!(
                    bytes.is_power_of_two() && u64::from(bytes) <= most,
                    span,
                    "the alignment must be a power of two up to {most}"
                );
                Ok(if access == Access::Aligned(bytes) { Type::BOOL } else { Type::INT })
            }
        }
    }

    pub fn writable(&self, place: PlaceId) -> Result<()> {
        let Buffer { name, readonly, .. } = &self.pool[self.pool.root(self.pool[place].buffer)];
        require!(!readonly, self.pool.places.span(place), "this writes `{name}`, which is `readonly`");
        Ok(())
    }

    pub fn vector_place(&mut self, id: PlaceId) -> Result<Type> {
        require!(self.pool[id].lanes() > 0, self.pool.places.span(id), "an access needs at least one element");
        self.one_slice(id, limits::LANES)
    }

    /// Checks a place with one slice at most, of up to `most` lanes.
    pub fn one_slice(&mut self, id: PlaceId, most: u64) -> Result<Type> {
        let (ty, span) = (self.place(id)?, self.pool.places.span(id));
        require!(self.pool[id].shape().count() <= 1, span, "only a tile operation takes more than one slice");
        Error::check_limit(span, "the number of lanes", ty.lanes.into(), most)?;
        Ok(ty)
    }

    pub fn place(&mut self, id: PlaceId) -> Result<Type> {
        let (place, span) = (&self.pool[id], self.pool.places.span(id));
        let Buffer { name, dims, element, .. } = &self.pool[place.buffer];
        let (rank, found) = (dims.len(), place.subscripts.len());
        require!(rank == found, span, "`{name}` has rank {rank}, but is indexed with rank {found}");
        place.operands().try_for_each(|index| self.expect(index, Type::INT))?;

        if let Some(Run { lane, .. }) = place.run {
            let starts_at_element = place.subscripts.iter().all(|subscript| subscript.len.is_none());
            require!(starts_at_element, span, "a pointer or a run starts at one element, not at a slice");
            require!(lane.bits() <= element.bits(), span, "a lane of {lane} is wider than an element of `{name}`");
        }
        Ok(Type { kind: self.pool.lane_type(place).kind(), lanes: place.lanes() })
    }
}

/// Whether the matrix units take it.
pub(super) fn is_half(kind: Kind) -> bool {
    matches!(kind, Kind::Float(Scalar::F16 | Scalar::BF16))
}

fn takes(op: Op, kind: Kind) -> bool {
    match (op, kind) {
        (Op::Math(_), kind) => matches!(kind, Kind::Float(_)),
        (_, Kind::Int) => true,
        (Op::Binary(op), Kind::Bool) => op.is_bitwise(),
        (_, Kind::Bool) => matches!(op, Op::Not | Op::Compare(Compare::Eq | Compare::Ne)),
        (Op::Binary(op), Kind::Float(_)) => op.on_floats(1.0, 1.0).is_some(),
        (_, Kind::Float(_)) => op != Op::Not,
    }
}
