"""Holds tileguard against TileLang's own pass, on the kernels of the adapter's tests.

python -m benches.tilelang_adapter pass            # the passes' own time
python -m benches.tilelang_adapter build FOLDER    # needs nvcc and no GPU
python -m benches.tilelang_adapter time FOLDER     # needs a GPU and no TileLang
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any


def time_passes() -> None:
    import tilelang

    from benches.legalize import COPIES
    from benches.timing import side_by_side
    from python.tests.tilelang_kernels import CASES
    from python.tests.tilelang_support import before_the_pass, guards_of_own_pass
    from tileguard.tilelang import check, legalize

    def row(name: str, module: Any) -> list[float]:
        passes = tilelang.transform.LegalizeSafeMemoryAccess(), legalize
        peer, own = side_by_side(*(partial(run, module) for run in passes))
        guards = guards_of_own_pass(module), sum(site.verdict != "proved" for site in check(module).sites)
        print(f"| {name} | {peer:.1f} | {own:.1f} | {peer / own:.1f} | {guards[0]} | {guards[1]} |")
        return [peer, own]

    print(
        "| Kernel | TileLang, ms | tileguard, ms | Ratio | TileLang's guards | tileguard's |\n|---|---|---|---|---|---|"
    )
    rows = [row(name, before_the_pass(case.function(), case.arch, case.config)) for name, case in CASES.items()]
    peer, own = map(sum, zip(*rows))
    print(f"| All of them | {peer:.1f} | {own:.1f} | {peer / own:.1f} | | |")
    for copy in COPIES:
        row(f"1,000 accesses, {copy.name}", copy.tilelang(1000))


def build(folder: Path) -> None:
    from benches.tilelang_cubins import save
    from python.tests.tilelang_kernels import CASES
    from python.tests.tilelang_misses import MISSES
    from tileguard.tilelang import install

    for version in ("tilelang", "tileguard"):
        (folder / version).mkdir(parents=True, exist_ok=True)
        for name, case in CASES.items():
            # A kernel with TMA needs descriptors, which only TileLang's own launcher makes.
            if case.config:
                save(folder / version / name, case.function(), case.arch, case.config, case.values)
        # These are for tests/gpu/tilelang_kernels.py.
        # With TileLang's pass, not all of them lower. One shows that the sanitizer can tell.
        for name in MISSES if version == "tileguard" else ["last_element"]:
            save(folder / version / f"miss_{name}", MISSES[name].function, "sm_90a", {}, {}, wanted=MISSES[name].wanted)
        install()


def prepare(path: Path) -> tuple[Any, dict[str, Any]]:
    """A launch, and its tensors, which are the same for both versions."""
    import torch

    from benches.gpu_launch import Kernel

    launch, tensors = json.loads(path.read_text()), {}
    torch.manual_seed(0)
    for name, (dtype, shape, strides) in launch["tensors"].items():
        extent, kind = 1 + sum((size - 1) * step for size, step in zip(shape, strides)), getattr(torch, dtype)
        if "wanted" in launch:
            storage = torch.arange(10, 10 + extent, device="cuda") if name == "A" else torch.ones(extent, device="cuda")
        else:
            # Small integers, whose sums do not depend on their order.
            storage = torch.randint(
                -2 if kind.is_signed else 0, 3 if kind.is_floating_point else 256, (extent,), device="cuda"
            )
            storage = storage * 83 if name == "Table" else storage
        tensors[name] = storage.to(kind)
    kernel = Kernel(path.with_suffix(".cubin").read_bytes(), launch["entry"], launch["threads"], launch["shared_bytes"])
    return kernel.bind(launch["grid"], [(launch["sizes"] | tensors)[name] for name in launch["params"]]), tensors


def time_kernels(folder: Path) -> None:
    import torch

    from benches.gpu_launch import milliseconds

    print("| Kernel | TileLang's pass, ms | tileguard, ms | Share |\n|---|---|---|---|")
    for path in sorted(it for it in (folder / "tileguard").glob("*.json") if not it.name.startswith("miss_")):
        (peer, wanted), (own, found) = (prepare(folder / version / path.name) for version in ("tilelang", "tileguard"))
        peer(), own()
        torch.testing.assert_close(found, wanted)
        times = milliseconds({"peer": peer, "own": own}, 101)
        print(f"| {path.stem} | {times['peer']:.4f} | {times['own']:.4f} | {times['own'] / times['peer']:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["pass", "build", "time"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path("cubins"))
    options = parser.parse_args()
    match options.step:
        case "pass":
            time_passes()
        case "build":
            build(options.folder)
        case "time":
            time_kernels(options.folder)


if __name__ == "__main__":
    main()
