"""Measures the time and the memory of calls and of processes, on the CPU."""

import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

REFUSED = 2


def side_by_side(*runs: Callable[[], object], seconds: float = 4) -> list[float]:
    """Times each in short turns, so that a slow spell of the machine does not fall on one alone."""
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < end:
        rounds.append([milliseconds(run, seconds=0.1) for run in runs])
    return [statistics.median(times) for times in zip(*rounds)]


def milliseconds(run: Callable[[], object], seconds: float = 1) -> float:
    """The median of the runs that fit in about so long."""
    times: list[float] = []
    while sum(times) < seconds and len(times) < 200:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def process(command: list[str]) -> Callable[[], object]:
    return partial(subprocess.run, command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


class Usage(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float
    output: str


def usage(command: list[str], should_refuse: bool = False) -> Usage:
    """Any other end than the expected one is an error, so that no failure is taken for speed."""
    # A child of this process would start out counting this process's memory.
    done = subprocess.run(["/usr/bin/time", "--format=%U %S %M", *command], check=False, capture_output=True, text=True)
    if done.returncode not in ([REFUSED] if should_refuse else [0, int("check" in command)]):
        raise RuntimeError(f"{command} ended with {done.returncode}: {done.stderr[:1000]}")
    user, system, kilobytes = map(float, done.stderr.split()[-3:])
    return Usage(user + system, kilobytes / 1024, done.stdout)
