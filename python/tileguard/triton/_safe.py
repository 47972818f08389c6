"""Chooses, at each launch, the kernel with the masks that this launch needs."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from triton import JITFunction

from ..report import Dropped, OnOob, tally
from ._dispatch import Launch, dispatcher
from ._masked import adopt
from ._plans import Planner, Plans

MAX_PROVED_LAUNCHES = 512
"""Later launches get every mask that any launch could need, so that an argument that never repeats costs no proofs."""


class SafeFunction(JITFunction):
    """What `safe` makes. It is launched, tuned and called from other kernels as the original is."""

    def __init__(self, original: Any, on_oob: OnOob = "fill") -> None:
        self.original = original = getattr(original, "original", original)
        adopt(self, original)
        self._plans, self._on_oob = Plans(original), on_oob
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
        has_room = len(self._launches) < MAX_PROVED_LAUNCHES
        launch = Planner(self._plans, grid, arguments, named).launch(self._on_oob, is_general=not has_room)
        if has_room:
            self._launches[key] = launch
        return launch

    def dropped(self, grid: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Dropped]:
        planner = Planner(self._plans, grid, arguments, named)
        counters = planner.analysis.ttir.counters(planner.analysis.names)
        given = (getattr(argument, "base", argument) for argument in (*arguments, *named.values()))
        if (tensor := next((argument for argument in given if hasattr(argument, "new_zeros")), None)) is None:
            raise TypeError("`dropped` counts beside the tensors of a launch, so it needs one of PyTorch")
        planner.counts = tensor.new_zeros(len(counters), dtype=import_module("torch").int64)
        launch = planner.launch("fill")
        launch.kernel.run(*arguments, grid=grid, warmup=False, **named, **launch.hidden)
        return tally(counters, planner.counts.tolist())
