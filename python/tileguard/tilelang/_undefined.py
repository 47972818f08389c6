"""Arithmetic that C leaves undefined, and the total forms that take its place where a proof or a guard rests on it.

nvcc takes it that no divisor is 0 and that nothing overflows, and would remove a test that only then can fail.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tilelang import tvm

from ._amounts import INT32, Expr, Stmt, cast, name_of, tir, widen, wrap
from ._buffers import is_mixed, with_wide_layout
from ._hiding import bracket, hidden
from ._parts import Loop, has_effects, lane_analyzer, nodes, operands, rebuilt

RING = (tir.Add, tir.Sub, tir.Mul)
QUOTIENTS, REMAINDERS = (tir.Div, tir.FloorDiv), (tir.Mod, tir.FloorMod)
SHIFTS = ("tirx.shift_left", "tirx.shift_right")
WIDEST_ALIGNMENT = 64

_signed, _unsigned = bracket("signed", "(int64_t)"), bracket("unsigned", "(uint64_t)")


class Found(NamedTuple):
    node: Any
    hazard: str
    """`offset`, `overflow`, `operand` or `signed operand`."""
    loops: list[Loop]
    original: Expr | None


class Partials:
    """The operations of a function that may be undefined. A label is the position of one."""

    def __init__(self) -> None:
        self._found: list[Found] = []
        self._original: Expr | None = None

    def add(self, node: Any, hazard: str, loops: list[Loop]) -> int:
        self._found.append(Found(node, hazard, loops, self._original))
        return len(self._found) - 1

    @contextmanager
    def copied(self, original: Expr, copy: Expr) -> Iterator[None]:
        """While a changed copy is read, an operation stands for all of its kind in the original."""
        outer = self._original
        self._original = original if outer is None and copy is not original else outer
        yield
        self._original = outer

    def define(self, function: Any, labels: Iterable[int]) -> Any:
        wanted: dict[Any, Found] = {}
        for found in (self._found[label] for label in set(labels)):
            kin = [found.node] if found.original is None else nodes(found.original)
            wanted.update((it, found) for it in kin if _kind(it) == _kind(found.node) and _applies(found.hazard, it))
        kinds = list({f"tirx.{type(it).__name__}" for it in wanted})

        def inside(expr: Expr) -> Expr:
            return transform(tir.Evaluate(expr)).value

        def total(node: Any) -> Any:
            if (found := wanted.get(node)) is None:
                return None
            if found.hazard == "offset":
                buffer, indices = with_wide_layout(node.buffer), list(map(inside, node.indices))
                if isinstance(node, tir.BufferLoad):
                    return tir.BufferLoad(buffer, indices, node.predicate, node.span)
                return tir.BufferStore(buffer, inside(node.value), indices, node.predicate)
            if found.hazard == "overflow" and isinstance(node, RING):
                return _without_overflow(_with_terms(node, inside), found.loops)
            new = rebuilt(node, list(map(inside, operands(node))))
            return _wrapped(new) if found.hazard == "overflow" else _with_any_operand(new, found.hazard)

        def transform(body: Stmt) -> Stmt:
            return tir.stmt_functor.ir_transform(body, total, None, kinds)

        return function.with_body(transform(function.body)) if wanted else function


def _kind(node: Any) -> tuple[type, str, str]:
    return type(node), name_of(node), str(getattr(node, "dtype", ""))


def _applies(hazard: str, node: Any) -> bool:
    return (
        is_mixed(node.buffer, node.indices)
        if hazard == "offset"
        else hazard == "overflow" or may_lack_a_result(node, hazard)
    )


def _lane_type(expr: Expr) -> str:
    return str(expr.dtype).partition("x")[0]


def is_outermost(node: Expr, index: Expr) -> bool:
    """Whether only `+`, `-` and `*` lie between them, so that an overflow does no more than move the index."""
    if isinstance(index, (*RING, tir.Ramp, tir.Broadcast)):
        return all(is_outermost(node, it) for it in operands(index))
    return not any(it.same_as(node) for it in nodes(index))


def _with_terms(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """With each operand of its outermost `+`, `-` and `*` changed."""
    return (
        type(expr)(_with_terms(expr.a, change), _with_terms(expr.b, change)) if isinstance(expr, RING) else change(expr)
    )


def wrapping(expr: Expr) -> Expr:
    """The same `int64`, with its outermost `+`, `-` and `*` made unsigned in C."""
    return _signed(_with_terms(expr, _unsigned)) if isinstance(expr, RING) else expr


def _wrapped(node: Expr) -> Expr:
    if _lane_type(node) == "int64":
        return wrapping(node)
    if not isinstance(node, RING):
        return cast(node.dtype, widen(node, wraps=True))
    dtype = str(node.dtype).replace("32", "64", 1)
    return cast(node.dtype, wrap(_with_terms(node, lambda it: cast(dtype, it)), INT32))


def _without_overflow(node: Expr, loops: list[Loop]) -> Expr:
    """TileLang keeps a vector only if it can see the alignment and the lanes, so those stay outside the wrap."""
    if node.dtype.lanes > 1 or has_effects(node):
        return _wrapped(node)
    analyzer = lane_analyzer(loops)
    first = tir.stmt_functor.substitute(node, {loop.var: cast(loop.var.dtype, 0) for loop in loops})
    known, rest = analyzer.modular_set(first), analyzer.simplify(node - first, 3)
    unit, bounds = math.gcd(known.coeff, known.base, WIDEST_ALIGNMENT), analyzer.const_int_bound(rest)
    if not 0 <= bounds.min_value <= bounds.max_value < unit:
        return _wrapped(node)
    return _wrapped(first) // unit * unit + rest


def _like(expr: Expr, number: int) -> Expr:
    scalar = tir.const(number, _lane_type(expr))
    return tir.Broadcast(scalar, expr.dtype.lanes) if expr.dtype.lanes > 1 else scalar


def _harmless(node: Expr, b: Expr, is_signed: bool) -> Expr:
    """A second operand for which `node` is defined, and which is `b` wherever it is for that."""
    if isinstance(node, tir.Call):
        most = _like(b, max(node.dtype.bits, 32) - 1)
        return tir.Select(tir.Or(most < b, b < _like(b, 0)) if is_signed else most < b, most, b)
    is_zero = tir.EQ(b, _like(b, 0))
    return tir.Select(tir.Or(is_zero, tir.EQ(b, _like(b, -1))) if is_signed else is_zero, _like(b, 1), b)


def may_lack_a_result(node: Expr, hazard: str = "operand") -> bool:
    """Whether it is a division or a shift whose second operand is neither a fit constant nor made harmless."""
    if not (isinstance(node, QUOTIENTS + REMAINDERS) or name_of(node) in SHIFTS) or "int" not in str(node.dtype):
        return False
    b = operands(node)[1]
    if isinstance(b := b.value if isinstance(b, tir.Broadcast) else b, tir.IntImm):
        return not 0 <= b.value < max(node.dtype.bits, 32) if isinstance(node, tir.Call) else b.value in (0, -1)
    if not isinstance(b, tir.Select) or has_effects(b):
        return True
    signs = {not node.dtype.startswith("u"), _is_signed(node, hazard)}
    return not any(tvm.ir.structural_equal(b, _harmless(node, b.false_value, it)) for it in signs)


def _is_signed(node: Expr, hazard: str) -> bool:
    """Whether its second operand may be negative."""
    return not node.dtype.startswith("u") and (hazard == "signed operand" or node.dtype.bits < 32)


def unfollowed_partials(expr: Expr) -> list[Expr]:
    """Those in the types whose arithmetic the prover does not follow throughout."""
    return [it for it in nodes(expr) if may_lack_a_result(it) and (it.dtype.bits < 32 or _lane_type(it) == "uint64")]


def _with_any_operand(node: Expr, hazard: str) -> Expr:
    """As in `.tile`, `a / 0` is 0 and `a % 0` is `a`. A shift too far moves all bits out."""
    given, is_signed = operands(node), _is_signed(node, hazard)
    a, b = (tir.Var("operand", it.dtype) if has_effects(it) else it for it in given)
    harmless = _harmless(node, b, is_signed)
    result, zero = rebuilt(node, [a, harmless]), _like(node, 0)
    # In the arm of a choice that it can see, TileLang would take `b` back, and then move the division out of the arm.
    if isinstance(node, tir.Call):
        keeps_sign = name_of(node) == SHIFTS[1] and not node.dtype.startswith("u")
        result = result if keeps_sign else tir.Select(hidden(harmless.condition), zero, result)
    elif isinstance(node, REMAINDERS):
        result = tir.Select(hidden(tir.EQ(b, zero)), a, result)
    else:
        special = tir.Select(tir.EQ(b, zero), zero, tir.Sub(zero, a)) if is_signed else zero
        result = tir.Select(hidden(harmless.condition), special, result)
    for var, value in ((b, given[1]), (a, given[0])):
        result = result if var is value else tir.Let(var, value, result)
    return result
