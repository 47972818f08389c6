import gc
import os
import subprocess
import sys
import threading
import types
from pathlib import Path

import numpy
import pytest
import torch

import tileguard

TAIL = (Path(__file__).parents[2] / "examples/tail.tile").read_text()
DOUBLE = "kernel double(n: i32, A: f32[n]) grid(cdiv(n, 64)) block(64) { let i = block.x * 64 + thread.x; A[i] = A[i] * 2.0; }"
LATE_COPY = """kernel late(rounds: i32, A: f32[32], B: f32[32], Spin: i32[1]) grid(1) block(32) {
  for round in 0..rounds { atomic_add(Spin[0], atomic_add(Spin[0], 0) & 1); }
  B[thread.x] = A[thread.x];
}"""
SCALE = """kernel scale(m: i32, n: i32, s: i32, by: f32, A: f32[m, n] strides(s, 1), B: f32[m, n]) grid(m, cdiv(n, 32)) block(32) {
  let j = block.y * 32 + thread.x;
  B[block.x, j] = A[block.x, j] * by;
}"""
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


@pytest.mark.parametrize("device", DEVICES)
def test_a_launch_reads_sizes_off_tensors_and_touches_nothing_else(device):
    a, storage = torch.randn(5, 50, device=device, requires_grad=True)[:, 3:40], torch.ones(200, device=device)
    tileguard.Kernel(SCALE)(by=2, A=a, B=storage[7:192].view(5, 37))
    assert torch.equal(storage[7:192].view(5, 37), a * 2) and storage[:7].sum() + storage[192:].sum() == 15
    tileguard.Kernel(SCALE)(0, 3, 3, 1.0, *[torch.empty(0, 3, device=device)] * 2)


@needs_gpu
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


@pytest.mark.parametrize("device", DEVICES)
def test_a_tensor_with_no_memory_is_refused(device):
    def with_storage_of(size):
        tensor = torch.ones(1000, device=device)[8:]
        tensor.untyped_storage().resize_(size)
        return tensor

    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (64,), (1,), 4, device=device)
    ones = torch.ones(64, device=device)
    for tensor in (
        with_storage_of(0),
        with_storage_of(3996),
        wrapper,
        ones.to("meta"),
        ones.to_sparse(),
        ones._neg_view(),
    ):
        with pytest.raises(tileguard.ContractError, match="memory"):
            tileguard.Kernel(DOUBLE)(A=tensor)


@pytest.mark.parametrize("device", DEVICES)
def test_autograd_never_misses_a_write(device):
    double, x = tileguard.Kernel(DOUBLE), torch.zeros(4, requires_grad=True, device=device)
    with pytest.raises(tileguard.ContractError, match="no_grad"):
        double(A=x + 1)
    saved_output, saved_input = x.exp(), torch.ones(4, device=device)
    product = x * saved_input
    double(A=saved_output.detach())
    double(A=saved_input)
    for result in (saved_output, product):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()
    with torch.no_grad():
        double(A=x)
    with torch.inference_mode():
        double(A=(fresh := torch.ones(4, device=device)))
    assert fresh.sum() == 8


def test_an_immutable_array_is_read_and_never_written(monkeypatch):
    class Array(numpy.ndarray):
        pass

    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(Array=Array))
    fixed, out = numpy.ones((2, 3), "float32").view(Array), numpy.zeros((2, 3), "float32")
    tileguard.Kernel(SCALE)(by=2.0, A=fixed, B=out)
    with pytest.raises(tileguard.ContractError, match="immutable"):
        tileguard.Kernel(SCALE)(by=2.0, A=out, B=fixed)
    assert (out.sum(), fixed.sum()) == (12, 6)


def test_a_host_launch_loses_no_write_of_another_thread():
    source = "kernel add(m: i32, n: i32, s: i32, A: i32[m, n] strides(s, 1)) grid(m) block(64) { atomic_add(A[block.x, thread.x], 1); }"
    add, array = tileguard.Kernel(source), numpy.zeros((5000, 128), "int32")
    threads = [threading.Thread(target=add, kwargs={"A": array[:, :64]}) for _ in range(2)]
    for thread in threads:
        thread.start()
    rounds = 0
    while any(thread.is_alive() for thread in threads):
        array[:, 64:] += 1
        rounds += 1
    assert (array[:, :64] == 2).all() and (array[:, 64:] == rounds).all()


@needs_gpu
@pytest.mark.parametrize("output", ["cupy", "torch"])
def test_an_array_of_cupy_is_neither_read_early_nor_used_again(output):
    cupy, late = pytest.importorskip("cupy"), tileguard.Kernel(LATE_COPY)
    out, spin = (cupy.zeros(32, "float32") if output == "cupy" else torch.zeros(32).cuda()), cupy.zeros(1, "int32")
    for rounds in (1, 100_000):
        cupy.cuda.runtime.deviceSynchronize()
        with cupy.cuda.Stream(non_blocking=True):
            late(rounds=rounds, A=cupy.full(32, rounds, "float32"), B=out, Spin=spin)
            cupy.full(32, -1, "float32")
            assert float((out + 1).sum()) == 32 * (rounds + 1)


@needs_gpu
def test_a_graph_outlives_its_kernel():
    values, graph = torch.ones(64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tileguard.Kernel(DOUBLE.replace("2.0", "3.0"), on_oob="trap")(A=values)
    gc.collect()
    tileguard.Kernel(DOUBLE)(A=values)
    graph.replay()
    assert values.sum() == 64 * 6


@needs_gpu
def test_a_trap_raises_at_its_launch():
    script = f"import tileguard, torch; tileguard.Kernel({DOUBLE!r}, on_oob='trap')(A=torch.ones(9, device='cuda'))"
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False).stderr
    assert "DeviceError: the kernel trapped" in errors


def test_a_launch_suits_its_device_and_leaves_the_current_one(tmp_path):
    here = Path(__file__).parent
    subprocess.run(["cc", "-shared", "-fPIC", here / "mock_driver.c", "-o", tmp_path / "libcuda.so"], check=True)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, here / "mock_launches.py", DOUBLE]
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    launches = [f".target sm_{arch}\nlaunch on {at}\nwait\ncurrent 0\n" for at, arch in enumerate((86, 100, 120), 1)]
    assert printed == "".join(launches) + "launch on 3\nwait\nDeviceError\ncurrent 0\n"
