"""Makes a model that was written for one device work while its weights are spread over GPUs."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx

from partita.importer.nodes import results_of


def enters_cpu_autocast(graph: fx.Graph) -> bool:
    entries = graph.find_nodes(op="call_function", target=torch.amp._enter_autocast)
    return any(node.args[0] == "cpu" and node.args[2] for node in entries)


def _destination(node: fx.Node) -> str | None:
    """The type of the device that a node names, if it moves or makes a tensor."""
    method = node.target if node.op == "call_method" else None
    if method in ("cpu", "cuda", "numpy"):
        return "cuda" if method == "cuda" else "cpu"
    given = (*(node.args[1:] if method == "to" else ()), node.kwargs.get("device"))
    named = (x for x in given if isinstance(x, str | torch.device))
    return next((torch.device(device).type for device in named), None)


def results_for_the_cpu(graph: fx.Graph) -> set[int]:
    """The results of a Dynamo graph that come only from tensors that the model put there."""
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
    """Code that Dynamo leaves to PyTorch meets weights on a GPU, so its data must be there too."""

    def call(*args: Any, **kwargs: Any) -> Any:
        movable = _movable((args, kwargs))
        if not movable:
            return function(*args, **kwargs)

        is_recording = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
            moved = {id(x): x.to(device) for x in movable}
        for x in movable:
            vars(moved[id(x)]).update(vars(x))  # Such as the marks of dynamic sizes.
        versions = [moved[id(x)]._version for x in movable]
        with contextlib.ExitStack() as afterwards:
            originals = {id(moved[id(x)]): x for x in movable}
            args, kwargs = _replacing((args, kwargs), moved, originals, afterwards)
            result = function(*args, **kwargs)
        for x, version in zip(movable, versions):
            if moved[id(x)]._version != version:
                x.copy_(moved[id(x)])
        return result

    return call


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (tuple, list, dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _movable(arguments: Any) -> list[Tensor]:
    """None, unless all can move: code that mixes the arguments would otherwise fail."""
    leaves = list(_leaves(arguments))
    if not all(type(x) is Tensor or isinstance(x, int | float | str | None) for x in leaves):
        return []
    on_cpu = {id(x): x for x in leaves if isinstance(x, Tensor) and x.is_cpu and x.dim()}
    # Lengths must stay on the CPU, and indices may.
    tensors = [x for x in on_cpu.values() if x.dim() > 1 or x.dtype != torch.int64]
    # Copies would no longer overlap as the tensors do.
    storages = {x.untyped_storage().data_ptr() for x in tensors if x.layout == torch.strided}
    return tensors if len(storages) == len(tensors) else []


def _replacing(
    value: Any, moved: dict[int, Any], originals: dict[int, Any], afterwards: contextlib.ExitStack
) -> Any:
    """What the callee does to the copy of a list or a dict is passed on `afterwards`."""
    if not any(id(x) in moved for x in _leaves(value)):
        return value
    if isinstance(value, Tensor):
        return moved[id(value)]
    items = value.values() if isinstance(value, dict) else value
    items = [_replacing(item, moved, originals, afterwards) for item in items]
    copy = dict(zip(value, items)) if isinstance(value, dict) else type(value)(items)
    originals[id(copy)] = value

    def pass_on() -> None:
        if isinstance(value, list):
            value[:] = [originals.get(id(item), item) for item in copy]
        elif isinstance(value, dict):
            restored = {key: originals.get(id(item), item) for key, item in copy.items()}
            for key in value.keys() - restored.keys():
                del value[key]
            value.update(restored)

    afterwards.callback(pass_on)
    return copy
