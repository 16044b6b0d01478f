"""Parses a header with the `gguf` package, which is imported only if the header is not cached."""

from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFReader, GGUFValueType

from partita.errors import Error

_LONGEST_ARRAY = 1 << 22  # The largest vocabularies have half a million merges.


class _BoundedReader(GGUFReader):
    """The package's own reader goes on past the end of a damaged file, for as long as it says."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if self.byte_order != "I":
            raise ValueError("it is big-endian")
        if int(offset) + int(count) * np.dtype(dtype).itemsize > len(self.data):
            raise ValueError(f"it is cut short, at {len(self.data)} bytes")
        return np.frombuffer(self.data, dtype, int(count), int(offset))

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        is_array = int(raw_type) == GGUFValueType.ARRAY
        if is_array and (length := self._get(orig_offs + 4, np.uint64)[0]) > _LONGEST_ARRAY:
            raise ValueError(f"it claims an array of {length} items")
        return super()._get_field_parts(orig_offs, raw_type)


def parse(path: Path) -> dict[str, Any]:
    """The metadata, and the type, shape and offset of each tensor, as JSON's types."""
    try:
        with np.errstate(over="raise"):
            reader = _BoundedReader(path)
        metadata = {name: field.contents() for name, field in reader.fields.items()}
    except (ValueError, KeyError, IndexError, ArithmeticError, RecursionError) as error:
        raise Error(f"cannot read {path} as a GGUF file: {error}") from error
    tensors = {
        x.name: [x.tensor_type.name, x.shape.tolist()[::-1], x.data_offset] for x in reader.tensors
    }
    return {"metadata": metadata, "tensors": tensors}
