//! Times one call of the library, from text to result. `benches/interfaces.py` runs it.
//!
//! `library check|legalize|emit|run FILE SIZE` prints the median in ms. `SIZE` is each scalar of a run.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use tileguard::ir::interp::{self, Reading};
use tileguard::ir::{Arguments, Elements, Launch};
use tileguard::{Options, ir, ptx};

fn call(command: &str, text: &str, size: i64) -> Result<(), Box<dyn Error>> {
    let kernel = &ir::parse(text)?.kernels[0];
    let legalize = || tileguard::legalize(kernel, Options::default()).map(|legalized| legalized.kernel);
    match command {
        "check" => drop(black_box(tileguard::check(kernel)?)),
        "legalize" => drop(black_box(legalize()?)),
        "emit" => drop(black_box(ptx::module(&[ptx::emit(&legalize()?, ptx::Arch::Sm80)?]))),
        _ => {
            let scalars = vec![size; kernel.header().scalar_params().count()];
            let layouts = kernel.header().buffer_params().zip(Launch::new(kernel, &scalars)?.layouts);
            let buffers = layouts.map(|(id, it)| Elements::zeros(kernel[id].element, it.extent as usize)).collect();
            let report = interp::run(&*legalize()?, &mut Arguments { scalars, buffers }, Reading::Raw)?;
            assert!(report.fault.is_none());
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [_, command, file, size, ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("run `python -m benches.interfaces`".into());
    };
    let (text, mut times) = (std::fs::read_to_string(file)?, Vec::new());
    while times.iter().sum::<Duration>() < Duration::from_secs(1) {
        let start = Instant::now();
        call(command, &text, size.parse()?)?;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{}", times[times.len() / 2].as_secs_f64() * 1000.0);
    Ok(())
}
