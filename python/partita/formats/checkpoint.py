"""Finds out how a folder or a GGUF file is quantised, and describes its weights."""

from pathlib import Path
from typing import Any

from partita.errors import Error
from partita.formats import bitsandbytes, compressed, floats, gptq, torchao
from partita.formats.gguf.blocks import source_of
from partita.formats.gguf.header import read_header
from partita.formats.tensors import Tensors, one_of, read_json, safetensors_in

_SETTINGS_FILES = ("config.json", "hf_quant_config.json", "quantize_config.json")
_READERS = {
    "auto-round": gptq.read_auto_round,
    "awq": gptq.read_awq,
    "bitsandbytes": bitsandbytes.read_bitsandbytes,
    "compressed-tensors": compressed.read_compressed,
    "fbgemm_fp8": floats.read_fp8,
    "fp8": floats.read_fp8,
    "gptq": gptq.read_gptq,
    "modelopt": floats.read_modelopt,
    "mxfp4": floats.read_mxfp4,
    "torchao": torchao.read_torchao,
}


def _settings_of(folder: Path) -> Any:
    """None if the folder's model is not quantised."""
    config, modelopt, gptq = (
        read_json(path) if (path := folder / name).exists() else {} for name in _SETTINGS_FILES
    )
    if isinstance(own := modelopt.get("quantization"), dict):
        return own | {"quant_method": "modelopt"}
    for part in (config, config.get("text_config")):
        for key in ("quantization_config", "compression_config"):
            if isinstance(part, dict) and part.get(key):
                return part[key]
    return {"quant_method": "gptq"} | gptq if gptq else None


def is_quantized(path: Path) -> bool:
    """Whether it is for this package to read. Any file is taken for GGUF."""
    return path.is_file() or _settings_of(path) is not None


def _describe(settings: dict[str, Any], tensors: Tensors) -> None:
    is_old_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    method = settings.get("quant_method", "bitsandbytes" if is_old_bitsandbytes else None)
    _READERS[one_of("quantisation method", method, _READERS)](settings, tensors)


def open_checkpoint(path: Path) -> Tensors:
    """Checks each quantised weight's tensors against one another, but does not read its codes."""
    tensors = Tensors()
    if path.is_file():
        for name, entry in read_header(path).tensors.items():
            tensors.sources[name] = source_of(tensors, f"{name} in {entry.path}", entry)
        return tensors
    settings = _settings_of(path)
    for file in safetensors_in(path):
        tensors.add_safetensors(file)
    try:
        if settings is not None:
            _describe(settings, tensors)
    except Error as error:
        raise Error(f"cannot load {path}: {error}") from None
    except (AttributeError, TypeError) as error:  # Such as a list where an object belongs.
        raise Error(f"cannot load {path}: its quantization_config is malformed") from error
    return tensors
