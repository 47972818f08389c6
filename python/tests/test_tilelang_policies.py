"""Traps, counts, the suggested contract, and the second proof."""

import multiprocessing
import signal

import pytest
import tilelang
import tilelang.language as T
import torch
from tilelang import tvm

import tileguard.tilelang as adapter
from cuda_on_host import THREADS, accesses
from test_tilelang_code import ptx
from tilelang_misses import MISSES
from tilelang_support import lower, replaced_pass

tir = tvm.tirx
N = T.dynamic("n")


def gather(blocks=8, declares_a_fill=False):
    @T.prim_func
    def main(Keys: T.Tensor((8,), "int32"), Table: T.Tensor((N,), "float32"), Out: T.Tensor((6,), "float32")):
        with T.Kernel(blocks) as block:
            if declares_a_fill:
                T.annotate_safe_value({Table: 5.0})
            Out[block] = Table[Keys[block]]

    return main


def on_host(function):
    return tilelang.compile(function, target="c", execution_backend="cython")


def tensors(*keys):
    return torch.tensor([*keys, 0, 0]).int(), torch.arange(10.0), torch.zeros(6)


def exit_code(kernel, arguments):
    process = multiprocessing.get_context("fork").Process(target=kernel, args=arguments)
    process.start()
    process.join()
    return process.exitcode


@pytest.fixture
def trapping():
    adapter.install(on_oob="trap")
    yield
    adapter.uninstall()


def test_a_trap_stops_only_a_launch_that_goes_outside(trapping):
    kernel, inside, outside = on_host(gather(6)), tensors(0, 1, 2, 3, 4, 9), tensors(0, 1, 2, 3, 4, 10)
    assert exit_code(kernel, inside) == 0 and exit_code(kernel, outside) in (-signal.SIGILL, -signal.SIGTRAP)
    assert exit_code(on_host(gather()), inside) != 0, "a store traps too"
    assert exit_code(on_host(gather(6, declares_a_fill=True)), outside) == 0
    adapter.install()
    assert exit_code(on_host(gather(6)), outside) == 0, "no cache hands back the kernel that traps"


@pytest.mark.parametrize("name", ["last_element", "destination"])
def test_a_copy_that_traps_compiles_and_stays_asynchronous(trapping, name):
    code = ptx(lower(MISSES[name].function).kernel_source)
    assert "trap;" in code and "cp.async" in code


def test_a_policy_has_to_be_known():
    with pytest.raises(ValueError, match="can be one of"):
        adapter.install(on_oob="clamp")


def test_dropped_counts_the_elements_of_each_site():
    kernel, arguments = on_host(gather()), tensors(-1, 1, 10, 3, 77, 9)
    found = adapter.dropped(kernel, *arguments)
    assert {(it.buffer, it.access, it.count) for it in found} == {("Table", "read", 3), ("Out", "write", 2)}
    assert all(it.file == __file__ for it in found) and arguments[2].tolist() == [0, 1, 0, 3, 0, 9]
    assert adapter.dropped(on_host(gather(6)), *tensors(0, 1, 2, 3, 4, 5)) == []
    assert tilelang.transform.SplitHostDevice.__module__.startswith("tilelang"), "it installs nothing for good"


def test_dropped_counts_each_lane_of_a_vector_and_takes_outputs():
    @T.prim_func
    def main(A: T.Tensor((N,), "float32"), B: T.Tensor((16,), "float32")):
        with T.Kernel(4) as block:
            for lane in T.vectorized(4):
                B[block * 4 + lane] = A[block * 4 + lane]

    kernel = tilelang.compile(main, out_idx=[-1], target="c", execution_backend="cython")
    for size in (16, 9, 1):
        assert sum(it.count for it in adapter.dropped(kernel, torch.ones(size + 1)[1:])) == 16 - size


def test_check_suggests_a_contract():
    @T.prim_func
    def main(A: T.Tensor((N,), "float32")):
        with T.Kernel(T.ceildiv(N, 128), threads=128) as block:
            A[block * 128 + T.get_thread_binding()] = 1.0

    report = adapter.check(main)
    assert report.suggest == "n % 128 == 0" and "proved where `n % 128 == 0`" in str(report)


def clear():
    @T.prim_func
    def main(K: T.Tensor((THREADS,), "int32"), A: T.Tensor((10, 10), "int32")):
        with T.Kernel(1, threads=THREADS):
            thread = T.get_thread_binding()
            A[thread // 10, thread % 10] = K[thread]

    return main


def changing_branches(change):
    def run(function, *_):
        return function.with_body(tir.stmt_functor.ir_transform(function.body, None, change, ["tirx.IfThenElse"]))

    return tir.transform.prim_func_pass(run, opt_level=0)


def stores(source):
    found = [(at, is_inside) for name, _, at, is_inside in accesses(clear(), source, {}) if name == "A"]
    return found == [(at, True) for at in range(100)]


BREAKS = {
    "removed": lambda branch: branch.then_case,
    "off by one": lambda branch: tir.IfThenElse(branch.condition.a <= branch.condition.b, branch.then_case, None),
}


@pytest.mark.parametrize("how", BREAKS)
def test_the_second_proof_puts_back_a_guard_that_a_later_pass_breaks(installed, monkeypatch, how):
    monkeypatch.setattr(tilelang.transform, "MergeIfStmt", lambda: changing_branches(BREAKS[how]))
    assert stores(lower(clear()).kernel_source)
    adapter.uninstall()
    assert not stores(lower(clear()).kernel_source)


@pytest.mark.parametrize("how", BREAKS)
def test_the_second_proof_catches_a_guard_that_the_pass_gets_wrong(installed, how):
    with replaced_pass(lambda module: changing_branches(BREAKS[how])(adapter.legalize(module))):
        assert stores(lower(clear()).kernel_source)


def test_the_second_proof_reads_each_kernel_of_a_function(installed):
    @T.prim_func
    def main(A: T.Tensor((N,), "int32"), B: T.Tensor((N,), "int32")):
        with T.Kernel(T.ceildiv(N, 64), threads=64) as block:
            A[block * 64 + T.get_thread_binding()] = 1
        with T.Kernel(T.ceildiv(N, 32), threads=32) as block:
            B[block * 32 + T.get_thread_binding()] = 2

    with replaced_pass(lambda module: module):
        lowered = lower(main)
    assert lowered.kernel_source.count("< n) {") == 2 and lowered.device_mod.script().count("def main_kernel") == 2


def test_a_branch_that_a_loop_does_not_change_is_still_lifted(installed):
    @T.prim_func
    def main(Flags: T.Tensor((THREADS,), "int32"), A: T.Tensor((THREADS, 8), "int32"), wanted: T.int32):
        with T.Kernel(1, threads=THREADS):
            thread = T.get_thread_binding()
            for step in T.serial(8):
                if Flags[thread] > wanted:
                    A[thread, step] = step

    source = lower(main).kernel_source
    assert source.rindex("if (") < source.rindex("for (")


def test_the_second_proof_widens_a_test_that_the_simplifier_made_overflow(installed):
    @T.prim_func
    def main(A: T.Tensor((N,), "int32")):
        with T.Kernel(1, threads=128):
            A[T.get_thread_binding() - 64] = 1

    source = lower(main).kernel_source
    assert "(((int64_t)n) + (int64_t)64)" in source and "4294967295" not in source


def test_the_second_proof_needs_no_guard_for_rows_of_any_length_or_a_private_counter(installed):
    rows, depth = T.dynamic("rows"), T.dynamic("depth")

    @T.prim_func
    def main(A: T.Tensor((depth, rows, N, 4), "int32"), Starts: T.Tensor((128,), "int32")):
        with T.Kernel(T.ceildiv(N, 32), T.ceildiv(rows, 8), depth, threads=128) as (x, y, z):
            thread, turn, ring = T.get_thread_binding(), T.alloc_local((2,), "int32"), T.alloc_shared((3,), "int32")
            for at in T.serial(2):
                turn[at] = Starts[thread]
            for step in T.serial(8):
                row, column = y * 8 + step // 2 + step % 2 * 4, x * 32 + thread // 4
                A[z, row, column, thread % 4] = ring[turn[step % 2] % 3]

    body = lower(main).kernel_source.partition("__launch_bounds__")[2]
    assert body.count("if (") + body.count("&&") == 2, body


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_load_of_unknown_size_stays_in_a_loop_that_may_be_empty(installed, is_loaded):
    rows, pitch = T.dynamic("rows"), T.dynamic("pitch")

    @T.prim_func
    def main(
        Pointers: T.Tensor((1,), T.ptr),
        Given: T.StridedTensor((8, rows), (pitch, 1), "int32"),
        Out: T.Tensor((8,), "int32"),
    ):
        with T.Kernel(1, threads=9):
            count = T.get_thread_binding()
            A = T.make_tensor(Pointers[0], (8, 1), "int32") if is_loaded else Given
            T.assume(rows > 0)
            for step in T.serial(count):
                if A[count - 1, 0] > 0:
                    Out[step] = 1

    source = lower(main).kernel_source
    assert source.rindex("for (") < source.rindex("if (")


def test_the_left_side_of_an_and_keeps_the_right_from_trapping(trapping):
    @T.prim_func
    def main(A: T.Tensor((N,), "int32"), Out: T.Tensor((8,), "int32")):
        with T.Kernel(8) as at:
            if at < N and A[at] > 0:
                Out[at] = 1

    kernel, arguments = on_host(main), (torch.ones(5).int(), torch.zeros(8).int())
    assert exit_code(kernel, arguments) == 0 and adapter.dropped(kernel, *arguments) == []
    assert "unsafe" not in {site.verdict for site in adapter.check(main).sites}


def test_a_copy_with_a_cast_does_not_trap_at_the_edge(trapping):
    @T.prim_func
    def main(A: T.Tensor((100, 72), "float32"), B: T.Tensor((128, 96), "float16")):
        with T.Kernel(3, 4, threads=128) as (x, y):
            tile = T.alloc_fragment((32, 32), "float16")
            T.copy(A[y * 32, x * 32], tile)
            T.copy(tile, B[y * 32, x * 32])

    assert "__trap" not in lower(main).kernel_source


def test_an_element_counts_once_where_tilelang_repeats_an_operand():
    @T.prim_func
    def main(A: T.Tensor((N,), "int32"), Out: T.Tensor((8,), "int32")):
        with T.Kernel(8) as at:
            Out[at] = A[at] // (N + at - 20) + A[7 - at] % (N - 11) + T.if_then_else(at < 7, A[at] // (N - 9), 0)

    assert (
        sum(it.count for it in adapter.dropped(on_host(main), torch.ones(6).int(), torch.zeros(8).int())) == 2 + 2 + 1
    )
