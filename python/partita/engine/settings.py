"""Turns a request's keywords into the runtime's options. The runtime checks their ranges."""

import ctypes
import operator
from array import array
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, TypedDict

from partita.errors import BadRequest
from partita.native.engine import UNLIMITED, RequestOptions


class Settings(TypedDict, total=False):
    """None stands for the default of each."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    seed: int | None
    stop_tokens: Iterable[int] | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | None


_NUMBERS = {
    "temperature": "temperature",
    "top_p": "topP",
    "min_p": "minP",
    "repetition_penalty": "repetitionPenalty",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}


def read_integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise BadRequest(f"{name} must be a whole number, not {value!r}") from None


def _read_count(value: Any, name: str) -> int:
    if abs(count := read_integer(value, name)) > UNLIMITED:
        raise BadRequest(f"{name} is {count}, which does not fit in 64 bits")
    return count


def _read_numbers(values: Iterable[Any], name: str) -> "array[float]":
    try:
        return array("d", values)
    except (TypeError, OverflowError) as error:
        raise BadRequest(f"{name} must be a number: {error}") from None


def read_tokens(tokens: Any, name: str) -> "array[int]":
    """Takes a list, or an array or a tensor of rank 1."""
    if isinstance(tokens, str | bytes | bytearray):
        raise BadRequest(f"{name} must be a list of token ids, not text; use the model's tokenizer")
    try:
        return array("q", tokens.tolist() if hasattr(tokens, "tolist") else tokens)
    except (TypeError, OverflowError) as error:
        raise BadRequest(f"{name} must be a list of token ids: {error}") from None


def _read_prompt(prompt: Any, name: str) -> "array[int]":
    if isinstance(prompt, Set | Mapping):
        raise BadRequest(f"{name} must be a list of token ids, not a {type(prompt).__name__}")
    return read_tokens(prompt, name)


def read_prompts(prompts: Any) -> list["array[int]"]:
    """Takes lists of ids, or an array or a tensor of rank 2."""
    listed = prompts.tolist() if hasattr(prompts, "tolist") else prompts
    if isinstance(listed, str | Mapping) or not isinstance(listed, Iterable):
        raise BadRequest(f"prompts must be lists of token ids, not {type(prompts).__name__}")
    listed = list(listed)
    if listed and isinstance(listed[0], int):
        raise BadRequest("prompts must be lists of token ids; put a single prompt in a list")
    return [_read_prompt(prompt, f"prompt {index}") for index, prompt in enumerate(listed)]


def read_mask(mask: Any) -> "array[int]":
    try:
        return array("I", memoryview(mask).tobytes())
    except (TypeError, ValueError) as error:
        raise BadRequest(f"a mask must be the bytes of 32-bit words: {error}") from None


class Template:
    """The options that the requests of one call share, with the memory that they point to."""

    def __init__(
        self, max_new_tokens: int | None, settings: Settings, stop_tokens: Sequence[int]
    ) -> None:
        if unknown := [key for key in settings if key not in Settings.__annotations__]:
            known = ", ".join(Settings.__annotations__)
            raise BadRequest(f"unknown setting {unknown[0]!r}; there are max_new_tokens, {known}")
        given: dict[str, Any] = {key: x for key, x in settings.items() if x is not None}
        self._arrays: list[array[Any]] = []
        self.options = options = RequestOptions(
            ctypes.sizeof(RequestOptions), maxNewTokens=UNLIMITED, topP=1, repetitionPenalty=1
        )
        if max_new_tokens is not None:
            options.maxNewTokens = _read_count(max_new_tokens, "max_new_tokens")
        options.topK = _read_count(given.get("top_k", 0), "top_k")
        options.hasSeed = "seed" in given
        options.seed = read_integer(given.get("seed", 0), "seed") % 2**64
        for key in given.keys() & _NUMBERS:
            setattr(options, _NUMBERS[key], *_read_numbers([given[key]], key))

        stops = read_tokens(given.get("stop_tokens", stop_tokens), "stop_tokens")
        options.stopTokens, options.stopTokenCount = self._lend(stops)
        if not isinstance(biases := given.get("logit_bias", {}), Mapping):
            raise BadRequest(f"logit_bias must map token ids to numbers, not be {biases!r}")
        options.biasedTokens, _ = self._lend(read_tokens(biases, "the keys of logit_bias"))
        options.biases, options.biasCount = self._lend(_read_numbers(biases.values(), "a bias"))

    def _lend(self, values: "array[Any]") -> tuple[int, int]:
        self._arrays.append(values)
        return values.buffer_info()

    def set_mask(self, mask: Any) -> None:
        if not (words := read_mask(mask)):
            raise BadRequest("the mask is empty")
        self.options.mask, self.options.maskWords = self._lend(words)

    def for_prompt(self, prompt: Any) -> RequestOptions:
        """The result is valid for as long as this object lives."""
        options = RequestOptions.from_buffer_copy(self.options)
        options.prompt, options.promptSize = self._lend(_read_prompt(prompt, "the prompt"))
        return options
