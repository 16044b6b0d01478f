"""The command `partita`. Nothing that it imports may import PyTorch, which takes seconds."""

import argparse
import importlib
import os
import signal
import sys
import time
from collections.abc import Sequence

from partita.errors import Error
from partita.native.cache import DiskCache
from partita.serving import flags


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.{int(unit != 'B')}f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def _total(sizes: Sequence[int]) -> str:
    return f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}, {_size(sum(sizes))}"


def _list_cache(_: argparse.Namespace) -> None:
    cache = DiskCache()
    if entries := cache.entries():
        print(f"{'KIND':8} {'SIZE':>10}  {'LAST USED':16}  DESCRIPTION")
    for entry in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_use))
        print(f"{entry.kind:8} {_size(entry.size):>10}  {used}  {entry.description}".rstrip())
    print(f"{_total([x.size for x in entries])} of at most {_size(cache.limit)}, in {cache.folder}")


def _clear_cache(_: argparse.Namespace) -> None:
    cache = DiskCache()
    print(f"removed {_total(cache.clear())}, from {cache.folder}")


def _run_with_engine(arguments: argparse.Namespace) -> None:
    getattr(importlib.import_module("partita.serving.commands"), arguments.command)(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="partita", description="Partita's command line.")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)

    def add_engine_command(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=_run_with_engine)
        flags.add_engine_flags(command)
        return command

    flags.add_serve_flags(add_engine_command("serve", "serve a model with OpenAI's API"))
    flags.add_generate_flags(add_engine_command("generate", "print a model's reply to a prompt"))
    save = add_engine_command("save", "save an engine, which then starts without PyTorch")
    save.add_argument("folder", metavar="FOLDER")

    cache = commands.add_parser("cache", help="show or empty the cache of captures and programs")
    actions = cache.add_subparsers(title="actions", required=True)
    actions.add_parser("list", help="show each entry, and the total").set_defaults(run=_list_cache)
    actions.add_parser("clear", help="remove every entry").set_defaults(run=_clear_cache)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        parsed = _parser().parse_args(arguments)
        parsed.run(parsed)
        sys.stdout.flush()
    except BrokenPipeError:
        # Or Python would fail to flush it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (Error, OSError) as error:
        sys.exit(f"partita: {error}")
