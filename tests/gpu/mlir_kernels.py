"""Legalizes nvgpu kernels, lowers them with upstream's NVVM pipeline, and compares them on a GPU with the safe reading.

python -m tests.gpu.mlir_kernels build FOLDER    # needs MLIR and a build with `--features mlir`
PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer python -m tests.gpu.mlir_kernels run FOLDER
"""

import argparse
import itertools
import re
import subprocess
from pathlib import Path
from typing import Any

SOURCES = [Path("examples/mlir/tail.mlir"), Path("tests/mlir/launched/kernels.mlir")]
PIPELINE = "--gpu-lower-to-nvvm-pipeline=cubin-chip=sm_90 cubin-features=+ptx80 cubin-format=isa"


def output(command: list[str], text: str) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def build(folder: Path, binary: str, mlir_opt: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in SOURCES:
        source = path.read_text()
        for name, text in [("raw", source), ("legal", output([binary, "legalize", "-", "--format", "mlir"], source))]:
            escaped = re.findall(r'assembly = "(.*?)">', output([mlir_opt, PIPELINE], text))[0]
            ptx = re.sub(r"\\([0-9A-F]{2})", lambda code: chr(int(code[1], 16)), escaped)
            (folder / f"{path.stem}_{name}.ptx").write_text(ptx)


def launch(path: Path, entry: str, blocks: int, threads: tuple[int, ...], *arguments: Any) -> None:
    """A tensor is passed as MLIR passes a memref: two pointers, an offset, the sizes and the strides."""
    import cupy
    import numpy

    module = cupy.cuda.function.Module()
    module.load(path.read_bytes() + b"\0")
    parts = ([it] if isinstance(it, int) else [it.data_ptr()] * 2 + [0, *it.shape, *it.stride()] for it in arguments)
    module.get_function(entry)((blocks,), threads, tuple(map(numpy.int64, itertools.chain(*parts))))
    cupy.cuda.runtime.deviceSynchronize()


def run(folder: Path, version: str) -> None:
    import torch
    from torch.nn.functional import pad

    def numbers(*shape: int) -> Any:
        return torch.randint(1, 2000, shape).half().cuda()

    tail, kernels, launches = folder / f"tail_{version}.ptx", folder / f"kernels_{version}.ptx", 0
    assert re.search(r"cp\.async\.cg\.shared\.global \[.*\], \[.*\], 16;", tail.read_text())
    for size in [1, 8, 9, 1023, 1024, 1029, (1 << 22) + 3]:
        a, b = numbers(size), numbers(size)
        launch(tail, "tail", -(-size // 1024), (128,), a, b)
        assert torch.equal(a, b), size
        launches += 1
    for rows, columns, take in itertools.product([3, 8], [5, 41, 42, 44, 64, 67], [-1, 0, 3, 8, 9]):
        a, out = numbers(rows, columns), numbers(2, 8, 64)
        launch(kernels, "tile", 1, (8, 8), a, out, take)
        whole, part = (pad(a, (0, 64 - columns, 0, 8 - rows), value=fill) for fill in (-1, 0))
        assert torch.equal(out, torch.stack([whole, part * (torch.arange(64).cuda() % 8 < take)])), (
            rows,
            columns,
            take,
        )
        launches += 1
    for step, column in itertools.product([0, 1, 2, 8], [-3, 0, 4, 8, 16]):
        a, out = numbers(27, 20), numbers(2, 32, 8)
        launch(kernels, "matrices", 1, (32,), a, out, step, column)
        matrices = pad(a, (8, 8, 0, 5))[torch.arange(32) * step % 32, 8 + column : 16 + column].view(4, 8, 8)
        wanted = [it.reshape(4, 32, 2).permute(1, 0, 2).reshape(32, 8) for it in (matrices, matrices.transpose(1, 2))]
        assert torch.equal(out, torch.stack(wanted)), (step, column)
        launches += 1
    print(f"{launches} launches give the safe reading")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["build", "run"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", default="target/release/tileguard")
    parser.add_argument("--mlir-opt", default="mlir-opt-22")
    parser.add_argument("--raw", action="store_true", help="run the kernels as written, which the sanitizer catches")
    options = parser.parse_args()
    if options.step == "build":
        build(options.folder, options.binary, options.mlir_opt)
    else:
        run(options.folder, "raw" if options.raw else "legal")


if __name__ == "__main__":
    main()
