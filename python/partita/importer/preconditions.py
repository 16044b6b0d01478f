"""Errors that eager kernels raise, but that tracing misses because it runs none.

Which scalars overflow and which empty tensors are allowed differs from operator to operator, so
no list is kept here. A doubtful call is tried in eager PyTorch, on tensors of a few elements.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from partita.errors import Error
from partita.importer.sizes import Size, expression, hint

aten = torch.ops.aten

# They store their scalar, and check it on every device. Others check only on the CPU.
_FILLS = {
    *(aten.constant_pad_nd, aten.fill, aten.full, aten.full_like, aten.index_fill),
    *(aten.masked_fill, aten.new_full, aten.scalar_tensor, aten.scatter),
}
# They have no result for no elements, or for no elements along some dimension.
_NEED_ELEMENTS = {
    *(aten.amax, aten.amin, aten.aminmax, aten.argmax, aten.argmin, aten.dist, aten.kthvalue),
    *(aten.linalg_vector_norm, aten.max, aten.median, aten.min, aten.mode, aten.nanmedian),
    aten.norm,
}
# They check their indices even where they select nothing, and so no kernel of ours runs.
_SELECTIONS = {aten.embedding, aten.index_select}
# Their scalars decide a size.
_RANGES = {aten.arange, aten.linspace, aten.logspace, aten.range}


def _scalar_arguments(operator: OpOverload) -> list[str]:
    arguments = operator._schema.arguments
    return [x.name for x in arguments if str(x.type) in ("number", "Optional[number]")]


def has_preconditions(operator: OpOverload) -> bool:
    packet = operator.overloadpacket
    has_scalars = packet not in _RANGES and bool(_scalar_arguments(operator))
    return has_scalars or packet in _NEED_ELEMENTS or packet in _SELECTIONS


def _fits(scalar: Any, dtype: torch.dtype) -> bool:
    if not isinstance(scalar, int | float) or dtype == torch.bool:
        return True
    if dtype.is_floating_point or dtype.is_complex:
        return not math.isfinite(scalar) or abs(scalar) <= torch.finfo(dtype).max
    return 0 <= scalar <= torch.iinfo(dtype).max


def _dtypes(arguments: Mapping[str, Any]) -> list[torch.dtype]:
    tensors = [x.dtype for x in arguments.values() if isinstance(x, Tensor)]
    given = [x for x in arguments.values() if isinstance(x, torch.dtype)]
    return tensors + given or [torch.get_default_dtype()]


def _small_shape(shape: Sequence[Any], zero: Size) -> list[int]:
    """Tracing fixes the sizes 0 and 1, so the result holds for every call of the graph."""
    sizes = (0 if expression(size) == zero else hint(size) for size in shape)
    return [size if size in (0, 1) else 2 for size in sizes]


@contextlib.contextmanager
def outside_tracing() -> Iterator[None]:
    with _disable_current_modes(), no_python_dispatcher():
        yield


def _eager_error(operator: OpOverload, arguments: Mapping[str, Any], zero: Size = 0) -> str | None:
    """The size `zero` is taken to be 0."""

    def stand_in(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return torch.zeros(_small_shape(value.shape, zero), dtype=value.dtype, device="cpu")
        if name in ("size", "k"):
            return _small_shape(value, zero) if name == "size" else 1
        return torch.device("cpu") if name == "device" else pytree.tree_map(hint, value)

    with outside_tracing():
        try:
            operator(**{name: stand_in(name, value) for name, value in arguments.items()})
        except NotImplementedError:
            return None
        except (RuntimeError, IndexError) as error:
            return str(error)
    return None


def _check(operator: OpOverload, arguments: Mapping[str, Any], scalars: Sequence[str]) -> None:
    tensors = [x for x in arguments.values() if isinstance(x, Tensor)]
    packet, error = operator.overloadpacket, None
    for size in tensors[0].shape if packet in _NEED_ELEMENTS else ():
        if hint(size) is None and (problem := _eager_error(operator, arguments, expression(size))):
            aten._assert_scalar(size != 0, problem)
    if packet in _SELECTIONS and 0 in map(hint, tensors[0].shape):
        source, index = tensors
        is_valid = (index >= 0) & (index < source.shape[arguments.get("dim", 0)])
        aten._assert_async.msg(is_valid.all(), "an index is out of range")
    elif packet in _NEED_ELEMENTS and any(0 in map(hint, x.shape) for x in tensors):
        error = _eager_error(operator, arguments)
    elif (packet in _FILLS or all(x.is_cpu for x in tensors)) and not all(
        _fits(arguments.get(name), dtype) for name in scalars for dtype in _dtypes(arguments)
    ):
        error = _eager_error(operator, arguments)
        error = error if error and ("overflow" in error or "negative" in error) else None
    if error:
        raise Error(f"{packet}: {error}")


def with_preconditions(
    operator: OpOverload, decomposition: Callable[..., Any] | None
) -> Callable[..., Any]:
    """A decomposition that first checks the call, and then declines if it is given none."""
    names, scalars = [x.name for x in operator._schema.arguments], _scalar_arguments(operator)

    def check_and_decompose(*args: Any, **kwargs: Any) -> Any:
        # Eager PyTorch never makes the calls that other decompositions make.
        if (mode := get_proxy_mode()) is not None and mode.decomp_layers == 1:
            _check(operator, dict(zip(names, args)) | kwargs, scalars)
        return decomposition(*args, **kwargs) if decomposition else NotImplemented

    return check_and_decompose
