"""Writes quantised checkpoints with the formats' own packages.

Each writer leaves in the model the weights that the package decodes from them.
"""

import copy
import json

import torch
from decoders import decoder
from safetensors.torch import load_file, save_file

import partita


def small(kind="llama", **settings):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "head_dim": 16, "num_hidden_layers": 1}
    return decoder(kind, **sizes | {"initializer_range": 0.1} | settings)


def linears(model):
    layers = model.named_modules()
    return {name: x for name, x in layers if type(x) is torch.nn.Linear and name != "lm_head"}


def edit(folder, change=lambda tensors: None, **settings):
    """Changes a checkpoint's tensors, and its quantization_config."""
    tensors = {key: x.clone() for key, x in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file({key: x.contiguous() for key, x in tensors.items()}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = config.get("quantization_config", {}) | settings
    (folder / "config.json").write_text(json.dumps(config))


def by_layer(model, folder, quantize, **settings):
    """`quantize` takes a weight, and gives its tensors by their suffixes, and its new values."""
    model.save_pretrained(folder)
    decoded = {}

    def change(tensors):
        for key in [x for x in tensors if x.endswith(("_proj.weight", "_proj_with_mqa.weight"))]:
            parts, decoded[key] = quantize(tensors.pop(key))
            tensors |= {key.removesuffix("weight") + suffix: x for suffix, x in parts.items()}

    state = {key: x.clone() for key, x in load_file(folder / "model.safetensors").items()}
    edit(folder, change, **settings)
    return type(model).from_pretrained(None, config=model.config, state_dict=state | decoded)


def fp8(model, folder, block=(32, 32), **settings):
    """In DeepSeek's layout, whose blocks may end short, or with one scale."""

    def quantize(weight):
        rows, columns = block or weight.shape
        largest = torch.max_pool2d(weight.abs()[None], (rows, columns), ceil_mode=True)[0]
        scales = (largest / 448).repeat_interleave(rows, 0).repeat_interleave(columns, 1)
        scales = scales[: weight.shape[0], : weight.shape[1]]
        codes = (weight / scales).to(torch.float8_e4m3fn)
        name = "weight_scale_inv" if block else "weight_scale"
        return {"weight": codes, name: largest / 448}, codes.float() * scales

    settings = settings or {"quant_method": "fp8", "weight_block_size": block}
    return by_layer(model, folder, quantize, **settings)


def _words(values, bits):
    from compressed_tensors.compressors import pack_to_int32

    return pack_to_int32((values - 2 ** (bits - 1)).to(torch.int8), bits)


def _groups(weight, bits, size):
    """Random zeros, with the codes and scales that fit them."""
    grouped = weight.unflatten(1, (-1, size))
    scales = (grouped.abs().amax(2) / 2 ** (bits - 1)).half()
    zeros = torch.randint(2 ** (bits - 1) - 1, 2 ** (bits - 1) + 1, scales.shape)
    codes = (grouped / scales[..., None] + zeros[..., None]).round().clamp(0, 2**bits - 1)
    values = (codes - zeros[..., None]) * scales[..., None]
    return codes.flatten(1), zeros, scales, values.flatten(1)


def gptq(model, folder, bits=4, desc_act=True):
    def quantize(weight):
        count = weight.shape[1]
        order = torch.randperm(count, generator=torch.Generator().manual_seed(count))
        places = order if desc_act else torch.arange(count)
        codes, zeros, scales, values = _groups(weight, bits, 32)
        parts = {"qweight": _words(codes[:, places], bits).T, "scales": scales.T}
        parts |= {"qzeros": _words(zeros.T - 1, bits), "g_idx": (places // 32).int()}
        return parts | {"bias": torch.zeros(len(weight))}, values[:, places]

    settings = {"bits": bits, "group_size": 32, "desc_act": desc_act, "sym": False}
    return by_layer(model, folder, quantize, quant_method="gptq", **settings)


def awq(model, folder):
    def words(values):
        return _words(values.T.unflatten(1, (-1, 4, 2)).mT.flatten(1), 4)

    def quantize(weight):
        codes, zeros, scales, values = _groups(weight, 4, 32)
        return {"qweight": words(codes), "qzeros": words(zeros), "scales": scales.T}, values

    return by_layer(model, folder, quantize, quant_method="awq", bits=4, group_size=32)


def compressed(model, folder, *schemes):
    """The first scheme is for attention, and the last for the rest. Each is a preset or fields."""
    from compressed_tensors import quantization as q
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    def group(scheme, target):
        if isinstance(scheme, str):
            return q.preset_name_to_scheme(scheme, [target])
        return q.QuantizationScheme(targets=[target], weights=scheme)

    groups = {"0": group(schemes[0], "re:.*attn.*proj"), "1": group(schemes[-1], "re:.*mlp.*proj")}
    layers = linears(packed := copy.deepcopy(model))
    q.apply_quantization_config(packed, q.QuantizationConfig(config_groups=groups))
    for layer in layers.values():
        scheme, weight, overall = layer.quantization_scheme.weights, layer.weight.data, None
        if hasattr(layer, "weight_global_scale"):
            overall = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
        rows, columns = (*layer.weight_scale.shape, 1)[:2]
        blocks = weight.unflatten(0, (rows, -1)).unflatten(2, (columns, -1))
        scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), scheme, overall)
        layer.weight_scale.data = scale.view(layer.weight_scale.shape)
        if hasattr(layer, "weight_zero_point"):
            layer.weight_zero_point.data = zero.view(layer.weight_scale.shape)
    compressor = ModelCompressor.from_pretrained_model(packed)
    compressor.compress_model(packed)
    packed.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(packed)
    for name, layer in linears(model).items():
        layer.weight.data = layers[name].weight.data.to(layer.weight.dtype)
    return model


def mxfp4(model, folder):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    def change(tensors):
        for name, weight in model.named_parameters():
            if weight.dim() == 3:
                experts, columns, rows = tensors.pop(name).shape
                blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
                scales = torch.randint(119, 123, blocks.shape[:3], dtype=torch.uint8)
                tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
                weight.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)

    model.save_pretrained(folder)
    edit(folder, change, quant_method="mxfp4")
    return model


@torch.compiler.set_stance("force_eager")  # It would compile its decoder with Inductor.
def bitsandbytes(model, folder, **settings):
    """Stacks of experts are quantised too."""
    from bitsandbytes.nn.parametrize import replace_parameter_4bit

    packed = copy.deepcopy(model)
    for name, weight in model.named_parameters():
        path, _, attribute = name.rpartition(".")
        if weight.dim() == 3 or path in linears(model):
            replace_parameter_4bit(module := packed.get_submodule(path), attribute, **settings)
            state = module.parametrizations[attribute]
            weight.data = state[0](state.original)
    model.config.save_pretrained(folder)
    save_file(packed.state_dict(), folder / "model.safetensors")
    edit(folder, quant_method="bitsandbytes")
    return model


@torch.compiler.set_stance("force_eager")
def bitsandbytes_int8(model, folder):
    import bitsandbytes.functional as bnb
    import transformers

    model.save_pretrained(folder)
    settings = transformers.BitsAndBytesConfig(load_in_8bit=True)
    packed = type(model).from_pretrained(folder, quantization_config=settings, dtype=model.dtype)
    for name, layer in linears(model).items():
        weight = packed.get_submodule(name).weight
        layer.weight.data = bnb.int8_vectorwise_dequant(weight.data, weight.SCB)
    (folder / "model.safetensors").unlink()  # `packed` still maps it.
    packed.save_pretrained(folder)
    return model


def torchao(model, folder, make_config):
    import torchao.quantization as ao
    import transformers

    model.save_pretrained(folder)
    settings = transformers.TorchAoConfig(make_config(ao))
    packed = type(model).from_pretrained(folder, quantization_config=settings, dtype=model.dtype)
    for name, layer in linears(model).items():
        layer.weight.data = packed.get_submodule(name).weight.dequantize()
    (folder / "model.safetensors").unlink()
    packed.save_pretrained(folder)
    return model


@torch.no_grad()
def assert_same_weights(path, expected, **options):
    model = partita.from_pretrained(path, dtype=expected.dtype, **options)
    for name, weight in expected.state_dict().items():
        path, _, attribute = name.rpartition(".")
        assert torch.equal(getattr(model.get_submodule(path), attribute), weight), name
    return model


def held_bytes(model):
    return sum(x.nbytes for x in (*model.parameters(), *model.buffers()))
