//! What each operator of TIR computes, where it wraps, and where C leaves it undefined.
//!
//! TIR's integers wrap, but TileLang or nvcc may work an index out in 64 bits. So each has two values here: the wrapped
//! one, and the one with no wrap outside its casts and loads.

use smallvec::SmallVec;

use super::hazards::Hazard;
use crate::host::{Arithmetic, Interval, Node, Program, Value};
use crate::ir::{Binary, Compare, Op};
use crate::tir::build::brackets;
use crate::tir::dtype::Width;
use crate::tir::tree::{Expr, ExprKind};

#[derive(Clone, Copy)]
pub struct Integer {
    pub wrapped: Value,
    pub exact: Value,
    /// `None` if working in 64 bits changes it by a multiple of its type's size at most, and leaves no wrap in it.
    pub wraps: Option<Wraps>,
}

impl From<Value> for Integer {
    fn from(value: Value) -> Self {
        Self { wrapped: value, exact: value, wraps: None }
    }
}

impl Integer {
    pub fn has_one_reading(&self) -> bool {
        self.wrapped == self.exact && self.wraps.is_none()
    }
}

/// Two truth values.
#[derive(Clone, Copy)]
pub struct Wraps {
    /// A wrap happens that 64 bits do not undo.
    pub stays: Value,
    /// A wrap reaches an operator that TileLang simplifies as if there were none, so the result may be anything.
    pub misleads: Value,
}

impl Wraps {
    pub fn any(p: &mut Program, all: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let either = |a: Self, b: Self| Self { stays: p.or(a.stays, b.stays), misleads: p.or(a.misleads, b.misleads) };
        all.into_iter().flatten().reduce(either)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Binary(Binary),
    Compare(Compare),
    And,
    Or,
    Not,
    Complement,
    Cast,
    Select,
    Ramp,
    Identity,
    /// The brackets of unsigned arithmetic: true for the outer one, and false for those of its operands.
    Wrapping(bool),
}

/// A node's value before its own wrap, after it, and with no wrap at all.
pub type Results = [Value; 3];

impl Operator {
    pub fn of(node: &Expr) -> Option<Self> {
        Some(match &node.kind {
            &ExprKind::Binary(op) => Self::Binary(op),
            &ExprKind::Compare(op) => Self::Compare(op),
            ExprKind::And => Self::And,
            ExprKind::Or => Self::Or,
            ExprKind::Not => Self::Not,
            ExprKind::Complement => Self::Complement,
            ExprKind::Cast => Self::Cast,
            ExprKind::Select => Self::Select,
            ExprKind::Ramp => Self::Ramp,
            ExprKind::Broadcast => Self::Identity,
            ExprKind::Call(callee) => match &*callee.name {
                "tirx.likely" | brackets::HIDDEN => Self::Identity,
                brackets::SIGNED => Self::Wrapping(true),
                brackets::UNSIGNED => Self::Wrapping(false),
                _ => return None,
            },
            _ => return None,
        })
    }

    /// Whether the low bits of the result depend only on the low bits of this operand, so that a wrap in it changes none.
    fn keeps_low_bits(self, operand: usize) -> bool {
        match self {
            Self::Binary(Binary::Shl) => operand == 0,
            Self::Binary(op) => op.is_ring() || matches!(op, Binary::BitAnd | Binary::BitOr | Binary::BitXor),
            Self::Select => operand > 0,
            _ => matches!(self, Self::Ramp | Self::Identity | Self::Wrapping(_) | Self::Complement),
        }
    }

    /// Whether an overflow in an operand of `node` does no harm: only its low bits are used, or it is unsigned in C.
    /// `tolerates` says the same of `node` itself.
    pub fn tolerates_overflow(self, node: &Expr, operand: usize, tolerates: bool) -> bool {
        let second = node.operands.get(1).and_then(|second| u32::try_from(second.as_int()?).ok());
        match (self, second) {
            (Self::Wrapping(is_outer), _) => is_outer,
            (Self::Binary(Binary::BitAnd), Some(_)) => true,
            (Self::Binary(Binary::Rem), Some(size)) if size.is_power_of_two() => true,
            _ => tolerates && self.keeps_low_bits(operand),
        }
    }

    fn apply(self, p: &mut Program, width: Width, lanes: u32, [a, b, c]: [Value; 3]) -> Value {
        match self {
            Self::Binary(Binary::BitAnd) | Self::And if width.bits == 1 => p.and(a, b),
            Self::Binary(Binary::BitOr) | Self::Or if width.bits == 1 => p.or(a, b),
            Self::Binary(op) => spelled_wrap(p, op, a, b).unwrap_or_else(|| p.binary(op, a, b)),
            Self::Compare(op) => p.compare(op, a, b),
            Self::Not | Self::Complement if width.bits == 1 => p.not(a),
            Self::Complement => {
                let ones = p.int(-1);
                p.binary(Binary::Sub, ones, a)
            }
            Self::Select => p.select(a, b, c),
            Self::Cast if width.bits == 1 => p.as_truth(a),
            Self::Ramp => {
                let lane = p.lanes(&[lanes])[0];
                p.advance(a, lane, b)
            }
            _ => a,
        }
    }

    /// `None` if the result depends on the code that is generated.
    pub fn evaluate(self, p: &mut Program, width: Width, lanes: u32, operands: &[Integer]) -> Option<Results> {
        let operands3 = [0, 1, 2].map(|at| operands[at.min(operands.len() - 1)]);
        let unwrapped = self.apply(p, width, lanes, operands3.map(|operand| operand.wrapped));
        let wrapped = wrap(p, width, unwrapped);
        // C works on a narrow type as on `int`, and wraps only where the result happens to be stored or cast to bytes.
        if wrapped != unwrapped
            && (2..32).contains(&width.bits)
            && !(self == Self::Cast && width.bits.is_multiple_of(8))
        {
            return None;
        }
        let has_one_reading = operands.iter().all(|operand| operand.wrapped == operand.exact);
        let exact = match self {
            // Going to 64 bits leaves what is in a cast as it is, and only signed integers are widened.
            Self::Cast => wrapped,
            _ if !width.is_signed && (width.bits > 1 || has_one_reading) => wrapped,
            _ if has_one_reading => unwrapped,
            _ => {
                let exact = self.apply(p, width, lanes, operands3.map(|operand| operand.exact));
                if width.bits == 1 { wrap(p, width, exact) } else { exact }
            }
        };
        Some([unwrapped, wrapped, exact])
    }

    /// Why C may leave a node undefined, and the condition under which it does not. Unless `is_strict`, an overflow in
    /// 32 bits is no hazard, as both of its values are followed.
    pub fn hazard(
        self,
        p: &mut Program,
        width: Width,
        is_strict: bool,
        operands: &[Integer],
        results: &mut Results,
    ) -> Option<(Hazard, Value)> {
        let [unwrapped, wrapped, _] = *results;
        if let (Self::Binary(binary), &[a, b]) = (self, operands) {
            let op = if width.is_signed { Arithmetic::Signed(binary) } else { Arithmetic::Unsigned(binary) };
            let bits = width.bits.max(32);
            let is_fit =
                p.as_constant(b.wrapped).is_some_and(|it| (1..bits.into()).contains(&it)) && b.has_one_reading();
            if op.partiality().is_some() && !is_fit {
                let defined =
                    [[a.wrapped, b.wrapped], [a.exact, b.exact]].map(|reading| p.is_defined(op, bits, reading));
                let both = p.all(defined);
                if p.as_constant(both) != Some(1) {
                    let may_be_negative = [b.wrapped, b.exact].iter().any(|&reading| p.range(reading).lo < 0);
                    return Some((Hazard::Operand { may_be_negative }, both));
                }
            }
        }
        let fits = match self {
            Self::Binary(op) if width.bits == 64 && op.is_ring() => {
                let overflows = p.overflows(op, operands[0].wrapped, operands[1].wrapped);
                p.not(overflows)
            }
            Self::Binary(_) | Self::Ramp
                if width.bits == 32 && width.is_signed && is_strict && wrapped != unwrapped =>
            {
                *results = [wrapped; 3];
                p.compare(Compare::Eq, wrapped, unwrapped)
            }
            _ => return None,
        };
        (p.as_constant(fits) != Some(1)).then_some((Hazard::Overflow, fits))
    }

    /// What TileLang's simplifiers may get wrong about a node.
    pub fn wraps(self, p: &mut Program, width: Width, operands: &[Integer], results: Results) -> Option<Wraps> {
        let [unwrapped, wrapped, _] = results;
        let (mut stays, mut misleads) = (SmallVec::<[Value; 4]>::new(), SmallVec::<[Value; 4]>::new());
        let is_simplified = matches!(self, Self::Compare(_) | Self::Binary(_))
            && !matches!(self, Self::Binary(Binary::Shl | Binary::Shr))
            && !self.keeps_low_bits(0);
        let mut may_differ = false;
        for (at, &Integer { wrapped, exact, wraps }) in operands.iter().enumerate() {
            let differs =
                (wrapped != exact && !self.keeps_low_bits(at)).then(|| p.compare(Compare::Ne, wrapped, exact));
            let has_wrapped = wraps.map(|wraps| wraps.stays);
            may_differ |= wraps.is_some() || differs.is_some();
            stays.extend(has_wrapped.into_iter().chain(differs.filter(|_| self == Self::Cast)));
            misleads.extend(wraps.map(|wraps| wraps.misleads));
            misleads.extend(has_wrapped.into_iter().chain(differs).filter(|_| is_simplified));
        }
        // Misled by a wrap, TileLang may take a 64-bit value to fit in 32, and work it out in those.
        if width.bits == 64
            && !p.range(wrapped).is_within(Interval::of_width(32))
            && let Some(has_wrapped) = stays.iter().copied().reduce(|a, b| p.or(a, b))
        {
            let narrowed = p.wrap(32, wrapped);
            let is_cut = p.compare(Compare::Ne, wrapped, narrowed);
            misleads.push(p.and(has_wrapped, is_cut));
        }
        if wrapped != unwrapped && width.bits > 1 && (!width.is_signed || self == Self::Cast) {
            let happens = p.compare(Compare::Ne, wrapped, unwrapped);
            stays.push(happens);
            // TileLang drops a cast to `int32` if it goes to 64 bits.
            misleads.extend((width.is_signed && width.bits == 32).then_some(happens));
        }
        (may_differ || !stays.is_empty()).then(|| {
            let never = p.int(0);
            let [stays, misleads] =
                [stays, misleads].map(|cases| cases.into_iter().reduce(|a, b| p.or(a, b)).unwrap_or(never));
            Wraps { stays, misleads }
        })
    }
}

fn wrap(p: &mut Program, width: Width, value: Value) -> Value {
    if p.range(value).is_within(width.range()) {
        return value;
    }
    let low = p.wrap(width.bits, value);
    if width.is_signed || width.bits == 1 { low } else { p.extend(width.bits, false, low) }
}

/// Reads `(y & 0xffffffff) - 2^31`, as a rewrite spells it, as the wrap that it is. Loop invariants then carry over.
fn spelled_wrap(p: &mut Program, op: Binary, a: Value, b: Value) -> Option<Value> {
    let least = i64::from(i32::MIN);
    matches!((op, p.as_constant(b)?), (Binary::Add, -0x8000_0000) | (Binary::Sub, 0x8000_0000)).then_some(())?;
    let Node::Apply(Op::Binary(Binary::BitAnd), operands) = p.node(a).clone() else { return None };
    (p.as_constant(operands[1]) == Some(u32::MAX.into())).then(|| {
        let unwrapped = p.binary_int(Binary::Add, operands[0], least);
        p.wrap(32, unwrapped)
    })
}
