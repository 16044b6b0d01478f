"""Owns what the programs of one model share: its devices, and where each weight rests."""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily

from partita.execution.frozen import FrozenWeights
from partita.execution.mapped import is_mapped, release_file_pages
from partita.execution.operands import Operand
from partita.forking import new_lock
from partita.native.allocator import pytorch_allocator
from partita.native.owners import Parameters
from partita.options import Options
from partita.sharded.tensor import (
    Sharded,
    is_sole_owner,
    replace_contents,
    shares_memory,
    stored_tensors,
)

# Unless asked to, Partita stops repacking weights that change more often.
_MOST_CHANGES = 2


class Residence:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.moves_weights = False
        """Whether Partita, and not the user or accelerate, puts the weights on their GPUs."""
        self.homes: dict[str, Operand] = {}
        """How the programs compiled so far read each weight."""
        self._tensors: weakref.WeakValueDictionary[str, Tensor] = weakref.WeakValueDictionary()
        self._moves: Counter[str] = Counter()
        self._parameters: Callable[[], Parameters | None] = lambda: None
        self._lock = new_lock()
        self.frozen = FrozenWeights(math.inf if options.freeze else _MOST_CHANGES)

    @property
    def parameters(self) -> Parameters:
        """They last as long as an executable that uses them."""
        with self._lock:
            if (parameters := self._parameters()) is None:
                options = self._options
                gpus, limits = options.devices or (), options.max_memory
                is_cuda = options.target == "cuda"
                allocator = pytorch_allocator(options.torch_device) if is_cuda else None
                parameters = Parameters(options.target, gpus, limits, allocator)
                self._parameters = weakref.ref(parameters)
            return parameters

    def know(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors.update(tensors)

    def tensors(self, names: Iterable[str]) -> dict[str, Tensor]:
        return {name: x for name in names if (x := self._tensors.get(name)) is not None}

    def add(self, name: str, operand: Operand) -> None:
        """The first program decides, unless a later one needs a copy on more devices."""
        known = self.homes.setdefault(name, operand)
        is_wider = set(operand.home.devices) > set(known.home.devices) or operand.is_written
        if known.home.split is None and operand.home.split is None and is_wider:
            self.homes[name] = operand

    def replicate(self, name: str) -> None:
        """Gives a weight that is not split a copy on every device of its mesh."""
        known, width = self.homes.get(name), self._options.tensor_parallel
        if known and known.home.split is None and not known.home.is_offloaded:
            first = known.home.devices[0] // width * width
            entries = [replace(known.entries[0], device=first + rank) for rank in range(width)]
            self.add(name, Operand(known.what, entries, known.layout, self._options))

    def split_of(self, name: str) -> int | None:
        """The dimension along which a weight is cut, if it does rest in parts."""
        operand, weight = self.homes.get(name), self._tensors.get(name)
        if operand and operand.home.split is not None and weight is not None:
            return operand.layout.order[operand.home.split] if operand.is_at_home(weight) else None
        return None

    def held_splits(self) -> dict[str, int]:
        """The dimension of storage along which each weight is cut, or -1."""
        homes = self.homes.items() if self._options.tensor_parallel > 1 else ()
        return {name: -1 if x.home.split is None else x.home.split for name, x in homes}

    def bytes_on(self, device: int) -> int:
        """What the model's weights take on a logical device's GPU now."""
        gpu = self._options.torch_device(device)
        weights = {id(tensor): tensor for tensor in self._tensors.values()}.values()
        parts = (part for weight in weights for part in stored_tensors(weight))
        return sum(part.nbytes for part in parts if part.device == gpu)

    def evict(self, names: Iterable[str]) -> None:
        """Makes room on the GPUs, ahead of a plan that gives these weights other homes."""
        for name in names:
            self.homes.pop(name, None)
            self._moves.pop(name, None)
            if self.moves_weights and (weight := self._tensors.get(name)) is not None:
                with unset_fake_temporarily():  # A later graph may be being compiled.
                    move_weight(weight, torch.device("cpu"))

    def settle_before_guards(self, name: str, weight: Tensor) -> None:
        """Dynamo then guards on the weight as it rests, and the next call compiles nothing.

        Code that replaces a weight again and again needs a graph that takes it as it arrives.
        """
        if self._moves[name] < 2 and self._settle(name, weight):
            self._moves[name] += 1

    def settle_between_calls(self, name: str, weight: Tensor) -> None:
        if weight is self._tensors.get(name) and is_sole_owner(weight):
            self._settle(name, weight)

    def _settle(self, name: str, weight: Tensor) -> bool:
        """Brings a weight home if that is ours to do and safe. Returns whether it has moved."""
        if (operand := self.homes.get(name)) is None or weight.is_meta:
            return False
        if operand.is_at_home(weight):
            # Aligning an offloaded weight would keep it in memory, so each call does that.
            is_resident = not (operand.home.is_offloaded or isinstance(weight, Sharded))
            if is_resident and not operand.is_aligned(weight):
                with torch.inference_mode(False):
                    weight.data = weight.data.clone()
            return False
        if operand.is_whole and not isinstance(weight, Sharded):
            if self.moves_weights:
                move_weight(weight, operand.torch_devices[0])
            return self.moves_weights
        leaves_device = self.moves_weights and weight.device not in operand.torch_devices
        if is_mapped(weight) or (shares_memory(weight) and not leaves_device):
            return False
        return shard_in_place(weight, operand, is_weight=True)


def shard_in_place(tensor: Tensor, operand: Operand, is_weight: bool = False) -> bool:
    """Returns False, and changes nothing, if something else still refers to the whole tensor."""
    if not is_sole_owner(tensor) or not operand.layout.is_dense:
        return False
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        former = tensor.detach()
        replace_contents(tensor, operand.brought_home(former))
    if isinstance(tensor, Sharded):
        tensor._shards.is_weight = is_weight
    if not isinstance(former, Sharded):
        release_file_pages(former)
    return True


def move_weight(weight: Tensor, device: torch.device) -> None:
    """Keeps the Parameter, which an optimiser or another module may refer to."""
    if weight.device != device and not weight.is_meta:
        with torch.inference_mode(False):
            weight.data = weight.data.to(device)
            if weight.is_leaf and weight.grad is not None:
                weight.grad.data = weight.grad.data.to(device)
