"""Reads the expressions of a function. The native part reads the arithmetic, and hands over the rest."""

from collections.abc import Iterable
from functools import reduce
from typing import TYPE_CHECKING, Any

from .._native import Program
from ..errors import Error
from ..report import Place, Unanalyzed
from ._amounts import INT32, Amount, Arithmetic, Expr, is_list, name_of, range_of, tir
from ._buffers import VECTOR_BITS, Buffer, Layout
from ._hiding import Hiding
from ._parts import Access, Loop, Part, Whole, has_effect, nodes, operands, rebuilt
from ._undefined import Partials, is_outermost, may_lack_a_result, unfollowed_partials

if TYPE_CHECKING:
    from .._native import Term

NOTHING: "Term" = (None, None, None, None)
POINTERS = ("tl.access_ptr", "tirx.tvm_access_ptr", "tirx.address_of")
JUMPS = ("tl.loop_break", "tirx.break_loop", "tirx.continue_loop")
EXITS = ("tirx.thread_return", "tirx.ret")


class Restart(Exception):
    """Something that was taken to be followed or to be constant turned out not to be."""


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
        self.partials, self.hiding = Partials(), Hiding()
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
        self.launching = False
        self.widest_vector = VECTOR_BITS
        # By data, the bytes that the address of a parameter is a multiple of, if that is too few for the widest vector.
        self.alignments: dict[int, int] = {}
        # The data of the parameters that share memory.
        self.overlapping: set[int] = set()
        self._addresses: dict[int, int] = {}
        # Whether an overflow in 32 bits is undefined here, and the index that the walk is in.
        self._is_strict, self._index_root = False, None

    def term(self, expr: Expr) -> "Term":
        return self.program.term(expr, self, self._is_strict)

    def _term_in(self, expr: Expr, is_strict: bool, index: Expr | None = None) -> "Term":
        outer = self._is_strict, self._index_root
        self._is_strict, self._index_root = is_strict and not self._is_given(), index
        term = self.term(expr)
        self._is_strict, self._index_root = outer
        return term

    def _is_given(self) -> bool:
        """Whether the walk is in something that the user declares, or that the host works out before the launch."""
        return bool(self.sizing) or self.assuming or self.launching

    def partial(self, node: Expr, hazard: str, is_defined: int, results: list[int]) -> list[int]:
        """The values of an operation that C leaves undefined unless `is_defined` holds."""
        is_guarded = hazard == "overflow" and self._index_root is not None and is_outermost(node, self._index_root)
        if is_guarded or self._is_given() or hazard.endswith("operand") and not may_lack_a_result(node, hazard):
            return results
        if (active := self.active()) is not None:
            is_defined = self.program.apply("or", self.program.negate(active), is_defined)
        label = self.partials.add(node, hazard, self.loops)
        marked = {it: self.program.defined_if(label, is_defined, it) for it in dict.fromkeys(results)}
        return [marked[it] for it in results]

    def _made_of(self, node: Expr, value: int) -> int:
        """An opaque value, which is undefined if arithmetic in it that is not followed may be."""
        for it in nodes(node):
            if isinstance(it, tir.Var | tir.BufferLoad) and it.dtype.startswith("uint64"):
                self.program.take((it if isinstance(it, tir.Var) else it.buffer.data).__chandle__(), value)
        for partial in unfollowed_partials(node):
            (value,) = self.partial(partial, "operand", self.program.constant(0), [value])
        return value

    def extent(self, expr: Expr) -> tuple[int, Part]:
        """Of a loop. Where it overflows, the code may have either value, so this is the greater."""
        wrapped, exact, wraps, part = self._term_in(expr, is_strict=False)
        if wrapped is None or exact is None:
            return self.unknown("int64"), part
        most = wrapped if wrapped == exact else self.program.apply("max", wrapped, exact)
        return self.unless_wrapped(most, wraps, str(expr.dtype)), part

    def value(self, expr: Expr) -> tuple[int, Part]:
        """One that is not followed is opaque."""
        value, _, wraps, part = self._term_in(expr, is_strict=True)
        if value is None:
            return self.unknown("int64"), part
        return self.unless_wrapped(value, wraps, str(expr.dtype)), part

    def unless_wrapped(self, value: int, wraps: tuple[int, int] | None, dtype: str) -> int:
        """TileLang may decide a condition or a bound as if its casts and unsigned operators did not wrap."""
        doubted = value if wraps is None else self.spoiled(value, wraps[0], dtype)
        self.hiding.has_wrapping_condition |= doubted != value
        return doubted

    def stored(self, key: int, expr: Expr) -> tuple[int | None, Part]:
        """The value that a variable or an element gets. `key` is the handle of the variable, or of the data."""
        value, _, wraps, part = self._term_in(expr, is_strict="int" in expr.dtype or expr.dtype == "bool")
        if value is None:
            if expr.dtype.startswith("uint64"):
                self.program.put(key, self._made_of(expr, self.unknown("int64")))
            return None, part
        self.program.put(key, value)
        return value if wraps is None else self.spoiled(value, wraps[1], str(expr.dtype)), part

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
        """A size, a stride or an offset of a buffer. To declare one is to say that it has a value of its type."""
        self.sizing += 1
        wrapped, exact, _, _ = self._term_in(expr, is_strict=False)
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

    def alignment(self, data: Expr) -> int | None:
        """In bytes, if it may be less than the widest vector's. Of a pointer that the kernel makes, nothing is known."""
        key = data.__chandle__()
        return self.alignments.get(key) if key in self.roots else 1

    def address(self, data: Expr) -> int:
        key, unit = data.__chandle__(), self.alignment(data) or 1
        if key not in self._addresses:
            name = f"the address of {data.name} / {unit}".removesuffix(" / 1")
            self._addresses[key] = self.program.input(name, 0, INT32[1] // unit)
        return self.program.apply("*", self._addresses[key], self.program.constant(unit))

    def declare_size(self, size: Expr) -> None:
        if isinstance(size, tir.Var):
            self.program.bind(size, self.program.input(size.name, 0, INT32[1] if size.dtype == "int32" else 2**48))

    def give_up_on(self, key: int) -> None:
        """Something other than a plain store may write the buffer, or any store writes one that was taken as constant."""
        keys = self.overlapping if key in self.overlapping else (key,)
        is_constant = any(self.contents.get(it) is not None for it in keys)
        is_followed = key in self.variables or is_constant or key == 0 and self.variables
        self.unfollowed.update(keys)
        if is_followed:
            raise Restart

    def split(self, expr: Expr, bound: list[tuple[Any, Part]]) -> tuple[Expr, "Term"]:
        """An index with a new variable for each value that a guard should not evaluate again."""
        written, expr = expr, tir.stmt_functor.substitute(expr, self.inlined) if self.inlined else expr
        self.indexing += 1
        with self.partials.copied(written, expr):
            term = self._term_in(expr, is_strict=False, index=expr)
            unknown = self._made_of(expr, self.unknown(str(expr.dtype))) if term[0] is None else term[0]
        self.indexing -= 1
        if term[0] is None:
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
            loop.names_a_load |= part is not None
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
        value = self._made_of(node, self.unknown(str(node.dtype), is_bounded))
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
        if is_list(node) and all(it[0] is not None for it in terms):
            return self._list(node, terms)
        if len(terms) != 2 or terms[0][0] is None or not isinstance(node.indices[0], tir.IntImm):
            return self.opaque(node, [it[3] for it in terms])
        lane = self.program.lane(node.vectors[0].dtype.lanes)
        return self._whole(self.program.in_lane(terms[0][0], lane, node.indices[0].value), node, [terms[0][3], None])

    def _list(self, node: Expr, terms: "list[Any]") -> "Term":
        """TileLang writes a slice so if a part of it may count from the end. `terms` are of the operands."""
        lane, parts = self.program.lane(node.dtype.lanes), [it[3] for it in terms]
        wrapped, exact = terms[0][:2]
        for at in range(1, node.dtype.lanes):
            is_here = self.program.apply("==", lane, self.program.constant(at))
            wrapped = self.program.select(is_here, terms[at][0], wrapped)
            exact = self.program.select(is_here, terms[at][1], exact)
        return wrapped, exact, self._any_wraps(it[2] for it in terms), (node, parts) if any(parts) else None

    def _any_wraps(self, wraps: "Iterable[tuple[int, int] | None]") -> tuple[int, int] | None:
        either = [reduce(lambda a, b: self.program.apply("or", a, b), cases) for cases in zip(*filter(None, wraps))]
        return (either[0], either[1]) if either else None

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
        if name == "tileguard.address":
            address = self.address(arguments[0])
            return address, address, None, None
        if name.startswith("tl.tileop."):
            self.not_analyzed(name)
            return NOTHING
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
        holds, exact, wraps, part = self._term_in(condition, is_strict=self._is_strict or not self.indexing)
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
            return *values, self._any_wraps((wraps, then_wraps, else_wraps)), None
        # A guard sees it as one variable, so one value has to stand for both readings.
        if self.indexing and ((then, otherwise) != (exact_then, exact_otherwise) or then_wraps or else_wraps):
            return self.unbounded(node, parts)
        return self._whole(
            self.program.select(self.unknown("bool") if readings[1:] else readings[0], then, otherwise), node, parts
        )
