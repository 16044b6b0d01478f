"""A captured decoder, which any process can compile without PyTorch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from partita.device_map import DeviceMap


@dataclass(frozen=True)
class Decoder:
    """Its fields have JSON's types."""

    text: str
    """A module with `@forward`."""
    context: int
    """The most tokens that a request may reach."""
    device_map: DeviceMap
    aliases: Mapping[str, str]
    """The name that the text has for each other name of a tied weight."""
    stop_tokens: Sequence[int]
