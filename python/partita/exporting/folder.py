"""Writes the folder of an exported model."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from partita.errors import Error
from partita.importer.layout import as_pairs
from partita.importer.syntax import quoted

_PROGRAM, _WEIGHTS = "model.mlir", "model.safetensors"
_METADATA = {"producer": "partita.export"}


def _is_exported(folder: Path) -> bool:
    """Without metadata, weights are known by a program beside them that names every one."""
    try:
        with safetensors.safe_open(folder / _WEIGHTS, "pt") as file:
            metadata, names = file.metadata(), file.keys()
        if metadata:
            return metadata == _METADATA
        text = (folder / _PROGRAM).read_text(encoding="utf-8", errors="replace")
    except (OSError, safetensors.SafetensorError):
        return False
    return all(f"partita.weight {quoted(name)}" in text for name in names)


def check_replaceable(folder: Path) -> None:
    # Loaders prefer a single file to an index, so ours would hide a sharded checkpoint.
    for name in (f"{_WEIGHTS}.index.json", _WEIGHTS):
        if os.path.exists(folder / name) and not (name == _WEIGHTS and _is_exported(folder)):
            raise Error(
                f"{folder / name} is a checkpoint that export did not write; "
                "export into another folder"
            )


def write_folder(folder: Path, text: str, weights: Mapping[str, Tensor]) -> None:
    stored: dict[str, Tensor] = {}
    storages = set()
    for name, weight in weights.items():
        if weight.is_meta:
            raise Error(f"the weight {name} is on the meta device, so it has no values")
        tensor = as_pairs(weight.detach()).cpu().contiguous()
        # safetensors refuses tensors that share a storage.
        address = tensor.untyped_storage().data_ptr()
        stored[name] = tensor.clone() if address in storages else tensor
        storages.add(address)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            Path(drafts, _PROGRAM).write_text(text, encoding="utf-8")
            safetensors.torch.save_file(stored, Path(drafts, _WEIGHTS), _METADATA)
            # safetensors makes a file that only its owner may read.
            shutil.copymode(Path(drafts, _PROGRAM), Path(drafts, _WEIGHTS))
            for draft in Path(drafts).iterdir():
                draft.replace(folder / draft.name)
    except (OSError, safetensors.SafetensorError) as error:
        raise Error(f"cannot write to {folder}: {error}") from error
