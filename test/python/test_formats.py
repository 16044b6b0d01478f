"""Quantised checkpoints in folders. test_gguf.py has GGUF, and test_quantizers.py more writers."""

import copy
import json
import os
import pickle
import subprocess
import sys
from functools import partial

import checkpoints as write
import pytest
import torch
from checkpoints import assert_same_weights, edit, held_bytes, small
from decoders import greedy, prompts_of
from safetensors.torch import save_file

import partita

slow = partial(pytest.param, marks=pytest.mark.exhaustive)
ASYMMETRIC = {"num_bits": 4, "symmetric": False, "strategy": "group", "group_size": 32}
MOE = {"moe_intermediate_size": 64}
Q_PROJ = "model.layers.0.self_attn.q_proj"


def _compressed(*schemes, dtype=torch.float32, **sizes):
    return lambda folder: write.compressed(small(**sizes).to(dtype), folder, *schemes)


def _torchao(make_config):
    return lambda folder: write.torchao(small(), folder, make_config)


WRITERS = {
    "fp8 blocks": lambda folder: write.fp8(small(), folder, [48, 32]),
    "fp8 tensors": lambda folder: write.fp8(small(), folder, None),
    "fp8 channels": lambda x: write.fp8(small(), x, [1, 128], quant_method="fbgemm_fp8"),
    "modelopt fp8": lambda x: write.fp8(
        small(), x, None, quant_method="modelopt", quant_algo="FP8"
    ),
    "fp8 experts": lambda folder: write.fp8(small("qwen3_moe", **MOE), folder, [48, 32]),
    "fp8 latents": lambda x: write.fp8(small("deepseek_v3", head_dim=8, num_hidden_layers=2), x),
    "gptq": lambda folder: write.gptq(small(), folder, desc_act=False),
    "gptq ordered": lambda folder: write.gptq(small(), folder),
    "gptq 8": lambda folder: write.gptq(small(), folder, 8),
    "gptq experts": lambda folder: write.gptq(small("qwen3_moe", **MOE), folder),
    "awq": lambda folder: write.awq(small(tie_word_embeddings=True), folder),
    "awq experts": lambda folder: write.awq(small("qwen3_moe", **MOE), folder),
    "mxfp4": lambda folder: write.mxfp4(small("gpt_oss"), folder),
    "int4 and fp8": _compressed(ASYMMETRIC, "FP8_DYNAMIC"),
    "int8": _compressed("W8A8", ASYMMETRIC | {"num_bits": 8}),
    "3 and 6 bits": _compressed(ASYMMETRIC | {"num_bits": 3}, ASYMMETRIC | {"num_bits": 6}),
    "int4 in groups of 128": _compressed("W4A16", "FP8_BLOCK", hidden_size=128, head_dim=64),
    "nvfp4": _compressed("NVFP4A16", "FP8", dtype=torch.bfloat16),
    "microscaling": _compressed("MXFP4A16", "MXFP8A16", dtype=torch.bfloat16),
    "nf4 experts": lambda folder: write.bitsandbytes(
        small("qwen3_moe", **MOE), folder, compress_statistics=True
    ),
    "fp4 across rows": lambda x: write.bitsandbytes(small(), x, quant_type="fp4", blocksize=2048),
    "bitsandbytes int8": lambda folder: write.bitsandbytes_int8(small(), folder),
    "torchao int8": _torchao(lambda ao: ao.Int8WeightOnlyConfig()),
    "torchao fp8": _torchao(lambda ao: ao.Float8WeightOnlyConfig()),
    "torchao int4": _torchao(lambda ao: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))),
}


def _cases(*quick):
    return [name if name in quick else slow(name) for name in WRITERS]


@pytest.mark.parametrize("name", WRITERS)
def test_weights_decode_as_their_package_does(name, tmp_path):
    model = assert_same_weights(tmp_path, WRITERS[name](tmp_path))
    assert held_bytes(model) <= 1.15 * (tmp_path / "model.safetensors").stat().st_size


@torch.no_grad()
@pytest.mark.parametrize("name", _cases("gptq ordered"))
def test_compiled_model(name, tmp_path, target):
    WRITERS[name](tmp_path)
    model, ids = partita.from_pretrained(tmp_path, dtype="float32"), torch.tensor(prompts_of(5))
    expected = model(ids).logits
    device_map = {"": 0, "model.layers.0.mlp": 1, "model.layers.0.self_attn": "cpu"}
    compiled = partita.compile(model, device_map, target, strict=True)
    torch.testing.assert_close(compiled(ids).logits, expected, atol=1e-4, rtol=1e-4)
    assert sum(x.weight_bytes for x in compiled.report().devices) <= held_bytes(model)


@pytest.mark.parametrize("name", _cases())
def test_engine(name, tmp_path, one_target):
    WRITERS[name](tmp_path)
    prompts = prompts_of(3, 9)
    expected = greedy(partita.from_pretrained(tmp_path, dtype="float32"), prompts, 4)
    with partita.Engine(tmp_path, dtype="float32", tensor_parallel=2, target=one_target) as engine:
        assert engine.generate(prompts, max_new_tokens=4) == expected


def _with_lora(model):
    import peft

    torch.manual_seed(1)
    settings = peft.LoraConfig(r=2, target_modules=["q_proj", "o_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, settings)


@pytest.mark.parametrize("name", _cases("awq"))
def test_lora_trains_and_nothing_decoded_is_saved(name, tmp_path, one_target):
    reference, ids = _with_lora(WRITERS[name](tmp_path).float()), torch.tensor(prompts_of(5))
    model = _with_lora(partita.from_pretrained(tmp_path, dtype="float32"))
    held = {x.untyped_storage().data_ptr() for x in model.state_dict().values()}

    def check(saved):
        is_held = saved.untyped_storage().data_ptr() in held
        assert is_held or saved.numel() < 64 * 32, saved.shape
        return saved

    with torch.autograd.graph.saved_tensors_hooks(check, lambda x: x):
        loss = partita.compile(model, target=one_target, strict=True)(ids, labels=ids).loss
    loss.backward()
    reference(ids, labels=ids).loss.backward()
    tolerance = 3e-2 if name in ("nvfp4", "microscaling") else 1e-4  # Those decode to 16 bits.
    for key, weight in reference.named_parameters():
        if weight.requires_grad:
            actual = model.get_parameter(key).grad
            torch.testing.assert_close(actual, weight.grad, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("kind", ["gpt2", "gpt_oss", "qwen3_moe"])
@pytest.mark.parametrize("rounding", ["int8", "fp8"])
def test_rounding_while_loading(kind, rounding, tmp_path):
    (original := small(kind).bfloat16()).save_pretrained(tmp_path)
    model = partita.from_pretrained(tmp_path, dtype="float32", quantize=rounding)
    for name, weight in original.named_parameters():
        path, _, attribute = name.rpartition(".")
        actual = getattr(model.get_submodule(path), attribute).detach()
        is_rounded = weight.dim() > 1 and ("proj" in name or ".c_" in name) and "bias" not in name
        limit = weight.abs().max().item() / (254 if rounding == "int8" else 16) if is_rounded else 0
        assert ((error := (actual - weight).abs().max()) > 0) == is_rounded, name
        assert error <= limit * 1.001, name
    assert held_bytes(model) < 0.8 * held_bytes(original)


@pytest.mark.exhaustive
def test_engine_rounds_a_model_or_a_checkpoint_alike(tmp_path, target):
    (model := small()).save_pretrained(tmp_path)
    prompts = prompts_of(3, 9)
    expected = greedy(partita.from_pretrained(tmp_path, quantize="int8"), prompts, 6)
    for source in (model, tmp_path):
        with partita.Engine(source, quantize="int8", target=target) as engine:
            assert engine.generate(prompts, max_new_tokens=6) == expected
            assert engine.report().devices[0].weight_bytes < 0.6 * held_bytes(model)
    assert type(model.get_submodule(Q_PROJ).weight) is torch.nn.Parameter


@pytest.mark.exhaustive
def test_engine_takes_an_adapter(tmp_path, one_target):
    reference, prompts = _with_lora(WRITERS["gptq ordered"](tmp_path / "base")), prompts_of(3, 9)
    reference.save_pretrained(adapter := tmp_path / "lora")
    with partita.Engine(tmp_path / "base", adapter=adapter, target=one_target) as engine:
        assert engine.generate(prompts, max_new_tokens=6) == greedy(reference, prompts, 6)


@pytest.mark.exhaustive
def test_cached_and_saved_engines_need_no_pytorch(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PARTITA_CACHE_MIB", "100")
    prompts = prompts_of(7)
    expected = greedy(WRITERS["awq"](tmp_path / "awq"), prompts, 5)
    with partita.Engine(tmp_path / "awq", target="host") as engine:
        engine.save(tmp_path / "saved")
    code = f"""import partita, sys
for source in sys.argv[1:]:
    assert partita.Engine(source, target="host").generate({prompts}, max_new_tokens=5) == {expected}
assert "torch" not in sys.modules"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    arguments = [sys.executable, "-c", code, tmp_path / "awq", tmp_path / "saved"]
    subprocess.run(arguments, check=True, env=environment)


@torch.no_grad()
def test_torchao_tensors_follow_the_map(one_target):
    import torchao.quantization as ao

    model, x = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in "ab")), torch.randn(4, 32)
    ao.quantize_(model, ao.Int8WeightOnlyConfig())
    compiled = partita.compile(model, {"0": 0, "1": 1}, one_target)
    torch.testing.assert_close(compiled(x), model(x))
    assert all(1024 < device.weight_bytes < 2048 for device in compiled.report().devices)


@pytest.mark.exhaustive
def test_engine_packs_torchao_tensors(one_target):
    import torchao.quantization as ao

    model, prompts = small(), prompts_of(3, 9)
    ao.quantize_(model, ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)))
    with partita.Engine(model, target=one_target) as engine:
        assert engine.generate(prompts, max_new_tokens=6) == greedy(model, prompts, 6)


def test_model_is_copied_and_converted_but_not_written(tmp_path):
    expected = WRITERS["awq"](tmp_path).get_submodule(Q_PROJ).weight
    model = partita.from_pretrained(tmp_path)
    model.tie_weights()
    assert model.lm_head.weight is model.model.embed_tokens.weight
    layer = model.get_submodule(Q_PROJ)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert other.bfloat16().weight.dtype == torch.bfloat16
        assert torch.equal(other.float().weight, expected)
    with pytest.raises(partita.Error, match="cannot be saved"):
        model.save_pretrained(tmp_path / "again")
    with pytest.raises(partita.Error, match="cannot be changed"):
        _with_lora(copy.deepcopy(model)).merge_and_unload()
    with pytest.raises(partita.Error, match="cannot be changed or trained"):
        model.requires_grad_()(torch.tensor([[1]]))


def _without(suffix):
    return lambda tensors: tensors.pop(f"{Q_PROJ}.{suffix}")


def _with(suffix, change):
    return lambda x: x.update({f"{Q_PROJ}.{suffix}": change(x.get(f"{Q_PROJ}.{suffix}"))})


@pytest.mark.parametrize(
    ("name", "change", "settings", "message"),
    [
        ("fp8 blocks", _without("weight_scale_inv"), {}, "q_proj.weight_scale_inv is missing"),
        ("fp8 blocks", _without("weight"), {}, "q_proj.weight_scale_inv has no place"),
        ("fp8 blocks", len, {"weight_block_size": [16, 16]}, r"scale_inv has the shape \[\d, \d\]"),
        ("fp8 blocks", len, {"quant_method": "aqlm"}, "method 'aqlm' is not supported"),
        ("fp8 blocks", len, {"quant_method": "mxfp4"}, "has no place|nothing says how"),
        ("fp8 blocks", _with("pre_quant_scale", lambda _: torch.ones(64)), {}, "has no place"),
        ("fp8 experts", lambda x: x.pop("lm_head.weight"), {}, "lm_head.weight is missing"),
        ("gptq ordered", _without("g_idx"), {}, "q_proj.g_idx is missing"),
        ("gptq ordered", _with("g_idx", lambda x: x * 0), {}, "into groups of 32"),
        ("gptq ordered", _with("bias", lambda x: x + 1), {}, "q_proj.bias has no place"),
        ("gptq ordered", len, {"bits": 8}, "has the shape"),
        ("gptq ordered", len, {"checkpoint_format": "marlin"}, "'marlin' is not supported"),
        ("gptq", _with("qzeros", lambda x: x * 0 - 0x77777778), {"sym": True}, "other GPTQ"),
        ("fp8 channels", _with("weight_scale_inv", torch.t), {}, r"has the shape \[1, 64\]"),
        ("awq", _without("qzeros"), {}, "q_proj.qzeros is missing"),
        ("awq", len, {"version": "gemv"}, "'gemv' is not supported"),
        ("int4 and fp8", _without("weight_zero_point"), {}, "weight_zero_point is missing"),
        ("int4 and fp8", len, {"config_groups": [1]}, "malformed"),
        ("nvfp4", _without("weight_global_scale"), {}, "weight_global_scale is missing"),
    ],
)
def test_damaged_checkpoint_is_refused(name, change, settings, message, tmp_path):
    WRITERS[name](tmp_path)
    edit(tmp_path, change, **settings)
    with pytest.raises(partita.Error, match=message):
        partita.from_pretrained(tmp_path)


def test_bad_requests_are_refused(tmp_path):
    WRITERS["awq"](tmp_path)
    with pytest.raises(partita.Error, match="quantised already"):
        partita.from_pretrained(tmp_path, quantize="int8")
    with pytest.raises(partita.Error, match="quantize must be 'int8' or 'fp8', not 'int4'"):
        partita.from_pretrained(tmp_path, quantize="int4")
    os.truncate(file := tmp_path / "model.safetensors", file.stat().st_size - 1)
    with pytest.raises(partita.Error, match=r"cannot read .*model\.safetensors"):
        partita.from_pretrained(tmp_path)


def test_torchao_int4_rows(tmp_path):
    """Only a GPU writes these: signed codes, with a scale and an offset for each group."""
    model, name = small(), f"{Q_PROJ}.weight"
    codes, (scale, offset) = torch.randint(-8, 8, (64, 64), dtype=torch.int8), torch.rand(2, 2, 64)
    spread = [x.T.repeat_interleave(32, 1) for x in (scale, offset)]
    model.get_parameter(name).data = codes * spread[0] + spread[1]
    model.config.save_pretrained(tmp_path)
    parts = {
        "qdata": codes[:, 1::2] << 4 | codes[:, ::2] & 15,
        "scale": scale,
        "zero_point": offset,
    }
    tensors = {key: x for key, x in model.state_dict().items() if key != name}
    tensors |= {f"{Q_PROJ}._weight_{key}": x.clone() for key, x in parts.items()}
    kind = {"_type": "Int4Tensor", "_data": {"block_size": [1, 32]}, "_tensor_data_names": [*parts]}
    metadata = {"tensor_names": json.dumps([name]), name: json.dumps(kind)}
    save_file(tensors, tmp_path / "model.safetensors")
    edit(tmp_path, quant_method="torchao")
    save_file(tensors, tmp_path / "model.safetensors", metadata)
    assert_same_weights(tmp_path, model)
