"""Chooses, at each launch, the kernel with the masks that this launch needs."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from triton import JITFunction
from triton.runtime import driver

from ..errors import UnprovedWarning
from ..report import Unanalyzed
from ._analysis import Analysis, refuse_changed_globals
from ._dispatch import Launch, dispatcher
from ._masked import MaskedFunction, adopt, hidden_name

MAX_PROVED_LAUNCHES = 512
"""Later launches get every mask that any launch could need, so that an argument that never repeats costs no proofs."""


class SafeFunction(JITFunction):
    """What `safe` makes. It is launched, tuned and called from other kernels as the original is."""

    def __init__(self, original: Any) -> None:
        self.original = original = getattr(original, "original", original)
        adopt(self, original)
        self._analyses: dict[str, Analysis] = {}
        self._kernels: dict[Any, Any] = {}
        self._plans_for_any_launch: dict[int, tuple[list[int | None], list[int]]] = {}
        self._launches: dict[Any, Launch] = {}
        self._dispatch: Callable[..., Any] = self._first_launch

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return partial(self._dispatch, grid, False)

    def run(self, *arguments: Any, grid: Any, warmup: bool, **named: Any) -> Any:
        return self._dispatch(grid, warmup, *arguments, **named)

    def _first_launch(self, grid: Any, warmup: bool, /, *arguments: Any, **named: Any) -> Any:
        """Learns which parameters are tensors and which are floats."""
        known = {name: it for name, it in named.items() if name in self.signature.parameters}
        given = self.signature.bind(*arguments, **known).arguments
        self._dispatch = dispatcher(self.original, given, self._launches, self._choose)
        return self._dispatch(grid, warmup, *arguments, **named)

    def _choose(self, key: Any, grid: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Launch:
        """Proves what it can for these very arguments, and gives the kernel that masks the rest."""
        refuse_changed_globals((self.original, *arguments, *named.values(), *(it.default for it in self.params)))
        compiler = self.original.device_caches[driver.active.get_current_device()][2:]
        specializations = len(self._analyses)
        analysis, (values, sizes) = Analysis.of_launch(self.original, compiler, grid, arguments, named, self._analyses)
        ttir, has_room = analysis.ttir, len(self._launches) < MAX_PROVED_LAUNCHES
        if len(self._analyses) > specializations:
            for name, place in ttir.unanalyzed:
                warnings.warn(str(Unanalyzed(name, *place or ())), UnprovedWarning, stacklevel=3)
        if not has_room and id(ttir) not in self._plans_for_any_launch:
            self._plans_for_any_launch[id(ttir)] = ttir.plan(([], [None] * 3))
        checks, undefined = ttir.plan((values, sizes)) if has_room else self._plans_for_any_launch[id(ttir)]
        if None in checks:
            warnings.warn("`atomic_cas` on a tensor takes no mask, and is not proved", UnprovedWarning, stacklevel=3)
        plan = tuple(it or 0 for it in checks)
        # Tensors of one span share its parameter, so that their masks can be one.
        by_span: dict[int | None, tuple[int, ...]] = {}
        for at in sorted({at for (at, _, _), needs in zip(ttir.sites, plan) if needs}):
            by_span[values[at]] = (*by_span.get(values[at], ()), at)
        pointers = {analysis.names[group[0]]: group for group in by_span.values()}
        if (version := (id(ttir), plan, tuple(undefined), *pointers.values())) not in self._kernels:
            self._kernels[version] = (
                MaskedFunction(self.original, ttir.sites, plan, undefined, pointers)
                if pointers or undefined
                else self.original
            )
        # Only a stand-in has no span, and nothing runs on one.
        spans = {hidden_name(name): values[group[0]] or 0 for name, group in pointers.items()}
        launch = Launch(self._kernels[version], spans)
        if has_room:
            self._launches[key] = launch
        return launch
