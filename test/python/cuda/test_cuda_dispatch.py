"""Models that are already on GPUs, put there by `.cuda()` or by accelerate."""

import copy
import os
import subprocess
import sys
import textwrap

import accelerate
import pytest
import torch
import transformers
from comparison import assert_close_in_norm, assert_matches, computed_by_partita
from models import build, even_map, labelled, mlp, tokens

import partita

_LAST = torch.cuda.device_count() - 1


def _on(device, inputs):
    return {name: x.to(device) for name, x in inputs.items()}


@pytest.mark.parametrize("family", ["llama", "resnet"])
def test_a_model_on_one_gpu_trains(family):
    """Eager on a GPU takes fused attention and cuDNN's batch norm, and so does tracing."""
    reference, inputs = labelled(family)
    model = copy.deepcopy(reference).cuda(_LAST)
    compiled = partita.compile(model, strict=True)
    loss, expected = compiled(**_on(_LAST, inputs)).loss, reference(**inputs).loss
    (loss.cpu() + expected).backward()
    assert loss.device.index == _LAST
    assert_close_in_norm(loss, expected)
    gradients = ([w.grad.flatten() for w in m.parameters()] for m in (model, reference))
    assert_close_in_norm(*map(torch.cat, gradients))
    assert_matches(dict(model.named_buffers()), dict(reference.named_buffers()))


@pytest.mark.gpus(2)
@torch.no_grad()
def test_the_automatic_map_of_transformers(tmp_path):
    original, inputs = build("vit")
    original.save_pretrained(tmp_path)
    size = sum(weight.nbytes for weight in original.parameters())
    limits = {0: size * 4 // 5, 1: size}
    model = type(original).from_pretrained(tmp_path, device_map="auto", max_memory=limits)
    homes = {name: (weight.device.index,) for name, weight in model.named_parameters()}
    assert set(homes.values()) == {(0,), (1,)}

    model.compile(backend="partita", fullgraph=True)
    on_gpu = _on(0, inputs)
    logits = computed_by_partita(lambda: model(**on_gpu)).logits
    assert_close_in_norm(logits, original(**inputs).logits)
    assert logits.device.index == 0
    report = partita.last_report()
    assert (report.compilations, report.placement) == (1, homes)


@pytest.mark.parametrize("rest", ["cpu", "disk"])
@torch.no_grad()
def test_offloading(rest, tmp_path):
    model, x = mlp(4), torch.randn(3, 8)
    expected, layer_bytes = model(x), sum(w.nbytes for w in model[0].parameters())
    device_map = {"0": 0, "1": rest, "2": _LAST, "3": rest}
    accelerate.dispatch_model(model, device_map, offload_dir=tmp_path)
    compiled = partita.compile(model, strict=True)
    for call in (compiled, model, compiled, compiled):
        assert_matches(call(x.cuda()), expected)
        assert model[1][0].weight.is_meta
    assert (compiled.report().compilations, compiled.report().streamed_bytes) == (
        1,
        2 * layer_bytes,
    )


@pytest.mark.gpus(2)
def test_a_dispatched_model_generates():
    reference, prompt = build("llama")[0], tokens(2, 5)
    device_map = even_map(reference) | {"model.layers.0": "cpu"}
    compiled = partita.compile(
        accelerate.dispatch_model(copy.deepcopy(reference), device_map), strict=True
    )
    expected = reference.generate(prompt, max_new_tokens=4)
    assert_matches(compiled.generate(prompt.cuda(), max_new_tokens=4), expected)
    assert compiled.report().compilations == 2


@pytest.mark.gpus(2)
def test_a_dispatched_model_trains():
    reference, batches = mlp(4), torch.randn(3, 5, 8)
    model = accelerate.dispatch_model(copy.deepcopy(reference), {"0": 0, "1": 1, "2": 1, "3": 0})
    for module, device in ((partita.compile(model, strict=True), "cuda"), (reference, "cpu")):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.9)
        for batch in batches.to(device):
            optimizer.zero_grad()
            module(batch).square().sum().backward()
            optimizer.step()
    assert_matches(model.state_dict(), reference.state_dict())


@pytest.mark.gpus(2)
@torch.no_grad()
def test_four_bit_weights_that_are_loaded_onto_gpus(tmp_path):
    pytest.importorskip("bitsandbytes")
    original, inputs = build("llama")
    original.save_pretrained(tmp_path)
    config = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True)
    model = type(original).from_pretrained(
        tmp_path, quantization_config=config, device_map=even_map(original)
    )
    expected = model(**_on(0, inputs)).logits.cpu()
    assert_close_in_norm(partita.compile(model, strict=True)(**_on(0, inputs)).logits, expected)


@torch.no_grad()
def test_calls_follow_the_current_stream():
    """The simulator reports any order that is missing between these operators and the calls."""
    reference, batches = mlp(2), torch.randn(4, 3, 8)
    model = accelerate.dispatch_model(copy.deepcopy(reference), {"0": 0, "1": _LAST})
    compiled, on_gpu = partita.compile(model, strict=True), batches.cuda()
    torch.cuda.synchronize(_LAST)
    results = []
    for batch in on_gpu:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x = batch * 2
            results.append(compiled(x) + 1)
            x.zero_()
    torch.cuda.synchronize()
    assert_matches(torch.stack(results), reference(batches * 2) + 1)


@pytest.mark.gpus(2)
def test_tensors_in_expandable_segments_cross_between_gpus():
    """Peer access does not cover them. The allocator is chosen once, so this takes a process."""
    source = """
        import partita, torch

        def function(x, y):
            return x.to(1) + y, (y * 2).to(0)

        compiled = partita.compile(function, strict=True)
        for x, y in torch.randn(4, 2, 64):
            results = [result.cpu() for result in compiled(x.cuda(0), y.cuda(1))]
            torch.testing.assert_close(results, [x + y, y * 2])
        assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    """
    env = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    subprocess.run([sys.executable, "-c", textwrap.dedent(source)], env=env, check=True)
