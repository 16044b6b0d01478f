"""A model leaves Python as text, and runs without it."""

import re

import pytest
import safetensors.torch
import torch
from comparison import assert_close_in_norm, assert_matches
from models import build, even_map, mlp
from running import run_folder
from torch import nn

import partita


@torch.no_grad()
def test_a_language_model_takes_any_batch_and_length(target, tmp_path):
    model, inputs = build("llama")
    sizes = ({0: torch.export.Dim("batch", max=8), 1: torch.export.Dim("length", max=32)},)
    example = (inputs["input_ids"],)
    partita.export(model, example, path=tmp_path, device_map=even_map(model), dynamic_shapes=sizes)
    text = (tmp_path / "model.mlir").read_text()
    assert "batch in [0, 8]" in text
    assert "modeling_llama.py" in text
    assert "@main(%input_ids: tensor<?x?xi64, #batch_length>)" in text
    assert re.search(r"%\S*layers\.0\.mlp\.up_proj\S* = partita\.matmul .*#batch", text)
    assert not re.search(r"%\d|, #partita\.sizes", text)
    for shape in ((1, 1), (3, 12)):
        ids = torch.randint(3, 99, shape)
        assert_close_in_norm(run_folder(tmp_path, target, [ids])[0], model(ids).logits)


class _Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(2)
        self.layers[1][0].weight = self.layers[0][0].weight
        self.offset = torch.arange(8.0)

    def forward(self, x, unused, *, scale, bias):
        return {"y": self.layers(x.t()) * scale + self.offset, "bias": bias.t(), "count": 3}


@torch.no_grad()
def test_the_signature_is_the_calls_tensors_in_order(one_target, tmp_path):
    model, x, unused, bias = _Odd(), torch.randn(2, 8).t(), torch.ones(3), torch.randn(2, 3)
    partita.export(model, (x, unused), {"bias": bias, "scale": 2}, path=tmp_path / "new")
    expected = model(x, unused, scale=2, bias=bias)
    results = run_folder(tmp_path / "new", one_target, [x.contiguous(), unused, bias])
    assert_matches(results, [expected["y"], expected["bias"]])
    saved = safetensors.torch.load_file(tmp_path / "new" / "model.safetensors")
    assert sorted(saved) == ["layers.0.0.bias", "layers.0.0.weight", "layers.1.0.bias"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (torch.linalg.svdvals, "not supported:\n.*svd"),
        (nn.Dropout(), "random numbers"),
        (lambda x: x if x.sum() > 0 else -x, "cannot export the model"),
    ],
    ids=["operator", "random", "branch"],
)
def test_a_refused_export_writes_nothing(model, message, tmp_path):
    with pytest.raises(partita.Error, match=message):
        partita.export(model, (torch.randn(3, 3),), path=tmp_path)
    assert not list(tmp_path.iterdir())


def _export_linear(folder, width=4):
    partita.export(nn.Linear(4, width), (torch.ones(1, 4),), path=folder)


@pytest.mark.parametrize("shard_size", ["1GB", "10KB"], ids=["one file", "sharded"])
def test_a_checkpoint_is_neither_replaced_nor_hidden(shard_size, tmp_path):
    _export_linear(tmp_path)
    build("llama")[0].save_pretrained(tmp_path, max_shard_size=shard_size)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(partita.Error, match="a checkpoint that export did not write"):
        _export_linear(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_weights_without_metadata_are_replaced_only_beside_their_program(tmp_path):
    _export_linear(tmp_path)
    file = tmp_path / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file(weights, file)
    _export_linear(tmp_path, width=3)
    _export_linear(tmp_path, width=2)
    assert safetensors.torch.load_file(file)["bias"].shape == (2,)
    safetensors.torch.save_file(weights | {"other": torch.ones(1)}, file)
    with pytest.raises(partita.Error, match="did not write"):
        _export_linear(tmp_path)


def test_the_files_have_the_usual_permissions(tmp_path):
    _export_linear(tmp_path)
    (tmp_path / "other").touch()
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
