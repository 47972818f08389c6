"""Triton kernels as people write them."""

import triton
import triton.language as tl


@triton.jit
def rms_norm(X, W, Y, M, N, stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr, MASK_ROWS: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    mask = columns[None, :] < N
    if MASK_ROWS:
        mask &= rows[:, None] < M
    at = rows[:, None] * stride + columns[None, :]
    x = tl.load(X + at, mask=mask, other=0.0).to(tl.float32)
    weights = tl.load(W + columns, mask=columns < N)
    scale = tl.rsqrt(tl.sum(x * x, axis=1) / N + 1e-6)
    tl.store(Y + at, x * scale[:, None] * weights[None, :], mask=mask)


@triton.jit
def layer_norm(X, W, Y, M, N, stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr, MASK_ROWS: tl.constexpr):
    """Goes along the rows twice, with pointers that it moves on."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    at = rows[:, None] * stride + columns[None, :]
    live = (rows[:, None] < M) if MASK_ROWS else tl.full((ROWS, 1), True, tl.int1)
    sums, squares, source = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32), X + at
    for start in range(0, N, COLUMNS):
        x = tl.load(source, mask=live & (columns[None, :] < N - start), other=0.0).to(tl.float32)
        sums, squares, source = sums + x, squares + x * x, source + COLUMNS
    mean = tl.sum(sums, axis=1) / N
    scale = tl.rsqrt(tl.sum(squares, axis=1) / N - mean * mean + 1e-5)
    for start in range(0, N, COLUMNS):
        mask = live & (columns[None, :] < N - start)
        x = tl.load(X + at + start, mask=mask, other=0.0).to(tl.float32)
        weights = tl.load(W + start + columns, mask=columns < N - start)
        tl.store(Y + at + start, (x - mean[:, None]) * scale[:, None] * weights[None, :], mask=mask)


@triton.jit
def matmul(
    A, B, C, M, N, K, a_stride, b_stride, c_stride, SIDE: tl.constexpr, DEPTH: tl.constexpr, MASK_K: tl.constexpr
):
    tiles_m, tiles_n = tl.cdiv(M, SIDE), tl.cdiv(N, SIDE)
    group, member = tl.program_id(0) // (8 * tiles_n), tl.program_id(0) % (8 * tiles_n)
    height = min(tiles_m - group * 8, 8)
    rows = (group * 8 + member % height) * SIDE + tl.arange(0, SIDE)
    columns, steps = member // height * SIDE + tl.arange(0, SIDE), tl.arange(0, DEPTH)
    a = A + (rows % M)[:, None] * a_stride + steps[None, :]
    b = B + steps[:, None] * b_stride + (columns % N)[None, :]
    sums = tl.zeros((SIDE, SIDE), tl.float32)
    for step in range(tl.cdiv(K, DEPTH)):
        left = K - step * DEPTH
        x = tl.load(a, mask=steps[None, :] < left, other=0.0)
        y = tl.load(b, mask=steps[:, None] < left, other=0.0) if MASK_K else tl.load(b)
        sums, a, b = tl.dot(x, y, sums), a + DEPTH, b + DEPTH * b_stride
    mask = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(C + rows[:, None] * c_stride + columns[None, :], sums, mask=mask)


@triton.jit
def add(X, Y, Out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + at, tl.load(X + at) + tl.load(Y + at))


@triton.jit
def histogram(Keys, Counts, Before, count, BLOCK: tl.constexpr):
    if tl.program_id(0) * BLOCK >= count:
        return
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    keys = tl.load(Keys + at, mask=at < count)
    tl.store(Before + at, tl.atomic_add(Counts + keys, 1, mask=at < count), mask=at < count)


@triton.jit
def walk(Bytes, Flags, Out, steps):
    """A pointer of another type that goes through a `while` and an `if`, and an atomic that takes no mask."""
    words, total, step = Bytes.to(tl.pointer_type(tl.int32)), 0, 0
    while step < steps:
        total += tl.load(words)
        if step % 2 == 0:
            words += 2
        else:
            words -= 1
        step += 1
    tl.store(Out, total + tl.atomic_cas(Flags + steps, 5, 6))


@triton.jit
def indirect(Table, Out):
    tl.store(Out, tl.load(tl.load(Table).to(tl.pointer_type(tl.float32))))


@triton.jit
def grouped(values, groups, out):
    at = tl.arange(0, 128)
    tl.store(out + at, tl.load(values + at // tl.load(groups + at).to(tl.int32)))


@triton.jit
def binned(values, counts):
    tl.atomic_add(counts + tl.load(values + tl.arange(0, 128)).to(tl.uint8).to(tl.int32), 1)
