//! Takes a launch through the driver. The second proof is of the TTIR that Triton itself makes of the mended module.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;
use tileguard_passes::Options;

use super::contract::Contract;
use super::doubts::Doubts;
use super::flow::Flow;
use super::kernel::{Error, Ttir};
use super::launch::{Argument, Launch, LimitKind, Meaning, Strided, Tensor};
use super::masks::{Ends, Masks, PRESENCE, SiteMask, may_be_absent, written_pointers};
use super::pointers::Traced;
use super::reader::{Breadth, Scope, read_bounds};
use super::total::Undefined;
use crate::host::{self, Adapter, Form, Outside, Program, Rewrite};
use crate::ir;
use crate::ssa::Op;

pub struct Legalized {
    /// `None` if the kernel runs as it is.
    pub masks: Option<Masks>,
    /// Whether an access that takes no mask stays unproved.
    pub has_unproved: bool,
    /// The tensors of which more than the span and the gaps has had a say.
    pub detailed: Vec<usize>,
}

/// Gives the TTIR that the host will compile for the kernel with these masks.
type Compile<'a, E> = &'a mut dyn FnMut(&Masks) -> Result<Arc<Ttir>, E>;

struct Reading {
    program: Program,
    /// The number of the site of each operation.
    numbers: Vec<usize>,
}

impl AsMut<Program> for Reading {
    fn as_mut(&mut self) -> &mut Program {
        &mut self.program
    }
}

struct LaunchAdapter<'a, E> {
    original: &'a Ttir,
    scope: Scope<'a>,
    /// The original, with the arithmetic of `masks`.
    traced: Cow<'a, Traced>,
    masks: Masks,
    compile: Compile<'a, E>,
    /// What `compile` has made of `masks`.
    masked: Option<Arc<Ttir>>,
    detailed: Vec<usize>,
    /// A first reading, which the search for overflow has made.
    first: Option<Reading>,
}

fn not_proved() -> Error {
    ir::Error::Internal { span: ir::Span::default(), message: "the masked kernel is not proved".into() }.into()
}

impl Ttir {
    /// Finds what a launch needs.
    pub fn legalize<E: From<Error>>(
        &self,
        launch: &Launch,
        options: Options,
        compile: Compile<E>,
    ) -> Result<Legalized, E> {
        self.legalize_in(Scope::exact(launch), options, compile)
    }

    /// Whether all launches that `contract` admits need just the `masks` of `launch`, which is one of them. `compiled`
    /// is what the host has made of those.
    pub fn holds_for(
        &self,
        contract: &Contract,
        launch: &Launch,
        options: Options,
        mended: Option<(&Masks, &Arc<Ttir>)>,
    ) -> bool {
        let mut compile =
            |masks: &Masks| mended.filter(|known| known.0 == masks).map(|known| known.1.clone()).ok_or_else(not_proved);
        let found = self.legalize_in(Scope { launch, breadth: Breadth::Contract(contract) }, options, &mut compile);
        found.is_ok_and(|found| !found.has_unproved && found.masks.as_ref() == mended.map(|known| known.0))
    }

    fn legalize_in<E: From<Error>>(&self, scope: Scope, options: Options, compile: Compile<E>) -> Result<Legalized, E> {
        let (mut masks, (mut model, numbers)) = (Masks::none(self), read_bounds(self, &self.traced, scope));
        if !model.suspects.is_empty() {
            let findings = model.program.findings(true).map_err(Error::from)?;
            let is_unsafe = |number| {
                numbers.iter().zip(&findings).any(|(&own, found)| own == number && found[0].counterexample.is_some())
            };
            masks.widened = self.overflows(scope, &model.suspects, &is_unsafe)?.widened;
        }
        let is_widened = !masks.widened.is_empty();
        let (traced, first) = match is_widened {
            true => (Cow::Owned(self.prepared(&masks)), None),
            false => (Cow::Borrowed(&self.traced), Some(Reading { program: model.program, numbers })),
        };
        let mut adapter =
            LaunchAdapter { original: self, scope, traced, masks, compile, masked: None, detailed: Vec::new(), first };
        let mut outcome = host::legalize(&mut adapter, options)?;
        if (is_widened || outcome.is_changed) && adapter.masked.is_none() {
            adapter.compile()?;
            outcome = host::legalize(&mut adapter, options)?;
        }
        if outcome.unproved.iter().any(|&at| outcome.reading.program.operation_at(at).form != Form::Fixed) {
            return Err(not_proved().into());
        }
        let LaunchAdapter { masks, masked, detailed, .. } = adapter;
        Ok(Legalized { masks: masked.map(|_| masks), has_unproved: !outcome.unproved.is_empty(), detailed })
    }

    /// Refuses a write whose index may be read before the start of a tensor, as in `Out[Ends[b - 1]]`.
    fn refuse_unclear_absence(&self, masks: &Masks) -> Result<(), Error> {
        let flow = Flow::of(&self.body.function);
        for load in flow.ops.iter().filter(|op| may_be_absent(op, &self.body.tables.types)) {
            let Some(number) = self.sites_of(load).find(|&number| masks.sites[number].ends.lower) else { continue };
            let inputs = flow.backward([load.operands[0]], |op| &op.operands);
            let is_opaque = |op: &Op| {
                matches!(&op.name[..], "tt.load" | "tt.atomic_rmw" | "tt.reduce" | "tt.scan" | "arith.fptosi")
            };
            let is_loaded = inputs.iter().any(|&id| flow.definition(id).is_some_and(is_opaque));
            if !is_loaded && !PRESENCE.between(&flow, [load.results[0]], written_pointers(&flow)).is_empty() {
                let site = &self.sites[number];
                return Err(Error::IndexBeforeStart {
                    place: self.place_of(site),
                    buffer: self.name(site.argument).into(),
                });
            }
        }
        Ok(())
    }
}

impl<E: From<Error>> LaunchAdapter<'_, E> {
    fn compile(&mut self) -> Result<(), E> {
        self.masks.assign_slots(self.original, self.scope.launch);
        self.masked = Some((self.compile)(&self.masks)?);
        Ok(())
    }

    /// The same launch, with the hidden arguments.
    fn launch_of_masked(&self) -> Launch {
        let mut launch = self.scope.launch.clone();
        launch.arguments.resize(self.original.argument_count(), Argument::Unknown);
        let slots = self.masks.slots.iter().filter(|slot| slot.kind.is_some());
        launch.arguments.extend(slots.map(|slot| Argument::Limit(slot.limits[0])));
        if self.masks.outside == Outside::Count {
            let counts = Strided {
                axes: vec![[self.masks.sites.len() as i64, 1]],
                element_bytes: 8,
                alignment: 8,
                storage: None,
            };
            launch.arguments.push(Argument::Tensor(Tensor::new(&counts, 8, None)));
        }
        launch
    }

    fn mask(&self, number: usize, Rewrite { bounds, .. }: &Rewrite, doubts: Doubts) -> Result<SiteMask, Error> {
        let (site, ttir) = (&self.original.sites[number], self.original);
        let (place, buffer) = (ttir.place_of(site), ttir.name(site.argument).to_owned());
        let tensor = self.scope.launch.tensor(site.argument).ok_or_else(not_proved)?;
        if tensor.alignment < site.bytes {
            return Err(Error::Misaligned { place, buffer, bytes: site.bytes });
        }
        if doubts.is_ambiguous {
            return Err(Error::Ambiguous { place, access: site.verb.into(), buffer });
        }
        // Whether a column needs a mask takes a counterexample in the very launch.
        let has_open_column = doubts.has_varying_pitch || doubts.columns.iter().any(|column| column.open != Ends::NONE);
        if has_open_column && matches!(self.scope.breadth, Breadth::Contract(_)) {
            return Err(not_proved());
        }
        let ends = Ends::of(bounds.iter().filter(|check| check.bound == 0));
        let gaps = if bounds.iter().any(|check| check.bound > 0) { tensor.gap_count() } else { 0 };
        if gaps > 0 && !tensor.has_clear_gaps(site.bytes / ttir.pointee_bytes(site.argument).unwrap_or(1), Some) {
            return Err(Error::Interleaved { place, buffer });
        }
        let has_plain_rows = tensor.meaning != Some(Meaning::Storage) && tensor.span[0] == 0 && gaps == 0;
        let in_one_row = doubts.columns.iter().find(|column| {
            let is_held = column.open == Ends::NONE || column.lacks_mask;
            is_held && has_plain_rows && matches!(column.limit, LimitKind::Columns { pitches: None, .. })
        });
        let by_row = in_one_row.map(|column| column.split.clone());
        let columns = doubts.columns.into_iter().filter(|column| column.lacks_mask);
        Ok(SiteMask {
            ends,
            by_row,
            columns: columns.map(|column| (column.split, column.limit, column.open)).collect(),
            gaps,
        })
    }

    /// For a compiled kernel that is not proved. Triton may have merged or dropped accesses, so its sites are not the
    /// original's. Each that has a mask gets a plain one at both ends, and then each that can.
    fn strengthen(&mut self) {
        let strong = |(site, mask): (&super::sites::Site, &SiteMask)| {
            let gaps = self.scope.launch.tensor(site.argument).map_or(0, Tensor::gap_count);
            SiteMask { ends: Ends::BOTH, by_row: None, gaps: if mask.gaps > 0 { gaps } else { 0 }, ..mask.clone() }
        };
        let pairs = || self.original.sites.iter().zip(&self.masks.sites);
        let of_masked = pairs()
            .map(|pair| if *pair.1 == SiteMask::default() { pair.1.clone() } else { strong(pair) })
            .collect_vec();
        let of_all =
            pairs().map(|pair| if pair.0.form == Form::Fixed { pair.1.clone() } else { strong(pair) }).collect();
        self.masks.sites = if of_masked == self.masks.sites { of_all } else { of_masked };
    }
}

impl<E: From<Error>> Adapter for LaunchAdapter<'_, E> {
    type Reading = Reading;
    type Error = E;

    fn read(&mut self) -> Result<Reading, E> {
        if let Some(reading) = self.first.take() {
            return Ok(reading);
        }
        let (model, numbers) = match &self.masked {
            Some(masked) => {
                read_bounds(masked, &masked.traced, Scope { launch: &self.launch_of_masked(), ..self.scope })
            }
            None => read_bounds(self.original, &self.traced, self.scope),
        };
        Ok(Reading { program: model.program, numbers })
    }

    fn define(&mut self, _: &mut Reading, labels: &[usize]) -> Result<bool, E> {
        let undefined = labels.iter().map(|&label| Undefined::of(label)).collect_vec();
        let is_new = self.masked.is_none() && !undefined.iter().any(|one| self.masks.made_total.contains(one));
        if is_new {
            self.masks.made_total.extend(undefined);
            self.traced = Cow::Owned(self.original.prepared(&self.masks));
        }
        Ok(is_new)
    }

    fn write(&mut self, reading: &mut Reading, rewrites: &[(usize, Rewrite)]) -> Result<(), E> {
        let before = self.masks.sites.clone();
        if self.masked.is_some() {
            self.strengthen();
        } else {
            let open = rewrites.iter().map(|&(at, _)| reading.numbers[at]).collect_vec();
            let mut doubts = self.original.doubts(&self.traced, self.scope, &open)?;
            for (&number, (_, rewrite)) in open.iter().zip(rewrites) {
                self.masks.sites[number] = self.mask(number, rewrite, doubts.remove(&number).unwrap_or_default())?;
                self.masks.outside = rewrite.plan.outside[0];
            }
            self.detailed = open.iter().map(|&number| self.original.sites[number].argument).sorted().dedup().collect();
            if self.masks.outside != Outside::Trap {
                self.original.refuse_unclear_absence(&self.masks)?;
            }
        }
        if self.masks.sites == before { Err(not_proved().into()) } else { self.compile() }
    }

    fn error(&self, error: ir::Error) -> E {
        Error::from(error).into()
    }
}
