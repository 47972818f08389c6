"""Times check, legalize, emit and run through the command, Rust, Python and MLIR, on random stencils, with peak memory.

pip install . numpy && cargo build --release && cargo build --release --features mlir --target-dir target/mlir
python -m benches.interfaces
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benches.timing import milliseconds, process, usage

COMMANDS = ["check", "legalize", "emit", "run"]
SOURCES = "ABC"
MEMREF = "memref<?x?xf32>"


@dataclass(frozen=True)
class Stage:
    """Adds up vectors near a thread's own, over a few rows, and stores the sum."""

    lanes: int
    rows: int
    taps: list[tuple[str, int, int]]

    @staticmethod
    def draw(rng: random.Random) -> "Stage":
        taps = [(rng.choice(SOURCES), rng.randint(-9, 9), rng.randint(-9, 9)) for _ in range(rng.randint(2, 4))]
        return Stage(rng.choice([1, 2, 4]), rng.randint(1, 3), taps)

    def tile(self) -> str:
        loads = (f"{name}[row + r + {down}, column + {right} +: {self.lanes}]" for name, down, right in self.taps)
        return f"  for r in 0..{self.rows} {{\n    Out[row + r, column +: {self.lanes}] = {' + '.join(loads)};\n  }}\n"

    def mlir(self) -> str:
        vector = f"vector<{self.lanes}xf32>"
        lines = [f"affine.for %r = 0 to {self.rows} {{", f"%s0 = arith.constant dense<0.0> : {vector}"]
        lines += ["%y = arith.addi %row, %r : index"]
        for at, (name, down, right) in enumerate(self.taps):
            lines += [
                f"%y{at} = affine.apply affine_map<(d) -> (d + {down})>(%y)",
                f"%x{at} = affine.apply affine_map<(d) -> (d + {right})>(%column)",
                f"%v{at} = vector.load %{name}[%y{at}, %x{at}] : {MEMREF}, {vector}",
                f"%s{at + 1} = arith.addf %s{at}, %v{at} : {vector}",
            ]
        return "\n".join([*lines, f"vector.store %s{len(self.taps)}, %Out[%y, %column] : {MEMREF}, {vector}", "}\n"])


def tile(stages: list[Stage]) -> str:
    buffers = ", ".join(f"{name}: f32[m, n] align(16)" for name in [*SOURCES, "Out"])
    header = f"kernel stencil(m: i32, n: i32, {buffers}) grid(cdiv(m, 24), cdiv(n, 32)) block(8, 8) {{\n"
    start = "  let row = block.x * 24 + thread.y * 3;\n  let column = block.y * 32 + thread.x * 4;\n"
    return header + start + "".join(stage.tile() for stage in stages) + "}\n"


def mlir(stages: list[Stage]) -> str:
    buffers = ", ".join(f"%{name}: {MEMREF}" for name in [*SOURCES, "Out"])
    body = "".join(stage.mlir() for stage in stages)
    return f"func.func @stencil(%row: index, %column: index, {buffers}) {{\n{body}return\n}}\n"


def python_call(command: str, text: str, size: int) -> Callable[[], object]:
    import tileguard

    if command != "run":
        return lambda: getattr(tileguard, command)(text)
    import numpy

    return lambda: tileguard.Kernel(text)(size, size, *(numpy.zeros((size, size), "float32") for _ in range(4)))


def whole_process(command: list[str]) -> str:
    return f"{milliseconds(process(command)):.1f} ({usage(command).peak_megabytes:.0f})"


def own_timing(command: list[str]) -> str:
    _, megabytes, output = usage(command)
    return f"{float(output):.1f} ({megabytes:.0f})"


def library_benchmark() -> str:
    build = ["cargo", "bench", "--bench", "library", "--no-run", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(build).splitlines())
    return str(next(it["executable"] for it in messages if it.get("target", {}).get("name") == "library"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/tileguard")
    parser.add_argument("--mlir-binary", default="target/mlir/release/tileguard")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--in-python", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_python:
        command, file, size = options.in_python
        return print(milliseconds(python_call(command, Path(file).read_text(), int(size))))
    rng, library = random.Random(options.seed), library_benchmark()
    print("| Accesses | Call | Command | Rust | Python | MLIR |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for count, sizes in [(2, [50, 1000]), (50, [50]), (500, [50])]:
            stages = [Stage.draw(rng) for _ in range(count)]
            file, mlir_file = f"{folder}/stencil.tile", f"{folder}/stencil.mlir"
            Path(file).write_text(tile(stages))
            Path(mlir_file).write_text(mlir(stages))
            for command, size in [*((it, 0) for it in COMMANDS[:3]), *(("run", it) for it in sizes)]:
                launch = [f"m={size}", f"n={size}", "--device=cpu"] if size else []
                cells = [
                    str(sum(len(stage.taps) + 1 for stage in stages)),
                    f"run, {size} x {size}" if size else command,
                    whole_process([options.binary, command, file, *launch]),
                    own_timing([library, command, file, str(size)]),
                    own_timing([sys.executable, "-m", "benches.interfaces", "--in-python", command, file, str(size)]),
                    whole_process([options.mlir_binary, command, mlir_file]) if command in COMMANDS[:2] else "",
                ]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
