"""Adds the masks that a Triton kernel lacks.

A pointer is flat, so what is checked is the span of its tensor, from the first element to the last, and not its rows: a
column past the end of a row is an element of the next, and is left alone.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, overload

import triton

from ..errors import Error, require_version

require_version("Triton", triton.__version__, ("3.6", "3.9"))

from .._native import Known
from ..report import Dropped, OnOob, Report, require_policy
from ._analysis import Analysis, offline_compiler
from ._safe import SafeFunction

__all__ = ["SafeFunction", "check", "dropped", "safe"]


@overload
def safe(kernel: Any, *, on_oob: OnOob = "fill") -> SafeFunction: ...
@overload
def safe(*, on_oob: OnOob = "fill") -> Callable[[Any], SafeFunction]: ...
def safe(kernel: Any = None, *, on_oob: OnOob = "fill") -> Any:
    """Goes directly above `@triton.jit`. Outside its tensor's span, a load gives `other` or 0, and a write is dropped.

    With `on_oob="trap"`, such an access stops the kernel.
    """
    require_policy(on_oob)
    if kernel is None:
        return partial(safe, on_oob=on_oob)
    if triton.knobs.runtime.interpret:
        raise Error("`safe` adds its masks in Triton's compiler, so it cannot be used with TRITON_INTERPRET")
    if not isinstance(kernel, triton.JITFunction):
        raise TypeError(f"`safe` goes directly above `@triton.jit`, and was given {type(kernel).__name__}")
    return SafeFunction(kernel, on_oob)


def check(kernel: Any, grid: Any, /, *arguments: Any, **named: Any) -> Report:
    """Judges `kernel[grid](*arguments, **named)` as it is written, and runs nothing. It needs no GPU."""
    original = safe(kernel).original
    analysis, values, sizes = Analysis.of_launch(original, offline_compiler(original), grid, arguments, named, {})
    return analysis.ttir.report(analysis.names, Known(values, sizes))


def dropped(kernel: Any, grid: Any, /, *arguments: Any, **named: Any) -> list[Dropped]:
    """Runs `kernel[grid](*arguments, **named)` with masks that count, and gives each site that had elements outside."""
    return (kernel if isinstance(kernel, SafeFunction) else safe(kernel)).dropped(grid, arguments, named)
