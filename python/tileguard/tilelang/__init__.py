"""Takes the place of TileLang's `LegalizeSafeMemoryAccess`.

`check` and `legalize` take a module as that pass gets it: after `LowerTileOp`, and before `FlattenBuffer`.
"""

import hashlib
import warnings
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import tilelang

from ..errors import UnprovedWarning, require_version

require_version("TileLang", tilelang.__version__, ("0.1.16",))

from tilelang import tvm
from tilelang.cache.kernel_cache import KernelCache

from .. import _native
from ..report import Report, site_of
from . import _later_passes
from ._statements import read
from ._writer import Writer

__all__ = ["LegalizeSafeMemoryAccess", "check", "install", "legalize", "uninstall"]

_OWN_KEY, _installed = KernelCache._get_base_key, ExitStack()


def install() -> None:
    """Makes every kernel that TileLang lowers from now on go through tileguard."""
    uninstall()
    for owner, name, ours in [
        (tilelang.transform, "LegalizeSafeMemoryAccess", LegalizeSafeMemoryAccess),
        (tilelang.transform, "LoopUnswitching", _later_passes.LoopUnswitching),
        (tvm.s_tir.transform, "HoistIfThenElse", _later_passes.HoistIfThenElse),
        (tilelang.cuda.transform, "LowerLDGSTG", _later_passes.LowerLDGSTG),
        (KernelCache, "_get_base_key", staticmethod(lambda: {**_OWN_KEY(), "tileguard": _fingerprint()})),
    ]:
        _installed.callback(setattr, owner, name, vars(owner)[name])
        setattr(owner, name, ours)


def uninstall() -> None:
    _installed.close()


@cache
def _fingerprint() -> str:
    """Keeps TileLang's cache from handing back kernels that its own pass made, or another build of this one."""
    files = [Path(_native.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(it.read_bytes() for it in files)).hexdigest()


def LegalizeSafeMemoryAccess() -> Any:
    """The pass. As TileLang's own, it does nothing under `tl.disable_safe_memory_legalize`."""

    def run(function: Any, _module: Any, context: Any) -> Any:
        return function if context.config.get("tl.disable_safe_memory_legalize", False) else _legalize(function)

    return tvm.tirx.transform.prim_func_pass(run, opt_level=0, name="tileguard.LegalizeSafeMemoryAccess")


def legalize(module: Any) -> Any:
    """A new `IRModule`, in which each access that was not proved is guarded."""
    legalize_each = tvm.tirx.transform.prim_func_pass(lambda function, *_: _legalize(function), opt_level=0)
    return legalize_each(module)


def check(module: Any) -> Report:
    """Gives a verdict on each site of an `IRModule` or a `PrimFunc`."""
    functions = module.functions.values() if isinstance(module, tvm.IRModule) else [module]
    sites, unanalyzed = [], []
    for function in functions:
        if isinstance(function, tvm.tirx.PrimFunc):
            reader, _ = read(function)
            unanalyzed += reader.unanalyzed
            for access, findings in zip(reader.accesses, reader.program.findings()):
                for side, finding in zip(access.sides, findings):
                    sites.append(site_of(finding, side.name, side.verb, access.place, side.describe))
    return Report(tuple(sites), tuple(unanalyzed))


def _legalize(function: Any) -> Any:
    reader, body = read(function)
    plans = reader.program.plans()
    for access, plan in zip(reader.accesses, plans):
        if plan and not plan[1]:
            message = f"an access to `{access.sides[0].name}` is not proved, and cannot be guarded"
            warnings.warn(message, UnprovedWarning, stacklevel=2)
    plans = [plan if plan and plan[1] else None for plan in plans]
    sides = [side for access, plan in zip(reader.accesses, plans) if plan for side in access.sides]
    for side in sides:
        side.is_hidden = reader.hiding.is_needed(side, reader.root_of(side.buffer))
    written = Writer(reader.accesses, plans).function(function, body)
    return reader.definitions.spell_wraps(written, (index for side in sides for index in side.written_indices))
