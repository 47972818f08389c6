//! Works out the tests under which each lane of a value is present, and names what those tests have to repeat.

use itertools::Itertools;
use tileguard_ir::*;

use super::state::{Prelude, Presence, Tests, WriteGuards};
use crate::access::Footprint;

/// A longer expression gets a name before it is repeated.
const MAX_REPEATED_NODES: usize = 7;
/// More tests than this get one name.
const MAX_TESTS: usize = 6;

fn touches_state(node: &Expr) -> bool {
    matches!(node, Expr::Access(..) | Expr::Apply(Op::Trap, _)) || node.is_collective()
}

impl WriteGuards<'_, '_> {
    /// Notes the presence of a value that later statements use.
    pub fn bind(&mut self, value: ExprId, prelude: &mut Prelude) {
        if !self.flow.carries(value) {
            return self.visit(value);
        }
        let mut presence = deep(|| self.presence_of_node(value, prelude));
        for tests in &mut presence.0 {
            if tests.iter().any(|&test| self.reads_var(test)) {
                *tests = self.named_tests(tests, prelude);
            }
        }
        self.bound.insert(value, presence);
    }

    /// The tests that every index of a place is present.
    pub fn index(&mut self, place: PlaceId, prelude: &mut Prelude) -> Tests {
        let kernel = self.analysis.kernel;
        let mut parts = kernel[place].operands().map(|subscript| self.presence(subscript, prelude)).collect_vec();
        parts.extend(kernel.view_offsets(kernel[place].buffer).filter_map(|offset| self.bound.get(&offset).cloned()));
        self.joined(parts.iter().map(|part| part.lane(0)), prelude)
    }

    fn presence(&mut self, expr: ExprId, prelude: &mut Prelude) -> Presence {
        let presence = if self.flow.carries(expr) {
            deep(|| self.presence_of_node(expr, prelude))
        } else {
            self.visit(expr);
            Presence::always()
        };
        let b = &self.analysis.builder;
        // The operands of a node that carries have their names already.
        let is_pending =
            if self.flow.carries(expr) { touches_state(&b[expr]) } else { b.any_expr(expr, &mut touches_state) };
        if prelude.keeps_order && is_pending {
            self.name(expr, prelude);
        }
        presence
    }

    fn presence_of_node(&mut self, expr: ExprId, prelude: &mut Prelude) -> Presence {
        match self.analysis.kernel[expr] {
            Expr::Name(symbol) => self.bound[&self.flow.definition(symbol).expect("only a `let` carries")].clone(),
            Expr::Let { symbol, value, body } => {
                self.bind(value, prelude);
                self.push_let(symbol, value, self.analysis.kernel.type_of(value).kind, prelude);
                let presence = self.presence(body, prelude);
                self.analysis.builder.exprs[expr] = self.analysis.builder[body].clone();
                presence
            }
            Expr::Access(_, place, ref values) => self.read(place, values, prelude),
            Expr::Apply(op, ref operands) => self.operator(expr, op, operands, prelude),
            _ => Presence::always(),
        }
    }

    fn read(&mut self, id: PlaceId, values: &[ExprId], prelude: &mut Prelude) -> Presence {
        let (kernel, index) = (self.analysis.kernel, self.index(id, prelude));
        let (place, mut lanes) = (&kernel[id], vec![index.clone()]);
        if self.flow.is_source(id) {
            place.operands().for_each(|subscript| self.make_repeatable(subscript, prelude));
            let bits = kernel.lane_type(place).bits();
            let of_lane = |lane| {
                let element = Footprint::of(&mut self.analysis).piece(place, lane * bits, bits);
                let bounds = Footprint::of(&mut self.analysis).bounds(&element, None);
                let tests = bounds.iter().filter(|bound| (self.is_tested)(bound.rule)).map(|bound| bound.test);
                let inside = self.unproved(self.analysis.context_of(id), tests.collect());
                self.joined([&index, &inside], prelude)
            };
            lanes = (0..place.lanes()).map(of_lane).collect();
        }
        values.iter().for_each(|&value| self.visit(value));
        self.redirect(id, index);
        Presence(lanes)
    }

    fn operator(&mut self, expr: ExprId, op: Op, operands: &[ExprId], prelude: &mut Prelude) -> Presence {
        let kernel = self.analysis.kernel;
        let lanes = kernel.type_of(expr).lanes;
        if op.is_lazy() || op == Op::Select {
            return self.choice(op, operands, lanes, prelude);
        }
        let operands = if op == Op::Exact { kernel.ring_leaves(operands[0]) } else { operands.into() };
        let parts = operands.iter().map(|&operand| self.presence(operand, prelude)).collect_vec();
        let lanes_of = |operand: usize| 0..kernel.type_of(operands[operand]).lanes;
        let parts = match op {
            Op::Vector => {
                let of_operand = |at: usize| lanes_of(at).map(|lane| parts[at].lane(lane).clone()).collect_vec();
                return Presence((0..operands.len()).flat_map(of_operand).collect());
            }
            Op::Bitcast(from, to) => {
                let sources =
                    |lane: u32| lane * to.bits() / from.bits()..((lane + 1) * to.bits()).div_ceil(from.bits());
                let of_lane = |lane| self.joined(sources(lane).map(|source| parts[0].lane(source)), prelude);
                return Presence((0..lanes).map(of_lane).collect());
            }
            Op::Lanes(_) | Op::Shuffle if !parts[0].is_certain() => {
                vec![self.moved(op, &operands, &parts[0], lanes, prelude), parts[1].clone()]
            }
            _ => parts,
        };
        let width = parts.iter().map(|part| part.0.len() as u32).max().unwrap_or(1).min(lanes);
        Presence((0..width).map(|lane| self.joined(parts.iter().map(|part| part.lane(lane)), prelude)).collect())
    }

    /// A value that is chosen is present if the condition is, and the arm that it chooses.
    fn choice(&mut self, op: Op, operands: &[ExprId], lanes: u32, prelude: &mut Prelude) -> Presence {
        let (condition, outer) = (operands[0], prelude.path);
        let of_condition = self.presence(condition, prelude);
        let arms = &operands[1..];
        if prelude.keeps_order || arms.iter().any(|&arm| self.flow.carries(arm)) {
            self.make_repeatable(condition, prelude);
        }
        let mut parts = Vec::new();
        for (at, &arm) in arms.iter().enumerate() {
            let b = &mut self.analysis.builder;
            let is_taken = if at == 0 && op != Op::Or { condition } else { b.apply(Op::Not, &[condition]) };
            if op.is_lazy() {
                prelude.path = b.all(outer.into_iter().chain([is_taken]));
            }
            parts.push((at == 0 && op != Op::Or, self.presence(arm, prelude)));
            prelude.path = outer;
        }
        let is_vector = self.analysis.kernel.type_of(condition).lanes > 1;
        let of_lane = |lane: u32| {
            let b = &mut self.analysis.builder;
            let own = if is_vector { lane_of(b, condition, lane) } else { condition };
            let implied = parts.iter().filter_map(|(case, arm)| {
                let is_present = b.all(arm.lane(lane).iter().copied())?;
                let is_skipped = if *case { b.apply(Op::Not, &[own]) } else { own };
                Some(b.apply(Op::Or, &[is_skipped, is_present]))
            });
            let implied: Tests = implied.collect();
            self.joined([of_condition.lane(lane), &implied], prelude)
        };
        Presence((0..lanes).map(of_lane).collect())
    }

    /// The presence of the lanes that `lanes` or `shuffle` picks. It takes the same way as their values.
    fn moved(&mut self, op: Op, operands: &[ExprId], from: &Presence, lanes: u32, prelude: &mut Prelude) -> Presence {
        let (kernel, position) = (self.analysis.kernel, operands[1]);
        let total = kernel.type_of(operands[0]).lanes;
        if let (Op::Lanes(_), Some(start)) = (op, kernel.constant(position)) {
            let start = start.clamp(0, (total - lanes).into()) as u32;
            return Presence((start..start + lanes).map(|lane| from.lane(lane).clone()).collect());
        }
        self.make_repeatable(position, prelude);
        let b = &mut self.analysis.builder;
        let [one, zero] = [1, 0].map(|bit| b.int(bit));
        let flag = |lane| {
            let is_present = b.all(from.lane(lane).iter().copied());
            is_present.map_or(one, |is_present| b.apply(Op::Cond, &[is_present, one, zero]))
        };
        let flags: Exprs = (0..total).map(flag).collect();
        let flags = if let [only] = flags[..] { only } else { b.apply(Op::Vector, &flags) };
        let (moved, symbol) = (b.apply(op, &[flags, position]), b.symbol("present", false, None));
        self.push_let(symbol, moved, Kind::Int, prelude);
        let b = &mut self.analysis.builder;
        let flags = b.expr(Expr::Name(symbol));
        let test = |lane| {
            let flag = if lanes > 1 { lane_of(b, flags, lane) } else { flags };
            [b.compare(Compare::Ne, flag, zero)].into_iter().collect()
        };
        Presence((0..lanes).map(test).collect())
    }

    fn joined<'t>(&mut self, lists: impl IntoIterator<Item = &'t Tests>, prelude: &mut Prelude) -> Tests {
        let tests: Tests = lists.into_iter().flatten().copied().unique_by(|&test| self.analysis.term(test)).collect();
        // A test repeats those of the arms that it chooses between, which would double with each level.
        let is_long = |&test: &ExprId| has_more_nodes(&self.analysis.builder, test, MAX_TESTS * MAX_REPEATED_NODES);
        if tests.len() > MAX_TESTS || tests.iter().any(is_long) { self.named_tests(&tests, prelude) } else { tests }
    }

    fn named_tests(&mut self, tests: &Tests, prelude: &mut Prelude) -> Tests {
        let Some(all) = self.analysis.builder.all(tests.iter().copied()) else { return Tests::new() };
        let (term, symbol) = (self.analysis.term(all), self.analysis.builder.symbol("present", false, None));
        let name = self.analysis.builder.expr(Expr::Name(symbol));
        self.analysis.set_term(name, term);
        prelude.lets.push((symbol, all));
        [name].into_iter().collect()
    }

    fn reads_var(&self, expr: ExprId) -> bool {
        let b = &self.analysis.builder;
        b.any_expr(expr, &mut |node| matches!(node, Expr::Name(symbol) if b[*symbol].mutable))
    }

    /// Lets a test in a later statement repeat an expression.
    pub fn make_lasting(&mut self, expr: ExprId, prelude: &mut Prelude) {
        if self.reads_var(expr) { self.name(expr, prelude) } else { self.make_repeatable(expr, prelude) }
    }

    fn make_repeatable(&mut self, expr: ExprId, prelude: &mut Prelude) {
        let analysis = &self.analysis;
        let differs =
            &mut |node: &Expr| touches_state(node) || matches!(node, Expr::Let { .. }) || analysis.is_opaque(node);
        if has_more_nodes(&analysis.builder, expr, MAX_REPEATED_NODES) || analysis.builder.any_expr(expr, differs) {
            self.name(expr, prelude);
        }
    }

    /// Moves an expression of the kernel into the prelude, and leaves its name.
    fn name(&mut self, expr: ExprId, prelude: &mut Prelude) {
        let (kernel, b) = (self.analysis.kernel, &mut self.analysis.builder);
        let kind = kernel.type_of(expr).kind;
        // Without its type, a float made of literals would become an f32.
        let annotation = if let Kind::Float(scalar) = kind { Some(Annotation::Scalar(scalar)) } else { None };
        let symbol = b.symbol(if kind == Kind::Int { "at" } else { "value" }, false, annotation);
        let node = std::mem::replace(&mut b.exprs[expr], Expr::Name(symbol));
        let value = b.exprs.push(node, kernel.exprs.span(expr));
        self.push_let(symbol, value, kind, prelude);
    }

    fn push_let(&mut self, symbol: SymbolId, value: ExprId, kind: Kind, prelude: &mut Prelude) {
        let b = &mut self.analysis.builder;
        let where_taken = prelude.path.map(|path| {
            let unused = b.expr(match kind {
                Kind::Int => Expr::Int(0),
                Kind::Bool => Expr::Bool(false),
                Kind::Float(_) => Expr::Float(0.0),
            });
            b.apply(Op::Cond, &[path, value, unused])
        });
        prelude.lets.push((symbol, where_taken.unwrap_or(value)));
    }
}

fn has_more_nodes(pool: &Pool, expr: ExprId, most: usize) -> bool {
    let mut nodes = 0..most;
    pool.any_expr(expr, &mut |_| nodes.next().is_none())
}

fn lane_of(b: &mut Builder, vector: ExprId, lane: u32) -> ExprId {
    let lane = b.int(lane.into());
    b.apply(Op::Lanes(1), &[vector, lane])
}
