//! Translates the integer expressions of TileLang's TIR, which are most of its nodes.
//!
//! TIR's integers wrap, but TileLang may later work an index out in 64 bits. So each has two values here: the wrapped
//! one, and the one with no wrap outside its casts and loads.

mod meaning;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};
use rustc_hash::FxHashMap;
use tileguard::host::Value;
use tileguard::ir::{Binary, Compare, deep};

use crate::program::Program;
use meaning::{evaluate, hazard, keeps_low_bits, takes_low_bits, wraps};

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
