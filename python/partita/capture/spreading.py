"""Makes a model that was written for one device work while its weights are spread over GPUs."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from partita.importer.nodes import results_of


def enters_cpu_autocast(graph: fx.Graph) -> bool:
    entries = graph.find_nodes(op="call_function", target=torch.amp._enter_autocast)
    return any(node.args[0] == "cpu" and node.args[2] for node in entries)


def _destination(node: fx.Node) -> str | None:
    """The type of the device that a node names, if it moves a tensor."""
    if node.op != "call_method" or node.target not in ("cpu", "cuda", "numpy", "to"):
        return None
    if node.target != "to":
        return "cuda" if node.target == "cuda" else "cpu"
    named = (
        x for x in (*node.args[1:], node.kwargs.get("device")) if isinstance(x, str | torch.device)
    )
    return next((torch.device(device).type for device in named), None)


def results_for_the_cpu(graph: fx.Graph) -> set[int]:
    """The results of a Dynamo graph that come only from tensors that the model moved there."""
    on_cpu: set[fx.Node] = set()
    on_gpu: set[fx.Node] = set()
    for node in graph.nodes:
        destination, sources = _destination(node), node.all_input_nodes
        is_tensor = isinstance(node.meta.get("example_value"), Tensor | tuple | list)
        if destination == "cpu":
            on_cpu.add(node)
        elif is_tensor and (
            destination or node.op == "placeholder" or on_gpu.intersection(sources)
        ):
            on_gpu.add(node)
        elif is_tensor and on_cpu.intersection(sources):
            on_cpu.add(node)
    return {place for place, node in enumerate(results_of(graph)) if node in on_cpu}


def delivering_to_the_cpu(compiled: Callable[..., Any], places: set[int]) -> Callable[..., Any]:
    def call(*inputs: Any) -> list[Any]:
        return [x.cpu() if at in places else x for at, x in enumerate(compiled(*inputs))]

    return call if places else compiled


def with_arguments_on(device: torch.device, function: Callable[..., Any]) -> Callable[..., Any]:
    """Code that Dynamo leaves to PyTorch meets weights on a GPU, so its data has to be there too.

    Integers stay, as indices and lengths may be on the CPU, and some must.
    """

    def call(*args: Any, **kwargs: Any) -> Any:
        tensors = _tensors_in((*args, *kwargs.values()))
        movable = [x for x in tensors if x.is_cpu and x.dim() and x.is_floating_point()]
        if not movable:
            return function(*args, **kwargs)
        # Copies would no longer overlap as these do.
        storages = [x.untyped_storage().data_ptr() for x in movable if x.layout == torch.strided]
        if len(set(storages)) < len(movable):
            return function(*args, **kwargs)

        is_recording = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
            moved = {id(x): x.to(device) for x in movable}
        for x in movable:
            vars(moved[id(x)]).update(vars(x))  # Such as the marks of dynamic sizes.
        versions = [moved[id(x)]._version for x in movable]
        kwargs = dict(zip(kwargs, _replacing(tuple(kwargs.values()), moved)))
        result = function(*_replacing(args, moved), **kwargs)
        for x, version in zip(movable, versions):
            if moved[id(x)]._version != version:
                x.copy_(moved[id(x)])
        return result

    return call


def _tensors_in(value: Any) -> list[Tensor]:
    if type(value) is tuple:
        found = itertools.chain.from_iterable(map(_tensors_in, value))
        return list({id(x): x for x in found}.values())
    return [value] if type(value) is Tensor else []


def _replacing(value: Any, moved: dict[int, Tensor]) -> Any:
    if type(value) is tuple:
        return tuple(_replacing(item, moved) for item in value)
    return moved.get(id(value), value)
