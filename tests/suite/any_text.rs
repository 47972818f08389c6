//! What holds for any text at all. These are the bodies of the fuzz targets.

use tileguard::access::{self, analyze};
use tileguard::ir::interp::{self, FaultKind, Reading};
use tileguard::ir::*;
use tileguard::report::Source;
use tileguard::{Options, ptx};

const MAX_STEPS: u64 = 200_000;
const MAX_ELEMENTS: i128 = 1 << 15;

pub fn is_refused_or_printed(text: &str) {
    match parse(text) {
        Err(error @ Error::Internal { .. }) => panic!("{error}"),
        Err(error) => drop(Source::new("any".into(), text.into()).failure(&error)),
        Ok(module) => {
            let printed = module.to_string();
            let reread = parse(&printed).unwrap_or_else(|error| panic!("{error} in\n{printed}"));
            assert_eq!(reread.to_string(), printed);
        }
    }
}

/// `None` past a limit.
fn within_limits<T>(result: Result<T, Error>, text: &str) -> Option<T> {
    match result {
        Err(error @ Error::Internal { .. }) => panic!("{error} in\n{text}"),
        other => other.ok(),
    }
}

/// Gives the number of launches that it could try.
pub fn keeps_the_promise(text: &str) -> Option<usize> {
    let original = parse(text).ok()?.kernels.into_iter().next()?;
    let mut analysis = analyze(&original);
    let verdicts = within_limits(access::verdicts(&mut analysis), text)?;
    let proved = within_limits(tileguard::legalize(&original, Options::default()), text)?.kernel;
    within_limits(ptx::emit(&proved, ptx::Arch::Sm90), text);
    let printed = proved.to_string();
    let legal = parse(&printed).unwrap_or_else(|error| panic!("{error} in\n{printed}")).kernels.remove(0);
    // A race, or a tile operation whose result is unspecified, would go unnoticed.
    let is_determinate = original.header().block.iter().all(|&size| size == 1)
        && !["copy", "scan", "reduce"].iter().any(|it| text.contains(it));
    let (mut random, mut launches) = (fastrand::Rng::with_seed(text.len() as u64), 0);
    for launch in (0..6).filter_map(|_| small_launch(&original, &mut random)) {
        let run = |kernel, reading: Reading, max_steps| {
            let mut results = launch.clone();
            (interp::run(kernel, &mut results, interp::Options { max_steps, ..reading.into() }).unwrap(), results)
        };
        let (report, wanted) = run(&original, Reading::KeepGoing, MAX_STEPS);
        for access in &report.illegal {
            let is_proved = analysis.sites.iter().zip(&verdicts).any(|(site, &it)| it && site.place == access.place);
            assert!(!is_proved, "WRONG PROOF of {access:?} with {:?} in\n{text}", launch.scalars);
        }
        if report.fault.is_none() {
            let (interp::Report { fault, .. }, found) = run(&legal, Reading::Raw, 10 * MAX_STEPS);
            let is_right = match fault.as_ref().map(|fault| &fault.kind) {
                Some(FaultKind::Illegal(_)) => false,
                Some(FaultKind::StepLimit(_)) => true,
                kind => !is_determinate || kind.is_none() && found == wanted,
            };
            assert!(is_right, "{fault:?} or other results with {:?} in\n{text}\n{printed}", launch.scalars);
            launches += 1;
        }
    }
    Some(launches)
}

fn small_launch(kernel: &Kernel, random: &mut fastrand::Rng) -> Option<Arguments> {
    let mut number = |scalar| {
        let value = match random.u8(..8) {
            0 => random.i64(-9..300),
            1 | 2 => 8 * random.i64(0..5),
            _ => random.i64(0..12),
        };
        Number::Int(value).encode(scalar).unwrap_or(1)
    };
    let scalars: Vec<i64> = kernel.header().scalar_params().map(|(_, scalar)| number(scalar)).collect();
    let launch =
        Launch::new(kernel, &scalars).ok().filter(|it| it.layouts.iter().all(|it| it.extent <= MAX_ELEMENTS))?;
    let buffers = kernel.header().buffer_params().zip(launch.layouts).map(|(id, layout)| {
        let values: Vec<i64> = (0..layout.extent).map(|_| number(kernel[id].element)).collect();
        Elements::from_values(kernel[id].element, &values)
    });
    Some(Arguments { scalars, buffers: buffers.collect() })
}

/// Says whether it was read.
pub fn ttir_is_refused_or_printed(text: &str) -> bool {
    use tileguard_adapters::triton::reprint;
    match reprint(text) {
        Ok(printed) => {
            assert!(printed.lines().count() > 0, "{text}");
            true
        }
        Err(error) => {
            assert!(error.line <= text.lines().count().max(1), "{error}\n{text}");
            false
        }
    }
}
