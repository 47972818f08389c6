//! The branches and loops of `scf`, and assertions.

use itertools::Itertools;

use super::{Block, Dialects, Id, Importer, Op};
use crate::host::{Interval, Value, Variable};
use crate::ir::Compare;

/// For each value that a branch or a loop hands on, its variable, if it is an integer.
type Carried = Vec<Option<Variable>>;

/// Translates nothing, so that a block can be read again for its arithmetic alone.
struct Silent;

impl Dialects for Silent {
    fn translate(&mut self, _: &mut Importer, _: &Op) -> bool {
        false
    }
}

impl Importer<'_> {
    pub(super) fn structured(&mut self, op: &Op, dialects: &mut dyn Dialects) -> bool {
        match &op.name[..] {
            "cf.assert" | "llvm.intr.assume" => {
                let fact = self.get(op.operands[0]);
                self.p.assume(fact);
            }
            "scf.if" => {
                let condition = self.get(op.operands[0]);
                self.branch(op, condition, dialects);
            }
            "scf.for" if self.types[op.operands[0]].bits > Some(1) => {
                let bounds = [0, 1, 2].map(|at| self.get(op.operands[at]));
                if op.ints("unsignedCmp").is_some() && bounds.iter().any(|&bound| self.p.range(bound).lo < 0) {
                    return false;
                }
                self.counted_loop(op, bounds, &op.operands[3..], dialects);
            }
            "scf.execute_region" if op.regions[0].len() == 1 => {
                let yielded = self.block(&op.regions[0][0], dialects);
                self.forward(&op.results, yielded);
            }
            "scf.index_switch" => self.switch(op, dialects),
            "scf.while" => self.while_loop(op, dialects),
            "scf.parallel" => {
                let bounds = [0, 1, 2].map(|at| self.get_all(op.segment(at)));
                self.nest(op, bounds, dialects);
            }
            "scf.forall" => {
                let lists = [(0, "staticLowerBound"), (1, "staticUpperBound"), (2, "staticStep")];
                let bounds = lists.map(|(at, name)| self.mixed(op, name, op.segment(at)));
                self.nest(op, bounds, dialects);
            }
            _ => return false,
        }
        true
    }

    /// A list whose constants are in an attribute, which leaves a mark for each operand.
    pub fn mixed(&mut self, op: &Op, attribute: &str, operands: &[Id]) -> Vec<Value> {
        let mut operands = operands.iter();
        let value = |&constant| match (constant == i64::MIN).then(|| operands.next()).flatten() {
            Some(&id) => self.get(id),
            None => self.p.int(constant),
        };
        op.ints(attribute).unwrap_or_default().iter().map(value).collect()
    }

    /// Variables of the types of `like`, which start as `first`, or as 0 past its end.
    fn carry(&mut self, like: &[Id], first: &[Id]) -> Carried {
        let variable = |(at, &id): (usize, &Id)| {
            let (bits, lanes) = (self.types[id].bits?, self.lanes(id));
            let first = match first.get(at) {
                Some(&first) => self.get(first),
                None => self.p.int(0),
            };
            Some(self.p.variable(bits, first, &lanes))
        };
        like.iter().enumerate().map(variable).collect()
    }

    fn read(&mut self, carried: &Carried, into: &[Id]) {
        for (variable, &id) in carried.iter().zip(into).filter_map(|(variable, id)| Some(((*variable)?, id))) {
            let value = self.p.read(variable);
            self.set(id, value);
        }
    }

    fn run_and_assign(&mut self, block: &Block, carried: &Carried, dialects: &mut dyn Dialects) {
        let yielded = self.block(block, dialects);
        for (variable, &id) in carried.iter().zip(yielded).filter_map(|(variable, id)| Some(((*variable)?, id))) {
            let value = self.get(id);
            self.p.assign(variable, value);
        }
    }

    /// An operation that runs its first region if `condition` holds and else its second, which may be empty.
    pub fn branch(&mut self, op: &Op, condition: Value, dialects: &mut dyn Dialects) {
        let carried = self.carry(&op.results, &[]);
        self.p.open_if(condition);
        for block in op.regions.iter().flatten() {
            self.run_and_assign(block, &carried, dialects);
            self.p.open_else();
        }
        self.p.close();
        self.read(&carried, &op.results);
    }

    /// Its first region is the default.
    fn switch(&mut self, op: &Op, dialects: &mut dyn Dialects) {
        let (value, carried) = (self.get(op.operands[0]), self.carry(&op.results, &[]));
        // MLIR folds a switch by all 64 bits, and lowers it to one on the low 32.
        let is_cut = self.p.choice("switch is cut to 32 bits", Interval::BOOL);
        let mut compared = [vec![value], self.p.ints(op.ints("cases").unwrap_or_default())].concat();
        for full in &mut compared {
            let low = self.p.wrap(32, *full);
            *full = self.p.select(is_cut, low, *full);
        }
        let cases = compared[1..].iter().map(|&case| self.p.compare(Compare::Eq, compared[0], case)).collect_vec();
        let misses = cases.iter().map(|&case| self.p.not(case)).collect_vec();
        for (region, is_taken) in op.regions.iter().zip([self.p.all(misses)].into_iter().chain(cases)) {
            self.p.open_if(is_taken);
            self.run_and_assign(&region[0], &carried, dialects);
            self.p.close();
        }
        self.read(&carried, &op.results);
    }

    /// A loop whose block takes the counter, and then the values that start as `first`.
    pub fn counted_loop(&mut self, op: &Op, bounds: [Value; 3], first: &[Id], dialects: &mut dyn Dialects) {
        let (body, carried) = (&op.regions[0][0], self.carry(first, first));
        let counter = self.p.open_wrapping_for(self.types[body.arguments[0]].bits.unwrap_or(64), bounds);
        self.set(body.arguments[0], counter);
        self.read(&carried, &body.arguments[1..]);
        self.run_and_assign(body, &carried, dialects);
        self.p.close();
        self.read(&carried, &op.results);
    }

    /// Loops over several counters at once, with their starts, ends and steps.
    pub fn nest(&mut self, op: &Op, [starts, ends, steps]: [Vec<Value>; 3], dialects: &mut dyn Dialects) {
        let body = &op.regions[0][0];
        let counters =
            itertools::izip!(starts, ends, steps).map(|it| self.p.open_wrapping_for(64, it.into())).collect_vec();
        counters.iter().zip(&body.arguments).for_each(|(&counter, &id)| self.set(id, counter));
        self.block(body, dialects);
        counters.iter().for_each(|_| self.p.close());
    }

    fn while_loop(&mut self, op: &Op, dialects: &mut dyn Dialects) {
        let ([before, after], carried) = ([0, 1].map(|at| &op.regions[at][0]), self.carry(&op.operands, &op.operands));
        self.p.open_repeat();
        self.read(&carried, &before.arguments);
        let tested = self.block(before, dialects);
        let goes_on = self.get(tested[0]);
        self.p.assume(goes_on);
        self.forward(&after.arguments, &tested[1..]);
        self.run_and_assign(after, &carried, dialects);
        self.p.close();
        // The test runs once more, and fails. One with regions is not read twice, as nested ones would multiply.
        if before.ops.iter().all(|op| op.regions.is_empty()) {
            before.ops.iter().flat_map(|op| &op.results).for_each(|&id| self.values[id] = None);
            self.read(&carried, &before.arguments);
            self.block(before, &mut Silent);
            let goes_on = self.get(tested[0]);
            let has_ended = self.p.not(goes_on);
            self.p.assume(has_ended);
            self.forward(&op.results, &tested[1..]);
        }
    }
}
