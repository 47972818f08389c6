"""Writes a function again, and touches only the statements that have a plan in them."""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

from tilelang.ir import get_stmt_span, set_stmt_span

from ._amounts import Expr, Stmt, bits_of, tir, widen
from ._buffers import Buffer, Side, is_mixed, with_wide_layout
from ._guards import Guarded, all_hold, sequence
from ._parts import Access, Branch, Loop, Part, has_effects, operands, rebuilt, renamed_apart

if TYPE_CHECKING:
    from .._native import Plan, Rung

AS_IT_IS: "Plan" = ([], [([], "whole", [], 0)])


class Writer:
    def __init__(self, accesses: list[Access], plans: "list[Plan | None]", hoisted: Collection[Any] = ()) -> None:
        """`hoisted` are the variables for indices that are already bound."""
        self.accesses, self.plans, self.hoisted = accesses, plans, set(hoisted)
        self.planned = [at for at, plan in enumerate(plans) if plan]
        self.has_copies = False

    def function(self, function: Any, body: Branch | None) -> Any:
        if not self.planned:
            return function
        function = function.with_body(self.statement(body, function.body))
        # The versions of a loop bind the same variables.
        return renamed_apart(function) if self.has_copies else function

    def _has_plan(self, branch: Branch) -> bool:
        at = bisect_left(self.planned, branch.first)
        return at < len(self.planned) and self.planned[at] < branch.end

    def statement(self, branch: Branch | None, node: Stmt) -> Stmt:
        if branch is None or not self._has_plan(branch):
            return node
        written = self._versions(branch, branch.loop) if branch.loop else self._rebuilt(branch)
        if span := get_stmt_span(node):
            set_stmt_span(written, span)
        return written

    def _rebuilt(self, branch: Branch) -> Stmt:
        node, parts, children = branch.node, branch.parts, branch.children
        if (
            isinstance(node, tir.BufferStore | tir.Evaluate)
            and isinstance(parts[0], Access)
            and parts[0].kind != "load"
        ):
            return self.access(parts[0], is_statement=True)

        def values(*exprs: Expr) -> list[Expr]:
            return [self.expr(part, expr) for part, expr in zip(parts, exprs)]

        def blocks(*statements: Stmt) -> list[Stmt]:
            return [self.statement(child, statement) for child, statement in zip(children, statements)]

        match type(node):
            case tir.SeqStmt:
                return sequence(blocks(*node.seq))
            case tir.Evaluate:
                return tir.Evaluate(*values(node.value))
            case tir.Bind:
                return tir.Bind(node.var, *values(node.value))
            case tir.AssertStmt:
                return tir.AssertStmt(node.error_kind, *values(node.condition), node.message_parts)
            case tir.IfThenElse:
                return tir.IfThenElse(*values(node.condition), *blocks(node.then_case, node.else_case))
            case tir.While:
                return tir.While(*values(node.condition), *blocks(node.body))
            case tir.For:
                start, extent, step = values(node.min, node.extent, node.step)
                body = blocks(node.body)[0]
                return tir.For(
                    node.loop_var, start, extent, node.kind, body, node.thread_binding, node.annotations, step
                )
            case tir.AttrStmt:
                return tir.AttrStmt(node.node, node.attr_key, *values(node.value), *blocks(node.body))
            case tir.SBlockRealize:
                predicate, *positions = values(node.predicate, *node.iter_values)
                return tir.SBlockRealize(positions, predicate, *blocks(node.block))
        init, body = blocks(node.init, node.body)
        regions, buffers = (node.reads, node.writes), (node.alloc_buffers, node.match_buffers)
        return tir.SBlock(node.iter_vars, *regions, node.name_hint, body, init, *buffers, node.annotations)

    def expr(self, part: Part, node: Expr) -> Expr:
        if part is None:
            return node
        if isinstance(part, Access):
            return self.access(part, is_statement=False)
        old = operands(part[0])
        new = [self.expr(own, operand) for own, operand in zip(part[1], old)]
        if all(a.same_as(b) for a, b in zip(new, old)):
            return part[0]
        if isinstance(part[0], tir.And | tir.Or) and part[0].dtype.lanes == 1 and has_effects(part[0]):
            # TileLang moves a guard in front of the whole condition, where it would act in every thread, or too early.
            decided = tir.const(isinstance(part[0], tir.Or), "bool")
            return tir.if_then_else(new[0], *((decided, new[1]) if decided.value else (new[1], decided)))
        return rebuilt(part[0], new)

    def access(self, access: Access, is_statement: bool) -> Any:
        plan = self.plans[access.at]
        new = [self.expr(part, operand) for part, operand in zip(access.parts, access.values())]
        bound = [
            (var, self.expr(part, None)) for side in access.sides for var, part in side.bound if var not in self.hoisted
        ]
        if plan and access.has_effect:
            named = {at: tir.Var("value", it.dtype) for at, it in enumerate(new) if _is_computed(it)}
            bound = [*((var, new[at]) for at, var in named.items()), *bound]
            new = [named.get(at, it) for at, it in enumerate(new)]
        if plan:
            access = replace(access, sides=list(map(_widened, access.sides)))
        written = Guarded(access, new, is_statement).ladder(*plan or AS_IT_IS)
        if not plan:
            return tir.stmt_functor.substitute(written, dict(bound)) if bound else written
        if is_statement:
            return sequence([*(tir.Bind(var, value) for var, value in bound), written])
        return reduce(lambda body, binding: tir.Let(*binding, body), reversed(bound), written)

    def _versions(self, branch: Branch, loop: Loop) -> Stmt:
        """A test in a vectorized loop has to be the same in all lanes, so a ladder is climbed before the loop."""
        inside = [it for it in self.accesses[branch.first : branch.end] if it.loops[0] is loop]
        # A test before the loop can use an index that all lanes load, once that is loaded there too.
        is_straight = isinstance(branch.node.body, tir.BufferStore | tir.Evaluate)
        indices = [it for access in inside for side in access.sides for it in side.bound]
        hoisted = {
            var: part for var, part in indices if is_straight and isinstance(part, Access) and _is_steady(part, loop)
        }
        inside = [it for it in inside if not any(it is part for part in hoisted.values())]
        plans = {it.at: self.plans[it.at] or AS_IT_IS for it in inside}
        if all(len(rungs) == 1 and rungs[0][1] not in ("lanes", "pieces") for _, rungs in plans.values()):
            return self._rebuilt(branch)
        self.has_copies = True

        def version(rungs: "dict[int, Rung]", kind: Any) -> Stmt:
            own: list[Plan] = [(plans[at][0], [([], *rung[1:])]) for at, rung in rungs.items()]
            others = {
                at: plan if plan != AS_IT_IS or hoisted or self.plans[at] else None for at, plan in zip(rungs, own)
            }
            writer = Writer(self.accesses, [others.get(at, plan) for at, plan in enumerate(self.plans)], hoisted)
            body = writer.statement(branch.children[0], branch.node.body)
            return tir.For(loop.var, branch.node.min, branch.node.extent, kind, body, None, branch.node.annotations)

        written = version({it.at: _by_lanes(it, plans[it.at][1][-1]) for it in inside}, tir.ForKind.UNROLLED)
        # Only a loop that is one copy goes down by pieces.
        levels = len(plans[inside[0].at][1]) if len(inside) == 1 else 1
        for level in reversed(range(levels)):
            rungs = {at: plan[1][level] for at, plan in plans.items()}
            tests = [it for it in (all_hold(access, rungs[access.at][0]) for access in inside) if it is not None]
            local = loop.locals | {var for var, _ in indices if var not in hoisted}
            is_local = any(var in local for test in tests for var in tir.analysis.undefined_vars(test))
            actions = {rung[1] for rung in rungs.values()}
            if is_local or tests and loop.has_effect or "lanes" in actions or "pieces" in actions and len(inside) > 1:
                continue
            size = rungs[inside[0].at][3]
            fast = version(
                {at: ([], "whole", [], 0) if size else rung for at, rung in rungs.items()}, tir.ForKind.VECTORIZED
            )
            fast = _in_pieces(fast, size // (inside[0].count * bits_of(inside[0].unit))) if size else fast
            written = tir.IfThenElse(reduce(tir.And, tests), fast, written) if tests else fast
        return sequence(
            [*(tir.Bind(var, self.access(load, is_statement=False)) for var, load in hoisted.items()), written]
        )


def _widened(side: Side) -> Side:
    # TileLang fails to widen a vector that has a name.
    is_wide = side.wrapped or any(var.dtype.lanes > 1 for var, _ in side.bound)
    indices, node = list(map(widen, side.indices)) if is_wide else side.indices, side.buffer.node
    buffer = Buffer(with_wide_layout(node)) if side.is_large and is_mixed(node, indices) else side.buffer
    return replace(side, buffer=buffer, indices=indices)


def _is_computed(operand: Expr) -> bool:
    return isinstance(operand, tir.PrimExpr) and not isinstance(operand, tir.IntImm | tir.FloatImm | tir.StringImm)


def _is_steady(access: Access, loop: Loop) -> bool:
    """Whether it is a load that each lane makes, and of the same element."""
    side, local = access.sides[0], {loop.var, *loop.locals}
    is_plain = access.kind == "load" and access.count == 1 and side.active is None and not side.bound
    return is_plain and not any(var in local for it in side.indices for var in tir.analysis.undefined_vars(it))


def _by_lanes(access: Access, last: "Rung") -> "Rung":
    """The last rung, for a loop that is not vectorized. There a copy is too small to be asynchronous."""
    return ([], "lanes", last[2], 0) if access.kind == "copy" else last


def _in_pieces(loop: Stmt, lanes: int) -> Stmt:
    piece, lane = (tir.Var(name, loop.loop_var.dtype) for name in ("piece", loop.loop_var.name))
    body = tir.stmt_functor.substitute(loop.body, {loop.loop_var: piece * lanes + lane})
    inner = tir.For(lane, 0, lanes, tir.ForKind.VECTORIZED if lanes > 1 else tir.ForKind.UNROLLED, body)
    return tir.For(piece, 0, loop.extent.value // lanes, tir.ForKind.UNROLLED, inner)
