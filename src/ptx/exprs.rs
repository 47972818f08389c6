//! Expressions. An integer takes a 32-bit register wherever the prover shows that to be enough.

use tileguard_ir::*;
use tileguard_passes::prover::Interval;

use super::Emitter;
use super::ints::Signs;
use super::values::{Operands, Value};
use super::writer::Class::{B32, B64, Pred};
use super::writer::Operand::Imm;
use super::writer::{Class, Operand};

impl Emitter<'_, '_> {
    /// The register that holds any lane of `expr`.
    pub(super) fn class_of(&mut self, expr: ExprId) -> Class {
        match self.kernel.type_of(expr).kind {
            Kind::Bool => Pred,
            Kind::Float(scalar) => Class::holding(scalar),
            Kind::Int => {
                let proves = || self.analysis.stays_within(expr, Interval::of(Scalar::I32));
                if *self.is_narrow[expr.index()].get_or_insert_with(proves) { B32 } else { B64 }
            }
        }
    }

    pub(super) fn scalar(&mut self, expr: ExprId) -> Result<Operand> {
        let value = self.expr(expr)?;
        Ok(self.lane(&value, 0))
    }

    pub(super) fn builtin(&mut self, builtin: Builtin, axis: Axis) -> Operand {
        let size = self.kernel.header().block_dim()[axis as usize];
        let register = match builtin {
            Builtin::Thread if size == 1 => return Imm(0),
            Builtin::BlockDim => return Imm(size.into()),
            Builtin::Thread => "tid",
            Builtin::Block => "ctaid",
            Builtin::GridDim => "nctaid",
        };
        self.w.named(B32, "mov.u32", format_args!("%{register}.{axis}"))
    }

    pub(super) fn expr(&mut self, expr: ExprId) -> Result<Value> {
        let kernel = self.kernel;
        if let Some(value) = kernel.literal(expr) {
            let is_word = kernel.type_of(expr).kind == Kind::Float(Scalar::F32);
            return Ok(Value::one(if is_word { self.resize(Imm(value), B32) } else { Imm(value) }));
        }
        deep(|| match &kernel[expr] {
            Expr::Name(symbol) => {
                let value = self.symbols[symbol.index()].clone().expect("a name is declared before its use");
                Ok(value.map(|register| match register {
                    Operand::Reg(B64, _) if self.class_of(expr) == B32 => self.resize(register, B32),
                    // What is computed from a `var` must not change with it.
                    _ if kernel[*symbol].mutable => self.w.copied(register.class(), register),
                    _ => register,
                }))
            }
            Expr::Opaque(_) => Err(Error::invalid(Span::default(), "a model cannot be emitted")),
            Expr::Builtin(builtin, axis) => Ok(Value::one(self.builtin(*builtin, *axis))),
            Expr::Apply(op, operands) if op.is_lazy() => self.lazy(expr, *op, operands),
            Expr::Apply(Op::Ldmatrix { count, transposed }, operands) => {
                self.ldmatrix(operands[0], *count, *transposed)
            }
            Expr::Apply(Op::Exact, operands) => {
                let words = self.exact(operands[0])?;
                Ok(Value::one(self.clamp_long(&words)))
            }
            Expr::Apply(op, operands) => {
                let values: Vec<Value> = operands.iter().map(|&operand| self.expr(operand)).collect::<Result<_>>()?;
                Ok(self.apply(expr, *op, operands, &values))
            }
            Expr::Access(Access::Load, place, _) => self.load(*place),
            Expr::Access(Access::Atomic(op), place, values) => self.atomic(*op, *place, values),
            Expr::Access(access @ (Access::Aligned(bytes) | Access::Misalignment(bytes)), place, _) => {
                let address = self.logical_address(*place)?;
                let excess = self.excess_bits(&address, *bytes);
                Ok(Value::one(match access {
                    Access::Aligned(_) => self.compare(Compare::Eq, excess, Imm(0)),
                    _ => self.int(
                        Binary::Shr,
                        excess,
                        Imm(kernel[kernel[*place].buffer].element.bits().ilog2().into()),
                        B32,
                    ),
                }))
            }
            Expr::Let { symbol, value, body } => {
                self.symbols[symbol.index()] = Some(self.expr(*value)?);
                self.expr(*body)
            }
            Expr::Int(_) | Expr::Float(_) | Expr::Bool(_) => unreachable!("a literal has a value"),
        })
    }

    fn exact(&mut self, expr: ExprId) -> Result<Vec<Operand>> {
        let Some((op, a, b)) = self.kernel.ring_node(expr) else {
            let leaf = self.scalar(expr)?;
            let leaf = self.resize(leaf, B64);
            return Ok(vec![self.w.in_register(B64, leaf)]);
        };
        let (a, b) = deep(|| Ok::<_, Error>((self.exact(a)?, self.exact(b)?)))?;
        Error::check_limit(
            self.kernel.exprs.span(expr),
            "the words of an `exact` value",
            (a.len() + b.len()) as u64,
            256,
        )?;
        Ok(self.long(op, &a, &b))
    }

    /// Whether evaluating `expr` where it is not needed does no harm, given that its loads get a predicate.
    fn can_speculate(&self, expr: ExprId, loads_left: &mut u32) -> bool {
        let mut nodes = 0;
        !self.kernel.any_expr(expr, &mut |node| {
            nodes += 1;
            match node {
                Expr::Access(Access::Load, ..) => loads_left.checked_sub(1).map(|left| *loads_left = left).is_none(),
                Expr::Access(Access::Atomic(_), ..) | Expr::Apply(Op::Trap, _) => true,
                node => node.is_collective() || nodes > 48,
            }
        })
    }

    fn lazy(&mut self, expr: ExprId, op: Op, operands: &[ExprId]) -> Result<Value> {
        let (condition, ty) = (self.scalar(operands[0])?, self.kernel.type_of(expr));
        let arms = match op {
            Op::And => [Some(operands[1]), None],
            Op::Or => [None, Some(operands[1])],
            _ => [Some(operands[1]), Some(operands[2])],
        };
        let arm =
            |this: &mut Self, at: usize| arms[at].map_or(Ok(Value::one(Imm((at == 0).into()))), |arm| this.expr(arm));
        if let Imm(value) = condition {
            let value = arm(self, usize::from(value == 0))?;
            return Ok(if value.len() < ty.lanes { Value::Lanes(self.lanes(&value, ty.lanes)) } else { value });
        }
        // Predicated loads keep the code straight, so that many can be in flight at once.
        let mut loads = 2;
        if arms.iter().flatten().all(|&arm| self.can_speculate(arm, &mut loads)) {
            let (outer, mut values) = (self.predicate, Vec::new());
            for (at, own) in arms.into_iter().enumerate() {
                if own.is_some_and(|arm| !self.can_speculate(arm, &mut 0)) {
                    let own = if at == 0 { condition } else { self.not(condition) };
                    self.predicate = Some(self.logic(Binary::BitAnd, outer.unwrap_or(Imm(1)), own));
                }
                values.push(arm(self, at)?);
                self.predicate = outer;
            }
            let is_memory_load = matches!(self.kernel[operands[1]], Expr::Access(Access::Load, place, _) if self.kernel.space(self.kernel[place].buffer) != Space::Local);
            return Ok(match op {
                // A load that does not happen leaves zeros. With no select, nothing has to wait for one that does.
                Op::Cond
                    if is_memory_load
                        && values[1].registers()[..] == [Imm(0)]
                        && values[1].len() == 1
                        && values[0].len() == ty.lanes =>
                {
                    values.swap_remove(0)
                }
                Op::Cond => self.choose(expr, &Value::one(condition), &values[0], &values[1]),
                _ => {
                    let logic = if op == Op::And { Binary::BitAnd } else { Binary::BitOr };
                    Value::one(self.logic(logic, condition, values[usize::from(op == Op::Or)].registers()[0]))
                }
            });
        }
        let mut result = None;
        let has_collective = self.kernel.any_expr(expr, &mut Expr::is_collective);
        self.branch(condition, has_collective && self.uniformity.varies(operands[0]), true, |this, at| {
            let value = arm(this, at)?;
            let target = result.get_or_insert_with(|| match this.packing(expr, &value) {
                Some(_) => value.clone().map(|_| this.w.register(B32)),
                None => this.new_lanes(this.kernel.type_of(expr).lanes, expr),
            });
            this.assign(target, &value);
            Ok(())
        })?;
        Ok(result.expect("both arms were emitted"))
    }

    fn new_lanes(&mut self, lanes: u32, like: ExprId) -> Value {
        let class = self.class_of(like);
        Value::Lanes((0..lanes).map(|_| self.w.register(class)).collect())
    }

    /// The type that `value` is packed as, if every value of `expr` could be.
    fn packing(&mut self, expr: ExprId, value: &Value) -> Option<Scalar> {
        let Value::Packed { scalar, lanes, .. } = *value else { return None };
        let fits = scalar.is_float() || self.analysis.range(expr).is_within(Interval::of(scalar));
        (fits && lanes == self.kernel.type_of(expr).lanes).then_some(scalar)
    }

    fn choose(&mut self, expr: ExprId, condition: &Value, a: &Value, b: &Value) -> Value {
        let (lanes, class) = (self.kernel.type_of(expr).lanes, self.class_of(expr));
        if let Some(scalar) = self.packing(expr, a).filter(|_| condition.len() == 1) {
            let mut others = self.words(b, scalar, lanes).into_iter();
            return a
                .clone()
                .map(|word| self.select(condition.registers()[0], word, others.next().unwrap_or(word), B32));
        }
        let [conditions, a, b] = [condition, a, b].map(|value| self.lanes(value, lanes));
        Value::Lanes(
            itertools::izip!(conditions, a, b).map(|(condition, a, b)| self.select(condition, a, b, class)).collect(),
        )
    }

    fn apply(&mut self, expr: ExprId, op: Op, operands: &[ExprId], values: &[Value]) -> Value {
        let lanes = self.kernel.type_of(expr).lanes;
        match op {
            Op::Select => self.choose(expr, &values[0], &values[1], &values[2]),
            Op::Vector => self.join(values),
            Op::Mma => self.mma(self.kernel.type_of(operands[0]).kind, values),
            Op::Bitcast(from, to) => {
                let words = self.words(&values[0], from, values[0].len());
                self.unpacked(words, to, lanes)
            }
            Op::Lanes(count) => {
                let (mut start, most) = (self.lane(&values[1], 0), i64::from(values[0].len() - count));
                if !self.analysis.range(operands[1]).is_within(Interval::new(0, most.into())) {
                    start = self.int(Binary::Max, start, Imm(0), B64);
                    start = self.int(Binary::Min, start, Imm(most), B32);
                }
                let class = self.class_of(operands[0]);
                self.window(&values[0], start, count, class)
            }
            Op::Shuffle => {
                let source = self.lane(&values[1], 0);
                let source = self.int(Binary::BitAnd, source, Imm(31), B32);
                values[0].clone().map(|register| self.shuffle(register, source))
            }
            Op::Ballot => {
                let word = self.ballot(values[0].registers()[0]);
                Value::Packed { scalar: Scalar::U32, lanes: 1, words: Operands::from_slice(&[word]) }
            }
            Op::Cast(to @ (Scalar::F16 | Scalar::BF16))
                if lanes.is_multiple_of(2) && self.kernel.type_of(operands[0]).kind == Kind::Float(Scalar::F32) =>
            {
                let singles: Operands =
                    self.lanes(&values[0], lanes).into_iter().map(|lane| self.w.in_register(B32, lane)).collect();
                let words = singles
                    .chunks(2)
                    .map(|pair| self.w.op(B32, format_args!("cvt.rn.{to}x2.f32"), &[pair[1], pair[0]]))
                    .collect();
                self.unpacked(words, to, lanes)
            }
            Op::Trap => {
                self.w.line("trap");
                Value::one(Imm(0))
            }
            _ => {
                let columns: Vec<Operands> = values.iter().map(|value| self.lanes(value, lanes)).collect();
                let lane = |lane| {
                    self.on_lane(expr, op, operands, &columns.iter().map(|column| column[lane]).collect::<Operands>())
                };
                Value::Lanes((0..lanes as usize).map(lane).collect())
            }
        }
    }

    pub(super) fn ballot(&mut self, vote: Operand) -> Operand {
        let vote = self.w.in_register(Pred, vote);
        self.w.op(B32, "vote.sync.ballot.b32", &[vote, self.mask])
    }

    pub(super) fn shuffle(&mut self, value: Operand, source: Operand) -> Operand {
        match value {
            Operand::Reg(Pred, _) => {
                let word = self.select(value, Imm(1), Imm(0), B32);
                let word = self.shuffle(word, source);
                self.compare(Compare::Ne, word, Imm(0))
            }
            Operand::Reg(B64, _) => {
                let words = self
                    .words(&Value::one(value), Scalar::I64, 1)
                    .into_iter()
                    .map(|word| self.shuffle(word, source))
                    .collect();
                self.unpacked(words, Scalar::I64, 1).registers()[0]
            }
            Operand::Reg(..) => self.w.op(B32, "shfl.sync.idx.b32", &[value, source, Imm(31), self.mask]),
            _ => value,
        }
    }

    fn on_lane(&mut self, expr: ExprId, op: Op, operands: &[ExprId], values: &[Operand]) -> Operand {
        let (kind, a, b) = (self.kernel.type_of(operands[0]).kind, values[0], values[values.len() - 1]);
        match (op, kind) {
            (Op::Cast(to), Kind::Bool | Kind::Int) => {
                let a = if kind == Kind::Bool { self.select(a, Imm(1), Imm(0), B32) } else { a };
                if to.is_float() {
                    let a = self.w.in_register(a.class(), a);
                    return self.convert(a, Kind::Int, to);
                }
                let word = if to == Scalar::I64 { a } else { self.resize(a, B32) };
                self.extract(word, 0, to)
            }
            (Op::Cast(to), _) => self.convert(a, kind, to),
            (_, Kind::Float(scalar)) => self.float(op, scalar, values),
            (Op::Not, Kind::Bool) => self.not(a),
            (Op::Binary(op), Kind::Bool) => self.logic(op, a, b),
            (Op::Compare(op), Kind::Bool) => {
                let differ = self.logic(Binary::BitXor, a, b);
                if op == Compare::Eq { self.not(differ) } else { differ }
            }
            (Op::Compare(op), _) => self.compare(op, a, b),
            (
                Op::Binary(op @ (Binary::Div | Binary::Rem | Binary::CeilDiv | Binary::TruncDiv | Binary::TruncRem)),
                _,
            ) => {
                let [dividend_is_natural, divisor_is_positive] = [0, 1]
                    .map(|at| self.analysis.stays_within(operands[at], Interval::new(at as i128, Interval::I64.hi)));
                let class = self.class_of(expr);
                self.divide(op, a, b, Signs { dividend_is_natural, divisor_is_positive }, class)
            }
            _ => {
                let class = self.class_of(expr);
                match op {
                    Op::Binary(Binary::Add) => self.sum(a, b, class),
                    Op::Binary(op) => self.int(op, a, b, class),
                    Op::Not => self.int(Binary::BitXor, a, Imm(-1), class),
                    _ => {
                        let negated = self.int(Binary::Sub, Imm(0), a, class);
                        if op == Op::Neg { negated } else { self.int(Binary::Max, a, negated, class) }
                    }
                }
            }
        }
    }
}
