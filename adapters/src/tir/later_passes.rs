//! Finds the functions in which a later pass of TileLang would do harm that the second proof cannot mend.

use rustc_hash::FxHashSet;

use super::function::Function;
use super::tree::{Expr, Stmt, StmtKind};
use crate::ir::deep;

impl Function {
    /// `HoistIfThenElse` lifts a branch with one arm over each loop that does not change its condition, and skips the
    /// whole loop where that fails. It stops at a sequence of statements, but not at the other arm of a branch around it,
    /// nor at an effect in a binding or a condition. No proof of the result can see a store that is gone.
    pub fn hoisting_loses_code(&self) -> bool {
        loses_code(&self.body, &[], 0)
    }

    /// `LoopUnswitching` lifts a condition with its loads, also out of the branch or the loop that keeps them inside. The
    /// second proof guards such a load again, but for that the kernel has to know the size of its buffer.
    pub fn unswitching_lifts_an_unsized_load(&self) -> bool {
        let buffers = self.parameters.iter().map(|parameter| &parameter.buffer);
        let sized = buffers.filter(|buffer| buffer.layout().all(|amount| amount.as_int().is_some()));
        let (sized, mut loaded, mut is_found) =
            (FxHashSet::from_iter(sized.map(|buffer| &buffer.data)), FxHashSet::default(), false);
        self.body.visit(&mut |statement| {
            let is_unsized = |node: &Expr| {
                loaded.contains(node)
                    || node.as_load().is_some_and(|(buffer, ..)| buffer.is_global() && !sized.contains(&buffer.data))
            };
            match &statement.kind {
                StmtKind::If => is_found |= statement.exprs[0].any(&mut &is_unsized),
                StmtKind::Bind(var) if statement.exprs[0].any(&mut &is_unsized) => _ = loaded.insert(var.clone()),
                _ => {}
            }
        });
        is_found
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
