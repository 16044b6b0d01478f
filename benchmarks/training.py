"""A training step of a Llama."""

import torch
import transformers
from torch import Tensor, nn

from benchmarks.workloads import LLAMA_135M, SMALL_LLAMA, Builder, Workload


class _Loss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(input_ids=tokens, labels=tokens).loss


def llama(layers: int, small: bool = False) -> transformers.LlamaForCausalLM:
    """The layers of SmolLM2-135M, under a third of its vocabulary."""
    sizes = SMALL_LLAMA if small else LLAMA_135M | {"vocab_size": 16384}
    config = transformers.LlamaConfig(
        **sizes | {"num_hidden_layers": layers}, tie_word_embeddings=True, use_cache=False
    )
    return transformers.LlamaForCausalLM(config).train()


def training_step(small: bool, layers: int = 8, batch: int = 4, length: int = 256) -> Workload:
    model = llama(2 if small else layers, small)
    tokens = torch.randint(model.config.vocab_size, (2, 16) if small else (batch, length))
    peers = ("eager", "inductor", "partita", "partita-loop")
    # In 16 bits, the check could not tell a loss after an update from one without.
    return Workload(_Loss(model), (tokens,), None, peers, task="train", dtype=torch.float32)


WORKLOADS: dict[str, Builder] = {"training-step": training_step}

if __name__ == "__main__":
    from benchmarks.resized import training_command

    raise SystemExit(training_command())
