"""Loads a checkpoint with transformers, and captures it."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers

from partita.engine.capture.borrowing import as_array, on_host
from partita.engine.capture.forward import capture_model
from partita.engine.capture.locating import Locator
from partita.engine.capture.text import has_tokenizer, text_files
from partita.engine.checkpoint import Checkpoint
from partita.engine.kept import Start
from partita.errors import CannotCompile, Error
from partita.formats.checkpoint import is_quantized
from partita.formats.loading import load, with_adapter
from partita.formats.tensors import read_json
from partita.options import Options
from partita.weights import named_weights

_WATCHED = ("transformers", "transformers_modules", "peft", "tokenizers")
# In the order in which transformers looks for them.
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def capture_checkpoint(checkpoint: Checkpoint, options: Options) -> Start:
    if checkpoint.quantize or is_quantized(checkpoint.path):
        return _capture_packed(checkpoint, options)
    with torch.inference_mode(False), torch.device("cpu"):
        model, missing = _load(checkpoint)
    ran: set[str] = set()
    decoder, tensors = capture_model(model, options, ran)
    known = named_weights(model)
    if lacking := [name for name in tensors if id(known.get(name)) in missing]:
        rest = f" and {len(lacking) - 3} more" if len(lacking) > 3 else ""
        raise Error(f"{checkpoint.path} has no values for {', '.join(lacking[:3])}{rest}")

    locator, stored, computed = Locator(_weight_files(checkpoint)), {}, {}
    for name, tensor in tensors.items():
        if found := locator.locate(weight := on_host(name, tensor)):
            stored[name] = found
        else:
            computed[name] = as_array(weight)
    return Start(decoder, stored, computed, _text_files(checkpoint), _code(ran))


def _capture_packed(checkpoint: Checkpoint, options: Options) -> Start:
    with torch.inference_mode(False), torch.device("cpu"):
        settings = checkpoint.dtype, checkpoint.quantize, checkpoint.trusts_code
        model, arrays, plan = load(checkpoint.path, *settings)
        keys = {weight: name for name, weight in named_weights(model).items() if name in arrays}
        model = with_adapter(model, checkpoint.adapter)
    ran: set[str] = set()
    decoder, tensors = capture_model(model, options, ran)
    known = named_weights(model)
    planned = {name: keys[known[name]] for name in tensors if known.get(name) in keys}
    computed = {k: as_array(on_host(k, x)) for k, x in tensors.items() if k not in planned}
    return Start(decoder, {}, computed, _text_files(checkpoint), _code(ran), plan, planned, arrays)


def _text_files(checkpoint: Checkpoint) -> dict[str, bytes]:
    adapter = checkpoint.adapter
    source = adapter if adapter and has_tokenizer(adapter) else checkpoint.path
    return text_files(source, checkpoint.trusts_code)


def _load(checkpoint: Checkpoint) -> tuple[Any, set[int]]:
    """Also returns the ids of the weights that transformers has made up."""
    path, settings = checkpoint.path, {"trust_remote_code": checkpoint.trusts_code}
    described = read_json(path / "config.json")
    is_known = str(described.get("model_type")) in transformers.CONFIG_MAPPING
    if "auto_map" in described and not (is_known or checkpoint.trusts_code):
        raise Error(
            f"{path} needs code of its own. If you trust that, pass trust_remote_code=True, "
            "or --trust-remote-code"
        )
    try:
        config = transformers.AutoConfig.from_pretrained(path, **settings)
        model, report = _auto_class(config).from_pretrained(
            path, dtype=checkpoint.dtype or "auto", output_loading_info=True, **settings
        )
        known = named_weights(model)
        missing = {id(known[name]) for name in report["missing_keys"] if name in known}
        # transformers itself loads an adapter that lies beside its model.
        if checkpoint.adapter != path:
            model = with_adapter(model, checkpoint.adapter)
    except Error:
        raise
    except Exception as error:  # Each library has its own for a damaged file.
        raise Error(f"cannot load {path}: {error}") from error
    return model, missing


def _auto_class(config: Any) -> Any:
    is_remote = "AutoModelForCausalLM" in (getattr(config, "auto_map", None) or ())
    if is_remote or type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        if not config.is_encoder_decoder:
            return transformers.AutoModelForCausalLM
    elif type(config) in transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING:
        return transformers.AutoModelForMultimodalLM
    kind = "an encoder-decoder" if config.is_encoder_decoder else "no decoder of text"
    raise CannotCompile(f"cannot serve a model of the type {config.model_type}: it is {kind}")


def _weight_files(checkpoint: Checkpoint) -> list[Path]:
    """Those that have been loaded, and are so known to be sound."""

    def first_of(folder: Path, names: Collection[str]) -> list[Path]:
        for name in names:
            if (folder / name).exists():
                return [folder / name]
            if (index := folder / f"{name}.index.json").exists():
                return sorted({folder / shard for shard in read_json(index)["weight_map"].values()})
        return []

    files = first_of(checkpoint.path, _WEIGHT_FILES)
    if checkpoint.adapter:
        files += first_of(checkpoint.adapter, ("adapter_model.safetensors", "adapter_model.bin"))
    watched = set(checkpoint.files())
    return [path for path in files if path in watched]


def _code(ran: Collection[str]) -> list[str] | None:
    """`ran` has the files whose lines called an operator."""
    files: dict[str, set[str]] = {}
    for name, module in list(sys.modules.items()):
        if isinstance(path := getattr(module, "__dict__", {}).get("__file__"), str):
            files.setdefault(name.partition(".")[0], set()).add(path)
    watched = {path for package in _WATCHED for path in files.get(package, ())}
    trusted = watched | files["torch"] | files["partita"] | files.get("einops", set())
    return sorted(watched | set(ran)) if trusted.issuperset(ran) else None
