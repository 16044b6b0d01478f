"""Bindings for what a program was compiled from, which is enough to compile it again."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_void_p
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


@functools.cache
def _library() -> ctypes.CDLL:
    return load_library(
        "PartitaRuntime",
        {
            "partitaOriginRead": (c_void_p, [c_char_p, c_size_t, POINTER(POINTER(_Origin))]),
            "partitaOriginDestroy": (None, [POINTER(_Origin)]),
        },
    )


class Origin(NamedTuple):
    source: str
    options: dict[str, str]
    """All but the target and the chip."""


def read_origin(program: bytes) -> Origin:
    pointer = POINTER(_Origin)()
    check(_library().partitaOriginRead(program, len(program), pointer))
    try:
        origin = pointer.contents
        pairs = (option.decode().partition("=") for option in origin.options[: origin.optionCount])
        return Origin(origin.source.decode(), {key: value for key, _, value in pairs})
    finally:
        _library().partitaOriginDestroy(pointer)
