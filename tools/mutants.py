"""Shows that the tests can fail: breaks one rule of the prover or of the rewrites at a time, in a copy of the project.

python3 tools/mutants.py FOLDER    # after tools/install
"""

import os
import re
import subprocess
import sys
from pathlib import Path

# What is broken, the file in passes/src, an expression there, and what takes its place.
MUTANTS = [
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
        "analysis/statements.rs",
        "known[0].zeros.min(known[2].zeros)",
        "known[0].zeros",
    ),
    (
        "The last lane may be outside",
        "analysis/footprint.rs",
        "self.b.offset(dim, -i64::from(len))",
        "self.b.offset(dim, 1 - i64::from(len))",
    ),
    (
        "A transfer may have 2 bytes",
        "analysis/footprint.rs",
        "if is_transfer { 32 } else { 8 }",
        "if is_transfer { 16 } else { 8 }",
    ),
    (
        "A vector that starts before its buffer is all outside",
        "analysis/footprint.rs",
        "1 - i64::from(subscript.len.unwrap_or(1))",
        "0",
    ),
    (
        "A straddling destination is dropped whole",
        "legalize/transfers.rs",
        "self.is_all_or_nothing(context, &it.to, &guard)",
        "true",
    ),
    ("The fill is always 0", "legalize/accesses.rs", "self.a.b[place.buffer].fill_value()", "0"),
]
# Snapshots would notice any change at all, so only the tests that know what is right take part.
TESTS = [
    ["--test", "suite", "--", "promise::", "loops::", "verdicts::"],
    ["-p", "tileguard-passes", "--test", "brute_force"],
]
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
        text = (path := folder / "passes/src" / name).read_text()
        if text.count(old) != 1:
            sys.exit(f"{name} does not have `{old}` exactly once")
        path.write_text(text.replace(old, f"(if crate::is_broken({number}) {{ {new} }} else {{ {old} }})"))
    with (folder / "passes/src/lib.rs").open("a") as library:
        library.write(SWITCH)


def failures(folder: Path, mutant: int | None) -> list[str]:
    """Those of the first test program that fails."""
    for tests in TESTS:
        environment = os.environ | {"MUTANT": str(mutant)}
        run = subprocess.run(
            ["cargo", "test", *tests], cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        if run.returncode:
            return re.findall(r"^test (\S+) \.\.\. FAILED", run.stdout, re.MULTILINE) or sys.exit(run.stderr)
    return []


def main() -> None:
    prepare(folder := Path(sys.argv[1]))
    if found := failures(folder, None):
        sys.exit(f"these fail with nothing broken: {found}")
    caught = []
    for number, (rule, *_) in enumerate(MUTANTS):
        caught.append(failures(folder, number))
        print(f"{rule}: {', '.join(caught[-1]) or 'NOT CAUGHT'}", flush=True)
    sys.exit(not all(caught))


if __name__ == "__main__":
    main()
