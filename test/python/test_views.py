"""Views and writes: overlapping inputs, `as_strided`, results that alias, and a write's cost."""

import copy

import pytest
import torch
from comparison import assert_matches, compile_strictly, computed_by_partita, results_and_gradients
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import partita


def check(function, target, *arguments_of, trains=False):
    """Calls with each function's views of one vector, and compares all that a caller can see."""

    def observe(call):
        seen = []
        for arguments in arguments_of:
            leaf = (torch.arange(120.0) % 17 - 8).requires_grad_(trains)
            memory = leaf.clone()
            results = call(*arguments(memory))
            results = results if isinstance(results, tuple) else (results,)
            if trains:
                loss = sum((x * torch.arange(x.numel()).view(x.shape)).sum() for x in results)
                (loss + memory.square().sum()).backward()
            seen.append([x.detach().clone() for x in (*results, memory)] + [leaf.grad])
            memory.detach().add_(100)
            seen.append([x.detach() for x in results])
        return seen

    compiled = compile_strictly(function, target)
    assert_matches(observe(compiled), observe(function))
    return compiled


def _scale_and_view(pool, tail):
    pool.mul_(2)
    return tail[1], tail[-1] + 1


def _move(x, y):
    x += y
    return x, x[1:]


_OVERLAPS = {
    "inside": (_scale_and_view, lambda m: (m.view(40, 3), m.view(40, 3)[2:])),
    "around": (_scale_and_view, lambda m: (m[4:9], m.view(20, 6).t())),
    "columns": (_move, lambda m: (m[::2], m[1::2])),
    "detached": (_scale_and_view, lambda m: (m[:20], m.detach()[5:30])),
}


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("name", _OVERLAPS)
def test_inputs_that_overlap(name, trains, one_target):
    function, arguments = _OVERLAPS[name]
    check(function, one_target, arguments, trains=trains)


def test_inputs_that_overlap_with_other_dtypes(one_target):
    def function(numbers, bits):
        numbers.neg_()
        bits[::2] &= 0x7FFFFFFF
        return numbers + 0, bits < 0

    check(function, one_target, lambda m: (m[2:10], m.view(torch.int32)[4:20:2]))


def test_parts_of_one_tensor_share_a_graph_wherever_they_are(one_target):
    apart = [lambda m, at=at: (m[at : at + 8], m[60 + at : 68 + at]) for at in range(3)]
    assert check(_move, one_target, *apart).report().compilations == 1
    shifted = [lambda m, at=at: (m[at : at + 8], m[at + 2 : at + 10]) for at in range(3)]
    assert check(_scale_and_view, one_target, *shifted).report().compilations == 2


def test_a_part_that_is_saved_survives_a_write_to_another(one_target):
    def function(a, b):
        a.add_(1)
        return b.sin()

    check(function, one_target, lambda m: (m[:8], m[8:16]), trains=True)


def test_overlapping_leaves_with_gradients_are_refused(one_target):
    def function(a, b):
        a.detach().add_(1)
        return a * b

    memory = torch.ones(8)
    a, b = nn.Parameter(memory[:6]), nn.Parameter(memory[2:])
    with pytest.raises(partita.Error, match="not views of one tensor"):
        compile_strictly(function, one_target)(a, b)


def _write_then_stride(x):
    x.add_(1)
    return x.as_strided((2, 3), (1, 2), 7) * 2


def _stride_then_write(x):
    y = x * 2
    y[1:].as_strided((2, 2), (1, 3), 1).add_(5)
    return y


def _write_in_another_order(x):
    y = x.t() * 2
    y.masked_fill_(x.t().contiguous() > 0, 1).tril_()[0] = 3
    return y.as_strided((5,), (2,)), y.t().view(-1)


def _write_through_windows(x):
    x.unfold(1, 1, 2).add_(1)
    x[0].expand(2, -1)[1].mul_(0.1)
    return x + 0


def _fill_first(x):
    x[0] = 1
    return x + 0


_STRIDED = [
    _write_then_stride,
    _stride_then_write,
    _write_in_another_order,
    _write_through_windows,
    lambda x: x.as_strided((3, 3), (5, 2)) + 1,
    lambda x: x.as_strided((2, 2), (3, 1), 4),
    lambda x: torch.as_strided_scatter(x, x[:2, :2] * 9, (2, 2), (1, 2), 6),
]


@pytest.mark.parametrize("function", _STRIDED)
def test_strided_views_wherever_the_input_lies(function, one_target):
    places = [lambda m, at=at: (m[at : at + 12].view(3, 4),) for at in (0, 5)]
    check(function, one_target, *places, lambda m: (m.view(10, 12)[:3, 1:9:2],))


@pytest.mark.parametrize("function", [_write_then_stride, _stride_then_write])
def test_strided_views_train(function, target):
    check(function, target, lambda m: (m[2:14].view(3, 4),), trains=True)


def test_a_write_to_an_input_that_repeats(one_target):
    check(_fill_first, one_target, lambda m: (m[:4].expand(3, 4),))


def test_computed_values_lie_as_in_eager(one_target):
    def function(x, y, at):
        values = [x.roll(1, 0), x.roll(3), x // 2, 2**x, x.index_fill(0, at[0], 1), y[:, at.t()]]
        values += [x.roll(0, 1), x.roll((1, 4), (2, 1)), x.roll((1, 2), (2, 3))]
        values += [F.logsigmoid(x), F.channel_shuffle(x, 2), x.select_scatter(y[0], 0, 1), x.tril()]
        values += [F.batch_norm(y.transpose(1, 2), None, None, training=True), F.hardswish(x)]
        return values, [value.as_strided((4, 6), (5, 1)) + 0 for value in values]

    y, at = torch.randn(2, 4, 4, 5), torch.tensor([[1, 0, 1], [0, 0, 1]])
    arguments = (y.contiguous(memory_format=torch.channels_last), y, at)
    actual, expected = compile_strictly(function, one_target)(*arguments), function(*arguments)
    assert_matches(actual, expected)
    assert [x.stride() for x in actual[0]] == [x.stride() for x in expected[0]]


class _Stateful(nn.Module):
    def __init__(self, read):
        super().__init__()
        self.read = read
        self.register_buffer("state", torch.randn(4, 3))

    def forward(self, x, changes=True):
        result = x * self.read(self.state)
        if changes:
            self.state[1:].add_(1)
        return result


@pytest.mark.parametrize("read", [torch.clone, lambda s: s + 1, lambda s: s[1].double(), torch.sin])
@pytest.mark.parametrize("budget", [1.0, 0.0])
def test_the_backward_pass_sees_a_state_as_it_was(read, budget, one_target):
    model, x = _Stateful(read), torch.randn(3, requires_grad=True)
    gradients = []
    for module in (compile_strictly(copy.deepcopy(model), one_target), model):
        with torch._functorch.config.patch(activation_memory_budget=budget):
            gradients.append(torch.autograd.grad((module(x) * module(x)).sum(), x))
    assert_matches(*gradients)


def test_a_clone_outlives_a_write_between_the_passes(one_target):
    model, x = _Stateful(torch.clone), torch.randn(3, requires_grad=True)
    expected = model.state.sum(0)
    result = compile_strictly(model, one_target)(x, changes=False)
    model.state.zero_()
    assert_matches(torch.autograd.grad(result.sum(), x)[0], expected)


def _several(b, v, at):
    b[0, 3] = v
    before = b[1, 5].clone()
    b[1, 5] += b[0, 3]
    b[1][at] = before * 2
    b[0, 8:10] = b[1, 4:6]
    return before + b[1, 5]


_ROW_WRITES = {
    "select": lambda b, v, at: b[1, -3].copy_(v),
    "slice": lambda b, v, at: b[:, 4:10:2].mul_(v),
    "narrow": lambda b, v, at: b.narrow(1, 7, 2).zero_(),
    "column": lambda b, v, at: b[0, :9, 5].fill_(2),
    "index_put": lambda b, v, at: b[1].index_put_((at,), v),
    "index_copy": lambda b, v, at: b.unbind()[0][2:].index_copy_(0, at, v[None]),
    "index_add": lambda b, v, at: b.view(-1, 32).index_add_(0, at, v[None]),
    "scatter": lambda b, v, at: b[0].t().scatter_(1, at.expand(32, 1), v[:, None]),
    "flat": lambda b, v, at: b.view(-1)[45:77].add_(v),
    "diagonal": lambda b, v, at: b[1].diagonal().copy_(v),
    "several": _several,
}


@pytest.mark.parametrize("name", _ROW_WRITES)
def test_writing_a_row_copies_no_buffer(name, target):
    def function(b, v, at):
        return _ROW_WRITES[name](b, v, at).flatten()[:4] + v[:4]

    compiled = compile_strictly(function, target)
    ours, v, at = torch.randn(2, 500, 32), torch.randn(32), torch.tensor([6])
    theirs = ours.clone()
    assert_matches((compiled(ours, v, at), ours), (function(theirs, v, at), theirs))
    assert compiled.report().devices[0].peak_bytes < 1.1 * ours.nbytes


def test_writing_rows_at_a_varying_place_of_a_transposed_buffer(one_target):
    def function(b, v, start):
        b[start : start + len(v)] = v
        b[start - 1] -= 1
        return b[start:]

    compiled, ours = compile_strictly(function, one_target), torch.zeros(16, 900).t()
    theirs = ours.clone()
    for start in (2, 3, 7):
        v = torch.randn(start, 16)
        assert_matches((compiled(ours, v, start), ours), (function(theirs, v, start), theirs))
    assert compiled.report().compilations == 2
    assert compiled.report().devices[0].peak_bytes < 1.1 * ours.nbytes


def test_an_index_is_checked_against_the_view_that_it_writes_to(target):
    compiled = compile_strictly(lambda b, at: b[2:5].index_fill_(0, at, 1)[0] + 1, target)
    for index in (3, 7):
        with pytest.raises(partita.Error, match="out of range"):
            compiled(buffer := torch.zeros(8, 4), torch.tensor([index]))
        assert not buffer.any()


class _Queue(nn.Linear):
    def __init__(self):
        super().__init__(32, 32)
        self.register_buffer("rows", torch.randn(2000, 32))

    def forward(self, x):
        y = super().forward(x) * self.rows[4].clone()
        self.rows[4:6] = y.detach()
        return y.square().sum()


def test_training_writes_a_row_without_a_copy(one_target):
    reference, x = _Queue(), torch.randn(2, 32)
    compiled = compile_strictly(model := copy.deepcopy(reference), one_target)
    for module in (compiled, reference) * 2:
        module(x).backward()
    assert_matches((model.rows, model.weight.grad), (reference.rows, reference.weight.grad))
    computed_by_partita(lambda: compiled(x))
    assert compiled.report().devices[0].peak_bytes < 1.2 * model.rows.nbytes


class _Inferring(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("table", torch.randn(12, 4))

    def forward(self, x, start):
        with torch.inference_mode():
            rows = self.table[start : start + len(x)]
            rows += super().forward(x)
            row = self.weight[0]
        return rows, row, super().forward(x) + rows


@pytest.mark.parametrize("around", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_inference_mode_inside_and_around(around, one_target):
    reference, x = _Inferring(), torch.randn(3, 4)
    compiled = compile_strictly(model := copy.deepcopy(reference), one_target)
    for start in (2, 5, 6):
        with around():
            actual, expected = compiled(x, start), reference(x, start)
        assert_matches((actual, model.table), (expected, reference.table))
        assert [y.grad_fn is None for y in actual] == [y.grad_fn is None for y in expected]


def test_inference_tensors_that_overlap(one_target):
    with torch.inference_mode():
        check(_move, one_target, lambda m: (m[::2], m[1::2]))


def _scale_rows_and_columns(x):
    torch._foreach_mul_([x[0], x[:, 1], x.as_strided((2,), (5,), 1)], [2, 3, 5])
    return x + 0


def _write_to_nothing(x):
    x.as_strided((1,), (5,), 3)[1:] *= 2
    return x + 0


def _write_after_idle_dropout(x):
    F.dropout(x, training=False).add_(1)
    return F.dropout(x, 0.0)


@pytest.mark.parametrize(
    "function", [_scale_rows_and_columns, _write_to_nothing, _write_after_idle_dropout]
)
def test_writes_that_tracing_would_lose(function):
    check(function, "host", lambda m: (m[:12].view(3, 4),))


def test_a_returned_strided_view_passes_gradients_only_to_its_operand():
    def function(x):
        y, z = x * 2, x * 3
        stale = z[2:4].as_strided((4,), (1,))
        z.mul_(2)
        nested = y[2:6].as_strided((5,), (1,))[1:3].as_strided((4,), (1,), 1)[1:]
        return x[2:4].as_strided((4,), (1,)), nested, y, stale, z

    check(function, "host", lambda m: (m[:8],), trains=True)


def test_chunks_of_a_written_input_are_views_of_it():
    check(lambda x: x.mul_(2).chunk(2), "host", lambda m: (m[:8],), trains=True)


def test_an_empty_write_to_an_input_that_repeats():
    check(lambda x: x[:, :0].tril_() + 1, "host", lambda m: (m[:4].expand(3, 4),))


def test_attention_lets_its_operands_and_result_be_written():
    def function(x, value):
        key = x * 0.1
        result = F.scaled_dot_product_attention(x * 0.1, key, value)
        key.mul_(2)
        return result.add_(1) * 0.01, key

    check(
        function, "host", lambda m: (m[:8].view(1, 1, 2, 4), m[8:20].view(1, 1, 2, 6)), trains=True
    )


def test_a_forward_pass_may_write_to_what_autograd_has_saved():
    def function(x):
        return x.sigmoid().add_(1)

    x = torch.randn(5, requires_grad=True)
    result = compile_strictly(function, "host")(x)
    assert_matches(result, function(x))
    assert_matches(torch.autograd.grad(result.sum(), x), torch.autograd.grad(x.sigmoid().sum(), x))


def test_dimensions_of_size_one_keep_their_strides():
    def function(memory, image, query, weight):
        memory.relu_()
        attended = F.scaled_dot_product_attention(query, *[query.contiguous()] * 2)
        return F.conv2d(image, weight), F.conv2d(attended, weight)

    memory, weight = torch.rand(5, 1, 2, 3), torch.randn(4, 3, 1, 1)
    query = torch.randn(30).as_strided((2, 3, 5, 1), (15, 1, 3, 1))
    arguments = (memory, memory[:-1].permute(1, 3, 0, 2), query, weight)
    actual, expected = compile_strictly(function, "host")(*arguments), function(*arguments)
    assert [x.is_contiguous() for x in actual] == [x.is_contiguous() for x in expected]


@pytest.mark.parametrize("lend", [torch.from_dlpack, lambda x: torch.from_numpy(x.numpy())])
def test_inputs_that_overlap_through_another_library(lend):
    check(_scale_and_view, "host", lambda m: (m[:9], lend(m[4:12])))


@pytest.mark.parametrize(
    "write",
    [lambda x: x[1:].add_(x[:-1]), lambda x: x.copy_(x.t()), lambda x: x.expand(2, 3, 3).neg_()],
)
def test_a_write_that_depends_on_its_order_is_an_error(write):
    with pytest.raises(partita.Error, match="single memory location"):
        compile_strictly(write, "host")(torch.ones(3, 3))


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: torch.randn(900, 64)[:, :32], {}),
        (lambda: torch.randn(900, 32, dtype=torch.complex64), {}),
        (lambda: torch.randn(900, 32), {"microbatches": 2}),
    ],
    ids=["gaps", "complex", "microbatches"],
)
def test_writing_rows_of_an_unusual_buffer_copies_only_those(make, options, one_target):
    def function(v, b):
        total = v.sum(0)
        b[3] += total
        b.t()[:, 2:6:2] = v.t() * 2
        return v + 1

    compiled, v, ours = (
        compile_strictly(function, one_target, **options),
        torch.randn(2, 32),
        make(),
    )
    theirs = ours.clone()
    assert_matches((compiled(v, ours), ours), (function(v, theirs), theirs))
    assert compiled.report().devices[0].peak_bytes < 1.1 * ours.nbytes


def test_a_view_of_a_view_without_gradients_passes_none_on():
    def function(x):
        with torch.no_grad():
            flat = x.view(-1)
        return flat[1:]

    x = torch.randn(2, 3, requires_grad=True)
    for call in (function, compile_strictly(function, "host")):
        assert torch.autograd.grad(call(x).sum(), x, allow_unused=True) == (None,)


def test_the_backward_pass_sees_a_write_through_data_as_eager_does():
    def function(x, state):
        result = x * state
        state.data.add_(1)
        return result

    x, state = torch.randn(3, requires_grad=True), torch.randn(3)
    calls = (compile_strictly(function, "host"), function)
    assert_matches(*(torch.autograd.grad(call(x, state.clone()).sum(), x) for call in calls))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 2).as_strided((3, 2), (2, 4)),
        lambda x: F.linear(x[None], x).unfold(2, 2, 1),
        lambda x: (x * 2).view(-1).unfold(0, 3, 1).chunk(2),
    ],
)
@pytest.mark.parametrize("by_dynamo", [False, True])
def test_windows_that_overlap_pass_on_every_gradient(function, by_dynamo):
    x, options = torch.randn(4, 4), {"target": "host"}
    if by_dynamo:
        compiled = torch.compile(function, backend="partita", fullgraph=True, options=options)
    else:
        compiled = compile_strictly(function, "host")
    assert_matches(results_and_gradients(compiled, [x]), results_and_gradients(function, [x]))


def test_after_a_write_a_strided_view_passes_gradients_to_all_of_its_base():
    def function(x, early):
        base = x * 2
        view = base[2:4].as_strided((4,), (1,))
        before = view * 3 if early else 0
        view.mul_(x[:4])
        return view * 2 + before

    check(function, "host", lambda m: (m[:8], False), trains=True)
    with pytest.raises(partita.Error, match="both before and after a write"):
        compile_strictly(function, "host")(torch.ones(8, requires_grad=True), True)


def test_a_chunk_may_be_read_before_its_base_is_written():
    def function(whole, chunk):
        result = chunk * 2
        whole.mul_(3)
        return result

    check(function, "host", lambda m: (m, m.chunk(2)[0]), trains=True)


def test_as_strided_within_a_checkpoint(one_target):
    def outside(x):
        return checkpoint(lambda y: y.as_strided((4,), (1,), 1), x[2:4], use_reentrant=False)

    def inside(x):
        return checkpoint(lambda y: y[2:4].as_strided((4,), (1,), 1), x, use_reentrant=False)

    check(lambda x: outside(x * 2), one_target, lambda m: (m,), trains=True)
    with pytest.raises(partita.Error, match="take it outside the checkpoint"):
        check(lambda x: inside(x * 2), one_target, lambda m: (m,), trains=True)


def test_a_view_of_a_detached_result_passes_no_gradient(one_target):
    def function(x):
        square = x.square()
        return square, square.detach()[::3], square[3:]

    results = compile_strictly(function, one_target)(torch.ones(8, requires_grad=True))
    assert [x.requires_grad for x in results] == [True, False, True]


def test_an_input_of_varying_size_beside_its_written_view(one_target):
    def function(whole, part):
        half = whole.chunk(2)[0]
        part[0] = part[-1] + 1
        return half

    def arguments(rows):
        return lambda m: (whole := m[: rows * 6].view(rows, 6).clone(), whole[:, 2:5])

    check(function, one_target, *map(arguments, (8, 12, 20)))
