"""The hook with which PEFT and transformers make frozen embeddings require gradients.

Dynamo would break the graph there, and only eager checkpointing needs it. So tracing skips the
hook, and its effect is restored on whatever leaves the graph.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from partita.capture.dynamo import SKIPPED_REQUIRES_GRAD
from partita.importer.nodes import results_of


def _reached(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that the skipped hooks would have made require gradients."""
    reached: set[fx.Node] = set()
    is_recording = True
    before: dict[fx.Node, bool] = {}
    for node in graph.nodes:
        fake = node.meta.get("example_value")
        is_differentiable = not isinstance(fake, Tensor) or fake.is_floating_point()
        if node.meta.get(SKIPPED_REQUIRES_GRAD):
            reached.add(node)
        elif node.target is torch._C._set_grad_enabled:
            is_recording = bool(node.args[0])
        elif node.target is torch.autograd.grad_mode._enter_inference_mode:
            before[node], is_recording = is_recording, not node.args[0]
        elif node.target is torch.autograd.grad_mode._exit_inference_mode:
            is_recording = before[node.all_input_nodes[0]]
        elif is_recording and is_differentiable and not _detaches(node):
            reached.update([node] if reached.intersection(node.all_input_nodes) else [])
    return reached


def _detaches(node: fx.Node) -> bool:
    name = getattr(node.target, "__name__", node.target)
    return name in ("detach", "_get_data_attr", "size") or str(name).endswith("_like")


def results_to_restore(graph: fx.Graph) -> set[int]:
    reached = _reached(graph)
    return {
        place
        for place, node in enumerate(results_of(graph))
        if node in reached and not getattr(node.meta.get("example_value"), "requires_grad", True)
    }


def restoring(compiled: Callable[..., Any], places: set[int]) -> Callable[..., Any]:
    def call(*inputs: Any) -> list[Any]:
        # A leaf could not be changed in place.
        return [
            result.detach().requires_grad_().clone() if place in places else result
            for place, result in enumerate(compiled(*inputs))
        ]

    return call if places else compiled
