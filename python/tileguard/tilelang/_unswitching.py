"""Holds back TileLang's `LoopUnswitching`, which lifts the loads of a condition out of the branches that prove them."""

from typing import Any

import tilelang
from tilelang import tvm

from ._amounts import Expr, Stmt, tir
from ._parts import nodes

OWN_UNSWITCHING = tilelang.transform.LoopUnswitching


def safe_unswitching() -> Any:
    """Leaves a module that branches on a load to nvcc, which unswitches loops too."""

    def run(module: Any, _context: Any) -> Any:
        bodies = (it.body for it in module.functions.values() if isinstance(it, tir.PrimFunc))
        return module if any(map(_branches_on_a_load, bodies)) else OWN_UNSWITCHING()(module)

    return tvm.transform.module_pass(run, opt_level=0, name="tileguard.LoopUnswitching")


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
