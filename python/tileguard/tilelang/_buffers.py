"""Buffers, and the bounds of an element or of a run of elements in one."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from ._amounts import Amount, Arithmetic, Expr, Position, bits_of, tir

MEMORY_SCOPES = ("global", "shared", "shared.dyn", "local", "local.var")
VECTOR_BITS = 128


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

    @property
    def name(self) -> str:
        return self.buffer.name

    def describe(self, position: int) -> tuple[str, str]:
        return self.limits[position].role, self.limits[position].subject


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


def is_plain_list(buffer: Buffer) -> bool:
    return all(is_constant(it, 1) for it in buffer.strides) and is_constant(buffer.offset, 0)


def is_constant(expr: Expr, number: int) -> bool:
    return isinstance(expr, tir.IntImm) and expr.value == number
