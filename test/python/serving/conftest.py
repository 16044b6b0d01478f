"""Servers over a scripted engine. Those that need a real one are in test_serve_commands.py."""

import pytest

pytest.register_assert_rewrite("scripted")

from scripted import ScriptedEngine, offering  # noqa: E402

from utils.soak.model import save_tokenizer  # noqa: E402


@pytest.fixture(autouse=True)
def _fresh_state():
    """Nothing here uses Dynamo, whose reset takes longer than these tests."""


@pytest.fixture(scope="package")
def _engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    return ScriptedEngine(folder, save_tokenizer(folder))


@pytest.fixture(scope="module")
def _served(_engine):
    with offering(_engine) as served:
        yield served


@pytest.fixture
def engine(_engine):
    _engine.reset()
    return _engine


@pytest.fixture
def served(_served, engine):
    return _served
