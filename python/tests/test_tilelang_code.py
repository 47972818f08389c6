"""Where the CUDA that TileLang generates means more than its TIR says."""

import re

import pytest
import tilelang
import tilelang.language as T
from tilelang import tvm
from tilelang.contrib import nvcc

from tilelang_kernels import NO_TMA
from tilelang_support import before_the_pass, legalized, lower, open_sites, replaced_pass

N = T.dynamic("n")


def cuda(function, config=None):
    with replaced_pass(legalized):
        return lower(function, config=config).kernel_source


def lookup(dtype, size, index, rows=N):
    @T.prim_func
    def main(Keys: T.Tensor((128,), dtype), Table: T.Tensor((rows, size), "float32")):
        with T.Kernel(rows, threads=128) as block:
            thread = T.get_thread_binding()
            key = Keys[thread]
            Table[block, index(key)] = 1.0

    return main


@pytest.mark.parametrize(
    "index, is_proved",
    [
        (lambda key: (key * 1640531527 >> 22) + 512, False),
        (lambda key: (key << 22 >> 22) + 512, False),
        (lambda key: (~(key * 4096) >> 22) + 512, False),
        (lambda key: T.if_then_else(key << 12 < 0, 0, key * 4096 >> 21), False),
        (lambda key: tvm.tirx.Select(key > 0, key * 4096, 0) >> 22 ^ 512, False),
        (lambda key: (key >> 22) + 512, True),
        (lambda key: key * 1640531527 >> 22 & 1023, True),
    ],
)
def test_an_index_is_widened_through_bit_operations_and_choices(index, is_proved):
    function = lookup("int32", 1024, index)
    assert (not open_sites(before_the_pass(function))) == is_proved
    assert ("if (" in cuda(function)) != is_proved


def test_an_unsigned_index_wraps():
    assert not open_sites(before_the_pass(lookup("uint32", 1024, lambda key: key * T.uint32(2654435761) >> 22, 8)))


@pytest.mark.parametrize("index", [lambda key: key * 128, lambda key: key * key, lambda key: T.abs(key)])
def test_an_index_that_could_wrap_is_guarded_in_the_cuda_or_made_in_64_bits(index):
    @T.prim_func
    def main(Keys: T.Tensor((128,), "int32"), Table: T.Tensor((1024,), "float32")):
        with T.Kernel(1, threads=128):
            key = Keys[T.get_thread_binding()]
            if key >= 0:
                Table[T.min(index(key + 1), 1023)] = 1.0

    assert "int64_t" in next(line for line in cuda(main).splitlines() if "Table[" in line)


def test_an_assumption_about_a_variable_does_not_outlast_it():
    @T.prim_func
    def main(start: T.int32, A: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=1):
            at = T.alloc_var("int32", init=start)
            T.assume(at >= 0)
            T.assume(at < 8)
            for _ in T.serial(100):
                A[at] = 2.0
                at += 1

    assert "< 8)" in cuda(main)


@pytest.mark.parametrize("step, is_proved", [(None, True), (1, False)])
def test_a_loop_may_move_its_own_bounds(step, is_proved):
    @T.prim_func
    def main(A: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=1):
            at = T.alloc_var("int32", init=0)
            for i in T.serial(at, at + 4):
                A[i] = 1.0
                if step is not None:
                    at += T.if_then_else(i < 100, step, 0)

    assert (not open_sites(before_the_pass(main))) == is_proved


def test_a_guarded_external_call_evaluates_each_index_once():
    @T.prim_func
    def main(Next: T.Tensor((1,), "int32"), A: T.Tensor((8,), "float32")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            T.call_extern(
                "handle",
                "touch",
                T.address_of(A[thread]),
                7,
                T.address_of(A[T.atomic_add(Next[0], 1, return_prev=True)]),
            )

    source = cuda(main)
    assert source.count("AtomicAdd") == 1 and re.search(r"touch\(.*A\[.*, 7, .*A\[\(\(int64_t\)index\)\]", source)


@pytest.mark.parametrize("arch, is_proved", [("sm_90a", True), ("sm_100a", False)])
def test_a_ramp_is_as_wide_as_the_target_moves(arch, is_proved):
    @T.prim_func
    def main(A: T.Tensor((1024,), "float32"), B: T.Tensor((1024,), "float32")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            B[tvm.tirx.Ramp(thread * 8, 1, 8)] = A[tvm.tirx.Ramp(thread * 8 + 4, 1, 8)]

    assert (not open_sites(before_the_pass(main, arch))) == is_proved


@pytest.mark.parametrize("dtype, size", [("uint8", 256), ("uint16", 65536)])
def test_narrow_arithmetic_may_be_done_in_an_int(dtype, size):
    for index, is_proved in [
        (lambda key: key << 4, False),
        (lambda key: T.cast(key + key, "int32"), False),
        (lambda key: T.cast(key - T.cast(1, dtype), "int32"), False),
        (lambda key: T.cast(~key, "int32"), False),
        (lambda key: (key & 15) << 4, True),
        (lambda key: T.cast(T.cast(key, "int32") * 3, dtype), True),
    ]:
        module = before_the_pass(lookup(dtype, size, index))
        assert (not open_sites(module)) == is_proved
        legalized(module)


def test_a_variable_is_read_again_in_each_copy_of_an_unrolled_body():
    @T.prim_func
    def main(A: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=1):
            at = T.alloc_var("int32", init=0)
            for _ in T.unroll(6, explicit=True):
                A[at] = 1.0
                at += 1

    assert [site.buffer for site in open_sites(before_the_pass(main))] == ["A", "A"]


def test_the_source_of_a_vector_atomic_has_to_be_aligned():
    @T.prim_func
    def main(A: T.Tensor((1024,), "float32"), B: T.Tensor((1024,), "float32")):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            T.atomic_addx4(B[thread * 4], A[thread * 4 + 1])

    assert [site.buffer for site in open_sites(before_the_pass(main))] == ["A"]
    assert "AtomicAddx4" not in cuda(main)


@pytest.mark.parametrize(
    "value, word",
    [
        (lambda counts, thread: T.shfl_down(thread, 1), "shfl_down"),
        (lambda counts, thread: T.atomic_add(counts[0], 1, return_prev=True), "AtomicAdd"),
    ],
)
def test_a_dropped_store_still_does_what_its_value_does(value, word):
    @T.prim_func
    def main(Counts: T.Tensor((1,), "int32"), Out: T.Tensor((100,), "int32")):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            Out[thread] = value(Counts, thread)

    source = cuda(main)
    assert source.count(word) == 1 and source.index(word) < source.index("if (")


def test_a_size_may_be_loaded():
    @T.prim_func
    def main(Pointers: T.Tensor((4,), T.ptr), Sizes: T.Tensor((4,), "int32")):
        with T.Kernel(4, threads=128) as block:
            A = T.make_tensor(Pointers[block], (Sizes[block],), "float32")
            A[T.get_thread_binding()] = 1.0

    assert "< (Sizes[" in cuda(main)


def test_the_guard_of_a_cached_load_goes_around_its_call():
    @T.prim_func
    def main(A: T.Tensor((100,), "float32"), B: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            B[T.get_thread_binding()] = T.__ldg(A[T.get_thread_binding()])

    source = cuda(main)
    assert source.index("< 100") < source.index("__ldg")


@pytest.mark.parametrize("rows", [1024, N])
def test_rows_that_a_loaded_index_picks_stay_wide_and_asynchronous(rows):
    @T.prim_func
    def main(
        A: T.Tensor((5000, 128), "float16"), Rows: T.Tensor((rows,), "int64"), B: T.Tensor((rows, 128), "float16")
    ):
        with T.Kernel(T.ceildiv(rows, 32), threads=128) as block:
            tile = T.alloc_shared((32, 128), "float16")
            for step in T.Pipelined(4, num_stages=2):
                for i, j in T.Parallel(32, 128):
                    tile[i, j] = A[Rows[block * 32 + i] + step, j]
                for i, j in T.Parallel(32, 128):
                    B[Rows[block * 32 + i], j] = tile[i, j]

    ours, theirs = cuda(main, NO_TMA), lower(main, config=NO_TMA).kernel_source
    assert all(ours.count(wide) >= theirs.count(wide) > 0 for wide in ("cp_async_gs_conditional<16>", "*(uint4*)"))


def stores_at(dtype, index):
    @T.prim_func
    def main(Keys: T.Tensor((128,), dtype), Table: T.Tensor((1000,), "float32"), width: T.int32):
        with T.Kernel(1, threads=128):
            key = Keys[T.get_thread_binding()]
            if key >= 0 and width >= 0:
                Table[index(key, width)] = 1.0

    return main


@pytest.mark.parametrize(
    "dtype, index, tests",
    [
        ("uint32", lambda key, _: key % 1000 - 1, 1),
        ("uint8", lambda key, _: T.cast(key, "uint32") - 1, 1),
        ("int32", lambda key, width: T.cast(key * width, "int64"), 2),
        ("int32", lambda key, _: T.cast(key % 1000 - 1, "uint32"), 1),
        ("uint32", lambda key, _: T.cast(key, "int32") + 500, 2),
    ],
)
def test_a_wrap_that_64_bits_do_not_undo_is_spelled_out_in_its_guard(dtype, index, tests):
    guard = [line for line in cuda(stores_at(dtype, index)).splitlines() if "if (" in line][-1]
    assert ["& (int64_t)4294967295" in test for test in guard.split("&&")] == [True] * tests


@pytest.mark.parametrize(
    "index",
    [
        lambda key, _: key * 31 % 1000,
        lambda key, width: T.min(T.max(key * width, 0), 999),
        lambda key, width: T.cast(key * width, "int64") % 1000,
    ],
)
def test_an_operator_that_is_simplified_as_if_nothing_wraps_gets_64_bits(index):
    function = stores_at("int32", index)
    assert [site.buffer for site in open_sites(before_the_pass(function))] == ["Table"]
    assert "((int64_t)key) *" in next(line for line in cuda(function).splitlines() if "Table[" in line)


def ptx(source):
    includes = [f"-I{path}" for path in (tilelang.env.TILELANG_TEMPLATE_PATH, tilelang.env.CUTLASS_INCLUDE_DIR)]
    return nvcc.compile_cuda(source, "ptx", ["-arch=sm_90a"], ["-std=c++20", *includes]).decode()


def test_nvcc_keeps_the_guard_on_a_variable_that_overflows():
    @T.prim_func
    def main(Keys: T.Tensor((128,), "uint16"), Table: T.Tensor((N,), "float32")):
        with T.Kernel(1, threads=128):
            slot = T.cast(Keys[T.get_thread_binding()], "int32") * 65599
            Table[slot] = 1.0

    assert re.search(r"setp\.\w+\.s32\s+%p\d+, %r\d+, (0|-1);", ptx(cuda(main)))


def test_a_guarded_atomic_stays_behind_the_left_side_of_an_and():
    @T.prim_func
    def main(Keys: T.Tensor((128,), "int32"), Counts: T.Tensor((8,), "int32"), Out: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            if thread < 5 and T.atomic_add(Counts[Keys[thread]], 1, return_prev=True) == 0:
                Out[thread] = 1

    source = cuda(main)
    assert source.index("< 5") < source.index("AtomicAdd")


def test_a_vector_that_is_loaded_lane_by_lane_compiles():
    def copy(dtype, lanes):
        @T.prim_func
        def main(A: T.Tensor((N,), dtype), B: T.Tensor((1024,), dtype)):
            with T.Kernel(1, threads=32):
                first = T.get_thread_binding() * lanes
                B[first : first + lanes] = A[first : first + lanes]

        return main

    kinds = [("float16", 8), ("bfloat16", 2), ("int8", 16), ("uint8", 2), ("int16", 4), ("float32", 8), ("float32", 4)]
    source = "\n".join(cuda(copy(*kind)).replace("main_kernel", f"copy{at}") for at, kind in enumerate(kinds))
    assert ptx(source).count(".entry") == len(kinds)
    assert "char3" in cuda(copy("int8", 3))


def named_gather(style):
    @T.prim_func
    def main(Rows: T.Tensor((N,), "int32"), Pool: T.Tensor((1000, 64), "float16"), Out: T.Tensor((N, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), "float16")
            for k in T.Pipelined(4, num_stages=2):
                for i, j in T.Parallel(64, 64):
                    at = k * 64 + i
                    row = Rows[at]
                    if style == "chained":
                        page = Rows[row // 16]
                        tile[i, j] = Pool[page * 16 + row % 16, j]
                    elif style == "chosen":
                        tile[i, j] = T.if_then_else(row >= 0, Pool[row, j], 0)
                    else:
                        tile[i, j] = Pool[row, j]
                for i, j in T.Parallel(64, 64):
                    if k * 64 + i < N:
                        to = Rows[k * 64 + i]
                        Out[to, j] = tile[i, j]

    return main


@pytest.mark.parametrize("style", ["plain", "chained", "chosen"])
def test_an_index_with_a_name_keeps_its_wide_accesses(style):
    ours, theirs = cuda(named_gather(style), NO_TMA), lower(named_gather(style), config=NO_TMA).kernel_source
    assert all(ours.count(wide) >= theirs.count(wide) for wide in ("<16>", "*(uint4*)"))
    assert not re.search(r"= Pool\[|\sOut\[", ours)


def test_a_slice_or_a_vector_of_indices_is_guarded_in_each_lane():
    @T.prim_func
    def main(
        A: T.Tensor((1024,), "float32"), B: T.Tensor((1024,), "float32"), At: T.Tensor((4,), "int32"), at: T.int32
    ):
        with T.Kernel(1, threads=1):
            B[at : at + 4] = A[at + 1 : at + 5]
            B[0:4] = A[tvm.tirx.BufferLoad(At, [tvm.tirx.Ramp(0, 1, 4)])]

    assert len(open_sites(before_the_pass(main))) == 3
    assert ptx(cuda(main)).count("ld.global.nc.f32") >= 8


def test_a_pointer_that_the_kernel_loads_is_tested_for_alignment():
    @T.prim_func
    def main(Pointers: T.Tensor((4,), T.ptr), B: T.Tensor((4, 512), "float32")):
        with T.Kernel(4, threads=128) as block:
            T.copy(T.make_tensor(Pointers[block], (512,), "float32"), B[block, :])

    assert "aligned to 16 bytes" in str(*open_sites(before_the_pass(main)))
    code = ptx(cuda(main))
    assert re.search(r"\bld(\.global)?\.v4", code) and re.search(r"\bld(\.global)?\.f32", code)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    "row",
    [
        lambda start, step, _: start + step * 32,
        lambda start, step, group: (start // group + step) * 32,
    ],
)
def test_a_copy_stays_wide_when_its_arithmetic_is_made_defined(dtype, row):
    @T.prim_func
    def main(
        Starts: T.Tensor((8,), dtype),
        K: T.Tensor((N, 64), "float16"),
        Out: T.Tensor((N, 64), "float16"),
        group: T.int32,
    ):
        with T.Kernel(8, threads=128) as block:
            tile = T.alloc_shared((32, 64), "float16")
            for step in T.Pipelined(16, num_stages=2):
                T.copy(K[row(Starts[block], step, group), 0], tile)
                T.copy(tile, Out[row(Starts[block], step, group), 0])

    ours, theirs = cuda(main, NO_TMA), lower(main, config=NO_TMA).kernel_source
    assert all(ours.count(wide) >= theirs.count(wide) for wide in ("<16>", "<8>", "*(uint4*)")) and "cp_async" in ours
    assert not re.search(r"= K\[|\sOut\[", ours)


def test_an_operand_with_an_effect_is_evaluated_once():
    @T.prim_func
    def main(Next: T.Tensor((1,), "int32"), A: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            A[T.truncdiv(T.get_thread_binding(), T.atomic_add(Next[0], 1, return_prev=True))] = 1.0

    assert cuda(main).count("AtomicAdd") == 1


def test_a_loop_is_still_unswitched(installed):
    @T.prim_func
    def main(A: T.Tensor((32, 64), "float32"), Keep: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            row, keeps = T.get_thread_binding(), T.alloc_local((1,), "int32")
            keeps[0] = Keep[row]
            for column in T.serial(64):
                if keeps[0] == 0:
                    A[row, column] = 0

    source = lower(main).kernel_source
    assert 0 < source.find("if (") < source.find("for (")
