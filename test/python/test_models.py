"""Whole models, each as one graph over two devices."""

import copy

import pytest
import torch
import transformers
from comparison import assert_close_in_norm, compile_strictly, computed_by_partita, options_for
from models import FAMILIES, build, decoder, even_map, mlp, tokens
from torch import nn

import partita


@torch.no_grad()
def _check_family(family, dtype, target):
    model, inputs = build(family, dtype)
    expected = model(**inputs).logits
    compiled = compile_strictly(model, target, even_map(model))
    assert_close_in_norm(computed_by_partita(lambda: compiled(**inputs)).logits, expected)
    report = compiled.report()
    assert report.compilations == 1
    assert [device.kernels > 0 for device in report.devices] == [True, True]
    return report


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family, one_target):
    _check_family(family, torch.float32, one_target)


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["gpt2", "resnet"])
@torch.no_grad()
def test_every_size_and_number_dynamic(family, one_target):
    model, inputs = build(family)
    expected = model(**inputs).logits
    options = options_for(one_target) | {"strict": True}
    model.compile(backend="partita", dynamic=True, fullgraph=True, options=options)
    assert_close_in_norm(model(**inputs).logits, expected)


@pytest.mark.parametrize("family", ["vit", "llama"])
def test_family_in_bfloat16(family, target):
    assert _check_family(family, torch.bfloat16, target).transfers <= 4


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_dtype_and_target(family, dtype, target):
    _check_family(family, dtype, target)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["phi", "qwen3_moe", "llama4_text"])
@torch.no_grad()
def test_other_families_at_any_shape(kind, one_target):
    model = decoder(kind)
    batches = [tokens(*shape) for shape in ((2, 9), (3, 13), (5, 22))]
    expected = [model(batch).logits for batch in batches]
    compiled = compile_strictly(model, one_target, even_map(model))
    for batch, wanted in zip(batches, expected):
        assert_close_in_norm(compiled(batch).logits, wanted)
    assert compiled.report().compilations == 2


def _generate_both_ways(family, target, calls):
    model, _ = build(family)
    expected = []
    for prompt, settings in calls:
        torch.manual_seed(1)
        expected.append(model.generate(prompt, max_new_tokens=4, **settings))
    compiled = compile_strictly(model, target, even_map(model))
    for (prompt, settings), wanted in zip(calls, expected):
        torch.manual_seed(1)
        assert torch.equal(compiled.generate(prompt, max_new_tokens=4, **settings).cpu(), wanted)
    return compiled.report()


def _padded(length):
    prompt = tokens(2, length)
    prompt[0, :2] = 0
    return prompt, {"attention_mask": (prompt != 0).long()}


def test_generate_compiles_a_bounded_number_of_graphs(one_target):
    report = _generate_both_ways("llama", one_target, [_padded(n) for n in (5, 9, 3, 17)])
    assert report.compilations == 2
    assert report.transfers <= 4


@pytest.mark.exhaustive
def test_generate_with_gated_delta_layers(target):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "vocab_size": 99}
    sizes |= {f"linear_{name}_head_dim": 8 for name in ("key", "value")}
    sizes |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        "qwen3_5_text",
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        num_attention_heads=2,
        num_key_value_heads=1,
        initializer_range=0.1,
        **sizes,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    # The prompt is longer than one chunk of the recurrence.
    prompt, settings = _padded(70)
    settings |= {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt, **settings).logits
    actual = compile_strictly(model, target).generate(prompt, **settings).logits
    assert_close_in_norm(torch.stack(actual), torch.stack(expected))


def test_generate_through_peft(one_target):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["v_proj"], init_lora_weights=False
    )
    model = peft.get_peft_model(decoder("llama"), config).eval()
    settings = {"input_ids": tokens(2, 5), "max_new_tokens": 1}
    settings |= {"output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(**settings).logits[0]
    compiled = compile_strictly(model, one_target)
    assert_close_in_norm(compiled.generate(**settings).logits[0], expected)
    assert compiled.report().compilations == 1


class _Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.gain = mlp(1), 1

    def forward(self, x):
        return self.body(x) * self.gain

    def generate(self, x, calls=True):
        self.gain = 3
        return self(self.body(x)) if calls else x


@torch.no_grad()
def test_a_generate_of_the_models_own(one_target):
    model, x = _Generator(), torch.randn(2, 8)
    expected = copy.deepcopy(model).generate(x)
    compiled = compile_strictly(model, one_target)
    assert_close_in_norm(compiled.generate(x), expected)
    assert compiled.report().compilations == 2
    with pytest.raises(partita.Error, match="generate ran wholly in PyTorch"):
        compiled.generate(x, calls=False)
    with pytest.warns(UserWarning, match="generate ran wholly in PyTorch"):
        partita.compile(model).generate(x, calls=False)


@torch.no_grad()
def test_the_first_call_may_ask_for_hidden_states(one_target):
    model, ids = decoder("llama"), tokens(2, 5)
    actual, expected = (
        call(ids, output_hidden_states=True).hidden_states
        for call in (compile_strictly(copy.deepcopy(model), one_target), model)
    )
    assert_close_in_norm(torch.stack(actual), torch.stack(expected))


@torch.no_grad()
def test_a_static_cache_is_updated_in_place_on_its_device(target):
    model, _ = build("llama")
    caches = [transformers.StaticCache(model.config, 2048) for _ in range(2)]
    prompt, token = tokens(1, 5), tokens(1, 1)
    for cache in caches:
        model(prompt, past_key_values=cache)
    expected = model(token, past_key_values=caches[0]).logits
    compiled = compile_strictly(model, target, {"model.layers.1": 1, "": 0})
    addresses = [layer.keys.data_ptr() for layer in caches[1].layers]
    assert_close_in_norm(compiled(token, past_key_values=caches[1]).logits, expected)
    assert [layer.keys.data_ptr() for layer in caches[1].layers] == addresses
    for actual, wanted in zip(caches[1].layers, caches[0].layers):
        assert_close_in_norm(actual.keys, wanted.keys)
    # Keys and values, but no copy of either.
    for device in compiled.report().devices:
        assert device.peak_bytes - device.weight_bytes < 2.5 * wanted.keys.nbytes


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["llama", "gemma2", "t5"])
@pytest.mark.parametrize(
    "settings",
    [{"cache_implementation": "static"}, {"num_beams": 2}, {"do_sample": True}],
    ids=["static", "beams", "sampling"],
)
def test_generate_with(family, settings, one_target):
    calls = [(prompt, mask | settings) for prompt, mask in map(_padded, (5, 7, 9))]
    _generate_both_ways(family, one_target, calls)
