"""`partita save`, `generate` and `serve`, on a real engine."""

import argparse
import json
import signal
import subprocess

import pytest
from scripted import HELLO, client_for

from partita import command
from partita.errors import Error
from partita.serving import flags
from utils.soak.cases import Reference
from utils.soak.model import save_chat_model
from utils.soak.process import COMMAND, serving


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    save_chat_model(folder := tmp_path_factory.mktemp("checkpoint"))
    return str(folder)


@pytest.fixture(scope="module")
def saved(checkpoint, tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("saved") / "engine")
    command.main(["save", checkpoint, folder, "--target=host"])
    return folder


@pytest.fixture(scope="module")
def expected(checkpoint):
    """The reply to HELLO, and its limit."""
    return Reference(checkpoint).greedy(HELLO, 24)


@pytest.fixture
def without_torch(tmp_path, monkeypatch):
    """Makes the import of PyTorch fail in new processes."""
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{command.__file__.rsplit('/', 2)[0]}")


def test_generate(saved, expected, without_torch):
    text, limit = expected
    arguments = [*COMMAND, "generate", saved, "-", f"--max-tokens={limit}"]
    assert subprocess.check_output(arguments, input=b"Hello").decode() == f"{text}\n"


def test_serve_until_sigterm(saved, expected, without_torch):
    text, limit = expected
    with serving(saved, "--name=tiny") as (process, url):
        assert url.startswith("http://127.0.0.1:")
        create = client_for(url).chat.completions.create
        answer = create(model="tiny", messages=HELLO, temperature=0, max_tokens=limit, n=2)
        assert [x.message.content for x in answer.choices] == [text, text]

        schema = {"name": "city", "schema": {"enum": ["Oslo", "東京"]}}
        wanted = {"type": "json_schema", "json_schema": schema}
        answer = create(model="tiny", messages=HELLO, response_format=wanted, logprobs=True)
        assert json.loads(answer.choices[0].message.content) in ("Oslo", "東京")
        assert all(x.logprob < 0 for x in answer.choices[0].logprobs.content)

        long = {"max_tokens": 900, "extra_body": {"ignore_eos": True}}
        chunks = create(model="tiny", messages=HELLO, stream=True, **long)
        process.send_signal(signal.SIGTERM)
        assert list(chunks)[-1].choices[0].finish_reason == "length"
        assert process.wait(60) == 0


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["generate", "x", "a", "--top-p=2"], "top_p: Input should be less than or equal to 1"),
        (["serve", "x", "--api-key= "], "the API key is empty"),
    ],
)
def test_a_bad_flag_is_found_before_the_model_loads(arguments, words):
    with pytest.raises(SystemExit, match=words):
        command.main(arguments)


def keywords_of(*arguments):
    flags.add_engine_flags(parser := argparse.ArgumentParser())
    return flags.engine_keywords(parser.parse_args(["source", *arguments]))


def test_flags_become_the_engines_keywords(tmp_path):
    assert keywords_of() == {}
    assert keywords_of("--devices=1,0", "--max-memory=1GB", "--draft=ngram") == {
        "devices": [1, 0],
        "max_memory": {0: "1GB", 1: "1GB"},
        "draft": "ngram",
    }
    (path := tmp_path / "map.json").write_text('{"a": 1, "b": "cpu"}', "utf-8-sig")
    assert keywords_of(f"--device-map={path}", "--max-memory=1GB") == {
        "device_map": {"a": 1, "b": "cpu"},
        "max_memory": {0: "1GB", 1: "1GB"},
    }
    with pytest.raises(Error, match="for how many devices"):
        keywords_of("--device-map=auto", "--max-memory=1GB")


@pytest.mark.exhaustive
def test_soak():
    soak = [COMMAND[0], "-m", "utils.soak", "--requests=400", "--cases=16", "--target=host"]
    subprocess.run(soak, check=True)
