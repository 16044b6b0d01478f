"""The config of transformers that a GGUF file's metadata stands for.

What a file does not state is as llama.cpp assumes it.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import transformers

from partita.errors import Error, warn
from partita.formats.gguf.header import Header
from partita.formats.tensors import Source, one_of

_Fields = dict[str, Any]
_REQUIRED: Any = object()
# The shapes of the tensors say these again, or they have no effect on text.
_IMPLIED = {
    *("vocab_size", "pooling_type", "rope.dimension_count", "rope.dimension_count_swa"),
    *("attention.value_length", "attention.value_length_swa", "rope.scaling.finetuned"),
    *("expert_count", "expert_used_count", "expert_group_count", "expert_group_used_count"),
    *("feed_forward_length", "expert_feed_forward_length", "expert_shared_feed_forward_length"),
    *("rope.scaling.original_context_length", "full_attention_interval"),
}
# Memory is allocated by these before any shape can be compared.
_SIZES = re.compile(r"embedding_length|attention\.(head_count|key_length)|rope\.dimension|ssm\.")
_YARN_KEYS = {
    "yarn_beta_fast": "beta_fast",
    "yarn_beta_slow": "beta_slow",
    "yarn_attn_factor": "attention_factor",
    "yarn_truncate": "truncate",
}


class _Keys:
    """The architecture's own keys. It notes which have been read."""

    def __init__(self, header: Header, sources: Mapping[str, Source]) -> None:
        self.header, self.sources, self.settings = header, sources, header.settings
        self.unread = self.settings.keys() - _IMPLIED
        self.layers = self("block_count") - self("nextn_predict_layers", 0)
        if not 0 < self.layers <= len(sources):
            raise Error(f"it claims {self.layers} layers, but has {len(sources)} tensors")
        largest = max(size for source in sources.values() for size in source.shape)
        for key, value in self.settings.items():
            if _SIZES.match(key) and isinstance(value, int) and value > largest:
                raise Error(f"{header.architecture}.{key} is {value}, but no tensor is that wide")
        self.width, self.heads = self("embedding_length"), self("attention.head_count")
        self.head_width = self("attention.key_length", self.width // self.heads)

    def __call__(self, key: str, default: Any = _REQUIRED) -> Any:
        self.unread.discard(key)
        if key not in self.settings and default is _REQUIRED:
            raise Error(f"it lacks the key {self.header.architecture}.{key}")
        return self.settings.get(key, default)

    def has(self, tensor: str) -> bool:
        return f"blk.0.{tensor}" in self.sources

    def floats(self, tensor: str) -> list[float]:
        if not isinstance(values := self.sources.get(tensor), np.ndarray) or values.ndim != 1:
            raise Error(f"{tensor} is missing")
        return list(map(float, values))


def _rope(keys: _Keys, **usual: Any) -> _Fields:
    rope = {"rope_type": "default", "rope_theta": keys("rope.freq_base", 10000.0)}
    factor = keys("rope.scaling.factor", 0) or keys("rope.scale_linear", 0) or 1.0
    kind = one_of("RoPE scaling", keys("rope.scaling.type", "linear"), ("none", "linear", "yarn"))
    if kind != "none" and factor != 1:
        rope |= {"rope_type": kind, "factor": factor}
    if kind == "yarn" and factor != 1:
        trained = keys("rope.scaling.original_context_length", keys("context_length"))
        stated = {ours: keys(f"rope.scaling.{key}", None) for key, ours in _YARN_KEYS.items()}
        rope |= usual | {key: value for key, value in stated.items() if value is not None}
        rope["original_max_position_embeddings"] = trained
    return rope


def _common(keys: _Keys) -> _Fields:
    if "token_embd.weight" not in keys.sources:
        raise Error("token_embd.weight is missing")
    one_of("attention.causal", keys("attention.causal", True), [True])
    return {
        "vocab_size": keys.sources["token_embd.weight"].shape[0],
        "hidden_size": keys.width,
        "intermediate_size": keys("feed_forward_length", 0),
        "num_hidden_layers": keys.layers,
        "num_attention_heads": keys.heads,
        "num_key_value_heads": keys("attention.head_count_kv", keys.heads),
        "head_dim": keys.head_width,
        "max_position_embeddings": keys("context_length"),
        "rms_norm_eps": keys("attention.layer_norm_rms_epsilon"),
        "tie_word_embeddings": "output.weight" not in keys.sources,
        "attention_bias": keys.has("attn_q.bias"),
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
    }


def _dense(keys: _Keys) -> _Fields:
    rotated = keys("rope.dimension_count", keys.head_width)
    one_of("number of dimensions that RoPE turns", rotated, [keys.head_width])
    return {"rope_parameters": _rope(keys), "mlp_bias": keys.has("ffn_down.bias")}


def _experts(keys: _Keys) -> _Fields:
    used = keys("expert_used_count")
    sizes = {"num_experts": keys("expert_count"), "num_experts_per_tok": used}
    own = keys("expert_feed_forward_length", 0) or keys("feed_forward_length") // used
    shared = keys("expert_shared_feed_forward_length", 0) or keys("feed_forward_length", 0)
    return sizes | {"moe_intermediate_size": own, "shared_expert_intermediate_size": shared}


def _windows(keys: _Keys, period: int) -> _Fields:
    window = keys("attention.sliding_window", 0)
    pattern = keys("attention.sliding_window_pattern", period) if window else 1
    if not isinstance(pattern, list):
        pattern = [(layer + 1) % pattern for layer in range(keys.layers)]
    kinds = ["sliding_attention" if slides else "full_attention" for slides in pattern]
    return {"sliding_window": window or keys("context_length"), "layer_types": kinds}


def _llama(keys: _Keys) -> _Fields:
    if not keys("expert_count", 0):
        return _dense(keys)
    experts = {"num_local_experts": keys("expert_count"), "sliding_window": None}
    experts["num_experts_per_tok"] = keys("expert_used_count")
    return _dense(keys) | experts | {"model_type": "mixtral"}


def _granite(keys: _Keys) -> _Fields:
    if not keys("rope.scaling.finetuned", True):
        raise Error("granite.rope.scaling.finetuned turns RoPE off, which is not supported")
    return _dense(keys) | {
        "attention_multiplier": keys("attention.scale", keys.head_width**-0.5),
        "embedding_multiplier": keys("embedding_scale", 1.0),
        "residual_multiplier": keys("residual_scale", 1.0),
        "logits_scaling": keys("logit_scale", 1.0),
    }


def _smollm3(keys: _Keys) -> _Fields:
    turns = keys("attention.rope_pattern", [(layer + 1) % 4 > 0 for layer in range(keys.layers)])
    return _dense(keys) | {"no_rope_layers": list(map(int, turns))}


def _olmo2(keys: _Keys) -> _Fields:
    one_of("sliding window of olmo2", keys("attention.sliding_window", 0), [0])
    return _dense(keys)


def _phi3(keys: _Keys) -> _Fields:
    trained = keys("rope.scaling.original_context_length", keys("context_length"))
    rope = _rope(keys) | {"partial_rotary_factor": keys("rope.dimension_count") / keys.head_width}
    if "rope_factors_long.weight" in keys.sources:
        rope |= {f"{x}_factor": keys.floats(f"rope_factors_{x}.weight") for x in ("long", "short")}
        rope |= {"rope_type": "longrope", "attention_factor": keys("rope.scaling.attn_factor", 1.0)}
    return {
        "rope_parameters": rope,
        "original_max_position_embeddings": trained,
        "sliding_window": keys("attention.sliding_window", 0) or None,
    }


def _query_scalar(keys: _Keys, layers_of_27b: int) -> _Fields:
    is_largest = keys.layers == layers_of_27b
    return {"query_pre_attn_scalar": keys.width // keys.heads if is_largest else keys.head_width}


def _gemma2(keys: _Keys) -> _Fields:
    caps = {
        f"{name}_logit_softcapping": keys(f"{name}_logit_softcapping", usual)
        for name, usual in (("attn", 50.0), ("final", 30.0))
    }
    return _dense(keys) | _windows(keys, 2) | _query_scalar(keys, 46) | caps


def _later_gemma(keys: _Keys, full: _Fields) -> _Fields:
    sliding = {"rope_type": "default", "rope_theta": keys("rope.freq_base_swa", 10000.0)}
    return _windows(keys, 6) | {
        "rope_parameters": {"full_attention": full, "sliding_attention": sliding},
        "final_logit_softcapping": keys("final_logit_softcapping", 0) or None,
    }


def _gemma4(keys: _Keys) -> _Fields:
    factors = keys.floats("rope_freqs.weight")  # Those that are not 1 stop a pair from turning.
    turned = {"rope_type": "proportional", "partial_rotary_factor": factors.count(1) / len(factors)}
    fields = _later_gemma(keys, _rope(keys) | turned)
    full, sliding = (fields["layer_types"].index(f"{x}_attention") for x in ("full", "sliding"))
    heads, widths = (
        value if isinstance(value, list) else [value] * keys.layers
        for value in (keys("attention.head_count_kv"), keys("feed_forward_length"))
    )
    per_layer = keys.sources.get("per_layer_token_embd.weight", keys.sources["token_embd.weight"])
    return fields | {
        "head_dim": keys("attention.key_length_swa"),
        "global_head_dim": keys.head_width,
        "num_key_value_heads": heads[sliding],
        "num_global_key_value_heads": heads[full],
        "attention_k_eq_v": f"blk.{full}.attn_v.weight" not in keys.sources,
        "num_kv_shared_layers": keys("attention.shared_kv_layers", 0),
        "intermediate_size": widths[0],
        "use_double_wide_mlp": widths[-1] != widths[0],
        "hidden_size_per_layer_input": keys("embedding_length_per_layer_input"),
        "vocab_size_per_layer_input": per_layer.shape[0],
        "enable_moe_block": bool(keys("expert_count", 0)),
        "num_experts": keys("expert_count", None),
        "top_k_experts": keys("expert_used_count", None),
        "moe_intermediate_size": keys("expert_feed_forward_length", None),
    }


def _gpt_oss(keys: _Keys) -> _Fields:
    return _windows(keys, 2) | {
        "rope_parameters": _rope(keys, truncate=False),
        "intermediate_size": keys("expert_feed_forward_length"),
        "num_local_experts": keys("expert_count"),
        "num_experts_per_tok": keys("expert_used_count"),
    }


def _qwen35(keys: _Keys) -> _Fields:
    period, heads = keys("full_attention_interval", 4), keys("ssm.time_step_rank")
    recurs = keys("attention.recurrent_layers", [(at + 1) % period for at in range(keys.layers)])
    sections = {"mrope_section": keys("rope.dimension_sections")[:3], "mrope_interleaved": True}
    turned = {"partial_rotary_factor": keys("rope.dimension_count") / keys.head_width}
    return {
        "rope_parameters": _rope(keys) | sections | turned,
        "layer_types": [f"{'linear' if x else 'full'}_attention" for x in recurs[: keys.layers]],
        "linear_conv_kernel_dim": keys("ssm.conv_kernel"),
        "linear_key_head_dim": keys("ssm.state_size"),
        "linear_num_key_heads": keys("ssm.group_count"),
        "linear_num_value_heads": heads,
        "linear_value_head_dim": keys("ssm.inner_size") // heads,
    }


_ARCHITECTURES: dict[str, tuple[str, Callable[[_Keys], _Fields]]] = {
    "gemma": ("gemma", _dense),
    "gemma2": ("gemma2", _gemma2),
    "gemma3": ("gemma3_text", lambda x: _later_gemma(x, _rope(x)) | _query_scalar(x, 62)),
    "gemma4": ("gemma4_text", _gemma4),
    "gpt-oss": ("gpt_oss", _gpt_oss),
    "granite": ("granite", _granite),
    "llama": ("llama", _llama),
    "olmo2": ("olmo2", _olmo2),
    "phi3": ("phi3", _phi3),
    "qwen2": ("qwen2", _dense),
    "qwen2moe": ("qwen2_moe", lambda x: _dense(x) | _experts(x)),
    "qwen3": ("qwen3", _dense),
    "qwen3moe": ("qwen3_moe", lambda x: _dense(x) | _experts(x) | {"norm_topk_prob": True}),
    "qwen35": ("qwen3_5_text", _qwen35),
    "qwen35moe": ("qwen3_5_moe_text", lambda x: _qwen35(x) | _experts(x)),
    "smollm3": ("smollm3", _smollm3),
}


def _own_dtype(header: Header) -> torch.dtype:
    types = {entry.type for entry in header.tensors.values()} - {"F32"}
    return torch.float32 if not types else torch.float16 if types == {"F16"} else torch.bfloat16


def config_of(header: Header, sources: Mapping[str, Source]) -> Any:
    kind, describe = _ARCHITECTURES[one_of("architecture", header.architecture, _ARCHITECTURES)]
    if rotated := [key for key in header.metadata if "hadamard" in key]:
        raise Error(f"its weights are rotated, as {rotated[0]} says, which is not supported")
    keys = _Keys(header, sources)
    fields = {"model_type": kind, "dtype": _own_dtype(header)} | _common(keys) | describe(keys)
    if keys.unread:
        warn(f"ignoring these unknown keys of {header.path}: {', '.join(sorted(keys.unread))}")
    return transformers.AutoConfig.for_model(**fields)
