"""What a whole run has found, once for each line of source."""

import json
import linecache
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias
from urllib.parse import quote

from . import _native
from .errors import Error
from .report import Forecast, Report

Mode: TypeAlias = Literal["report", "raise", "mend"]

CAUSES = {
    "overflow": ("error", "an offset overflows 32 bits"),
    "outside": ("error", "an access goes outside its tensor"),
    "view": ("warning", "an access may leave its tensor, and stays in the storage"),
    "unproved": ("warning", "the prover gave up"),
    "unanalyzed": ("warning", "an operation is not analyzed"),
    "data": ("note", "an access depends on loaded data"),
    "forecast": ("note", "an offset would overflow at a larger size"),
}
"""The worst is first. Each has its level in SARIF, and a heading."""


@dataclass(frozen=True)
class Finding:
    cause: str
    """A key of `CAUSES`."""
    kernel: str
    file: str | None
    line: int | None
    source: str
    """The text of the line."""
    message: str

    @property
    def identity(self) -> tuple[str, ...]:
        """The same when the line moves, on another machine, and whichever kernel meets it first."""
        return Path(self.file or self.kernel).name, self.source, self.cause

    def __str__(self) -> str:
        return f"{f'{self.file}:{self.line}: ' if self.file else ''}in `{self.kernel}`: {self.message}"


def _rank(finding: Finding) -> int:
    return list(CAUSES).index(finding.cause)


def _read_baseline(path: Path) -> Counter[tuple[str, ...]]:
    try:
        return Counter(Finding(**found).identity for found in json.loads(path.read_bytes())["findings"])
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise Error(f"cannot read the baseline {path}, which has to be the JSON of an earlier run: {error}") from None


class Findings:
    """Iterates over its findings, the worst first, and prints as a summary.

    A finding fails if it is seen to happen, or with `strict` if it is anything but a forecast. One that is in the
    baseline, which is a file with the `json()` of an earlier run, does not. Neither does one that is mended.
    """

    def __init__(self, mode: Mode = "report", baseline: str | Path | None = None, strict: bool = False) -> None:
        self.mode, self.strict = mode, strict
        self.remark = ""
        """What the summary adds."""
        self._baseline = Counter() if baseline is None else _read_baseline(Path(baseline))
        self._by_line: dict[tuple[str | None, int | None], Finding] = {}
        self._is_proved: dict[str, bool] = {}
        self._forecasts: list[tuple[str, Callable[[], Forecast | None]]] = []
        self._lock = threading.RLock()

    def add(self, kernel: str, report: Report, reason: str = "") -> list[Finding]:
        """Takes in the report on one launch, and gives those of its findings that fail."""
        open_sites = ((it.cause or "unproved", it) for it in report.sites if it.verdict != "proved")
        found = [*open_sites, *(("unanalyzed", it) for it in report.unanalyzed)]
        own = [_finding(cause, kernel, it, reason) for cause, it in found]
        with self._lock:
            self._merge({kernel: report.proved}, own)
            failing = {(it.file, it.line) for it in self._failing()}
        return list({it.line: it for it in own if (it.file, it.line) in failing and self._can_fail(it)}.values())

    def await_forecast(self, kernel: str, forecast: Callable[[], Forecast | None]) -> None:
        """It is worked out when the findings are read, so that no launch waits for it."""
        self._forecasts.append((kernel, forecast))

    def add_json(self, text: str) -> None:
        """Takes in the `json()` of another process."""
        other = json.loads(text)
        self._merge(other["kernels"], [Finding(**found) for found in other["findings"]])
        self.remark = self.remark or other["remark"]

    def _merge(self, kernels: dict[str, bool], findings: list[Finding]) -> None:
        with self._lock:
            self._is_proved |= {name: it and self._is_proved.get(name, True) for name, it in kernels.items()}
            for finding in findings:
                place = finding.file or finding.kernel, finding.line
                self._by_line[place] = min(self._by_line.get(place, finding), finding, key=_rank)

    def __iter__(self) -> Iterator[Finding]:
        with self._lock:
            forecasts = ((kernel, forecast()) for kernel, forecast in self._forecasts)
            self._merge({}, [_finding("forecast", kernel, it) for kernel, it in forecasts if it])
            return iter(sorted(self._by_line.values(), key=lambda it: (_rank(it), it.file or "", it.line or 0)))

    def _can_fail(self, finding: Finding) -> bool:
        if self.mode == "mend":
            return self.strict and finding.cause == "unanalyzed"
        return finding.cause != "forecast" if self.strict else CAUSES[finding.cause][0] == "error"

    def _new(self) -> list[Finding]:
        """Each finding of the baseline stands for one line."""
        known, new = self._baseline.copy(), []
        for finding in self._by_line.values():
            known[finding.identity] -= 1
            new += [finding] * (known[finding.identity] < 0)
        return new

    def _failing(self) -> list[Finding]:
        return list(filter(self._can_fail, self._new()))

    @property
    def exit_code(self) -> int:
        """1 if a finding fails, and else 0."""
        with self._lock:
            return int(bool(self._failing()))

    def __str__(self) -> str:
        findings, new, lines = list(self), set(self._new()), []
        for cause, (level, heading) in CAUSES.items():
            if own := [f"  {it}" for it in findings if it.cause == cause and it in new]:
                lines += [f"{level}: {heading}", *own]
        counts = Counter(it.cause for it in findings if it in new)
        parts = [f"{sum(self._is_proved.values())} of {len(self._is_proved)} kernels proved"]
        parts += ["lines with findings: " + ", ".join(f"{n} {cause}" for cause, n in counts.items())] * bool(counts)
        parts += [f"{len(findings) - len(new)} more in the baseline"] * bool(self._baseline)
        parts += ["launches were mended"] * (self.mode == "mend") + [self.remark] * bool(self.remark)
        return "\n".join([*lines, f"tileguard: {'; '.join(parts)}"])

    def json(self) -> str:
        findings = [asdict(replace(it, file=it.file and _relative(it.file))) for it in self]
        kernels = dict(sorted(self._is_proved.items()))
        return json.dumps({"version": 1, "kernels": kernels, "findings": findings, "remark": self.remark}, indent=1)

    def sarif(self) -> str:
        """In SARIF 2.1.0, which code scanning services read."""
        findings, new = list(self), set(self._new())

        def result(finding: Finding) -> dict[str, Any]:
            path = Path(_relative(finding.file or ""))
            uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
            place = {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.line}}
            return {
                "ruleId": finding.cause,
                "level": CAUSES[finding.cause][0],
                "message": {"text": f"in `{finding.kernel}`: {finding.message}"},
                "locations": [{"physicalLocation": place}] if finding.file else [],
                "baselineState": "new" if finding in new else "unchanged",
            }

        rules = [{"id": cause, "shortDescription": {"text": heading}} for cause, (_, heading) in CAUSES.items()]
        run = {"tool": {"driver": {"name": "tileguard", "version": _native.VERSION, "rules": rules}}}
        return json.dumps({"version": "2.1.0", "runs": [{**run, "results": list(map(result, findings))}]}, indent=1)


def _finding(cause: str, kernel: str, found: Any, reason: str = "") -> Finding:
    source = linecache.getline(found.file or "", found.line or 0).strip()
    return Finding(cause, kernel, found.file, found.line, source, f"{replace(found, file=None)}{reason}")


def _relative(file: str) -> str:
    path = Path(file)
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else file
