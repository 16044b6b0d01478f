"""Does the work of DistributedDataParallel's reducer, for a model that is compiled whole."""

import functools
import weakref
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.nn.parallel import DistributedDataParallel

from partita.device_map import DeviceMap
from partita.forking import new_lock
from partita.native.process_group import ProcessGroup


def unwrapped(model: Callable[..., Any]) -> Callable[..., Any]:
    return model.module if isinstance(model, DistributedDataParallel) else model


def qualified(device_map: DeviceMap, model: nn.Module) -> DeviceMap:
    """Lets a map for a wrapped model leave out the "module." that DDP puts before each name."""
    if not isinstance(model, DistributedDataParallel):
        return device_map

    def qualify(key: str) -> str:
        return key if key.partition(".")[0] in ("", "module") else f"module.{key}"

    return {qualify(key): device for key, device in device_map.items()}


def needs_reducer(ddp: DistributedDataParallel) -> str | None:
    """The setting, if any, under which only DDP's own reducer averages gradients rightly."""
    settings = {
        "find_unused_parameters": ddp.find_unused_parameters,
        "delay_all_reduce_named_params": ddp._delay_all_reduce_params,
        "mixed_precision": ddp.mixed_precision,
        "join": ddp._join_config.enable,
    }
    reason = next((name for name, is_set in settings.items() if is_set), None)
    return reason or ("a communication hook" if _has_hook(ddp) else None)


def _has_hook(ddp: DistributedDataParallel) -> bool:
    """A built-in hook leaves its only trace in the log."""
    return bool(ddp._comm_hooks) or "comm_hook" in ddp._get_ddp_logging_data()


class Replica:
    """One process's copy of a model, whose backward programs average their own gradients.

    A gradient that anything else adds to, such as Python between two graphs, is averaged when
    the backward pass ends.
    """

    def __init__(self, ddp: DistributedDataParallel) -> None:
        self._ddp = weakref.ref(ddp)
        self.group = ProcessGroup(ddp.process_group)
        self.size: int = ddp.process_group.size()
        self.bucket_bytes: int = ddp.bucket_bytes_cap
        # In one order for every process, and roughly the one in which gradients are ready.
        self.parameters = {
            f"module.{name}": parameter
            for name, parameter in reversed(list(ddp.module.named_parameters()))
            if parameter.requires_grad and name not in ddp.parameters_to_ignore
        }
        self._averages = self._is_armed = self._is_finishing = False
        # The address and the version of each gradient as a program returned it.
        self._returned: dict[str, tuple[int, int]] = {}
        self._settled: set[str] = set()
        # Autograd has a thread for each GPU, and a second `_finish` would average twice.
        self._lock = new_lock()
        for name, parameter in self.parameters.items():
            hook = functools.partial(_on_gradient, weakref.ref(self), name)
            weakref.finalize(self, parameter.register_hook(hook).remove).atexit = False

    def forward(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs `call`, which stands for the wrapped module, as DDP's `forward` would."""
        ddp = self._ddp()
        assert ddp is not None
        if needs_reducer(ddp):
            self.stand_down()
            args, kwargs = ddp._pre_forward(*args, **kwargs)
            return ddp._post_forward(call(*args, **kwargs))

        if torch.is_grad_enabled():
            self._averages = self._is_armed = ddp.require_backward_grad_sync
            self._is_finishing = False
        if ddp._check_sync_bufs_pre_fwd():
            ddp._sync_buffers()
        if ddp.device_ids:
            (args,), (kwargs,) = ddp.to_kwargs(args, kwargs, ddp.device_ids[0])
        result = call(*args, **kwargs)
        if ddp._check_sync_bufs_post_fwd():
            ddp._sync_buffers()
        ddp.require_forward_param_sync = torch.is_grad_enabled() and self._averages
        return result

    def stand_down(self) -> None:
        """Leaves the next backward pass alone."""
        self._averages = self._is_armed = False

    def begin_backward(self, names: Container[str | None]) -> dict[str, Tensor | None]:
        """Those of `names` whose gradients a program should average, with what has accumulated."""
        if not self._averages:
            return {}
        return {
            name: parameter.grad
            for name, parameter in self.parameters.items()
            if name in names and _will_accumulate(parameter)
        }

    def end_backward(self, gradients: Mapping[str, Tensor | None]) -> None:
        """An average includes what had accumulated, so autograd must not add that again."""
        for name, gradient in gradients.items():
            if gradient is not None:
                self.parameters[name].grad = None
                self._returned[name] = (gradient.data_ptr(), gradient._version)

    def note_gradient(self, name: str, gradient: Tensor | None) -> None:
        returned = self._returned.pop(name, None)
        if not self._is_armed or gradient is None or not _will_accumulate(self.parameters[name]):
            return
        with self._lock:
            if not self._is_finishing:
                self._is_finishing, self._settled = True, set()
                torch.autograd.Variable._execution_engine.queue_callback(self._finish)
            if returned and returned == (gradient.data_ptr(), gradient._version):
                self._settled.add(name)

    def _finish(self) -> None:
        self._is_armed = self._is_finishing = False
        with torch.no_grad():
            for name, parameter in self.parameters.items():
                if name not in self._settled and parameter.grad is not None:
                    self.group.sum([parameter.grad.div_(self.size)])


def _on_gradient(replica: Callable[[], Replica | None], name: str, gradient: Tensor | None) -> None:
    if (alive := replica()) is not None:
        alive.note_gradient(name, gradient)


def is_replicas_hook(hook: Callable[..., Any]) -> bool:
    return getattr(hook, "func", None) is _on_gradient


def _will_accumulate(parameter: Tensor) -> bool:
    """False within `torch.autograd.grad`, which must leave `.grad` alone."""
    if not parameter.requires_grad:
        return False
    try:
        return torch._C._will_engine_execute_node(get_gradient_edge(parameter).node)
    except RuntimeError:
        return False
