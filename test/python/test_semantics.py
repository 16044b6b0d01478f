"""Aliasing, mutation, strides, state and shapes behave as in eager PyTorch."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from comparison import assert_matches, check_function, compile_strictly, options_for
from models import mlp
from torch import nn

import partita


@pytest.fixture(autouse=True)
def _inference():
    with torch.no_grad():
        yield


def test_results_survive_later_calls(target):
    model, batches = mlp(2), torch.randn(3, 2, 8)
    expected = [model(batch) for batch in batches]
    compiled = compile_strictly(model, target, {"0": 0, "1": 1})
    assert_matches([compiled(batch) for batch in batches], expected)


def test_results_alias_as_in_eager(one_target):
    def function(x):
        y = x.sin()
        return y, y[-1], x.t(), x.clone()

    x = torch.randn(3, 4)
    whole, row, transposed, clone = compile_strictly(function, one_target)(x)
    whole.zero_()
    assert not row.any()
    assert transposed.data_ptr() == x.data_ptr() != clone.data_ptr()


def test_strided_inputs_and_the_strides_of_results(one_target):
    base = torch.randn(6, 8)
    compiled = compile_strictly(lambda x: x * 2, one_target)
    for x in (base.t(), base[1:, 1::2], base[0].expand(3, 8), base[2:]):
        result = compiled(x)
        assert_matches(result, x * 2)
        assert result.stride() == (x * 2).stride()


def test_writes_reach_inputs_that_overlap(one_target):
    def function(written, other):
        written.add_(10)
        return written * other

    def run(call):
        memory = torch.arange(12.0)
        pairs = [(0, 6), (0, 3), (3, 0), (1, 4), (2, 2)]
        results = [call(memory[a : a + 6], memory[b : b + 6]) for a, b in pairs]
        return results, call(torch.ones(6), torch.ones(6)), call(memory, memory), memory

    assert_matches(run(compile_strictly(function, one_target)), run(function))


def test_each_call_sees_the_current_weights(target):
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    compiled = compile_strictly(model, target)
    for change in (
        lambda: model.weight.mul_(-2),
        lambda: model.weight.data.add_(1),
        lambda: setattr(model.bias, "data", model.bias.data + 5),
        lambda: compiled.load_state_dict(
            {k: v / 2 for k, v in model.state_dict().items()}, True, True
        ),
    ):
        change()
        assert_matches(compiled(x), copy.deepcopy(model).cpu()(x))
    assert compiled.report().compilations == 1


def test_tensors_mapped_from_a_file_may_start_at_any_byte(target):
    def unaligned(x):
        memory = bytearray(1 + x.nbytes)
        return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape).copy_(x)

    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    expected, weight = model(x), model.weight
    weight.data = unaligned(weight)
    assert_matches(compile_strictly(model, target)(unaligned(x)), expected)
    # It was copied once, not for each call.
    assert model.weight is weight and weight.data_ptr() % 4 == 0


def test_attributes_and_modes_are_the_models(one_target):
    model, x = nn.Sequential(nn.BatchNorm1d(4), nn.LeakyReLU()), torch.randn(5, 4)
    reference, compiled = copy.deepcopy(model), compile_strictly(model, one_target)
    for training, slope in ((True, 0.01), (False, 0.01), (False, 0.5)):
        reference.train(training)
        compiled.train(training)
        reference[1].negative_slope = model[1].negative_slope = slope
        assert_matches(compiled(x), reference(x))
    assert_matches(dict(compiled.named_buffers()), dict(reference.named_buffers()))


def test_a_size_that_has_varied_never_recompiles(target):
    def function(x):
        length = x.shape[1]
        return x.sum(1) / length, x[:, length // 2] + torch.arange(length).sum(), x * length**-0.5

    sizes = [(2, 3), (3, 5), (4, 40), (7, 2), (2, 17), (9, 9)]
    compiled = check_function(function, target, *[(torch.randn(*size, 4),) for size in sizes])
    assert compiled.report().compilations == 2


def test_python_numbers_may_vary(one_target):
    x = torch.randn(9)
    calls = [(x, count, count / 3) for count in (2, 3, 5, 7)]
    compiled = check_function(lambda x, n, f: x[:n] * f + n, one_target, *calls)
    assert compiled.report().compilations <= 3


def test_strides_and_groups_may_vary(one_target):
    def function(x, filters, step):
        return torch.nn.functional.conv1d(x, filters, None, step, step // 2, groups=2)[..., ::step]

    calls = [(torch.randn(1, 4, 19), torch.randn(2 * n, 2, 3), n) for n in (1, 2, 3)]
    check_function(function, one_target, *calls)


def test_there_is_no_limit_on_recompilation(one_target):
    calls = [(torch.ones(2), name) for name in "abcdefghij"]
    check_function(lambda x, name: (x.view(1, 2), name), one_target, *calls)


def test_empty_and_zero_dimensional_tensors(target):
    def function(cache, fresh, scalar):
        joined = torch.cat([cache, fresh], dim=-2)
        return joined, joined.sum(-2) * scalar, scalar.exp(), fresh.mT @ fresh

    scalar = torch.tensor(2.0)
    calls = [(torch.empty(0), torch.randn(2, 3, 4)), (torch.empty(2, 0, 4), torch.empty(2, 0, 4))]
    check_function(function, target, *[(*call, scalar) for call in calls])


def test_autocast(one_target):
    def function(model, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            y = model(x)
            return torch.nn.functional.scaled_dot_product_attention(x, y, y)

    check_function(function, one_target, (mlp(1), torch.randn(1, 2, 3, 8)))


def test_an_index_out_of_range_is_an_error(target):
    model = nn.Embedding(5, 4)
    compiled = compile_strictly(model, target)
    for index in (5, -1, 2**40):
        with pytest.raises(partita.Error, match="out of range"):
            compiled(torch.tensor([0, index]))
    assert_matches(compiled(torch.tensor([0, 4])), model.weight.cpu()[[0, 4]])


_BAD_INDICES = {
    "index_add": lambda x, at: x.index_add(0, at, x[:2]),
    "index_copy": lambda x, at: x.index_copy(0, at, x[:2]),
    "picked": lambda x, at: x.index_select(0, at) @ x[:2],
    "one_hot": lambda x, at: torch.nn.functional.one_hot(at, 3),
    "repeats": lambda x, at: x[:2].repeat_interleave(at, 0, output_size=2),
    "mask": lambda x, at: x.index_put((torch.arange(3) < at[1],), x[:2]),
    "probabilities": lambda x, at: (2.5 - at).minimum(at + 0.5).multinomial(1),
}


@pytest.mark.parametrize("name", _BAD_INDICES)
def test_bad_data_is_an_error_as_in_eager(name, target):
    function, x = _BAD_INDICES[name], torch.randn(3, 4, 4)
    compiled = compile_strictly(function, target)
    for at in torch.tensor([[0, -1], [0, 3]]):
        with pytest.raises((RuntimeError, IndexError)):
            function(x, at)
        with pytest.raises(partita.Error, match=r"test_semantics\.py:\d+"):
            compiled(x, at)
    compiled(x, torch.tensor([0, 2]))


def test_threads_may_share_a_compiled_model(one_target):
    model = mlp(2).requires_grad_(False)
    batches = [torch.randn(2 + index % 5, 8) for index in range(64)]
    expected = list(map(model, batches))
    compiled = compile_strictly(model, one_target, {"0": 0, "1": 1})
    with ThreadPoolExecutor(8) as pool:
        assert_matches(list(pool.map(compiled, batches)), expected)


def test_dropping_a_compiled_model_frees_its_weights(one_target):
    model = mlp(1)
    compiled = compile_strictly(model, one_target)
    compiled(torch.randn(2, 8))
    weight = weakref.ref(next(model.parameters()))
    del model, compiled
    gc.collect()
    assert weight() is None


class _Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, cache, position, fresh):
        self.calls += 1
        before = cache.sum()
        cache.index_copy_(0, position, fresh * self.calls)
        return before, cache.sum(0)


@pytest.mark.parametrize(
    "view", [torch.clone, torch.t, lambda x: x[::2]], ids=["dense", "t", "gaps"]
)
def test_inputs_and_buffers_are_updated(view, target):
    def run(model):
        torch.manual_seed(1)
        cache = view(torch.randn(6, 6))
        results = [model(cache, torch.tensor([step]), torch.randn(1, 6)) for step in range(3)]
        return results, cache, model.calls

    assert_matches(run(compile_strictly(_Cache(), target)), run(_Cache()))


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_writes_to_a_scalar_are_kept(dtype, one_target):
    def accumulate(x, total, last):
        total.add_(x.sum())
        total.mul_(2)
        last.copy_(x[0])
        return x * total

    compiled = compile_strictly(accumulate, one_target)
    ours, theirs = ([torch.tensor(n, dtype=dtype) for n in (5, 7)] for _ in range(2))
    for x in torch.arange(6, dtype=dtype).view(2, 3):
        assert_matches((compiled(x, *ours), ours), (accumulate(x, *theirs), theirs))


class _Memory(nn.Module):
    """One graph fills a buffer, and another multiplies by it."""

    def __init__(self, shape):
        super().__init__()
        self.first = nn.Linear(16, 16)
        self.register_buffer("keys", torch.randn(shape))

    def forward(self, x, keys=None):
        if keys is not None:
            self.keys.copy_(keys)
        return self.first(x) @ self.keys


@pytest.mark.parametrize("shape", [(16, 24), (2, 16, 24)])
@pytest.mark.parametrize("is_read_first", [False, True])
def test_a_buffer_that_another_graph_writes_is_not_frozen(shape, is_read_first, target):
    model, x = _Memory(shape), torch.randn(2, 8, 16)
    compiled = compile_strictly(copy.deepcopy(model), target, {"first": 1, "keys": 0}, freeze=True)
    calls = [(x,), (x, torch.randn(shape)), (x,), (x, torch.randn(shape)), (x,)]
    for inputs in calls[not is_read_first :]:
        assert_matches(compiled(*inputs), model(*inputs))


@pytest.mark.parametrize("as_back_end", [False, True])
def test_a_hook_added_later_is_noticed(as_back_end, one_target):
    model, x = mlp(1), torch.randn(2, 8)
    if as_back_end:
        compiled = torch.compile(model, backend="partita", options={"target": one_target})
    else:
        compiled = compile_strictly(model, one_target)
    before = compiled(x)
    model[0].register_forward_hook(lambda _module, _args, output: output * 3)
    assert_matches(compiled(x), before.cpu() * 3)


@pytest.mark.filterwarnings("ignore:Using `torch.compile")
def test_a_global_hook_added_later_is_noticed(one_target):
    model, x = mlp(1), torch.randn(2, 8)
    compiled = compile_strictly(model, one_target)
    before = compiled(x)
    with nn.modules.module.register_module_forward_hook(
        lambda module, _args, output: output * 3 if module is model[0] else output
    ):
        assert_matches(compiled(x), before.cpu() * 3)


def test_a_hook_that_takes_keywords_is_noticed_and_so_is_its_removal(one_target):
    model, x = mlp(1), torch.randn(2, 8)
    shifted = model(x + 1)
    compiled = compile_strictly(model, one_target)
    before = compiled(x)
    hook = model[0].register_forward_pre_hook(
        lambda _module, args, kwargs: ((args[0] + 1,), kwargs), with_kwargs=True
    )
    assert_matches(compiled(x), shifted)
    hook.remove()
    assert_matches(compiled(x), before.cpu())


@torch.enable_grad()
@pytest.mark.filterwarnings("ignore:partita. Python runs between")
def test_a_backward_hook_added_later_is_called(one_target):
    model, x, seen = mlp(1), torch.randn(2, 8, requires_grad=True), []
    compiled = partita.compile(model, **options_for(one_target))
    with torch.no_grad():
        compiled(x)
    compiled(x).sum().backward()
    model[0].register_full_backward_hook(lambda *_: seen.append(True))
    compiled(x).sum().backward()
    assert seen == [True]
