"""The kernels of sm_90a. A process has one simulated chip, so these run through partita-run."""

import itertools

import pytest
import torch
from cases import sample
from comparison import assert_close_in_norm, assert_matches
from running import run_text
from torch.nn.functional import scaled_dot_product_attention as attention

from partita.options import Options

NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.bool: "i1"}


def type_of(tensor):
    return f"tensor<{''.join(f'{size}x' for size in tensor.shape)}{NAMES[tensor.dtype]}>"


class Function:
    """Writes MLIR. Values are tensors, which hold what PyTorch expects of them."""

    def __init__(self):
        self.names, self.inputs, self.lines, self.results = {}, [], [], []

    def name(self, tensor):
        if tensor not in self.names:
            self.names[tensor] = f"%arg{len(self.inputs)}"
            self.inputs.append(tensor)
        return self.names[tensor]

    def add(self, syntax, operands, result, types=None):
        text = syntax.format(*map(self.name, operands))
        types = types or f"({', '.join(map(type_of, operands))}) -> {type_of(result)}"
        self.names[result] = f"%{len(self.lines)}"
        self.lines.append(f"%{len(self.lines)} = partita.{text} : {types}")
        return result

    def transpose(self, x):
        return self.add("transpose {} [0, 2, 1]", [x], x.mT, f"{type_of(x)} to {type_of(x.mT)}")

    def run(self, folder, target, *flags):
        arguments = ", ".join(f"{self.name(x)}: {type_of(x)}" for x in self.inputs)
        types = ", ".join(map(type_of, self.results))
        body = [*self.lines, f"return {', '.join(map(self.name, self.results))} : {types}"]
        text = "\n".join([f"func.func @main({arguments}) -> ({types}) {{", *body, "}"])
        return run_text(text, folder, target, self.inputs, *flags)


@pytest.fixture
def hopper(gpu_target, monkeypatch):
    if gpu_target == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs compute capability 9.0")
    monkeypatch.setenv("PARTITA_SIM_CHIP", "sm_90")
    monkeypatch.setenv("PARTITA_CUBLASLT", "off")
    return gpu_target


def test_products(hopper, tmp_path):
    f = Function()
    # Each tile size, swizzle and alignment; the longer depths wrap round the stages.
    shapes = [(100, 120, 128, 200), (100, 128, 56, 24), (100, 56, 120, 16), (100, 64, 56, 72)]
    shapes += [(1, 67, 45, 331), (2, 130, 18, 34), (1, 36, 100, 12), (1, 200, 72, 328)]
    orders = itertools.cycle(itertools.product([False, True], repeat=2))
    for index, ((batch, m, n, k), (left, right)) in enumerate(zip(shapes, orders)):
        dtype = torch.float16 if index % 3 else torch.bfloat16
        # Small integers make the sums exact.
        x = torch.randint(-4, 5, (batch, k, m) if left else (batch, m, k)).to(dtype)
        w = torch.randint(-4, 5, (batch, n, k) if right else (batch, k, n)).to(dtype)
        x, w = f.transpose(x) if left else x, f.transpose(w) if right else w
        f.results.append(f.add("matmul {}, {}", [x, w], x.float() @ w.float()))
    assert all(map(torch.equal, f.run(tmp_path, hopper), f.results))


def test_attention(hopper, tmp_path):
    f = Function()
    for dtype, queries, keys, size, value_size, causal in [
        (torch.float16, 150, 150, 64, 64, True),
        (torch.bfloat16, 70, 200, 128, 128, False),
        (torch.float16, 67, 13, 10, 21, False),
        (torch.bfloat16, 65, 70, 200, 256, True),
    ]:
        shapes = [(2, queries, size), (1, keys, size), (1, keys, value_size)]
        operands = [sample(1, *shape, dtype=dtype) for shape in shapes]
        wide = [x.double() for x in operands]
        result = attention(*wide, is_causal=causal, scale=0.1, enable_gqa=True).to(dtype)
        syntax = "attention {}, {}, {} scale 0.1" + " causal" * causal
        f.results.append(f.add(syntax, operands, result))
    assert_matches(f.run(tmp_path, hopper), f.results)


def test_attention_gradients(hopper, tmp_path):
    f = Function()
    shapes = [(70, 40), (100, 40), (100, 72), (70, 72)]
    operands = [sample(1, 2, *shape, dtype=torch.float16) for shape in shapes]
    *wide, incoming = (x.double().requires_grad_() for x in operands)
    result = attention(*wide, is_causal=True, scale=0.1)
    scores = (wide[0] @ wide[1].mT * 0.1).where(torch.ones(70, 100).tril() > 0, -torch.inf)
    statistics = [scores.logsumexp(-1, keepdim=True), (result * incoming).sum(-1, keepdim=True)]
    operands += [x.detach().float() for x in statistics]
    for name, wanted in zip(["query", "key", "value"], torch.autograd.grad(result, wide, incoming)):
        syntax = f"attention_gradient {name} " + "of {}, {}, {} scale 0.1 causal from {}, {}, {}"
        f.results.append(f.add(syntax, operands, wanted.float()))
    for actual, expected in zip(f.run(tmp_path, hopper), f.results):
        assert_close_in_norm(actual, expected, 3e-3)


@pytest.mark.parametrize(
    ("capabilities", "chip"), [([(9, 0)] * 2, "sm_90a"), ([(9, 0), (10, 0)], "sm_90")]
)
def test_only_hoppers_get_their_code(capabilities, chip, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    assert Options(target="cuda").chip_for({"first": 0, "second": 1}) == {"chip": chip}
