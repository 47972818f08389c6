"""Holds `@safe` against a hand-written row mask, and times what it adds to a launch. Needs a GPU.

python -m benches.triton_adapter
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
from torch.nn import functional

import tileguard
from benches.gpu_launch import Launch, milliseconds
from python.tests.triton_kernels import layer_norm, matmul, rms_norm
from tileguard.triton import install, safe, uninstall

NORMS = {"rms_norm": (rms_norm, functional.rms_norm), "layer_norm": (layer_norm, functional.layer_norm)}
SHAPES = [(1000, 240), (1000, 1008), (100_003, 240), (100_003, 1008), (50_001, 777)]


def normal(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def norm(name: str, wrap: Callable[[Any], Any], masks_rows: bool, x: Any, weights: Any, y: Any) -> Launch:
    """Checks the result, and gives the launch."""
    (kernel, reference), (rows, columns) = NORMS[name], x.shape
    block, kernel = triton.next_power_of_2(columns) if name == "rms_norm" else 128, wrap(kernel)

    def launch() -> object:
        return kernel[(-(-rows // 32),)](x, weights, y, rows, columns, columns, 32, block, masks_rows, num_warps=8)

    y.zero_()
    launch()
    torch.testing.assert_close(y, reference(x, (columns,), weights), atol=0.02, rtol=0.01)
    return launch


def host_microseconds(*launches: Launch) -> list[float]:
    """The launches take turns, in batches that the GPU keeps up with."""

    def batch(launch: Launch) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):
            launch()
        return (time.perf_counter() - start) * 1e4

    return [statistics.median(times) for times in zip(*([batch(it) for it in launches] for _ in range(200)))]


def time_kernels() -> None:
    print("| Kernel | Row mask by hand, ms | `@safe`, ms | Share |\n|---|---|---|---|")
    for name in NORMS:
        for shape in SHAPES:
            tensors = normal(*shape), normal(shape[1]), normal(*shape)
            launches = {"hand": norm(name, lambda it: it, True, *tensors), "safe": norm(name, safe, False, *tensors)}
            hand, own = milliseconds(launches, 201).values()
            print(f"| {name} {shape[0]} x {shape[1]} | {hand:.4f} | {own:.4f} | {own / hand:.3f} |")


def time_launches() -> None:
    tensors, a = (normal(100, 64), normal(64), normal(100, 64)), normal(64, 64)

    def multiply(kernel: Any) -> object:
        return kernel[(1,)](a, a, tensors[2], 64, 64, 64, 64, 64, 64, 64, 32, True)

    pairs: dict[str, tuple[Launch, Launch]] = {
        "rms_norm, masks added": (
            norm("rms_norm", lambda it: it, True, *tensors),
            norm("rms_norm", safe, False, *tensors),
        ),
        "matmul, proved": (partial(multiply, matmul), partial(multiply, safe(matmul))),
    }
    print("\n| Launch | Triton, us | `@safe`, us | Added, us |\n|---|---|---|---|")
    for name, launches in pairs.items():
        peer, own = host_microseconds(*launches)
        print(f"| {name} | {peer:.2f} | {own:.2f} | {own - peer:.2f} |")
    own = host_microseconds(*pairs["matmul, proved"])[0]
    install()
    switched = host_microseconds(*pairs["matmul, proved"])[0]
    uninstall()
    print(f"| matmul, under the switch | {own:.2f} | {switched:.2f} | {switched - own:.2f} |")
    tail, flat = tileguard.Kernel(Path("examples/tail.tile").read_text()), a.view(-1)
    print(f"\n`Kernel` launches tail.tile in {host_microseconds(partial(tail, A=flat, B=flat.clone()))[0]:.2f} us")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    time_kernels()
    time_launches()


if __name__ == "__main__":
    main()
