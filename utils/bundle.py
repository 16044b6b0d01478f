"""Packs the tools, the package, the tests and the benchmarks for a GPU machine without MLIR."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from utils import BUILD, ROOT, project_files

NAME = "partita-bundle"
MOST_BYTES = 48 << 20
SOURCES = ["LICENSE", "benchmarks", "examples", "pyproject.toml", "python", "test", "utils"]
BUILT = [
    "bin/partita-opt",
    "bin/partita-run",
    "bin/partita-compile",
    "lib/libPartita*.so*",
    "lib/partita-worker",
    "sim/*.so*",
    "sim/pytorch/*.so*",
]
LLVM_TOOLS = ["FileCheck", "count", "not", "split-file"]
# Every Linux has its own, and they must match its loader.
SYSTEM_LIBRARIES = re.compile(r"lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z)\.so.*")

CHECK_SCRIPT = """\
#!/bin/sh
here=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH="$here:$here/python${PYTHONPATH:+:$PYTHONPATH}"
exec "${PYTHON:-python3}" -P -m utils.hardware "$@"
"""

LIT_SITE_CONFIGURATION = """\
import os

config.partita_binary_dir = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
config.partita_source_dir = os.path.dirname(config.partita_binary_dir)
config.llvm_tools_dir = os.path.join(config.partita_binary_dir, "bin")
lit_config.load_config(config, os.path.join(config.partita_source_dir, "test", "lit.cfg.py"))
"""


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination, follow_symlinks=False)


def copy_binary(source: Path, destination: Path, libraries: Path) -> None:
    """Copies it stripped, with the libraries that another machine may lack."""
    copy(source, destination)
    if source.is_symlink():
        return
    subprocess.run(["strip", destination], check=True)
    listing = subprocess.check_output(["ldd", source], text=True)
    for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing):
        if not SYSTEM_LIBRARIES.fullmatch(name) and not Path(path).resolve().is_relative_to(BUILD):
            copy(Path(path).resolve(), libraries / name)


def cmake_variable(name: str) -> Path:
    match = re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    return Path(match[1]) if match else sys.exit(f"dev: the build does not define {name}")


def add_binaries(build: Path) -> None:
    for pattern in BUILT:
        for path in sorted(BUILD.glob(pattern)) or sys.exit(f"dev: the build has no {pattern}"):
            copy_binary(path, build / path.relative_to(BUILD), build / "lib")
    llvm_tools = (cmake_variable("LLVM_DIR") / "../../../bin").resolve()
    for tool in LLVM_TOOLS:
        copy_binary((llvm_tools / tool).resolve(), build / "bin" / tool, build / "lib")


def add_lit(bundle: Path) -> None:
    """Its launcher knows where the package is, whether a distribution's or a build tree's."""
    probe = "import runpy, sys; runpy.run_path(sys.argv[1]); print(sys.modules['lit'].__path__[0])"
    command = [sys.executable, "-c", probe, str(cmake_variable("PARTITA_LIT"))]
    package = subprocess.check_output(command, text=True).strip()
    shutil.copytree(package, bundle / "lit", ignore=shutil.ignore_patterns("__pycache__"))
    write(bundle / "build/test/lit.site.cfg.py", LIT_SITE_CONFIGURATION)


def add_entry_points(bundle: Path) -> None:
    """Lets `torch.compile` find the back end by name, with nothing installed."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    folder = bundle / "python" / f"partita-{project['version']}.dist-info"
    write(
        folder / "METADATA",
        f"Metadata-Version: 2.1\nName: partita\nVersion: {project['version']}\n",
    )
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    write(folder / "entry_points.txt", "\n".join([*lines, ""]))


def main() -> None:
    argparse.ArgumentParser(prog="./dev bundle", description=__doc__).parse_args()
    archive = ROOT / "dist" / f"{NAME}.tar.xz"
    archive.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
        bundle, packed = Path(folder, NAME), Path(folder, archive.name)
        for path in project_files([ROOT / name for name in SOURCES]):
            copy(path, bundle / path.relative_to(ROOT))
        add_binaries(bundle / "build")
        add_lit(bundle)
        add_entry_points(bundle)
        write(bundle / "check", CHECK_SCRIPT)
        (bundle / "check").chmod(0o755)

        subprocess.run(["tar", "-C", folder, "-I", "xz -T0", "-cf", packed, NAME], check=True)
        size = packed.stat().st_size
        if size > MOST_BYTES:
            sys.exit(f"dev: the bundle takes {size / 2**20:.1f} MiB, over {MOST_BYTES >> 20} MiB")
        packed.replace(archive)
    print(f"Wrote {archive.relative_to(ROOT)} ({size / 2**20:.1f} MiB). Unpack it and run ./check.")


if __name__ == "__main__":
    main()
