"""Lowers TileLang kernels with no GPU."""

import os
from collections import Counter
from contextlib import contextmanager

import tilelang
import tvm_ffi
from tilelang import tvm

import tileguard.tilelang as adapter


def seeds(count):
    return range(*map(int, os.environ.get("TILEGUARD_SEEDS", f"0..{count}").split("..")))


@contextmanager
def replaced_pass(run):
    own = tilelang.transform.LegalizeSafeMemoryAccess
    tilelang.transform.LegalizeSafeMemoryAccess = lambda: run
    try:
        yield
    finally:
        tilelang.transform.LegalizeSafeMemoryAccess = own


def lower(function, arch="sm_90a", config=None):
    target = tvm.target.Target({"kind": "cuda", "arch": arch})
    with tilelang.transform.PassContext(opt_level=3, config=config or {}), target:
        return tilelang.lower(function, target=target)


def before_the_pass(function, arch="sm_90a", config=None):
    """The module as the pass gets it."""

    class Reached(Exception):
        pass

    def stop(module):
        raise Reached(module)

    try:
        with replaced_pass(stop):
            lower(function, arch, config)
    except Reached as reached:
        return reached.args[0]
    raise AssertionError("the pass did not run")


def only_function(module):
    return next(iter(module.functions.values()))


def legalized(module):
    """Also checks that the result is proved and final."""
    result = adapter.legalize(module)
    assert not open_sites(result), f"{adapter.check(result)}\n{result}"
    assert only_function(adapter.legalize(result)).same_as(only_function(result))
    return result


def open_sites(module):
    return [site for site in adapter.check(module).sites if site.verdict != "proved"]


def children(node):
    """The statements and expressions right under a node, each with the conditions that it is under."""
    tir = tvm.tirx
    if isinstance(node, tir.IfThenElse):
        return [(node.condition, ()), (node.then_case, (node.condition,)), (node.else_case, (node.condition,))]
    if isinstance(node, tir.Call):
        name, arguments = node.op.name, list(node.args)
        conditions = arguments[:1] if name == "tirx.if_then_else" else arguments[3:] if "cp_async" in name else []
        return [(it, () if any(it.same_as(own) for own in conditions) else tuple(conditions)) for it in arguments]
    fields = [
        "a",
        "b",
        "value",
        "condition",
        "true_value",
        "false_value",
        "base",
        "body",
        "block",
        "seq",
        "indices",
        "vectors",
    ]
    found = [getattr(node, name, None) for name in fields]
    found = [each for it in found for each in (it if isinstance(it, tvm_ffi.Array) else [it])]
    return [(it, ()) for it in found if isinstance(it, tir.Stmt | tir.PrimExpr)]


def global_accesses(node, conditions=()):
    """For each access to global memory, its buffer and the conditions that it is under."""
    found = (
        [it for child, own in children(node) for it in global_accesses(child, conditions + own)]
        if node is not None
        else []
    )
    is_access = isinstance(node, tvm.tirx.BufferLoad | tvm.tirx.BufferStore) and node.buffer.scope() == "global"
    return (
        [*found, (node.buffer.name, *(tvm.ir.structural_hash(it, True) for it in conditions))] if is_access else found
    )


def guards_of_own_pass(module):
    """How many accesses to global memory TileLang's own pass puts under a new condition."""
    both = [module, tilelang.transform._ffi_api.LegalizeSafeMemoryAccess()(module)]
    before, after = (Counter(global_accesses(only_function(it).body)) for it in both)
    return (before - after).total()
