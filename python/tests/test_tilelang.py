"""Against the real TileLang, with no GPU. `TILEGUARD_SEEDS=a..b` runs other generated kernels."""

from collections import Counter

import numpy
import pytest
import tilelang
import tilelang.language as T
from tilelang import tvm
from tilelang.cache.kernel_cache import KernelCache

import tileguard.tilelang as adapter
from tilelang_kernels import CASES
from tilelang_misses import MISSES
from tilelang_support import (
    before_the_pass,
    guards_of_own_pass,
    legalized,
    lower,
    only_function,
    open_sites,
    replaced_pass,
    seeds,
)
from tir_generator import Generator, call, kernel
from tir_interpreter import Illegal, Machine

tir = tvm.tirx
pytestmark = pytest.mark.usefixtures("installed")


@pytest.mark.parametrize("name", MISSES)
def test_a_miss_of_tilelangs_pass_is_found_mended_and_lowered(name):
    miss = MISSES[name]
    module = before_the_pass(miss.function)
    assert any(
        site.file.endswith("tilelang_misses.py") and site.buffer in (miss.buffer, "S") for site in open_sites(module)
    )
    source, target = miss.function.buffer_map.values()
    extent = (int(source.shape[0]) - 1) * int(source.strides[0]) + 1
    arrays = {
        "A": numpy.arange(10, 10 + extent).astype(source.dtype),
        "B": numpy.ones(int(target.shape[0]), target.dtype),
    }
    Machine({name: it.view("uint8") for name, it in arrays.items()}, {"turns": 1}, True).run(
        only_function(legalized(module))
    )
    assert arrays["B"].tolist() == miss.wanted
    assert "__global__" in lower(miss.function).kernel_source


@pytest.mark.parametrize("name", ["last_element", "last_element_raw_bytes", "destination", "safe_value", "misaligned"])
def test_a_full_transfer_stays_asynchronous(name):
    assert "cp_async_gs<16>" in lower(MISSES[name].function).kernel_source


@pytest.mark.parametrize("name", CASES)
def test_a_real_kernel_lowers_with_no_more_guards_and_no_fewer_vectors(name):
    case, seen = CASES[name], []

    def watch(module):
        seen.append(module)
        return legalized(module)

    with replaced_pass(watch):
        ours = lower(case.function(), case.arch, case.config).kernel_source
    adapter.uninstall()
    theirs = lower(case.function(), case.arch, case.config).kernel_source
    parameters = [it.name for it in only_function(seen[0]).buffer_map.values()]
    assert all(site.buffer in parameters for site in open_sites(seen[0])), "shared and local memory need no guard"
    # TileLang leaves the index load of a `cp.async` unguarded.
    assert len([site for site in open_sites(seen[0]) if site.buffer != "Table"]) <= guards_of_own_pass(seen[0])
    assert name == "paged_gather" or ours.count("if (") <= theirs.count("if (")
    for wide in ("cp_async_gs", "<16>", "*(uint4*)", "*(uint2*)", "*(uint1*)", "*(float4*)"):
        assert ours.count(wide) >= theirs.count(wide), wide


def test_intrinsics_that_are_not_analyzed_are_listed():
    case = CASES["gemm_tma_sm90"]
    report = adapter.check(before_the_pass(case.function(), case.arch, case.config))
    assert {site.verdict for site in report.sites} == {"proved"} and not report.proved
    assert {"tl.tma_load", "tl.ptx_wgmma_ss"} <= {it.operation for it in report.unanalyzed}
    assert "`tl.tma_load` is not analyzed" in str(report)


def test_generated_kernels_give_the_safe_reading_and_no_illegal_access():
    counts = Counter()
    for seed in seeds(250):
        generator = Generator(seed)
        module, result = generator.module, legalized(generator.module)
        counts.update(site.verdict for site in adapter.check(module).sites)
        for _ in range(4):
            memory, values = generator.launch()
            wanted = Machine(memory(), values, False).run(only_function(module))
            try:
                found = Machine(memory(), values, True).run(only_function(result))
            except Illegal as illegal:
                pytest.fail(f"seed {seed} with {values}: {illegal}\n{module}\n{result}")
            assert all(numpy.array_equal(found[name], it) for name, it in wanted.items()), (
                f"seed {seed} {values}\n{module}\n{result}"
            )
    assert min(counts[verdict] for verdict in ("proved", "unsafe", "unknown")) > 20, counts


def test_a_test_that_wraps_in_32_bits_proves_nothing():
    x, buffer = tir.Var("x", "int32"), tir.decl_buffer([100], "float32", "A")
    store = tir.BufferStore(buffer, 1.0, [x * 4])
    for condition, is_proved in [
        (tir.all(x >= 0, x * 4 < 100), False),
        (tir.all(x * 4 >= 0, x * 4 < 100), False),
        (tir.all(x >= 0, x < 25), True),
    ]:
        module = kernel([buffer], tir.IfThenElse(condition, store, None))
        assert adapter.check(module).proved == is_proved
        assert ("int64" in legalized(module).script()) != is_proved


@pytest.mark.parametrize("is_written", [False, True])
def test_an_assumption_about_a_load_holds_only_while_nothing_writes(is_written):
    @T.prim_func
    def main(Rows: T.Tensor((8,), "int32"), A: T.Tensor((100,), "float32")):
        with T.Kernel(1, threads=8):
            thread = T.get_thread_binding()
            T.assume(Rows[thread] >= 0 and Rows[thread] < 100)
            if is_written:
                Rows[7 - thread] = 1000
            A[Rows[thread]] = 1.0

    assert adapter.check(before_the_pass(main)).proved != is_written


@pytest.mark.parametrize("leaves_early", [False, True])
def test_a_variable_is_not_followed_past_a_break(leaves_early):
    @T.prim_func
    def main(stop: T.int32, A: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=1):
            left = T.alloc_var("int32", init=8)
            for step in T.serial(8):
                if leaves_early:  # noqa: SIM102 - this test is made while tracing, and the next on the device
                    if step == stop:
                        T.loop_break()
                left -= 1
            A[left] = 1.0

    assert adapter.check(before_the_pass(main)).proved != leaves_early


def test_a_view_is_held_to_its_storage():
    at, whole = tir.Var("at", "int32"), tir.decl_buffer([10], "float16", "A")
    view = tir.decl_buffer([8], "int32", "Words", data=whole.data)
    for count, is_proved in [(5, True), (6, False)]:
        module = kernel([whole], tir.For(at, 0, count, tir.ForKind.SERIAL, tir.BufferStore(view, 1, [at])))
        assert adapter.check(module).proved == is_proved
        legalized(module)


def test_an_external_call_is_skipped_unless_its_pointer_is_at_an_element():
    at, buffer = tir.Var("at", "int32"), tir.decl_buffer([10], "float32", "A")
    module = kernel([buffer], tir.Evaluate(tir.call_extern("handle", "touch", call("tl.access_ptr", buffer[at], 1, 3))))
    assert [it.operation for it in adapter.check(module).unanalyzed] == ["tirx.call_extern"]
    assert "if at < 10 and 0 <= at:" in legalized(module).script()


def test_installing_changes_the_key_of_tilelangs_cache():
    ours = KernelCache._get_base_key()
    adapter.uninstall()
    assert ours != KernelCache._get_base_key()
    assert tilelang.transform.LegalizeSafeMemoryAccess is not adapter.LegalizeSafeMemoryAccess


def test_tilelangs_switch_turns_the_pass_off():
    config = {"tl.disable_safe_memory_legalize": True}
    assert "else" not in lower(MISSES["last_element"].function, config=config).kernel_source
