"""What `check` finds."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from . import _native

if TYPE_CHECKING:
    from ._native import Finding

Place = tuple[str, int] | None
LOWER, UPPER = -1, 0


def _prefix(file: str | None, line: int | None) -> str:
    return f"{file}:{line}: " if file else ""


@dataclass(frozen=True)
class Site:
    """One buffer operand of one access."""

    buffer: str
    access: str
    """`read`, `write` or `atomic`."""
    verdict: Literal["proved", "unsafe", "unknown"]
    file: str | None = None
    line: int | None = None
    doubts: tuple[str, ...] = ()
    """What is not proved."""
    failure: str | None = None
    """For an unsafe site, what goes wrong with `inputs`."""
    inputs: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        inputs = ", ".join(f"{name} = {value}" for name, value in self.inputs.items())
        why = (self.failure + (f", with {inputs}" if inputs else "")) if self.failure else "; ".join(self.doubts)
        return f"{_prefix(self.file, self.line)}{self.verdict} {self.access} of `{self.buffer}`{why and ': '}{why}"


@dataclass(frozen=True)
class Unanalyzed:
    """An operation that may touch memory in a way that tileguard does not know. It is passed through."""

    operation: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return f"{_prefix(self.file, self.line)}`{self.operation}` is not analyzed"


@dataclass(frozen=True)
class Report:
    sites: tuple[Site, ...]
    unanalyzed: tuple[Unanalyzed, ...]

    @property
    def proved(self) -> bool:
        """Whether every site is, and no operation is left unanalyzed."""
        return not self.unanalyzed and all(site.verdict == "proved" for site in self.sites)

    def __str__(self) -> str:
        counts = Counter(site.verdict for site in self.sites)
        total = f"{counts['proved']} proved, {counts['unsafe']} unsafe, {counts['unknown']} unknown"
        lines = [*(site for site in self.sites if site.verdict != "proved"), *self.unanalyzed, total]
        return "\n".join(dict.fromkeys(map(str, lines)))


def site_of(
    finding: "Finding", buffer: str, access: str, place: Place, bound: Callable[[int], tuple[str, str]]
) -> Site:
    """`bound` gives the role of the bound at a position, and what it is of."""

    def doubt(position: int, test: int) -> str:
        role, subject = bound(position)
        side = "before the start" if test == LOWER else "past the end"
        return f"may be {side} of {subject}" if role == "inside" else f"may not be {subject}"

    (checks, example, is_undefined), (file, line) = finding, place or (None, None)
    doubts = tuple(dict.fromkeys(doubt(position, test) for _, position, test, _ in checks))
    doubts += (_native.UNDEFINED,) * is_undefined
    if example is None:
        return Site(buffer, access, "unknown" if doubts else "proved", file, line, doubts)
    inputs, position, index, size = example
    role, subject = bound(position)
    failure = f"{index} is outside {subject}, which has the size {size}" if role == "inside" else f"it is not {subject}"
    return Site(buffer, access, "unsafe", file, line, doubts, failure, dict(inputs))
