//! Keeps a misaligned `copy.async` in a loop asynchronous.
//!
//! Its loads go to registers and stay in flight. They are shifted and stored at the last moment: when the copy runs
//! again, when a `cp.wait` would have waited for it, or when the loop ends.

use tileguard_ir::*;

use super::copier::{Copier, WORD_BITS, Way};
use super::parts::{Region, when};

/// The copies of the loop that is being lowered.
#[derive(Default)]
pub(super) struct Pipeline {
    /// The buffers that the loop declares, which are not in scope around it.
    pub inner: Vec<BufferId>,
    /// What has to be declared before the loop.
    pub declarations: Block,
    pub copies: Vec<Deferred>,
    pub vectors: u32,
}

#[derive(Clone)]
pub(super) struct Deferred {
    held: BufferId,
    is_pending: SymbolId,
    /// How many groups have been committed since the copy.
    age: SymbolId,
    shift: SymbolId,
    /// The `var` that keeps each subscript of the destination, with its position.
    subscripts: Vec<(usize, SymbolId)>,
    /// Stores what is held.
    finish: Block,
}

impl Deferred {
    /// Starts the loads. Nothing may be pending.
    pub fn issue(&self, b: &mut Builder, copier: &Copier) {
        let (zero, yes) = (b.int(0), b.expr(Expr::Bool(true)));
        copier.load_batch(b, self.held, zero);
        let shift = copier.common_shift(b).unwrap_or(zero);
        let subscripts = self.subscripts.iter().map(|&(axis, var)| (var, copier.to.place.subscripts[axis].start));
        for (var, value) in subscripts.chain([(self.shift, shift), (self.age, zero), (self.is_pending, yes)]) {
            b.push(StmtKind::Assign(var, value));
        }
    }

    pub fn finish_if(&self, b: &mut Builder, test: Option<ExprId>) {
        let is_pending = b.expr(Expr::Name(self.is_pending));
        let test = b.all([is_pending].into_iter().chain(test));
        when(b, test, |b| b.body.extend(self.finish.iter().cloned()));
    }
}

pub(super) fn declare(b: &mut Builder, to: &Region, from: &Region, way: Way, held: BufferId) -> Deferred {
    let (zero, no) = (b.int(0), b.expr(Expr::Bool(false)));
    let var = |b: &mut Builder, name: &str, first| {
        let symbol = b.symbol(name, true, None);
        b.push(StmtKind::Let(symbol, first));
        symbol
    };
    let (is_pending, age, shift) = (var(b, "is_pending", no), var(b, "age", zero), var(b, "held_shift", zero));
    let (mut kept, mut subscripts) = (Region { place: to.place.clone(), span: to.span }, Vec::new());
    for (axis, subscript) in kept.place.subscripts.iter_mut().enumerate() {
        if !matches!(b[subscript.start], Expr::Int(_)) {
            let symbol = var(b, "held_at", zero);
            subscript.start = b.expr(Expr::Name(symbol));
            subscripts.push((axis, symbol));
        }
    }
    let finish = b.nested(|b| {
        let (any, word) = (b.expr(Expr::Name(shift)), WORD_BITS / b[held].element.bits());
        let shift = b.binary_int(Binary::Rem, any, word.into());
        Copier::new(b, &kept, from, way).store_batch(b, held, zero, Some(shift));
        b.push(StmtKind::Assign(is_pending, no));
    });
    Deferred { held, is_pending, age, shift, subscripts, finish }
}

/// Adds the statements of `block`, with each commit counted and with what each wait has to finish.
pub(super) fn follow_groups(b: &mut Builder, block: Block, copies: &[Deferred]) {
    for mut stmt in block {
        match &mut stmt.kind {
            StmtKind::Commit => {
                for copy in copies {
                    let age = b.expr(Expr::Name(copy.age));
                    let older = b.offset(age, 1);
                    b.push(StmtKind::Assign(copy.age, older));
                }
            }
            StmtKind::Wait(pending) => {
                for copy in copies {
                    let age = b.expr(Expr::Name(copy.age));
                    let is_due = b.compare_int(Compare::Gt, age, (*pending).into());
                    copy.finish_if(b, Some(is_due));
                }
            }
            StmtKind::If(_, first, second) => {
                [first, second]
                    .into_iter()
                    .for_each(|arm| *arm = b.nested(|b| deep(|| follow_groups(b, std::mem::take(arm), copies))));
            }
            StmtKind::While(_, body) | StmtKind::For(_, body) => {
                *body = b.nested(|b| deep(|| follow_groups(b, std::mem::take(body), copies)))
            }
            _ => {}
        }
        b.body.push(stmt);
    }
}
