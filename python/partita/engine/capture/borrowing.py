"""Lends the tensors of a model in memory to an engine."""

import copy
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from partita.adapters import accelerate
from partita.engine.stored import DTYPE_NAMES, DTYPES, Array, as_weight
from partita.errors import Error
from partita.importer.layout import as_pairs
from partita.module import as_module


def prepared(model: Any, dtype: str | None) -> Any:
    """The model within any compiled one; or a copy, if its parameters need another type."""
    model = as_module(getattr(model, "_orig_mod", model))
    if not hasattr(getattr(model, "config", None), "get_text_config"):
        raise Error(f"an engine needs a model of transformers, not a {type(model).__name__}")
    if dtype is None or (wanted := getattr(torch, dtype)) == model.dtype:
        return model
    if accelerate.offloaded_weights(model):
        raise Error(f"a model with offloaded weights keeps its dtype; load it as {dtype}")
    own = model.dtype
    # As in a model that is loaded in that type, buffers such as RoPE's keep their precision.
    memo = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    for weight in model.parameters():
        if weight.dtype == own and type(weight) is nn.Parameter:
            memo[id(weight)] = nn.Parameter(weight.detach().to(wanted), requires_grad=False)
    model = copy.deepcopy(model, memo)
    model.config.dtype = wanted
    return model


def dtype_name(tensor: Tensor) -> str:
    return DTYPE_NAMES[str(tensor.dtype).removeprefix("torch.")]


def on_host(name: str, tensor: Tensor) -> Tensor:
    """The tensor's own memory, if it is as a program reads it."""
    if tensor.is_meta:
        raise Error(f"the weight {name} is on the meta device, so it has no values")
    tensor = as_pairs(tensor.detach()).cpu().contiguous()
    return tensor.clone() if tensor.data_ptr() % tensor.element_size() else tensor


def as_array(tensor: Tensor) -> Array:
    """Unlike `Tensor.numpy`, this takes bf16, and leaves the tensor's storage resizable."""
    interface = {"version": 3, "typestr": "|u1", "shape": (tensor.nbytes,)}
    interface["data"] = tensor.data_ptr(), True
    owners = tensor, tensor.untyped_storage()
    memory = SimpleNamespace(__array_interface__=interface, owners=owners)
    return np.asarray(memory).view(DTYPES[dtype_name(tensor)]).reshape(tuple(tensor.shape))


def _state(tensor: Tensor) -> tuple[int, int]:
    return 0 if tensor.is_inference() else tensor._version, tensor.data_ptr()


class Borrowed:
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = {name: on_host(name, tensor) for name, tensor in tensors.items()}
        self._states = list(map(_state, self._tensors.values()))
        self.weights = {name: as_weight(as_array(x)) for name, x in self._tensors.items()}

    def check(self) -> None:
        """The engine has packed some weights, and cached keys that were made with all."""
        for (name, tensor), state in zip(self._tensors.items(), self._states):
            if _state(tensor) != state:
                raise Error(f"the model's {name} has changed since the engine was made of it")
