//! The adapter for Triton. `tileguard/_native.pyi` explains the methods.

mod arguments;
mod memory;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arguments::Key;
use memory::{Choice, Memory, Variant};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tileguard::Options;
use tileguard::host::Outside;
use tileguard_adapters::triton::{self, Argument, Contents, Contract, Launch, Masks, Meaning, Tensor, Ttir};

use crate::text::one_of;
use crate::{failure, report};

type Grid = [i64; 3];

/// An argument that a proof depends on.
struct Parameter {
    /// In the TTIR, and among the arguments of a launch.
    position: usize,
    path: Vec<usize>,
    /// For a tensor, the bytes of the pointer's element.
    bytes: Option<i64>,
    meaning: Option<Meaning>,
    divisibility: i64,
    /// For a tensor, all the alignment that matters.
    alignment: i64,
}

#[pyclass(frozen, module = "tileguard._native")]
pub struct Judge {
    ttir: Ttir,
    parameters: Vec<Parameter>,
    options: Options,
    memory: Mutex<Memory>,
}

/// An exception of a callback keeps its type.
struct Failure(PyErr);

impl From<triton::Error> for Failure {
    fn from(error: triton::Error) -> Self {
        Self(failure(error))
    }
}

impl Judge {
    /// It is never held while Python runs.
    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn outline(&self, grid: Grid, arguments: &Bound<PyTuple>) -> PyResult<Key> {
        let mut key = Key::from_slice(&grid);
        for Parameter { path, bytes, meaning, alignment, .. } in &self.parameters {
            let argument = arguments::at(arguments, path)?;
            match bytes {
                None => key.push(arguments::integer(&argument)?),
                Some(_) => {
                    key.push(arguments::alignment(&argument, *alignment)?);
                    arguments::add_outline(&argument, &mut key)?;
                }
            }
            if bytes.is_some() && *meaning == Some(Meaning::Storage) {
                arguments::add_details(&argument, &mut key)?;
            }
        }
        Ok(key)
    }

    fn details(&self, detailed: &[usize], arguments: &Bound<PyTuple>) -> PyResult<Key> {
        let (mut key, mut tensors) = (Key::new(), self.parameters.iter().filter(|it| detailed.contains(&it.position)));
        tensors
            .try_for_each(|tensor| arguments::add_details(&arguments::at(arguments, &tensor.path)?, &mut key))
            .map(|()| key)
    }

    fn launch(&self, grid: Grid, arguments: &Bound<PyTuple>) -> PyResult<Launch> {
        let mut launch = Launch { grid, arguments: vec![Argument::Unknown; self.ttir.argument_count()] };
        for &Parameter { position, ref path, bytes, meaning, divisibility, alignment } in &self.parameters {
            let (argument, name) = (arguments::at(arguments, path)?, self.ttir.name(position));
            launch.arguments[position] = match bytes {
                Some(bytes) => {
                    let strided = arguments::strided(&argument, alignment).map_err(|_| {
                        let kind = argument.get_type().name().map(|name| name.to_string()).unwrap_or_default();
                        failure(format!("`{name}` is given as {kind}, so its span is not known: pass a tensor"))
                    })?;
                    if strided.alignment < divisibility {
                        let message = format!(
                            "`{name}` is not aligned to the {divisibility} bytes that this kernel was compiled for"
                        );
                        return Err(failure(message));
                    }
                    Argument::Tensor(Tensor::new(&strided, bytes, meaning))
                }
                None => match arguments::integer(&argument)? {
                    value if value % divisibility == 0 => Argument::Integer(value),
                    value => Err(failure(format!(
                        "`{name}` is {value}, and this kernel was compiled for a multiple of {divisibility}"
                    )))?,
                },
            };
        }
        Ok(launch)
    }

    fn remember(&self, grid: Grid, arguments: &Bound<PyTuple>, detailed: Vec<usize>, choice: Choice) -> PyResult<()> {
        let (outline, details) = (self.outline(grid, arguments)?, self.details(&detailed, arguments)?);
        self.memory().remember(outline, detailed, details, choice);
        Ok(())
    }

    /// Tries to prove, once, what several launches have needed for all that are like them.
    fn generalize(&self, launch: &Launch, variant: Option<usize>, detailed: Vec<usize>) {
        let launch = launch.essence(&detailed);
        let Some(samples) = self.memory().sample(variant, launch.clone()) else { return };
        let mended = variant.map(|number| {
            let Variant { masks, compiled } = &self.memory().variants[number];
            (masks.clone(), compiled.clone())
        });
        let holds = |guess: &Contract| {
            self.ttir.holds_for(
                guess,
                &launch,
                self.options,
                mended.as_ref().map(|(masks, compiled)| (masks, compiled)),
            )
        };
        if let Some(contract) = Contract::guesses(&samples).into_iter().find(holds) {
            self.memory().add_contract(contract, variant, detailed);
        }
    }

    fn variant_of(&self, masks: &Masks) -> Option<usize> {
        self.memory().variants.iter().position(|variant| variant.masks == *masks)
    }

    fn compiled(&self, masks: &Masks, compile: &Py<PyAny>) -> Result<Arc<Ttir>, Failure> {
        if let Some(number) = self.variant_of(masks) {
            return Ok(self.memory().variants[number].compiled.clone());
        }
        let number = self.memory().variants.len();
        let arguments = (number, self.ttir.masked(masks), masks.hidden_bits(), masks.outside == Outside::Count);
        let text = Python::attach(|py| compile.call1(py, arguments)?.extract::<String>(py)).map_err(Failure)?;
        let compiled = Arc::new(Ttir::parse(&text, Vec::new())?);
        self.memory().variants.push(Variant { masks: masks.clone(), compiled: compiled.clone() });
        Ok(compiled)
    }
}

#[pymethods]
impl Judge {
    #[new]
    fn new(
        text: &str,
        parameters: Vec<(String, Vec<usize>, Option<String>)>,
        on_oob: &str,
        counts: bool,
    ) -> PyResult<Self> {
        let ttir =
            Ttir::parse(text, parameters.iter().map(|parameter| parameter.0.clone()).collect()).map_err(failure)?;
        if ttir.argument_count() != parameters.len() {
            return Err(failure("tileguard cannot match the arguments of this kernel with those of its TTIR"));
        }
        let parameter = |(position, (_, path, meaning)): (usize, (_, Vec<_>, Option<String>))| {
            let meaning = meaning.map(|meaning| one_of("bounds", &meaning)).transpose()?;
            let (bytes, divisibility) = (ttir.pointee_bytes(position), ttir.divisibility(position));
            let alignment = divisibility.max(ttir.widest_access(position));
            Ok(Parameter { position, path, bytes, meaning, divisibility, alignment })
        };
        let deciding =
            parameters.into_iter().enumerate().filter(|(at, (_, path, _))| !path.is_empty() && ttir.is_deciding(*at));
        let parameters = deciding.map(parameter).collect::<PyResult<_>>()?;
        let options = Options { out_of_bounds: one_of("on_oob", on_oob)?, count_drops: counts, ..Options::default() };
        Ok(Self { ttir, parameters, options, memory: Mutex::default() })
    }

    #[getter]
    fn unanalyzed<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.ttir.unanalyzed.iter().map(|(operation, place)| report::unanalyzed(py, operation, place)).collect()
    }

    #[getter]
    fn counters<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.ttir.counters().iter().map(|counter| report::dropped(py, counter)).collect()
    }

    #[getter]
    fn index_tensors(&self) -> Vec<usize> {
        self.ttir.index_tensors()
    }

    #[getter]
    fn written_tensors(&self) -> Vec<usize> {
        self.ttir.written_tensors()
    }

    #[getter]
    fn contract_count(&self) -> usize {
        self.memory().contracts.len()
    }

    #[getter]
    fn proof_count(&self) -> usize {
        self.memory().proofs
    }

    fn find<'py>(&self, x: i64, y: i64, z: i64, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let (py, grid) = (arguments.py(), [x, y, z]);
        let known = || {
            let outline = self.outline(grid, arguments).ok()?;
            let detailed = match self.memory().outlines.get(&outline)? {
                known if known.detailed.is_empty() => return known.choices.values().next().cloned(),
                known => known.detailed.clone(),
            };
            let details = self.details(&detailed, arguments).ok()?;
            self.memory()
                .outlines
                .get(&outline)
                .filter(|known| known.detailed == detailed)?
                .choices
                .get(&details)
                .cloned()
        };
        let admitted = || {
            (self.contract_count() > 0).then_some(())?;
            let (launch, memory) = (self.launch(grid, arguments).ok()?, self.memory());
            let (choice, detailed) = memory.contracts.iter().find_map(|(contract, variant, detailed)| {
                contract.admits(&launch.essence(detailed)).then_some(())?;
                let hidden =
                    |number: usize| Some((number, self.ttir.hidden_values(&memory.variants[number].masks, &launch)?));
                Some((if let Some(number) = *variant { Some(hidden(number)?) } else { None }, detailed.clone()))
            })?;
            drop(memory);
            self.remember(grid, arguments, detailed, choice.clone()).ok().map(|()| choice)
        };
        match known().or_else(admitted) {
            Some(choice) => pyo3::IntoPyObjectExt::into_bound_py_any(choice, py),
            None => pyo3::IntoPyObjectExt::into_bound_py_any(false, py),
        }
    }

    fn mend(&self, py: Python, grid: Grid, arguments: &Bound<PyTuple>, compile: Py<PyAny>) -> PyResult<(Choice, bool)> {
        let launch = self.launch(grid, arguments)?;
        let found =
            py.detach(|| self.ttir.legalize(&launch, self.options, &mut |masks| self.compiled(masks, &compile)));
        let triton::Legalized { masks, has_unproved, detailed } = found.map_err(|Failure(error)| error)?;
        let choice = masks.map(|masks| self.variant_of(&masks).zip(self.ttir.hidden_values(&masks, &launch)));
        let choice = choice.map(|choice| choice.ok_or_else(|| failure("the mended kernel is lost"))).transpose()?;
        self.remember(grid, arguments, detailed.clone(), choice.clone())?;
        self.memory().note_proof(detailed.clone());
        py.detach(|| self.generalize(&launch, choice.as_ref().map(|choice| choice.0), detailed));
        Ok((choice, has_unproved))
    }

    fn report<'py>(&self, grid: Grid, arguments: &Bound<'py, PyTuple>, suggests: bool) -> PyResult<Bound<'py, PyAny>> {
        let (py, launch) = (arguments.py(), self.launch(grid, arguments)?);
        let mut found = py.detach(|| self.ttir.report(&launch)).map_err(failure)?;
        let is_proved = found.causes.iter().all(Option::is_none);
        if suggests && !is_proved && !found.causes.contains(&Some(triton::Cause::Overflow)) {
            found.report.suggestion = py.detach(|| self.ttir.suggestion(&launch)).map_err(failure)?;
        }
        if is_proved {
            self.memory().first_proved.get_or_insert_with(|| launch.clone());
            py.detach(|| self.generalize(&launch, None, Vec::new()));
        }
        self.memory().note_proof(found.detailed);
        report::with_causes(py, found.report, &found.causes)
    }

    fn accept(&self, grid: Grid, arguments: &Bound<PyTuple>) -> PyResult<()> {
        let detailed = self.memory().last_detailed.clone();
        self.remember(grid, arguments, detailed, None)
    }

    fn settle<'py>(
        &self,
        grid: Grid,
        arguments: &Bound<'py, PyTuple>,
        values: Vec<(usize, Vec<[i64; 2]>, bool)>,
    ) -> PyResult<[Bound<'py, PyAny>; 2]> {
        let (py, launch) = (arguments.py(), self.launch(grid, arguments)?);
        let report = |seeks_a_proof: bool| {
            let mut launch = launch.clone();
            for (position, samples, is_complete) in &values {
                let Some(Argument::Tensor(tensor)) = launch.arguments.get_mut(*position) else { continue };
                let contents = match (is_complete, &samples[..]) {
                    (true, _) if seeks_a_proof => Contents::All(samples.iter().map(|[_, value]| *value).collect()),
                    (_, &[[_, least], [_, most]]) if seeks_a_proof => Contents::Between([least, most]),
                    _ => Contents::Samples(samples.clone()),
                };
                *tensor = tensor.clone().with_contents(contents);
            }
            let found = py.detach(|| self.ttir.report(&launch)).map_err(failure)?;
            report::with_causes(py, found.report, &found.causes)
        };
        Ok([report(true)?, report(false)?])
    }

    fn forecast<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let launch = self.memory().first_proved.clone();
        py.detach(|| self.ttir.forecast(&launch?)).map(|forecast| report::forecast(py, forecast)).transpose()
    }
}
