"""Runs PyTorch's own operator database through Partita, and compares with eager PyTorch."""

import argparse
import functools
import logging
import os
import re
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from utils.conformance_checks import KINDS, SAMPLES, Result, Settings, Verdict, check, entries
from utils.workers import isolated_map

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "int64": torch.int64}
# The table replaces this section of a page, which is the last.
_HEADING = "## Entries\n"
_PAGE = Path(__file__).parents[1] / "docs" / "operator-list.md"


def _cause(reason: str) -> str:
    """The first thing that a refusal names."""
    if operator := re.search(r"not supported:\n  (\S+) at \S+(.*)", reason):
        return f"`{operator[1]}`{operator[2]}"
    return "A graph break" if "graph break" in reason else "A size that depends on data"


def coverage_table(results: dict[str, Result], command: str) -> str:
    def listing(names: Iterable[str]) -> str:
        return ", ".join(f"`{name}`" for name in sorted(names))

    names = {v: [name for name, result in results.items() if result.verdict is v] for v in Verdict}
    refused = defaultdict(list)
    for name in names[Verdict.REFUSED]:
        refused[_cause(results[name].reason)].append(name)
    lines = [
        _HEADING,
        f"With PyTorch {torch.__version__}, `{command}` gives {_summary(results)}.",
        "",
        "| Refused for | Entries |",
        "|---|---|",
        *(f"| {cause} | {listing(refused[cause])} |" for cause in sorted(refused)),
    ]
    for verdict in filter(names.get, (Verdict.WRONG, Verdict.RIGHT)):
        lines += ["", f"### {verdict.value.capitalize()}", ""]
        lines += textwrap.wrap(listing(names[verdict]), 100)
    return "\n".join(lines) + "\n"


def _summary(results: dict[str, Result]) -> str:
    counts = Counter(result.verdict for result in results.values())
    return ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict)


def _check_in_worker(settings: Settings, kinds: Sequence[str], name: str) -> dict[str, Result]:
    torch.set_num_threads(1)
    logging.disable(logging.ERROR)  # Tracing logs each error that it raises.
    return check(name, settings, kinds)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="./dev conformance", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="entries to run (default: all)")
    add("--target", choices=["cuda", "host", "sim"], default="host")
    add("--dtype", choices=DTYPES, default="float32")
    add("--dynamic", action="store_true", help="make every size of every input a symbol")
    add("--kind", choices=KINDS, action="append", help="may be repeated (default: all)")
    add("--samples", type=int, default=SAMPLES, help=f"for each entry (default: {SAMPLES})")
    add("--every", type=int, default=1, metavar="N", help="run only every Nth entry")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="default: every core")
    add("--table", type=Path, help="the page for the table (a plain run: docs/operator-list.md)")
    add("--verbose", action="store_true", help="also say why each refused entry was")
    arguments = parser.parse_args(argv)
    dtype = DTYPES[arguments.dtype]
    if unknown := [name for name in arguments.names if name not in entries(dtype)]:
        parser.error(f"the database has no {arguments.dtype} entry {unknown[0]}")

    settings = Settings(arguments.target, dtype, arguments.dynamic, arguments.samples)
    kinds = [kind for kind in KINDS if kind in (arguments.kind or KINDS)]
    names = (arguments.names or list(entries(dtype)))[:: arguments.every]
    results: dict[str, dict[str, Result]] = {kind: {} for kind in kinds}
    run = functools.partial(_check_in_worker, settings, kinds)
    for name, returned in isolated_map(run, names, arguments.jobs):
        if returned is None:
            returned = {kinds[0]: Result(Verdict.WRONG, "the process crashed or hung")}
        for kind, result in returned.items():
            results[kind][name] = result
            if result.verdict is Verdict.WRONG or (arguments.verbose and result.reason):
                reason = textwrap.shorten(result.reason, 1000)
                print(f"{name}: {kind} {result.verdict.value}: {reason}", flush=True)
    for kind in kinds:
        print(f"{kind}: {_summary(results[kind])}")
    is_plain = settings == Settings() and len(names) == len(entries(dtype))
    if "values" in kinds and (page := arguments.table or (_PAGE if is_plain else None)):
        kept = page.read_text().partition(_HEADING)[0] if page.exists() else ""
        page.write_text(kept + coverage_table(results["values"], "./dev conformance --kind values"))
    verdicts = {result.verdict for by_name in results.values() for result in by_name.values()}
    return int(Verdict.WRONG in verdicts)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
