"""What each rank of test_ddp.py runs: `ddp_ranks.py TARGET CHECK...`, over the group BACKEND.

Every rank can compute the reference, a single process that sees all of the data.
"""

import copy
import datetime
import os
import sys
import time
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from comparison import assert_matches
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel as DDP

import partita

TIMEOUT_SECONDS = 60
STAGES = {"layers.0": 0, "layers.1": 0, "layers.2": 1, "head": 1}


class Model(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).tanh()
            x = x * torch.where(x <= 0.5, 0.4, 1.0)
        return self.head(x)


def _replicated(reference, **settings):
    model = copy.deepcopy(reference)
    return model, DDP(model, **{"bucket_cap_mb": 0.01} | settings)


def _gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters()}


def _train(reference, model, ddp, compiled, extra_loss=lambda model: 0):
    """Two steps, each over a batch under `no_sync` and then another."""
    optimizers = [torch.optim.SGD(m.parameters(), 0.1) for m in (model, reference)]
    for batches in torch.randn(2, dist.get_world_size(), 2, 5, model.head.in_features):
        first, second = batches[dist.get_rank()]
        with ddp.no_sync():
            compiled(first).square().sum().backward()
        (compiled(second).square().sum() + extra_loss(model)).backward()
        (reference(batches).square().sum() / len(batches) + extra_loss(reference)).backward()
        assert_matches(_gradients(model), _gradients(reference))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_matches(model.state_dict(), reference.state_dict())


def subgraphs(target):
    reference = Model(512)
    model, ddp = _replicated(reference, bucket_cap_mb=1)
    options = {"target": target, "device_map": STAGES, "strict": True}
    _train(reference, model, ddp, torch.compile(ddp, backend="partita", options=options))
    report = partita.last_report()
    assert report.compilations > 1
    assert report.placement["module.head.weight"] == (1,)


def one_graph(target):
    reference = Model()
    model, ddp = _replicated(reference)
    compiled = partita.compile(ddp, STAGES, target, strict=True)
    group = ddp.process_group
    before = group._get_sequence_number_for_group()
    _train(reference, model, ddp, compiled)
    report = compiled.report()
    assert (report.compilations, report.collectives) == (1, 3)
    assert group._get_sequence_number_for_group() - before == 2 * report.collectives

    # `autograd.grad` neither communicates nor touches `.grad`.
    x = torch.full((5, 64), float(dist.get_rank()))
    model.head.bias.grad = torch.ones(3)
    gradients = [
        torch.autograd.grad(m(x).sum(), list(m.parameters())) for m in (compiled, reference)
    ]
    assert_matches(*gradients)
    assert_matches(model.head.bias.grad, torch.ones(3))


def compiled_inside(target):
    reference = Model(512)
    model = copy.deepcopy(reference)
    ddp = DDP(partita.compile(model, STAGES, target, strict=True), bucket_cap_mb=1)
    _train(reference, model, ddp, ddp)


class Broken(Model):
    @torch.compiler.disable
    def in_python(self, x):
        return F.linear(x, self.layers[0].weight, self.layers[1].bias)

    def forward(self, x):
        return self.head(self.in_python(self.layers[0](x).tanh()) + self.layers[2](x))


def gradients_from_python(target):
    reference = Broken()
    reference.layers[1].weight.requires_grad_(False)
    model, ddp = _replicated(reference)
    with warnings.catch_warnings(action="ignore"):
        compiled = partita.compile(ddp, target=target)
        _train(reference, model, ddp, compiled, lambda m: m.head.weight.square().sum())


def communication_hook(target):
    reference, calls = Model(), []
    model, ddp = _replicated(reference)

    def hook(state, bucket):
        calls.append(bucket.index())
        return allreduce_hook(state, bucket)

    ddp.register_comm_hook(None, hook)
    _train(reference, model, ddp, partita.compile(ddp, target=target, strict=True))
    assert calls


def buffers(target):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    wrapped = [DDP(copy.deepcopy(model)) for _ in range(2)]
    compiled = partita.compile(wrapped[0], target=target, strict=True)
    for batches in torch.randn(3, dist.get_world_size(), 6, 4):
        for module in (compiled, wrapped[1]):
            module(batches[dist.get_rank()]).sin().sum().backward()
    assert_matches(compiled.state_dict(), wrapped[1].state_dict())
    assert_matches(*map(_gradients, wrapped))


def _step_both(reference, model, ddp, **options):
    optimizers = [torch.optim.AdamW(m.parameters(), eps=1e-4) for m in (model, reference)]

    def loss_fn(model, x):
        return model(x).square().mean()

    step = partita.compile_step(ddp, optimizers[0], loss_fn, microbatches=2, **options)
    for batches in torch.randn(3, dist.get_world_size(), 4, 64):
        step(batches[dist.get_rank()])
        optimizers[1].zero_grad()
        loss_fn(reference, batches).backward()
        optimizers[1].step()
    assert_matches(model.state_dict(), reference.state_dict())
    with ddp.no_sync(), pytest.raises(partita.Error, match="no_sync"):
        step(batches[0])


def whole_step(target):
    reference = Model()
    _step_both(reference, *_replicated(reference), device_map=STAGES, target=target)


def _own_gpu(which=0):
    """The last ones, so that neither rank's is the default."""
    return (-1 - dist.get_rank() - which * dist.get_world_size()) % torch.cuda.device_count()


def _on_own_gpu(reference, **settings):
    torch.cuda.set_device(_own_gpu())
    model = copy.deepcopy(reference).cuda()
    return model, DDP(model, device_ids=[_own_gpu()], **{"bucket_cap_mb": 0.01} | settings)


def one_gpu_each(target):
    """Comes first, while the other GPUs are untouched."""
    reference = Model()
    model, ddp = _on_own_gpu(reference)
    compiled = partita.compile(ddp, target=target, strict=True)
    _train(reference, model, ddp, compiled)
    assert (compiled.report().compilations, compiled.report().collectives) == (1, 3)
    opened = set(filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
    assert opened | {0} == {_own_gpu(), 0}  # gloo's threads open the first by themselves.


def subgraphs_on_a_gpu(target):
    reference = Model(512)
    model, ddp = _on_own_gpu(reference, bucket_cap_mb=1)
    options = {"target": target, "strict": True}
    _train(reference, model, ddp, torch.compile(ddp, backend="partita", options=options))
    assert partita.last_report().compilations > 1


class Staged(Model):
    def forward(self, x):
        for layer in (*self.layers, self.head):
            x = layer(x.to(layer.weight.device)).tanh()
        return x


def two_gpus_each(target):
    reference = Staged()
    model = copy.deepcopy(reference)
    for name, stage in STAGES.items():
        model.get_submodule(name).cuda(_own_gpu(stage))
    ddp = DDP(model, bucket_cap_mb=0.01)
    _train(reference, model, ddp, partita.compile(ddp, target=target, strict=True))
    assert model.head.weight.device.index == _own_gpu(1)


def whole_step_under_a_default_device(target):
    reference = Model()
    with torch.device("cpu"):
        _step_both(reference, *_on_own_gpu(reference), target=target)


def death(target):
    """Comes last, since rank 1 ends."""
    _, ddp = _replicated(Model())
    compiled, x = partita.compile(ddp, target=target, strict=True), torch.randn(5, 64)
    compiled(x).sum().backward()
    dist.barrier()
    if dist.get_rank() == 1:
        os._exit(0)
    start = time.monotonic()
    with pytest.raises(partita.Error, match="all-reduce among processes failed"):
        compiled(x).sum().backward()
    assert time.monotonic() - start < TIMEOUT_SECONDS + 5


if __name__ == "__main__":
    dist.init_process_group(
        os.environ.get("BACKEND", "gloo"),
        init_method=os.environ.get("RENDEZVOUS", "env://"),
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
        timeout=datetime.timedelta(seconds=TIMEOUT_SECONDS),
    )
    for check in sys.argv[2:]:
        torch.compiler.reset()
        torch.manual_seed(0)
        globals()[check](sys.argv[1])
        print(f"{check} passed", flush=True)
    dist.destroy_process_group()
