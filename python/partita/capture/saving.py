"""Lets a graph write to a value that autograd has saved.

Eager PyTorch objects only once a backward pass reaches that value, and it saves fewer of an
attention's operands. AOTAutograd would object before the forward pass has run.
"""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch.aot_autograd import aot_module_simplified
from torch._subclasses.functional_tensor import FunctionalTensor


def _snapshot(tensor: Tensor) -> Tensor:
    """A traced tensor's present value, which no later write reaches. It adds no node."""
    if not isinstance(tensor, FunctionalTensor):
        return tensor
    return FunctionalTensor.to_functional(tensor.from_functional())


def _enable_hooks() -> None:
    """AOTAutograd turns them off, and restores the setting when it has traced."""
    torch._C._autograd._saved_tensors_hooks_set_tracing(False)


@contextlib.contextmanager
def without_anomaly_warnings() -> Iterator[None]:
    """For a trace whose failure is handled."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Error detected in")
        yield


def run_aot_autograd(module: fx.GraphModule, *args: Any, **options: Any) -> Any:
    """`aot_module_simplified`, which if need be saves each value as it was."""
    try:
        with without_anomaly_warnings():
            return aot_module_simplified(module, *args, **options)
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
    with module.graph.inserting_before(
        next(x for x in module.graph.nodes if x.op != "placeholder")
    ):
        enabling = module.graph.call_function(_enable_hooks)
    try:
        with torch.autograd.graph.saved_tensors_hooks(_snapshot, lambda tensor: tensor):
            return aot_module_simplified(module, *args, **options)
    finally:
        module.graph.erase_node(enabling)
