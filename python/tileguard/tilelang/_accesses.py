"""Describes each access to the program: loads, stores, atomics and `cp.async`."""

import math
from typing import TYPE_CHECKING, Any

from tilelang import tvm

from ..errors import Error
from ._amounts import Amount, Expr, bits_of, cast, is_list, name_of, range_of, tir
from ._buffers import MEMORY_SCOPES, VECTOR_BITS, Buffer, Layout, Limit, Side, end_of, flatten, is_mixed, is_on_chip
from ._expressions import POINTERS, ExpressionReader
from ._hiding import address_of
from ._parts import Access, Part, Whole, lane_analyzer, rebuilt

if TYPE_CHECKING:
    from .._native import Term

COPIES = {"tl.ptx_cp_async": "elements", "tirx.ptx_cp_async": "bytes"}
COPY_BITS = (32, 64, 128)


class AccessReader(ExpressionReader):
    def element(self, node: Any, verb: str) -> tuple[Side, list[Amount]]:
        """Of a load or a store. Each axis is checked by itself, but a tile on the chip may be walked as one row."""
        buffer = self.buffer(node.buffer)
        side, amounts, narrow = Side(buffer, verb, [], [], active=self.active()), [], []
        for expr, size, subject in zip(node.indices, self.layout(buffer).sizes, buffer.subjects, strict=True):
            readings = self._index(expr, side)
            side.limits += [Limit("inside", it, size, subject) for it in readings]
            amounts.append(readings[0])
            narrow.append(readings[-1])
            side.wrapped = narrow if readings[1:] else side.wrapped
        side.is_large = bool(side.wrapped or side.bound) and not is_on_chip(buffer) and not self._end(buffer).is_narrow
        if not is_on_chip(buffer):
            self._expect_whole_offset(node, side)
        elif amounts[1:] and not all(map(self._is_plainly_inside, side.limits)):
            side.limits.clear()
            self._locate(side, amounts)
            for flat in side.flats:
                self._keep_within(side, flat, buffer)
        if verb != "read":
            self._written(buffer)
        root = self.root_of(buffer)
        if (alignment := self.alignments.get(buffer.key)) and buffer.bits % (16 * alignment) == 0:
            raise Error(f"`{root.name}` is used as {buffer.dtype}, and its address is only aligned to {alignment}")
        if root is not buffer and not self._is_within(buffer, root):
            self._locate(side, amounts)
            for flat in side.flats:
                self._keep_within(side, flat, root)
        return side, amounts

    def _is_plainly_inside(self, limit: Limit) -> bool:
        least, most = self.program.range(limit.index.value)
        return least >= 0 and most < self.program.range(limit.size.value)[0]

    def _expect_whole_offset(self, node: Any, side: Side) -> None:
        """That the part of its offset which TileLang leaves in 32 bits fits in them."""
        if not side.limits or not is_mixed(node.buffer, node.indices):
            return
        index, layout = side.limits[0].index, self.layout(side.buffer)
        if node.indices[0].dtype == "int64" and not self.math.fits(index.value):
            layout = Layout(layout.sizes[1:], layout.strides[1:], layout.offset)
        end = end_of(self.math, layout, not side.buffer.strides)
        fits = self.program.apply("<", end.value, self.program.constant(2**31))
        side.limits[0].index = index._replace(value=self.partial(node, "offset", fits, [index.value])[0])

    def _index(self, expr: Expr, side: Side) -> list[Amount]:
        """Adds an index. Gives its value in 64 bits, and in 32 if that might be another.

        Both are tested in 64: the compilers take it that nothing overflows, and would remove a test that it does not.
        """
        pure, (wrapped, exact, wraps, _) = self.split(expr, side.bound)
        assert wrapped is not None and exact is not None
        side.indices.append(pure)
        side.written_indices.append(expr)
        keeps_a_wrap = wraps is not None and self.program.range(wraps[0]) != (0, 0)
        narrow = exact if wraps is None else self.spoiled(wrapped, wraps[1], str(pure.dtype))
        wide = self.math.of(pure, exact, is_widened=keeps_a_wrap or not exact == wrapped == narrow)
        return [wide, wide._replace(value=narrow)] if keeps_a_wrap or narrow != exact else [wide]

    def _written(self, buffer: Buffer) -> None:
        if buffer.key in self.contents:
            self.give_up_on(buffer.key)

    def _end(self, buffer: Buffer) -> Amount:
        return end_of(self.math, self.layout(buffer), not buffer.strides)

    def _is_within(self, view: Buffer, root: Buffer) -> bool:
        """Whether their sizes alone show it."""
        if view.bits == root.bits and self.layout(view).values() == self.layout(root).values():
            return True
        ends = [self.math.times(self._end(it), it.bits).value for it in (view, root)]
        starts_at_0 = all(self.program.range(self.layout(it).offset.value) == (0, 0) for it in (view, root))
        is_forward = all(self.program.range(it.value)[0] >= 0 for it in self.layout(view).strides)
        return starts_at_0 and is_forward and self.program.range(ends[0])[1] <= self.program.range(ends[1])[0]

    def _locate(self, side: Side, indices: list[Amount]) -> None:
        if not side.flats:
            readings = [indices, side.wrapped] if side.wrapped else [indices]
            side.flats = [flatten(self.math, self.layout(side.buffer), it) for it in readings]
            side.extent = self._end(side.buffer)

    def _keep_within(self, side: Side, flat: Amount, root: Buffer, bits: int | None = None) -> None:
        """That the unit of so many bits at `flat` is in the storage of `root`."""
        bits, layout, subject = bits or side.buffer.bits, self.layout(root), f"the storage of `{root.name}`"
        common = math.gcd(bits, root.bits)
        start, end = (self.math.times(it, root.bits // common) for it in (layout.offset, self._end(root)))
        first = self.math.apply("-", self.math.times(flat, bits // common), start)
        room = self.math.apply("-", self.math.apply("-", end, start), self.math.constant(bits // common - 1))
        if root.strides:
            zero = self.math.constant(0)
            side.limits += [
                Limit("inside", zero, it, subject) for it in layout.sizes if self.program.range(it.value)[0] < 1
            ]
        side.limits.append(Limit("inside", first, room, subject))

    def pointer(self, call: Expr, verb: str) -> Side:
        """The element that a call is at, for which `is_pointer` holds."""
        name, arguments = name_of(call), list(call.args)
        if name != "tirx.tvm_access_ptr":
            side, amounts = self.element(arguments[0], verb)
            self._locate(side, amounts)
        else:
            root = self.roots[arguments[1].__chandle__()]
            typed = tir.decl_buffer([1], arguments[0].dtype, root.name, data=root.data, scope=root.scope)
            side = Side(Buffer(typed), verb, [], [], is_raw=True, active=self.active())
            side.flats = self._index(arguments[2], side)
            side.wrapped = side.flats[1:]
            bits = self.math.times(self._end(root), root.bits)
            side.extent = (
                self._end(root)
                if root.bits == side.buffer.bits
                else self.math.apply("//", bits, self.math.constant(side.buffer.bits))
            )
            for flat in side.flats:
                self._keep_within(side, flat, root)
            if verb != "read":
                self._written(root)
        if side.buffer.key in self.variables and verb != "read":
            self.give_up_on(side.buffer.key)
        return side

    def is_pointer(self, expr: Expr) -> bool:
        name = name_of(expr)
        if name == "tirx.tvm_access_ptr":
            return expr.args[1].__chandle__() in self.roots
        return (
            name in POINTERS
            and isinstance(expr.args[0], tir.BufferLoad)
            and expr.args[0].dtype == expr.args[0].buffer.dtype
        )

    def _run(self, side: Side, count: int, bits: int) -> list[Amount]:
        """Makes a pointer a run of units, which goes on across rows. Gives `side.flats` for each unit."""
        flats = [self.math.times(flat, side.buffer.bits // bits) for flat in side.flats]
        if count > 1:
            flats = [self.math.plus(flat, self.math.lane(self.program.lane(count))) for flat in flats]
            root = self.root_of(side.buffer)
            for buffer in {id(it): it for it in (root if side.is_raw else side.buffer, root)}.values():
                for flat in flats:
                    self._keep_within(side, flat, buffer, bits)
        return flats

    def _lanes(self, count: int) -> list[int]:
        return [loop.lane for loop in self.loops] + ([self.program.lane(count)] if count > 1 else [])

    def _at_once(self, side: Side, flats: list[Amount], count: int, bits: int, may_scatter: bool) -> None:
        """That the hardware can move all lanes as one: they follow each other, from an aligned address."""
        firsts = [self.math.first(it, self._lanes(count), [loop.var for loop in self.loops]) for it in flats]
        flat, first, follows = flats[0], firsts[0], self.program.constant(1)
        lanes = math.prod(loop.count for loop in self.loops) * count
        if may_scatter:
            # Lanes that do not follow each other are moved one by one, and need no alignment.
            last = flat.value
            for lane, size in zip(self._lanes(count), [*(loop.count for loop in self.loops), count]):
                last = self.program.in_lane(last, lane, size - 1)
            follows = self.program.apply("==", last, self.math.plus(first, self.math.constant(lanes - 1)).value)
            firsts = [
                it._replace(value=self.program.select(follows, it.value, self.program.constant(0))) for it in firsts
            ]
        elif self.loops:
            wanted, stride = (
                first if count == 1 else self.math.plus(first, self.math.lane(self.program.lane(count))),
                count,
            )
            for loop in reversed(self.loops):
                wanted = self.math.plus(wanted, self.math.times(self.math.of(loop.var, loop.lane), stride))
                stride *= loop.count
            side.limits.append(Limit("layout", self.math.apply("-", flat, wanted), self.math.constant(1), "contiguous"))
        if (total := self._moved_at_once(count, bits)) > bits:
            unit, subject = self.math.constant(bits), f"aligned to {total // 8} bytes"
            side.limits += [Limit("aligned", it, unit, subject, is_wide=len(flats) > 1) for it in firsts]
            buffer = side.buffer
            if buffer.scope == "global" and total > 8 * (self.alignment(buffer.data) or total):
                base = self.program.select(follows, self.address(buffer.data), self.program.constant(0))
                address = Amount(base, True, lambda at: cast(at.dtype, address_of(buffer.data)))
                side.limits.append(Limit("aligned", address, self.math.constant(8), subject))

    def _moved_at_once(self, count: int, bits: int) -> int:
        """In bits. TileLang makes a loop wider than `VECTOR_BITS` only where it is aligned, but not so a ramp."""
        lanes = math.prod(loop.count for loop in self.loops) * count
        return math.gcd(lanes * bits, VECTOR_BITS if self.loops else self.widest_vector)

    def add(self, access: Access, form: str, zero_fills: bool = False, least: int = 0) -> Access:
        total = self._moved_at_once(access.count, bits_of(access.unit))

        def bound(limit: Limit) -> tuple[str, int, int]:
            if limit.role != "aligned":
                return limit.role, limit.index.value, limit.size.value
            return (
                limit.role,
                self.program.apply("*", limit.index.value, limit.size.value),
                self.program.constant(total),
            )

        operands = [(side.active, [bound(limit) for limit in side.limits]) for side in access.sides]
        form = form if not self.sizing and all(side.buffer.scope in MEMORY_SCOPES for side in access.sides) else "fixed"
        access.at = self.program.operation(form, self._lanes(access.count), operands, zero_fills, least)
        access.place = self.place
        self.accesses.append(access)
        return access

    def _plain(self, node: Any, verb: str, lanes: int, parts: list[Part]) -> tuple[Access, list[Amount]]:
        buffer, predicate = self.buffer(node.buffer), node.predicate
        side, amounts = self.element(node, verb)
        if predicate is not None:
            holds, part = self.value(predicate)
            side.active, parts = self.active(holds), [*parts, part]
        count = lanes * bits_of(buffer.dtype.partition("x")[0]) // buffer.bits
        is_vector = any(self.program.varies(it.value) for it in amounts) and not any(map(is_list, node.indices))
        if is_vector and not buffer.scope.startswith("local"):
            self._locate(side, amounts)
            self._at_once(side, side.flats, count, buffer.bits, may_scatter=True)
        kind, fill = "load" if verb == "read" else "store", self.fills.get(buffer.key)
        access = Access(kind, node, [side], self.loops[:], count, buffer.dtype, fill, parts)
        return self.add(access, "plain" if predicate is None else "fixed"), amounts

    def load(self, node: Expr) -> "Term":
        dtype, buffer = node.dtype, self.buffer(node.buffer)
        if buffer.key in self.variables:
            self._expect_only_element(node)
            value = self.program.read(self.variables[buffer.key])
            # TileLang keeps an assumption after the variable changes, and would remove a guard that names it.
            if self.assuming:
                self.assumed.add(buffer.key)
            return value, value, None, Whole(node, [None]) if self.indexing and buffer.key in self.assumed else None
        steady = self._steady(node) if self.indexing and self.loops else node
        with self.partials.copied(node, steady):
            access, indices = self._plain(steady, "read", dtype.lanes, [])
        if (values := range_of(str(dtype))) is None:
            return None, None, None, access
        lanes = [it.value for it in indices] + ([self.program.lane(dtype.lanes)] if dtype.lanes > 1 else [])
        if self.is_parameter(buffer) and buffer.key not in self.unfollowed:
            memory = self.contents[buffer.key] = self.contents[buffer.key] or self.program.input(buffer.name, 0, 1)
            value = self.program.unchanging(memory, lanes, *values)
        else:
            value = self.program.opaque(*values, lanes)
            self.program.take(buffer.key, value)
        return value, value, None, access

    def _steady(self, load: Expr) -> Expr:
        """TileLang writes a row as `(i * 8 + lane) // 8`, which hides that all lanes load the same index."""
        analyzer = lane_analyzer(self.loops)
        indices = [analyzer.simplify(tir.stmt_functor.substitute(it, self.inlined)) for it in load.indices]
        is_steady = not any(
            var.same_as(loop.var) for loop in self.loops for it in indices for var in tir.analysis.undefined_vars(it)
        )
        return rebuilt(load, indices) if is_steady else load

    def _expect_only_element(self, node: Any) -> None:
        """Any other access to a variable ends the following of it."""
        if self.roots[key := node.buffer.data.__chandle__()].dtype != node.buffer.dtype or not tvm.ir.structural_equal(
            list(node.indices), [tir.IntImm("int32", 0)]
        ):
            self.give_up_on(key)

    def store(self, node: Any) -> Part:
        effects, key = self.effects, self.buffer(node.buffer).key
        value, part = self.stored(key, node.value)
        has_effect = self.effects > effects
        if key in self.variables:
            self._expect_only_element(node)
            if self.loops or value is None:
                self.give_up_on(key)
            assert value is not None
            self.program.assign(self.variables[key], value)
        access, _ = self._plain(node, "write", node.value.dtype.lanes, [part])
        access.has_effect = has_effect
        return access

    def call(self, node: Expr, name: str) -> "Term":
        arguments = list(node.args)
        if name in COPIES and self.is_pointer(arguments[0]) and self.is_pointer(arguments[1]):
            if isinstance(arguments[2], tir.IntImm) and arguments[2].value > 0:
                return None, None, None, self._copy(node, name, arguments)
        elif name.startswith("tl.atomic_") and name.endswith("_elem_op") and self.is_pointer(arguments[0]):
            value = self.unknown(str(node.dtype)) if range_of(str(node.dtype)) else None
            effects, access = self.effects, self._atomic(node, name, arguments)
            access.has_effect, self.effects = self.effects > effects, self.effects + 1
            return value, value, None, access
        elif name == "tl.__ldg" and isinstance(arguments[0], tir.BufferLoad):
            term = self.load(arguments[0])
            if isinstance(term[3], Access):
                term[3].wrapper = node
                return term
        return super().call(node, name)

    def extern(self, node: Expr) -> Part:
        """A statement that calls a function. How much it touches is not known, but it is skipped unless each pointer into
        global memory is at an element, as with TileLang's own pass."""
        arguments = list(node.args)
        typed = [at for at, it in enumerate(arguments) if self.is_pointer(it) and name_of(it) != "tirx.tvm_access_ptr"]
        if not (pointers := [at for at in typed if arguments[at].args[0].buffer.scope() == "global"]):
            return self.term(node)[3]  # type: ignore[no-any-return]
        self.not_analyzed("tirx.call_extern")
        sides = [self.pointer(arguments[at], "write") for at in pointers]
        parts = self.arguments("tirx.call_extern", [it for at, it in enumerate(arguments) if at not in pointers])
        access = Access("extern", node, sides, self.loops[:], 1, sides[0].buffer.dtype, None, parts, pointers=pointers)
        return self.add(access, "plain")

    def _atomic(self, node: Expr, name: str, arguments: list[Expr]) -> Access:
        count = {"tl.atomic_addx2": 2, "tl.atomic_addx4": 4}.get(name[:15], 1)
        sides = [self.pointer(arguments[0], "atomic")]
        if count > 1 and self.is_pointer(arguments[1]):
            sides.append(self.pointer(arguments[1], "read"))
        parts = self.arguments(name, arguments[len(sides) :])
        flats = [self._run(side, count, side.buffer.bits) for side in sides]
        target = sides[0].buffer
        if count > 1 or self.loops and name == "tl.atomic_add_elem_op":
            for side, own in zip(sides, flats):
                self._at_once(side, own, count, side.buffer.bits, may_scatter=False)
        return self.add(
            Access("atomic", node, sides, self.loops[:], count, target.dtype, self.fills.get(target.key), parts),
            "plain",
        )

    def _copy(self, node: Expr, name: str, arguments: list[Expr]) -> Access:
        to, source = self.pointer(arguments[0], "write"), self.pointer(arguments[1], "read")
        parts: list[Part] = []
        if len(arguments) > 3:
            reads, part = self.value(arguments[3])
            source.active, parts = self.active(reads), [part]
        total = arguments[2].value * (8 if COPIES[name] == "bytes" else source.buffer.bits)
        bits = math.gcd(total, to.buffer.bits, source.buffer.bits)
        unit = (
            source.buffer.dtype if to.buffer.dtype == source.buffer.dtype and bits == to.buffer.bits else f"uint{bits}"
        )
        for side in (to, source):
            self._at_once(side, self._run(side, total // bits, bits), total // bits, bits, may_scatter=False)
        if total * math.prod(loop.count for loop in self.loops) not in COPY_BITS:
            to.limits.append(Limit("layout", self.math.constant(1), self.math.constant(1), "of 4, 8 or 16 bytes"))
        fill = self.fills.get(source.buffer.key)
        is_zero = fill is None or isinstance(fill, tir.IntImm | tir.FloatImm) and str(fill.value) in ("0", "0.0")
        # A piece is whole calls of a loop, or whole elements of one call.
        least = max(COPY_BITS[0], total if self.loops else max(to.buffer.bits, source.buffer.bits))
        return self.add(
            Access("copy", node, [to, source], self.loops[:], total // bits, unit, fill, parts), "async", is_zero, least
        )
