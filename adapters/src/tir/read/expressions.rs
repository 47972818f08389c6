//! Reads expressions.

use smallvec::SmallVec;

use super::hazards::{Hazard, Partial, is_outermost, may_lack_a_result};
use super::integers::{Integer, Operator, Wraps};
use super::memory::cell;
use super::reader::Reader;
use super::reading::TILE_OPERATION;
use crate::host::{Interval, Value};
use crate::ir::{Binary, Compare, deep};
use crate::tir::build::{IF_THEN_ELSE, brackets};
use crate::tir::dtype::DType;
use crate::tir::function::Stage;
use crate::tir::tree::{Callee, Expr, ExprKind};

pub const POINTERS: [&str; 3] = ["tl.access_ptr", "tirx.address_of", RAW_POINTER];
pub const RAW_POINTER: &str = "tirx.tvm_access_ptr";

#[derive(Clone, Copy)]
pub struct Term {
    /// `None` if it is no integer, or one that is not followed.
    pub integer: Option<Integer>,
    /// Whether it has no access and no opaque value, so that a guard may repeat it.
    pub is_plain: bool,
}

impl Term {
    pub const NOTHING: Self = Self { integer: None, is_plain: true };

    pub fn plain(value: Option<Value>) -> Self {
        Self { integer: value.map(Integer::from), is_plain: true }
    }
}

fn are_plain(terms: &[Term]) -> bool {
    terms.iter().all(|term| term.is_plain)
}

/// Whether a selection is printed as one `?:`, which evaluates only one arm. TileLang lowers a floor division to such.
fn is_ternary(selection: &Expr) -> bool {
    let is_statement = |node: &Expr| matches!(node.kind, ExprKind::Let(_) | ExprKind::Load { .. } | ExprKind::Call(_));
    selection.dtype.lanes == 1 && !selection.operands[1..].iter().any(|arm| arm.any(&mut &is_statement))
}

impl Reader {
    pub fn term(&mut self, node: &Expr) -> Term {
        self.term_with(node, false)
    }

    fn term_with(&mut self, node: &Expr, tolerates_overflow: bool) -> Term {
        match &node.kind {
            &ExprKind::Int(number) => Term::plain(Some(self.p().int(number))),
            ExprKind::Float(_) | ExprKind::Text => Term::NOTHING,
            ExprKind::Var(_) => Term::plain(self.var(node)),
            kind => deep(|| match (Operator::of(node), kind) {
                (Some(Operator::Select), _) if self.stage == Stage::Device && is_ternary(node) => {
                    self.if_then_else(node)
                }
                (Some(op), _) => self.arithmetic(node, op, tolerates_overflow),
                (_, ExprKind::Call(callee)) => self.call(node, callee),
                (_, ExprKind::Let(var)) => self.let_in(node, var),
                (_, &ExprKind::Shuffle(count)) => self.shuffle(node, count),
                _ => self.load(node),
            }),
        }
    }

    fn terms(&mut self, nodes: &[Expr]) -> SmallVec<[Term; 3]> {
        nodes.iter().map(|node| self.term(node)).collect()
    }

    /// Of an expression that is no part of the arithmetic around it.
    pub fn outermost(&mut self, node: &Expr, is_strict: bool) -> Term {
        let is_strict = is_strict && !self.purpose.is_given();
        self.reading(|purpose| (purpose.is_strict, purpose.index) = (is_strict, None), |this| this.term(node))
    }

    /// Of a condition or a bound. One that is not followed is opaque.
    pub fn value(&mut self, node: &Expr) -> Value {
        match self.outermost(node, true).integer {
            Some(Integer { wrapped, wraps, .. }) => self.unless_wrapped(wrapped, wraps, node.dtype),
            None => self.unknown(Interval::I64, 1),
        }
    }

    /// Of a loop. Where it overflows, the code may have either value, so this is the greater.
    pub fn extent(&mut self, node: &Expr) -> Value {
        let Some(Integer { wrapped, exact, wraps }) = self.outermost(node, false).integer else {
            return self.unknown(Interval::I64, 1);
        };
        let most = if wrapped == exact { wrapped } else { self.p().binary(Binary::Max, wrapped, exact) };
        self.unless_wrapped(most, wraps, node.dtype)
    }

    /// TileLang may decide a condition or a bound as if its casts and unsigned operators did not wrap.
    fn unless_wrapped(&mut self, value: Value, wraps: Option<Wraps>, dtype: DType) -> Value {
        let doubted = wraps.map_or(value, |wraps| self.anything_where(wraps.stays, value, dtype));
        self.found.hiding.has_wrapping_condition |= doubted != value;
        doubted
    }

    /// `value`, but any of its type where `condition` holds.
    pub fn anything_where(&mut self, condition: Value, value: Value, dtype: DType) -> Value {
        if self.p().range(condition).as_point() == Some(0) {
            return value;
        }
        let any = self.p().opaque(dtype.range().unwrap_or(Interval::of_width(32)), &[]);
        self.p().select(condition, any, value)
    }

    /// The value that `holder`, a variable or the data of a buffer, is given.
    pub fn stored(&mut self, holder: &Expr, node: &Expr) -> (Option<Value>, bool) {
        let Term { integer, is_plain } = self.outermost(node, node.dtype.is_integer() || node.dtype.is_bool());
        let Some(Integer { wrapped, wraps, .. }) = integer else {
            if node.dtype.is_u64() {
                let value = self.made_of(node, Interval::I64);
                self.p().put(cell(holder), value);
            }
            return (None, is_plain);
        };
        self.p().put(cell(holder), wrapped);
        (Some(wraps.map_or(wrapped, |wraps| self.anything_where(wraps.misleads, wrapped, node.dtype))), is_plain)
    }

    /// Says whether the value is plain.
    pub fn bind(&mut self, var: &Expr, node: &Expr) -> bool {
        let (mut value, is_plain) = self.stored(var, node);
        self.found.hiding.bind(var, std::slice::from_ref(node));
        if value.is_some() && !self.loops.is_empty() && is_plain {
            self.inlined.insert(var.clone(), node.substitute(&self.inlined));
        } else {
            value = value.map(|value| self.hiding_lanes(value));
        }
        for &at in &self.loops {
            self.found.loops[at].locals.insert(var.clone());
            self.found.loops[at].names_a_load |= !is_plain;
        }
        self.set(var, value);
        is_plain
    }

    /// The same value, as one that cannot be worked out for another lane.
    fn hiding_lanes(&mut self, value: Value) -> Value {
        if !self.p().varies(value) {
            return value;
        }
        let zero = self.p().unchanging(value, &[value], Interval::new(0, 0));
        self.p().add(value, zero)
    }

    /// Marks the values of an operation that C leaves undefined unless `is_defined` holds.
    pub fn partial(&mut self, node: &Expr, hazard: Hazard, mut is_defined: Value, results: &mut [Value]) {
        let is_harmless = match hazard {
            Hazard::Overflow => self.purpose.index.as_ref().is_some_and(|index| is_outermost(node, index)),
            Hazard::Operand { may_be_negative } => !may_lack_a_result(node, may_be_negative),
            Hazard::Offset => false,
        };
        if is_harmless || self.purpose.is_given() {
            return;
        }
        if let Some(active) = self.active([]) {
            let is_skipped = self.p().not(active);
            is_defined = self.p().or(is_skipped, is_defined);
        }
        let (label, unmarked) = (self.found.partials.len(), results.to_vec());
        self.found.partials.push(Partial { lineage: node.lineage, hazard, loops: self.loop_vars() });
        for (at, &result) in unmarked.iter().enumerate() {
            let earlier = unmarked[..at].iter().position(|&other| other == result);
            results[at] = earlier.map_or_else(|| self.p().defined_if(label, is_defined, result), |at| results[at]);
        }
    }

    /// An opaque value for `node`, which is undefined if arithmetic in it that is not followed may be.
    pub fn made_of(&mut self, node: &Expr, range: Interval) -> Value {
        let (mut value, mut partials) = ([self.unknown(range, node.dtype.lane_count())], Vec::new());
        node.visit(|inner| {
            if inner.dtype.is_u64() {
                let holder = inner.as_load().map_or(inner, |(buffer, ..)| &buffer.data);
                self.p().take(cell(holder), value[0]);
            }
            if (inner.dtype.bits < 32 || inner.dtype.is_u64()) && may_lack_a_result(inner, false) {
                partials.push(inner.clone());
            }
        });
        for partial in partials {
            let never = self.p().truth(false);
            self.partial(&partial, Hazard::Operand { may_be_negative: false }, never, &mut value);
        }
        value[0]
    }

    /// For a node that a guard does not repeat, but gives a name.
    pub fn unrepeatable(&mut self, node: &Expr, value: Option<Value>) -> Term {
        if self.purpose.is_in_index {
            self.unrepeatable.insert(node.clone(), node.clone());
        }
        Term { integer: value.map(Integer::from), is_plain: false }
    }

    /// For a node whose operands, which are `terms`, have no say in the model.
    fn opaque(&mut self, node: &Expr, terms: &[Term]) -> Term {
        let Some(range) = node.dtype.range() else { return Term { integer: None, is_plain: are_plain(terms) } };
        let value = self.unknown(range, node.dtype.lane_count());
        self.unrepeatable(node, Some(value))
    }

    /// For arithmetic that is not followed. Worked out in a wider type, it may leave the range of its own.
    fn unbounded(&mut self, node: &Expr) -> Term {
        let is_bounded = node.dtype.is_bool() || node.kind == ExprKind::Cast && matches!(node.dtype.bits, 8 | 16);
        let value = self.made_of(node, node.dtype.range().filter(|_| is_bounded).unwrap_or(Interval::I64));
        self.unrepeatable(node, Some(value))
    }

    /// For a node that evaluates its operands in its own way, and so is repeated whole or not at all.
    fn whole(&mut self, node: &Expr, value: Option<Value>, is_plain: bool) -> Term {
        if is_plain {
            return Term::plain(value);
        }
        let value = value.map(|value| self.hiding_lanes(value));
        self.unrepeatable(node, value)
    }

    fn arithmetic(&mut self, node: &Expr, op: Operator, tolerates_overflow: bool) -> Term {
        let (mut terms, outer) = (SmallVec::<[Term; 3]>::new(), self.conditions.len());
        for (at, operand) in node.operands.iter().enumerate() {
            let first =
                terms.first().and_then(|first| first.integer).filter(|_| matches!(op, Operator::And | Operator::Or));
            if let Some(first) = first.filter(|_| operand.any(&mut |inner| inner.as_load().is_some())) {
                // C may skip the second operand, but TileLang may print a part of it in front. So an access there is
                // neither proved by the first nor unsafe without it.
                let is_in_front = self.unknown(Interval::BOOL, 1);
                let goes_on = if op == Operator::And { first.wrapped } else { self.p().not(first.wrapped) };
                self.conditions.push(self.found.program.or(goes_on, is_in_front));
            }
            terms.push(self.term_with(operand, op.tolerates_overflow(node, at, tolerates_overflow)));
        }
        self.conditions.truncate(outer);
        let is_plain = are_plain(&terms);
        let Some(width) = node.dtype.width() else { return Term { integer: None, is_plain } };
        let Some(operands) = terms.iter().map(|term| term.integer).collect::<Option<SmallVec<[_; 3]>>>() else {
            return self.unbounded(node);
        };
        let Some(mut results) = op.evaluate(self.p(), width, node.dtype.lane_count(), &operands) else {
            return self.unbounded(node);
        };
        let is_strict = self.purpose.is_strict;
        if let Some((hazard, is_defined)) = op.hazard(self.p(), width, is_strict, &operands, &mut results)
            && !(tolerates_overflow && hazard == Hazard::Overflow)
        {
            self.partial(node, hazard, is_defined, &mut results);
        }
        let wraps = (self.stage != Stage::Device).then(|| op.wraps(self.p(), width, &operands, results)).flatten();
        Term { integer: Some(Integer { wrapped: results[1], exact: results[2], wraps }), is_plain }
    }

    fn let_in(&mut self, node: &Expr, var: &Expr) -> Term {
        let is_value_plain = self.bind(var, &node.operands[0]);
        let Term { integer, is_plain } = self.term(&node.operands[1]);
        if self.purpose.is_in_index && integer.is_some_and(|integer| !integer.has_one_reading()) {
            return self.unbounded(node);
        }
        self.whole(node, integer.map(|integer| integer.wrapped), is_value_plain && is_plain)
    }

    fn shuffle(&mut self, node: &Expr, count: usize) -> Term {
        let terms = self.terms(&node.operands);
        let integers = terms[..count].iter().map(|term| term.integer).collect::<Option<Vec<_>>>();
        let (p, is_plain) = (&mut self.found.program, are_plain(&terms));
        match (integers, &node.operands[..]) {
            // TileLang writes a slice so if a part of it may count from the end.
            (Some(integers), _) if node.is_list() => {
                let (lane, Integer { mut wrapped, mut exact, .. }) = (p.lanes(&[count as u32])[0], integers[0]);
                for (at, integer) in integers.iter().enumerate().skip(1) {
                    let is_here = p.compare_int(Compare::Eq, lane, at as i64);
                    (wrapped, exact) =
                        (p.select(is_here, integer.wrapped, wrapped), p.select(is_here, integer.exact, exact));
                }
                let wraps = Wraps::any(p, integers.iter().map(|integer| integer.wraps));
                Term { integer: Some(Integer { wrapped, exact, wraps }), is_plain }
            }
            (Some(integers), [vector, position]) if let Some(position) = position.as_int() => {
                let position = p.int(position);
                let value = p.element(integers[0].wrapped, &[vector.dtype.lane_count()], &[position]);
                self.whole(node, Some(value), is_plain)
            }
            _ => self.opaque(node, &terms),
        }
    }

    fn call(&mut self, node: &Expr, Callee { name, has_effect }: &Callee) -> Term {
        if let Some(term) = self.call_that_accesses(node) {
            return term;
        }
        let is_jump = matches!(&**name, "tl.loop_break" | "tirx.break_loop" | "tirx.continue_loop");
        if is_jump {
            self.memory.give_up_on_variables();
        }
        match &**name {
            IF_THEN_ELSE => self.if_then_else(node),
            "tirx.assume" => {
                let (fact, always) = (self.assumption(&node.operands[0]), self.p().truth(true));
                let fact = self.active([]).map_or(fact, |active| self.p().select(active, fact, always));
                self.p().assume(fact);
                Term::NOTHING
            }
            name if (is_jump || matches!(name, "tirx.thread_return" | "tirx.ret")) && self.conditions.is_empty() => {
                let (terms, never) = (self.terms(&node.operands), self.p().truth(false));
                self.p().assume(never);
                Term { integer: None, is_plain: are_plain(&terms) }
            }
            brackets::ADDRESS => Term::plain(Some(self.address(&node.operands[0]))),
            name if name.starts_with(TILE_OPERATION) => {
                self.not_analyzed(name);
                Term::NOTHING
            }
            name => {
                if *has_effect {
                    self.effects += 1;
                    self.loops.iter().for_each(|&at| self.found.loops[at].has_effect = true);
                }
                let arguments = if name.starts_with(brackets::OBSERVE) { &[] } else { &node.operands[..] };
                let terms = self.arguments(if POINTERS.contains(&name) { "a pointer" } else { name }, node, arguments);
                self.opaque(node, &terms)
            }
        }
    }

    pub fn assumption(&mut self, fact: &Expr) -> Value {
        self.reading(|purpose| purpose.is_in_assumption = true, |this| this.value(fact))
    }

    /// Those of a call that is not known. If it is given a pointer, `consumer` is listed as not analyzed.
    pub fn arguments(&mut self, consumer: &str, call: &Expr, arguments: &[Expr]) -> Vec<Term> {
        let read = |argument: &Expr| {
            let is_element = POINTERS.contains(&call.name()) && *argument == call.operands[0];
            let element = argument.as_load().filter(|_| is_element);
            let handle = (argument.is_var() && argument.dtype.is_handle()).then_some(argument);
            if let Some(data) = element.map(|(buffer, ..)| &buffer.data).or(handle) {
                self.memory.give_up_on(data);
                self.not_analyzed(consumer);
            }
            let terms = match element {
                Some((_, indices, _)) => self.terms(indices).into_vec(),
                None if POINTERS.iter().any(|name| argument.calls(name)) => {
                    self.arguments(consumer, argument, &argument.operands)
                }
                None => return self.term(argument),
            };
            Term { integer: None, is_plain: are_plain(&terms) }
        };
        arguments.iter().map(read).collect()
    }

    fn if_then_else(&mut self, node: &Expr) -> Term {
        let is_in_index = self.purpose.is_in_index;
        let test = self.outermost(&node.operands[0], self.purpose.is_strict || !is_in_index);
        let condition = test.integer.unwrap_or_else(|| self.unknown(Interval::BOOL, 1).into());
        let other = (is_in_index && condition.exact != condition.wrapped).then_some(condition.exact);
        let readings = [condition.wrapped].into_iter().chain(other);
        let readings = Vec::from_iter(readings.map(|holds| self.unless_wrapped(holds, condition.wraps, DType::BOOL)));
        let [then, otherwise] = [1, 2].map(|arm| {
            let p = &mut self.found.program;
            let cases = Vec::from_iter(readings.iter().map(|&holds| if arm == 1 { holds } else { p.not(holds) }));
            self.conditions.extend(cases.into_iter().reduce(|a, b| p.or(a, b)));
            let term = self.term(&node.operands[arm]);
            self.conditions.pop();
            term
        });
        let is_plain = are_plain(&[test, then, otherwise]);
        let (Some(then), Some(otherwise)) = (then.integer, otherwise.integer) else {
            return self.whole(node, None, is_plain);
        };
        if is_plain {
            let p = self.p();
            let wrapped = p.select(condition.wrapped, then.wrapped, otherwise.wrapped);
            let exact = p.select(condition.exact, then.exact, otherwise.exact);
            let wraps = Wraps::any(p, [condition.wraps, then.wraps, otherwise.wraps]);
            return Term { integer: Some(Integer { wrapped, exact, wraps }), is_plain };
        }
        // A guard sees it as one variable, so one value has to stand for both readings.
        if is_in_index && !(then.has_one_reading() && otherwise.has_one_reading()) {
            return self.unbounded(node);
        }
        let holds = if other.is_some() { self.unknown(Interval::BOOL, 1) } else { readings[0] };
        let value = self.p().select(holds, then.wrapped, otherwise.wrapped);
        self.whole(node, Some(value), false)
    }
}
