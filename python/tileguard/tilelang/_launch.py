"""Tests at each launch what the proofs took for granted of the tensors: sizes, alignment, and that they are apart."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from itertools import product
from typing import Any

import tilelang
import torch
from tilelang import tvm
from tilelang.jit import JITKernel
from torch.utils.dlpack import from_dlpack

from .._native import widest_vector_bytes
from ..errors import Error
from ._functions import ALIGNMENTS, COUNTS, OVERLAPPING, capability_of

INT32_MAX = 2**31 - 1


def _as_tensor(argument: Any) -> Any:
    """An address, or `None` for a tensor that is left out, stays as it is."""
    is_foreign = not isinstance(argument, torch.Tensor) and hasattr(argument, "__dlpack__")
    return from_dlpack(argument) if is_foreign else argument


def _start(tensor: Any) -> int:
    return tensor.data_ptr() if isinstance(tensor, torch.Tensor) else tensor if isinstance(tensor, int) else 0


def _bytes(tensor: Any) -> int:
    """From its first element to its last. An address stands for one."""
    if not isinstance(tensor, torch.Tensor):
        return int(tensor is not None)
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    return int(tensor.itemsize * (1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))))


def _narrow_axes(amounts: Any) -> list[int]:
    return [at for at, it in enumerate(amounts) if not isinstance(it, tvm.tirx.IntImm) and it.dtype == "int32"]


def _refuse_cut_sizes(buffer: Any, tensor: Any) -> None:
    """TileLang would pass on their low 32 bits."""
    for declared, found in ((buffer.shape, tensor.shape), (buffer.strides, tensor.stride())):
        if large := [found[at] for at in _narrow_axes(declared) if at < len(found) and found[at] > INT32_MAX]:
            raise Error(f"`{buffer.name}` has a size or a stride of {large[0]}: declare that one as `int64`")


def rebuilt(kernel: Any, function: Any) -> Any:
    """`function`, compiled with the options of `kernel`."""
    names = ("execution_backend", "target", "target_host", "pass_configs", "compile_flags")
    options = {name: getattr(kernel, name) for name in names}
    # These two are merged into the options already, and would count twice.
    plain = function.without_attr("tilelang_out_idx").without_attr("tilelang_compile_flags")
    # Only the pass can say what the counts are of, so such a build is not taken from a cache.
    build = JITKernel if COUNTS in function.attrs else tilelang.compile
    return build(plain, out_idx=list(kernel.adapter.result_idx) or None, **options)


def checked(kernel: Any, installed: Callable[[], AbstractContextManager[None]]) -> Callable[..., Any]:
    """The launch of a `JITKernel`. One on a view such as `x[1:]`, or on indices twice, goes to a build for that."""
    function, launch, outputs = kernel.prim_func, kernel.adapter.func, kernel.adapter.result_idx
    # By the position of a parameter: that of its argument, and its buffer.
    inputs = [at for at in range(len(function.params)) if at not in outputs]
    buffers = {at: function.buffer_map[it] for at in inputs if (it := function.params[at]) in function.buffer_map}
    positions = {at: inputs.index(at) for at in buffers}
    # A proof follows only integers through memory.
    pairs = [
        (a, b)
        for a, b in product(buffers, buffers)
        if a != b and str(buffers[a].dtype).startswith(("int", "uint", "bool"))
    ]
    dynamic = {at for at, it in buffers.items() if _narrow_axes([*it.shape, *it.strides])}
    measured = dynamic.union(*pairs)
    widest, count = widest_vector_bytes(capability_of(kernel.target)), len(function.params)

    @cache
    def build_for(alignments: tuple[int, ...], overlapping: tuple[int, ...]) -> Any:
        with installed():
            return rebuilt(kernel, function.with_attr({ALIGNMENTS: alignments, OVERLAPPING: overlapping}))

    def run(*arguments: Any, **named: Any) -> Any:
        if len(arguments) < len(inputs):
            return launch(*arguments, **named)
        starts, ends, bits = {}, {}, 0
        for at, position in positions.items():
            tensor = _as_tensor(arguments[position])
            start = starts[at] = _start(tensor)
            bits |= start
            if at in measured:
                ends[at] = start + _bytes(tensor)
                if at in dynamic and ends[at] - start > INT32_MAX:
                    _refuse_cut_sizes(buffers[at], tensor)
        overlapping = {at for a, b in pairs if starts[a] < ends[b] and starts[b] < ends[a] for at in (a, b)}
        if not overlapping and not bits % widest:
            return launch(*arguments, **named)
        low = (starts.get(at, 0) % widest for at in range(count))
        return build_for(tuple(it & -it for it in low), tuple(sorted(overlapping)))(*arguments, **named)

    return run
