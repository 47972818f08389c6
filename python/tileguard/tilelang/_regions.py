"""Holds the regions of tile operations, such as `T.copy`, to their buffers on the chip.

TileLang clips a copy to its buffers as it lowers it. At the edge of a tensor that is meant. In a tile it loses data,
and nothing of that is left to see afterwards.
"""

from typing import TYPE_CHECKING

from ._amounts import Expr, name_of
from ._buffers import Limit, Side
from ._expressions import NOTHING
from ._parts import Access
from ._statements import Reader

if TYPE_CHECKING:
    from .._native import Term

READ = 1


class RegionReader(Reader):
    def call(self, node: Expr, name: str) -> "Term":
        if not name.startswith("tl.tileop."):
            return super().call(node, name)
        for argument in node.args:
            if name_of(argument) == "tl.region":
                self._region(argument, *argument.args)
        return NOTHING

    def _region(self, node: Expr, start: Expr, mask: Expr, *extents: Expr) -> None:
        buffer = self.buffer(start.buffer)
        side = Side(buffer, "read" if mask.value == READ else "write", [], [])
        if side.verb == "write":
            self.give_up_on(buffer.key)
        if buffer.scope == "global" or len(extents) != len(start.indices) or start.dtype != start.buffer.dtype:
            return
        holds = []
        for first, extent, size, subject in zip(start.indices, extents, self.layout(buffer).sizes, buffer.subjects):
            count = self.value(extent)[0]
            step = self.program.choice("element", 0, max(self.program.range(count)[1], 1) - 1)
            holds.append(self.program.apply("<", step, count))
            index = self.math.of(first, self.program.apply("+", self.value(first)[0], step))
            side.limits.append(Limit("inside", index, size, subject))
        side.active = self.active(*holds)
        self.add(Access("region", node, [side], [], 1, buffer.dtype, None, []), "fixed")
