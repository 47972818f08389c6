//! The verdicts of a kernel, for people and as JSON.

use crate::ir::interp::Illegal;
use crate::ir::{Kernel, Param, Span};
use crate::{Report, SiteReport, Usage, Verdict, Witness};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::source::{self, Note, Source};
use super::{list_to_json, picture, to_json};

fn word(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Proved => "proved",
        Verdict::Unsafe(_) => "unsafe",
        Verdict::Unknown => "unknown",
    }
}

/// The line that says how many sites have each verdict.
pub fn counts<'a>(name: &str, verdicts: impl Iterator<Item = &'a str>) -> String {
    let counts = verdicts.counts();
    let count = |word| format!("{} {word}", counts.get(word).unwrap_or(&0));
    format!("{name}: {}\n", ["proved", "unsafe", "unknown"].map(count).join(", "))
}

/// The counts, and the suggested contract.
pub fn summary(kernel: &Kernel, report: &Report) -> String {
    let suggestion = report.suggestion.as_ref().map(|it| format!("  every site is proved with `requires {it}`\n"));
    counts(kernel.name(), report.sites.iter().map(|site| word(&site.verdict))) + &suggestion.unwrap_or_default()
}

fn role(usage: Usage) -> &'static str {
    match usage {
        Usage::TransferSource(_) | Usage::TileSource => "source",
        Usage::TransferDestination | Usage::TileDestination => "destination",
        other => other.verb(),
    }
}

/// The place with its subscripts' values, such as `A[3, 8 +: 4]`.
pub fn evaluated(kernel: &Kernel, access: &Illegal) -> String {
    let place = &kernel[access.place];
    let subscript = |(subscript, index): (&crate::ir::Subscript, &i64)| {
        subscript.len.map_or(index.to_string(), |len| format!("{index} +: {len}"))
    };
    format!(
        "{}{}[{}]",
        if place.run.is_some() { "&" } else { "" },
        access.buffer,
        place.subscripts.iter().zip(&access.indices).map(subscript).join(", ")
    )
}

pub fn false_assume(source: &Source, span: Span) -> String {
    let note = Note::Fact("every access after it counts as proved, and gets no guard".into());
    source.render(source::WARNING, "this `assume` is false whenever it is reached", span, "", &[note])
}

/// A diagnostic for each site that is not proved, for each false `assume`, and for the sites that are never reached.
pub fn findings(source: &Source, kernel: &Kernel, report: &Report) -> impl Iterator<Item = String> {
    let unreached = report.unreached.split_first().map(|(&first, others)| {
        let title = if others.is_empty() {
            "no launch reaches this access".into()
        } else {
            format!("no launch reaches this access, or {} more", others.len())
        };
        let help = Note::Help(
            "see that each `requires` and `assume` can hold, and that each loop has a positive step and can run".into(),
        );
        source.render(source::WARNING, &title, kernel.places.span(first), "", &[help])
    });
    let assumes = report.false_assumes.iter().map(|&span| false_assume(source, span));
    report.sites.iter().filter_map(|site| finding(source, kernel, site)).chain(assumes).chain(unreached)
}

fn finding(source: &Source, kernel: &Kernel, site: &SiteReport) -> Option<String> {
    let (name, span, role) =
        (&kernel[kernel[site.place].buffer].name, kernel.places.span(site.place), role(site.usage));
    let conditions =
        site.open.iter().map(|(_, condition)| condition).filter(|condition| *condition != "false").join(" && ");
    let unproved = (!conditions.is_empty()).then(|| Note::Fact(format!("not proved: `{conditions}`")));
    let witness = match &site.verdict {
        Verdict::Proved => return None,
        Verdict::Unsafe(witness) => witness,
        Verdict::Unknown => {
            let help = Note::Help(
                "no launch was found that fails here; if none can, say why with `requires` or `assume`".into(),
            );
            let notes = unproved.into_iter().chain([help]).collect_vec();
            return Some(source.render(
                source::WARNING,
                &format!("the {role} `{name}` is not proved"),
                span,
                "",
                &notes,
            ));
        }
    };
    let brief = |(name, value): (&String, &Value)| match value.as_array() {
        Some(list) if list.len() > 12 => format!("{name} = [{}, ...]", list[..12].iter().join(", ")),
        _ => format!("{name} = {value}"),
    };
    let arguments = witness_arguments(kernel, witness).iter().map(brief).join(", ");
    let launch = if arguments.is_empty() { "fails".to_owned() } else { format!("fails with {arguments},") };
    let launch = Note::Fact(format!("{launch} in {}", witness.access.position));
    let notes = unproved
        .into_iter()
        .chain([launch])
        .chain(picture::draw(kernel, &witness.access).map(Note::Fact))
        .collect_vec();
    let label = format!("`{}` {}", evaluated(kernel, &witness.access), witness.access.breach);
    Some(source.render(source::ERROR, &format!("unsafe {role} `{name}`"), span, &label, &notes))
}

fn witness_arguments(kernel: &Kernel, witness: &Witness) -> Map<String, Value> {
    let argument = |param: &Param| match *param {
        Param::Scalar(symbol, scalar) => {
            Some((kernel[symbol].name.to_string(), to_json(witness.scalars[symbol.index()], scalar)))
        }
        Param::Buffer(buffer) => {
            Some((kernel[buffer].name.to_string(), list_to_json(witness.buffers[buffer.index()].as_ref()?)))
        }
    };
    kernel.header().params.iter().filter_map(argument).collect()
}

pub fn kernel_json(source: &Source, kernel: &Kernel, report: &Report) -> Value {
    let site_json = |site: &SiteReport| {
        let (line, column) = source.position(kernel.places.span(site.place));
        let buffer = &*kernel[kernel[site.place].buffer].name;
        let mut json = json!({ "line": line, "column": column, "buffer": buffer, "access": site.usage.verb(), "verdict": word(&site.verdict) });
        if !site.open.is_empty() {
            json["unproved"] = site.open.iter().map(|(_, condition)| condition.as_str()).collect();
        }
        if let Verdict::Unsafe(witness) = &site.verdict {
            let Illegal { position, indices, breach, .. } = &witness.access;
            let args = witness_arguments(kernel, witness);
            json["witness"] = json!({ "args": args, "block": position.block, "thread": position.thread, "index": indices, "reason": breach.to_string() });
        }
        json
    };
    let suggest = report.suggestion.as_ref().map(ToString::to_string);
    let sites = report.sites.iter().map(site_json).collect_vec();
    let mut json = json!({ "name": kernel.name(), "suggest": suggest, "sites": sites });
    if !report.false_assumes.is_empty() {
        json["false_assumes"] = report.false_assumes.iter().map(|&span| source.position(span).0).collect();
    }
    json
}
