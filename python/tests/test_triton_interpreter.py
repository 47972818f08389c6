"""The interpreter of TTIR notices what the other tests rely on it to notice."""

import pytest
import torch
import triton
import triton.language as tl

import triton_kernels as kernels
from triton_device import DEVICE
from ttir_interpreter import AssertionFailed, OutsideTensor, Unsupported

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="these kernels would fault on a GPU")


@triton.jit
def touch(X, Out, at, ACCESS: tl.constexpr):
    if ACCESS == "load":
        tl.store(Out, tl.load(X + at))
    elif ACCESS == "store":
        tl.store(X + at, 5)
    elif ACCESS == "add":
        tl.atomic_add(X + at, 4)
    else:
        tl.atomic_cas(X + at, 1, 5)


@pytest.mark.parametrize("access", ["load", "store", "add", "cas"])
def test_an_access_next_to_its_tensor_fails_even_within_another(access):
    storage = torch.ones(9, dtype=torch.int32)
    for at in (-1, 3):
        with pytest.raises(OutsideTensor, match=f"byte {4 * at} of argument 0"):
            touch[(1,)](storage[3:6], storage, at, access)
    touch[(1,)](storage[3:6], storage, 2, access)
    assert storage.tolist() == [1] * 5 + [1 if access == "load" else 5] + [1] * 3


def test_one_lane_outside_is_enough():
    x = torch.ones(128)
    with pytest.raises(OutsideTensor, match="tt.store"):
        kernels.add[(1,)](x, x, x[:127], 128)


def test_a_loaded_address_has_to_be_in_an_argument():
    out, other = torch.ones(1), torch.ones(1)
    with pytest.raises(OutsideTensor):
        kernels.indirect[(1,)](torch.tensor([other.data_ptr()]), out)


def test_a_division_by_zero_gives_no_usable_index():
    with pytest.raises(OutsideTensor):
        kernels.grouped[(1,)](torch.ones(128), torch.zeros(128, dtype=torch.uint8), torch.ones(128))


def test_an_unknown_operation_is_refused_even_if_it_is_not_reached():
    @triton.jit
    def cosine(X):
        if tl.program_id(0) > 0:
            tl.store(X, tl.cos(tl.load(X)))

    with pytest.raises(Unsupported, match="math.cos"):
        cosine[(1,)](torch.ones(1))


def test_an_assertion_fails_if_any_lane_does():
    @triton.jit
    def positive(X):
        tl.device_assert(tl.load(X + tl.arange(0, 4)) > 0, "not positive")

    positive[(1,)](torch.tensor([1.0, 2, 3, 4]), debug=True)
    with pytest.raises(AssertionFailed, match="not positive"):
        positive[(1,)](torch.tensor([1.0, 2, float("nan"), 4]), debug=True)


def test_atomics_have_64_bits_and_see_each_other():
    @triton.jit
    def combine(Out, Values):
        lanes = tl.arange(0, 4)
        values, same, on = tl.load(Values + lanes), lanes * 0, lanes < 3
        tl.atomic_add(Out + same, values, mask=on)
        tl.atomic_max(Out + 1 + same, values, mask=on)
        tl.atomic_min(Out + 2 + same, values, mask=on)
        tl.atomic_or(Out + 3 + same, values, mask=lanes < 2)
        tl.atomic_add(Out + 4, tl.sum(on.to(tl.int64)))

    out = torch.zeros(5, dtype=torch.int64)
    combine[(2,)](out, torch.tensor([2**40, 3, -1, 2**50]))
    assert out.tolist() == [2 * (2**40 + 2), 2**40, -1, 2**40 + 3, 6]
