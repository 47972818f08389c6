"""Stands in for the passes of TileLang that can do harm which the second proof would not see."""

from collections.abc import Callable
from typing import Any

import tilelang
from tilelang import tvm

from .._native import Tir
from ._functions import functions_of, tir_of
from ._legalize import is_switched_off

_OWN_HOISTING, _OWN_LDG_STG = tvm.s_tir.transform.HoistIfThenElse, tilelang.cuda.transform.LowerLDGSTG
_OWN_UNSWITCHING = tilelang.transform.LoopUnswitching


def _skipped_where(is_harmful: Callable[[Tir], bool], own: Any) -> Any:
    def run(module: Any, context: Any) -> Any:
        harms = (is_harmful(tir_of(function, "loops")) for function in functions_of(module))
        return own(module) if is_switched_off(context.config) or not any(harms) else module

    return tvm.transform.module_pass(run, opt_level=0, name=f"tileguard.{own.info.name.rpartition('.')[2]}")


def LoopUnswitching() -> Any:
    return _skipped_where(Tir.unswitching_lifts_an_unsized_load, _OWN_UNSWITCHING())


def HoistIfThenElse(variant: str | None = None) -> Any:
    """It is a sequence like TileLang's, since a back end may run only a part of it."""
    hoist, *tidying = _OWN_HOISTING(variant).passes
    return tvm.transform.Sequential([_skipped_where(Tir.hoisting_loses_code, hoist), *tidying])


def LowerLDGSTG() -> Any:
    """When TileLang's turns a branch into predicates, it leaves narrow loads and those of an index without one."""

    def run(module: Any, context: Any) -> Any:
        if is_switched_off(context.config):
            return _OWN_LDG_STG()(module)
        with tvm.transform.PassContext(config={**context.config, "tl.enable_lower_ldgstg_predicated": False}):
            return _OWN_LDG_STG()(module)

    return tvm.transform.module_pass(run, opt_level=0, name="tileguard.LowerLDGSTG")
