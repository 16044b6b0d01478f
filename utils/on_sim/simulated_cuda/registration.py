"""Chooses, for each of ATen's CUDA kernels, what runs in its place."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload

from simulated_cuda import attention, layers
from simulated_cuda.distributed import replace_nccl
from simulated_cuda.launch import Launch
from simulated_cuda.memory import runs

# These launch nothing: they allocate, make views, choose, or copy through the CUDA runtime.
_NATIVE = re.compile(
    r"aten::(empty|empty_strided|resize_|set_|is_set_to|as_strided|view|view_as_complex|view_as_real"
    r"|_reshape_alias|unfold|record_stream|_local_scalar_dense|_efficientzerotensor"
    r"|_fused_sdp_choice|_nested_view_from_buffer)(\..*)?"
)
# These have a portable kernel made of other operators, and their tensors may be on several GPUs.
_PORTABLE = re.compile(r"aten::(_foreach_.*|_chunk_cat.*|split_with_sizes_copy\.out)")
# These have no CUDA kernel of their own, but call cuDNN without asking the dispatcher.
_CONVOLUTIONS = ["aten::convolution", "aten::_convolution"]
_RECURRENT = [
    f"aten::{name}.{form}"
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    for form in ("input", "data")
]
_OWN = {f"aten::{name}": kernel for name, kernel in (attention.KERNELS | layers.KERNELS).items()}
_CPU_KEYS = DispatchKeySet(DispatchKey.CPU)


@functools.cache
def _find(name: str) -> OpOverload:
    namespace, packet, overload, *_ = *re.split(r"::|\.", name), "default"
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload)


def _on_cpu(name: str, /, *args: Any, **kwargs: Any) -> Any:
    if not (name in _OWN or torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CPU")):
        raise NotImplementedError(f"the simulator has no stand-in for the CUDA kernel of {name}")
    op = _find(name)
    return Launch(op, _OWN.get(name, op), args, kwargs).run()


def _portably(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return _find(name).redispatch(_CPU_KEYS, *args, **kwargs)


def _without_cudnn(name: str, /, *args: Any, **kwargs: Any) -> Any:
    was_enabled = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)
    try:
        return _find(name)._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    finally:
        torch._C._set_cudnn_enabled(was_enabled)


def _is_memcpy(to: Tensor, source: Tensor) -> bool:
    def layout(tensor: Tensor) -> tuple:
        return tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()

    return layout(to) == layout(source) and runs(to) == (to.numel(), [])


def _copy(name: str, to: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """Between devices it is PyTorch's own code that copies, with its events and its waits."""
    if to.device == source.device:
        return Launch(_find(name), _find(name), (to, source), {}).run()
    if not (to.is_cuda and source.is_cuda) or not to.numel() or _is_memcpy(to, source):
        return _portably(name, to, source, non_blocking)
    sent = torch.empty_like(to, device=source.device).copy_(source)
    received = _portably(name, torch.empty_like(sent, device=to.device), sent, non_blocking)
    return to.copy_(received)


def _hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Or it would compile the kernels that run between a model's graphs."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "IMPL")


def _register(name: str, kernel: Callable[..., Any], key: str = "CUDA") -> None:
    library = _library(name.partition("::")[0])
    library.impl(name, functools.partial(kernel, name), key, allow_override=True)


def _replace_kernels(namespace: str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
            if name.startswith(f"{namespace}::") and not _NATIVE.fullmatch(name):
                _register(name, _portably if _PORTABLE.fullmatch(name) else _on_cpu)


def adapt_torch() -> None:
    if not (torch.version.cuda or "").startswith("13."):
        raise ImportError(f"./dev on-sim needs PyTorch for CUDA 13, not {torch.__version__}")
    for kernel in (_on_cpu, _portably, _without_cudnn, _copy):
        _hide_from_dynamo(kernel)
    _replace_kernels("aten")
    _register("aten::copy_", _copy)
    for name in _CONVOLUTIONS:
        _register(name, _on_cpu)
    for name in _RECURRENT:
        _register(name, _without_cudnn)
        _register(name, _without_cudnn, "AutogradCUDA")
    replace_nccl()
    # NVML would count the machine's real GPUs.
    torch.cuda._device_count_nvml = lambda: -1


def adapt_bitsandbytes() -> None:
    _replace_kernels("bitsandbytes")
