"""Puts tileguard in each way by which TileLang comes to a kernel: its pipelines, its caches and its workers."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import tilelang
from tilelang import tvm
from tilelang.autotuner.tuner import AutoTuneImpl, AutoTuner
from tilelang.cache.kernel_cache import KernelCache
from tilelang.jit import JITImpl, JITKernel

from .. import _native
from ..report import OnOob, require_policy
from . import _device, _later_passes
from ._functions import ALIGNMENTS
from ._launch import checked
from ._legalize import LegalizeSafeMemoryAccess, is_switched_off

# The name `tilelang.jit` is taken by the decorator.
_JIT: Any = sys.modules["tilelang.jit"]
_OWN_KEY, _OWN_TUNING_KEY = KernelCache._get_base_key, AutoTuner.generate_cache_key
_OWN_WORKER, _OWN_SET_ADAPTER = _JIT._compile_in_process, JITKernel._set_adapter
_undo = ExitStack()
_policy: list[OnOob] = []
"""What `install` was given, while it is in force."""


def install(*, on_oob: OnOob = "fill") -> None:
    """Makes every kernel that TileLang lowers, or takes from a cache, from now on go through tileguard."""
    require_policy(on_oob)
    uninstall()
    _policy.append(on_oob)
    _undo.callback(_policy.clear)
    for owner, name, ours in [
        (tilelang.transform, "LegalizeSafeMemoryAccess", partial(LegalizeSafeMemoryAccess, on_oob)),
        (tilelang.transform, "SplitHostDevice", _device.SplitHostDevice),
        (_device.LOWER, "_prepare_device_codegen_mod", _device.prepare_device_code),
        (tilelang.transform, "LoopUnswitching", _later_passes.LoopUnswitching),
        (tvm.s_tir.transform, "HoistIfThenElse", _later_passes.HoistIfThenElse),
        (tilelang.cuda.transform, "LowerLDGSTG", _later_passes.LowerLDGSTG),
        (KernelCache, "_get_base_key", staticmethod(lambda: {**_OWN_KEY(), "tileguard": _fingerprint(on_oob)})),
        (AutoTuner, "generate_cache_key", _tuning_key),
        (_JIT, "_compile_in_process", partial(_compile_in_process, on_oob)),
        (JITKernel, "_set_adapter", _set_adapter),
    ]:
        _undo.callback(setattr, owner, name, vars(owner)[name])
        setattr(owner, name, ours)
    for owner, name in [(JITImpl, "_kernel_cache"), (JITImpl, "_call_form_cache"), (AutoTuneImpl, "_tuner_cache")]:
        _undo.callback(delattr, owner, name)
        setattr(owner, name, _second_cache(name, on_oob))


def uninstall() -> None:
    _undo.close()


@contextmanager
def installed(on_oob: OnOob) -> Iterator[None]:
    """Afterwards all is as it was."""
    with ExitStack() as stack:
        if _policy != [on_oob]:
            stack.callback(partial(install, on_oob=_policy[0]) if _policy else uninstall)
            install(on_oob=on_oob)
        yield


@cache
def _fingerprint(on_oob: OnOob) -> str:
    """Keeps TileLang's caches from handing back kernels that its own pass made, or another build of this one."""
    files = [Path(_native.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join([on_oob.encode(), *(file.read_bytes() for file in files)])).hexdigest()


def _tuning_key(tuner: Any, *arguments: Any, **named: Any) -> str | None:
    key = _OWN_TUNING_KEY(tuner, *arguments, **named)
    return None if key is None else hashlib.sha256(f"{key} {_fingerprint(*_policy)}".encode()).hexdigest()


def _second_cache(name: str, on_oob: OnOob) -> property:
    """Stands in front of the kernels that a decorated function remembers, which stay for after `uninstall`."""
    ours = f"_tileguard_{on_oob}{name}"

    def get(holder: Any) -> Any:
        fields = vars(holder)
        return fields[ours] if ours in fields else fields.setdefault(ours, type(fields[name])())

    return property(get, lambda holder, empty: vars(holder).update({name: type(empty)(), ours: empty}))


def _compile_in_process(on_oob: OnOob, *arguments: Any) -> Any:
    """A worker is a new interpreter, which imports this module to find this function."""
    with installed(on_oob):
        return _OWN_WORKER(*arguments)


def _set_adapter(kernel: Any, adapter: Any) -> None:
    _OWN_SET_ADAPTER(kernel, adapter)
    function = kernel.prim_func
    is_for_any_launch = isinstance(function, tvm.tirx.PrimFunc) and ALIGNMENTS not in (function.attrs or {})
    if is_for_any_launch and not is_switched_off(kernel.pass_configs or {}):
        kernel.torch_function = adapter.func = checked(kernel, partial(installed, *_policy))
