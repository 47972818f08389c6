"""Arithmetic that C leaves undefined, and the total forms that take its place where a proof or a guard rests on it.

nvcc takes it that no divisor is 0 and that nothing overflows, and would remove a test that only then can fail.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tilelang import tvm

from ._amounts import Expr, Stmt, cast, name_of, tir, widen
from ._buffers import is_mixed, with_wide_layout
from ._hiding import bracket, hidden
from ._parts import nodes, operands, rebuilt

RING = (tir.Add, tir.Sub, tir.Mul)
QUOTIENTS, REMAINDERS = (tir.Div, tir.FloorDiv), (tir.Mod, tir.FloorMod)
SHIFTS = ("tirx.shift_left", "tirx.shift_right")
WIDEST_ALIGNMENT = 64

_signed, _unsigned = bracket("signed", "(int64_t)"), bracket("unsigned", "(uint64_t)")


class Partials:
    """The operations of a function that may be undefined. A label is the position of one."""

    def __init__(self) -> None:
        self._found: list[tuple[Any, str, Expr | None]] = []
        self._original: Expr | None = None

    def add(self, node: Any, hazard: str) -> int:
        """`hazard` is a key of `TOTAL_FORMS`."""
        self._found.append((node, hazard, self._original))
        return len(self._found) - 1

    @contextmanager
    def copied(self, original: Expr, copy: Expr) -> Iterator[None]:
        """While a changed copy is read, an operation stands for all of its kind in the original."""
        outer = self._original
        self._original = original if outer is None and copy is not original else outer
        yield
        self._original = outer

    def define(self, function: Any, labels: Iterable[int]) -> Any:
        hazards: dict[Any, str] = {}
        for node, hazard, original in (self._found[label] for label in labels):
            kin = [node] if original is None else nodes(original)
            hazards.update((it, hazard) for it in kin if _kind(it) == _kind(node) and _applies(hazard, it))
        kinds = list({f"tirx.{type(it).__name__}" for it in hazards})

        def inside(expr: Expr) -> Expr:
            return transform(tir.Evaluate(expr)).value

        def total(node: Any) -> Any:
            if node not in hazards:
                return None
            if isinstance(node, tir.BufferStore):
                new = tir.BufferStore(node.buffer, inside(node.value), list(map(inside, node.indices)), node.predicate)
            else:
                new = rebuilt(node, list(map(inside, operands(node))))
            return TOTAL_FORMS[hazards[node]](new)

        def transform(body: Stmt) -> Stmt:
            return tir.stmt_functor.ir_transform(body, total, None, kinds)

        return function.with_body(transform(function.body)) if hazards else function


def _kind(node: Any) -> tuple[type, str, str]:
    return type(node), name_of(node), str(getattr(node, "dtype", ""))


def _applies(hazard: str, node: Any) -> bool:
    return (
        is_mixed(node.buffer, node.indices) if hazard == "offset" else hazard == "overflow" or _may_lack_a_result(node)
    )


def _lane_type(expr: Expr) -> str:
    return str(expr.dtype).partition("x")[0]


def _in_64_bits(access: Any) -> Any:
    buffer = with_wide_layout(access.buffer)
    if isinstance(access, tir.BufferLoad):
        return tir.BufferLoad(buffer, access.indices, access.predicate, access.span)
    return tir.BufferStore(buffer, access.value, access.indices, access.predicate)


def is_outermost(node: Expr, index: Expr) -> bool:
    """Whether only `+`, `-` and `*` lie between them, so that an overflow does no more than move the index."""
    if isinstance(index, (*RING, tir.Ramp, tir.Broadcast)):
        return all(is_outermost(node, it) for it in operands(index))
    return not any(it.same_as(node) for it in nodes(index))


def wrapping(expr: Expr) -> Expr:
    """The same `int64`, with its outermost `+`, `-` and `*` made unsigned in C."""

    def unsigned(it: Expr) -> Expr:
        return type(it)(unsigned(it.a), unsigned(it.b)) if isinstance(it, RING) else _unsigned(it)

    return _signed(unsigned(expr)) if isinstance(expr, RING) else expr


def _without_overflow(node: Expr) -> Expr:
    is_wide = _lane_type(node) == "int64"
    wrapped = wrapping(node) if is_wide else cast(node.dtype, widen(node, wraps=True))
    # TileLang makes a vector only of what it can see to be aligned.
    known = tvm.arith.Analyzer().modular_set(node)
    unit = math.gcd(known.coeff, known.base, WIDEST_ALIGNMENT)
    return wrapped // unit * unit if unit > 1 and node.dtype.lanes == 1 else wrapped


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


def _may_lack_a_result(node: Expr) -> bool:
    """Whether it is a division or a shift whose second operand is neither a fit constant nor made harmless."""
    if not (isinstance(node, QUOTIENTS + REMAINDERS) or name_of(node) in SHIFTS) or "int" not in str(node.dtype):
        return False
    b = operands(node)[1]
    if isinstance(b := b.value if isinstance(b, tir.Broadcast) else b, tir.IntImm):
        return not 0 <= b.value < max(node.dtype.bits, 32) if isinstance(node, tir.Call) else b.value in (0, -1)
    is_signed = not b.dtype.startswith("u")
    return not (isinstance(b, tir.Select) and tvm.ir.structural_equal(b, _harmless(node, b.false_value, is_signed)))


def unfollowed_partials(expr: Expr) -> list[Expr]:
    """Those in the types whose arithmetic the prover does not follow throughout."""
    return [it for it in nodes(expr) if _may_lack_a_result(it) and (it.dtype.bits < 32 or _lane_type(it) == "uint64")]


def _with_any_operand(node: Expr, may_be_negative: bool) -> Expr:
    """As in `.tile`, `a / 0` is 0 and `a % 0` is `a`. A shift too far moves all bits out."""
    given = operands(node)
    # An operand that is used twice has to be one value.
    a, b = (
        tir.Var("operand", it.dtype) if any(isinstance(each, tir.BufferLoad | tir.Call) for each in nodes(it)) else it
        for it in given
    )
    is_signed = not b.dtype.startswith("u") and (may_be_negative or node.dtype.bits < 32)
    harmless = _harmless(node, b, is_signed)
    result, zero = rebuilt(node, [a, harmless]), _like(node, 0)
    # In the arm of a choice that it can see, TileLang would take `b` back, and then move the division out of the arm.
    if isinstance(node, tir.Call):
        keeps_sign = name_of(node) == SHIFTS[1] and not node.dtype.startswith("u")
        result = result if keeps_sign else tir.Select(hidden(harmless.condition), zero, result)
    elif isinstance(node, REMAINDERS):
        result = tir.Select(hidden(tir.EQ(b, zero)), a, result)
    else:
        result = tir.Select(hidden(harmless.condition), tir.Mul(a, b) if is_signed else zero, result)
    for var, value in ((b, given[1]), (a, given[0])):
        result = result if var is value else tir.Let(var, value, result)
    return result


TOTAL_FORMS: dict[str, Callable[[Any], Any]] = {
    "offset": _in_64_bits,
    "overflow": _without_overflow,
    "operand": lambda node: _with_any_operand(node, may_be_negative=False),
    "signed operand": lambda node: _with_any_operand(node, may_be_negative=True),
}
