"""Writes one access again, as its plan says."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from tilelang import tvm

from ._amounts import Expr, Position, Stmt, bits_of, cast, lane_of, name_of, tir
from ._buffers import Side, flat_view
from ._hiding import hidden
from ._parts import Access, rebuilt
from ._undefined import wrapping

if TYPE_CHECKING:
    from .._native import Check, Rung

MAX_UNROLLED = 32


def test(side: Side, position: int, kind: int, at: Position) -> Expr:
    """Of one of its limits. `kind` is -1 for the lower end, 0 for the upper, or a multiple in bits."""
    limit = side.limits[position]
    if kind > 0:
        at = at._replace(dtype="int64" if limit.is_wide else "int32")
        multiple = cast(at.dtype, kind // int(limit.size.write(at)))
        index = limit.index.write(at)
        return tir.EQ(tir.FloorMod(hidden(index) if side.is_hidden else index, multiple), cast(at.dtype, 0))
    at = at._replace(dtype="int32" if limit.index.is_narrow and (kind or limit.size.is_narrow) else "int64")
    index = limit.index.write(at)
    index = wrapping(index) if side.may_overflow and at.dtype == "int64" else index
    compare, a, b = (tir.LE, cast(at.dtype, 0), index) if kind else (tir.LT, index, limit.size.write(at))
    if not side.is_hidden:
        return compare(a, b)
    lasting = compare(hidden(a), hidden(b))
    # To place its barriers, TileLang has to see which part of shared memory an access stays in.
    return tir.And(compare(a, b), lasting) if side.buffer.scope.startswith("shared") else lasting


def all_hold(
    access: Access, checks: "Sequence[Check]", lane: int | Expr = 0, operand: int | None = None
) -> Expr | None:
    """`lane` is for the checks that are made for each. `None` if there are no checks."""

    def write(side: int, limit: int, kind: int, corner: int | None) -> Expr:
        if corner is None:
            return test(access.sides[side], limit, kind, Position({}, lane))
        ends = {it.var: cast(it.var.dtype, (corner >> at & 1) * (it.count - 1)) for at, it in enumerate(access.loops)}
        last = (corner >> len(access.loops) & 1) * (access.count - 1)
        return test(access.sides[side], limit, kind, Position(ends, last))

    # `and` branches. The last axis mostly differs by thread, so it is predicated, and unrolled loads stay together.
    tests = [write(*check) for check in reversed(checks) if operand in (None, check[0])]
    if any(side.wrapped for side in access.sides):
        # Both readings of an index are written alike.
        tests = [it for at, it in enumerate(tests) if not any(tvm.ir.structural_equal(it, old) for old in tests[:at])]
    return reduce(tir.And, tests) if tests else None


def sequence(statements: Sequence[Stmt]) -> Stmt:
    flat = [each for it in statements for each in (it.seq if isinstance(it, tir.SeqStmt) else [it])]
    return flat[0] if len(flat) == 1 else tir.SeqStmt(flat)


def choose(holds: Expr | None, then: Any, otherwise: Callable[[], Any]) -> Any:
    """An `if` for statements, and an `if_then_else` for values."""
    if holds is None:
        return then
    if isinstance(then, tir.Stmt):
        return tir.IfThenElse(holds, then, otherwise())
    return tir.Call(then.dtype, "tirx.if_then_else", [holds, then, otherwise()])


def fill_of(fill: Expr | None, dtype: str) -> Expr:
    lane, _, lanes = dtype.partition("x")
    scalar = tir.const(0, lane) if fill is None else tir.Cast(lane, fill) if fill.dtype != lane else fill
    return tir.Broadcast(scalar, int(lanes)) if lanes else scalar


def join(parts: list[Expr], dtype: str) -> Expr:
    """A vector of its parts. TileLang's CUDA for that does not compile unless they are few and wide, or `uint32`."""
    bits = bits_of(str(parts[0].dtype))
    fills_words = bits in (8, 16, 32) and (bits * len(parts) % 32 == 0 or bits * len(parts) == 16)
    if dtype.startswith(("bool", "uint32")) or not fills_words or bits == 32 and len(parts) <= 4:
        return tir.Shuffle(parts, [cast("int32", at) for at in range(tvm.DataType(dtype).lanes)])
    each = min(32 // bits, len(parts))
    raw = [cast(f"uint{each * bits}", tir.reinterpret(f"uint{bits}", it)) for it in parts]
    shifted = [it << cast(it.dtype, at % each * bits) for at, it in enumerate(raw)]
    words = [reduce(operator.or_, shifted[at : at + each]) for at in range(0, len(parts), each)]
    return tir.reinterpret(dtype, join(words, f"uint32x{len(words)}") if words[1:] else words[0])


class Guarded:
    """Its methods give a statement if the access is one, and else a value."""

    def __init__(self, access: Access, operands: list[Any], is_statement: bool) -> None:
        """`operands` are those of `access.parts`, written again."""
        self.access, self.operands, self.is_statement = access, operands, is_statement
        self.node, self.side = access.node, access.sides[0]

    def ladder(self, guard: "list[Check]", rungs: "list[Rung]") -> Any:
        def first(checks: "list[Check]", action: str, own: "list[Check]", size: int) -> Any:
            return choose(
                all_hold(self.access, checks), self.act(action, own, size), lambda: self.ladder([], rungs[1:])
            )

        return choose(all_hold(self.access, guard), first(*rungs[0]), lambda: self.outside(self.node))

    def outside(self, like: Any) -> Expr | None:
        return None if self.is_statement else fill_of(self.access.fill, str(like.dtype))

    def _done(self, result: Any) -> Any:
        return tir.Evaluate(result) if self.is_statement and not isinstance(result, tir.Stmt) else result

    def act(self, action: str, checks: "list[Check]", size: int) -> Any:
        kind = self.access.kind
        if action == "pieces":
            return self._pieces(size)
        if action == "lanes" and kind == "copy":
            return self._each(lambda lane: self._copy_element(checks, lane))
        if action == "lanes" and self.access.count > 1:
            return self._scalars(checks)
        if kind == "copy":
            predicates = [it for it in (*self.operands, all_hold(self.access, checks)) if it is not None]
            return self._copy(self._pointers(0), self.node.args[2], predicates)
        return choose(all_hold(self.access, checks), self._done(self._whole()), lambda: self.outside(self.node))

    def _whole(self) -> Any:
        node, buffer, indices = self.node, self.side.buffer.node, self.side.indices
        if self.access.kind == "load":
            load = tir.BufferLoad(buffer, indices, *self.operands or [None], node.span)
            return load if self.access.wrapper is None else rebuilt(self.access.wrapper, [load])
        if self.access.kind == "store":
            return tir.BufferStore(buffer, self.operands[0], indices, *self.operands[1:])
        arguments = list(self.operands)
        for at, pointer in zip(self.access.pointers, self._pointers(0)):
            arguments.insert(at, pointer)
        return rebuilt(node, arguments)

    def _pointers(self, bits: int) -> list[Expr]:
        """Those of a call, moved on by so many bits."""

        def move(pointer: Expr, side: Side) -> Expr:
            arguments, steps = list(pointer.args), bits // side.buffer.bits
            if side.is_raw:
                arguments[2] = side.indices[0] + steps
            elif steps:
                arguments[0] = tir.BufferLoad(
                    flat_view(side, side.buffer.dtype), [self._offset(side, side.buffer.dtype, steps)]
                )
            else:
                arguments[0] = tir.BufferLoad(side.buffer.node, side.indices)
            return rebuilt(pointer, arguments)

        return [move(self.node.args[at], side) for at, side in zip(self.access.pointers, self.access.sides)]

    @staticmethod
    def _offset(side: Side, dtype: str, lane: int | Expr) -> Expr:
        assert side.extent
        kind = "int32" if side.extent.is_narrow and not side.wrapped else "int64"
        return side.flats[0].write(Position(dtype=kind)) * (side.buffer.bits // bits_of(dtype)) + cast(kind, lane)

    def _copy(self, pointers: list[Expr], count: Expr, predicates: list[Expr]) -> Stmt:
        return tir.Evaluate(
            rebuilt(self.node, [*pointers, count, *([reduce(tir.And, predicates)] if predicates else [])])
        )

    def _pieces(self, bits: int) -> Stmt:
        total, count = self.access.count * bits_of(self.access.unit), self.node.args[2]
        each = tir.IntImm(count.dtype, count.value * bits // total)
        return sequence([self._copy(self._pointers(start), each, self.operands) for start in range(0, total, bits)])

    def _each(self, write: Callable[[int | Expr], Stmt]) -> Stmt:
        if self.access.count <= MAX_UNROLLED:
            return sequence([write(lane) for lane in range(self.access.count)])
        lane = tir.Var("lane", "int32")
        return tir.For(lane, 0, self.access.count, tir.ForKind.SERIAL, write(lane))

    def _element(self, side: Side, dtype: str, lane: int | Expr) -> tuple[Any, list[Expr]]:
        if self.access.count == 1 and dtype == side.buffer.dtype and not side.is_raw:
            return side.buffer.node, side.indices
        return flat_view(side, dtype), [self._offset(side, dtype, lane)]

    def _copy_element(self, checks: "list[Check]", lane: int | Expr) -> Stmt:
        (to, source), unit = self.access.sides, self.access.unit
        fill, ratio = fill_of(self.access.fill, source.buffer.dtype), source.buffer.bits // bits_of(unit)
        if unit != source.buffer.dtype:
            whole = tir.reinterpret(f"uint{source.buffer.bits}", fill) if self.access.fill is not None else None
            fill = fill_of(whole if whole is None else whole >> cast(whole.dtype, lane % ratio * bits_of(unit)), unit)
        value = choose(
            all_hold(self.access, checks, lane, 1), tir.BufferLoad(*self._element(source, unit, lane)), lambda: fill
        )
        value = choose(self.operands[0] if self.operands else None, value, lambda: fill_of(None, unit))
        buffer, indices = self._element(to, unit, lane)
        return choose(all_hold(self.access, checks, lane, 0), tir.BufferStore(buffer, value, indices), lambda: None)

    def _scalars(self, checks: "list[Check]") -> Any:
        """A vector load, store or atomic, lane by lane. Its value is evaluated once."""
        has_vector = self.operands and self.operands[0].dtype.lanes > 1
        vector = tir.Var("lanes", self.operands[0].dtype) if has_vector else None
        lanes = []
        for lane in range(self.access.count):
            scalar = self._done(self._scalar(checks, lane, vector))
            lanes.append(choose(all_hold(self.access, checks, lane, 0), scalar, lambda: self.outside(scalar)))  # noqa: B023
        if self.is_statement:
            return sequence([tir.Bind(vector, self.operands[0]), *lanes] if has_vector else lanes)
        joined = join(lanes, str(self.node.dtype))
        return tir.Let(vector, self.operands[0], joined) if has_vector else joined

    def _scalar(self, checks: "list[Check]", lane: int, vector: Expr | None) -> Any:
        side, kind = self.side, self.access.kind
        width = tvm.DataType(side.buffer.dtype).lanes
        value = (
            None if vector is None else tir.Shuffle([vector], [cast("int32", lane * width + at) for at in range(width)])
        )
        if kind != "atomic":
            indices = [lane_of(index, lane) for index in side.indices]
            if any(var.dtype.lanes > 1 for var, _ in side.bound):
                # TileLang fails to widen a lane of a vector that has a name.
                indices = [hidden(cast("int64", it)) for it in indices]
            return (
                tir.BufferLoad(side.buffer.node, indices)
                if kind == "load"
                else tir.BufferStore(side.buffer.node, value, indices)
            )
        if vector is None and len(self.access.sides) > 1:
            source = self.access.sides[1]
            load = tir.BufferLoad(*self._element(source, source.buffer.dtype, lane))
            value = choose(all_hold(self.access, checks, lane, 1), load, lambda: fill_of(None, source.buffer.dtype))
        rest = self.operands[len(self.access.sides) == 1 :]
        dtype = "handle" if self.node.dtype == "handle" else side.buffer.dtype
        arguments = [self._pointers(lane * side.buffer.bits)[0], self.operands[0] if value is None else value, *rest]
        return tir.Call(
            dtype,
            tvm.ir.Op.get(name_of(self.node).replace("x2", "").replace("x4", "")),
            arguments,
            self.node.annotations,
        )
