"""Bindings for partita-c/runtime.h."""

import _signal
import ctypes
import enum
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass

from partita.errors import Error
from partita.native.library import load_library
from partita.native.process_group import ProcessGroup

OFFLOADED = -1
HOST_MEMORY = 1
_OUT_OF_MEMORY = 4

_Writer = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)


class OutOfMemory(Error):
    """A call needs more memory than a device has, or may use."""


class Statistic(enum.IntEnum):
    KERNELS = 0
    WEIGHT_BYTES = 1
    PEAK_BYTES = 3
    TRANSFERS = 4
    COLLECTIVES = 7
    PROCESS_SUMS = 8


class _TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("shape", POINTER(c_int64)),
        ("users", POINTER(c_int32)),
        ("rank", c_int32),
        ("userCount", c_int32),
        ("dtype", c_int),
        ("device", c_int32),
        ("mutated", c_int32),
        ("splitDimension", c_int32),
        ("splitIndex", c_int32),
        ("splitCount", c_int32),
        ("position", c_int32),
        ("isGlobal", c_int32),
    )


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("lower", c_int64), ("upper", c_int64))


class _Signature(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("inputs", POINTER(_TensorInfo)),
        ("outputs", POINTER(_TensorInfo)),
        ("weights", POINTER(_TensorInfo)),
        ("symbols", POINTER(_SymbolInfo)),
        ("inputCount", c_int32),
        ("outputCount", c_int32),
        ("weightCount", c_int32),
        ("symbolCount", c_int32),
        ("deviceCount", c_int32),
        ("usedDevices", POINTER(c_int32)),
        ("usedDeviceCount", c_int32),
    )


class _ExecutableOptions(ctypes.Structure):
    _fields_ = (
        ("structSize", c_size_t),
        ("target", c_char_p),
        ("function", c_char_p),
        ("devices", POINTER(c_int32)),
        ("memoryLimits", POINTER(c_int64)),
        ("deviceCount", c_int32),
        ("memoryLimitCount", c_int32),
        ("threadsPerDevice", c_int32),
        ("trace", c_int32),
        ("processGroup", c_void_p),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int32),
        ("dtype", c_int),
        ("memory", c_int),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("structSize", c_size_t),
        ("inputs", POINTER(Tensor)),
        ("outputs", POINTER(Tensor)),
        ("weights", POINTER(Tensor)),
        ("symbols", POINTER(c_int64)),
        ("streams", POINTER(c_void_p)),
        ("weightsVersion", c_uint64),
        ("inputCount", c_int32),
        ("outputCount", c_int32),
        ("weightCount", c_int32),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    handle = c_void_p
    return load_library(
        "PartitaRuntime",
        {
            "partitaErrorGetCode": (c_int, [handle]),
            "partitaErrorGetMessage": (c_char_p, [handle]),
            "partitaErrorDestroy": (None, [handle]),
            "partitaProgramLoad": (handle, [c_char_p, c_size_t, POINTER(handle)]),
            "partitaProgramDestroy": (None, [handle]),
            "partitaProgramGetSignature": (POINTER(_Signature), [handle, c_int32]),
            "partitaExecutableCreate": (
                handle,
                [handle, POINTER(_ExecutableOptions), POINTER(handle)],
            ),
            "partitaExecutableDestroy": (None, [handle]),
            "partitaExecutableRun": (handle, [handle, POINTER(Call)]),
            "partitaExecutableRunInterruptibly": (handle, [handle, POINTER(Call)]),
            "partitaExecutableWriteDrawing": (handle, [handle, _Writer, c_void_p]),
            "partitaExecutableWriteTrace": (handle, [handle, _Writer, c_void_p]),
            "partitaExecutableGetStatistic": (c_int64, [handle, c_int32, c_int]),
        },
    )


def _check(error: int | None) -> None:
    if error is not None:
        message = _library().partitaErrorGetMessage(error).decode(errors="replace")
        kind = OutOfMemory if _library().partitaErrorGetCode(error) == _OUT_OF_MEMORY else Error
        _library().partitaErrorDestroy(error)
        raise kind(message)


def _stops_on_ctrl_c() -> bool:
    """Whether SIGINT would raise KeyboardInterrupt in this thread."""
    # `signal.getsignal` spends microseconds on turning the handler into an enum.
    is_default = _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
    return is_default and threading.get_ident() == threading.main_thread().ident


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: int
    device: int
    users: tuple[int, ...]
    mutated: bool
    shards: int

    @classmethod
    def of(cls, info: _TensorInfo) -> "TensorInfo":
        users = tuple(info.users[: info.userCount])
        shards = info.splitCount if info.splitDimension >= 0 else 1
        return cls(info.name.decode(), info.dtype, info.device, users, bool(info.mutated), shards)


class Program:
    """A compiled program with one function, and that function's signature."""

    def __init__(self, contents: bytes) -> None:
        self.handle = c_void_p()
        _check(_library().partitaProgramLoad(contents, len(contents), self.handle))
        weakref.finalize(self, _library().partitaProgramDestroy, self.handle)

        signature = _library().partitaProgramGetSignature(self.handle, 0).contents
        self.inputs = list(map(TensorInfo.of, signature.inputs[: signature.inputCount]))
        self.outputs = list(map(TensorInfo.of, signature.outputs[: signature.outputCount]))
        self.weights = list(map(TensorInfo.of, signature.weights[: signature.weightCount]))
        self.symbols = [info.name.decode() for info in signature.symbols[: signature.symbolCount]]
        self.device_count: int = signature.deviceCount

        # A weight that is split or replicated has an entry for each device, and rests on the host.
        self.homes: dict[str, int] = {}
        for weight in self.weights:
            self.homes[weight.name] = OFFLOADED if weight.name in self.homes else weight.device


class Executable:
    """A program loaded onto devices."""

    # The most threads that a host device may use, or 0 for all. The benchmarks set it.
    threads_per_device = 0
    # Whether a trace holds times, and not only an order. The benchmarks set it.
    is_timed = False

    def __init__(
        self,
        program: Program,
        target: str,
        devices: Sequence[int],
        memory_limits: Sequence[int],
        group: ProcessGroup | None = None,
    ) -> None:
        options = _ExecutableOptions(ctypes.sizeof(_ExecutableOptions), target.encode())
        options.devices = (c_int32 * len(devices))(*devices) if devices else None
        options.deviceCount = len(devices)
        options.threadsPerDevice = self.threads_per_device
        options.memoryLimits = (c_int64 * len(memory_limits))(*memory_limits)
        options.memoryLimitCount = len(memory_limits)
        options.trace = self.is_timed
        options.processGroup = ctypes.addressof(group.table) if group else None
        self._group = group
        self._handle = c_void_p()
        _check(_library().partitaExecutableCreate(program.handle, options, self._handle))
        # At exit, another thread may still be running it.
        weakref.finalize(self, _library().partitaExecutableDestroy, self._handle).atexit = False
        self._run = _library().partitaExecutableRun
        self._run_interruptibly = _library().partitaExecutableRunInterruptibly

    def run(self, call: Call) -> None:
        _check((self._run_interruptibly if _stops_on_ctrl_c() else self._run)(self._handle, call))

    def statistic(self, device: int, statistic: Statistic) -> int:
        return int(_library().partitaExecutableGetStatistic(self._handle, device, statistic))

    def drawing(self) -> str:
        return self._text(_library().partitaExecutableWriteDrawing)

    def trace(self) -> str:
        return self._text(_library().partitaExecutableWriteTrace)

    def _text(self, function: Callable[..., int | None]) -> str:
        pieces: list[bytes] = []
        write = _Writer(lambda text, size, _: pieces.append(ctypes.string_at(text, size)))
        _check(function(self._handle, write, None))
        return b"".join(pieces).decode()
