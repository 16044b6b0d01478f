"""Bindings for the runtime's devices and parameters, which all programs of a model share."""

import ctypes
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

from partita.errors import Error
from partita.native.runtime import HOST_MEMORY, MAPPED_FILE, Program, Tensor, check, library

# By PartitaDType, as safetensors spells them.
_DTYPES = (
    *("F16", "BF16", "F32", "F64", "BOOL", "I8", "U8", "I16", "I32", "I64"),
    *("F8_E4M3", "F8_E5M2"),
)

Allocate = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_int32, c_int64)
Deallocate = ctypes.CFUNCTYPE(None, c_void_p, c_int32, c_void_p)


class Allocator(ctypes.Structure):
    _fields_ = (("userData", c_void_p), ("allocate", Allocate), ("deallocate", Deallocate))


class _DevicesOptions(ctypes.Structure):
    _fields_ = (
        ("structSize", c_size_t),
        ("target", c_char_p),
        ("devices", POINTER(c_int32)),
        ("memoryLimits", POINTER(c_int64)),
        ("deviceCount", c_int32),
        ("memoryLimitCount", c_int32),
        ("threadsPerDevice", c_int32),
        ("allocator", POINTER(Allocator)),
    )


class Parameters:
    """The devices of one model, with one arena on each, and what is derived from its weights."""

    # The most threads that a host device may use, or 0 for all. The benchmarks set it.
    threads_per_device = 0

    def __init__(
        self,
        target: str,
        gpus: Sequence[int],
        limits: Mapping[int, int],
        allocator: Allocator | None = None,
    ) -> None:
        options = _DevicesOptions(ctypes.sizeof(_DevicesOptions), target.encode())
        options.devices = (c_int32 * len(gpus))(*gpus) if gpus else None
        options.deviceCount = len(gpus)
        listed = [limits.get(device, 0) for device in range(max(limits, default=-1) + 1)]
        options.memoryLimits = (c_int64 * len(listed))(*listed)
        options.memoryLimitCount = len(listed)
        options.threadsPerDevice = self.threads_per_device
        self.allocator = allocator
        """Must outlive every handle that leads to these devices."""
        options.allocator = ctypes.pointer(self.allocator) if self.allocator else None

        devices, self.handle = c_void_p(), c_void_p()
        check(library().partitaDevicesCreate(ctypes.byref(options), devices))
        try:
            check(library().partitaParametersCreate(devices, self.handle))
        finally:
            library().partitaDevicesDestroy(devices)
        self.destroy_with(self, library().partitaParametersDestroy, self.handle)

    def destroy_with(
        self, holder: object, destroy: Callable[[c_void_p], None], handle: c_void_p
    ) -> None:
        """Destroys a handle after its holder, while the allocator can still take memory back."""
        finalizer = weakref.finalize(holder, lambda _: destroy(handle), self.allocator)
        # At exit, another thread may still be in a call.
        finalizer.atexit = False

    def load(self, checkpoint: Path) -> None:
        check(library().partitaParametersLoad(self.handle, os.fsencode(checkpoint)))

    def borrow(
        self, name: str, dtype: str, shape: Sequence[int], address: int, is_mapped: bool
    ) -> None:
        """Adds a weight in host memory, ahead of any checkpoint's."""
        if dtype not in _DTYPES:
            raise Error(f"weight {name!r} is of type {dtype}, which the runtime lacks")
        sizes, memory = (c_int64 * len(shape))(*shape), MAPPED_FILE if is_mapped else HOST_MEMORY
        tensor = Tensor(address, sizes, len(shape), _DTYPES.index(dtype), memory)
        check(library().partitaParametersSet(self.handle, name.encode(), tensor))

    def save(self, program: Program, path: Path) -> None:
        """Writes the weights that the program needs to a new safetensors file."""
        check(library().partitaParametersSave(self.handle, program.handle, os.fsencode(path)))

    def invalidate(self, name: str) -> None:
        """Makes the next call that needs them derive this weight's forms again."""
        library().partitaParametersInvalidate(self.handle, name.encode())

    def bytes_on(self, device: int) -> int:
        return int(library().partitaParametersGetBytes(self.handle, device))
