"""llama.cpp as a peer: writes a Llama for it, and reads its speed from `llama-bench`."""

import json
import subprocess
from pathlib import Path
from typing import Any

import torch

from benchmarks.workloads import Unavailable


def write_gguf(model: Any, path: Path) -> None:
    """Without a tokenizer, which `llama-bench` does not use. Matrices stay in bfloat16."""
    try:
        import gguf
    except ImportError:
        raise Unavailable("llama.cpp's file needs the package gguf") from None
    config = model.config
    if config.model_type != "llama":
        raise Unavailable(f"only a Llama can be written for llama.cpp, not {config.model_type}")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        name, weight = names.get_name(name, try_suffixes=[".weight"]), weight.detach()
        if weight.dim() == 1:
            writer.add_tensor(name, weight.float().numpy())
        else:
            raw = weight.bfloat16().view(torch.uint8).numpy()
            writer.add_tensor(name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def seconds_to_generate(programs: Path, path: Path, tokens: int, threads: int) -> float:
    """Warm, with no prompt and no sampling."""
    settings = ["-p", 0, "-n", tokens, "-t", threads, "-r", 1, "-o", "json"]
    command = [programs / "llama-bench", "-m", path, *settings]
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unavailable(f"{error} {getattr(error, 'stderr', '')}") from None
    return float(json.loads(done.stdout)[0]["avg_ns"]) / 1e9
