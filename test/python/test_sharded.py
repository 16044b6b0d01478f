"""A tensor that is its shards behaves as the whole one does."""

import copy
import io
import random

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from torch import nn

import partita
from partita.sharded.shards import Parts, split
from partita.sharded.tensor import Sharded, replace_contents


def _sharded(whole, dim, count=2):
    tensors = split(whole.detach(), dim, [whole.device] * count)
    return Sharded.of(Parts(tensors, dim, tuple(range(count))), whole.stride())


def _shard_in_place(model):
    for index, weight in enumerate(model.parameters()):
        replace_contents(weight, _sharded(weight, (0, None, weight.dim() - 1)[index % 3]))
    return model


def _random_view(rng, rank):
    a, b = rng.randrange(rank), rng.randrange(rank)
    return rng.choice(
        [
            lambda x: x,
            lambda x: x.transpose(a, b),
            lambda x: x.narrow(a, x.shape[a] // 2, (x.shape[a] + 1) // 2),
            lambda x: x.select(a, -1).unsqueeze(b),
            lambda x: x.movedim(a, 0)[::2],
            lambda x: x.data.detach(),
            lambda x: x.view(torch.int32).view(torch.float32),
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_views_read_and_write_as_those_of_the_whole(seed):
    rng = random.Random(seed)
    rank, count = rng.randint(1, 4), rng.randint(2, 3)
    dim, sizes = rng.choice([None, *range(rank)]), [rng.randint(1, 3) for _ in range(rank)]
    sizes[dim or 0] *= count
    order = rng.sample(range(rank), rank)
    whole = torch.empty_permuted(sizes, order).normal_()
    tensor = _sharded(whole, dim, count)
    for _ in range(4):
        first, second = _random_view(rng, rank), _random_view(rng, rank)
        ours, theirs = second(first(tensor)), second(first(whole))
        assert torch.equal(ours * 2 + ours, theirs * 2 + theirs)
        noise = torch.randn(theirs.shape[-1])
        write = rng.choice(
            [
                lambda x, noise: x.add_(noise),
                lambda x, noise: x.copy_(noise),
                lambda x, _: x.cumsum_(0),
                lambda x, _: torch.neg(x, out=x),
                lambda x, _: x.normal_(generator=torch.Generator().manual_seed(seed)),
            ]
        )
        assert write(ours, noise) is ours
        write(theirs, noise)
        assert tensor.tolist() == whole.tolist()


@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.AdamW(p, 0.1),
        lambda p: torch.optim.AdamW(p, 0.1, fused=True),
        lambda p: torch.optim.AdamW(p, 0.1, foreach=True),
        lambda p: torch.optim.SGD(p, 0.1, momentum=0.9),
    ],
)
def test_an_optimiser_and_hooks_that_came_before_go_on_working(make):
    reference = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
    model, x = copy.deepcopy(reference), torch.randn(3, 4)
    optimizers = [make(each.parameters()) for each in (model, reference)]
    for each in (model, reference):
        each[0].weight.register_hook(lambda gradient: gradient * 3)
    _shard_in_place(model)
    assert all(isinstance(p, Sharded) and isinstance(p, nn.Parameter) for p in model.parameters())
    for each, optimizer in zip((model, reference), optimizers):
        for _ in range(3):
            each(x).square().sum().backward()
            nn.utils.clip_grad_norm_(each.parameters(), 0.5)
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


def test_a_model_is_saved_and_copied_whole(tmp_path):
    reference = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2))
    reference[1].weight = reference[0].weight
    model, buffer = _shard_in_place(copy.deepcopy(reference)), io.BytesIO()
    torch.save(model.state_dict(), buffer)
    buffer.seek(0)
    safetensors.torch.save_model(model, tmp_path / "saved")
    loaded = copy.deepcopy(reference).apply(lambda m: getattr(m, "reset_parameters", int)())
    safetensors.torch.load_model(loaded, tmp_path / "saved")
    for state in (torch.load(buffer), loaded.state_dict(), copy.deepcopy(model).state_dict()):
        assert all(type(x) is torch.Tensor for x in state.values())
        torch.testing.assert_close(state, reference.state_dict(), rtol=0, atol=0)
    assert repr(model[2].weight) == repr(reference[2].weight)
    assert (model[2].weight.detach().numpy() == reference[2].weight.detach().numpy()).all()


def test_every_way_to_change_a_weight_arrives():
    reference = nn.Linear(4, 4)
    model, new = _shard_in_place(copy.deepcopy(reference)), nn.Linear(4, 4).state_dict()
    changes = [
        lambda m: m.load_state_dict(new),
        lambda m: m.state_dict()["weight"][1:3, 0].zero_(),
        lambda m: m.weight.data.__setitem__(torch.tensor([0, 3]), 5.0),
        lambda m: setattr(m.weight, "data", m.weight.data - 1),
        lambda m: m.double(),
        lambda m: setattr(m.weight, "data", torch.eye(4).double()),
    ]
    weight = model.weight
    for change in changes:
        change(model), change(reference)
        torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)
    assert model.weight is weight
    assert type(weight) is nn.Parameter


def test_a_graph_that_was_recorded_before_a_replacement_still_reaches_the_weight():
    model = _shard_in_place(nn.Linear(2, 2, bias=False))
    loss = model.weight.sum()
    model.weight.data = torch.zeros(2, 2)
    loss.backward()
    assert model.weight.grad.tolist() == [[1, 1], [1, 1]]


def test_writes_that_a_schema_does_not_declare_arrive():
    norms, x = [nn.BatchNorm1d(4) for _ in range(2)], torch.randn(3, 4)
    replace_contents(norms[0].running_mean, _sharded(norms[0].running_mean, None))
    for norm in norms:
        norm(x)
    assert torch.equal(norms[0].running_mean, norms[1].running_mean)

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.all_gather_into_tensor(gathered := _sharded(torch.zeros(3, 4), 1), x)
    finally:
        dist.destroy_process_group()
    assert torch.equal(gathered, x)


@pytest.mark.parametrize("options", [{"fused": True}, {"foreach": True}], ids=str)
def test_optimisers_over_lists_gather_nothing(options, monkeypatch):
    model = _shard_in_place(nn.Linear(4, 4))
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    before = model.weight.clone()
    with monkeypatch.context() as patch:
        patch.setattr(Sharded, "whole_storage", None)
        torch.optim.Adam(model.parameters(), 0.5, **options).step()
    torch.testing.assert_close(model.weight, before - 0.5)


def test_views_are_taken_in_inference_mode():
    tensor = _sharded(torch.eye(2), 1)
    with torch.inference_mode():
        assert tensor.t()[0].tolist() == [1, 0]


def test_a_change_of_shape_in_place_is_refused():
    with pytest.raises(partita.Error, match="split over devices"):
        _sharded(torch.eye(2), 0).unsqueeze_(0)
