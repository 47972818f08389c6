//! The adapter for TileLang.

use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use tileguard::Options;
use tileguard_adapters::tir::{Function, Parameter, Stmt, StmtKind};

use crate::text::one_of;
use crate::tvm::{Calls, Exporter, Importer, Object, Runtime};
use crate::{failure, report};

#[pyfunction]
pub fn load_tvm(path: &str) -> PyResult<()> {
    Runtime::load(path).map_err(failure)
}

#[pyfunction]
pub fn widest_vector_bytes(capability: Option<u32>) -> u32 {
    tileguard::ir::hardware::widest_vector(capability.unwrap_or(0)) / 8
}

/// A function of TileLang, with what its attributes say. `tileguard/_native.pyi` explains the fields.
#[pyclass(frozen, module = "tileguard._native")]
pub struct Tir {
    function: Py<PyAny>,
    stage: String,
    parameters: Vec<(Py<PyAny>, u32, bool)>,
    may_alias: bool,
    capability: Option<u32>,
    counts: Option<usize>,
    kernels: FxHashMap<String, Py<PyAny>>,
}

#[pyclass(frozen, get_all, module = "tileguard._native")]
pub struct Guarded {
    has_copies: bool,
    unproved: Vec<String>,
    counters: Vec<Py<PyAny>>,
}

impl Tir {
    /// Also gives the device functions that are in it.
    fn import<'a>(&'a self, py: Python<'a>) -> PyResult<(Function, Vec<Object<'a>>)> {
        let mut importer = Importer::default();
        for (symbol, kernel) in &self.kernels {
            importer.kernels.insert(symbol.clone(), Object::of(kernel.bind(py))?);
        }
        let parameter = |&(ref buffer, alignment, overlaps): &'a (Py<PyAny>, _, _)| {
            Ok(Parameter { buffer: importer.buffer(Object::of(buffer.bind(py))?)?, alignment, overlaps })
        };
        let parameters = self.parameters.iter().map(parameter).collect::<PyResult<Vec<_>>>()?;
        let body = importer.statement(Object::of(self.function.bind(py))?.child("body")?)?;
        if importer.inlined.len() != self.kernels.len() {
            return Err(failure("the host function does not call each of its kernels once"));
        }
        let (stage, may_alias, capability) = (one_of("stage", &self.stage)?, self.may_alias, self.capability);
        let counts = self.counts.and_then(|at| Some(parameters.get(at)?.buffer.clone()));
        Ok((Function { stage, parameters, may_alias, capability, counts, body }, importer.inlined))
    }
}

fn kernels_in(body: &Stmt) -> Vec<Stmt> {
    let mut kernels = Vec::new();
    body.visit(&mut |node| kernels.extend(matches!(node.kind, StmtKind::Kernel(_)).then(|| node.clone())));
    kernels
}

#[pymethods]
impl Tir {
    #[new]
    fn new(
        function: Py<PyAny>,
        stage: String,
        parameters: Vec<(Py<PyAny>, u32, bool)>,
        may_alias: bool,
        capability: Option<u32>,
        counts: Option<usize>,
        kernels: FxHashMap<String, Py<PyAny>>,
    ) -> Self {
        Self { function, stage, parameters, may_alias, capability, counts, kernels }
    }

    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        report::report(py, self.import(py)?.0.report().map_err(failure)?)
    }

    fn hoisting_loses_code(&self, py: Python) -> PyResult<bool> {
        Ok(self.import(py)?.0.hoisting_loses_code())
    }

    fn unswitching_lifts_an_unsized_load(&self, py: Python) -> PyResult<bool> {
        Ok(self.import(py)?.0.unswitching_lifts_an_unsized_load())
    }

    fn legalize(&self, py: Python, on_oob: &str, changes: &Bound<PyAny>) -> PyResult<Guarded> {
        let options = Options { out_of_bounds: one_of("on_oob", on_oob)?, ..Options::default() };
        let (function, kernels) = self.import(py)?;
        let legalized = function.legalize(options).map_err(failure)?;
        let (calls, changes) = (Calls::default(), Object::of(changes)?);
        let record = |function: Object, vars: Vec<_>, body: &Stmt| {
            // SAFETY: `self` keeps all that was imported.
            let body = unsafe { Exporter::new(&calls, vars) }.statement(body)?;
            let change = calls.make("ffi.Array", &[function.into(), body.into()])?;
            calls.call("ffi.ListAppend", &[changes.into(), change.into()]).map(drop)
        };
        match &legalized.body {
            None => {}
            Some(body) if kernels.is_empty() => record(Object::of(self.function.bind(py))?, Vec::new(), body)?,
            Some(body) => {
                for (function, call) in kernels.into_iter().zip(kernels_in(body)) {
                    let StmtKind::Kernel(passed) = &call.kind else { continue };
                    record(
                        function,
                        passed.iter().cloned().zip(function.children("params")?).collect(),
                        &call.children[0],
                    )?;
                }
            }
        }
        let counters = legalized.counters.iter().map(|counter| report::dropped(py, counter).map(Bound::unbind));
        let counters = counters.collect::<PyResult<_>>()?;
        Ok(Guarded { has_copies: legalized.has_copies, unproved: legalized.unproved, counters })
    }
}
