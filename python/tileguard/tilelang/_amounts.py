"""Integers that both the prover and a guard use: a value of the program, and a way to write it in TIR."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from tilelang import tvm

from .._native import Program

tir = tvm.tirx
Expr = Any
Stmt = Any

INT32 = (-(2**31), 2**31 - 1)
WIDENED = (tir.Add, tir.Sub, tir.Mul, tir.FloorDiv, tir.FloorMod, tir.Div, tir.Mod, tir.Min, tir.Max)
TESTS = (tir.EQ, tir.NE, tir.LT, tir.LE, tir.GT, tir.GE, tir.And, tir.Or)
WIDENED_CALLS = {
    *(f"tirx.bitwise_{name}" for name in ("and", "or", "xor", "not")),
    *(f"tirx.{name}" for name in ("shift_left", "shift_right", "if_then_else", "likely")),
}
WRAPPING_CALLS = ("tirx.shift_left", "tirx.bitwise_not")
OPERATORS = {"+": tir.Add, "-": tir.Sub, "*": tir.Mul, "//": tir.FloorDiv}


class Position(NamedTuple):
    """Where an amount is wanted, and in which type."""

    loops: Mapping[Any, Expr] = {}
    """Values for the variables of vectorized loops. One that is left out stays a variable."""
    lane: int | Expr = 0
    """Within the vector or the run that the access is."""
    dtype: str = "int32"


class Amount(NamedTuple):
    value: int
    is_narrow: bool
    """Whether every step of it fits in 32 bits."""
    write: Callable[[Position], Expr]


@cache
def bits_of(dtype: str) -> int:
    parsed = tvm.DataType(dtype)
    return 8 if dtype == "bool" else int(parsed.bits * parsed.lanes)


@cache
def range_of(dtype: str) -> tuple[int, int] | None:
    """Of an integer type, or of the lanes of a vector of one. An `i64` cannot stand for a `uint64`."""
    kind, _, bits = dtype.partition("x")[0].partition("int")
    if dtype.startswith("bool"):
        return 0, 1
    if not bits.isdigit() or (kind, bits) == ("u", "64"):
        return None
    return (0, 2 ** int(bits) - 1) if kind else (-(2 ** (int(bits) - 1)), 2 ** (int(bits) - 1) - 1)


def name_of(call: Expr) -> str:
    return str(getattr(call.op, "name", None) or call.op.name_hint) if isinstance(call, tir.Call) else ""


def is_list(expr: Expr) -> bool:
    """Whether it is a vector that names each of its lanes, in order."""
    return (
        isinstance(expr, tir.Shuffle)
        and all(it.dtype.lanes == 1 for it in expr.vectors)
        and [getattr(it, "value", None) for it in expr.indices] == list(range(max(len(expr.vectors), 2)))
    )


def cast(dtype: str, value: int | Expr) -> Expr:
    if isinstance(value, int | tir.IntImm):
        return tir.IntImm(dtype, int(value))
    return value if value.dtype == dtype else tir.Cast(dtype, value)


def widen(expr: Expr, wraps: bool = False) -> Expr:
    """Works an index out in 64 bits, as TileLang does where it might overflow.

    Unsigned arithmetic, a cast and what is in one still wrap, as does all with `wraps`. That is spelled out, since the
    compilers take it that nothing overflows, and would remove a test that it does not.
    """
    lanes = f"x{expr.dtype.lanes}" if expr.dtype.lanes > 1 else ""
    own, wraps = range_of(str(expr.dtype)), wraps or expr.dtype.startswith("uint")
    dtype = ("bool" if own == (0, 1) else "int64") + lanes
    if isinstance(expr, tir.Cast) and own not in (None, (0, 1)) and (given := range_of(str(expr.value.dtype))):
        wide = cast(dtype, widen(expr.value, wraps=True))
        return wide if own[0] <= given[0] and given[1] <= own[1] else wrap(wide, own)
    if isinstance(expr, tir.Ramp | tir.Broadcast):
        parts = (expr.base, expr.stride) if isinstance(expr, tir.Ramp) else (expr.value,)
        wide = type(expr)(*(widen(it, wraps) for it in parts), expr.lanes)
    elif isinstance(expr, WIDENED + TESTS) and range_of(str(expr.a.dtype)):
        wide = type(expr)(widen(expr.a, wraps), widen(expr.b, wraps))
    elif is_list(expr):
        wide = tir.Shuffle([widen(it, wraps) for it in expr.vectors], expr.indices)
    elif isinstance(expr, tir.Not):
        wide = tir.Not(widen(expr.a, wraps))
    elif isinstance(expr, tir.Select):
        wide = tir.Select(*(widen(it, wraps) for it in (expr.condition, expr.true_value, expr.false_value)))
    elif name_of(expr) in WIDENED_CALLS:
        wide = tir.Call(dtype, expr.op, [widen(it, wraps) for it in expr.args])
    else:
        return cast(dtype, expr)
    may_wrap = isinstance(expr, tir.Add | tir.Sub | tir.Mul | tir.Ramp) or name_of(expr) in WRAPPING_CALLS
    return wrap(wide, own) if wraps and may_wrap and own else wide


def wrap(wide: Expr, into: tuple[int, int]) -> Expr:
    least, most = into
    if most - least not in range(2, 2**32):
        return wide
    return ((wide + tir.const(-least, "int64")) & tir.const(most - least, "int64")) + tir.const(least, "int64")


def lane_of(expr: Expr, lane: int) -> Expr:
    """One lane of a vector. A scalar is each of its lanes."""
    if isinstance(expr, tir.Ramp):
        return expr.base + expr.stride * lane
    if isinstance(expr, tir.Broadcast):
        return expr.value
    if expr.dtype.lanes == 1:
        return expr
    if is_list(expr):
        return expr.vectors[lane]
    if isinstance(expr, WIDENED + TESTS):
        return type(expr)(lane_of(expr.a, lane), lane_of(expr.b, lane))
    if isinstance(expr, tir.Cast):
        return tir.Cast(str(expr.dtype).partition("x")[0], lane_of(expr.value, lane))
    if isinstance(expr, tir.Select):
        return tir.Select(*(lane_of(it, lane) for it in (expr.condition, expr.true_value, expr.false_value)))
    if name_of(expr) in WIDENED_CALLS:
        return tir.Call(str(expr.dtype).partition("x")[0], expr.op, [lane_of(it, lane) for it in expr.args])
    return tir.Shuffle([expr], [cast("int32", lane)])


class Arithmetic:
    """Makes amounts of others."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def fits(self, value: int) -> bool:
        least, most = self.program.range(value)
        return INT32[0] <= least and most <= INT32[1]

    def constant(self, number: int) -> Amount:
        return Amount(self.program.constant(number), abs(number) <= INT32[1], lambda at: cast(at.dtype, number))

    def lane(self, value: int) -> Amount:
        return Amount(value, True, lambda at: cast(at.dtype, at.lane))

    def of(self, expr: Expr, value: int, is_widened: bool = False) -> Amount:
        """If `expr` might wrap, it has `value` only once it is widened."""

        def write(at: Position) -> Expr:
            here = lane_of(expr, at.lane)
            here = tir.stmt_functor.substitute(here, at.loops) if at.loops else here
            return widen(here) if is_widened and at.dtype == "int64" else cast(at.dtype, here)

        return Amount(value, not is_widened and self.fits(value), write)

    def apply(self, op: str, a: Amount, b: Amount) -> Amount:
        value = self.program.apply(op, a.value, b.value)
        if value == a.value or value == b.value:
            return a if value == a.value else b
        is_narrow = a.is_narrow and b.is_narrow and self.fits(value)
        return Amount(value, is_narrow, lambda at: OPERATORS[op](a.write(at), b.write(at)))

    def plus(self, a: Amount, b: Amount) -> Amount:
        return self.apply("+", a, b)

    def times(self, a: Amount, number: int) -> Amount:
        return self.apply("*", a, self.constant(number))

    def first(self, amount: Amount, lanes: list[int], loops: list[Any]) -> Amount:
        """In the first of `lanes`. `loops` are the variables among them."""
        value, zeros = amount.value, {var: tir.IntImm(var.dtype, 0) for var in loops}
        for lane in lanes:
            value = self.program.in_lane(value, lane, 0)
        return Amount(value, amount.is_narrow, lambda at: amount.write(Position(zeros, 0, at.dtype)))
