"""Checkpoints as an engine's source: their weights, their errors and the start from the cache."""

import json
import os
import subprocess
import sys

import huggingface_hub
import numpy as np
import peft
import pytest
import torch
import transformers as hf
from decoders import answers_of, assert_answers, decoder, greedy

import partita
from partita.engine.capture.borrowing import as_array
from partita.engine.capture.locating import Locator
from partita.engine.checkpoint import Checkpoint
from partita.engine.decoder import Decoder
from partita.engine.kept import KeptStarts, Start
from partita.engine.options import EngineOptions
from partita.engine.stored import read_stored
from partita.native.cache import DiskCache


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("PARTITA_CACHE_MIB", "256")
    return DiskCache()


def saved(model, folder, form="safetensors"):
    model.save_pretrained(folder, max_shard_size="20KB" if form == "sharded" else "1GB")
    if form == "bin":
        (folder / "model.safetensors").unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return folder


@pytest.mark.parametrize("form", ["safetensors", "sharded", "bin"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weights_are_found_in_their_files(form, dtype, tmp_path):
    saved(decoder("mixtral", num_hidden_layers=1), tmp_path, form)
    model = hf.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype)
    locator = Locator([*tmp_path.glob("*.safetensors"), *tmp_path.glob("*.bin")])
    state = model.state_dict()
    weights = read_stored({name: locator.locate(tensor) for name, tensor in state.items()})
    for name, weight in weights.items():
        np.testing.assert_array_equal(weight.owner, as_array(state[name]))
        is_stacked = "experts" in name and form != "bin"
        assert weight.is_mapped == (dtype == torch.float32 and not is_stacked), name
    changed = model.lm_head.weight.detach().clone()
    changed[-1, -1] += 1
    assert locator.locate(changed) is None


def test_second_start_imports_no_pytorch(cache, tmp_path, one_target):
    model = decoder("llama", num_hidden_layers=1)
    (expected,) = greedy(model, [[5, 6, 7]], 6)
    model.generation_config.eos_token_id = [expected[-2], 1]
    expected = expected[: expected.index(expected[-2]) + 1]
    folder = str(saved(model, tmp_path, "sharded"))
    with partita.Engine(folder, target=one_target) as engine:
        assert engine.generate([[5, 6, 7]], 6) == [expected]
    script = f"""if True:
        import sys, partita
        engine = partita.Engine({folder!r}, target={one_target!r})
        assert engine.generate([[5, 6, 7]], 6) == [{expected}]
        assert engine.report().compilations == 0
        assert {one_target == "cuda"} or "torch" not in sys.modules
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
    assert [x.description for x in cache.entries() if x.kind == "engine"] == [
        f"{folder} in its own dtype"
    ]


def test_kept_start_is_never_stale(cache, tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text("{}")
    (code := tmp_path / "modeling.py").write_text("a")
    computed = {"table": np.arange(6, dtype=np.float32).reshape(2, 3)}
    start = Start(Decoder("", 8, {}, {}, []), {}, computed, {"a.json": b"{}"}, [str(code)])

    def kept(dtype=None, **placement):
        checkpoint = Checkpoint.find(folder, None, None, dtype, False)
        return KeptStarts(checkpoint, EngineOptions(target="host", **placement))

    def rewrite(path):
        """Keeps its size and its time of modification."""
        before = path.stat()
        while path.stat().st_ctime_ns == before.st_ctime_ns:
            path.write_bytes(path.read_bytes())
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    for change in (
        lambda: rewrite(code),
        lambda: rewrite(folder / "config.json"),
        (folder / "generation_config.json").touch,
    ):
        kept().add(start, "model")
        found = kept().find()
        assert (found.decoder, found.text_files) == (start.decoder, start.text_files)
        np.testing.assert_array_equal(found.computed["table"], computed["table"])
        assert not kept("float16").find()
        assert not kept(tensor_parallel=2).find()
        assert not kept(device_map={"": 1}).find()
        change()
        assert not kept().find()


def test_only_weights_must_rest_while_a_checkpoint_loads(cache, tmp_path):
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).write_text("{}")
    checkpoint = Checkpoint.find(tmp_path, None, None, None, False)

    def is_kept_after_writing(name):
        kept = KeptStarts(checkpoint, EngineOptions(target="host"))
        (tmp_path / name).write_text("Loading weights")
        kept.add(Start(Decoder("", 8, {}, {}, []), {}, {}, {}, []), "model")
        return kept.find() is not None

    assert not is_kept_after_writing("log.txt")
    assert is_kept_after_writing("nohup.out")
    with pytest.raises(partita.Error, match="the weights of model changed"):
        is_kept_after_writing("model.safetensors")


def test_offline_a_snapshot_may_lack_files_that_transformers_skips(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    repository, commit = tmp_path / "models--owner--name", "0" * 40
    names = ("config.json", "model.safetensors", "trainer_state.json")
    tree = {"format_version": 1, "files": {name: {"size": 2, "blob_id": commit} for name in names}}
    files = {"refs/main": commit, f"trees/{commit}.json": json.dumps(tree)}
    for name, text in (files | {f"snapshots/{commit}/{x}": "{}" for x in names[:2]}).items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    found = Checkpoint.find("owner/name", None, None, None, False)
    assert found.path == repository / "snapshots" / commit


@pytest.mark.exhaustive
def test_a_context_beyond_the_default_cache_is_warned_of(one_target):
    model = decoder("llama", num_hidden_layers=1, max_position_embeddings=1 << 26)
    with pytest.warns(UserWarning, match="pass a larger cache_tokens"):
        partita.Engine(model, context=1 << 26, target=one_target).close()


@pytest.mark.exhaustive
def test_patched_model_is_not_kept(cache, tmp_path, one_target, monkeypatch):
    saved(decoder("llama", num_hidden_layers=1), tmp_path)
    monkeypatch.setattr(hf.models.llama.modeling_llama.LlamaMLP, "forward", lambda _, x: x * 2)
    partita.Engine(tmp_path, target=one_target).close()
    assert "engine" not in {entry.kind for entry in cache.entries()}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "form"), [("gpt2", "bin"), ("mixtral", "sharded"), ("qwen3_vl", "safetensors")]
)
def test_checkpoint(kind, form, cache, tmp_path, one_target):
    answers = answers_of(model := decoder(kind))
    saved(model, tmp_path, form)
    for compilations in (1, 0):
        with partita.Engine(tmp_path, target=one_target) as engine:
            assert_answers(engine, answers)
            assert engine.report().compilations == compilations


@pytest.mark.exhaustive
def test_adapter(tmp_path, one_target):
    base = saved(decoder("llama", num_hidden_layers=1), tmp_path / "base")
    config = peft.LoraConfig(r=2, task_type="CAUSAL_LM", init_lora_weights=False)
    model = peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained(base), config).eval()
    model.save_pretrained(adapter := tmp_path / "adapter")
    for source, options in ((adapter, {}), (base, {"adapter": adapter})):
        with partita.Engine(source, target=one_target, **options) as engine:
            assert_answers(engine, answers_of(model))


_OWN_CODE = """
import transformers as hf

class Config(hf.LlamaConfig):
    model_type = "own"

class Model(hf.LlamaForCausalLM):
    config_class = Config
"""


def with_own_code(model, folder):
    saved(model, folder)
    (folder / "own.py").write_text(_OWN_CODE)
    config = json.loads((folder / "config.json").read_text())
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config |= {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_own_code_needs_trust(tmp_path):
    with_own_code(decoder("llama", num_hidden_layers=0), tmp_path)
    with pytest.raises(partita.Error, match="trust_remote_code=True"):
        partita.Engine(tmp_path)


@pytest.mark.exhaustive
def test_own_code(tmp_path, one_target):
    with_own_code(model := decoder("llama", num_hidden_layers=1), tmp_path)
    with partita.Engine(tmp_path, target=one_target, trust_remote_code=True) as engine:
        assert_answers(engine, answers_of(model))


def test_damaged_checkpoints(tmp_path):
    with pytest.raises(partita.Error, match="there is no file or folder"):
        partita.Engine(tmp_path / "absent")
    with pytest.raises(partita.Error, match=r"has no config\.json"):
        partita.Engine(tmp_path)
    model = decoder("llama", num_hidden_layers=0)
    state = {name: x for name, x in model.state_dict().items() if name != "lm_head.weight"}
    model.save_pretrained(tmp_path, state_dict=state)
    with pytest.raises(partita.Error, match=r"has no values for lm_head\.weight"):
        partita.Engine(tmp_path)
    os.truncate(tmp_path / "model.safetensors", 100)
    with pytest.raises(partita.Error, match=f"cannot load {tmp_path}"):
        partita.Engine(tmp_path)
    (tmp_path / "config.json").write_text("[")
    with pytest.raises(partita.Error, match=r"cannot read .*config\.json"):
        partita.Engine(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": torch.int8}, "dtype must be float32"),
        ({"context": 0}, "context must be a whole number"),
        ({"cache_tokens": 1.5}, "cache_tokens must be a whole number"),
        ({"cache_dtype": "int4"}, "cache_dtype must be int8"),
        ({"trust_remote_code": "no"}, "must be True or False"),
        ({"revision": "main"}, "is for a hub's name"),
        ({"devce_map": "auto"}, "unknown option 'devce_map'"),
    ],
)
def test_bad_options(options, message, tmp_path):
    with pytest.raises(partita.Error, match=message):
        partita.Engine(tmp_path, **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_pretrained(name, cache, one_target):
    prompts = hf.AutoTokenizer.from_pretrained(name)(["The capital of France is", "A"]).input_ids
    expected = greedy(hf.AutoModelForCausalLM.from_pretrained(name, dtype="float32"), prompts, 16)
    for compilations in (1, 0):
        with partita.Engine(name, dtype="float32", target=one_target) as engine:
            assert engine.generate(prompts, 16) == expected
            assert engine.report().compilations == compilations
            assert (engine.text_folder / "tokenizer.json").exists()
