"""Bindings for the runtime's list of GPUs."""

import ctypes
from ctypes import c_char, c_int32, c_int64, c_uint64, c_void_p
from typing import NamedTuple

from partita.native.runtime import check, library

_MOST_GPUS = 64


class _GpuInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char * 128),
        ("chip", c_char * 16),
        ("memoryBytes", c_int64),
        ("peers", c_uint64),
        ("driverVersion", c_int32),
    )


class Gpu(NamedTuple):
    capability: tuple[int, int]
    memory_bytes: int


def list_gpus(target: str) -> list[Gpu]:
    """Raises an Error if there is no driver or no GPU."""
    infos, count, query = (_GpuInfo * _MOST_GPUS)(), c_int32(), library().partitaListGpus
    query.restype = c_void_p
    check(query(target.encode(), infos, _MOST_GPUS, ctypes.byref(count)))
    return [
        Gpu(divmod(int(info.chip.strip(b"sm_a")), 10), info.memoryBytes)
        for info in infos[: count.value]
    ]
