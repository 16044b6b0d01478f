"""Fixtures for all Python tests. Comparisons are in comparison.py.

PARTITA_TEST_GPU chooses the GPU target, `sim` or `cuda`. PARTITA_TEST_TARGETS, a list with commas,
replaces all the targets that the `target` fixture runs through. Under `./dev on-sim`, both are
`cuda` by default.

A test that needs PyTorch's CUDA tensors is in the folder `cuda`, or has the mark `gpus`.
"""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch

pytest.register_assert_rewrite("comparison")
os.environ.setdefault("PARTITA_SIM_DEVICES", "8")
# Every run compiles afresh, and leaves nothing in the user's cache.
os.environ["PARTITA_CACHE_MIB"] = "0"

_FOLDER = Path(__file__).parent
SIMULATED_CUDA = sys.modules.get("simulated_cuda")
GPU = os.environ.get("PARTITA_TEST_GPU", "cuda" if SIMULATED_CUDA else "sim")
TARGETS = os.environ.get("PARTITA_TEST_TARGETS", GPU if SIMULATED_CUDA else f"host,{GPU}").split(
    ","
)
# What --cuda-sample takes besides the tests that need CUDA tensors: the files in which PyTorch's
# devices matter. For the kernels, `sim` runs the same code as `cuda`.
CUDA_SAMPLE = {
    *("device_maps", "errors", "export", "models", "parallelism", "quantization"),
    *("semantics", "tensor_parallel", "training", "training_step", "whole_calls"),
}


@pytest.fixture(params=TARGETS)
def target(request):
    if request.node.get_closest_marker("gpus") and request.param != "cuda":
        pytest.skip("needs the target cuda")
    return request.param


@pytest.fixture
def targets():
    """For tests that share their cases out among the targets."""
    return TARGETS


@pytest.fixture
def one_target(request):
    """For tests of the front end, which every target would only repeat."""
    return "cuda" if request.node.get_closest_marker("gpus") else TARGETS[0]


@pytest.fixture
def gpu_target():
    if GPU not in TARGETS:
        pytest.skip("needs a GPU target")
    return GPU


@pytest.fixture
def host_waits():
    """A function that tells how often the host has waited for a GPU so far."""
    if not SIMULATED_CUDA:
        pytest.skip("only the simulator counts waits")
    return SIMULATED_CUDA.host_waits


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.compiler.reset()
    torch.manual_seed(0)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the slow sweeps")
    parser.addoption("--cuda-sample", action="store_true", help="run what CI runs under on-sim")


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive: a slow sweep, run only with --exhaustive")
    config.addinivalue_line("markers", "gpus(count=1): needs this many of PyTorch's CUDA devices")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpus"):
        (count,) = mark.args or [mark.kwargs.get("count", 1)]
        if GPU != "cuda" or torch.cuda.device_count() < count:
            pytest.skip(f"needs {count} of PyTorch's CUDA devices; ./dev on-sim has them")


def _is_in_cuda_sample(item):
    if item.get_closest_marker("gpus") or not item.path.is_relative_to(_FOLDER):
        return True
    has_target = {"target", "one_target", "gpu_target"}.intersection(item.fixturenames)
    return has_target and item.path.stem.removeprefix("test_") in CUDA_SAMPLE


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.is_relative_to(_FOLDER / "cuda"):
            item.add_marker("gpus")

    def is_wanted(item):
        if item.get_closest_marker("exhaustive") and not config.getoption("--exhaustive"):
            return False
        return not config.getoption("--cuda-sample") or _is_in_cuda_sample(item)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True, scope="session")
def _interruptible():
    """A shell starts background jobs with SIGINT ignored, and tests of Ctrl-C would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
