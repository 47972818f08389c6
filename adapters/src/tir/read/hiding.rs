//! Finds the guards that TileLang's simplifier might remove though they can fail, and which are hidden from it.
//!
//! It gets the ranges of casts, of unsigned arithmetic and of C's remainder wrong. Other guards stay in sight, since it
//! brings those into one form with its own tests, which nvcc can then merge.

use rustc_hash::FxHashSet;

use super::reading::Side;
use crate::ir::Binary;
use crate::tir::dtype::DType;
use crate::tir::tree::{Expr, ExprKind};

#[derive(Default)]
pub struct Hiding {
    pub has_wrapping_condition: bool,
    /// The variables whose values or bounds it does not understand.
    doubtful: FxHashSet<Expr>,
}

impl Hiding {
    /// `origins` are the value of a variable, or its bounds.
    pub fn bind(&mut self, var: &Expr, origins: &[Expr]) {
        if !origins.iter().all(|origin| self.understands(origin)) {
            self.doubtful.insert(var.clone());
        }
    }

    pub fn is_needed(&self, side: &Side) -> bool {
        let mut parts = side.buffer.layout().chain(side.root.layout()).chain(&side.written_indices);
        self.has_wrapping_condition || !parts.all(|part| self.understands(part))
    }

    fn understands(&self, expr: &Expr) -> bool {
        use Binary::*;
        !expr.any(&mut |node| match node.kind {
            ExprKind::Var(_) => ![DType::I32, DType::I64].contains(&node.dtype) || self.doubtful.contains(node),
            ExprKind::Int(_) | ExprKind::Ramp | ExprKind::Binary(Add | Sub | Mul | Div | Rem | Min | Max) => false,
            _ => true,
        })
    }
}
