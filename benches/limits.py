"""Tries inputs near and past the limits under a cap of 4 GB and a minute, and prints the costliest command's figures.

cargo build --release && python3 -m benches.limits
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benches.timing import usage

CAPS = ["prlimit", f"--as={4 << 30}", "--cpu=60"]
COMMANDS = [["check"], ["legalize"], ["emit"], ["run", "n=4", "--device=cpu"]]


@dataclass(frozen=True)
class Input:
    name: str
    text: str
    is_past_a_limit: bool = False


def kernel(body: str, threads: int = 1) -> str:
    return f"kernel k(n: i32, A: i32[n]) grid(1) block({threads}) {{\n{body}\n}}\n"


def sum_of(terms: int) -> str:
    return " + ".join(["n"] * terms)


def branches(depth: int) -> str:
    return "if n > 1 {" * depth + "A[n] = 1;" + "}" * depth


def inputs() -> Iterator[Input]:
    yield Input("100,000 terms in one sum", kernel(f"A[{sum_of(100_000)}] = 1;"))
    yield Input("200 chained products", kernel("let x = n;" + "let x = x * (x + n);" * 200 + "A[x] = 1;"))
    yield Input("Gathers nested 40 deep", kernel("A[" * 40 + "n" + "]" * 40 + " = 1;"))
    yield Input("900 nested branches", kernel(branches(900)))
    yield Input("A vector of 4096 lanes", kernel("A[n +: 4096] = A[1 +: 4096];"))
    yield Input("100,000 stores that need guards", kernel("\n".join(f"A[{at}] = 1;" for at in range(100_000))))
    yield Input("4 million expressions", kernel(f"let x = {sum_of(1000)};\n" * 2000))
    local = "local L: i32[131072]; L[thread.x] = 1; barrier; A[thread.x] = L[thread.x];"
    yield Input("512 KiB of local memory in each of 1024 threads", kernel(local, threads=1024))
    yield Input("A million nested branches", kernel(branches(1_000_000)), True)
    yield Input("9 million expressions", kernel(f"let x = {sum_of(1000)};\n" * 4500), True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/tileguard")
    binary = parser.parse_args().binary
    print("| Input | CPU time, s | Memory, MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "input.tile")
        for each in inputs():
            file.write_text(each.text)
            costs = [usage([*CAPS, binary, verb, str(file), *rest], each.is_past_a_limit) for verb, *rest in COMMANDS]
            seconds, megabytes = max(it.cpu_seconds for it in costs), max(it.peak_megabytes for it in costs)
            name = f"{each.name}, refused" if each.is_past_a_limit else each.name
            print(f"| {name} | {seconds:.2f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
