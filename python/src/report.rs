//! Makes the objects of `tileguard.report`.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use tileguard::host::{Report, Site, Verdict};
use tileguard_adapters::triton::{Cause, Forecast};
use tileguard_adapters::{Counter, Place};

fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("tileguard.report")?.getattr(name)
}

fn file_and_line(place: &Place) -> (Option<&str>, Option<u32>) {
    place.as_ref().map(|(file, line)| (&**file, *line)).unzip()
}

pub fn unanalyzed<'py>(py: Python<'py>, operation: &str, place: &Place) -> PyResult<Bound<'py, PyAny>> {
    let (file, line) = file_and_line(place);
    class(py, "Unanalyzed")?.call1((operation, file, line))
}

/// A `Dropped` with a count of 0.
pub fn dropped<'py>(py: Python<'py>, Counter { buffer, access, place }: &Counter) -> PyResult<Bound<'py, PyAny>> {
    let (file, line) = file_and_line(place);
    class(py, "Dropped")?.call1((buffer, access, 0, file, line))
}

pub fn forecast(py: Python<'_>, forecast: Forecast) -> PyResult<Bound<'_, PyAny>> {
    let Forecast { operator, place, quantity, values: [now, overflows_at], buffer, elements } = forecast;
    let (file, line) = file_and_line(&place);
    class(py, "Forecast")?.call1((operator, quantity, now, overflows_at, buffer, elements, file, line))
}

pub fn report(py: Python<'_>, report: Report<Place>) -> PyResult<Bound<'_, PyAny>> {
    with_causes(py, report, &[])
}

pub fn with_causes<'py>(
    py: Python<'py>,
    report: Report<Place>,
    causes: &[Option<Cause>],
) -> PyResult<Bound<'py, PyAny>> {
    let (site_class, mut sites, mut others) = (class(py, "Site")?, Vec::new(), Vec::new());
    for (at, Site { location, operation, buffer, access, verdict, doubts }) in report.sites.into_iter().enumerate() {
        let ((file, line), word) = (file_and_line(&location), verdict.word());
        let (failure, inputs) = match verdict {
            Verdict::NotAnalyzed => {
                others.push(unanalyzed(py, &operation, &location)?);
                continue;
            }
            Verdict::Unsafe { failure, inputs } => (Some(failure), inputs),
            Verdict::Proved | Verdict::Unknown => (None, Vec::new()),
        };
        let (doubts, inputs) = (PyTuple::new(py, doubts)?, inputs.into_py_dict(py)?);
        let cause: Option<&str> = causes.get(at).copied().flatten().map(Into::into);
        sites.push(site_class.call1((buffer, access, word, file, line, doubts, failure, inputs, cause))?);
    }
    let named = [("suggest", report.suggestion)].into_py_dict(py)?;
    class(py, "Report")?.call((PyTuple::new(py, sites)?, PyTuple::new(py, others)?), Some(&named))
}
