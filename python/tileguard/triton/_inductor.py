"""Closes the ways in which Inductor, the compiler of `torch.compile`, would get around the guard of a kernel."""

import sys
from collections.abc import Callable
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from ..errors import Error
from . import _guard
from ._policy import Policy

_CONFIG = "torch._inductor.config"


class _AfterImport(MetaPathFinder):
    """Waits for a module, since importing Inductor takes seconds that most programs need not spend."""

    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self.name, self.action = name, action
        if name in sys.modules:
            action(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path, target) if name == self.name else None
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), self.action(module))
        return spec or None


def is_generated(function: Any) -> bool:
    """Whether Inductor wrote it. It puts the kernels of users into such modules too, under their own names."""
    return bool(function.module.startswith("torch._inductor.") and function.__name__.startswith("triton_"))


def _refuse_other_launchers(heuristics: Any) -> None:
    tuner = heuristics.CachingAutotuner
    make_launchers, save_kernel = tuner._make_launchers, tuner.save_gpu_kernel

    def refuse_if_guarded(function: Any, way: str) -> None:
        if _guard.switch or Policy.written_in(function):
            raise Error(f"tileguard cannot guard `{function.__name__}` in {way}")

    def make_guarded_launchers(self: Any, *arguments: Any, **named: Any) -> Any:
        if any(isinstance(result, heuristics.StaticTritonCompileResult) for result in self.compile_results):
            refuse_if_guarded(self.fn, f"Inductor's static launcher: turn `{_CONFIG}.use_static_cuda_launcher` off")
        return make_launchers(self, *arguments, **named)

    def save_unguarded_kernel(self: Any, *arguments: Any, **named: Any) -> Any:
        refuse_if_guarded(self.fn, "the C++ that Inductor writes for `cpp_wrapper` and AOTInductor")
        return save_kernel(self, *arguments, **named)

    tuner._make_launchers, tuner.save_gpu_kernel = make_guarded_launchers, save_unguarded_kernel


def _keep_sources_as_they_are(nodes: Any) -> None:
    """To fuse what follows into a kernel, Inductor prints its syntax tree, which has no comment and so no policy."""
    call = nodes.UserDefinedTritonKernel
    if can_fuse := getattr(call, "can_fuse_epilogue", None):
        call.can_fuse_epilogue = lambda self: (
            can_fuse(self) and not Policy.written_in(self.get_kernel_and_metadata()[0])
        )


def _use_tritons_launcher(config: Any) -> None:
    if _guard.switch:
        config.use_static_cuda_launcher = False


def follow_the_switch() -> None:
    """Has what Inductor has compiled in this process compiled again, since that keeps the launchers that it got."""
    if _CONFIG in sys.modules:
        _use_tritons_launcher(sys.modules[_CONFIG])
    if "torch._inductor.async_compile" in sys.modules:
        sys.modules["torch"].compiler.reset()
        sys.modules["torch._inductor.utils"].clear_caches()


_AfterImport(_CONFIG, _use_tritons_launcher)
_AfterImport("torch._inductor.runtime.triton_heuristics", _refuse_other_launchers)
_AfterImport("torch._inductor.ir", _keep_sources_as_they_are)
