"""Judges every kernel of a process."""

import atexit
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import triton
from triton.backends.compiler import Language
from triton.runtime import driver

from ..errors import Error, UnsafeLaunchError
from ..findings import Findings, Mode
from ..report import OnOob, Report, Unanalyzed, require_choice
from . import _guard, _inductor
from ._dry import DryDriver, DryKernel, benchmark
from ._guard import Choice, Guard
from ._judge import Arguments, Grid
from ._policy import Bounds, Policy
from ._safe import refuse_the_interpreter

_NO_GPU = "there is no GPU, so kernels are judged and not run, and their outputs are not written"


class Switch:
    def __init__(self, findings: Findings, policy: Policy, settles: bool) -> None:
        self.findings, self.policy, self.settles = findings, policy, settles

    def guard(self, compiled: Any) -> Guard | None:
        # Inductor's tensors only stand for buffers, and its kernels index those in their own ways.
        is_generated = hasattr(compiled.src, "fn") and _inductor.is_generated(compiled.src.fn)
        try:
            guard = ReportingGuard(compiled, Policy.of("fill", "storage") if is_generated else self.policy, self)
        except Error as error:
            if self.findings.mode == "mend" and compiled.src.language == Language.TRITON:
                raise
            self.note_failure(compiled, error)
            return None
        # Inductor goes over to 64 bits by itself.
        if not is_generated:
            self.findings.await_forecast(_name(compiled), guard.judge.native.forecast)
        return guard

    def note_failure(self, compiled: Any, error: Error) -> None:
        function = getattr(compiled.src, "fn", None)
        code = getattr(getattr(function, "fn", None), "__code__", None)
        place = (code.co_filename, code.co_firstlineno) if code else ()
        self.findings.add(_name(compiled), Report((), (Unanalyzed(_name(compiled), *place),)), f" ({error})")


def _name(compiled: Any) -> str:
    return str(compiled.src.name)


class ReportingGuard(Guard):
    def __init__(self, compiled: Any, policy: Policy, switch: Switch) -> None:
        super().__init__(compiled, policy)
        self.switch = switch

    def choose(self, grid: Grid, arguments: Arguments) -> Choice:
        findings, settles, native = self.switch.findings, self.switch.settles, self.judge.native
        try:
            report = native.report(grid, arguments, suggests=False)
        except Error as error:
            if findings.mode == "mend":
                raise
            self.switch.note_failure(self.compiled, error)
            return None
        settled = self.judge.settled(report, grid, arguments) if settles else report
        failing = findings.add(_name(self.compiled), settled)
        if findings.mode == "raise" and failing:
            raise UnsafeLaunchError("\n".join(map(str, failing)))
        if findings.mode == "mend" and not report.proved:
            return super().choose(grid, arguments)
        # The next launch of these sizes may have other indices.
        if not (settles and any(site.cause == "data" for site in report.sites)):
            native.accept(grid, arguments)
        return None


_undo = ExitStack()


def _replace(owner: Any, name: str, value: Any) -> None:
    _undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _has_driver() -> bool:
    try:
        return driver.active is not None
    except RuntimeError:
        return False


def install(
    mode: Mode = "mend",
    *,
    on_oob: OnOob = "fill",
    bounds: Bounds = None,
    settle: bool = False,
    baseline: str | Path | None = None,
    strict: bool = False,
) -> Findings:
    """Judges every launch of a Triton kernel from now on. The findings are printed at exit, unless `uninstall` is called.

    A launch that is not proved is mended as by `safe`. With `mode="report"` it runs as it is, and with `mode="raise"` it
    raises `UnsafeLaunchError` if a finding fails. `settle` reads the tensors of indices of each launch that depends on
    them. `baseline` and `strict` say which findings fail: see `Findings`.
    """
    require_choice("mode", mode, get_args(Mode))
    switch = Switch(Findings(mode, baseline, strict), Policy.of(on_oob, bounds), settle)
    refuse_the_interpreter()
    uninstall()
    if not _has_driver():
        warnings.warn(_NO_GPU, RuntimeWarning, stacklevel=2)
        switch.findings.remark = _NO_GPU
        _replace(driver, "_active", DryDriver())
        _replace(triton.compiler, "compile", DryKernel)
        _replace(triton.testing, "do_bench", benchmark)
    _replace(_guard, "switch", switch)
    _inductor.follow_the_switch()
    _undo.callback(atexit.unregister, atexit.register(lambda: print(switch.findings, file=sys.stderr)))
    return switch.findings


def uninstall() -> None:
    """Leaves kernels alone again, but for those under `safe`."""
    _undo.close()
