"""Lends a process group of `torch.distributed` to the runtime."""

import contextlib
import ctypes
import types
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_int, c_int32, c_int64, c_void_p
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from partita.errors import Error

# In the order of PartitaDType.
_DTYPES = (
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.bool,
    torch.int8,
    torch.uint8,
    torch.int16,
    torch.int32,
    torch.int64,
)


class _Bucket(ctypes.Structure):
    _fields_ = (
        ("data", POINTER(c_void_p)),
        ("sizes", POINTER(c_int64)),
        ("stream", c_void_p),
        ("count", c_int32),
        ("dtype", c_int),
        ("device", c_int32),
    )


_AllReduce = ctypes.CFUNCTYPE(c_void_p, c_void_p, POINTER(_Bucket))


class _Table(ctypes.Structure):
    _fields_ = (("userData", c_void_p), ("allReduce", _AllReduce), ("takesGpuMemory", c_int32))


class ProcessGroup:
    """`table` is a PartitaProcessGroup, which is valid for as long as this object lives."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        # A group that outlived `destroy_process_group` would keep its connections open.
        self._group = weakref.ref(group)
        self._message = ctypes.create_string_buffer(1024)
        self._on_gpus = "nccl" in dist.get_backend_config(group)
        self.table = _Table(None, _AllReduce(self._all_reduce), self._on_gpus)

    def sum(self, tensors: list[Tensor]) -> None:
        if (group := self._group()) is None:
            raise Error("the process group has been destroyed")
        if len(tensors) == 1:
            group.allreduce(tensors).wait()
        elif tensors:
            group.allreduce_coalesced(tensors).wait()

    def _all_reduce(self, _: int | None, pointer: Any) -> int | None:
        bucket = pointer.contents
        dtype = _DTYPES[bucket.dtype]
        try:
            tensors = [
                _view(bucket.data[index], size * dtype.itemsize, bool(bucket.stream)).view(dtype)
                for index, size in enumerate(bucket.sizes[: bucket.count])
                if size
            ]
            with _on_stream(bucket.stream, tensors):
                self.sum(tensors)
        except BaseException as error:  # Nothing may unwind through the runtime.
            text = f"{type(error).__name__}: {error}".encode()
            self._message.value = text[: len(self._message) - 1]
            return ctypes.addressof(self._message)
        return None


def _view(address: int, size: int, on_gpu: bool) -> Tensor:
    if not on_gpu:
        return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    # Or a default device would have the bucket copied there.
    with torch._C.DisableTorchFunction():
        return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface))


@contextlib.contextmanager
def _on_stream(stream: int | None, tensors: list[Tensor]) -> Iterator[None]:
    """NCCL starts after the current stream, and waiting for it holds only that stream."""
    if not stream or not tensors:
        yield
        return
    with torch.cuda.stream(torch.cuda.ExternalStream(stream, tensors[0].device)):
        yield
