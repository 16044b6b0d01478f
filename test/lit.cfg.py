# ruff: noqa: F821 (lit defines `config`)
import os
import platform
import shutil
import subprocess
import sys

import lit.formats

config.name = "Partita"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "python"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.partita_binary_dir, "test")

tools = os.path.join(config.partita_binary_dir, "bin")
config.environment["PATH"] = os.pathsep.join([tools, config.llvm_tools_dir, os.environ["PATH"]])
config.substitutions.append(("%examples", os.path.join(config.partita_source_dir, "examples")))
assemble = os.path.join(config.test_source_root, "Codegen", "Cuda", "Inputs", "assemble.py")
config.substitutions.append(("%assemble", f"{sys.executable} {assemble}"))
config.substitutions.append(("%python", sys.executable))

config.available_features.add(platform.machine())
if shutil.which("ptxas"):
    config.available_features.add("ptxas")
    if b"'sm_120'" in subprocess.run(["ptxas", "--help"], capture_output=True).stdout:
        config.available_features.add("ptxas-sm_120")

# The bundle has no build to install, and a sanitized one links only with its own flags.
if hasattr(config, "mlir_dir") and "-fsanitize" not in config.cxx_flags:
    config.available_features.add("installable")
    config.substitutions.append(("%build", config.partita_binary_dir))
    config.substitutions += [("%cc", config.c_compiler), ("%cxx", config.cxx_compiler)]
    includes = " ".join(f"-isystem {folder}" for folder in config.mlir_includes)
    config.substitutions.append(("%mlir_includes", includes))
    config.environment.update(
        CC=config.c_compiler, CXX=config.cxx_compiler, MLIR_DIR=config.mlir_dir
    )

# Tests that execute on `%gpu` also run on real hardware, from the bundle.
gpu = os.environ.get("PARTITA_TEST_GPU", "sim")
config.substitutions.append(("%gpu", gpu))
config.available_features.add(gpu)
if "CUDA_VISIBLE_DEVICES" in os.environ:
    config.environment["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]
