"""Gives Triton a device. With no GPU, that is a driver whose launches run the compiled TTIR in the interpreter."""

from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import get_cache_manager

import ttir_interpreter

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def flattened(kinds, arguments):
    for kind, argument in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from flattened(kind, argument)
        elif kind != "constexpr":
            yield argument


def is_mended(compiled):
    return type(compiled.src).__name__ == "MendedSource"


class Launcher:
    """Gets what a GPU's launcher would, so the hidden arguments are those that the adapter really passes."""

    def __init__(self, source, metadata):
        # This is the file behind `compiled.asm["ttir"]`.
        path = get_cache_manager(metadata.hash).get_file(f"{metadata.name}.ttir")
        self.kernel, self.kinds = ttir_interpreter.Kernel(Path(path).read_text()), source.signature.values()
        self.in_storage = "=storage" in source.fn.src

    def __call__(self, x, y, z, _stream, _function, _metadata, _launch_metadata, _on_enter, _on_exit, *arguments):
        self.kernel.run((x, y, z), list(flattened(self.kinds, arguments)), self.in_storage)


class InterpretingDriver:
    launcher_cls = Launcher
    utils = SimpleNamespace(
        get_device_properties=lambda _: {"max_shared_mem": 227 << 10},
        # A module, a function, its registers, its spills and the most threads that it may have.
        load_binary=lambda *_: (1, 1, 0, 0, 1024),
        unload_module=lambda _: None,
    )

    def get_current_device(self):
        return 0

    def get_current_stream(self, _):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_benchmarker(self):
        """Runs each candidate of the autotuner once, and calls it a tie."""

        def benchmark(launch, quantiles):
            launch()
            return [1.0] * len(quantiles)

        return benchmark


if DEVICE == "cpu":
    triton.runtime.driver.set_active(InterpretingDriver())


def compile_cpu_tensors_with_triton(monkeypatch):
    """Has `torch.compile` take the interpreter's device for one that Triton serves."""
    for name in ("torch.utils._triton.has_triton", "torch._inductor.runtime.triton_helpers.set_driver_to_cpu"):
        monkeypatch.setattr(name, lambda *_, **__: True)
    monkeypatch.setattr("torch._dynamo.device_interface.CpuInterface.raise_if_triton_unavailable", lambda *_: None)
    monkeypatch.setattr("torch._inductor.runtime.triton_heuristics.CachingAutotuner.bench", lambda *_, **__: 1.0)
    monkeypatch.setattr("torch._dynamo.device_interface.CudaInterface.current_device", lambda: 0)
    make_target = GPUTarget.__init__
    monkeypatch.setattr(GPUTarget, "__init__", lambda target, *_, **__: make_target(target, "cuda", 90, 32))
    return torch._inductor.config.patch(cpu_backend="triton", compile_threads=1)
