"""A model's programs take their memory from PyTorch, share it, and give it back."""

import copy
import gc

import accelerate
import pytest
import torch
from comparison import assert_matches
from models import mlp
from torch import nn

import partita

_MIB = 1 << 20


def _wide():
    return nn.Sequential(nn.Linear(8, 4096), nn.Linear(4096, 8)).requires_grad_(False)


def _allocated(gpu=0):
    gc.collect()
    return torch.cuda.memory_allocated(gpu)


def test_all_graphs_share_one_arena_which_is_freed_with_the_model():
    model = _wide().cuda()
    before, compiled = _allocated(), partita.compile(model, strict=True)
    for shape in [(128, 8), (1, 128, 8), (1, 1, 128, 8)]:
        compiled(torch.randn(shape).cuda())
    assert 2 * _MIB <= _allocated() - before < 4 * _MIB
    del compiled
    assert _allocated() == before


def test_a_call_without_memory_leaves_the_model_usable():
    reference, x = _wide(), torch.randn(4, 8)
    compiled = partita.compile(copy.deepcopy(reference).cuda(), strict=True)
    assert_matches(compiled(x.cuda()), reference(x))
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 24 * _MIB) / total)
    try:
        with pytest.raises(partita.Error, match="no room"):
            compiled(torch.zeros(4096, 8, device="cuda"))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_matches(compiled(x.cuda()), reference(x))


@pytest.mark.gpus(2)
@torch.no_grad()
def test_a_split_weight_leaves_no_whole_copy():
    before = [_allocated(gpu) for gpu in (0, 1)]
    model = mlp(2, width=512).cuda()
    compiled = partita.compile(model, tensor_parallel=2, strict=True)
    compiled(torch.ones(1, 512))
    for gpu in (0, 1):
        assert _MIB <= _allocated(gpu) - before[gpu] < 1.1 * _MIB


@torch.no_grad()
def test_the_planner_counts_the_models_own_memory_as_free(monkeypatch):
    torch.cuda.empty_cache()
    model, x = mlp(4, width=2048).cuda(), torch.ones(1, 2048, device="cuda")
    total = torch.cuda.mem_get_info()[1]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (16 * _MIB, total))
    compiled = partita.compile(model, "auto", devices=1, strict=True)
    compiled(x)
    assert compiled.report().streamed_bytes == 0


def test_training_fetches_offloaded_weights_again():
    reference, x = mlp(3, width=64), torch.randn(2, 64)
    reference[1:].requires_grad_(False)
    model = accelerate.dispatch_model(copy.deepcopy(reference), {"0": 0, "1": "cpu", "2": "cpu"})
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        loss = partita.compile(model, strict=True)(x.cuda()).sum()
    assert not [x for x in saved if x.is_cuda and x.shape == (64, 64)]
    loss.backward(), reference(x).sum().backward()
    assert_matches(model[0][0].weight.grad, reference[0][0].weight.grad)


@torch.no_grad()
def test_a_users_graph_keeps_its_memory():
    reference = nn.Sequential(nn.Embedding(9, 8), *_wide())
    compiled = partita.compile(copy.deepcopy(reference).cuda(), strict=True)
    tokens = torch.zeros(4, dtype=torch.long, device="cuda")
    torch._dynamo.mark_dynamic(tokens, 0)
    compiled(tokens)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = compiled(tokens)
    compiled(torch.zeros(200, dtype=torch.long, device="cuda"))
    torch.cuda.empty_cache()
    tokens.fill_(5)
    graph.replay()
    assert_matches(result, reference(tokens.cpu()))
