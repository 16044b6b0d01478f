"""Times products with each encoding of weights, at the shapes of a 7B model's MLP."""

import argparse
import contextlib
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import partita
from benchmarks import machine
from benchmarks.counters_simulator import count, total
from benchmarks.machine import seconds_of
from benchmarks.peers import Setting
from benchmarks.tables import markdown_table
from partita.capture.decoding import decode
from partita.formats.bits import HIGH_BITS
from partita.formats.packed import Array, Encoding, Packed, interleave, new_array

LEAST_SHARE_OF_BANDWIDTH, LEAST_SHARE_OF_DENSE, MOST_INSTRUCTIONS = 0.75, 0.9, 2.5
_WARP = 32
_Shape = tuple[int, int]
_Maker = Callable[[_Shape], Any]


def _filled(value: float, dtype: Any) -> _Maker:
    return lambda shape: np.full(shape, value, dtype)


def _bytes(rows: int, columns: int) -> Array:
    """As floats of 8 bits, none is a NaN."""
    result = new_array((rows, columns), np.uint8)
    result[...] = np.random.default_rng(0).integers(0, 256, columns, np.uint8) & 0xBF
    return result


def _packed(encoding: Encoding, group: _Shape, table: Any = None, **parts: _Maker) -> _Maker:
    def make(shape: _Shape) -> Packed:
        (rows, columns), high = shape, HIGH_BITS.get(encoding.bits, 0)
        groups = -(-rows // group[0]), -(-columns // group[1])
        return Packed(
            encoding,
            columns,
            _bytes(rows, columns * (encoding.bits - high) // 8),
            _bytes(rows, columns * high // 8) if high else None,
            None if table is None else np.linspace(-8, 7, 16).astype(table),
            group=group,
            **{role: part(groups) for role, part in parts.items()},
        )

    return make


def _gguf(kind: str, bits: int, bias: int, size: int, **parts: Any) -> _Maker:
    make = _packed(Encoding(kind, bits, bias, rounds_inputs=True), (1, size), **parts)
    return lambda shape: interleave(make(shape))


_HALF, _FLOAT, _ALL = _filled(0.001, np.float16), _filled(0.001, np.float32), 1 << 30
_STEPS = _packed(Encoding("signed", 8), (1, 8), scales=_HALF)
_GPTQ = _packed(Encoding("unsigned", 4), (1, 128), scales=_HALF, zeros=_filled(8, np.uint8))
_E4M3 = _packed(Encoding("e4m3", 8), (_ALL, _ALL), scales=_FLOAT)
_E8M0 = _packed(Encoding("e8m0", 8), (1, 1))
# Each is laid out as its loader leaves it.
ENCODINGS: dict[str, _Maker] = {
    "q8_0": _gguf("signed", 8, 0, 32, scales=_HALF),
    "q6_k": _gguf("unsigned", 6, 32, 16, scales=_STEPS),
    "q5_0": _gguf("unsigned", 5, 16, 32, scales=_HALF),
    "q4_k": _gguf("unsigned", 4, 0, 32, scales=_STEPS, offsets=_STEPS),
    "q4_0": _gguf("unsigned", 4, 8, 32, scales=_HALF),
    "iq4_nl": _gguf("table", 4, 0, 32, table=np.int8, scales=_HALF),
    "gptq": lambda shape: interleave(_GPTQ(shape)),
    "int4": _packed(Encoding("unsigned", 4, 8), (1, 128), scales=_HALF),
    "int8": _packed(Encoding("signed", 8), (1, _ALL), scales=_FLOAT),
    "fp8": _packed(Encoding("e4m3", 8), (128, 128), scales=_FLOAT),
    "nvfp4": _packed(Encoding("table", 4), (1, 16), np.float32, scales=_E4M3),
    "mxfp4": _packed(Encoding("table", 4), (1, 32), np.float32, scales=_E8M0),
    "nf4": _packed(Encoding("table", 4, high_first=True), (1, 64), np.float32, scales=_FLOAT),
}


class _Layer(nn.Module):
    def __init__(self, name: str, shape: _Shape) -> None:
        super().__init__()
        self.layout = None
        if name == "dense":
            self.register_buffer("weight", torch.full(shape, 0.001, dtype=torch.bfloat16))
            return
        weight = ENCODINGS[name](shape)
        self.layout = weight.layout
        for path, part in weight.parts():
            self.register_buffer(f"weight{path}", torch.from_numpy(part))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.buffers())
        weight = decode(parts, self.layout, x.dtype) if self.layout else parts[0]
        return nn.functional.linear(x, weight)


class _Layers(nn.ModuleList):
    """They all read the inputs, so that no number grows from one to the next."""

    def forward(self, narrow: Tensor, wide: Tensor) -> list[Tensor]:
        return [layer(wide if number % 2 else narrow) for number, layer in enumerate(self)]


def _bind(layers: _Layers, rows: int, arguments: argparse.Namespace) -> Callable[[], object]:
    inputs = [torch.randn(rows, size).bfloat16() for size in arguments.shape]
    compiled = partita.compile(layers, target=arguments.target, strict=True)
    compiled(*inputs)
    return lambda: compiled(*inputs)


def _make_layers(name: str, arguments: argparse.Namespace) -> _Layers:
    narrow, wide = arguments.shape
    shapes = [(wide, narrow), (narrow, wide)] * arguments.pairs
    return _Layers(_Layer(name, shape) for shape in shapes)


def _time_in_turns(
    stacks: dict[str, _Layers], rows: int, arguments: argparse.Namespace
) -> tuple[dict[str, float], float]:
    """The seconds of each stack, and the memory's bandwidth in the same rounds."""
    reads = machine.probes(Setting("host", torch.bfloat16)).reads
    calls = [_bind(layers, rows, arguments) for layers in stacks.values()]
    rounds = [
        [*map(seconds_of, calls), *(read() for read in reads)] for _ in range(arguments.rounds)
    ]
    medians = list(map(statistics.median, zip(*rounds)))
    return dict(zip(stacks, medians)), max(medians[len(calls) :])


def _time_on_host(arguments: argparse.Namespace) -> bool:
    stacks = {name: _make_layers(name, arguments) for name in ("dense", *arguments.names)}
    columns, bandwidths = zip(*(_time_in_turns(stacks, n, arguments) for n in arguments.rows))
    table, meets_targets = [], True
    for name, layers in stacks.items():
        share = sum(part.nbytes for part in layers.buffers()) / columns[0][name] / bandwidths[0]
        speeds = [column["dense"] / column[name] for column in columns]
        cells = (f"{1e3 * x[name]:.1f}, {speed:.2f}x" for x, speed in zip(columns, speeds))
        table.append([f"`{name}`", f"{share:.0%}", *cells])
        meets_targets &= min(speeds) >= LEAST_SHARE_OF_DENSE
        meets_targets &= share >= LEAST_SHARE_OF_BANDWIDTH or arguments.rows[0] != 1
    print(f"Memory gives {bandwidths[0] / 1e9:.1f} GB/s. Cells are ms, and the gain over dense.\n")
    titles = ["Encoding", "Bandwidth, first column", *(f"{n} rows" for n in arguments.rows)]
    print(markdown_table(titles, table))
    return meets_targets


def _count_on_simulator(arguments: argparse.Namespace) -> bool:
    print("Cells are a thread's instructions for each weight.\n")
    print("| Encoding |", *(f"{n} rows |" for n in arguments.rows))
    print("|---" * (1 + len(arguments.rows)) + "|")
    weights, meets_targets = 2 * arguments.pairs * np.prod(arguments.shape), True
    for name in arguments.names:
        layers = _make_layers(name, arguments)
        counts = [
            _WARP * total(count(_bind(layers, n, arguments)), "instructions") / weights
            for n in arguments.rows
        ]
        print(f"| `{name}` |", *(f"{each:.2f} |" for each in counts), flush=True)
        meets_targets &= "4" not in name or max(counts) <= MOST_INSTRUCTIONS
    return meets_targets


def main(command_line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.encodings", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="ENCODING", help=f"of {', '.join(ENCODINGS)}; default: all")
    add("--target", choices=["host", "sim"], default="host")
    add("--rows", type=int, nargs="+", help="default: 1 4 16 64 512, or on sim 1 8 32")
    add("--shape", type=int, nargs=2, help="default: 4096 14336, or on sim 4096 4096")
    add("--pairs", type=int, help="of layers, up and down; default: 3, or on sim 1")
    add("--rounds", type=int, default=7)
    add("--avx2", action="store_true", help="compile as for a CPU without AVX-512")
    arguments = parser.parse_args(command_line)
    if unknown := set(arguments.names) - set(ENCODINGS):
        parser.error(f"there is no encoding {min(unknown)!r}")
    is_host = arguments.target == "host"
    arguments.names = arguments.names or list(ENCODINGS)
    arguments.rows = arguments.rows or ([1, 4, 16, 64, 512] if is_host else [1, 8, 32])
    arguments.shape = arguments.shape or [4096, 14336 if is_host else 4096]
    arguments.pairs = arguments.pairs or (3 if is_host else 1)
    with torch.no_grad(), machine.limited_to_avx2() if arguments.avx2 else contextlib.nullcontext():
        meets_targets = _time_on_host(arguments) if is_host else _count_on_simulator(arguments)
    print("\nAll targets hold." if meets_targets else "\nA target is missed.")
    return int(not meets_targets)


if __name__ == "__main__":
    raise SystemExit(main())
