"""Finds the files of a checkpoint, on disk or on the hub, without PyTorch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partita.errors import Error
from partita.formats.gguf.header import splits_of
from partita.formats.recipes import check_rounding
from partita.formats.tensors import read_json

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
# A repository may have its weights in several forms. Only the first of these is downloaded.
_WEIGHT_FILES = (
    ["model*.safetensors", "adapter_model.safetensors"],
    ["pytorch_model*.bin", "adapter_model.bin"],
    ["*.safetensors"],
)
_LOG_SUFFIXES = (".log", ".out", ".err", ".pid")


@dataclass(frozen=True)
class Checkpoint:
    """All that decides which model is loaded."""

    path: Path
    adapter: Path | None
    dtype: str | None
    trusts_code: bool
    quantize: str | None

    @classmethod
    def find(
        cls,
        source: Any,
        adapter: Any,
        revision: str | None,
        dtype: str | None,
        trusts_code: bool,
        quantize: str | None = None,
    ) -> "Checkpoint":
        check_rounding(quantize)
        path = _resolve(source, revision, trusts_code)
        if adapter is not None:
            adapter = _resolve(adapter, None, False)
            if not _is_adapter(adapter):
                raise Error(f"{adapter} is no adapter: it has no adapter_config.json")
        elif _is_adapter(path):
            adapter = path
            if not (path / "config.json").exists():
                path = _resolve(*_base_of(adapter), trusts_code)
        if path.is_dir() and not (path / "config.json").exists():
            raise Error(f"{path} is no checkpoint and no saved engine: it has no config.json")
        return cls(path, adapter, dtype, trusts_code, quantize)

    def files(self) -> list[Path]:
        """Any that a library may read, and so not only those that are needed."""
        roots = [*splits_of(self.path), *filter(None, [self.adapter])]
        inside = (x for root in roots for at in ("*", "*chat_templates/*") for x in root.glob(at))
        inside = (path for path in inside if path.suffix not in _LOG_SUFFIXES)
        return sorted({path for path in (*roots, *inside) if path.is_file()})


def _is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").exists()


def _base_of(adapter: Path) -> tuple[str, str | None]:
    config = read_json(adapter / "adapter_config.json")
    if not (base := config.get("base_model_name_or_path")):
        raise Error(f"the adapter {adapter} names no model; pass that, and this as `adapter`")
    return base, config.get("revision")


def _resolve(source: Any, revision: str | None, wants_code: bool) -> Path:
    name = os.fspath(source)
    if name and (path := Path(name).expanduser()).exists():
        if revision is not None:
            raise Error(f"`revision` is for a hub's name, but {name} is on disk")
        return path.absolute()
    if not isinstance(source, str) or not name or name.startswith(("/", ".", "~")):
        raise Error(f"there is no file or folder {name!r}")
    try:
        return _download(name, revision, wants_code)
    except (OSError, ValueError) as error:
        # Offline, the cache may hold only the files that transformers has needed.
        if partial := getattr(error, "snapshot_path", None):
            return Path(partial)
        reason = " ".join(str(error).split())
        raise Error(f"{name!r} is no folder, and the hub does not give it: {reason}") from error


def _download(name: str, revision: str | None, wants_code: bool) -> Path:
    """The hub's library reuses its own cache, and falls back on that when it is offline."""
    from huggingface_hub import hf_hub_download, snapshot_download

    if name.count("/") > 1:
        owner, repository, file = name.split("/", 2)
        splits = map(str, splits_of(Path(file)))
        paths = [hf_hub_download(f"{owner}/{repository}", x, revision=revision) for x in splits]
        return Path(paths[0])
    for weights in _WEIGHT_FILES:
        patterns = [*_SMALL_FILES, *weights, *["*.py"] * wants_code]
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
        if any(any(folder.glob(pattern)) for pattern in weights):
            break
    return folder
