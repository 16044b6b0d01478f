"""The figures as text: for the terminal while they come in, and as the docs' Markdown."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from benchmarks.catalogue import GROUPS
from benchmarks.figures import Figures, Measurement
from benchmarks.floor import Floor
from benchmarks.peers import PEERS

# On a busy machine, OpenMP's threads wait for one another, and PyTorch can be 100 times slower.
_MOST_CONTENTION = 0.1


def number(value: float | None, scale: float = 1) -> str:
    """Three digits, without an exponent."""
    if value is None:
        return ""
    value /= scale
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else "0"


def spread(samples: Sequence[float]) -> str:
    """The median and the range."""
    return f"{number(statistics.median(samples))} ({number(min(samples))}-{number(max(samples))})"


def _formatted(template: str, value: float | None) -> str:
    return "" if value is None else template.format(value)


def _time(result: Measurement) -> str:
    if result.quartiles_ms is None:
        return "failed" if result.failure else ""
    return f"{number(result.median_ms)} ({'-'.join(map(number, result.quartiles_ms))})"


def _bound(floor: Floor) -> str:
    return max(floor.bounds_ms, key=floor.bounds_ms.__getitem__)


_COLUMNS: dict[str, Callable[[Measurement], str]] = {
    "median ms (quartiles)": _time,
    "vs eager": lambda result: _formatted("{:.2f}x", result.speedup_over_eager),
    "of floor": lambda result: _formatted("{:.0%}", result.share_of_floor),
    "first call s": lambda result: _formatted("{:.1f}", result.first_call_seconds),
    "peak MB": lambda result: number(result.peak_bytes, 1e6),
    "activations MB": lambda result: number(result.activation_bytes, 1e6),
    "rel. error": lambda result: _formatted("{:.1e}", result.relative_error),
}


def _was_busy(results: dict[str, Measurement]) -> bool:
    return any((result.contention or 0) > _MOST_CONTENTION for result in results.values())


def for_terminal(results: dict[str, Measurement], floor: Floor | None) -> str:
    lines = [f"  {'peer':<19}" + "   ".join(_COLUMNS)]
    for peer, result in results.items():
        if result.failure:
            row = f"FAILED: {result.failure}"
        elif result.skipped:
            row = f"skipped: {result.skipped}"
        else:
            row = "   ".join(cell(result).rjust(len(title)) for title, cell in _COLUMNS.items())
        lines.append(f"  {peer:<19}{row}")
    if floor:
        lines.append(
            f"  floor {number(floor.ms)} ms, by the {_bound(floor)}: "
            f"{number(floor.operations, 1e9)} GFLOP at {number(floor.operations_per_second, 1e9)} "
            f"GFLOP/s; {number(floor.bytes, 1e6)} MB at {number(floor.bytes_per_second, 1e9)} GB/s"
        )
    if _was_busy(results):
        lines.append("  other processes kept the cores busy, so these times are unreliable")
    return "\n".join(lines)


def markdown_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Leaves out the columns that are empty."""
    kept = [index for index in range(len(titles)) if any(row[index] for row in rows)]
    lines = ["| " + " | ".join(row[index] for index in kept) + " |" for row in (titles, *rows)]
    return "\n".join([lines[0], "|---" * len(kept) + "|", *lines[1:]])


def _by_peer(figures: Figures, name: str, cell: Callable[[Measurement], str]) -> list[str]:
    return [f"`{name}`", *(cell(figures.result(name, peer)) for peer in PEERS)]


def _times(figures: Figures, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        floor, share = figures.floors.get(name), figures.result(name, "partita").share_of_floor
        rows.append(
            [
                *_by_peer(figures, name, _time),
                _formatted("{:.2f}x", figures.gain(name)),
                _formatted("{:.2f}x", figures.gain(name, "partita-split", ["accelerate-split"])),
                f"{number(floor.ms)} ({_bound(floor)})" if floor else "",
                _formatted("{:.0%}", share),
            ]
        )
    return markdown_table(["ms", *PEERS, "Gain", "Gain, split", "Floor", "Share"], rows)


def _first_call_share(figures: Figures, name: str) -> str:
    ours, theirs = (figures.result(name, x).first_call_seconds for x in ("partita", "inductor"))
    return f"{ours / theirs:.0%}" if ours and theirs else ""


def _suite_details(figures: Figures, names: Sequence[str]) -> Iterator[str]:
    if means := figures.means():
        rows = [
            [m.of, " and ".join(m.over), f"{m.gain:.2f}x", f"{m.least:.2f}x", str(m.workloads)]
            for m in means
        ]
        titles = ["Gain of", "Over the faster of", "Geometric mean", "Least", "Workloads"]
        yield markdown_table(titles, rows)
    rows = [
        [*_by_peer(figures, name, _COLUMNS["first call s"]), _first_call_share(figures, name)]
        for name in names
    ]
    yield markdown_table(["First call, s", *PEERS, "Share of Inductor's"], rows)
    rows = [_by_peer(figures, name, _COLUMNS["peak MB"]) for name in names]
    yield markdown_table(["Peak memory, MB", *PEERS], rows)


def _machine(floors: Sequence[Floor]) -> str:
    def span(rates: list[float]) -> str:
        return f"{number(min(rates), 1e9)} to {number(max(rates), 1e9)}"

    peak = span([floor.operations_per_second for floor in floors])
    bandwidth = span([floor.bytes_per_second for floor in floors])
    return f"The peak measured {peak} GFLOP/s, and the bandwidth {bandwidth} GB/s."


def markdown(figures: Figures) -> str:
    grouped = {name for names in GROUPS.values() for name in names}
    others = tuple(name for name in figures.workloads if name not in grouped)
    parts = []
    for group, members in (GROUPS | {"others": others}).items():
        if names := [name for name in members if name in figures.workloads]:
            parts.append(_times(figures, names))
            if group == "suite":
                parts += _suite_details(figures, names)
    if figures.floors:
        parts.append(_machine(list(figures.floors.values())))
    if busy := [name for name, results in figures.workloads.items() if _was_busy(results)]:
        parts.append(f"Measure these again, as the machine was busy: {' '.join(busy)}")
    return "\n\n".join(parts)
