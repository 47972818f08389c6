"""Stands between a compiled kernel and its launcher.

Every launch gets the launcher from `CompiledKernel.run`: through `kernel[grid]`, a kept handle or `torch.compile`, and
while a CUDA graph is captured. So that is the one place where tileguard steps in.
"""

import threading
import warnings
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, cast

from triton.compiler import CompiledKernel

from ..errors import Error, UnprovedWarning
from ._judge import Arguments, Grid, Judge
from ._policy import Policy
from ._ttir import compile_mended, generic_ttir

Choice: TypeAlias = tuple[int, list[int]] | None
"""The number of a mended form with its hidden arguments, or `None` for the kernel as it is."""

_own_launcher: Callable[[Any], Callable[..., Any]] = CompiledKernel.run.fget


class Guard:
    """Launches a kernel as it is where that is proved, and else the mended form that the launch needs."""

    def __init__(self, compiled: Any, policy: Policy, counts: bool = False) -> None:
        self.judge, self.compiled = Judge(compiled, policy, counts), compiled
        self.ran = compiled
        """The form that the last launch took."""
        self.counts: Any = None
        """The tensor to count in, if the masks count."""
        self._find, self._as_it_is = self.judge.native.find, (compiled, _own_launcher(compiled))
        self._mended: dict[int, tuple[Any, Callable[..., Any], bool]] = {}
        parameters = self.judge.parameters
        tensors = [parameters[at] for at in self.judge.native.written_tensors] or parameters
        self._output = next((it for it in tensors if it.is_pointer), None)
        self._lock = threading.RLock()

    def launch(
        self, x: int, y: int, z: int, stream: int, _function: Any, _packed: Any, about: Any, enter: Any, leave: Any,
        *arguments: Any,
    ) -> None:  # fmt: skip
        choice = self._find(x, y, z, arguments)
        if choice is False:
            with self._lock:
                choice = self.choose((x, y, z), arguments)
        # A meta tensor has no memory, and the launcher would take its address for a null pointer.
        if self._output and getattr(self._output.value(arguments), "is_meta", False):
            return
        if choice is None:
            form, launcher = self._as_it_is
        else:
            form, launcher, counts = self._mended[choice[0]]
            arguments = (*arguments, *choice[1], self.counts) if counts else (*arguments, *choice[1])
        self.ran = form
        launcher(x, y, z, stream, form.function, form.packed_metadata, about, enter, leave, *arguments)

    def choose(self, grid: Grid, arguments: Arguments) -> Choice:
        """For a launch that is not known yet."""
        choice, has_unproved = self.judge.native.mend(grid, arguments, self._compile)
        for operation in self.judge.native.unanalyzed:
            warnings.warn(str(operation), UnprovedWarning, stacklevel=1)
        if has_unproved:
            warnings.warn("`atomic_cas` on a tensor takes no mask, and is not proved", UnprovedWarning, stacklevel=1)
        return choice

    def _compile(self, number: int, text: str, hidden_bits: list[int], counts: bool) -> str:
        mended = compile_mended(self.compiled, text, [f"i{bits}" for bits in hidden_bits] + ["*i64"] * counts)
        self._mended[number] = mended, _own_launcher(mended), counts
        # Whoever keeps this handle launches it with the original's arguments.
        mended.tileguard = self
        return generic_ttir(mended)


class Switch(Protocol):
    def guard(self, compiled: Any) -> Guard | None: ...


switch: Switch | None = None
"""Guards the kernels that `safe` does not."""


def _guard_anew(compiled: Any) -> Guard | None:
    if (policy := Policy.written_in(getattr(compiled.src, "fn", None))) is not None:
        guard = Guard(compiled, policy)
        for descriptor in (it for it in guard.judge.parameters if not it.path):
            raise Error(f"`{descriptor.name}` is a tensor descriptor, which `safe` cannot guard")
        compiled.tileguard = guard
    elif switch:
        compiled.tileguard, compiled.tileguard_switch = switch.guard(compiled), switch
    else:
        compiled.tileguard = compiled.tileguard_switch = None
    return cast(Guard | None, compiled.tileguard)


def _launcher(compiled: Any) -> Callable[..., Any]:
    """A guard that a switch has made lasts as long as that, and any other for good."""
    known = compiled.__dict__
    is_current = "tileguard" in known and known.get("tileguard_switch", switch) is switch
    guard = known["tileguard"] if is_current else _guard_anew(compiled)
    return guard.launch if guard else _own_launcher(compiled)


CompiledKernel.run = property(_launcher)
