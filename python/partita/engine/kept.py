"""Keeps what the capture of a checkpoint found, so that the next start needs no PyTorch.

An entry's key has the checkpoint's files, the options and Partita's sources. The entry itself lists
the files of the libraries that ran, and counts only while those are unchanged too.
"""

import importlib.util
import io
import json
import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from partita.engine.checkpoint import Checkpoint
from partita.engine.decoder import Decoder
from partita.engine.image import Weight
from partita.engine.stored import DTYPE_NAMES, DTYPES, Array, Stored, as_weight, read_stored
from partita.errors import Error
from partita.formats import recipes
from partita.formats.tensors import is_mapped
from partita.native.cache import DiskCache
from partita.options import Options

_LIBRARIES = ("torch", "transformers", "tokenizers", "peft", "gguf", "sentencepiece", "tiktoken")
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".gguf")
_MANIFEST = "manifest.json"
# Each start reads and checks a whole entry.
_MOST_COMPUTED_BYTES = 64 << 20


@dataclass(frozen=True)
class Start:
    decoder: Decoder
    stored: Mapping[str, Stored]
    computed: Mapping[str, Array]
    """The weights that are in no file."""
    text_files: Mapping[str, bytes]
    code: Sequence[str] | None
    """The files of the code that ran. None if the process had put its own into the model."""
    plan: str | None = None
    """How `formats` makes the arrays of a quantised checkpoint."""
    planned: Mapping[str, str] = field(default_factory=dict)
    """Which of those arrays each weight is."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """The arrays themselves, if this process has made them already."""

    def read_weights(self, checkpoint: Checkpoint) -> dict[str, Weight]:
        weights = read_stored(self.stored) | {k: as_weight(x) for k, x in self.computed.items()}
        if self.plan is not None:
            arrays = self.arrays or recipes.read_weights(checkpoint.path, self.plan)
            for name, key in self.planned.items():
                weights[name] = as_weight(arrays[key], is_mapped(arrays[key]))
        return weights


def _stamps(paths: Iterable[str | Path]) -> str:
    """No write, rename or copy keeps a file's time of change."""

    def stamp(path: str | Path) -> object:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    return json.dumps(list(map(stamp, paths)))


def _key(checkpoint: Checkpoint, options: Options) -> bytes:
    libraries = [x.origin for x in map(importlib.util.find_spec, _LIBRARIES) if x and x.origin]
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    placement = options.device_map or options.default_map(), options.tensor_parallel > 1
    files = _stamps([*checkpoint.files(), *sources, *libraries])
    return repr(("engine", checkpoint, placement, options.strategy is None, files)).encode()


class KeptStarts:
    def __init__(self, checkpoint: Checkpoint, options: Options) -> None:
        self._checkpoint, files = checkpoint, checkpoint.files()
        self._weights = [x for x in files if x.suffix in _WEIGHT_SUFFIXES or x == checkpoint.path]
        self._weight_stamps, self._file_stamps = _stamps(self._weights), _stamps(files)
        self._key = _key(checkpoint, options)

    def find(self) -> Start | None:
        if (entry := DiskCache().load(self._key)) is None:
            return None
        archive = zipfile.ZipFile(io.BytesIO(entry))
        manifest = json.loads(archive.read(_MANIFEST))
        if _stamps(manifest["code"]) != manifest["stamps"]:
            return None
        computed = {
            name: np.ndarray(shape, DTYPES[dtype], archive.read(f"weights/{name}")).copy()
            for name, (dtype, shape) in manifest["computed"].items()
        }
        text = {name: archive.read(f"text/{name}") for name in manifest["text"]}
        stored = {name: Stored(*fields) for name, fields in manifest["stored"].items()}
        fields = (manifest[key] for key in ("code", "plan", "planned"))
        return Start(Decoder(**manifest["decoder"]), stored, computed, text, *fields)

    def add(self, start: Start, name: str) -> None:
        if _stamps(self._weights) != self._weight_stamps:
            raise Error(f"the weights of {name} changed while they were read")
        if _stamps(self._checkpoint.files()) != self._file_stamps:
            return
        computed = start.computed
        if start.code is None or sum(x.nbytes for x in computed.values()) > _MOST_COMPUTED_BYTES:
            return
        manifest = {
            "decoder": vars(start.decoder),
            "stored": start.stored,
            "computed": {k: (DTYPE_NAMES[x.dtype.name], x.shape) for k, x in computed.items()},
            "text": list(start.text_files),
            "code": start.code,
            "plan": start.plan,
            "planned": start.planned,
            "stamps": _stamps(start.code),
        }
        with zipfile.ZipFile(entry := io.BytesIO(), "w") as archive:
            archive.writestr(_MANIFEST, json.dumps(manifest))
            for key, array in computed.items():
                archive.writestr(f"weights/{key}", array.tobytes())
            for key, contents in start.text_files.items():
                archive.writestr(f"text/{key}", contents)
        description = f"{name} in {self._checkpoint.dtype or 'its own dtype'}"
        DiskCache().store(self._key, entry.getvalue(), "engine", description)
