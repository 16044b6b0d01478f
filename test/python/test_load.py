"""Long use: many calls, many programs, and an impatient user."""

import ctypes
import gc
import os
import signal
import threading

import pytest
import torch
from comparison import assert_matches, compile_strictly
from models import mlp

from partita.execution.residence import Residence
from partita.native.compiler import compile_mlir
from partita.native.runtime import Executable, Program
from partita.options import Options


class _HeapInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def _footprint():
    """The bytes in use on the heap, and the counts of mappings and open files."""
    gc.collect()
    describe = ctypes.CDLL(None).mallinfo2
    describe.restype = _HeapInfo
    fields = describe().fields
    with open("/proc/self/maps") as maps:
        return fields[4] + fields[7], len(maps.readlines()), len(os.listdir("/proc/self/fd"))


def _assert_flat(step, count):
    for _ in range(20):
        step()

    def growth():
        before = _footprint()
        for _ in range(count):
            step()
        return [after - first for after, first in zip(_footprint(), before)]

    # One of Python's tables may double once, but a leak shows every time.
    heap, mappings, files = growth()
    heap = heap if heap < 20_000 else growth()[0]
    # A leak of one small allocation in each step would be more.
    assert heap < max(16 * count, 20_000)
    assert mappings < 10
    assert files == 0


@torch.no_grad()
def test_calls_leave_nothing_behind(target):
    compiled, x = compile_strictly(mlp(2), target, {"0": 0, "1": 1}), torch.ones(1, 8)
    _assert_flat(lambda: compiled(x), 10_000)


def test_programs_leave_nothing_behind(target):
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = partita.exp %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    contents = compile_mlir(text, {"target": target})
    _assert_flat(
        lambda: Executable(Program(contents), Residence(Options(target=target)).parameters), 200
    )


@torch.no_grad()
def test_ctrl_c_stops_a_call_and_leaves_the_model_usable():
    def repeat(x, counter):
        for _ in range(40):
            x = (x @ x).tanh()
        counter.copy_(x[0, 0].abs() + 1)

    compiled = compile_strictly(repeat, "host")
    small = torch.ones(3, 3)
    for dim in (0, 1):
        torch._dynamo.maybe_mark_dynamic(small, dim)
    compiled(small, torch.zeros(()))

    # This call would take a long time, and write the counter only at its end.
    large, counter = torch.ones(4096, 4096), torch.zeros(())
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(large, counter)
    assert (counter, compiled.report().compilations) == (0, 1)

    expected = torch.zeros(())
    repeat(torch.ones(4, 4), expected)
    compiled(torch.ones(4, 4), counter)
    assert_matches(counter, expected)
