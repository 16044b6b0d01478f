"""Reads quantised checkpoints, and keeps their weights packed.

Only `loading` and what it calls need PyTorch, so a cached engine starts without it.
"""

import os
from typing import Any


def from_pretrained(
    source: str | os.PathLike[str],
    *,
    dtype: Any = None,
    quantize: str | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """Loads a model of transformers whose quantised weights stay packed, on the CPU.

    Args:
        source: A folder, a GGUF file, a hub's name, or "owner/repository/file.gguf".
        dtype: What the model computes in. None is the checkpoint's own.
        quantize: "int8" or "fp8" rounds the layers of a checkpoint that is not quantised.
    """
    from partita.engine.checkpoint import Checkpoint
    from partita.engine.options import read_dtype
    from partita.formats.loading import load, with_adapter

    found = Checkpoint.find(source, None, revision, read_dtype(dtype), trust_remote_code, quantize)
    model = load(found.path, found.dtype, quantize, trust_remote_code).model
    return with_adapter(model, found.adapter)


def read_tokenizer(path: str | os.PathLike[str]) -> Any:
    """The tokenizer of a GGUF file, with its chat template, as transformers has them."""
    from partita.formats.gguf import text

    return text.read_tokenizer(os.fspath(path))
