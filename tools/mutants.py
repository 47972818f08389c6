"""Shows that the tests can fail: breaks one rule of the prover, the rewrites or an adapter at a time, in a copy.

python3 tools/mutants.py FOLDER    # after tools/install
"""

import os
import re
import subprocess
import sys
from pathlib import Path

# What is broken, the file, an expression there, and what takes its place.
CORE = [
    ("A sum has the zero bits of either operand", "prover/known.rs", "a.zeros.min(b.zeros)", "a.zeros.max(b.zeros)"),
    ("Arithmetic never wraps", "prover/known.rs", "range.is_within(Interval::I64)", "true"),
    ("A remainder by 0 is small", "prover/known.rs", "by_divisor.hull(x)", "by_divisor"),
    (
        "A product has its extremes at one end",
        "prover/interval.rs",
        "self.scaled(other.lo).hull(self.scaled(other.hi))",
        "self.scaled(other.hi)",
    ),
    (
        "A counter stays as aligned as it starts",
        "analysis/walk.rs",
        "known[0].zeros.min(known[2].zeros)",
        "known[0].zeros",
    ),
    ("The last lane may be outside", "access/places.rs", "-i64::from(len)", "1 - i64::from(len)"),
    (
        "A vector that starts before its buffer is all outside",
        "access/places.rs",
        "1 - i64::from(subscript.len.unwrap_or(1))",
        "0",
    ),
    (
        "A straddling destination is dropped whole",
        "plan/transfers.rs",
        "self.vectors().is_all_or_nothing(context, to, &guard)",
        "true",
    ),
    ("The fill is always 0", "legalize/accesses.rs", "self.analysis.builder[place.buffer].fill_value()", "0"),
]
HARDWARE = [("A transfer may have 2 bytes", "hardware.rs", "bits >= MIN_COPY_BITS", "true")]
READERS = [
    ("The gaps of a view are elements", "triton/launch.rs", "!goes_on", "false"),
    ("MLIR never divides by 0", "ssa/arithmetic.rs", "self.p.is_defined(operator, bits, [a, b])", "self.p.truth(true)"),
    ("No thread of TIR is launched", "tir/read/statements.rs", "p.compare(Compare::Lt, id, count)", "p.truth(false)"),
    ("A ramp of TIR has one lane", "tir/read/integers.rs", "p.advance(a, lane, b)", "a"),
    (
        "A range of TTIR has one lane",
        "triton/reader.rs",
        "im.lanes(result)[0]",
        "im.p.int(0)",
    ),
]
# Each has to be caught by the second proof.
WRITERS = [
    ("A guard of MLIR is off by one", "mlir/emit.rs", "(Compare::Lt, index, size)", "(Compare::Le, index, size)"),
    (
        "A guard of TIR is off by one",
        "tir/write/guards.rs",
        "(index, Compare::Lt, self.spell(bound.size, &at, is_narrow))",
        "(index, Compare::Le, self.spell(bound.size, &at, is_narrow))",
    ),
    (
        "A mask of TTIR is off by one",
        "triton/masks.rs",
        "emit.compare(Compare::Lt, tested, end)",
        "emit.compare(Compare::Le, tested, end)",
    ),
]
MUTANTS = [
    (rule, f"{crate}/src/{file}", old, new)
    for crate, group in [("passes", CORE), ("ir", HARDWARE), ("adapters", READERS + WRITERS)]
    for rule, file, old, new in group
]
# Snapshots would notice any change at all, so only the tests that know what is right take part.
SUITE = ["--features", "mlir", "--test", "suite", "--"]
CORE_TESTS = [[*SUITE, "promise::", "loops::", "verdicts::"], ["-p", "tileguard-passes", "--test", "brute_force"]]
ADAPTER_TESTS = [[*SUITE, "tir::", "mlir::", "--skip", "mlir::rewrites", "--skip", "mlir::diagnostics"]]
SWITCH = """
fn is_broken(rule: usize) -> bool {
    static CHOSEN: std::sync::LazyLock<Option<usize>> = std::sync::LazyLock::new(|| std::env::var("MUTANT").ok()?.parse().ok());
    *CHOSEN == Some(rule)
}
"""


def prepare(folder: Path) -> None:
    """One build has them all, and a variable turns one on."""
    subprocess.run(["git", "clone", "--quiet", ".", folder], check=True)
    (folder / ".tools").symlink_to(Path(".tools").resolve())
    for number, (_, name, old, new) in enumerate(MUTANTS):
        text = (path := folder / name).read_text()
        if text.count(old) != 1:
            sys.exit(f"{name} does not have `{old}` exactly once")
        path.write_text(text.replace(old, f"(if crate::is_broken({number}) {{ {new} }} else {{ {old} }})"))
    for crate in ("ir", "passes", "adapters"):
        with (folder / crate / "src/lib.rs").open("a") as library:
            library.write(SWITCH)


def failures(folder: Path, mutant: int | None, programs: list[list[str]]) -> tuple[list[str], str]:
    """Those of the first test program that fails, and its output."""
    for tests in programs:
        environment = os.environ | {"MUTANT": str(mutant)}
        run = subprocess.run(
            ["cargo", "test", *tests], cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        if run.returncode:
            return re.findall(r"^test (\S+) \.\.\. FAILED", run.stdout, re.MULTILINE) or sys.exit(
                run.stderr
            ), run.stdout
    return [], ""


def main() -> None:
    prepare(folder := Path(sys.argv[1]))
    if found := failures(folder, None, CORE_TESTS + ADAPTER_TESTS)[0]:
        sys.exit(f"these fail with nothing broken: {found}")
    missed = False
    for number, (rule, file, *_) in enumerate(MUTANTS):
        failed, output = failures(folder, number, ADAPTER_TESTS if file.startswith("adapters") else CORE_TESTS)
        is_writer = any(rule == writer for writer, *_ in WRITERS)
        is_caught = bool(failed) and (not is_writer or re.search("kernel is not proved", output) is not None)
        missed |= not is_caught
        print(f"{rule}: {', '.join(failed) if is_caught else 'NOT CAUGHT'}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
