"""Steady calls replay CUDA graphs. The setting `strict` turns any fallback into an error."""

import copy

import pytest
import torch
import transformers
from comparison import assert_close_in_norm, assert_matches, compile_strictly
from driver_calls import take_calls
from models import VOCABULARY, build, mlp, tokens

import partita

STEADY_CALLS = {
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuCtxSetCurrent",
    "cuGraphExecKernelNodeSetParams_v2",
    "cuGraphExecMemcpyNodeSetParams",
    "cuGraphLaunch",
    # Python gives the simulator no streams, so the call waits.
    "cuStreamSynchronize",
}


@pytest.fixture(autouse=True)
def _strict(monkeypatch):
    monkeypatch.setenv("PARTITA_CUDA_GRAPHS", "strict")


@torch.no_grad()
def test_decoding_on_two_devices(gpu_target):
    model, _ = build("llama")
    reference = copy.deepcopy(model)
    caches = [transformers.StaticCache(model.config, 16) for _ in range(2)]
    compiled = compile_strictly(model, gpu_target, {"model.layers.1": 1, "": 0})
    # Results are kept, so that each call has new addresses.
    results = []
    for token in tokens(5, 1, 1):
        expected = reference(token, past_key_values=caches[0]).logits
        if results and gpu_target == "sim":
            take_calls()
        results.append(compiled(token, past_key_values=caches[1]).logits)
        assert_close_in_norm(results[-1], expected)
    if gpu_target == "sim":
        calls = take_calls()
        assert set(calls) <= STEADY_CALLS | {"cuEventSynchronize"}
        # The cache is written once each device has checked its indices.
        assert calls["cuGraphLaunch"] == calls["cuEventSynchronize"] == 2
        assert calls["cuStreamSynchronize"] == 1

    with pytest.raises(partita.Error, match="index"):
        compiled(torch.tensor([[VOCABULARY]]), past_key_values=caches[1])


def test_a_token_of_generate_is_one_launch(gpu_target):
    if gpu_target != "sim":
        pytest.skip("only the simulator counts calls")
    model, prompt, tokens_calls = build("llama")[0], tokens(1, 3), []
    expected = model.generate(prompt, max_new_tokens=6)

    def count(_, scores):
        tokens_calls.append(take_calls())
        return scores

    compiled = compile_strictly(model, gpu_target, {"model.layers.1": 1, "": 0})
    assert torch.equal(
        compiled.generate(prompt, max_new_tokens=6, logits_processor=[count]), expected
    )
    for calls in tokens_calls[3:]:
        assert set(calls) <= STEADY_CALLS | {"cuEventSynchronize"}
        assert calls["cuGraphLaunch"] == 1


@pytest.mark.parametrize(
    "options",
    [{"tensor_parallel": 2, "freeze": True}, {"device_map": {"0": "cpu", "": 0}}],
    ids=["collectives", "offloading"],
)
@torch.no_grad()
def test_graphs_between_other_steps(gpu_target, options):
    model = mlp()
    reference, compiled = copy.deepcopy(model), compile_strictly(model, gpu_target, **options)
    inputs = [torch.randn(3, 8) for _ in range(4)]
    assert_matches([compiled(x) for x in inputs], [reference(x) for x in inputs])
