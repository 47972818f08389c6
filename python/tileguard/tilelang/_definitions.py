"""Makes the variables that guards test wrap. In C their overflow is undefined, and nvcc would remove the test."""

from collections.abc import Iterable
from typing import Any

from ._amounts import Expr, Stmt, cast, tir, widen
from ._parts import nodes


class Definitions:
    """The values that each integer variable is given, by its handle or by that of its data."""

    def __init__(self) -> None:
        self.values: dict[int, list[Expr]] = {}
        self.wrapping: set[int] = set()

    def add(self, key: int, value: Expr, may_wrap: bool) -> None:
        self.values.setdefault(key, []).append(value)
        if may_wrap and value.dtype == "int32":
            self.wrapping.add(key)

    def _used_by(self, roots: Iterable[Any]) -> set[int]:
        used, pending = set[int](), list(roots)
        while pending:
            for node in nodes(pending.pop()):
                key = (node.buffer.data if isinstance(node, tir.BufferLoad) else node).__chandle__()
                if key in self.values and key not in used:
                    used.add(key)
                    pending += self.values[key]
        return used

    def spell_wraps(self, function: Any, indices: Iterable[Expr]) -> Any:
        """Spells out the wraps in each variable that `indices` depend on."""
        wanted = self.wrapping and self.wrapping & self._used_by(indices)

        def define(node: Stmt) -> Stmt | None:
            is_bind = isinstance(node, tir.Bind)
            if (node.var if is_bind else node.buffer.data).__chandle__() not in wanted:
                return None
            value = cast("int32", widen(node.value, wraps=True))
            return tir.Bind(node.var, value) if is_bind else tir.BufferStore(node.buffer, value, node.indices)

        if not wanted:
            return function
        kinds = ["tirx.Bind", "tirx.BufferStore"]
        return function.with_body(tir.stmt_functor.ir_transform(function.body, None, define, kinds))
