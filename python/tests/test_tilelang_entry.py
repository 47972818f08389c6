"""Each way by which users of TileLang come to a kernel. They run on the CPU, and on a GPU where there is one."""

import inspect

import pytest
import tilelang
import tilelang.language as T
import torch
from tilelang import tvm
from tilelang.autotuner import AutoTuner

import tileguard
import tileguard.tilelang as adapter
from tilelang_support import lower

ON_CPU = {"target": "c", "execution_backend": "cython"}
BACK_ENDS = [("cpu", ON_CPU)]
BACK_ENDS += [("cuda", {"execution_backend": it}) for it in ("tvm_ffi", "cython") if torch.cuda.is_available()]
pytestmark = pytest.mark.usefixtures("installed")


def strided(step=2):
    """TileLang's own pass lets this run off the end of `A`, as it takes the wrap of the cast for none."""

    @T.prim_func
    def main(K: T.Tensor((8,), "int32"), A: T.Tensor((100,), "int32")):
        with T.Kernel(8) as block:
            A[T.truncmod(K[block] * step | 1, 100)] = 1

    return main


def is_guarded(kernel):
    padded = torch.zeros(300, dtype=torch.int32)
    kernel(torch.arange(-4, 4).int(), padded[100:200])
    return padded[101] == 1 and not padded[:100].any()


def test_a_function_that_was_called_before_gets_a_guarded_kernel():
    function = tilelang.jit(**ON_CPU)(strided)
    adapter.uninstall()
    own = function(2)
    adapter.install()
    assert function(2) is not own and function(2) is function(2) and is_guarded(function(2))
    adapter.uninstall()
    assert function(2) is own and not is_guarded(own)


def test_a_worker_process_guards_its_kernels():
    (kernel,) = tilelang.par_compile([strided(-2)], executor="process", **ON_CPU)
    assert is_guarded(kernel)


def test_the_autotuner_keeps_its_results_apart():
    tuner, parameters = AutoTuner(strided, [{"step": 2}]), inspect.signature(strided).parameters
    tuned = tilelang.autotune(configs=[{"step": 2}])(tilelang.jit(**ON_CPU)(strided))
    ours, tuned._tuner_cache["key"] = tuner.generate_cache_key(parameters, {}), "kernel"
    adapter.uninstall()
    assert ours != tuner.generate_cache_key(parameters, {}) and not tuned._tuner_cache


def test_tilelangs_switch_gives_back_all_its_passes():
    @T.prim_func
    def main(K: T.Tensor((128,), "int32"), A: T.Tensor((128, 8), "int32"), limit: T.int32):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            for step in T.serial(8):
                if K[thread] > limit:
                    A[thread + 1, step] = 1

    config = {"tl.disable_safe_memory_legalize": True, "tl.enable_lower_ldgstg_predicated": True}
    held, ours = lower(main).kernel_source, lower(main, config=config).kernel_source
    adapter.uninstall()
    assert held != ours == lower(main, config=config).kernel_source


@pytest.mark.parametrize("variant", [None, "basic"])
def test_a_back_end_may_take_a_part_of_a_held_pass(variant):
    module = tvm.IRModule({"main": strided()})
    assert tvm.ir.structural_equal(tvm.s_tir.transform.HoistIfThenElse(variant).passes[0](module), module)


def doubled(dtype):
    @T.prim_func
    def main(A: T.Tensor((1024,), dtype), B: T.Tensor((1024,), dtype), C: T.Tensor((1024,), dtype)):
        with T.Kernel(8, threads=16) as block:
            for at in T.Parallel(128):
                B[block * 128 + at] = A[block * 128 + at] * 2
            T.copy(A[block * 128 : block * 128 + 128], C[block * 128 : block * 128 + 128])

    return main


@pytest.mark.parametrize("device, options", BACK_ENDS)
def test_a_view_that_is_not_aligned_gets_a_build_of_its_own(device, options, monkeypatch):
    kernel, own, builds = tilelang.compile(doubled("float32"), out_idx=[2], **options), tilelang.compile, []
    monkeypatch.setattr(tilelang, "compile", lambda *given, **named: builds.append(own(*given, **named)) or builds[-1])
    adapter.uninstall()
    for first, second, count in [(0, 4, 0), (1, 0, 1), (5, 0, 1), (0, 2, 2)]:
        a, b = torch.randn(1040, device=device)[first:][:1024], torch.zeros(1040, device=device)[second:][:1024]
        assert torch.equal(kernel(a, b), a) and torch.equal(b, a * 2) and len(builds) == count
    assert "(uint64_t)(A)" in builds[0].get_kernel_source() and "(uint64_t)(B)" not in builds[0].get_kernel_source()


def test_a_view_that_is_not_aligned_for_its_elements_is_refused():
    @T.prim_func
    def main(A: T.Tensor((64,), "uint8")):
        with T.Kernel(16) as block:
            T.view(A, (16,), "int32")[block] = -1

    kernel, padded = tilelang.compile(main, **ON_CPU), torch.zeros(72, dtype=torch.uint8)
    with pytest.raises(
        tileguard.Error, match="`A` is used in elements of 4 bytes, and its address is only aligned to 1"
    ):
        kernel(padded[1:65])
    kernel(padded[4:68])
    assert padded.tolist() == [0] * 4 + [255] * 64 + [0] * 4


def test_indices_that_the_kernel_overwrites_through_another_parameter_are_guarded():
    @T.prim_func
    def main(K: T.Tensor((8,), "int32"), Out: T.Tensor((8,), "int32"), A: T.Tensor((8,), "int32")):
        with T.Kernel(8) as block:
            if K[block] >= 0 and K[block] < 8:
                for step in T.serial(2):
                    Out[block] = 12 + step
                    A[K[block]] = 1

    kernel = tilelang.compile(main, **ON_CPU)
    for is_in_place, written in [(False, 8), (True, 0)]:
        keys, padded = torch.arange(8).int(), torch.zeros(16).int()
        kernel(keys, keys if is_in_place else keys.clone(), padded[:8])
        assert padded.tolist() == [1] * written + [0] * (16 - written)


def test_a_size_that_its_type_cannot_hold_is_refused():
    def mark_last(size):
        @T.prim_func
        def main(A: T.Tensor((size,), "int8")):
            with T.Kernel(1):
                A[size - 1] = 1

        return tilelang.compile(main, **ON_CPU)

    # Its pages are never touched, but for the last.
    large = torch.empty(2**31 + 16, dtype=torch.int8)
    large[-1] = 0
    with pytest.raises(tileguard.Error, match="`A` has a size or a stride of 2147483664"):
        mark_last(T.dynamic("n"))(large)
    mark_last(T.dynamic("n", "int64"))(large)
    assert large[-1] == 1


def staged(rows):
    @T.prim_func
    def main(A: T.Tensor((64, 64), "float16"), B: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((32, 64), "float16")
            T.copy(A[0:rows, :], tile[0:rows, :])
            T.copy(tile, B[0:32, :])

    return main


@pytest.mark.parametrize("rows, verdicts", [(32, {"proved"}), (64, {"proved", "unsafe"})])
def test_check_takes_a_kernel_as_its_user_has_it(rows, verdicts):
    for kernel, arguments in [
        (staged(rows), ()),
        (tvm.IRModule({"main": staged(rows)}), ()),
        (tilelang.jit(staged), (rows,)),
    ]:
        report = adapter.check(kernel, *arguments, target={"kind": "cuda", "arch": "sm_80"})
        assert {site.verdict for site in report.sites} == verdicts and report.proved == (rows == 32)


def test_check_takes_tensors_and_compiled_kernels():
    @tilelang.jit
    def fill(A, count):
        size = T.const("size")
        A: T.Tensor((size,), "float32")
        with T.Kernel(1, threads=count):
            A[T.get_thread_binding()] = 1.0

    assert [adapter.check(fill, torch.zeros(100), count).proved for count in (96, 128)] == [True, False]
    assert not adapter.check(tilelang.compile(strided(), **ON_CPU)).proved
    with pytest.raises(TypeError, match="got a function"):
        adapter.check(strided)


def test_legalize_refuses_a_kernel_that_is_not_lowered():
    with pytest.raises(tileguard.Error, match="after `LowerTileOp`"):
        adapter.legalize(tvm.IRModule({"main": staged(32)}))
