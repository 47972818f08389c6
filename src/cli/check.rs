//! `tileguard check`.

use std::path::Path;

use itertools::Itertools;
use serde_json::{Value, json};
use tileguard::Report;
use tileguard::report::{Source, false_assume, findings, kernel_json, source, summary};

use super::{Inputs, Outcome, Result, each_file, files};

/// Of one file.
pub struct Checked {
    pub is_proved: bool,
    /// Empty unless JSON was asked for.
    pub kernels: Vec<Value>,
}

pub fn check(inputs: &Inputs, as_json: bool) -> Result<Outcome> {
    let mut kernels = Vec::new();
    let verdicts = each_file(inputs, |file| {
        let checked = check_file(inputs, file, as_json)?;
        kernels.extend(checked.kernels.into_iter().update(|kernel| kernel["file"] = files::name_of(file).into()));
        Ok(checked.is_proved)
    })?;
    if as_json {
        files::print(&format!("{}\n", json!({ "kernels": kernels })))?;
    }
    Ok(Outcome::finding_if(verdicts.contains(&false)))
}

fn check_file(inputs: &Inputs, file: &Path, as_json: bool) -> Result<Checked> {
    #[cfg(feature = "mlir")]
    if inputs.is_mlir(file) {
        return super::mlir::check(&files::source(file)?, as_json);
    }
    check_tile(&inputs.tile(file)?, as_json)
}

fn check_tile(source: &Source, as_json: bool) -> Result<Checked> {
    let module = source.parse()?;
    if module.kernels.is_empty() {
        files::diagnose(&source::plain(source::WARNING, &format!("`{}` has no kernel", source.name())));
    }
    let check = |kernel| tileguard::check(kernel).map_err(|error| source.failure(&error));
    let reports: Vec<Report> = module.kernels.iter().map(check).try_collect()?;
    let mut kernels = Vec::new();
    for (kernel, report) in module.kernels.iter().zip(&reports) {
        if as_json {
            report.false_assumes.iter().for_each(|&span| files::diagnose(&false_assume(source, span)));
            kernels.push(kernel_json(source, kernel, report));
            continue;
        }
        findings(source, kernel, report).for_each(|text| files::diagnose(&text));
        files::print(&summary(kernel, report))?;
    }
    Ok(Checked { is_proved: reports.iter().all(Report::is_proved), kernels })
}
