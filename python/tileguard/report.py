"""What `check` and `dropped` find."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, get_args

OnOob: TypeAlias = Literal["fill", "trap"]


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
    cause: Literal["outside", "overflow", "view", "data", "unproved"] | None = None
    """Why a site of a Triton kernel is not proved. `findings.CAUSES` explains each."""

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
class Forecast:
    """Where a proved launch would first overflow, if it grew."""

    operator: str
    quantity: str
    """What grows: an axis of the grid, or an argument."""
    now: int
    overflows_at: int
    buffer: str
    elements: int
    """Of `buffer`, now."""
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return (
            f"{_prefix(self.file, self.line)}the `{self.operator}` in an offset of `{self.buffer}` would overflow 32 bits"
            f" from {self.quantity} = {self.overflows_at} on, which is {self.now} now"
        )


@dataclass(frozen=True)
class Report:
    sites: tuple[Site, ...]
    unanalyzed: tuple[Unanalyzed, ...]
    suggest: str | None = field(default=None, kw_only=True)
    """A condition on the arguments under which every site is proved."""
    forecast: Forecast | None = field(default=None, kw_only=True)

    @property
    def proved(self) -> bool:
        """Whether every site is, and no operation is left unanalyzed."""
        return not self.unanalyzed and all(site.verdict == "proved" for site in self.sites)

    def __str__(self) -> str:
        counts = Counter(site.verdict for site in self.sites)
        total = f"{counts['proved']} proved, {counts['unsafe']} unsafe, {counts['unknown']} unknown"
        lines = [*(site for site in self.sites if site.verdict != "proved"), *self.unanalyzed, total]
        lines += [f"every site is proved where `{self.suggest}`"] if self.suggest else []
        lines += [self.forecast] if self.forecast else []
        return "\n".join(dict.fromkeys(map(str, lines)))


@dataclass(frozen=True)
class Dropped:
    """How many elements a site's guard has found outside in one launch."""

    buffer: str
    access: str
    count: int
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return f"{_prefix(self.file, self.line)}{self.access} of `{self.buffer}`: {self.count} outside"


def tally(counters: Iterable[Dropped], counts: Iterable[int]) -> list[Dropped]:
    """Those that are not 0."""
    return [replace(counter, count=count) for counter, count in zip(counters, counts) if count]


def require_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"`{option}` is {value!r}, and can be one of {list(choices)}")


def require_policy(on_oob: str) -> None:
    require_choice("on_oob", on_oob, get_args(OnOob))
