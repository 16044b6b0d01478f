"""Writes bin/ptxas, which notes its arguments in ptxas.log and then runs the real one."""

import shlex
import shutil
from pathlib import Path

spy, real = Path("bin/ptxas"), shlex.quote(str(shutil.which("ptxas")))
spy.write_text(f'#!/bin/sh\necho "$@" >> ptxas.log\nexec {real} "$@"\n')
spy.chmod(0o755)
