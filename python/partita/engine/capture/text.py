"""A checkpoint's tokenizer and chat template, in the form that `tokenizers` reads alone."""

import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers

from partita.errors import warn
from partita.formats import read_tokenizer
from partita.formats.gguf.header import read_header
from partita.formats.tensors import read_json

_VOCABULARIES = (
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "tekken.json",
    "*.model",
    "*.tiktoken",
)


def has_tokenizer(folder: Path) -> bool:
    """Without one, transformers would make up a tokenizer that knows no words."""
    if folder.is_file():
        return "tokenizer.ggml.tokens" in read_header(folder).metadata
    return any(any(folder.glob(pattern)) for pattern in _VOCABULARIES)


def _load_tokenizer(folder: Path, trusts_code: bool) -> Any:
    if folder.is_file():
        return read_tokenizer(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusts_code)
    # Multimodal checkpoints may give only their processor a template.
    if not tokenizer.chat_template and (path := folder / "chat_template.json").exists():
        tokenizer.chat_template = read_json(path).get("chat_template")
    return tokenizer


def text_files(folder: Path, trusts_code: bool = False) -> dict[str, bytes]:
    """`folder` may be a GGUF file. Without a tokenizer, an engine still takes token ids."""
    if not has_tokenizer(folder):
        return {}
    with tempfile.TemporaryDirectory() as saved:
        try:
            _load_tokenizer(folder, trusts_code).save_pretrained(saved)
        except Exception as error:  # `tokenizers` raises the base class.
            warn(f"cannot load the tokenizer in {folder}, so the engine has none: {error}")
            return {}
        paths = filter(Path.is_file, Path(saved).rglob("*"))
        return {str(path.relative_to(saved)): path.read_bytes() for path in paths}


def text_files_of_model(model: Any) -> dict[str, bytes]:
    """Those of the checkpoint that it was loaded from, if they are on this machine."""
    if not (name := str(model.name_or_path)):
        return {}
    if Path(name).exists():
        return text_files(Path(name))
    revision = getattr(model.config, "_commit_hash", None)
    try:
        config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # It is the name of a folder that has gone.
        return {}
    return text_files(Path(config).parent) if isinstance(config, str) else {}
