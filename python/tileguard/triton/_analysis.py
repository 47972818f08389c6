"""Gets a kernel's TTIR out of Triton, and what is known of one launch of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triton import knobs, language
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget, Language
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITCallable, MockTensor, create_function_from_signature

from .. import _native
from ..errors import Error

# A target, its back end, and the function that specializes a kernel's arguments for it.
Compiler = tuple[Any, Any, Any]


def offline_compiler(kernel: Any) -> Compiler:
    """One that needs no GPU."""
    backend = make_backend(target := GPUTarget("cuda", 90, 32))
    return target, backend, create_function_from_signature(kernel.signature, kernel.params, backend)


def spelled(constant: Any) -> str:
    """Tells constants apart. Two functions can have one name, and so one `repr`."""
    constant = constant.value if isinstance(constant, language.constexpr) else constant
    if isinstance(constant, tuple | list | dict):
        parts = constant.items() if isinstance(constant, dict) else constant
        return f"{type(constant).__name__}({', '.join(map(spelled, parts))})"
    return str(constant.cache_key) if isinstance(constant, JITCallable) else repr(constant)


def refuse_changed_globals(constant: Any) -> None:
    """Triton does so only after it has compiled the new value, and not for a function that is an argument."""
    if isinstance(constant, tuple | list):
        for part in constant:
            refuse_changed_globals(part)
    elif isinstance(constant, language.constexpr):
        refuse_changed_globals(constant.value)
    # Working out the key is what records the values.
    elif isinstance(constant, JITCallable) and constant.cache_key:
        for (name, _), (value, scope) in constant.used_global_vals.items():
            if scope.get(name) != value:
                raise Error(f"the global variable `{name}` has changed since `{constant.__name__}` was first launched")


def span_of(tensor: Any) -> int:
    """The bytes from the start of a tensor's first element to the end of its last."""
    # One from `triton.reinterpret` has a base.
    tensor = getattr(tensor, "base", tensor)
    if not hasattr(tensor, "stride"):
        raise Error(f"a pointer is given as {type(tensor).__name__}, so its span is not known: pass a tensor")
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return 0 if 0 in tensor.shape else int((last + 1) * tensor.element_size())


def read_ttir(source: Any, target: Any, options: Any, context: Any) -> _native.Ttir:
    """The kernel once Triton has inlined and simplified it."""
    backend = make_backend(target)
    stages: dict[str, Callable[..., Any]] = {}
    backend.add_stages(stages, options, Language.TRITON)
    functions = backend.get_codegen_implementation(options)
    module = stages["ttir"](source.make_ir(target, options, functions, backend.get_module_map(), context), {})
    # An attribute of no dialect makes the module invalid, and MLIR prints an invalid module in the generic form.
    module.set_attr("generic", ir.builder(context).get_unit_attr())
    return _native.Ttir(str(module))


@dataclass(frozen=True)
class Analysis:
    """One specialization of a kernel."""

    ttir: _native.Ttir
    names: list[str]
    """Of the parameters that are not constants, which are the arguments of the TTIR."""
    pointee_bits: list[int | None]
    """For each of them. An annotation can make them other than the tensor's."""

    @staticmethod
    def of_launch(
        kernel: Any,
        compiler: Compiler,
        grid: Any,
        arguments: tuple[Any, ...],
        named: dict[str, Any],
        cache: "dict[str, Analysis]",
    ) -> "tuple[Analysis, list[int | None], list[int | None]]":
        """Also gives each argument's value or span, and the sizes of the grid."""
        target, backend, binder = compiler
        named = {**named, "debug": named.get("debug", kernel.debug) or knobs.runtime.debug}
        bound, specialization, extra = binder(*arguments, **named)
        # Alignment changes no operation, so only the types, the constants and the options tell specializations apart.
        key = spelled(([it if it[0] == "constexpr" else it[0] for it in specialization], extra, target))
        if key not in cache:
            options, signature, constants, _ = kernel._pack_args(backend, named, bound, specialization, extra)
            context = ir.context()
            ir.load_dialects(context)
            backend.load_dialects(context)
            ttir = read_ttir(
                getattr(kernel, "source_class", ASTSource)(kernel, signature, constants), target, options, context
            )
            names = [name for name, kind in signature.items() if kind != "constexpr"]
            if len(names) != ttir.argument_count or not all(isinstance(kind, str) for kind in signature.values()):
                raise Error(f"`{kernel.__name__}` takes a tuple or a tensor descriptor, which tileguard cannot follow")
            cache[key] = Analysis(ttir, names, [_pointee_bits(signature[name]) for name in names])
        sizes: list[Any] = [*(grid(bound) if callable(grid) else grid), 1, 1][:3] if grid is not None else [None] * 3
        values = [_known(bound[name], bits) for name, bits in zip(cache[key].names, cache[key].pointee_bits)]
        return cache[key], values, sizes


def _pointee_bits(kind: str) -> int | None:
    return max(8, int(language.str_to_ty(kind, None).element_ty.primitive_bitwidth)) if kind.startswith("*") else None


def _known(argument: Any, pointee_bits: int | None) -> int | None:
    """The value of an integer, or the span of a pointer in its elements."""
    if pointee_bits is None:
        return (argument + 2**63) % 2**64 - 2**63 if isinstance(argument, int) else None
    # To compile ahead of a launch, Triton passes stand-ins that have no span.
    return None if isinstance(argument, MockTensor) else span_of(argument) * 8 // pointee_bits
