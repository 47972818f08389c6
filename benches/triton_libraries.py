"""Runs the kernels of liger-kernel and flag-gems through the switch: their findings, their bits and their times.

Needs a GPU and both libraries. python -m benches.triton_libraries [--json FILE] [CASE ...]
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import tileguard
from benches.gpu_launch import milliseconds
from benches.triton_library_cases import case, matrices, names
from tileguard.findings import Findings
from tileguard.triton import _switch, install, uninstall

SHAPES = [(64, 1024), (77, 777), (4001, 4099)]
"""Round, ragged, and large enough to time."""


def record_first_proofs(seconds: list[float]) -> None:
    """From a compiled kernel to the verdict on its first launch, with the reading of its TTIR."""
    guard: Any = _switch.ReportingGuard
    make, choose = guard.__init__, guard.choose

    def timed_make(self: Any, *arguments: Any) -> None:
        start = time.perf_counter()
        make(self, *arguments)
        self.spent = time.perf_counter() - start

    def timed_choose(self: Any, *arguments: Any) -> Any:
        start, choice = time.perf_counter(), choose(self, *arguments)
        if self.switch.findings.mode == "report" and (spent := vars(self).pop("spent", None)):
            seconds.append(spent + time.perf_counter() - start)
        return choice

    guard.__init__, guard.choose = timed_make, timed_choose


def results(name: str, shape: tuple[int, int]) -> list[Any]:
    return [
        it.reshape(-1).contiguous().view(torch.uint8)
        for it in tree_leaves(case(name)(*matrices(shape)))
        if it is not None
    ]


def are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(torch.equal, first, second))


def compare(name: str, findings: Findings) -> str:
    """Says how the bits are under the mending switch, and adds to `findings`."""
    try:
        own, again = ([results(name, shape) for shape in SHAPES] for _ in range(2))
    except Exception as error:  # noqa: BLE001 - the library's own failure is a result
        return f"fails by itself: {type(error).__name__}"
    found = install("report")
    for shape in SHAPES:
        results(name, shape)
    findings.add_json(found.json())
    for bounds in (None, "storage"):
        install("mend", bounds=bounds)
        try:
            is_same = all(are_same(results(name, shape), wanted) for shape, wanted in zip(SHAPES, own))
        except tileguard.Error as error:
            refusal = str(error)
            continue
        verdict = "same" if is_same else "DIFFERENT" if all(map(are_same, own, again)) else "vary by themselves"
        return f"{verdict}, with `bounds`" if bounds else verdict
    return f"REFUSED: {refusal}"


def graph_of(call: Callable[..., Any], inputs: list[Any]) -> Any:
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        call(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        call(*inputs)
    return graph


def time_share(name: str) -> float | None:
    """The GPU's time under the mending switch, over that without. `None` if the call waits for the GPU."""
    call, inputs = case(name), matrices(SHAPES[-1])
    try:
        torch.cuda.set_sync_debug_mode("error")
        call(*inputs)
    except RuntimeError:
        return None
    finally:
        torch.cuda.set_sync_debug_mode("default")
    own = graph_of(call, inputs)
    install("mend", bounds="storage")
    mended = graph_of(call, inputs)
    uninstall()
    times = milliseconds({"own": own.replay, "mended": mended.replay}, 41)
    return times["mended"] / times["own"]


def work(pending: Any, all_compared: Any, gpu: Any, done: Any) -> None:
    """The workers compile side by side, and then time in turns."""
    findings, seconds, verdicts, shares = Findings(), list[float](), {}, {}
    record_first_proofs(seconds)
    try:
        for name in iter(pending.get, None):
            verdicts[name] = compare(name, findings)
            uninstall()
            print(name, verdicts[name], file=sys.stderr)
    finally:
        all_compared.wait()
        try:
            with gpu:
                for name in (name for name, verdict in verdicts.items() if verdict.startswith(("same", "vary"))):
                    shares[name] = time_share(name)
        finally:
            done.put((findings.json(), seconds, verdicts, shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--json", type=Path, help="where to write the findings")
    options, context = parser.parse_args(), multiprocessing.get_context("spawn")
    cases = options.cases or names()
    count = min(len(cases), context.cpu_count(), 14)
    shared = pending, _, _, done = context.Queue(), context.Barrier(count), context.Lock(), context.Queue()
    for name in [*cases, *[None] * count]:
        pending.put(name)
    for _ in range(count):
        context.Process(target=work, args=shared).start()
    findings, seconds, verdicts, shares = Findings(), list[float](), dict[str, str](), dict[str, float]()
    for found, own_seconds, own_verdicts, own_shares in (done.get() for _ in range(count)):
        findings.add_json(found)
        seconds, verdicts, shares = seconds + own_seconds, verdicts | own_verdicts, shares | own_shares
    if options.json:
        options.json.write_text(findings.json())
    print("| Call | Bits when mended | Time, as a share |\n|---|---|---|")
    for name in cases:
        print(f"| {name} | {verdicts.get(name, 'CRASHED')} | {f'{shares[name]:.3f}' if shares.get(name) else ''} |")
    *_, median, _, _, _, ninth = statistics.quantiles(seconds, n=10)
    print(f"\n{len(seconds)} first proofs: median {median * 1e3:.1f} ms, ninth decile {ninth * 1e3:.1f} ms")
    print(str(findings).splitlines()[-1])


if __name__ == "__main__":
    main()
