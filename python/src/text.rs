//! `check`, `legalize` and `emit` on IR text.

use std::str::FromStr;

use itertools::Itertools;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use strum::VariantNames;
use tileguard::ir::{self, Kernel, Module};
use tileguard::ptx::{self, Arch};
use tileguard::report::{self, Source};
use tileguard::{Options, Proved};

use crate::SourceError;

pub fn without_colours(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

fn one_of<T: FromStr + VariantNames>(option: &str, name: &str) -> PyResult<T> {
    name.parse()
        .map_err(|_| PyValueError::new_err(format!("`{option}` is {name:?}, and can be one of {:?}", T::VARIANTS)))
}

pub struct File {
    pub source: Source,
    pub module: Module,
}

fn exception(source: &Source, error: &ir::Error) -> PyErr {
    let (line, column) = source.position(error.span());
    SourceError::new_err((without_colours(&source.failure(error).0), line, column))
}

impl File {
    pub fn parse(text: &str, name: String) -> PyResult<Self> {
        let source = Source::new(name, text.trim_start_matches('\u{feff}').into());
        Ok(Self { module: ir::parse(source.text()).map_err(|error| exception(&source, &error))?, source })
    }

    pub fn exception(&self, error: &ir::Error) -> PyErr {
        exception(&self.source, error)
    }

    pub fn legalize(&self, kernel: &Kernel, on_oob: &str) -> PyResult<Proved> {
        let legalized =
            tileguard::legalize(kernel, Options { out_of_bounds: one_of("on_oob", on_oob)?, ..Options::default() });
        Ok(legalized.map_err(|error| self.exception(&error))?.kernel)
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
    py.detach(|| {
        let file = File::parse(text, name)?;
        let kernels =
            file.module.kernels.iter().map(|kernel| file.legalize(kernel, on_oob).map(Kernel::from)).try_collect()?;
        Ok(Module { kernels, comments: file.module.comments }.to_string())
    })
}

#[pyfunction]
pub fn emit(py: Python, text: &str, name: String, on_oob: &str, arch: &str) -> PyResult<String> {
    let arch: Arch = one_of("arch", arch)?;
    py.detach(|| {
        let file = File::parse(text, name)?;
        let entry = |kernel| ptx::emit(&file.legalize(kernel, on_oob)?, arch).map_err(|error| file.exception(&error));
        Ok(ptx::module(&file.module.kernels.iter().map(entry).collect::<PyResult<Vec<_>>>()?))
    })
}
