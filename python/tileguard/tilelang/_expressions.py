"""Reads the expressions of a function. The native part reads the arithmetic, and hands over the rest."""

from functools import reduce
from typing import TYPE_CHECKING, Any

from tilelang import tvm

from .._native import Program
from ..errors import Error
from ..report import Place, Unanalyzed
from ._amounts import INT32, Amount, Arithmetic, Expr, name_of, range_of, tir
from ._buffers import VECTOR_BITS, Buffer, Layout
from ._definitions import Definitions
from ._hiding import Hiding
from ._parts import Access, Loop, Part, Whole, operands, rebuilt

if TYPE_CHECKING:
    from .._native import Term

NOTHING: "Term" = (None, None, None, None)
POINTERS = ("tl.access_ptr", "tirx.tvm_access_ptr", "tirx.address_of")
JUMPS = ("tl.loop_break", "tirx.break_loop", "tirx.continue_loop")
READS_STATE = 2
EXITS = ("tirx.thread_return", "tirx.ret")


class Restart(Exception):
    """Something that was taken to be followed or to be constant turned out not to be."""


def has_effect(call: Expr) -> bool:
    """One that does more than read, such as a shuffle."""
    kind = call.op.get_attr("TCallEffectKind") if isinstance(call.op, tvm.ir.Op) else None
    return kind is None or int(kind) > READS_STATE


class ExpressionReader:
    def __init__(self, unfollowed: set[int]) -> None:
        """`unfollowed` has the data of the buffers whose integers are opaque at each load. 0 stands for all variables."""
        self.program, self.unfollowed = Program(), unfollowed
        self.math = Arithmetic(self.program)
        self.accesses: list[Access] = []
        self.unanalyzed: list[Unanalyzed] = []
        self.place: Place = None
        self.loops: list[Loop] = []
        # What holds in the arms of the `if_then_else` that the walk is in.
        self.conditions: list[int] = []
        # The pure variables that vectorized loops have bound.
        self.inlined: dict[Any, Expr] = {}
        self.definitions, self.hiding = Definitions(), Hiding()
        self.buffers: dict[int, Buffer] = {}
        # All by data: the buffer that owns it, its safe value, its variable, and the stand-in for its contents.
        self.roots: dict[int, Buffer] = {}
        self.fills: dict[int, Expr] = {}
        self.variables: dict[int, int] = {}
        self.contents: dict[int, int | None] = {}
        self._consumer = "a pointer"
        # How many indices and how many sizes the walk is in, and how many calls with an effect it has met.
        self.indexing = self.sizing = self.effects = 0
        # Whether it is in an assumption, and the data of the variables that those have named.
        self.assuming, self.assumed = False, set[int]()
        self.widest_vector = VECTOR_BITS

    def term(self, expr: Expr) -> "Term":
        return self.program.term(expr, self)

    def value(self, expr: Expr) -> tuple[int, Part]:
        """One that is not followed is opaque."""
        value, _, wraps, part = self.term(expr)
        if value is None:
            return self.unknown("int64"), part
        return self.unless_wrapped(value, wraps, str(expr.dtype)), part

    def unless_wrapped(self, value: int, wraps: tuple[int, int] | None, dtype: str) -> int:
        """TileLang may decide a condition or a bound as if its casts and unsigned operators did not wrap."""
        doubted = value if wraps is None else self.spoiled(value, wraps[0], dtype)
        self.hiding.has_wrapping_condition |= doubted != value
        return doubted

    def stored(self, key: int, expr: Expr) -> tuple[int | None, Part]:
        """The value that a variable gets. `key` is its handle, or that of its data."""
        wrapped, exact, wraps, part = self.term(expr)
        if wrapped is None:
            return None, part
        self.definitions.add(key, expr, may_wrap=wraps is not None or wrapped != exact)
        return wrapped if wraps is None else self.spoiled(wrapped, wraps[1], str(expr.dtype)), part

    def spoiled(self, value: int, where: int, dtype: str) -> int:
        if self.program.range(where) == (0, 0):
            return value
        return self.program.select(where, self.program.opaque(*range_of(dtype) or INT32, []), value)

    def unknown(self, dtype: str, is_bounded: bool = True) -> int:
        lanes = [loop.lane for loop in self.loops]
        lanes += [self.program.lane(int(dtype.partition("x")[2]))] if "x" in dtype else []
        return self.program.opaque(*is_bounded and range_of(dtype) or (-(2**63), 2**63 - 1), lanes)

    def active(self, *more: int) -> int | None:
        conditions = [*self.conditions, *more]
        return reduce(lambda a, b: self.program.apply("and", a, b), conditions) if conditions else None

    def buffer(self, node: Any) -> Buffer:
        key = node.__chandle__()
        if key not in self.buffers:
            self.buffers[key] = Buffer(node)
        return self.buffers[key]

    def root_of(self, buffer: Buffer) -> Buffer:
        return self.roots.get(buffer.key, buffer)

    def size(self, expr: Expr) -> Amount:
        """A size, a stride or an offset of a buffer, which is trusted not to overflow."""
        self.sizing += 1
        wrapped, exact, _, _ = self.term(expr)
        self.sizing -= 1
        if wrapped is None or exact is None:
            raise Error(f"tileguard cannot follow `{expr}` as the size of a buffer: bind it to a variable")
        if exact != wrapped:
            self.program.assume(self.program.apply("==", wrapped, exact))
        return self.math.of(expr, wrapped)

    def layout(self, buffer: Buffer) -> Layout:
        if buffer.layout:
            return buffer.layout
        sizes, strides = ([self.size(it) for it in each] for each in (buffer.shape, buffer.strides))
        if len(strides) != len(sizes):
            strides = [self.math.constant(1)]
            for size in sizes[:0:-1]:
                strides.insert(0, self.math.apply("*", strides[0], size))
        layout = Layout(sizes, strides, self.size(buffer.offset))
        # A variable of the function is in every scope too.
        is_input = self.is_parameter(buffer) and (buffer.strides or len(sizes) < 3)
        lasting = tir.IntImm | tir.Var if is_input else tir.IntImm
        if all(isinstance(it, lasting) for it in (*buffer.shape, *buffer.strides, buffer.offset)):
            buffer.layout = layout
        return layout

    def is_parameter(self, buffer: Buffer) -> bool:
        return self.roots.get(buffer.key) is buffer and buffer.key in self.contents

    def declare_size(self, size: Expr) -> None:
        if isinstance(size, tir.Var):
            self.program.bind(size, self.program.input(size.name, 0, INT32[1] if size.dtype == "int32" else 2**48))

    def give_up_on(self, key: int) -> None:
        """Something other than a plain store may write the buffer, or any store writes one that was taken as constant."""
        is_followed = key in self.variables or self.contents.get(key) is not None or key == 0 and self.variables
        self.unfollowed.add(key)
        if is_followed:
            raise Restart

    def split(self, expr: Expr, bound: list[tuple[Any, Part]]) -> tuple[Expr, "Term"]:
        """An index with a new variable for each value that a guard should not evaluate again."""
        expr = tir.stmt_functor.substitute(expr, self.inlined) if self.inlined else expr
        self.indexing += 1
        term = self.term(expr)
        self.indexing -= 1
        if term[0] is None:
            unknown = self.unknown(str(expr.dtype))
            expr, term = tir.Cast("int64", expr), (unknown, unknown, None, Whole(tir.Cast("int64", expr), [term[3]]))
        return self._named(expr, term[3], bound), term

    def _named(self, expr: Expr, part: Part, bound: list[tuple[Any, Part]]) -> Expr:
        if part is None:
            return expr
        if isinstance(part, Access | Whole):
            bound.append((tir.Var("index", expr.dtype), part))
            return bound[-1][0]
        return rebuilt(expr, [self._named(operand, own, bound) for operand, own in zip(operands(expr), part[1])])

    def bind(self, var: Any, expr: Expr) -> Part:
        value, part = self.stored(var.__chandle__(), expr)
        self.hiding.add(var, expr)
        if value is not None and self.loops and not part:
            self.inlined[var] = tir.stmt_functor.substitute(expr, self.inlined)
        elif value is not None and self.program.varies(value):
            value = self._hiding_lanes(value)
        for loop in self.loops:
            loop.locals.add(var)
        self.program.bind(var, value)
        return part

    def _hiding_lanes(self, value: int) -> int:
        """The same value, as one that cannot be worked out for another lane."""
        if not self.program.varies(value):
            return value
        return self.program.apply("+", value, self.program.unchanging(value, [value], 0, 0))

    def opaque(self, node: Expr, parts: list[Part]) -> "Term":
        """For an integer that is made of something else."""
        if range_of(dtype := str(node.dtype)) is None:
            return None, None, None, (node, parts) if any(parts) else None
        value = self.unknown(dtype)
        return value, value, None, Whole(node, parts)

    def unbounded(self, node: Expr, parts: list[Part]) -> "Term":
        """For arithmetic that is not followed. Worked out in a wider type, it may leave the range of its own."""
        lane = str(node.dtype).partition("x")[0]
        is_bounded = lane == "bool" or isinstance(node, tir.Cast) and lane in ("int8", "uint8", "int16", "uint16")
        value = self.unknown(str(node.dtype), is_bounded)
        return value, value, None, Whole(node, parts)

    def other(self, node: Expr) -> "Term":
        """For each node that is no arithmetic."""
        if isinstance(node, tir.BufferLoad):
            return self.load(node)
        if isinstance(node, tir.Call):
            return self.call(node, name_of(node))
        if isinstance(node, tir.Let):
            first = self.bind(node.var, node.value)
            value, exact, wraps, part = self.term(node.body)
            if self.indexing and (value != exact or wraps):
                return self.unbounded(node, [first, part])
            return self._whole(value, node, [first, part])
        if not isinstance(node, tir.Shuffle):
            raise Error(f"tileguard does not know TIR's {type(node).__name__}")
        terms = [self.term(it) for it in operands(node)]
        if len(terms) != 2 or terms[0][0] is None or not isinstance(node.indices[0], tir.IntImm):
            return self.opaque(node, [it[3] for it in terms])
        lane = self.program.lane(node.vectors[0].dtype.lanes)
        return self._whole(self.program.in_lane(terms[0][0], lane, node.indices[0].value), node, [terms[0][3], None])

    def _whole(self, value: int | None, node: Expr, parts: list[Part]) -> "Term":
        value = self._hiding_lanes(value) if value is not None and any(parts) else value
        return value, value, None, Whole(node, parts) if any(parts) else None

    def load(self, node: Expr) -> "Term":
        raise NotImplementedError

    def call(self, node: Expr, name: str) -> "Term":
        arguments = list(node.args)
        if name == "tirx.if_then_else":
            return self._choice(node, *arguments)
        if name == "tirx.assume":
            fact, part = self.assumption(arguments[0])
            self.program.assume(
                self.program.select(self.active() or fact, fact, self.program.constant(1)) if self.conditions else fact
            )
            return None, None, None, (node, [part]) if part else None
        if name in JUMPS:
            self.give_up_on(0)
        if name in JUMPS + EXITS and not self.conditions:
            parts = [self.term(it)[3] for it in arguments]
            self.program.assume(self.program.constant(0))
            return None, None, None, (node, parts) if any(parts) else None
        if has_effect(node):
            self.effects += 1
            for loop in self.loops:
                loop.has_effect = True
        return self.opaque(node, self.arguments(name, arguments))

    def assumption(self, expr: Expr) -> tuple[int, Part]:
        self.assuming = True
        fact = self.value(expr)
        self.assuming = False
        return fact

    def not_analyzed(self, name: str) -> None:
        if self.unanalyzed[-1:] != [listed := Unanalyzed(name, *self.place or ())]:
            self.unanalyzed.append(listed)

    def arguments(self, name: str, arguments: list[Expr]) -> list[Part]:
        """Those of a call that is not known. It is listed if it is given a pointer."""
        outer, parts = self._consumer, []
        self._consumer = outer if name in POINTERS else name
        for argument in arguments:
            is_element = name in POINTERS and isinstance(argument, tir.BufferLoad) and argument is arguments[0]
            if is_element or isinstance(argument, tir.Var) and argument.dtype == "handle":
                self.give_up_on((argument.buffer.data if is_element else argument).__chandle__())
                self.not_analyzed(self._consumer)
            indices = [self.term(index)[3] for index in argument.indices] if is_element else []
            parts.append(((argument, indices) if any(indices) else None) if is_element else self.term(argument)[3])
        self._consumer = outer
        return parts

    def _choice(self, node: Expr, condition: Expr, *arms: Expr) -> "Term":
        holds, exact, wraps, part = self.term(condition)
        assert holds is not None and exact is not None
        readings, terms = [holds, exact] if self.indexing and exact != holds else [holds], []
        readings = [self.unless_wrapped(it, wraps, "bool") for it in readings]
        for cases, arm in zip((readings, map(self.program.negate, readings)), arms):
            self.conditions.append(reduce(lambda a, b: self.program.apply("or", a, b), cases))
            terms.append(self.term(arm))
            self.conditions.pop()
        (then, exact_then, then_wraps, first), (otherwise, exact_otherwise, else_wraps, second) = terms
        parts = [part, first, second]
        if then is None or exact_then is None or otherwise is None or exact_otherwise is None:
            return self._whole(None, node, parts)
        if not any(parts):
            values = (
                self.program.select(holds, then, otherwise),
                self.program.select(exact, exact_then, exact_otherwise),
            )
            found = zip(*filter(None, (wraps, then_wraps, else_wraps)))
            either = [reduce(lambda a, b: self.program.apply("or", a, b), cases) for cases in found]
            return *values, (either[0], either[1]) if either else None, None
        # A guard sees it as one variable, so one value has to stand for both readings.
        if self.indexing and ((then, otherwise) != (exact_then, exact_otherwise) or then_wraps or else_wraps):
            return self.unbounded(node, parts)
        return self._whole(
            self.program.select(self.unknown("bool") if readings[1:] else readings[0], then, otherwise), node, parts
        )
