//! Registers, labels and lines of PTX.

use std::fmt::{self, Display, Write};

use itertools::Itertools;
use tileguard_ir::Scalar;

/// A kind of register. An integer in `B32` is the sign extension of its bits. A float is its raw bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Class {
    Pred,
    B16,
    B32,
    B64,
}

const CLASSES: [(&str, &str); 4] = [("pred", "%p"), ("b16", "%h"), ("b32", "%r"), ("b64", "%d")];

impl Class {
    /// The register that a load of `scalar` fills.
    pub fn holding(scalar: Scalar) -> Self {
        if scalar.bits() == 64 { Self::B64 } else { Self::B32 }
    }

    pub fn bits(self) -> u32 {
        8 << self as u32
    }
}

impl Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(CLASSES[*self as usize].0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    Reg(Class, u32),
    Imm(i64),
    /// The kernel's parameter at this position.
    Param(usize),
}

impl Operand {
    /// The least register that holds it as an integer.
    pub fn class(self) -> Class {
        match self {
            Self::Reg(class, _) => class,
            Self::Imm(value) if i32::try_from(value).is_ok() => Class::B32,
            _ => Class::B64,
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Reg(class, number) => write!(f, "{}{number}", CLASSES[class as usize].1),
            Self::Imm(i64::MIN) => f.write_str("0x8000000000000000"),
            Self::Imm(value) => value.fmt(f),
            Self::Param(at) => write!(f, "$param{at}"),
        }
    }
}

/// `{a, b}`, or one operand alone.
pub(super) fn tuple(operands: &[Operand]) -> String {
    if let [only] = operands { only.to_string() } else { format!("{{{}}}", operands.iter().join(", ")) }
}

#[derive(Clone, Copy)]
pub(super) struct Label(u32);

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$L{}", self.0)
    }
}

#[derive(Default)]
pub(super) struct Writer {
    code: String,
    registers: [u32; 4],
    labels: u32,
}

impl Writer {
    pub fn code(&self) -> &str {
        &self.code
    }

    pub fn declarations(&self) -> String {
        let used = CLASSES.iter().zip(self.registers).filter(|&(_, count)| count > 0);
        used.map(|((class, prefix), count)| format!("  .reg .{class} {prefix}<{count}>;\n")).join("")
    }

    pub fn register(&mut self, class: Class) -> Operand {
        self.registers[class as usize] += 1;
        Operand::Reg(class, self.registers[class as usize] - 1)
    }

    pub fn line(&mut self, instruction: impl Display) {
        _ = writeln!(self.code, "  {instruction};");
    }

    /// An instruction that runs only where `predicate` is true.
    pub fn line_if(&mut self, predicate: Option<Operand>, instruction: impl Display) {
        match predicate {
            Some(Operand::Imm(0)) => {}
            Some(predicate @ Operand::Reg(..)) => self.line(format_args!("@{predicate} {instruction}")),
            _ => self.line(instruction),
        }
    }

    /// An instruction whose result goes to a new register.
    pub fn op(&mut self, class: Class, name: impl Display, operands: &[Operand]) -> Operand {
        let shown = operands.iter().format_with(", ", |operand, f| match operand {
            Operand::Param(_) => f(&format_args!("[{operand}]")),
            _ => f(operand),
        });
        self.named(class, name, shown)
    }

    /// Like [`Self::op`], with the operands spelled out.
    pub fn named(&mut self, class: Class, name: impl Display, operands: impl Display) -> Operand {
        let result = self.register(class);
        self.line(format_args!("{name} {result}, {operands}"));
        result
    }

    pub fn copy(&mut self, to: Operand, from: Operand) {
        self.line(format_args!("mov.{} {to}, {from}", to.class()));
    }

    /// A new register with this value.
    pub fn copied(&mut self, class: Class, from: Operand) -> Operand {
        self.op(class, format_args!("mov.{class}"), &[from])
    }

    /// For the places where PTX takes no literal.
    pub fn in_register(&mut self, class: Class, operand: Operand) -> Operand {
        if let Operand::Imm(_) = operand { self.copied(class, operand) } else { operand }
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn place(&mut self, label: Label) {
        _ = writeln!(self.code, "{label}:");
    }

    pub fn jump_if(&mut self, predicate: Operand, wanted: bool, label: Label) {
        match predicate {
            Operand::Imm(value) if (value != 0) != wanted => {}
            Operand::Imm(_) => self.jump(label),
            _ => self.line(format_args!("@{}{predicate} bra {label}", if wanted { "" } else { "!" })),
        }
    }

    pub fn jump(&mut self, label: Label) {
        self.line(format_args!("bra {label}"));
    }
}
