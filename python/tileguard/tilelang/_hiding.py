"""Hides from TileLang's simplifier the guards that it might remove though they can fail.

It gets the ranges of casts, of unsigned arithmetic and of C's remainder wrong. Other guards stay in sight, since it
brings those into one form with its own tests, which nvcc can then merge.
"""

from collections.abc import Callable, Iterable

from tilelang import tvm

from ._amounts import Expr, tir
from ._buffers import Buffer, Side
from ._parts import nodes

SIGNED = ("int32", "int64")
UNDERSTOOD = {tir.IntImm, tir.Add, tir.Sub, tir.Mul, tir.FloorDiv, tir.FloorMod, tir.Min, tir.Max, tir.Ramp}


def bracket(name: str, prefix: str, dtype: str | None = None) -> Callable[[Expr], Expr]:
    """Makes a function of which TileLang knows nothing. Each back end prints a call of it as `prefix(value)`."""
    attributes = {"TGlobalSymbol": prefix, "TCallEffectKind": tir.CallEffectKind.Pure, "TScriptPrinterName": name}
    for key, value in attributes.items():
        tvm.ir.register_op_attr(f"tileguard.{name}", key, value)
    op = tvm.ir.Op.get(f"tileguard.{name}")
    return lambda value: value if isinstance(value, tir.IntImm) else tir.Call(dtype or value.dtype, op, [value])


hidden = bracket("hidden", "")
address_of = bracket("address", "(int)(uint64_t)", "int32")


class Hiding:
    def __init__(self) -> None:
        self.has_wrapping_condition = False
        # The handles of the variables whose values or bounds are not understood.
        self._doubtful: set[int] = set()
        self._layouts: dict[Buffer, bool] = {}

    def add(self, var: Expr, *origins: Expr | None) -> None:
        if var.dtype in SIGNED and not self._understands(it for it in origins if it is not None):
            self._doubtful.add(var.__chandle__())

    def is_needed(self, side: Side, root: Buffer) -> bool:
        for buffer in {side.buffer, root} - self._layouts.keys():
            self._layouts[buffer] = self._understands([*buffer.shape, *buffer.strides, buffer.offset])
        is_plain = self._layouts[side.buffer] and self._layouts[root] and self._understands(side.written_indices)
        return self.has_wrapping_condition or not is_plain

    def _understands(self, exprs: Iterable[Expr]) -> bool:
        def is_understood(node: Expr) -> bool:
            if isinstance(node, tir.Var):
                return node.dtype in SIGNED and node.__chandle__() not in self._doubtful
            return type(node) in UNDERSTOOD

        return all(is_understood(node) for it in exprs if not isinstance(it, tir.IntImm) for node in nodes(it))
