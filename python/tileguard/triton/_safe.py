"""Marks a kernel, so that its launches are mended."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, overload

import triton
from triton import JITFunction
from triton.runtime import Autotuner, Heuristics, driver

from ..errors import Error
from ..report import Dropped, OnOob, tally
from ._check import sizes_of
from ._guard import Guard
from ._policy import DEFAULT, Bounds, Policy


class SafeFunction(JITFunction):
    """What `safe` makes. It is launched, tuned and called from other kernels as the original is."""

    def __init__(self, original: Any, policy: Policy) -> None:
        self.__dict__.update(vars(original), device_caches=defaultdict(self.create_binder))
        self._unsafe_update_src(policy.written_into(original))

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        # Going through `run` would add a microsecond to each launch.
        return lambda *arguments, **named: _ran(JITFunction.run(self, *arguments, grid=grid, warmup=False, **named))

    def run(self, *arguments: Any, **named: Any) -> Any:
        compiled = super().run(*arguments, **named)
        return compiled if named["warmup"] else _ran(compiled)


def _ran(compiled: Any) -> Any:
    """The handle of the form that a launch took, so that its code and its registers can be looked at."""
    guard = getattr(compiled, "tileguard", None)
    return guard.ran if guard else compiled


def refuse_the_interpreter() -> None:
    if triton.knobs.runtime.interpret:
        raise Error("tileguard works in Triton's compiler, so it cannot be used with TRITON_INTERPRET")


@overload
def safe(kernel: Any, *, on_oob: OnOob = "fill", bounds: Bounds = None) -> Any: ...
@overload
def safe(*, on_oob: OnOob = "fill", bounds: Bounds = None) -> Callable[[Any], Any]: ...
def safe(kernel: Any = None, *, on_oob: OnOob = "fill", bounds: Bounds = None) -> Any:
    """Goes above `@triton.jit`. Outside its tensor, a load gives `other` or 0, and a write is dropped.

    With `on_oob="trap"`, such an access stops the kernel. `bounds` says whether an access is held to the elements of its
    tensor or to its storage, for all arguments or as a dict by argument. A launch is refused if it needs to be said.
    """
    policy = Policy.of(on_oob, bounds)
    if kernel is None:
        return partial(safe, on_oob=on_oob, bounds=bounds)
    refuse_the_interpreter()
    if isinstance(kernel, Autotuner | Heuristics):
        wrapper = copy.copy(kernel)
        vars(wrapper).update(fn=safe(kernel.fn, on_oob=on_oob, bounds=bounds), cache={})
        return wrapper
    if not isinstance(kernel, JITFunction) or kernel.is_gluon():
        raise TypeError(f"`safe` goes above `@triton.jit`, and was given {type(kernel).__name__}")
    return SafeFunction(kernel, policy)


def dropped(kernel: Any, grid: Any, /, *arguments: Any, **named: Any) -> list[Dropped]:
    """Runs `kernel[grid](*arguments, **named)` with masks that count, and gives each site that had elements outside."""
    if not isinstance(kernel, JITFunction):
        raise TypeError(f"`dropped` takes a `@triton.jit` kernel, and was given {type(kernel).__name__}")
    policy, device = Policy("fill", (Policy.written_in(kernel) or DEFAULT).meanings), driver.active.get_current_device()
    guard = Guard(kernel.run(*arguments, grid=grid, warmup=True, **named), policy, counts=True)
    bound = kernel.device_caches[device][-1](*arguments, **named)[0]
    values, counters = tuple(bound.values()), guard.judge.native.counters
    tensors = (getattr(value := it.value(values), "base", value) for it in guard.judge.parameters if it.is_pointer)
    if (tensor := next((it for it in tensors if hasattr(it, "new_zeros")), None)) is None:
        raise TypeError("`dropped` counts beside the tensors of a launch, so it needs one of PyTorch")
    guard.counts = tensor.new_zeros(len(counters), dtype=import_module("torch").int64)
    guard.launch(
        *sizes_of(grid, bound), driver.active.get_current_stream(device), None, None, None, None, None, *values
    )
    return tally(counters, guard.counts.tolist())
