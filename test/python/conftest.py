"""Fixtures for all Python tests. Comparisons are in comparison.py.

PARTITA_TEST_GPU chooses the GPU target, `sim` or `cuda`. PARTITA_TEST_TARGETS, a list with commas,
replaces all the targets that the `target` fixture runs through. Under `./dev on-sim`, both are
`cuda` by default.

A test that needs PyTorch's CUDA tensors is in the folder `cuda`, or has the mark `gpus`.
"""

import os
import sys
from pathlib import Path

import pytest
import torch

pytest.register_assert_rewrite("comparison")
os.environ.setdefault("PARTITA_SIM_DEVICES", "8")
# Every run compiles afresh, and leaves nothing in the user's cache.
os.environ["PARTITA_CACHE_MIB"] = "0"

SIMULATED_CUDA = sys.modules.get("simulated_cuda")
GPU = os.environ.get("PARTITA_TEST_GPU", "cuda" if SIMULATED_CUDA else "sim")
TARGETS = os.environ.get("PARTITA_TEST_TARGETS", GPU if SIMULATED_CUDA else f"host,{GPU}").split(
    ","
)


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture
def one_target():
    """For tests of the front end, which every target would only repeat."""
    return TARGETS[0]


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


def pytest_configure(config):
    config.addinivalue_line("markers", "exhaustive: a slow sweep, run only with --exhaustive")
    config.addinivalue_line("markers", "gpus(count=1): needs this many of PyTorch's CUDA devices")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpus"):
        (count,) = mark.args or [mark.kwargs.get("count", 1)]
        if torch.cuda.device_count() < count:
            pytest.skip(f"needs {count} of PyTorch's CUDA devices; ./dev on-sim has them")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).with_name("cuda")):
            item.add_marker("gpus")
    if not config.getoption("--exhaustive"):
        sweeps = [item for item in items if item.get_closest_marker("exhaustive")]
        config.hook.pytest_deselected(items=sweeps)
        items[:] = [item for item in items if item not in sweeps]
