"""The cache of compiled programs on disk."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import partita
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


@pytest.mark.usefixtures("folder")
def test_another_ptxas_compiles_again(compilations, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    ptxas = tmp_path / "bin" / "ptxas"
    ptxas.parent.mkdir()
    for version in ("old", "newer"):
        ptxas.write_text(version)
        ptxas.chmod(0o700)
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


def run_command(*arguments):
    """As the installed script does. It fails if PyTorch gets imported."""
    script = "import sys; sys.modules['torch'] = None; import partita.command as c; c.main()"
    environment = os.environ | {"PYTHONPATH": os.path.dirname(*partita.__path__)}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_the_command_lists_and_clears_only_entries(folder):
    assert run_command("cache", "list").stdout.startswith("0 entries, 0 B of at most 1.0 MiB")
    cache = DiskCache()
    cache.store(b"damaged", b"contents", "plan", "a plan")
    (damaged,) = folder.iterdir()
    damaged.write_bytes(damaged.read_bytes()[:-1])
    os.utime(damaged, (1e9, 1e9))
    cache.store(b"capture", bytes(2000), "capture", "Llama\nfor \033[31m")
    compiler.compile_mlir(TEXT, {})
    (folder / "notes.txt").write_text("mine")
    (folder / ("a" * 64)).mkdir()

    _, *rows, total = run_command("cache", "list").stdout.splitlines()
    assert re.fullmatch(r"unusable +\d+ B  2001-09-0\d \d\d:\d\d", rows.pop())
    capture, program = sorted(rows)
    assert re.fullmatch(r"capture +2\.0 KiB  .{16}  Llama for  \[31m", capture)
    assert re.fullmatch(r"program .* @main for host, \d+ lines", program)
    assert total.startswith("3 entries, ") and total.endswith(str(folder))
    assert damaged.stat().st_mtime == 1e9

    assert run_command("cache", "clear").stdout.startswith("removed 3 entries, ")
    assert {file.name for file in folder.iterdir()} == {"notes.txt", "a" * 64}


def test_the_command_refuses_what_it_does_not_know(monkeypatch):
    for arguments in ([], ["cache"], ["cache", "show"]):
        result = run_command(*arguments)
        assert (result.returncode, result.stderr[:14]) == (2, "usage: partita")
    monkeypatch.setenv("PARTITA_CACHE_MIB", "much")
    assert run_command("cache", "list").stderr.startswith("partita: PARTITA_CACHE_MIB must be")
