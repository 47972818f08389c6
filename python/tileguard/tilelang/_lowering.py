"""Brings a kernel, as its user has it, to the point where the pass gets it."""

from typing import Any, NamedTuple

import tilelang
from tilelang import tvm
from tilelang.autotuner.tuner import AutoTuneImpl
from tilelang.backend.target import determine_target
from tilelang.jit import JITImpl, JITKernel
from tilelang.transform.pass_config import normalize_pass_configs

from ..errors import Error
from ._functions import functions_of

PASS = "LegalizeSafeMemoryAccess"
TARGET_WITHOUT_A_GPU = {"kind": "cuda", "arch": "sm_80"}


class Stages(NamedTuple):
    at_the_pass: Any
    with_tile_operations: Any = None


@tvm.ir.instrument.pass_instrument
class _StopAtThePass:
    """Keeps the module that each pass gets, by its name."""

    def __init__(self, modules: dict[str, Any]) -> None:
        self.modules = modules

    def run_before_pass(self, module: Any, info: Any) -> None:
        self.modules[info.name.rpartition(".")[2]] = module
        if PASS in self.modules:
            raise Error("the rest of the pipeline is not needed")


def stages_of(kernel: Any, arguments: tuple[Any, ...], named: dict[str, Any], target: Any) -> list[Stages]:
    """For each of its functions."""
    kernel, config = kernel.jit_impl if isinstance(kernel, AutoTuneImpl) else kernel, dict[str, Any]()
    if isinstance(kernel, JITImpl | JITKernel):
        target, config = target or kernel.target, kernel.pass_configs or {}
    if isinstance(kernel, JITImpl):
        kernel = kernel.get_tir(*arguments, **named)
    elif arguments or named:
        raise TypeError("only a `@tilelang.jit` function takes arguments")
    kernel = kernel.prim_func if isinstance(kernel, JITKernel) else kernel
    if not isinstance(kernel, tvm.IRModule | tvm.tirx.PrimFunc):
        raise TypeError(f"`check` takes a kernel of TileLang, and got a {type(kernel).__name__}")
    return [_lowered(it, target, config) if _is_as_written(it) else Stages(it) for it in functions_of(kernel)]


def _is_as_written(function: Any) -> bool:
    """`T.prim_func` gives a function its symbol, and `LowerTileOp` leaves its mark on each."""
    attributes = function.attrs or {}
    return "global_symbol" in attributes and "tl.has_tma" not in attributes


def _lowered(function: Any, target: Any, config: dict[str, Any]) -> Stages:
    chosen = _target(target or function.attrs.get("target") or tilelang.env.get_default_target())
    config = normalize_pass_configs(
        {**tvm.transform.PassContext.current().config, **function.attrs.get("tilelang_pass_configs", {}), **config}
    )
    modules: dict[str, Any] = {}
    try:
        with tvm.transform.PassContext(opt_level=3, config=config, instruments=[_StopAtThePass(modules)]), chosen:
            tilelang.lower(function, target=chosen)
    except Exception:
        # TVM changes the type of an error on its way out of an instrument.
        if PASS not in modules:
            raise
    if PASS not in modules:
        raise Error(f"TileLang's pipeline for {chosen.kind.name} has no `{PASS}`")
    tiles = next(it for name, it in modules.items() if name.endswith("LowerTileOp"))
    return Stages(*functions_of(modules[PASS]), *functions_of(tiles))


def _target(wanted: Any) -> Any:
    try:
        return determine_target(wanted, return_object=True)
    except ValueError:
        if wanted != "auto":
            raise
        return tvm.target.Target(TARGET_WITHOUT_A_GPU)
