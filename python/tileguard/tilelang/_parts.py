"""The parts of a function that have accesses or opaque values in them. What has none is never looked at again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tilelang import tvm

from ..report import Place
from ._amounts import Expr, Stmt, tir
from ._buffers import Side

READS_STATE = 2


@dataclass(eq=False)
class Loop:
    """A vectorized loop."""

    var: Any
    count: int
    lane: int
    locals: set[Any]
    """The variables that are bound inside it."""
    has_effect: bool = False
    """Whether it has a call, such as a shuffle, that all threads have to make in one place."""
    names_a_load: bool = False
    """Whether one of its variables is given a loaded value."""


@dataclass
class Access:
    kind: str
    """`load`, `store`, `atomic`, `copy` for a `cp.async`, `extern`, or `region` for an operand of a tile operation."""
    node: Any
    sides: list[Side]
    loops: list[Loop]
    count: int
    """The lanes of its own vector or run."""
    unit: str
    """The type of one of those."""
    fill: Expr
    parts: "list[Part]"
    """Of the operands that are no index: a value, a predicate, or each argument of a call."""
    place: Place = None
    at: int = -1
    """Its position in the program."""
    has_effect: bool = False
    """Whether its operands do something that has to be done even if it is dropped."""
    pointers: Sequence[int] = (0, 1)
    """For a call, the position of each side among its arguments."""
    wrapper: Expr = None
    """The `__ldg` that a load is the argument of."""

    def values(self) -> list[Expr]:
        """The operands that `parts` are of."""
        if not isinstance(node := self.node, tir.Call):
            return [node.predicate] if self.kind == "load" else [node.value, node.predicate]
        others = [it for at, it in enumerate(node.args) if at not in self.pointers[: len(self.sides)]]
        # A copy's size is a constant.
        return others[self.kind == "copy" :]


class Whole(NamedTuple):
    """An expression that a guard does not repeat, as it is opaque or evaluates its operands in its own way."""

    node: Expr
    parts: "list[Part]"


# A plain tuple is arithmetic: a node, and a part for each operand.
Part: TypeAlias = "Access | Whole | tuple[Expr, list[Any]] | None"


class Branch(NamedTuple):
    """A statement, with the positions of the accesses in it."""

    node: Stmt
    first: int
    end: int
    parts: "list[Part]"
    children: "list[Branch | None]"
    loop: Loop | None = None


def nodes(root: Any) -> list[Any]:
    found: list[Any] = []
    tir.stmt_functor.post_order_visit(root, found.append)
    return found


def lane_analyzer(loops: Sequence[Loop]) -> Any:
    """TileLang's simplifier, told the range of each lane."""
    analyzer = tvm.arith.Analyzer()
    for loop in loops:
        analyzer.bind(loop.var, tvm.ir.Range(0, loop.count))
    return analyzer


def renamed_apart(function: Any) -> Any:
    """With a variable of its own for each copy of a binding."""
    return tir.transform.ConvertSSA()(tvm.IRModule({"main": function}))["main"]


def has_effect(call: Expr) -> bool:
    """One that does more than read, such as a shuffle."""
    kind = call.op.get_attr("TCallEffectKind") if isinstance(call.op, tvm.ir.Op) else None
    return kind is None or int(kind) > READS_STATE


def has_effects(expr: Expr) -> bool:
    return any(isinstance(it, tir.Call) and has_effect(it) for it in nodes(expr))


def operands(node: Expr) -> list[Expr]:
    if isinstance(node, tir.Call):
        return list(node.args)
    if isinstance(node, tir.BufferLoad):
        return list(node.indices)
    if isinstance(node, tir.Shuffle):
        return [*node.vectors, *node.indices]
    return [getattr(node, name) for name in FIELDS.get(type(node), ("a", "b"))]


def rebuilt(node: Expr, new: list[Expr]) -> Expr:
    if isinstance(node, tir.Call):
        return tir.Call(node.dtype, node.op, new, node.annotations, node.span)
    if isinstance(node, tir.BufferLoad):
        return tir.BufferLoad(node.buffer, new, node.predicate, node.span)
    if isinstance(node, tir.Shuffle):
        return tir.Shuffle(new[: len(node.vectors)], new[len(node.vectors) :])
    if isinstance(node, tir.Ramp | tir.Broadcast):
        return type(node)(*new, node.lanes)
    if isinstance(node, tir.Cast | tir.Let):
        return type(node)(node.var if isinstance(node, tir.Let) else node.dtype, *new)
    return type(node)(*new)


FIELDS = {
    tir.Not: ("a",),
    tir.Cast: ("value",),
    tir.Broadcast: ("value",),
    tir.Ramp: ("base", "stride"),
    tir.Select: ("condition", "true_value", "false_value"),
    tir.Let: ("value", "body"),
}
