"""Under tensor parallelism, weights, caches and gradients stay in parts."""

import copy

import pytest
import torch
import transformers
from comparison import assert_close_in_norm, assert_matches, compile_strictly, options_for
from models import mlp
from torch import nn

import partita


def _decoder(kind="Llama", heads=2, **settings):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 64}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": heads, "eos_token_id": None}
    config = getattr(transformers, f"{kind}Config")(**sizes, initializer_range=0.2, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def _pair(model, target, **options):
    reference = copy.deepcopy(model)
    return reference, compile_strictly(model, target, tensor_parallel=2, **options)


@torch.no_grad()
@pytest.mark.parametrize("freeze", [False, True])
def test_all_graphs_read_the_same_shards(freeze, target):
    # Each shard is whole panels, on any CPU.
    model = mlp(4, width=128)
    size = sum(weight.nbytes for weight in model.parameters())
    reference, compiled = _pair(model, target, freeze=freeze)
    held = set()
    for count, shape in enumerate([(3, 128), (1, 3, 128), (1, 1, 3, 128)], 1):
        for x in torch.randn(2, *shape):
            assert_matches(compiled(x), reference(x))
        report = compiled.report()
        assert (report.compilations, report.streamed_bytes, report.fallbacks) == (count, 0, [])
        held.add(report.devices[1].weight_bytes)
    assert len(held) == 1
    assert size / 2 <= held.pop() <= size * 0.52


@torch.no_grad()
def test_every_change_to_a_weight_is_seen(target):
    model, x, other = mlp(2, width=16), torch.randn(3, 16), mlp(2, width=16).state_dict()
    reference, compiled = _pair(model, target)
    changes = [
        lambda m: None,
        lambda m: m.load_state_dict(other),
        lambda m: m[1][0].weight.data[2].zero_(),
        lambda m: m.state_dict()["1.0.bias"].add_(1),
        *[lambda m: setattr(m[1][0], "weight", nn.Parameter(other["0.0.weight"] * 2))] * 5,
        lambda m: setattr(m[0][0].weight, "data", other["1.0.weight"].clone()),
    ]
    for change in changes:
        change(model), change(reference)
        assert_matches(compiled(x), reference(x))
    assert compiled.report().compilations <= 4


@torch.no_grad()
def test_a_weight_that_something_else_views_stays_whole_and_is_reported(one_target):
    model, x = mlp(2, width=16), torch.randn(3, 16)
    row = model[1][0].weight[0]
    reference, compiled = _pair(model, one_target)
    compiled(x)
    row.zero_(), reference[1][0].weight[0].zero_()
    assert_matches(compiled(x), reference(x))
    report = compiled.report()
    assert report.streamed_bytes == 16 * 16 * 4
    assert "1.0.weight was copied, as a view" in report.fallbacks[0]
    del row
    assert_matches(compiled(x), reference(x))
    assert compiled.report().streamed_bytes == 0


@torch.no_grad()
@pytest.mark.parametrize(
    ("batch", "is_static", "settings"),
    [
        (1, False, {}),
        (1, True, {}),
        (2, True, {"heads": 1}),
        (2, False, {"attn_implementation": "eager"}),
    ],
)
def test_a_token_moves_the_same_bytes_however_long_the_cache(batch, is_static, settings, target):
    reference, compiled = _pair(_decoder(**settings), target)
    moved = set()
    for length in (4, 20):
        tokens, caches = torch.randint(64, (batch, length + 2)), []
        for _ in range(2):
            static = transformers.StaticCache(reference.config, max_cache_len=length + 3)
            caches.append(
                static if is_static else transformers.DynamicCache(config=reference.config)
            )
        for part in (tokens[:, :length], tokens[:, -2:-1], tokens[:, -1:]):
            ours, theirs = (
                model(part.contiguous(), past_key_values=cache).logits
                for model, cache in zip((compiled, reference), caches)
            )
            assert_close_in_norm(ours, theirs)
        report = compiled.report()
        assert (report.streamed_bytes, report.fallbacks) == (0, [])
        moved.add(report.transferred_bytes)
        assert_close_in_norm(caches[0].layers[1].values, caches[1].layers[1].values)
    assert len(moved) == 1


@torch.no_grad()
@pytest.mark.parametrize("options", [{"num_beams": 2}, {"cache_implementation": "static"}], ids=str)
def test_generation(options, target):
    reference, compiled = _pair(_decoder("Mistral", sliding_window=6), target)
    prompt, options = torch.randint(1, 64, (2, 4)), options | {"max_new_tokens": 5}
    assert torch.equal(
        compiled.generate(prompt, **options).cpu(), reference.generate(prompt, **options)
    )
    assert compiled.report().fallbacks == []


@torch.no_grad()
def test_a_split_model_is_saved_whole(target, tmp_path):
    reference, compiled = _pair(_decoder(tie_word_embeddings=True), target)
    compiled(torch.ones(1, 3, dtype=torch.long))
    compiled.save_pretrained(tmp_path)
    loaded = type(reference).from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), reference.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("is_whole_step", [False, True])
def test_training_keeps_weights_and_state_in_parts(is_whole_step, target):
    reference, x = mlp(2, width=16).append(nn.LayerNorm(16)), torch.randn(4, 16)
    model, options = copy.deepcopy(reference), options_for(target) | {"tensor_parallel": 2}
    ours, theirs = (torch.optim.AdamW(each.parameters(), 0.01) for each in (model, reference))

    def loss_of(model, x):
        return model(x).sin().mean()

    def train(model, optimizer):
        optimizer.zero_grad()
        loss_of(model, x).backward()
        optimizer.step()

    compiled = (
        partita.compile_step(model, ours, loss_of, **options)
        if is_whole_step
        else partita.compile(model, strict=True, **options)
    )
    for _ in range(3):
        compiled(x) if is_whole_step else train(compiled, ours)
        train(reference, theirs)
    report = compiled.report()
    assert (report.compilations, report.streamed_bytes, report.fallbacks) == (1, 0, [])
    assert_matches(model.state_dict(), reference.state_dict())
    assert_matches(ours.state_dict()["state"], theirs.state_dict()["state"])
    weight = model[1][0].weight
    assert ours.state[weight]["exp_avg"].parts[1:] == weight.parts[1:] == (1, (0, 1))
