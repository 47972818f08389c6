"""Reads the statements of a function: its loops, branches, variables and facts."""

from typing import Any

from tilelang.ir import get_stmt_span

from ..errors import Error
from ..report import Unanalyzed
from ._accesses import AccessReader
from ._amounts import Stmt, bits_of, name_of, range_of, tir
from ._buffers import ALIGNMENTS, OVERLAPPING, is_constant, widest_vector
from ._expressions import Restart
from ._parts import Branch, Loop, Part, has_effect, nodes

# The most that a launch can have on an axis.
MOST_IDS = {"threadIdx.x": 1024, "threadIdx.y": 1024, "threadIdx.z": 64, "blockIdx.y": 65535, "blockIdx.z": 65535}
Read = tuple[list[Part], list[Branch | None]]


def read(function: Any, kind: "type[Reader] | None" = None) -> "tuple[Reader, Branch | None]":
    unfollowed: set[int] = set()
    while True:
        try:
            reader = (kind or Reader)(unfollowed)
            return reader, reader.function(function)
        except Restart:
            continue


class Reader(AccessReader):
    def function(self, function: Any) -> Branch | None:
        self.widest_vector = widest_vector((function.attrs or {}).get("target"))
        buffers = [self.buffer(node) for node in function.buffer_map.values()]
        for size in dict.fromkeys(size for buffer in buffers for size in (*buffer.shape, *buffer.strides)):
            self.declare_size(size)
        self.roots.update((buffer.key, buffer) for buffer in buffers)
        self.contents.update((buffer.key, None) for buffer in buffers)
        found = (function.attrs or {}).get(ALIGNMENTS) or [0] * len(function.params)
        for parameter, alignment in zip(function.params, found):
            node = function.buffer_map.get(parameter)
            if node is not None and 8 * (least := int(alignment) or node.data_alignment) < self.widest_vector:
                self.alignments[self.buffer(node).key] = least
        shared = (function.params[int(at)] for at in (function.attrs or {}).get(OVERLAPPING, ()))
        self.overlapping = {self.buffer(function.buffer_map[it]).key for it in shared}
        self._may_alias(function.attrs)
        return self.statement(function.body)

    def _may_alias(self, annotations: Any) -> None:
        """Parameters are `restrict` unless they are listed, so only then can a write to one change another."""
        if annotations and annotations.get("tl.non_restrict_params"):
            for key in self.contents:
                self.give_up_on(key)

    def statement(self, node: Stmt | None) -> Branch | None:
        if node is None:
            return None
        first, visit = len(self.accesses), getattr(self, f"_{type(node).__name__}", None)
        if visit is None:
            raise Error(f"tileguard does not know TIR's {type(node).__name__}")
        parts, children, *loop = visit(node)
        return Branch(node, first, len(self.accesses), parts, children, *loop) if len(self.accesses) > first else None

    def _locate_at(self, node: Stmt) -> None:
        if span := get_stmt_span(node):
            self.place = str(span.source_name.name), int(span.line)

    def _SeqStmt(self, node: Stmt) -> Read:
        return [], [self.statement(it) for it in node.seq]

    def _BufferStore(self, node: Stmt) -> Read:
        self._locate_at(node)
        return [self.store(node)], []

    def _Evaluate(self, node: Stmt) -> Read:
        self._locate_at(node)
        value = node.value
        return [self.extern(value) if name_of(value) == "tirx.call_extern" else self.term(value)[3]], []

    def _Bind(self, node: Stmt) -> Read:
        self._locate_at(node)
        return [self.bind(node.var, node.value)], []

    def _AssertStmt(self, node: Stmt) -> Read:
        # It is no fact, as a device may leave it out.
        return [self.term(node.condition)[3]], []

    def _IfThenElse(self, node: Stmt) -> Read:
        holds, part = self.value(node.condition)
        self.program.open_if(holds)
        then = self.statement(node.then_case)
        self.program.open_else()
        otherwise = self.statement(node.else_case)
        self.program.close()
        return [part], [then, otherwise]

    def _While(self, node: Stmt) -> Read:
        self.program.open_repeat()
        holds, part = self.value(node.condition)
        self.program.assume(holds)
        body = self.statement(node.body)
        self.program.close()
        return [part], [body]

    def _For(self, node: Stmt) -> Read | tuple[list[Part], list[Branch | None], Loop]:
        self._locate_at(node)
        var, extent, step = node.loop_var, node.extent, node.step
        self.hiding.add(var, node.min, extent, step)
        (start, first), (count, second) = self.value(node.min), self.extent(extent)
        stride, third = (self.program.constant(1), None) if step is None else self.value(step)
        is_vector = node.kind == tir.ForKind.VECTORIZED and isinstance(extent, tir.IntImm) and extent.value > 1
        for outer in self.loops:
            outer.locals.add(var)
        if is_vector and is_constant(node.min, 0) and step is None:
            loop = Loop(var, extent.value, self.program.open_lanes(count), set())
            self.program.bind(var, loop.lane)
            inlined, self.loops = dict(self.inlined), [*self.loops, loop]
            body = self.statement(node.body)
            self.inlined, self.loops = inlined, self.loops[:-1]
            self.program.close()
            return [first, second, third], [body], loop
        # The generated loop evaluates its end and its step again in each round.
        bounds = [it for it in (node.min, extent, step) if it is not None and not isinstance(it, tir.IntImm)]
        if not (self.variables or first or second or third) or all(self._is_steady(it, node.body) for it in bounds):
            self.program.bind(var, self.program.open_for(start, self.program.apply("+", start, count), stride))
        else:
            self.program.open_for(self.program.constant(0), self.unknown("int64"), self.program.constant(1))
            self.program.bind(var, self.unknown(str(var.dtype)))
        body = self.statement(node.body)
        self.program.close()
        return [first, second, third], [body]

    def _is_steady(self, expr: Any, body: Stmt) -> bool:
        """Whether running `body` leaves it as it is."""

        def is_kept(node: Any) -> bool:
            if not isinstance(node, tir.BufferLoad):
                return not isinstance(node, tir.Call) or not has_effect(node)
            buffer = self.buffer(node.buffer)
            if buffer.key not in self.variables:
                return self.is_parameter(buffer) and buffer.key not in self.unfollowed
            return not any(
                isinstance(it, tir.BufferStore) and it.buffer.data.same_as(buffer.data) for it in nodes(body)
            )

        return all(map(is_kept, nodes(expr)))

    def _AttrStmt(self, node: Stmt) -> Read:
        key = node.attr_key
        if key == "tl.assume":
            # It generates no code, so its loads are no accesses.
            self.conditions.append(self.program.constant(0))
            fact, _ = self.assumption(node.node)
            self.conditions.pop()
            self.program.assume(fact)
        if key not in ("thread_extent", "virtual_thread"):
            return [None], [self.statement(node.body)]
        self.launching = True
        (count, part), tag = self.value(node.value), str(node.node.thread_tag)
        self.launching = False
        most = min(self.program.range(count)[1], MOST_IDS.get(tag, 2**31 - 1))
        position = self.program.choice(tag, 0, max(most, 1) - 1)
        self.program.bind(node.node.var, position)
        self.hiding.add(node.node.var, node.value)
        self.program.open_if(self.program.apply("<", position, count))
        body = self.statement(node.body)
        self.program.close()
        return [part], [body]

    def _SBlockRealize(self, node: Stmt) -> Read:
        block = node.block
        parts = [self.bind(axis.var, value) for axis, value in zip(block.iter_vars, node.iter_values)]
        if is_constant(node.predicate, 1):
            return [None, *parts], [self.statement(block)]
        holds, part = self.value(node.predicate)
        self.program.open_if(holds)
        body = self.statement(block)
        self.program.close()
        return [part, *parts], [body]

    def _SBlock(self, node: Stmt) -> Read:
        annotations = node.annotations
        for buffer in node.alloc_buffers:
            self._allocate(buffer)
        self.unanalyzed += [Unanalyzed(f"match_buffer {it.buffer.name}") for it in node.match_buffers]
        self.fills.update((data.__chandle__(), fill) for data, fill in annotations.get("safe_value_map", {}).items())
        self._may_alias(annotations)
        if (init := node.init) is None:
            return [], [None, self.statement(node.body)]
        self.program.open_if(self.unknown("bool"))
        first = self.statement(init)
        self.program.close()
        return [], [first, self.statement(node.body)]

    def _AllocBuffer(self, node: Stmt) -> Read:
        self._allocate(node.buffer)
        return [], []

    def _DeclBuffer(self, _: Stmt) -> Read:
        return [], []

    def _allocate(self, node: Any) -> None:
        buffer = self.roots[self.buffer(node).key] = self.buffer(node)
        is_followed = not self.unfollowed & {0, buffer.key} and "x" not in buffer.dtype
        if buffer.scope == "local.var" and range_of(buffer.dtype) and is_followed:
            bits = 1 if buffer.dtype == "bool" else bits_of(buffer.dtype) + buffer.dtype.startswith("u")
            self.variables[buffer.key] = self.program.variable(bits, self.unknown(buffer.dtype))
