"""Buffers, and the bounds of an element or of a run of elements in one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from ._amounts import Amount, Arithmetic, Expr, Position, bits_of, cast, tir, widen

MEMORY_SCOPES = ("global", "shared", "shared.dyn", "local", "local.var")
VECTOR_BITS = 128
ALIGNMENTS = "tileguard.alignments"
"""An attribute of a function: for each parameter, the bytes that a launch has found it to be aligned to, or 0."""
OVERLAPPING = "tileguard.overlapping"
"""Another: the positions of the parameters that a launch has found to share memory."""


@dataclass(slots=True)
class Limit:
    role: str
    """`inside`, `layout`, or `aligned`, for which `index` counts elements of `size` bits."""
    index: Amount
    size: Amount
    subject: str
    is_wide: bool = False
    """Whether even its low bits have to be worked out in 64."""


class Buffer:
    """What is read of a buffer, once."""

    def __init__(self, node: Any) -> None:
        self.node, self.name, self.data, self.dtype = node, str(node.name), node.data, str(node.dtype)
        self.shape, self.strides, self.offset = list(node.shape), list(node.strides), node.elem_offset
        self.scope, self.bits = str(node.scope()), bits_of(self.dtype)
        self.key: int = self.data.__chandle__()
        self.subjects = [f"axis {axis} of `{self.name}`" for axis in range(len(self.shape))]
        # Constants stay valid in every scope.
        self.layout: Layout | None = None


class Layout(NamedTuple):
    """In elements."""

    sizes: list[Amount]
    strides: list[Amount]
    offset: Amount

    def values(self) -> list[int]:
        return [it.value for it in (*self.sizes, *self.strides, self.offset)]


@dataclass
class Side:
    """One buffer operand of an access."""

    buffer: Buffer
    verb: str
    indices: list[Expr]
    """With a new variable in the place of each load or opaque value. A raw pointer has one, a flat offset."""
    bound: list[tuple[Any, Any]]
    """Those variables, each with its part of the expression."""
    is_raw: bool = False
    active: int | None = None
    limits: list[Limit] = field(default_factory=list)
    wrapped: list[Amount] = field(default_factory=list)
    """The indices in 32 bits, if they might be other valid ones than in 64. A rewritten access is then made in 64."""
    written_indices: list[Expr] = field(default_factory=list)
    """As the function has them."""
    flats: list[Amount] = field(default_factory=list)
    """If it was needed, the offset from the start of the data: in 64 bits, and in 32 if that might be another."""
    extent: Amount | None = None
    is_hidden: bool = False
    """Whether its tests have to be hidden from TileLang."""
    may_overflow: bool = False
    """Whether what they test may pass 64 bits."""
    is_large: bool = False
    """Whether a rewrite may widen an index of it, and an offset in its buffer may pass 32 bits."""

    @property
    def name(self) -> str:
        return self.buffer.name

    def describe(self, position: int) -> tuple[str, str]:
        return self.limits[position].role, self.limits[position].subject


def widest_vector(target: Any) -> int:
    """In bits."""
    return 256 if target is not None and re.match(r"sm_\d{3}", str(target.attrs.get("arch", ""))) else VECTOR_BITS


def is_on_chip(buffer: Buffer) -> bool:
    return buffer.scope in ("shared", "shared.dyn", "local")


def flatten(math: Arithmetic, layout: Layout, indices: list[Amount]) -> Amount:
    return reduce(
        math.plus, (math.apply("*", index, stride) for index, stride in zip(indices, layout.strides)), layout.offset
    )


def end_of(math: Arithmetic, layout: Layout, is_row_major: bool) -> Amount:
    """The offset after the last element. With strides, that is so only if no size is 0."""
    one = math.constant(1)
    if is_row_major:
        return math.plus(layout.offset, reduce(lambda a, b: math.apply("*", a, b), layout.sizes, one))
    return math.plus(flatten(math, layout, [math.apply("-", size, one) for size in layout.sizes]), one)


def flat_view(side: Side, dtype: str) -> Any:
    """The storage of a side as a list of `dtype`, which is no wider than its element."""
    assert side.extent is not None
    buffer, ratio = side.buffer, side.buffer.bits // bits_of(dtype)
    if len(buffer.shape) == 1 and dtype == buffer.dtype and not side.is_raw and is_plain_list(buffer):
        return buffer.node
    size = side.extent.write(Position(dtype="int32" if side.extent.is_narrow else "int64")) * ratio
    return tir.decl_buffer([size], dtype, buffer.name, data=buffer.data, scope=buffer.scope)


def is_mixed(node: Any, indices: Sequence[Expr]) -> bool:
    """Whether the offset of an element has products in 32 bits, beside something of another type.

    TileLang widens an offset that might overflow only if all of it is `int32`.
    """
    layout = node.strides or node.shape[1:]
    if len(indices) == 1 and all(is_constant(it, 1) for it in layout) and is_constant(node.elem_offset, 0):
        return False
    factors = {str(it.dtype) for it in layout}
    kinds = factors.union(str(it.dtype).partition("x")[0] for it in indices)
    return factors != {"int64"} and not kinds <= {"int8", "uint8", "int16", "uint16", "int32"}


def with_wide_layout(node: Any) -> Any:
    """The same buffer, with offsets in 64 bits. Wide indices would not do: TileLang narrows each that fits in 32."""
    shape, strides = ([widen(it) for it in each] for each in (node.shape, node.strides))
    strides = strides or [cast("int64", 1)] * (len(shape) == 1)
    return tir.decl_buffer(shape, node.dtype, node.name, node.data, strides, widen(node.elem_offset), node.scope())


def is_plain_list(buffer: Buffer) -> bool:
    return all(is_constant(it, 1) for it in buffer.strides) and is_constant(buffer.offset, 0)


def is_constant(expr: Expr, number: int) -> bool:
    return isinstance(expr, tir.IntImm) and expr.value == number
