//! Finds the arithmetic that overflows on its way to a pointer, or to the mask, the branch or the loop that governs one.
//!
//! A wrap in a sum or a product is an overflow. One that goes on through an operator on bits is a hash. Through a
//! quotient, a remainder or a cast it may be either, and the tensor decides: it is an overflow if it is seen to take the
//! access outside, or, but for a remainder, if the access is proved to be inside without it.

use itertools::Itertools;

use super::amounts::{Amounts, Reach, adds_lanes, summands, wrapping};
use super::edit::{Companions, Emitter};
use super::flags::Flags;
use super::flow::{Flow, Ids, each_op};
use super::kernel::{Error, Ttir};
use super::pointers::Traced;
use super::reader::{Breadth, REQUIRE, Scope, Suspects, read, read_bounds};
use super::sites::{Site, access, mask_of};
use super::syntax::integer_bits;
use super::widen::{Widened, unsigned_parts, widen};
use crate::Place;
use crate::host::Finding;
use crate::ir::Compare;
use crate::ssa::{Id, Op};

/// Of one site.
pub struct Overflow {
    /// The results that may overflow and have a say in it, in the order of their operations.
    pub culprits: Vec<Id>,
    /// Of the question whether none does.
    pub finding: Finding,
}

#[derive(Default)]
pub struct Overflows {
    /// By site, as far as there are any.
    pub by_site: Vec<Option<Overflow>>,
    /// What has to be wide so that none happens.
    pub widened: Vec<Id>,
}

fn condition_of(op: &Op) -> Option<Id> {
    matches!(&op.name[..], "scf.if" | "scf.condition" | "cf.cond_br").then(|| op.operands[0]).or_else(|| mask_of(op))
}

/// The values that the search is among.
struct Search<'a> {
    ttir: &'a Ttir,
    amounts: Amounts<'a>,
    suspects: &'a Suspects,
}

impl Search<'_> {
    /// `counts_casts` is for where the tensor has decided.
    fn seeds(&self, parts: &Ids, counts_casts: bool) -> Ids {
        let (flow, Suspects { signed, unsigned, cuts }) = (&self.amounts.flow, self.suspects);
        let hides_a_wrap = |op: &Op| op.name == "arith.extui" && !unsigned_parts(flow, op).is_disjoint(unsigned);
        let is_cast = |id: &Id| cuts.contains(id) || flow.definition(*id).is_some_and(hides_a_wrap);
        parts.iter().copied().filter(|id| signed.contains(id) || counts_casts && is_cast(id)).collect()
    }

    /// All that `roots` are computed from, up to any loads.
    fn inputs(&self, roots: impl IntoIterator<Item = Id>) -> Ids {
        self.amounts.flow.backward(roots, |op| if access(op).is_some() { &[] } else { &op.operands })
    }

    /// The amounts of the comparisons of positions, with those of loops.
    fn compared(&self, offsets: &Ids, counts: impl Fn(Id) -> bool) -> Ids {
        let of_loops =
            self.ttir.loops.iter().flat_map(|own| own.tests).filter_map(|id| self.amounts.flow.definition(id));
        let comparisons = self.amounts.comparisons(offsets).into_iter().chain(of_loops);
        let sides = comparisons.filter(|op| counts(op.results[0])).flat_map(|op| op.operands.clone());
        self.amounts.parts(sides, Reach::QUOTIENTS)
    }

    /// What has to be wide with `seeds`, among `offsets` and what is compared with those.
    fn spread(&self, seeds: &Ids, offsets: &Ids) -> Vec<Id> {
        let counters = self.ttir.loops.iter().filter(|own| seeds.contains(&own.next)).map(|own| own.counter);
        let known = offsets | &self.compared(offsets, |_| true);
        self.amounts.made_of(seeds.iter().copied().chain(counters), &known).into_iter().sorted().collect()
    }

    /// The amounts in the sites' offsets, and those of them that may overflow.
    fn in_offsets(&self, scope: Scope, is_unsafe: &dyn Fn(usize) -> bool) -> Result<[Ids; 2], Error> {
        let (mut offsets, mut seeds, mut doubtful) = (Ids::default(), Ids::default(), Vec::new());
        // A contract has to hold for whatever the tensors of its launches would decide.
        let is_exact = matches!(scope.breadth, Breadth::Exact);
        for (number, site) in self.ttir.sites.iter().enumerate() {
            let reach = if is_unsafe(number) { Reach::ALL_BUT_HASHES } else { Reach::SUMS };
            let [sure, further] = [reach, Reach { hashes: is_exact, ..Reach::QUOTIENTS }]
                .map(|reach| self.amounts.parts([site.pointer], reach));
            let (sure_seeds, further_seeds) = (self.seeds(&sure, is_unsafe(number)), self.seeds(&further, true));
            if !further_seeds.is_subset(&sure_seeds) {
                doubtful.push((number, further_seeds, further));
            }
            offsets.extend(sure);
            seeds.extend(sure_seeds);
        }
        if is_exact && !doubtful.is_empty() {
            let [all_seeds, all_offsets] = doubtful
                .iter()
                .fold([seeds.clone(), offsets.clone()], |[seeds, offsets], own| [&seeds | &own.1, &offsets | &own.2]);
            let mut body = self.ttir.body.clone();
            widen(&mut body, &self.spread(&all_seeds, &all_offsets));
            let (mut model, numbers) = read_bounds(self.ttir, &Traced::new(body, &self.ttir.bases), scope);
            let findings = model.program.findings(false)?;
            doubtful
                .retain(|own| numbers.iter().zip(&findings).any(|(&at, found)| at == own.0 && found[0].is_proved()));
        }
        for (_, own_seeds, own_offsets) in doubtful {
            seeds.extend(own_seeds);
            offsets.extend(own_offsets);
        }
        Ok([offsets, seeds])
    }

    /// The conditions that decide whether a site runs, and for which lanes.
    fn conditions(&self, site: &Site) -> Vec<Id> {
        let (mut conditions, inputs) = (Vec::from_iter(site.mask), self.inputs([site.pointer]));
        for op in &self.amounts.flow.ops {
            let mut encloses = false;
            each_op(&op.regions, &mut |inner| encloses |= inner.handle == site.handle);
            let governs = encloses || matches!(&op.name[..], "scf.condition" | "cf.cond_br");
            conditions.extend(condition_of(op).filter(|_| governs));
            let hands_on = || op.results.iter().any(|id| inputs.contains(id));
            let of_loop = self.ttir.loops.iter().filter(|own| own.handle == op.handle && (encloses || hands_on()));
            conditions.extend(of_loop.flat_map(|own| own.tests));
        }
        conditions
    }
}

impl Ttir {
    /// The operator, the bits and the place of the operation that gives `id`.
    pub(super) fn describe_overflow(&self, id: Id) -> (&'static str, u32, Place) {
        let flow = Flow::of(&self.body.function);
        let extension = flow.definition(id).filter(|op| op.name == "arith.extui");
        let id = extension.and_then(|op| unsigned_parts(&flow, op).into_iter().min()).unwrap_or(id);
        let (op, bits) = (flow.definition(id), integer_bits(&self.body.tables.types[id]).unwrap_or(32));
        let operator =
            op.and_then(wrapping).map_or(if op.is_some_and(adds_lanes) { "sum" } else { "to" }, |wrapping| wrapping.1);
        (operator, bits, op.and_then(|op| self.body.tables.place(op.handle)))
    }

    /// `is_unsafe` says which sites have been seen to go outside.
    pub(super) fn overflows(
        &self,
        scope: Scope,
        suspects: &Suspects,
        is_unsafe: &dyn Fn(usize) -> bool,
    ) -> Result<Overflows, Error> {
        if suspects.is_empty() {
            return Ok(Overflows::default());
        }
        let search = Search { ttir: self, amounts: Amounts::new(&self.body), suspects };
        let [offsets, mut seeds] = search.in_offsets(scope, is_unsafe)?;
        let conditions = self.sites.iter().map(|site| search.conditions(site)).collect_vec();
        let (flow, deciding) = (&search.amounts.flow, search.inputs(conditions.iter().flatten().copied()));
        // Any loaded integer may overflow. That is worth 64 bits only where it moves a pointer.
        let loads = flow.ops.iter().filter(|op| access(op).is_some()).flat_map(|op| op.results.clone());
        let loaded = flow.forward(loads, |op| &op.operands);
        seeds.extend(&search.seeds(&search.compared(&offsets, |id| deciding.contains(&id)), false) - &loaded);
        if seeds.is_empty() {
            return Ok(Overflows::default());
        }

        let (traced, flags) = self.with_flags_of_overflow(&search.spread(&seeds, &offsets), &conditions);
        let mut of_pointers = Vec::new();
        let mut model = read(self, &traced, scope, &mut |visit| {
            if let Some(&flag) = flags.get(&visit.site.pointer) {
                of_pointers.push((visit.require(flag), visit.number));
            }
        });
        let findings = model.program.findings(true)?;
        let of_site = |(number, site): (usize, &Site)| {
            let of_pointer = of_pointers.iter().filter(|own| own.1 == number).map(|own| (own.0, site.pointer));
            let of_conditions = conditions[number].iter().cartesian_product(&model.required);
            let of_conditions =
                of_conditions.filter(|(id, own)| flags.get(id) == Some(&own.1)).map(|(&id, own)| (own.0, id));
            let open =
                of_pointer.chain(of_conditions).filter(|&(at, _)| !findings[at][0].open.is_empty()).collect_vec();
            let &(worst, root) = open.iter().min_by_key(|&&(at, _)| findings[at][0].counterexample.is_none())?;
            let [first, all] = [search.inputs([root]), search.inputs(open.iter().map(|own| own.1))];
            let culprits = (&all & &seeds).into_iter().sorted_by_key(|id| (!first.contains(id), *id)).collect();
            Some(Overflow { culprits, finding: findings[worst][0].clone() })
        };
        let by_site = self.sites.iter().enumerate().map(of_site).collect_vec();
        let culprits = by_site.iter().flatten().flat_map(|overflow| overflow.culprits.clone()).collect();
        Ok(Overflows { widened: search.spread(&culprits, &offsets), by_site })
    }

    /// The kernel with `widened` wide, and for its pointers and conditions whether they would be the same without that.
    fn with_flags_of_overflow(&self, widened: &[Id], conditions: &[Vec<Id>]) -> (Traced, Companions) {
        let mut body = self.body.clone();
        let Widened { signed, unsigned } = widen(&mut body, widened);
        let (flow, mut formulas) = (Flow::of(&body.function), signed.clone());
        // A wide value is defined as a copy of its formula.
        for (&wide, &bits) in &signed {
            flow.definition(wide).into_iter().for_each(|copy| _ = formulas.entry(copy.operands[0]).or_insert(bits));
        }
        // An overflow in a sum may cancel, so a value is tested only where more than its low bits is used.
        let range = |op: &Op, id: Id| match (signed.get(&id), unsigned.get(&id)) {
            (Some(bits), _) if summands(op).is_empty() || formulas.get(&op.results[0]) != Some(bits) => {
                Some([-1 << (bits - 1), (1 << (bits - 1)) - 1])
            }
            (_, bits) => bits.map(|bits| [0, (1 << bits) - 1]),
        };
        let users = flow.ops.iter().filter(|op| op.regions.is_empty() && op.results.len() == 1);
        let users =
            users.filter(|op| op.operands.iter().any(|&id| range(op, id).is_some())).map(|op| op.results[0]).collect();
        let fits = |emit: &mut Emitter, op: &Op, id: Id| {
            let [least, most]: [i64; 2] = range(op, id)?;
            let ends = [emit.compare_int(Compare::Ge, id, least), emit.compare_int(Compare::Le, id, most)];
            emit.all(ends)
        };
        let roots = self.sites.iter().map(|site| site.pointer).chain(conditions.iter().flatten().copied()).collect();
        let flags = Flags { passes_loads: false, of_result: &|_| None, of_use: &fits }.trace(&mut body, users, roots);

        // A condition that overflows may turn off the very lanes in which that shows, so it is asked about by itself.
        let of_loops: Ids =
            self.loops.iter().flat_map(|own| own.tests).filter_map(|id| flags.get(&id).copied()).collect();
        body.edit(|emit, op| {
            let require = |emit: &mut Emitter, flag: Option<Id>| {
                emit.ops.extend(flag.map(|flag| emit.tables.op(emit.at, REQUIRE, &[flag], None, String::new())));
            };
            let defined = op.results.first().copied().filter(|result| of_loops.contains(result));
            require(emit, condition_of(&op).and_then(|id| flags.get(&id).copied()));
            emit.ops.push(op);
            require(emit, defined);
        });
        (Traced::new(body, &self.bases), flags)
    }
}
