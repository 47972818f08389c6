//! The commands and their options.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use strum::{ParseError, VariantNames};
use tileguard::ptx::Arch;
use tileguard::report::Source;
use tileguard::{Options, OutOfBounds};

use super::{Result, files, run};

/// Proves the memory accesses of GPU kernels legal, and rewrites the rest.
///
/// Exits with 0 for success, 1 for a finding, and 2 for bad input or a refused launch.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Gives each access a verdict: proved, unsafe (with a launch that shows it) or unknown
    Check {
        #[command(flatten)]
        inputs: Inputs,
        /// Print every site as JSON
        #[arg(long)]
        json: bool,
    },
    /// Prints the kernels with every access made legal
    Legalize {
        #[command(flatten)]
        inputs: Inputs,
        /// Print only what changes, as a unified diff against the canonical form
        #[arg(long)]
        diff: bool,
        /// Make the guards count the elements that they find outside: in a last parameter of a kernel, or in a
        /// `memref.global` for each site of MLIR
        #[arg(long)]
        count_drops: bool,
        #[command(flatten)]
        policy: Policy,
        #[command(flatten)]
        output: Output,
    },
    /// Prints the kernels in their canonical form
    Fmt {
        #[command(flatten)]
        inputs: Inputs,
        /// Print a diff and exit with 1 if a file is not in that form
        #[arg(long, conflicts_with = "output")]
        check: bool,
        /// Rewrite each file that is not in that form
        #[arg(long, conflicts_with_all = ["output", "check"])]
        write: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Legalizes, and prints PTX
    Emit {
        #[command(flatten)]
        inputs: Inputs,
        #[arg(long, value_parser = one_of::<Arch>(), default_value = "sm_80")]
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
    /// Prints a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Inputs {
    /// .tile or .mlir files, or - for standard input
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    /// The language of the input [default: mlir for a .mlir file, else tile]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Tile,
    Mlir,
}

impl Inputs {
    pub fn of(file: &Path) -> Self {
        Self { files: vec![file.into()], format: None }
    }

    pub fn is_mlir(&self, file: &Path) -> bool {
        self.format.map_or(file.extension().is_some_and(|it| it == "mlir"), |format| format == Format::Mlir)
    }

    /// For what takes no MLIR.
    pub fn tile(&self, file: &Path) -> Result<Source> {
        match (self.is_mlir(file), cfg!(feature = "mlir")) {
            (false, _) => files::source(file),
            (true, true) => Err(files::failure("only `check` and `legalize` take MLIR")),
            (true, false) => Err(files::failure(
                "this build cannot read MLIR: install MLIR 22, and build tileguard with `--features mlir` (see docs/mlir.md)",
            )),
        }
    }
}

#[derive(Args)]
pub struct Output {
    /// Write to this file in place of standard output
    #[arg(short, long, value_name = "OUT", default_value = "-", hide_default_value = true)]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct Policy {
    /// What an element outside its buffer does: read as the fill and drop a write, or stop the kernel unless the buffer
    /// declares a fill
    #[arg(long, value_parser = one_of::<OutOfBounds>(), default_value = "fill")]
    on_oob: OutOfBounds,
}

impl Policy {
    pub fn options(&self) -> Options {
        Options { out_of_bounds: self.on_oob, ..Options::default() }
    }
}

fn one_of<T: FromStr<Err = ParseError> + VariantNames + Clone + Send + Sync + 'static>()
-> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse())
}
