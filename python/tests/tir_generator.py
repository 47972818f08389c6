"""Random TIR with every kind of access, as the pass gets it."""

import random

import numpy
from tilelang import tvm

tir = tvm.tirx


def call(name, *arguments):
    return tir.call_intrin("handle", tvm.ir.Op.get(name), *arguments)


def kernel(buffers, body, allocated=(), annotations=None, threads=None):
    body = tir.SBlockRealize(
        [], True, tir.SBlock([], [], [], "root", body, None, list(allocated), [], annotations or {})
    )
    for tag, (var, count) in (threads or {}).items():
        body = tir.AttrStmt(
            tir.IterVar(tvm.ir.Range(0, count), var, tir.IterVar.ThreadIndex, tag), "thread_extent", count, body
        )
    handles = [tir.Var(f"{it.name}_handle", "handle") for it in buffers]
    return tvm.IRModule({"main": tir.PrimFunc(handles, body, buffer_map=dict(zip(handles, buffers)))})


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows, self.columns, self.shift, thread = (tir.Var(name, "int32") for name in ("m", "n", "shift", "t"))
        shape = [self.random.choice([self.rows, 3]), self.random.choice([self.columns, 16, 10, 7])]
        self.strides = self.random.choice([None, None, [24, 1], [41, 2]])
        self.source = tir.decl_buffer(shape, "float32", "A", strides=self.strides)
        self.target, self.table = tir.decl_buffer(shape, "float32", "B"), tir.decl_buffer([4], "int32", "I")
        self.shared = tir.decl_buffer([2, 16], self.random.choice(["float32"] * 3 + ["uint16"]), "S", scope="shared")
        self.local, self.counter = (
            tir.decl_buffer([4], "float32", "L", scope="local"),
            tir.decl_buffer([1], "int32", "c", scope="local.var"),
        )
        self.vars = [thread, thread, self.shift]
        start = [
            tir.BufferStore(self.counter, 0, [0]),
            *(tir.BufferStore(self.local, 1.0 + at, [at]) for at in range(4)),
        ]
        body = tir.SeqStmt([*start, *(self.statement(0) for _ in range(self.random.randint(1, 2)))])
        fills = {"safe_value_map": {self.source.data: tir.const(-7, "float32")}} if self.random.random() < 0.3 else {}
        buffers, allocated = [self.source, self.target, self.table], [self.shared, self.local, self.counter]
        self.module = kernel(buffers, body, allocated, fills, {"threadIdx.x": (thread, 3)})

    def launch(self):
        values = {"m": self.random.randint(0, 4), "n": self.random.randint(0, 17), "shift": self.random.randint(-3, 9)}
        rows, columns = (values[it.name] if isinstance(it, tir.Var) else it.value for it in self.source.shape)
        strided = self.strides and rows * columns and (rows - 1) * self.strides[0] + (columns - 1) * self.strides[1] + 1
        arrays = {
            "A": numpy.arange(strided or rows * columns, dtype="float32") + 1,
            "B": numpy.ones(rows * columns, "float32"),
            "I": numpy.array([self.random.randint(-2, 12) for _ in range(4)], "int32"),
        }
        return lambda: {name: it.copy().view("uint8") for name, it in arrays.items()}, values

    def index(self, depth=0):
        kind, size = self.random.randrange(12 if depth < 2 else 3), self.random.choice([2, 3, 4, 4, 8])
        if kind == 0:
            return tir.const(self.random.randint(-1, 4), "int32")
        if kind < 3:
            return self.random.choice([*self.vars, self.counter[0]])
        inner = self.index(depth + 1)
        return [
            lambda: inner + self.index(depth + 1),
            lambda: inner * size,
            lambda: inner % size,
            lambda: inner % 2 * size,
            lambda: inner // size,
            lambda: inner ^ 1,
            lambda: self.table[inner],
            lambda: inner << 2 | self.index(depth + 1) & 3,
            lambda: tir.if_then_else(inner < size, self.index(depth + 1), 0),
        ][kind - 3]()

    def place(self, lane=0):
        if not isinstance(lane, int) and self.random.random() < 0.3:
            return [
                self.table[(self.index() * 4 + lane) // 4],
                self.table[self.index()] * self.random.choice([1, 4]) + lane,
            ]
        return [
            self.index() % 2 if self.random.random() < 0.5 else self.index(),
            self.index() * self.random.choice([1, 2, 4, 4]) + lane,
        ]

    def pointer(self, buffer, lane=0):
        if isinstance(lane, int) and self.random.random() < 0.3:
            offset = self.index() * self.random.choice([1, 4])
            return tir.tvm_access_ptr(tir.type_annotation(buffer.dtype), buffer.data, offset, 1, 3)
        return call("tl.access_ptr", buffer[self.place(lane)], 1, 3)

    def copy(self, count, lane=0):
        pointers = (
            self.pointer(self.shared, lane * (4 // numpy.dtype(self.shared.dtype).itemsize)),
            self.pointer(self.source, lane),
        )
        name, count = self.random.choice([("tl.ptx_cp_async", count), ("tirx.ptx_cp_async", count * 4)])
        return tir.Evaluate(call(name, *pointers, count, *[self.index() < 3][: self.random.randrange(2)]))

    def statement(self, depth):
        kind, lane, count = (
            self.random.randrange(12 if depth < 2 else 8),
            tir.Var("lane", "int32"),
            self.random.choice([2, 4]),
        )
        if kind == 0:
            return tir.BufferStore(self.target, self.source[self.place()] * 2, self.place())
        if kind == 1:
            (row, start), (to_row, to) = self.place(), self.place()
            step = self.random.choice([1, 1, 2, -1])
            return tir.BufferStore(
                self.target, self.source[row, tir.Ramp(start, step, count)], [to_row, tir.Ramp(to, 1, count)]
            )
        if kind in (2, 3):
            return self.copy(self.random.choice([1, 2, 3, 4, 4]))
        if kind == 4:
            return tir.Evaluate(
                call("tl.atomic_addx4_elem_op", self.pointer(self.target), call("tl.access_ptr", self.local[0], 1, 1))
            )
        if kind < 8:
            name = tir.Var("at", "int32")
            bodies = [
                lambda: self.copy(1, lane),
                lambda: tir.Evaluate(call("tl.atomic_add_elem_op", self.pointer(self.target, lane), self.local[lane])),
                lambda: tir.SeqStmt(
                    [
                        tir.Bind(name, self.index() * 4 + lane),
                        tir.BufferStore(self.target, self.source[self.place(lane)], [self.index(), name]),
                    ]
                ),
            ]
            return tir.For(lane, 0, count, tir.ForKind.VECTORIZED, bodies[kind - 5]())
        if kind == 8:
            return tir.IfThenElse(self.index() < self.random.choice([3, self.columns]), self.statement(depth + 1), None)
        if kind == 9:
            step = tir.BufferStore(self.counter, self.counter[0] + self.random.choice([1, 2]), [0])
            return tir.While(self.counter[0] < 3, tir.SeqStmt([self.statement(2), step]))
        self.vars.append(lane)
        body = self.statement(depth + 1)
        return tir.For(self.vars.pop(), 0, self.random.choice([2, self.rows]), tir.ForKind.SERIAL, body)
