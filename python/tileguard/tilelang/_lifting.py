"""Moves what all lanes of a vectorized loop share in front of it, where the test of the whole vector can use it."""

from collections.abc import Collection
from typing import Any

from tilelang import tvm

from ._amounts import Expr, Stmt, name_of, tir
from ._guards import sequence
from ._parts import has_effect, has_effects, nodes, renamed_apart


def lifted(function: Any, lanes: Collection[Any]) -> Any:
    """`lanes` are the variables of the loops."""

    def lift(loop: Stmt) -> Stmt | None:
        return _lifted(loop, loop.body) if loop.loop_var in lanes else None

    body = tir.stmt_functor.ir_transform(function.body, None, lift, ["tirx.For"])
    if tvm.ir.structural_equal(body, function.body):
        return function
    # The arms of a lifted branch have a loop each.
    return renamed_apart(function.with_body(body))


def _lifted(loop: Stmt, body: Stmt) -> Stmt:
    analyzer = tvm.arith.Analyzer()
    analyzer.bind(loop.loop_var, tvm.ir.Range(0, loop.extent))
    statements, before, kept = list(body.seq) if isinstance(body, tir.SeqStmt) else [body], [], []
    local, pure, written = {loop.loop_var}, dict[Any, Expr](), set[Any]()

    def shared(expr: Expr) -> Expr | None:
        expr = analyzer.simplify(tir.stmt_functor.substitute(expr, pure))
        inside = nodes(expr)
        has_changed = any(isinstance(it, tir.BufferLoad) and it.buffer.data in written for it in inside)
        is_own = any(it in local for it in inside) or has_effects(expr)
        return None if has_changed or is_own else expr

    for statement in statements:
        if isinstance(statement, tir.Bind) and (value := shared(statement.value)) is not None:
            before.append(tir.Bind(statement.var, value))
            continue
        if isinstance(statement, tir.Bind):
            local.add(statement.var)
            if not any(isinstance(it, tir.BufferLoad | tir.Call) for it in nodes(statement.value)):
                pure[statement.var] = tir.stmt_functor.substitute(statement.value, pure)
        kept.append(statement)
        written |= _written_by(statement)
    *names, last = kept or [tir.Evaluate(0)]
    is_branch = isinstance(last, tir.IfThenElse) and all(isinstance(it, tir.Bind) and it.var in pure for it in names)
    # Each lane tests a branch before any lane takes it.
    written.clear()
    if is_branch and (condition := shared(last.condition)) is not None:
        arms = (it and _lifted(loop, sequence([*names, it])) for it in (last.then_case, last.else_case))
        return sequence([*before, tir.IfThenElse(condition, *arms)])
    rest = sequence([*names, last])
    return sequence([*before, tir.For(loop.loop_var, loop.min, loop.extent, loop.kind, rest, None, loop.annotations)])


def _written_by(statement: Stmt) -> set[Any]:
    """The data that it stores to, or might through a call."""
    inside = nodes(statement)
    if any(isinstance(it, tir.Call) and has_effect(it) and "cp_async" not in name_of(it) for it in inside):
        return {it.buffer.data if isinstance(it, tir.BufferLoad | tir.BufferStore) else it for it in inside}
    return {it.buffer.data for it in inside if isinstance(it, tir.BufferStore)}
