"""Launches PTX and cubins on PyTorch tensors, and times launches."""

import re
import statistics
import subprocess
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import cupy
import numpy
import torch

Launch = Callable[[], object]


class Kernel:
    def __init__(self, image: bytes, entry: str, threads: int, shared_bytes: int) -> None:
        self.module = cupy.cuda.function.Module()
        self.module.load(image)
        self.function, self.threads, self.shared_bytes = self.module.get_function(entry), threads, shared_bytes
        limit = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        cupy.cuda.driver.funcSetAttribute(self.function.ptr, limit, shared_bytes)

    def bind(self, grid: Sequence[int], arguments: Sequence[Any]) -> Launch:
        values = tuple(numpy.int32(it) if isinstance(it, int) else numpy.uint64(it.data_ptr()) for it in arguments)
        return lambda: self.function(tuple(grid), (self.threads,), values, shared_mem=self.shared_bytes)


@cache
def tileguard(binary: str, source: str, *flags: str) -> Kernel:
    command = [binary, "emit", "-", "--arch", "sm_90", *flags]
    ptx = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    shared = re.findall(r"Launch with (\d+) bytes", ptx) or [0]
    entry, threads = re.findall(r"\.entry (\w+)", ptx)[0], re.findall(r"\.reqntid (\d+)", ptx)[0]
    return Kernel(ptx.encode() + b"\0", entry, int(threads), int(shared[0]))


def milliseconds(launches: dict[str, Launch], rounds: int) -> dict[str, float]:
    """Medians. The launches take turns, so that all meet the same clocks, and each starts with a cold cache."""
    scrub = torch.empty(1 << 28, dtype=torch.int8, device="cuda")
    events: dict[str, list[tuple[Any, Any]]] = {name: [] for name in launches}
    for _ in range(rounds):
        for name, launch in launches.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # A read leaves no dirty lines for the launch to write back, and gives the host time to get ahead.
            scrub.view(torch.int64).sum()
            start.record()
            launch()
            end.record()
            events[name].append((start, end))
        torch.cuda.synchronize()
    return {name: statistics.median(a.elapsed_time(b) for a, b in pairs) for name, pairs in events.items()}
