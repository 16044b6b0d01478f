"""The flags of the commands that start an engine. Parsing them imports nothing slow."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from partita.errors import Error

KEY_VARIABLE = "PARTITA_API_KEY"
_ENGINE_KEYWORDS = (
    *("target", "dtype", "device_map", "devices", "tensor_parallel", "context", "cache_tokens"),
    *("cache_dtype", "kept_tokens", "max_running", "draft", "quantize", "adapter", "revision"),
    "trust_remote_code",
)
# The flags of `generate` that are parameters of the API.
SAMPLING = {
    "max_tokens": (int, "the most tokens to generate; by default, up to the context's end"),
    "temperature": (float, "0, the default, takes the likeliest token"),
    "top_k": (int, "draw among this many likeliest tokens"),
    "top_p": (float, "draw among the likeliest tokens that reach this probability together"),
    "min_p": (float, "draw among tokens with this share of the greatest probability"),
    "repetition_penalty": (float, "divides the logits of tokens in the prompt or the reply"),
    "presence_penalty": (float, "is taken from the logits of tokens in the reply"),
    "frequency_penalty": (float, "likewise, for each time that they occur"),
    "seed": (int, "makes the draws repeatable"),
}


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def _devices(text: str) -> int | list[int]:
    try:
        return [int(x) for x in text.rstrip(",").split(",")] if "," in text else _count(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected GPUs such as 0,1, not {text!r}") from None


def _device_map(text: str) -> Any:
    try:
        if text.lstrip().startswith("{"):
            entries = json.loads(text)
        elif text.endswith(".json") or os.path.isfile(text):
            entries = json.loads(Path(text).read_bytes())
        else:
            return text
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {text!r}: {error}") from None
    if not isinstance(entries, dict):
        raise argparse.ArgumentTypeError(f"{text} does not hold a JSON object")
    nested = entries.get("hf_device_map", entries.get("device_map"))
    return nested if isinstance(nested, dict) else entries


def _file(text: str) -> Path:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text)


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a hub name, a checkpoint's folder, a GGUF file or a saved engine",
    )
    add = parser.add_argument_group("the engine").add_argument
    add("--target", help="host, cuda or sim; by default cuda if there is a GPU")
    add("--dtype", help="such as bfloat16 or float32; by default the checkpoint's")
    add("--device-map", type=_device_map, metavar="MAP", help="auto, JSON, or a file of JSON")
    add("--devices", type=_devices, metavar="N|I,J", help="how many, or the GPU of each")
    add("--max-memory", metavar="SIZES", help="for each device, as in 10GiB,8GiB, or for all")
    add("--tensor-parallel", type=_count, metavar="N", help="split each layer N ways")
    add("--context", type=_count, metavar="N", help="the most tokens of one request")
    add("--cache-tokens", type=_count, metavar="N", help="the size of the cache that all share")
    add("--cache-dtype", metavar="DTYPE", help="such as int8; by default the model's")
    add("--kept-tokens", type=_count, metavar="N", help="how much of it keeps prefixes for reuse")
    add("--max-running", type=_count, metavar="N", help="the most requests in the batch")
    add("--draft", metavar="ngram|SOURCE", help="speculate, from the prompt or a smaller model")
    add("--quantize", metavar="FORMAT", help="such as int8: quantise the weights as they load")
    add("--adapter", metavar="SOURCE", help="a LoRA adapter, as PEFT saves it")
    add("--revision", help="a branch, a tag or a commit on the hub")
    add(
        "--trust-remote-code",
        action="store_true",
        default=None,
        help="run the checkpoint's own Python code",
    )


def engine_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    keywords = {
        name: value for name in _ENGINE_KEYWORDS if (value := getattr(flags, name)) is not None
    }
    if flags.max_memory is not None:
        sizes = flags.max_memory.split(",")
        if len(sizes) == 1:
            sizes *= _count_devices(flags)
        keywords["max_memory"] = dict(enumerate(sizes))
    return keywords


def _count_devices(flags: argparse.Namespace) -> int:
    if flags.devices:
        return len(flags.devices) if isinstance(flags.devices, list) else flags.devices
    if isinstance(flags.device_map, str):
        raise Error("for how many devices is --max-memory? Give --devices, or a size for each")
    stages = [x for x in (flags.device_map or {}).values() if isinstance(x, int)]
    return (max(stages, default=0) + 1) * (flags.tensor_parallel or 1)


def _add_template_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--chat-template", type=_file, metavar="FILE", help="Jinja, in place of the model's own"
    )


def add_serve_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
    add("--port", type=int, default=8000, help="0 takes any free one (%(default)s)")
    add("--api-key", metavar="KEY", help=f"what clients must send; by default ${KEY_VARIABLE}")
    add("--name", help="what clients call the model; by default SOURCE")
    add(
        "--max-queue",
        type=_count,
        default=256,
        metavar="N",
        help="the most replies that may run or wait (%(default)s)",
    )
    add(
        "--max-body-bytes",
        type=_count,
        default=4 << 20,
        metavar="N",
        help="the largest request (%(default)s)",
    )
    _add_template_flag(parser)


def api_key(flags: argparse.Namespace) -> str | None:
    key: str | None = os.environ.get(KEY_VARIABLE) if flags.api_key is None else flags.api_key
    if key is not None and not key.strip():
        raise Error(f"the API key is empty; give one, or neither --api-key nor {KEY_VARIABLE}")
    return key and key.strip()


def add_generate_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT", help="the text, or - for standard input")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--raw", action="store_true", help="continue the text, with no chat template")
    form.add_argument("--system", metavar="TEXT", help="a system message")
    _add_template_flag(parser)
    add = parser.add_argument_group("sampling").add_argument
    for name, (kind, meaning) in SAMPLING.items():
        add(
            f"--{name.replace('_', '-')}",
            type=kind,
            metavar="N" if kind is int else "X",
            help=meaning,
        )
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    parser.set_defaults(temperature=0.0)
