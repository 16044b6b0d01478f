"""Asks the C API: `list` prints a FileCheck line for each option, and `read KEY=VALUE...` each."""

import ctypes
import itertools
import shutil
import sys
from pathlib import Path


class OptionInfo(ctypes.Structure):
    _fields_ = [(field, ctypes.c_char_p) for field in ("name", "value_name", "help")]


root = Path(shutil.which("partita-opt") or "").resolve().parents[1]
library = ctypes.CDLL(str(root / "lib" / "libPartitaCompiler.so"))
library.partitaGetOptionInfo.restype = OptionInfo

if sys.argv[1] == "list":
    names = (library.partitaGetOptionInfo(ctypes.c_size_t(i)).name for i in itertools.count())
    for name in itertools.takewhile(bool, names):
        print(f"{'FLAG' if name == b'remarks' else 'BOTH'}-DAG: --{name.decode()}")

answers = []
handler = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(lambda x, _: answers.append(x))
for option in sys.argv[2:]:
    code = library.partitaReadOption(*option.encode().split(b"=", 1), handler, None)
    print(code, answers.pop().decode())
