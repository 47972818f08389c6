"""Compiles TileLang's GEMM, with dynamic shapes and no TMA, for `benches.gpu --tilelang FOLDER`. Needs no GPU.

pip install tilelang==0.1.16 nvidia-cuda-nvcc && python -m benches.tilelang_gemm FOLDER
"""

import argparse
from pathlib import Path
from typing import Any

import tilelang.language as T

from benches.tilelang_cubins import save

# Rows, columns, depth and threads.
TILINGS = [(128, 128, 32, 128), (128, 128, 64, 256), (128, 256, 64, 256)]
STAGES = 3


def gemm(rows: int, columns: int, depth: int, threads: int) -> Any:
    m, n, k = T.dynamic("m"), T.dynamic("n"), T.dynamic("k")
    left, right, result = (T.Tensor(shape, "float16") for shape in ((m, k), (n, k), (m, n)))

    @T.prim_func
    def main(A: left, B: right, C: result) -> None:  # type: ignore[valid-type]
        with T.Kernel(T.ceildiv(n, columns), T.ceildiv(m, rows), threads=threads) as (x, y):
            a, b = T.alloc_shared((rows, depth), "float16"), T.alloc_shared((columns, depth), "float16")
            sums = T.alloc_fragment((rows, columns), "float32")
            T.clear(sums)
            for step in T.Pipelined(T.ceildiv(k, depth), num_stages=STAGES):
                T.copy(A[y * rows, step * depth], a)  # type: ignore[index]
                T.copy(B[x * columns, step * depth], b)  # type: ignore[index]
                T.gemm(a, b, sums, transpose_B=True)
            T.copy(sums, C[y * rows, x * columns])  # type: ignore[index]

    return main


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    config = {"tl.disable_tma_lower": True, "tl.disable_warp_specialized": True}
    for tiling in TILINGS:
        save(
            folder / "x".join(map(str, tiling)), gemm(*tiling), "sm_90a", config, dict.fromkeys("mnk", 1), tiling=tiling
        )


if __name__ == "__main__":
    main()
