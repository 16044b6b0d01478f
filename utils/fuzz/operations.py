"""Families of steps that compute. Each is one function that proposes a step.

A step that eager PyTorch rejects is dropped, so a family need not know every precondition. One
with a jump in it, such as rounding, takes only exact operands.
"""

import math

import torch

from utils.fuzz.builder import FLOATS, INTEGERS, Builder, Size, Unsuitable, family
from utils.fuzz.values import Step, Value


def _finite_float(value: Value) -> bool:
    return value.is_float and value.is_finite


def _scalar(b: Builder) -> str:
    return b.one_of("2 3 -1 -3 0 1 0.5 -1.5 0.25")


@family(8)
def smooth(b: Builder) -> Step:
    x = b.pick(lambda value: value.dtype != torch.bool)
    if b.chance(0.25):
        function = b.one_of("log log2 log1p sqrt rsqrt reciprocal")
        return Step(f"torch.{function}({x}.abs() + 0.5)", algebraic=False)
    if b.chance(0.4) and x.is_finite:
        function = b.one_of("gelu silu softplus elu leaky_relu hardswish mish")
        return Step(f"F.{function}({x})", algebraic=False)
    return Step(f"{x}.{b.one_of('exp expm1 sin cos tanh sigmoid erf atan')}()", algebraic=False)


@family(4)
def piecewise_linear(b: Builder) -> Step:
    return Step(f"{b.pick()}.{b.one_of('neg() abs() relu() square() clamp(-1,1) clamp(min=0.5)')}")


@family(2)
def rounding(b: Builder) -> Step:
    x = b.pick(lambda value: value.is_exact)
    return Step(f"{x}.{b.one_of('floor ceil round trunc sign isnan isinf logical_not')}()")


@family(12)
def arithmetic(b: Builder) -> Step:
    x = b.pick()
    if b.chance(0.25):
        operands = b.random.sample([str(x), _scalar(b)], 2)
        return Step(f" {b.one_of('+ - *')} ".join(operands))
    return Step(f"torch.{b.one_of('add add sub mul mul maximum minimum')}({x}, {b.partner(x)})")


@family(3)
def division(b: Builder) -> Step:
    x = b.pick(lambda value: value.is_finite)
    y = b.partner(x)
    divisor = b.one_of(f"({y}.abs()+1) (-1-{y}.abs()) 3 -2")
    if x.is_exact and y.is_exact and y.is_finite and b.chance(0.6):
        return Step(b.one_of(f"{x}//{divisor} {x}%{divisor} {x}.fmod({divisor})"))
    return Step(b.one_of(f"{x}/{divisor} ({x}.abs()+0.5)**{b.one_of('1.5 -2 3')}"), algebraic=False)


@family(3)
def comparison(b: Builder) -> Step:
    x = b.pick(lambda value: value.is_exact)
    other = _scalar(b) if b.chance(0.4) else b.partner(x)
    # With an operator, Python would swap the operands where the second is a Parameter.
    return Step(f"{x}.{b.one_of('lt le eq ne gt ge')}({other})")


@family(2)
def bitwise(b: Builder) -> Step:
    x = b.pick(lambda value: not value.is_float)
    y = b.partner(x, x.dtype)
    # Eager PyTorch shifts a boolean, but its fake tensors refuse to, so nothing can capture that.
    bits = f"{x}.long()" if x.dtype == torch.bool else x
    return Step(b.one_of(f"{x}&{y} {x}|{y} {x}^{y} ~{x} {bits}<<({y}&3) {bits}>>({y}&3)"))


@family(4)
def selection(b: Builder) -> Step:
    x = b.pick()
    mask = b.partner(x, torch.bool)
    if b.chance(0.4):
        return Step(f"{x}.masked_fill({mask}, {b.one_of('0 1 3')})")
    return Step(f"torch.where({mask}, {x}, {b.partner(x)})")


@family(4)
def cast(b: Builder) -> Step:
    x = b.pick()
    dtypes = list(FLOATS)
    if x.is_finite:
        # A float out of a narrow integer's range has no defined result.
        dtypes += [torch.bool, *([torch.int32, torch.int64] if x.is_float else INTEGERS)]
    return Step(f"{x}.to({b.random.choice(dtypes)})")


@family(7)
def permutation(b: Builder) -> Step:
    x = b.pick(lambda value: value.rank > 1)
    if b.chance(0.1):
        return Step(f"{x}.{b.one_of('tril triu diagonal')}({b.random.randint(-1, 1)})")
    order = b.random.sample(range(x.rank), x.rank)
    return Step(f"{x}.permute({order}){'.contiguous()' if b.chance(0.2) else ''}")


@family(7)
def reshape(b: Builder) -> Step:
    x = b.pick(lambda value: value.rank < 6)
    dim = b.dim(x)
    common = math.gcd(*x.sizes[dim])
    factor = b.random.choice([n for n in range(1, common + 1) if common % n == 0] or [1])
    forms = [
        f"flatten({dim})",
        f"flatten(0, {dim})",
        f"unflatten({dim}, (-1, {factor}))",
        f"reshape({factor}, -1)",
        f"unsqueeze({dim})",
        f"unsqueeze(-1).expand({'-1, ' * x.rank}{b.size(9)})",
        f"repeat_interleave({b.size(3)}, {dim})",
    ]
    return Step(f"{x}.{b.random.choice(forms)}")


@family(6)
def slicing(b: Builder) -> Step:
    x = b.pick(lambda value: value.rank > 0)
    dim = b.dim(x) % x.rank
    size = min(x.sizes[dim])
    start = b.random.randint(0, size // 2)
    if b.chance(0.25):
        return Step(f"{x}.{b.one_of(f'flip({dim}) roll({start},{dim}) select({dim},{start})')}")
    stop = b.one_of(f"None None -1 {b.random.randint(start, size)}")
    return Step(f"{x}[{':, ' * dim}{start}:{stop}:{b.one_of('1 1 2 3')}]")


@family(5)
def joining(b: Builder) -> Step:
    x = b.pick(lambda value: value.rank > 0)
    dim = b.dim(x)
    if b.chance(0.35):
        padding = [b.random.randint(-1, 3) for _ in range(2 * b.random.randint(1, x.rank))]
        return Step(f"F.pad({x}, {padding}, value={b.one_of('0 1')})")
    shape: list[Size] = list(x.sizes)
    if b.chance(0.2):
        return Step(f"torch.stack([{x}, {b.leaf(shape, x.dtype)}], {dim})")
    shape[dim] = b.varying_size(17)
    parts = [x, b.leaf(shape, x.dtype), x][: b.random.randint(2, 3)]
    return Step(f"torch.cat([{', '.join(map(str, b.random.sample(parts, len(parts))))}], {dim})")


@family(5)
def indexing(b: Builder) -> Step:
    x = b.pick(lambda value: value.rank > 0 and 0 not in value.shape)
    dim = b.dim(x) % x.rank
    size, count = min(x.sizes[dim]), b.varying_size(33)
    shape: list[Size] = list(x.sizes)
    shape[dim] = count
    form = b.one_of("index_select subscript gather scatter_add index_add")
    if form == "subscript":
        return Step(f"{x}[{':, ' * dim}{b.leaf([count, 2], torch.int64, (-size, size))}]")
    index = b.leaf([count] if form.startswith("index") else shape, torch.int64, (0, size))
    if not form.endswith("add"):
        return Step(f"{x}.{form}({dim}, {index})")
    # Eager may round a 16-bit sum after every addition.
    if not x.is_exact:
        raise Unsuitable
    return Step(f"{x}.{form}({dim}, {index}, {b.leaf(shape, x.dtype, (0, 2))})")


@family(9)
def reduction(b: Builder) -> Step:
    x = b.pick()
    name = b.one_of("sum sum sum amax amin mean var logsumexp any all argmax argmin")
    smooth = name in ("mean", "var", "logsumexp")
    dims = b.dim(x) if name.startswith("arg") else b.dims(x)
    if smooth and not x.is_finite:
        raise Unsuitable
    return Step(f"{x}.{name}({dims}, keepdim={b.chance(0.5)})", algebraic=not smooth)


@family(2)
def scan(b: Builder) -> Step:
    x = b.pick(lambda value: value.rank > 0)
    return Step(f"{x}.cumsum({b.dim(x)})")


@family(5)
def normalization(b: Builder) -> Step:
    x = b.pick(lambda value: _finite_float(value) and value.rank > 0)
    if b.chance(0.5):
        return Step(f"{x}.{b.one_of('softmax log_softmax')}({b.dim(x)})", algebraic=False)
    count = b.random.randint(1, min(2, x.rank))
    name = b.one_of("layer_norm rms_norm")
    affine = b.random.randint(0, 2 if name == "layer_norm" else 1)
    weights = "".join(f", {b.leaf(x.sizes[-count:], x.dtype)}" for _ in range(affine))
    return Step(f"F.{name}({x}, {x}.shape[-{count}:]{weights}, eps=0.01)", algebraic=False)


@family(9)
def product(b: Builder) -> Step:
    x = b.pick(lambda value: value.is_finite and value.rank > 0 and value.dtype != torch.bool)
    width, other = x.sizes[-1], b.varying_size()
    if b.chance(0.4):
        bias = f", {b.leaf([other], x.dtype)}" if b.chance(0.6) else ""
        # Eager may round the product before it adds the bias.
        return Step(f"F.linear({x}, {b.leaf([other, width], x.dtype)}{bias})", algebraic=not bias)
    batch: list[Size] = [1 if b.chance(0.2) else size for size in x.sizes[:-2]]
    if x.rank > 1 and b.chance(0.3):
        return Step(f"{b.leaf([*batch, other, x.sizes[-2]], x.dtype)} @ {x}")
    return Step(b.one_of(f"{x}@{b.leaf([*batch, width, other], x.dtype)} {x}@{x}.mT"))


@family(7)
def window(b: Builder) -> Step:
    if b.results or b.chance(0.4):
        x = b.pick(lambda value: _finite_float(value) and value.rank in (3, 4, 5))
    else:
        x = b.leaf([b.varying_size(3), b.size(33), 2 + b.size(17), 2 + b.size(17)], b.usual_dtype)
    spatial, kernel, stride = x.rank - 2, b.size(4), b.size(3)
    options = f"stride={stride}, padding={b.random.randint(0, kernel // 2)}"
    if b.chance(0.25):
        name = b.one_of("max_pool avg_pool")
        return Step(f"F.{name}{spatial}d({x}, {kernel}, {options})", algebraic=False)
    channels = x.shape[1]
    groups = b.random.choice([1, 1, 1, max(channels, 1), 2 - channels % 2])
    outputs = b.size(33 if groups < 3 else 2)
    name, shape = "conv", [groups * outputs, channels // groups]
    if b.chance(0.2):
        name, shape = "conv_transpose", [channels, outputs]
    weight = b.leaf(shape + [kernel] * spatial, x.dtype)
    bias = b.leaf([groups * outputs], x.dtype) if b.chance(0.5) else None
    options += f", dilation={b.one_of('1 1 2')}, groups={groups}"
    return Step(f"F.{name}{spatial}d({x}, {weight}, {bias}, {options})", algebraic=False)


@family(4)
def attention(b: Builder) -> Step:
    if b.results or b.chance(0.3):
        query = b.pick(lambda value: _finite_float(value) and value.rank in (3, 4))
    else:
        width = int(b.one_of("8 16 24 32 40 64 128"))
        query = b.leaf([b.varying_size(3), b.size(4), b.varying_size(129), width], b.usual_dtype)
    *batch, rows, row_size = query.sizes
    length, heads = b.varying_size(129), query.shape[-3]
    options = b.random.choice(["", ", is_causal=True", ", scale=0.125"])
    if b.chance(0.35):
        mask = b.leaf([rows, length], b.random.choice([torch.bool, query.dtype]))
        options = f", attn_mask={mask}"
    shape: list[Size] = [*batch, length]
    if heads % 2 == 0 and b.chance(0.4):
        shape[-2] = heads // 2
        options += ", enable_gqa=True"
    key = b.leaf([*shape, row_size], query.dtype)
    value = b.leaf([*shape, row_size if b.chance(0.8) else b.size(65)], query.dtype)
    return Step(
        f"F.scaled_dot_product_attention({query}, {key}, {value}{options})", algebraic=False
    )


@family(2)
def factory(b: Builder) -> Step:
    x = b.pick(lambda value: value.rank > 0)
    forms = [
        f"torch.arange({x}.shape[-1], device={x}.device)",
        f"torch.full_like({x}, {b.one_of('1 2')})",
        f"{x}.shape[{b.dim(x)}]",
    ]
    return Step(f"{x} {b.one_of('+ *')} {b.random.choice(forms)}")
