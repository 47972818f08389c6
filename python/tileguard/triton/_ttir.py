"""Gets TTIR out of Triton's compiler, and a mended form of it back in."""

import atexit
import hashlib
import re
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.compiler import ASTSource, make_backend

from ..errors import Error


def new_context(target: Any) -> Any:
    context = ir.context()
    ir.load_dialects(context)
    make_backend(target).load_dialects(context)
    return context


_reading_context = cache(new_context)
"""Making one takes longer than most proofs."""
# Triton would report it as a leak.
atexit.register(_reading_context.cache_clear)


def _parse(text: str, context: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.ttir")).write_text(text, "utf-8")
        module = ir.parse_mlir_module(str(path), context)
    module.context = context
    return module


def generic_ttir(compiled: Any) -> str:
    """The TTIR that a kernel was compiled from, in MLIR's generic form."""
    if "ttir" not in compiled.asm:
        raise Error(f"Triton has kept no TTIR of `{compiled.name}`, so tileguard cannot see what it does")
    if triton.knobs.compilation.override or getattr(compiled.metadata, "ir_override", None):
        raise Error(f"an override replaces the code of `{compiled.name}`, so tileguard cannot see what it does")
    module = _parse(compiled.asm["ttir"], _reading_context(compiled.metadata.target))
    # An attribute of no dialect makes the module invalid, and MLIR prints an invalid module in the generic form.
    module.set_attr("generic", ir.builder(module.context).get_unit_attr())
    return str(module)


class MendedSource(ASTSource):
    def __init__(self, original: Any, text: str, hidden_types: list[str]) -> None:
        hidden = {f"tileguard.{at}": kind for at, kind in enumerate(hidden_types)}
        super().__init__(original.fn, {**original.signature, **hidden}, original.constants, original.attrs)
        self.text = text

    def hash(self) -> str:
        """Of the mended text itself, so that Triton's cache never serves what another build of tileguard wrote."""
        return hashlib.sha256(f"{self.signature}{self.text}".encode()).hexdigest()

    def make_ir(self, _target: Any, _options: Any, _functions: Any, _modules: Any, context: Any) -> Any:
        return _parse(self.text, context)


def compile_mended(original: Any, text: str, hidden_types: list[str]) -> Any:
    """With the options that `original` was compiled with."""
    if not isinstance(original.src, ASTSource):
        raise Error(f"`{original.name}` was compiled from a file of IR, and tileguard mends only `@triton.jit` kernels")
    options = original.metadata._asdict()
    # The metadata also counts the warps that warp specialization has added.
    if warps := re.search(r'"ttg.num-warps" = (\d+)', original.asm.get("ttgir", "")):
        options["num_warps"] = int(warps[1])
    options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
    source = MendedSource(original.src, text, hidden_types)
    return triton.compiler.compile(source, target=original.metadata.target, options=options)
