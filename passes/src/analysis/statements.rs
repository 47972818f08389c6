//! Collects facts from the contract and from control flow.

use itertools::Itertools;
use tileguard_ir::*;

use super::invariants::{Carried, Loop};
use super::{Analysis, Origin, Usage};
use crate::prover::{Context, Interval, Term};

impl Analysis<'_> {
    fn learn(&mut self, fact: Term) {
        self.here = self.prover.assume(self.here, fact);
    }

    fn learn_that(&mut self, a: Term, op: Compare, b: Term) {
        let fact = self.prover.terms.compare(op, a, b);
        self.learn(fact);
    }

    fn unknown(&mut self, origin: Origin, range: Interval, zeros: u32) -> Term {
        let unknown = self.prover.terms.unknown(range, zeros);
        self.origins.insert(unknown, origin);
        unknown
    }

    pub(super) fn header(&mut self) {
        let (kernel, contract) = (self.kernel, self.kernel.contract());
        for (axis, size) in Axis::ALL.into_iter().zip(kernel.header().block_dim()).filter(|&(_, size)| size > 1) {
            let range = Interval::new(0, i128::from(size) - 1);
            self.thread[axis as usize] = self.unknown(Origin::Builtin(Builtin::Thread, axis), range, 0);
        }
        for &clause in &contract {
            match clause {
                Clause::Fits(_, scalar) if scalar.is_float() => {}
                Clause::Fits(symbol, scalar) => {
                    let is_size = |clause: &Clause| matches!(*clause, Clause::NotNegative(_, size) if kernel[size] == Expr::Name(symbol));
                    let sign = if contract.iter().any(is_size) { Interval::at_least(0) } else { Interval::ALL };
                    self.symbols[symbol.index()] =
                        self.unknown(Origin::Param(symbol), Interval::of(scalar).meet(sign), 0);
                }
                Clause::Grid(axis, size) => {
                    let (size, limit) = (self.header_term(size), limits::GRID[axis as usize]);
                    let range = Interval::new(0, self.prover.terms.range(size).hi.min(limit.into()) - 1);
                    let block = self.unknown(Origin::Builtin(Builtin::Block, axis), range, 0);
                    (self.block[axis as usize], self.grid[axis as usize]) = (block, size);
                    let limit = self.prover.terms.constant(limit);
                    self.learn_that(size, Compare::Le, limit);
                    self.learn_that(block, Compare::Lt, size);
                }
                Clause::Requires(condition) => {
                    let fact = self.header_term(condition);
                    self.learn(fact);
                }
                Clause::NotNegative(_, size) => {
                    let size = self.header_term(size);
                    self.learn_that(size, Compare::Ge, Term::ZERO);
                }
                Clause::Storage(buffer) => {
                    let base =
                        self.unknown(Origin::Base(buffer), Interval::new(0, i128::from(limits::TESTED_ALIGN) - 1), 0);
                    self.bases.push(base);
                    self.limit_size(&kernel[buffer]);
                }
            }
        }
    }

    /// The term of a header expression. The contract says that no part of it that is evaluated overflows.
    fn header_term(&mut self, expr: ExprId) -> Term {
        let (term, mut pending) = (self.term(expr), vec![expr]);
        while let Some(part) = pending.pop() {
            let Expr::Apply(op, operands) = &self.kernel[part] else { continue };
            pending.extend(&operands[..if op.is_lazy() { 1 } else { operands.len() }]);
            if let Some((op, a, b)) = self.kernel.ring_node(part).filter(|_| self.kernel.type_of(part) == Type::INT) {
                let (a, b) = (self.term(a), self.term(b));
                let exact = self.prover.terms.exact(op, a, b);
                for (op, end) in [(Compare::Le, i64::MAX), (Compare::Ge, i64::MIN)] {
                    let fits = self.prover.terms.compare_constant(op, exact, end);
                    self.learn(fits);
                }
            }
        }
        term
    }

    fn limit_size(&mut self, buffer: &Buffer) {
        let dims = buffer.dims.iter().map(|&dim| self.term(dim)).collect_vec();
        let strides =
            buffer.strides.as_ref().map(|strides| strides.iter().map(|&stride| self.term(stride)).collect_vec());
        let terms = &mut self.prover.terms;
        let most = (limits::BUFFER_BYTES * 8 / u64::from(buffer.element.bits())) as i64;
        let fact = match strides {
            None => {
                let extent = dims[1..].iter().fold(dims[0], |extent, &dim| terms.exact(Binary::Mul, extent, dim));
                terms.compare_constant(Compare::Lt, extent, most)
            }
            Some(strides) => {
                let (mut last, mut is_empty) = (Term::ZERO, Term::FALSE);
                for (dim, stride) in dims.into_iter().zip(strides) {
                    let steps = terms.exact(Binary::Sub, dim, Term::ONE);
                    let (reach, is_zero) =
                        (terms.exact(Binary::Mul, steps, stride), terms.compare(Compare::Le, dim, Term::ZERO));
                    (last, is_empty) = (terms.exact(Binary::Add, last, reach), terms.or(is_empty, is_zero));
                }
                let is_small = terms.compare_constant(Compare::Lt, last, most);
                terms.or(is_small, is_empty)
            }
        };
        self.prover.assume_size_limit(fact);
    }

    /// Returns whether a thread can come out at the end.
    pub(super) fn walk(&mut self, block: &Block) -> bool {
        // What follows a `return` has sites too, so every statement is visited.
        deep(|| block.iter().filter(|stmt| !self.stmt(stmt)).count() == 0)
    }

    fn stmt(&mut self, stmt: &Stmt) -> bool {
        let operands = match &stmt.kind {
            StmtKind::While(..) => Exprs::new(),
            StmtKind::Tile(tile) => {
                // Its operands are elements, or its own results brought back to their type.
                for symbol in tile.operator().iter().flat_map(|operator| [operator.left, operator.right]) {
                    self.symbols[symbol.index()] = self.any_of(self.kernel.lane_type(&self.kernel[tile.source]));
                }
                self.kernel.stmt_operands(stmt)
            }
            _ => self.kernel.stmt_operands(stmt),
        };
        let last = operands.into_iter().fold(Term::ZERO, |_, operand| self.term(operand));
        match &stmt.kind {
            StmtKind::Let(symbol, _) | StmtKind::Assign(symbol, _) => self.symbols[symbol.index()] = last,
            StmtKind::Store(place, _) => self.site(*place, Usage::Store),
            StmtKind::Assume(_) => {
                self.assumptions.push((stmt.span, self.here, last));
                self.learn(last);
            }
            StmtKind::If(_, then, otherwise) => return self.branch(stmt, last, [then, otherwise]),
            StmtKind::While(_, body) | StmtKind::For(_, body) => self.repeat(stmt, body),
            StmtKind::Return => {
                self.learn(Term::FALSE);
                return false;
            }
            StmtKind::Transfer(transfer) => {
                self.site(transfer.destination, Usage::TransferDestination);
                self.site(transfer.source, Usage::TransferSource(*transfer));
            }
            StmtKind::Wgmma(wgmma) => {
                self.site(wgmma.accumulator, Usage::TileDestination);
                [wgmma.a, wgmma.b].into_iter().for_each(|matrix| self.site(matrix, Usage::Matrix));
            }
            StmtKind::Tile(tile) => {
                self.site(tile.destination, Usage::TileDestination);
                self.site(tile.source, Usage::TileSource);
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
            .filter(|&symbol| !matches!(self.kernel.symbol_type(symbol).kind, Kind::Float(_)))
            .collect()
    }

    fn branch(&mut self, stmt: &Stmt, condition: Term, blocks: [&Block; 2]) -> bool {
        struct Arm {
            start: Context,
            end: Context,
            goes_on: bool,
            values: Vec<Term>,
        }
        let (outer, vars) = (self.here, self.assigned_in(stmt));
        let before = vars.iter().map(|var| self.symbols[var.index()]).collect_vec();
        let starts = [self.prover.assume(outer, condition), self.prover.assume_not(outer, condition)];
        let [then, otherwise] = [0, 1].map(|arm| {
            self.here = starts[arm];
            let was_in_arm = std::mem::replace(&mut self.is_in_arm, true);
            let goes_on = self.walk(blocks[arm]);
            self.is_in_arm = was_in_arm;
            let values =
                vars.iter().zip(&before).map(|(var, &old)| std::mem::replace(&mut self.symbols[var.index()], old));
            Arm { start: starts[arm], end: self.here, goes_on, values: values.collect() }
        });
        let taken = match (then.goes_on, otherwise.goes_on) {
            (true, true) => {
                let [a, b] = [&then, &otherwise].map(|arm| self.prover.facts_since(arm.end, arm.start));
                // Spelled as two implications, which keeps each arm's facts assumed and never denied.
                let terms = &mut self.prover.terms;
                let denial = terms.not(condition);
                let facts = [terms.or(denial, a), terms.or(condition, b)];
                self.here = facts.into_iter().fold(outer, |context, fact| self.prover.assume(context, fact));
                condition
            }
            (only_then, _) => {
                self.here = if only_then { then.end } else { otherwise.end };
                self.prover.terms.constant(only_then.into())
            }
        };
        for (var, a, b) in itertools::izip!(vars, then.values, otherwise.values) {
            self.symbols[var.index()] = self.prover.terms.choice(taken, a, b);
        }
        then.goes_on || otherwise.goes_on
    }

    /// Walks a loop's body once, with an unknown for each value that the loop changes. The same unknowns stand for
    /// the values after the loop, since it ends at its head. What holds of them is found later.
    fn repeat(&mut self, stmt: &Stmt, body: &Block) {
        let (entry, vars, born) = (self.here, self.assigned_in(stmt), self.prover.terms.watermark());
        let bounds = match stmt.kind {
            StmtKind::For(counter, _) => Some(
                [Some(counter.start), Some(counter.end), counter.step]
                    .map(|it| it.map_or(Term::ONE, |it| self.term(it))),
            ),
            _ => None,
        };
        let terms = &mut self.prover.terms;
        let most_trips = bounds.map_or(Interval::ALL, |[start, end, _]| terms.range(end).minus(terms.range(start)));
        let trips = terms.unknown(Interval::new(0, most_trips.hi.max(0)), 0);
        let position = bounds.map(|[start, _, step]| {
            let distance = terms.exact(Binary::Mul, trips, step);
            terms.exact(Binary::Add, start, distance)
        });
        let mut carried = Vec::new();
        for &var in &vars {
            let range = match (self.kernel.symbol_type(var).kind, self.kernel[var].annotation) {
                (Kind::Bool, _) => Interval::BOOL,
                (_, Some(Annotation::Scalar(scalar))) if !self.element_ranges.is_empty() => Interval::of(scalar),
                _ => Interval::I64,
            };
            let head = terms.unknown(range, 0);
            carried.push(Carried { head, entry: std::mem::replace(&mut self.symbols[var.index()], head), next: head });
        }
        let (invariant, body_born) = (if vars.is_empty() { Term::TRUE } else { terms.deferred() }, terms.watermark());
        self.learn(invariant);
        let head = self.here;
        let (goes_round, ends) = match (&stmt.kind, bounds.zip(position)) {
            (StmtKind::For(counter, _), Some((bounds, position))) => {
                self.count(counter.symbol, bounds, position, trips, !vars.is_empty())
            }
            _ => {
                let condition = self.term(self.kernel.stmt_operands(stmt)[0]);
                (condition, self.prover.terms.not(condition))
            }
        };
        self.learn(goes_round);
        self.walk(body);
        for (var, carried) in vars.iter().zip(&mut carried) {
            carried.next = std::mem::replace(&mut self.symbols[var.index()], carried.head);
        }
        let back = std::mem::replace(&mut self.here, head);
        if !vars.is_empty() {
            self.learn(ends);
            // A vector's term stands for any lane, which no invariant could follow.
            let scalars = vars.iter().zip(&carried).filter(|(var, _)| self.kernel.symbol_type(**var).lanes == 1);
            let studied = scalars.map(|(_, &carried)| carried).collect();
            let tests = self.prover.facts_since(back, head);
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
        let known = [start, end, step].map(|bound| self.prover.terms.known(bound));
        let (range, zeros) =
            (Interval::new(known[0].range.lo, known[1].range.hi - 1), known[0].zeros.min(known[2].zeros));
        let counter = self.unknown(Origin::Counter { symbol, start, end, step }, range, zeros);
        self.symbols[symbol.index()] = counter;
        let terms = &mut self.prover.terms;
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
