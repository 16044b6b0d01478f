"""Bindings for partita-c/compiler.h."""

import ctypes
import functools
import itertools
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p

from partita.errors import Error, warn
from partita.native.cache import DiskCache, Kind
from partita.native.library import load_library
from partita.progress import showing_progress

_WARNING = 1
_DOES_NOT_FIT = 2
_DiagnosticHandler = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_char_p, c_void_p)


class DoesNotFit(Error):
    """No device map keeps to the limits."""


@functools.cache
def _library() -> ctypes.CDLL:
    handle = c_void_p
    options = POINTER(c_char_p)
    arguments = [c_char_p, c_size_t, c_char_p, options, c_size_t, _DiagnosticHandler, c_void_p]
    return load_library(
        "PartitaCompiler",
        {
            "partitaCompile": (handle, arguments),
            "partitaPlan": (handle, arguments),
            "partitaCompilationGetMap": (c_char_p, [handle]),
            "partitaCompilationGetErrorCode": (c_int, [handle]),
            "partitaCompilationGetError": (c_char_p, [handle]),
            "partitaCompilationGetProgram": (c_void_p, [handle, POINTER(c_size_t)]),
            "partitaCompilationDestroy": (None, [handle]),
        },
    )


@functools.cache
def _describe_compiler() -> str:
    """What a program depends on besides its source and options: this build, and this CPU."""
    library = os.stat(os.path.join(os.path.dirname(_library()._name), "libPartitaCore.so"))
    with open("/proc/cpuinfo") as description:
        first = itertools.takewhile(str.strip, description)
        cpu = [line for line in first if line.startswith(("model", "flags", "Features", "CPU"))]
    return repr((library.st_size, library.st_mtime_ns, cpu))


def compile_mlir(text: str, options: Mapping[str, str]) -> bytes:
    """Returns the contents of a .ptta file."""
    return _remembered("partitaCompile", text, options)


def plan_mlir(text: str, options: Mapping[str, str]) -> dict[str, int | str]:
    """Returns one device map for all functions of a module."""
    planned: dict[str, int | str] = json.loads(_remembered("partitaPlan", text, options))
    return planned


def _remembered(entry_point: str, text: str, options: Mapping[str, str]) -> bytes:
    toolkit = os.environ.get("CUDA_HOME") or shutil.which("ptxas")
    key = repr((entry_point, _describe_compiler(), toolkit, sorted(options.items()), text)).encode()
    cache = DiskCache()
    if entry := cache.load(key):
        listed, _, program = entry.partition(b"\n")
        warnings = json.loads(listed)
    else:
        with showing_progress(f"compiling for {options.get('target', 'host')}"):
            program, warnings = _compile(entry_point, text.encode(), options)
        kind: Kind = "plan" if entry_point == "partitaPlan" else "program"
        contents = json.dumps(warnings).encode() + b"\n" + program
        cache.store(key, contents, kind, _describe(text, options))
    for warning in warnings:
        warn(warning)
    return program


def _describe(text: str, options: Mapping[str, str]) -> str:
    """Enough for a user to tell entries apart, as in "@forward for host, 1,200 lines"."""
    functions = ", ".join(re.findall(r"func\.func (@\w+)", text)[:3]) or "a module"
    return f"{functions} for {options.get('target', 'host')}, {len(text.splitlines()):,} lines"


def _compile(
    entry_point: str, source: bytes, options: Mapping[str, str]
) -> tuple[bytes, list[str]]:
    library = _library()
    settings = (c_char_p * len(options))(*(f"{k}={v}".encode() for k, v in options.items()))
    warnings: list[str] = []

    def collect(severity: int, place: bytes, message: bytes, _: int) -> None:
        # Keys are checked against the whole model, of which a program may be only a part.
        if severity == _WARNING and b"names nothing in the program" not in message:
            warnings.append(b": ".join(filter(None, (place, message))).decode(errors="replace"))

    compilation = getattr(library, entry_point)(
        source,
        len(source),
        b"model.mlir",
        settings,
        len(options),
        _DiagnosticHandler(collect),
        None,
    )
    try:
        if (error := library.partitaCompilationGetError(compilation)) is not None:
            message = error.decode(errors="replace").rstrip()
            if library.partitaCompilationGetErrorCode(compilation) == _DOES_NOT_FIT:
                raise DoesNotFit(message)
            raise Error(f"{message}\n{_save_reproducer(source, options)}")
        if (planned := library.partitaCompilationGetMap(compilation)) is not None:
            return planned, warnings
        size = c_size_t()
        program = library.partitaCompilationGetProgram(compilation, size)
        return ctypes.string_at(program, size.value), warnings
    finally:
        library.partitaCompilationDestroy(compilation)


def _save_reproducer(source: bytes, options: Mapping[str, str]) -> str:
    try:
        with tempfile.NamedTemporaryFile(prefix="partita-", suffix=".mlir", delete=False) as file:
            file.write(source)
    except OSError as error:
        return f"The program could not be saved: {error}"
    settings = " ".join(
        f"{key}={value}" if value.isidentifier() or value.isdigit() else f"{key}='{value}'"
        for key, value in options.items()
    )
    command = shlex.join(["partita-opt", file.name, f"--partita-pipeline={settings}"])
    return f"To repeat this compilation: {command}"
