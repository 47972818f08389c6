//! Runs a kernel on the CPU, under the safe or the raw reading.
//!
//! It works out what is inside a buffer from concrete addresses, and shares no logic with the prover, which is
//! tested against it.

mod absence;
mod access;
mod compile;
mod execute;
mod matrix;
mod memory;
mod report;
mod schedule;
mod tile;

pub use report::{Breach, FailedCheck, Fault, FaultKind, Illegal, Position, Report};

use crate::{Arguments, Kernel, Launch, Refusal};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reading {
    /// An element outside reads as the fill, and a write to it is dropped. So is a write at an absent index.
    #[default]
    Safe,
    /// Stops at the first access that the hardware could not do.
    Raw,
    /// Reads safe, and lists each site that is illegal raw. A read of unwritten memory is noted and gives zero.
    KeepGoing,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub reading: Reading,
    /// The run stops with [`FaultKind::StepLimit`] after about so many operations.
    pub max_steps: u64,
    /// Runs this block and no other.
    pub only_block: Option<[u32; 3]>,
}

impl From<Reading> for Options {
    fn from(reading: Reading) -> Self {
        Self { reading, max_steps: crate::limits::INTERPRETER_STEPS, only_block: None }
    }
}

/// Checks the contract, then runs the blocks one after another. The results are left in `arguments`.
pub fn run(kernel: &Kernel, arguments: &mut Arguments, options: impl Into<Options>) -> Result<Report, Refusal> {
    run_watched(kernel, arguments, options.into(), &mut |_| ())
}

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub blocks_done: u64,
    pub blocks: u64,
    pub steps: u64,
}

/// [`run`], which calls `watch` about once in a million steps.
pub fn run_watched(
    kernel: &Kernel,
    arguments: &mut Arguments,
    options: Options,
    watch: &mut dyn FnMut(Progress),
) -> Result<Report, Refusal> {
    run_with(kernel, arguments, &[], options, watch)
}

/// Runs a [model](crate::Builder::finish_model), with one value for each label of an opaque expression.
pub fn replay(model: &Kernel, scalars: Vec<i64>, opaque: &[i64], max_steps: u64) -> Result<Report, Refusal> {
    let options = Options { max_steps, ..Reading::Raw.into() };
    run_with(model, &mut Arguments { scalars, buffers: Vec::new() }, opaque, options, &mut |_| ())
}

fn run_with(
    kernel: &Kernel,
    arguments: &mut Arguments,
    opaque: &[i64],
    options: Options,
    watch: &mut dyn FnMut(Progress),
) -> Result<Report, Refusal> {
    let launch = Launch::with_arguments(kernel, arguments)?;
    let program = compile::Program::new(kernel, options.reading);
    let mut machine = execute::Machine::new(kernel, &program, &launch, arguments, options, watch);
    machine.opaque = opaque;
    let [width, height, depth] = launch.grid;
    let outcome = match options.only_block {
        Some(block) if (0..3).all(|axis| block[axis] < launch.grid[axis]) => machine.run_block(block),
        Some(_) => Ok(()),
        None => {
            itertools::iproduct!(0..depth, 0..height, 0..width).try_for_each(|(z, y, x)| machine.run_block([x, y, z]))
        }
    };
    let fault = outcome.err().map(|fault| *fault).or(machine.report.fault);
    Ok(Report { fault, steps: machine.steps, ..machine.report })
}
