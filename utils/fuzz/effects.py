"""Families of steps that alias, write, or draw random numbers."""

import torch

from utils.fuzz.builder import Builder, Size, Unsuitable, family
from utils.fuzz.values import Step, Value, shares_memory


def _view(b: Builder, x: Value, call: int = 0) -> str:
    """What follows a value's name to make a view of it. `call` moves the view along."""
    dim = b.dim(x) % x.rank
    size = min(x.sizes[dim])
    start, skip = b.random.randint(0, size // 2), ":, " * dim
    length = b.random.randint(0 if b.chance(0.05) else 1, max(size - start - 1, 1))
    forms = [
        f"[{skip}{start + call}]",
        f"[{skip}{-1 - start}]",
        f"[{skip}{start}:]",
        f"[{skip}{start}::2]",
        f".narrow({dim}, {start + call}, {length})",
        f".narrow({dim}, {start + call}, {length})",
        f".transpose(0, {dim})",
        f".movedim({dim}, -1)[..., {start}:]",
        ".view(-1)",
        f".flatten({dim})[..., {start}:]",
        f".unsqueeze({dim})",
        ".squeeze()",
        f".unbind({dim})[{start}]" if size < 6 and len(set(x.sizes[dim])) == 1 else "[None]",
        f".chunk(2, {dim})[{b.one_of('0 -1')}]",
        f".diagonal({b.one_of('0 1 -1')})",
        f".unfold({dim}, {b.one_of('1 2 2')}, {b.one_of('1 2 3')})",
        f".expand(2, {'-1, ' * x.rank})[{b.one_of('1 :')}]",
        ".detach()",
    ]
    return b.random.choice(forms)


def _any_value(b: Builder) -> Value:
    """Inputs and earlier results as often as the latest, since writes reach them through views."""
    candidates = [value for value in b.values.values() if value.is_exact]
    if candidates and b.chance(0.5):
        return b.random.choice(candidates)
    return b.pick(lambda value: value.is_exact)


@family(35, needs="views")
def view(b: Builder) -> Step:
    x = _any_value(b)
    if b.chance(0.15):
        return Step(f"{x}.{b.one_of('clone() contiguous() reshape(-1) float() clone()')}")
    return Step(f"{x}{_view(b, x)}")


@family(12, needs="views")
def strided_view(b: Builder) -> Step:
    x = _any_value(b)
    tensors = [sample.eager for sample in x.samples]
    ends = (t.untyped_storage().nbytes() // t.itemsize - t.storage_offset() for t in tensors)
    room = int(min(ends))
    if not b.mode.overlaps:
        room = min(room, *(tensor.numel() for tensor in tensors))
    sizes, strides, reach = [], [], 1
    for _ in range(b.random.randint(1, 3)):
        sizes.append(b.size(5))
        strides.append(b.random.randint(0, max((room - reach) // sizes[-1], 0)))
        reach += (sizes[-1] - 1) * strides[-1]
    offset = f", {b.random.randint(0, max(room - reach, 0))}" if b.chance(0.3) else ""
    return Step(f"{x}.as_strided({sizes}, {strides}{offset})")


@family(25, needs="overlaps")
def overlapping_input(b: Builder) -> Step:
    memories = [x for x in b.values.values() if x.contents and not x.is_weight]
    if not memories:
        raise Unsuitable
    memory, state = b.random.choice(memories), b.random.getstate()
    views = []
    for call in range(b.calls):
        b.random.setstate(state)
        views.append(_view(b, memory, call))
    x = b.passed_view(memory, views)
    return _write(b, x) if b.chance(0.5) else Step(f"{x}{b.one_of('*2 [None] .clone() [-1]')}")


def _has_repeats(tensor: torch.Tensor) -> bool:
    places = torch.arange(tensor.untyped_storage().nbytes() // tensor.itemsize)
    places = places.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return places.unique().numel() < tensor.numel()


def _source(b: Builder, x: Value) -> str:
    """Where a source overlaps its target, eager's result depends on the order of its loop."""
    y = b.partner(x, x.dtype)
    return f"{y}.clone()" if shares_memory(x.samples[0].eager, y.samples[0].eager) else str(y)


def _write(b: Builder, x: Value) -> Step:
    if any(_has_repeats(sample.eager) for sample in x.samples):
        return Step(f"{x}.fill_(1)", target=x.name)
    forms = [
        lambda: f"{x}.{b.one_of('add_(1) mul_(2) zero_() neg_() relu_() tril_() clamp_(-1,1)')}",
        lambda: f"{x}.{b.one_of('add_ sub_ mul_ copy_ copy_')}({_source(b, x)})",
        lambda: f"{x} += {_source(b, x)}",
        lambda: f"{x}.masked_fill_({b.partner(x, torch.bool)}, 2)",
        lambda: f"{x}.cumsum_({b.dim(x)})",
        lambda: (
            f"{x}[{':, ' * (b.dim(x) % x.rank)}{b.one_of('0 -1 1: ::2')}] {b.one_of('= += *=')} 2"
        ),
        lambda: f"{x}[0] = {x}[-1] + 1",
        lambda: f"{x}[:-1] = {x}[1:].clone()",
        lambda: _write_at_indices(b, x),
        lambda: _write_at_indices(b, x),
    ]
    return Step(b.random.choice(forms)(), target=x.name)


def _write_at_indices(b: Builder, x: Value) -> str:
    dim = b.dim(x) % x.rank
    if not (size := min(x.sizes[dim])):
        raise Unsuitable
    form = b.one_of("= += index_copy_ index_fill_ index_add_ scatter_")
    # Of several writes to one element, any may stay.
    count = b.size(5) if form in ("index_add_", "index_fill_") else 1
    shape: list[Size] = [*x.sizes[:dim], count, *x.sizes[dim + 1 :]]
    index = b.leaf(shape if form == "scatter_" else [count], torch.int64, (0, size))
    source = "3" if form == "index_fill_" else b.leaf(shape, x.dtype, (0, 2))
    if form.endswith("="):
        return f"{x}[{':, ' * dim}{index}] {form} {source}"
    return f"{x}.{form}({dim}, {index}, {source})"


@family(50, needs="views")
def write(b: Builder) -> Step:
    return _write(b, _any_value(b))


@family(35, needs="draws")
def draw(b: Builder) -> Step:
    x = _any_value(b)
    # Eager PyTorch lets dropout have an empty tensor of integers, but nothing can capture that.
    if not x.is_float and 0 in x.shape:
        raise Unsuitable
    if b.mode.views and b.chance(0.25) and not _has_repeats(x.samples[0].eager):
        return Step(
            f"{x}.{b.one_of('bernoulli_() uniform_().mul_(4).floor_()')}", target=x.name, draws=True
        )
    forms = [
        f"F.dropout({x}, {b.one_of('0.5 0.5 0.75')})",
        f"F.dropout({x}, 0.5)",
        f"(torch.rand_like({x}) * 8).floor()",
        f"torch.randn_like({x})",
        f"torch.rand({x}.shape, device={x}.device) < 0.5",
        f"torch.randint(4, {x}.shape, device={x}.device)",
        f"torch.randint_like({x}, 4)",
        f"torch.bernoulli({x}.detach(), 0.5)",
        f"torch.randperm({x}.shape[0], device={x}.device)",
        f"{x}.new_ones(torch.rand({x}.shape, device={x}.device).shape)",
    ]
    return Step(b.random.choice(forms), draws=True)
