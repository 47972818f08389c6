//! Writes one access again, as its plan says.

use itertools::Itertools;

use crate::host::{Action, At, Check, Role, Rung, Test, Value};
use crate::ir::{Binary, Compare};
use crate::tir::dtype::DType;
use crate::tir::read::{Access, AccessKind, Position, Reading, Side};
use crate::tir::tree::{Buffer, Callee, Expr, ExprKind, LoopKind, Stmt};

/// A copy of more elements than this falls back to a loop.
const MAX_UNROLLED: u32 = 32;

/// A statement if the access is one, and else a value.
pub enum Code {
    Statement(Stmt),
    Value(Expr),
}

impl Code {
    pub fn statement(self) -> Stmt {
        match self {
            Self::Statement(statement) => statement,
            Self::Value(value) => Stmt::evaluate(value),
        }
    }

    pub fn value(self) -> Expr {
        match self {
            Self::Value(value) => value,
            Self::Statement(_) => unreachable!("an access within an expression is written as a value"),
        }
    }
}

/// Spells the checks of the access at a position.
#[derive(Clone, Copy)]
pub struct Tests<'a> {
    pub reading: &'a Reading,
    pub at: usize,
}

impl Tests<'_> {
    fn position(self, corner: At, lane: &Expr) -> Position {
        let access = &self.reading.accesses[self.at];
        let end = |axis: usize, count: u32, dtype| match corner {
            At::Corner(corner) => Some(Expr::constant(dtype, ((corner >> axis & 1) * (count - 1)).into())),
            At::Each => None,
        };
        let loops = access.loops.iter().map(|&at| &self.reading.loops[at]).enumerate();
        let loops = loops.map(|(axis, own)| {
            (own.lane, own.var.clone(), end(axis, own.count, own.var.dtype).unwrap_or_else(|| own.var.clone()))
        });
        let lane = end(access.loops.len(), access.count, DType::I32).unwrap_or_else(|| lane.clone());
        Position { loops: loops.collect(), lane }
    }

    fn is_narrow(self, value: Value) -> bool {
        self.reading.amounts.is_narrow(&self.reading.program, value)
    }

    fn spell(self, value: Value, at: &Position, is_narrow: bool) -> Expr {
        self.reading.amounts.spell(&self.reading.program, value, at, if is_narrow { DType::I32 } else { DType::I64 })
    }

    fn test(self, check: Check, lane: &Expr) -> Expr {
        let Reading { program, accesses, amounts, hiding, .. } = self.reading;
        let (side, at) = (&accesses[self.at].sides[check.operand], self.position(check.at, lane));
        let bounds = &program.operation_at(self.at).operands[check.operand].bounds;
        let (bound, is_hidden) = (bounds[check.bound], !amounts.is_lowered && hiding.is_needed(side));
        if let (Test::Multiple(units), Role::Aligned { address, .. }) = (check.test, bound.role) {
            let address = self.spell(address, &at.first(), !side.may_wrap && !amounts.is_lowered);
            let remainder = if amounts.is_lowered { Binary::TruncRem } else { Binary::Rem };
            let address = if is_hidden { address.hidden() } else { address };
            return address.binary_int(remainder, units.into()).compare_int(Compare::Eq, 0);
        }
        let is_narrow = self.is_narrow(bound.index) && (check.test == Test::Lower || self.is_narrow(bound.size));
        let may_overflow = bounds.iter().any(|bound| program.range(bound.index).lo < -(1 << 62));
        let index = self.spell(bound.index, &at, is_narrow);
        let index = if may_overflow && !is_narrow { index.wrapping() } else { index };
        let (low, op, high) = match check.test {
            Test::Lower => (Expr::constant(index.dtype, 0), Compare::Le, index),
            _ => (index, Compare::Lt, self.spell(bound.size, &at, is_narrow)),
        };
        let (visible, lasting) = (low.clone().compare(op, high.clone()), low.hidden().compare(op, high.hidden()));
        match is_hidden {
            false => visible,
            // To place its barriers, TileLang has to see which part of shared memory an access stays in.
            true if side.buffer.scope.starts_with("shared") => visible.and(lasting),
            true => lasting,
        }
    }

    /// Of those `checks` that are of `operand`, or of all. `lane` is for those that are made for each.
    fn in_lane(self, checks: &[Check], lane: &Expr, operand: Option<usize>) -> Option<Expr> {
        let mut tests: Vec<Expr> = Vec::new();
        // `and` branches. The last axis mostly differs by thread, so it is predicated, and unrolled loads stay together.
        for &check in checks.iter().rev().filter(|check| operand.is_none_or(|operand| operand == check.operand)) {
            let test = self.test(check, lane);
            // Both readings of an index are written alike.
            if !tests.iter().any(|earlier| earlier.is_like(&test)) {
                tests.push(test);
            }
        }
        tests.into_iter().reduce(Expr::and)
    }

    /// `None` if there are no checks.
    pub fn all(self, checks: &[Check]) -> Option<Expr> {
        self.in_lane(checks, &number(0), None)
    }
}

fn number(lane: u32) -> Expr {
    Expr::constant(DType::I32, lane.into())
}

fn fill_of(fill: Option<&Expr>, dtype: DType) -> Expr {
    fill.map_or_else(|| Expr::constant(dtype, 0), |fill| fill.cast(dtype.lane()).broadcast(dtype.lane_count()))
}

/// A vector of its parts. TileLang's CUDA for that does not compile unless they are few and wide, or `uint32`.
fn join(parts: Vec<Expr>, dtype: DType) -> Expr {
    let (bits, count, word) = (parts[0].dtype.size_in_bits(), parts.len() as u32, DType::unsigned(32));
    let fills_words = matches!(bits, 8 | 16 | 32) && ((bits * count).is_multiple_of(32) || bits * count == 16);
    if dtype.is_bool() || dtype.lane() == word || !fills_words || bits == 32 && count <= 4 {
        return Expr::shuffle(parts, 0..dtype.lane_count());
    }
    let each = count.min(32 / bits);
    let shifted = |(at, part): (usize, &Expr)| {
        let raw = part.clone().reinterpret(DType::unsigned(bits)).cast(DType::unsigned(each * bits));
        if at == 0 { raw } else { raw.binary_int(Binary::Shl, at as i64 * i64::from(bits)) }
    };
    let packed = |parts: &[Expr]| parts.iter().enumerate().map(shifted).reduce(|a, b| a.binary(Binary::BitOr, b));
    let mut words = parts.chunks(each as usize).filter_map(packed).collect_vec();
    let words = if words.len() > 1 { join(words, word.with_lanes(count / each)) } else { words.remove(0) };
    words.reinterpret(dtype)
}

pub struct Guarded<'a> {
    pub tests: Tests<'a>,
    /// With its values written again.
    pub access: &'a Access,
    pub is_statement: bool,
    /// By side: the call that traps or counts.
    pub observations: Vec<Option<Expr>>,
}

impl Guarded<'_> {
    pub fn ladder(&self, guard: &[Check], rungs: &[Rung<Check>]) -> Code {
        let Rung { tests, action } = &rungs[0];
        let taken = match (self.tests.all(tests), self.act(action)) {
            (None, done) => done,
            (Some(holds), Code::Value(done)) => {
                Code::Value(holds.if_then_else(done, self.ladder(&[], &rungs[1..]).value()))
            }
            (Some(holds), Code::Statement(done)) => {
                Code::Statement(Stmt::branch(holds, done, Some(self.ladder(&[], &rungs[1..]).statement())))
            }
        };
        self.unless_outside(self.tests.all(guard), taken)
    }

    /// `fill`, as what an element outside a side reads as.
    fn observed(&self, side: usize, fill: Expr) -> Expr {
        let observed = |fill: Expr, call: &Expr| fill.given(&Expr::var("dropped", call.dtype), call.clone());
        self.observations[side].iter().fold(fill, observed)
    }

    /// `code` where the first side is inside.
    fn unless_outside(&self, is_inside: Option<Expr>, code: Code) -> Code {
        match (is_inside, code) {
            (None, code) => code,
            (Some(holds), Code::Statement(done)) => {
                Code::Statement(Stmt::branch(holds, done, self.observations[0].clone().map(Stmt::evaluate)))
            }
            (Some(holds), Code::Value(done)) => {
                let fill = self.observed(0, fill_of(self.access.fill.as_ref(), done.dtype));
                Code::Value(holds.if_then_else(done, fill))
            }
        }
    }

    /// A load of one element of the second side, or else `fill`.
    fn source(&self, checks: &[Check], dtype: DType, lane: &Expr, fill: Expr) -> Expr {
        let load = self.element(&self.access.sides[1], dtype, lane);
        match self.tests.in_lane(checks, lane, Some(1)) {
            Some(holds) => holds.if_then_else(load, self.observed(1, fill)),
            None => load,
        }
    }

    fn done(&self, result: Expr) -> Code {
        if self.is_statement { Code::Statement(Stmt::evaluate(result)) } else { Code::Value(result) }
    }

    fn act(&self, action: &Action<Check>) -> Code {
        match (action, self.access.kind) {
            (&Action::Pieces(bits), _) => Code::Statement(self.pieces(bits)),
            (Action::Lanes(checks), AccessKind::Copy) => Code::Statement(self.copy_by_elements(checks)),
            (Action::Lanes(checks), _) if self.access.count > 1 => self.scalars(checks),
            (Action::Lanes(checks), _) => self.unless_outside(self.tests.all(checks), self.whole()),
            (Action::ZeroUnless(checks), _) => self.done(self.copy(0, None, self.tests.all(checks))),
            (_, AccessKind::Copy) => self.done(self.copy(0, None, None)),
            _ => self.whole(),
        }
    }

    fn whole(&self) -> Code {
        let Access { kind, node, sides, pointers, values, wrapper, .. } = self.access;
        let element =
            |predicate: Option<&Expr>| Expr::load(&sides[0].buffer, sides[0].indices.clone(), predicate.cloned());
        match kind {
            AccessKind::Load => {
                let load = element(values.first());
                Code::Value(wrapper.as_ref().map_or(load.clone(), |call| call.with_operands([load])))
            }
            AccessKind::Store => Code::Statement(Stmt::store(element(values.get(1)), values[0].clone())),
            _ => {
                let mut arguments = values.clone();
                (0..sides.len()).for_each(|side| arguments.insert(pointers[side], self.pointer(side, 0)));
                self.done(node.with_operands(arguments))
            }
        }
    }

    /// That of a side of a call, moved on by so many bits.
    fn pointer(&self, side: usize, bits: u32) -> Expr {
        let (pointer, side) = (&self.access.node.operands[self.access.pointers[side]], &self.access.sides[side]);
        let (mut arguments, steps) = (pointer.operands.clone(), bits / side.buffer.element_bits());
        match steps {
            _ if side.is_raw => arguments[2] = side.indices[0].clone().binary_int(Binary::Add, steps.into()),
            0 => arguments[0] = Expr::load(&side.buffer, side.indices.clone(), None),
            _ => arguments[0] = self.in_storage(side, side.buffer.dtype, &number(steps)),
        }
        pointer.with_operands(arguments)
    }

    /// The unit of `dtype`, which is no wider than an element, that is so many after a pointer.
    fn in_storage(&self, side: &Side, dtype: DType, lane: &Expr) -> Expr {
        let (offset, end) = side.offset_and_end.expect("each pointer has an offset");
        let (at, is_small) = (self.tests.position(At::Each, &number(0)), self.tests.is_narrow(end));
        let units = i64::from(side.buffer.element_bits() / dtype.size_in_bits());
        let is_own_list = dtype == side.buffer.dtype && !side.is_raw && side.buffer.is_plain_list();
        let list: Buffer = match is_own_list {
            true => side.buffer.clone(),
            false => side.buffer.as_list(dtype, self.tests.spell(end, &at, is_small).binary_int(Binary::Mul, units)),
        };
        let first = self.tests.spell(offset, &at, is_small && !side.may_wrap).binary_int(Binary::Mul, units);
        let lane = lane.cast(first.dtype);
        Expr::load(&list, [first.binary(Binary::Add, lane)], None)
    }

    fn element(&self, side: &Side, dtype: DType, lane: &Expr) -> Expr {
        if self.access.count == 1 && dtype == side.buffer.dtype && !side.is_raw {
            return Expr::load(&side.buffer, side.indices.clone(), None);
        }
        self.in_storage(side, dtype, lane)
    }

    /// The copy from so many bits on, with another size or a further predicate.
    fn copy(&self, start: u32, size: Option<Expr>, predicate: Option<Expr>) -> Expr {
        let Access { node, values, .. } = self.access;
        let operands =
            [self.pointer(0, start), self.pointer(1, start), size.unwrap_or_else(|| node.operands[2].clone())];
        node.with_operands(operands.into_iter().chain(values.iter().cloned().chain(predicate).reduce(Expr::and)))
    }

    fn pieces(&self, bits: u32) -> Stmt {
        let (total, size) = (self.access.count * self.access.unit.size_in_bits(), &self.access.node.operands[2]);
        let each = Expr::constant(size.dtype, size.as_int().unwrap_or(0) * i64::from(bits) / i64::from(total));
        let starts = (0..total).step_by(bits as usize);
        Stmt::sequence(starts.map(|start| Stmt::evaluate(self.copy(start, Some(each.clone()), None))))
    }

    fn copy_by_elements(&self, checks: &[Check]) -> Stmt {
        if self.access.count <= MAX_UNROLLED {
            return Stmt::sequence((0..self.access.count).map(|lane| self.copy_element(checks, &number(lane))));
        }
        let lane = Expr::var("lane", DType::I32);
        Stmt::repeat(&lane, self.access.count, LoopKind::Serial, self.copy_element(checks, &lane))
    }

    fn copy_element(&self, checks: &[Check], lane: &Expr) -> Stmt {
        let &Access { ref sides, ref values, ref fill, unit, .. } = self.access;
        let source = &sides[1].buffer;
        let fill = match fill {
            // A unit takes its part of the bits of an element's fill.
            Some(fill) if unit != source.dtype => {
                let whole = fill_of(Some(fill), source.dtype).reinterpret(DType::unsigned(source.element_bits()));
                let part =
                    lane.clone().binary_int(Binary::TruncRem, (source.element_bits() / unit.size_in_bits()).into());
                let start = part.binary_int(Binary::Mul, unit.size_in_bits().into()).cast(whole.dtype);
                whole.binary(Binary::Shr, start).cast(unit)
            }
            _ => fill_of(fill.as_ref(), unit),
        };
        let value = self.source(checks, unit, lane, fill);
        let value = values.iter().fold(value, |value, reads| reads.clone().if_then_else(value, fill_of(None, unit)));
        let store = Code::Statement(Stmt::store(self.element(&sides[0], unit, lane), value));
        self.unless_outside(self.tests.in_lane(checks, lane, Some(0)), store).statement()
    }

    /// A vector load, store or atomic, lane by lane. Its value is evaluated once.
    fn scalars(&self, checks: &[Check]) -> Code {
        let value = self.access.values.first().filter(|value| value.dtype.lanes > 1);
        let vector = value.map(|value| (Expr::var("lanes", value.dtype), value.clone()));
        let lanes = (0..self.access.count).map(|lane| {
            let scalar = self.scalar(checks, lane, vector.as_ref().map(|(var, _)| var));
            self.unless_outside(self.tests.in_lane(checks, &number(lane), Some(0)), scalar)
        });
        if self.is_statement {
            let binding = vector.iter().map(|(var, value)| Stmt::bind(var, value.clone()));
            return Code::Statement(Stmt::sequence(binding.chain(lanes.map(Code::statement))));
        }
        let joined = join(lanes.map(Code::value).collect(), self.access.node.dtype);
        Code::Value(vector.iter().fold(joined, |body, (var, value)| body.given(var, value.clone())))
    }

    fn scalar(&self, checks: &[Check], lane: u32, vector: Option<&Expr>) -> Code {
        let Access { kind, node, sides, values, .. } = self.access;
        let (side, width) = (&sides[0], sides[0].buffer.dtype.lane_count());
        let value = vector.map(|vector| Expr::shuffle(vec![vector.clone()], lane * width..(lane + 1) * width));
        if *kind != AccessKind::Atomic {
            // TileLang fails to widen a lane of a vector that has a name.
            let is_named = side.named.iter().any(|(var, _)| var.dtype.lanes > 1);
            let index =
                |index: &Expr| if is_named { index.lane(lane).cast(DType::I64).hidden() } else { index.lane(lane) };
            let element = Expr::load(&side.buffer, side.indices.iter().map(index), None);
            return value.map_or(Code::Value(element.clone()), |value| Code::Statement(Stmt::store(element, value)));
        }
        let (addend, rest) = match sides.get(1).map(|source| source.buffer.dtype) {
            Some(dtype) => (self.source(checks, dtype, &number(lane), fill_of(None, dtype)), &values[..]),
            None => (value.unwrap_or_else(|| values[0].clone()), &values[1..]),
        };
        let arguments = [self.pointer(0, lane * side.buffer.element_bits()), addend].into_iter().chain(rest.to_vec());
        let callee = Callee { name: node.name().replace("x2", "").replace("x4", "").into(), has_effect: true };
        let dtype = if node.dtype.is_handle() { node.dtype } else { side.buffer.dtype };
        self.done(Expr::new(dtype, ExprKind::Call(callee), arguments, node.origin.changed()))
    }
}
