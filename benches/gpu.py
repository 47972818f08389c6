"""Checks and times the example kernels beside their baselines and peers. Needs an H100, PyTorch, Triton and CuPy.

cargo build --release && python -m benches.gpu [KERNEL ...] [--tilelang FOLDER] [--plot FILE]
"""

import argparse
import json
import random
import subprocess
from functools import partial
from pathlib import Path

import torch
from matplotlib import pyplot
from triton import cdiv

from benches.gpu_cases import BENCHMARKS, Benchmark, Problem
from benches.gpu_launch import Kernel, Launch, milliseconds, tileguard

COLUMNS = [
    "tileguard",
    "unguarded",
    "each element",
    "Triton",
    "TileLang",
    "PyTorch",
    "compiled or padded",
    "device copy",
]
Times = dict[str, float]


def unguarded(binary: str, source: str, benchmark: Benchmark) -> str:
    """The kernel under a contract that leaves nothing to guard."""
    bound = source.replace("{", f" requires {' && '.join(benchmark.contract)} {{", 1)
    bound = bound.replace("Table[slot];", "Table[slot]; assume 0 <= page && page < pages;")
    subprocess.run([binary, "check", "-"], input=bound, text=True, stdout=subprocess.DEVNULL, check=True)
    return bound


def tilelang(folder: Path, problem: Problem) -> list[Launch]:
    values = dict(zip("mnkABC", problem.arguments))
    launches = []
    for path in sorted(folder.glob("*.json")):
        launch = json.loads(path.read_text())
        rows, columns, _, threads = launch["tiling"]
        kernel = Kernel(path.with_suffix(".cubin").read_bytes(), launch["entry"], threads, launch["shared_bytes"])
        grid = (cdiv(values["n"], columns), cdiv(values["m"], rows))
        launches.append(kernel.bind(grid, [values[name] for name in launch["params"]]))
    return launches


def verify(name: str, launch: Launch, problem: Problem) -> None:
    output, wanted = problem.arguments[-1], problem.pytorch()
    output.fill_(77)
    launch()
    error = (output[problem.written] - wanted).abs().max() / wanted.abs().max()
    is_arithmetic = name.split()[0] in ("gemm", "gemm_mma", "rms_norm")
    output[problem.written] = 77
    if not error <= (3e-3 if is_arithmetic else 0) or not (output == 77).all():
        raise SystemExit(f"{name} is wrong: the largest error is {error}")


def measure(options: argparse.Namespace, name: str, shape: tuple[int, ...]) -> Times:
    benchmark, source = BENCHMARKS[name], (options.examples / f"{name}.tile").read_text()
    problem = benchmark.make(*shape)

    def own(source: str, *flags: str) -> list[Launch]:
        return [tileguard(options.binary, source, *flags).bind(problem.grid, problem.arguments)]

    contenders = {"tileguard": own(source)}
    if not options.quick:
        contenders |= {"each element": own(source, "--each-element"), "Triton": problem.triton}
    if all(eval(clause, dict(zip(benchmark.names.split(), shape))) for clause in benchmark.contract):
        contenders["unguarded"] = own(unguarded(options.binary, source, benchmark))
    if name.startswith("gemm") and options.tilelang:
        contenders["TileLang"] = tilelang(options.tilelang, problem)
    launches = {f"{column}/{at}": launch for column, each in contenders.items() for at, launch in enumerate(each)}
    for label, launch in launches.items():
        verify(f"{name} {shape}, {label},", launch, problem)
    launches["PyTorch/0"] = problem.pytorch
    launches |= {f"compiled or padded/{at}": launch for at, launch in enumerate(problem.libraries)}
    if not name.startswith("gemm"):
        original = problem.pytorch().contiguous()
        launches["device copy/0"] = partial(torch.empty_like(original).copy_, original)
    times: Times = {}
    for label, time in milliseconds(launches, options.rounds).items():
        column = label.split("/")[0]
        times[column] = min(time, times.get(column, time))
    return times


def plot(results: dict[str, Times], path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(9, 0.27 * len(results) + 1.2), layout="constrained")
    for column, marker in zip(COLUMNS[1:], "|xosD*+"):
        rows = [(at, times) for at, times in enumerate(results.values()) if column in times]
        ratios = [times[column] / times["tileguard"] for _, times in rows]
        axes.scatter(ratios, [at for at, _ in rows], label=column, marker=marker, s=28)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="Time as a multiple of tileguard's (right of the line is slower)")
    axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5", "1", "2", "4", "8", "16"])
    axes.set_yticks(range(len(results)), list(results), fontsize=8)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=7, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--binary", default="target/release/tileguard")
    parser.add_argument("--examples", type=Path, default=Path("examples"))
    parser.add_argument("--tilelang", type=Path, help="the output of benches.tilelang_gemm")
    parser.add_argument("--quick", action="store_true", help="leave out Triton and the guard on each element")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--seed", type=int, default=0, help="draws the random shapes")
    parser.add_argument("--random", type=int, default=2, help="how many random shapes each kernel gets")
    options = parser.parse_args()
    print(
        f"{torch.cuda.get_device_name()}, ms\n\n| Kernel and shape | {' | '.join(COLUMNS)} |\n|---{'|---' * len(COLUMNS)}|"
    )
    results = {}
    for name in options.kernels:
        source = random.Random(f"{name}{options.seed}")
        drawn = [BENCHMARKS[name].draw(source) for _ in range(options.random)]
        for shape in BENCHMARKS[name].shapes + drawn:
            label = f"{name} {' x '.join(map(str, shape))}{' (random)' * (shape in drawn)}"
            times = results[label] = measure(options, name, shape)
            cells = (f"{times[column]:.4f}" if column in times else "" for column in COLUMNS)
            print(f"| {label} | {' | '.join(cells)} |", flush=True)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
