"""A tiny random model of each type of decoder that transformers has."""

import copy
import dataclasses

import torch
import transformers as hf
from transformers.models.auto import modeling_auto

KINDS = list(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
VOCABULARY = 96

# Each config takes those of these that it has. Configs have many names for one size.
_SIZES = {
    VOCABULARY: "vocab_size vocab_size_per_layer_input",
    128: "max_position_embeddings n_positions max_seq_len max_target_positions",
    32: """hidden_size n_embd d_model embedding_size word_embed_proj_dim emb_dim lru_width
        embed_dim out_hidden_size""",
    48: """intermediate_size ffn_dim n_inner decoder_ffn_dim encoder_ffn_dim ffn_hidden_size dff
        d_ff intermediate_size_mlp dense_intermediate_size""",
    16: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        kv_lora_rank q_lora_rank expert_ffn_hidden_size moe_shared_expert_intermediate_size""",
    8: """head_dim global_head_dim v_head_dim qk_nope_head_dim qk_rope_head_dim kv_channels
        linear_key_head_dim linear_value_head_dim hidden_size_per_layer_input laurel_rank
        mamba_d_state state_size ssm_state_size mamba_d_head mamba_head_dim mamba_n_heads
        mamba_num_heads""",
    6: "sliding_window attention_chunk_size window_size",
    4: """num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers
        num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads
        encoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts
        linear_num_value_heads rotary_dim""",
    2: "num_key_value_heads num_experts_per_tok moe_k moe_topk linear_num_key_heads depth",
    1: "n_group topk_group first_k_dense_replace n_groups mamba_n_groups bos_token_id",
    0: "pad_token_id num_kv_shared_layers",
    # So that the next token depends on the whole context.
    0.2: "initializer_range init_std",
    None: "eos_token_id forced_eos_token_id",
}
_DEFAULTS = {name: size for size, names in _SIZES.items() for name in names.split()}
_DEFAULTS["is_decoder"] = True
_WINDOWS = {"layer_types": ["sliding_attention", "full_attention"] * 2}
_SECTIONS = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
_HYBRID = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
_CONVOLVING = {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}
_SHARING = {"layers_block_type": ["linear_attention", "hybrid"] * 2}
RECURRENT = {
    "mamba2": {"num_hidden_layers": 2, "num_heads": 8, "n_groups": 2, "chunk_size": 16},
    "qwen3_5_text": _HYBRID,
    "mamba": {"num_hidden_layers": 2},
    "lfm2": _CONVOLVING | {"block_multiple_of": 16},
    "qwen3_next": _HYBRID,
    "qwen3_5_moe_text": _HYBRID,
    "olmo_hybrid": _HYBRID,
    "kimi_linear": _HYBRID | {"linear_head_dim": 8, "linear_num_heads": 4},
    "lfm2_moe": _CONVOLVING | {"num_dense_layers": 1},
    "granitemoehybrid": _HYBRID | {"mamba_chunk_size": 16},
    "falcon_h1": {"num_hidden_layers": 2, "mamba_d_ssm": 64, "mamba_chunk_size": 16},
    "bamba": {"num_hidden_layers": 2, "attn_layer_indices": [1], "mamba_chunk_size": 16},
    "nemotron_h": {"chunk_size": 16, "n_groups": 2},
    "zamba2": _SHARING | {"chunk_size": 16, "num_key_value_heads": 4},
    "zamba": _SHARING,
    "falcon_mamba": {"num_hidden_layers": 2},
    "jamba": {"num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
}
_OWN = {
    **RECURRENT,
    # With a cache and no image, it counts its positions twice.
    "git": {"use_cache": False},
    "moshi": {"sliding_window": 128},
    "zaya": {"num_experts_per_tok": 1},
    "gemma3n_text": {**_WINDOWS, "num_kv_shared_layers": 2, "activation_sparsity_pattern": None},
    "gemma4_text": {**_WINDOWS, "num_kv_shared_layers": 2},
    "gemma3_text": _WINDOWS,
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "llama4_text": {"floor_scale": 4},
    "qwen2_5_vl_text": _SECTIONS,
    "qwen3_vl_text": _SECTIONS,
}


def _tiny_settings(config):
    fields = {field.name for field in dataclasses.fields(config)}
    settings = {name: size for name, size in _DEFAULTS.items() if name in fields}
    if "kv_lora_rank" in fields:
        settings["num_key_value_heads"] = 4
    if parts := fields.intersection(config.sub_configs):
        usual = config()
        for name in parts:
            if (part := getattr(usual, name)) is not None:
                settings[name] = type(part)(**_tiny_settings(type(part)))
    return copy.deepcopy(settings | _OWN.get(config.model_type, {}))


def tiny_config(kind, **settings):
    config = hf.CONFIG_MAPPING[kind]
    return config(**_tiny_settings(config) | settings)


def decoder(kind, dtype=torch.float32, attention=None, **settings):
    auto = hf.AutoModelForCausalLM if kind in KINDS else hf.AutoModelForMultimodalLM
    with torch.device("meta"):
        count = auto.from_config(tiny_config(kind, **settings)).num_parameters()
    assert count < 2e7, f"{kind} has sizes that decoders.py does not shrink"
    torch.manual_seed(0)
    config = tiny_config(kind, **settings)
    model = auto.from_config(config, dtype=dtype, attn_implementation=attention)
    # Biases of zero and scales of one would hide a mistake, and a router of zeros ties all experts.
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() == 1 or not weight.any():
                weight += 0.1 * torch.randn_like(weight)
    return model.eval()


def prompts_of(*lengths):
    generator = torch.Generator().manual_seed(sum(lengths))
    return [torch.randint(3, VOCABULARY, [n], generator=generator).tolist() for n in lengths]


def _generate(model, prompt, count):
    """The new tokens, and their log-probabilities."""
    output = model.generate(
        input_ids=(ids := torch.tensor([prompt])),
        attention_mask=torch.ones_like(ids),
        max_new_tokens=count,
        do_sample=False,
        return_dict_in_generate=True,
        output_logits=True,
    )
    tokens = output.sequences[0, len(prompt) :]
    return tokens, torch.cat(output.logits).log_softmax(-1)[range(len(tokens)), tokens]


def greedy(model, prompts, count):
    return [_generate(model, prompt, count)[0].tolist() for prompt in prompts]


def answers_of(model, lengths=(1, 5, 37), count=6):
    """What `generate` gives for prompts on both sides of a window's and of a page's end."""
    return [(prompt, *_generate(model, prompt, count)) for prompt in prompts_of(*lengths)]


def assert_answers(engine, answers):
    requests = [engine.submit(prompt, len(tokens), logprobs=0) for prompt, tokens, _ in answers]
    for request, (_, tokens, log_probabilities) in zip(requests, answers):
        given = [token for some in iter(request.read, []) for token in some]
        assert [token.id for token in given] == tokens.tolist(), "the tokens differ"
        given = torch.tensor([token.logprob for token in given])
        torch.testing.assert_close(given, log_probabilities, rtol=0, atol=1e-3)
    prompt, tokens, _ = answers[-1]
    assert engine.generate([prompt], len(tokens)) == [tokens.tolist()], "alone, the tokens differ"
