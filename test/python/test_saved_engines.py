"""Saves engines, and starts from their folders."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from comparison import tool
from decoders import decoder, greedy, prompts_of

import partita
from partita.native.owners import Parameters

MANIFEST, WEIGHTS = "partita-engine.json", "model-weights.safetensors"
PROMPTS = prompts_of(11)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model = decoder("llama", num_hidden_layers=1, tie_word_embeddings=True)
    expected = greedy(model, PROMPTS, 9)
    model.generation_config.eos_token_id = expected[0][4]
    folder = tmp_path_factory.mktemp("original")
    partita.Engine(model, target="host").save(folder)
    return folder, greedy(model, PROMPTS, 9)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "my engine")


@pytest.fixture
def expected(original):
    return original[1]


def contents(folder):
    return {x.relative_to(folder): x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def run_tool(folder, *flags):
    numpy.save(prompt := folder.parent / "prompt.npy", PROMPTS[0])
    command = [tool("partita-run"), folder, "--generate=9", f"--input={prompt}", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_it_starts_without_pytorch_and_without_python(folder, expected):
    script = (
        f"import sys, partita; engine = partita.Engine({str(folder)!r});"
        f"print(engine.generate({PROMPTS}, 9)); assert not engine.report().compilations;"
        "assert 'torch' not in sys.modules; busy = engine.stream([1], stop_tokens=[])"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == expected
    assert run_tool(folder, f"--output={folder}/new.npy").returncode == 0
    assert [numpy.load(folder / "new.npy").tolist()] == expected
    assert "part of the engine" in run_tool(folder, f"--output={folder / WEIGHTS}").stderr
    assert "was saved for host" in run_tool(folder, "--target=sim").stderr


def test_a_draft_is_saved_too(folder, original, expected):
    partita.Engine(folder, draft=original[0]).save(folder)
    engine = partita.Engine(folder)
    assert engine.generate(PROMPTS, 9) == expected and engine.metrics().accepted_tokens
    assert "right guesses: 0" not in run_tool(folder, "--report").stdout
    partita.Engine(folder, draft=False).save(folder)
    assert contents(folder) == contents(original[0])


def test_text_is_copied_and_other_files_are_kept(folder, tmp_path):
    (folder / "additional_chat_templates").mkdir()
    texts = ["tokenizer.json", "chat_template.jinja", "additional_chat_templates/tools.jinja"]
    for name in [*texts, "notes.txt"]:
        (folder / name).write_text(name)
    engine, before = partita.Engine(folder), contents(folder)
    engine.save(folder)
    assert contents(folder) == before
    engine.save(copy := tmp_path / "a" / "b")
    assert all((copy / name).read_text() == name for name in texts)
    assert not (copy / "notes.txt").exists()


@pytest.mark.parametrize("name", ["config.json", "model.ptta", MANIFEST])
def test_nothing_foreign_is_replaced(original, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(partita.Error, match=r"a folder of its own|another folder"):
        partita.Engine(original[0]).save(tmp_path)
    assert contents(tmp_path) == {Path(name): b"{}"}


def test_a_failed_save_changes_nothing(folder, tmp_path, monkeypatch):
    def fill_disk(*_):
        raise OSError("No space left on device")

    engine, before = partita.Engine(folder), contents(tmp_path)
    monkeypatch.setattr(Parameters, "save", fill_disk)
    for destination in (folder, tmp_path / "new"):
        with pytest.raises(partita.Error, match="No space left"):
            engine.save(destination)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", [MANIFEST, "model.ptta", WEIGHTS])
@pytest.mark.parametrize("is_missing", [False, True])
def test_damage_is_named(folder, name, is_missing):
    path = folder / name
    path.unlink() if is_missing else path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(partita.Error, match=name):
        partita.Engine(folder)
    result = run_tool(folder)
    assert result.returncode == 1 and name in result.stderr


def test_a_later_format_is_refused(folder):
    (folder / MANIFEST).write_text('{"format": 2}')
    with pytest.raises(partita.Error, match="it has format 2"):
        partita.Engine(folder)
    assert "it has format 2" in run_tool(folder).stderr


def test_a_program_of_another_version_is_compiled_again(folder, expected):
    program = bytearray((folder / "model.ptta").read_bytes())
    program[8] += 1
    (folder / "model.ptta").write_bytes(program)
    engine = partita.Engine(folder)
    assert engine.generate(PROMPTS, 9) == expected and engine.report().compilations == 1


def test_what_is_compiled_in_cannot_change(folder):
    with pytest.raises(partita.Error, match="a saved engine, which takes no 'dtype'"):
        partita.Engine(folder, dtype="bfloat16")
