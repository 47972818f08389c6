"""Finds the masks that one launch needs, and proves the TTIR that Triton makes with them."""

import warnings
from typing import Any

from triton.runtime import driver

from .._native import Known, Masks, Ttir
from ..errors import UnprovedWarning
from ..report import OnOob
from ._analysis import Analysis, refuse_changed_globals
from ._dispatch import Launch
from ._masked import COUNTS, MaskedFunction, hidden_name


class Plans:
    """What the launches of one kernel share."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.analyses: dict[str, Analysis] = {}
        self.kernels: dict[Any, MaskedFunction] = {}
        self.general_masks: dict[Any, tuple[Masks | None, bool]] = {}


class Planner:
    """For one launch."""

    def __init__(self, plans: Plans, grid: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.plans, self.grid, self.arguments, self.named = plans, grid, arguments, named
        original, known = plans.original, len(plans.analyses)
        refuse_changed_globals((original, *arguments, *named.values(), *(it.default for it in original.params)))
        self.analysis, self.values, self.sizes = self._analyze(original, {}, plans.analyses)
        self.counts: Any = None
        """The tensor to count in, if the masks are to count."""
        for operation in self.analysis.ttir.unanalyzed if len(plans.analyses) > known else ():
            warnings.warn(str(operation), UnprovedWarning, stacklevel=4)

    def _analyze(
        self, kernel: Any, hidden: dict[str, Any], cache: dict[str, Analysis]
    ) -> tuple[Analysis, list[int | None], list[int | None]]:
        compiler = kernel.device_caches[driver.active.get_current_device()][2:]
        return Analysis.of_launch(kernel, compiler, self.grid, self.arguments, {**self.named, **hidden}, cache)

    def launch(self, on_oob: OnOob, is_general: bool = False) -> Launch:
        """With `is_general`, it has every mask that any launch could need, and takes a proof only once."""
        ttir, cache = self.analysis.ttir, self.plans.general_masks if is_general else {}
        # The masked kernel depends on which spans are equal, and on the types that Triton gives them.
        spans = [value for value, bits in zip(self.values, self.analysis.pointee_bits) if bits]
        key = (id(ttir), *((spans.index(span), span == 1, (span or 0) < 2**31) for span in spans))
        if key not in cache:
            known = Known([], [None] * 3) if is_general else Known(self.values, self.sizes)
            counts = self.counts is not None
            cache[key] = ttir.legalize(known, on_oob, counts, lambda masks: self._compiled(masks, is_general))
        masks, has_unproved = cache[key]
        if has_unproved:
            warnings.warn("`atomic_cas` on a tensor takes no mask, and is not proved", UnprovedWarning, stacklevel=4)
        return Launch(self.plans.original, {}) if masks is None else self._masked(masks)

    def _masked(self, masks: Masks) -> Launch:
        ttir, kernels = self.analysis.ttir, self.plans.kernels
        # Tensors of one span share its parameter, so that their masks can be one.
        by_span: dict[int | None, tuple[int, ...]] = {}
        for at in ttir.masked_pointers(masks):
            by_span[self.values[at]] = (*by_span.get(self.values[at], ()), at)
        pointers = {self.analysis.names[group[0]]: group for group in by_span.values()}
        if (version := (id(ttir), masks, *pointers.values())) not in kernels:
            kernels[version] = MaskedFunction(self.plans.original, ttir, masks, pointers)
        # Only a stand-in has no span, and nothing runs on one.
        hidden: dict[str, Any] = {hidden_name(name): self.values[group[0]] or 0 for name, group in pointers.items()}
        return Launch(kernels[version], hidden | ({COUNTS: self.counts} if masks.counts else {}))

    def _compiled(self, masks: Masks, is_general: bool) -> tuple[Ttir, Known]:
        launch = self._masked(masks)
        analysis, values, sizes = self._analyze(launch.kernel, launch.hidden, launch.kernel.analyses)
        passed = [
            (pointer, analysis.names.index(hidden_name(name)))
            for name, group in launch.kernel.pointers.items()
            for pointer in group
            if hidden_name(name) in analysis.names
        ]
        if is_general:
            # A span of 1 is a constant of the kernel.
            values = [1 if bits and value == 1 else None for value, bits in zip(values, analysis.pointee_bits)]
            sizes = [None] * 3
        return analysis.ttir, Known(values, sizes, passed)
