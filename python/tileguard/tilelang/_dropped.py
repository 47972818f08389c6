"""Runs a kernel with guards that count what they drop."""

from typing import Any

import torch
from tilelang import tvm
from tilelang.jit import JITKernel

from ..errors import Error
from ..report import Dropped, tally
from ._functions import COUNTS, capability_of
from ._install import installed
from ._launch import rebuilt
from ._legalize import counters, is_switched_off

MAX_COUNTERS = 2**16


def dropped(kernel: Any, /, *arguments: Any) -> list[Dropped]:
    """Runs `kernel(*arguments)` once, in a build of its own, and gives each site that had elements outside."""
    if not isinstance(kernel, JITKernel):
        raise TypeError(f"`dropped` takes a compiled kernel, and got a {type(kernel).__name__}")
    if is_switched_off(kernel.pass_configs or {}):
        raise Error("this kernel has no guards, as it sets `tl.disable_safe_memory_legalize`")
    tir, function = tvm.tirx, kernel.prim_func
    handle, buffer = tir.Var("tileguard_counts", "handle"), tir.decl_buffer([MAX_COUNTERS], "int64", "tileguard_counts")
    parameters, buffers = [*function.params, handle], {**function.buffer_map, handle: buffer}
    counting = tir.PrimFunc(parameters, function.body, function.ret_type, buffers, function.attrs)

    devices = (argument.device for argument in arguments if isinstance(argument, torch.Tensor))
    device = next(devices, "cpu" if capability_of(kernel.target) is None else "cuda")
    counts = torch.zeros(MAX_COUNTERS, dtype=torch.int64, device=device)
    counters.set([])
    with installed("fill"):
        rebuilt(kernel, counting.with_attr(COUNTS, True))(*arguments, counts)
    return tally(counters.get(), counts[: len(counters.get())].tolist())
