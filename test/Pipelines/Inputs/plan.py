"""Calls partitaPlan, and prints its error code and its map or error.

Usage: plan.py FILE KEY=VALUE...
"""

import ctypes
import shutil
import sys
from pathlib import Path

root = Path(shutil.which("partita-opt") or "").resolve().parents[1]
library = ctypes.CDLL(str(root / "lib" / "libPartitaCompiler.so"))
library.partitaPlan.restype = ctypes.c_void_p
library.partitaCompilationGetMap.restype = ctypes.c_char_p
library.partitaCompilationGetError.restype = ctypes.c_char_p

source, options = Path(sys.argv[1]).read_bytes(), [each.encode() for each in sys.argv[2:]]
listed = (ctypes.c_char_p * len(options))(*options)
sizes = ctypes.c_size_t(len(source)), ctypes.c_size_t(len(options))
plan = ctypes.c_void_p(library.partitaPlan(source, sizes[0], None, listed, sizes[1], None, None))
print("code", library.partitaCompilationGetErrorCode(plan), file=sys.stderr)
print((library.partitaCompilationGetMap(plan) or library.partitaCompilationGetError(plan)).decode())
library.partitaCompilationDestroy(plan)
