//! Takes a launch through the driver. The second proof is of the TTIR that Triton itself makes of the masked module.

use std::borrow::Cow;
use std::sync::Arc;

use tileguard_passes::Options;

use super::kernel::{Error, Launch, Traced, Ttir};
use super::masks::{Ends, Masks};
use super::total;
use crate::host::{self, Adapter, Form, Outside, Program, Rewrite, Test};
use crate::ir;

pub struct Legalized {
    /// `None` if the kernel runs as it is.
    pub masks: Option<Masks>,
    /// Whether an access that takes no mask stays unproved.
    pub has_unproved: bool,
}

/// The TTIR that the host makes of a masked kernel, and the same launch of that.
type Compiled = (Arc<Ttir>, Launch);

struct Reading(Program);

impl AsMut<Program> for Reading {
    fn as_mut(&mut self) -> &mut Program {
        &mut self.0
    }
}

struct LaunchAdapter<'a, E> {
    original: &'a Ttir,
    launch: &'a Launch,
    /// The original, with the total forms so far.
    traced: Cow<'a, Traced>,
    masks: Masks,
    compile: &'a mut dyn FnMut(&Masks) -> Result<Compiled, E>,
    /// What `compile` has made of `masks`.
    masked: Option<Compiled>,
}

impl Ttir {
    /// Finds the masks that a launch needs. What `compile` makes of them is then proved.
    pub fn legalize<E: From<Error>>(
        &self,
        launch: &Launch,
        options: Options,
        compile: &mut dyn FnMut(&Masks) -> Result<Compiled, E>,
    ) -> Result<Legalized, E> {
        let masks =
            Masks { ends: vec![Ends::NONE; self.sites.len()], outside: Outside::Ignore, made_total: Vec::new() };
        let mut adapter =
            LaunchAdapter { original: self, launch, traced: Cow::Borrowed(&self.traced), masks, compile, masked: None };
        let mut outcome = host::legalize(&mut adapter, options)?;
        if outcome.is_changed && adapter.masked.is_none() {
            adapter.masked = Some((adapter.compile)(&adapter.masks)?);
            outcome = host::legalize(&mut adapter, options)?;
        }
        if outcome.unproved.iter().any(|&at| outcome.reading.0.operation_at(at).form != Form::Fixed) {
            return Err(not_proved().into());
        }
        Ok(Legalized { masks: adapter.masked.map(|_| adapter.masks), has_unproved: !outcome.unproved.is_empty() })
    }
}

fn not_proved() -> Error {
    ir::Error::Internal { span: ir::Span::default(), message: "the masked kernel is not proved".into() }.into()
}

impl<E: From<Error>> Adapter for LaunchAdapter<'_, E> {
    type Reading = Reading;
    type Error = E;

    fn read(&mut self) -> Result<Reading, E> {
        Ok(Reading(match &self.masked {
            Some((masked, launch)) => masked.model(&[], launch),
            None => self.original.read(&self.traced, &[], self.launch).0,
        }))
    }

    fn define(&mut self, _: &mut Reading, handles: &[usize]) -> Result<bool, E> {
        let is_new = self.masked.is_none() && !handles.iter().any(|handle| self.masks.made_total.contains(handle));
        if is_new {
            let Traced { function, tables, .. } = self.traced.to_mut();
            total::make_total(function, tables, handles);
            self.masks.made_total.extend(handles);
        }
        Ok(is_new)
    }

    fn write(&mut self, _: &mut Reading, rewrites: &[(usize, Rewrite)]) -> Result<(), E> {
        let before = self.masks.clone();
        if self.masked.is_some() {
            // Triton may have merged or dropped accesses, so these are not the original's. Each that can gets both ends.
            let sites = self.masks.ends.iter_mut().zip(&self.original.sites);
            sites.filter(|(_, site)| site.form != Form::Fixed).for_each(|(ends, _)| *ends = Ends::BOTH);
        } else {
            for (at, Rewrite { bounds, plan, .. }) in rewrites {
                let tests = |test| bounds.iter().any(|check| check.test == test);
                self.masks.ends[*at] = Ends { lower: tests(Test::Lower), upper: tests(Test::Upper) };
                self.masks.outside = plan.outside[0];
            }
        }
        if self.masks == before {
            return Err(not_proved().into());
        }
        self.masked = Some((self.compile)(&self.masks)?);
        Ok(())
    }

    fn error(&self, error: ir::Error) -> E {
        Error::from(error).into()
    }
}
