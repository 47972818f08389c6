"""`torch.compile`, and the ways of launching that only a GPU has."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
import triton
import triton.language as tl

import tileguard
from tileguard.triton import install, safe, uninstall
from triton_device import DEVICE, compile_cpu_tensors_with_triton

needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


@triton.jit
def total(X, Out, BLOCK: tl.constexpr):
    tl.store(Out, tl.sum(tl.load(X + tl.arange(0, BLOCK))))


@safe
@triton.jit
def double(X, Out, BLOCK: tl.constexpr):
    tl.store(Out + tl.arange(0, BLOCK), tl.load(X + tl.arange(0, BLOCK)) * 2)


GUARDED = safe(total)
TUNED = safe(triton.autotune([triton.Config({}, num_warps=warps) for warps in (2, 4)], key=[])(total))


def model_with(kernel):
    def model(x):
        kernel[(1,)](x, out := torch.empty(1, device=DEVICE), BLOCK=1024)
        return out + 1

    return model


def ones(size):
    """They are all of their storage, and have more ones after them."""
    return torch.from_dlpack(torch.ones(2048, device=DEVICE)[:size])


@pytest.fixture(autouse=True)
def afresh(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with compile_cpu_tensors_with_triton(monkeypatch) if DEVICE == "cpu" else nullcontext():
        torch.compiler.reset()
        yield
    uninstall()


@pytest.mark.parametrize("kernel", [GUARDED, TUNED], ids=["plain", "tuned"])
@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"backend": "aot_eager"}], ids=str)
def test_torch_compile_keeps_the_masks(kernel, options):
    model = torch.compile(model_with(kernel), fullgraph=True, **options)
    assert [model(ones(size)).item() for size in (1000, 1000, 1024, 7)] == [1001, 1001, 1025, 8]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="Inductor has no such option")
def test_inductor_does_not_rewrite_a_guarded_kernel():
    options = {"epilogue_fusion_user_defined_triton_kernel": True}

    def model(x):
        double[(1,)](x, out := torch.empty_like(x), 1024)
        return out + 1

    assert torch.compile(model, options=options)(ones(1000)).sum() == 3000


@needs_gpu
def test_torch_compile_cannot_put_a_guarded_kernel_into_cpp():
    with pytest.raises(Exception, match="tileguard cannot guard `total`"):
        torch.compile(model_with(GUARDED), options={"cpp_wrapper": True})(ones(1000))


@needs_gpu
def test_a_cuda_graph_captures_the_mended_kernel():
    x, out = ones(1000), torch.zeros(1, device=DEVICE)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        safe(total)[(1,)](x, out, 1024)
    x.fill_(2)
    graph.replay()
    assert out.item() == 2000


def test_the_switch_reaches_inductors_kernels_even_if_they_were_compiled_before():
    model = torch.compile(model_with(total), dynamic=True)
    assert model(ones(1024)).item() == 1025
    findings = install()
    assert model(ones(1000)).item() == 1001
    assert [it.kernel for it in findings if it.cause == "outside"] == ["total"] and "1 of 2 kernels" in str(findings)
    install("raise")
    with pytest.raises(tileguard.UnsafeLaunchError):
        model(ones(1000))


@needs_gpu
def test_a_compiled_network_gives_the_same_bits_under_the_switch():
    layer = torch.nn.TransformerEncoderLayer(96, 4, 200, dropout=0.0, device=DEVICE)
    table, keys = torch.nn.Embedding(50, 96, device=DEVICE), torch.randint(50, (37, 3), device=DEVICE)
    model = torch.compile(lambda keys: layer(table(keys)).log_softmax(-1))
    wanted, findings = model(keys), install()
    assert torch.equal(model(keys), wanted) and {it.cause for it in findings} <= {"data"}, str(findings)


@needs_gpu
def test_a_trap_stops_the_kernel():
    script = "from test_triton_compile import *; safe(total, on_oob='trap')[(1,)](ones(9), ones(1), 16); print(ones(1))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=__file__.rpartition("/")[0], capture_output=True, check=False
    )
    assert done.returncode and b"an access is outside its tensor" in done.stderr + done.stdout
