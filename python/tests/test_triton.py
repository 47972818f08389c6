"""Each launch runs: on a GPU if there is one, and in the interpreter of TTIR if not."""

import inspect
import re

import pytest
import torch
import triton
import triton.language as tl

import tileguard
import triton_kernels as kernels
from tileguard.triton import check, safe
from triton_device import DEVICE, is_mended


def normal(*shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def launch(kernel, grid, *arguments, **named):
    return kernel[grid](*arguments, **named)


def norm_launch(rows, columns, block):
    return (
        (triton.cdiv(rows, 32),),
        normal(rows, columns),
        normal(columns),
        normal(rows, columns),
        rows,
        columns,
        columns,
        32,
        block,
    )


def matmul_launch(m, n, k):
    grid = (triton.cdiv(m, 64) * triton.cdiv(n, 64),)
    return grid, normal(m, k), normal(k, n), normal(m, n), m, n, k, k, n, n, 64, 32


def open_sites(report):
    return [(site.access, site.buffer, site.verdict) for site in report.sites if site.verdict != "proved"]


def test_check_points_at_the_lines_that_lack_a_row_mask():
    report = check(kernels.rms_norm, *norm_launch(1000, 240, 256), False)
    assert open_sites(report) == [("read", "X", "unsafe"), ("write", "Y", "unsafe")]
    lines = inspect.getsource(kernels).splitlines()
    assert "tl.load(X + at" in lines[report.sites[0].line - 1] and report.sites[0].file == kernels.__file__
    assert "240000 is outside the span of `X`, which has the size 240000, with program_id(0) = 31" in str(report)


@pytest.mark.parametrize("kernel", [kernels.rms_norm, kernels.layer_norm])
@pytest.mark.parametrize("rows, masks_rows", [(1000, True), (1024, False), (1, True)])
def test_a_norm_that_stays_inside_runs_unchanged(kernel, rows, masks_rows):
    arguments = norm_launch(rows, 240, 256 if kernel is kernels.rms_norm else 64)
    assert check(kernel, *arguments, masks_rows).proved
    guarded, own = (launch(it, *arguments, masks_rows) for it in (safe(kernel), kernel))
    assert guarded.asm["ptx"] == own.asm["ptx"]


@pytest.mark.parametrize("kernel, block", [(kernels.rms_norm, 256), (kernels.layer_norm, 64)])
def test_a_norm_with_no_row_mask_gets_one_and_keeps_its_vectors(kernel, block):
    grid, x, weights, y, *sizes = norm_launch(1000, 240, block)
    compiled = launch(safe(kernel), grid, x, weights, y, *sizes, False)
    by_hand = launch(kernel, grid, x, weights, wanted := torch.empty_like(y), *sizes, True)
    accesses = [re.findall(r"(?:ld|st)\.global\S*|cp\.async\.c\S*", it.asm["ptx"]) for it in (compiled, by_hand)]
    assert is_mended(compiled) and sorted(accesses[0]) == sorted(accesses[1]) and "st.global.v4.b32" in accesses[0]
    reference = getattr(torch.nn.functional, kernel.__name__)(x, (240,), weights)
    assert torch.equal(y, wanted) and torch.allclose(y, reference, atol=0.02, rtol=0.01)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (64, 64, 32), (1000, 777, 123), (4097, 4095, 4090)])
def test_a_matmul_with_right_masks_runs_unchanged(sizes):
    grid, *arguments = matmul_launch(*sizes)
    arguments = [it.to("meta") if torch.is_tensor(it) else it for it in arguments]
    assert check(kernels.matmul, grid, *arguments, True).proved
    assert not is_mended(launch(safe(kernels.matmul), grid, *arguments, True))


def test_a_pointer_that_a_loop_moves_gets_a_mask():
    grid, a, b, c, *sizes = matmul_launch(208, 144, 80)
    assert open_sites(check(kernels.matmul, grid, a, b, c, *sizes, False)) == [("read", "B", "unsafe")]
    compiled = launch(safe(kernels.matmul), grid, a, b, c, *sizes, False)
    assert is_mended(compiled) and "ld.global.b16" not in compiled.asm["ptx"]
    assert torch.allclose(c, a @ b, atol=0.05, rtol=0.01)


def test_a_tensor_is_its_elements_and_not_its_storage():
    storage, add = torch.ones(3, 300, device=DEVICE), safe(kernels.add, bounds="tensor")
    for view, is_inside in [(storage[1, :256], True), (storage[1, :255], False), (storage[:2, :1], False)]:
        assert check(add, (2,), view, view, view, 128).proved == is_inside
    for size in [256, 255, 1, 0, 256]:
        storage.fill_(1)
        assert is_mended(launch(add, (2,), *(row[5 : 5 + size] for row in storage), BLOCK=128)) == (size < 256)
        assert storage.sum() == 900 + size


def test_an_atomic_at_a_loaded_index_is_dropped_outside():
    keys = torch.tensor([0, -1, 3, 4, 2**31 - 1, 1], dtype=torch.int32, device=DEVICE)
    counts, before = (torch.full((size,), 7, dtype=torch.int32, device=DEVICE) for size in (4, 6))
    assert open_sites(check(kernels.histogram, (3,), keys, counts, before, 6, 4)) == [("atomic", "Counts", "unknown")]
    assert is_mended(launch(safe(kernels.histogram), (3,), keys, counts, before, 6, 4))
    assert (counts.tolist(), before.tolist()) == ([8, 8, 7, 8], [7, 0, 7, 0, 0, 7])


@pytest.mark.parametrize("steps, wanted", [(2, 1 + 3 + 5), (7, 1 + 3 + 2 + 4 + 3 + 4)])
def test_pointers_are_followed_through_casts_and_control_flow(steps, wanted):
    data = torch.arange(1, 6, dtype=torch.int32, device=DEVICE).view(torch.int8)[:19]
    flags, out = (torch.full((size,), 5, dtype=torch.int32, device=DEVICE) for size in (3, 1))
    report = check(kernels.walk, (1,), data, flags, out, steps)
    assert (
        len(report.sites) == 3
        and not report.unanalyzed
        and report.sites[1].verdict == ("proved" if steps < 3 else "unknown")
    )
    launch(safe(kernels.walk, bounds="tensor"), (1,), data, flags, out, steps)
    assert out.item() == wanted


def test_a_divisor_of_zero_gives_a_quotient_of_zero():
    values, out = normal(128), normal(128)
    groups = (torch.arange(128, device=DEVICE) % 3).to(torch.uint8)
    report = check(kernels.grouped, (1,), values, groups, out)
    assert open_sites(report) == [("read", "values", "unknown")] and "division by 0" in str(report)
    compiled = launch(safe(kernels.grouped), (1,), values, groups, out)
    assert "arith.select" in compiled.asm["ttir"]
    assert torch.equal(out, values[[at % 3 and at // (at % 3) for at in range(128)]])


def test_a_float_that_does_not_fit_a_byte_stays_a_byte():
    values, counts = torch.full((128,), 1000.0, device=DEVICE), torch.zeros(256, dtype=torch.int32, device=DEVICE)
    assert open_sites(check(kernels.binned, (1,), values, counts)) == [("atomic", "counts", "unknown")]
    assert "arith.trunci" in launch(safe(kernels.binned), (1,), values, counts).asm["ttir"]
    assert counts[1000 % 256] == 128


def test_a_pointer_from_nowhere_is_listed_and_warned_of():
    out = torch.ones(1, device=DEVICE)
    table = torch.tensor([out.data_ptr()], device=DEVICE)
    assert [it.operation for it in check(kernels.indirect, (1,), table, out).unanalyzed] == ["tt.load"]
    with pytest.warns(tileguard.UnprovedWarning, match=r"triton_kernels.py:\d+: `tt.load` is not analyzed"):
        launch(safe(kernels.indirect), (1,), table, out)


@triton.jit
def shift(X, Bias, start, scale=2.0, BLOCK: tl.constexpr = 16):
    at = start + tl.arange(0, BLOCK)
    tl.store(X + at, scale if Bias is None else tl.load(Bias + at) * scale)


def test_arguments_may_change_their_kind_between_launches():
    kernel, x = safe(shift, bounds="tensor"), torch.zeros(20, device=DEVICE)
    launches = [(x, 0), (None, 1), (None, -3), (x[:8], 0), (None, 2**40), (None, 4)]
    compiled = [launch(kernel, lambda meta: (16 // meta["BLOCK"],), x, bias, start=start) for bias, start in launches]
    assert list(map(is_mended, compiled)) == [False, False, True, True, True, False]
    assert x.tolist() == [4.0] * 4 + [2.0] * 16


def test_it_can_be_tuned():
    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 256)], key=[])(safe(kernels.add))
    x, out = normal(1000), normal(1000)
    tuned[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](x, x, out)
    assert torch.equal(out, x + x)


def test_bad_uses_are_refused():
    with pytest.raises(TypeError, match="above `@triton.jit`"):
        safe(print)
    with pytest.raises(ValueError, match="`bounds` is 'view'"):
        safe(kernels.add, bounds="view")
    with pytest.raises(ValueError, match="`Z`, which is no parameter of `add`"):
        safe(kernels.add, bounds={"Z": "tensor"})


@triton.jit
def fill_by_threads(Out, value=1.0):
    tl.store(Out + tl.arange(0, tl.extra.cuda.num_threads()), value)


def test_the_options_of_a_launch_are_part_of_its_proof():
    kernel, out = safe(fill_by_threads), normal(128)
    assert [is_mended(launch(kernel, (1,), out, value=2.0, num_warps=warps)) for warps in (4, 8, 4)] == [
        False,
        True,
        False,
    ]


@pytest.mark.skipif(triton.__version__.startswith("3.6"), reason="Triton itself does not take it")
def test_a_parameter_may_be_keyword_only():
    @triton.jit
    def fill(Out, *, value=1.0):
        tl.store(Out + tl.arange(0, 128), value)

    assert is_mended(launch(safe(fill), (1,), normal(100), value=2.0))


def test_a_repeated_launch_follows_alignment_values_and_hooks():
    kernel, storage, calls = safe(fill_by_threads, bounds="tensor"), torch.zeros(400, device=DEVICE), []
    for turn, start in enumerate([0, 0, 101, 101, 204, 204], 1):
        kernel[(1,)](storage[start : start + 100], float(turn))
        if turn == 5:
            kernel.add_pre_run_hook(lambda *_, **__: calls.append(1))
    assert storage.tolist() == [2] * 100 + [0] + [4] * 100 + [0] * 3 + [6] * 100 + [0] * 96 and calls == [1]


@triton.jit
def asserts_then_stores(Flags, Out):
    tl.device_assert(tl.load(Flags) > 0)
    tl.store(Out + tl.arange(0, 128), 1.0)


def test_debugging_does_not_move_a_mask_to_another_access():
    kernel, flags, out = safe(asserts_then_stores), torch.ones(1, device=DEVICE), normal(100)
    for debug in (False, True):
        compiled = launch(kernel, (1,), flags, out, debug=debug)
        assert re.search(r"tt\.store %\S+, %\S+, %", compiled.asm["ttir"])


@triton.jit
def strides_over(Out, start, end, step):
    tl.assume(step > 0)
    for at in range(start + tl.program_id(0), end, step):
        tl.store(Out + at, 1, mask=at < end)


@pytest.mark.parametrize(
    "end, step, is_proved", [(50, 2, True), (50, -2, False), (2**31 - 1024, 1024, True), (2**31 - 1024, 4096, False)]
)
def test_a_counter_may_wrap_or_fall_whatever_is_assumed(end, step, is_proved):
    out = torch.empty(end, dtype=torch.int8, device="meta")
    assert check(strides_over, (2,), out, 0, end, step).proved == is_proved


def test_a_tensor_with_no_shape_is_refused():
    class Address:
        dtype = torch.float32

        def data_ptr(self):
            return 1024

    with pytest.raises(tileguard.Error, match="span is not known"):
        launch(safe(fill_by_threads), (1,), Address())


@triton.jit
def fill_floats(Out: tl.pointer_type(tl.float32), num_warps: tl.constexpr):
    tl.store(Out + tl.arange(0, 128), 1.0)


def test_a_span_is_counted_in_the_elements_of_the_pointer():
    for size, is_proved in [(511, False), (512, True)]:
        assert check(fill_floats, (1,), torch.empty(size, dtype=torch.uint8), 4).proved == is_proved
    with pytest.raises(tileguard.Error, match="span is not known"):
        check(fill_floats, (1,), 1024, 4)


def test_a_parameter_that_is_given_by_name_is_an_option_too():
    for size in (100, 128):
        assert launch(safe(fill_floats), (1,), normal(size, dtype=torch.float32), num_warps=8).metadata.num_warps == 8


@triton.jit(noinline=True)
def store_at(address):
    tl.store(address.to(tl.pointer_type(tl.float32)), 1.0)


@triton.jit
def calls_with_an_address(Out):
    store_at(Out.to(tl.int64))


def test_a_call_that_is_not_inlined_is_listed():
    assert [it.operation for it in check(calls_with_an_address, (1,), normal(1)).unanalyzed] == ["tt.call"]


def times(factor):
    factor = tl.constexpr(factor)

    @triton.jit
    def scale(at):
        return at * factor

    return scale


@triton.jit
def fill_at(Out, PLACE: tl.constexpr):
    tl.store(Out + tl.program_id(0) * 128 + PLACE(tl.arange(0, 128)), 1.0)


def test_two_functions_of_one_name_get_a_proof_each():
    kernel = safe(fill_at)
    assert [is_mended(launch(kernel, (1,), normal(128), times(factor))) for factor in (1, 2)] == [False, True]


def test_a_tensor_in_the_grid_counts_by_its_value():
    kernel, blocks, same = safe(fill_at), torch.tensor(1), times(1)
    assert not is_mended(launch(kernel, (blocks,), normal(128), same))
    blocks += 7
    assert is_mended(launch(kernel, (blocks,), normal(128), same))
    with pytest.raises(TypeError):
        launch(kernel, (7.5,), normal(128), same)


STEP = tl.constexpr(1)


def test_a_changed_global_variable_does_not_part_a_proof_from_its_code(monkeypatch):
    @triton.jit
    def by_step(at):
        return at * STEP

    kernel = safe(fill_at)
    assert not is_mended(launch(kernel, (1,), normal(128), by_step))
    monkeypatch.setitem(globals(), "STEP", tl.constexpr(2))
    out = normal(128, dtype=torch.float32)
    assert is_mended(launch(kernel, (1,), out, by_step)) and (out[::2] == 1).all()


def test_tritons_interpreter_is_refused(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(tileguard.Error, match="TRITON_INTERPRET"):
        safe(fill_at)
