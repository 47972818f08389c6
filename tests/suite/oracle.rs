//! Z3 checks the prover. Run with `--nocapture` to see the counts.

use std::fmt::Write;

use tileguard::access::{self, analyze_with_loops};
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
        let (mut analysis, loops) = analyze_with_loops(kernel);
        analysis.lists_all = true;
        let mut queries = Vec::new();
        for site in analysis.sites.clone() {
            for it in access::obligations(&mut analysis, site) {
                let what = format!(
                    "{name}: `{}` of {}",
                    analysis.builder.show(it.condition.test),
                    kernel[kernel[site.place].buffer].name
                );
                queries.push((what, access::discharges(&mut analysis, &it), it.context, it.condition.goal));
            }
        }
        let invariants = loops.obligations(&mut analysis.prover.terms).into_iter();
        queries.extend(invariants.map(|(context, goal)| (format!("{name}: an invariant"), true, context, goal)));
        let mut seen = std::collections::HashSet::new();
        queries.retain(|query| seen.insert((query.2, query.3)));
        let query = |(what, is_proved, context, goal)| (what, is_proved, analysis.prover.to_smt(context, goal));
        self.ask(queries.into_iter().map(query).collect());
    }

    /// Each query is what it is about, whether the prover has proved it, and its assertions.
    fn ask(&mut self, queries: Vec<(String, bool, String)>) {
        let mut script = String::new();
        for (_, _, assertions) in &queries {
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

#[test]
#[ignore = "needs Z3: run tools/test"]
fn on_the_models_of_the_adapters_z3_refutes_no_proof() {
    let proofs = |models: Vec<tileguard::host::Program>| {
        models.into_iter().flat_map(|mut model| model.proofs().unwrap()).collect::<Vec<_>>()
    };
    let hosts = [("TIR", proofs(crate::tir::models())), ("TTIR", proofs(crate::ttir::models()))].into_iter();
    #[cfg(feature = "mlir")]
    let hosts = hosts.chain([("MLIR", proofs(crate::mlir::models()))]);
    for (host, proofs) in hosts {
        let mut tally = Tally::default();
        let distinct = std::collections::BTreeSet::from_iter(proofs).into_iter();
        tally.ask(distinct.map(|assertions| (assertions.clone(), true, assertions)).collect());
        println!("{host}: {tally:#?}");
        assert!(tally.refuted.is_empty() && tally.confirmed > 20 + 10 * tally.undecided);
    }
}
