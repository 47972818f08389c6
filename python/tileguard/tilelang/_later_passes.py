"""Stands in for the passes of TileLang that would undo a proof or a guard. nvcc does their jobs too."""

from collections.abc import Callable
from typing import Any

import tilelang
from tilelang import tvm

from ._amounts import Expr, Stmt, tir
from ._legalize import is_switched_off
from ._parts import nodes

_OWN_UNSWITCHING, _OWN_LDG_STG = tilelang.transform.LoopUnswitching, tilelang.cuda.transform.LowerLDGSTG
_OWN_HOISTING = tvm.s_tir.transform.HoistIfThenElse


def _in_place_of(own: Any, run: Callable[[Any, Any], Any]) -> Any:
    """`own` still runs where tileguard is switched off."""

    def either(module: Any, context: Any) -> Any:
        return own(module) if is_switched_off(context.config) else run(module, context)

    return tvm.transform.module_pass(either, opt_level=0, name=f"tileguard.{own.info.name.rpartition('.')[2]}")


def LoopUnswitching() -> Any:
    """TileLang's lifts a condition with its loads, so it does not get a module that branches on a load."""
    own = _OWN_UNSWITCHING()

    def run(module: Any, _context: Any) -> Any:
        bodies = (it.body for it in module.functions.values() if isinstance(it, tir.PrimFunc))
        return module if any(map(_branches_on_a_load, bodies)) else own(module)

    return _in_place_of(own, run)


def HoistIfThenElse(variant: str | None = None) -> Any:
    """Does nothing. TileLang's lifts a guard over the statements beside it, which are then dropped with its access.

    It is a sequence like that one, since a back end may run only a part of it.
    """
    own = _OWN_HOISTING(variant)
    return tvm.transform.Sequential([_in_place_of(it, lambda module, _: module) for it in own.passes])


def LowerLDGSTG() -> Any:
    """When TileLang's turns a branch into predicates, it leaves narrow loads and those of an index without one."""
    own = _OWN_LDG_STG()

    def run(module: Any, context: Any) -> Any:
        with tvm.transform.PassContext(config={**context.config, "tl.enable_lower_ldgstg_predicated": False}):
            return own(module)

    return _in_place_of(own, run)


def _branches_on_a_load(body: Stmt) -> bool:
    loaded, conditions = set[Expr](), []

    def is_loaded(expr: Expr) -> bool:
        return any(isinstance(it, tir.BufferLoad) or it in loaded for it in nodes(expr))

    def visit(node: Stmt) -> None:
        if isinstance(node, tir.IfThenElse):
            conditions.append(node.condition)
        elif is_loaded(node.value):
            loaded.add(node.var)

    tir.stmt_functor.ir_transform(body, None, visit, ["tirx.Bind", "tirx.IfThenElse"])
    return any(map(is_loaded, conditions))
