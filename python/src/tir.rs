//! Translates the integer expressions of TileLang's TIR, which are most of its nodes.
//!
//! TIR's integers wrap, but TileLang may later work an index out in 64 bits. So each has two values here: the wrapped
//! one, and the one with no wrap outside its casts and loads.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};
use rustc_hash::FxHashMap;
use tileguard::host::{self, Arithmetic, Interval, Value};
use tileguard::ir::{Binary, Compare, Op, deep};

use crate::program::Program;

type Node<'py> = Bound<'py, PyAny>;

/// The wrapped and the exact value of an integer, its [`Wraps`], and the part of the expression that has accesses or
/// opaque values, if any.
pub type Term = (Option<u32>, Option<u32>, Wraps, Option<Py<PyAny>>);

/// `None` if working in 64 bits changes a value by a multiple of its type's size at most, and leaves no wrap in it.
/// Otherwise two truth values: that a wrap happens which 64 bits do not undo, and that a wrap reaches an operator which
/// TileLang simplifies as if there were none, so that the result may be anything.
type Wraps = Option<(u32, u32)>;

#[derive(Clone, Copy)]
struct Width {
    bits: u32,
    is_signed: bool,
}

/// What becomes of a signed overflow, which C leaves undefined.
#[derive(Clone, Copy)]
pub struct Overflow {
    /// In 32 bits it is undefined too, outside an index. In one, both values are followed.
    pub is_strict: bool,
    /// It does no harm: only low bits are used, or a rewrite has made the arithmetic unsigned.
    pub wraps: bool,
}

pub struct Read {
    pub term: Term,
    /// Not looked up for a literal, since its sibling mostly has it.
    width: Option<Width>,
}

#[derive(Clone, Copy)]
enum Kind {
    Literal,
    Constant,
    Var,
    Binary(Binary),
    Compare(Compare),
    And,
    Or,
    Not,
    Complement,
    Cast,
    Select,
    Ramp,
    Broadcast,
    /// The brackets of unsigned arithmetic: true for the outer one, and false for those of its operands.
    Wrapping(bool),
    Call,
    Other,
}

/// Keyed by the address of a node. It holds the node, so that the address stays its own.
type ByNode<T> = FxHashMap<usize, (Py<PyAny>, T)>;

#[derive(Default)]
pub struct Memory {
    kinds: FxHashMap<usize, Kind>,
    vars: ByNode<(Option<u32>, Option<Width>)>,
    /// Of the pure expressions since the last change of scope or of a variable.
    terms: ByNode<(Option<[u32; 2]>, Wraps, Option<Width>)>,
    /// How many operations that may be undefined have been met. They count where they stand, so no term with one is kept.
    partials: usize,
}

fn address(node: &Node) -> PyResult<usize> {
    node.call_method0(intern!(node.py(), "__chandle__"))?.extract()
}

/// `None` for a type that is no integer, and for `uint64`, which an `i64` cannot stand for.
fn width_of(node: &Node) -> PyResult<Option<Width>> {
    let name = node.getattr(intern!(node.py(), "dtype"))?.str()?;
    let name = name.to_str()?.split('x').next().unwrap_or_default();
    let (bits, is_signed) = match (name.strip_prefix("int"), name.strip_prefix("uint")) {
        (Some(bits), _) => (bits, true),
        (_, Some(bits)) => (bits, false),
        _ => (if name == "bool" { "1" } else { "" }, false),
    };
    Ok(bits.parse().ok().filter(|&bits| bits < 64 || is_signed && bits == 64).map(|bits| Width { bits, is_signed }))
}

impl Memory {
    pub fn bind(&mut self, var: &Node, value: Option<u32>) -> PyResult<()> {
        if self.vars.insert(address(var)?, (var.clone().unbind(), (value, width_of(var)?))).is_some() {
            self.forget_terms();
        }
        Ok(())
    }

    pub fn forget_terms(&mut self) {
        self.terms.clear();
    }

    fn kind(&mut self, node: &Node) -> PyResult<Kind> {
        if let Some(&known) = self.kinds.get(&(node.get_type_ptr() as usize)) {
            return Ok(known);
        }
        let kind = match node.get_type().name()?.to_str()? {
            "IntImm" => Kind::Literal,
            "FloatImm" | "StringImm" => Kind::Constant,
            "Var" | "SizeVar" => Kind::Var,
            "Add" => Kind::Binary(Binary::Add),
            "Sub" => Kind::Binary(Binary::Sub),
            "Mul" => Kind::Binary(Binary::Mul),
            "FloorDiv" => Kind::Binary(Binary::Div),
            "FloorMod" => Kind::Binary(Binary::Rem),
            "Div" => Kind::Binary(Binary::TruncDiv),
            "Mod" => Kind::Binary(Binary::TruncRem),
            "Min" => Kind::Binary(Binary::Min),
            "Max" => Kind::Binary(Binary::Max),
            "EQ" => Kind::Compare(Compare::Eq),
            "NE" => Kind::Compare(Compare::Ne),
            "LT" => Kind::Compare(Compare::Lt),
            "LE" => Kind::Compare(Compare::Le),
            "GT" => Kind::Compare(Compare::Gt),
            "GE" => Kind::Compare(Compare::Ge),
            "And" => Kind::And,
            "Or" => Kind::Or,
            "Not" => Kind::Not,
            "Cast" => Kind::Cast,
            "Select" => Kind::Select,
            "Ramp" => Kind::Ramp,
            "Broadcast" => Kind::Broadcast,
            "Call" => Kind::Call,
            _ => Kind::Other,
        };
        Ok(*self.kinds.entry(node.get_type_ptr() as usize).or_insert(kind))
    }
}

fn plain(value: Option<u32>, width: Option<Width>) -> Read {
    Read { term: (value, value, None, None), width }
}

pub fn read(program: &Program, node: &Node, reader: &Node, overflow: Overflow) -> PyResult<Read> {
    let (py, kind) = (node.py(), program.tir.borrow_mut().kind(node)?);
    match kind {
        Kind::Literal => {
            let value = node.getattr(intern!(py, "value"))?.extract()?;
            return Ok(plain(Some(program.p().int(value).0), None));
        }
        Kind::Constant => return Ok(plain(None, None)),
        Kind::Var => return var(program, node),
        _ => {}
    }
    let key = address(node)?;
    if let Some(&(_, (values, wraps, width))) = program.tir.borrow().terms.get(&key)
        && !(overflow.is_strict && (wraps.is_some() || values.is_some_and(|[wrapped, exact]| wrapped != exact)))
    {
        return Ok(Read { term: (values.map(|it| it[0]), values.map(|it| it[1]), wraps, None), width });
    }
    let partials = program.tir.borrow().partials;
    let found = deep(|| compound(program, node, kind, reader, overflow))?;
    if let (wrapped, exact, wraps, None) = found.term
        && partials == program.tir.borrow().partials
    {
        let values = wrapped.zip(exact).map(Into::into);
        program.tir.borrow_mut().terms.insert(key, (node.clone().unbind(), (values, wraps, found.width)));
    }
    Ok(found)
}

/// One that nothing has bound is an argument of the function.
fn var(program: &Program, node: &Node) -> PyResult<Read> {
    if let Some(&(_, (value, width))) = program.tir.borrow().vars.get(&address(node)?) {
        return Ok(plain(value, width));
    }
    let (name, width) = (node.getattr(intern!(node.py(), "name"))?.extract::<String>()?, width_of(node)?);
    let value = width.map(|width| program.p().input(&name, width.range()).0);
    program.tir.borrow_mut().bind(node, value)?;
    Ok(plain(value, width))
}

impl Width {
    fn range(self) -> Interval {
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

/// The operator and the operands of a node, if it is arithmetic.
fn operands<'py>(node: &Node<'py>, kind: Kind) -> PyResult<Option<(Kind, Vec<Node<'py>>)>> {
    let py = node.py();
    let fields: &[&Bound<PyString>] = match kind {
        Kind::Not => &[intern!(py, "a")],
        Kind::Cast | Kind::Broadcast => &[intern!(py, "value")],
        Kind::Select => &[intern!(py, "condition"), intern!(py, "true_value"), intern!(py, "false_value")],
        Kind::Ramp => &[intern!(py, "base"), intern!(py, "stride")],
        Kind::Call => {
            let name = node.getattr(intern!(py, "op"))?.getattr_opt(intern!(py, "name"))?;
            let op = match &name.map(|name| name.extract::<String>()).transpose()?.unwrap_or_default()[..] {
                "tirx.bitwise_and" => Kind::Binary(Binary::BitAnd),
                "tirx.bitwise_or" => Kind::Binary(Binary::BitOr),
                "tirx.bitwise_xor" => Kind::Binary(Binary::BitXor),
                "tirx.shift_left" => Kind::Binary(Binary::Shl),
                "tirx.shift_right" => Kind::Binary(Binary::Shr),
                "tirx.bitwise_not" => Kind::Complement,
                "tirx.likely" | "tileguard.hidden" => Kind::Broadcast,
                "tileguard.signed" => Kind::Wrapping(true),
                "tileguard.unsigned" => Kind::Wrapping(false),
                _ => return Ok(None),
            };
            return Ok(Some((op, node.getattr(intern!(py, "args"))?.try_iter()?.collect::<PyResult<_>>()?)));
        }
        Kind::Other => return Ok(None),
        _ => &[intern!(py, "a"), intern!(py, "b")],
    };
    Ok(Some((kind, fields.iter().map(|&field| node.getattr(field)).collect::<PyResult<_>>()?)))
}

fn compound(program: &Program, node: &Node, kind: Kind, reader: &Node, overflow: Overflow) -> PyResult<Read> {
    let py = node.py();
    let Some((op, operands)) = operands(node, kind)? else {
        return Ok(Read {
            term: reader.call_method1(intern!(py, "other"), (node,))?.extract()?,
            width: width_of(node)?,
        });
    };
    let takes_low_bits = takes_low_bits(op, &operands)?;
    let read_operand = |(at, operand)| {
        let wraps = match op {
            Kind::Wrapping(wraps) => wraps,
            _ => takes_low_bits || overflow.wraps && keeps_low_bits(op, at),
        };
        read(program, operand, reader, Overflow { wraps, ..overflow })
    };
    let reads: Vec<Read> = operands.iter().enumerate().map(read_operand).collect::<PyResult<_>>()?;
    let width = match (op, reads.iter().find_map(|it| it.width)) {
        (Kind::Compare(_) | Kind::And | Kind::Or | Kind::Not, _) => Some(Width { bits: 1, is_signed: false }),
        (Kind::Binary(_), Some(width)) if !matches!(kind, Kind::Call) => Some(width),
        _ => width_of(node)?,
    };
    let parts = || PyList::new(py, reads.iter().map(|it| it.term.3.as_ref()));
    let values: Option<Vec<[Value; 2]>> = reads.iter().map(|it| Some([Value(it.term.0?), Value(it.term.1?)])).collect();
    let evaluated =
        width.zip(values.as_ref()).map(|(width, values)| evaluate(program, node, op, width, values)).transpose()?;
    let (wrapped, exact, wraps) = match (width, evaluated.flatten()) {
        (Some(width), Some(mut results)) => {
            let operands = values.as_deref().unwrap_or_default();
            if let Some((hazard, is_defined)) = hazard(program, op, width, overflow, operands, &mut results) {
                program.tir.borrow_mut().partials += 1;
                let is_harmless = overflow.wraps && hazard == "overflow";
                let arguments = (node, hazard, is_defined.0, results.map(|it| it.0));
                if !is_harmless {
                    results = reader.call_method1(intern!(py, "partial"), arguments)?.extract::<[u32; 3]>()?.map(Value);
                }
            }
            let [unwrapped, wrapped, exact] = results;
            (Some(wrapped.0), Some(exact.0), wraps(program, op, width, &reads, [unwrapped, wrapped]))
        }
        (Some(_), None) => {
            let term = reader.call_method1(intern!(py, "unbounded"), (node, parts()?))?.extract()?;
            return Ok(Read { term, width });
        }
        (None, _) => (None, None, None),
    };
    let has_part = reads.iter().any(|it| it.term.3.is_some());
    let part = has_part.then(|| PyResult::Ok((node, parts()?).into_pyobject(py)?.into_any().unbind())).transpose()?;
    Ok(Read { term: (wrapped, exact, wraps, part), width })
}

/// Whether it is a remainder by a power of 2, or a mask with no sign bit.
fn takes_low_bits(op: Kind, operands: &[Node]) -> PyResult<bool> {
    let Kind::Binary(op @ (Binary::Rem | Binary::BitAnd)) = op else { return Ok(false) };
    let number = operands[1].getattr_opt(intern!(operands[1].py(), "value"))?.and_then(|it| it.extract::<u32>().ok());
    Ok(number.is_some_and(|number| op == Binary::BitAnd || number.is_power_of_two()))
}

/// Why C may leave a node undefined, and the condition under which it does not. `results` are those of [`evaluate`].
fn hazard(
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

fn wraps(program: &Program, op: Kind, width: Width, operands: &[Read], [unwrapped, wrapped]: [Value; 2]) -> Wraps {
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
fn keeps_low_bits(op: Kind, operand: usize) -> bool {
    match op {
        Kind::Binary(Binary::Shl) => operand == 0,
        Kind::Binary(op) => op.is_ring() || matches!(op, Binary::BitAnd | Binary::BitOr | Binary::BitXor),
        Kind::Select => operand > 0,
        _ => matches!(op, Kind::Ramp | Kind::Broadcast | Kind::Wrapping(_) | Kind::Complement),
    }
}

/// Each operand is its wrapped and its exact value. The result is those two, after the value before this node's wrap.
/// `None` if it depends on the code that is generated.
fn evaluate(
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
