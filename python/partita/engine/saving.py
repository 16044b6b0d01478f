"""Writes the folder of a saved engine, whole or not at all, and over nothing but its own files."""

import contextlib
import filecmp
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from partita.engine import saved
from partita.engine.loading import Loaded
from partita.errors import Error
from partita.native.interrupts import uninterrupted

# What transformers writes for a tokenizer, its templates and the defaults of sampling.
_TEXT_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "merges.txt"),
    *("chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja"),
    "generation_config.json",
)
_ROLES = saved.MODEL, saved.DRAFT


def save(loaded: Loaded, folder: Path) -> None:
    if saved.holds_checkpoint(folder):
        raise Error(f"{folder} holds a checkpoint; save the engine in a folder of its own")
    is_new = not os.path.lexists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Within the folder, since a rename cannot cross into a mounted one.
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as stage:
            _write_files(loaded, Path(stage))
            _commit(Path(stage), folder, _describe(loaded))
    except OSError as error:
        raise Error(f"cannot save the engine in {folder}: {error}") from None
    finally:
        if is_new:
            with contextlib.suppress(OSError):  # It is empty only after a failure.
                folder.rmdir()


def _text_files(folder: Path) -> list[Path]:
    return [path for pattern in _TEXT_FILES for path in folder.glob(pattern)]


def _engine_files(folder: Path) -> set[str]:
    """The names of the files in a folder that could be part of an engine."""
    paths = [of(folder, role) for role in _ROLES for of in (saved.program_file, saved.weights_file)]
    return {str(x.relative_to(folder)) for x in paths + _text_files(folder) if os.path.lexists(x)}


def _write_files(loaded: Loaded, stage: Path) -> None:
    for role, image, model in zip(_ROLES, loaded.images, loaded.models):
        saved.program_file(stage, role).write_bytes(image.program)
        model.parameters.save(model.program, saved.weights_file(stage, role))
    if text := loaded.images[0].text_folder:
        for path in _text_files(text):
            (copy := stage / path.relative_to(text)).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
    for name in _engine_files(stage):
        _flush(stage / name)


def _describe(loaded: Loaded) -> dict[str, Any]:
    image, *drafts = loaded.images
    return {
        "format": saved.FORMAT,
        "name": image.name,
        "target": image.target,
        "stop_tokens": list(image.stop_tokens),
        "draft": saved.DRAFT if drafts else saved.NGRAM if loaded.drafts_ngrams else None,
    }


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _earlier_files(folder: Path) -> set[str]:
    """Those that an earlier `save` wrote."""
    if not (folder / saved.MANIFEST).exists():
        return set()
    try:
        return _engine_files(folder).intersection(saved.read_fields(folder)["files"])
    except (Error, KeyError, TypeError):
        raise Error(
            f"{folder / saved.MANIFEST} is damaged, so it does not tell which files may be "
            "replaced; remove the old engine, or save in another folder"
        ) from None


@uninterrupted
def _commit(stage: Path, folder: Path, fields: dict[str, Any]) -> None:
    def write_manifest(contents: dict[str, Any]) -> None:
        (path := stage / saved.MANIFEST).write_text(json.dumps(contents, indent=2) + "\n")
        _flush(path)
        path.replace(folder / saved.MANIFEST)

    new, earlier = _engine_files(stage), _earlier_files(folder)
    for name in sorted(new & _engine_files(folder) - earlier):
        if not filecmp.cmp(stage / name, folder / name, shallow=False):
            raise Error(f"{folder / name} is in the way; save the engine in a folder of its own")
        new.remove(name)
    # If the power fails among the renames, no mixture of two engines can be opened.
    write_manifest({"files": sorted(new | earlier)})
    for name in new:
        (folder / name).parent.mkdir(exist_ok=True)
        (stage / name).replace(folder / name)
    for name in earlier - new:
        (folder / name).unlink()
    write_manifest(fields | {"files": sorted(new)})
