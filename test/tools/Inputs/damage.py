"""Gives a tool damaged copies of a file: damage.py FILE COUNT COMMAND..."""

import random
import subprocess
import sys
from pathlib import Path

_, path, count, *command = sys.argv
good, generator = Path(path).read_bytes(), random.Random(0)
for _ in range(int(count)):
    at, bit = generator.randrange(len(good)), generator.randrange(9)
    is_cut = bit == 8
    rest = b"" if is_cut else bytes([good[at] ^ 1 << bit]) + good[at + 1 :]
    Path("damaged.mlirbc").write_bytes(good[:at] + rest)
    run = subprocess.run([*command, "damaged.mlirbc"], capture_output=True, check=False)
    # A flipped bit may give another valid program, and an empty file is an empty module.
    is_valid = run.returncode == 0 and not (is_cut and at)
    assert is_valid or (run.returncode == 1 and b"error: " in run.stderr), (at, bit, run)
