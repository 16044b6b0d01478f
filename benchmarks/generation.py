"""Whole calls of `generate`, Python included."""

from functools import partial

import torch
import transformers
from torch import Tensor, nn

from benchmarks.workloads import LLAMA_135M, SMALL_LLAMA, Builder, Workload


class _Generation(nn.Module):
    def __init__(self, model: transformers.LlamaForCausalLM, cache: str) -> None:
        super().__init__()
        self.model, self.cache = model, cache

    def generate(self, prompt: Tensor) -> Tensor:
        """Doubles the prompt's length."""
        settings = {"cache_implementation": self.cache, "disable_compile": True}
        return self.model.generate(prompt, max_new_tokens=prompt.shape[1], **settings)


def generation(small: bool, cache: str, sizes: dict[str, int] = LLAMA_135M) -> Workload:
    sizes = SMALL_LLAMA if small else sizes
    config = transformers.LlamaConfig(**sizes, eos_token_id=None, pad_token_id=0)
    return Workload(
        _Generation(transformers.LlamaForCausalLM(config), cache),
        (torch.randint(1, config.vocab_size, (1, 4 if small else 32)),),
        None,
        ("eager", "partita", "partita-frozen"),
        task="generate",
        dtype=torch.float32,  # In 16 bits, rounding would choose other tokens.
        has_floor=False,
    )


WORKLOADS: dict[str, Builder] = {
    f"generate-{cache}": partial(generation, cache=cache) for cache in ("dynamic", "static")
}

if __name__ == "__main__":
    from benchmarks.resized import generation_command

    raise SystemExit(generation_command())
