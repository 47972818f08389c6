"""Runs TIR under the safe or the raw reading. It shares nothing with the adapter, which is tested against it."""

import operator
from itertools import groupby

import numpy
from tilelang import tvm

tir = tvm.tirx
OPERATORS = {
    tir.Add: operator.add,
    tir.Sub: operator.sub,
    tir.Mul: operator.mul,
    tir.FloorDiv: operator.floordiv,
    tir.FloorMod: operator.mod,
    tir.Min: numpy.minimum,
    tir.Max: numpy.maximum,
    tir.EQ: operator.eq,
    tir.NE: operator.ne,
    tir.LT: operator.lt,
    tir.LE: operator.le,
    tir.GT: operator.gt,
    tir.GE: operator.ge,
    tir.And: operator.and_,
    tir.Or: operator.or_,
}
FUNCTIONS = {
    "tirx.bitwise_xor": operator.xor,
    "tirx.bitwise_and": operator.and_,
    "tirx.bitwise_or": operator.or_,
    "tirx.shift_left": operator.lshift,
    "tirx.shift_right": operator.rshift,
}


class Illegal(Exception):
    pass


def lane_type(dtype):
    return numpy.dtype(str(dtype).partition("x")[0])


def is_barrier(node):
    return isinstance(node, tir.Evaluate) and isinstance(node.value, tir.Call) and "storage_sync" in node.value.op.name


class Machine:
    """`memory` has the bytes of each buffer by the name of its data, and `values` each scalar by its name."""

    def __init__(self, memory, values, is_raw):
        self.memory, self.values, self.is_raw, self.vars, self.fills = memory, values, is_raw, {}, {}
        # The addresses that each access of the open vectorized loop has had.
        self.vector = None

    def run(self, function):
        self.statement(function.body, None)
        return self.memory

    def require(self, holds, why):
        if self.is_raw and not holds:
            raise Illegal(why)
        return holds

    def storage(self, data, dtype):
        whole = self.memory[data.name]
        return whole[: len(whole) // dtype.itemsize * dtype.itemsize].view(dtype)

    def offset(self, buffer, indices):
        sizes = [int(self.expr(it)) for it in buffer.shape]
        strides = [int(self.expr(it)) for it in buffer.strides] or [
            int(numpy.prod(sizes[at + 1 :])) for at in range(len(sizes))
        ]
        is_inside = all(0 <= index < size for index, size in zip(indices, sizes))
        offset = sum(int(index) * stride for index, stride in zip(indices, strides))
        if buffer.scope() != "global":
            is_inside = 0 <= offset <= sum((size - 1) * stride for size, stride in zip(sizes, strides))
        return offset if is_inside else None

    def elements(self, node):
        """The storage of a load or a store, and the offset of each lane, which is `None` outside."""
        storage = self.storage(node.buffer.data, lane_type(node.buffer.dtype))
        lanes = zip(*numpy.broadcast_arrays(*(numpy.atleast_1d(self.expr(it)) for it in node.indices)))
        offsets = [self.offset(node.buffer, it) for it in lanes]
        offsets = [it if self.require(it is not None and it < len(storage), node) else None for it in offsets]
        if self.is_raw and not node.buffer.scope().startswith("local"):
            self.moves(node, [it * storage.itemsize for it in offsets], storage.itemsize, False)
        return storage, offsets

    def moves(self, key, addresses, size, is_copy):
        if self.vector is not None:
            self.vector.setdefault(key, ([], size, is_copy))[0].extend(addresses)
            return
        total, follows = (
            size * len(addresses),
            addresses == list(range(addresses[0], addresses[0] + size * len(addresses), size)),
        )
        self.require(not is_copy or follows and total in (4, 8, 16), f"{key} is no copy")
        self.require(not follows or addresses[0] % numpy.gcd(total, 16) == 0, f"{key} is misaligned")

    def pointer(self, call):
        """The data, the type, and the offset in bytes or `None`."""
        if call.op.name == "tirx.tvm_access_ptr":
            data, dtype, offset = call.args[1], lane_type(call.args[0].dtype), int(self.expr(call.args[2]))
            offset = offset if 0 <= offset < len(self.storage(data, dtype)) else None
        else:
            buffer, indices = call.args[0].buffer, [self.expr(it) for it in call.args[0].indices]
            data, dtype, offset = buffer.data, lane_type(buffer.dtype), self.offset(buffer, indices)
        return data, dtype, None if offset is None else offset * dtype.itemsize

    def run_of(self, key, pointer, total, is_copy):
        data, dtype, start = pointer
        end = len(self.storage(data, dtype)) * dtype.itemsize
        addresses = [None if start is None or start + at >= end else start + at for at in range(total)]
        if self.require(None not in addresses, key) and self.is_raw:
            self.moves(key, addresses, 1, is_copy)
        return addresses

    def fill(self, data, dtype):
        """An alias of the same width has the same bits."""
        fill = self.fills.get(data.name)
        own = numpy.zeros(1, dtype) if fill is None else numpy.array([fill.value], lane_type(fill.dtype))
        return own.view(dtype) if own.itemsize == dtype.itemsize else own.astype(dtype)

    def copy(self, call):
        to, source = self.pointer(call.args[0]), self.pointer(call.args[1])
        total = call.args[2].value * (source[1].itemsize if call.op.name.startswith("tl.") else 1)
        values, fill = [0] * total, self.fill(*source[:2]).view("uint8")
        if len(call.args) == 3 or self.expr(call.args[3]):
            addresses = enumerate(self.run_of(call.args[1], source, total, True))
            values = [fill[at % len(fill)] if it is None else self.memory[source[0].name][it] for at, it in addresses]
        for address, value in zip(self.run_of(call.args[0], to, total, True), values):
            if address is not None:
                self.memory[to[0].name][address] = value

    def atomic(self, call):
        count, (data, dtype, _) = 4 if "x4" in call.op.name else 1, (to := self.pointer(call.args[0]))
        values = [self.expr(call.args[1])] if count == 1 else []
        if count > 1:
            source, _, start = self.pointer(call.args[1])
            values = self.storage(source, dtype)[start // dtype.itemsize :]
        for address, value in zip(self.run_of(call, to, count * dtype.itemsize, False)[:: dtype.itemsize], values):
            if address is not None:
                self.storage(data, dtype)[address // dtype.itemsize] += value

    def expr(self, node):
        match type(node):
            case tir.IntImm | tir.FloatImm:
                return lane_type(node.dtype).type(node.value)
            case tir.Var:
                return self.vars[node] if node in self.vars else numpy.int32(self.values[node.name])
            case tir.Cast:
                return self.expr(node.value).astype(lane_type(node.dtype))
            case tir.Not:
                return ~self.expr(node.a)
            case tir.Select:
                return numpy.where(*map(self.expr, (node.condition, node.true_value, node.false_value)))[()]
            case tir.Ramp:
                return self.expr(node.base) + self.expr(node.stride) * numpy.arange(node.lanes.value, dtype="int32")
            case tir.Broadcast:
                return numpy.full(node.lanes.value, self.expr(node.value))
            case tir.Shuffle:
                return numpy.hstack([self.expr(it) for it in node.vectors])[
                    [it.value for it in node.indices]
                ].squeeze()[()]
            case tir.Let:
                self.vars[node.var] = self.expr(node.value)
                return self.expr(node.body)
            case tir.BufferLoad:
                storage, offsets = self.elements(node)
                fill = self.fill(node.buffer.data, storage.dtype)[0]
                return numpy.array([fill if it is None else storage[it] for it in offsets]).squeeze()[()]
            case tir.Call:
                return self.call(node, node.op.name)
        return OPERATORS[type(node)](self.expr(node.a), self.expr(node.b))

    def call(self, node, name):
        if name == "tirx.if_then_else":
            return self.expr(node.args[1 if self.expr(node.args[0]) else 2])
        if name in ("tileguard.hidden", "tileguard.signed", "tileguard.unsigned"):
            return self.expr(node.args[0])
        if name == "tirx.reinterpret":
            return self.expr(node.args[0]).view(lane_type(node.dtype))
        if name in FUNCTIONS:
            return FUNCTIONS[name](*map(self.expr, node.args))
        if name.endswith("ptx_cp_async"):
            return self.copy(node)
        if name.startswith("tl.atomic_add"):
            return self.atomic(node)
        assert name in ("tirx.ptx_commit_group", "tirx.ptx_wait_group", "tirx.tvm_storage_sync"), name

    def each(self, var, count, body, threads):
        for at in range(int(self.expr(count))):
            self.vars[var] = numpy.int32(at)
            self.statement(body, threads)

    def statement(self, node, threads):
        """The threads of a block take turns between the barriers of the outermost sequence."""
        if threads and not isinstance(node, tir.SeqStmt | tir.AttrStmt | tir.SBlock | tir.SBlockRealize):
            return self.each(*threads, node, None)
        match type(node):
            case tir.SeqStmt if threads:
                for _, run in groupby(node.seq, is_barrier):
                    self.each(*threads, tir.SeqStmt([*run, tir.Evaluate(0), tir.Evaluate(0)]), None)
            case tir.SeqStmt:
                for statement in node.seq:
                    self.statement(statement, threads)
            case tir.SBlockRealize:
                self.statement(node.block, threads)
            case tir.SBlock:
                for buffer in node.alloc_buffers:
                    size = numpy.prod([it.value for it in buffer.shape]) * lane_type(buffer.dtype).itemsize
                    self.memory.setdefault(buffer.data.name, numpy.zeros(size, "uint8"))
                self.fills.update((data.name, it) for data, it in node.annotations.get("safe_value_map", {}).items())
                self.statement(node.body, threads)
            case tir.AttrStmt if node.attr_key != "thread_extent":
                self.statement(node.body, threads)
            case tir.AttrStmt if node.node.thread_tag == "threadIdx.x" and "turns" in self.values:
                self.statement(node.body, (node.node.var, node.value))
            case tir.AttrStmt:
                self.each(node.node.var, node.value, node.body, threads)
            case tir.For if node.kind == tir.ForKind.VECTORIZED:
                self.vector = {}
                self.each(node.loop_var, node.extent, node.body, None)
                moved, self.vector = self.vector, None
                for key, (addresses, size, is_copy) in moved.items():
                    self.moves(key, addresses, size, is_copy)
            case tir.For:
                self.each(node.loop_var, node.extent, node.body, None)
            case tir.While:
                while self.expr(node.condition):
                    self.statement(node.body, None)
            case tir.IfThenElse:
                self.statement(node.then_case if self.expr(node.condition) else node.else_case, None)
            case tir.Bind:
                self.vars[node.var] = self.expr(node.value)
            case tir.Evaluate:
                self.expr(node.value)
            case tir.BufferStore:
                values = numpy.atleast_1d(self.expr(node.value))
                storage, offsets = self.elements(node)
                for offset, value in zip(offsets, values):
                    if offset is not None:
                        storage[offset] = value
            case _:
                assert node is None, node
