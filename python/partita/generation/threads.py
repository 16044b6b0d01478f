"""Keeps PyTorch's idle threads off the cores that the next token needs."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def without_helper_threads() -> Iterator[None]:
    """After an operator on the logits, OpenMP's threads would spin through the next program.

    Unlike `torch.set_num_threads`, this changes only the calling thread.
    """
    try:
        openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:  # This PyTorch has other threads.
        yield
        return
    count = torch.get_num_threads()
    openmp.omp_set_num_threads(1)
    try:
        yield
    finally:
        openmp.omp_set_num_threads(count)
