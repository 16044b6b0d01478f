"""Weights of any encoding. Each is packed from known numbers, which define the answers."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cases import Cases, sample
from comparison import assert_close_in_norm, compile_strictly
from torch import nn

from partita.capture.decoding import decode
from partita.formats import bits
from partita.formats.packed import Encoding, Packed, interleave

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
FLOAT8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}
# Of a row's result, in the 2-norm.
TOLERANCES = {F32: 2e-6, F16: 1.5e-3, BF16: 1.2e-2}
exhaustive = pytest.mark.exhaustive


def numbers(shape, low, high, dtype=np.float32):
    return (low + (high - low) * torch.rand(shape)).numpy().astype(dtype)


def make(shape, encoding, group=(1, 1), table=None, **ranges):
    """A `Packed` and its values. `ranges` make its zeros, scales and offsets, from their shape."""
    kind, width = encoding.kind, encoding.bits
    codes = torch.randint(1 << width, shape, dtype=torch.uint8)
    if kind in FLOAT8:
        codes = torch.randn(shape).to(FLOAT8[kind]).view(torch.uint8)
        values = codes.view(FLOAT8[kind]).float().numpy()
    elif kind == "e8m0":
        codes = codes % 4 + 120
        values = np.exp2(codes.numpy() - np.float32(127))
    elif kind == "table":
        table = numbers(1 << width, -100, 100, table)
        values = table[codes.numpy()].astype(np.float32)
    else:
        values = codes.numpy() - np.float32(encoding.bias)
        values -= (kind == "signed") * (values >= 1 << width - 1) * np.float32(1 << width)

    parts, spread = {}, {}
    for role, make_part in ranges.items():
        part = make_part((*shape[:-2], *(-(-n // size) for n, size in zip(shape[-2:], group))))
        parts[role], full = part if isinstance(part, tuple) else (part, part.astype(np.float32))
        spread[role] = full.repeat(group[0], -2).repeat(group[1], -1)[tuple(map(slice, shape))]
    values = values - spread.get("zeros", 0)
    scales = spread.get("scales", 1)
    values = (values / scales if encoding.divides else values * scales) * np.float32(
        encoding.factor
    )
    values = values + spread["offsets"] if "offsets" in spread else values

    planes = bits.planes(codes.numpy().reshape(-1, shape[-1]), width)
    planes = {role: x.reshape(*shape[:-1], -1).copy() for role, x in planes.items()}
    if encoding.high_first:
        planes["codes"] = planes["codes"] << 4 | planes["codes"] >> 4
    return Packed(encoding, shape[-1], table=table, group=group, **planes, **parts), values


def small(shape, dtype=np.float16):
    return numbers(shape, 0.002, 0.01, dtype)


def nested(encoding, size=8, **options):
    def scales(shape):
        return numbers(shape, -2e-4, 2e-4)

    return lambda shape: make(shape, encoding, (1, size), scales=scales, **options)


def zeros(shape):
    return numbers(shape, 0, 8, np.uint8)


def rounding(*fields):
    return Encoding(*fields, rounds_inputs=True)


SCHEMES = {
    "q8_0": (rounding("signed", 8), (1, 32), {"scales": small}),
    "q5_0": (rounding("unsigned", 5, 16), (1, 32), {"scales": small}),
    "q4_k": (
        rounding("unsigned", 4),
        (1, 32),
        {"scales": nested(Encoding("unsigned", 8)), "offsets": nested(Encoding("unsigned", 4))},
    ),
    "q3_k": (rounding("unsigned", 3, 4), (1, 16), {"scales": nested(Encoding("signed", 8), 16)}),
    "mxfp4": (
        rounding("table", 4),
        (1, 32),
        {"table": np.int8, "scales": lambda shape: make(shape, Encoding("e8m0", 8, factor=0.5))},
    ),
    "gptq": (Encoding("unsigned", 4), (1, 64), {"scales": small, "zeros": zeros}),
    "fp8": (Encoding("e4m3", 8), (32, 64), {"scales": lambda shape: small(shape, np.float32)}),
    "nvfp4": (
        Encoding("table", 4),
        (1, 16),
        {"table": np.float32, "scales": nested(Encoding("e4m3", 8), 1000)},
    ),
}


class Weight:
    def __init__(self, scheme, shape, is_interleaved=False):
        encoding, group, options = scheme
        packed, values = make(shape, encoding, group, **options)
        packed = interleave(packed) if is_interleaved else packed
        self.layout, self.values = packed.layout, torch.from_numpy(values)
        self.parts = [torch.from_numpy(x) for _, x in packed.parts()]
        self.rounds_inputs = encoding.rounds_inputs

    def using(self, function, dtype):
        """A function of an input and the parts, which gives `function` the decoded weight."""
        layout = self.layout
        return lambda x, *parts: function(x, decode(list(parts), layout, dtype))


class Checks:
    """Collects uses of weights, and checks them all in one graph."""

    def __init__(self):
        self.cases, self.expected = Cases(), []

    def add(self, weight, function, x, dtype, tolerance=0):
        self.cases.add(weight.using(function, dtype), x, *weight.parts)
        wide = x.double() if x.is_floating_point() else x
        result = function(wide, weight.values.to(dtype).double()).to(dtype)
        self.expected.append((result, tolerance, f"{weight.layout} on {list(x.shape)} of {dtype}"))

    def add_product(self, weight, rows, dtype, function=F.linear, depth=-1):
        x = sample(rows, weight.values.shape[depth], dtype=dtype)
        if weight.rounds_inputs and dtype != F32:  # These lose nothing in 8 bits.
            x = (x * 40).round().clamp(-127, 127) / 64
            x[:, ::16] = torch.where(x[:, ::16] < 0, -127 / 64, 127 / 64)
        self.add(weight, function, x, dtype, TOLERANCES[dtype])

    def add_lookup(self, weight, dtype):
        self.add(weight, F.embedding, torch.randperm(len(weight.values)), dtype)

    def check(self, target):
        for actual, (expected, tolerance, name) in zip(self.cases.run(target), self.expected):
            error = (actual.cpu().double() - expected.double()).norm(dim=-1)
            assert (error <= tolerance * expected.double().norm(dim=-1)).all(), name


def check_schemes(target, names, dtypes):
    checks = Checks()
    for number, name in enumerate(names):
        weight = Weight(SCHEMES[name], (64, 256), is_interleaved=number % 2 == 0)
        checks.add_lookup(weight, F32)
        checks.add_product(weight, 1 + 6 * (number % 3), dtypes[number % len(dtypes)])
    checks.check(target)


def test_usual_schemes(target):
    check_schemes(target, SCHEMES, [BF16])


@pytest.mark.usefixtures("avx2_cpu")
def test_usual_schemes_with_avx2():
    check_schemes("host", reversed(SCHEMES), [BF16, F16, BF16])


def random_weight(choose):
    kind = choose(["unsigned", "unsigned", "signed", "table", "table", "e4m3", "e5m2"])
    width = 8 if kind in FLOAT8 else choose([2, 3, 4, 4, 4, 5, 6, 8])
    encoding = Encoding(
        kind,
        width,
        bias=choose([0, 1 << width - 1]) * (kind == "unsigned"),
        high_first=width == 4 and choose([False, True]),
        factor=choose([1.0, 1.0, 0.3]),
        rounds_inputs=choose([False, True]),
    )
    inner = choose([Encoding("signed", 8), Encoding("unsigned", 4), Encoding("e4m3", 8)])
    options = {"scales": choose([small, small, nested(inner, choose([2, 3, 8]))])}
    options |= choose([{}, {}, {"zeros": zeros}, {"offsets": small}])
    options |= {"table": choose([np.int8, np.float32])} if kind == "table" else {}
    units = [32, 64, 128] if width in bits.HIGH_BITS else [7, 16, 32, 64, 128]
    shape = choose([21, 32, 40, 96, 160]), choose(units) * choose([1, 3, 9])
    group = choose([1, 1, 1, 16]), choose([16, 32, 32, 48, 128, 10000])
    return Weight((encoding, group, options), shape, choose([False, True]))


def check_random(target, seed):
    choose, checks = random.Random(seed).choice, Checks()
    torch.manual_seed(seed)
    for _ in range(4):
        weight, dtype = random_weight(choose), choose([F32, F16, BF16, BF16])
        checks.add_product(weight, choose([1, 1, 3, 16, 70, 100]), dtype)
        match choose(["lookup", "backward", "left"]):
            case "lookup":
                checks.add_lookup(weight, dtype)
            case "backward":
                checks.add_product(weight, choose([1, 20]), dtype, torch.matmul, depth=0)
            case "left":
                checks.add_product(weight, choose([1, 40]), dtype, lambda x, w: (w @ x.T).T)
    checks.check(target)


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=exhaustive) for x in range(1, 20))])
def test_random_encodings(target, seed):
    check_random(target, seed)


@exhaustive
@pytest.mark.parametrize("cpu", ["avx2_cpu", "baseline_cpu", "skylake_cpu"])
@pytest.mark.parametrize("seed", range(20, 30))
def test_random_encodings_on_other_cpus(request, cpu, seed):
    request.getfixturevalue(cpu)
    check_random("host", seed)


@exhaustive
def test_a_large_product(target):
    """A GPU decodes the weight ahead of it."""
    checks, weight = Checks(), Weight(SCHEMES["q4_k"], (512, 1024), True)
    checks.add_product(weight, 256, BF16)
    checks.add_product(weight, 256, BF16, torch.matmul, depth=0)
    checks.check(target)


def test_long_rows(target):
    """They take several blocks of the host's kernel, and unrolled steps of a GPU's."""
    checks = Checks()
    by_128 = Encoding("unsigned", 4), (1, 128), {"scales": small, "zeros": zeros}
    for scheme, columns in [(by_128, 4096), (by_128, 1408), (SCHEMES["q5_0"], 2080)]:
        for rows, is_interleaved in [(1, True), (20, False)]:
            checks.add_product(Weight(scheme, (32, columns), is_interleaved), rows, BF16)
    checks.check(target)


@pytest.mark.parametrize("width", [4, *(pytest.param(x, marks=exhaustive) for x in (2, 3, 6, 8))])
def test_integers_are_exact(target, width):
    """On a GPU they start as subnormal floats. No large scale may overflow as it enlarges them."""
    checks = Checks()
    powers = {"scales": lambda shape: np.exp2(numbers(shape, -3, 9, np.int8), dtype=np.float32)}
    unsigned = Encoding("unsigned", width, high_first=width == 4)
    for encoding, size, parts, dtype in [
        (Encoding("signed", width), 32, powers, F16),
        (unsigned, 128, powers | {"zeros": zeros}, BF16),
        (unsigned._replace(high_first=False), 32, powers | {"zeros": zeros}, BF16),
        (unsigned._replace(bias=1 << width - 1), 128, powers, F16),
    ]:
        weight = Weight((encoding, (1, size), parts), (32, 256), is_interleaved=dtype == BF16)
        checks.add(weight, F.linear, torch.eye(256, dtype=dtype)[::9].clone(), dtype)
    checks.check(target)


def test_every_float_of_eight_bits_is_decoded(target):
    codes = torch.arange(256).byte().view(4, 64)
    layout = Packed(Encoding("e4m3", 8), 64, codes).layout
    actual = compile_strictly(lambda x: decode([x], layout, F32), target)(codes)
    expected = codes.view(FLOAT8["e4m3"]).float()
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)


def test_experts(target):
    def multiply(x, experts):
        if x.dtype == torch.float64:
            return torch.cat([x[:1] @ experts[0].T, x[1:] @ experts[2].T])
        ends = (torch.arange(3) // 2 * 8 + 1).int()
        return torch._grouped_mm(x, experts.transpose(1, 2), ends)

    checks = Checks()
    checks.add_product(Weight(SCHEMES["mxfp4"], (3, 32, 96), True), 9, BF16, multiply)
    checks.add_product(Weight(SCHEMES["gptq"], (3, 24, 128)), 9, BF16, multiply)
    checks.check(target)


class Layer(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.layout = weight.layout
        for number, part in enumerate(weight.parts):
            self.register_buffer(f"part{number}", part)

    def forward(self, x):
        return F.linear(x, decode(list(self.buffers()), self.layout, x.dtype))


@pytest.mark.parametrize(
    "name", ["q4_k", *(pytest.param(x, marks=exhaustive) for x in ("q5_0", "fp8"))]
)
def test_weights_split_by_rows_and_by_columns(name):
    """The cuts pass through the groups of the scales."""
    up, down = (Weight(SCHEMES[name], shape, True) for shape in ((192, 256), (64, 192)))
    model, x = nn.Sequential(Layer(up), nn.ReLU(), Layer(down)), sample(3, 256)
    compiled = compile_strictly(model, "host", tensor_parallel=2)
    assert_close_in_norm(compiled(x), (x @ up.values.T).relu() @ down.values.T)
    stored = sum(part.nbytes for part in model.buffers())
    assert max(device.weight_bytes for device in compiled.report().devices) < 0.6 * stored


def test_floats_of_eight_bits(target):
    """Each is widened, and each 16-bit float is rounded, to the bits that PyTorch gives."""
    cases, every = Cases(), torch.arange(-(1 << 15), 1 << 15).short()
    for dtype in FLOAT8.values():
        cases.add(lambda x: x.float(), torch.arange(256).byte().view(dtype))
        for wide in (F16, BF16):
            cases.add(lambda x, dtype=dtype: x.to(dtype), every.view(wide))
    for function, args, actual in zip(cases.functions, cases.arguments, cases.run(target)):
        expected = function(*args)
        assert actual.dtype == expected.dtype
        options = {"rtol": 0, "atol": 0, "equal_nan": True}
        torch.testing.assert_close(actual.cpu().float(), expected.float(), **options)
