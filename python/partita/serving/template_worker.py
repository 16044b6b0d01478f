"""Renders chat templates as transformers does, in a process of its own.

Jinja's sandbox keeps a template from Python's objects, but not from looping or growing without
end, so the kernel bounds this process. Each line of its input is a job in JSON, and gets one back.
"""

import datetime
import functools
import json
import resource
import signal
import sys
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class _GenerationTag(jinja2.ext.Extension):
    """Marks the assistant's words for training, and here only gives them."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own would escape HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@functools.cache
def _compile(source: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _tojson
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda layout: datetime.datetime.now().strftime(layout)
    return environment.from_string(source)


def _answer(job: dict[str, Any], most_characters: int) -> dict[str, str]:
    try:
        text = _compile(job["source"]).render(job["variables"])
        if len(text) > most_characters:
            return {"error": f"it gives over {most_characters:,} characters"}
        text.encode()  # Refuses lone surrogates.
    except jinja2.TemplateSyntaxError as error:
        return {"error": f"line {error.lineno}: {error.message}"}
    except MemoryError:
        return {"error": "it needs too much memory"}
    except Exception as error:
        return {"error": str(error)[:1000]}
    return {"text": text}


def main(seconds: float, memory: int) -> None:
    _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
    if ceiling == resource.RLIM_INFINITY or memory < ceiling:
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A service manager signals all of a server's processes, and its requests must still finish.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        # This timer counts CPU time, and its signal kills even inside one long call.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        print(json.dumps(_answer(json.loads(line), memory // 32)), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
