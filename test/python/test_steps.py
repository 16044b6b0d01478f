"""Steps over pages and slots, against PyTorch on each request's whole sequence."""

import math
import random

import decoders
import pytest
import safetensors.torch
import torch
from comparison import options_for
from driver_calls import take_calls
from running import run_calls

import partita

VOCABULARY, WIDTH, HEADS, KEY_HEADS, SIZE, PAGE = 50, 32, 4, 2, 8, 4
STEPS = f'--steps={{"context": 64, "cache_tokens": 128, "page_tokens": {PAGE}}}'
# A layer that `shares` attends to the keys and values of the one before it.
LAYERS = [{"window": 5, "sinks": True}, {"chunk": 6, "soft_cap": 2.0}, {"shares": True}]


def by(symbol, *shape, element="f32"):
    return f"tensor<?x{''.join(f'{size}x' for size in shape)}{element}, #partita.sizes<{symbol}>>"


class Decoder:
    """Writes a decoder as MLIR, and computes the same in PyTorch."""

    def __init__(self):
        columns = {"q": WIDTH, "k": KEY_HEADS * SIZE, "v": KEY_HEADS * SIZE, "o": WIDTH}
        self.weights = {"embed": torch.randn(VOCABULARY, WIDTH), "places": torch.randn(64, WIDTH)}
        for n in range(len(LAYERS)):
            for name, count in columns.items():
                self.weights[f"layers.{n}.{name}"] = torch.randn(WIDTH, count) / WIDTH**0.5
            self.weights[f"layers.{n}.sinks"] = torch.randn(HEADS)
        self.weights["head"] = torch.randn(WIDTH, VOCABULARY) / WIDTH**0.5

    def save(self, folder):
        lines, types = [], {f"%{x}": by("tokens", element="i64") for x in ("ids", "positions")}
        types["%rows"] = by("rows", element="i64")
        arguments = ", ".join(f"{name}: {kind}" for name, kind in types.items())

        def op(text, signature, result):
            lines.append(f"%{len(lines)} = partita.{text} : {signature}")
            types[name := f"%{len(lines) - 1}"] = result
            return name

        def call(text, operands, result):
            return op(text, f"({', '.join(types[x] for x in operands)}) -> {result}", result)

        def view(text, x, result):
            return op(text, f"{types[x]} to {result}", result)

        def weight(name):
            kind = f"tensor<{'x'.join(map(str, self.weights[name].shape))}xf32>"
            return op(f'weight "{name}"', kind, kind)

        def take(table, index, symbol):
            index = view(f"broadcast {index} dims [0]", index, by(symbol, WIDTH, element="i64"))
            return call(f"gather {table}[{index}, dim 1]", [table, index], by(symbol, WIDTH))

        def product(x, name, symbol="tokens"):
            w = weight(name)
            return call(f"matmul {x}, {w}", [x, w], by(symbol, self.weights[name].shape[1]))

        def heads(x, name):
            y, count = product(x, name), self.weights[name].shape[1] // SIZE
            return view(f"reshape {y}", y, by("tokens", count, SIZE))

        def add(x, y):
            return op(f"add {x}, {y}", types[x], types[x])

        x = take(weight("embed"), "%ids", "tokens")
        x = add(x, take(weight("places"), "%positions", "tokens"))
        for n, layer in enumerate(LAYERS):
            if not layer.get("shares"):
                k, v = (heads(x, f"layers.{n}.{name}") for name in "kv")
            operands = [heads(x, f"layers.{n}.q"), k, v]
            text = f"sequence_attention {', '.join(operands)}"
            if layer.get("sinks"):
                operands.append(weight(f"layers.{n}.sinks"))
                text += f" sinks {operands[-1]}"
            given = [f"{y} = {layer[y]}" for y in ("window", "chunk", "soft_cap") if y in layer]
            o = call(f"{text} scale 0.3 {{{', '.join(given)}}}", operands, types[operands[0]])
            x = add(x, product(view(f"reshape {o}", o, types[x]), f"layers.{n}.o"))
        logits = product(take(x, "%rows", "rows"), "head", "rows")
        body = "\n".join(lines)
        (folder / "model.mlir").write_text(
            f"""func.func @forward({arguments}) -> {types[logits]} attributes {{
              partita.symbols = #partita.symbols<tokens in [1, 999], rows in [1, 999]>}} {{
              {body}
              return {logits} : {types[logits]}
            }}"""
        )
        safetensors.torch.save_file(self.weights, folder / "model.safetensors")

    def logits(self, ids):
        w, place = self.weights, torch.arange(len(ids))
        x, age = w["embed"][ids] + w["places"][place], place[:, None] - place
        for n, layer in enumerate(LAYERS):
            q, *own = ((x @ w[f"layers.{n}.{y}"]).view(len(ids), -1, SIZE) for y in "qkv")
            if not layer.get("shares"):
                k, v = (y.repeat_interleave(HEADS // KEY_HEADS, 1) for y in own)
            scores = torch.einsum("qhd,khd->hqk", q, k) * 0.3
            if cap := layer.get("soft_cap"):
                scores = cap * (scores / cap).tanh()
            is_seen = (age >= 0) & (age < layer.get("window", 99))
            is_seen &= age <= place[:, None] % layer.get("chunk", 99)
            powers = scores.masked_fill(~is_seen, -math.inf).exp()
            sinks = w[f"layers.{n}.sinks"].exp() * layer.get("sinks", 0)
            shares = powers / (powers.sum(2, keepdim=True) + sinks[:, None, None])
            x = x + torch.einsum("hqk,khd->qhd", shares, v).flatten(1) @ w[f"layers.{n}.o"]
        return x @ w["head"]


def step(requests, pages, runs, padding):
    """The call for runs of (request, first position, length), each of which wants a successor."""
    tokens, fields = [], []
    for number, (request, past, length) in enumerate(runs):
        fields.append([len(tokens), length, past, -1, -1])
        for at in range(past, past + length):
            place = pages[request][at // PAGE] * PAGE + at % PAGE
            tokens.append([requests[request][at], at, number, place])
    rows = [start + length - 1 for start, length, *_ in fields]
    tokens += [[0, 0, 0, -1]] * padding
    fields += [[0, 0, 0, -1, -1]] * padding
    table = [pages[run[0]] for run in runs] + [pages[0]] * padding
    inputs = [*torch.tensor(tokens).t(), *map(torch.tensor, (fields, table, rows))]
    none = [torch.zeros(0, size).to(x) for size, x in ((6, int), (3, float), (2, int), (2, float))]
    inputs += [*none, torch.zeros(0, 2).int(), torch.arange(len(rows))]
    inputs = [x.float() if x.is_floating_point() else x.int() for x in inputs]
    if len(tokens) == 1:
        return "single", inputs
    return "step", inputs, f"--symbol=longest={max(run[2] for run in runs)}"


def check_steps(folder, target, *flags, devices=1):
    rng, decoder = random.Random(0), Decoder()
    decoder.save(folder)
    requests = [[rng.randrange(VOCABULARY) for _ in range(32)] for _ in range(3)]
    pages = torch.randperm(32)[:24].view(3, 8).tolist()
    done, calls, expected = [0] * 3, [], []
    for lengths in ([9, 3], [1, 1, 13], [1], [0, 7, 1], [0, 0, 1], [1, 1, 1], [6]):
        runs = [(n, done[n], length) for n, length in enumerate(lengths) if length]
        calls.append(step(requests, pages, runs, 2 * (len(calls) % 2)))
        for n, _, length in runs:
            done[n] += length
        expected.append(torch.stack([decoder.logits(requests[n][: done[n]])[-1] for n, *_ in runs]))
    results = run_calls(folder, target, calls, STEPS, *flags, devices=devices)
    for (chosen, logarithms, likeliest), logits in zip(results, expected, strict=True):
        assert chosen.tolist() == logits.argmax(1).tolist()
        exact = logits.log_softmax(1).gather(1, likeliest.long())
        torch.testing.assert_close(logarithms[:, 1:], exact, atol=1e-4, rtol=1e-4)


def test_sequence_ops_alone(target, tmp_path):
    decoder, ids, rows = Decoder(), torch.randint(VOCABULARY, (17,)), torch.tensor([16, 0, 7])
    decoder.save(tmp_path)
    ((logits,),) = run_calls(tmp_path, target, [(None, [ids, torch.arange(17), rows])], devices=1)
    torch.testing.assert_close(logits, decoder.logits(ids)[rows], atol=1e-4, rtol=1e-4)


def test_stages_and_offloading(target, tmp_path):
    """The last layer is not on the device whose pages it shares."""
    homes = '"embed": 0, "places": 0, "layers.0": "cpu", "layers.1": 0, "layers.2": 1, "head": 1'
    check_steps(tmp_path, target, f"--device-map={{{homes}}}", devices=2)


@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=pytest.mark.exhaustive)])
def test_tensor_parallelism(one_target, tmp_path, ranks):
    check_steps(tmp_path, one_target, f"--tensor-parallel={ranks}", devices=ranks)


def test_a_tensor_parallel_step_is_one_graph(gpu_target, monkeypatch):
    monkeypatch.setenv("PARTITA_CUDA_GRAPHS", "strict")
    model = decoders.decoder("llama", num_hidden_layers=1)
    options = options_for(gpu_target, 2) | {"tensor_parallel": 2}
    engine, expected = partita.Engine(model, **options), decoders.greedy(model, [[5]], 4)
    assert engine.generate([[5]], 4) == expected
    if gpu_target == "sim":
        take_calls()
        assert engine.generate([[5]], 4) == expected
        calls = take_calls()
        assert calls["cuGraphLaunch"] == 4 and not calls["ncclAllReduce"]
        assert engine.report().collectives and not engine.report().fallbacks
