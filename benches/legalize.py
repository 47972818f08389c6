"""Times the whole `tileguard legalize` process against TileLang's LegalizeSafeMemoryAccess pass alone.

pip install tilelang==0.1.16 && cargo build --release && python -m benches.legalize
"""

import argparse
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benches.timing import milliseconds, process, side_by_side, usage

THREADS = 128


@dataclass(frozen=True)
class Copy:
    """An unrolled 2-D copy: each statement reads one element of A and writes one of B."""

    name: str
    is_dynamic: bool
    needs_guards: bool

    def static_shapes(self, rows: int) -> list[int]:
        # A and B differ, so that the guard of a store says nothing about its load.
        return [7 * rows, 1000, 7 * rows, 1010] if self.needs_guards else [8 * rows, 1024, 8 * rows, 1024]

    def tile(self, accesses: int) -> str:
        rows = accesses // 2
        if not self.is_dynamic:
            header = "A: f32[{}, {}], B: f32[{}, {}]) grid(8, 8)".format(*self.static_shapes(rows))
        elif self.needs_guards:
            header = f"m: i32, n: i32, p: i32, q: i32, A: f32[m, n], B: f32[p, q]) grid(cdiv(p, {rows}), cdiv(q, 128))"
        else:
            header = f"m: i32, n: i32, A: f32[m, n], B: f32[m, n]) grid(m / {rows}, n / 128)"
        indices = (f"[block.x * {rows} + {row}, block.y * {THREADS} + thread.x]" for row in range(rows))
        return f"kernel copy({header} block({THREADS}) {{\n" + "".join(f"  B{at} = A{at};\n" for at in indices) + "}\n"

    def tilelang(self, accesses: int) -> Any:
        from tilelang import tvm

        tir, rows = tvm.tirx, accesses // 2
        sizes = [tir.Var(name, "int32") for name in "mnpq"] if self.is_dynamic else self.static_shapes(rows)
        if not self.is_dynamic:
            grid = [8, 8]
        elif self.needs_guards:
            grid = [tir.ceildiv(sizes[2], rows), tir.ceildiv(sizes[3], THREADS)]
        else:
            sizes[2:], grid = sizes[:2], [sizes[0] // rows, sizes[1] // THREADS]
        a, b = tir.decl_buffer(sizes[:2], "float32", "A"), tir.decl_buffer(sizes[2:], "float32", "B")
        x, y, thread = ids = [tir.Var(name, "int32") for name in ("bx", "by", "tx")]
        indices = [[x * rows + row, y * THREADS + thread] for row in range(rows)]
        body = tir.SeqStmt([tir.BufferStore(b, tir.BufferLoad(a, at), at) for at in indices])
        for var, extent, tag in reversed(list(zip(ids, [*grid, THREADS], ["blockIdx.x", "blockIdx.y", "threadIdx.x"]))):
            axis = tir.IterVar(tvm.ir.Range(0, extent), var, tir.IterVar.ThreadIndex, tag)
            body = tir.AttrStmt(axis, "thread_extent", extent, body)
        handles = [tir.Var(name, "handle") for name in "ab"]
        return tvm.IRModule({"main": tir.PrimFunc(handles, body, buffer_map=dict(zip(handles, [a, b])))})


COPIES = [
    Copy("dynamic, all need guards", True, True),
    Copy("dynamic, provable", True, False),
    Copy("static, all need guards", False, True),
    Copy("static, provable", False, False),
]


def main() -> None:
    from tilelang.transform import LegalizeSafeMemoryAccess

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/tileguard")
    binary = parser.parse_args().binary
    print("| 1,000 accesses | TileLang, ms | tileguard, ms | Ratio | 10,000: time | 10,000: memory |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for copy in COPIES:
            small, large = Path(folder, "small.tile"), Path(folder, "large.tile")
            small.write_text(copy.tile(1000))
            large.write_text(copy.tile(10000))
            calls = [[binary, "legalize", str(path)] for path in (small, large)]
            peer_pass = partial(LegalizeSafeMemoryAccess(), copy.tilelang(1000))
            own, peer = side_by_side(process(calls[0]), peer_pass, seconds=15)
            once, tenfold = side_by_side(*map(process, calls), seconds=10)
            memory = usage(calls[1]).peak_megabytes / usage(calls[0]).peak_megabytes
            print(
                f"| {copy.name} | {peer:.1f} | {own:.2f} | {peer / own:.1f} | {tenfold / once:.1f}x | {memory:.1f}x |"
            )
    print("\n| Example | legalize, ms | emit, ms | check, ms |\n|---|---|---|---|")
    for path in sorted(Path("examples").glob("*.tile")):
        commands = (["legalize"], ["emit", "--arch", "sm_90"], ["check"])
        times = (milliseconds(process([binary, *command, str(path)])) for command in commands)
        print(f"| {path.stem} | " + " | ".join(f"{each:.1f}" for each in times) + " |")


if __name__ == "__main__":
    main()
