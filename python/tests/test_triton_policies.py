"""Traps, counts, the suggested contract, and the second proof."""

from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import tileguard
from tileguard.triton import check, dropped, safe
from triton_device import DEVICE
from ttir_interpreter import AssertionFailed


def double(X, Out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, tl.load(X + at - 1, mask=at != 101) * 2)


def launch(size):
    return torch.ones(size, device=DEVICE), torch.zeros(size + 10, device=DEVICE), 64


@pytest.mark.skipif(DEVICE != "cpu", reason="a trap takes the GPU from the process")
def test_a_trap_stops_only_a_launch_that_goes_outside():
    @safe(on_oob="trap")
    @triton.jit
    def gather(Keys, Table, Out, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(Out + at, tl.load(Table + tl.load(Keys + at), mask=at < 3, other=-1))

    table, out = torch.arange(10.0), torch.zeros(4)
    gather[(1,)](torch.tensor([9, 0, 4, 99]), table, out, 4)
    assert out.tolist() == [9, 0, 4, -1]
    for key in (10, -1):
        with pytest.raises(AssertionFailed, match="outside its tensor"):
            gather[(1,)](torch.tensor([9, key, 4, 0]), table, out, 4)


def test_dropped_counts_the_elements_of_each_site():
    kernel, arguments = safe(triton.jit(double)), launch(100)
    found = dropped(kernel, (2,), *arguments)
    # One before the start, and 27 past the end, of which the kernel's own mask leaves one out.
    assert [(it.buffer, it.access, it.count) for it in found] == [("X", "read", 27), ("Out", "write", 18)]
    assert found[0].file == __file__ and arguments[1][:101].tolist() == [0] + [2] * 100
    assert [it.count for it in dropped(triton.jit(double), lambda meta: (128 // meta["BLOCK"],), *launch(200))] == [1]


def test_check_suggests_a_contract():
    @triton.jit
    def clear(Out, BLOCK: tl.constexpr):
        tl.store(Out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0)

    report = check(clear, (2,), torch.zeros(100), 64)
    assert "num_programs(0) * 64 <= (span of Out)" in report.suggest and report.suggest in str(report)
    assert check(clear, (2,), torch.zeros(128), 64).suggest is None


@pytest.mark.parametrize("right, wrong", [("predicate = 2", "predicate = 3"), ("arith.andi", "arith.ori")])
def test_the_second_proof_refuses_a_broken_mask(monkeypatch, right, wrong):
    def broken(text):
        return text.replace(right, wrong) if '"tt.func"' in text else text

    write = Path.write_text
    monkeypatch.setattr(Path, "write_text", lambda path, text, *rest: write(path, broken(text), *rest))
    with pytest.raises(tileguard.Error, match="is not proved"):
        safe(triton.jit(double))[(2,)](*launch(100))
