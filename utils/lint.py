"""Runs the formatters and linters on the given files and folders, or on the whole checkout."""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from utils import BUILD, ON_SIM, ROOT, project_files, tidy

SHELL_SCRIPTS = {ROOT / "dev", ROOT / ".ci" / "run", ON_SIM}
TYPED_FOLDERS = [ROOT / "python", ROOT / "utils", ROOT / "benchmarks", ROOT / "setup.py"]


def llvm_tool(name: str) -> str:
    """Finds version 22 of a tool: other versions format and warn differently."""
    found = shutil.which(f"{name}-22")
    if not found and "MLIR_DIR" in os.environ:
        found = shutil.which(name, path=Path(os.environ["MLIR_DIR"], "../../../bin"))
    return found or sys.exit(f"dev: {name}-22 is not installed, nor is {name} beside MLIR_DIR")


def passes(*command: str | Path) -> bool:
    return subprocess.call(command, cwd=ROOT) == 0


def lint(files: Sequence[Path], fix: bool) -> list[str]:
    """Returns the names of the linters that complained."""

    def ending(*suffixes: str) -> list[Path]:
        return [file for file in files if file.suffix in suffixes]

    def clang_format(chosen: list[Path]) -> bool:
        mode = ["-i"] if fix else ["--dry-run", "--Werror"]
        return passes(llvm_tool("clang-format"), *mode, *chosen)

    def ruff(chosen: list[Path]) -> bool:
        formatted = passes("ruff", "format", "-q", *([] if fix else ["--check"]), *chosen)
        return passes("ruff", "check", "-q", *(["--fix"] if fix else []), *chosen) and formatted

    def mypy(chosen: list[Path]) -> bool:
        return passes("mypy", "--no-error-summary", *chosen)

    def shellcheck(chosen: list[Path]) -> bool:
        return passes("shellcheck", "--external-sources", *chosen)

    def clang_tidy(chosen: list[Path]) -> bool:
        # Brings the compilation database up to date with new sources.
        regenerated = passes("ninja", "--quiet", "-C", BUILD, "build.ninja")
        return regenerated and tidy.check(llvm_tool("clang-tidy"), chosen)

    typed = [file for file in ending(".py") if any(map(file.is_relative_to, TYPED_FOLDERS))]
    scripts = ending(".sh") + [file for file in files if file in SHELL_SCRIPTS]
    linters: dict[str, tuple[Callable[[list[Path]], bool], list[Path]]] = {
        "clang-format": (clang_format, ending(".c", ".cpp", ".cu", ".cuh", ".h")),
        "ruff": (ruff, ending(".py")),
        "mypy": (mypy, typed),
        "shellcheck": (shellcheck, scripts),
        "clang-tidy": (clang_tidy, ending(".cpp")),
    }
    failed = []
    for name, (linter, chosen) in linters.items():
        if chosen:
            print(f"{name}: {len(chosen)} files", flush=True)
            if not linter(chosen):
                failed.append(name)
    return failed


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="FILES")
    parser.add_argument("--fix", action="store_true", help="reformat the files in place")
    arguments = parser.parse_args()
    paths = [path.resolve() for path in arguments.paths]
    for path in paths:
        if not (path.exists() and path.is_relative_to(ROOT)):
            parser.error(f"{path} is not a file or folder of this checkout")
    failed = lint(project_files(paths), arguments.fix)
    print(f"lint: {', '.join(failed)} complained" if failed else "lint: clean")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
