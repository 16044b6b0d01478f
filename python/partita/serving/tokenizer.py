"""A model's tokenizer, from the folder that transformers' `save_pretrained` wrote."""

import functools
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import normalizers, pre_tokenizers

from partita.errors import Error

# A noncharacter, which Unicode reserves for uses inside a program. See escaping.py.
BREAK = "\ufdd0"
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_REPLACEMENT = "\ufffd"


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE spells a printable byte as itself, and the others from U+0100 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(0x100)).difference(printable))
    return {chr(x): x for x in printable} | {chr(0x100 + i): x for i, x in enumerate(others)}


_BYTE_OF_LETTER = _byte_level_alphabet()


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Error(f"{path} is not UTF-8: {error}") from None


def read_object(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise Error(f"{path} is not JSON: {error}") from None
    if not isinstance(config, dict):
        raise Error(f"{path} does not hold a JSON object")
    return config


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / "tokenizer_config.json"
    return read_object(path) if path.exists() else {}


def named_tokens(config: dict[str, Any]) -> dict[str, str]:
    """`bos_token` and its like, which templates may use."""
    extra = config.get("extra_special_tokens")
    entries = {key: value for key, value in config.items() if key.endswith("_token")}
    entries |= extra if isinstance(extra, dict) else {}
    texts = {key: x.get("content") if isinstance(x, dict) else x for key, x in entries.items()}
    return {key: text for key, text in texts.items() if isinstance(text, str)}


class Tokenizer:
    def __init__(self, folder: Path | None) -> None:
        if folder is None or not (path := folder / "tokenizer.json").exists():
            raise Error(
                "the model has no tokenizer, so it takes only token ids, through partita.Engine; "
                "put one beside its weights with transformers' tokenizer.save_pretrained(FOLDER)"
            )
        text, config = read_text(path), read_config(folder)
        try:
            self._backend = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # The library raises nothing narrower.
            raise Error(f"{path} is not a tokenizer: {error}") from None
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = bool(config.get("split_special_tokens"))

        added = self._backend.get_added_tokens_decoder()
        self.added: dict[str, int] = {token.content: id for id, token in added.items()}
        self.special = frozenset(id for id, token in added.items() if token.special)
        end = named_tokens(config).get("eos_token")
        self.end: int | None = self._backend.token_to_id(end) if end else None

        # A decoder may treat the start of a text apart, so tokens are decoded after this one.
        self._anchor = self.encode("a")[-1:]
        self._anchor_length = len(self.decode(self._anchor))
        self._pieces: dict[tuple[int, bool], bytes] = {}
        sample = self.encode("Unquestionably, it's 42.")
        pieces = [self.piece(id, is_first=not i) for i, id in enumerate(sample)]
        if b"".join(pieces) != self.decode(sample).encode():
            raise Error(f"{path} has a decoder whose text cannot be streamed token by token")

    def drop_breaks(self, tokens: Collection[str]) -> None:
        """From now on, any of these added tokens is plain text if it has a `BREAK` inside."""
        backend, original = self._backend, self._backend.normalizer
        steps = [normalizers.Replace(BREAK, ""), original]
        backend.normalizer = normalizers.Sequence([x for x in steps if x is not None])
        if any(self.added[x] in self.encode(x[0] + BREAK + x[1:]) for x in tokens):
            # It finds some in normalised text. Dropping a break later cuts the text there.
            backend.normalizer = original
            steps = [pre_tokenizers.Split(BREAK, "removed"), backend.pre_tokenizer]
            backend.pre_tokenizer = pre_tokenizers.Sequence([x for x in steps if x is not None])

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        # Unlike `encode`, this lets other threads run.
        (encoding,) = self._backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)
        ids: list[int] = encoding.ids
        return ids

    def decode(self, ids: list[int]) -> str:
        text: str = self._backend.decode(ids, skip_special_tokens=False)
        return text

    def piece(self, id: int, is_first: bool = False) -> bytes:
        """What a token adds to a text. It may begin or end inside a character."""
        if (piece := self._pieces.get((id, is_first))) is None:
            piece = self._pieces[id, is_first] = self._find_piece(id, is_first)
        return piece

    def _find_piece(self, id: int, is_first: bool) -> bytes:
        name = self._backend.id_to_token(id) or ""
        if is_first:
            text = self.decode([id])
        else:
            text = self.decode([*self._anchor, id])[self._anchor_length :]
        if _REPLACEMENT not in text or _REPLACEMENT in name:
            return text.encode()
        if byte := _BYTE_TOKEN.fullmatch(name):
            return bytes.fromhex(byte[1])
        return bytes(_BYTE_OF_LETTER[letter] for letter in name)

    @functools.cached_property
    def longest_token(self) -> int:
        """No token stands for more characters."""
        return max(map(len, self._backend.get_vocab()))

    def to_json(self) -> str:
        text: str = self._backend.to_str()
        return text
