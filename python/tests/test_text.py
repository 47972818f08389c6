import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import tileguard

TAIL = (Path(__file__).parents[2] / "examples/tail.tile").read_text()
OTHER = "kernel other() grid(1) block(1) {}"


def test_check_legalize_and_emit():
    report = tileguard.check(TAIL, file="tail.tile")
    (kernel,) = report.kernels
    assert not report.proved and (kernel.name, kernel.suggest) == ("tail", "n % 1024 == 0")
    assert [(it.buffer, it.inputs) for it in kernel.sites if it.verdict == "unsafe"] == [
        ("A", {"n": 1}),
        ("B", {"n": 1}),
    ]
    assert "--> tail.tile:" in str(report) and "\x1b" not in str(report)
    legal = tileguard.legalize("\ufeff" + TAIL.replace("\n", "\r\n"))
    assert tileguard.check(legal).proved and legal == tileguard.legalize(TAIL) == tileguard.legalize(legal)
    assert "trap()" in tileguard.legalize(TAIL, on_oob="trap")
    assert ".target sm_90" in tileguard.emit(TAIL, arch="sm_90")


@pytest.mark.parametrize("function", [tileguard.check, tileguard.legalize, tileguard.emit, tileguard.Kernel])
def test_an_error_carries_its_diagnostic(function):
    with pytest.raises(tileguard.SourceError, match="(?s)unknown name `m`.*k.tile:2:14") as caught:
        function("kernel k(A: f32[4]) grid(1) block(1) {\n  let größ = m;\n}", file="k.tile")
    assert pickle.loads(pickle.dumps(caught.value)).line == 2


def test_bad_options_are_refused():
    for call in (
        lambda: tileguard.emit(TAIL, arch="sm_70"),
        lambda: tileguard.legalize(TAIL, on_oob="x"),
        lambda: tileguard.Kernel(TAIL + OTHER),
    ):
        with pytest.raises(ValueError):
            call()
    assert tileguard.Kernel(TAIL + OTHER, name="other")


@pytest.mark.parametrize("function", [tileguard.legalize, tileguard.emit, tileguard.Kernel])
def test_a_false_assume_is_named(function):
    with pytest.warns(tileguard.UnprovedWarning, match="(?s)`assume` is false.*:2:1"):
        function("kernel k(n: i32, A: f32[n]) grid(1) block(1) { if n > 4 {\nassume n < 4; A[n] = 1.0; } }")


def test_a_report_with_an_unanalyzed_operation_is_not_proved():
    assert tileguard.Report((), ()).proved and not tileguard.Report((), (tileguard.Unanalyzed("tma"),)).proved


@pytest.mark.parametrize("compiler, version", [("triton", "3.60.0"), ("triton", "3.7.0"), ("tilelang", "0.1.17")])
def test_a_version_that_is_not_tested_is_refused(compiler, version):
    script = f"""
import sys, types, tileguard
assert not {{"torch", "triton", "tilelang"}} & set(sys.modules)
sys.modules["{compiler}"] = types.SimpleNamespace(__version__="{version}")
import tileguard.{compiler}
"""
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False).stderr
    assert "VersionError: tileguard is tested with" in errors and f"{version} is installed" in errors
