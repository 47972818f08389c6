//! The command line.

mod arguments;
mod check;
mod files;
mod json;
#[cfg(feature = "mlir")]
mod mlir;
mod npy;
mod options;
mod rewrite;
mod run;
mod show;

use std::path::Path;

use clap::{CommandFactory, Parser};
use itertools::Itertools;
use options::{Cli, Command, Inputs};
use tileguard::Options;
use tileguard::report::Failure;

/// How a command that had good input ends.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Success,
    Finding,
}

impl Outcome {
    fn finding_if(has_found: bool) -> Self {
        if has_found { Self::Finding } else { Self::Success }
    }
}

type Result<T> = std::result::Result<T, Failure>;

/// Gives the exit code.
pub fn main() -> i32 {
    match execute(Cli::parse().command) {
        Ok(outcome) => i32::from(outcome == Outcome::Finding),
        Err(Failure(message)) => {
            files::diagnose(&message);
            2
        }
    }
}

fn execute(command: Command) -> Result<Outcome> {
    let (text, output) = match command {
        Command::Check { inputs, json } => return check::check(&inputs, json),
        Command::Run(run) => return run.execute(),
        Command::Fmt { inputs, check, write, .. } if check || write => return rewrite::keep_formatted(&inputs, write),
        Command::Fmt { inputs, output, .. } => {
            if inputs.files.len() > 1 {
                files::keep_sources(&inputs.files, &output.output)?;
            }
            (rewrite::format(&inputs)?, output.output)
        }
        Command::Legalize { inputs, diff, count_drops, policy, output } => {
            if diff || inputs.files.len() > 1 {
                files::keep_sources(&inputs.files, &output.output)?;
            }
            (rewrite::legalize(&inputs, Options { count_drops, ..policy.options() }, diff)?, output.output)
        }
        Command::Emit { inputs, arch, raw, each_element, policy, output } => {
            files::keep_sources(&inputs.files, &output.output)?;
            let options = (!raw).then(|| Options { each_element, ..policy.options() });
            (rewrite::emit(&inputs, options, arch)?, output.output)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tileguard", &mut script);
            (String::from_utf8_lossy(&script).into(), "-".into())
        }
    };
    files::write(&output, text.as_bytes())?;
    Ok(Outcome::Success)
}

/// Goes on after a bad file, so that one call shows the faults of all.
fn each_file<T>(inputs: &Inputs, work: impl FnMut(&Path) -> Result<T>) -> Result<Vec<T>> {
    let (results, failures): (Vec<_>, Vec<_>) = inputs.files.iter().map(AsRef::as_ref).map(work).partition_result();
    if failures.is_empty() { Ok(results) } else { Err(Failure(failures.iter().map(|it| &it.0).join("\n\n"))) }
}
