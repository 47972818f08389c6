//! Works out, for each lane of a value, whether all that it is computed from is sound: that no index was read outside
//! its tensor, or that no offset overflowed.

use super::edit::{Body, Companions, Emitter, Shadow};
use super::flow::{Flow, Ids, is_move};
use super::syntax::shape_and_element;
use crate::ssa::{Id, Op};

pub struct Flags<'a> {
    /// Whether a loaded value is unsound where its address is.
    pub passes_loads: bool,
    /// The flag that the result of an operation has whatever its operands are.
    pub of_result: &'a dyn Fn(&Op) -> Option<Id>,
    /// A further test of an operand, where an operation uses it.
    pub of_use: &'a dyn Fn(&mut Emitter, &Op, Id) -> Option<Id>,
}

impl Flags<'_> {
    /// The operands whose lanes go into the same lanes of the result. A loop's counter starts afresh.
    fn inputs<'o>(&self, op: &'o Op) -> &'o [Id] {
        let is_elementwise = ["arith.", "math."].iter().any(|dialect| op.name.starts_with(dialect))
            || matches!(
                &op.name[..],
                "tt.addptr" | "tt.bitcast" | "tt.elementwise_inline_asm" | "tt.extern_elementwise"
            );
        match &op.name[..] {
            "tt.load" if self.passes_loads => &op.operands[..1],
            _ if op.results.len() == 1 && (is_elementwise || is_move(op)) => &op.operands,
            _ => &[],
        }
    }

    /// The values between `seeds`, which may be unsound, and `roots`.
    pub fn between(
        &self,
        flow: &Flow,
        seeds: impl IntoIterator<Item = Id>,
        roots: impl IntoIterator<Item = Id>,
    ) -> Ids {
        &flow.forward(seeds, |op| self.inputs(op)) & &flow.backward(roots, |op| self.inputs(op))
    }

    /// Gives each of those values its flag.
    pub fn trace(&self, body: &mut Body, seeds: Vec<Id>, roots: Vec<Id>) -> Companions {
        let wanted = self.between(&Flow::of(&body.function), seeds, roots);
        body.shadow(&wanted, self)
    }
}

impl Shadow for Flags<'_> {
    const ELEMENT: &'static str = "i1";

    fn plain(&self, emit: &mut Emitter, id: Id) -> Id {
        emit.constant(1, emit.like(id, "i1"))
    }

    fn derive(&self, emit: &mut Emitter, op: &Op, of: &dyn Fn(&mut Emitter, Id) -> Id) -> Id {
        let (result, inputs) = (op.results[0], self.inputs(op));
        let flag = |&input: &Id| {
            let flags = [Some(of(emit, input)), (self.of_use)(emit, op, input)];
            let flag = emit.all(flags.into_iter().flatten()).unwrap_or(input);
            if is_move(op) { emit.again(op, &[flag], "i1") } else { emit.spread(flag, result) }
        };
        let mut flags = Vec::from_iter(inputs.iter().map(flag));
        match (&op.name[..], &flags[..]) {
            ("arith.select", &[condition, a, b]) => flags = vec![condition, emit.arith("select", &[inputs[0], a, b])],
            // A side that is soundly false decides a conjunction.
            ("arith.andi", &[a, b]) if shape_and_element(&emit.tables.types[result]).1 == "i1" => {
                let [first, second] = [(a, inputs[0]), (b, inputs[1])].map(|(flag, side)| {
                    let is_false = emit.not(side);
                    emit.arith("andi", &[flag, is_false])
                });
                let (both, either) = (emit.arith("andi", &[a, b]), emit.arith("ori", &[first, second]));
                flags = vec![emit.arith("ori", &[both, either])];
            }
            _ => {}
        }
        emit.all(flags.into_iter().chain((self.of_result)(op))).unwrap_or_else(|| self.plain(emit, result))
    }
}
