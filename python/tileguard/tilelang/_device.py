"""The second proof: of the kernels as TileLang is about to print them, after all its simplifiers.

A device function has only pointers, so each carries the host function that has the shapes and makes the launch.
"""

import sys
from collections import defaultdict
from typing import Any

import tilelang
import tvm_ffi
from tilelang import tvm

from ._functions import tir_of
from ._legalize import guarded, is_switched_off

# The name `tilelang.engine.lower` is taken by the function.
LOWER: Any = sys.modules["tilelang.engine.lower"]
_OWN_SPLIT, _OWN_PREPARE = tilelang.transform.SplitHostDevice, LOWER._prepare_device_codegen_mod

_HOST, _SYMBOL = "tileguard.host", "tileguard.symbol"


def SplitHostDevice() -> Any:
    def split(module: Any, context: Any) -> Any:
        if is_switched_off(context.config):
            return _OWN_SPLIT()(module)
        hosts = {symbol.name_hint for symbol in module.get_global_vars()}
        module = _OWN_SPLIT()(module)
        for symbol, kernel in module.functions.items():
            if symbol.name_hint not in hosts:
                # TVM cannot print a function that is an attribute, and leaves a list alone.
                host = tvm_ffi.List([_caller(module, hosts, symbol)])
                module[symbol] = kernel.with_attr({_HOST: host, _SYMBOL: symbol.name_hint})
        return module

    return tvm.transform.module_pass(split, opt_level=0, name="tileguard.SplitHostDevice")


def _caller(module: Any, hosts: set[str], symbol: Any) -> Any:
    def calls(host: str) -> bool:
        nodes: list[Any] = []
        tvm.tirx.stmt_functor.post_order_visit(module[host].body, nodes.append)
        return any(isinstance(node, tvm.tirx.Call) and node.op.same_as(symbol) for node in nodes)

    return module[next(host for host in hosts if len(hosts) == 1 or calls(host))]


def prepare_device_code(module: Any) -> Any:
    """Guards whatever is not proved after TileLang's own last passes.

    Such a guard never traps: it may be on a load that TileLang has lifted out of the branch that would have skipped it.
    """
    module = _OWN_PREPARE(module)
    functions, kernels, changed = (
        dict(module.functions.items()),
        defaultdict[Any, dict[str, Any]](dict),
        dict[Any, Any](),
    )
    for function in functions.values():
        if (host := function.attrs.get(_HOST)) is not None:
            kernels[host[0]][str(function.attrs[_SYMBOL])] = function
    for host, own in kernels.items():
        changed |= guarded(tir_of(host, "device", own), "fill")
    if not changed:
        return module
    module = tvm.IRModule({symbol: changed.get(old, old) for symbol, old in functions.items()}, module.attrs)
    return tilelang.transform.HoistBroadcastValues()(module)
