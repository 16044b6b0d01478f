"""llama.cpp as a peer: writes a Llama for it, and reads its speed from its own benchmarks."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import torch

from benchmarks.workloads import Unavailable


def write_gguf(model: Any, path: Path) -> None:
    """Without a tokenizer, which `llama-bench` does not use. Matrices stay in bfloat16."""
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
    for own_name, parameter in model.named_parameters():
        name, weight = names.get_name(own_name, try_suffixes=[".weight"]), parameter.detach()
        if name is None:
            raise Unavailable(f"llama.cpp has no place for {own_name}")
        if weight.dim() == 1:
            writer.add_tensor(name, weight.float().numpy())
        else:
            raw = weight.bfloat16().view(torch.uint8).numpy()
            writer.add_tensor(name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclass(frozen=True)
class LlamaCpp:
    """Its rates are tokens a second, warm and without sampling."""

    programs: Path
    model: Path
    threads: int

    def _command(self, program: str, *settings: object) -> list[str]:
        words = self.programs / program, "-m", self.model, "-t", self.threads, *settings
        return list(map(str, words))

    def _output(self, program: str, *settings: object) -> str:
        try:
            command = self._command(program, *settings)
            return subprocess.run(command, capture_output=True, check=True, text=True).stdout
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"{error} {getattr(error, 'stderr', '')}") from None

    def _rate(self, *settings: object) -> float:
        output = self._output("llama-bench", *settings, "-r", 1, "-o", "json")
        return float(json.loads(output)[0]["avg_ts"])

    def generate(self, tokens: int, depth: int = 0) -> float:
        return self._rate("-p", 0, "-n", tokens, "-d", depth)

    def read_prompt(self, tokens: int) -> float:
        return self._rate("-p", tokens, "-n", 0)

    def generate_at_once(self, requests: int, prompt: int, tokens: int) -> float:
        sizes = "-npl", requests, "-npp", prompt, "-ntg", tokens, "-c", requests * (prompt + tokens)
        output = self._output("llama-batched-bench", *sizes, "--output-format", "jsonl")
        return float(json.loads(output.strip().splitlines()[-1])["speed_tg"])

    def fresh_command(self, tokens: int) -> list[str]:
        """Loads the model, and generates without warming up."""
        return self._command("llama-bench", "-p", 0, "-n", tokens, "-r", 1, "--no-warmup")
