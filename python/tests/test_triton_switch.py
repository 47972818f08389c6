"""`install`, `python -m tileguard` and `pytest --tileguard`."""

import json
import os
import subprocess
import sys

import pytest
import torch

import tileguard
import triton_kernels as kernels
from tileguard.triton import install, safe, uninstall
from triton_device import DEVICE

LIBRARY = """
import triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def clear(Out, BLOCK: tl.constexpr):
    tl.store(Out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0)

@triton.jit
def pick(X, Index):
    tl.store(X, tl.load(X + tl.load(Index)))

def use(size):
    import torch
    clear[lambda given: (triton.cdiv(size, given["BLOCK"]),)](torch.empty(size, device="meta"))
    clear.cache.clear()
    pick[(1,)](torch.empty(4, device="meta"), torch.empty(1, dtype=torch.int32, device="meta"))
"""
SCRIPT = "import sys, library\nfor size in sys.argv[1:]:\n    library.use(int(size))\n"


@pytest.fixture(autouse=True)
def switched_off():
    yield
    uninstall()


def add(size, kernel=kernels.add, device=DEVICE):
    x, out = torch.ones(128, device=device), torch.zeros(size, device=device)
    kernel[(2,)](x, x, out, 64)
    return out


def test_it_mends_kernels_that_were_compiled_before():
    add(128)
    findings = install()
    assert (add(112) == 2).all() and (add(96) == 2).all()
    assert [(it.cause, it.kernel) for it in findings] == [("outside", "add")] and findings.exit_code == 0


def test_it_raises_each_time_and_runs_what_is_proved():
    findings = install("raise")
    for _ in range(2):
        with pytest.raises(
            tileguard.UnsafeLaunchError, match=r"triton_kernels.py:\d+: in `add`: unsafe write of `Out`"
        ):
            add(112)
    assert (add(128) == 2).all() and (add(112, safe(kernels.add)) == 2).all() and findings.exit_code == 1


def test_it_reports_and_forecasts_until_it_is_uninstalled():
    findings = install("report")
    add(128)
    assert [it.cause for it in findings] == ["forecast"] and findings.exit_code == 0
    add(112, device="meta")
    assert "0 of 1 kernels proved; lines with findings: 1 outside, 1 forecast" in str(findings)
    uninstall()
    assert type(kernels.add.warmup(*[torch.ones(128, device=DEVICE)] * 3, 64, grid=(2,)).run).__name__ != "method"


def test_it_settles_each_launch_with_its_own_indices():
    findings = install("raise", settle=True)
    keys, counts, before = (torch.zeros(size, dtype=torch.int32, device=DEVICE) for size in (4, 3, 4))
    kernels.histogram[(1,)](keys, counts, before, 4, 4)
    assert not list(findings)
    keys[2] = 3
    with pytest.raises(tileguard.UnsafeLaunchError, match="3 is outside the span of `Counts`"):
        kernels.histogram[(1,)](keys, counts, before, 4, 4)


@pytest.fixture
def run(tmp_path):
    """Runs Python in a project of its own, where there is no GPU."""
    (tmp_path / "library.py").write_text(LIBRARY)
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "test_it.py").write_text("import library\ndef test_ragged():\n    library.use(48)\n")
    settings = {"cwd": tmp_path, "env": {**os.environ, "CUDA_VISIBLE_DEVICES": ""}, "text": True}
    return lambda *words: subprocess.run([sys.executable, *words], capture_output=True, check=False, **settings)


def test_a_script_fails_only_on_what_is_new(run, tmp_path):
    first = run("-m", "tileguard", "--json", "out/known.json", "--sarif", "found.sarif", "script.py", "48", "80")
    assert first.returncode == 1 and first.stderr.count("library.py:8: in `clear`: unsafe write") == 1
    assert "1 outside, 1 data" in first.stderr and "judged and not run" in first.stderr
    results = json.loads((tmp_path / "found.sarif").read_text())["runs"][0]["results"]
    assert [(it["ruleId"], it["level"]) for it in results] == [("outside", "error"), ("data", "note")]
    place = {"artifactLocation": {"uri": "library.py"}, "region": {"startLine": 8}}
    assert results[0]["locations"] == [{"physicalLocation": place}]

    # The lines move, and an editor saves the baseline in its own way.
    known = tmp_path / "out/known.json"
    known.write_text(known.read_text(), "utf-8-sig", newline="\r\n")
    (tmp_path / "library.py").write_text("\n\n" + LIBRARY)
    again = ["-m", "tileguard", "--strict", "--baseline", "out/known.json", "script.py", "48"]
    assert (same := run(*again)).returncode == 0 and "2 more in the baseline" in same.stderr
    (tmp_path / "library.py").write_text(LIBRARY.replace("tl.store(X, ", "tl.store(X + 4, "))
    assert (changed := run(*again)).returncode == 1 and "in `clear`" not in changed.stderr


def test_bad_input_gets_a_clear_error(run):
    assert "there is no script none.py" in run("-m", "tileguard", "none.py").stderr
    refused = run("-m", "tileguard", "--baseline", "script.py", "script.py")
    assert refused.returncode == 2 and "cannot read the baseline script.py" in refused.stderr


def test_pytest_fails_on_a_finding_though_its_tests_pass(run, tmp_path):
    done = run("-m", "pytest", "--tileguard", "--tileguard-json=found.json")
    assert done.returncode == 1 and "1 passed" in done.stdout and "library.py:8: in `clear`" in done.stdout
    assert json.loads((tmp_path / "found.json").read_text())["kernels"] == {"clear": False, "pick": False}
