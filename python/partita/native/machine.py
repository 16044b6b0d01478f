"""Bindings for what it takes to compile a program again: its origin, and this machine's GPUs."""

import ctypes
import functools
from ctypes import POINTER, c_char, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from partita.native.library import load_library
from partita.native.runtime import check


class _Origin(ctypes.Structure):
    _fields_ = (
        ("target", c_char_p),
        ("chip", c_char_p),
        ("source", c_char_p),
        ("options", POINTER(c_char_p)),
        ("optionCount", c_int32),
        ("formatVersion", c_int32),
    )


class _GpuInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char * 128),
        ("chip", c_char * 16),
        ("memoryBytes", c_int64),
        ("peers", c_uint64),
        ("driverVersion", c_int32),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    return load_library(
        "PartitaRuntime",
        {
            "partitaOriginRead": (c_void_p, [c_char_p, c_size_t, POINTER(POINTER(_Origin))]),
            "partitaOriginDestroy": (None, [POINTER(_Origin)]),
            "partitaListGpus": (c_void_p, [c_char_p, POINTER(_GpuInfo), c_int32, POINTER(c_int32)]),
        },
    )


class Origin(NamedTuple):
    source: str
    options: dict[str, str]
    """All but the target and the chip."""


class Gpu(NamedTuple):
    capability: tuple[int, int]
    memory: int


def read_origin(program: bytes) -> Origin:
    pointer = POINTER(_Origin)()
    check(_library().partitaOriginRead(program, len(program), pointer))
    try:
        origin = pointer.contents
        pairs = (option.decode().partition("=") for option in origin.options[: origin.optionCount])
        return Origin(origin.source.decode(), {key: value for key, _, value in pairs})
    finally:
        _library().partitaOriginDestroy(pointer)


def list_gpus(target: str) -> list[Gpu]:
    """Raises an Error if there is no driver or no GPU."""
    count = c_int32()
    check(_library().partitaListGpus(target.encode(), None, 0, count))
    infos = (_GpuInfo * count.value)()
    check(_library().partitaListGpus(target.encode(), infos, len(infos), count))
    return [Gpu(divmod(int(x.chip.removeprefix(b"sm_")), 10), x.memoryBytes) for x in infos]
