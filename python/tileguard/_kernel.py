"""Launches a `.tile` kernel on tensors."""

from typing import Any

from . import _arrays, _native
from .report import OnOob


class Kernel:
    """A legalized kernel. Call it with its parameters, by position or by name.

    A buffer is a PyTorch tensor or anything else with DLPack. A scalar that is the size or the stride of a tensor can be
    left out. On a GPU the launch is on PyTorch's or CuPy's current stream. The call waits for the kernel only if an
    array is not on that stream, or if the kernel can trap. Tensors on the host are run in the interpreter.
    """

    def __init__(
        self,
        source: str,
        *,
        name: str | None = None,
        on_oob: OnOob = "fill",
        file: str = "<string>",
    ) -> None:
        """`name` chooses among several kernels."""
        self._launcher = _native.Launcher(source, file, on_oob, name)
        self._roles = dict(self._launcher.parameters())

    def __call__(self, /, *arguments: Any, **named: Any) -> None:
        given = dict(zip(self._roles, arguments))
        if len(given) < len(arguments) or any(name in given or name not in self._roles for name in named):
            raise TypeError(f"the kernel takes each of {', '.join(self._roles)} once, and nothing else")
        given |= named
        scalars, arrays = [], []
        for name, role in self._roles.items():
            if role == "scalar":
                scalars.append(given.get(name))
            elif hasattr(given.get(name), "__dlpack__"):
                arrays.append((given[name], role == "written"))
            else:
                raise TypeError(f"`{name}` needs a tensor with DLPack")
        stream, is_shared = _arrays.choose_stream([array for array, _ in arrays])
        exported = []
        for position, (array, is_written) in enumerate(arrays):
            try:
                exported.append(_arrays.export(array, is_written, stream))
            except _arrays.Unusable as complaint:
                raise self._launcher.refusal(position, str(complaint)) from complaint.__cause__
        # The owner of an array on another stream could read it early, or free it and use its memory again.
        self._launcher.launch(scalars, exported, stream, not is_shared)
        for array, is_written in arrays:
            if is_written:
                _arrays.mark_written(array)
