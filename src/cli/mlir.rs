//! `check` and `legalize` for MLIR.

use annotate_snippets::Level;
use itertools::Itertools;
use serde_json::{Map, Value, json};
use tileguard::Options;
use tileguard::mlir::{self, Function, Site, Text, Verdict};

use super::check::Checked;
use super::{Failure, Result, files};
use tileguard::report::source::{self, Note, Source};

struct File<'a> {
    source: &'a Source,
    text: Text<'a>,
}

pub fn check(source: &Source, as_json: bool) -> Result<Checked> {
    let (context, file) = (mlir::context(), File { source, text: Text::new(source.text()) });
    let functions = file.text.check(&context).map_err(|error| file.failure(&error))?;
    let mut kernels = Vec::new();
    if as_json {
        let function = |it: &Function| json!({ "name": it.name, "suggest": it.suggestion, "sites": it.sites.iter().map(|site| file.json(site)).collect_vec() });
        kernels.extend(functions.iter().map(function));
    } else {
        for function in &functions {
            function.sites.iter().filter_map(|site| file.finding(site)).for_each(|text| files::diagnose(&text));
            files::print(&tileguard::report::counts(
                &function.name,
                function.sites.iter().map(|it| it.verdict.word()),
            ))?;
            if let Some(condition) = &function.suggestion {
                files::print(&format!("  every site that is analyzed is proved where `{condition}`\n"))?;
            }
        }
    }
    Ok(Checked { is_proved: functions.iter().all(Function::is_proved), kernels })
}

pub fn canonical(source: &Source) -> Result<String> {
    let (context, file) = (mlir::context(), File { source, text: Text::new(source.text()) });
    file.text.canonical(&context).map_err(|error| file.failure(&error))
}

pub fn legalize(source: &Source, options: Options) -> Result<String> {
    let (context, file) = (mlir::context(), File { source, text: Text::new(source.text()) });
    let (text, left) = file.text.legalize(&context, options).map_err(|error| file.failure(&error))?;
    left.iter().filter_map(|site| file.finding(site)).for_each(|text| files::diagnose(&text));
    Ok(text)
}

impl File<'_> {
    fn render(
        &self,
        level: Level,
        title: &str,
        location: mlir::melior::ir::Location,
        label: &str,
        notes: &[Note],
    ) -> String {
        match self.text.span(location) {
            Some(span) => self.source.render(level, title, span, label, notes),
            None => source::plain(level, title),
        }
    }

    fn failure(&self, error: &mlir::Error) -> Failure {
        Failure(self.render(source::ERROR, &error.to_string(), error.location(), "", &[]))
    }

    fn finding(&self, site: &Site) -> Option<String> {
        let Site { location, operation, buffer, access, verdict, doubts } = site;
        let mut notes = doubts.iter().map(|doubt| Note::Fact(format!("not proved: {doubt}"))).collect_vec();
        let (level, title, label) = match verdict {
            Verdict::Proved => return None,
            Verdict::Unsafe { failure, inputs } => {
                let inputs = inputs.iter().map(|(name, value)| format!("{name} = {value}")).join(", ");
                notes.extend((!inputs.is_empty()).then(|| Note::Fact(format!("fails with {inputs}"))));
                (source::ERROR, format!("unsafe {access} of {buffer}"), &failure[..])
            }
            Verdict::Unknown if *access == "view" => {
                notes.push(Note::Help("keep the view within its source, or pass the source itself".into()));
                (source::WARNING, format!("{buffer} is handed on, and is not proved to be within its source"), "")
            }
            Verdict::Unknown => (source::WARNING, format!("the {access} of {buffer} is not proved"), ""),
            Verdict::NotAnalyzed => {
                let memory = if buffer.is_empty() { "memory" } else { buffer };
                (source::WARNING, format!("`{operation}` may touch {memory}, and is not analyzed"), "")
            }
        };
        Some(self.render(level, &title, *location, label, &notes))
    }

    fn json(&self, site: &Site) -> Value {
        let (line, column) = self.text.span(site.location).map(|span| self.source.position(span)).unzip();
        let mut json = json!({
            "line": line, "column": column, "operation": site.operation, "buffer": site.buffer, "access": site.access,
            "verdict": site.verdict.word(),
        });
        if !site.doubts.is_empty() {
            json["unproved"] = site.doubts.clone().into();
        }
        if let Verdict::Unsafe { failure, inputs } = &site.verdict {
            let args: Map<_, _> = inputs.iter().map(|(name, value)| (name.clone(), (*value).into())).collect();
            json["witness"] = json!({ "args": args, "reason": failure });
        }
        json
    }
}
