"""GGUF files that the `gguf` package writes and decodes."""

import functools
import os
import random

import gguf
import numpy as np
import pytest
import torch
from checkpoints import assert_same_weights, held_bytes, small
from decoders import VOCABULARY, greedy, prompts_of
from gguf import GGMLQuantizationType as Type

import partita
from partita.formats import read_tokenizer

TYPES = [
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ4_NL", "IQ4_XS", "MXFP4", "F16", "BF16"),
]
WORDS = ["<s>", "<|im_end|>", "Ġ", "H", "i", "Hi", "ĠHi", "1", "2", "12"]


@functools.cache
def _random_blocks(kind):
    """Those whose values are as small as a weight's."""
    shape = 5000, gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(axis=1)
    return blocks[(largest > 0.01) & (largest < 0.3)]


def _encode(weight, kind):
    try:
        return gguf.quantize(weight, kind)
    except NotImplementedError:  # The package cannot round to every type.
        sound, size = _random_blocks(kind), gguf.GGML_QUANT_SIZES[kind][0]
        chosen = np.random.default_rng(weight.size).integers(len(sound), size=weight.size // size)
        return sound[chosen].reshape(*weight.shape[:-1], -1)


def _stored(model, architecture):
    """As llama.cpp's converter names and arranges the weights, in views of the model's own."""
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    for name, weight in model.named_parameters():
        stored, weight = names.get_name(name.removesuffix(".weight")), weight.detach()
        if name.endswith("gate_up_proj"):
            for part, half in zip(("gate", "up"), weight.chunk(2, 1)):
                yield f"blk.{name.split('.')[2]}.ffn_{part}_exps", half, half.shape
        elif architecture == gguf.MODEL_ARCH.LLAMA and stored.endswith(("attn_q", "attn_k")):
            halves = weight.unflatten(0, (-1, 2, model.config.head_dim // 2))
            yield stored, halves.transpose(1, 2), weight.shape
        else:
            yield stored, weight, weight.shape


def write(path, model, *kinds, change=lambda writer: None, **options):
    """Matrices take the types in turn, and the model gets their decoded values."""
    config, has_experts = model.config, hasattr(model.config, "num_experts")
    writer = gguf.GGUFWriter(path, "qwen3moe" if has_experts else "llama", **options)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if has_experts:
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(WORDS + [f"w{x}" for x in range(VOCABULARY - len(WORDS))])
    writer.add_token_types([3, 3] + [1] * (VOCABULARY - 2))
    writer.add_token_merges(["H i", "Ġ Hi", "1 2"])
    writer.add_bos_token_id(0)
    writer.add_add_bos_token(True)
    writer.add_chat_template("{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}")
    architecture = gguf.MODEL_ARCH.QWEN3MOE if has_experts else gguf.MODEL_ARCH.LLAMA
    for at, (name, view, shape) in enumerate(_stored(model, architecture)):
        is_plain = len(shape) == 1 or name.endswith("ffn_gate_inp")
        kind = Type.F32 if is_plain else Type[kinds[0 if "_exps" in name else at % len(kinds)]]
        data = _encode(view.reshape(shape).contiguous().numpy().copy(), kind)
        view.copy_(torch.from_numpy(gguf.dequantize(data, kind)).view(view.shape))
        writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)
    change(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    model.generation_config.eos_token_id = 1
    return model


def wide(kind="llama", **settings):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64}
    return small(kind, **sizes, initializer_range=0.05, **settings)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.mark.parametrize("kind", TYPES)
def test_blocks_decode_as_the_package_does(kind, path):
    model = assert_same_weights(path, write(path, wide(tie_word_embeddings=True), kind))
    assert kind[-3:] == "F16" or held_bytes(model) <= 1.15 * path.stat().st_size


def test_experts_in_split_files(path):
    original = wide("qwen3_moe", moe_intermediate_size=256, norm_topk_prob=True)
    write(path, original, "Q4_K", "Q6_K", split_max_tensors=6)
    first, _, last = sorted(path.parent.iterdir())
    model, ids = assert_same_weights(first, original), torch.tensor(prompts_of(5))
    torch.testing.assert_close(model(ids).logits, original(ids).logits)
    last.unlink()
    with pytest.raises(partita.Error, match=r"cannot read .*00003-of-00003"):
        partita.from_pretrained(first)
    with pytest.raises(partita.Error, match="is a split of a model with 15 tensors"):
        partita.from_pretrained(first.rename(path))


@pytest.mark.parametrize(
    ("build", "kinds", "width"),
    [
        (lambda: wide(tie_word_embeddings=True), ["Q6_K", "Q4_K", "Q8_0"], 1),
        pytest.param(wide, TYPES[:8], 2, marks=pytest.mark.exhaustive),
        pytest.param(wide, TYPES[8:], 2, marks=pytest.mark.exhaustive),
        pytest.param(
            lambda: wide("qwen3_moe", moe_intermediate_size=512, norm_topk_prob=True),
            *(["Q4_K", "Q5_K"], 2),
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_engine(build, kinds, width, path, one_target):
    model, prompts = write(path, build(), *kinds), prompts_of(3, 9)
    with partita.Engine(path, dtype="float32", tensor_parallel=width, target=one_target) as engine:
        assert engine.generate(prompts, max_new_tokens=4) == greedy(model, prompts, 4)
        assert list(engine.stop_tokens) == [1]
        assert (engine.text_folder / "tokenizer.json").exists()
        held = sum(device.weight_bytes for device in engine.report().devices)
        assert width > 1 or held <= 1.15 * path.stat().st_size


def test_tokenizer_splits_as_the_file_says(path):
    write(path, small(), "Q8_0")
    tokenizer = read_tokenizer(path)
    assert tokenizer.encode("Hi Hi12<|im_end|>") == [0, 5, 6, 7, 8, 1]
    assert tokenizer.decode([0, 5, 6, 9, 1], skip_special_tokens=True) == "Hi Hi12"
    messages = [{"role": "user", "content": "Hi"}]
    assert tokenizer.apply_chat_template(messages, tokenize=False) == "Hi<|im_end|>"


def test_end_of_a_turn_need_not_be_marked(path):
    write(path, small(), "Q8_0", change=lambda x: x.add_token_types([3] + [1] * (VOCABULARY - 1)))
    assert read_tokenizer(path).encode("Hi<|im_end|>") == [0, 5, 1]
    assert partita.from_pretrained(path).generation_config.eos_token_id == [1]


def test_repeated_piece_keeps_the_scores_in_place(path):
    def change(writer):
        writer.add_tokenizer_model("llama")
        writer.add_add_space_prefix(False)
        writer.add_token_list(["<s>", "<s>", "a", "b", "c", "ab", "bc"])
        writer.add_token_scores([0.0, 0.0, 0.0, 0.0, 0.0, -2.0, -1.0])

    write(path, small(), "Q8_0", change=change)
    assert read_tokenizer(path).encode("abc", add_special_tokens=False) == [2, 6]


def _add(name, kind, *shape):
    return lambda writer: writer.add_tensor(name, np.zeros(shape, np.uint8), raw_dtype=kind)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.add_string("general.architecture", "rwkv6"), "architecture 'rwkv6' is not"),
        (lambda x: x.kv_data[0].pop("llama.context_length"), "lacks the key llama.context_length"),
        (lambda x: x.add_block_count(2), "blk.1.attn_q.weight is missing"),
        (lambda x: x.add_block_count(2**31), "claims 2147483648 layers"),
        (lambda x: x.add_key_length(2**31), "key_length is 2147483648, but no tensor"),
        (lambda x: x.add_feed_forward_length(32), r"must have the shape \[32, 64\]"),
        (lambda x: x.add_string("llama.embedding_length", "64"), "describes no model"),
        (lambda x: x.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE), "'longrope' is not"),
        (_add("blk.0.attn_sinks.weight", Type.F32, 16), "attn_sinks.weight has no place"),
        (_add("odd.weight", Type.IQ2_XXS, 2, 66), "odd.weight .* is of the type IQ2_XXS"),
    ],
)
def test_unknown_or_wrong_file_is_refused(change, message, path):
    write(path, small(), "Q4_0", change=change)
    with pytest.raises(partita.Error, match=message):
        partita.from_pretrained(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("count", [20, pytest.param(1000, marks=pytest.mark.exhaustive)])
def test_damage_is_refused_or_harmless(count, path):
    write(path, small(), "Q4_0")
    sound, header_bytes = path.read_bytes(), gguf.GGUFReader(path).data_offset
    chance = random.Random(0)
    for size in (0, 3, 20, header_bytes // 2, header_bytes, len(sound) - 40):
        path.write_bytes(sound[:size])
        with pytest.raises(partita.Error, match=r"cannot read .* as a GGUF file"):
            partita.from_pretrained(path)
    for _ in range(count):
        damaged = bytearray(sound)
        damaged[chance.randrange(header_bytes)] = chance.choice([0, 1, 9, 127, 255])
        os.unlink(path)  # The last model may still map it.
        path.write_bytes(damaged)
        try:
            assert partita.from_pretrained(path).config.hidden_size == 64
        except partita.Error as error:
            assert str(path) in str(error)
