"""The engine's 8-bit cache."""

import pytest
import torch
from decoders import decoder, prompts_of

import partita


def find_errors(model, **options):
    """How far the log-probabilities of the engine's tokens are from the model's own."""
    prompts, errors = prompts_of(2, 70), []
    with partita.Engine(model, cache_dtype="int8", **options) as engine:
        requests = [engine.submit(prompt, 12, logprobs=0) for prompt in prompts]
        for prompt, request in zip(prompts, requests, strict=True):
            tokens = [token for some in iter(request.read, []) for token in some]
            ids = torch.tensor([prompt + [token.id for token in tokens]])
            with torch.no_grad():
                exact = model(ids).logits[0].log_softmax(-1)
            for place, token in enumerate(tokens, len(prompt) - 1):
                errors.append(abs(token.logprob - exact[place, token.id].item()))
    return errors


@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [
        ("llama", {"head_dim": 64, "num_hidden_layers": 1}, {"tensor_parallel": 2}),
        pytest.param("deepseek_v2", {}, {}, marks=pytest.mark.exhaustive),
        pytest.param("gemma3n_text", {}, {}, marks=pytest.mark.exhaustive),
    ],
)
def test_eight_bits_change_little(target, kind, settings, options):
    errors = find_errors(decoder(kind, **settings), target=target, **options)
    assert max(errors) > 1e-4, "the cache is not rounded"
    assert sum(errors) / len(errors) < 0.03
