import pickle
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch

import tileguard

TAIL = (Path(__file__).parents[2] / "examples/tail.tile").read_text()
SCALE = """kernel scale(m: i32, n: i32, s: i32, by: f32, A: f32[m, n] strides(s, 1), B: f32[m, n]) grid(m, cdiv(n, 32)) block(32) {
  let j = block.y * 32 + thread.x;
  B[block.x, j] = A[block.x, j] * by;
}"""
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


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
        lambda: tileguard.Kernel(TAIL + SCALE),
    ):
        with pytest.raises(ValueError):
            call()
    assert tileguard.Kernel(TAIL + SCALE, name="scale")


@pytest.mark.parametrize("device", DEVICES)
def test_a_launch_reads_sizes_off_tensors_and_touches_nothing_else(device):
    a, storage = torch.randn(5, 50, device=device, requires_grad=True)[:, 3:40], torch.ones(200, device=device)
    tileguard.Kernel(SCALE)(by=2, A=a, B=storage[7:192].view(5, 37))
    assert torch.equal(storage[7:192].view(5, 37), a * 2) and storage[:7].sum() + storage[192:].sum() == 15
    tileguard.Kernel(SCALE)(0, 3, 3, 1.0, *[torch.empty(0, 3, device=device)] * 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_launch_is_on_the_current_stream():
    kernel = tileguard.Kernel(TAIL)
    with torch.cuda.stream(torch.cuda.Stream()):
        a = torch.zeros(2**24 + 3, dtype=torch.float16, device="cuda")
        kernel(A=a, B=(b := torch.empty_like(a)))
        torch.cuda._sleep(10**8)
        kernel(A=a + 3, B=b)
        assert (b == 3).all()


@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_any_dlpack_array_will_do(library):
    arrays = pytest.importorskip(library)
    a, b = arrays.arange(6, dtype="float32").reshape(2, 3), arrays.zeros((2, 3), "float32")
    tileguard.Kernel(SCALE)(by=0.5, A=a, B=b)
    assert (b == a / 2).all()


@pytest.mark.parametrize("device", DEVICES)
def test_the_contract_is_checked(device):
    def zeros(*shape, dtype=torch.float32):
        return torch.zeros(shape, dtype=dtype, device=device)

    scale, half = tileguard.Kernel(SCALE), zeros(17, dtype=torch.float16)
    refusals = {
        "has the shape": lambda: scale(by=1.0, A=zeros(2, 3), B=zeros(2, 2)),
        r"strides \[3, 1\]": lambda: scale(by=1.0, A=zeros(2, 3), B=zeros(3, 2).T),
        "holds f32, and its tensor f64": lambda: scale(by=1.0, A=zeros(2, 3), B=zeros(2, 3, dtype=torch.float64)),
        "`by` is not given": lambda: scale(A=zeros(2, 3), B=zeros(2, 3)),
        "does not fit in i32": lambda: scale(2**31, 1, 1, 1.0, zeros(1, 1), zeros(1, 1)),
        "not aligned to 16": lambda: tileguard.Kernel(TAIL)(A=half[1:], B=half[1:].clone()),
    }
    for message, launch in refusals.items():
        with pytest.raises(tileguard.ContractError, match=message):
            launch()
    for launch in (lambda: scale(by=1.0, A=[1.0], B=zeros(1, 1)), lambda: scale(1, m=1), lambda: scale(other=1)):
        with pytest.raises(TypeError):
            launch()


def test_the_interpreter_refuses_what_it_cannot_write():
    scale, a, fixed = tileguard.Kernel(SCALE), numpy.ones((2, 3), "float32"), numpy.ones((2, 3), "float32")
    fixed.flags.writeable = False
    scale(by=2.0, A=fixed, B=a)
    for message, target in [("read-only", fixed), ("overlaps", a)]:
        with pytest.raises(tileguard.ContractError, match=message):
            scale(by=2.0, A=a, B=target)
    with pytest.raises(tileguard.DeviceError):
        tileguard.Kernel(SCALE, on_oob="trap")(by=2.0, A=fixed, B=a)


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
