"""Stands in for the passes of TileLang that would undo a proof or a guard. nvcc does their jobs too."""

from typing import Any

import tilelang
from tilelang import tvm

from ._amounts import Expr, Stmt, tir
from ._parts import nodes

_OWN_UNSWITCHING, _OWN_LDG_STG = tilelang.transform.LoopUnswitching, tilelang.cuda.transform.LowerLDGSTG


def LoopUnswitching() -> Any:
    """TileLang's lifts a condition with its loads, so it does not get a module that branches on a load."""

    def run(module: Any, _context: Any) -> Any:
        bodies = (it.body for it in module.functions.values() if isinstance(it, tir.PrimFunc))
        return module if any(map(_branches_on_a_load, bodies)) else _OWN_UNSWITCHING()(module)

    return tvm.transform.module_pass(run, opt_level=0, name="tileguard.LoopUnswitching")


def HoistIfThenElse() -> Any:
    """Does nothing. TileLang's lifts a guard over the statements beside it, which are then dropped with its access."""
    return tvm.transform.Sequential([])


def LowerLDGSTG() -> Any:
    """When TileLang's turns a branch into predicates, it leaves narrow loads and those of an index without one."""

    def run(module: Any, context: Any) -> Any:
        config = {**context.config, "tl.enable_lower_ldgstg_predicated": False}
        with tvm.transform.PassContext(config=config):
            return _OWN_LDG_STG()(module)

    return tvm.transform.module_pass(run, opt_level=0, name="tileguard.LowerLDGSTG")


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
