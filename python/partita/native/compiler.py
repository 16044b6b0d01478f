"""Bindings for partita-c/compiler.h."""

import ctypes
import functools
import json
import re
import shlex
import tempfile
from collections.abc import Iterable, Mapping
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_void_p

from partita.errors import BadOption, Error, warn
from partita.native.cache import DiskCache, Kind
from partita.native.library import load_library
from partita.progress import showing_progress

_REMARK = 2
_DOES_NOT_FIT, _BAD_OPTION = 2, 3
_UNKNOWN_KEY = 1
_TextHandler = ctypes.CFUNCTYPE(None, c_char_p, c_void_p)
_DiagnosticHandler = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_char_p, c_void_p)


class DoesNotFit(Error):
    """No device map keeps to the limits."""


@functools.cache
def _library() -> ctypes.CDLL:
    handle = c_void_p
    options = POINTER(c_char_p)
    arguments = [c_char_p, c_size_t, c_char_p, options, c_size_t, _DiagnosticHandler, c_void_p]
    answer = [_TextHandler, c_void_p]
    return load_library(
        "PartitaCompiler",
        {
            "partitaCompile": (handle, arguments),
            "partitaPlan": (handle, arguments),
            "partitaCompilationGetMap": (c_char_p, [handle]),
            "partitaCompilationGetErrorCode": (c_int, [handle]),
            "partitaCompilationGetError": (c_char_p, [handle]),
            "partitaCompilationGetProgram": (c_void_p, [handle, POINTER(c_size_t)]),
            "partitaCompilationGetDiagnosticCode": (c_int, [handle, c_size_t]),
            "partitaCompilationDestroy": (None, [handle]),
            "partitaReadOption": (c_int, [c_char_p, c_char_p, *answer]),
            "partitaChooseChip": (c_int, [POINTER(c_int32), c_size_t, *answer]),
            "partitaDescribeCompiler": (c_int, answer),
        },
    )


def _ask(query: str, *arguments: object, subject: str = "the compiler's answer") -> str:
    """Calls a function that answers at once, without the worker and so without LLVM."""
    answers: list[bytes] = []
    handler = _TextHandler(lambda text, _: answers.append(text))
    code = getattr(_library(), query)(*arguments, handler, None)
    answer = answers[0].decode(errors="replace")
    if code:
        raise (BadOption if code == _BAD_OPTION else Error)(f"{subject} {answer}")
    return answer


def read_option(keyword: str, value: str) -> str:
    """Checks an option, named as in Python, and returns its value in the normal spelling."""
    name = keyword.replace("_", "-").encode()
    return _ask("partitaReadOption", name, value.encode(errors="replace"), subject=keyword)


def choose_chip(capabilities: Iterable[tuple[int, int]]) -> str:
    """The newest chip whose code runs on all these GPUs; empty if one is too old for any."""
    numbers = [10 * major + minor for major, minor in capabilities]
    return _ask("partitaChooseChip", (c_int32 * len(numbers))(*numbers), len(numbers))


def _describe_compiler() -> str:
    return _ask("partitaDescribeCompiler")


def compile_mlir(text: str, options: Mapping[str, str]) -> bytes:
    """Returns the contents of a .ptta file."""
    return _remembered("partitaCompile", text, options)


def plan_mlir(text: str, options: Mapping[str, str]) -> dict[str, int | str]:
    """Returns one device map for all functions of a module."""
    planned: dict[str, int | str] = json.loads(_remembered("partitaPlan", text, options))
    return planned


def _remembered(entry_point: str, text: str, options: Mapping[str, str]) -> bytes:
    key = repr((entry_point, _describe_compiler(), sorted(options.items()), text)).encode()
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
    diagnostics: list[str] = []

    def collect(severity: int, place: bytes, message: bytes, _: int) -> None:
        parts = (place, b"remark" * (severity == _REMARK), message)
        diagnostics.append(b": ".join(filter(None, parts)).decode(errors="replace"))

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
            code = library.partitaCompilationGetErrorCode(compilation)
            if code in (_DOES_NOT_FIT, _BAD_OPTION):
                raise DoesNotFit(message) if code == _DOES_NOT_FIT else BadOption(message)
            raise Error(f"{message}\n{_save_reproducer(source, options)}")
        # Keys are checked against the whole model, of which a program may be only a part.
        warnings = [
            text
            for index, text in enumerate(diagnostics)
            if library.partitaCompilationGetDiagnosticCode(compilation, index) != _UNKNOWN_KEY
        ]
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
    settings = " ".join(f"{key}={value}" for key, value in options.items() if key != "remarks")
    command = shlex.join(["partita-opt", file.name, f"--partita-pipeline={settings}"])
    return f"To repeat this compilation: {command}"
