"""The simulator's extensions, as lib/Simulator/Extensions.h declares them."""

import ctypes
import functools
import traceback
from array import array
from collections.abc import Callable

_Run = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
# What graphs may yet replay. None of it owns memory of a device.
_captured: list[Callable[[], None]] = []


class _Work(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("reads", ctypes.c_void_p),
        ("readCount", ctypes.c_size_t),
        ("writes", ctypes.c_void_p),
        ("writeCount", ctypes.c_size_t),
        ("run", _Run),
        ("userData", ctypes.c_void_p),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libcuda.so.1")
    library.partitaSimHostWaits.restype = ctypes.c_uint64
    library.partitaSimLastFault.argtypes = (ctypes.c_char_p, ctypes.c_size_t)
    library.partitaSimIssue.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(_Work))
    library.cuStreamIsCapturing.argtypes = (ctypes.c_void_p, ctypes.POINTER(ctypes.c_int))
    return library


def _check(result: int) -> None:
    if result:
        fault = ctypes.create_string_buffer(1024)
        _library().partitaSimLastFault(fault, len(fault))
        raise RuntimeError(
            f"CUDA error {result}; the simulator's last fault: {fault.value.decode()}"
        )


@_Run
def _replay(number: int) -> int:
    try:
        _captured[number - 1]()
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def host_waits() -> int:
    """How often this process has waited for a GPU, in PyTorch or in Partita."""
    return _library().partitaSimHostWaits()


def is_capturing(stream: int) -> bool:
    state = ctypes.c_int()
    if stream:
        _check(_library().cuStreamIsCapturing(stream, state))
    return bool(state.value)


def issue(
    name: str,
    device: int,
    stream: int,
    reads: list[int],
    writes: list[int],
    replay: Callable[[], None] | None = None,
) -> None:
    """Declares work that is done, or captures `replay`. The lists hold the bounds of ranges."""
    read, written = array("Q", reads), array("Q", writes)
    work = _Work(name.encode())
    work.reads, work.readCount = read.buffer_info()[0], len(read) // 2
    work.writes, work.writeCount = written.buffer_info()[0], len(written) // 2
    if replay:
        _captured.append(replay)
        work.run, work.userData = _replay, len(_captured)
    _check(_library().partitaSimIssue(device, stream, work))
