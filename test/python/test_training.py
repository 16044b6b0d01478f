"""Gradients are eager PyTorch's."""

import copy
import itertools
import os

import pytest
import torch
import torch.nn.functional as F
import transformers
import transformers.integrations.moe
from accelerate.state import AcceleratorState
from comparison import (
    assert_close_in_norm,
    assert_matches,
    compile_strictly,
    options_for,
    with_comparable_dropout,
)
from models import decoder, even_map, labelled, mlp, tokens
from torch import nn
from torch.utils.checkpoint import checkpoint

import partita


def _gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters()}


def _check_gradients(reference, loss_of, target, tolerance=None, **options):
    """Returns the report."""
    model = copy.deepcopy(reference)
    compiled = partita.compile(model, **options_for(target, 8) | {"strict": True} | options)
    losses = []
    for module in (compiled, reference):
        torch.manual_seed(1)
        losses.append(loss_of(module))
        losses[-1].backward()
    assert_close_in_norm(*losses, tolerance)
    gradients = [_gradients(module).values() for module in (model, reference)]
    assert [g is None for g in gradients[0]] == [g is None for g in gradients[1]]
    joined = (torch.cat([g.flatten().cpu() for g in own if g is not None]) for own in gradients)
    assert_close_in_norm(*joined, tolerance)
    assert_matches(dict(model.named_buffers()), dict(reference.named_buffers()))
    return compiled.report()


def _check_family(family, target, **options):
    model, inputs = labelled(family)
    with_comparable_dropout(model, target)
    options = options or {"device_map": even_map(model)}
    return _check_gradients(model, lambda module: module(**inputs).loss, target, **options)


def test_llama(one_target):
    _check_family("llama", one_target)


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["vit", "bert", "gpt2", "llama", "t5", "resnet", "mixtral"])
def test_family(family, target):
    _check_family(family, target)


@pytest.mark.exhaustive
def test_llama_in_tensor_parallel(target):
    assert _check_family("llama", target, tensor_parallel=2).collectives


@pytest.mark.exhaustive
def test_llama_under_autocast_with_checkpoints(target):
    model, inputs = labelled("llama")
    model.gradient_checkpointing_enable({"use_reentrant": False})

    def loss_of(module):
        with torch.autocast("cpu", torch.bfloat16):
            return module(**inputs, use_cache=False).loss

    _check_gradients(model, loss_of, target, 5e-2, device_map=even_map(model))


def test_experts_with_their_routers_loss_and_checkpoints(one_target):
    model, ids = decoder("mixtral").train(), tokens(2, 5)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    settings = {"labels": ids, "output_router_logits": True, "use_cache": False}
    _check_gradients(model, lambda module: module(ids, **settings).loss, one_target)


@pytest.mark.exhaustive
def test_experts_in_bfloat16(target):
    model, inputs = labelled("mixtral")
    _check_gradients(model.bfloat16(), lambda module: module(**inputs).loss, target, 5e-2)


def test_a_graph_may_be_retained_after_one_was_not(one_target):
    x = torch.randn(5, 8)

    def loss_of(module):
        module(x).sum().backward()
        loss = module(x).sum()
        loss.backward(retain_graph=True)
        return loss

    _check_gradients(mlp(3), loss_of, one_target)


def test_frozen_weights_cannot_be_trained(one_target):
    model, x = mlp(1), torch.randn(5, 8, requires_grad=True)
    expected = torch.autograd.grad(model(x).sum(), x)
    compiled = compile_strictly(model, one_target, freeze=True)
    with pytest.raises(partita.Error, match=r"freeze=True .* 0\.0\.weight is being trained"):
        compiled(x).sum().backward()
    model.requires_grad_(False)
    assert_matches(torch.autograd.grad(compiled(x).sum(), x), expected)


def test_the_back_end_notices_an_unfrozen_weight(one_target):
    model, x = mlp(1).requires_grad_(False), torch.randn(5, 8, requires_grad=True)
    compiled = torch.compile(model, backend="partita", options={"target": one_target})
    compiled(x)
    model.requires_grad_(True)
    weights = list(model.parameters())
    assert_matches(*(torch.autograd.grad(call(x).sum(), weights) for call in (compiled, model)))


class _Reentrant(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 8).requires_grad_(False)
        self.body, self.head = mlp(1), mlp(1)

        def make_inputs_require_grads(module, input, output):
            output.requires_grad_(True)

        self.embed.register_forward_hook(make_inputs_require_grads)

    def block(self, x):
        torch._dynamo.graph_break()
        return self.body(x)

    def forward(self, ids):
        return self.head(checkpoint(self.block, self.embed(ids) * 2, use_reentrant=True))


@pytest.mark.filterwarnings("ignore:partita. Python runs")
def test_a_checkpoint_that_runs_eagerly_after_frozen_embeddings(one_target):
    model, ids = _Reentrant(), torch.tensor([1, 2])
    _check_gradients(model, lambda module: module(ids).sum(), one_target, strict=False)


def test_tensor_parallel_under_autocast(one_target):
    x = torch.randn(5, 8)

    def loss_of(module):
        with torch.autocast("cuda" if one_target == "cuda" else "cpu", torch.bfloat16):
            return module(x).float().square().sum()

    assert _check_gradients(mlp(2), loss_of, one_target, 2e-2, tensor_parallel=2).collectives


def test_default_device():
    x = torch.randn(5, 8)

    def loss_of(module):
        with torch.device("meta"):
            loss = module(x).sum()
            loss.backward(retain_graph=True)
            return loss

    _check_gradients(mlp(2), loss_of, "host", device_map={"0": 0, "1": 1})


class _TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.first, self.second = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        left, right = self.body(x).chunk(2)
        return self.first(left), self.second(right), left.exp()


@pytest.mark.parametrize("used", [(0,), (1, 2)])
def test_an_unused_result_gives_no_gradients(used):
    x = torch.randn(6, 8)
    _check_gradients(_TwoHeads(), lambda m: sum(m(x)[at].sin().sum() for at in used), "host")


def test_an_offloaded_weight_is_refused_unless_frozen():
    model, x, device_map = mlp(2), torch.randn(5, 8), {"0": 0, "1": "cpu"}
    with pytest.raises(partita.Error, match=r"cannot be trained: 1\.0\.weight"):
        compile_strictly(model, "host", device_map)(x).sum().backward()
    model[1].requires_grad_(False)
    _check_gradients(model, lambda module: module(x).sum(), "host", device_map=device_map)


def test_a_plan_counts_gradients_and_state():
    model, x = mlp(4, 64), torch.randn(2, 64)
    weights = sum(weight.nbytes for weight in model.parameters())

    def planned(limit):
        return partita.compile(model, "sequential", "host", max_memory={0: limit, 1: limit})

    roomy = planned(5 * weights // 2)
    with torch.no_grad():
        roomy(x)
    assert len(roomy.report().devices) == 1
    roomy(x).sum().backward()
    assert all(device.kernels for device in roomy.report().devices[:2])
    with pytest.raises(partita.Error, match="does not fit for training"):
        planned(weights)(x)
    model.eval()
    assert_matches(planned(weights)(x), model(x))


def _working_bytes(function, *inputs):
    compiled = compile_strictly(function, "host")
    compiled(*inputs).backward()
    return compiled.report().devices[0].peak_bytes


def test_attention_holds_no_scores():
    def loss(*operands):
        return F.scaled_dot_product_attention(*operands, is_causal=True).square().sum()

    operands = [torch.randn(1, 2, 1024, 8, requires_grad=True) for _ in range(3)]
    assert _working_bytes(loss, *operands) < 1024 * 1024


def test_cross_entropy_holds_only_the_logits_and_their_gradient():
    logits, labels = torch.randn(64, 2048, requires_grad=True), torch.randint(2048, (64,))
    assert _working_bytes(F.cross_entropy, logits, labels) < 2.05 * logits.nbytes


def test_steps_with_a_tied_weight_and_accumulation(target):
    reference = mlp(3)
    reference[2][0].weight = reference[0][0].weight
    reference[1][0].bias.requires_grad_(False)
    model = copy.deepcopy(reference)
    compiled = compile_strictly(model, target, {"0": 0, "1": 0, "2": 1})
    batches = torch.randn(3, 2, 5, 8)
    for module in (compiled, reference):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for step in batches:
            optimizer.zero_grad()
            for batch in step:
                module(batch).square().sum().backward()
            optimizer.step()
    assert_matches(_gradients(model), _gradients(reference))
    assert compiled.report().compilations == 1


class _Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = mlp(2)

    def forward(self, x):
        return checkpoint(lambda x: F.dropout(self.layers(x), 0.5), x, use_reentrant=False).sin()


def test_checkpointing_with_dropout():
    reference, x = _Checkpointed(), torch.randn(5, 8)
    model = copy.deepcopy(reference)
    for module in (compile_strictly(model, "host"), reference):
        torch.manual_seed(1)
        module(x).sum().backward()
    assert_matches(_gradients(model), _gradients(reference))


def _attention(query, key, value, bias):
    hidden = bias.masked_fill(torch.arange(5)[:, None] == 0, -torch.inf)
    return (
        F.scaled_dot_product_attention(query, key, value, hidden, enable_gqa=True),
        F.scaled_dot_product_attention(
            query, key, value, is_causal=True, scale=0.3, enable_gqa=True
        ),
    )


def _convolutions(x, weight, bias):
    return (
        F.conv2d(x, weight, bias, stride=2, padding=1, groups=2),
        F.conv2d(x[:, :2], weight, dilation=(2, 1), padding=(0, 4)),
        F.conv_transpose2d(x, weight, bias, stride=2, padding=1, output_padding=1, groups=2),
    )


def _pools(x):
    return (
        F.max_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.adaptive_avg_pool2d(x, (3, 4)),
        F.adaptive_max_pool2d(x, (3, 4)),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    )


def _indexing(x, table):
    ids = torch.tensor([2, 0, 2])
    labels = torch.tensor([1, -100, 0, 3])
    return (
        x[ids, 1::2],
        F.embedding(ids, table, padding_idx=0),
        F.cross_entropy(x, labels),
        F.cross_entropy(x, labels, table[0].detach().exp(), reduction="none", label_smoothing=0.1),
        F.cross_entropy(x[0], labels[0]),
        F.cross_entropy(x.T[None, :, :, None], labels[None, :, None], reduction="sum"),
        x.topk(2).values.cumsum(1),
        x.masked_scatter(x[0] > 0, table.repeat(2, 1)),
        F.layer_norm(x, (5,), table[0], table[1]),
    )


def _experts(x, matrices):
    # An empty run, a long one, and rows past the last.
    ends = torch.tensor([0, 7, 8], dtype=torch.int32)
    product = torch.ops.transformers.grouped_mm_fallback
    return product(x, matrices, ends), product(x, matrices.mT, ends)


def _sampling(*settings):
    def _grid_sample(x, grid):
        # Some samples lie exactly on the border.
        grid = torch.cat([grid, grid - grid.detach() + grid.detach().sign()], 1)
        return [F.grid_sample(x, grid, *each) for each in settings]

    return _grid_sample, [(2, 3, 5, 9), (2, 3, 4, 2)]


_EVERY_SAMPLING = itertools.product(
    ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True)
)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (_attention, [(2, 4, 5, 8), (2, 2, 6, 8), (2, 2, 6, 8), (1, 4, 5, 6)]),
        (_convolutions, [(2, 4, 8, 7), (4, 2, 3, 3), (4,)]),
        (_pools, [(2, 3, 8, 7)]),
        (_indexing, [(4, 5), (3, 5)]),
        (_experts, [(10, 5), (3, 5, 5)]),
        _sampling(("bilinear", "border", True)),
        pytest.param(*_sampling(*_EVERY_SAMPLING), marks=pytest.mark.exhaustive),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_operator_gradients(function, shapes, one_target):
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]

    def gradients(call):
        loss = sum(result.sin().sum().cpu() for result in call(*inputs))
        return torch.autograd.grad(loss, inputs)

    for actual, expected in zip(
        gradients(compile_strictly(function, one_target)), gradients(function)
    ):
        assert_close_in_norm(actual, expected)


def test_attention_in_a_branch_that_pytorch_runs(one_target):
    def loss(query, condition):
        def attend(x):
            return F.scaled_dot_product_attention(x, x, x, is_causal=True).contiguous()

        return torch.cond(condition, attend, torch.sin, (query,)).square().sum()

    inputs = torch.randn(1, 2, 4, 8, requires_grad=True), torch.tensor(True)
    with pytest.warns(UserWarning, match="cond .* runs in PyTorch"):
        actual = torch.autograd.grad(partita.compile(loss, target=one_target)(*inputs), inputs[0])
    expected = F.scaled_dot_product_attention(*[inputs[0]] * 3, is_causal=True).square().sum()
    assert_matches(actual, torch.autograd.grad(expected, inputs[0]))


def test_the_trainer_takes_a_compiled_model(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    model, ids = decoder("llama"), tokens(5)
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=1, use_cpu=True, bf16=True, report_to=[]
    )
    compiled, before = compile_strictly(model, "host"), model.lm_head.weight.clone()
    rows = [{"input_ids": ids, "labels": ids, "unused": 0}] * 2
    try:
        trainer = transformers.Trainer(compiled, arguments, train_dataset=rows)
        trainer.train()
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert (trainer.label_names, compiled.report().compilations) == (["labels"], 1)
    saved = type(model).from_pretrained(tmp_path / "checkpoint-1")
    assert_matches(saved.state_dict(), model.state_dict())
    assert (tmp_path / "checkpoint-1" / "config.json").exists()
    assert not torch.equal(saved.lm_head.weight, before)


@pytest.mark.exhaustive
def test_trainer(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    reference, inputs = labelled("llama")
    rows = [{name: x[row % 2] for name, x in inputs.items()} for row in range(12)]

    def train(model, **settings):
        arguments = transformers.TrainingArguments(
            tmp_path,
            num_train_epochs=1,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            optim="sgd",
            learning_rate=0.1,
            use_cpu=True,
            report_to=[],
            **settings,
        )
        transformers.Trainer(model, arguments, train_dataset=rows).train()
        AcceleratorState._reset_state(reset_partial_state=True)
        return model.state_dict()

    model = copy.deepcopy(reference)
    expected = train(reference)
    assert_matches(train(model, torch_compile_backend="partita"), expected)
    assert partita.last_report().placement.keys() >= expected.keys()
