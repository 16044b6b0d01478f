"""Makes an engine's image from a model, a checkpoint or a hub's name for one."""

import inspect
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from partita.engine.checkpoint import Checkpoint
from partita.engine.decoder import Decoder
from partita.engine.image import Image
from partita.engine.kept import KeptStarts
from partita.engine.options import PLACEMENT, EngineOptions, is_model, read_count, read_dtype
from partita.errors import Error
from partita.native.compiler import compile_mlir


def open_source(
    source: Any,
    *,
    dtype: Any = None,
    quantize: str | None = None,
    context: int | None = None,
    cache_tokens: int | None = None,
    cache_dtype: Any = None,
    adapter: str | os.PathLike[str] | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    **placement: Any,
) -> Image:
    """Imports PyTorch only to capture a checkpoint that the cache on disk does not know."""
    if unknown := [key for key in placement if key not in PLACEMENT]:
        known = ", ".join((*inspect.getfullargspec(open_source).kwonlyargs, *PLACEMENT))
        raise Error(f"unknown option {unknown[0]!r}; a model's options are {known}")
    if not isinstance(trust_remote_code, bool):
        raise Error(f"trust_remote_code must be True or False, not {trust_remote_code!r}")
    options, dtype = EngineOptions(**placement), read_dtype(dtype)
    counts = {"context": context, "cache_tokens": cache_tokens}
    steps = {key: read_count(key, count) for key, count in counts.items() if count is not None}
    if cache_dtype is not None:
        if str(cache_dtype).removeprefix("torch.") != "int8":
            raise Error(f"cache_dtype must be int8, or None for the model's, not {cache_dtype!r}")
        steps["cache_bits"] = 8

    if isinstance(source, str | os.PathLike):
        checkpoint = Checkpoint.find(source, adapter, revision, dtype, trust_remote_code, quantize)
        return _open_checkpoint(checkpoint, os.fspath(source), options, steps)
    if not is_model(source):
        raise Error(
            "an engine needs a model of transformers, a folder or a hub's name, "
            f"not a {type(source).__name__}"
        )
    if adapter is not None or revision is not None:
        raise Error("`adapter` and `revision` are for a checkpoint, not for a loaded model")
    return _open_model(source, dtype, quantize, options, steps)


def _open_model(
    model: Any,
    dtype: str | None,
    quantize: str | None,
    options: EngineOptions,
    steps: Mapping[str, Any],
) -> Image:
    from partita.engine.capture.borrowing import Borrowed, prepared
    from partita.engine.capture.forward import capture_model
    from partita.engine.capture.text import text_files_of_model
    from partita.formats.loading import packed_copy

    model = packed_copy(prepared(model, dtype), quantize)
    decoder, tensors = capture_model(model, options)
    borrowed, name = Borrowed(tensors), model.name_or_path or type(model).__name__
    fields = {"weights": borrowed.weights, "check_weights": borrowed.check, "compilations": 1}
    return _image(decoder, text_files_of_model(model), options, steps, name=name, **fields)


def _open_checkpoint(
    checkpoint: Checkpoint, name: str, options: EngineOptions, steps: Mapping[str, Any]
) -> Image:
    kept = KeptStarts(checkpoint, options)
    start = kept.find()
    if is_new := start is None:
        from partita.engine.capture.loading import capture_checkpoint

        start = capture_checkpoint(checkpoint, options)
        kept.add(start, name)
    assert start is not None
    fields = {"weights": start.read_weights(checkpoint), "compilations": int(is_new)}
    return _image(start.decoder, start.text_files, options, steps, name=name, **fields)


class _TextFolder:
    """Lasts as long as this object does, in the process that made it."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="partita-text-"))
        weakref.finalize(self, self._remove, self.path, os.getpid())
        for name, contents in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).write_bytes(contents)

    @staticmethod
    def _remove(path: Path, process: int) -> None:
        if os.getpid() == process:
            shutil.rmtree(path, ignore_errors=True)


def _image(
    decoder: Decoder,
    text_files: Mapping[str, bytes],
    options: EngineOptions,
    steps: Mapping[str, Any],
    **fields: Any,
) -> Image:
    steps = {"context": decoder.context, **steps}
    if steps["context"] > decoder.context:
        raise Error(
            f"context is {steps['context']}, but {fields['name']} can be served for only "
            f"{decoder.context} tokens"
        )
    program = compile_mlir(decoder.text, options.for_steps(decoder.device_map, steps))
    if text_files:
        owner = _TextFolder(text_files)
        fields |= {"text_owner": owner, "text_folder": owner.path}
    return Image(
        program=program,
        target=options.target,
        aliases=decoder.aliases,
        stop_tokens=decoder.stop_tokens,
        devices=options.devices or (),
        memory_limits=options.max_memory,
        **fields,
    )
