"""Writes the tests' tensor files into the current folder, without NumPy or Partita."""

import json
import struct
from pathlib import Path


def write_npy(path: str, code: str, shape: tuple[int, ...], data: bytes, fortran: bool) -> None:
    header = repr({"descr": code, "fortran_order": fortran, "shape": shape}).encode() + b"\n"
    Path(path).write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data)


def write_safetensors(path: str, tensors: dict[str, list]) -> None:
    """Takes vectors, and matrices as lists of rows."""
    entries, data = {}, b""
    for name, values in tensors.items():
        shape = [len(values)]
        if isinstance(values[0], list):
            shape, values = [*shape, len(values[0])], [x for row in values for x in row]
        packed = struct.pack(f"<{len(values)}f", *values)
        offsets = [len(data), len(data) + len(packed)]
        entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += packed
    header = json.dumps(entries).encode()
    header += b" " * (1 - len(header) % 2)  # An odd length leaves every tensor unaligned.
    Path(path).write_bytes(struct.pack("<Q", len(header)) + header + data)


write_npy("x.npy", "<f4", (4,), struct.pack("<4f", 1, 2, 3, 4), fortran=False)
write_npy("big-endian.npy", ">f4", (4,), struct.pack(">4f", 1, 2, 3, 4), fortran=True)
write_npy("double.npy", "<f8", (4,), struct.pack("<4d", 1, 2, 3, 4), fortran=False)
write_safetensors("inputs.safetensors", {"x": [1, 2, 3, 4], "zero": [0, 0, 0, 0]})

scale = {"first.scale": [10.0, 10, 10, 10]}
shift = {"second.shift": [0.5, 0.5, 0.5, 0.5]}
write_safetensors("model.safetensors", scale | shift)
write_safetensors("misnamed.safetensors", scale | {"second.shifts": [0, 0, 0, 0]})
write_safetensors("misshapen.safetensors", scale | {"second.shift": [0]})

layers = {"up.weight": [[0.25] * 8] * 4, "up.bias": [-0.5] * 8, "down.weight": [[0, 0.25, 0.5]] * 8}
write_safetensors("two_layers.safetensors", layers)

embedding = [[0, 1, 0, 0], [0, 0, 2, 0], [0, 0, 0, 3], [5, 0, 0, 0]]
write_safetensors("embedding.safetensors", {"embedding": embedding})

Path("sharded").mkdir()
write_safetensors("sharded/1.safetensors", scale)
write_safetensors("sharded/2.safetensors", shift)
shards = {"first.scale": "1.safetensors", "second.shift": "2.safetensors", "unused": "absent"}
Path("sharded/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))

model = (Path(__file__).parent / "model.mlir").read_text().replace("\n", "\r\n")
Path("bom.mlir").write_bytes(model.encode("utf-8-sig"))
Path("模型 utf-16.mlir").write_bytes(model.encode("utf-16"))

nested = json.dumps({"hf_device_map": {"first": "cuda:2", "second": "0"}}, indent=2)
Path("nested.json").write_bytes(nested.replace("\n", "\r\n").encode("utf-8-sig"))
Path("both.json").write_text(json.dumps({"device_map": "auto", "hf_device_map": {"": 1}}))
Path("strategy.json").write_text(json.dumps({"device_map": "sequential"}))
Path("gpu.json").write_text(json.dumps({"": "gpu"}))
Path("deep.json").write_text("[" * 100_000)
Path("deep.mlir").write_text("// a -> b\n" + "module {" * 100_000)
Path("offload.json").write_text(json.dumps({"first": 0, "second": "disk"}))
Path("partial.json").write_text(json.dumps({"first": 0}))
Path("broken.json").write_text('{\n  "first": 0,\n}')
