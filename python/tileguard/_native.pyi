from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from .report import Dropped, Forecast, Report, Unanalyzed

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

_Grid: TypeAlias = tuple[int, int, int]
_Choice: TypeAlias = tuple[int, list[int]] | None

class Judge:
    unanalyzed: list[Unanalyzed]
    counters: list[Dropped]
    index_tensors: list[int]
    """The positions of the arguments that the kernel only reads, and whose values have a say in what it touches."""
    written_tensors: list[int]
    contract_count: int
    proof_count: int
    def __init__(
        self, text: str, parameters: Sequence[tuple[str, Sequence[int], str | None]], on_oob: str, counts: bool
    ) -> None:
        """Each argument of the TTIR has a name, a path among the arguments of a launch, and what `bounds` says of it."""

    def find(self, x: int, y: int, z: int, arguments: tuple[Any, ...]) -> _Choice | Literal[False]:
        """What a launch needs, or `False` if that takes a proof.

        That is `None` for the kernel as it is, or the number of a mended form with its hidden arguments.
        """

    def mend(
        self, grid: _Grid, arguments: tuple[Any, ...], compile: Callable[[int, str, list[int], bool], str]
    ) -> tuple[_Choice, bool]:
        """Also says whether an access stays unproved.

        `compile` gets the number of a new form, its text, the bits of its hidden integers, and whether a pointer to
        counts follows those. It gives the TTIR that Triton has made of that, which is proved again.
        """

    def report(self, grid: _Grid, arguments: tuple[Any, ...], suggests: bool) -> Report: ...
    def accept(self, grid: _Grid, arguments: tuple[Any, ...]) -> None:
        """Lets `find` take the launch that was last reported on as it is."""

    def settle(
        self, grid: _Grid, arguments: tuple[Any, ...], values: Sequence[tuple[int, Sequence[tuple[int, int]], bool]]
    ) -> tuple[Report, Report]:
        """`values` are offsets and values of arguments: all, or else the least and the greatest.

        Only the proofs of the first report hold, and only the counterexamples of the second.
        """

    def forecast(self) -> Forecast | None:
        """For the first launch that a report has proved."""
