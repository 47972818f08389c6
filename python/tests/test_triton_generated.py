"""Under `@safe`, generated index arithmetic stays inside its tensors and gives the safe reading."""

import os
import random
import runpy

import numpy
import torch

from tileguard.triton import check, safe
from triton_device import DEVICE

USUAL_SEEDS = "0..40"
SEEDS = os.environ.get("TILEGUARD_SEEDS", USUAL_SEEDS)
BLOCK = 16
SOURCE = """
import triton
import triton.language as tl
from triton.language import maximum, minimum, where

@triton.jit
def generated(Keys, X, Gathered, Counts, n):
    at = tl.program_id(0) * {block} + tl.arange(0, {block})
    key = tl.load(Keys + at)
    tl.store(Gathered + at, tl.load(X + {read}))
    tl.atomic_add(Counts + {write}, 1, mask={mask})
"""
# Each means the same in Triton and on NumPy's `int32`, wrapping included. That is why no dividend is negative.
FORMS = [
    "({a} + {b})",
    "({a} - {b})",
    "({a} + {scalar})",
    "({a} - {scalar})",
    "({a} * {scalar})",
    "({a} * {b})",
    "({a} ^ {b})",
    "({a} & {small})",
    "({a} >> {small})",
    "({a} << {small})",
    "(({a} & 1023) // {small})",
    "(({a} & 1023) % {small})",
    "(({a} & 63) // (({b} & 3) + 1))",
    "minimum({a}, {scalar})",
    "maximum({a}, {scalar})",
    "where({a} < {scalar}, {a}, {b})",
]


def index(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(["at", "at", "key"])
    scalar = rng.choice(["n", "n", 0, 2, 7, -3, 2**30 + 1, 2**31 - 5])
    a, b = index(rng, depth - 1), index(rng, depth - 1)
    return rng.choice(FORMS).format(a=a, b=b, scalar=scalar, small=rng.choice([1, 3, 7, 16, 31]))


def safe_reading(texts, keys, x, bins, n):
    """What `Gathered` and `Counts` have to hold."""
    scope = {"at": numpy.arange(len(keys), dtype="int32"), "key": keys, "n": n}
    read, write, mask = (eval(texts[name], vars(numpy), scope) for name in ("read", "write", "mask"))
    gathered = [x[at] if 0 <= at < len(x) else 0 for at in read]
    return gathered, numpy.bincount(write[mask & (write >= 0) & (write < bins)], minlength=bins).tolist()


def test_generated_indices_give_the_safe_reading(tmp_path):
    proved = guarded = 0
    for seed in range(*map(int, SEEDS.split(".."))):
        rng = random.Random(seed)
        texts = {"read": index(rng, 3), "write": index(rng, 3), "mask": f"{index(rng, 1)} {rng.choice('<>')} n"}
        # Triton reads a kernel's source from its file.
        (path := tmp_path / f"seed_{seed}.py").write_text(SOURCE.format(block=BLOCK, **texts))
        kernel = safe(runpy.run_path(str(path))["generated"])
        for _ in range(3):
            blocks, n, size, bins = rng.randint(1, 3), rng.randint(-2, 40), rng.randint(0, 70), rng.randint(0, 70)
            choices = [*range(-5, 75), -(2**31), 2**31 - 1]
            keys, x = numpy.array(rng.choices(choices, k=blocks * BLOCK), "int32"), list(range(1, size + 1))
            contents = [keys, x, [-1] * len(keys), [0] * bins]
            tensors = [torch.tensor(values, dtype=torch.int32, device=DEVICE) for values in contents]
            kernel[(blocks,)](*tensors, n)
            found = tuple(tensor.tolist() for tensor in tensors[2:])
            assert found == safe_reading(texts, keys, x, bins, n), f"seed {seed}: {texts}"
            sites = check(kernel, (blocks,), *tensors, n).sites
            verdicts = [site.verdict == "proved" for site in sites if site.buffer in ("X", "Counts")]
            proved, guarded = proved + sum(verdicts), guarded + verdicts.count(False)
    # The usual seeds give 111 and 129. Any other range may be as short as one.
    assert SEEDS != USUAL_SEEDS or (proved >= 105 and guarded >= 120), (proved, guarded)
