//! `tileguard check`.

use itertools::Itertools;
use serde_json::json;
use tileguard::Report;
use tileguard::report::{Source, finding, kernel_json, summary};

use super::{Outcome, Result, files};

pub fn check(source: &Source, as_json: bool) -> Result<Outcome> {
    let module = source.parse()?;
    let check = |kernel| tileguard::check(kernel).map_err(|error| source.failure(&error));
    let reports: Vec<Report> = module.kernels.iter().map(check).try_collect()?;
    let kernels = module.kernels.iter().zip(&reports);
    if as_json {
        let kernels = kernels.map(|(kernel, report)| kernel_json(source, kernel, report)).collect_vec();
        files::print(&format!("{}\n", json!({ "kernels": kernels })))?;
    } else {
        for (kernel, report) in kernels {
            report
                .sites
                .iter()
                .filter_map(|site| finding(source, kernel, site))
                .for_each(|text| files::diagnose(&text));
            files::print(&summary(kernel, report))?;
        }
    }
    Ok(if reports.iter().all(Report::is_proved) { Outcome::Success } else { Outcome::Finding })
}
