"""Traces through accelerate's hooks, and reads placement and offloaded weights from them.

The hooks behave as before, except while they are traced for Partita.
"""

import contextlib
import copy
import functools
import importlib.util
import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor, nn

from partita.adapters.bitsandbytes import renew_traced_forward
from partita.capture.context import takes_traced_form
from partita.capture.dynamo import ComptimeContext, comptime, traced_local
from partita.device_map import DeviceMap, parse_device
from partita.errors import Error
from partita.execution.mapped import mark_mapped

_store_numbers = itertools.count()
_INSTALLED = importlib.util.find_spec("accelerate") is not None
if _INSTALLED:
    from accelerate.hooks import AlignDevicesHook, ModelHook
    from accelerate.utils import (
        DynamoBackend,
        OffloadedWeightsLoader,
        PrefixedDataset,
        find_device,
        named_module_tensors,
        send_to_device,
    )


class _Offloaded(NamedTuple):
    name: str
    """Relative to the hooked module."""
    placeholder: Tensor
    """A tensor on the meta device, like those that the module holds between calls."""


def _hooks(model: nn.Module) -> Iterator[tuple[str, nn.Module, Any]]:
    def flatten(hook: Any) -> Iterator[Any]:
        if isinstance(hook, AlignDevicesHook):
            yield hook
        for inner in getattr(hook, "hooks", ()):
            yield from flatten(inner)

    for name, module in model.named_modules():
        if _INSTALLED and hasattr(module, "_hf_hook"):
            yield from ((name, module, hook) for hook in flatten(module._hf_hook))


def is_dispatched(model: nn.Module) -> bool:
    return any(_hooks(model))


def hooked_devices(model: nn.Module) -> DeviceMap:
    """The logical device of each module whose hook names one."""
    return {
        name: parse_device(hook.execution_device)
        for name, _, hook in _hooks(model)
        if str(hook.execution_device) not in ("None", "cpu", "meta")
    }


def offloaded_weights(model: nn.Module) -> dict[str, Tensor]:
    return {
        f"{name}.{weight.name}".lstrip("."): _value_of(hook, weight.name)
        for name, module, hook in _hooks(model)
        for weight in _map_weights(hook, module)
    }


def _map_weights(hook: Any, module: nn.Module) -> list[_Offloaded]:
    """Leaves what is in files on the hook, where Dynamo finds it as inputs of the graph."""
    if not hook.offload:
        return []
    if not hasattr(hook, "_partita_weights"):
        tensors = named_module_tensors(
            module, hook.offload_buffers, hook.place_submodules, remove_non_persistent=True
        )
        hook._partita_weights = [_Offloaded(name, copy.deepcopy(x)) for name, x in tensors]
        hook._partita_mapped, hook._partita_displaced = {}, None
        # The real post_forward needs this, should a graph break leave it to run alone.
        vars(hook).setdefault("tied_pointers_to_remove", set())
    weights: list[_Offloaded] = hook._partita_weights
    for name, placeholder in weights:
        store, key = _locate(hook, name)
        if not isinstance(store, dict):
            vars(store).setdefault("_partita_name", f"store {next(_store_numbers)}")
            if (origin := _origin(store, key)) not in hook._partita_mapped:
                hook._partita_mapped[origin] = weight = _map_weight(store, key)
                # Dropping a buffer's pages would undo what the model writes to it.
                is_file = isinstance(store, OffloadedWeightsLoader)
                if is_file and isinstance(placeholder, nn.Parameter):
                    mark_mapped(weight)
    return weights


def _locate(hook: Any, name: str) -> tuple[Any, str]:
    """The innermost store that holds a weight, and its key there."""
    store, key = hook.weights_map, name
    while isinstance(store, PrefixedDataset):
        store, key = store.dataset, store.prefix + key
    if isinstance(store, OffloadedWeightsLoader) and key in store.state_dict:
        store = store.state_dict
    return store, key


def _origin(store: Any, key: str) -> str:
    """Changes when a weight moves to another file, as it does when PEFT merges an adapter."""
    is_indexed = isinstance(store, OffloadedWeightsLoader)
    path = store.index[key].get("safetensors_file") if is_indexed else None
    return f"{path if isinstance(path, str) else store._partita_name}:{key}"


def _value_of(hook: Any, name: str) -> Tensor:
    """Dynamo traces this, so each call finds the weight that the hook would find."""
    store, key = _locate(hook, name)
    return store[key] if isinstance(store, dict) else hook._partita_mapped[_origin(store, key)]


def _map_weight(store: Any, key: str) -> Tensor:
    """Like `store[key]`, but maps a file where accelerate would read it, or copy it to a GPU."""
    if not isinstance(store, OffloadedWeightsLoader):
        return store[key].detach()

    entry = store.index[key]
    path = entry.get("safetensors_file") or os.path.join(store.save_folder, f"{key}.dat")
    try:
        if entry.get("safetensors_file"):
            with safetensors.safe_open(path, framework="pt") as file:
                return file.get_tensor(entry.get("weight_name", key))
        size, dtype = math.prod(entry["shape"]), getattr(torch, entry["dtype"])
        return torch.from_file(path, size=size, dtype=dtype).view(entry["shape"]).detach()
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise Error(f"cannot read the offloaded weight {key} from {path}: {error}") from error


def _install(module: nn.Module, name: str, tensor: Tensor) -> Tensor:
    """Returns the tensor that was there."""
    *path, attribute = name.split(".")
    for child in path:
        module = getattr(module, child)
    store: Any = module._parameters if attribute in module._parameters else module._buffers
    displaced: Tensor = store[attribute]
    store[attribute] = tensor
    return displaced


@contextlib.contextmanager
def hooks_suspended(model: nn.Module) -> Iterator[None]:
    """Makes the model an ordinary one for a while, with its offloaded weights in place."""
    with contextlib.ExitStack() as undo:
        for _, module, hook in list(_hooks(model)):
            for name, placeholder in _map_weights(hook, module):
                weight = _value_of(hook, name).detach().to(placeholder.dtype)
                is_parameter = isinstance(placeholder, nn.Parameter)
                weight = nn.Parameter(weight, False) if is_parameter else weight
                undo.callback(_install, module, name, _install(module, name, weight))
            undo.callback(setattr, module, "_hf_hook", module._hf_hook)
            module._hf_hook = ModelHook()
        yield


def _real_device(hook: Any) -> Any:
    """Real CPU tensors have no index, so "cpu:N" only labels a hook."""
    device = hook.execution_device
    return "cpu" if str(device).startswith("cpu") else device


def _map_traced_weights(context: ComptimeContext) -> None:
    _map_weights(traced_local(context, "hook"), traced_local(context, "module"))


def _traced_pre_forward(hook: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    device = _real_device(hook)
    if hasattr(module, "quant_state"):
        comptime(renew_traced_forward)
    if hook.io_same_device:
        hook.input_device = find_device([args, kwargs])
    if hook.offload:
        comptime(_map_traced_weights)
        hook._partita_displaced = [
            _install(module, name, _value_of(hook, name).detach().to(device, placeholder.dtype))
            for name, placeholder in hook._partita_weights
        ]
    return send_to_device(args, device), send_to_device(kwargs, device, skip_keys=hook.skip_keys)


def _traced_post_forward(hook: Any, module: nn.Module, output: Any) -> Any:
    if hook.offload:
        comptime(_map_traced_weights)
        displaced, hook._partita_displaced = hook._partita_displaced, None
        for index, (name, placeholder) in enumerate(hook._partita_weights):
            _install(module, name, placeholder if displaced is None else displaced[index])
    if hook.io_same_device and hook.input_device is not None:
        # Left as it was, the hook needs no second capture.
        device, hook.input_device = hook.input_device, None
        return send_to_device(output, device, skip_keys=hook.skip_keys)
    return output


def member() -> Any:
    """What stands for Partita in accelerate's enumeration of back ends."""
    member = str.__new__(DynamoBackend, "PARTITA")
    member._name_ = member._value_ = "PARTITA"
    return member


def _adapt(original: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    # Without `updated=()`, this would inherit the mark that stops Dynamo.
    @functools.wraps(original, updated=())
    def method(*args: Any, **kwargs: Any) -> Any:
        if takes_traced_form():
            return traced(*args, **kwargs)
        return original(*args, **kwargs)

    return method


adapt_pre_forward = functools.partial(_adapt, traced=_traced_pre_forward)
adapt_post_forward = functools.partial(_adapt, traced=_traced_post_forward)


def adapt_sequence(original: Callable[..., Any]) -> Callable[..., Any]:
    return _adapt(original, inspect.unwrap(original))
