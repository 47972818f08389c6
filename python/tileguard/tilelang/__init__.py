"""Takes the place of TileLang's `LegalizeSafeMemoryAccess`."""

from typing import Any

import tilelang

from ..errors import require_version

require_version("TileLang", tilelang.__version__, ("0.1.16",))

from tilelang import tvm

from ..report import OnOob, Report, Site, Unanalyzed, require_policy
from ._dropped import dropped
from ._functions import tir_of
from ._install import install, uninstall
from ._legalize import LegalizeSafeMemoryAccess, legalize_function
from ._lowering import stages_of

__all__ = ["LegalizeSafeMemoryAccess", "check", "dropped", "install", "legalize", "uninstall"]


def legalize(module: Any, *, on_oob: OnOob = "fill") -> Any:
    """A new `IRModule`, in which each access that was not proved is guarded.

    It takes one as the pass gets it: after `LowerTileOp`, and before `FlattenBuffer`.
    """
    require_policy(on_oob)
    run = tvm.tirx.transform.prim_func_pass(lambda function, *_: legalize_function(function, on_oob), opt_level=0)
    return run(module)


def check(kernel: Any, /, *arguments: Any, target: Any = None, **named: Any) -> Report:
    """Gives a verdict on each site of a kernel, which it lowers as far as it has to.

    That is a `PrimFunc`, an `IRModule`, a compiled kernel, or a `@tilelang.jit` function with the arguments of a call.
    """
    sites, unanalyzed, suggestions = list[Site](), list[Unanalyzed](), list[str | None]()
    for function, tiles in stages_of(kernel, arguments, named, target):
        reports = [tir_of(tiles, "tiles").report()] if tiles is not None else []
        for report in [*reports, tir_of(function, "loops").report()]:
            sites += report.sites
            unanalyzed += report.unanalyzed
            suggestions += [report.suggest] if any(site.verdict != "proved" for site in report.sites) else []
    suggest = " && ".join(filter(None, suggestions)) if all(suggestions) else None
    return Report(tuple(sites), tuple(unanalyzed), suggest=suggest or None)
