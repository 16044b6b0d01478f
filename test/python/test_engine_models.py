"""What an engine makes of a model's code. `./dev families` tries every type of decoder."""

import copy
import functools
import re

import peft
import pytest
import torch
import transformers as hf
from decoders import answers_of, assert_answers, decoder, tiny_config
from models import even_map

import partita
from partita.engine.capture.forward import capture_model
from partita.engine.options import EngineOptions
from partita.errors import CannotCompile

exhaustive = pytest.mark.exhaustive


def captured(model):
    return capture_model(model, EngineOptions(target="host"))[0]


def one_layer(kind="llama", **settings):
    return decoder(kind, num_hidden_layers=1, **settings)


def assert_served(model, target, **options):
    answers = answers_of(model)
    with partita.Engine(model, target=target, **options) as engine:
        assert_answers(engine, answers)


def test_windows_sinks_and_experts_on_two_devices(one_target):
    model = decoder("gpt_oss", num_hidden_layers=2)
    assert_served(model, one_target, device_map=even_map(model))


@exhaustive
def test_attention_that_is_written_out_with_a_bias(one_target):
    assert_served(decoder("mpt", n_layers=1), one_target)


@exhaustive
@pytest.mark.parametrize(
    "kind",
    ["bloom", "deepseek_v3", "gemma3", "gemma4_text", "gpt2", "llama4_text", "qwen3_moe"],
)
def test_family(kind, target):
    assert_served(decoder(kind), target)


@exhaustive
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_attention_is_as_configured(attention, one_target):
    """transformers ignores the soft cap unless its attention is eager."""
    model = one_layer("gemma2", attention=attention, attn_logit_softcapping=0.05)
    assert_served(model, one_target)
    assert_served(one_layer("falcon", attention=attention, alibi=True), one_target)


@exhaustive
@pytest.mark.parametrize("use_dora", [False, True])
def test_adapter(use_dora, one_target):
    config = peft.LoraConfig(r=2, task_type="CAUSAL_LM", init_lora_weights=False, use_dora=use_dora)
    assert_served(peft.get_peft_model(one_layer(), config).eval(), one_target)


@exhaustive
@pytest.mark.parametrize(
    "placement",
    [
        {"tensor_parallel": 2},
        {"device_map": "auto", "devices": 2},
        {"device_map": {"": 0, "model.layers.1": "cpu"}},
    ],
    ids=str,
)
def test_placement(placement, target):
    assert_served(decoder("llama", num_hidden_layers=2), target, **placement)


def test_model_is_left_as_it_was():
    model = one_layer("gpt2").train()
    config, state = model.config.to_dict(), copy.deepcopy(model.state_dict())
    attributes = [dict(vars(module)) for module in model.modules()]
    decoded = captured(model)
    assert "philox" not in decoded.text
    assert decoded.aliases == {"lm_head.weight": "transformer.wte.weight"}
    assert model.config.to_dict() == config
    assert [vars(module) for module in model.modules()] == attributes
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@exhaustive
def test_dtype_converts_a_copy(one_target):
    model = one_layer(dtype=torch.bfloat16)
    answers = answers_of(copy.deepcopy(model).float())
    with partita.Engine(model, dtype=torch.float32, target=one_target) as engine:
        assert_answers(engine, answers)
    assert model.dtype == model.config.dtype == torch.bfloat16


@exhaustive
def test_written_weight_is_noticed(one_target):
    model = one_layer()
    with partita.Engine(model, target=one_target) as engine:
        with torch.no_grad():
            model.lm_head.weight.mul_(2)
        with pytest.raises(partita.Error, match=r"lm_head\.weight has changed"):
            engine.generate([[1]], 1)


@exhaustive
def test_layers_that_share_keys_share_operands():
    text = captured(decoder("gemma4_text")).text
    operands = re.findall(r"sequence_attention %\w+, (%\w+, %\w+)", text)
    assert (len(operands), len(set(operands))) == (4, 2)


_FACTORS = {"short_factor": [1.5] * 4, "long_factor": [4.0] * 4, "factor": 4.0}


@pytest.mark.parametrize(
    ("rope", "context"),
    [
        ({"rope_type": "longrope", "original_max_position_embeddings": 50, **_FACTORS}, 50),
        pytest.param({"rope_type": "dynamic", "factor": 2.0}, 128, marks=exhaustive),
        pytest.param({"rope_type": "yarn", "factor": 2.0}, 128, marks=exhaustive),
    ],
)
def test_context_ends_where_rope_would_change(rope, context):
    # A request's last token is never read.
    assert captured(one_layer(rope_parameters=rope)).context in (context, context + 1)


def _by_length(x):
    return x * 2 if x.shape[1] % 2 else x


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x: x - x.mean(1, keepdim=True), "reads across tokens"),
        (lambda x: x.flip(1), "reads across tokens"),
        (lambda x: x.transpose(1, 2).reshape(x.shape), "reads across tokens"),
        (lambda x: x / x.shape[1], "depends on how many there are"),
        (lambda x: x + x[:, :1], "reads across tokens"),
        (lambda x: torch.cat([x[:, :1] * 0, x], 1)[:, :-1], "reads across tokens|shifts"),
        (lambda x: (x @ x.mT).softmax(-1) @ x, "also see later ones"),
        (lambda x: x + torch.rand_like(x), "random numbers"),
        (lambda x: x if x.sum() > 0 else -x, "values"),
        (_by_length, "branches on the number of tokens"),
    ],
)
def test_tokens_must_not_meet(change, reason):
    model = decoder("llama", num_hidden_layers=0)
    model.model.norm.register_forward_hook(lambda _module, _inputs, output: change(output))
    with pytest.raises(CannotCompile, match=f"cannot serve LlamaForCausalLM: .*({reason})"):
        captured(model)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_mask_for_images_is_served_only_without_any(monkeypatch, attention):
    llama = hf.models.llama.modeling_llama
    usual = llama.create_causal_mask

    def with_all_tokens_in(block):
        def create(**keywords):
            blocks = torch.full(keywords["inputs_embeds"].shape[:2], block)
            return usual(**keywords, block_sequence_ids=blocks)

        monkeypatch.setattr(llama, "create_causal_mask", create)
        return one_layer(attention=attention)

    assert_served(with_all_tokens_in(-1), "host")
    with pytest.raises(CannotCompile, match=r"no causal one|its attention's scores"):
        captured(with_all_tokens_in(0))


def test_own_function_for_attention_is_tried(monkeypatch):
    llama = hf.models.llama.modeling_llama
    usual = llama.eager_attention_forward

    @functools.wraps(usual)
    def sharper(module, query, *operands, **keywords):
        return usual(module, query * 2, *operands, **keywords)

    monkeypatch.setattr(llama, "eager_attention_forward", sharper)
    with pytest.raises(CannotCompile, match="computes more than a softmax"):
        captured(one_layer(attention="eager"))


@exhaustive
def test_bias_that_sdpa_would_not_mask(one_target):
    with pytest.raises(CannotCompile, match="needs attn_implementation='eager'"):
        captured(one_layer("doge"))
    assert_served(one_layer("doge", attention="eager"), one_target)


def test_models_that_are_no_decoders():
    with pytest.raises(partita.Error, match="needs a model of transformers, not a Linear"):
        partita.Engine(torch.nn.Linear(2, 2))
    with pytest.raises(CannotCompile, match="encoder-decoder"):
        partita.Engine(hf.T5ForConditionalGeneration(tiny_config("t5")))
    with pytest.raises(CannotCompile, match="no logits"):
        partita.Engine(decoder("llama", num_hidden_layers=0).model)
    with pytest.raises(CannotCompile, match="also see later ones"):
        partita.Engine(one_layer("bert", is_decoder=False))
