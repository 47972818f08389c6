"""Takes kernels as far as their TTIR where there is no GPU, or where none is to run."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel, make_backend

from ._ttir import new_context

TARGET = GPUTarget("cuda", 90, 32)
"""An H100, and these are its properties."""
_PROPERTIES = {"max_shared_mem": 227 << 10, "max_num_regs": 1 << 16, "multiprocessor_count": 132, "warpSize": 32}


class DryKernel(CompiledKernel):
    """Takes the arguments of `triton.compile`. A launch of it does nothing."""

    module = function = packed_metadata = None
    # Formulas for occupancy divide by these, and by `metadata.shared`.
    n_regs, n_spills = 1, 0

    def __init__(self, source: Any, target: Any = None, options: Any = None, _env_vars: Any = None) -> None:
        backend = make_backend(target := target or TARGET)
        options, stages = backend.parse_options(dict(options or {})), dict[str, Callable[..., Any]]()
        backend.add_stages(stages, options, source.language)
        metadata = {**vars(options), "target": target, "name": source.name, "shared": 1}
        self.metadata = namedtuple("Metadata", metadata)(**metadata)
        self.src, self.name, self.hash, self.asm = source, source.name, source.hash(), {}
        if "ttir" in stages:
            functions, context = backend.get_codegen_implementation(options), new_context(target)
            module = source.make_ir(target, options, functions, backend.get_module_map(), context)
            self.asm["ttir"] = str(stages["ttir"](module, {}))

    def _init_handles(self) -> None:
        pass

    def _run(self, *_: Any) -> None:
        pass


class DryDriver:
    """Stands in for Triton's driver."""

    utils = SimpleNamespace(get_device_properties=lambda _: dict(_PROPERTIES))

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, _device: int = 0) -> int:
        return 0

    def get_current_target(self) -> Any:
        return TARGET

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cpu")

    def get_benchmarker(self) -> Callable[..., Any]:
        return benchmark


def benchmark(launch: Callable[[], object], *_: Any, quantiles: Sequence[float] | None = None, **__: Any) -> Any:
    """Launches each candidate of a tuner once, so that each is judged, and calls it a tie."""
    launch()
    return [1.0] * len(quantiles) if quantiles else 1.0
