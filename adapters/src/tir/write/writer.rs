//! Writes a function again. Whatever has no plan in it stays the same node.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::guards::{Code, Guarded, Tests};
use super::observe::Observer;
use crate::host::{Action, Check, Plan, Rewrite, Rung};
use crate::ir::{Binary, deep};
use crate::tir::build::IF_THEN_ELSE;
use crate::tir::dtype::DType;
use crate::tir::read::{Access, AccessKind, Reading, Side, VectorLoop};
use crate::tir::tree::{Expr, ExprKind, LoopKind, Stmt, StmtKind};

struct Writer<'a> {
    reading: &'a Reading,
    observer: &'a mut Observer,
    /// By the position of an access.
    plans: Vec<Option<Plan<Check>>>,
    /// For each outermost vectorized loop with a plan in it: its position, and those of its accesses.
    loops: FxHashMap<Stmt, (usize, Vec<usize>)>,
    /// The names of indices that are bound in front of the loop that is being written.
    hoisted: FxHashSet<Expr>,
    has_copies: bool,
    /// Values that count, each with the name that it gets in front of the expression that is being written. TileLang
    /// repeats the operands of `//` and of others as it lowers them, and would count twice.
    counting: Vec<(Expr, Expr)>,
}

/// Also says whether the result has copies of a statement.
pub fn guarded(body: &Stmt, reading: &Reading, rewrites: &[(usize, Rewrite)], observer: &mut Observer) -> (Stmt, bool) {
    let mut plans = vec![None; reading.accesses.len()];
    rewrites.iter().for_each(|(at, rewrite)| plans[*at] = Some(rewrite.plan.clone()));
    let in_loops = reading.accesses.iter().enumerate().filter_map(|(at, access)| Some((*access.loops.first()?, at)));
    let loops =
        in_loops.into_group_map().into_iter().filter(|(_, inside)| inside.iter().any(|&at| plans[at].is_some()));
    let loops = loops.map(|(at, inside)| (reading.loops[at].statement.clone(), (at, inside))).collect();
    let mut writer = Writer {
        reading,
        observer,
        plans,
        loops,
        hoisted: FxHashSet::default(),
        has_copies: false,
        counting: Vec::new(),
    };
    (writer.statement(body), writer.has_copies)
}

fn only(action: Action<Check>) -> Vec<Rung<Check>> {
    vec![Rung { tests: Vec::new(), action }]
}

fn as_it_is() -> Plan<Check> {
    Plan { guard: Vec::new(), rungs: only(Action::Whole), outside: Default::default() }
}

impl Writer<'_> {
    fn statement(&mut self, node: &Stmt) -> Stmt {
        let outer = self.counting.len();
        let written = self.statement_with_names(node);
        if self.counting.len() == outer {
            return written;
        }
        let bindings = self.counting.drain(outer..).map(|(var, value)| Stmt::bind(&var, value));
        Stmt::sequence(bindings.chain([written])).located_as(node)
    }

    /// An expression that may be evaluated more often than its statement, or not at all.
    fn lazy(&mut self, node: &Expr) -> Expr {
        let outer = self.counting.len();
        let written = self.expr(node);
        self.counting.drain(outer..).rfold(written, |body, (var, value)| body.given(&var, value))
    }

    fn expr(&mut self, node: &Expr) -> Expr {
        let written = self.expr_with_names(node);
        if written == *node || !self.observer.counts() || !written.has_effects() || written.dtype.is_handle() {
            return written;
        }
        self.counting.push((Expr::var("counted", written.dtype), written));
        self.counting[self.counting.len() - 1].0.clone()
    }

    fn statement_with_names(&mut self, node: &Stmt) -> Stmt {
        if let Some((at, inside)) = self.loops.remove(node)
            && let Some(versions) = self.versions(&self.reading.loops[at], inside)
        {
            return versions.located_as(node);
        }
        let is_access = matches!(node.kind, StmtKind::Store | StmtKind::Evaluate);
        match node.exprs.first().filter(|_| is_access).and_then(|first| self.reading.positions.get(first)) {
            Some(&at) if self.reading.accesses[at].kind != AccessKind::Load => {
                self.access(at, true).map_or_else(|| node.clone(), |code| code.statement().located_as(node))
            }
            _ => {
                let write = if matches!(node.kind, StmtKind::While) { Self::lazy } else { Self::expr_with_names };
                let exprs = node.exprs.iter().map(|expr| write(self, expr)).collect();
                node.with_parts(exprs, node.children.iter().map(|child| deep(|| self.statement(child))).collect())
            }
        }
    }

    fn expr_with_names(&mut self, node: &Expr) -> Expr {
        if let ExprKind::Load { .. } | ExprKind::Call(_) = node.kind
            && let Some(&at) = self.reading.positions.get(node)
        {
            return self.access(at, false).map_or_else(|| node.clone(), Code::value);
        }
        let is_lazy = matches!(node.kind, ExprKind::And | ExprKind::Or | ExprKind::Let(_)) || node.calls(IF_THEN_ELSE);
        let mut writers = [Self::expr as fn(&mut Self, &Expr) -> Expr].into_iter();
        let new = node.map_operands(|operand| {
            writers.next().unwrap_or(if is_lazy { Self::lazy } else { Self::expr })(self, operand)
        });
        if new == *node
            || !matches!(node.kind, ExprKind::And | ExprKind::Or)
            || node.dtype.lanes > 1
            || !new.has_effects()
        {
            return new;
        }
        // TileLang moves a guard in front of the whole condition, where it would act in every thread, or too early.
        let [first, second] = [0, 1].map(|side| new.operands[side].clone());
        match node.kind {
            ExprKind::Or => first.if_then_else(Expr::constant(DType::BOOL, 1), second),
            _ => first.if_then_else(second, Expr::constant(DType::BOOL, 0)),
        }
    }

    /// `None` if it stays as it is.
    fn access(&mut self, at: usize, is_statement: bool) -> Option<Code> {
        let (original, plan) = (&self.reading.accesses[at], self.plans[at].clone());
        let values = original.values.iter().map(|value| self.expr(value)).collect_vec();
        let unbound = original.sides.iter().flat_map(|side| &side.named).filter(|(var, _)| !self.hoisted.contains(var));
        let unbound = unbound.cloned().collect_vec();
        let mut named = unbound.iter().map(|(var, value)| (var.clone(), self.expr(value))).collect_vec();
        if plan.is_none() && values == original.values && named == unbound {
            return None;
        }
        let (mut access, tests) = (Access { values, ..original.clone() }, Tests { reading: self.reading, at });
        let Some(plan) = plan else {
            let named = FxHashMap::from_iter(named);
            let indices = access.sides.iter_mut().flat_map(|side| &mut side.indices);
            indices.for_each(|index| *index = index.substitute(&named));
            let whole = Guarded { tests, access: &access, is_statement, observations: Vec::new() };
            return Some(whole.ladder(&[], &only(Action::Whole)));
        };

        let is_computed =
            |value: &&mut Expr| !matches!(value.kind, ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Text);
        let first = access.values.iter_mut().filter(is_computed).filter(|_| original.has_effect).map(|value| {
            let var = Expr::var("value", value.dtype);
            (var.clone(), std::mem::replace(value, var))
        });
        named.splice(..0, first);
        access.sides.iter_mut().for_each(widen);
        let observation =
            |(position, side)| self.observer.observation(*plan.outside.get(position)?, side, &access.place);
        let observations = access.sides.iter().enumerate().map(observation).collect();
        Some(match (Guarded { tests, access: &access, is_statement, observations }).ladder(&plan.guard, &plan.rungs) {
            Code::Statement(written) => {
                let bindings = named.into_iter().map(|(var, value)| Stmt::bind(&var, value));
                Code::Statement(Stmt::sequence(bindings.chain([written])))
            }
            Code::Value(written) => {
                Code::Value(named.into_iter().rfold(written, |body, (var, value)| body.given(&var, value)))
            }
        })
    }

    /// A test in a vectorized loop has to be the same in all lanes, so a ladder is climbed before the loop, with a
    /// version of the loop on each rung. `None` if each access has one way to be done.
    fn versions(&mut self, vector: &VectorLoop, mut inside: Vec<usize>) -> Option<Stmt> {
        let Reading { accesses, positions, .. } = self.reading;
        // A test before the loop can use an index that all lanes load, once that is loaded there too.
        let is_straight = matches!(vector.statement.children[0].kind, StmtKind::Store | StmtKind::Evaluate);
        let names = inside.iter().flat_map(|&at| &accesses[at].sides).flat_map(|side| &side.named);
        let (hoisted, unhoisted): (Vec<_>, Vec<_>) = names
            .partition(|(_, value)| is_straight && positions.get(value).is_some_and(|&at| self.is_steady(at, vector)));
        inside.retain(|at| !hoisted.iter().any(|(_, load)| positions[load] == *at));
        let plans = inside.iter().map(|&at| self.plans[at].clone().unwrap_or_else(as_it_is)).collect_vec();
        let is_single =
            |plan: &Plan<_>| matches!(plan.rungs[..], [Rung { action: Action::Whole | Action::ZeroUnless(_), .. }]);
        if plans.iter().all(is_single) {
            return None;
        }
        let bindings = hoisted.iter().map(|(var, load)| Stmt::bind(var, self.expr(load))).collect_vec();
        self.hoisted = hoisted.iter().map(|(var, _)| var.clone()).collect();
        self.has_copies = true;

        // In a loop that is not vectorized, a copy is too small to be asynchronous.
        let by_lanes = |(&at, plan): (&usize, &Plan<Check>)| match plan.rungs[plan.rungs.len() - 1].action.clone() {
            Action::ZeroUnless(checks) => Action::Lanes(checks),
            Action::Whole | Action::Pieces(_) if accesses[at].kind == AccessKind::Copy => Action::Lanes(Vec::new()),
            action => action,
        };
        let mut written = self.version(vector, &inside, inside.iter().zip(&plans).map(by_lanes), LoopKind::Unrolled);
        let is_local = |node: &Expr| vector.locals.contains(node) || unhoisted.iter().any(|(var, _)| var == node);
        // Only a loop that is one copy goes down by pieces.
        for level in (0..if inside.len() == 1 { plans[0].rungs.len() } else { 1 }).rev() {
            let rungs = plans.iter().map(|plan| &plan.rungs[level]).collect_vec();
            let tests = inside
                .iter()
                .zip(&rungs)
                .filter_map(|(&at, rung)| Tests { reading: self.reading, at }.all(&rung.tests));
            let test = tests.reduce(Expr::and);
            let is_unfit = |rung: &&Rung<Check>| match rung.action {
                Action::Pieces(_) => inside.len() > 1,
                ref action => matches!(action, Action::Lanes(_)),
            };
            if rungs.iter().any(is_unfit)
                || test.as_ref().is_some_and(|test| vector.has_effect || test.any(&mut &is_local))
            {
                continue;
            }
            let fast = if let Action::Pieces(bits) = rungs[0].action {
                let Access { count, unit, .. } = accesses[inside[0]];
                let whole = self.version(vector, &inside, [Action::Whole], LoopKind::Vectorized);
                in_pieces(vector, &whole.children[0], bits / (count * unit.size_in_bits()))
            } else {
                self.version(vector, &inside, rungs.iter().map(|rung| rung.action.clone()), LoopKind::Vectorized)
            };
            written = test.map_or(fast.clone(), |test| Stmt::branch(test, fast, Some(written)));
        }
        self.hoisted.clear();
        Some(Stmt::sequence(bindings.into_iter().chain([written])))
    }

    /// The loop, with one action for each of the accesses `inside`.
    fn version(
        &mut self,
        vector: &VectorLoop,
        inside: &[usize],
        actions: impl IntoIterator<Item = Action<Check>>,
        kind: LoopKind,
    ) -> Stmt {
        for (&at, action) in inside.iter().zip(actions) {
            if self.plans[at].is_some() || action != Action::Whole || !self.hoisted.is_empty() {
                self.plans[at].get_or_insert_with(as_it_is).rungs = only(action);
            }
        }
        let (head, body) = (&vector.statement, self.statement(&vector.statement.children[0]));
        let version = Stmt::new(StmtKind::For { var: vector.var.clone(), kind }, head.exprs.clone(), [body]);
        version.with_origin(head.origin.changed(), head.span.clone())
    }

    /// Whether it is a load that each lane makes, and of the same element.
    fn is_steady(&self, at: usize, vector: &VectorLoop) -> bool {
        let Access { kind, count, sides, .. } = &self.reading.accesses[at];
        let is_always_made = self.reading.program.operation_at(at).operands[0].active.is_none();
        let is_local = |node: &Expr| *node == vector.var || vector.locals.contains(node);
        let is_plain = (*kind, *count) == (AccessKind::Load, 1) && is_always_made && sides[0].named.is_empty();
        is_plain && !sides[0].indices.iter().any(|index| index.any(&mut &is_local))
    }
}

/// Makes a rewritten access in 64 bits where its guard is.
fn widen(side: &mut Side) {
    // TileLang fails to widen a vector that has a name.
    if side.may_wrap || side.named.iter().any(|(var, _)| var.dtype.lanes > 1) {
        side.indices.iter_mut().for_each(|index| *index = index.widened(false));
    }
    if side.is_large && side.buffer.has_mixed_offset(&side.indices) {
        side.buffer = side.buffer.with_wide_layout();
    }
}

/// The loop with this body, as vectors of so many lanes.
fn in_pieces(vector: &VectorLoop, body: &Stmt, lanes: u32) -> Stmt {
    let [piece, lane] = ["piece", vector.var.name()].map(|name| Expr::var(name, vector.var.dtype));
    let round = piece.clone().binary_int(Binary::Mul, lanes.into()).binary(Binary::Add, lane.clone());
    let rounds = FxHashMap::from_iter([(vector.var.clone(), round)]);
    let kind = if lanes > 1 { LoopKind::Vectorized } else { LoopKind::Unrolled };
    let inner = Stmt::repeat(&lane, lanes, kind, body.map_exprs(&mut |expr| expr.substitute(&rounds)));
    Stmt::repeat(&piece, vector.count / lanes, LoopKind::Unrolled, inner)
}
