"""Models that bitsandbytes has quantised. The kernels are tested in kernels/test_quantized.py."""

import copy
import itertools
import json
import subprocess
import sys
from ctypes import c_longlong

import accelerate
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from comparison import (
    assert_close_in_norm,
    assert_matches,
    compile_strictly,
    computed_by_partita,
    options_for,
    tool,
)
from four_bit import Weight
from torch import nn

import partita

bnb = pytest.importorskip("bitsandbytes")
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


@pytest.fixture(autouse=True)
def decode_as_one_row(monkeypatch):
    """With AVX-512, bitsandbytes takes the wrong scales for rows that are not whole blocks."""

    def flattened(decode):
        return lambda *args: decode(
            *args[:-2], c_longlong(1), c_longlong(args[-2].value * args[-1].value)
        )

    for kind, dtype in itertools.product(("fp4", "nf4"), ("fp32", "fp16", "bf16")):
        name, library = f"cdequantize_blockwise_cpu_{kind}_{dtype}", bnb.cextension.lib
        monkeypatch.setattr(library, name, flattened(getattr(library, name)))


def linear(inputs, outputs, block=64, **options):
    """Stays in training mode: in eval mode, an eager call repacks the weight on some CPUs."""
    layer = bnb.nn.Linear4bit(inputs, outputs, **options)
    layer.weight.data.mul_(torch.linspace(0.25, 3, outputs)[:, None])
    layer.weight.blocksize = block
    return layer.to("cpu")


def mlp(width=128, hidden=256, **options):
    return nn.Sequential(
        linear(width, hidden, **options), nn.ReLU(), linear(hidden, width, **options)
    )


def packed_bytes(model):
    tensors = [x for m in model if hasattr(m, "weight") for x in (*Weight.of(m).tensors, m.bias)]
    return sum(x.nbytes for x in tensors)


@pytest.fixture(scope="module")
def llama_folder(tmp_path_factory):
    config = transformers.LlamaConfig(
        hidden_size=64,
        intermediate_size=160,
        num_hidden_layers=2,
        num_attention_heads=2,
        vocab_size=100,
        eos_token_id=None,
        pad_token_id=0,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(
        folder := tmp_path_factory.mktemp("llama")
    )
    return folder


def load_llama(folder, **options):
    options = {f"bnb_4bit_{key}": value for key, value in options.items()}
    config = transformers.BitsAndBytesConfig(load_in_4bit=True, **options)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, device_map="cpu"
    )
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False
    return model


LLAMA_MAP = {"": 0, "model.layers.1": 1, "model.norm": 1, "lm_head": 1}


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("nested", [False, True])
def test_the_tests_decoder_agrees_with_bitsandbytes(kind, nested):
    for shape, block in [
        ((128, 256), 64),
        ((37, 5), 64),
        ((96, 33), 4096),
        ((160, 8), 64),
        ((64, 64), 32),
    ]:
        layer = linear(*shape, block, quant_type=kind, compress_statistics=nested)
        with torch.compiler.set_stance("force_eager"):  # It would call Inductor for odd shapes.
            theirs = bnb.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
        torch.testing.assert_close(Weight.of(layer).decode(), theirs, rtol=1e-6, atol=0)


@torch.no_grad()
def test_every_way_of_storing(one_target):
    layers = nn.ModuleList(
        [
            linear(64, 40, quant_type="nf4", compress_statistics=False, bias=False),
            linear(64, 40, block=32, quant_storage=BF16),
            linear(64, 33, block=256, quant_storage=F32, compute_dtype=BF16),
            linear(64, 9, block=4096, quant_type="nf4", compute_dtype=F16),
        ]
    )
    reference, x = copy.deepcopy(layers), torch.randn(2, 3, 64)
    compiled = compile_strictly(lambda x: [layer(x) for layer in layers], one_target)
    for actual, layer in zip(computed_by_partita(lambda: compiled(x)), reference):
        assert_close_in_norm(actual, layer(x), 1e-5 if layer.compute_dtype == F32 else 1e-2)
    assert compiled.report().compilations == 1


@torch.no_grad()
@pytest.mark.parametrize("dtype", [F16, BF16])
def test_first_call_in_16_bits_changes_nothing(one_target, dtype):
    layer, x = linear(64, 32), torch.randn(3, 64, dtype=dtype)
    expected = copy.deepcopy(layer)(x)
    assert_matches(compile_strictly(layer, one_target)(x), expected)
    assert (layer.bias.dtype, layer.compute_dtype) == (F32, None)


@torch.no_grad()
def test_two_devices_hold_only_packed_weights(target):
    model, x = mlp(), torch.randn(1, 128)
    expected = model(x)
    compiled = compile_strictly(model, target, {"0": 0, "2": 1})
    assert_matches(compiled(x), expected)
    report = compiled.report()
    assert sum(device.weight_bytes for device in report.devices) <= packed_bytes(model)
    assert all(device.peak_bytes - device.weight_bytes < 8192 for device in report.devices)
    assert [device.kernels for device in report.devices[:2]] == [1, 1]
    assert report.placement["2.weight.nested_absmax"] == (1,)


@torch.no_grad()
def test_offload(target):
    model, x = mlp(), torch.randn(5, 128)
    expected = model(x)
    compiled = compile_strictly(model, target, {"0": 0, "2": "cpu"})
    assert_matches(compiled(x), expected)
    assert compiled.report().devices[0].peak_bytes < 2 * packed_bytes(model)


@torch.no_grad()
def test_a_planned_map_keeps_scales_with_their_codes(one_target):
    model, x = nn.Sequential(*(linear(128, 128) for _ in range(4))), torch.randn(2, 128)
    expected = model(x)
    compiled = partita.compile(
        model, "auto", strict=True, **{"devices": 2} | options_for(one_target)
    )
    assert_matches(compiled(x), expected)
    placement = compiled.report().placement
    assert {name: (int(name[0]) // 2,) for name in placement} == placement


@torch.no_grad()
@pytest.mark.parametrize(
    ("hidden", "options"),
    [(256, {"compress_statistics": False}), (256, {}), (192, {"quant_storage": BF16})],
    ids=["plain", "nested", "cut-blocks"],
)
def test_tensor_parallel(target, hidden, options):
    model, x = mlp(hidden=hidden, **options), torch.randn(3, 128)
    expected = model(x)
    compiled = compile_strictly(model, target, tensor_parallel=2)
    assert_matches(compiled(x), expected)
    report = compiled.report()
    assert report.collectives == 1
    assert all(device.weight_bytes < 0.57 * packed_bytes(model) for device in report.devices)


@torch.no_grad()
def test_sees_new_values(one_target):
    model, other, x = linear(64, 32), linear(64, 32), torch.randn(1, 64)
    compiled = compile_strictly(model, one_target)
    compiled(x)
    model.weight = copy.deepcopy(other.weight)
    model.bias.copy_(other.bias)
    assert_matches(compiled(x), other(x))


@torch.no_grad()
def test_a_weight_that_an_eager_call_has_repacked(one_target):
    layer, x = linear(128, 64, compress_statistics=False), torch.randn(2, 128)
    weight = Weight.of(layer)
    weight.tensors[1] = weight.tensors[1].to(BF16).float()
    repack = bnb.functional._convert_weight_packed_for_cpu
    layer.weight.data, _ = repack(layer.weight.data, layer.weight.quant_state)
    expected = x @ weight.decode().T + layer.bias
    with pytest.warns(UserWarning, match="has repacked weight"):
        assert_matches(compile_strictly(layer, one_target)(x), expected)


@torch.no_grad()
def test_generate_through_hooks(llama_folder, one_target):
    model = load_llama(llama_folder, quant_type="nf4", use_double_quant=True)
    accelerate.dispatch_model(model, dict.fromkeys(LLAMA_MAP, "cpu"), force_hooks=True)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    prompt = torch.randint(1, 100, (1, 5))
    expected = model.generate(prompt, **options)
    # On GPUs, accelerate's placement stands.
    device_map = None if one_target == "cuda" else LLAMA_MAP
    actual = compile_strictly(model, one_target, device_map).generate(prompt, **options)
    assert_close_in_norm(torch.stack(actual.logits), torch.stack(expected.logits))


@torch.no_grad()
def test_a_models_own_plan_for_tensor_parallelism(llama_folder, one_target):
    model, tokens = load_llama(llama_folder, use_double_quant=True), torch.randint(100, (2, 5))
    expected = model(tokens, use_cache=False).logits
    compiled = compile_strictly(model, one_target, tensor_parallel=2)
    assert_close_in_norm(compiled(tokens, use_cache=False).logits, expected)
    assert compiled.report().collectives <= 2 * 2 + 1


def test_gradients_of_input_and_bias(target):
    model, x = mlp(), torch.randn(2, 5, 128)

    def gradients(call):
        inputs = [x.clone().requires_grad_(), model[0].bias, model[2].bias]
        return torch.autograd.grad(call(inputs[0]).square().sum(), inputs)

    references = gradients(dense_copy(model))
    compiled = compile_strictly(model, target, {"0": 0, "2": 1})
    for actual, expected in zip(gradients(compiled), references):
        assert_close_in_norm(actual, expected)
    assert all(d.peak_bytes < 128 * 256 * 4 for d in compiled.report().devices)


def dense_copy(model):
    """bitsandbytes' own gradient of a bias is wrong for an input of three dimensions."""
    first, second = (Weight.of(model[index]).decode() for index in (0, 2))
    return lambda x: (x @ first.T + model[0].bias).relu() @ second.T + model[2].bias


def test_qlora(llama_folder, one_target):
    peft = pytest.importorskip("peft")
    model = peft.prepare_model_for_kbit_training(load_llama(llama_folder, quant_type="nf4"))
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    model = peft.get_peft_model(model, config).train()
    reference, tokens = copy.deepcopy(model), torch.randint(100, (2, 7))
    device_map = {"": 0, "base_model.model.model.layers.1": 1}
    for module in (compile_strictly(model, one_target, device_map), reference):
        module(input_ids=tokens, labels=tokens).loss.backward()
    trained = [
        pair for pair in zip(model.parameters(), reference.parameters()) if pair[0].requires_grad
    ]
    assert len(trained) == 8
    for actual, expected in trained:
        assert_close_in_norm(actual.grad, expected.grad)


def drop_state(layer):
    layer.weight.quant_state = layer.quant_state = None


def spoil(attribute, change):
    def apply(layer):
        state = layer.weight.quant_state
        setattr(state, attribute, change(getattr(state, attribute)))

    return apply


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_state, "2.weight has no quantisation state"),
        (spoil("absmax", lambda x: x[1:]), "2.weight.absmax has 511 elements, .* needs 512"),
        (spoil("absmax", lambda x: x.float()), "2.weight.absmax is torch.float32"),
        (spoil("offset", lambda _: None), "2.weight.nested_offset is missing"),
        (spoil("blocksize", lambda _: 0), "2.weight has the block size 0"),
        (spoil("shape", lambda x: x[::-1]), r"2.weight is \[128, 256\], but .* \[256, 128\]"),
    ],
)
def test_bad_state_names_the_tensor(one_target, damage, message):
    model = mlp()
    damage(model[2])
    with pytest.raises(partita.Error, match=message):
        partita.compile(model, **options_for(one_target))(torch.randn(1, 128))


@torch.no_grad()
def test_a_layer_that_is_quantised_after_an_error():
    layer, x = bnb.nn.Linear4bit(64, 8), torch.randn(1, 64)
    compiled = compile_strictly(layer, "host")
    with pytest.raises(partita.Error, match="weight has no quantisation state"):
        compiled(x)
    layer.to("cpu")
    assert_matches(compiled(x), layer(x))


def test_wrong_width(one_target):
    with pytest.raises(partita.Error, match="takes 64 features, but gets 60"):
        compile_strictly(linear(64, 8), one_target)(torch.randn(1, 60))


@torch.no_grad()
def test_8_bit_layers_fall_back():
    model = nn.Sequential(nn.Linear(64, 64), bnb.nn.Linear8bitLt(64, 32, has_fp16_weights=False))
    model, x = model.to("cpu").eval(), torch.randn(2, 64)
    expected = copy.deepcopy(model)(x)
    with pytest.warns(UserWarning, match="partita: .*(runs in PyTorch|Python runs)"):
        assert_close_in_norm(partita.compile(model, target="host")(x), expected, 1e-2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("imports", ["import partita", "pass"])
def test_any_order_of_imports(imports):
    script = f"""
import sys, torch
{imports}
assert "bitsandbytes" not in sys.modules
import accelerate, bitsandbytes
model = torch.nn.Sequential(bitsandbytes.nn.Linear4bit(64, 8)).to("cpu")
accelerate.dispatch_model(model, {{"0": "cpu"}}, force_hooks=True)
import partita
partita.compile(model, target="host", strict=True)(torch.randn(1, 64))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@torch.no_grad()
def test_partita_run_reads_a_checkpoint(llama_folder, tmp_path):
    model = load_llama(llama_folder, use_double_quant=True, quant_storage=BF16)
    model.save_pretrained(tmp_path / "saved")
    tokens = torch.randint(100, (1, 6))
    np.save(tmp_path / "x.npy", tokens.numpy())
    partita.export(model, (tokens,), {"use_cache": False}, path=tmp_path, device_map=LLAMA_MAP)

    def run(weights):
        files = [f"--weights={weights}", "--input=x.npy", "--output=y.npy"]
        command = [tool("partita-run"), "model.ptta", "--target=host", *files]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    command = [tool("partita-compile"), "model.mlir", "--target=host", "-o", "model.ptta"]
    subprocess.run(command, cwd=tmp_path, check=True)
    for weights in ("saved", "model.safetensors"):
        assert run(weights) == ""
        assert_close_in_norm(torch.from_numpy(np.load(tmp_path / "y.npy")), model(tokens).logits)

    saved = safetensors.torch.load_file(tmp_path / "saved" / "model.safetensors")
    name = "model.layers.1.mlp.up_proj.weight"
    key = f"{name}.quant_state.bitsandbytes__fp4"

    def with_state(**changes):
        text = json.dumps(json.loads(bytes(saved[key].tolist())) | changes)
        return saved | {key: torch.tensor(list(text.encode()), dtype=torch.uint8)}

    for tensors, message in [
        ({k: v for k, v in saved.items() if k != key}, f"'{name}' is in 4 bits, but its"),
        ({k: v for k, v in saved.items() if k != f"{name}.absmax"}, f"'{name}.absmax' is not in"),
        (saved | {key: saved[key][:9].clone()}, key),
        (with_state(blocksize=128), f"'{name}.absmax' has 160 elements, but"),
        (with_state(blocksize="64"), "which is not a size"),
        (with_state(shape=[64, 160]), f"'{name}' is 64x80xui8, but the program expects 160x32"),
    ]:
        safetensors.torch.save_file(tensors, tmp_path / "bad.safetensors")
        assert message in run("bad.safetensors")
