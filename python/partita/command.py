"""The command `partita`. Nothing that it imports may import PyTorch, which takes seconds."""

import argparse
import sys
import time
from collections.abc import Sequence

from partita.errors import Error
from partita.native.cache import DiskCache


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.{int(unit != 'B')}f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def _total(sizes: Sequence[int]) -> str:
    return f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}, {_size(sum(sizes))}"


def _list_cache() -> None:
    cache = DiskCache()
    if entries := cache.entries():
        print(f"{'KIND':8} {'SIZE':>10}  {'LAST USED':16}  DESCRIPTION")
    for entry in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_use))
        print(f"{entry.kind:8} {_size(entry.size):>10}  {used}  {entry.description}".rstrip())
    print(f"{_total([x.size for x in entries])} of at most {_size(cache.limit)}, in {cache.folder}")


def _clear_cache() -> None:
    cache = DiskCache()
    print(f"removed {_total(cache.clear())}, from {cache.folder}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="partita", description="Partita's command line.")
    commands = parser.add_subparsers(title="commands", required=True)
    cache = commands.add_parser("cache", help="show or empty the cache of captures and programs")
    actions = cache.add_subparsers(title="actions", required=True)
    actions.add_parser("list", help="show each entry, and the total").set_defaults(run=_list_cache)
    actions.add_parser("clear", help="remove every entry").set_defaults(run=_clear_cache)
    try:
        parser.parse_args(arguments).run()
    except (Error, OSError) as error:
        sys.exit(f"partita: {error}")
