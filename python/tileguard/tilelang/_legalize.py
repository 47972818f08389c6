"""The pass over one function."""

import warnings
from typing import Any

import tvm_ffi
from tilelang import tvm

from ..errors import Error, UnprovedWarning
from ._lifting import lifted
from ._statements import read
from ._writer import Writer

MAX_ROUNDS = 16

# Or it would come out of a pass as a `RuntimeError`.
tvm_ffi.register_error("tileguard.Error", Error)


def is_switched_off(config: Any) -> bool:
    return bool(config.get("tl.disable_safe_memory_legalize", False))


def LegalizeSafeMemoryAccess() -> Any:
    """The pass. As TileLang's own, it does nothing under `tl.disable_safe_memory_legalize`."""

    def run(function: Any, _module: Any, context: Any) -> Any:
        return function if is_switched_off(context.config) else legalize_function(function)

    return tvm.tirx.transform.prim_func_pass(run, opt_level=0, name="tileguard.LegalizeSafeMemoryAccess")


def legalize_function(function: Any) -> Any:
    has_lifted = False
    for _ in range(MAX_ROUNDS):
        reader, body = read(function)
        if any(it.operation.startswith("tl.tileop.") for it in reader.unanalyzed):
            raise Error("`legalize` takes a module after `LowerTileOp`. For a kernel as it is written, use `install()`")
        plans, undefined = reader.program.plans()
        planned = [access for access, plan in zip(reader.accesses, plans) if plan]
        if undefined:
            mended = reader.partials.define(function, undefined)
        elif not has_lifted and (lanes := {loop.var for it in planned for loop in it.loops if loop.names_a_load}):
            mended, has_lifted = lifted(function, lanes), True
        else:
            break
        if mended is function:
            break
        function = mended
    else:
        raise Error(f"tileguard cannot make the arithmetic of this function defined in {MAX_ROUNDS} rounds")
    for access, plan in zip(reader.accesses, plans):
        if plan and not plan[1]:
            message = f"an access to `{access.sides[0].name}` is not proved, and cannot be guarded"
            warnings.warn(message, UnprovedWarning, stacklevel=2)
    for side in (side for access in planned for side in access.sides):
        side.is_hidden = reader.hiding.is_needed(side, reader.root_of(side.buffer))
        side.may_overflow = any(reader.program.range(it.index.value)[0] < -(2**62) for it in side.limits)
    return Writer(reader.accesses, [plan if plan and plan[1] else None for plan in plans]).function(function, body)
