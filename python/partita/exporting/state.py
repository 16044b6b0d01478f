"""Decides which of a model's tensors are globals, and declares them."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor, fx, nn

from partita.errors import Error
from partita.exporting.sequence import growth_error
from partita.exporting.tracing import Trace
from partita.importer.layout import as_pairs
from partita.importer.registry import Unsupported
from partita.importer.sizes import shape_of
from partita.importer.syntax import dense_attribute, element_type, symbol

# More than this goes into the checkpoint, and not into the text.
LARGEST_EMBEDDED = 1 << 20

_CONVERSIONS = (torch.ops.aten._to_copy.default, torch.ops.aten.alias.default)


class State:
    def __init__(self, model: nn.Module, traces: Collection[Trace]) -> None:
        self._tensors = {name: x for trace in traces for name, x in trace.tensors.items()}
        self._read = {name for trace in traces for name in trace.reads}
        self._buffers = dict(model.named_buffers(remove_duplicate=False))
        self.writes = {
            trace: {name: x for name, x in trace.writes.items() if self._is_kept(trace, name, x)}
            for trace in traces
        }
        """The value that each function leaves in each global."""
        self.globals = {name: self._tensors[name] for w in self.writes.values() for name in w}
        self._check_apart()
        for trace in traces:
            # A tensor that is only assigned is no global, but its old value must not count either.
            if changing := trace.read_by_python & {name for t in traces for name in t.writes}:
                raise Error(
                    f"cannot export {min(changing)}, which the model both changes and reads into "
                    "Python; compute with the tensor itself"
                )

    def _is_kept(self, trace: Trace, name: str, value: fx.Node) -> bool:
        """An attribute that is only ever assigned is a temporary."""
        tensor, fake = self._tensors.get(name), value.meta["val"]
        if tensor is None:
            return False
        has_type = (shape_of(fake), fake.dtype) == (tensor.shape, tensor.dtype)
        if name in trace.assigned:
            is_table = not (has_type or name in trace.reads or trace.depends_on_inputs(name))
            is_converted = value.target in _CONVERSIONS and value.args[0] is trace.held.get(name)
            is_needed = name in self._read or (has_type and name in self._buffers)
            if is_converted or not is_needed or (is_table and name not in trace.created):
                return False
        if not has_type:
            raise growth_error(name)
        return True

    def _check_apart(self) -> None:
        used = sorted(
            (*_extent(tensor), name)
            for name, tensor in self._tensors.items()
            if (name in self._read or name in self.globals)
            and tensor.numel()
            and not tensor.is_meta
        )
        for index, (_, end, name) in enumerate(used):
            for start, _, other in used[index + 1 :]:
                if start >= end:
                    break
                if name in self.globals or other in self.globals:
                    raise Error(
                        f"cannot export {name} and {other}, which share memory that the model "
                        "writes to; keep one tensor, and take views of it in the call"
                    )

    def check_argument(self, argument: str) -> None:
        """The tensors in an object are not inputs, so they had better be state."""
        held = [name for name in self._tensors if name.startswith(f"{argument}.")]
        if self._read.intersection(held) and not self.globals.keys() & held:
            raise Error(
                f"cannot export the argument {argument}, an object whose tensors are only read; "
                "pass the tensors themselves, or register its class as a pytree"
            )

    def declare(self, saved: Collection[str]) -> tuple[list[str], Mapping[str, Tensor]]:
        """Returns the ops, and the first values that belong in the checkpoint."""
        declarations, stored = [], {}
        for name, tensor in self.globals.items():
            tensor = as_pairs(tensor.detach())
            start = None if name in saved or tensor.is_meta else _first_value(tensor)
            if start is None:
                start, stored[name] = " from_weights", tensor
            try:
                element = element_type(tensor.dtype)
            except Unsupported:
                raise Error(f"cannot export {name}, which is of {tensor.dtype}") from None
            sizes = "".join(f"{size}x" for size in tensor.shape)
            declarations.append(f"partita.global {symbol(name)}{start} : tensor<{sizes}{element}>")
        return declarations, stored


def _extent(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def _first_value(tensor: Tensor) -> str | None:
    """As it follows a global's name, unless it is too large for the text."""
    elements = tensor.contiguous().view(-1)
    bits = elements.view(torch.uint8).view(-1, tensor.itemsize)
    if not bits.any():
        return ""
    if (bits == bits[0]).all():
        return f" = {dense_attribute(elements[0])}"
    return f" = {dense_attribute(tensor)}" if tensor.nbytes <= LARGEST_EMBEDDED else None
