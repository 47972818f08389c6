"""Runs TTIR on CPU tensors, one program after another. It shares nothing with the adapter, which is tested against it.

A value is a NumPy array, with no dimensions for a scalar. Where TTIR leaves a result undefined, as it does for a
quotient by 0 or a lane that is off, the lane gets junk, so that a kernel that relies on it shows.
"""

import itertools
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy
import torch
from triton._C.libtriton import ir


class OutsideTensor(Exception):
    """An active lane reached outside the span of the tensor that its pointer came from."""


class AssertionFailed(Exception):
    """A `tt.assert` failed, where a GPU would trap."""


class Unsupported(Exception):
    """An operation, a type or a constant that the interpreter does not know."""


# A pointer keeps the position of its tensor among the arguments, so that it cannot stray into another unnoticed.
POINTER = numpy.dtype([("tensor", "i8"), ("byte", "i8")])
DTYPES = {"i1": "?", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "f16": "f2", "f32": "f4", "f64": "f8"}


@dataclass(frozen=True)
class Type:
    shape: tuple
    dtype: numpy.dtype
    pointee: numpy.dtype | None = None

    @staticmethod
    def parse(text):
        if tensor := re.fullmatch(r"tensor<((?:\d+x)*)(.*)>", text):
            element = Type.parse(tensor[2])
            return Type(tuple(map(int, tensor[1].split("x")[:-1])), element.dtype, element.pointee)
        if pointer := re.fullmatch(r"!tt\.ptr<(.*)>", text):
            return Type((), POINTER, Type.parse(pointer[1]).dtype)
        if text not in DTYPES:
            raise Unsupported(f"the type `{text}`")
        return Type((), numpy.dtype(DTYPES[text]))

    def wrap(self, value):
        """Rounds a float to this type, and keeps the low bits of an integer."""
        value = numpy.asarray(value)
        return numpy.asarray(value & 1 if self.dtype == bool else value).astype(self.dtype)

    def junk(self):
        if self.dtype == POINTER:
            return numpy.full(self.shape, -1).astype(POINTER)
        return self.wrap(numpy.full(self.shape, numpy.nan if self.dtype.kind == "f" else 0x5B5B5B5B5B5B5B5B))


@dataclass
class Op:
    name: str
    results: list
    operands: list
    successors: list
    line: str
    regions: list = field(default_factory=list)
    """Each maps labels to blocks, with its entry first."""
    type: Type | None = None
    """Of its first result."""

    def attribute(self, name):
        return re.search(rf"\b{name} = (.*?)(?: : |}}>)", self.line)[1]


@dataclass
class Block:
    arguments: dict = field(default_factory=dict)
    ops: list = field(default_factory=list)


def generic_form(ttir):
    """MLIR's generic form has one syntax for all operations, and is what it prints for an invalid module."""
    context = ir.context()
    ir.load_dialects(context)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.ttir")).write_text(ttir)
        module = ir.parse_mlir_module(str(path), context)
    module.set_attr("of_no_dialect", ir.builder(context).get_unit_attr())
    return module.str_nodebug()


def parse_op(line, lines):
    """Takes the op's regions from `lines`."""
    names, name, operands, successors = re.match(r'(?:(.*?) = )?"(.*?)"\((.*?)\)(?:\[(.*?)\])?', line).groups("")
    if name not in KNOWN:
        raise Unsupported(f"the operation `{name}`")
    first, _, count = names.partition(":")
    results = [f"{first}#{at}" for at in range(int(count))] if count else names.split()
    op = Op(name, results, re.findall(r"[^, ]+", operands), re.findall(r"[^, ]+", successors), line)
    while line.endswith("{"):
        region, line = parse_region(lines)
        op.regions.append(region)
    if results:
        op.type = Type.parse(line.rpartition(" -> ")[2].strip("()").split(", ")[0])
    return op


def parse_region(lines):
    """Also gives the line that ends it."""
    blocks, label = {}, "^bb0"
    while not (line := next(lines)).startswith("}"):
        if line.startswith("^"):
            label, arguments = re.match(r"\^\w+", line)[0], re.findall(r"(%\w+): ([^,)]+)", line)
            blocks[label] = Block({name: Type.parse(text) for name, text in arguments})
        else:
            blocks.setdefault(label, Block()).ops.append(parse_op(line, lines))
    return blocks, line


def signed(value):
    return -value.astype("i1") if value.dtype == bool else value


def unsigned(value):
    return value.astype(f"u{value.itemsize}")


def overflows(a, b):
    return (b == 0) | (a == numpy.iinfo(a.dtype).min) & (b == -1)


def too_far(a, b):
    return unsigned(b) >= 8 * a.itemsize


# By name: how its operands are read, its function, and the lanes in which it is undefined, if any.
ELEMENTWISE = {
    "arith.addi": (signed, numpy.add),
    "arith.subi": (signed, numpy.subtract),
    "arith.muli": (signed, numpy.multiply),
    "arith.divsi": (signed, lambda a, b: (a - numpy.fmod(a, b)) // b, overflows),
    "arith.remsi": (signed, numpy.fmod, overflows),
    "arith.divui": (unsigned, numpy.floor_divide, lambda _, b: b == 0),
    "arith.remui": (unsigned, numpy.remainder, lambda _, b: b == 0),
    "arith.shli": (signed, numpy.left_shift, too_far),
    "arith.shrsi": (signed, numpy.right_shift, too_far),
    "arith.shrui": (unsigned, numpy.right_shift, too_far),
    "arith.andi": (signed, numpy.bitwise_and),
    "arith.ori": (signed, numpy.bitwise_or),
    "arith.xori": (signed, numpy.bitwise_xor),
    "arith.minsi": (signed, numpy.minimum),
    "arith.maxsi": (signed, numpy.maximum),
    "arith.minui": (unsigned, numpy.minimum),
    "arith.maxui": (unsigned, numpy.maximum),
    "arith.addf": (numpy.asarray, numpy.add),
    "arith.subf": (numpy.asarray, numpy.subtract),
    "arith.mulf": (numpy.asarray, numpy.multiply),
    "arith.divf": (numpy.asarray, numpy.divide),
    "math.absi": (signed, numpy.abs),
    "math.rsqrt": (numpy.asarray, lambda a: 1 / numpy.sqrt(a)),
    # `Type.wrap` does the converting.
    **dict.fromkeys(["arith.extsi", "arith.trunci", "arith.sitofp"], (signed, numpy.asarray)),
    **dict.fromkeys(["arith.extui", "arith.uitofp"], (unsigned, numpy.asarray)),
    **dict.fromkeys(["arith.extf", "arith.truncf"], (numpy.asarray, numpy.asarray)),
}
# These three are in the order of MLIR's enumerations.
ORDERINGS = [numpy.less, numpy.less_equal, numpy.greater, numpy.greater_equal]
FLOAT_RELATIONS = [numpy.equal, *ORDERINGS[2:], *ORDERINGS[:2], numpy.not_equal]
ATOMICS = ["andi", "ori", "xori", "addi", "addf", "maxsi", "minsi", "maxui", "minui", "exchange"]


def elementwise(name, result, operands):
    read, function, *undefined = ELEMENTWISE[name]
    operands = list(map(read, operands))
    value = result.wrap(function(*operands))
    return numpy.where(undefined[0](*operands), result.junk(), value) if undefined else value


def bytes_of(tensor, in_storage):
    """A view of the memory from a tensor's first element to its last, or of its storage, and the byte that it starts at."""
    if in_storage:
        whole = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        return whole.numpy(), tensor.storage_offset() * tensor.element_size()
    elements = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride())) if tensor.numel() else 0
    return tensor.detach().as_strided((elements,), (1,)).view(torch.uint8).numpy(), 0


class Program:
    """One point of the grid. The method `arith_cmpi` runs `arith.cmpi`, and so on."""

    def __init__(self, memory, grid, position):
        self.memory, self.grid, self.position, self.values = memory, grid, position, {}

    def run(self, region, arguments):
        """Gives the operands of the terminator that leaves the region."""
        block = next(iter(region.values()), None)
        while block:
            self.values.update(zip(block.arguments, arguments, strict=True))
            for op in block.ops[:-1]:
                self.execute(op)
            last = block.ops[-1]
            arguments, labels = [self.values[name] for name in last.operands], last.successors
            if last.name == "cf.cond_br":
                condition, *rest = arguments
                count = int(last.attribute("operandSegmentSizes").split(", ")[1])
                arguments, labels = (rest[:count], labels[:1]) if condition else (rest[count:], labels[1:])
            block = region[labels[0]] if labels else None
        return arguments

    def execute(self, op):
        operands = [self.values[name] for name in op.operands]
        if op.name in ELEMENTWISE:
            results = elementwise(op.name, op.type, operands)
        else:
            results = getattr(self, op.name.replace(".", "_"))(op, *operands)
        results = results if isinstance(results, list) else [] if results is None else [results]
        self.values.update(zip(op.results, map(numpy.asarray, results), strict=True))

    def arith_constant(self, op):
        text, dtype = op.attribute("value").removeprefix("dense<").removesuffix(">"), op.type.dtype
        if text[0] in '["':
            raise Unsupported("a constant whose lanes differ")
        if dtype.kind == "f":
            is_bits = text.startswith("0x")
            value = numpy.array(int(text, 16), f"u{dtype.itemsize}").view(dtype) if is_bits else float(text)
        else:
            value = text == "true" if dtype == bool else int(text)
        return numpy.full(op.type.shape, value, dtype)

    def arith_cmpi(self, op, a, b):
        predicate = int(op.attribute("predicate"))
        read = unsigned if predicate >= 6 else signed
        return [numpy.equal, numpy.not_equal, *ORDERINGS, *ORDERINGS][predicate](read(a), read(b))

    def arith_cmpf(self, op, a, b):
        predicate, unordered = int(op.attribute("predicate")), numpy.isnan(a) | numpy.isnan(b)
        relations = [relation(a, b) & ~unordered for relation in FLOAT_RELATIONS]
        results = [False, *relations, ~unordered, *(holds | unordered for holds in relations), unordered, True]
        return numpy.broadcast_to(results[predicate], unordered.shape)

    def arith_select(self, _, condition, a, b):
        return numpy.where(condition, a, b)

    def arith_fptosi(self, op, value, kind="i"):
        limits, whole = numpy.iinfo(f"{kind}{op.type.dtype.itemsize}"), numpy.trunc(value.astype("f8"))
        fits = (whole >= limits.min) & (whole < limits.max + 1)
        return numpy.where(fits, op.type.wrap(whole.astype(limits.dtype)), op.type.junk())

    def arith_fptoui(self, op, value):
        return self.arith_fptosi(op, value, "u")

    def ub_poison(self, op):
        return op.type.junk()

    def llvm_intr_assume(self, _op, _condition):
        """The adapter trusts no assumption, so a kernel has to stay inside even where one is false."""

    def scf_if(self, op, condition):
        return self.run(op.regions[0 if condition else 1], [])

    def scf_for(self, op, counter, end, step, *carried):
        while counter < end:
            carried = self.run(op.regions[0], [counter, *carried])
            counter = numpy.asarray(counter + step)
        return list(carried)

    def scf_while(self, op, *carried):
        while True:
            goes_on, *passed = self.run(op.regions[0], carried)
            if not goes_on:
                return passed
            carried = self.run(op.regions[1], passed)

    def tt_assert(self, op, condition):
        if not condition.all():
            raise AssertionFailed(re.search(r'message = "(.*)"', op.line)[1].replace("\\22", '"'))

    def tt_get_program_id(self, op):
        return op.type.wrap(self.position[int(op.attribute("axis"))])

    def tt_get_num_programs(self, op):
        return op.type.wrap(self.grid[int(op.attribute("axis"))])

    def tt_make_range(self, op):
        return numpy.arange(int(op.attribute("start")), int(op.attribute("end")), dtype=op.type.dtype)

    def tt_broadcast(self, op, value):
        return numpy.broadcast_to(value, op.type.shape)

    def tt_reshape(self, op, value):
        return value.reshape(op.type.shape)

    tt_splat, tt_expand_dims = tt_broadcast, tt_reshape

    def tt_trans(self, op, value):
        return value.transpose([int(axis) for axis in re.search(r"order = array<i32: (.*?)>", op.line)[1].split(",")])

    def tt_elementwise_inline_asm(self, op, value):
        if not re.search(r'asm_string = "mov.b(32|64) \$0, \$1;"', op.line):
            raise Unsupported("assembly other than a copy")
        return value

    def tt_bitcast(self, op, value):
        return value.view(op.type.dtype)

    def tt_dot(self, op, a, b, sums):
        return a.astype(op.type.dtype) @ b.astype(op.type.dtype) + sums

    def tt_reduce(self, op, *values):
        """Combines neighbours until one is left. Each side of a Triton tensor is a power of two."""
        values = [numpy.moveaxis(value, int(op.attribute("axis")), 0) for value in values]
        while len(values[0]) > 1:
            values = self.run(op.regions[0], [value[first::2] for first in (0, 1) for value in values])
        return [value[0] for value in values]

    def tt_addptr(self, op, pointers, offsets):
        moved = pointers.copy()
        moved["byte"] += signed(offsets).astype("i8") * op.type.pointee.itemsize
        return moved

    def tt_int_to_ptr(self, op, addresses):
        """An address belongs to an argument that holds it, or else to no tensor."""
        pointers = op.type.junk()
        for tensor, data in self.memory.items():
            byte = addresses - data.ctypes.data
            inside = (byte >= 0) & (byte < len(data))
            pointers["tensor"][inside], pointers["byte"][inside] = tensor, numpy.asarray(byte)[inside]
        return pointers

    def accesses(self, op, pointers, dtype, mask):
        """For each tensor that is reached: its elements by the byte that they start at, the lanes, and their bytes."""
        active = numpy.broadcast_to(mask, pointers.shape)
        for tensor in numpy.unique(pointers["tensor"][active]).tolist():
            data, lanes = self.memory.get(tensor, b""), active & (pointers["tensor"] == tensor)
            starts, count = pointers["byte"][lanes], len(data) - dtype.itemsize + 1
            if len(outside := starts[(starts < 0) | (starts >= count)]):
                raise OutsideTensor(f"`{op.name}` at byte {outside[0]} of argument {tensor}, which spans {len(data)}")
            yield numpy.ndarray(count, dtype, data, strides=1), lanes, starts

    def tt_load(self, op, pointers, mask=True, other=None):
        loaded = op.type.junk() if other is None else other.copy()
        for elements, lanes, starts in self.accesses(op, pointers, op.type.dtype, mask):
            loaded[lanes] = elements[starts]
        return loaded

    def tt_store(self, op, pointers, values, mask=True):
        for elements, lanes, starts in self.accesses(op, pointers, values.dtype, mask):
            elements[starts] = values[lanes]

    def update(self, op, pointers, mask, new_value):
        """Goes lane by lane, since several may have one address. Gives the old values."""
        old = op.type.junk()
        for elements, lanes, starts in self.accesses(op, pointers, op.type.dtype, mask):
            for lane, start in zip(map(tuple, numpy.argwhere(lanes)), starts, strict=True):
                old[lane] = elements[start]
                elements[start] = new_value(old[lane], lane)
        return old

    def tt_atomic_rmw(self, op, pointers, values, mask=True):
        kind, scalar = ATOMICS[int(op.attribute("atomic_rmw_op")) - 1], Type((), op.type.dtype)
        if kind == "exchange":
            return self.update(op, pointers, mask, lambda _, lane: values[lane])
        return self.update(
            op, pointers, mask, lambda old, lane: elementwise(f"arith.{kind}", scalar, [old, values[lane]])
        )

    def tt_atomic_cas(self, op, pointers, expected, values):
        def swap(old, lane):
            return values[lane] if old.tobytes() == expected[lane].tobytes() else old

        return self.update(op, pointers, True, swap)


KNOWN = {
    *ELEMENTWISE,
    *(name.replace("_", ".", 1) for name in vars(Program) if name.startswith(("arith_", "scf_", "tt_", "ub_"))),
    *("builtin.module", "tt.func", "llvm.intr.assume"),
    *("tt.return", "tt.reduce.return", "scf.yield", "scf.condition", "cf.br", "cf.cond_br"),
}


class Kernel:
    def __init__(self, ttir):
        lines = map(str.strip, generic_form(ttir).splitlines())
        (function,) = parse_op(next(lines), lines).regions[0]["^bb0"].ops
        (self.body,) = function.regions

    def run(self, grid, arguments, in_storage=False):
        """`arguments` are those of the TTIR, with a tensor for each pointer. The tensors are changed in place."""
        memory, values = {}, []
        for at, (kind, argument) in enumerate(zip(self.body["^bb0"].arguments.values(), arguments, strict=True)):
            if kind.dtype == POINTER:
                memory[at], start = bytes_of(argument, in_storage)
            values.append(numpy.array((at, start), POINTER) if at in memory else kind.wrap(argument))
        with numpy.errstate(all="ignore"):
            for position in itertools.product(*map(range, grid)):
                Program(memory, grid, position).run(self.body, values)
