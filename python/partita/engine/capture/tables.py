"""Turns a slice of a table by the number of tokens into a look-up, which positions can then make.

The slice itself would have the smaller of two sizes, and a look-up has just that of the row.
"""

from typing import Any

import torch
from torch import Tensor

from partita.recording.sizes import StandIn


def _varies(*sizes: Any) -> bool:
    return any(isinstance(size, StandIn) for size in sizes)


def look_up_slices(table: Tensor, index: Any) -> Tensor | None:
    """As `table[index]`, or None unless that cuts a fixed dimension to a size that varies."""
    items = list(index) if isinstance(index, tuple) else [index]
    cuts = [at for at, x in enumerate(items) if isinstance(x, slice) and _varies(x.start, x.stop)]
    if not cuts or not all(x is None or x is ... or isinstance(x, slice | int) for x in items):
        return None
    skipped = table.dim() - sum(isinstance(x, slice | int) for x in items)
    result = table
    for at in cuts:
        dim = sum(skipped if x is ... else x is not None for x in items[:at])
        cut, size = items[at], table.shape[dim]
        if _varies(size) or cut.step is not None:
            continue
        start, stop = cut.start or 0, size if cut.stop is None else cut.stop
        start, stop = (end + size if end < 0 else end for end in (start, stop))
        # These comparisons become conditions, which limit the context.
        if start >= 0 and stop <= size:
            result = result.index_select(dim, torch.arange(start, stop, device=table.device))
            items[at] = slice(None)
    return None if result is table else result[tuple(items)]
