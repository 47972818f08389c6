"""The benchmark kernels in Triton, with the masks that they need there."""

import triton
import triton.language as tl


@triton.jit
def gemm(
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    A: tl.tensor,
    B: tl.tensor,
    C: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    rows = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, k, DEPTH):
        depths = first + tl.arange(0, DEPTH)
        left = tl.load(A + rows * k + depths[None, :], (rows < m) & (depths[None, :] < k), 0.0)
        right = tl.load(B + columns * k + depths[:, None], (columns < n) & (depths[:, None] < k), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(C + rows * n + columns, sums.to(tl.float16), (rows < m) & (columns < n))


@triton.jit
def rms_norm(m: tl.tensor, n: tl.tensor, X: tl.tensor, W: tl.tensor, Y: tl.tensor, WIDTH: tl.constexpr) -> None:
    columns = tl.arange(0, WIDTH)
    at = tl.program_id(0) * n + columns
    x = tl.load(X + at, columns < n, 0.0).to(tl.float32)
    scaled = x * tl.rsqrt(tl.sum(x * x) / n + 1e-6) * tl.load(W + columns, columns < n, 0.0)
    tl.store(Y + at, scaled.to(tl.float16), columns < n)


@triton.jit
def join(
    m: tl.tensor, a: tl.tensor, b: tl.tensor, pitch: tl.tensor, A: tl.tensor, B: tl.tensor, Out: tl.tensor
) -> None:
    rows = (tl.program_id(1) * 4 + tl.arange(0, 4))[:, None]
    columns = (tl.program_id(0) * 1024 + tl.arange(0, 1024))[None, :]
    in_left, in_right = (rows < m) & (columns < a), (rows < m) & (columns < b)
    left, right = tl.load(A + rows * a + columns, in_left), tl.load(B + rows * b + columns, in_right)
    tl.store(Out + rows * pitch + columns, left, in_left)
    tl.store(Out + rows * pitch + a + columns, right, in_right)


@triton.jit
def transpose(m: tl.tensor, n: tl.tensor, A: tl.tensor, B: tl.tensor) -> None:
    rows = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None]
    columns = (tl.program_id(1) * 64 + tl.arange(0, 64))[None, :]
    inside = (rows < m) & (columns < n)
    tl.store(B + columns * m + rows, tl.load(A + rows * n + columns, inside), inside)


@triton.jit
def last_set(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(b != 0, b, a)


@triton.jit
def forward_fill(n: tl.tensor, X: tl.tensor, Y: tl.tensor) -> None:
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(Y + at, tl.associative_scan(tl.load(X + at, at < n, 0), 0, last_set), at < n)


@triton.jit
def paged_gather(
    rows: tl.tensor, width: tl.tensor, pages: tl.tensor, Table: tl.tensor, Pool: tl.tensor, Out: tl.tensor
) -> None:
    page, slots = tl.load(Table + tl.program_id(1)), tl.arange(0, 16)[:, None]
    row, columns = tl.program_id(1) * 16 + slots, (tl.program_id(0) * 256 + tl.arange(0, 256))[None, :]
    values = tl.load(
        Pool + (page * 16 + slots) * width + columns, (page >= 0) & (page < pages) & (columns < width), 0.0
    )
    tl.store(Out + row * width + columns, values, (row < rows) & (columns < width))
