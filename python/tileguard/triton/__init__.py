"""Adds the masks that a Triton kernel lacks.

A pointer is flat, so what is checked is the span of its tensor, from the first element to the last, and not its rows: a
column past the end of a row is an element of the next, and is left alone.
"""

from typing import Any

import triton

from ..errors import Error, require_version

require_version("Triton", triton.__version__, ("3.6", "3.9"))

from ..report import Report, Unanalyzed, site_of
from ._analysis import Analysis, offline_compiler
from ._safe import SafeFunction

__all__ = ["SafeFunction", "check", "safe"]


def safe(kernel: Any) -> SafeFunction:
    """Goes directly above `@triton.jit`. Outside its tensor's span, a load gives `other` or 0, and a write is dropped."""
    if triton.knobs.runtime.interpret:
        raise Error("`safe` adds its masks in Triton's compiler, so it cannot be used with TRITON_INTERPRET")
    if not isinstance(kernel, triton.JITFunction):
        raise TypeError(f"`safe` goes directly above `@triton.jit`, and was given {type(kernel).__name__}")
    return SafeFunction(kernel)


def check(kernel: Any, grid: Any, /, *arguments: Any, **named: Any) -> Report:
    """Judges `kernel[grid](*arguments, **named)` as it is written, and runs nothing. It needs no GPU."""
    original = safe(kernel).original
    analysis, known = Analysis.of_launch(original, offline_compiler(original), grid, arguments, named, {})
    names, ttir = analysis.names, analysis.ttir
    sites = (
        site_of(finding, names[at], verb, place, lambda _: ("inside", f"the span of `{names[at]}`"))  # noqa: B023
        for (at, verb, place), finding in zip(ttir.sites, ttir.findings(names, known))
    )
    return Report(tuple(sites), tuple(Unanalyzed(name, *place or ()) for name, place in ttir.unanalyzed))
