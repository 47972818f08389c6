use std::path::{Path, PathBuf};
use std::process::Command;

use tileguard::ir::interp::{self, Reading};
use tileguard::ir::*;
use tileguard::{Options, Proved, ptx};

pub fn kernel(source: &str) -> Kernel {
    parse(source)
        .unwrap_or_else(|error| panic!("{error} at {:?} in\n{source}", &source[error.span().range()]))
        .kernels
        .remove(0)
}

pub fn legal(kernel: &Kernel) -> Proved {
    tileguard::legalize(kernel, Options::default()).unwrap_or_else(|error| panic!("{error} in\n{kernel}")).kernel
}

/// The name and the text of each `.tile` file in a folder.
pub fn files(folder: &str) -> Vec<(String, String)> {
    files_ending_in(folder, "tile")
}

pub fn files_ending_in(folder: &str, ending: &str) -> Vec<(String, String)> {
    let mut paths: Vec<PathBuf> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == ending));
    paths.sort();
    assert!(!paths.is_empty(), "no .{ending} file in {folder}");
    paths
        .iter()
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().into(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

pub fn example(name: &str) -> Kernel {
    kernel(&std::fs::read_to_string(format!("examples/{name}.tile")).unwrap())
}

pub fn line_of(source: &str, span: Span) -> usize {
    source[..span.start as usize].matches('\n').count() + 1
}

/// The seeds of a property test. `TILEGUARD_SEEDS=a..b` runs others.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    std::env::var("TILEGUARD_SEEDS").map_or(0..usual, |range| {
        let (start, end) = range.split_once("..").unwrap();
        start.parse().unwrap()..end.parse().unwrap()
    })
}

/// Notices when the kernels of `seeds(usual)` stop reaching what a test is about.
///
/// `floor` is a little under the count on the usual seeds. For other seeds it is scaled to their number, less a margin
/// for chance that leaves no floor at all for a handful.
#[track_caller]
pub fn assert_floor(what: &str, count: usize, floor: usize, usual: u64) {
    let chosen = seeds(usual);
    let number = chosen.end.saturating_sub(chosen.start).max(1);
    let margin = if chosen == (0..usual) { 0.0 } else { 3.0 / (number.min(usual) as f64).sqrt() };
    let floor = (floor as f64 * number as f64 / usual as f64 * (1.0 - margin)) as usize;
    println!("{count} {what}");
    assert!(count >= floor, "only {count} {what}, and the floor is {floor}");
}

/// A program that `tools/test` installs. A test that needs one is `#[ignore]`d, so that `cargo test` needs none.
pub fn tool(name: &str) -> Command {
    let path = Path::new(".tools/bin").join(name);
    assert!(path.exists(), "{name} is not installed: run the tests with tools/test");
    Command::new(path)
}

pub fn assemble(entries: &[ptx::Entry]) {
    ptxas(entries, &["-O0"]);
}

pub fn assemble_legalized(kernel: &Kernel, arch: ptx::Arch) {
    assemble(&[ptx::emit(&legal(kernel), arch).unwrap()]);
}

/// Gives what it prints.
pub fn ptxas(entries: &[ptx::Entry], options: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (text, path) = (ptx::module(entries), folder.path().join("kernel.ptx"));
    std::fs::write(&path, &text).unwrap();
    let target = entries.iter().map(|entry| entry.target).max().unwrap();
    let output = tool("ptxas")
        .args(["-arch", target])
        .args(options)
        .arg("-o")
        .arg(folder.path().join("kernel.cubin"))
        .arg(path)
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    let line = message.split("line ").nth(1).and_then(|rest| rest.split(';').next()?.parse::<usize>().ok());
    assert!(output.status.success(), "{message}{:?}", line.and_then(|line| text.lines().nth(line - 1)));
    message.into()
}

/// Arguments whose buffers hold `value(buffer, position)`.
pub fn arguments(kernel: &Kernel, scalars: &[i64], mut value: impl FnMut(&Buffer, usize) -> i64) -> Option<Arguments> {
    let layouts = Launch::new(kernel, scalars).ok()?.layouts;
    let buffers = kernel.header().buffer_params().zip(layouts).map(|(id, layout)| {
        let values: Vec<i64> = (0..layout.extent as usize).map(|at| value(&kernel[id], at)).collect();
        Elements::from_values(kernel[id].element, &values)
    });
    Some(Arguments { scalars: scalars.into(), buffers: buffers.collect() })
}

/// The results of a run that must not fault.
pub fn interpret(kernel: &Kernel, arguments: &Arguments, reading: Reading) -> Arguments {
    let mut results = arguments.clone();
    let fault = interp::run(kernel, &mut results, reading).unwrap().fault;
    assert!(fault.is_none(), "{} with {:?} in\n{kernel}", fault.unwrap(), arguments.scalars);
    results
}

/// The first element in which two sets of results differ.
pub fn difference(kernel: &Kernel, wanted: &Arguments, found: &Arguments) -> Option<String> {
    itertools::izip!(kernel.header().buffer_params(), &wanted.buffers, &found.buffers).find_map(
        |(id, wanted, found)| {
            let (at, (a, b)) = wanted.values().zip(found.values()).enumerate().find(|(_, (a, b))| a != b)?;
            Some(format!("{}[{at}] is {b:#x}, not {a:#x}", kernel[id].name))
        },
    )
}
