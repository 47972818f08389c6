"""Compiles TileLang kernels for a machine that has a GPU and no TileLang. Needs `nvcc`, and no GPU."""

import json
from pathlib import Path
from typing import Any

import tilelang
from tilelang import tvm
from tilelang.contrib import nvcc


def save(path: Path, function: Any, arch: str, config: dict[str, Any], sizes: dict[str, int], **more: Any) -> None:
    """Writes a cubin for sm_90, and beside it how to launch it with these dynamic sizes."""
    target = tvm.target.Target({"kind": "cuda", "arch": arch})
    with tilelang.transform.PassContext(opt_level=3, config=config), target:
        lowered = tilelang.lower(function, target=target)
    includes = [f"-I{path}" for path in (tilelang.env.TILELANG_TEMPLATE_PATH, tilelang.env.CUTLASS_INCLUDE_DIR)]
    cubin = nvcc.compile_cuda(lowered.kernel_source, "cubin", ["-arch=sm_90a"], ["-std=c++20", *includes])
    path.with_suffix(".cubin").write_bytes(cubin)

    def number(expr: Any) -> int:
        known = {var: tvm.tirx.const(sizes[var.name], var.dtype) for var in tvm.tirx.analysis.undefined_vars(expr)}
        return int(tvm.arith.Analyzer().simplify(tvm.tirx.stmt_functor.substitute(expr, known)))

    (kernel,) = lowered.device_mod.functions.values()
    extents = {
        str(tag): number(tvm.runtime.convert(it) + tvm.tirx.const(0))
        for tag, it in kernel.attrs["thread_extent"].items()
    }
    buffers = function.buffer_map.values()
    launch = {
        "entry": str(kernel.attrs["global_symbol"]),
        "params": [param.name for param in kernel.params],
        "shared_bytes": int(kernel.attrs.get("dyn_shared_memory_buf", 0)),
        "grid": [extents.get(f"blockIdx.{axis}", 1) for axis in "xyz"],
        "threads": extents["threadIdx.x"],
        "sizes": sizes,
        "tensors": {
            it.name: [str(it.dtype), *([number(n) for n in each] for each in (it.shape, it.strides))] for it in buffers
        },
    }
    path.with_suffix(".json").write_text(json.dumps(launch | more))
