"""Reads the folder of a saved engine. tools/partita-run/SavedEngine.cpp reads it too."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from partita.engine.image import Image
from partita.engine.options import EngineOptions, read_count
from partita.errors import Error
from partita.native.compiler import compile_mlir
from partita.native.origin import read_origin

MANIFEST = "partita-engine.json"
FORMAT = 1
MODEL, DRAFT, NGRAM = "model", "draft", "ngram"
_PLACEMENT = ("target", "devices", "max_memory")


class Manifest(NamedTuple):
    folder: Path
    name: str
    target: str
    stop_tokens: list[int]
    draft: str | None


def program_file(folder: Path, role: str) -> Path:
    return folder / f"{role}.ptta"


def weights_file(folder: Path, role: str) -> Path:
    return folder / f"{role}-weights.safetensors"


def holds_checkpoint(folder: Path) -> bool:
    return os.path.exists(folder / "config.json")


def find_manifest(source: object) -> Manifest | None:
    """Returns None unless the source is the folder of a saved engine, or what is left of one."""
    if not isinstance(source, str | os.PathLike) or not source:
        return None
    folder = Path(os.path.expanduser(source))
    if folder.suffix in (".ptta", ".json") and os.path.exists(folder.parent / MANIFEST):
        raise Error(f"{folder} is only part of a saved engine; give its folder")
    has_program = os.path.exists(program_file(folder, MODEL)) and not holds_checkpoint(folder)
    return _read_manifest(folder) if has_program or os.path.exists(folder / MANIFEST) else None


def _damaged(path: Path, problem: object) -> Error:
    return Error(f"{path}: {problem}; the engine is damaged, so save it again")


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise _damaged(path, "it is missing") from None
    except OSError as error:
        raise Error(f"{path}: cannot read it: {error.strerror}") from None


def _read_program(path: Path) -> bytes:
    program = _read_bytes(path)
    try:
        read_origin(program)
    except Error as error:
        raise _damaged(path, error) from None
    return program


def read_fields(folder: Path) -> dict[str, Any]:
    try:
        fields = json.loads(_read_bytes(folder / MANIFEST))
    except (ValueError, RecursionError) as error:
        raise _damaged(folder / MANIFEST, f"it is not JSON ({error})") from None
    if not isinstance(fields, dict):
        raise _damaged(folder / MANIFEST, "it is not a JSON object")
    return fields


def _read_manifest(folder: Path) -> Manifest:
    path, fields = folder / MANIFEST, read_fields(folder)
    if "format" not in fields:
        raise _damaged(path, "its saving did not finish")
    if fields["format"] != FORMAT:
        raise Error(
            f"{path}: it has format {fields['format']}, but this version of Partita reads "
            f"{FORMAT}; save the engine again"
        )
    stops = fields.get("stop_tokens")
    validity = {
        "name": isinstance(fields.get("name"), str),
        "target": fields.get("target") in ("host", "cuda", "sim"),
        "stop_tokens": isinstance(stops, list) and all(type(token) is int for token in stops),
        "draft": fields.get("draft") in (None, NGRAM, DRAFT),
    }
    for key, is_valid in validity.items():
        if not is_valid:
            raise _damaged(path, f"its {key!r} cannot be {json.dumps(fields.get(key))}")
    return Manifest(folder.absolute(), *map(fields.get, validity))  # type: ignore[arg-type]


def open_image(manifest: Manifest, role: str, options: Mapping[str, Any]) -> Image:
    """Compiles it again for another target or another size of cache."""
    for key in options.keys() - {*_PLACEMENT, "cache_tokens", "trust_remote_code"}:
        raise Error(
            f"{manifest.folder} is a saved engine, which takes no {key!r}, but only "
            f"{', '.join(_PLACEMENT)}, cache_tokens and draft; start from the model to change it"
        )
    given = {key: options[key] for key in _PLACEMENT if key in options}
    placement = EngineOptions(**{"target": manifest.target} | given)
    path, weights = program_file(manifest.folder, role), weights_file(manifest.folder, role)
    if not os.path.exists(weights):
        raise _damaged(weights, "it is missing")
    image = Image(
        program=_read_program(path),
        target=placement.target,
        name=manifest.name,
        checkpoints=[weights],
        stop_tokens=manifest.stop_tokens,
        text_folder=manifest.folder,
        devices=placement.devices or (),
        memory_limits=placement.max_memory,
    )
    is_for_other = (placement.target == "host") != (manifest.target == "host")
    if is_for_other or "cache_tokens" in options:
        return compiled_again(image, options.get("cache_tokens"))
    return image


def compiled_again(image: Image, cache_tokens: Any = None) -> Image:
    """Makes its program anew, for this machine, from the source that it embeds."""
    source, options = read_origin(image.program)
    if cache_tokens is not None:
        size = {"cache_tokens": read_count("cache_tokens", cache_tokens)}
        options["steps"] = json.dumps(json.loads(options["steps"]) | size)
    placement = EngineOptions(target=image.target, devices=image.devices or None)
    gpus = {str(device): device for device in range(len(image.devices) or 1)}
    options |= {"target": image.target} | placement.chip_for(gpus)
    program = compile_mlir(source, options)
    return dataclasses.replace(image, program=program, compilations=image.compilations + 1)
