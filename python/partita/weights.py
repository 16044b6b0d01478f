"""The tensors of a model, by name."""

import difflib

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from partita.adapters.bitsandbytes import quantization_state
from partita.device_map import DeviceMap, look_up
from partita.errors import Error, warn


def named_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, buffers and quantisation state, a tied one under each of its names."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    return {
        **parameters,
        **{
            f"{name}.{part}": getattr(weight, part)
            for name, weight in parameters.items()
            if is_traceable_wrapper_subclass(weight) and not weight.requires_grad  # As torchao's.
            for part in weight.__tensor_flatten__()[0]  # type: ignore[attr-defined]
        },
        **dict(model.named_buffers(remove_duplicate=False)),
        **quantization_state(model),
    }


def unsaved_names(model: torch.nn.Module) -> set[str]:
    """The buffers that are not persistent, and so in no checkpoint."""
    return {
        f"{prefix}.{name}".strip(".")
        for prefix, module in model.named_modules(remove_duplicate=False)
        for name in module._non_persistent_buffers_set
    }


def check_against_model(device_map: DeviceMap, model: torch.nn.Module) -> None:
    """Refuses a map that leaves saved state out, and warns of keys that name nothing."""
    modules = dict(model.named_modules(remove_duplicate=False))
    weights = named_weights(model)
    for key in device_map:
        if key not in modules and key not in weights:
            nearest = difflib.get_close_matches(key, [*modules, *weights], n=1, cutoff=0)
            warn(f"the device map's key {key!r} names nothing; the nearest name is {nearest[0]!r}")

    def is_saved(name: str) -> bool:
        owner, _, attribute = name.rpartition(".")
        return owner in modules and attribute not in modules[owner]._non_persistent_buffers_set

    covered = {id(w) for name, w in weights.items() if look_up(device_map, name) is not None}
    missing = [name for name, w in weights.items() if id(w) not in covered and is_saved(name)]
    if missing:
        rest = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
        raise Error(f"the device map gives no device for {', '.join(missing[:5])}{rest}")
