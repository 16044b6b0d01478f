"""Attention over a cache of pages, on ragged steps."""

import dataclasses
import math
import random
import re
import subprocess

import pytest
import torch
from comparison import tool
from safetensors.torch import load_file, save_file

NAMES = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}
NAMES |= {torch.int8: "i8", torch.int32: "i32"}
TOLERANCES = {torch.float16: 3e-3, torch.bfloat16: 2e-2, torch.float32: 2e-5, torch.float64: 1e-12}
DECODING = ((0, 1), (37, 1), (600, 1))
MIXED = ((130, 1), (0, 37), (61, 3), (490, 47))


@dataclasses.dataclass(frozen=True)
class Layer:
    dtype: torch.dtype = torch.float32
    heads: int = 6
    key_heads: int = 2
    head_size: int = 16
    value_size: int = 16
    page_tokens: int = 32
    is_latent: bool = False
    has_sinks: bool = False
    window: int | None = None
    chunk: int | None = None
    soft_cap: float | None = None
    scale_columns: int | None = None

    @property
    def scale(self):
        return 1.5 / self.head_size**0.5


def sample_step(layer, runs, padding):
    """The inputs for runs of (past, length). Every place that holds no token has NaN."""
    size = layer.page_tokens
    counts = [-(-(past + length) // size) for past, length in runs]
    free = torch.randperm(sum(counts) + 1).tolist()
    inputs = {"query": torch.randn(sum(n for _, n in runs) + padding, layer.heads, layer.head_size)}
    pages = {"keys": layer.head_size} | ({} if layer.is_latent else {"values": layer.value_size})
    for name, columns in pages.items():
        inputs[name] = torch.full((len(free), layer.key_heads, size, columns), torch.nan)
    table = torch.full((len(runs) + bool(padding), max(counts) + 1), free.pop())
    fields, owners = [], []
    for run, ((past, length), count) in enumerate(zip(runs, counts, strict=True)):
        table[run, :count] = torch.tensor([free.pop() for _ in range(count)])
        if min(past, runs[0][0]) >= size:
            table[run, 0] = table[0, 0]
        places = torch.arange(past + length)
        for name, columns in pages.items():
            rows = torch.randn(past + length, layer.key_heads, columns)
            inputs[name][table[run, places // size], :, places % size] = rows
        fields.append([len(owners), length, past, -1, -1])
        owners += [run] * length
    fields += [[len(owners), 0, 0, -1, -1]] * bool(padding)

    floats, inputs = inputs, {"query": inputs["query"].to(layer.dtype)}
    for name in pages:
        inputs[name] = floats[name].to(layer.dtype)
        if layer.scale_columns:
            groups = floats[name].unflatten(-1, (-1, layer.scale_columns))
            scales = groups.abs().amax(-1) / 127
            inputs[name] = (
                (groups / scales[..., None]).nan_to_num().round().flatten(-2).to(torch.int8)
            )
            inputs[f"{name}_scales"] = scales
    for name, integers in {
        "runs": fields,
        "table": table,
        "owners": owners + [0] * padding,
    }.items():
        inputs[name] = torch.as_tensor(integers).int()
    if layer.has_sinks:
        inputs["sinks"] = 3 * torch.randn(layer.heads)
    return inputs


def attend(layer, inputs):
    def read(name):
        if not layer.scale_columns:
            return inputs[name]
        return inputs[name] * inputs[f"{name}_scales"].repeat_interleave(layer.scale_columns, -1)

    query, keys = inputs["query"].double(), read("keys")
    values = keys[..., : layer.value_size] if layer.is_latent else read("values")
    result = query.new_zeros(len(query), layer.heads, layer.value_size)
    for (start, length, past, *_), pages in zip(
        inputs["runs"].tolist(), inputs["table"], strict=True
    ):
        key, own = torch.arange(past + length), torch.arange(past, past + length)[:, None]
        k, v = (
            cache[pages[key // layer.page_tokens], :, key % layer.page_tokens]
            .repeat_interleave(layer.heads // layer.key_heads, 1)
            .double()
            for cache in (keys, values)
        )
        scores = torch.einsum("thd,jhd->htj", query[start : start + length], k) * layer.scale
        if layer.soft_cap:
            scores = layer.soft_cap * torch.tanh(scores / layer.soft_cap)
        is_seen = key <= own
        if layer.window:
            is_seen &= key > own - layer.window
        if layer.chunk:
            is_seen &= key // layer.chunk == own // layer.chunk
        scores = scores.masked_fill(~is_seen, -torch.inf)
        if layer.has_sinks:
            sinks = inputs["sinks"].double()[:, None, None].expand(-1, length, 1)
            scores = torch.cat([scores, sinks], -1)
        weights = scores.softmax(-1)[..., : past + length]
        result[start : start + length] = torch.einsum("htj,jhe->the", weights, v)
    return result


def write_function(name, layer, inputs):
    """A step of one token has fixed sizes, as the engine's does."""
    is_single = len(inputs["query"]) == 1
    tokens, runs, longest = (1, 1, 1) if is_single else ("tokens", "runs", "longest")

    def write_type(sizes, element):
        shape = "".join("?x" if isinstance(size, str) else f"{size}x" for size in sizes)
        symbols = ", ".join(size for size in sizes if isinstance(size, str))
        return f"tensor<{shape}{element}{symbols and f', #partita.sizes<{symbols}>'}>"

    leading = {"query": [tokens], "runs": [runs], "table": [runs, "pages"], "owners": [tokens]}
    types = {}
    for operand, tensor in inputs.items():
        sizes = leading.get(operand, [])
        sizes = [*sizes, *tensor.shape[len(sizes) :]]
        types[operand] = write_type(sizes, NAMES[tensor.dtype])
    result = write_type([tokens, layer.heads, layer.value_size], NAMES[layer.dtype])
    attributes = {"window": layer.window, "chunk": layer.chunk, "soft_cap": layer.soft_cap}
    attributes["value_size"] = layer.is_latent and layer.value_size
    symbols = [size for size in (tokens, runs, longest, "pages") if isinstance(size, str)]
    pages = ["keys"] if layer.is_latent else ["keys", "values"]
    pages = [
        f"%{name} times %{name}_scales" if layer.scale_columns else f"%{name}" for name in pages
    ]
    return f"""
func.func @{name}({", ".join(f"%{operand}: {type}" for operand, type in types.items())})
    -> {result} attributes {{
    partita.symbols = #partita.symbols<{", ".join(f"{s} in [1, 4096]" for s in symbols)}>}} {{
  %result = partita.paged_attention %query, {", ".join(pages)}
      runs %runs table %table owners %owners {"sinks %sinks" if layer.has_sinks else ""}
      longest({longest}) scale {layer.scale:.17e}
      {{{", ".join(f"{key} = {value}" for key, value in attributes.items() if value)}}}
      : ({", ".join(types.values())}) -> {result}
  return %result : {result}
}}"""


@pytest.fixture
def run_steps(tmp_path):
    """Runs steps of (layer, inputs) as one program, and gives their results."""

    def run(target, steps, *flags):
        command = [tool("partita-run"), "steps.mlir", f"--target={target}", *flags]
        functions = []
        for number, (layer, inputs) in enumerate(steps):
            functions.append(write_function(f"step{number}", layer, inputs))
            save_file(inputs, tmp_path / f"in{number}.safetensors")
            command += [f"--function=step{number}", f"--output=out{number}.safetensors"]
            command += [f"--input=in{number}.safetensors:{name}" for name in inputs]
            if len(inputs["query"]) > 1:
                command.append(f"--symbol=longest={inputs['runs'][:, 1].max()}")
        (tmp_path / "steps.mlir").write_text("".join(functions))
        subprocess.run(command, cwd=tmp_path, check=True)
        files = [load_file(tmp_path / f"out{number}.safetensors") for number in range(len(steps))]
        return [result for file in files for result in file.values()]

    return run


@pytest.fixture
def check(run_steps):
    """Holds cases of (layer, runs, tokens of padding) to the reference."""

    def run(target, cases, *flags):
        torch.manual_seed(0)
        steps = [(case[0], sample_step(*case)) for case in cases]
        results = run_steps(target, steps, *flags)
        for case, (_, inputs), result in zip(cases, steps, results, strict=True):
            tolerance = TOLERANCES[case[0].dtype]
            torch.testing.assert_close(
                result.double(),
                attend(case[0], inputs),
                atol=tolerance,
                rtol=tolerance,
                msg=lambda message, case=case: f"{case}: {message}",
            )

    return run


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_steps(check, target, dtype):
    layer = Layer(dtype, head_size=64, value_size=64)
    check(target, [(layer, MIXED, 2), (layer, DECODING, 1), (layer, [(600, 1)], 0)])


def test_kinds_of_layer(check, target):
    windowed = Layer(torch.float16, value_size=24, has_sinks=True, window=40)
    chunked = Layer(heads=2, head_size=20, page_tokens=5, chunk=48, soft_cap=2.0)
    check(target, [(windowed, MIXED, 1), (chunked, MIXED, 0)])


def test_a_latent(check, target):
    latent = Layer(torch.bfloat16, 10, 1, head_size=576, value_size=512, is_latent=True)
    check(target, [(latent, [(70, 1), (3, 4)], 1)])


def test_eight_bits(check, target):
    grouped = Layer(torch.bfloat16, head_size=64, value_size=32, scale_columns=32)
    latent = Layer(key_heads=1, head_size=48, value_size=32, is_latent=True, scale_columns=16)
    check(target, [(grouped, MIXED, 1), (latent, DECODING, 0)])


@pytest.mark.parametrize(
    "layer",
    [
        Layer(torch.bfloat16, head_size=64, value_size=64, has_sinks=True),
        pytest.param(Layer(head_size=20, window=700, soft_cap=2.0), marks=pytest.mark.exhaustive),
        pytest.param(Layer(torch.bfloat16, scale_columns=16), marks=pytest.mark.exhaustive),
    ],
)
def test_a_token_ignores_its_step(run_steps, layer):
    """On the host, it has the same bits in a prompt, in a short run, and alone."""
    torch.manual_seed(0)
    prompts = sample_step(layer, [(4070, 50), (500, 30)], 0)

    def take(*pieces):
        """A step of (run, offset, length) from the prompts, and its tokens there."""
        tokens, fields, owners = [], [], []
        for number, (run, offset, length) in enumerate(pieces):
            start, _, past, *slots = prompts["runs"][run].tolist()
            fields.append([len(tokens), length, past + offset, *slots])
            tokens += range(start + offset, start + offset + length)
            owners += [number] * length
        pages = max(past + length for _, length, past, *_ in fields) // layer.page_tokens + 1
        return tokens, prompts | {
            "query": prompts["query"][tokens],
            "runs": torch.tensor(fields).int(),
            "table": prompts["table"][[run for run, *_ in pieces], :pages].contiguous(),
            "owners": torch.tensor(owners).int(),
        }

    steps = [take((0, 24, 4), (1, 3, 1), (0, 7, 31)), take((0, 49, 1)), take((1, 5, 1))]
    whole, *parts = run_steps("host", [(layer, prompts), *((layer, step) for _, step in steps)])
    for (tokens, _), part in zip(steps, parts, strict=True):
        assert torch.equal(part, whole[tokens])


def test_doubles(check, target):
    """On a GPU, this is the decomposition."""
    layer = Layer(torch.float64, value_size=8, has_sinks=True, window=9, chunk=64, soft_cap=2.0)
    check(target, [(layer, [(60, 7), (33, 1)], 2)])


def test_split_heads(check):
    cases = [(Layer(has_sinks=True), MIXED, 1), (Layer(key_heads=1, is_latent=True), [(40, 1)], 0)]
    check("host", cases, "--tensor-parallel=2")


@pytest.mark.usefixtures("avx2_cpu")
def test_on_avx2(check):
    layer = Layer(torch.bfloat16, heads=8, head_size=44, value_size=44)
    check("host", [(layer, MIXED, 1)], "--chip=x86-64-v3")


def test_on_warpgroups(check, gpu_target, monkeypatch):
    monkeypatch.setenv("PARTITA_SIM_CHIP", "sm_90")
    check(gpu_target, [(Layer(torch.bfloat16, head_size=64, value_size=64), MIXED, 1)])


def test_counters_of_a_long_request(run_steps, gpu_target, capfd):
    """Tensor cores do the products, and each page is read once for its four heads."""
    if gpu_target != "sim":
        pytest.skip("only the simulator counts")
    layer = Layer(torch.bfloat16, heads=8, head_size=128, value_size=128)
    run_steps("sim", [(layer, sample_step(layer, [(1023, 1)], 0))], "--profile")
    lines = "".join(capfd.readouterr()).splitlines()
    heading, row = (re.split(r"\s{2,}", line) for line in lines if re.match("kernel|paged", line))
    counters = dict(zip(heading, row, strict=True))
    assert int(counters["tensor core"]) > 0
    assert counters["bank conflicts"] == counters["spilled bytes"] == "0"
    amount, unit = counters["loaded"].split()
    assert unit == "MiB" and float(amount) < 1.7, "the pages hold 1 MiB"


def sample_case(seed):
    choose = random.Random(seed).choice
    key_heads, head_size = choose([1, 2, 3]), choose([1, 7, 16, 34, 64, 80, 136, 256, 320])
    is_latent = choose([False, False, True])
    layer = Layer(
        dtype=choose([torch.float16, torch.bfloat16, torch.bfloat16, torch.float32]),
        heads=key_heads * choose([1, 2, 3, 5, 8, 18]),
        key_heads=key_heads,
        head_size=head_size,
        value_size=choose([head_size, (head_size + 1) // 2, head_size if is_latent else 264]),
        page_tokens=choose([1, 6, 16, 32, 32, 100, 256]),
        is_latent=is_latent,
        has_sinks=choose([False, True]),
        window=choose([None, None, 1, 13, 200]),
        chunk=choose([None, None, 5, 192]),
        soft_cap=choose([None, 3.0]),
    )
    columns = math.gcd(layer.head_size, layer.value_size, choose([32, 0]))
    layer = dataclasses.replace(layer, scale_columns=choose([None, None, columns]))
    longest = choose([1, 1, 4, 45])
    runs = [
        (choose(range(choose([1, 70, 1100]))), choose([1, longest])) for _ in range(choose([1, 3]))
    ]
    return layer, runs, choose([0, 0, 3])


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 30))]
)
def test_random_steps(check, target, seed):
    check(target, [sample_case(2 * seed), sample_case(2 * seed + 1)])
