//! The adapter for Triton.

use std::sync::Arc;

use pyo3::prelude::*;
use tileguard::Options;
use tileguard::host::Outside;
use tileguard_adapters::Counter;
use tileguard_adapters::triton::{self, Ends, Launch, SpanArgument};

use crate::text::one_of;
use crate::{failure, report};

#[pyclass(frozen, module = "tileguard._native")]
pub struct Ttir(Arc<triton::Ttir>);

#[pyclass(frozen, module = "tileguard._native")]
pub struct Known(Launch);

#[pyclass(frozen, eq, hash, module = "tileguard._native")]
#[derive(PartialEq, Hash)]
pub struct Masks(triton::Masks);

/// An exception of the callback keeps its type.
struct Failure(PyErr);

impl From<triton::Error> for Failure {
    fn from(error: triton::Error) -> Self {
        Self(failure(error))
    }
}

#[pymethods]
impl Known {
    #[new]
    #[pyo3(signature = (arguments, grid, passed_spans = Vec::new()))]
    fn new(arguments: Vec<Option<i64>>, grid: [Option<i64>; 3], passed_spans: Vec<(usize, usize)>) -> Self {
        Self(Launch { arguments, grid, passed_spans })
    }
}

#[pymethods]
impl Masks {
    #[getter]
    fn counts(&self) -> bool {
        self.0.outside == Outside::Count
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

#[pymethods]
impl Ttir {
    #[new]
    fn new(text: &str) -> PyResult<Self> {
        Ok(Self(triton::Ttir::parse(text).map_err(failure)?.into()))
    }

    #[getter]
    fn argument_count(&self) -> usize {
        self.0.argument_count()
    }

    #[getter]
    fn unanalyzed<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.0.unanalyzed.iter().map(|(operation, place)| report::unanalyzed(py, operation, place)).collect()
    }

    fn has_sites_of(&self, other: &Self) -> bool {
        self.0.sites() == other.0.sites()
    }

    fn counters<'py>(&self, py: Python<'py>, names: Vec<String>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let counter = |(at, access, place): (usize, _, _)| Counter { buffer: names[at].clone(), access, place };
        self.0.sites().into_iter().map(|site| report::dropped(py, &counter(site))).collect()
    }

    fn report<'py>(&self, py: Python<'py>, names: Vec<String>, known: &Known) -> PyResult<Bound<'py, PyAny>> {
        report::report(py, py.detach(|| self.0.report(&names, &known.0)).map_err(failure)?)
    }

    fn legalize(
        &self,
        py: Python,
        known: &Known,
        on_oob: &str,
        counts: bool,
        compile: Py<PyAny>,
    ) -> PyResult<(Option<Masks>, bool)> {
        let options = Options { out_of_bounds: one_of("on_oob", on_oob)?, count_drops: counts, ..Options::default() };
        let compiled = |py: Python, masks: &triton::Masks| {
            let (ttir, known): (Py<Ttir>, Py<Known>) = compile.call1(py, (Masks(masks.clone()),))?.extract(py)?;
            Ok((ttir.get().0.clone(), known.get().0.clone()))
        };
        let legalized = py.detach(|| {
            self.0.legalize(&known.0, options, &mut |masks| Python::attach(|py| compiled(py, masks)).map_err(Failure))
        });
        legalized.map(|found| (found.masks.map(Masks), found.has_unproved)).map_err(|Failure(error)| error)
    }

    fn masked_pointers(&self, masks: &Masks) -> Vec<usize> {
        let sites = self.0.sites().into_iter().zip(&masks.0.ends).filter(|(_, ends)| **ends != Ends::NONE);
        std::collections::BTreeSet::from_iter(sites.map(|((pointer, ..), _)| pointer)).into_iter().collect()
    }

    fn masked(&self, masks: &Masks, spans: Vec<(Vec<usize>, Option<String>, bool)>) -> String {
        let span = |(pointers, ty, is_multiple_of_16)| SpanArgument { pointers, ty, is_multiple_of_16 };
        self.0.masked(&masks.0, &Vec::from_iter(spans.into_iter().map(span)))
    }
}
