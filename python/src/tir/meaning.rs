//! What each operator of TIR computes, where it wraps, and where C leaves it undefined.

use pyo3::intern;
use pyo3::prelude::*;
use tileguard::host::{self, Arithmetic, Interval, Value};
use tileguard::ir::{Binary, Compare, Op};

use super::{Kind, Node, Overflow, Read, Width, Wraps};
use crate::program::Program;

impl Width {
    pub(super) fn range(self) -> Interval {
        if self.is_signed { Interval::of_width(self.bits) } else { Interval::new(0, (1 << self.bits) - 1) }
    }

    fn wrap(self, program: &Program, value: Value) -> Value {
        let p = &mut *program.p();
        if p.range(value).is_within(self.range()) {
            return value;
        }
        let low = p.wrap(self.bits, value);
        if self.is_signed || self.bits == 1 { low } else { p.extend(self.bits, false, low) }
    }
}

/// Whether it is a remainder by a power of 2, or a mask with no sign bit.
pub(super) fn takes_low_bits(op: Kind, operands: &[Node]) -> PyResult<bool> {
    let Kind::Binary(op @ (Binary::Rem | Binary::BitAnd)) = op else { return Ok(false) };
    let number = operands[1].getattr_opt(intern!(operands[1].py(), "value"))?.and_then(|it| it.extract::<u32>().ok());
    Ok(number.is_some_and(|number| op == Binary::BitAnd || number.is_power_of_two()))
}

/// Why C may leave a node undefined, and the condition under which it does not. `results` are those of [`evaluate`].
pub(super) fn hazard(
    program: &Program,
    op: Kind,
    width: Width,
    overflow: Overflow,
    operands: &[[Value; 2]],
    results: &mut [Value; 3],
) -> Option<(&'static str, Value)> {
    let p = &mut *program.p();
    let (always, [unwrapped, wrapped, _]) = (p.truth(true), *results);
    let unless_constant = |p: &host::Program, it: Value| Some(it).filter(|&it| p.as_constant(it) != Some(1));
    if let Kind::Binary(binary) = op {
        let op = if width.is_signed { Arithmetic::Signed(binary) } else { Arithmetic::Unsigned(binary) };
        if op.partiality().is_some() {
            // C works on a narrow type as on `int`.
            let defined =
                [0, 1].map(|side| p.is_defined(op, width.bits.max(32), [operands[0][side], operands[1][side]]));
            let both = p.and(defined[0], defined[1]);
            if let Some(condition) = unless_constant(p, both) {
                let may_negate = operands[1].iter().any(|&it| p.range(it).lo < 0);
                return Some((if may_negate { "signed operand" } else { "operand" }, condition));
            }
        }
    }
    let fits = match op {
        Kind::Binary(op) if width.bits == 64 && op.is_ring() => {
            let overflows = p.overflows(op, operands[0][0], operands[1][0]);
            p.not(overflows)
        }
        Kind::Binary(_) | Kind::Ramp
            if width.bits == 32 && width.is_signed && overflow.is_strict && wrapped != unwrapped =>
        {
            *results = [wrapped; 3];
            p.compare(Compare::Eq, wrapped, unwrapped)
        }
        _ => always,
    };
    Some(("overflow", unless_constant(p, fits)?))
}

pub(super) fn wraps(
    program: &Program,
    op: Kind,
    width: Width,
    operands: &[Read],
    [unwrapped, wrapped]: [Value; 2],
) -> Wraps {
    let p = &mut *program.p();
    let (mut stays, mut spoils) = (Vec::new(), Vec::new());
    let is_simplified = matches!(op, Kind::Compare(_) | Kind::Binary(_))
        && !matches!(op, Kind::Binary(Binary::Shl | Binary::Shr))
        && !keeps_low_bits(op, 0);
    let mut may_differ = false;
    for (at, &Read { term: (wrapped, exact, wraps, _), .. }) in operands.iter().enumerate() {
        let own = wraps.map(|(stays, spoils)| [Value(stays), Value(spoils)]);
        let differs = wrapped.zip(exact).filter(|(a, b)| a != b && !keeps_low_bits(op, at));
        let differs = differs.map(|(a, b)| p.compare(Compare::Ne, Value(a), Value(b)));
        may_differ |= own.is_some() || differs.is_some();
        stays.extend(own.map(|it| it[0]).into_iter().chain(differs.filter(|_| matches!(op, Kind::Cast))));
        spoils.extend(own.map(|it| it[1]));
        spoils.extend(own.map(|it| it[0]).into_iter().chain(differs).filter(|_| is_simplified));
    }
    // Misled by a wrap, TileLang may take a 64-bit value to fit in 32, and work it out in those.
    if width.bits == 64
        && !p.range(wrapped).is_within(Interval::of_width(32))
        && let Some(has_wrapped) = stays.iter().copied().reduce(|a, b| p.or(a, b))
    {
        let narrowed = p.wrap(32, wrapped);
        let is_cut = p.compare(Compare::Ne, wrapped, narrowed);
        spoils.push(p.and(has_wrapped, is_cut));
    }
    if wrapped != unwrapped && width.bits > 1 && (!width.is_signed || matches!(op, Kind::Cast)) {
        let happens = p.compare(Compare::Ne, wrapped, unwrapped);
        stays.push(happens);
        // TileLang drops a cast to `int32` if it goes to 64 bits.
        spoils.extend((width.is_signed && width.bits == 32).then_some(happens));
    }
    (may_differ || !stays.is_empty()).then(|| {
        let never = p.int(0);
        [stays, spoils].map(|cases| cases.into_iter().reduce(|a, b| p.or(a, b)).unwrap_or(never).0).into()
    })
}

/// Reads `(y & 0xffffffff) - 2^31`, as a rewrite spells it, as the wrap that it is. Loop invariants then carry over.
fn spelled_wrap(p: &mut host::Program, a: Value, b: Value) -> Option<Value> {
    let host::Node::Apply(Op::Binary(Binary::BitAnd), operands) = p.node(a).clone() else { return None };
    (p.as_constant(operands[1]) == Some(u32::MAX.into()) && p.as_constant(b) == Some(i32::MIN.into())).then(|| {
        let unwrapped = p.add(operands[0], b);
        p.wrap(32, unwrapped)
    })
}

/// Whether the low bits of the result depend only on the low bits of this operand, so that a wrap in it changes none.
pub(super) fn keeps_low_bits(op: Kind, operand: usize) -> bool {
    match op {
        Kind::Binary(Binary::Shl) => operand == 0,
        Kind::Binary(op) => op.is_ring() || matches!(op, Binary::BitAnd | Binary::BitOr | Binary::BitXor),
        Kind::Select => operand > 0,
        _ => matches!(op, Kind::Ramp | Kind::Broadcast | Kind::Wrapping(_) | Kind::Complement),
    }
}

/// Each operand is its wrapped and its exact value. The result is those two, after the value before this node's wrap.
/// `None` if it depends on the code that is generated.
pub(super) fn evaluate(
    program: &Program,
    node: &Node,
    op: Kind,
    width: Width,
    values: &[[Value; 2]],
) -> PyResult<Option<[Value; 3]>> {
    let count =
        matches!(op, Kind::Ramp).then(|| node.getattr("lanes")?.getattr("value")?.extract::<u32>()).transpose()?;
    let on = |side: usize| {
        let (p, [a, b, c]) = (&mut *program.p(), [0, 1, 2].map(|at| values[at.min(values.len() - 1)][side]));
        match op {
            Kind::Binary(Binary::BitAnd) | Kind::And if width.bits == 1 => p.and(a, b),
            Kind::Binary(Binary::BitOr) | Kind::Or if width.bits == 1 => p.or(a, b),
            Kind::Binary(Binary::Add) => spelled_wrap(p, a, b).unwrap_or_else(|| p.add(a, b)),
            Kind::Binary(op) => p.binary(op, a, b),
            Kind::Compare(op) => p.compare(op, a, b),
            Kind::Not | Kind::Complement if width.bits == 1 => p.not(a),
            Kind::Complement => {
                let ones = p.int(-1);
                p.binary(Binary::Sub, ones, a)
            }
            Kind::Select => p.select(a, b, c),
            Kind::Cast if width.bits == 1 => p.as_truth(a),
            Kind::Ramp => {
                let lane = p.lanes(count.as_slice())[0];
                p.advance(a, lane, b)
            }
            _ => a,
        }
    };
    let unwrapped = on(0);
    let wrapped = width.wrap(program, unwrapped);
    // C works on a narrow type as on `int`, and wraps only where the result happens to be stored or cast to whole bytes.
    if wrapped != unwrapped
        && (2..32).contains(&width.bits)
        && !(matches!(op, Kind::Cast) && width.bits.is_multiple_of(8))
    {
        return Ok(None);
    }
    let exact = match op {
        // Going to 64 bits leaves what is in a cast as it is.
        Kind::Cast => wrapped,
        _ if width.bits == 1 => width.wrap(program, on(1)),
        // Only signed integers are widened.
        _ if !width.is_signed => wrapped,
        _ if values.iter().all(|[wrapped, exact]| wrapped == exact) => unwrapped,
        _ => on(1),
    };
    Ok(Some([unwrapped, wrapped, exact]))
}
