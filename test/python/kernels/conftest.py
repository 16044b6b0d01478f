"""Fixtures that choose which generated code runs."""

import platform

import pytest
import torch

from partita.execution import compilation


def compile_for(chip, monkeypatch):
    compile_mlir = compilation.compile_mlir
    monkeypatch.setattr(
        compilation,
        "compile_mlir",
        lambda text, options: compile_mlir(text, {**options, "chip": chip}),
    )


@pytest.fixture(autouse=True)
def _generated_kernels(monkeypatch):
    monkeypatch.setenv("PARTITA_CUBLASLT", "off")


@pytest.fixture
def baseline_cpu(monkeypatch):
    """Compiles for 128-bit vectors, with neither FMA nor f16 conversions."""
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 machine")
    compile_for("x86-64", monkeypatch)


@pytest.fixture
def avx2_cpu(monkeypatch):
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("is only another case on a machine with AVX-512")
    compile_for("x86-64-v3", monkeypatch)


@pytest.fixture
def skylake_cpu(monkeypatch):
    """Compiles for AVX-512 with no dot products."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("needs a machine with AVX-512")
    compile_for("x86-64-v4", monkeypatch)
