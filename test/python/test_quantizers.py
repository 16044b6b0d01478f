"""Files from quantisers that are too large for every environment. See docs/formats.md."""

import copy
import json

import pytest
import torch
from checkpoints import assert_same_weights, by_layer, linears, small

pytestmark = pytest.mark.exhaustive


@torch.compiler.set_stance("force_eager")
def _auto_round(folder, layout, **settings):
    """Returns the model as it was, and the tensors in its files."""
    import tokenizers
    import transformers
    from safetensors.torch import load_file

    auto_round = pytest.importorskip("auto_round")
    # It keeps the other weights in bfloat16, and its decoder reorders no layer that widens.
    model = small(intermediate_size=64).bfloat16().half()
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    plain = {"iters": 0, "disable_opt_rtn": True, "group_size": 32, "device_map": "cpu"}
    rounder = auto_round.AutoRound(copy.deepcopy(model), tokenizer, **plain, **settings)
    rounder.quantize_and_save(str(folder), format=layout)
    (config,) = folder.rglob("config.json")
    files = config.parent.glob("*.safetensors")
    return model, config.parent, {k: x for file in files for k, x in load_file(file).items()}


@pytest.mark.parametrize(
    ("bits", "sym", "shuffles"),
    [(4, True, False), (4, False, True), (2, True, False), (3, True, False), (8, True, False)],
)
def test_gptq(bits, sym, shuffles, tmp_path):
    from safetensors.torch import save_file

    model, folder, tensors = _auto_round(tmp_path, "auto_gptq", bits=bits, sym=sym)
    from auto_round_extension.torch.qlinear_torch_zp import QuantLinear

    for name, layer in linears(model).items():
        rows, columns = layer.weight.shape
        if shuffles:
            tensors[f"{name}.g_idx"] = tensors[f"{name}.g_idx"][torch.randperm(columns)]
        theirs = QuantLinear(bits, 32, columns, rows, bias=False, g_idx=True)
        theirs.load_state_dict({key: tensors[f"{name}.{key}"] for key in theirs.state_dict()})
        layer.weight.data = theirs(torch.eye(columns)).T.half()
    if shuffles:
        (file,) = folder.glob("*.safetensors")
        file.unlink()
        save_file(tensors, file)
    assert_same_weights(folder, model)


@pytest.mark.parametrize("layout", ["auto_awq", "auto_round"])
def test_awq(layout, tmp_path):
    model, folder, tensors = _auto_round(tmp_path, layout, bits=4, sym=False)
    from auto_round.export.export_to_awq.utils import dequantize_gemm

    for name, layer in linears(model).items():
        parts = (tensors[f"{name}.{key}"] for key in ("qweight", "qzeros", "scales"))
        layer.weight.data = dequantize_gemm(*parts, 4, 32).T
    assert_same_weights(folder, model)


def test_modelopt_nvfp4(tmp_path):
    pytest.importorskip("modelopt")
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    def quantize(weight):
        packed, scale, overall = NVFP4QTensor.quantize(weight, 16)
        parts = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": overall}
        values = packed.dequantize(scale=scale, double_scale=overall, block_sizes={-1: 16})
        return parts | {"input_scale": torch.ones(())}, values

    model = by_layer(small("qwen3_moe"), tmp_path, quantize)
    settings = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    assert_same_weights(tmp_path, model)
