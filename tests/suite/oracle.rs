//! Z3 checks the prover. Run with `--nocapture` to see the counts.

use std::fmt::Write;

use tileguard::analysis::Analysis;
use tileguard::ir::Kernel;
use tileguard::prover::smt::PRELUDE;

use crate::generator::Generator;
use crate::support::*;

/// Z3's own measure of work, which unlike a time limit is the same on every machine.
const RESOURCE_LIMIT: u32 = 3_000_000;

#[derive(Default, Debug)]
struct Tally {
    confirmed: usize,
    undecided: usize,
    refuted: Vec<String>,
    guards_needed: usize,
    guards_undecided: usize,
    guards_needless: Vec<String>,
}

impl Tally {
    fn add(&mut self, name: &str, kernel: &Kernel) {
        let mut analysis = Analysis::new(kernel);
        analysis.lists_all = true;
        let mut queries = Vec::new();
        for site in analysis.sites.clone() {
            for it in analysis.obligations(site) {
                let what = format!(
                    "{name}: `{}` of {}",
                    analysis.b.show(it.condition.test),
                    kernel[kernel[site.place].buffer].name
                );
                queries.push((what, analysis.discharges(&it), it.context, it.condition.goal));
            }
        }
        let invariants = analysis.invariant_obligations().into_iter();
        queries.extend(invariants.map(|(context, goal)| (format!("{name}: an invariant"), true, context, goal)));
        let mut seen = std::collections::HashSet::new();
        queries.retain(|query| seen.insert((query.2, query.3)));
        let mut script = String::new();
        for (_, _, context, goal) in &queries {
            let assertions = analysis.prover.to_smt(*context, *goal);
            writeln!(script, "(reset)\n(set-option :rlimit {RESOURCE_LIMIT})\n(set-option :timeout 10000)\n{PRELUDE}{assertions}(check-sat)").unwrap();
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, script).unwrap();
        let output = String::from_utf8(tool("z3").arg("-smt2").arg(file.path()).output().unwrap().stdout).unwrap();
        assert_eq!(output.lines().count(), queries.len(), "{output}");
        for ((what, is_proved, ..), answer) in queries.into_iter().zip(output.lines()) {
            match (is_proved, answer) {
                (true, "unsat") => self.confirmed += 1,
                (true, "sat") => self.refuted.push(what),
                (true, "unknown") => self.undecided += 1,
                (false, "unsat") => self.guards_needless.push(what),
                (false, "sat") => self.guards_needed += 1,
                (false, "unknown") => self.guards_undecided += 1,
                _ => panic!("z3 says {answer}"),
            }
        }
    }
}

#[test]
#[ignore = "needs Z3: run tools/test"]
fn on_written_kernels_z3_refutes_no_proof_and_finds_no_needless_guard() {
    for folder in ["examples", "tests/verdicts"] {
        let mut tally = Tally::default();
        for (_, source) in files(folder) {
            tileguard::ir::parse(&source).unwrap().kernels.iter().for_each(|kernel| tally.add(kernel.name(), kernel));
        }
        println!("{folder}: {tally:#?}");
        assert!(tally.refuted.is_empty() && tally.guards_needless.is_empty() && tally.confirmed > 10 * tally.undecided);
    }
}

/// Tile operations become accesses of their own, whose guards the source does not show.
#[test]
#[ignore = "needs Z3 and four minutes: run tools/test"]
fn on_lowered_tiles_z3_refutes_no_proof_and_finds_no_needless_guard() {
    let mut tally = Tally::default();
    for (_, source) in files("examples") {
        for kernel in tileguard::ir::parse(&source).unwrap().kernels {
            tileguard_passes::lower_tiles(&kernel, true).unwrap().inspect(|lowered| tally.add(kernel.name(), lowered));
        }
    }
    println!("{tally:#?}");
    assert!(tally.refuted.is_empty() && tally.guards_needless.is_empty() && tally.confirmed > 10 * tally.undecided);
}

#[test]
#[ignore = "needs Z3: run tools/test"]
fn on_generated_kernels_z3_refutes_no_proof() {
    let mut tally = Tally::default();
    seeds(12).for_each(|seed| tally.add(&format!("seed {seed}"), &kernel(&Generator::new(seed).source())));
    println!("{tally:#?}");
    assert!(tally.refuted.is_empty() && tally.confirmed > 10 * tally.undecided);
}
