//! Finds the functions in which TVM's `HoistIfThenElse` would lose code.
//!
//! It lifts a branch with one arm over each loop that does not change its condition, and skips the whole loop where that
//! fails. It stops at a sequence of statements, but not at the other arm of a branch around it, nor at an effect in a
//! binding or a condition. No proof of the result can see a store that is gone.

use super::function::Function;
use super::tree::{Expr, Stmt, StmtKind};
use crate::ir::deep;

impl Function {
    pub fn hoisting_loses_code(&self) -> bool {
        loses_code(&self.body, &[], 0)
    }
}

/// `loops` are the variables of those that a branch here could be lifted over. The first `shared` do other things too.
fn loses_code(node: &Stmt, loops: &[Expr], shared: usize) -> bool {
    let has_effect = |statement: &Stmt| statement.exprs.iter().any(Expr::has_effects);
    let inside = |loops: &[Expr], shared| node.children.iter().any(|child| deep(|| loses_code(child, loops, shared)));
    let is_binding = |statement: &&Stmt| matches!(statement.kind, StmtKind::Bind(_));
    let is_shared = match &node.kind {
        StmtKind::For { var, .. } => {
            return inside(
                &[loops, std::slice::from_ref(var)].concat(),
                if has_effect(node) { loops.len() } else { shared },
            );
        }
        StmtKind::Sequence if node.children.iter().filter(|child| !is_binding(child)).count() > 1 => {
            return inside(&[], 0);
        }
        StmtKind::Sequence => node.children.iter().filter(is_binding).any(has_effect),
        StmtKind::If if node.children.len() == 1 => {
            let is_pinned = |part: &Expr| part.as_load().is_some() || loops[shared - 1..].contains(part);
            if shared > 0 && !has_effect(node) && !node.exprs[0].any(&mut &is_pinned) {
                return true;
            }
            has_effect(node)
        }
        StmtKind::If | StmtKind::While => true,
        _ => false,
    };
    inside(loops, if is_shared { loops.len() } else { shared })
}
