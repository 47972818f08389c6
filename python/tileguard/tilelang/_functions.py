"""Hands a function to the native adapter, with what its attributes say."""

import re
from typing import Any, Literal

from tilelang import tvm
from tvm_ffi.libinfo import find_libtvm_ffi

from .. import _native

ALIGNMENTS = "tileguard.alignments"
"""An attribute of a function: for each parameter, the bytes that a launch has found it to be aligned to, or 0."""
OVERLAPPING = "tileguard.overlapping"
"""Another: the positions of the parameters that a launch has found to share memory."""
COUNTS = "tileguard.counts"
"""Another, which says that guards count what they drop in its last parameter."""

# Calls of which TileLang knows nothing. Each back end prints one as its prefix, and then its arguments in brackets.
_PURE_PREFIXES = {
    "hidden": "",
    "signed": "(int64_t)",
    "unsigned": "(uint64_t)",
    "address": "(int)(uint64_t)",
    "counter": "(unsigned long long*)",
}
_OBSERVING_PREFIXES = {
    "observe_trap_cuda": "(__trap(), 0) + ",
    "observe_trap_c": "(__builtin_trap(), 0) + ",
    "observe_count_cuda": "atomicAdd",
    "observe_count_c": "__sync_fetch_and_add",
}


def _register(prefixes: dict[str, str], effect: Any) -> None:
    for name, prefix in prefixes.items():
        for key, value in {"TGlobalSymbol": prefix, "TCallEffectKind": effect, "TScriptPrinterName": name}.items():
            tvm.ir.register_op_attr(f"tileguard.{name}", key, value)


_register(_PURE_PREFIXES, tvm.tirx.CallEffectKind.Pure)
_register(_OBSERVING_PREFIXES, tvm.tirx.CallEffectKind.Opaque)
_native.load_tvm(find_libtvm_ffi())


def functions_of(holder: Any) -> list[Any]:
    """Of a module, or the function itself."""
    found = holder.functions.values() if isinstance(holder, tvm.IRModule) else [holder]
    return [function for function in found if isinstance(function, tvm.tirx.PrimFunc)]


def capability_of(target: Any) -> int | None:
    """Such as 90. `None` for a target that has no CUDA."""
    if target is None or target.kind.name != "cuda":
        return None
    return int(re.sub(r"\D", "", str(target.attrs.get("arch", ""))) or 0)


def tir_of(
    function: Any, stage: Literal["tiles", "loops", "device"], kernels: dict[str, Any] | None = None
) -> _native.Tir:
    """`kernels` are the device functions that it calls, by their symbols."""
    attributes, buffers = dict(function.attrs.items()) if function.attrs else {}, function.buffer_map
    alignments, overlapping = attributes.get(ALIGNMENTS), set(map(int, attributes.get(OVERLAPPING, ())))
    parameters = [
        (buffer, alignments and int(alignments[at]) or buffer.data_alignment, at in overlapping)
        for at, parameter in enumerate(function.params)
        if (buffer := buffers.get(parameter)) is not None
    ]
    may_alias, capability = bool(attributes.get("tl.non_restrict_params")), capability_of(attributes.get("target"))
    counts = len(parameters) - 1 if COUNTS in attributes and stage == "loops" else None
    return _native.Tir(function, stage, parameters, may_alias, capability, counts, kernels or {})
