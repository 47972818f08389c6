"""Launches a `.tile` kernel on tensors."""

import sys
from typing import Any, Literal

from . import _native

# DLPack's numbers for CUDA memory, and for the default stream.
CUDA_DEVICES, DEFAULT_STREAM = (2, 13), 1


class Kernel:
    """A legalized kernel. Call it with its parameters, by position or by name.

    A buffer is a PyTorch tensor or anything else with DLPack. A scalar that is the size or the stride of a tensor can be
    left out. On a GPU the launch is asynchronous: on PyTorch's current stream if a tensor is PyTorch's, and on the
    default stream if not. Tensors on the host are run in the interpreter.
    """

    def __init__(
        self,
        source: str,
        *,
        name: str | None = None,
        on_oob: Literal["fill", "trap"] = "fill",
        file: str = "<string>",
    ) -> None:
        """`name` chooses among several kernels."""
        self._launcher = _native.Launcher(source, file, on_oob, name)
        self._is_buffer = dict(self._launcher.parameters())

    def __call__(self, /, *arguments: Any, **named: Any) -> None:
        given = dict(zip(self._is_buffer, arguments))
        if len(given) < len(arguments) or any(name in given or name not in self._is_buffer for name in named):
            raise TypeError(f"the kernel takes each of {', '.join(self._is_buffer)} once, and nothing else")
        given |= named
        scalars, tensors = [], []
        for name, is_buffer in self._is_buffer.items():
            if not is_buffer:
                scalars.append(given.get(name))
            elif hasattr(given.get(name), "__dlpack__"):
                tensors.append(given[name])
            else:
                raise TypeError(f"`{name}` needs a tensor with DLPack")
        stream = _stream(tensors)
        self._launcher.launch(scalars, [_capsule(tensor, stream) for tensor in tensors], stream)


def _is_torch(tensor: Any) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ()))


def _stream(tensors: list[Any]) -> int:
    device = next((tensor.device for tensor in tensors if _is_torch(tensor) and tensor.is_cuda), None)
    return 0 if device is None else int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def _capsule(tensor: Any, stream: int) -> Any:
    if _is_torch(tensor) and not (tensor.is_conj() or tensor.is_neg()):
        # It is on this stream already, which saves most of the time of a launch.
        return sys.modules["torch"].to_dlpack(tensor)
    options = {"stream": stream or DEFAULT_STREAM} if tensor.__dlpack_device__()[0] in CUDA_DEVICES else {}
    try:
        return tensor.__dlpack__(max_version=(1, 0), copy=False, **options)
    except TypeError:
        # The protocol's way to meet a producer from before version 1.
        return tensor.__dlpack__(**options)
