"""Names a model's weights and modules, and finds the device map that it was loaded with."""

import re
import weakref
from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor, fx, nn

from partita.adapters import accelerate
from partita.adapters.bitsandbytes import check_quantization, renew_hooked_forwards
from partita.adapters.transformers import planned_splits
from partita.device_map import DeviceMap, look_up, main_device, parse_device_map
from partita.options import Options
from partita.weights import named_weights


class ModelNames:
    """Holds no weight strongly, so that a compiled graph keeps none alive."""

    def __init__(self, models: Sequence[nn.Module], options: Options) -> None:
        """The names within the first model are bare; further ones are numbered."""
        weights: dict[str, Tensor] = {}
        self._modules: dict[str, str] = {}
        loaded: DeviceMap = {}
        self.is_training = any(model.training for model in models)
        self.trainable_offloaded: set[str] = set()
        """Parameters for which accelerate's hooks hand over values that need no gradient."""
        for index, model in enumerate(models):
            prefix = f"model{index + 1}" if index else ""
            check_quantization(model)
            renew_hooked_forwards(model)
            held, offloaded = named_weights(model), accelerate.offloaded_weights(model)
            own = held | offloaded
            self.trainable_offloaded |= {
                _join(prefix, n) for n in offloaded if held[n].requires_grad
            }
            weights |= {_join(prefix, name): weight for name, weight in own.items()}
            for name, module in model.named_modules(prefix=prefix):
                self._modules.setdefault(str(id(module)), name)
                self._modules[name] = name
            if not options.places_weights:
                loaded |= {_join(prefix, k): v for k, v in _loaded_map(model, own, options).items()}

        self.splits = planned_splits(models[0]) if models and options.tensor_parallel > 1 else {}
        self.device_map = dict(loaded if options.device_map is None else options.device_map)
        self._weights: dict[int, str] = {}
        for name in sorted(weights, key=lambda name: look_up(self.device_map, name) is None):
            self._weights.setdefault(id(weights[name]), name)
        self.tensors = weakref.WeakValueDictionary({n: weights[n] for n in self._weights.values()})
        # Each name of a tied weight leads to the one name that the program knows.
        self.canonical = {name: self._weights[id(weight)] for name, weight in weights.items()}

        if self.device_map:
            main = main_device(self.device_map)
            uncovered = [n for n in self._weights.values() if look_up(self.device_map, n) is None]
            self.device_map |= dict.fromkeys(uncovered, main)

    def weight(self, value: object) -> str | None:
        return self._weights.get(id(value))

    def add_weight(self, name: str, tensor: Tensor) -> None:
        self._weights[id(tensor)], self.tensors[name] = name, tensor

    def adopt_weights(self, other: "ModelNames") -> None:
        self._weights, self.tensors = other._weights, other.tensors

    def module(self, node: fx.Node) -> str | None:
        """The innermost module that ran a node, or whose gradient the node computes."""
        if weight_name := node.meta.get("weight_name"):
            return str(weight_name)
        stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
        for key, (path, _) in reversed(stack.items()):
            # Dynamo's key is the module's id, with "@n" for a repeated call. Export's path is real.
            if name := self._modules.get(re.sub("@.*", "", key)) or self._modules.get(path):
                return name
        return None

    def innermost(self, ids: Iterable[str]) -> str | None:
        """The name of the first of some modules that has one."""
        return next(filter(None, map(self._modules.get, ids)), None)


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}".strip(".")


def _loaded_map(model: nn.Module, weights: Mapping[str, Tensor], options: Options) -> DeviceMap:
    """Reads the map from what the model records, its hooks and its tensors, the last winning."""
    recorded = getattr(model, "hf_device_map", None) or {}
    on_gpus = {
        key: device for key, device in recorded.items() if str(device) not in ("cpu", "disk")
    }
    device_map = parse_device_map(on_gpus) | accelerate.hooked_devices(model)
    for name, weight in weights.items():
        if weight.device.type == "cuda" and look_up(device_map, name) != weight.device.index:
            device_map[name] = weight.device.index
    if any(weight.is_cuda for weight in weights.values()):
        device_map = {
            k: options.logical(v) if isinstance(v, int) else v for k, v in device_map.items()
        }
    offloaded: DeviceMap = dict.fromkeys(accelerate.offloaded_weights(model), "cpu")
    if device_map or offloaded:
        device_map.setdefault("", main_device(device_map))
    return device_map | offloaded
