//! `tileguard run`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use itertools::{Itertools, izip};
use serde_json::{Map, json};
use tileguard::gpu::{self, Gpu};
use tileguard::ir::interp::{self, FaultKind, Illegal, Reading};
use tileguard::ir::{Arguments, BufferId, Kernel, Launch, Module};
use tileguard::{Dropped, Legalized, Options};

use super::options::Policy;
use super::rewrite::legalize_kernel;
use super::{Failure, Inputs, Outcome, Result, arguments, files, npy, show};
use tileguard::report::source::{self, Note, Source};
use tileguard::report::{evaluated, list_to_json, picture};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Run {
    /// A .tile file, or - for standard input
    file: PathBuf,
    /// Arguments, such as n=9, A=1,2,3 or A=a.npy. They take precedence over --args
    #[arg(value_name = "NAME=VALUE")]
    assignments: Vec<String>,
    /// A JSON object with a number for each scalar and a list for each buffer. A buffer that is left out is zeros
    #[arg(long, value_name = "FILE")]
    args: Option<PathBuf>,
    /// The kernel to run, if the file has several
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Where to run [default: the GPU if there is one]
    #[arg(long, value_enum)]
    device: Option<Device>,
    /// Run the kernel as written. The interpreter stops at the first illegal access
    #[arg(long, conflicts_with_all = ["on_oob", "report"])]
    raw: bool,
    /// Go on after an illegal access, under the safe reading, and list them all
    #[arg(long, requires = "raw")]
    keep_going: bool,
    /// Count what each guard drops, and show a first index
    #[arg(long)]
    report: bool,
    #[command(flatten)]
    policy: Policy,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Write each buffer to FOLDER/NAME.npy after the run. None of those may be an input
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Device {
    /// The interpreter
    Cpu,
    Gpu,
}

/// What a run found, besides its results.
#[derive(Default)]
struct Findings {
    illegal: Vec<Illegal>,
    has_stopped: bool,
}

impl Run {
    pub fn execute(&self) -> Result<Outcome> {
        let source = Inputs::of(&self.file).tile(&self.file)?;
        let module = source.parse()?;
        let kernel = self.choose(&module)?;
        self.keep_inputs(kernel)?;
        let (mut arguments, launch) = arguments::read(&source, kernel, self.args.as_deref(), &self.assignments)?;
        let options = Options { count_drops: self.report, ..self.policy.options() };
        let legalized = (!self.raw).then(|| legalize_kernel(&source, kernel, options)).transpose()?;
        let drops = legalized.as_ref().and_then(|legalized| legalized.drops.as_ref());
        arguments.buffers.extend(drops.map(|drops| drops.counters()));
        let findings = match self.gpu()? {
            Some(gpu) => on_gpu(&gpu, &source, kernel, legalized.as_ref(), &mut arguments)?,
            None => {
                self.on_cpu(&source, legalized.as_ref().map_or(kernel, |legalized| &legalized.kernel), &mut arguments)?
            }
        };
        let dropped = drops.and_then(|drops| Some(drops.read(&arguments.buffers.pop()?))).unwrap_or_default();
        dropped.iter().for_each(|dropped| files::diagnose(&describe(&source, dropped)));
        if let Some(folder) = self.save.as_ref().filter(|_| !findings.has_stopped) {
            save(folder, kernel, &arguments, &launch)?;
        }
        if self.json {
            self.print_json(&source, kernel, &arguments, &findings, &dropped)?;
        } else if !findings.has_stopped {
            let buffers = izip!(kernel.header().buffer_params(), &arguments.buffers, &launch.layouts);
            files::print(
                &buffers.map(|(id, elements, layout)| show::buffer(&kernel[id].name, elements, layout)).join(""),
            )?;
        }
        Ok(Outcome::finding_if(findings.has_stopped || !findings.illegal.is_empty()))
    }

    /// What is saved has the buffer's type, so even an array that the kernel only reads could lose precision.
    fn keep_inputs(&self, kernel: &Kernel) -> Result<()> {
        let arrays = self.assignments.iter().filter_map(|assignment| arguments::file_of(assignment));
        let inputs = arrays.chain(self.args.as_deref()).chain([&*self.file]).map(Path::to_owned).collect_vec();
        let mut outputs = self.save.iter().cartesian_product(kernel.header().buffer_params().collect_vec());
        outputs.try_for_each(|(folder, id)| files::keep_sources(&inputs, &saved_path(folder, kernel, id)))
    }

    fn choose<'m>(&self, module: &'m Module) -> Result<&'m Kernel> {
        let names = || module.kernels.iter().map(Kernel::name).join(", ");
        match (&self.kernel, &module.kernels[..]) {
            (_, []) => Err(files::failure("the file has no kernel")),
            (None, [only]) => Ok(only),
            (None, _) => Err(files::failure(format!("choose a kernel with `--kernel`: {}", names()))),
            (Some(name), kernels) => {
                let missing = || files::failure(format!("there is no kernel `{name}`, only {}", names()));
                kernels.iter().find(|kernel| kernel.name() == name).ok_or_else(missing)
            }
        }
    }

    fn gpu(&self) -> Result<Option<Gpu>> {
        match self.device {
            Some(Device::Gpu) if self.keep_going => {
                Err(files::failure("only the interpreter can keep going: use `--device cpu`"))
            }
            Some(Device::Gpu) => Gpu::open().map(Some).map_err(|error| files::failure(error.to_string())),
            None if !self.keep_going => {
                let say = |error: &gpu::Error| {
                    files::diagnose(&source::plain(source::NOTE, &format!("running in the interpreter, since {error}")))
                };
                Ok(Gpu::open().inspect_err(say).ok())
            }
            _ => Ok(None),
        }
    }

    fn on_cpu(&self, source: &Source, kernel: &Kernel, arguments: &mut Arguments) -> Result<Findings> {
        let reading = if self.keep_going { Reading::KeepGoing } else { Reading::Raw };
        let mut shown = Instant::now();
        let mut show_progress = |interp::Progress { blocks_done, blocks, steps }| {
            if shown.elapsed() >= PROGRESS_INTERVAL {
                let title =
                    format!("interpreted {blocks_done} of {blocks} blocks, in {} million steps", steps / 1_000_000);
                files::diagnose(&source::plain(source::NOTE, &title));
                shown = Instant::now();
            }
        };
        let report = interp::run_watched(kernel, arguments, reading.into(), &mut show_progress)
            .map_err(|refusal| source.failure_at(refusal.span, refusal))?;
        let mut findings = Findings { illegal: report.illegal, has_stopped: false };
        match report.fault {
            Some(interp::Fault { kind: FaultKind::Illegal(access), .. }) => {
                findings = Findings { illegal: vec![access], has_stopped: true }
            }
            Some(fault) if fault.kind == FaultKind::Trap || !findings.illegal.is_empty() => {
                files::diagnose(&source.failure_at(fault.span, &fault).0);
                findings.has_stopped = !matches!(
                    fault.kind,
                    FaultKind::Unwritten(_) | FaultKind::BeforeWait(_) | FaultKind::BeforeBarrier(_)
                );
            }
            Some(fault) => return Err(source.failure_at(fault.span, fault)),
            None => {}
        }
        for access in &findings.illegal {
            let title = format!("illegal access to `{}`, in {}", access.buffer, access.position);
            let label = format!("`{}` {}", evaluated(kernel, access), access.breach);
            let notes = Vec::from_iter(picture::draw(kernel, access).map(Note::Fact));
            files::diagnose(&source.render(source::ERROR, &title, kernel.places.span(access.place), &label, &notes));
        }
        Ok(findings)
    }

    fn print_json(
        &self,
        source: &Source,
        kernel: &Kernel,
        arguments: &Arguments,
        findings: &Findings,
        dropped: &[Dropped],
    ) -> Result<()> {
        let mut json = json!({});
        if !findings.has_stopped {
            let buffer = |(id, elements): (BufferId, _)| (kernel[id].name.to_string(), list_to_json(elements));
            json["buffers"] =
                Map::from_iter(kernel.header().buffer_params().zip(&arguments.buffers).map(buffer)).into();
        }
        if self.keep_going || !findings.illegal.is_empty() {
            let access = |it: &Illegal| json!({ "line": source.position(kernel.places.span(it.place)).0, "buffer": &*it.buffer });
            json["illegal"] = findings.illegal.iter().map(access).collect();
        }
        if self.report {
            let site = |it: &Dropped| json!({ "line": source.position(it.span).0, "buffer": &*it.buffer, "elements": it.elements, "first": it.first, "distance": it.distance });
            json["dropped"] = dropped.iter().map(site).collect();
        }
        files::print(&format!("{json}\n"))
    }
}

fn on_gpu(
    gpu: &Gpu,
    source: &Source,
    kernel: &Kernel,
    legalized: Option<&Legalized>,
    arguments: &mut Arguments,
) -> Result<Findings> {
    // SAFETY: the user asked for the kernel as written, and this process has nothing else on the device.
    let loaded =
        legalized.map_or_else(|| unsafe { gpu.load_unproved(kernel) }, |legalized| gpu.load(&legalized.kernel));
    let failure: Failure = match loaded.and_then(|loaded| loaded.run(arguments, false)) {
        Ok(()) => return Ok(Findings::default()),
        Err(error @ gpu::Error::Fault(_)) => {
            let help = [Note::Help("`--device cpu` shows the line and the thread".into())];
            files::diagnose(&source.render(source::ERROR, &error.to_string(), kernel.header().span, "", &help));
            return Ok(Findings { illegal: Vec::new(), has_stopped: true });
        }
        Err(gpu::Error::Kernel(error)) => source.failure(&error),
        Err(gpu::Error::Refused(refusal)) => source.failure_at(refusal.span, refusal),
        Err(error) => files::failure(error.to_string()),
    };
    Err(failure)
}

fn describe(source: &Source, dropped: &Dropped) -> String {
    let Dropped { buffer, elements, first, distance, span } = dropped;
    let title = format!("{elements} element{} outside `{buffer}`", if *elements == 1 { " was" } else { "s were" });
    let label = match distance {
        0 => format!("such as `{buffer}{first:?}`"),
        _ => format!("such as the one {distance} past `{buffer}{first:?}`"),
    };
    source.render(source::WARNING, &title, *span, &label, &[])
}

fn saved_path(folder: &Path, kernel: &Kernel, buffer: BufferId) -> PathBuf {
    folder.join(format!("{}.npy", kernel[buffer].name))
}

fn save(folder: &Path, kernel: &Kernel, arguments: &Arguments, launch: &Launch) -> Result<()> {
    let unwritable = |error| files::failure(format!("cannot write to `{}`: {error}", folder.display()));
    std::fs::create_dir_all(folder).map_err(unwritable)?;
    for (id, elements, layout) in izip!(kernel.header().buffer_params(), &arguments.buffers, &launch.layouts) {
        files::write(&saved_path(folder, kernel, id), &npy::write(elements, layout).map_err(unwritable)?)?;
    }
    Ok(())
}
