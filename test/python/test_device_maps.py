"""Device maps, given by the user or left by accelerate."""

import accelerate
import pytest
import torch
from comparison import (
    assert_close_in_norm,
    assert_matches,
    check_function,
    compile_strictly,
    computed_by_partita,
    options_for,
)
from models import build, even_map, mlp
from torch import nn
from torch._inductor import config as inductor_config
from torch._subclasses import FakeTensorMode

import partita
from partita.adapters import accelerate as adapter
from partita.backend import backend
from partita.capture.naming import ModelNames
from partita.device_map import look_up
from partita.options import Options


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def _placement(model, device_map, target, **options):
    compiled = check_function(model, target, (torch.randn(2, 8),), device_map=device_map, **options)
    return compiled.report().placement


def test_the_most_specific_key_wins(one_target):
    device_map = {"": "cuda:0", "1": torch.device("cuda", 1), "11.0.weight": "cpu:1", "2": "1"}
    placement = _placement(mlp(12), device_map, one_target)
    on_second = [name for name, devices in placement.items() if 1 in devices and "weight" in name]
    assert on_second == ["1.0.weight", "2.0.weight", "11.0.weight"]


@pytest.mark.parametrize("count", [1, 2, 4, 8])
def test_each_device_runs_its_layers(count, target):
    device_map = {str(layer): layer * count // 8 for layer in range(8)}
    report = check_function(mlp(8), target, (torch.randn(2, 8),), device_map=device_map).report()
    assert report.transfers == count - 1
    assert [device.weight_bytes for device in report.devices] == [8 // count * 72 * 4] * count
    assert all(device.kernels for device in report.devices)


@pytest.mark.parametrize(
    ("config", "setting"),
    [
        (inductor_config, "freezing"),
        (torch._dynamo.config, "prepare_freezing"),
        (torch._dynamo.config, "install_free_tensors"),
    ],
)
def test_settings_meant_for_inductor_leave_weights_their_names(config, setting, one_target):
    with config.patch({setting: True}):
        assert _placement(mlp(2), {"0": 0, "1": 1}, one_target)["1.0.weight"] == (1,)


def test_a_weight_with_a_static_address_keeps_its_name(one_target):
    model = mlp(2)
    torch._dynamo.mark_static_address(model[1][0].weight, guard=True)
    assert _placement(model, {"0": 0, "1": 1}, one_target)["1.0.weight"] == (1,)


def test_logical_devices_may_share_a_gpu(target):
    assert _placement(mlp(2), {"0": 0, "1": 1}, target, devices=[0, 0])["1.0.bias"] == (1,)


def test_offloaded_weights_are_used_on_the_first_device(target):
    placement = _placement(mlp(3), {"0": 1, "1": "cpu", "2": "disk"}, target)
    assert set(placement.values()) == {(1,)}


def test_a_tied_weight_is_one_weight(one_target):
    model = mlp(2)
    model[1][0].weight = model[0][0].weight
    placement = _placement(model, {"0": 0, "1": 1}, one_target)
    assert placement["0.0.weight"] == placement["1.0.weight"] == (0, 1)


def test_a_key_that_names_nothing_gets_the_nearest_name():
    model = nn.ModuleDict({"encoder": mlp(1), "head": mlp(1)})
    with pytest.warns(UserWarning, match="'encodr' names nothing; the nearest name is 'encoder'"):
        partita.compile(model, {"": 0, "encodr": 0}, "host")


@pytest.mark.parametrize(
    "size", [123, "2KiB", "1.5GiB", "3mib", "2KB", "2GB", "16Mb", "16gb", "0.5MB"], ids=str
)
def test_sizes_mean_what_they_do_to_accelerate(size):
    limits = Options(max_memory={0: size}).max_memory
    assert limits == {0: accelerate.utils.convert_file_size_to_int(size)}


def _dispatch_over_cpus(model, device_map):
    """accelerate cannot move a weight to cpu:N, so this relabels its hooks."""
    accelerate.dispatch_model(model, dict.fromkeys(device_map, "cpu"), force_hooks=True)
    for name, device in device_map.items():
        model.get_submodule(name)._hf_hook.execution_device = f"cpu:{device}"


def test_the_back_end_follows_accelerates_hooks(target):
    model, x = mlp(4), torch.randn(2, 8)
    expected = model(x)
    _dispatch_over_cpus(model, {"0": 0, "1": 1, "2": 1, "3": 0})
    model.compile(backend=backend, fullgraph=True, options=options_for(target))
    assert_matches(computed_by_partita(lambda: model(x)), expected)
    report = partita.last_report()
    assert [report.placement[f"{layer}.0.weight"] for layer in range(4)] == [(0,), (1,), (1,), (0,)]
    assert (report.compilations, report.transfers) == (1, 2)


def test_a_model_offloaded_by_from_pretrained(one_target, tmp_path):
    original, inputs = build("llama")
    expected = original(**inputs).logits
    original.save_pretrained(tmp_path)
    device_map = {key: "disk" if ".layers." in key else "cpu" for key in even_map(original)}
    model = type(original).from_pretrained(tmp_path, device_map=device_map, offload_folder=tmp_path)
    compiled = compile_strictly(model, one_target)
    for call in (compiled, model, compiled):
        assert_close_in_norm(call(**inputs).logits, expected)
        assert all(weight.is_meta for weight in model.model.layers.parameters())
    assert compiled.report().compilations == 1


@pytest.mark.parametrize("preload", [None, ["Sequential"]])
def test_a_model_offloaded_to_accelerates_own_files(preload, one_target, tmp_path):
    model, x = mlp(2).bfloat16(), torch.randn(2, 8).bfloat16()
    expected = model(x)
    accelerate.disk_offload(model, tmp_path, "cpu", preload_module_classes=preload)
    assert_matches(compile_strictly(model, one_target)(x), expected)
    assert_matches(model(x), expected)


def test_an_offloaded_weight_may_be_replaced(one_target, tmp_path):
    model, x = mlp(2), torch.randn(2, 8)
    accelerate.disk_offload(model, tmp_path, "cpu")
    compiled, hook = compile_strictly(model, one_target), model[0][0]._hf_hook
    assert_matches(compiled(x), model(x))
    for _ in range(2):
        hook.weights_map.dataset.state_dict["0.0.weight"] = torch.randn(8, 8)
        assert_matches(compiled(x), model(x))
    hook.weights_map = mlp(1)[0][0].state_dict()
    assert_matches(compiled(x), model(x))


def test_other_back_ends_see_accelerates_hooks_unchanged(monkeypatch):
    for name in ("_traced_pre_forward", "_traced_post_forward"):
        monkeypatch.setattr(getattr(adapter, name), "__code__", _give_nothing.__code__)
    model, x = mlp(1), torch.randn(2, 8)
    expected = model(x)
    _dispatch_over_cpus(model, {"0": 0})
    assert_matches(torch.compile(model, backend="eager")(x), expected)


def _give_nothing(*args, **kwargs):
    return None


def test_weights_that_every_call_must_copy_get_a_warning(monkeypatch):
    # No real tensor is on cpu:1, so it stands for a GPU.
    monkeypatch.setattr(Options, "torch_device", lambda *_: torch.device("cpu", 1))
    model, x = mlp(1), torch.randn(2, 8)
    with pytest.warns(UserWarning, match="every call copies them"):
        result = torch.compile(model, backend=backend, options={"target": "host"})(x)
    assert_matches(result, model(x))


def test_the_map_is_read_from_the_gpus_that_hold_the_weights():
    with FakeTensorMode():
        model = mlp(2)
        for layer, gpu in zip(model, (1, 0)):
            for name, weight in layer[0].named_parameters():
                moved = torch.empty(weight.shape, device=f"cuda:{gpu}")
                setattr(layer[0], name, nn.Parameter(moved, requires_grad=False))
    device_map = ModelNames([model], Options(target="host")).device_map
    assert [look_up(device_map, name) for name, _ in model.named_parameters()] == [1, 1, 0, 0]
