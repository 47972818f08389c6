"""Under `@safe`, generated index arithmetic stays inside its tensors and gives the safe reading."""

import operator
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
# No dividend is negative, since Triton and NumPy round such a quotient differently.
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


class Lanes:
    """A value in 32 bits, and as it is meant. Sums and products are meant whole, and operators on bits are a hash."""

    def __init__(self, narrow, meant=None, is_clear=True):
        self.narrow = numpy.asarray(narrow).astype("int32")
        self.meant = self.narrow.astype("int64") if meant is None else meant
        self.is_clear = is_clear
        """What overflows and is then compared, clamped or shifted down is not: that depends on the rest of the kernel."""


def lifted(function, kind):
    def apply(*operands):
        operands = [it if isinstance(it, Lanes) else Lanes(it) for it in operands]
        meant = function(*(it.meant for it in operands)) if kind in ("amount", "clamp") else None
        result = Lanes(function(*(it.narrow for it in operands)), meant, all(it.is_clear for it in operands))
        for wrapped in (it for it in operands if (it.narrow != it.meant).any()):
            # Triton may fold an operator that changes nothing, as in `x ^ 0`.
            result.is_clear &= kind == "amount" or (kind == "hash" and (result.narrow != wrapped.narrow).any())
        return result

    return apply


for kind, names in [("amount", "add sub mul lshift"), ("hash", "xor and floordiv mod"), ("test", "lt gt rshift")]:
    for name in names.split():
        setattr(Lanes, f"__{name}__", lifted(getattr(operator, f"__{name}__"), kind))
FUNCTIONS = {name: lifted(getattr(numpy, name), "clamp") for name in ("minimum", "maximum")}
FUNCTIONS["where"] = lifted(numpy.where, "amount")


def safe_reading(texts, keys, x, bins, n):
    """What `Gathered` and `Counts` have to hold, if that is clear."""
    scope = {"at": Lanes(numpy.arange(len(keys))), "key": Lanes(keys), "n": n}
    values = [eval(texts[name], FUNCTIONS, scope) for name in ("read", "write", "mask")]
    read, write, mask = (value.meant for value in values)
    gathered = [x[at] if 0 <= at < len(x) else 0 for at in read]
    counts = numpy.bincount(write[(mask == 1) & (write >= 0) & (write < bins)], minlength=bins).tolist()
    return (gathered, counts) if all(value.is_clear for value in values) else None


def test_generated_indices_give_the_safe_reading(tmp_path):
    proved = guarded = compared = 0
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
            wanted = safe_reading(texts, keys, x, bins, n)
            assert wanted in (found, None), f"seed {seed}: {texts}"
            compared += wanted is not None
            sites = check(kernel, (blocks,), *tensors, n).sites
            verdicts = [site.verdict == "proved" for site in sites if site.buffer in ("X", "Counts")]
            proved, guarded = proved + sum(verdicts), guarded + verdicts.count(False)
    # The usual seeds give 111, 129 and 97. Any other range may be as short as one.
    assert SEEDS != USUAL_SEEDS or (proved >= 105 and guarded >= 120 and compared >= 90), (proved, guarded, compared)
