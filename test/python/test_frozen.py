"""Under `freeze`, weights are repacked once for all graphs, and again when one changes."""

import copy

import pytest
import safetensors.torch
import torch
from comparison import assert_matches, compile_strictly, options_for
from models import mlp
from torch import nn

import partita
from partita.execution import repacking


def _model():
    return nn.Sequential(nn.Conv2d(16, 16, 3), nn.Flatten(), nn.Linear(64, 64)).eval()


def _renew_at_the_old_address(model):
    values, device = model[2].weight.cpu().numpy().copy(), model[2].weight.device
    model[2].weight = None
    model[2].weight = nn.Parameter(torch.tensor(-values, device=device))


@torch.no_grad()
@pytest.mark.parametrize("is_mapped", [False, True])
def test_no_call_sees_an_old_weight(is_mapped, target, tmp_path):
    model, x, other = _model(), torch.randn(32, 16, 4, 4), _model().state_dict()
    reference = copy.deepcopy(model)
    if is_mapped:
        safetensors.torch.save_file(model.state_dict(), tmp_path / "weights")
        model.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"), assign=True)
    both = [compile_strictly(model, target, freeze=True) for _ in range(2)]
    for change in [
        lambda m: None,
        lambda m: m[2].weight.data[3].zero_(),
        lambda m: m[0].weight.data.mul_(2),
        lambda m: m.load_state_dict(other),
        _renew_at_the_old_address,
        _renew_at_the_old_address,
    ]:
        change(model), change(reference)
        for compiled in both:
            assert_matches(compiled(x), reference(x))


@pytest.mark.parametrize("width", [1, 2])
def test_the_writes_of_a_compiled_step_are_seen(width, one_target):
    model, x = mlp(2, width=64), torch.randn(32, 64)
    options = options_for(one_target) | {"tensor_parallel": width}
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    step = partita.compile_step(model, optimizer, lambda m, x: m(x).square().mean(), **options)
    frozen = partita.compile(model, freeze=True, **options)
    for _ in range(4):
        step(x)
        with torch.no_grad():
            assert_matches(frozen(x), copy.deepcopy(model).cpu()(x))


@torch.no_grad()
def test_graphs_share_what_is_repacked(monkeypatch):
    model = nn.Linear(64, 64)
    compiled, held = compile_strictly(model, "host", freeze=True), set()
    for shape in [(32, 64), (1, 32, 64), (32, 64)]:
        x = torch.randn(shape)
        assert_matches(compiled(x), model(x))
        held.add(compiled.report().devices[0].weight_bytes)
        monkeypatch.setattr("partita.native.owners.Parameters.invalidate", None)
    assert len(held) == 1


@torch.no_grad()
def test_a_gpu_counts_filters_beside_their_originals(gpu_target):
    model, x = nn.Conv2d(32, 32, 3, bias=False).half().eval(), torch.randn(1, 32, 8, 8).half()
    compiled = compile_strictly(model, gpu_target, freeze=True)
    compiled(x.cuda() if gpu_target == "cuda" else x)
    assert compiled.report().devices[0].weight_bytes == 2 * model.weight.nbytes


@torch.no_grad()
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("when", ["before", "between"])
@pytest.mark.parametrize("lend", [torch.Tensor.numpy, torch.from_dlpack])
def test_a_write_through_lent_memory_is_seen(freeze, when, lend, monkeypatch):
    monkeypatch.setattr(repacking, "_LEAST_BYTES", 0)
    model, x = nn.Linear(64, 64), torch.randn(32, 64)
    compiled = compile_strictly(model, "host", freeze=freeze)
    if when == "between":
        compiled(x)
    array = lend(model.weight.detach())
    for _ in range(2):
        result = compiled(x)
        assert_matches(result, x @ torch.asarray(array, copy=True).T + model.bias)
        array *= 2
    assert any("outside PyTorch" in line for line in compiled.report().fallbacks) == freeze


@torch.no_grad()
def test_weights_are_repacked_by_default_where_that_pays_and_fits(monkeypatch):
    monkeypatch.setattr(repacking, "_LEAST_BYTES", 0)
    size = 4 * 128 * 128

    def copies(compiled, rows):
        x = torch.randn(rows, 128)
        assert_matches(compiled(x), x @ compiled.weight.clone().T)
        return 1 + any(x.repacks for x in compiled._backend._compiler._repacking._programs)

    def new(**options):
        return compile_strictly(nn.Linear(128, 128, bias=False), "host", **options)

    assert copies(new(), 1) == 1
    assert copies(new(max_memory={0: 3 * size}), 32) == 1
    limited = new(max_memory={0: 6 * size})
    assert copies(limited, 32) == 2
    with pytest.raises(partita.Error, match="limit"):
        copies(limited, 600)
    assert copies(limited, 32) == 1
    steady = new()
    assert [copies(steady, rows) for rows in (32, 1) * 4] == [2] * 8
    changing = new()
    for expected in (2, 2, 2, 1):
        assert copies(changing, 32) == expected
        changing.weight.data.mul_(2)
