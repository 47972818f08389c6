"""Stands in for the passes of TileLang that can do harm which the second proof would not see."""

from typing import Any

import tilelang
from tilelang import tvm

from ._functions import functions_of, tir_of
from ._legalize import is_switched_off

_OWN_HOISTING, _OWN_LDG_STG = tvm.s_tir.transform.HoistIfThenElse, tilelang.cuda.transform.LowerLDGSTG


def HoistIfThenElse(variant: str | None = None) -> Any:
    """Skips a module in which TileLang's would lift a guard over other code, and drop that with the guarded access.

    It is a sequence like that one, since a back end may run only a part of it.
    """
    hoist, *tidying = _OWN_HOISTING(variant).passes

    def run(module: Any, context: Any) -> Any:
        is_harmful = (tir_of(function, "loops").hoisting_loses_code() for function in functions_of(module))
        return hoist(module) if is_switched_off(context.config) or not any(is_harmful) else module

    return tvm.transform.Sequential([tvm.transform.module_pass(run, opt_level=0, name="tileguard.Hoist"), *tidying])


def LowerLDGSTG() -> Any:
    """When TileLang's turns a branch into predicates, it leaves narrow loads and those of an index without one."""

    def run(module: Any, context: Any) -> Any:
        if is_switched_off(context.config):
            return _OWN_LDG_STG()(module)
        with tvm.transform.PassContext(config={**context.config, "tl.enable_lower_ldgstg_predicated": False}):
            return _OWN_LDG_STG()(module)

    return tvm.transform.module_pass(run, opt_level=0, name="tileguard.LowerLDGSTG")
