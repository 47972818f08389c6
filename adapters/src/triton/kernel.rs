//! One specialization of a kernel, and its model for a launch.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::masks::{Ends, Masker, Masks, SpanArgument};
use super::reader::{Reader, Site, open_grid};
use super::syntax::{self, SyntaxError, Tables};
use super::{offsets, total};
use crate::Place;
use crate::host::{self, Interval, Program, Report, View};
use crate::ir::{self, limits};
use crate::ssa::{Id, Importer, Op};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("tileguard cannot read the IR that this Triton prints: {0}")]
    Syntax(#[from] SyntaxError),
    #[error("the module has no kernel")]
    NoKernel,
    /// A passed limit, or a fault of tileguard.
    #[error(transparent)]
    Analysis(#[from] ir::Error),
}

/// What is known of a launch. `None` stands for any value.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// For each argument its value, or the span of a pointer in its elements.
    pub arguments: Vec<Option<i64>>,
    pub grid: [Option<i64>; 3],
    /// Each pointer whose span is passed as an argument, with that argument. Both are positions.
    pub passed_spans: Vec<(usize, usize)>,
}

/// The kernel with operations that work out the offset of every pointer.
#[derive(Clone)]
pub(super) struct Traced {
    pub function: Op,
    pub tables: Tables,
    offsets: FxHashMap<Id, Id>,
}

pub struct Ttir {
    /// The module as it was read, and the position of the kernel in it.
    module: Op,
    kernel: usize,
    tables: Tables,
    bases: FxHashMap<Id, usize>,
    pub(super) traced: Traced,
    pub(super) sites: Vec<Site>,
    /// The name and the place of each operation that may touch memory in a way that is not known.
    pub unanalyzed: Vec<(String, Place)>,
}

impl Ttir {
    /// `text` is a module that Triton has verified, in MLIR's generic form.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (module, tables) = syntax::parse(text)?;
        let functions = &module.regions.first().and_then(|region| region.first()).ok_or(Error::NoKernel)?.ops;
        let is_kernel = |op: &Op| op.name == "tt.func" && tables.property(op, "sym_visibility") != Some("\"private\"");
        let kernel = functions.iter().position(is_kernel).ok_or(Error::NoKernel)?;
        let mut calls_touch_memory = false;
        for (_, callee) in functions.iter().enumerate().filter(|&(at, _)| at != kernel) {
            offsets::each_op(&callee.regions, &mut |op| {
                calls_touch_memory |= op.operands.iter().any(|&id| offsets::is_pointer(&tables.types[id]))
            });
        }
        let (mut function, mut traced_tables) = (functions[kernel].clone(), tables.clone());
        let bases = offsets::bases(&function, &tables);
        let offsets = offsets::trace(&mut function, &mut traced_tables, &bases);
        let traced = Traced { function, tables: traced_tables, offsets };
        let mut this = Self { module, kernel, tables, bases, traced, sites: Vec::new(), unanalyzed: Vec::new() };
        let Reader { sites, mut unanalyzed, .. } = this.read(&this.traced, &[], &Launch::default()).1;
        unanalyzed.retain(|(_, name)| calls_touch_memory || name != "tt.call");
        this.unanalyzed = unanalyzed.into_iter().map(|(handle, name)| (name, this.tables.place(handle))).collect();
        this.sites = sites;
        Ok(this)
    }

    pub fn argument_count(&self) -> usize {
        self.traced.function.regions[0][0].arguments.len()
    }

    /// For each site: the position of its pointer argument, what it does, and its place.
    pub fn sites(&self) -> Vec<(usize, &'static str, Place)> {
        self.sites.iter().map(|site| (site.argument, site.verb.into(), self.tables.place(site.handle))).collect()
    }

    /// The model of a launch. `names` are those of the arguments.
    pub fn model(&self, names: &[String], launch: &Launch) -> Program {
        self.read(&self.traced, names, launch).0
    }

    pub(super) fn read<'a>(&'a self, traced: &'a Traced, names: &[String], launch: &Launch) -> (Program, Reader<'a>) {
        let Traced { function, tables, offsets } = traced;
        let types = tables.integer_types();
        let (mut im, arguments) = (Importer::new(&types), &function.regions[0][0].arguments);
        let value = |p: &mut Program, at: usize, prefix: &str, range| match launch.arguments.get(at).copied().flatten()
        {
            Some(known) => p.int(known),
            None => p.input(&format!("{prefix}{}", names.get(at).map_or("", |name| name)), range),
        };
        for (at, &id) in arguments.iter().enumerate() {
            if let Some(bits) = types[id].bits {
                let given = value(&mut im.p, at, "", Interval::of_width(bits));
                let given = im.p.wrap(bits, given);
                im.set(id, given);
            }
        }
        let mut tensors = FxHashMap::default();
        for (at, &id) in arguments.iter().enumerate() {
            let Some(bytes) = offsets::pointee_bytes(&tables.types[id]) else { continue };
            let span = match launch.passed_spans.iter().find(|&&(pointer, _)| pointer == at) {
                Some(&(_, passed)) => {
                    let span = im.get(arguments[passed]);
                    let is_span = [(ir::Compare::Ge, 0), (ir::Compare::Le, limits::BUFFER_BYTES as i64)]
                        .map(|(op, end)| im.p.compare_int(op, span, end));
                    is_span.into_iter().for_each(|fact| im.p.assume(fact));
                    span
                }
                None => value(&mut im.p, at, "span of ", Interval::new(0, limits::BUFFER_BYTES.into())),
            };
            tensors.insert(
                at,
                Rc::new(View { is_flat: true, ..View::row_major(&mut im.p, at, bytes as u32 * 8, vec![span]) }),
            );
        }
        let (bases, grid) = (&self.bases, open_grid(&mut im, launch.grid));
        let mut reader = Reader { tables, bases, offsets, tensors, grid, sites: Vec::new(), unanalyzed: Vec::new() };
        im.region(&function.regions[0], &mut reader);
        (im.p, reader)
    }

    /// The verdicts on a launch of the kernel as it is written.
    pub fn report(&self, names: &[String], launch: &Launch) -> Result<Report<Place>, Error> {
        let describe = |at: usize| (self.tables.place(self.sites[at].handle), self.sites[at].operation.clone());
        let sites = self.model(names, launch).sites(describe, |argument| names[argument].clone())?;
        let mut report = Report { name: String::new(), sites, suggestion: None };
        if !report.is_proved() {
            report.suggestion = self.suggestion(names, launch)?;
        }
        let unanalyzed = self.unanalyzed.iter().cloned();
        report.sites.extend(unanalyzed.map(|(name, place)| host::Site::not_analyzed(place, name, String::new())));
        Ok(report)
    }

    /// A contract for every launch if one is found, and else one on the spans for these scalars and this grid.
    fn suggestion(&self, names: &[String], launch: &Launch) -> Result<Option<String>, Error> {
        if let Some(general) = self.model(names, &Launch::default()).suggestion()? {
            return Ok(Some(general));
        }
        let mut any_spans = launch.clone();
        self.bases
            .values()
            .for_each(|&pointer| any_spans.arguments.get_mut(pointer).into_iter().for_each(|span| *span = None));
        Ok(self.model(names, &any_spans).suggestion()?)
    }

    /// The module with `masks`. It takes one more argument for each of `spans`, and then one for the counts, if it counts.
    pub fn masked(&self, masks: &Masks, spans: &[SpanArgument]) -> String {
        let (mut module, mut tables) = (self.module.clone(), self.tables.clone());
        let open =
            self.sites.iter().zip(&masks.ends).enumerate().filter(|(_, (_, ends))| **ends != Ends::NONE).collect_vec();
        let mut bases = self.bases.clone();
        bases.retain(|_, argument| open.iter().any(|(_, (site, _))| site.argument == *argument));
        tables.spellings[module.handle].attributes.clear();
        let function = &mut module.regions[0][0].ops[self.kernel];
        total::make_total(function, &mut tables, &masks.made_total);
        let offsets = offsets::trace(function, &mut tables, &bases);
        let sites = open.into_iter().map(|(number, (site, &ends))| (site.handle, (number, ends))).collect();
        Masker::new(&mut tables, &bases, &offsets, sites, masks.outside).run(function, spans);
        tables.print(&module)
    }
}
