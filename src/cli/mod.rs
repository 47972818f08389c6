//! The command line: its options, and the commands that only print a kernel.

mod arguments;
mod check;
mod files;
#[cfg(feature = "mlir")]
mod mlir;

mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use tileguard::ir::{Kernel, Module};
use tileguard::ptx::{self, Arch};
use tileguard::report::{Failure, Source, source};
use tileguard::{Legalized, Options, OutOfBounds};

/// Proves the memory accesses of GPU kernels legal, and rewrites the rest.
///
/// Exits with 0 for success, 1 for a finding, and 2 for bad input or a refused launch.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Gives each access a verdict: proved, unsafe (with a launch that shows it) or unknown
    Check {
        #[command(flatten)]
        input: Input,
        /// Print every site as JSON
        #[arg(long)]
        json: bool,
    },
    /// Prints the kernels with every access made legal
    Legalize {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        policy: Policy,
        #[command(flatten)]
        output: Output,
    },
    /// Prints the kernels in their canonical form
    Fmt {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        output: Output,
    },
    /// Legalizes, and prints PTX
    Emit {
        #[command(flatten)]
        input: Input,
        #[arg(long, value_enum, default_value_t)]
        arch: Arch,
        /// Emit the kernels as written, illegal accesses included
        #[arg(long, conflicts_with = "on_oob")]
        raw: bool,
        /// Guard each element of an unproved access by itself, with no fast path, as a baseline for benchmarks
        #[arg(long, conflicts_with = "raw")]
        each_element: bool,
        #[command(flatten)]
        policy: Policy,
        #[command(flatten)]
        output: Output,
    },
    /// Legalizes, and runs a kernel on the GPU or in the interpreter
    Run(run::Run),
}

#[derive(Args)]
struct Input {
    /// A .tile or .mlir file, or - for standard input
    file: PathBuf,
    /// The language of the input [default: mlir for a .mlir file, else tile]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Tile,
    Mlir,
}

impl Input {
    fn is_mlir(&self) -> bool {
        self.format.map_or(self.file.extension().is_some_and(|it| it == "mlir"), |format| format == Format::Mlir)
    }

    /// For the commands that take no MLIR.
    fn read(&self) -> Result<Source> {
        match (self.is_mlir(), cfg!(feature = "mlir")) {
            (false, _) => files::source(&self.file),
            (true, true) => Err(files::failure("only `check` and `legalize` take MLIR")),
            (true, false) => Err(files::failure(
                "this build cannot read MLIR: install MLIR 22, and build tileguard with `--features mlir` (see docs/mlir.md)",
            )),
        }
    }
}

#[derive(Args)]
struct Output {
    /// Write to this file in place of standard output
    #[arg(short, long, value_name = "OUT", default_value = "-", hide_default_value = true)]
    output: PathBuf,
}

#[derive(Args)]
struct Policy {
    /// What an element outside its buffer does
    #[arg(long, value_enum, default_value_t = OnOob::Fill)]
    on_oob: OnOob,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnOob {
    /// It reads as the fill, and a write to it is dropped
    Fill,
    /// It stops the kernel, unless the buffer declares a fill
    Trap,
}

impl Policy {
    fn options(&self) -> Options {
        let out_of_bounds = match self.on_oob {
            OnOob::Fill => OutOfBounds::Fill,
            OnOob::Trap => OutOfBounds::Trap,
        };
        Options { out_of_bounds, ..Options::default() }
    }
}

/// How a command that had good input ends.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Success,
    Finding,
}

type Result<T> = std::result::Result<T, Failure>;

pub fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(outcome) => ExitCode::from(u8::from(outcome == Outcome::Finding)),
        Err(Failure(message)) => {
            files::diagnose(&message);
            ExitCode::from(2)
        }
    }
}

fn execute(command: Command) -> Result<Outcome> {
    let (text, output) = match command {
        #[cfg(feature = "mlir")]
        Command::Check { input, json } if input.is_mlir() => return mlir::check(&files::source(&input.file)?, json),
        #[cfg(feature = "mlir")]
        Command::Legalize { input, policy, output } if input.is_mlir() => {
            (mlir::legalize(&files::source(&input.file)?, policy.options())?, output)
        }
        Command::Check { input, json } => return check::check(&input.read()?, json),
        Command::Run(run) => return run.execute(),
        Command::Fmt { input, output } => (input.read()?.parse()?.to_string(), output),
        Command::Legalize { input, policy, output } => {
            let source = input.read()?;
            let Module { kernels, comments } = source.parse()?;
            let kernels = kernels.iter().map(|kernel| Ok(legalize(&source, kernel, policy.options())?.kernel.into()));
            (Module { kernels: kernels.collect::<Result<_>>()?, comments }.to_string(), output)
        }
        Command::Emit { input, arch, raw, each_element, policy, output } => {
            let options = Options { each_element, ..policy.options() };
            let source = input.read()?;
            let emit = |kernel| {
                let entry = if raw {
                    ptx::emit_unproved(kernel, arch)
                } else {
                    ptx::emit(&legalize(&source, kernel, options)?.kernel, arch)
                };
                entry.map_err(|error| source.failure(&error))
            };
            let module = source.parse()?;
            (ptx::module(&module.kernels.iter().map(emit).collect::<Result<Vec<_>>>()?), output)
        }
    };
    files::write(&output.output, &text)?;
    Ok(Outcome::Success)
}

/// Legalizes, and warns of each access that cannot be what its author meant.
fn legalize(source: &Source, kernel: &Kernel, options: Options) -> Result<Legalized> {
    const MAX_WARNINGS: usize = 20;
    let legalized = tileguard::legalize(kernel, options).map_err(|error| source.failure(&error))?;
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
