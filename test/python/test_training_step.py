"""`compile_step` leaves the weights and the optimiser's state that PyTorch's own loop does."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_close_in_norm, assert_matches, options_for, with_comparable_dropout
from models import even_map, labelled, mlp
from torch import nn
from torch.optim import SGD, Adam, AdamW
from torch.utils.checkpoint import checkpoint

import partita


def _regression(model, x, y):
    return F.mse_loss(model(x), y)


def _own_loss(model, **inputs):
    return model(**inputs).loss


def _eager_step(model, optimizer, loss_fn, max_grad_norm=None):
    def step(*args, **kwargs):
        optimizer.zero_grad()
        loss = loss_fn(model, *args, **kwargs)
        loss.backward()
        if max_grad_norm:
            nn.utils.clip_grad_norm_(
                [p for g in optimizer.param_groups for p in g["params"]], max_grad_norm
            )
        optimizer.step()
        return loss.detach()

    return step


def _compile(model, optimizer, target, *args, **options):
    return partita.compile_step(model, optimizer, *args, **options_for(target, 8) | options)


def _groups(model):
    weights = [p for p in model.parameters() if p.dim() > 1]
    biases = [p for p in model.parameters() if p.dim() == 1]
    return [{"params": weights}, {"params": biases[1:], "weight_decay": 0, "lr": 0.03}]


def _check_optimizer(make, target, **options):
    reference = mlp(3)
    reference[2][0].weight = reference[0][0].weight
    model = copy.deepcopy(reference)
    optimizers = [make(_groups(m)) for m in (model, reference)]
    schedules = [
        torch.optim.lr_scheduler.OneCycleLR(o, 0.05, 9, cycle_momentum=False) for o in optimizers
    ]
    step = _compile(model, optimizers[0], target, _regression, **options)
    eager = _eager_step(reference, optimizers[1], _regression, options.get("max_grad_norm"))
    for x, y in torch.randn(4, 2, 6, 8):
        assert_matches(step(x, y), eager(x, y))
        for schedule in schedules:
            schedule.step()
    assert_matches(model.state_dict(), reference.state_dict())
    assert_matches(*(optimizer.state_dict() for optimizer in optimizers))
    assert step.report().compilations == 1
    assert all(p.grad is None for p in model.parameters())
    return step.report()


_STAGES = {"0": 0, "1": 0, "2": 1}


def test_adamw_in_microbatches(target):
    report = _check_optimizer(AdamW, target, device_map=_STAGES, microbatches=3, max_grad_norm=0.05)
    assert report.transfers >= 6


@pytest.mark.parametrize(
    "make",
    [
        lambda groups: Adam(groups, weight_decay=0.1, amsgrad=True, maximize=True),
        lambda groups: SGD(groups, weight_decay=0.1),
        lambda groups: SGD(groups, momentum=0.9, dampening=0.2),
        lambda groups: SGD(groups, momentum=0.9, nesterov=True),
    ],
    ids=["amsgrad", "sgd", "dampening", "nesterov"],
)
def test_optimizers(make, one_target):
    _check_optimizer(make, one_target, device_map=_STAGES)


def test_tensor_parallel(one_target):
    assert _check_optimizer(AdamW, one_target, tensor_parallel=2).collectives


def _check_family(family, target, **options):
    reference, inputs = labelled(family)
    with_comparable_dropout(reference, target)
    model = copy.deepcopy(reference)
    optimizers = [SGD(m.parameters(), 0.05, 0.9) for m in (model, reference)]
    step = _compile(model, optimizers[0], target, device_map=even_map(model), **options)
    for call in (step, _eager_step(reference, optimizers[1], _own_loss)):
        torch.manual_seed(1)
        for _ in range(2):
            call(**inputs)
    momenta = [[s["momentum_buffer"] for s in o.state_dict()["state"].values()] for o in optimizers]
    for pair in (momenta, [m.state_dict().values() for m in (model, reference)]):
        assert_close_in_norm(*(torch.cat([x.cpu().flatten() for x in xs]) for xs in pair))


def test_llama_weighs_microbatches_by_their_tokens(one_target):
    _check_family("llama", one_target, microbatches=2)


@pytest.mark.filterwarnings("error:.*the batch runs whole")
def test_microbatches_of_changing_batches(one_target):
    def loss_fn(model, x, labels):
        return F.cross_entropy(model(x).flatten(0, 1), labels.flatten())

    reference = mlp(3)
    model = copy.deepcopy(reference)
    optimizers = [SGD(m.parameters(), 0.1) for m in (model, reference)]
    step = _compile(model, optimizers[0], one_target, loss_fn, device_map=_STAGES, microbatches=4)
    eager = _eager_step(reference, optimizers[1], loss_fn)
    for shape in [(8, 3), (6, 5), (3, 7), (9, 2), (1, 5)]:
        x, labels = torch.randn(*shape, 8), torch.randint(8, shape)
        assert_matches(step(x, labels), eager(x, labels))
    assert_matches(model.state_dict(), reference.state_dict())


@pytest.mark.exhaustive
def test_routed_experts_take_the_batch_whole(one_target):
    with pytest.warns(UserWarning, match="the batch runs whole"):
        _check_family("mixtral", one_target, microbatches=2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["vit", "bert", "gpt2", "llama", "t5", "resnet", "mixtral"])
def test_family(family, target):
    _check_family(family, target, microbatches=1 if family in ("resnet", "mixtral") else 2)


def test_resumes_from_eager_with_other_sizes(one_target):
    reference = nn.Sequential(nn.Linear(8, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(0.3))
    with_comparable_dropout(reference, one_target)
    optimizer = AdamW(reference.parameters())
    eager = _eager_step(reference, optimizer, _regression)
    reference[1].bias.requires_grad_(False)
    eager(*torch.randn(2, 5, 8))
    reference[1].bias.requires_grad_(True)

    model = copy.deepcopy(reference)
    resumed = AdamW(model.parameters())
    step = _compile(model, resumed, one_target, _regression)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    for rows in (5, 7, 12):
        batch = torch.randn(2, rows, 8)
        for call in (step, eager):
            torch.manual_seed(rows)
            call(*batch)
    assert_matches(model.state_dict(), reference.state_dict())
    assert_matches(
        dict(sorted(resumed.state_dict()["state"].items())),
        dict(sorted(optimizer.state_dict()["state"].items())),
    )
    assert step.report().compilations == 2


def _held(step, device):
    report = step.report().devices[device]
    return report.peak_bytes - report.weight_bytes


def test_saved_activations_do_not_grow_with_the_microbatches(one_target):
    def held(count):
        model = nn.Sequential(nn.Linear(1, 8), mlp(6), nn.Linear(8, 1))
        device_map = {"": 0, "1.4": 1, "1.5": 1, "2": 1}
        step = _compile(
            model,
            SGD(model.parameters()),
            one_target,
            _regression,
            device_map=device_map,
            microbatches=count,
        )
        x = torch.randn(512 * count, 1)
        step(x, x)
        return _held(step, 0) - x.nbytes

    assert held(8) < 1.25 * held(3)


def test_checkpoints_save_memory(one_target):
    def held(run_block):
        model, x = nn.Sequential(*(mlp(4) for _ in range(4))), torch.randn(4096, 8)

        def loss_fn(model, x):
            for block in model:
                x = run_block(block, x)
            return x.sum()

        step = _compile(model, SGD(model.parameters()), one_target, loss_fn)
        step(x)
        return _held(step, 0)

    assert held(partial(checkpoint, use_reentrant=False)) < 0.7 * held(lambda block, x: block(x))


def test_plans_room_for_the_state(one_target):
    model, batch = mlp(4, 64), torch.randn(2, 2, 64)
    weights = sum(p.nbytes for p in model.parameters())

    def run(limit):
        options = {"device_map": "auto", "max_memory": {0: limit, 1: limit}, "devices": 2}
        step = partita.compile_step(
            model, AdamW(model.parameters()), _regression, target=one_target, **options
        )
        step(*batch)
        return step.report().devices

    assert all(weights < device.peak_bytes <= 2 * weights for device in run(2 * weights))
    with pytest.raises(partita.Error, match="does not fit for training"):
        run(weights)


def test_a_compiled_model_keeps_its_options(one_target):
    model = partita.compile(mlp(2), {"0": 0, "1": 1}, **options_for(one_target))
    step = partita.compile_step(model, SGD(model.parameters()), _regression)
    step(*torch.randn(2, 3, 8))
    assert step.report().placement["1.0.weight"] == (1,)


def test_refusals():
    model, x = mlp(2), torch.randn(3, 8)
    optimizer = SGD(model.parameters())

    def refuses(message, *args, **options):
        with pytest.raises(partita.Error, match=message):
            _compile(model, args[0], "host", *args[1:], **options)(x)

    refuses("not for RMSprop", torch.optim.RMSprop(model.parameters()))
    refuses(r"loss of one element, but gets a tensor of shape \[3, 8\]", optimizer)
    refuses("needs a loss", optimizer, lambda model, x: None)
    refuses("freeze", optimizer, freeze=True)
    refuses("max_grad_norm", optimizer, max_grad_norm=-1)
    refuses("none of the optimiser's", SGD(mlp(1).parameters()), lambda model, x: model(x).sum())
    stale = SGD(model.parameters(), momentum=0.9)
    stale.state[model[0][0].bias]["momentum_buffer"] = torch.zeros(3)
    refuses(r"momentum_buffer is a torch.float32 of \[3\]", stale, lambda m, x: m(x).sum())
    offloaded = {"0": 0, "1": "cpu"}
    refuses(
        "cannot be trained: 1.0.weight", optimizer, lambda m, x: m(x).sum(), device_map=offloaded
    )
    refuses(
        "a step must be compiled whole, but there is a graph break",
        optimizer,
        lambda m, x: m(x).sum() if x.sum() > 0 else None,
    )
    for register in ("register_hook", "register_post_accumulate_grad_hook"):
        with getattr(model[1][0].bias, register)(lambda _: None):
            refuses("gradient hooks of 1.0.bias", optimizer, lambda m, x: m(x).sum())


class _Shifting(nn.Linear):
    def forward(self, pool, tail):
        pool.mul_(2)
        return super().forward(tail + pool.as_strided((4,), (1,), 1)).square().sum()


def _call(model, *args):
    return model(*args)


def test_inputs_that_come_to_overlap(one_target):
    reference = _Shifting(4, 3)
    model, seen = copy.deepcopy(reference), []
    ours = _compile(model, SGD(model.parameters(), 0.001), one_target)
    for step in (ours, _eager_step(reference, SGD(reference.parameters(), 0.001), _call)):
        pool = torch.arange(8.0)
        calls = [(pool[:6].clone(), pool[:4].clone()), (pool[:6], pool[3:7]), (pool[2:], pool[:4])]
        seen.append([[step(*call) for call in calls], pool])
    assert_matches([*seen[0], model.weight], [*seen[1], reference.weight])


def test_an_input_that_lies_in_a_weight_is_read_before_the_update(one_target):
    reference = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    model, y = copy.deepcopy(reference), torch.randn(8, 8)
    ours = _compile(model, SGD(model.parameters(), 0.5), one_target, _regression)
    theirs = _eager_step(reference, SGD(reference.parameters(), 0.5), _regression)
    for step, own in ((ours, model), (theirs, reference)):
        step(y + 1, y), step(own[2].weight.detach(), y)
    assert_matches(model.state_dict(), reference.state_dict())


def test_weights_may_interleave_but_not_overlap():
    reference = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model, x = copy.deepcopy(reference), torch.randn(3, 4)
    both = torch.cat([layer.weight.detach() for layer in model], 1)
    model[0].weight.data, model[1].weight.data = both.chunk(2, 1)
    step = _compile(model, SGD(model.parameters(), 0.5), "host", _regression)
    step(x, x), _eager_step(reference, SGD(reference.parameters(), 0.5), _regression)(x, x)
    model[1].bias.data, before = model[0].bias.data, reference[0].state_dict()
    with pytest.raises(partita.Error, match=r"both 0\.bias and 1\.bias, which share memory"):
        step(x, x)
    assert_matches(model[0].state_dict(), before)
