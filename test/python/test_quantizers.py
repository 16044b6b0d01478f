"""Files from quantisers that are too large for every environment. See docs/formats.md."""

import copy
import json
import os
import subprocess
import sys

import pytest
import torch
from checkpoints import assert_same_weights, by_layer, linears, small
from decoders import VOCABULARY, prompts_of

import partita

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


def _rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1e4, **settings}}


_SCALED = {"factor": 4.0, "original_max_position_embeddings": 32}
_GEMMA4 = {"num_hidden_layers": 4, "global_head_dim": 32}
_QWEN35 = {"num_hidden_layers": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16} | _rope(
    "default", partial_rotary_factor=0.5, mrope_section=[2, 1, 1], mrope_interleaved=True
)
ARCHITECTURES = [
    *((kind, {}) for kind in ("gemma", "gpt_oss", "olmo2", "qwen2_moe")),
    ("llama", _rope("llama3", **_SCALED, low_freq_factor=1.0, high_freq_factor=4.0)),
    ("llama", {"attention_bias": True}),
    ("mixtral", {"sliding_window": None}),
    ("qwen2", _rope("yarn", **_SCALED)),
    ("qwen3", {"tie_word_embeddings": True}),
    ("qwen3_moe", {"norm_topk_prob": True}),
    ("qwen3_5_text", _QWEN35),
    ("qwen3_5_moe_text", _QWEN35),
    ("gemma2", {"query_pre_attn_scalar": 16, "num_hidden_layers": 2}),
    ("gemma3_text", {"query_pre_attn_scalar": 16, "num_hidden_layers": 6, "layer_types": None}),
    ("gemma4_text", _GEMMA4 | {"use_double_wide_mlp": True, "num_experts": None}),
    (
        "gemma4_text",
        _GEMMA4
        | {
            "enable_moe_block": True,
            "top_k_experts": 2,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        },
    ),
    ("granite", {"attention_multiplier": 0.3, "residual_multiplier": 0.5, "logits_scaling": 3.0}),
    (
        "phi3",
        {"original_max_position_embeddings": 32}
        | _rope("longrope", long_factor=[2.0] * 8, short_factor=[1.3] * 8),
    ),
    ("smollm3", {"num_hidden_layers": 4, "sliding_window": None}),
]
# It needs its own copy of the `gguf` package, and the models have no tokenizers.
_CONVERT = """
import json, pathlib, sys
sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
import conversion, gguf
for folder in map(pathlib.Path, sys.argv[2:]):
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    converter = conversion.get_model_class(name)
    converter.set_vocab, converter.no_mtp = lambda self: None, True
    converter(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf", eager=True).write()
"""


@torch.no_grad()
def test_architectures_that_llama_cpp_converts(tmp_path):
    if not (source := os.environ.get("PARTITA_LLAMA_CPP")):
        pytest.skip("needs PARTITA_LLAMA_CPP, the folder of llama.cpp's source")
    ids, expected = torch.tensor(prompts_of(20)), {}
    for number, (kind, settings) in enumerate(ARCHITECTURES):
        model, folder = small(kind, **settings), tmp_path / f"{kind}-{number}"
        for weight in model.state_dict().values():
            weight += torch.randn_like(weight) / 20
        model.save_pretrained(folder)
        words = {"model": {"vocab": list(range(VOCABULARY))}, "added_tokens": []}
        (folder / "tokenizer.json").write_text(json.dumps(words))
        expected[folder] = model(ids).logits
    subprocess.run([sys.executable, "-c", _CONVERT, source, *expected], check=True)
    for folder, logits in expected.items():
        actual = partita.from_pretrained(folder / "model.gguf")(ids).logits
        assert torch.allclose(actual, logits, atol=1e-4), folder.name
