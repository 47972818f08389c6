"""TileLang's later passes must leave every access inside. `TILEGUARD_SEEDS=a..b` runs other generated kernels."""

import operator
import random
import re

import pytest
import tilelang
import tilelang.language as T
import torch
from tilelang import tvm

from cuda_on_host import THREADS, accesses
from tilelang_support import before_the_pass, legalized, lower, open_sites, replaced_pass, seeds

tir = tvm.tirx
pytestmark = pytest.mark.usefixtures("installed")


def stores(function, keys, *flags):
    """The threads and indices of the accesses to `A`. It is a failure if any access is outside."""
    with replaced_pass(legalized):
        source = lower(function).kernel_source
    found = accesses(function, source, {"K": keys}, *flags)
    outside = [it for it in found if not it[3]]
    assert not outside, f"{outside[0]}\n{function}\n{source[source.rindex('__global__') :]}"
    return [(thread, at) for name, thread, at, _ in found if name == "A"]


def scatter(dtype, size, index, condition=lambda *_: True, variable=lambda key, *_: key):
    """The functions take a value, the thread and a loop's counter."""

    @T.prim_func
    def main(K: T.Tensor((THREADS,), dtype), A: T.Tensor((size,), "int32")):
        with T.Kernel(1, threads=THREADS):
            thread = T.get_thread_binding()
            for step in T.unroll(3, explicit=False):
                value = variable(K[thread], thread, step)
                if condition(value, thread, step):
                    A[index(value, thread, step)] = 1

    return main


def unsigned(value):
    return T.cast(value, "uint32")


def as_it_is(value, *_):
    return value


@pytest.mark.parametrize(
    "dtype, index, more",
    [
        ("int32", lambda key, thread, _: T.truncmod(key ^ thread ^ thread, 100), {}),
        ("int32", lambda key, *_: T.truncmod(~~key | key, 100), {}),
        ("int32", as_it_is, {"variable": lambda key, *_: T.cast(unsigned(key), "int64")}),
        (
            "int32",
            as_it_is,
            {"variable": lambda key, *_: T.cast(unsigned(key), "int64"), "condition": lambda it, *_: it < 100},
        ),
        ("uint32", as_it_is, {"condition": lambda key, *_: key + T.uint32(10) < T.uint32(100)}),
        ("int32", as_it_is, {"condition": lambda key, *_: unsigned(key) < T.uint32(100)}),
    ],
)
def test_a_negative_key_is_dropped_and_a_valid_one_is_not(dtype, index, more):
    found = stores(scatter(dtype, 100, index, **more), [-5, 7] * (THREADS // 2))
    assert set(found) == {(thread, 7) for thread in range(1, THREADS, 2)}


def test_a_variable_holds_the_remainder_of_a_product_that_wraps():
    function = scatter("int32", 1000, as_it_is, variable=lambda key, *_: T.max(key, 0) * 31 % 1000)
    assert set(stores(function, [10**8] * THREADS)) == {(it, (31 * 10**8 - 2**32) % 1000) for it in range(THREADS)}


def test_a_counter_that_starts_at_a_remainder_may_be_negative():
    @T.prim_func
    def main(K: T.Tensor((THREADS,), "int32"), A: T.Tensor((100,), "int32")):
        with T.Kernel(1, threads=THREADS):
            start = T.truncmod(K[T.get_thread_binding()] | 1, 100)
            for at in T.serial(start, start + 2):
                A[at] = 1

    assert stores(main, [-1] * THREADS) == [(thread, 0) for thread in range(THREADS)]


def test_narrow_arithmetic_stays_guarded_once_it_is_inlined():
    found = stores(scatter("int32", 256, lambda _, thread, __: T.cast(thread, "uint8") * T.uint8(3)), [])
    assert set(found) >= {(thread, thread * 3) for thread in range(86)}


@pytest.mark.parametrize("dtype, is_proved", [("uint16", True), ("int32", False)])
def test_a_condition_is_no_fact_where_it_wraps(dtype, is_proved):
    function = scatter(dtype, 100, as_it_is, lambda key, *_: unsigned(key) < T.uint32(100))
    assert (not open_sites(before_the_pass(function))) == is_proved


NOTHING_UNDEFINED = ["-std=c++20", "-fsanitize=undefined", "-fno-sanitize-recover"]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint8", "uint64"])
@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    "operation, key, wanted",
    [(operator.floordiv, 0, 0), (operator.mod, 0, 77), (T.truncdiv, 0, 0), (operator.rshift, 200, 0)],
)
def test_a_divisor_of_zero_and_a_shift_too_far_have_a_result(dtype, is_named, operation, key, wanted):
    def result(key, *_):
        return operation(tir.const(77, dtype), key)

    function = scatter(dtype, 100, as_it_is, variable=result) if is_named else scatter(dtype, 100, result)
    assert open_sites(before_the_pass(function))
    found = stores(function, [key, 2] * (THREADS // 2), NOTHING_UNDEFINED)
    other = 38 if operation is T.truncdiv else operation(77, 2)
    assert set(found) == {(thread, other if thread % 2 else wanted) for thread in range(THREADS)}


def test_a_remainder_is_defined_before_it_is_stored():
    @T.prim_func
    def main(K: T.Tensor((THREADS,), "uint8"), A: T.Tensor((256,), "int32")):
        with T.Kernel(1, threads=THREADS):
            thread, slot = T.get_thread_binding(), T.alloc_local((1,), "int32")
            slot[0] = thread % T.cast(K[thread], "int32")
            A[slot[0] & 255] = 1

    assert [site.buffer for site in open_sites(before_the_pass(main))] == ["A"]
    assert stores(main, [], NOTHING_UNDEFINED) == [(thread, thread) for thread in range(THREADS)]


def test_the_least_integer_may_be_divided_by_minus_one():
    function = scatter("int32", 100, lambda key, thread, _: T.truncmod(key, thread - 1) & 63)
    assert (0, 0) in stores(function, [-(2**31)] * THREADS, NOTHING_UNDEFINED)


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_a_divisor_that_is_tested_first_needs_nothing(dtype):
    def quotient(key, thread, _):
        return thread // T.cast(key, "int32")

    assert not open_sites(before_the_pass(scatter(dtype, 128, quotient, lambda key, *_: key > 0)))
    chosen = scatter(dtype, 128, lambda key, *more: T.if_then_else(key > 0, quotient(key, *more), 0))
    assert not open_sites(before_the_pass(chosen))


@pytest.mark.parametrize("dtype, large", [("int32", 2**25), ("int64", 2**57)])
@pytest.mark.parametrize(
    "index, condition, variable",
    [
        (as_it_is, lambda it, *_: tir.And(it >= 0, it < 100), lambda key, *_: T.max(key, 0) * 96),
        (as_it_is, lambda *_: True, lambda key, *_: T.max(key, 0) * 96),
        (lambda key, *_: key * 96, lambda key, *_: key >= 0, as_it_is),
        (lambda key, *_: key * 96, lambda key, *_: tir.And(key >= 0, key * 96 + key % 2 < 100), as_it_is),
    ],
)
def test_no_test_of_an_index_rests_on_an_overflow(dtype, large, index, condition, variable):
    function = scatter(dtype, 100, index, condition, variable)
    found = stores(function, [large, 1] * (THREADS // 2), NOTHING_UNDEFINED)
    assert set(found) == {(thread, 96) for thread in range(1, THREADS, 2)}


@pytest.mark.parametrize(
    "dtype, column",
    [
        ("int32", lambda key: (key + 1) // 2 + 2),
        ("int64", lambda key: key & 7),
        ("uint32", lambda key: key & 7),
        ("uint64", lambda key: key),
    ],
)
@pytest.mark.parametrize("row_type", ["int32", "int64"])
def test_a_row_offset_is_whole_beside_a_column_of_another_type(dtype, column, row_type):
    @T.prim_func
    def main(K: T.Tensor((THREADS,), dtype), A: T.Tensor((THREADS, 2**26), "int8")):
        with T.Kernel(1, threads=THREADS):
            thread = T.get_thread_binding()
            A[T.cast(thread, row_type), column(K[thread])] = 1

    assert stores(main, [5] * THREADS) == [(thread, thread * 2**26 + 5) for thread in range(THREADS)]


def test_a_shared_tile_may_be_walked_as_one_row():
    def walk(count):
        @T.prim_func
        def main(B: T.Tensor((256,), "float32")):
            with T.Kernel(1, threads=count):
                tile, thread = T.alloc_shared((4, 32), "float32"), T.get_thread_binding()
                tile[0, thread] = 1.0
                B[thread] = tile[thread // 32 % 4, thread % 32]

        return main

    assert not open_sites(before_the_pass(walk(128)))
    assert [site.verdict for site in open_sites(before_the_pass(walk(256)))] == ["unsafe"]
    assert "if (((int)threadIdx.x) < 128)" in lower(walk(256)).kernel_source


def test_a_guard_compiles_for_the_cpu():
    @T.prim_func
    def main(K: T.Tensor((128,), "int32"), A: T.Tensor((100,), "int32")):
        with T.Kernel(128) as block:
            A[K[block]] = 1

    padded = torch.zeros(128, dtype=torch.int32)
    tilelang.compile(main, target="c", execution_backend="cython")(torch.arange(-14, 114).int(), padded[14:114])
    assert padded.tolist() == [0] * 14 + [1] * 100 + [0] * 14


@pytest.mark.parametrize("is_named", [False, True])
def test_a_load_in_a_condition_stays_behind_the_branch_that_proves_it(is_named):
    @T.prim_func
    def main(K: T.Tensor((100,), "int32"), A: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=THREADS):
            thread = T.get_thread_binding()
            for step in T.serial(8):
                if thread + step < 100:
                    key = K[thread] if is_named else 0
                    if (key if is_named else K[thread]) > 0:
                        A[step] = 1

    assert len(stores(main, [1] * 100)) == 800 - 28


def test_the_load_of_a_guarded_index_stays_in_a_loop_that_may_be_empty():
    @T.prim_func
    def main(K: T.Tensor((100,), "int32"), A: T.Tensor((50, 8), "int32")):
        with T.Kernel(1, threads=THREADS):
            thread = T.get_thread_binding()
            for step in T.serial(T.min(8, 100 - thread)):
                A[K[thread], step] = 1

    assert len(stores(main, [1] * 100)) == 800 - 28


def test_a_guard_that_a_loop_does_not_change_drops_only_its_own_store():
    @T.prim_func
    def main(K: T.Tensor((THREADS,), "int32"), B: T.Tensor((3, 8), "int32"), A: T.Tensor((4, 8), "int32")):
        with T.Kernel(1, threads=THREADS):
            for row in T.serial(4):
                for column in T.serial(8):
                    if K[T.get_thread_binding()] > column:
                        B[row, column] = 1
                    else:
                        A[row, column] = 2

    assert len(stores(main, [])) == THREADS * 4 * 8


def test_predicated_loads_and_stores_do_not_take_the_place_of_a_guard():
    @T.prim_func
    def main(A: T.Tensor((100,), "float16"), B: T.Tensor((100,), "float32")):
        with T.Kernel(1, threads=THREADS):
            B[T.get_thread_binding()] = A[T.get_thread_binding()]

    config = {"tl.enable_lower_ldgstg": True, "tl.enable_lower_ldgstg_predicated": True}
    source = lower(main, config=config).kernel_source
    assert source.index("< 100") < source.index("A[") < source.index("store_global_32(")


def test_a_guarded_gather_from_shared_memory_gets_no_barrier_in_its_divergent_loop():
    @T.prim_func
    def main(Lengths: T.Tensor((128,), "int32"), Columns: T.Tensor((128, 16), "int32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            values, sums = T.alloc_shared((128,), "float32"), T.alloc_shared((128,), "float32")
            values[thread] = Y[thread]
            sums[thread] = 0
            T.sync_threads()
            for at in T.serial(Lengths[thread]):
                sums[thread] += values[Columns[thread, at]]
            T.sync_threads()
            Y[thread] = sums[127 - thread]

    assert re.findall(r"^( *)__syncthreads", lower(main).kernel_source, re.MULTILINE) == ["  "] * 2


def arithmetic(source, dtypes, leaves, depth, dtype=None):
    """A random expression. Nothing in it overflows 64 bits."""
    if depth == 0 or source.random() < 0.1:
        leaf = source.choice(leaves)
        return T.cast(leaf, dtype or leaf.dtype)
    if source.random() < 0.25:
        return T.cast(arithmetic(source, dtypes, leaves, depth - 1), dtype or source.choice(dtypes))
    a = arithmetic(source, dtypes, leaves, depth - 1, dtype)
    numbers = [2, 3, 8, 31, 100, 127] + [256, 1000, 65599] * (tvm.DataType(str(a.dtype)).bits > 16)
    constant, count = (tir.const(source.choice(it), a.dtype) for it in (numbers, [1, 2, 6]))
    b = arithmetic(source, dtypes, leaves, depth - 1, a.dtype) if source.random() < 0.4 else constant
    any_operand = [operator.add, operator.sub, operator.sub, operator.and_, operator.or_, operator.xor, T.min, T.max]
    by_constant = [operator.mul, operator.floordiv, operator.mod, operator.mod, T.truncdiv, T.truncmod]
    return source.choice(
        [
            *[lambda: source.choice(any_operand)(a, b)] * 4,
            *[lambda: source.choice(by_constant)(a, constant)] * 3,
            lambda: source.choice([operator.lshift, operator.rshift])(a, count),
            lambda: source.choice([T.if_then_else, tir.Select])(a < constant, a, b),
        ]
    )()


def generated(source):
    dtypes = ["int32", *source.sample(["uint32", "uint32", "int64", "int64", "uint8", "int8", "int16"], 2)]
    size, shared = source.choice([100, 127, 256, 1000]), []

    def expression(*leaves):
        return arithmetic(source, dtypes, [*leaves, *shared * 3], source.randint(0, 3))

    def condition(*leaves):
        shared.append(expression(*leaves))
        limit = tir.const(min(size, 127 if shared[0].dtype.bits == 8 else size), shared[0].dtype)
        return source.choice([shared[0] < limit, tir.And(shared[0] >= 0, shared[0] < limit), True])

    return scatter(source.choice(dtypes), size, expression, condition, expression)


def lowers_without_the_pass(function):
    try:
        return lower(function, config={"tl.disable_safe_memory_legalize": True})
    except (ValueError, tvm.error.InternalError):
        return False


def test_generated_index_arithmetic_stays_inside():
    reached, tried = 0, seeds(40)
    for seed in tried:
        source = random.Random(seed)
        function = generated(source)
        if not lowers_without_the_pass(function):
            continue
        centres = [0, 0, 0, 100, 1000, 2**31, source.getrandbits(32)]
        print("seed", seed)
        reached += bool(stores(function, [source.choice(centres) + source.randint(-9, 9) for _ in range(THREADS)]))
    assert reached > len(tried) / 2
