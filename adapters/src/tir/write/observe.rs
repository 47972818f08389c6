//! What a guard does for an element that it finds outside, if that is to trap or to count it.

use crate::host::Outside;
use crate::tir::build::brackets::OBSERVE;
use crate::tir::dtype::DType;
use crate::tir::function::Function;
use crate::tir::read::Side;
use crate::tir::tree::{Buffer, Callee, Expr, ExprKind};
use crate::{Counter, Place};

pub struct Observer {
    /// Ends the name of each call, since C and CUDA spell them differently.
    language: &'static str,
    counts: Option<Buffer>,
    pub counters: Vec<Counter>,
}

impl Observer {
    pub fn new(function: &Function) -> Self {
        let language = if function.capability.is_some() { "cuda" } else { "c" };
        Self { language, counts: function.counts.clone(), counters: Vec::new() }
    }

    pub fn counts(&self) -> bool {
        self.counts.is_some()
    }

    /// A call that has to be evaluated, if there is anything to do.
    pub fn observation(&mut self, outside: Outside, side: &Side, place: &Place) -> Option<Expr> {
        let (name, arguments) = match outside {
            _ if side.is_speculative => return None,
            Outside::Ignore => return None,
            Outside::Trap => ("trap", vec![Expr::constant(DType::I32, 0)]),
            Outside::Count => {
                let counter =
                    Counter { buffer: side.buffer.name.to_string(), access: side.verb.into(), place: place.clone() };
                let number = self.counters.iter().position(|known| *known == counter).unwrap_or_else(|| {
                    self.counters.push(counter);
                    self.counters.len() - 1
                });
                let count = Expr::load(self.counts.as_ref()?, [Expr::constant(DType::I32, number as i64)], None);
                let pointer = Expr::call(DType::HANDLE, "tirx.address_of", [count]);
                ("count", vec![pointer.in_brackets("tileguard.counter"), Expr::constant(DType::I32, 1)])
            }
        };
        let callee = Callee { name: format!("{OBSERVE}{name}_{}", self.language).into(), has_effect: true };
        Some(Expr::of(DType::I32, ExprKind::Call(callee), arguments))
    }
}
