//! Judges the accesses of a Triton kernel's TTIR, and adds the masks that are missing.

mod masks;
mod offsets;
mod reader;
mod syntax;
mod total;

use std::borrow::Cow;

use itertools::Itertools;
use pyo3::prelude::*;
use reader::{Reader, Site, open_grid};
use rustc_hash::FxHashMap;
use syntax::Tables;
use tileguard::host::{Action, Check, Decision, Effort, Program, Test};
use tileguard::ir::{Binary, limits};
use tileguard::prover::Interval;
use tileguard::ssa::{Id, Importer, Op};

use crate::program::{FindingTuple, failure, finding};

type Place = Option<(String, u32)>;

/// What a launch is known to have: for each argument its value, or the span of a pointer in elements, and its grid.
type Known = (Vec<Option<i64>>, [Option<i64>; 3]);

/// The kernel with the offset of every pointer.
type Traced = (Op, Tables, FxHashMap<Id, Id>);

#[pyclass(frozen, module = "tileguard._native")]
pub struct Ttir {
    /// The module as it was read, and the position of the kernel in it.
    module: Op,
    kernel: usize,
    tables: Tables,
    bases: FxHashMap<Id, usize>,
    traced: Traced,
    sites: Vec<Site>,
    /// The name and the place of each operation that may touch memory in a way that is not known.
    #[pyo3(get)]
    unanalyzed: Vec<(String, Place)>,
}

impl Ttir {
    fn arguments(&self) -> &[Id] {
        &self.traced.0.regions[0][0].arguments
    }

    fn read<'a>(&'a self, traced: &'a Traced, names: &[String], (values, grid): &Known) -> (Program, Reader<'a>) {
        let (function, tables, offsets) = traced;
        let types = tables.integer_types();
        let (mut im, mut spans) = (Importer::new(&types), Vec::new());
        for (at, &id) in self.arguments().iter().enumerate() {
            let (name, known) = (names.get(at).map_or("", |name| name), values.get(at).copied().flatten());
            let mut value = |name: &str, range| known.map(|it| im.p.int(it)).unwrap_or_else(|| im.p.input(name, range));
            let bytes = offsets::pointee_bytes(&tables.types[id]);
            let span = bytes.map(|_| value(&format!("span of {name}"), Interval::new(0, limits::BUFFER_BYTES.into())));
            if let Some(bits) = types[id].bits {
                let given = value(name, Interval::of_width(bits));
                let given = im.p.wrap(bits, given);
                im.set(id, given);
            }
            spans.push(span.zip(bytes).map(|(span, bytes)| im.p.binary_int(Binary::Mul, span, bytes)));
        }
        let (bases, grid) = (&self.bases, open_grid(&mut im, *grid));
        let mut reader = Reader { tables, bases, offsets, spans, grid, sites: Vec::new(), unanalyzed: Vec::new() };
        im.region(&function.regions[0], &mut reader);
        (im.p, reader)
    }
}

fn bits<'a>(checks: impl Iterator<Item = &'a Check>) -> u8 {
    checks.fold(0, |bits, check| bits | if check.test == Test::Lower { masks::LOWER } else { masks::UPPER })
}

#[pymethods]
impl Ttir {
    /// `text` is a module in the generic form.
    #[new]
    fn new(text: &str) -> PyResult<Self> {
        let unreadable = || crate::Error::new_err("this Triton prints its IR in a way that tileguard cannot read");
        let (module, tables) = syntax::parse(text).ok_or_else(unreadable)?;
        let functions = &module.regions.first().and_then(|region| region.first()).ok_or_else(unreadable)?.ops;
        let is_kernel = |op: &Op| op.name == "tt.func" && tables.property(op, "sym_visibility") != Some("\"private\"");
        let kernel = functions.iter().position(is_kernel).ok_or_else(unreadable)?;
        let mut calls_touch_memory = false;
        for (_, callee) in functions.iter().enumerate().filter(|&(at, _)| at != kernel) {
            offsets::each_op(&callee.regions, &mut |op| {
                calls_touch_memory |= op.operands.iter().any(|&id| offsets::is_pointer(&tables.types[id]))
            });
        }
        let (mut function, mut traced_tables) = (functions[kernel].clone(), tables.clone());
        let bases = offsets::bases(&function, &tables);
        let offsets = offsets::trace(&mut function, &mut traced_tables, &bases);
        let traced = (function, traced_tables, offsets);
        let mut this = Self { module, kernel, tables, bases, traced, sites: Vec::new(), unanalyzed: Vec::new() };
        let Reader { sites, mut unanalyzed, .. } = this.read(&this.traced, &[], &Known::default()).1;
        unanalyzed.retain(|(_, name)| calls_touch_memory || name != "tt.call");
        this.unanalyzed = unanalyzed.into_iter().map(|(handle, name)| (name, this.tables.place(handle))).collect();
        this.sites = sites;
        Ok(this)
    }

    #[getter]
    fn argument_count(&self) -> usize {
        self.arguments().len()
    }

    /// For each: the position of its pointer argument, what it does, and its place.
    #[getter]
    fn sites(&self) -> Vec<(usize, &'static str, Place)> {
        self.sites.iter().map(|site| (site.argument, site.verb, self.tables.place(site.handle))).collect()
    }

    fn findings(&self, py: Python, names: Vec<String>, known: Known) -> PyResult<Vec<FindingTuple>> {
        let findings = py.detach(|| self.read(&self.traced, &names, &known).0.findings(true)).map_err(failure)?;
        Ok(findings.into_iter().flatten().map(finding).collect())
    }

    /// For each site the checks that it needs, as bits, or `None` if it needs some and can take none. Then the handles
    /// of the divisions and shifts that have to be made total.
    fn plan(&self, py: Python, known: Known) -> PyResult<(Vec<Option<u8>>, Vec<usize>)> {
        let checks = |decision| match decision {
            Decision::Keep => Some(0),
            Decision::Rewrite(plan) => {
                let lanes = plan
                    .rungs
                    .iter()
                    .flat_map(|it| if let Action::Lanes(checks) = &it.action { &checks[..] } else { &[] });
                Some(bits(plan.guard.iter().chain(lanes)))
            }
            Decision::Unproved | Decision::Define(_) => None,
        };
        let (mut traced, mut made_total) = (Cow::Borrowed(&self.traced), Vec::new());
        loop {
            let decisions =
                py.detach(|| self.read(&traced, &[], &known).0.decisions(Effort::Search)).map_err(failure)?;
            let undefined = decisions.iter().flat_map(Decision::undefined).filter(|at| !made_total.contains(*at));
            let undefined = undefined.copied().unique().collect_vec();
            if undefined.is_empty() {
                return Ok((decisions.into_iter().map(checks).collect(), made_total));
            }
            let (function, tables, _) = traced.to_mut();
            total::make_total(function, tables, &undefined);
            made_total.extend(undefined);
        }
    }

    /// The module with the checks of `plan`, total forms for `undefined`, and a last argument for each of `spans`.
    fn masked(&self, plan: Vec<u8>, undefined: Vec<usize>, spans: Vec<(Vec<usize>, Option<String>, bool)>) -> String {
        let (mut module, mut tables) = (self.module.clone(), self.tables.clone());
        let open = self.sites.iter().zip(plan).filter(|&(_, checks)| checks != 0).collect_vec();
        let mut bases = self.bases.clone();
        bases.retain(|_, argument| open.iter().any(|(site, _)| site.argument == *argument));
        tables.spellings[module.handle].attributes.clear();
        let function = &mut module.regions[0][0].ops[self.kernel];
        total::make_total(function, &mut tables, &undefined);
        let offsets = offsets::trace(function, &mut tables, &bases);
        let checks = open.into_iter().map(|(site, checks)| (site.handle, checks)).collect();
        masks::Masker::new(&mut tables, &bases, &offsets, checks).run(function, &spans);
        tables.print(&module)
    }
}
