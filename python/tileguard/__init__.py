"""Proves the memory accesses of GPU kernels legal, and rewrites the rest.

This module works on `.tile` text. `tileguard.tilelang` and `tileguard.triton` work on those compilers' own kernels.
"""

import json
from dataclasses import dataclass
from typing import Any, Literal

from . import _native
from ._kernel import Kernel
from .errors import ContractError, DeviceError, Error, SourceError, UnprovedWarning, UnsafeLaunchError, VersionError
from .report import Dropped, Forecast, OnOob, Report, Site, Unanalyzed

__all__ = [
    "ContractError",
    "DeviceError",
    "Dropped",
    "Error",
    "Forecast",
    "Kernel",
    "KernelReport",
    "Report",
    "Site",
    "SourceError",
    "TextReport",
    "Unanalyzed",
    "UnprovedWarning",
    "UnsafeLaunchError",
    "VersionError",
    "check",
    "emit",
    "legalize",
]
__version__: str = _native.VERSION


@dataclass(frozen=True)
class KernelReport(Report):
    name: str = ""


@dataclass(frozen=True)
class TextReport:
    """Prints as `tileguard check` does."""

    kernels: tuple[KernelReport, ...]
    text: str

    @property
    def proved(self) -> bool:
        return all(kernel.proved for kernel in self.kernels)

    def __str__(self) -> str:
        return self.text


def check(source: str, *, file: str = "<string>") -> TextReport:
    """Gives each access of each kernel a verdict. `file` is what diagnostics call the text."""

    def site(found: dict[str, Any]) -> Site:
        witness = found.get("witness", {})
        return Site(
            buffer=found["buffer"],
            access=found["access"],
            verdict=found["verdict"],
            file=file,
            line=found["line"],
            doubts=tuple(found.get("unproved", ())),
            failure=witness.get("reason"),
            inputs=witness.get("args", {}),
        )

    found, text = _native.check(source, file)
    kernels = (
        KernelReport(tuple(map(site, it["sites"])), (), it["name"], suggest=it["suggest"]) for it in json.loads(found)
    )
    return TextReport(tuple(kernels), text)


def legalize(source: str, *, on_oob: OnOob = "fill", file: str = "<string>") -> str:
    """The kernels with every access made legal."""
    return _native.legalize(source, file, on_oob)


def emit(
    source: str,
    *,
    arch: Literal["sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"] = "sm_80",
    on_oob: OnOob = "fill",
    file: str = "<string>",
) -> str:
    """Legalizes, and gives PTX."""
    return _native.emit(source, file, on_oob, arch)
