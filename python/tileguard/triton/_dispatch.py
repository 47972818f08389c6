"""Finds a launch that has been met before, in one look-up."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from triton import knobs
from triton.compiler import CompiledKernel
from triton.runtime import driver
from triton.runtime.jit import MockTensor

from ._analysis import span_of, spelled


@dataclass(slots=True)
class Launch:
    """The kernel that serves one key, and its hidden arguments."""

    kernel: Any
    hidden: dict[str, Any]
    compiled: Any = None
    start: Callable[..., None] | None = None

    def run(self, grid: Any, warmup: bool, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        compiled = self.kernel.run(*arguments, grid=grid, warmup=warmup, **named, **self.hidden)
        # The key holds all that Triton specializes on for CUDA, so its own look-up need not be paid for again.
        is_settled = not warmup and isinstance(compiled, CompiledKernel) and not self.kernel.used_global_vals
        if is_settled and compiled.metadata.target.backend == "cuda":
            self.compiled, self.start = compiled, compiled[(*grid, 1, 1)[:3]]
        return compiled


def dispatcher(
    kernel: Any, given: dict[str, Any], launches: dict[Any, Launch], choose: Callable[..., Launch]
) -> Callable[..., Any]:
    """A function with a grid, `warmup` and the kernel's own parameters. `given` are the arguments of one launch.

    It is generated, as Triton's own binder is, since a loop over the arguments would take longer than all the rest.
    """

    def key_of(param: Any) -> str:
        name, value = param.name, given.get(param.name)
        if param.is_constexpr:
            return f"{name}, {name}.__class__"
        if hasattr(value, "is_contiguous"):
            span = f"{name}.nbytes if {name}.is_contiguous() else _span_of({name})"
            return f"{name}.dtype, {name}.data_ptr() % 16 == 0, {span}"
        return f"{name} if {name}.__class__ is int else _summary({name})"

    def declare(param: Any) -> str:
        return param.name if param.default is inspect.Parameter.empty else f"{param.name}=_defaults[{param.num}]"

    params = kernel.params
    by_name = [it for it in params if kernel.signature.parameters[it.name].kind is inspect.Parameter.KEYWORD_ONLY]
    declared = "".join(f"{'*, ' * (by_name[:1] == [param])}{declare(param)}, " for param in params)
    bound = ", ".join(f"{param.name!r}: {param.name}" for param in params)
    summaries = "".join(f"{'_spelled' if param.is_constexpr else '_summary'}({param.name}), " for param in params)
    # A parameter such as `num_warps` is an option too if it is given by name.
    setting = "_grid, *_named, _driver.active.get_current_device(), _runtime.debug, _compilation.instrumentation_mode"
    source = f"""
def _dispatch(grid, warmup, /, *arguments, **named):
    return _find(grid, warmup, arguments, named, *arguments, **named)

def _find(_grid, _warmup, _arguments, _named, /, {declared}**_options):
    if _grid.__class__ is not tuple and _grid is not None:
        _grid = tuple(_grid({{{bound}}}) if callable(_grid) else _grid)
    try:
        _key = ({setting}, *_options.items(), {", ".join(map(key_of, params))})
        _launch = _launches.get(_key)
    except (AttributeError, TypeError):
        _key = ({setting}, _spelled(_options), {summaries})
        _launch = _launches.get(_key)
    if _launch is None:
        if (_plain := _in_ints(_grid)) is not _grid:
            return _dispatch(_plain, _warmup, *_arguments, **_named)
        _launch = _choose(_key, _grid, _arguments, _named)
    if _launch.start is None or _warmup or _hooks:
        return _launch.run(_grid, _warmup, _arguments, _named)
    _launch.start({"".join(f"{param.name}, " for param in params)}*_launch.hidden.values())
    return _launch.compiled
"""
    scope = {"_launches": launches, "_choose": choose, "_span_of": span_of, "_summary": _summary}
    scope |= {"_spelled": spelled, "_in_ints": _in_ints}
    scope |= {"_driver": driver, "_runtime": knobs.runtime, "_compilation": knobs.compilation}
    scope |= {"_defaults": [param.default for param in params], "_hooks": kernel.pre_run_hooks}
    exec(source, scope)  # noqa: S102 - only identifiers are put in
    return cast(Callable[..., Any], scope["_dispatch"])


def _in_ints(grid: Any) -> Any:
    """A tensor would be known by its identity, and keep its proof when its value changes."""
    return grid if grid is None or all(type(size) is int for size in grid) else tuple(map(operator.index, grid))


def _summary(argument: Any) -> Any:
    """All of an argument that a proof or a specialization can depend on."""
    if isinstance(argument, MockTensor):
        return argument.dtype
    if hasattr(argument, "data_ptr"):
        return argument.dtype, argument.data_ptr() % 16 == 0, span_of(argument)
    return float if argument.__class__ is float else spelled(argument)
