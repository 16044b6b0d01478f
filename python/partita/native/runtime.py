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
from typing import TYPE_CHECKING

from partita.errors import Error, QueueFull, TooLong
from partita.native.library import load_library

if TYPE_CHECKING:
    from partita.native.owners import Parameters
    from partita.native.process_group import ProcessGroup

OFFLOADED = -1
DEVICE_MEMORY, HOST_MEMORY, MAPPED_FILE = range(3)

_Writer = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)


class OutOfMemory(Error):
    """A call needs more memory than a device has, or may use."""


class Unfit(Error):
    """A program was made by another version, or for devices that this machine lacks."""


# By PartitaErrorCode.
_INVALID_ARGUMENT = 1
_ERRORS = {3: Unfit, 4: OutOfMemory, 8: Unfit, 9: TooLong, 10: QueueFull}


class Statistic(enum.IntEnum):
    KERNELS = 0
    WEIGHT_BYTES = 1
    PEAK_BYTES = 3
    TRANSFERS = 4
    TRANSFER_BYTES = 5
    COLLECTIVES = 7
    PROCESS_SUMS = 8
    STREAMED_BYTES = 9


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
        ("parameters", c_void_p),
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
def library() -> ctypes.CDLL:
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
            "partitaDevicesCreate": (handle, [c_void_p, POINTER(handle)]),
            "partitaDevicesDestroy": (None, [handle]),
            "partitaParametersCreate": (handle, [handle, POINTER(handle)]),
            "partitaParametersDestroy": (None, [handle]),
            "partitaParametersLoad": (handle, [handle, c_char_p]),
            "partitaParametersSet": (handle, [handle, c_char_p, POINTER(Tensor)]),
            "partitaParametersSave": (handle, [handle, handle, c_char_p]),
            "partitaParametersInvalidate": (None, [handle, c_char_p]),
            "partitaParametersGetBytes": (c_int64, [handle, c_int32]),
            "partitaExecutableCreate": (
                handle,
                [handle, POINTER(_ExecutableOptions), POINTER(handle)],
            ),
            "partitaExecutableDestroy": (None, [handle]),
            "partitaExecutableRun": (handle, [handle, POINTER(Call)]),
            "partitaExecutableRunInterruptibly": (handle, [handle, POINTER(Call)]),
            "partitaInterruptsHold": (None, []),
            "partitaInterruptsRelease": (None, []),
            "partitaExecutableWriteDrawing": (handle, [handle, _Writer, c_void_p]),
            "partitaExecutableWriteTrace": (handle, [handle, _Writer, c_void_p]),
            "partitaExecutableWriteFallbacks": (handle, [handle, _Writer, c_void_p]),
            "partitaExecutableGetStatistic": (c_int64, [handle, c_int32, c_int]),
        },
    )


def check(error: int | None, invalid_argument: type[Error] = Error) -> None:
    if error is not None:
        message = library().partitaErrorGetMessage(error).decode(errors="replace")
        code = library().partitaErrorGetCode(error)
        kind = invalid_argument if code == _INVALID_ARGUMENT else _ERRORS.get(code, Error)
        library().partitaErrorDestroy(error)
        raise kind(message)


def _stops_on_ctrl_c() -> bool:
    """Whether SIGINT would raise KeyboardInterrupt in this thread."""
    # `signal.getsignal` spends microseconds on turning the handler into an enum.
    is_default = _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
    return is_default and threading.get_ident() == threading.main_thread().ident


@dataclass(frozen=True)
class TensorInfo:
    """An entry of a signature: a tensor, or one part of it."""

    index: int
    name: str
    position: int
    """The argument or result that it belongs to."""
    dtype: int
    device: int
    users: tuple[int, ...]
    mutated: bool
    split: int | None
    split_index: int
    is_global: bool


def _entries(infos: Sequence[_TensorInfo]) -> list[TensorInfo]:
    return [
        TensorInfo(
            index,
            info.name.decode(),
            info.position,
            info.dtype,
            info.device,
            tuple(info.users[: info.userCount]),
            bool(info.mutated),
            info.splitDimension if info.splitDimension >= 0 else None,
            info.splitIndex,
            bool(info.isGlobal),
        )
        for index, info in enumerate(infos)
    ]


class Program:
    """A compiled program, and the signature of its first function."""

    def __init__(self, contents: bytes) -> None:
        self.handle = c_void_p()
        check(library().partitaProgramLoad(contents, len(contents), self.handle))
        weakref.finalize(self, library().partitaProgramDestroy, self.handle)

        signature = library().partitaProgramGetSignature(self.handle, 0).contents
        self.inputs = _entries(signature.inputs[: signature.inputCount])
        self.outputs = _entries(signature.outputs[: signature.outputCount])
        self.weights = _entries(signature.weights[: signature.weightCount])
        self.symbols = [info.name.decode() for info in signature.symbols[: signature.symbolCount]]
        self.device_count: int = signature.deviceCount
        self.used_devices: list[int] = signature.usedDevices[: signature.usedDeviceCount]


class ExecutableReports:
    """Tells of an executable's last call. Its handle must outlive this."""

    def __init__(self, handle: c_void_p) -> None:
        self._handle = handle

    def statistic(self, device: int, statistic: Statistic) -> int:
        return int(library().partitaExecutableGetStatistic(self._handle, device, statistic))

    def fallbacks(self) -> list[str]:
        return self._text(library().partitaExecutableWriteFallbacks).splitlines()

    def drawing(self) -> str:
        return self._text(library().partitaExecutableWriteDrawing)

    def trace(self) -> str:
        return self._text(library().partitaExecutableWriteTrace)

    def _text(self, function: Callable[..., int | None]) -> str:
        pieces: list[bytes] = []
        write = _Writer(lambda text, size, _: pieces.append(ctypes.string_at(text, size)))
        check(function(self._handle, write, None))
        return b"".join(pieces).decode()


class Executable(ExecutableReports):
    """A program loaded onto devices."""

    # Whether a trace holds times, and not only an order. The benchmarks set it.
    is_timed = False

    def __init__(
        self, program: Program, parameters: "Parameters", group: "ProcessGroup | None" = None
    ) -> None:
        options = _ExecutableOptions(ctypes.sizeof(_ExecutableOptions))
        self.parameters, options.parameters = parameters, parameters.handle
        options.trace = self.is_timed
        options.processGroup = ctypes.addressof(group.table) if group else None
        self._group = group
        super().__init__(c_void_p())
        check(library().partitaExecutableCreate(program.handle, options, self._handle))
        parameters.destroy_with(self, library().partitaExecutableDestroy, self._handle)
        self._run = library().partitaExecutableRun
        self._run_interruptibly = library().partitaExecutableRunInterruptibly

    def run(self, call: Call) -> None:
        check((self._run_interruptibly if _stops_on_ctrl_c() else self._run)(self._handle, call))
