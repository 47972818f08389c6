"""Matches the arguments of a launch with those of a kernel's TTIR, for the prover."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

from .. import _native
from ..report import Report, Site
from ._policy import Policy
from ._ttir import generic_ttir

Grid: TypeAlias = tuple[int, int, int]
Arguments: TypeAlias = tuple[Any, ...]
"""As Triton's launcher gets them: one for each parameter, constants too."""

_MOST_VALUES = 32
"""Of a larger tensor of indices, the prover gets only the least and the greatest."""


class Parameter(NamedTuple):
    """One argument of the TTIR."""

    name: str
    path: list[int]
    """The positions that lead to its value, through any tuples. A part of a descriptor has none."""
    is_pointer: bool

    def value(self, arguments: Arguments) -> Any:
        return reduce(operator.getitem, self.path, arguments)


def _parameters(name: str, kind: Any, path: list[int]) -> Iterator[Parameter]:
    if isinstance(kind, tuple):
        for at, part in enumerate(kind):
            yield from _parameters(f"{name}[{at}]", part, [*path, at])
    elif kind.startswith("tensordesc"):
        # The descriptor, and then its sizes and its strides.
        rank = kind.partition("]")[0].count(",") + 1
        yield from [Parameter(name, [], False)] * (1 + 2 * rank)
    elif kind != "constexpr":
        yield Parameter(name, path, kind.startswith("*"))


class Judge:
    """Of one compiled kernel."""

    def __init__(self, compiled: Any, policy: Policy, counts: bool = False) -> None:
        signature = enumerate(compiled.src.signature.items())
        self.parameters = [it for at, (name, kind) in signature for it in _parameters(str(name), kind, [at])]
        described = [(it.name, it.path, policy.meaning_of(it.name.partition("[")[0])) for it in self.parameters]
        self.native = _native.Judge(generic_ttir(compiled), described, policy.on_oob, counts)

    def settled(self, report: Report, grid: Grid, arguments: Arguments) -> Report:
        """Decides the sites that depend on loaded data, as far as the launch's tensors of indices do."""
        if not any(site.cause == "data" for site in report.sites):
            return report
        written = [self.parameters[at].value(arguments) for at in self.native.written_tensors]
        tensors = {at: self.parameters[at].value(arguments) for at in self.native.index_tensors}
        values = [(at, *_samples(tensor)) for at, tensor in tensors.items() if _is_readable(tensor, written)]
        if not values:
            return report

        def settled(site: Site, with_ranges: Site, with_samples: Site) -> Site:
            decided = with_ranges if with_ranges.verdict == "proved" else with_samples
            return decided if site.cause == "data" and (decided is with_ranges or decided.verdict == "unsafe") else site

        proof, witness = self.native.settle(grid, arguments, values)
        return replace(report, sites=tuple(map(settled, report.sites, proof.sites, witness.sites)))


def _is_readable(tensor: Any, written: list[Any]) -> bool:
    """Whether it has values now, which the launch cannot change."""
    torch = import_module("torch")
    if not isinstance(tensor, torch.Tensor) or tensor.is_meta or not tensor.is_contiguous() or not tensor.numel():
        return False
    if tensor.element_size() > 8 or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
        return False
    own = tensor.untyped_storage()

    def may_overlap(other: Any) -> bool:
        if not isinstance(other, torch.Tensor):
            return True
        start, size = other.untyped_storage().data_ptr(), other.untyped_storage().nbytes()
        return bool(start < own.data_ptr() + own.nbytes() and own.data_ptr() < start + size)

    return not any(map(may_overlap, written))


def _samples(tensor: Any) -> tuple[list[tuple[int, int]], bool]:
    """Offsets with their signed values, and whether those are all."""
    flat = tensor.detach().view(-1).view(getattr(import_module("torch"), f"int{8 * tensor.element_size()}"))
    if len(flat) <= _MOST_VALUES:
        return list(enumerate(flat.tolist())), True
    return [(int(at), int(flat[at])) for at in (flat.argmin(), flat.argmax())], False
