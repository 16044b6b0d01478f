"""What an exported model writes to becomes a global, which lasts from one call to the next."""

import copy
import dataclasses
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import transformers as tf
from comparison import assert_close_in_norm, assert_matches, tool
from models import build, decoder, even_map, tokens
from running import run_calls
from torch import nn
from torch.export import Dim

import partita


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def _globals(folder):
    return set(re.findall(r'partita.global @"?([\w.]+)', (folder / "model.mlir").read_text()))


def _check_steps(model, folder, target, shape=(4, 3), **options):
    """Compares three calls with eager ones, which start from whatever export has left."""
    reference, inputs = copy.deepcopy(model), [torch.randn(shape) for _ in range(3)]
    partita.export(model, (inputs[0],), path=folder, **options)
    results = run_calls(folder, target, [("main", [x]) for x in inputs])
    assert_matches(results, [[reference(x)] for x in inputs])
    assert_matches(results, [[model(x)] for x in inputs])


class _Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)

    def forward(self, x):
        return self.norm(self.first(x)) + self.norm.running_var * self.norm.num_batches_tracked


def test_batch_norm_keeps_its_statistics(target, tmp_path):
    model = _Normalised()
    model(torch.randn(4, 3))
    _check_steps(model, tmp_path, target, device_map={"first": 0, "norm": 1})
    names = {"running_mean", "running_var", "num_batches_tracked"}
    assert _globals(tmp_path) == {f"norm.{name}" for name in names}


@dataclasses.dataclass(slots=True)
class _Ring:
    rows: torch.Tensor
    position: torch.Tensor


class _Stateful(nn.Module):
    """Keeps state in every kind of place."""

    def __init__(self):
        super().__init__()
        self.register_buffer("assigned", torch.randn(3))
        self.register_buffer("unsaved", torch.full((3,), -2.5), persistent=False)
        self.decay = nn.Parameter(torch.ones(3))
        self.count, self.is_odd = torch.tensor(5), torch.tensor([True, False, True])
        self.start = torch.zeros(3)
        self.pair = (self.start, self.start)
        self.rings = {"a": [_Ring(torch.randn(2, 3), torch.zeros(1, dtype=torch.int64))]}
        self.phase = torch.ones(3, dtype=torch.complex64)
        self.large = torch.randn(100_000, 3)
        self.lazy = self.table = self.last = None

    def forward(self, x):
        row, ring = x[0], self.rings["a"][0]
        if self.lazy is None:
            self.lazy = x.new_full((2, 3), 7)
        if self.table is None:
            self.table = torch.arange(3.0)
        self.assigned = self.assigned + row
        self.unsaved.mul_(row)
        self.decay.mul_(0.5)
        self.count += 1
        self.is_odd = ~self.is_odd
        self.pair = (self.pair[1] + row, self.pair[0] - 1)
        ring.rows.index_copy_(0, ring.position, x[:1])
        ring.position = (ring.position + 1) % 2
        self.phase = self.phase * 1j
        self.large[-1] += row
        self.lazy[0] += row
        self.last = x.sum(0)
        parts = [self.assigned, self.unsaved, self.decay, self.count * self.is_odd, *self.pair]
        parts += [*ring.rows, self.phase.real, self.large[-1], *self.lazy, self.table + self.start]
        return torch.stack(parts)


def test_state_may_lie_anywhere_in_the_model(one_target, tmp_path):
    _check_steps(_Stateful(), tmp_path, one_target)
    assert _globals(tmp_path) == {
        *("assigned", "unsaved", "decay", "count", "is_odd", "pair.0", "pair.1", "phase"),
        *("rings.a.0.rows", "rings.a.0.position", "large", "lazy"),
    }
    assert (tmp_path / "model.mlir").stat().st_size < 100_000


def test_a_function_may_write_to_its_variables_and_arguments(one_target, tmp_path):
    total = torch.ones(3)

    def accumulate(x, scratch):
        scratch.copy_(total.add_(x))
        return scratch * 2

    x, scratch = torch.randn(3), torch.zeros(3)
    partita.export(accumulate, (x, scratch), path=tmp_path)
    assert_matches([total, scratch], [torch.ones(3), torch.zeros(3)])
    assert "partita.update %args_1" in (tmp_path / "model.mlir").read_text()
    results = run_calls(tmp_path, one_target, [("main", [x, scratch])] * 2)
    assert_matches(results, [[accumulate(x, scratch)] for _ in range(2)])


class _Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.memory = nn.Linear(3, 3), None

    def encode(self, x):
        self.memory = self.layer(x).sum(0)

    def decode(self, x):
        return self.layer(x) * self.memory


def test_methods_share_weights_and_what_they_leave_each_other(target, tmp_path):
    model, x, y = _Memory(), torch.randn(5, 3), torch.randn(3)
    functions = {
        "encode": partita.Call((x,), method="encode", dynamic_shapes={"x": {0: Dim("rows")}}),
        "decode": partita.Call((y,), method=model.decode),
        "the layer": partita.Call((y,), method=model.layer),
    }
    partita.export(model, path=tmp_path, functions=functions)
    assert model.memory is None
    calls = [("encode", [x[:2]]), ("decode", [y]), ("the layer", [y])]
    model.encode(x[:2])
    assert_matches(run_calls(tmp_path, target, calls), [[], [model.decode(y)], [model.layer(y)]])


def _export_generation(model, folder, cache, batch=2, **options):
    given, length = {"past_key_values": cache}, {"input_ids": {1: Dim("length", max=12)}}
    functions = {
        "prefill": partita.Call((tokens(batch, 5),), given, dynamic_shapes=length),
        "decode": partita.Call((tokens(batch, 1),), given),
    }
    partita.export(model, path=folder, functions=functions, **options)


def _check_generation(model, folder, target, *flags, prefix=None):
    """Decodes greedily after a prompt in two pieces. The reference has no cache."""
    ids = prompt = tokens(2, 9) if prefix is None else torch.cat([prefix, tokens(2, 9)], 1)
    for _ in range(4):
        ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(-1)], 1)
    calls = [("prefill", [piece]) for piece in prompt[:, -9:].split([3, 6], 1)]
    calls += [("decode", [token]) for token in ids[:, -4:].split(1, 1)]
    logits = torch.cat([results[0] for results in run_calls(folder, target, calls, *flags)], 1)
    assert_close_in_norm(logits, model(ids).logits[:, -13:])
    assert_matches(logits[:, -5:-1].argmax(-1), ids[:, -4:])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    torch.manual_seed(0)
    model, folder = build("llama")[0], tmp_path_factory.mktemp("llama")
    cache = tf.StaticCache(model.config, max_cache_len=16)
    before = dict(vars(cache.layers[0]))
    _export_generation(model, folder, cache)
    assert vars(cache.layers[0]) == before
    assert not cache.is_initialized
    assert cache.layers[0].cumulative_length == 0
    _export_generation(model, folder / "single", cache, batch=1)
    (folder / "map.json").write_text(json.dumps(even_map(model)))
    return model, folder


@pytest.mark.parametrize(
    "flags", ["--freeze", "--device-map=map.json", "--tensor-parallel=2", "--microbatches=2"]
)
def test_llama_generates(llama, target, flags):
    _check_generation(*llama, target, flags)


def test_a_full_cache_fails_the_call(llama, one_target, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        run_calls(llama[1], one_target, [("prefill", [tokens(2, 9)])] * 2)
    assert re.search(r"call 2 \(@prefill\): .*out of range", capfd.readouterr().err)


@pytest.fixture(scope="module")
def generate_in_c(tmp_path_factory):
    """Builds the example of the C API."""
    root, program = Path(__file__).parents[2], tmp_path_factory.mktemp("c") / "generate"
    source, libraries = (
        root / "examples/session/main.c",
        Path(tool("partita-run")).parents[1] / "lib",
    )
    if not (shutil.which("cc") and (root / "include").exists()):
        pytest.skip("needs a C compiler and the headers")
    flags = [f"-I{root}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lPartitaRuntime"]
    subprocess.run(["cc", source, *flags, "-o", program], check=True)
    return program


@pytest.mark.parametrize("flag", ["--device-map=map.json", "--tensor-parallel=2"])
def test_a_c_program_generates(llama, generate_in_c, target, flag):
    (model, folder), prompt = llama, tokens(1, 7)
    if target == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    compiler = Path(tool("partita-compile"))
    command = [compiler, "single/model.mlir", f"--target={target}", flag, "-o", "model.ptta"]
    subprocess.run(command, cwd=folder, check=True)
    driver = {"LD_LIBRARY_PATH": str(compiler.parents[1] / "sim")} if target == "sim" else {}
    command = [generate_in_c, "model.ptta", "single", "8", *map(str, prompt[0].tolist())]
    printed = subprocess.check_output(command, cwd=folder, env=os.environ | driver)
    expected = model.generate(prompt, max_new_tokens=8, do_sample=False)
    assert list(map(int, printed.split())) == expected[0, 7:].tolist()


@pytest.mark.parametrize("family", ["gemma2", "gpt2", "olmo2"])
def test_other_families_generate_from_a_filled_cache(family, one_target, tmp_path):
    model = decoder(family) if family == "olmo2" else build(family)[0]
    cache, prefix = tf.StaticCache(model.config, max_cache_len=20), tokens(2, 6)
    model(prefix, past_key_values=cache)
    before = copy.deepcopy(cache)
    _export_generation(model, tmp_path, cache, device_map=even_map(model))
    assert_matches([vars(x) for x in cache.layers], [vars(x) for x in before.layers])
    _check_generation(model, tmp_path, one_target, prefix=prefix)


def test_a_decoder_attends_to_what_its_first_call_cached(one_target, tmp_path):
    (model, inputs), ids = build("t5"), tokens(2, 3)
    source = inputs["input_ids"]
    encoded = model.encoder(source)[0]
    cache = tf.EncoderDecoderCache(*(tf.StaticCache(model.config, max_cache_len=9) for _ in "ab"))

    def decode(ids, encoded):
        return model(encoder_outputs=(encoded,), decoder_input_ids=ids, past_key_values=cache)[0]

    functions = dict.fromkeys(["first", "next"], partita.Call((ids[:, :1], encoded), method=decode))
    with pytest.warns(UserWarning, match="@first always runs as its first call does"):
        partita.export(model, path=tmp_path, functions=functions)
    calls = [("first", [ids[:, :1], encoded])]
    calls += [("next", [token, encoded * 0]) for token in ids[:, 1:].split(1, 1)]
    logits = torch.cat([results[0] for results in run_calls(tmp_path, one_target, calls)], 1)
    assert_close_in_norm(logits, model(source, decoder_input_ids=ids).logits)


@pytest.mark.gpus(1)
def test_a_model_and_a_cache_on_a_gpu(tmp_path):
    model, prefix = decoder("llama").cuda(), tokens(2, 6)
    cache = tf.StaticCache(model.config, max_cache_len=20)
    model(prefix.cuda(), past_key_values=cache)
    _export_generation(model, tmp_path, cache)
    assert cache.layers[0].device == cache.layers[0].keys.device == model.device
    _check_generation(model.cpu(), tmp_path, "cuda", prefix=prefix)


class _WithCache(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.cache = model, tf.StaticCache(model.config, max_cache_len=16)

    def forward(self, ids):
        return self.model(ids, past_key_values=self.cache).logits


def test_one_function_serves_a_cache_that_the_model_holds(one_target, tmp_path):
    model, ids = build("mistral")[0], tokens(1, 11)
    sizes = ({1: Dim("length", max=8)},)
    partita.export(_WithCache(model), (ids[:, :3],), path=tmp_path, dynamic_shapes=sizes)
    calls = [("main", [piece]) for piece in ids.split([2, 1, 6, 1, 1], 1)]
    logits = torch.cat([results[0] for results in run_calls(tmp_path, one_target, calls)], 1)
    assert_close_in_norm(logits, model(ids).logits)


class _Holder(nn.Module):
    def __init__(self, step, **attributes):
        super().__init__()
        vars(self).update(attributes, step=step)

    def forward(self, x):
        return self.step(self, x)


def _concatenate(self, x):
    self.past = x if self.past is None else torch.cat([self.past, x])
    return self.past.sum(0)


def _append(self, x):
    self.past.append(x + 1)
    return torch.cat(self.past).sum(0)


def _recur(self, x):
    self.past = x if self.past is None else self.past + x
    return self.past * 2


def _count_in_python(self, x):
    self.past[self.position] = x[0]
    self.position += 1
    return self.past.sum(0)


def _write_a_view(self, x):
    self.row.add_(x[0])
    return self.past.sum(0)


def _count_through_python(self, x):
    self.position += 1
    return x * self.position.item()


_ROWS = torch.zeros(4, 3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (_Holder(_concatenate, past=None), "as past does; make it at its full size"),
        (_Holder(_concatenate, past=_ROWS), "as past does; make it at its full size"),
        (_Holder(_append, past=[]), "as past.0 does; make it at its full size"),
        (_Holder(_recur, past=None), "past, .* give it its first value"),
        (_Holder(_count_in_python, past=_ROWS, position=0), "position, a Python number"),
        (_Holder(_write_a_view, past=_ROWS, row=_ROWS[1]), "past and row, which share memory"),
        (_Holder(_count_through_python, position=torch.tensor(0)), "position, .* into Python"),
    ],
    ids=["grows from nothing", "grows", "list", "no first value", "Python number", "view", "item"],
)
def test_state_that_a_program_cannot_keep_is_refused(model, message, tmp_path):
    before = copy.copy(vars(model))
    with pytest.raises(partita.Error, match=message):
        partita.export(model, (torch.randn(2, 3),), path=tmp_path)
    assert all(vars(model)[name] is value for name, value in before.items())
    assert not _ROWS.any()
    assert not list(tmp_path.iterdir())


def _use_what_is_not_state(self, x):
    self.calls += 1
    self.sums.append(x.sum())
    self.scale = self.scale.to(x.dtype)
    if x.shape[1] > self.length:
        self.length, self.table = x.shape[1], torch.arange(float(x.shape[1]))
    return (x * self.scale + self.table).split(self.sizes.tolist(), 1)[1] * self.factor.item()


@pytest.mark.filterwarnings("error::UserWarning")
def test_tables_logs_and_settings_are_not_state(one_target, tmp_path):
    logs, table = {"calls": 0, "sums": []}, {"length": 1, "table": torch.ones(1)}
    settings = {"sizes": torch.tensor([1, 2]), "factor": torch.tensor(2.5)}
    scale, x = torch.randn(3).double(), torch.randn(2, 3)
    model = _Holder(_use_what_is_not_state, scale=scale, **logs, **table, **settings)
    partita.export(model, path=tmp_path, functions=dict.fromkeys("fg", partita.Call((x,))))
    assert (model.calls, model.sums, _globals(tmp_path)) == (0, [], set())
    assert_matches(run_calls(tmp_path, one_target, [("g", [x]), ("f", [x])]), [[model(x)]] * 2)


def test_a_dynamic_cache_is_refused(tmp_path):
    model = decoder("llama")
    cache = tf.DynamicCache(config=model.config)
    with pytest.raises(partita.Error, match=r"past_key_values.layers.0.* StaticCache"):
        partita.export(model, (tokens(1, 3),), {"past_key_values": cache}, path=tmp_path)
    assert cache.get_seq_length() == 0


def test_an_object_of_inputs_is_not_taken_for_constants(tmp_path):
    with pytest.raises(partita.Error, match="an object whose tensors are only read"):
        partita.export(lambda ring: ring.rows * 2, (_Ring(_ROWS, _ROWS),), path=tmp_path)
