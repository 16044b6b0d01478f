"""Weights that lie in mapped files, whose pages need not stay in the resident set."""

import ctypes
import mmap

from torch import Tensor

_MADV_PAGEOUT = 21


def mark_mapped(weight: Tensor) -> None:
    """For a mapping that nothing writes to, so that the runtime may drop its pages."""
    vars(weight.untyped_storage())["partita_is_mapped"] = True


def is_mapped(weight: Tensor) -> bool:
    return "partita_is_mapped" in vars(weight.untyped_storage())


def release_file_pages(tensor: Tensor) -> None:
    """A checkpoint stays mapped while any of its tensors lives. This loses no contents."""
    if tensor.is_cpu and not tensor.untyped_storage().resizable():
        start = tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        size = ctypes.c_size_t(tensor.data_ptr() + tensor.nbytes - start)
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, _MADV_PAGEOUT)
