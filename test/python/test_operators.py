"""Each import rule against eager PyTorch. A function's results share one compilation."""

import math

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_matches, check_function, compile_strictly

import partita

SPECIAL = torch.tensor([0.0, -0.0, 0.5, -1.5, 2.5, 7.0, -40.0, math.inf, -math.inf, math.nan])
CASES = {}


def case(make_inputs):
    def register(function):
        CASES[function.__name__] = (function, make_inputs)
        return function

    return register


def normal(*shapes, dtype=torch.float32):
    return lambda: [torch.randn(shape).to(dtype) for shape in shapes]


@case(lambda: [SPECIAL])
def functions(x):
    names = "exp exp2 log10 sigmoid relu sign round trunc reciprocal isnan isinf tanh"
    return [getattr(torch, name)(x) for name in names.split()], F.silu(x), F.elu(x), F.hardtanh(x)


@case(normal((3, 7), dtype=torch.bfloat16))
def sixteen_bit_floats(x):
    return F.gelu(x), F.gelu(x, approximate="tanh"), x * 1e-3 + 1, x.mean(1), x.softmax(0), x**2


@case(lambda: [SPECIAL[:, None], SPECIAL])
def special_values(x, y):
    return (
        (x.maximum(y), x.minimum(y), x.clamp(-1, 1), x.clamp(min=y), x < y, x != y),
        (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc")),
        (x**y, x**0.5, x**-2, 2**y, (x + y).amax(1), (x * y).argmin(1)),
    )


@case(
    lambda: [torch.tensor([-11, 11, -12, 0, 1, -1, 2**40]), torch.tensor([3, -3, 4, 5, 0, -7, 1])]
)
def integers(x, y):
    divisor = y + (y == 0)
    return (
        (x // divisor, x % divisor, x.fmod(divisor), x.div(divisor, rounding_mode="trunc"), x / 2),
        (x**y, x**5, x << 3, x >> 1, ~x & 5 | y ^ x, x.sign(), x.floor(), x.to(torch.uint8) + 250),
    )


@case(lambda: [torch.tensor([0.3, -0.3]).bfloat16(), torch.tensor([-3, 127], dtype=torch.int8)])
def promotion(low, counts):
    flags, scalar = counts > 0, torch.tensor(0.3, dtype=torch.float64)
    return (
        (low == 0.3, low > scalar, low * scalar, counts * 0.5, counts + 1, counts < 2.5),
        (flags + 2, flags + flags, flags * flags, flags.sum(), torch.where(flags, 0.4, low)),
        (torch.add(low, counts, alpha=2), 1 - counts, low.logical_xor(counts), counts.sqrt()),
    )


@case(normal((2, 3)))
def factories(x):
    return (
        (torch.arange(5), torch.arange(1, 2, 0.3), torch.arange(9, 0, -2, dtype=torch.float16)),
        (torch.eye(3), torch.linspace(0, 1, 7), x.new_full((2,), -math.inf), torch.ones_like(x)),
        (torch.tensor([[True, False]]) & (x[:, :2] > 0), x + torch.tensor([1, 2, 3]), x.tril(1)),
        (x.view(torch.int32) + 1, torch.empty(4, 2, 3).copy_(x)),
    )


@case(normal((3, 4, 5)))
def views(x):
    results = (
        *(x.permute(2, 0, 1).reshape(6, -1), x[1:, -3:9:2, -1], x.flip(0, 2), x.repeat(2, 1, 2, 1)),
        *(x.unfold(2, 3, 2), x.diagonal(-1, 2, 0), x.as_strided((3, 3), (7, 2), 4), x.roll(2, 1)),
        *(torch.cat([x, x[:, :1].double()], 1), torch.stack(x.unbind(1)), *x.split(2, -1)),
    )
    return [result + 1 for result in results]


@case(normal((4, 6)))
def writes_through_views(x):
    y = x.clone()
    y[1:, ::2] = x[:3, 3:]
    y[0] *= 2
    y.diagonal(1).fill_(7)
    y.t()[2].add_(1)
    y[y < -1] = 0
    return y


@case(normal((2, 3, 5, 6)))
def padding_and_interpolation(x):
    pads = [F.pad(x, (2, 1, 1, 0), mode) for mode in ("reflect", "replicate", "circular")]
    resized = [F.interpolate(x, (7, 4), mode=mode) for mode in ("nearest", "bilinear", "bicubic")]
    return pads, resized, F.pad(x, (-1, 2, 1, -2), value=3)


@case(lambda: [torch.randn(4, 5, 6), torch.tensor([[3, -1], [0, 2]]), torch.tensor([1, 0])])
def indexing(x, grid, line):
    return (
        (x[grid], x[:, grid, line], x[line, :, grid], x.index_select(-1, line)),
        (x[0].gather(1, grid.abs()), F.embedding(line, x[0]), x.take(grid)),
        (x.index_put((line, line), x[0, 0]), x.index_put((grid,), x[0], accumulate=True)),
        (x.index_add(1, line, x[:, 2:4]), x.masked_scatter(x > 0, x.flatten() * 2)),
    )


@case(lambda: [torch.randn(3, 5), torch.tensor([[0, 0, 4], [2, 1, 2]]), torch.randn(3, 4)])
def scattering(x, index, src):
    reduced = [
        x.scatter_reduce(1, index, src, how, include_self=own)
        for how, own in (("sum", False), ("mean", True), ("prod", True), ("amax", False))
    ]
    return reduced, x.scatter(1, index, 9), x.scatter(1, index[:, 1:], src), F.one_hot(index, 5)


@case(lambda: [torch.randint(0, 4, (5, 6, 3)).float()])
def reductions(x):
    return (
        (x.sum(), x.sum((0, 2), keepdim=True), x.prod(2), x.mean(1), x.var(0), x.std(), x.max()),
        (x.argmax(1), x.argmin(), tuple(x.min(0)), x.any(2), x.all(), x.norm(dim=1)),
        (x.cumsum(1), x.cumprod(2), (x > 1).cumsum(0), x.logsumexp(0), x.log_softmax(1)),
        x.histc(4, 0, 3),
    )


@case(lambda: [torch.cat([SPECIAL, SPECIAL]).view(2, 10), torch.randint(-99, 99, (2100,)).half()])
def sorting(short, long):
    return (
        [
            tuple(x.sort(stable=True, descending=down))
            for x in (short, long)
            for down in (False, True)
        ],
        (
            short.topk(3).values,
            short.argsort(dim=0, stable=True),
            long.topk(2, largest=False).values,
        ),
    )


@case(lambda: [torch.randint(-500, 500, (2, 3001)) / 4])
def top_of_long_rows(x):
    x = x.index_fill(1, torch.tensor([7, 3000]), math.nan)
    least = torch.full_like(x, math.nan).topk(3, largest=False).indices
    top = x.topk(20)
    return top.values, x.gather(1, top.indices), x.topk(1, largest=False).values, least < 3001


@case(lambda: [torch.cat([SPECIAL, torch.randn(290)]), torch.randint(0, 40, (300,))])
def scattering_many_updates(src, index):
    return (
        src[-50:].scatter_reduce(0, index, src, "amin"),
        index[:50].char().scatter_reduce(0, index, (src > 0).char() - index.flip(0).char(), "amax"),
    )


@case(lambda: [torch.randn(3, 4, 2), torch.eye(3, 4).bool(), torch.tensor([2, 0, 3])])
def masks_and_repeats(x, mask, repeats):
    return (
        (x.index_put((mask,), x[:, 0]), x.index_put((mask,), x[0, 0], accumulate=True)),
        x.repeat_interleave(repeats, 0, output_size=5),
    )


@case(lambda: [torch.randn(3, 2, 5), torch.randn(4, 6, 5), torch.tensor([3, -4, 3])])
def picked_matrices(x, matrices, chosen):
    return x @ matrices[chosen].mT, matrices[chosen] @ x.mT


@case(lambda: [torch.randn(3, 4, 2), torch.randn(4, 3, dtype=torch.complex64).t().conj()])
def complex_numbers(x, w):
    z, turn = torch.view_as_complex(x), torch.polar(torch.ones(4), torch.arange(4.0))
    edges = torch.complex(SPECIAL[:, None] * 1e25, SPECIAL * 1e25)
    return (
        (torch.view_as_real(z * turn[None]).flatten(1), (z / w).t(), w.imag + 1, z.exp() - 2j),
        (torch.cat([z, x[..., 0]]).sum(0) * 0.5, (z.conj() + w)[1:].angle(), edges.abs()),
        (z.where(x[..., 0] > 0, torch.tensor([1j, 2, 3, 4])), z.cdouble(), (z / 0).real * 1),
    )


@case(normal((3, 4)))
def views_of_another_width(x):
    pieces = x.view(torch.uint8) ^ 1
    return pieces, pieces.view(torch.int16) + 1, x.half().view(torch.int64) + 1


@case(normal((2, 5, 7), (7, 3), (3,)))
def products(x, w, bias):
    scratch = torch.full((2, 5, 5), math.nan)
    return (
        (x @ w, F.linear(x, w.t(), bias), w @ bias, bias @ bias, (x > 0).long() @ w.long()),
        (torch.baddbmm(scratch, x, x.mT, beta=0, alpha=0.5), torch.einsum("bik,kj->jb", x, w)),
    )


@case(normal((2, 4, 9, 8), (6, 2, 3, 2), (6,)))
def convolutions(x, w, bias):
    return (
        F.conv2d(x, w, bias, (2, 1), (1, 0), (1, 2), groups=2),
        F.conv1d(x[:, :2, 0], w[..., 0], padding="same"),
        F.conv3d(x[:, None], w[:, None], stride=2),
        F.conv_transpose2d(x, w[:4], bias[:4], (2, 3), (3, 1), (1, 0), groups=2, dilation=(2, 1)),
    )


@case(normal((2, 3, 9, 8)))
def pooling(x):
    return (
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        (F.max_pool1d(x[0], 2, dilation=2), F.max_pool3d(x, 2), F.avg_pool3d(x, 2, 1, 1)),
        F.avg_pool2d(x, (3, 2), 2, 1, ceil_mode=True, count_include_pad=False),
        (F.avg_pool2d(x, 4, 3, 2, ceil_mode=True), F.adaptive_avg_pool2d(x, (4, 3))),
    )


@case(normal((2, 4, 6), (4, 6)))
def normalisation(x, w):
    return (
        (F.layer_norm(x, (4, 6), w), F.rms_norm(x, (6,), w[0]), F.group_norm(x, 2, w[:, 0])),
        (F.batch_norm(x, w[:, 0], w[:, 1].abs()), F.instance_norm(x), F.normalize(x)),
    )


@case(normal((2, 4, 3, 5), (4, 4)))
def batch_norms(x, vectors):
    mean, variance, weight, bias = vectors[0], vectors[1].abs(), vectors[2], vectors[3]
    inputs = x, x[:, :, 0, 0], x[..., None], x[:0], x.bfloat16(), x.transpose(2, 3)
    return (
        [F.batch_norm(input, mean, variance, weight, bias, eps=0.1) for input in inputs],
        (F.batch_norm(x, mean, variance, weight), F.batch_norm(x, mean, variance, bias=bias)),
        F.batch_norm(x.half(), mean.half(), variance.half(), weight.half(), bias.half()),
        torch.native_batch_norm(x, weight, bias, mean, variance, False, 0.1, 1e-3)[0],
    )


@case(normal((2, 4, 5, 8), (2, 2, 7, 8), (5, 7)))
def attention(query, key, bias):
    attend = F.scaled_dot_product_attention
    visible = (bias > 0) & (torch.arange(5)[:, None] > 0)
    return (
        attend(query, key, key, bias, enable_gqa=True),
        attend(query[:, :2], key, key[..., :4], visible, scale=0.2),
        attend(query[:, :2], key, key, is_causal=True),
        attend(query[0, 0], key[0, 0], key[0, 1], visible),
    )


@pytest.mark.parametrize("name", CASES)
def test_rules(name, target):
    function, make_inputs = CASES[name]
    check_function(function, target, make_inputs())


@pytest.mark.parametrize("name", ["views", "pooling", "reductions", "convolutions", "batch_norms"])
def test_rules_with_symbolic_sizes(name, one_target):
    function, make_inputs = CASES[name]
    first, *rest = make_inputs()
    larger = F.pad(first, (2, 1, 0, 2), value=1.0)
    for x in (first, larger):
        torch._dynamo.maybe_mark_dynamic(x, [x.dim() - 2, x.dim() - 1])
    check_function(function, one_target, [first, *rest], [larger, *rest])


def test_grouped_products_for_any_runs(target):
    def function(x, matrices, ends):
        return torch._grouped_mm(x, matrices.mT, ends)

    matrices = torch.randn(4, 24, 16).bfloat16()
    runs = [[0, 1, 1, 0], [1, 1, 1, 1], [0, 0, 0, 41], [5, 0, 33, 2], [9, 9, 9, 10], [70, 1, 1, 1]]
    calls = [
        (torch.randn(sum(run), 16).bfloat16(), matrices, torch.tensor(run).cumsum(0).int())
        for run in runs
    ]
    compiled = check_function(function, target, *calls)
    assert compiled.report().compilations == 2
    for ends in ([9, 5, 20, 37], [9, 18, 27, 38]):
        with pytest.raises(partita.Error, match="a run ends before it starts, or beyond the rows"):
            compiled(calls[4][0], matrices, torch.tensor(ends).int())


def test_random_numbers_follow_the_seed():
    def function(x):
        return (
            (torch.rand(3) + x[0], torch.randn_like(x.t()) * 2, torch.randint(9, (4,)) + 1),
            (F.dropout(x, 0.3), torch.randperm(5) + 1, x.sigmoid().bernoulli()),
            (torch.empty(20).uniform_(-1, 2) + 1, torch.normal(x, 2.0)),
            (x.exp().multinomial(1), x.exp().multinomial(2), x.exp().multinomial(9, True)),
        )

    x, results = torch.randn(8, 3), []
    for call in (compile_strictly(function, "host"), function):
        torch.manual_seed(5)
        results.append([call(x), call(x)])
    assert_matches(*results)


@pytest.mark.parametrize("norm_first", [False, True])
def test_transformer_encoder_layer(norm_first, one_target):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    padding = torch.tensor([[False, False, False], [False, False, True]])
    check_function(layer.eval(), one_target, (torch.randn(2, 3, 8), None, padding))
