from collections.abc import Callable, Sequence
from typing import Any, Literal

from .report import Dropped, Report, Unanalyzed

VERSION: str

def check(text: str, name: str) -> tuple[str, str]: ...
def legalize(text: str, name: str, on_oob: str) -> str: ...
def emit(text: str, name: str, on_oob: str, arch: str) -> str: ...

class Launcher:
    def __init__(self, text: str, name: str, on_oob: str, kernel: str | None) -> None: ...
    def parameters(self) -> list[tuple[str, Literal["scalar", "read", "written"]]]: ...
    def refusal(self, buffer: int, complaint: str) -> Exception: ...
    def launch(
        self,
        scalars: Sequence[float | None],
        arrays: Sequence[tuple[Any, tuple[int, int] | None]],
        stream: int,
        waits: bool,
    ) -> None: ...

def load_tvm(path: str) -> None: ...
def widest_vector_bytes(capability: int | None) -> int: ...

class Guarded:
    has_copies: bool
    """Whether a new body binds a variable twice."""
    unproved: list[str]
    """The buffers with an access that is not proved, and cannot be guarded."""
    counters: list[Dropped]

class Tir:
    def __init__(
        self,
        function: Any,
        stage: Literal["tiles", "loops", "device"],
        parameters: Sequence[tuple[Any, int, bool]],
        may_alias: bool,
        capability: int | None,
        counts: int | None,
        kernels: dict[str, Any],
    ) -> None:
        """A parameter is a buffer, its alignment, and whether it overlaps another. `counts` is the position of one.

        `kernels` are the device functions that it calls, by their symbols.
        """

    def report(self) -> Report: ...
    def hoisting_loses_code(self) -> bool: ...
    def unswitching_lifts_an_unsized_load(self) -> bool: ...
    def legalize(self, on_oob: str, changes: Any) -> Guarded:
        """Appends to `changes`, a `tvm_ffi.List`, each function that needs a new body with that body."""

class Known:
    def __init__(
        self, arguments: Sequence[int | None], grid: Sequence[int | None], passed_spans: Sequence[tuple[int, int]] = ()
    ) -> None:
        """Each argument's value or span, and the position of each pointer with that of the argument that is its span."""

class Masks:
    counts: bool

class Ttir:
    argument_count: int
    unanalyzed: list[Unanalyzed]
    def __init__(self, text: str) -> None: ...
    def has_sites_of(self, other: Ttir) -> bool: ...
    def counters(self, names: Sequence[str]) -> list[Dropped]: ...
    def report(self, names: Sequence[str], known: Known) -> Report: ...
    def legalize(
        self, known: Known, on_oob: str, counts: bool, compile: Callable[[Masks], tuple[Ttir, Known]]
    ) -> tuple[Masks | None, bool]:
        """The masks, which are proved on what `compile` makes of them, and whether an access stays unproved."""

    def masked_pointers(self, masks: Masks) -> list[int]: ...
    def masked(self, masks: Masks, spans: Sequence[tuple[Sequence[int], str | None, bool]]) -> str:
        """A span has its pointers, its type unless it is the constant 1, and whether 16 divides it."""
