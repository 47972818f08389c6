"""The benchmarks: for each kernel of `examples/`, its shapes, its inputs, its right result and its peers."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from triton import cdiv, next_power_of_2

from benches import triton_peers
from benches.gpu_launch import Launch


@dataclass
class Problem:
    grid: tuple[int, ...]
    # In the order of the kernel's parameters. The last is the output.
    arguments: list[Any]
    # Gives the right result. It is also timed, as the PyTorch peer.
    pytorch: Callable[[], Any]
    # The fastest of these counts.
    triton: list[Launch] = field(default_factory=list)
    # The part of the output that is written.
    written: Any = ...
    # Other ways to the same result, of which the fastest counts.
    libraries: list[Launch] = field(default_factory=list)


@dataclass
class Benchmark:
    make: Callable[..., Problem]
    # Under this every site is proved. It is Python too.
    contract: list[str]
    names: str
    shapes: list[tuple[int, ...]]
    draw: Callable[[random.Random], tuple[int, ...]]


def halves(*shape: int) -> Any:
    return torch.rand(shape, device="cuda").sub(0.5).half()


def gemm(columns: int, m: int, n: int, k: int) -> Problem:
    a, b = halves(m, k), halves(n, k)
    arguments = [m, n, k, a, b, halves(m, n)]
    tilings = [(128, 128, 32, 4), (128, 128, 32, 8), (128, 128, 64, 8), (128, 256, 32, 8), (128, 256, 64, 8)]
    triton: list[Launch] = [
        partial(triton_peers.gemm[cdiv(n, it[1]), cdiv(m, it[0])], *arguments, *it[:3], num_warps=it[3], num_stages=3)
        for it in tilings
    ]
    torch.compiler.reset()
    compiled = partial(torch.compile(lambda a, b: a @ b.T, dynamic=False), a, b)
    compiled()

    def padded() -> Any:
        pad = torch.nn.functional.pad
        return (pad(a, (0, -k % 64)) @ pad(b, (0, -k % 64, 0, -n % 8)).T)[:, :n].contiguous()

    return Problem((cdiv(n, columns), cdiv(m, 128)), arguments, lambda: a @ b.T, triton, libraries=[compiled, padded])


def rms_norm(m: int, n: int) -> Problem:
    x, w = halves(m, n), halves(n)
    arguments = [m, n, x, w, halves(m, n)]
    launch = partial(triton_peers.rms_norm[(m,)], *arguments, next_power_of_2(n))
    triton: list[Launch] = [partial(launch, num_warps=warps) for warps in (4, 8, 16)]
    return Problem((m,), arguments, lambda: torch.rms_norm(x, (n,), w, 1e-6), triton)


def join(m: int, a: int, b: int, pitch: int) -> Problem:
    left, right, other = halves(m, a), halves(m, b), halves(m, pitch)[:, : a + b]
    arguments = [m, a, b, pitch, left, right, halves(m, pitch)]
    launch = partial(triton_peers.join[cdiv(max(a, b), 1024), cdiv(m, 4)], *arguments)

    def pytorch() -> Any:
        other[:, :a], other[:, a:] = left, right
        return other

    triton: list[Launch] = [partial(launch, num_warps=warps) for warps in (4, 8)]
    return Problem((cdiv(a, 1024) + cdiv(b, 1024), cdiv(m, 4)), arguments, pytorch, triton, (..., slice(a + b)))


def transpose(m: int, n: int) -> Problem:
    a = halves(m, n)
    arguments = [m, n, a, halves(n, m)]
    launch = partial(triton_peers.transpose[cdiv(m, 64), cdiv(n, 64)], *arguments)
    triton: list[Launch] = [partial(launch, num_warps=warps) for warps in (4, 8)]
    return Problem((cdiv(m + 15 if m % 16 else m, 64), cdiv(n, 128)), arguments, lambda: a.T.contiguous(), triton)


def forward_fill(n: int) -> Problem:
    x = torch.randint(-20, 5, (n,), device="cuda", dtype=torch.int32).clamp(min=0)
    arguments, positions = [n, x, torch.empty_like(x)], torch.arange(1024, device="cuda")

    def pytorch() -> Any:
        tiles = torch.nn.functional.pad(x, (0, -n % 1024)).view(-1, 1024)
        return tiles.gather(1, torch.where(tiles != 0, positions, 0).cummax(1).values).flatten()[:n]

    launch = partial(triton_peers.forward_fill[(cdiv(n, 1024),)], *arguments)
    return Problem((cdiv(n, 1024),), arguments, pytorch, [partial(launch, num_warps=warps) for warps in (4, 8)])


def paged_gather(rows: int, width: int) -> Problem:
    pages = cdiv(rows, 16)
    table, pool = torch.randperm(pages, device="cuda", dtype=torch.int32), halves(pages, 16, width)
    arguments, grid = [rows, width, pages, table, pool, halves(rows, width)], (cdiv(width, 256), pages)
    triton: list[Launch] = [partial(triton_peers.paged_gather[grid], *arguments, num_warps=warps) for warps in (4, 8)]
    return Problem(
        (pages * cdiv(width, 256),), arguments, lambda: pool.index_select(0, table).view(-1, width)[:rows], triton
    )


def tail(n: int) -> Problem:
    a = halves(n)
    return Problem((cdiv(n, 1024),), [n, a, halves(n)], a.clone)


def sizes(*ranges: tuple[int, int]) -> Callable[[random.Random], tuple[int, ...]]:
    return lambda source: tuple(source.randint(*each) for each in ranges)


GEMM_CONTRACT = ["m % 128 == 0", "n % 256 == 0", "k % 64 == 0", "k >= 128"]
GEMM_SHAPES: list[tuple[int, ...]] = [(4096, 4096, k) for k in (4096, 4088, 4090, 4095)]
BENCHMARKS = {
    "gemm": Benchmark(
        partial(gemm, 256), GEMM_CONTRACT, "m n k", [*GEMM_SHAPES, (512, 512, 511)], sizes(*[(1000, 6000)] * 3)
    ),
    "gemm_mma": Benchmark(partial(gemm, 128), GEMM_CONTRACT, "m n k", GEMM_SHAPES, sizes(*[(1000, 6000)] * 3)),
    "rms_norm": Benchmark(
        rms_norm,
        ["n % 4096 == 0", "n > 0"],
        "m n",
        [(65536, 4096), (65536, 4095), (512, 1001)],
        sizes((20000, 40000), (2000, 9000)),
    ),
    "join": Benchmark(
        join,
        ["m % 4 == 0", "a % 1024 == 0", "b % 1024 == 0", "pitch % 8 == 0"],
        "m a b pitch",
        [(32768, 4096, 4096, 8256), (32768, 4095, 4093, 8251), (300, 501, 77, 601)],
        sizes((20000, 40000), (2000, 4000), (2000, 4000), (8000, 9000)),
    ),
    "transpose": Benchmark(
        transpose,
        ["m % 64 == 0", "n % 128 == 0"],
        "m n",
        [(16384, 16384), (16383, 16381), (1001, 503)],
        sizes(*[(8000, 20000)] * 2),
    ),
    "forward_fill": Benchmark(
        forward_fill, ["n % 1024 == 0"], "n", [(1 << 27,), ((1 << 27) + 3,), (100003,)], sizes((1 << 25, 1 << 27))
    ),
    "paged_gather": Benchmark(
        paged_gather,
        ["rows % 16 == 0", "width % 256 == 0"],
        "rows width",
        [(262144, 1024), (262141, 1023), (1001, 250)],
        sizes((50000, 100000), (500, 3000)),
    ),
    "tail": Benchmark(tail, ["n % 1024 == 0"], "n", [(1 << 28,), ((1 << 28) + 3,)], sizes((1 << 26, 1 << 28))),
}
