"""Device maps, spelled and understood as in accelerate."""

import contextlib
import json
import os
from collections.abc import Mapping
from typing import Literal

from partita.errors import BadOption, Error
from partita.gpus import current_gpu
from partita.native.compiler import read_option

# A logical device, or where an offloaded weight is stored.
Device = int | Literal["cpu", "disk"]
DeviceMap = dict[str, Device]


def _spelled(device: object) -> int | str:
    """PyTorch's own spellings become those of the compiler."""
    if str(device) == "cuda":
        return int(os.environ.get("LOCAL_RANK", current_gpu()))
    return device if isinstance(device, int) else str(device)


def _read(entries: Mapping[str, object]) -> DeviceMap:
    # The wrapper lets a module be named like one.
    text = json.dumps({"hf_device_map": {key: _spelled(value) for key, value in entries.items()}})
    parsed: DeviceMap = json.loads(read_option("device_map", text))
    for key, device in parsed.items():
        if not isinstance(device, int) and device not in ("cpu", "disk"):
            raise Error(f"device_map puts {key!r} on {device!r}, which only the tools take")
    return parsed


def parse_device(value: object) -> Device:
    return _read({"": value})[""]


def parse_strategy(device_map: object) -> str | None:
    """The strategy that is named in place of a map, if one is."""
    if not isinstance(device_map, str) or not device_map.isidentifier():
        return None
    with contextlib.suppress(BadOption):
        if read_option("device_map", device_map) == device_map:
            return device_map
    return None


def parse_device_map(device_map: object) -> DeviceMap:
    entries = device_map if isinstance(device_map, Mapping) else {"": device_map}
    for key in entries:
        if not isinstance(key, str):
            raise Error(f"the device map has the key {key!r}, but keys must be module names")
    try:
        parsed = _read(entries)
    except BadOption:
        if entries is device_map:
            raise
        raise Error(f"device_map must be a dict, a device or 'auto', not {device_map!r}") from None
    if parsed and set(parsed.values()) == {"disk"}:
        raise Error("the device map puts everything on 'disk', which leaves no device to run on")
    return parsed


def look_up(device_map: DeviceMap, name: str) -> Device | None:
    """The device of the most specific key that covers a module or a weight."""
    while name and name not in device_map:
        name = name.rpartition(".")[0]
    return device_map.get(name)


def main_device(device_map: DeviceMap) -> int:
    """The device that computes with offloaded weights."""
    return next((device for device in device_map.values() if isinstance(device, int)), 0)
