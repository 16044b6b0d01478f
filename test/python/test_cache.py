"""The cache of compiled programs on disk."""

import io
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import partita
from partita import progress
from partita.native import compiler
from partita.native.cache import DiskCache

TEXT = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = partita.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PARTITA_CACHE_MIB", "1")
    return tmp_path / "partita"


@pytest.fixture
def compilations(monkeypatch):
    calls, original = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *args: calls.append(args) or original(*args))
    return calls


@pytest.mark.usefixtures("folder")
def test_only_the_same_program_and_options_are_reused(compilations):
    first = compiler.compile_mlir(TEXT, {"target": "host"})
    assert compiler.compile_mlir(TEXT, {"target": "host"}) == first
    assert len(compilations) == 1
    compiler.compile_mlir(TEXT, {"target": "host", "freeze": "true"})
    compiler.compile_mlir(TEXT.replace("exp", "log"), {"target": "host"})
    compiler.compile_mlir(TEXT, {"target": "cuda"})
    assert len(compilations) == 4


@pytest.mark.usefixtures("folder")
def test_another_build_compiles_again(compilations, monkeypatch):
    compiler.compile_mlir(TEXT, {})
    monkeypatch.setattr(compiler, "_describe_compiler", lambda: "another build")
    compiler.compile_mlir(TEXT, {})
    assert len(compilations) == 2


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:99] + b[100:]])
def test_a_damaged_entry_is_rebuilt(damage, folder, compilations):
    first = compiler.compile_mlir(TEXT, {})
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiler.compile_mlir(TEXT, {}) for _ in range(2)] == [first, first]
    assert len(compilations) == 2


def test_a_folder_that_cannot_be_made_is_no_error(folder, compilations):
    folder.write_text("not a folder")
    assert compiler.compile_mlir(TEXT, {}) == compiler.compile_mlir(TEXT, {})
    assert len(compilations) == 2


def test_the_least_recently_used_entry_goes(folder):
    cache, contents = DiskCache(), bytes(400_000)
    cache.store(b"used", contents, "program", "")
    cache.store(b"unused", contents, "program", "")
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    cache.load(b"used")
    cache.store(b"new", contents, "program", "")
    assert [cache.load(key) for key in (b"used", b"unused", b"new")] == [contents, None, contents]


@pytest.mark.usefixtures("folder")
def test_readers_never_see_half_an_entry():
    def write_and_read(index):
        DiskCache().store(b"key", bytes([index]) * 50_000, "program", "")
        return DiskCache().load(b"key")

    with ThreadPoolExecutor(8) as pool:
        for contents in pool.map(write_and_read, range(64)):
            assert contents == contents[:1] * 50_000


# The kernel kills it when its file outgrows the limit. It skips the package, which imports torch.
KILLED_WRITER = """
import resource, signal, sys, types
sys.modules["partita"] = package = types.ModuleType("partita")
package.__path__ = sys.argv[1:]
from partita.native.cache import DiskCache
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
DiskCache().store(b"key", bytes(900_000), "program", "")
"""


def test_a_writer_that_is_killed_leaves_the_old_entry(folder):
    DiskCache().store(b"key", b"old", "program", "")
    writer = subprocess.run([sys.executable, "-c", KILLED_WRITER, *partita.__path__])
    assert writer.returncode == -signal.SIGXFSZ
    (draft,) = (file for file in folder.iterdir() if file.stat().st_size == 500_000)
    assert DiskCache().load(b"key") == b"old"

    os.utime(draft, (0, 0))
    DiskCache().store(b"other", bytes(600_000), "program", "")
    assert not draft.exists()


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.is_written = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.is_written.set()


@pytest.mark.usefixtures("folder")
def test_a_long_compilation_shows_progress_and_erases_it(monkeypatch):
    terminal, original = Terminal(), compiler._compile
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(
        compiler, "_compile", lambda *args: terminal.is_written.wait(60) and original(*args)
    )
    compiler.compile_mlir(TEXT, {"target": "host"})
    assert terminal.getvalue().startswith("\rpartita: compiling for host, ")
    assert terminal.getvalue().endswith("\r\033[K")
