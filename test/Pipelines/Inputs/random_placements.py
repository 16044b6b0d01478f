"""Runs programs whose values wander over random meshes, and checks the results.

Usage: random_placements.py TARGET SEED...
"""

import math
import random
import subprocess
import sys
from array import array
from pathlib import Path

SIZE = 12
DEVICES = 6
PLAIN = f"tensor<{SIZE}x{SIZE}xf32>"
SHAPES = ({"tp": 1}, {"tp": 2}, {"dp": 3}, {"dp": 2, "tp": 2}, {"tp": 3, "dp": 2})
UNIT_AXIS = {"dp": 2, "pp": 1, "tp": 2}


def multiply(x: list[int], y: list[int]) -> list[int]:
    sizes = range(SIZE)
    return [sum(x[i * SIZE + k] * y[k * SIZE + j] for k in sizes) for i in sizes for j in sizes]


class Program:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.lines: list[str] = []
        self.mesh, self.axes = self.choose_mesh()

    def choose_mesh(self) -> tuple[str, dict[str, int]]:
        axes = self.random.choice((*SHAPES, UNIT_AXIS))
        devices = self.random.sample(range(DEVICES), math.prod(axes.values()))
        listed = ", ".join(f"gpu {device}" for device in devices)
        return f"[{listed}] as [{', '.join(f'{k} = {v}' for k, v in axes.items())}]", axes

    def choose_type(self) -> str:
        """Stays on the mesh more often than not, where collectives do the work."""
        if self.random.random() < 0.3:
            self.mesh, self.axes = self.choose_mesh()
        dims = self.random.sample([0, 1, None, None], len(self.axes))
        splits = [f"{axis} = {dim}" for axis, dim in zip(self.axes, dims) if dim is not None]
        listed = dims[0] if list(self.axes) == ["tp"] else f"[{', '.join(splits)}]"
        spread = f", split = {listed}" if splits else ""
        return f"{PLAIN[:-1]}, #place.on<{self.mesh}{spread}>>"

    def add(self, text: str) -> str:
        self.lines.append(f"  %{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def move(self, value: str, source: str) -> tuple[str, str]:
        target = self.choose_type()
        return self.add(f"place.transfer {value} : {source} to {target}"), target

    def add_result(self, x: list[int], y: list[int]) -> tuple[str, str, list[int]]:
        (lhs, lhs_type), (rhs, rhs_type) = ("%x", PLAIN), ("%y", PLAIN)
        for _ in range(self.random.randint(1, 3)):
            lhs, lhs_type = self.move(lhs, lhs_type)
        mesh = self.mesh
        rhs, rhs_type = self.move(rhs, rhs_type)
        if self.mesh != mesh:
            return lhs, lhs_type, x
        # A product that is cut along its depth leaves partial sums for the transfer after it.
        op = self.random.choice(("matmul", "matmul", "sub"))
        expected = multiply(x, y) if op == "matmul" else [a - b for a, b in zip(x, y)]
        result = self.add(f"partita.{op} {lhs}, {rhs} : ({lhs_type}, {rhs_type}) -> {PLAIN}")
        return *self.move(result, PLAIN), expected


def check(target: str, seed: int) -> None:
    program = Program(seed)
    # Small integers make every sum exact, in any order.
    x, y = (program.random.choices(range(-9, 10), k=SIZE**2) for _ in range(2))
    values, types, expected = zip(*(program.add_result(x, y) for _ in range(16)))
    source = Path(f"seed-{seed}.mlir")
    source.write_text(
        f"func.func @main(%x: {PLAIN}, %y: {PLAIN}) -> ({', '.join(types)}) {{\n"
        + "\n".join(program.lines)
        + f"\n  return {', '.join(values)} : {', '.join(types)}\n}}\n"
    )
    command = ["partita-run", str(source), f"--target={target}"]
    command += (f"--input={SIZE}x{SIZE}xf32={','.join(map(str, each))}" for each in (x, y))
    command.append(f"--devices={','.join('0' * DEVICES)}")
    subprocess.run(command + [f"--output={at}.npy" for at in range(len(values))], check=True)
    for at, (value, wanted) in enumerate(zip(values, expected)):
        elements = array("f", Path(f"{at}.npy").read_bytes()[-4 * SIZE**2 :])
        assert list(elements) == wanted, f"{value} of {source}"


for argument in sys.argv[2:]:
    check(sys.argv[1], int(argument))
