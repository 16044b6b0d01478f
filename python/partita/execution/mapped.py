"""Weights that lie in mapped files, whose pages need not stay in the resident set."""

import ctypes
import mmap
from pathlib import Path

from torch import Tensor

_MADV_PAGEOUT = 21


def mark_mapped(weight: Tensor) -> None:
    """For a mapping that nothing writes to, so that the runtime may drop its pages."""
    vars(weight.untyped_storage())["partita_is_mapped"] = True


def is_mapped(weight: Tensor) -> bool:
    return "partita_is_mapped" in vars(weight.untyped_storage())


def checkpoint_ranges() -> list[range]:
    """The addresses at which safetensors files are mapped privately."""
    lines = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines())
    private = [(x[0].split(b"-"), x[-1]) for x in lines if x[1] == b"rw-p" and x[-1][:1] == b"/"]
    checkpoints = set(filter(_starts_like_safetensors, {path for _, path in private}))
    return [range(*(int(x, 16) for x in ends)) for ends, path in private if path in checkpoints]


def _starts_like_safetensors(path: bytes) -> bool:
    """A hub's cache names its files by their hashes."""
    try:
        with open(path, "rb") as file:
            return file.read(10)[8:] == b'{"'
    except OSError:
        return False


def release_file_pages(tensor: Tensor) -> None:
    """A checkpoint stays mapped while any of its tensors lives. This loses no contents."""
    if tensor.is_cpu and not tensor.untyped_storage().resizable():
        start = tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        size = ctypes.c_size_t(tensor.data_ptr() + tensor.nbytes - start)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, _MADV_PAGEOUT)
