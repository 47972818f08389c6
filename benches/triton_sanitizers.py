"""Gives the same launches to tileguard, to the sanitizer of triton-viz and to compute-sanitizer.

Needs a GPU, triton-viz and liger-kernel. python -m benches.triton_sanitizers
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import triton
import triton.language as tl

from benches.triton_library_cases import case, matrices

TIMEOUT = 60
TOOLS = {
    "none": ([sys.executable], "Traceback"),
    "tileguard": ([sys.executable, "-m", "tileguard"], "^(error|warning): "),
    "triton-viz": (
        [sys.executable, "-c", "from triton_viz.wrapper import apply_sanitizer; apply_sanitizer()"],
        "(?i)illegal memory access|out-of-bounds",
    ),
    "compute-sanitizer": (["compute-sanitizer", sys.executable], "Invalid __global__"),
}
"""Each has its command, and a pattern for a finding in its output."""


@triton.jit
def double_rows(X: tl.tensor, rows_apart: tl.tensor, pitch: tl.tensor, COLUMNS: tl.constexpr) -> None:
    at = X + tl.program_id(0) * rows_apart * pitch + tl.arange(0, COLUMNS)
    tl.store(at, tl.load(at) * 2)


def doubling(shape: tuple[int, ...], rows: int, *arguments: int, columns: int | None = None) -> Callable[[], object]:
    x = torch.empty(shape, dtype=torch.int8, device="cuda")[..., :columns]
    return lambda: double_rows[(rows,)](x, *arguments)


def of_liger(name: str, shape: tuple[int, int]) -> Callable[[], object]:
    return partial(case(f"liger/{name}"), *matrices(shape))


LAUNCHES: dict[str, Callable[[], Callable[[], object]]] = {
    "right: swiglu, 77 x 777": partial(of_liger, "swiglu", (77, 777)),
    "right: relu_squared, 77 x 777": partial(of_liger, "relu_squared", (77, 777)),
    "right: relu_squared, 4001 x 4099": partial(of_liger, "relu_squared", (4001, 4099)),
    "right: layer_norm, 77 x 777": partial(of_liger, "layer_norm", (77, 777)),
    "right: rope, 77 x 777": partial(of_liger, "rope", (77, 777)),
    "a row too many": partial(doubling, (1000, 1024), 1001, 1, 1024, 1024),
    "no column mask": partial(doubling, (1000, 777), 1000, 1, 777, 1024),
    "the gaps of a view": partial(doubling, (1000, 1024), 1000, 1, 1024, 1024, columns=777),
    "an offset that wraps back inside": partial(doubling, (2, 2**19, 8192), 2, 2**19, 8192, 1024),
}


def time_twice(name: str) -> None:
    launch, times = LAUNCHES[name](), []
    for _ in range(2):
        start = time.perf_counter()
        launch()
        torch.cuda.synchronize()
        times.append(f"{(time.perf_counter() - start) * 1e3:.1f}")
    print("milliseconds:", ", then ".join(times))


def outcome(name: str, tool: str) -> str:
    command, pattern = TOOLS[tool]
    # Otherwise the allocator's blocks hide the ends of tensors from compute-sanitizer.
    settings = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if tool == "compute-sanitizer" else {}
    settings["PYTHONPATH"] = os.pathsep.join([os.getcwd(), *sys.path])
    try:
        done = subprocess.run(
            [*command, __file__, name],
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            env=os.environ | settings,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"over {TIMEOUT} s"
    times = re.findall("milliseconds: (.*)", done.stdout)
    if re.search(pattern, done.stdout + done.stderr, re.MULTILINE):
        return "finding"
    return times[0] if times else f"crash: {done.stderr.strip().splitlines()[-1][:80]}"


def main() -> None:
    if sys.argv[1:]:
        return time_twice(sys.argv[1])
    with ThreadPoolExecutor(8) as pool:
        # This fills Triton's cache.
        list(pool.map(partial(outcome, tool="none"), LAUNCHES))
        columns = [pool.map(partial(outcome, tool=tool), LAUNCHES) for tool in TOOLS]
        print(f"| Launch | {' | '.join(TOOLS)} |\n{'|---' * (len(TOOLS) + 1)}|")
        for row in zip(LAUNCHES, *columns):
            print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
