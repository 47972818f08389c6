"""Chooses, at each launch, the kernel with the masks that this launch needs."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from triton import JITFunction, knobs
from triton.runtime import driver

from ..errors import UnprovedWarning
from ..report import Unanalyzed
from ._analysis import Analysis, known, span_of
from ._masked import MaskedFunction, adopt, hidden_name

MAX_PROVED_LAUNCHES = 512
"""Later launches get every mask that any launch could need, so that an argument that never repeats costs no proofs."""


class SafeFunction(JITFunction):
    """What `safe` makes. It is launched, tuned and called from other kernels as the original is."""

    def __init__(self, original: Any) -> None:
        self.original = original = getattr(original, "original", original)
        adopt(self, original)
        self._analyses: dict[str, Analysis] = {}
        self._kernels: dict[tuple[int, tuple[int, ...]], Any] = {}
        self._plans_for_any_launch: dict[int, list[int | None]] = {}
        self._launches: dict[Any, Callable[..., Any]] = {}
        self._dispatch: Callable[..., Any] = self._first_launch

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(self._dispatch, grid, False)

    def run(self, *arguments: Any, grid: Any, warmup: bool, **named: Any) -> Any:
        return self._dispatch(grid, warmup, *arguments, **named)

    def _first_launch(self, grid: Any, warmup: bool, /, *arguments: Any, **named: Any) -> Any:
        """Learns which parameters are tensors and which are floats."""
        known = {name: it for name, it in named.items() if name in self.signature.parameters}
        given = self.signature.bind(*arguments, **known).arguments
        self._dispatch = _dispatcher(self.original.params, given, self._launches, self._choose)
        return self._dispatch(grid, warmup, *arguments, **named)

    def _choose(self, key: Any, grid: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Callable[..., Any]:
        """Proves what it can for these very arguments, and gives the `run` of the kernel that masks the rest."""
        compiler = self.original.device_caches[driver.active.get_current_device()][2:]
        analysis, (values, sizes) = Analysis.of_launch(self.original, compiler, grid, arguments, named, self._analyses)
        ttir, has_room = analysis.ttir, len(self._launches) < MAX_PROVED_LAUNCHES
        if id(ttir) not in self._plans_for_any_launch:
            self._plans_for_any_launch[id(ttir)] = ttir.plan(([], [None] * 3))
            for name, place in ttir.unanalyzed:
                warnings.warn(str(Unanalyzed(name, *place or ())), UnprovedWarning, stacklevel=3)
        checks = ttir.plan((values, sizes)) if has_room else self._plans_for_any_launch[id(ttir)]
        if None in checks:
            warnings.warn("`atomic_cas` on a tensor takes no mask, and is not proved", UnprovedWarning, stacklevel=3)
        plan = tuple(it or 0 for it in checks)
        if (id(ttir), plan) not in self._kernels:
            pointers = {analysis.names[at]: at for (at, _, _), needs in zip(ttir.sites, plan) if needs}
            self._kernels[id(ttir), plan] = (
                MaskedFunction(self.original, ttir.sites, plan, pointers) if pointers else self.original
            )
        kernel = self._kernels[id(ttir), plan]
        # Only a stand-in has no span, and nothing runs on one.
        spans = {hidden_name(name): values[at] or 0 for name, at in getattr(kernel, "pointers", {}).items()}
        run: Callable[..., Any] = partial(kernel.run, **spans) if spans else kernel.run
        if has_room:
            self._launches[key] = run
        return run


def _dispatcher(
    params: list[Any], given: dict[str, Any], launches: dict[Any, Any], choose: Callable[..., Any]
) -> Callable[..., Any]:
    """A function with the kernel's own parameters, which finds a launch that it has met in one look-up.

    It is generated, as Triton's own binder is, since a loop over the arguments would take longer than all the rest.
    """

    def key_of(param: Any) -> str:
        name, value = param.name, given.get(param.name)
        if param.is_constexpr:
            return f"{name}, {name}.__class__"
        if hasattr(value, "is_contiguous"):
            return f"{name}.dtype, {name}.numel() if {name}.is_contiguous() else _span_of({name})"
        return f"{name} if {name}.__class__ is int else _summary({name})"

    def declare(param: Any) -> str:
        return param.name if param.default is inspect.Parameter.empty else f"{param.name}=_defaults[{param.num}]"

    by_name = [param for param in params if param._param.kind is inspect.Parameter.KEYWORD_ONLY]
    names = "".join(f"{param.name}, " for param in params if param not in by_name)
    named = "".join(f"{param.name}={param.name}, " for param in by_name)
    declared = "".join(f"{'*, ' * (by_name[:1] == [param])}{declare(param)}, " for param in params)
    bound = ", ".join(f"{param.name!r}: {param.name}" for param in params)
    summaries = "".join(f"{'repr' if param.is_constexpr else '_summary'}({param.name}), " for param in params)
    source = f"""
def dispatch(_grid, _warmup, /, {declared}**_options):
    if _grid.__class__ is not tuple and _grid is not None:
        _grid = tuple(_grid({{{bound}}}) if callable(_grid) else _grid)
    try:
        _key = (_grid, _runtime.debug, *_options.items(), {", ".join(map(key_of, params))})
        _run = _launches.get(_key)
    except (AttributeError, TypeError):
        _key = (_grid, _runtime.debug, repr(_options), {summaries})
        _run = _launches.get(_key)
    if _run is None:
        _run = _choose(_key, _grid, ({names}), dict({named}**_options))
    return _run({names}{named}grid=_grid, warmup=_warmup, **_options)
"""
    defaults = [param.default for param in params]
    scope = {"_launches": launches, "_choose": choose, "_span_of": span_of, "_summary": _summary, "_defaults": defaults}
    scope["_runtime"] = knobs.runtime
    exec(source, scope)  # noqa: S102 - only identifiers are put in
    return cast(Callable[..., Any], scope["dispatch"])


def _summary(argument: Any) -> Any:
    """All of an argument that a proof can depend on."""
    if hasattr(argument, "data_ptr"):
        return argument.dtype, known(argument)
    return float if argument.__class__ is float else repr(argument)
