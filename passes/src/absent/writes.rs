//! Puts each write under the tests that its index is present.
//!
//! Each expression of a kernel has one use, so it is edited in place, and keeps its handle and its term.

use rustc_hash::FxHashMap;
use tileguard_ir::*;

use super::state::{Prelude, Tests, WriteGuards};
use crate::access::Rule;
use crate::analysis::Analysis;
use crate::prover::{Budget, Context};

impl<'k, 'f> WriteGuards<'k, 'f> {
    /// `None` if every index is proved to be present.
    pub fn add(
        analysis: Analysis<'k>,
        flow: &'f IndexFlow,
        is_tested: fn(Rule) -> bool,
        evaluates_all: bool,
    ) -> Option<Builder> {
        let (kernel, writes) = (analysis.kernel, flow.writes().iter().copied().collect());
        let mut this =
            Self { analysis, flow, is_tested, bound: FxHashMap::default(), writes, evaluates_all, has_guard: false };
        this.analysis.builder.body = this.block(kernel.body());
        this.has_guard.then_some(this.analysis.builder)
    }

    fn block(&mut self, block: &Block) -> Block {
        let outer = std::mem::take(&mut self.analysis.builder.body);
        deep(|| block.iter().for_each(|stmt| self.stmt(stmt)));
        std::mem::replace(&mut self.analysis.builder.body, outer)
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let kernel = self.analysis.kernel;
        let (mut operands, mut destination) = (kernel.stmt_operands(stmt), stmt.destination());
        if let StmtKind::Eval(call) = stmt.kind
            && let Expr::Access(Access::Atomic(_), place, _) = kernel[call]
        {
            (operands, destination) = (kernel.operands(call), Some(place));
        }
        self.analysis.builder.span = stmt.span;
        let (mut prelude, mut guard) = (Prelude::before(kernel, &operands), None);
        match (&stmt.kind, destination.filter(|place| self.writes.contains(place))) {
            (_, Some(place)) => {
                let (tests, others) = (self.index(place, &mut prelude), &operands[kernel[place].operands().count()..]);
                others.iter().for_each(|&operand| self.visit(operand));
                let can_skip = !matches!(stmt.kind, StmtKind::Tile(_) | StmtKind::Wgmma(_))
                    && !self.evaluates_all
                    && !others.iter().any(|&operand| kernel.has_effects(operand));
                if can_skip { guard = self.guard(place, tests) } else { self.redirect(place, tests) }
            }
            (&StmtKind::Let(_, value), _) => self.bind(value, &mut prelude),
            (&StmtKind::Declare(buffer), _) if !matches!(kernel[buffer].storage, Storage::Own(_)) => {
                for operand in operands {
                    self.bind(operand, &mut prelude);
                    self.make_lasting(operand, &mut prelude);
                }
            }
            _ => operands.into_iter().for_each(|operand| self.visit(operand)),
        }
        // The subscripts of a tile operation see what any thread wrote before it.
        if matches!(stmt.kind, StmtKind::Tile(_)) && !prelude.lets.is_empty() {
            self.analysis.builder.push(StmtKind::Barrier);
        }
        prelude.lets.into_iter().for_each(|(symbol, value)| self.analysis.builder.push(StmtKind::Let(symbol, value)));
        let kind = match (&stmt.kind, guard) {
            (_, Some(guard)) => StmtKind::If(guard, vec![stmt.clone()], Block::new()),
            (StmtKind::If(test, then, otherwise), _) => StmtKind::If(*test, self.block(then), self.block(otherwise)),
            (StmtKind::While(test, body), _) => StmtKind::While(*test, self.block(body)),
            (StmtKind::For(counter, body), _) => StmtKind::For(*counter, self.block(body)),
            (other, _) => other.clone(),
        };
        self.analysis.builder.body.push(Stmt { kind, span: stmt.span });
    }

    /// Guards the atomics in an expression whose own value is no index.
    pub fn visit(&mut self, expr: ExprId) {
        let kernel = self.analysis.kernel;
        let (head, rest): (Exprs, Exprs) = match kernel[expr] {
            Expr::Let { value, body, .. } if self.flow.carries(value) => ([value][..].into(), [body][..].into()),
            Expr::Access(_, place, ref values) if self.writes.contains(&place) => {
                (kernel[place].operands().collect(), values.clone())
            }
            _ => return deep(|| kernel.operands(expr).into_iter().for_each(|operand| self.visit(operand))),
        };
        let mut prelude = Prelude::before(kernel, &head);
        if let Expr::Access(_, place, _) = kernel[expr] {
            let tests = self.index(place, &mut prelude);
            self.redirect(place, tests);
        } else {
            self.bind(head[0], &mut prelude);
        }
        deep(|| rest.into_iter().for_each(|operand| self.visit(operand)));
        let b = &mut self.analysis.builder;
        let node = prelude.lets.into_iter().rfold(b[expr].clone(), |inner, (symbol, value)| Expr::Let {
            symbol,
            value,
            body: b.exprs.push(inner, kernel.exprs.span(expr)),
        });
        b.exprs[expr] = node;
    }

    /// Those of `tests` that do not follow from the facts and from the tests before them.
    pub fn unproved(&mut self, mut context: Context, mut tests: Tests) -> Tests {
        tests.retain(|&mut test| {
            let goal = self.analysis.term(test);
            let is_proved = self.analysis.prover.proves(context, goal, Budget::FULL);
            context = self.analysis.prover.assume(context, goal);
            !is_proved
        });
        tests
    }

    /// What has to hold for the write at `place` to happen, unless that is proved.
    fn guard(&mut self, place: PlaceId, tests: Tests) -> Option<ExprId> {
        let tests = self.unproved(self.analysis.context_of(place), tests);
        self.has_guard |= !tests.is_empty();
        self.analysis.builder.all(tests)
    }

    /// Moves a write to before the start of its buffer unless `tests` hold. All else that it does still happens.
    pub fn redirect(&mut self, place: PlaceId, tests: Tests) {
        let Some(guard) = self.writes.contains(&place).then(|| self.guard(place, tests)).flatten() else { return };
        let b = &mut self.analysis.builder;
        let Subscript { start, len } = b[place].subscripts[0];
        let outside = b.int(-i64::from(len.unwrap_or(1)));
        b.places[place].subscripts[0].start = b.apply(Op::Select, &[guard, start, outside]);
    }
}
