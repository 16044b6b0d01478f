"""How a tensor of PyTorch lies in memory.

Programs read and write row-major tensors. A transposed one is passed in the order in which it is
stored, so it needs no copy, and results get the strides that eager PyTorch gives them.
"""

from dataclasses import dataclass

import torch

from partita.importer.sizes import Shape, hint, product, shape_of


@dataclass(frozen=True)
class Layout:
    shape: Shape
    dtype: torch.dtype
    order: tuple[int, ...]
    """The dimensions, from the outermost in memory to the innermost."""
    is_dense: bool = True
    """False for a tensor with gaps or repeats, which is passed as a row-major copy."""

    @classmethod
    def row_major(cls, shape: Shape, dtype: torch.dtype) -> "Layout":
        return cls(shape, dtype, tuple(range(len(shape))))

    @classmethod
    def of(cls, fake: torch.Tensor) -> "Layout":
        shape, identity = shape_of(fake), tuple(range(fake.dim()))
        sizes, strides = list(map(hint, fake.shape)), list(map(hint, fake.stride()))
        if None in sizes or None in strides or 0 in sizes:
            return cls(shape, fake.dtype, identity)

        # Dimensions of size 1 have no order, and keep their places.
        longer = sorted((d for d in identity if sizes[d] > 1), key=lambda d: -strides[d])
        for index, dimension in enumerate(longer):
            if strides[dimension] != product(sizes[d] for d in longer[index + 1 :]):
                return cls(shape, fake.dtype, identity, is_dense=False)
        return cls(shape, fake.dtype, tuple(longer.pop(0) if sizes[d] > 1 else d for d in identity))

    def as_real(self) -> "Layout":
        """Complex numbers as pairs along a last dimension."""
        if not self.dtype.is_complex:
            return self
        order = (*self.order, len(self.order))
        return Layout((*self.shape, 2), self.dtype.to_real(), order, self.is_dense)

    def as_declared(self, tensor: torch.Tensor) -> torch.Tensor:
        """A program reads the bytes of a 4-bit weight in another shape than PyTorch's."""
        if not self.is_static or (tensor.shape, tensor.dtype) == (self.shape, self.dtype):
            return tensor
        return tensor.detach().flatten().view(self.dtype).view(*self.shape)

    @property
    def is_row_major(self) -> bool:
        return self.order == tuple(sorted(self.order))

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def stored_shape(self) -> Shape:
        return tuple(self.shape[dimension] for dimension in self.order)

    @property
    def inverse_order(self) -> tuple[int, ...]:
        return tuple(map(self.order.index, range(len(self.order))))

    @property
    def strides(self) -> Shape:
        stored = self.stored_shape
        return tuple(product(stored[place + 1 :]) for place in self.inverse_order)

    @property
    def nbytes(self) -> int:
        return int(product(self.shape)) * self.dtype.itemsize


def as_pairs(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that `Layout.as_real` describes."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
