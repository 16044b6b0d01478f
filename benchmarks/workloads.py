"""The models that are measured. Weights are random, so that no download is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import torch
import transformers
from torch import nn

PEERS_OF_THE_SUITE = (
    "eager",
    "inductor",
    "onnxruntime",
    "accelerate-split",
    "partita",
    "partita-frozen",
    "partita-split",
)


class Unavailable(Exception):
    """Says why a workload or a peer cannot run here, which is no failure."""


@dataclass
class Workload:
    """A model whose forward takes `inputs` and returns one tensor."""

    model: nn.Module
    inputs: tuple[torch.Tensor, ...]
    # Halves the model over devices 0 and 1; None where there is nothing to split.
    device_map: dict[str, int] | None
    peers: Sequence[str] = PEERS_OF_THE_SUITE
    # Gives PyTorch and each host device one thread, so that two devices are twice one, as GPUs are.
    one_thread: bool = False
    # To train, the result is the loss of a step of AdamW. To generate, `model.generate` is called.
    task: Literal["infer", "train", "generate"] = "infer"
    # For a workload that is defined in one dtype, whatever the target's.
    dtype: torch.dtype | None = None
    # False where data chooses the work, so that shapes do not tell the operations and bytes.
    has_floor: bool = True
    # The inputs that a call updates in place, by position, and their devices under `device_map`.
    state: dict[int, int] = field(default_factory=dict)
    # Takes the inputs after a call, and makes them ready for the same call again.
    rewind: Callable[[Sequence[torch.Tensor]], object] | None = None


# Takes `small`, which shrinks the workload until the simulator runs it in seconds.
Builder = Callable[[bool], Workload]


class _Output(nn.Module):
    """Calls a transformers model, and returns one field of its output."""

    def __init__(self, model: nn.Module, field: str, **keywords: object) -> None:
        super().__init__()
        self.model, self.field, self.keywords = model, field, keywords

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return getattr(self.model(input, **self.keywords), self.field)


class _FilledLayer(transformers.StaticLayer):
    def __init__(self, keys: torch.Tensor, values: torch.Tensor, length: torch.Tensor) -> None:
        self.keys, self.values, self.cumulative_length = keys, values, length
        self.batch_size, self.num_heads, self.max_cache_len, _ = keys.shape
        self.dtype, self.device, self.is_initialized = keys.dtype, keys.device, True


class _DecodeStep(nn.Module):
    """One token. The other inputs are a static cache: each layer's keys, values and length."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: torch.Tensor, *state: torch.Tensor) -> torch.Tensor:
        layers = [_FilledLayer(*state[start : start + 3]) for start in range(0, len(state), 3)]
        return self.model(token, past_key_values=transformers.Cache(layers=layers)).logits


class _MegatronScores(nn.Module):
    """Attention scores of [sequence, batch, head, width] inputs, as Megatron-LM writes them."""

    def forward(self, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
        length, batch, heads, width = query.shape
        unread = query.new_empty(batch * heads, length, length)
        query, key = query.flatten(1, 2).transpose(0, 1), key.flatten(1, 2).permute(1, 2, 0)
        return torch.baddbmm(unread, query, key, beta=0.0, alpha=width**-0.5)


def _halves(first: list[str], layers: str, count: int, last: list[str]) -> dict[str, int]:
    device_map = dict.fromkeys(first, 0)
    device_map |= {f"{layers}.{index}": 2 * index // count for index in range(count)}
    device_map |= dict.fromkeys(last, 1)
    return {f"model.{name}": device for name, device in device_map.items()}


_SMALL_TRANSFORMER = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}
SMALL_LLAMA = _SMALL_TRANSFORMER | {"num_key_value_heads": 2, "vocab_size": 256}


def vit(small: bool, batch: int) -> Workload:
    sizes = _SMALL_TRANSFORMER | {"image_size": 32} if small else {}
    config = transformers.ViTConfig(num_labels=1000, **sizes)
    return Workload(
        _Output(transformers.ViTForImageClassification(config), "logits"),
        (torch.randn(batch, 3, config.image_size, config.image_size),),
        _halves(
            ["vit.embeddings"],
            "vit.layers",
            config.num_hidden_layers,
            ["vit.layernorm", "classifier"],
        ),
    )


def bert(small: bool) -> Workload:
    config = transformers.BertConfig(**(_SMALL_TRANSFORMER if small else {}))
    return Workload(
        _Output(transformers.BertModel(config, add_pooling_layer=False), "last_hidden_state"),
        (torch.randint(config.vocab_size, (1, 16 if small else 128)),),
        _halves(["embeddings"], "encoder.layer", config.num_hidden_layers, []),
    )


def resnet(small: bool) -> Workload:
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]} if small else {}
    config = transformers.ResNetConfig(num_labels=1000, **sizes)
    side = 32 if small else 224
    return Workload(
        _Output(transformers.ResNetForImageClassification(config), "logits"),
        (torch.randn(1, 3, side, side),),
        _halves(
            ["resnet.embedder"],
            "resnet.encoder.stages",
            len(config.depths),
            ["resnet.pooler", "classifier"],
        ),
    )


def _llama(small: bool, **sizes: int) -> tuple[transformers.LlamaForCausalLM, dict[str, int]]:
    config = transformers.LlamaConfig(**(SMALL_LLAMA if small else sizes))
    first, last = ["model.embed_tokens", "model.rotary_emb"], ["model.norm", "lm_head"]
    device_map = _halves(first, "model.layers", config.num_hidden_layers, last)
    return transformers.LlamaForCausalLM(config), device_map


# SmolLM2-135M, though with an untied head.
LLAMA_135M = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_hidden_layers": 30,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
}
# Its heads divide between two devices.
_LLAMA_WIDE = LLAMA_135M | {
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_attention_heads": 16,
    "num_hidden_layers": 8,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
}
# With next to no arithmetic, a token costs what Python, the guards and the launches cost.
LLAMA_NARROW = LLAMA_135M | {"hidden_size": 72, "intermediate_size": 64, "vocab_size": 256}
_LLAMA_7B = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "num_key_value_heads": 32,
    "vocab_size": 32000,
}


def llama_prefill(small: bool, sizes: dict[str, int] = LLAMA_135M) -> Workload:
    model, device_map = _llama(small, **sizes)
    prompt = torch.randint(model.config.vocab_size, (1, 16 if small else 128))
    return Workload(
        _Output(model, "logits", use_cache=False, logits_to_keep=1), (prompt,), device_map
    )


def llama_decode(small: bool, sizes: dict[str, int] = LLAMA_135M) -> Workload:
    model, device_map = _llama(small, **sizes)
    config, (length, capacity) = model.config, (16, 32) if small else (128, 160)
    shape = (1, config.num_key_value_heads, capacity, config.head_dim)
    inputs, state = [torch.randint(config.vocab_size, (1, 1))], {}
    for layer in range(config.num_hidden_layers):
        for tensor in (torch.randn(shape), torch.randn(shape), torch.tensor(length)):
            state[len(inputs)] = device_map[f"model.model.layers.{layer}"]
            inputs.append(tensor)
    return Workload(
        _DecodeStep(model),
        tuple(inputs),
        device_map,
        state=state,
        rewind=lambda inputs: torch._foreach_sub_(list(inputs[3::3]), 1),
    )


def llama_7b_decode(small: bool, peers: Sequence[str]) -> Workload:
    """Each peer holds 13.5 GB of weights, so few fit on a GPU at once."""
    if not small and not torch.cuda.is_available():
        raise Unavailable("it needs a GPU")
    # A CPU would take minutes to draw the weights.
    with torch.device("cpu" if small else "cuda"):
        workload = llama_decode(small, _LLAMA_7B)
    workload.model.to("cpu", torch.bfloat16)
    inputs = tuple(input.cpu() for input in workload.inputs)
    return replace(workload, inputs=inputs, peers=peers, dtype=torch.bfloat16)


def megatron_scores(small: bool) -> Workload:
    shape = (32, 2, 2, 32) if small else (384, 2, 40, 128)
    return Workload(_MegatronScores(), (torch.randn(shape), torch.randn(shape)), None)


def vit_microbatches(small: bool) -> Workload:
    peers = ("eager", "accelerate-split", "partita-split", "partita-8-micro")
    return replace(vit(small, batch=8), peers=peers, one_thread=True)


def llama_tensor_parallel(small: bool) -> Workload:
    peers = ("eager", "partita", "partita-tensor-2")
    return replace(llama_prefill(small, _LLAMA_WIDE), peers=peers, one_thread=True)


WORKLOADS: dict[str, Builder] = {
    "vit-base": partial(vit, batch=1),
    "vit-base-batch-8": partial(vit, batch=8),
    "bert-base": bert,
    "resnet-50": resnet,
    "llama-prefill": llama_prefill,
    "llama-decode": llama_decode,
    "llama-7b-decode": partial(llama_7b_decode, peers=("eager", "inductor", "partita")),
    "llama-7b-split": partial(llama_7b_decode, peers=("accelerate-split", "partita-split")),
    "megatron-scores": megatron_scores,
    "vit-microbatches": vit_microbatches,
    "llama-tensor-parallel": llama_tensor_parallel,
}
