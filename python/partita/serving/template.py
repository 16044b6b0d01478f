"""A model's chat templates. They come with its checkpoint, and so are not trusted."""

import contextlib
import functools
import json
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from partita.errors import Error
from partita.serving.tokenizer import named_tokens, read_config, read_object, read_text

CPU_SECONDS = 3.0
MEMORY_BYTES = 1 << 30
_PROBE = "probe_words"

Json = dict[str, Any]


class TemplateError(Error):
    """The template is broken, or refuses these messages."""


def _read_sources(folder: Path, config: Json) -> dict[str, str]:
    """By name. As in transformers, files go before the configuration."""
    paths = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    if (main := folder / "chat_template.jinja").exists():
        paths["default"] = main
    if paths:
        return {name: read_text(path) for name, path in paths.items()}
    return _sources_in(config)


def _sources_in(config: Json) -> dict[str, str]:
    entry = config.get("chat_template") or {}
    if isinstance(entry, list):
        return {named["name"]: named["template"] for named in entry}
    return {"default": entry} if isinstance(entry, str) else entry


def _read_replacement(path: Path) -> dict[str, str]:
    if path.suffix != ".json":
        return {"default": read_text(path)}
    if not (sources := _sources_in(read_object(path))):
        raise Error(f"{path} has no chat_template")
    return sources


def _with_parts(message: Json) -> Json:
    return message | {"content": [{"type": "text", "text": message["content"]}]}


class ChatTemplate:
    def __init__(self, folder: Path, replacement: Path | None = None) -> None:
        config = read_config(folder)
        self._tokens = named_tokens(config)
        self._sources = (
            _read_replacement(replacement) if replacement else _read_sources(folder, config)
        )
        self._lock = threading.Lock()
        self._worker: subprocess.Popen[bytes] | None = None

    @property
    def exists(self) -> bool:
        return bool(self._sources)

    def mentions(self, variable: str) -> bool:
        return any(variable in source for source in self._sources.values())

    def render(
        self,
        messages: Sequence[Json],
        tools: Sequence[Json] | None = None,
        add_generation_prompt: bool = True,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        if self._needs_parts:
            messages = list(map(_with_parts, messages))
        return self._render(messages, tools, add_generation_prompt, variables)

    @functools.cached_property
    def _needs_parts(self) -> bool:
        """Some multimodal models' templates read only parts, and drop a string in silence."""

        def is_shown(message: Json) -> bool:
            with contextlib.suppress(TemplateError):
                return _PROBE in self._render([message], None, True, None)
            return False

        message = {"role": "user", "content": _PROBE}
        return not is_shown(message) and is_shown(_with_parts(message))

    def _render(
        self,
        messages: Sequence[Json],
        tools: Sequence[Json] | None,
        add_generation_prompt: bool,
        variables: Mapping[str, Any] | None,
    ) -> str:
        name = "tool_use" if tools is not None and "tool_use" in self._sources else "default"
        if name not in self._sources:
            raise TemplateError("the model has no default chat template; --chat-template gives one")
        chat = {
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": add_generation_prompt,
        }
        variables = {"documents": None, **self._tokens, **(variables or {}), **chat}
        answer = self._ask(json.dumps({"source": self._sources[name], "variables": variables}))
        if "error" in answer:
            raise TemplateError(f"the chat template failed: {answer['error']}")
        return answer["text"]

    def _ask(self, job: str) -> dict[str, str]:
        with self._lock:
            if self._worker is None or self._worker.poll() is not None:
                self._stop_worker()
                self._worker = _start_worker()
            assert self._worker.stdin and self._worker.stdout
            with contextlib.suppress(BrokenPipeError):
                self._worker.stdin.write(f"{job}\n".encode())
                self._worker.stdin.flush()
            if not (line := self._worker.stdout.readline()).endswith(b"\n"):
                self._stop_worker()
                return {"error": f"it needs over {CPU_SECONDS:g} s or {MEMORY_BYTES >> 20} MiB"}
        answer: dict[str, str] = json.loads(line)
        return answer

    def close(self) -> None:
        with self._lock:
            self._stop_worker()

    def _stop_worker(self) -> None:
        if self._worker:
            with contextlib.suppress(BrokenPipeError), self._worker:
                self._worker.kill()
        self._worker = None


def _start_worker() -> subprocess.Popen[bytes]:
    script = Path(__file__).with_name("template_worker.py")
    return subprocess.Popen(
        [sys.executable, "-P", script, str(CPU_SECONDS), str(MEMORY_BYTES)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # Out of reach of Ctrl-C. It ends when its input does.
    )
