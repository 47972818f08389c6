"""What a launch has to know of the libraries that own its arrays. None of them is imported here."""

import sys
from typing import Any

# DLPack's numbers for CUDA memory, and for the default stream.
CUDA_DEVICES, DEFAULT_STREAM = (2, 13), 1
# These export their memory as writable, though it may be shared with other arrays or cached.
IMMUTABLE = (("jax", "Array"), ("tensorflow", "Tensor"))


class Unusable(Exception):
    """Says what is wrong with an array, as the rest of a sentence about its parameter."""


def _is(array: Any, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def is_torch(array: Any) -> bool:
    return _is(array, "torch", "Tensor")


def choose_stream(arrays: list[Any]) -> tuple[int, bool]:
    """The CUDA stream to launch on, and whether it is the one on which each library will next use or free its arrays."""
    tensors = [array for array in arrays if is_torch(array)]
    if tensors and tensors[0].is_cuda:
        stream = int(sys.modules["torch"].cuda.current_stream(tensors[0].device).cuda_stream)
        return stream, len(tensors) == len(arrays)
    if arrays and all(_is(array, "cupy", "ndarray") for array in arrays):
        return int(sys.modules["cupy"].cuda.get_current_stream(arrays[0].device.id).ptr), True
    return 0, False


def export(array: Any, is_written: bool, stream: int) -> tuple[Any, tuple[int, int] | None]:
    """A DLPack capsule that can be used on `stream`, and the address and size of the storage, if they are known."""
    if is_torch(array):
        return _export_torch(array, is_written)
    if is_written and any(_is(array, *kind) for kind in IMMUTABLE):
        raise Unusable("is written, and its array is immutable")
    options = {"stream": stream or DEFAULT_STREAM} if array.__dlpack_device__()[0] in CUDA_DEVICES else {}
    try:
        return array.__dlpack__(max_version=(1, 0), copy=False, **options), None
    except TypeError:
        # The protocol's way to meet a producer from before version 1.
        return array.__dlpack__(**options), None


def _export_torch(tensor: Any, is_written: bool) -> tuple[Any, tuple[int, int]]:
    torch = sys.modules["torch"]
    if is_written and tensor.requires_grad and torch.is_grad_enabled():
        raise Unusable("is written, and autograd cannot follow that: launch it under `torch.no_grad()`")
    if tensor.is_conj() or tensor.is_neg():
        raise Unusable("is a lazily negated or conjugated view, whose memory holds other values")
    try:
        storage = tensor.untyped_storage()
        # It is on PyTorch's stream already, which saves most of the time of a launch.
        return torch.to_dlpack(tensor), (storage.data_ptr(), storage.nbytes())
    except (RuntimeError, BufferError) as error:
        raise Unusable(f"has no memory of its own to launch on ({error})") from error


def mark_written(array: Any) -> None:
    """Lets autograd notice that a tensor which it has saved has changed."""
    if is_torch(array):
        sys.modules["torch"].autograd.graph.increment_version(array)
