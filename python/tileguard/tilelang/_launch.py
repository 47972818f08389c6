"""Tests at each launch that the tensors are aligned as the proofs took them to be."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import tilelang
import torch
from torch.utils.dlpack import from_dlpack

from ._buffers import ALIGNMENTS, widest_vector


def address_of(argument: Any) -> int:
    if isinstance(argument, torch.Tensor):
        return int(argument.data_ptr())
    if hasattr(argument, "__dlpack__"):
        return int(from_dlpack(argument).data_ptr())
    return argument if isinstance(argument, int) else 0


def checked(kernel: Any, installed: Callable[[], AbstractContextManager[None]]) -> Callable[..., Any]:
    """The launch of a `JITKernel`. One on a view such as `x[1:]` goes to a build for those alignments."""
    function, launch, outputs = kernel.prim_func, kernel.adapter.func, kernel.adapter.result_idx
    inputs = [at for at in range(len(function.params)) if at not in outputs]
    tensors = [position for position, at in enumerate(inputs) if function.params[at] in function.buffer_map]
    widest = widest_vector(kernel.target) // 8
    options = {
        name: getattr(kernel, name)
        for name in ("execution_backend", "target", "target_host", "pass_configs", "compile_flags")
    }

    @cache
    def build_for(alignments: tuple[int, ...]) -> Any:
        # These two are merged into the options already, and would count twice.
        plain = function.without_attr("tilelang_out_idx").without_attr("tilelang_compile_flags")
        with installed():
            return tilelang.compile(plain.with_attr(ALIGNMENTS, alignments), out_idx=list(outputs) or None, **options)

    def alignments_of(arguments: Sequence[Any]) -> tuple[int, ...]:
        low = {inputs[position]: address_of(arguments[position]) % widest for position in tensors}
        return tuple(low.get(at, 0) & -low.get(at, 0) for at in range(len(function.params)))

    def run(*arguments: Any, **named: Any) -> Any:
        bits = 0
        if len(arguments) >= len(inputs):
            for position in tensors:
                bits |= address_of(arguments[position])
        return (build_for(alignments_of(arguments)) if bits % widest else launch)(*arguments, **named)

    return run
