"""The ways of running a workload, each at its best settings."""

import copy
import types
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import accelerate
import torch
from torch import Tensor, nn

import partita
from benchmarks import four_bit, onnx_runtime
from benchmarks.workloads import Workload

_LEARNING_RATE = 1e-4


@dataclass(frozen=True)
class Setting:
    target: str
    dtype: torch.dtype

    @property
    def device(self) -> str:
        """Where PyTorch keeps the inputs."""
        return "cuda" if self.target == "cuda" else "cpu"

    @property
    def has_two_gpus(self) -> bool:
        return self.target == "cuda" and torch.cuda.device_count() > 1


@dataclass
class Runner:
    call: Callable[[], Tensor]
    # What the last call needed beyond its weights, where the peer can tell.
    activation_bytes: Callable[[], int | None] = lambda: None
    # Set by a peer that computes in another dtype than the setting's.
    dtype: torch.dtype | None = None


def _own_model(workload: Workload, setting: Setting, dense: bool = False) -> nn.Module:
    """Peers move, freeze and train weights, so each has a copy."""
    model = copy.deepcopy(workload.model).train(workload.task == "train")
    if dense:
        four_bit.dequantize(model)
    four_bit.compute_in(model, setting.dtype)
    return model.to(dtype=setting.dtype).to(setting.device)


def _own_inputs(workload: Workload, setting: Setting, split: bool = False) -> list[Tensor]:
    inputs = []
    for position, input in enumerate(workload.inputs):
        is_spread = split and setting.has_two_gpus
        device = f"cuda:{workload.state.get(position, 0)}" if is_spread else setting.device
        dtype = setting.dtype if input.is_floating_point() else None
        inputs.append(input.to(device, dtype, copy=True))
        if position in workload.state:
            # As a static cache does. Inductor's CUDA graphs update no other input.
            torch._dynamo.mark_static_address(inputs[-1])
    return inputs


def _bind(
    workload: Workload, setting: Setting, module: Any, split: bool = False
) -> Callable[[], Tensor]:
    """One call of the workload, through a model or a compiled one."""
    inputs, rewind = _own_inputs(workload, setting, split), workload.rewind
    if workload.task == "train":
        return _training_loop(module, inputs)
    call = partial(module.generate if workload.task == "generate" else module, *inputs)
    if rewind is None:
        return call

    def call_and_rewind() -> Tensor:
        result = call()
        rewind(inputs)
        return result

    return call_and_rewind


def _training_loop(module: nn.Module, inputs: list[Tensor]) -> Callable[[], Tensor]:
    """The usual loop, with the fastest of PyTorch's implementations of AdamW."""
    optimizer = torch.optim.AdamW(module.parameters(), _LEARNING_RATE, fused=True)

    def step() -> Tensor:
        loss = module(*inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def eager(workload: Workload, setting: Setting, dense: bool = False) -> Runner:
    return Runner(_bind(workload, setting, _own_model(workload, setting, dense)))


def inductor(
    workload: Workload, setting: Setting, freeze: bool = True, mode: str | None = None
) -> Runner | None:
    if setting.target == "sim":
        return None
    # Dynamo reads this while it captures, before the options of `torch.compile` apply.
    torch._inductor.config.freezing = freeze and workload.task != "train"
    mode = mode or ("reduce-overhead" if setting.target == "cuda" else None)
    compiled = torch.compile(
        _with_own_code(_own_model(workload, setting)), fullgraph=True, mode=mode
    )
    return Runner(_bind(workload, setting, compiled))


def _with_own_code(model: nn.Module) -> nn.Module:
    """Dynamo files graphs under the code of `forward`, where peers would share or search them."""
    forward: Any = type(model).forward
    own = types.FunctionType(forward.__code__.replace(), forward.__globals__)
    model.__class__ = type(type(model).__name__, (type(model),), {"forward": own})
    return model


def onnxruntime(workload: Workload, setting: Setting) -> Runner | None:
    return (
        Runner(onnx_runtime.prepare(workload, setting.dtype)) if setting.target == "host" else None
    )


def accelerate_split(workload: Workload, setting: Setting) -> Runner | None:
    """With one GPU both halves lie on it, as Partita's do, and the hooks have nothing to copy."""
    if workload.device_map is None or setting.target != "cuda":
        return None
    # As `from_pretrained` does: the hooks are on transformers' model, and leave its cache alone.
    model = _own_model(workload, setting)
    device_map = {
        name.removeprefix("model."): gpu if setting.has_two_gpus else 0
        for name, gpu in workload.device_map.items()
    }
    skipped = "past_key_values"
    accelerate.dispatch_model(model.model, device_map, skip_keys=skipped, force_hooks=True)
    return Runner(_bind(workload, setting, model, split=True))


def _activation_bytes(compiled: Any) -> int:
    return sum(device.peak_bytes - device.weight_bytes for device in compiled.report().devices)


def _compiled(
    model: nn.Module, workload: Workload, setting: Setting, split: bool = False, **options: Any
) -> Runner:
    shares_a_gpu = setting.target == "cuda" and not setting.has_two_gpus
    compiled = partita.compile(
        model,
        device_map=workload.device_map if split else {"": 0},
        target=setting.target,
        devices=[0, 0] if shares_a_gpu else None,
        strict=True,
        **options,
    )
    return Runner(_bind(workload, setting, compiled, split), partial(_activation_bytes, compiled))


def ours(workload: Workload, setting: Setting, dense: bool = False, **options: Any) -> Runner:
    return _compiled(_own_model(workload, setting, dense), workload, setting, **options)


def ours_by_default(workload: Workload, setting: Setting) -> Runner:
    """With default options. To train, as one program with the optimiser."""
    if workload.task != "train":
        return ours(workload, setting)
    model = _own_model(workload, setting)
    optimizer = torch.optim.AdamW(model.parameters(), _LEARNING_RATE)
    step = partita.compile_step(model, optimizer, target=setting.target)
    return Runner(partial(step, *_own_inputs(workload, setting)), partial(_activation_bytes, step))


def ours_split(workload: Workload, setting: Setting, **options: Any) -> Runner | None:
    return ours(workload, setting, split=True, **options) if workload.device_map else None


def ours_in_16_bits(workload: Workload, setting: Setting) -> Runner | None:
    """The 4-bit layers compute in bfloat16, beside peers that compute in float32."""
    if setting.dtype != torch.float32:
        return None
    model = _own_model(workload, setting)
    four_bit.compute_in(model, torch.bfloat16)
    runner = _compiled(model, workload, setting)
    runner.dtype = torch.bfloat16
    return runner


def ours_as_backend(workload: Workload, setting: Setting) -> Runner:
    options: dict[str, Any] = {"target": setting.target, "strict": True}
    model = _with_own_code(_own_model(workload, setting))
    compiled = torch.compile(model, backend="partita", fullgraph=True, options=options)
    return Runner(_bind(workload, setting, compiled))


# A peer returns None for a workload or a target that it does not apply to.
PEERS: dict[str, Callable[[Workload, Setting], Runner | None]] = {
    "eager": eager,
    "eager-dense": partial(eager, dense=True),
    "inductor": inductor,
    "inductor-unfrozen": partial(inductor, freeze=False),
    "inductor-autotuned": partial(inductor, mode="max-autotune"),
    "onnxruntime": onnxruntime,
    "accelerate-split": accelerate_split,
    "partita": ours_by_default,
    "partita-frozen": partial(ours, freeze=True),
    "partita-loop": ours,
    "partita-backend": ours_as_backend,
    "partita-dense": partial(ours, dense=True),
    "partita-bf16": ours_in_16_bits,
    "partita-split": ours_split,
    "partita-8-micro": partial(ours_split, microbatches=8),
    "partita-tensor-2": partial(ours, tensor_parallel=2),
}
