"""Calls of liger-kernel and flag-gems, as their users make them. Each takes two matrices of one shape."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch.nn import functional

Case = Callable[[Any, Any], Any]


def keys(x: Any, count: int, below: int) -> Any:
    return (torch.arange(count, device=x.device) * 7919 + 3) % below


def heads(x: Any, count: int = 3, width: int = 64) -> Any:
    """As a batch of one, with so many heads."""
    length = min(len(x), x.numel() // (count * width))
    return x.flatten()[: count * length * width].view(1, count, length, width)


def image(x: Any) -> Any:
    return x[: len(x) // 6 * 6, :61].reshape(2, 3, -1, 61).contiguous()


def trained(function: Callable[..., Any], *inputs: Any) -> list[Any]:
    """The outputs and the gradients. Copies go in, since some operators work in place."""
    leaves = [it.detach().clone().requires_grad_() for it in inputs]
    outputs = function(*(leaf.clone() for leaf in leaves))
    outputs = [it for it in (outputs if isinstance(outputs, tuple) else [outputs]) if torch.is_tensor(it)]
    results = [it.detach().clone() for it in outputs]
    total = sum(it.float().square().sum() for it in outputs if it.requires_grad)
    return [*results, *torch.autograd.grad(total, leaves, allow_unused=True)]


def liger_cases() -> dict[str, Case]:
    own = import_module("liger_kernel.transformers.functional")
    embedding = import_module("liger_kernel.ops.experimental.embedding").LigerEmbeddingFunction.apply

    def rope(x: Any, y: Any) -> Any:
        table = heads(y)[0, :1]
        return trained(lambda q, k: own.liger_rope(q, k, table.cos(), table.sin()), heads(x), heads(y))

    def mrope(x: Any, y: Any) -> Any:
        table = heads(y).transpose(0, 1).contiguous()
        return trained(lambda q, k: own.liger_qwen2vl_mrope(q, k, table, table, [8, 12, 12]), heads(x), heads(y))

    def labels(x: Any, below: int) -> Any:
        return keys(x, len(x), below)

    return {
        "rms_norm": lambda x, y: trained(partial(own.liger_rms_norm, eps=1e-6), x, y[0]),
        "layer_norm": lambda x, y: trained(partial(own.liger_layer_norm, eps=1e-6), x, y[0], y[1]),
        "add_rms_norm": lambda x, y: trained(partial(own.liger_fused_add_rms_norm, eps=1e-6), x, y, y[0]),
        "poly_norm": lambda x, y: trained(own.liger_poly_norm, x, y[0, :3], y[1, 0]),
        "group_norm": lambda x, y: trained(
            lambda *given: own.liger_group_norm(*given, 6, 3, 1e-6), heads(x, 6).flatten(2), y[0, :6], y[1, :6]
        ),
        "dyt": lambda x, y: trained(own.liger_dyt, x, y[0, :1], y[1], y[2]),
        "swiglu": lambda x, y: trained(own.liger_swiglu, x, y),
        "geglu": lambda x, y: trained(own.liger_geglu, x, y),
        "relu_squared": lambda x, _: trained(own.liger_relu_squared, x),
        "softmax": lambda x, _: trained(own.liger_softmax, x),
        "sparsemax": lambda x, _: trained(own.liger_sparsemax, x),
        "rope": rope,
        "mrope": mrope,
        "cross_entropy": lambda x, _: trained(partial(own.liger_cross_entropy, target=labels(x, x.shape[1])), x),
        "linear_cross_entropy": lambda x, y: trained(
            partial(own.liger_fused_linear_cross_entropy, target=labels(x, len(y))), x, y
        ),
        "kl_div": lambda x, y: trained(partial(own.liger_kl_div, target=y.softmax(1)), x.log_softmax(1)),
        "jsd": lambda x, y: trained(partial(own.liger_jsd, target=y.log_softmax(1)), x.log_softmax(1)),
        "tvd": lambda x, y: trained(partial(own.liger_tvd, target=y.softmax(1)), x.softmax(1)),
        "embedding": lambda x, _: trained(lambda table: embedding(table, labels(x, len(x))), x),
        "multi_token_attention": lambda x, y: trained(
            partial(own.liger_multi_token_attention, padding=1), heads(x)[:, :, :37, :37], heads(y)[0, None, :, :3, :3]
        ),
        "neighborhood_attention": lambda x, y: trained(
            own.liger_fused_neighborhood_attention, *(heads(it)[:, :, :300] for it in (x, y, x + y))
        ),
    }


def _unary(function: Callable[..., Any], *more: Any, **named: Any) -> Case:
    return lambda x, _: function(x, *more, **named)


# These run with PyTorch's operators replaced by those of flag-gems.
GEMS_CASES: dict[str, Case] = {
    **{
        name: _unary(getattr(torch, name))
        for name in ["abs", "cos", "exp", "erf", "neg", "relu", "sigmoid", "tanh", "triu", "tril", "trace"]
    },
    **{name: getattr(torch, name) for name in ["add", "sub", "mul", "div", "maximum", "eq", "isclose"]},
    **{
        name: _unary(getattr(torch, name), 1)
        for name in ["sum", "mean", "amax", "prod", "argmax", "argmin", "max", "min", "all", "any"]
    },
    **{
        f"{name}_all": _unary(getattr(torch, name))
        for name in ["sum", "mean", "prod", "argmax", "max", "min", "all", "any"]
    },
    **{f"{name}_down": _unary(getattr(torch, name), 0) for name in ["sum", "mean", "argmax", "cumsum", "softmax"]},
    **{
        name: _unary(getattr(torch, name), 1)
        for name in ["cumsum", "cummax", "cummin", "var_mean", "std", "count_nonzero"]
    },
    "gelu": lambda x, _: trained(functional.gelu, x),
    "silu": lambda x, _: trained(functional.silu, x),
    "softmax": lambda x, _: trained(partial(torch.softmax, dim=1), x),
    "log_softmax": lambda x, _: trained(partial(torch.log_softmax, dim=1), x),
    "layer_norm": lambda x, y: trained(lambda a, *given: functional.layer_norm(a, a.shape[1:], *given), x, y[0], y[1]),
    "group_norm": lambda x, y: trained(lambda a, *given: functional.group_norm(a, 3, *given), image(x), *y[:2, :3]),
    "batch_norm": lambda x, y: functional.batch_norm(image(x), None, None, y[0, :3], y[1, :3], training=True),
    "vector_norm": _unary(torch.linalg.vector_norm, dim=1),
    "mm": lambda x, y: x @ y.T,
    "bmm": lambda x, y: torch.bmm(heads(x)[0], heads(y)[0].transpose(1, 2)),
    "mv": lambda x, y: x @ y[0],
    "dot": lambda x, y: x.flatten() @ y.flatten(),
    "mse_loss": functional.mse_loss,
    "nll_loss": lambda x, _: trained(partial(functional.nll_loss, target=keys(x, len(x), x.shape[1])), x),
    "embedding": lambda x, _: functional.embedding(keys(x, len(x), len(x)), x),
    "index_select": lambda x, _: x.index_select(1, keys(x, 500, x.shape[1])),
    "gather": lambda x, _: x.gather(1, keys(x, len(x) * 50, x.shape[1]).view(-1, 50)),
    "scatter": lambda x, y: x.scatter(1, keys(x, len(x), x.shape[1]).view(-1, 1), y),
    "index_add": lambda x, y: x.index_add(0, keys(x, len(x), len(x)), y),
    "masked_fill": lambda x, y: x.masked_fill(y > 0, 1.0),
    "masked_select": lambda x, y: x.masked_select(y > 0),
    "nonzero": lambda x, _: (x > 0).nonzero(),
    "where": lambda x, y: torch.where(x > 0, x, y),
    "cat": lambda x, y: torch.cat([x, y], 1),
    "stack": lambda x, y: torch.stack([x, y]),
    "vstack": lambda x, y: torch.vstack([x, y]),
    "flip": _unary(torch.flip, [1]),
    "pad": _unary(functional.pad, (3, 5, 1, 0)),
    "repeat": lambda x, _: x.repeat(2, 1),
    "diag": lambda x, _: torch.diag(x[0]),
    "topk": lambda x, _: x[:100, :1000].contiguous().topk(5),
    "sort": lambda x, _: x[:100].sort(stable=True),
    "dropout": lambda x, _: functional.dropout(x, 0.3),
    "arange": lambda x, _: torch.arange(x.numel(), device=x.device),
    "eye": lambda x, _: torch.eye(*x.shape, device=x.device),
    "max_pool": lambda x, _: functional.max_pool2d(image(x), 3, 2, 1),
    "avg_pool": lambda x, _: functional.avg_pool2d(image(x), 3, 2, 1),
    "upsample": lambda x, _: functional.interpolate(image(x), scale_factor=2),
    "reflect": lambda x, _: functional.pad(image(x), (2, 1, 1, 2), "reflect"),
}


def case(name: str) -> Case:
    """`name` is the library and the call, as in `liger/rope`."""
    library, call = name.split("/")
    if library == "liger":
        return liger_cases()[call]

    def with_gems(x: Any, y: Any) -> Any:
        with import_module("flag_gems").use_gems():
            return GEMS_CASES[call](x, y)

    return with_gems


def names() -> list[str]:
    return [*(f"liger/{call}" for call in liger_cases()), *(f"gems/{call}" for call in GEMS_CASES)]


def matrices(shape: tuple[int, int], device: str = "cuda") -> list[Any]:
    torch.manual_seed(0)
    return [torch.randn(shape, device=device) for _ in range(2)]
