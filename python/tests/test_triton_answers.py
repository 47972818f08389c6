"""A mended launch gives the answer that was meant: for overflows, rows, views, and whatever a kernel takes."""

import random
import re

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tileguard
import triton_kernels as kernels
from tileguard.triton import check, safe, settle
from triton_device import DEVICE, is_mended


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def counting(*shape):
    return torch.arange(float(torch.Size(shape).numel()), device=DEVICE).reshape(shape).clone()


def indices(*values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def meta(*shape):
    return torch.empty(shape, dtype=torch.int8, device="meta")


def causes(report):
    return [site.cause for site in report.sites if site.cause]


@triton.jit
def heads(X, Out, length, width):
    batch = tl.program_id(0)
    start = batch * length * width
    tl.store(Out + batch, tl.load(X + start))


@pytest.mark.parametrize("length, batches", [(2**17, 3), (2**19, 2)], ids=["below zero", "back inside"])
def test_an_offset_that_overflows_is_named_and_widened(length, batches):
    x, out = torch.empty(batches, length, 8192, dtype=torch.int8, device=DEVICE), zeros(batches, dtype=torch.int8)
    x[:, 0, 0] = torch.arange(1, batches + 1)
    report = check(heads, (batches,), x, out, length, 8192)
    assert causes(report) == ["overflow"]
    assert f"the `*` at {__file__}:{report.sites[0].line - 1} overflows 32 bits" in str(report)
    compiled = safe(heads)[(batches,)](x, out, length, 8192)
    assert out.tolist() == list(range(1, batches + 1)) and "arith.cmpi" not in compiled.asm["ttir"]


def test_a_launch_that_cannot_overflow_keeps_its_code_and_gets_a_forecast():
    arguments = counting(4, 16, 1024), zeros(4), 16, 1024
    assert not is_mended(safe(heads)[(4,)](*arguments))
    forecast = check(heads, (4,), *arguments).forecast
    assert (forecast.quantity, forecast.now, forecast.overflows_at) == ("num_programs(0)", 4, 2**17 + 1)
    for batches, is_proved in [(2**17, True), (2**17 + 1, False)]:
        assert check(heads, (batches,), meta(batches, 16, 1024), meta(batches), 16, 1024).proved == is_proved


@triton.jit
def column_sum(X, Out, rows, pitch):
    total = 0
    for row in range(rows):
        total += tl.load(X + row * pitch).to(tl.int32)
    tl.store(Out, total)


def test_an_overflow_in_a_loop_is_widened():
    x, out = torch.empty(4, 2**30, dtype=torch.int8, device=DEVICE), zeros(1, dtype=torch.int32)
    x[:, 0] = torch.tensor([1, 2, 4, 8])
    safe(column_sum)[(1,)](x, out, 4, 2**30)
    assert out.item() == 15


@triton.jit
def first_bytes(X, Out, rows, pitch, FORM: tl.constexpr):
    """Each form reads the start of its row, and has an overflow in another place."""
    row = tl.program_id(0)
    if FORM == "unsigned":
        byte = tl.load(X + row.to(tl.uint32) * pitch)
    elif FORM == "quotient":
        byte = tl.load(X + row * pitch * 4 // 4)
    elif FORM == "shift":
        byte = tl.load(X + (row * pitch * 4 >> 2))
    elif FORM == "cast":
        byte = tl.load(X + (row.to(tl.int64) * pitch).to(tl.int32))
    elif FORM == "mask":
        byte = tl.load(X + row.to(tl.int64) * pitch, row.to(tl.int64) * pitch < rows * pitch, other=0)
    elif FORM == "branch":
        byte = tl.zeros((), tl.int8)
        if row.to(tl.int64) * pitch < rows * pitch:
            byte = tl.load(X + row.to(tl.int64) * pitch)
    else:
        byte = tl.zeros((), tl.int8)
        for at in range(tl.cdiv(rows * pitch, pitch)):
            byte += tl.load(X + at.to(tl.int64) * pitch, at == row, other=0)
    tl.store(Out + row, byte)


@pytest.mark.parametrize("form", ["unsigned", "quotient", "shift", "cast", "mask", "branch", "loop"])
def test_an_overflow_is_found_wherever_it_has_a_say(form):
    x, out = torch.empty(5, 2**30, dtype=torch.int8, device=DEVICE), zeros(5, dtype=torch.int8)
    x[:, 0] = torch.arange(1, 6)
    assert "overflow" in causes(check(first_bytes, (5,), x, out, 5, 2**30, form))
    safe(first_bytes)[(5,)](x, out, 5, 2**30, form)
    assert out.tolist() == [1, 2, 3, 4, 5]
    assert check(first_bytes, (5,), meta(5, 64), out, 5, 64, form).proved


@pytest.mark.parametrize("terms", [1, 2])
def test_an_offset_that_is_summed_over_lanes_is_widened(terms):
    @triton.jit
    def summed(X, Out, stride, TERMS: tl.constexpr):
        tl.store(Out, tl.load(X + tl.sum(tl.where(tl.arange(0, 2) < TERMS, stride * (2 // TERMS), 0))))

    x = torch.empty(3, 2**30, dtype=torch.int8, device=DEVICE)
    x[2, 0] = 7
    safe(summed)[(1,)](x, out := zeros(1, dtype=torch.int8), 2**30, terms)
    assert out.item() == 7


def test_a_counter_that_would_wrap_is_widened():
    @triton.jit
    def count(Out, end, step):
        for _ in range(0, end, step):
            tl.atomic_add(Out, 1.0)

    out = zeros(1)
    assert causes(check(count, (1,), out, 2**31 - 5, 2**30)) == ["overflow"]
    safe(count)[(1,)](out, 2**31 - 5, 2**30)
    assert out.item() == 2


@pytest.mark.parametrize("dtype, rows", [(torch.uint8, 256), (torch.int16, 9000)])
def test_an_index_of_a_narrow_type_is_widened(dtype, rows):
    @triton.jit
    def look_up(Book, Codes, Out):
        tl.store(Out + tl.program_id(0), tl.load(Book + tl.load(Codes + tl.program_id(0)) * 8))

    safe(look_up)[(2,)](counting(rows, 8), indices(1, rows - 1).to(dtype), out := zeros(2))
    assert out.tolist() == [8, 8 * (rows - 1)]


@triton.jit
def stirred(Table, Keys, Out, size, FORM: tl.constexpr):
    lane = tl.arange(0, 8)
    hashed = lane * 1103515245 + 12345
    if FORM == "keep":
        at = tl.load(Keys) * 8 + lane
        value = tl.where(at * 1103515245 + 12345 > 0, tl.load(Table + at), -1)
    elif FORM == "remainder":
        value = tl.load(Table + size + (hashed - hashed // size * size))
    elif FORM == "low bits":
        value = tl.load(Table + (hashed - (hashed >> 4 << 4)))
    else:
        value = tl.load(Table + (lane * 100).to(tl.uint8) * 3)
    tl.store(Out + lane, value)


@pytest.mark.parametrize("form", ["keep", "remainder", "low bits", "byte"])
def test_a_wrap_that_is_meant_gives_the_same_bits(form):
    arguments, wanted, out = (counting(256), indices(3)), zeros(8), zeros(8)
    stirred[(1,)](*arguments, wanted, 100, form)
    safe(stirred)[(1,)](*arguments, out, 100, form)
    assert torch.equal(out, wanted) and set(causes(check(stirred, (1,), *arguments, out, 100, form))) <= {"data"}


@triton.jit
def buckets(Table, Out, pitch):
    lane = tl.arange(0, 16)
    tl.store(Out + lane, tl.load(Table + tl.program_id(0) * pitch + ((lane * 1664525 * 4099) >> 20 & 63)))


def test_the_wrap_of_a_hash_stays_even_beside_an_overflow():
    table, out = torch.empty(3, 2**30, dtype=torch.int8, device=DEVICE), zeros(16, dtype=torch.int8)
    table[:, :64] = torch.arange(64)
    assert check(buckets, (2,), table, out, 2**30).proved
    assert is_mended(safe(buckets)[(3,)](table, out, 2**30))
    assert out.tolist() == [lane * 1664525 * 4099 >> 20 & 63 for lane in range(16)]


@triton.jit
def bump_tiles(X, pitch, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    tl.atomic_add(X + rows[:, None] * pitch + columns[None, :], 1.0)


@pytest.mark.parametrize("rows, columns", [(5, 12), (8, 21), (1, 3), (7, 16), (9, 33), (2, 2)])
def test_missing_masks_are_mended_in_every_row(rows, columns):
    x, grid = zeros(rows, columns), (triton.cdiv(rows, 4), triton.cdiv(columns, 8))
    safe(bump_tiles)[grid](x, columns, 4, 8)
    assert (x == 1).all()
    if rows > 1 and columns % 8:
        assert "is outside a row of `X`" in str(check(bump_tiles, grid, x, columns, 4, 8))


@triton.jit
def bump_planes(X, plane, pitch, width):
    at, columns = X + tl.program_id(0) * plane + tl.arange(0, 4)[:, None] * pitch, tl.arange(0, 4)[None, :]
    for _ in range(0, width, 4):
        tl.atomic_add(at + columns, 1.0)
        at += 4


def test_each_axis_of_three_is_held_to_its_size():
    x = zeros(2, 3, 6)
    safe(bump_planes)[(2,)](x, 18, 6, 6)
    assert (x == 1).all()


@pytest.mark.parametrize("width", [6, 4, 11])
def test_a_column_is_held_in_rows_that_are_loaded(width):
    @triton.jit
    def scatter_rows(X, Rows, Out, width):
        for start in range(0, width, 8):
            columns = start + tl.arange(0, 8)
            values = tl.load(X + tl.program_id(0) * width + columns)
            tl.store(Out + tl.load(Rows + tl.program_id(0)) * width + columns, values)

    safe(scatter_rows)[(3,)](x := counting(3, width), indices(2, 1, 0), out := zeros(3, width), width)
    assert torch.equal(out, x.flip(0))


@pytest.mark.parametrize("shape", [(24,), (3, 8), (6, 4)])
def test_a_flat_kernel_gets_a_flat_mask_at_any_shape(shape):
    @triton.jit
    def shifted(X, Out):
        at = tl.program_id(0) * 8 + tl.arange(0, 8)
        tl.store(Out + at + 3, tl.load(X + at - 1))

    safe(shifted)[(3,)](counting(*shape), out := zeros(*shape))
    assert out.flatten().tolist() == [0] * 4 + list(range(20))


@triton.jit
def windows(X, Out, count, hop):
    at = tl.program_id(0) * hop + tl.arange(0, 8)
    tl.store(Out + tl.program_id(0), tl.sum(tl.load(X + at, at < count, other=0.0)))


@pytest.mark.parametrize("hop", [8, 6, 3, 12], ids=["flat", "by rows", "sliding", "merged"])
def test_a_kernel_that_means_to_cross_rows_is_proved(hop):
    assert check(windows, (36 // hop,), counting(2, 3, 6), zeros(12), 36, hop).proved


def test_the_gaps_of_a_view_are_not_its_elements():
    view, out = counting(4, 6)[:, :4], zeros(2)
    assert causes(check(windows, (2,), view, out, 16, 8)) == ["view"]
    with pytest.raises(tileguard.Error, match=r'answers.py:\d+: this read may leave the tensor `X`.*bounds="storage"'):
        safe(windows)[(2,)](view, out, 16, 8)
    safe(windows, bounds="tensor")[(2,)](view, out, 16, 8)
    assert out.tolist() == [0 + 1 + 2 + 3 + 6 + 7, 8 + 9 + 12 + 13 + 14 + 15]
    assert not is_mended(safe(windows, bounds={"X": "storage"})[(2,)](view, out, 16, 8))
    assert out.tolist() == [sum(range(8)), sum(range(8, 16))]


def test_a_view_is_not_called_unsafe_for_being_hard_to_describe():
    @triton.jit
    def by_words(X, Out, pitch):
        tl.store(Out, tl.load(X.to(tl.pointer_type(tl.int32)) + pitch + 1))

    assert check(by_words, (1,), zeros(2, 16, dtype=torch.int8)[:, :8], zeros(1), 4).proved
    odd = zeros(2, 17, dtype=torch.int8)[:, :8]
    assert causes(check(safe(by_words, bounds="tensor"), (1,), odd, zeros(1), 4)) == ["unproved"]


def test_nothing_is_asked_where_both_meanings_agree():
    room = zeros(3, 16)
    safe(bump_tiles)[(1, 1)](room[:, :8], 16, 4, 8)
    assert room.sum(1).tolist() == [8, 8, 8]


@triton.jit
def pick(X, Index, Out):
    at = tl.arange(0, 4)
    tl.store(Out + at, tl.load(X + tl.load(Index + at)))


def test_a_loaded_index_is_held_to_the_storage_if_that_is_meant():
    arguments = counting(10)[2:4], indices(-2, 7, 8, -3), zeros(4)
    with pytest.raises(tileguard.Error, match="Choose what is meant"):
        safe(pick)[(1,)](*arguments)
    safe(pick, bounds="storage")[(1,)](*arguments)
    assert arguments[2].tolist() == [0, 9, 0, 0]


def test_launches_that_differ_only_in_their_storage_or_their_rows_are_told_apart():
    kernel, whole = safe(bump_tiles), zeros(2, 6)
    kernel[(1, 1)](whole, 6, 2, 8)
    with pytest.raises(tileguard.Error, match="Choose what is meant"):
        kernel[(1, 1)](zeros(12), 6, 2, 8), kernel[(1, 1)](zeros(20)[:12], 6, 2, 8)
    assert (whole == 1).all()


def test_loaded_data_is_a_cause_of_its_own_and_can_be_settled():
    x, out = counting(50), zeros(4)
    assert causes(check(pick, (1,), x, indices(0, 1, 2, 3), out)) == ["data"]
    assert settle(pick, (1,), x, indices(0, 49, 2, 3), out).proved
    assert "50 is outside the span of `X`" in str(settle(pick, (1,), x, indices(0, 50, 2, 3), out))
    many = torch.arange(200, dtype=torch.int32, device=DEVICE)
    bins, before = zeros(200, dtype=torch.int32), zeros(200, dtype=torch.int32)
    assert settle(kernels.histogram, (4,), many, bins, before, 200, 64).proved
    assert causes(settle(kernels.histogram, (4,), many + 1, bins, before, 200, 64)) == ["outside"]
    assert causes(settle(kernels.histogram, (4,), many, bins, many, 200, 64)) == ["data"]


def test_a_write_through_an_index_that_is_not_there_is_dropped():
    @triton.jit
    def count(Index, Out):
        tl.atomic_add(Out + tl.load(Index + tl.arange(0, 8)), 1.0)

    out = zeros(3)
    safe(count)[(1,)](indices(2, 1, 2), out)
    assert out.tolist() == [0, 1, 2]


@pytest.mark.parametrize("form", ["rebased", "swapped", "linked"])
def test_pointers_that_a_loop_exchanges_are_mended(form):
    @triton.jit
    def chase(X, Next, FORM: tl.constexpr):
        here, there = X, X + 1
        for step in range(4):
            tl.atomic_add(here, 1.0)
            if FORM == "rebased":
                here = X + tl.load(Next + step)
            elif FORM == "swapped":
                here, there = there, here + 2
            else:
                here, there = there, there + tl.load(Next + step)

    safe(chase)[(1,)](x := zeros(3), indices(1, 7, 2, 0), form)
    assert x.tolist() == [1, 1, 1]


def test_a_negative_dividend_is_hidden_from_the_vectorizer():
    @triton.jit
    def wrapped(Out):
        at = tl.arange(0, 512)
        tl.store(Out + at, 1.0, mask=(at - 32) // 32 < 0)

    out = zeros(1)
    assert "negative dividend" in str(check(wrapped, (1,), out))
    assert "inline_asm" in safe(wrapped)[(1,)](out).asm["ttir"] and out.item() == 1


@triton.jit
def to_either(Pair, sizes, BY_LANE: tl.constexpr):
    at = tl.arange(0, 8)
    if BY_LANE:
        target = tl.where(at % 2 == 0, Pair[0] + at, Pair[1] + at)
    else:
        target = Pair[0] + at
        if tl.program_id(0) == 1:
            target = Pair[1] + at
    tl.store(target, 1.0, at < sizes[1])


@pytest.mark.parametrize("by_lane, wanted", [(False, [6, 3]), (True, [3, 1])])
def test_tuples_and_chosen_pointers_are_followed(by_lane, wanted):
    pair = zeros(6), zeros(3)
    report = check(to_either, (2,), pair, (1, 6), by_lane)
    assert [(site.buffer, site.verdict) for site in report.sites] == [("Pair[0]", "proved"), ("Pair[1]", "unsafe")]
    safe(to_either)[(2,)](pair, (1, 6), by_lane)
    assert [tensor.sum() for tensor in pair] == wanted


@triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 64, 128)], key=[])
@triton.heuristics({"IS_EVEN": lambda given: given["n"] % 16 == 0})
@triton.jit
def fill(Out, n, BLOCK: tl.constexpr, IS_EVEN: tl.constexpr):
    tl.static_assert(BLOCK <= 64)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, 1.0, None if IS_EVEN else at < n)


def test_every_config_and_heuristic_is_judged_and_mended():
    def grid(given):
        return (triton.cdiv(given["n"], given["BLOCK"]),)

    assert check(fill, grid, zeros(64), 64).proved and check(fill, grid, zeros(50), 50).proved
    assert [site.inputs["BLOCK"] for site in check(fill, grid, zeros(48), 48).sites if site.failure] == [64]
    safe(fill)[grid](out := zeros(48), 48)
    assert (out == 1).all()


def test_assembly_is_unanalyzed_if_it_may_touch_memory():
    @triton.jit
    def through(Out, ASSEMBLY: tl.constexpr):
        tl.store(Out, tl.inline_asm_elementwise(ASSEMBLY, "=r,l", [Out.to(tl.int64)], tl.int32, False, 1))

    assert check(through, (1,), zeros(1), "cvt.u32.u64 $0, $1;").proved
    assert not check(through, (1,), zeros(1), "ld.global.b32 $0, [$1+4];").proved


def test_a_kept_handle_is_guarded():
    kernel, x = safe(kernels.add), counting(256)
    for handle in (kernel.warmup(x, x, x, 128, grid=(1,)), kernel[(1,)](x, x, zeros(16), 128)):
        for size in (256, 208, 16):
            handle[(3, 1, 1)](x, x, out := zeros(size), 128)
            assert torch.equal(out, 2 * x[:size])


def test_a_kept_handle_refuses_an_integer_that_it_was_not_compiled_for():
    handle = safe(windows).warmup(zeros(16), zeros(1), 16, 8, grid=(1,))
    with pytest.raises(tileguard.Error, match="`count` is 3, and this kernel was compiled for a multiple of 16"):
        handle[(1, 1, 1)](zeros(3), zeros(1), 3, 8)


def test_a_kept_handle_refuses_an_address_that_it_was_not_compiled_for():
    x = zeros(17)
    handle = safe(windows).warmup(x[:16], zeros(1), 16, 8, grid=(1,))
    handle[(1, 1, 1)](x[:16], zeros(1), 16, 8)
    with pytest.raises(tileguard.Error, match="`X` is not aligned to the 16 bytes"):
        handle[(1, 1, 1)](x[1:], zeros(1), 16, 8)


def test_a_wider_element_needs_an_aligned_address_where_it_is_reached():
    @triton.jit
    def first_word(X, Out, by_words):
        if by_words > 1:
            tl.store(Out, tl.load(X.to(tl.pointer_type(tl.int32))))

    x, out, kernel = zeros(16, dtype=torch.int8), zeros(1), safe(first_word)
    assert check(kernel, (1,), x[4:12], out, 2).proved and check(kernel, (1,), x[1:9], out, 0).proved
    assert "is not aligned to 4 bytes" in str(check(kernel, (1,), x[1:9], out, 2))
    kernel[(1,)](x[4:12], out, 2)
    with pytest.raises(tileguard.Error, match="not aligned to the 4 bytes"):
        kernel[(1,)](x[1:9], out, 2)


def test_a_descriptor_is_not_proved_and_is_refused_by_safe(monkeypatch):
    @triton.jit
    def clear(Tiles):
        Tiles.store([0, 0], tl.zeros([8, 16], tl.float32))

    monkeypatch.setattr(triton.runtime.driver.active, "launcher_cls", lambda *_: None)
    tiles = TensorDescriptor.from_tensor(zeros(8, 16), [8, 16])
    assert not check(clear, (1,), tiles).proved
    with pytest.raises(tileguard.Error, match="`Tiles` is a tensor descriptor"):
        safe(clear)[(1,)](tiles)


def test_a_kernel_is_refused_if_its_ttir_is_not_kept(monkeypatch):
    monkeypatch.setenv("TRITON_STORE_BINARY_ONLY", "1")
    monkeypatch.setattr(triton.runtime.driver.active, "launcher_cls", lambda *_: None)
    with pytest.raises(tileguard.Error, match="has kept no TTIR"):
        safe(kernels.add)[(1,)](*[zeros(2)] * 3, 2)


@pytest.mark.parametrize("masks_rows", [True, False])
def test_sizes_that_never_repeat_take_a_few_proofs_and_keep_their_vectors(masks_rows):
    kernel, handles = safe(kernels.rms_norm), set()
    for rows in random.Random(0).sample([rows for rows in range(2, 10**5) if rows % 16], 700):
        x, weights = (torch.empty(shape, dtype=torch.half, device="meta") for shape in [(rows, 240), (240,)])
        handles.add(kernel[(triton.cdiv(rows, 32),)](x, weights, x, rows, 240, 240, 32, 256, masks_rows))
    judge = next(iter(handles)).tileguard.judge.native
    assert judge.contract_count and judge.proof_count <= 12
    x, weights = torch.randn(77, 240, dtype=torch.half, device=DEVICE), torch.ones(240, dtype=torch.half, device=DEVICE)
    compiled = kernel[(3,)](x, weights, y := torch.empty_like(x), 77, 240, 240, 32, 256, masks_rows)
    assert torch.allclose(y, torch.nn.functional.rms_norm(x, (240,)), atol=0.02, rtol=0.01)
    assert is_mended(compiled) != masks_rows and not re.search(r"(ld|st)\.global\.b16", compiled.asm["ptx"])
    # A launch that the contract does not admit is judged by itself.
    assert is_mended(kernel[(3,)](x, weights, y[:70].clone(), 77, 240, 240, 32, 256, masks_rows))
