//! Moves what all lanes of a vectorized loop share in front of it, where the test of the whole vector can use it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::tir::lanes::LoopLane;
use crate::tir::tree::{Callee, Expr, ExprKind, Stmt, StmtKind};

pub fn lifted(node: &Stmt, loops: &FxHashSet<Stmt>) -> Stmt {
    let inner = node.map_children(|child| lifted(child, loops));
    match (&node.kind, node.exprs.get(1).and_then(Expr::as_int)) {
        (StmtKind::For { var, .. }, Some(count)) if loops.contains(node) => {
            lift(&inner, &[(var.clone(), count as u32)], &inner.children[0])
        }
        _ => inner,
    }
}

/// What the statements of the loop so far have bound and written.
#[derive(Default)]
struct Lanewise {
    locals: FxHashSet<Expr>,
    /// The locals that are plain arithmetic.
    values: FxHashMap<Expr, Expr>,
    /// The data that is stored to, or might be through a call.
    written: FxHashSet<Expr>,
}

impl Lanewise {
    /// The same in front of the loop, if all lanes have it there.
    fn shared(&self, expr: &Expr, lane: &[LoopLane]) -> Option<Expr> {
        let is_own = |node: &Expr| {
            self.locals.contains(node) || node.as_load().is_some_and(|(buffer, ..)| self.written.contains(&buffer.data))
        };
        expr.substitute(&self.values).steady(lane).filter(|steady| !steady.any(&mut &is_own) && !steady.has_effects())
    }

    fn keep(&mut self, statement: &Stmt) {
        if let StmtKind::Bind(var) = &statement.kind {
            self.locals.insert(var.clone());
            if !statement.exprs[0].any(&mut |node| matches!(node.kind, ExprKind::Load { .. } | ExprKind::Call(_))) {
                self.values.insert(var.clone(), statement.exprs[0].substitute(&self.values));
            }
        }
        let (mut named, mut has_unknown_call) = (Vec::new(), false);
        statement.visit(&mut |inner| {
            let element = inner.exprs.first().filter(|_| matches!(inner.kind, StmtKind::Store));
            self.written.extend(element.and_then(Expr::as_load).map(|(buffer, ..)| buffer.data.clone()));
            for expr in &inner.exprs {
                expr.visit(|node| match &node.kind {
                    ExprKind::Call(Callee { name, has_effect: true }) => has_unknown_call |= !name.contains("cp_async"),
                    ExprKind::Load { buffer, .. } => named.push(buffer.data.clone()),
                    ExprKind::Var(_) => named.push(node.clone()),
                    _ => {}
                });
            }
        });
        self.written.extend(named.into_iter().filter(|_| has_unknown_call));
    }
}

/// `body`, as that of the loop `head`.
fn lift(head: &Stmt, lane: &[LoopLane], body: &Stmt) -> Stmt {
    let statements = if matches!(body.kind, StmtKind::Sequence) { &body.children } else { std::slice::from_ref(body) };
    let (mut state, mut before, mut kept) = (Lanewise::default(), Vec::new(), Vec::new());
    for statement in statements {
        if matches!(statement.kind, StmtKind::Bind(_))
            && let Some(value) = state.shared(&statement.exprs[0], lane)
        {
            before.push(statement.with_parts([value].into_iter().collect(), Vec::new()));
        } else {
            state.keep(statement);
            kept.push(statement.clone());
        }
    }
    // Each lane tests a branch before any lane takes it.
    state.written.clear();
    let is_name = |statement: &Stmt| matches!(&statement.kind, StmtKind::Bind(var) if state.values.contains_key(var));
    let rest = if let Some((last, names)) = kept.split_last()
        && matches!(last.kind, StmtKind::If)
        && names.iter().all(is_name)
        && let Some(condition) = state.shared(&last.exprs[0], lane)
    {
        let arm = |arm: &Stmt| lift(head, lane, &Stmt::sequence(names.iter().chain([arm]).cloned()));
        last.with_parts([condition].into_iter().collect(), last.children.iter().map(arm).collect())
    } else {
        head.map_children(|_| if before.is_empty() { body.clone() } else { Stmt::sequence(kept.clone()) })
    };
    Stmt::sequence(before.into_iter().chain([rest]))
}
