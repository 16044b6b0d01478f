"""`partita serve`, `partita generate` and `partita save`."""

import argparse
import contextlib
import json
import os
import queue
import signal
import sys
from typing import TYPE_CHECKING

import partita
from partita.errors import Error
from partita.serving.errors import log
from partita.serving.flags import SAMPLING, api_key, engine_keywords
from partita.serving.jobs import JobMaker
from partita.serving.protocol import ChatRequest, CompletionRequest, parse
from partita.serving.text import TextStream

if TYPE_CHECKING:
    from partita.engine import Engine


def _open_engine(flags: argparse.Namespace) -> "Engine":
    # The tokenizer gets one text at a time, so a pool of its own would only take memory.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    return partita.Engine(flags.source, **engine_keywords(flags))


def save(flags: argparse.Namespace) -> None:
    with _open_engine(flags) as engine:
        engine.save(flags.folder)


def serve(flags: argparse.Namespace) -> None:
    # The other commands need not wait for aiohttp.
    from partita.serving.api import Settings
    from partita.serving.server import Server

    settings = Settings(flags.max_queue, flags.max_body_bytes, api_key(flags))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The server closes first, since its requests use the rest.
    with contextlib.ExitStack() as model, Server(flags.host, flags.port, settings) as server:
        with contextlib.suppress(KeyboardInterrupt):
            if not server.is_local and not settings.api_key:
                log(f"warning: whoever reaches {server.url} may use it; --api-key restricts that")
            engine = model.enter_context(_open_engine(flags))
            jobs = model.enter_context(contextlib.closing(JobMaker(engine, flags.chat_template)))
            names = [flags.name or flags.source, flags.source, engine.name]
            # A second one cuts nothing off: a wrapper may pass on what its whole group has had.
            terminations: queue.SimpleQueue[None] = queue.SimpleQueue()
            signal.signal(signal.SIGTERM, lambda *_: terminations.put(None))
            server.offer(engine, jobs, names)
            log(f"serving {names[0]} at {server.url}/v1")
            terminations.get()
        log("finishing the running requests; Ctrl-C cuts them off")
        server.drain()


def _read_prompt(argument: str) -> str:
    try:
        given = sys.stdin.buffer.read() if argument == "-" else os.fsencode(argument)
        return given.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"the prompt is not UTF-8: {error}") from None


def generate(flags: argparse.Namespace) -> None:
    prompt = _read_prompt(flags.prompt)
    messages = [] if flags.system is None else [{"role": "system", "content": flags.system}]
    messages.append({"role": "user", "content": prompt})
    # As requests, so that both commands agree. A bad flag is found before the model loads.
    fields = {name: getattr(flags, name) for name in (*SAMPLING, "stop")}
    chat = parse(ChatRequest, json.dumps(fields | {"messages": messages}).encode())
    raw = parse(CompletionRequest, json.dumps(fields | {"prompt": prompt}).encode())

    with _open_engine(flags) as engine:
        with contextlib.closing(JobMaker(engine, flags.chat_template)) as jobs:
            is_chat = flags.system is not None or (jobs.template.exists and not flags.raw)
            job = jobs.for_chat(chat) if is_chat else jobs.for_completion(raw, default_tokens=None)
        text = TextStream(jobs.tokenizer, job.stops, job.hidden | job.stop_tokens, job.continues)
        for token in engine.stream(job.prompts[0].ids, **job.keywords(0)):
            _write(text.add(token))
            if text.has_stopped:
                break
        _write(f"{text.finish()}\n")


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
