"""Takes the place of TileLang's `LegalizeSafeMemoryAccess`."""

from typing import Any

import tilelang

from ..errors import require_version

require_version("TileLang", tilelang.__version__, ("0.1.16",))

from tilelang import tvm

from ..report import Report, Site, Unanalyzed, site_of
from ._install import install, uninstall
from ._legalize import LegalizeSafeMemoryAccess, legalize_function
from ._lowering import stages_of
from ._regions import RegionReader
from ._statements import Reader, read

__all__ = ["LegalizeSafeMemoryAccess", "check", "install", "legalize", "uninstall"]


def legalize(module: Any) -> Any:
    """A new `IRModule`, in which each access that was not proved is guarded.

    It takes one as the pass gets it: after `LowerTileOp`, and before `FlattenBuffer`.
    """
    return tvm.tirx.transform.prim_func_pass(lambda function, *_: legalize_function(function), opt_level=0)(module)


def check(kernel: Any, /, *arguments: Any, target: Any = None, **named: Any) -> Report:
    """Gives a verdict on each site of a kernel, which it lowers as far as it has to.

    That is a `PrimFunc`, an `IRModule`, a compiled kernel, or a `@tilelang.jit` function with the arguments of a call.
    """
    sites, unanalyzed = list[Site](), list[Unanalyzed]()
    for function, tiles in stages_of(kernel, arguments, named, target):
        if tiles is not None:
            # What may only be outside is clipped, and so does no harm to memory.
            sites += (it for it in _sites(read(tiles, RegionReader)[0], only="region") if it.verdict == "unsafe")
        reader, _ = read(function)
        sites += _sites(reader)
        unanalyzed += reader.unanalyzed
    return Report(tuple(sites), tuple(unanalyzed))


def _sites(reader: Reader, only: str | None = None) -> list[Site]:
    return [
        site_of(finding, side.name, side.verb, access.place, side.describe)
        for access, findings in zip(reader.accesses, reader.program.findings())
        for side, finding in zip(access.sides, findings)
        if only in (None, access.kind)
    ]
