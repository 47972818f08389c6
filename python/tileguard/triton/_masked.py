"""A kernel with more masks, and with a hidden last parameter for each span that they test."""

import hashlib
import inspect
import tempfile
from pathlib import Path
from typing import Any

from triton import JITFunction
from triton._C.libtriton import ir
from triton.compiler import ASTSource
from triton.runtime.jit import KernelParam

from .. import _native
from ..errors import Error
from ._analysis import Analysis, read_ttir

COUNTS = "tileguard_counts"
"""The last parameter of a kernel whose masks count."""


def hidden_name(pointer: str) -> str:
    return f"tileguard_span_of_{pointer}"


def adopt(function: Any, original: Any) -> None:
    """Makes a new `JITFunction` the same as `original`, but with caches of its own."""
    JITFunction.__init__(function, original.fn)
    vars(function).update({**vars(original), "device_caches": function.device_caches})


class MaskedSource(ASTSource):
    def hash(self) -> str:
        """Keeps it apart from the original in Triton's cache."""
        key = (super().hash(), _native.VERSION, self.fn.masks, self.fn.pointers)
        return hashlib.sha256(repr(key).encode()).hexdigest()

    def make_ir(self, target: Any, options: Any, _functions: Any, _modules: Any, context: Any) -> Any:
        original, first = self.fn.original, len(self.fn.original.params)
        constants, promises = (
            {at: it for at, it in each.items() if at[0] < first} for each in (self.constants, self.attrs)
        )
        source = ASTSource(original, {name: self.signature[name] for name in original.arg_names}, constants, promises)
        kinds = [self.signature[hidden_name(name)] for name in self.fn.pointers]
        spans = [
            (pointer, None if kind == "constexpr" else kind, bool(self.attrs.get((at,))))
            for at, (pointer, kind) in enumerate(zip(self.fn.pointers.values(), kinds), first)
        ]
        ttir = read_ttir(source, target, options, context)
        if not ttir.has_sites_of(self.fn.judged):
            raise Error(f"`{original.__name__}` has other accesses for {target} than those that were judged")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "masked.ttir")
            path.write_text(ttir.masked(self.fn.masks, spans))
            module = ir.parse_mlir_module(str(path), context)
        module.context = context
        return module


class MaskedFunction(JITFunction):
    source_class = MaskedSource

    def __init__(
        self, original: Any, judged: _native.Ttir, masks: _native.Masks, pointers: dict[str, tuple[int, ...]]
    ) -> None:
        """`pointers` has the name of each whose span is passed, and the positions in the TTIR of all that share it."""
        adopt(self, original)
        self.original, self.judged, self.masks, self.pointers = original, judged, masks, pointers
        self.analyses: dict[str, Analysis] = {}
        names = [*map(hidden_name, pointers), *[COUNTS] * masks.counts]
        hidden = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=0) for name in names]
        self.signature = original.signature.replace(parameters=[*original.signature.parameters.values(), *hidden])
        first = len(original.params)
        self.params = [*original.params, *(KernelParam(at, it, False, False) for at, it in enumerate(hidden, first))]
        self.arg_names = [it.name for it in self.params]

    def create_binder(self) -> Any:
        binder = super().create_binder()
        self.ASTSource = self.source_class
        return binder
