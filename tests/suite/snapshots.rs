//! Snapshots, under `snapshots/`. `cargo insta review` shows what changed.

use itertools::Itertools;
use tileguard::{Verdict, ptx};

use crate::support::*;

pub fn snapshot(name: &str, text: &str) {
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

#[test]
fn rewrites() {
    for (name, source) in files("tests/rewrites") {
        let proved = legal(&kernel(&source));
        let entry = [ptx::emit(&proved, ptx::Arch::Sm80).unwrap()];
        snapshot(&format!("{name}_ir"), &proved.to_string());
        snapshot(&format!("{name}_ptx"), &ptx::module(&entry));
    }
}

#[test]
fn verdicts_of_the_examples() {
    let row = |(name, source): (String, String)| {
        let kernel = kernel(&source);
        assert_eq!(kernel.to_string(), source, "{name} is not in canonical form");
        let report = tileguard::check(&kernel).unwrap();
        let buffers = |is_wanted: fn(&Verdict) -> bool| {
            report
                .sites
                .iter()
                .filter(|site| is_wanted(&site.verdict))
                .map(|site| &*kernel[kernel[site.place].buffer].name)
                .collect_vec()
        };
        let proved = buffers(|it| matches!(it, Verdict::Proved)).len();
        let (failing, unknown) =
            (buffers(|it| matches!(it, Verdict::Unsafe(_))), buffers(|it| matches!(it, Verdict::Unknown)));
        let suggestion = report.suggestion.as_ref().map_or(String::new(), |it| format!("\n    requires {it}"));
        format!(
            "{name}: {proved} proved, {} unsafe ({}), {} unknown{suggestion}",
            failing.len(),
            failing.join(" "),
            unknown.len()
        )
    };
    snapshot("examples", &files("examples").into_iter().map(row).join("\n"));
}

const ATOMIC_16: &str = "kernel k(A: i16[1]) grid(1) block(32) { atomic_max(A[0], thread.x as i16); }";

#[test]
fn a_16_bit_atomic_touches_only_its_own_bytes() {
    let entry = [ptx::emit(&legal(&kernel(ATOMIC_16)), ptx::Arch::Sm80).unwrap()];
    snapshot("atomic_16_ptx", &ptx::module(&entry));
}

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn ptxas_accepts_the_kernels_of_the_snapshots() {
    for (folder, arch) in [("tests/rewrites", ptx::Arch::Sm80), ("examples", ptx::Arch::Sm90)] {
        files(folder).iter().for_each(|(_, source)| assemble_legalized(&kernel(source), arch));
    }
    assemble_legalized(&kernel(ATOMIC_16), ptx::Arch::Sm80);
}
