"""The engine serves models with short convolutions and recurrences, from their own code."""

import importlib

import pytest
import torch
from comparison import options_for
from decoders import RECURRENT, decoder, greedy, prompts_of
from transformers.models.mamba2 import modeling_mamba2

import partita
from partita.engine.capture.recurrences import REPLACEMENTS


def first_by_default(first, *others):
    return [first, *(pytest.param(kind, marks=pytest.mark.exhaustive) for kind in others)]


@torch.no_grad()
def remembering(kind, **settings):
    """A model whose state decays so slowly that a wrong one shows many tokens later."""
    model = decoder(kind, **settings)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.uniform_(-4, 0)
        elif name.endswith("conv1d.bias"):
            weight.normal_(std=0.2)
        elif name.endswith("dt_bias"):
            weight.normal_()
    return model


def read_all(request):
    return [token for tokens in iter(request.read, []) for token in tokens]


@torch.no_grad()
def check_requests(engine, model, prompts, count):
    """Each token is the likeliest, and as likely as the model says. Returns the requests."""
    requests = [engine.submit(prompt, count, logprobs=0) for prompt in prompts]
    for prompt, tokens in zip(prompts, map(read_all, requests), strict=True):
        ids = torch.tensor([prompt + [token.id for token in tokens]])
        best = model(ids[:, :-1], use_cache=False).logits[0, -count:].log_softmax(-1).max(-1)
        assert [token.id for token in tokens] == best.indices.tolist()
        logprobs = torch.tensor([token.logprob for token in tokens])
        torch.testing.assert_close(logprobs, best.values, atol=1e-4, rtol=1e-4)
    return requests


@pytest.mark.parametrize("tokens", [1, 11])
def test_replacements_give_what_the_originals_do(tokens):
    def check(family, name, *args, **kwargs):
        module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
        expected = getattr(module, name)(*args, **kwargs)
        torch.testing.assert_close(REPLACEMENTS[name](*args, **kwargs), expected)

    def by_token(*shape):
        return torch.randn(1, tokens, *shape) / 2

    x, dt, z, b, c = (by_token(size).mT for size in (4, 4, 4, 3, 3))
    vector, decays = torch.randn(4), -torch.rand(4, 3)
    for taps in (1, 3):
        check("mamba", "causal_conv1d_fn", x, torch.randn(4, taps), vector, activation="silu")
    check("mamba", "mamba_selective_scan", x, dt, decays, b, c, vector, z, vector, True)

    query, key, value, rate = by_token(4, 5), by_token(4, 5), by_token(4, 2), by_token(4).sigmoid()
    for normalizes in (False, True):
        options = {"chunk_size": 4, "use_qk_l2norm_in_kernel": normalizes}
        for family, name, decay in [
            ("qwen3_5", "torch_chunk_gated_delta_rule", -by_token(4).abs()),
            ("kimi_linear", "chunk_kimi_delta_attention", -by_token(4, 5).abs()),
        ]:
            check(family, name, query, key, value, decay, rate, **options)
    operands = value, by_token(4), decays[:, 0], by_token(2, 3), by_token(2, 3)
    options = {"D": vector, "dt_bias": vector, "dt_softplus": True, "dt_limit": (0.4, 0.9)}
    check("mamba2", "mamba2_chunk_scan", *operands, chunk_size=4, **options)


@pytest.mark.parametrize("kind", first_by_default(*RECURRENT))
def test_a_family(kind, one_target):
    model, prompts = remembering(kind), prompts_of(1, 2, 37, 9)
    with partita.Engine(model, **options_for(one_target, 1)) as engine:
        assert engine.generate(prompts, 6) == greedy(model, prompts, 6)
        check_requests(engine, model, prompts_of(3, 20), 5)


@pytest.mark.parametrize("kind", first_by_default("qwen3_5_text", "mamba2", "lfm2"))
def test_state_outlasts_chunks_preemption_and_turns(kind):
    model = remembering(kind, max_position_embeddings=1024)
    with partita.Engine(model, cache_tokens=768, target="host") as engine:
        (prompt,) = prompts_of(600)
        check_requests(engine, model, [prompt], 4)
        turns = check_requests(engine, model, [[*prompt, 5, 6], [*prompt, 7]], 4)
        assert all(turn.reused_tokens >= 512 for turn in turns)
        check_requests(engine, model, [prompt[:300] + prompt[:9]], 4)
        check_requests(engine, model, prompts_of(*range(20, 28)), 120)
        assert (
            engine.metrics().preemptions > 0 or kind == "mamba2"
        )  # It has no pages to run out of.


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["qwen3_5_text", "mamba2", "mamba"])
def test_state_on_two_devices(kind, target):
    model = remembering(kind)
    layers = next(name for name, _ in model.named_modules() if name.endswith(".layers"))
    device_map = {"": 0, f"{layers}.0": 1}
    with partita.Engine(model, device_map=device_map, **options_for(target)) as engine:
        check_requests(engine, model, prompts_of(1, 11, 4), 5)
        assert engine.generate([[3, 4]], 2) == greedy(model, [[3, 4]], 2)
        assert all(device.kernels for device in engine.report().devices)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["qwen3_5_text", "mamba2", "mamba", "lfm2"])
def test_tensor_parallel(kind, target):
    model = remembering(kind)
    with partita.Engine(model, tensor_parallel=2, **options_for(target)) as engine:
        check_requests(engine, model, prompts_of(1, 11, 4), 5)


@pytest.mark.exhaustive
def test_a_rejected_draft_leaves_no_trace():
    model, prompt = remembering("qwen3_5_text"), prompts_of(4)[0] * 6
    with partita.Engine(model, draft="ngram", target="host") as engine:
        assert engine.generate([prompt], 60) == greedy(model, [prompt], 60)
        assert engine.metrics().accepted_tokens < engine.metrics().drafted_tokens


@pytest.mark.exhaustive
def test_a_filter_with_one_tap():
    model = remembering("mamba2", conv_kernel=1)
    with partita.Engine(model, target="host") as engine:
        check_requests(engine, model, prompts_of(1, 6), 3)


def test_a_function_of_the_users_is_not_replaced(monkeypatch):
    def backwards(hidden_states, *_, **__):
        return hidden_states.flip(-1)

    monkeypatch.setattr(modeling_mamba2, "causal_conv1d_fn", backwards)
    with pytest.raises(partita.Error, match=r"cannot serve Mamba2ForCausalLM: .*across tokens"):
        partita.Engine(remembering("mamba2", num_hidden_layers=1), target="host")


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["recurrent_gemma", "minimax", "rwkv", "zaya"])
def test_another_recurrence_is_refused(kind):
    with pytest.raises(partita.Error, match=rf"cannot serve .*modeling_{kind}\.py:\d+"):
        partita.Engine(decoder(kind), target="host")
