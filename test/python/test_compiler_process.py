"""A compilation leaves the process that asks for it as it was."""

import contextlib
import ctypes
import os
import resource
import signal
import threading
import time
from pathlib import Path

import pytest
import torch

import partita
from partita.native.compiler import compile_mlir

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

_TEXT = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = partita.neg %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


@pytest.fixture(autouse=True)
def _no_cache(monkeypatch):
    monkeypatch.setenv("PARTITA_CACHE_MIB", "0")


def _passes_in_child(function):
    if (child := os.fork()) == 0:
        passed = False
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)
            passed = function()
        finally:
            os._exit(not passed)
    return os.waitpid(child, 0)[1] == 0


def _native_handlers():
    libc, action, handlers = ctypes.CDLL(None), (ctypes.c_void_p * 32)(), {}
    for number in signal.valid_signals():
        assert libc.sigaction(number, None, action) == 0
        handlers[number] = action[0]
    return handlers


def test_no_llvm_is_loaded():
    compile_mlir(_TEXT, {})
    mapped = Path("/proc/self/maps").read_text()
    assert "libPartitaCompiler" in mapped
    assert "libPartitaCore" not in mapped


def test_signal_handlers_stay():
    def check():
        for number in (signal.SIGUSR1, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        before = _native_handlers()
        return compile_mlir(_TEXT, {}) and _native_handlers() == before

    assert _passes_in_child(check)


def test_signals_to_the_whole_job_do_not_end_it():
    def send():
        while True:
            os.killpg(0, signal.SIGUSR1)
            time.sleep(0.005)

    def check():
        os.setpgid(0, 0)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        threading.Thread(target=send, daemon=True).start()
        return compile_mlir(_TEXT, {})

    assert _passes_in_child(check)


@pytest.mark.parametrize("limit", [resource.RLIMIT_AS, resource.RLIMIT_NOFILE])
def test_lack_of_resources_is_an_error(limit):
    def check():
        compile_mlir(_TEXT, {})
        resource.setrlimit(limit, (3, 3))
        try:
            compile_mlir(_TEXT, {})
        except (partita.Error, MemoryError):
            return True

    assert _passes_in_child(check)


def test_fork_while_another_thread_compiles():
    def doubles():
        return partita.compile(lambda x: x * 2, target="host")(torch.ones(1)).item() == 2

    compiled = partita.compile(lambda x: x.sin().cumsum(0), target="host")
    thread = threading.Thread(target=compiled, args=(torch.ones(5),))
    thread.start()
    workers = Path(f"/proc/self/task/{thread.native_id}/children")
    with contextlib.suppress(OSError):
        while not workers.read_text():
            time.sleep(0.001)
    assert _passes_in_child(doubles)
    thread.join()
