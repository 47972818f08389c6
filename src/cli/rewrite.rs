//! The commands that print kernels: `legalize`, `fmt` and `emit`. Several files make one module.

use std::path::Path;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use similar::TextDiff;
use tileguard::ir::{Kernel, Module};
use tileguard::ptx::{self, Arch};
use tileguard::report::{Source, false_assume, source};
use tileguard::{Legalized, Options};

use super::{Inputs, Outcome, Result, each_file, files};

/// The names of the kernels that go into one output.
#[derive(Default)]
struct Names(FxHashSet<String>);

impl Names {
    fn parse(&mut self, source: &Source) -> Result<Module> {
        let module = source.parse()?;
        let Some(kernel) = module.kernels.iter().find(|kernel| !self.0.insert(kernel.name().into())) else {
            return Ok(module);
        };
        Err(source.failure_at(kernel.header().span, format!("an earlier file has a kernel named `{}`", kernel.name())))
    }
}

pub fn format(inputs: &Inputs) -> Result<String> {
    let mut names = Names::default();
    Ok(each_file(inputs, |file| Ok(names.parse(&inputs.tile(file)?)?.to_string()))?.join("\n"))
}

/// Line endings and a byte-order mark are the editor's or the checkout's, so they do not count.
pub fn keep_formatted(inputs: &Inputs, writes: bool) -> Result<Outcome> {
    let differences = each_file(inputs, |file| {
        let source = inputs.tile(file)?;
        let (saved, canonical) =
            (source.text().lines().flat_map(|line| [line, "\n"]).join(""), source.parse()?.to_string());
        let differs = saved != canonical;
        if !writes {
            files::print(&diff(file, &saved, &canonical))?;
        } else if differs || files::is_standard(file) {
            files::write(file, canonical.as_bytes())?;
        }
        Ok(differs)
    })?;
    Ok(Outcome::finding_if(!writes && differences.contains(&true)))
}

pub fn legalize(inputs: &Inputs, options: Options, as_diff: bool) -> Result<String> {
    let has_mlir = inputs.files.iter().map(|file| inputs.is_mlir(file)).all_equal_value();
    if has_mlir.is_err() && !as_diff {
        return Err(files::failure(".tile and MLIR cannot go into one output"));
    }
    let mut names = Names::default();
    let texts = each_file(inputs, |file| {
        #[cfg(feature = "mlir")]
        if inputs.is_mlir(file) {
            let source = files::source(file)?;
            let legal = super::mlir::legalize(&source, options)?;
            return Ok(match as_diff {
                true if legal == source.text() => String::new(),
                true => diff(file, &super::mlir::canonical(&source)?, &legal),
                false => legal,
            });
        }
        let source = inputs.tile(file)?;
        let mut module = if as_diff { source.parse()? } else { names.parse(&source)? };
        let before = as_diff.then(|| module.to_string());
        for kernel in &mut module.kernels {
            *kernel = legalize_kernel(&source, kernel, options)?.kernel.into();
        }
        Ok(before.map_or_else(|| module.to_string(), |before| diff(file, &before, &module.to_string())))
    })?;
    Ok(texts.join(match has_mlir {
        _ if as_diff => "",
        // What `mlir-opt --split-input-file` splits at.
        Ok(true) => "\n// -----\n",
        _ => "\n",
    }))
}

/// With no options, the kernels are emitted as written.
pub fn emit(inputs: &Inputs, options: Option<Options>, arch: Arch) -> Result<String> {
    let mut names = Names::default();
    let entries = each_file(inputs, |file| {
        let source = inputs.tile(file)?;
        let emit = |kernel| {
            let entry = match options {
                Some(options) => ptx::emit(&legalize_kernel(&source, kernel, options)?.kernel, arch),
                None => ptx::emit_unproved(kernel, arch),
            };
            entry.map_err(|error| source.failure(&error))
        };
        let module = names.parse(&source)?;
        module.kernels.iter().map(emit).collect::<Result<Vec<_>>>()
    })?;
    Ok(ptx::module(&entries.into_iter().flatten().collect_vec()))
}

/// Legalizes, and warns of each access and each `assume` that cannot be what its author meant.
pub fn legalize_kernel(source: &Source, kernel: &Kernel, options: Options) -> Result<Legalized> {
    const MAX_WARNINGS: usize = 20;
    let legalized = tileguard::legalize(kernel, options).map_err(|error| source.failure(&error))?;
    legalized.false_assumes.iter().for_each(|&span| files::diagnose(&false_assume(source, span)));
    for &place in legalized.always_outside.iter().take(MAX_WARNINGS) {
        let title = format!("this access goes outside `{}` in every launch", kernel[kernel[place].buffer].name);
        let note = source::Note::Help("`tileguard check` shows which elements".into());
        files::diagnose(&source.render(source::WARNING, &title, kernel.places.span(place), "", &[note]));
    }
    if let Some(more @ 1..) = legalized.always_outside.len().checked_sub(MAX_WARNINGS) {
        files::diagnose(&source::plain(source::WARNING, &format!("so do {more} more")));
    }
    Ok(legalized)
}

fn diff(file: &Path, old: &str, new: &str) -> String {
    let name = files::name_of(file);
    TextDiff::from_lines(old, new).unified_diff().header(&name, &name).to_string()
}
