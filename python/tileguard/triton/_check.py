"""Judges a launch as it is written, with no GPU."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from triton import JITFunction, knobs
from triton.compiler import ASTSource, make_backend
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner, Heuristics
from triton.runtime.jit import create_function_from_signature

from ..report import Report
from ._dry import TARGET, DryKernel
from ._judge import Arguments, Grid, Judge
from ._policy import DEFAULT, Policy


def check(kernel: Any, grid: Any, /, *arguments: Any, **named: Any) -> Report:
    """Judges `kernel[grid](*arguments, **named)` in each config that it may be tuned to, and runs nothing."""
    return _report(kernel, grid, arguments, named, settles=False)


def settle(kernel: Any, grid: Any, /, *arguments: Any, **named: Any) -> Report:
    """As `check`, for the values that its tensors of indices hold now."""
    return _report(kernel, grid, arguments, named, settles=True)


def sizes_of(grid: Any, bound: dict[str, Any]) -> Grid:
    x, y, z, *_ = *map(operator.index, grid(bound) if callable(grid) else grid), 1, 1
    return x, y, z


def _configured(kernel: Any, arguments: Arguments, named: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The function inside any wrappers, with each set of named arguments that those may give it."""
    if isinstance(kernel, JITFunction):
        yield kernel, named
    elif isinstance(kernel, Autotuner):
        kernel.nargs = dict(zip(kernel.arg_names, arguments))
        configs, kernel.nargs = kernel.prune_configs(named) if len(kernel.configs) > 1 else kernel.configs, None
        for config in configs:
            yield from _configured(kernel.fn, arguments, named | config.all_kwargs())
    elif isinstance(kernel, Heuristics):
        for name, heuristic in kernel.values.items():
            named = named | {name: heuristic(dict(zip(kernel.arg_names, arguments)) | named)}
        yield from _configured(kernel.fn, arguments, named)
    elif hasattr(kernel, "fn"):
        yield from _configured(kernel.fn, arguments, named)
    else:
        raise TypeError(f"`check` takes a `@triton.jit` kernel, and was given {type(kernel).__name__}")


def _report_on_one(function: Any, grid: Any, arguments: Arguments, named: dict[str, Any], settles: bool) -> Report:
    backend, named = make_backend(TARGET), named | {"debug": named.get("debug", function.debug) or knobs.runtime.debug}
    binder = create_function_from_signature(function.signature, function.params, backend)
    bound, specialization, extra = binder(*arguments, **named)
    options, *source = function._pack_args(backend, named, bound, specialization, extra)
    compiled = DryKernel(ASTSource(function, *source), TARGET, vars(options))
    judge, launch = Judge(compiled, Policy.written_in(function) or DEFAULT), (sizes_of(grid, bound), (*bound.values(),))
    report = judge.native.report(*launch, suggests=True)
    return judge.settled(report, *launch) if settles else replace(report, forecast=judge.native.forecast())


def _report(kernel: Any, grid: Any, arguments: Arguments, named: dict[str, Any], settles: bool) -> Report:
    launches, reports, refusals = list(_configured(kernel, arguments, {**named, "grid": grid, "warmup": False})), [], []
    for function, given in launches:
        given = {name: value for name, value in given.items() if name not in ("grid", "warmup")}
        try:
            reports.append((_report_on_one(function, grid, arguments, given, settles), given))
        except CompileTimeAssertionFailure as refusal:
            # The autotuner passes over such a config too.
            refusals.append(refusal)
    if not reports:
        raise refusals[0]
    if len(launches) == 1:
        return reports[0][0]
    sites = (
        replace(site, inputs={**site.inputs, **{name: it for name, it in given.items() if name not in named}})
        if site.failure
        else site
        for report, given in reports
        for site in report.sites
    )
    unanalyzed = dict.fromkeys(operation for report, _ in reports for operation in report.unanalyzed)
    is_proved = all(report.proved for report, _ in reports)
    return Report(tuple(sites), tuple(unanalyzed), forecast=reports[0][0].forecast if is_proved else None)
