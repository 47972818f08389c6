//! `check`, `legalize` and `emit` on IR text.

use std::str::FromStr;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use strum::VariantNames;
use tileguard::ir::{self, Kernel, Module};
use tileguard::ptx::{self, Arch};
use tileguard::report::{self, Source};
use tileguard::{Options, Proved};

use crate::{SourceError, UnprovedWarning};

pub fn without_colours(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

pub fn one_of<T: FromStr + VariantNames>(option: &str, name: &str) -> PyResult<T> {
    name.parse()
        .map_err(|_| PyValueError::new_err(format!("`{option}` is {name:?}, and can be one of {:?}", T::VARIANTS)))
}

pub struct File {
    pub source: Source,
    pub module: Module,
    /// Of the kernels that have been legalized.
    false_assumes: Vec<ir::Span>,
}

fn exception(source: &Source, error: &ir::Error) -> PyErr {
    let (line, column) = source.position(error.span());
    SourceError::new_err((without_colours(&source.failure(error).0), line, column))
}

impl File {
    pub fn parse(text: &str, name: String) -> PyResult<Self> {
        let source = Source::new(name, text.trim_start_matches('\u{feff}').into());
        let module = ir::parse(source.text()).map_err(|error| exception(&source, &error))?;
        Ok(Self { source, module, false_assumes: Vec::new() })
    }

    pub fn exception(&self, error: &ir::Error) -> PyErr {
        exception(&self.source, error)
    }

    pub fn legalize(&mut self, kernel: &Kernel, on_oob: &str) -> PyResult<Proved> {
        let options = Options { out_of_bounds: one_of("on_oob", on_oob)?, ..Options::default() };
        let legalized = tileguard::legalize(kernel, options).map_err(|error| self.exception(&error))?;
        self.false_assumes.extend(legalized.false_assumes);
        Ok(legalized.kernel)
    }

    fn legalize_all(&mut self, on_oob: &str) -> PyResult<Vec<Proved>> {
        self.module.kernels.clone().iter().map(|kernel| self.legalize(kernel, on_oob)).collect()
    }

    pub fn warn(&self, py: Python) -> PyResult<()> {
        self.false_assumes.iter().try_for_each(|&span| {
            let message = without_colours(&report::false_assume(&self.source, span));
            let arguments = (message, py.get_type::<UnprovedWarning>(), 2);
            py.import("warnings")?.call_method1("warn", arguments).map(drop)
        })
    }
}

/// The report as JSON, and as the command line prints it.
#[pyfunction]
pub fn check(py: Python, text: &str, name: String) -> PyResult<(String, String)> {
    py.detach(|| {
        let (file, mut kernels, mut printed) = (File::parse(text, name)?, Vec::new(), String::new());
        for kernel in &file.module.kernels {
            let found = tileguard::check(kernel).map_err(|error| file.exception(&error))?;
            kernels.push(report::kernel_json(&file.source, kernel, &found));
            printed.extend(report::findings(&file.source, kernel, &found).map(|finding| finding + "\n\n"));
            printed += &report::summary(kernel, &found);
        }
        Ok((serde_json::Value::Array(kernels).to_string(), without_colours(&printed)))
    })
}

#[pyfunction]
pub fn legalize(py: Python, text: &str, name: String, on_oob: &str) -> PyResult<String> {
    let mut file = py.detach(|| File::parse(text, name))?;
    let kernels = py.detach(|| file.legalize_all(on_oob))?.into_iter().map(Kernel::from).collect();
    file.warn(py)?;
    Ok(py.detach(|| Module { kernels, comments: file.module.comments }.to_string()))
}

#[pyfunction]
pub fn emit(py: Python, text: &str, name: String, on_oob: &str, arch: &str) -> PyResult<String> {
    let (arch, mut file): (Arch, _) = (one_of("arch", arch)?, py.detach(|| File::parse(text, name))?);
    let kernels = py.detach(|| file.legalize_all(on_oob))?;
    file.warn(py)?;
    let entries = py.detach(|| kernels.iter().map(|kernel| ptx::emit(kernel, arch)).collect::<ir::Result<Vec<_>>>());
    Ok(ptx::module(&entries.map_err(|error| file.exception(&error))?))
}
