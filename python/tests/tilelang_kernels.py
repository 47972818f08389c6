"""TileLang kernels as people write them, with static, ragged and dynamic sizes."""

from dataclasses import dataclass, field

import tilelang.language as T

NO_TMA = {"tl.disable_tma_lower": True, "tl.disable_warp_specialized": True}


def sizes(**given):
    """A size of `None` is dynamic."""
    return [T.dynamic(name) if size is None else size for name, size in given.items()]


def gemm(m, n, k):
    m, n, k = sizes(m=m, n=n, k=k)

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((n, k), "float16"), C: T.Tensor((m, n), "float16")):
        with T.Kernel(T.ceildiv(n, 128), T.ceildiv(m, 128), threads=128) as (x, y):
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((128, 32), "float16")
            sums = T.alloc_fragment((128, 128), "float32")
            T.clear(sums)
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=3):
                T.copy(A[y * 128, step * 32], a)
                T.copy(B[x * 128, step * 32], b)
                T.gemm(a, b, sums, transpose_B=True)
            T.copy(sums, C[y * 128, x * 128])

    return main


def split_k(m, n, k, parts=4):
    m, n, k = sizes(m=m, n=n, k=k)

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((m, n), "float32")):
        with T.Kernel(T.ceildiv(n, 64), T.ceildiv(m, 64), parts, threads=128) as (x, y, z):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for step in T.Pipelined(T.ceildiv(k, 32 * parts), num_stages=2):
                T.copy(A[y * 64, (step * parts + z) * 32], a)
                T.copy(B[(step * parts + z) * 32, x * 64], b)
                T.gemm(a, b, sums)
            for i, j in T.Parallel(64, 64):
                T.atomic_add(C[y * 64 + i, x * 64 + j], sums[i, j])

    return main


def attention(heads, length, depth=64):
    heads, length = sizes(heads=heads, length=length)
    shape = (heads, length, depth)

    @T.prim_func
    def main(
        Q: T.Tensor(shape, "float16"),
        K: T.Tensor(shape, "float16"),
        V: T.Tensor(shape, "float16"),
        Out: T.Tensor(shape, "float16"),
    ):
        with T.Kernel(T.ceildiv(length, 64), heads, threads=128) as (x, head):
            q, k, v = (
                T.alloc_shared((64, depth), "float16"),
                T.alloc_shared((64, depth), "float16"),
                T.alloc_shared((64, depth), "float16"),
            )
            scores, weights = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float16")
            out = T.alloc_fragment((64, depth), "float32")
            top, old_top = T.alloc_fragment((64,), "float32"), T.alloc_fragment((64,), "float32")
            part, total = T.alloc_fragment((64,), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(Q[head, x * 64 : (x + 1) * 64, :], q)
            T.clear(out)
            T.clear(total)
            T.fill(top, -T.infinity("float32"))
            for step in T.Pipelined(x + 1, num_stages=2):
                T.copy(K[head, step * 64 : (step + 1) * 64, :], k)
                for i, j in T.Parallel(64, 64):
                    scores[i, j] = T.if_then_else(x * 64 + i >= step * 64 + j, 0, -T.infinity("float32"))
                T.gemm(q, k, scores, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                T.copy(top, old_top)
                T.reduce_max(scores, top, dim=1, clear=False)
                for i, j in T.Parallel(64, 64):
                    scores[i, j] = T.exp((scores[i, j] - top[i]) / depth**0.5)
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(64):
                    old_top[i] = T.exp((old_top[i] - top[i]) / depth**0.5)
                    total[i] = total[i] * old_top[i] + part[i]
                for i, j in T.Parallel(64, depth):
                    out[i, j] *= old_top[i]
                T.copy(scores, weights)
                T.copy(V[head, step * 64 : (step + 1) * 64, :], v)
                T.gemm(weights, v, out, policy=T.GemmWarpPolicy.FullRow)
            for i, j in T.Parallel(64, depth):
                out[i, j] /= total[i]
            T.copy(out, Out[head, x * 64 : (x + 1) * 64, :])

    return main


def convolution(batch, side, channels, filters):
    """3 x 3 with a padding of 1, as an implicit GEMM."""
    (batch,) = sizes(batch=batch)

    @T.prim_func
    def main(
        Image: T.Tensor((batch, side, side, channels), "float16"),
        Weights: T.Tensor((9 * channels, filters), "float16"),
        Out: T.Tensor((batch * side * side, filters), "float16"),
    ):
        with T.Kernel(T.ceildiv(filters, 64), T.ceildiv(batch * side * side, 64), threads=128) as (x, y):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for step in T.Pipelined(9 * channels // 32, num_stages=2):
                for i, j in T.Parallel(64, 32):
                    pixel, tap = y * 64 + i, step * 32 + j
                    row, column = (
                        pixel // side % side + tap // (3 * channels) - 1,
                        pixel % side + tap // channels % 3 - 1,
                    )
                    a[i, j] = Image[pixel // (side * side), row, column, tap % channels]
                T.copy(Weights[step * 32, x * 64], b)
                T.gemm(a, b, sums)
            T.copy(sums, Out[y * 64, x * 64])

    return main


def rms_norm(rows, columns, width):
    rows, columns = sizes(rows=rows, columns=columns)

    @T.prim_func
    def main(X: T.Tensor((rows, columns), "float16"), Y: T.Tensor((rows, columns), "float16")):
        with T.Kernel(T.ceildiv(rows, 4), threads=128) as x:
            values, squares = T.alloc_fragment((4, width), "float32"), T.alloc_fragment((4, width), "float32")
            sums = T.alloc_fragment((4,), "float32")
            T.copy(X[x * 4, 0], values)
            for i, j in T.Parallel(4, width):
                squares[i, j] = values[i, j] * values[i, j]
            T.reduce_sum(squares, sums, dim=1)
            for i, j in T.Parallel(4, width):
                values[i, j] *= T.rsqrt(sums[i] / columns + 1e-6)
            T.copy(values, Y[x * 4, 0])

    return main


def dequantize(rows, columns):
    """Two 4-bit weights in a byte, and a scale for each 64."""
    (rows,) = sizes(rows=rows)

    @T.prim_func
    def main(
        Packed: T.Tensor((rows, columns // 2), "uint8"),
        Scales: T.Tensor((rows, T.ceildiv(columns, 64)), "float16"),
        Out: T.Tensor((rows, columns), "float16"),
    ):
        with T.Kernel(T.ceildiv(columns, 256), T.ceildiv(rows, 32), threads=128) as (x, y):
            packed = T.alloc_shared((32, 128), "uint8")
            T.copy(Packed[y * 32, x * 128], packed)
            for i, j in T.Parallel(32, 256):
                nibble = T.cast((packed[i, j // 2] >> (j % 2 * 4)) & 15, "float16")
                Out[y * 32 + i, x * 256 + j] = nibble * Scales[y * 32 + i, x * 4 + j // 64]

    return main


def paged_gather(pages, tokens, depth=128):
    pages, tokens = sizes(pages=pages, tokens=tokens)

    @T.prim_func
    def main(
        Cache: T.Tensor((pages, 16, depth), "float16"),
        Out: T.Tensor((tokens, depth), "float16"),
        Table: T.Tensor((T.ceildiv(tokens, 16),), "int32"),
    ):
        with T.Kernel(T.ceildiv(tokens, 128), threads=128) as x:
            page = T.alloc_shared((16, depth), "float16")
            for step in T.Pipelined(8, num_stages=2):
                T.copy(Cache[Table[x * 8 + step], :, :], page)
                T.copy(page, Out[x * 128 + step * 16, 0])

    return main


def running_offset(rows, columns):
    """The column is a variable that the loop carries."""
    (rows,) = sizes(rows=rows)

    @T.prim_func
    def main(X: T.Tensor((rows, columns), "float32"), Sums: T.Tensor((rows, 128), "float32")):
        with T.Kernel(rows, threads=128) as row:
            thread = T.get_thread_binding()
            column, total = T.alloc_var("int32", init=thread), T.alloc_var("float32", init=0.0)
            while column < columns:
                total += X[row, column]
                column += 128
            Sums[row, thread] = total

    return main


def transpose(rows, columns):
    rows, columns = sizes(rows=rows, columns=columns)

    @T.prim_func
    def main(X: T.Tensor((rows, columns), "float32"), Y: T.Tensor((columns, rows), "float32")):
        with T.Kernel(T.ceildiv(columns, 64), T.ceildiv(rows, 64), threads=256) as (x, y):
            tile = T.alloc_shared((64, 65), "float32")
            for i, j in T.Parallel(64, 64):
                tile[i, j] = X[y * 64 + i, x * 64 + j]
            for i, j in T.Parallel(64, 64):
                Y[x * 64 + i, y * 64 + j] = tile[j, i]

    return main


@dataclass(frozen=True)
class Case:
    build: object
    arguments: tuple
    arch: str = "sm_80"
    # The dynamic sizes, for a run.
    values: dict = field(default_factory=dict)
    config: dict = field(default_factory=lambda: NO_TMA)

    def function(self):
        return self.build(*self.arguments)


CASES = {
    "gemm_static": Case(gemm, (4096, 4096, 4096)),
    "gemm_ragged": Case(gemm, (4000, 4040, 4072)),
    "gemm_ragged_sm90": Case(gemm, (4000, 4040, 4072), "sm_90a"),
    "gemm_odd_sm90": Case(gemm, (4001, 4003, 4090), "sm_90a"),
    "gemm_dynamic": Case(gemm, (None, None, None), values={"m": 4000, "n": 4040, "k": 4072}),
    "gemm_dynamic_rows_sm90": Case(gemm, (None, 4096, 4096), "sm_90a", {"m": 4000}),
    "gemm_tma_sm90": Case(gemm, (4000, 4040, 4072), "sm_90a", config={}),
    "split_k": Case(split_k, (None, 1000, 16000), values={"m": 1000}),
    "attention_static_sm90": Case(attention, (32, 4096), "sm_90a"),
    "attention_dynamic": Case(attention, (None, None), values={"heads": 32, "length": 4000}),
    "convolution": Case(convolution, (64, 56, 64, 128)),
    "convolution_dynamic_sm90": Case(convolution, (None, 27, 96, 200), "sm_90a", {"batch": 129}),
    "rms_norm_ragged": Case(rms_norm, (None, 4000, 4096), values={"rows": 16001}),
    "rms_norm_dynamic": Case(rms_norm, (None, None, 2048), values={"rows": 32001, "columns": 2001}),
    "dequantize": Case(dequantize, (None, 8000), values={"rows": 16001}),
    "paged_gather": Case(paged_gather, (None, None), values={"pages": 20000, "tokens": 500001}),
    "running_offset": Case(running_offset, (None, 4000), values={"rows": 16000}),
    "transpose": Case(transpose, (None, None), values={"rows": 8001, "columns": 7999}),
}
