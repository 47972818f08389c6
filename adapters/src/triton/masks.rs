//! Adds the checks of a plan to the masks of a function.

use crate::ir::deep;
use crate::ssa::{Block, Id, Op};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::offsets::{constant, pointee_bytes};
use super::reader::access;
use super::syntax::{Tables, like, split};
use crate::host::Outside;

/// The ends of its tensor that a site tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ends {
    pub lower: bool,
    pub upper: bool,
}

impl Ends {
    pub const NONE: Self = Self { lower: false, upper: false };
    pub const BOTH: Self = Self { lower: true, upper: true };
}

/// All that makes a masked kernel differ from its original.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Masks {
    /// By site.
    pub ends: Vec<Ends>,
    pub outside: Outside,
    /// The handles of the divisions, shifts and conversions that get a total form.
    pub made_total: Vec<usize>,
}

/// A new argument, which is the span of some pointers in their elements.
pub struct SpanArgument {
    /// Their positions among the arguments.
    pub pointers: Vec<usize>,
    /// With no type it is 1, which Triton makes a constant, and takes no argument for.
    pub ty: Option<String>,
    pub is_multiple_of_16: bool,
}

pub struct Masker<'a> {
    tables: &'a mut Tables,
    bases: &'a FxHashMap<Id, usize>,
    offsets: &'a FxHashMap<Id, Id>,
    /// By handle: the number of each site that gets a mask, and its ends.
    sites: FxHashMap<usize, (usize, Ends)>,
    outside: Outside,
    /// The argument with an `i64` for each site, if the masks count.
    counts: Option<Id>,
    /// By argument: its span in its own elements as an `i64`, and the bytes of one.
    spans: FxHashMap<usize, (Id, i64)>,
    /// The new operations that go before the one with this handle.
    added: Vec<Op>,
    at: usize,
}

impl<'a> Masker<'a> {
    pub fn new(
        tables: &'a mut Tables,
        bases: &'a FxHashMap<Id, usize>,
        offsets: &'a FxHashMap<Id, Id>,
        sites: FxHashMap<usize, (usize, Ends)>,
        outside: Outside,
    ) -> Self {
        Self {
            tables,
            bases,
            offsets,
            sites,
            outside,
            counts: None,
            spans: FxHashMap::default(),
            added: Vec::new(),
            at: 0,
        }
    }

    fn push(&mut self, op: Op) -> Id {
        self.added.push(op);
        self.added[self.added.len() - 1].results[0]
    }

    fn op(&mut self, name: &str, operands: &[Id], ty: &str, properties: &str) -> Id {
        let op = self.tables.op(self.at, name, operands, Some(ty.into()), properties.into());
        self.push(op)
    }

    fn constant(&mut self, value: i64, ty: &str) -> Id {
        let op = constant(self.tables, self.at, value, ty);
        self.push(op)
    }

    pub fn run(mut self, function: &mut Op, spans: &[SpanArgument]) {
        self.at = function.handle;
        let mut arguments = function.regions[0][0].arguments.clone();
        let old = self.tables.property(function, "arg_attrs").map(|list| split(&list[1..list.len() - 1], ','));
        let mut promises =
            old.unwrap_or_else(|| vec!["{}"; arguments.len()]).into_iter().map(String::from).collect_vec();
        for SpanArgument { pointers, ty, is_multiple_of_16: is_round } in spans {
            arguments.extend(ty.clone().map(|ty| self.tables.value(ty)));
            promises.extend(ty.as_ref().map(|_| if *is_round { "{tt.divisibility = 16 : i32}" } else { "{}" }.into()));
            let span = match ty.as_deref() {
                None => self.constant(1, "i64"),
                Some("i64") => arguments[arguments.len() - 1],
                Some(_) => self.op("arith.extsi", &arguments[arguments.len() - 1..], "i64", ""),
            };
            let bytes = |at: usize| pointee_bytes(&self.tables.types[arguments[at]]).unwrap_or(1);
            self.spans.extend(pointers.iter().map(|&at| (at, (span, bytes(at)))));
        }
        if self.outside == Outside::Count {
            self.counts = Some(self.tables.value("!tt.ptr<i64>".into()));
            arguments.extend(self.counts);
            promises.push("{}".into());
        }
        let signature = format!("({}) -> ()", arguments.iter().map(|&id| &self.tables.types[id]).join(", "));
        self.tables.set_property(function, "function_type", &signature);
        self.tables.set_property(function, "arg_attrs", &format!("[{}]", promises.join(", ")));
        let entry = &mut function.regions[0][0];
        entry.arguments = arguments;
        entry.ops.splice(..0, std::mem::take(&mut self.added));
        self.regions(function);
    }

    fn regions(&mut self, op: &mut Op) {
        for block in op.regions.iter_mut().flatten() {
            for mut op in std::mem::take(&mut block.ops) {
                deep(|| self.regions(&mut op));
                match self.sites.get(&op.handle) {
                    Some(&(number, ends)) => self.guard(op, number, ends),
                    None => self.added.push(op),
                }
                block.ops.append(&mut self.added);
            }
        }
    }

    fn inside(&mut self, pointer: Id, ends: Ends) -> Id {
        let (offset, ty) = (self.offsets[&pointer], self.tables.types[pointer].clone());
        let ([wide, truth], mut tests) = (["i64", "i1"].map(|element| like(&ty, element)), Vec::new());
        if ends.lower {
            let zero = self.constant(0, &wide);
            tests.push(self.op("arith.cmpi", &[offset, zero], &truth, "predicate = 5 : i64"));
        }
        if ends.upper {
            let ((mut span, from), to) = (self.spans[&self.bases[&pointer]], pointee_bytes(&ty).unwrap_or(1));
            if from != to {
                let ratio = self.constant(from.max(to) / from.min(to), "i64");
                span = self.op(if from > to { "arith.muli" } else { "arith.divsi" }, &[span, ratio], "i64", "");
            }
            let span = if wide == "i64" { span } else { self.op("tt.splat", &[span], &wide, "") };
            tests.push(self.op("arith.cmpi", &[offset, span], &truth, "predicate = 2 : i64"));
        }
        if tests.len() == 1 { tests[0] } else { self.op("arith.andi", &tests, &truth, "") }
    }

    /// Traps on the lanes that `mask` leaves on and that are not `inside`, or counts them for the site with this number.
    fn observe(&mut self, number: usize, mask: Option<Id>, inside: Id) {
        let truth = self.tables.types[inside].clone();
        let all = self.constant(1, &truth);
        let mut lost = self.op("arith.xori", &[inside, all], &truth, "");
        lost = mask.map_or(lost, |mask| self.op("arith.andi", &[mask, lost], &truth, ""));
        let Some(counts) = self.counts else {
            let is_fine = self.op("arith.xori", &[lost, all], &truth, "");
            let message = "message = \"an access is outside its tensor\"";
            return self.added.push(self.tables.op(self.at, "tt.assert", &[is_fine], None, message.into()));
        };
        let (number, [pointers, wide]) =
            (self.constant(number as i64, "i32"), ["!tt.ptr<i64>", "i64"].map(|element| like(&truth, element)));
        let mut count = self.op("tt.addptr", &[counts, number], "!tt.ptr<i64>", "");
        if truth != "i1" {
            count = self.op("tt.splat", &[count], &pointers, "");
        }
        let (one, relaxed_add) = (self.constant(1, &wide), "atomic_rmw_op = 4 : i32, scope = 1 : i32, sem = 1 : i32");
        self.op("tt.atomic_rmw", &[count, one, lost], &wide, relaxed_add);
    }

    fn guard(&mut self, mut op: Op, number: usize, ends: Ends) {
        self.at = op.handle;
        let (inside, result) = (self.inside(op.operands[0], ends), op.results.first().copied());
        let fill = result.map(|result| self.constant(0, &self.tables.types[result].clone()));
        let position = access(&op.name).and_then(|(_, mask)| mask);
        if self.outside != Outside::Ignore {
            self.observe(number, position.and_then(|at| op.operands.get(at).copied()), inside);
        }
        let Some(position) = position else { return self.branch(op, inside, fill) };
        match op.operands.get(position) {
            Some(&mask) => {
                op.operands[position] = self.op("arith.andi", &[mask, inside], &self.tables.types[mask].clone(), "")
            }
            None => op.operands.push(inside),
        }
        let (Some(result), Some(fill)) = (result, fill) else { return self.added.push(op) };
        if op.name == "tt.load" {
            op.operands.resize(3, fill);
            self.tables.set_property(&op, "operandSegmentSizes", "array<i32: 1, 1, 1>");
            return self.added.push(op);
        }
        // An atomic gives no defined value in a lane that is off.
        op.results[0] = self.tables.value(self.tables.types[result].clone());
        let old = self.push(op);
        let select = self.tables.op(self.at, "arith.select", &[inside, old, fill], None, String::new());
        self.added.push(Op { results: vec![result], ..select });
    }

    /// For a scalar operation that takes no mask.
    fn branch(&mut self, mut op: Op, inside: Id, fill: Option<Id>) {
        let results = op.results.clone();
        op.results.iter_mut().for_each(|result| *result = self.tables.value(self.tables.types[*result].clone()));
        let [then, otherwise] =
            [&op.results[..], fill.as_slice()].map(|it| self.tables.op(self.at, "scf.yield", it, None, String::new()));
        let regions = [vec![op, then], vec![otherwise]].map(|ops| vec![Block { arguments: Vec::new(), ops }]).into();
        self.added.push(Op { results, regions, ..self.tables.op(self.at, "scf.if", &[inside], None, String::new()) });
    }
}
