//! Collects facts from control flow.

use itertools::Itertools;
use tileguard_ir::*;

use super::invariants::{Carried, Loop, Loops};
use super::state::{Analysis, CheckSite, Origin, Usage};
use super::{examples, header};
use crate::prover::{Context, Interval, Term};

struct Walker<'a, 'k> {
    analysis: &'a mut Analysis<'k>,
    loops: Vec<Loop>,
}

/// Reads a kernel. What holds at the heads of its loops is still to be found.
pub(crate) fn walk(kernel: &Kernel) -> (Analysis<'_>, Loops) {
    let mut analysis = Analysis::empty(kernel);
    analysis.prover.terms.reserve(kernel.exprs.len() / 8);
    header::read(&mut analysis);
    analysis.contract = analysis.here;
    examples::suggest_launches(&mut analysis);
    let mut walker = Walker { analysis: &mut analysis, loops: Vec::new() };
    walker.walk(kernel.body());
    let loops = Loops(walker.loops);
    analysis.sites.sort_by_cached_key(|site| kernel.places.span(site.place).start);
    (analysis, loops)
}

impl Walker<'_, '_> {
    /// Returns whether a thread can come out at the end.
    fn walk(&mut self, block: &Block) -> bool {
        // What follows a `return` has sites too, so every statement is visited.
        deep(|| block.iter().filter(|stmt| !self.stmt(stmt)).count() == 0)
    }

    fn stmt(&mut self, stmt: &Stmt) -> bool {
        let operands = match &stmt.kind {
            StmtKind::While(..) => Exprs::new(),
            StmtKind::Tile(tile) => {
                // Its operands are elements, or its own results brought back to their type.
                for symbol in tile.operator().iter().flat_map(|operator| [operator.left, operator.right]) {
                    self.analysis.symbols[symbol.index()] =
                        self.analysis.any_of(self.analysis.kernel.lane_type(&self.analysis.kernel[tile.source]));
                }
                self.analysis.kernel.stmt_operands(stmt)
            }
            _ => self.analysis.kernel.stmt_operands(stmt),
        };
        let last = operands.into_iter().fold(Term::ZERO, |_, operand| self.analysis.term(operand));
        match &stmt.kind {
            StmtKind::Let(symbol, _) | StmtKind::Assign(symbol, _) => self.analysis.symbols[symbol.index()] = last,
            StmtKind::Store(place, _) => self.analysis.site(*place, Usage::Store),
            StmtKind::Assume(_) => {
                self.analysis.assumptions.push((stmt.span, self.analysis.here, last));
                self.analysis.learn(last);
            }
            StmtKind::If(_, then, otherwise) => return self.branch(stmt, last, [then, otherwise]),
            StmtKind::While(_, body) | StmtKind::For(_, body) => self.repeat(stmt, body),
            StmtKind::Return => {
                self.analysis.learn(Term::FALSE);
                return false;
            }
            StmtKind::Transfer(transfer) => {
                self.analysis.site(transfer.destination, Usage::TransferDestination);
                self.analysis.site(transfer.source, Usage::TransferSource(*transfer));
            }
            StmtKind::Check(check) => {
                let bounds = check.bounds.iter().map(|sides| sides.map(|side| self.analysis.term(side))).collect();
                let (context, active) = (self.analysis.here, self.analysis.term(check.active));
                self.analysis.checks.push(CheckSite { context, active, bounds });
            }
            StmtKind::Wgmma(wgmma) => {
                self.analysis.site(wgmma.accumulator, Usage::TileDestination);
                [wgmma.a, wgmma.b].into_iter().for_each(|matrix| self.analysis.site(matrix, Usage::Matrix));
            }
            StmtKind::Tile(tile) => {
                self.analysis.site(tile.destination, Usage::TileDestination);
                self.analysis.site(tile.source, Usage::TileSource);
            }
            _ => {}
        }
        true
    }

    /// The integer and bool `var`s from outside `stmt` that it assigns.
    fn assigned_in(&self, stmt: &Stmt) -> Vec<SymbolId> {
        let (mut assigned, mut first_declared) = (Vec::new(), usize::MAX);
        each_stmt(std::slice::from_ref(stmt), |inner| match inner.kind {
            // The verifier numbers symbols in source order.
            StmtKind::Let(symbol, _) => first_declared = first_declared.min(symbol.index()),
            StmtKind::Assign(symbol, _) if symbol.index() < first_declared => assigned.push(symbol),
            _ => {}
        });
        assigned
            .into_iter()
            .unique()
            .filter(|&symbol| !matches!(self.analysis.kernel.symbol_type(symbol).kind, Kind::Float(_)))
            .collect()
    }

    fn branch(&mut self, stmt: &Stmt, condition: Term, blocks: [&Block; 2]) -> bool {
        struct Arm {
            start: Context,
            end: Context,
            goes_on: bool,
            values: Vec<Term>,
        }
        let (outer, vars) = (self.analysis.here, self.assigned_in(stmt));
        let before = vars.iter().map(|var| self.analysis.symbols[var.index()]).collect_vec();
        let starts = [self.analysis.prover.assume(outer, condition), self.analysis.prover.assume_not(outer, condition)];
        let [then, otherwise] = [0, 1].map(|arm| {
            self.analysis.here = starts[arm];
            let was_in_arm = std::mem::replace(&mut self.analysis.is_in_arm, true);
            let goes_on = self.walk(blocks[arm]);
            self.analysis.is_in_arm = was_in_arm;
            let values = vars
                .iter()
                .zip(&before)
                .map(|(var, &old)| std::mem::replace(&mut self.analysis.symbols[var.index()], old));
            Arm { start: starts[arm], end: self.analysis.here, goes_on, values: values.collect() }
        });
        let taken = match (then.goes_on, otherwise.goes_on) {
            (true, true) => {
                let [a, b] = [&then, &otherwise].map(|arm| self.analysis.prover.facts_since(arm.end, arm.start));
                // Spelled as two implications, which keeps each arm's facts assumed and never denied.
                let terms = &mut self.analysis.prover.terms;
                let denial = terms.not(condition);
                let facts = [terms.or(denial, a), terms.or(condition, b)];
                self.analysis.here =
                    facts.into_iter().fold(outer, |context, fact| self.analysis.prover.assume(context, fact));
                condition
            }
            (only_then, _) => {
                self.analysis.here = if only_then { then.end } else { otherwise.end };
                self.analysis.prover.terms.constant(only_then.into())
            }
        };
        for (var, a, b) in itertools::izip!(vars, then.values, otherwise.values) {
            self.analysis.symbols[var.index()] = self.analysis.prover.terms.choice(taken, a, b);
        }
        then.goes_on || otherwise.goes_on
    }

    /// Walks a loop's body once, with an unknown for each value that the loop changes. The same unknowns stand for
    /// the values after the loop, since it ends at its head. What holds of them is found later.
    fn repeat(&mut self, stmt: &Stmt, body: &Block) {
        let (entry, vars, born) = (self.analysis.here, self.assigned_in(stmt), self.analysis.prover.terms.watermark());
        let bounds = match stmt.kind {
            StmtKind::For(counter, _) => Some(
                [Some(counter.start), Some(counter.end), counter.step]
                    .map(|it| it.map_or(Term::ONE, |it| self.analysis.term(it))),
            ),
            _ => None,
        };
        let terms = &mut self.analysis.prover.terms;
        let most_trips = bounds.map_or(Interval::ALL, |[start, end, _]| terms.range(end).minus(terms.range(start)));
        let trips = terms.unknown(Interval::new(0, most_trips.hi.max(0)), 0);
        let position = bounds.map(|[start, _, step]| {
            let distance = terms.exact(Binary::Mul, trips, step);
            terms.exact(Binary::Add, start, distance)
        });
        let mut carried = Vec::new();
        for &var in &vars {
            let range = match self.analysis.kernel.symbol_type(var).kind {
                Kind::Bool => Interval::BOOL,
                _ => header::declared_range(&self.analysis.kernel[var], Interval::I64),
            };
            let head = terms.unknown(range, 0);
            carried.push(Carried {
                head,
                entry: std::mem::replace(&mut self.analysis.symbols[var.index()], head),
                next: head,
            });
        }
        let (invariant, body_born) = (if vars.is_empty() { Term::TRUE } else { terms.deferred() }, terms.watermark());
        self.analysis.learn(invariant);
        let head = self.analysis.here;
        let (goes_round, ends) = match (&stmt.kind, bounds.zip(position)) {
            (StmtKind::For(counter, _), Some((bounds, position))) => {
                self.count(counter.symbol, bounds, position, trips, !vars.is_empty())
            }
            _ => {
                let condition = self.analysis.term(self.analysis.kernel.stmt_operands(stmt)[0]);
                (condition, self.analysis.prover.terms.not(condition))
            }
        };
        self.analysis.learn(goes_round);
        self.walk(body);
        for (var, carried) in vars.iter().zip(&mut carried) {
            carried.next = std::mem::replace(&mut self.analysis.symbols[var.index()], carried.head);
        }
        let back = std::mem::replace(&mut self.analysis.here, head);
        if !vars.is_empty() {
            self.analysis.learn(ends);
            // A vector's term stands for any lane, which no invariant could follow.
            let scalars =
                vars.iter().zip(&carried).filter(|(var, _)| self.analysis.kernel.symbol_type(**var).lanes == 1);
            let studied = scalars.map(|(_, &carried)| carried).collect();
            let tests = self.analysis.prover.facts_since(back, head);
            let counter = position.zip(bounds);
            self.loops.push(Loop {
                invariant,
                entry,
                back,
                born,
                body_born,
                trips,
                counter,
                goes_round,
                carried,
                studied,
                tests,
            });
        }
    }

    /// Makes a `for` loop's counter. Returns what holds when a round begins, and when the loop ends.
    fn count(
        &mut self,
        symbol: SymbolId,
        [start, end, step]: [Term; 3],
        position: Term,
        trips: Term,
        has_vars: bool,
    ) -> (Term, Term) {
        let known = [start, end, step].map(|bound| self.analysis.prover.terms.known(bound));
        let (range, zeros) =
            (Interval::new(known[0].range.lo, known[1].range.hi - 1), known[0].zeros.min(known[2].zeros));
        let counter = self.analysis.unknown(Origin::Counter { symbol, start, end, step }, range, zeros);
        self.analysis.symbols[symbol.index()] = counter;
        let terms = &mut self.analysis.prover.terms;
        let steps = terms.compare(Compare::Ge, step, Term::ONE);
        let is_on_step =
            if has_vars || step != Term::ONE { terms.compare(Compare::Eq, counter, position) } else { Term::TRUE };
        let goes_round =
            [steps, is_on_step, terms.compare(Compare::Le, start, counter), terms.compare(Compare::Lt, counter, end)];
        let (before, none) = (terms.exact(Binary::Sub, position, step), terms.compare(Compare::Eq, trips, Term::ZERO));
        let (is_past, was_inside) =
            (terms.compare(Compare::Ge, position, end), terms.compare(Compare::Lt, before, end));
        let just_left = terms.or(none, was_inside);
        let ran_out = terms.and(is_past, just_left);
        (terms.all(goes_round), terms.choice(steps, ran_out, none))
    }
}
