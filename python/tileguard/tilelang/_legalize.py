"""The pass over one function."""

import warnings
from contextvars import ContextVar
from typing import Any

import tvm_ffi
from tilelang import tvm

from .._native import Tir
from ..errors import Error, UnprovedWarning
from ..report import Dropped, OnOob, require_policy
from ._functions import tir_of

counters: ContextVar[list[Dropped]] = ContextVar("counters")
"""What each count is of, in the last function that got any."""

# Or it would come out of a pass as a `RuntimeError`.
tvm_ffi.register_error("tileguard.Error", Error)


def is_switched_off(config: Any) -> bool:
    return bool(config.get("tl.disable_safe_memory_legalize", False))


def LegalizeSafeMemoryAccess(on_oob: OnOob = "fill") -> Any:
    """The pass. As TileLang's own, it does nothing under `tl.disable_safe_memory_legalize`."""
    require_policy(on_oob)

    def run(function: Any, _module: Any, context: Any) -> Any:
        return function if is_switched_off(context.config) else legalize_function(function, on_oob)

    return tvm.tirx.transform.prim_func_pass(run, opt_level=0, name="tileguard.LegalizeSafeMemoryAccess")


def legalize_function(function: Any, on_oob: OnOob) -> Any:
    return guarded(tir_of(function, "loops"), on_oob).get(function, function)


def guarded(tir: Tir, on_oob: OnOob) -> dict[Any, Any]:
    """Each function that changes, with what it becomes."""
    found = tir.legalize(on_oob, changes := tvm_ffi.List([]))
    for buffer in found.unproved:
        warnings.warn(f"an access to `{buffer}` is not proved, and cannot be guarded", UnprovedWarning, stacklevel=2)
    if found.counters:
        counters.set(found.counters)
    changed = {function: function.with_body(body) for function, body in changes}
    return {old: _renamed_apart(new) for old, new in changed.items()} if found.has_copies else changed


def _renamed_apart(function: Any) -> Any:
    """With a variable of its own for each copy of a binding."""
    return tvm.tirx.transform.ConvertSSA()(tvm.IRModule({"main": function}))["main"]
