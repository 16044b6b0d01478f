"""What optimisers are written with: fused multiply-adds, and operators on lists of tensors."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from partita.importer.builder import Builder
from partita.importer.registry import decomposition, overloads, rule
from partita.importer.rules.arithmetic import promoted
from partita.importer.value import Operand, Value, wide_dtype

aten = torch.ops.aten


@rule("prims.fma.default")
def multiply_add(b: Builder, lhs: Operand, rhs: Operand, addend: Operand) -> Value:
    """Dynamo rewrites `addcmul_`, `addcdiv_` and `add_` into this."""
    # Eager PyTorch does not round their product or quotient to 16 bits, where it may overflow.
    first = b.node.all_input_nodes[0]
    if b.dtype != wide_dtype(b.dtype) and first.target in (aten.mul.Tensor, aten.div.Tensor):
        name = "mul" if first.target is aten.mul.Tensor else "div"
        lhs = b.binary(name, *promoted(b, *fx.map_arg(first.args, b.look_up)))
    x, y, z = promoted(b, lhs, rhs, addend)
    return x & y | z if b.dtype == torch.bool else x * y + z


def _for_each(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> list[Tensor]:
    count = len(next(x for x in args if isinstance(x, list | tuple)))
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in args)
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]


def _scaled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, y, z, value=1: function(x, y, z, value=value)


_ON_EACH_TENSOR: dict[str, Callable[..., Tensor]] = {
    **{
        name: getattr(torch, name)
        for name in (
            *("abs", "acos", "add", "asin", "atan", "ceil", "clamp_max", "clamp_min", "cos"),
            *("cosh", "div", "erf", "erfc", "exp", "expm1", "floor", "frac", "lerp", "lgamma"),
            *("log", "log10", "log1p", "log2", "max", "mul", "neg", "pow", "reciprocal", "round"),
            *("rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "sub", "tan", "tanh", "trunc"),
        )
    },
    "addcdiv": _scaled(torch.addcdiv),
    "addcmul": _scaled(torch.addcmul),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "zero": torch.zeros_like,
}
for _name, _function in _ON_EACH_TENSOR.items():
    for _overload in overloads(getattr(aten, f"_foreach_{_name}")):
        # These two take their factors as one tensor on the CPU.
        if not (_name.startswith("addc") and _overload._overloadname == "Tensor"):
            decomposition(_overload)(functools.partial(_for_each, _function))
