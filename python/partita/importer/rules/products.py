"""Matrix products."""

import torch

from partita.errors import Error
from partita.importer.builder import Builder
from partita.importer.registry import Unsupported, rule
from partita.importer.value import Scalar, Value, wide_dtype

aten = torch.ops.aten


def require_one_dtype(what: str, *operands: Value | None) -> None:
    """Tracing lets some mixtures through that eager PyTorch refuses."""
    dtypes = list(dict.fromkeys(str(x.dtype) for x in operands if x is not None))
    if len(dtypes) > 1:
        raise Error(f"{what} needs operands of one dtype, but gets {' and '.join(dtypes)}")


def matmul(b: Builder, lhs: Value, rhs: Value, dtype: torch.dtype) -> Value:
    require_one_dtype("a matrix product", lhs, rhs)
    if lhs.dtype == torch.bool:
        raise Unsupported("on booleans")
    rhs = b.reshape(rhs, (*lhs.shape[:-2], lhs.shape[-1], rhs.shape[-1]))
    return b.functional(f"matmul {lhs}, {rhs}", [lhs, rhs], (*lhs.shape[:-1], rhs.shape[-1]), dtype)


@rule(aten.mm.default, aten.bmm.default, aten.mm.dtype, aten.bmm.dtype, aten._int_mm.default)
def mm(b: Builder, input: Value, mat2: Value, out_dtype: torch.dtype | None = None) -> Value:
    if not b.dtype.is_floating_point:
        input, mat2 = input.to(b.dtype), mat2.to(b.dtype)
    return matmul(b, input, mat2, b.dtype)


@rule(aten.addmm.default, aten.baddbmm.default)
def addmm(
    b: Builder, input: Value, mat1: Value, mat2: Value, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Value:
    require_one_dtype("a matrix product", input, mat1)
    product = matmul(b, mat1, mat2, wide_dtype(b.dtype))
    product = product if alpha == 1 else product * alpha
    if beta == 0:  # `input` may be uninitialised, and must not be read.
        return product
    return product + (input.widened() if beta == 1 else input.widened() * beta)


@rule(
    "aten._grouped_mm.default",
    "partita.grouped_mm.default",
    "transformers.grouped_mm_fallback.default",
)
def grouped_mm(
    b: Builder,
    input: Value,
    mat2: Value,
    offs: Value | None = None,
    bias: Value | None = None,
    out_dtype: torch.dtype | None = None,
) -> Value:
    if offs is None or bias is not None or input.rank != 2:
        raise Unsupported("other than on runs of a matrix, without a bias")
    require_one_dtype("a grouped product", input, mat2)
    if 0 in (*input.shape, *offs.shape):
        return b.full(b.shape, 0, b.dtype)
    runs = offs.shape if mat2.rank == 3 else ()
    rhs = b.reshape(mat2, (*runs, input.shape[1], mat2.shape[-1]))
    shape = (*(() if runs else offs.shape), input.shape[0], rhs.shape[-1])
    text = f"grouped_matmul {input}, {rhs} ends {offs}"
    return b.functional(text, [input, rhs, offs], shape, b.dtype)
