"""Compiles each C++ header under a folder alone, with the command that follows the folder."""

import subprocess
import sys
from pathlib import Path

folder, command = Path(sys.argv[1]), [*sys.argv[2:], "-x", "c++-header"]
# Most of the time goes to these, so Clang precompiles them for the headers that include them.
shared = ["partita/Dialect/Partita/IR/Partita.h", "mlir/IR/OpImplementation.h"]
if b"clang" not in subprocess.check_output([command[0], "--version"]):
    shared = []
for index, name in enumerate(shared):
    Path(f"{index}.h").write_text(f'#include "{name}"\n')
    precompile = ["-fpch-instantiate-templates", f"{index}.h", "-o", f"{index}.pch"]
    subprocess.check_call([*command, *precompile])

headers = sorted(folder.rglob("*.h"))
assert headers
for header in headers:
    included = subprocess.check_output([*command, "-M", header], text=True)
    usable = [f"{index}.pch" for index, name in enumerate(shared) if name in included]
    precompiled = ["-include-pch", usable[0]] if usable else []
    subprocess.check_call([*command, *precompiled, "-fsyntax-only", header])
