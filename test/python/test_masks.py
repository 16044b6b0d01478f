"""What the compiler makes of attention's masks, by whichever way they come."""

import math
import random
import re
import subprocess

import pytest
import torch
from comparison import assert_matches, check_gradients, compile_strictly, tool
from models import decoder, tokens
from torch.nn.functional import scaled_dot_product_attention as attention

import partita
from partita.execution import compilation


def forms(source):
    """Each attention op after the graph pipeline, with neither its values nor its scale."""
    command = [tool("partita-opt"), "--partita-graph-pipeline"]
    graph = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    ops = re.findall(
        r"partita\.(attention\w*) .*?( mask \S+)? scale \S+( causal[^:%]*?)? (?::|from)", graph
    )
    return [name + " mask" * bool(mask) + causal for name, mask, causal in ops]


@pytest.fixture
def sources(monkeypatch):
    """The MLIR of each graph that is compiled."""
    seen, compile_mlir = [], compilation.compile_mlir

    def record(text, *args, **kwargs):
        seen.append(text)
        return compile_mlir(text, *args, **kwargs)

    monkeypatch.setattr(compilation, "compile_mlir", record)
    return seen


@torch.no_grad()
def test_a_llama_is_the_same_through_compile_generate_and_export(sources, tmp_path):
    model, ids = decoder("llama"), tokens(2, 5)
    mask = torch.ones_like(ids)
    mask[0, :2] = 0
    layers, compiled = model.config.num_hidden_layers, compile_strictly(model, "host")
    keywords = {"attention_mask": mask, "use_cache": False}
    compiled(ids, **keywords)
    compiled.generate(ids, attention_mask=mask, max_new_tokens=2, min_new_tokens=2, do_sample=False)
    partita.export(model, (ids,), keywords, path=tmp_path)

    forward, prefill, decode = filter(None, map(forms, sources))
    assert forward == prefill == forms((tmp_path / "model.mlir").read_text())
    assert forward == ["attention mask causal"] * layers
    assert decode == ["attention mask"] * layers


def test_the_backward_pass_knows_the_mask_too(sources, one_target):
    def function(x):
        i = torch.arange(x.shape[2])[:, None]
        return attention(x, x * 2, x + 1, (i >= i.T) & (i - 40 < i.T))

    check_gradients(function, one_target, [torch.randn(1, 1, 150, 8)])
    found = [form for source in sources for form in forms(source)]
    assert len(found) >= 4
    assert {form.split(" ", 1)[1] for form in found} == {"causal window [40]"}


def random_position(rng, name):
    """Mostly a shifted position, and at times something that only looks like one."""
    shift = rng.choice(
        ["0", "0", str(rng.randint(-9, 9)), str(rng.randint(-70, 70)), "(keys - queries)"]
    )
    plain = f"({name} + {shift})"
    odd = [
        f"({name} * 2)",
        f"({name} + 120).char()",
        f"{plain}.int()",
        f"(-{name})",
        f"{name}.flip(0, 1)",
    ]
    odd += [
        f"({name} // 4)",
        f"({name} + offset)",
        f"{plain}.byte()",
        f"({name} + {2**63 - 9})",
        "i",
        "j",
    ]
    return rng.choice(odd) if rng.random() < 0.2 else plain


def random_condition(rng, depth):
    """Python source for a boolean tensor of queries by keys."""
    first, second = (random_position(rng, name) for name in rng.sample("ij", 2))
    sign = rng.choice(["<", "<=", ">", ">="] * 3 + ["==", "!="])
    if depth == 0:
        return (
            rng.choice(
                [f"({first} {sign} {second})"] * 4
                + [
                    f"((i - j).abs() {sign} {rng.randint(0, 50)})",
                    f"(i - j {sign} {rng.randint(-9, 9)})",
                ]
                + [f"ones.{rng.choice(['tril', 'triu'])}({rng.randint(-9, 9)}).bool()", "padding"]
            )
            + ".expand(queries, keys)"
        )
    lhs, rhs = (random_condition(rng, rng.randrange(depth)) for _ in range(2))
    return rng.choice(
        [f"({lhs} & {rhs})"] * 4
        + [f"({lhs} | {rhs})", f"(~{lhs})", f"(~({lhs} | {rhs}))", f"({lhs}.float() == 0)"]
        + [
            f"torch.where({lhs}, {rhs}, {rng.random() < 0.3})",
            f"{lhs}.flip(0, 1)",
            f"{lhs}.T.clone().T",
        ]
    )


def random_mask(rng):
    seen = random_condition(rng, rng.randint(0, 3))
    hidden = rng.choice(["-inf", "-inf", "-inf", "-3.0"])
    biases = [f"torch.where({seen}, 0.0, {hidden})", f"bias.masked_fill({seen}, {hidden})"]
    biases += [
        f"(ones * {hidden}).triu({rng.randint(-3, 9)}) + bias",
        f"{biases[0]} + {biases[1]}.flip(1)",
    ]
    return rng.choice([seen] * 4 + biases)


def attending(formulas):
    """A function that gives an attention for each formula."""
    lines = [
        "def attend(query, key, padding, bias, offset):",
        "queries, keys = bias.shape",
        "i, j = torch.arange(queries)[:, None], torch.arange(keys)[None]",
        "ones = torch.ones(queries, keys)",
        f"return [attention(query, key, key, mask) for mask in [{', '.join(formulas)}]]",
    ]
    scope = {"torch": torch, "attention": attention, "inf": math.inf}
    exec("\n    ".join(lines), scope)
    return scope["attend"]


def check_random_masks(seed, target, count, sizes):
    rng = random.Random(seed)
    formulas = [random_mask(rng) for _ in range(count)]
    function = attending(formulas)
    compiled = compile_strictly(function, target)
    for queries, keys in sizes:
        query, key = torch.randn(1, 1, queries, 8), torch.randn(1, 1, keys, 8)
        padding, bias = torch.arange(keys) >= rng.randrange(keys), torch.randn(queries, keys)
        arguments = (query, key, padding, bias, torch.tensor(rng.randint(-9, 9)))
        if len(sizes) > 1:
            for x, dims in ((query, 2), (key, 2), (padding, 0), (bias, [0, 1])):
                torch._dynamo.maybe_mark_dynamic(x, dims)
        for formula, actual, expected in zip(formulas, compiled(*arguments), function(*arguments)):
            assert_matches({formula: actual}, {formula: expected})


@torch.no_grad()
def test_random_masks(sources, target):
    check_random_masks(0, target, 10, [(37, 70)])
    assert any("causal" in form for form in forms(sources[0]))


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.parametrize(
    "sizes", [[(1, 300)], [(5, 600)], [(270, 270)], [(20, 33), (300, 140), (3, 400)]], ids=str
)
@torch.no_grad()
def test_more_random_masks(seed, sizes, target):
    check_random_masks(seed * 1000 + sizes[0][0], target, 12, sizes)
