"""The tokenizer, chat template and stop tokens of a GGUF file, which split text as llama.cpp does.

transformers' own conversion ignores the pre-tokenizer that a file names, and its added tokens.
"""

from pathlib import Path
from typing import Any

import transformers
from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE
from tokenizers.processors import TemplateProcessing
from transformers.tokenization_utils_base import generate_merges

from partita.errors import Error
from partita.formats.gguf.header import Header, read_header

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"


def _words(number: str, letter: str = r"\p{L}") -> str:
    return rf"{_SUFFIX}|{_LEAD}[{letter}]+|{number}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(number: str, suffix: str = "") -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


# These look a whole word up before they merge, and start a text with a token.
_LIKE_LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "falcon3", "lfm2")
_LIKE_TEKKEN = ("tekken", "pixtral")
# What cuts a text into words, one pattern after the other, by `tokenizer.ggml.pre`.
_PATTERNS = {
    "default": [r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"],
    "qwen35": [_words(_DIGIT, r"\p{L}\p{M}")],
    "gpt-4o": [_cased_words(_DIGITS, f"{_SUFFIX}?")],
    **{name: [_GPT2] for name in ("gpt-2", "phi-2", "mpt", "olmo", "granite-docling")},
    **{name: [_DIGIT, _GPT2] for name in ("smollm", "starcoder", "refact", "command-r")},
    **{name: [_words(_DIGIT)] for name in ("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez")},
    **{name: [_words(_DIGITS)] for name in (*_LIKE_LLAMA3, "dbrx", "smaug-bpe")},
    **{name: [_cased_words(_DIGIT)] for name in _LIKE_TEKKEN},
}
_SPECIAL_KEYS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
_ENDS_OF_TURNS = {
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>"),
    *("<|endoftext|>", "<|end_of_text|>", "<|return|>", "<|call|>"),
    *("<eos>", "<turn|>", "<|tool_response>"),
}
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def _setting(header: Header, name: str, default: Any = None) -> Any:
    return header.metadata.get(f"tokenizer.ggml.{name}", default)


def _token_types(header: Header) -> list[tuple[str, int]]:
    """As in llama.cpp, the end of a turn is a control token even if the file does not say so."""
    pairs = zip(_setting(header, "tokens", ()), _setting(header, "token_type", ()))
    return [(x, TokenType.CONTROL if x in _ENDS_OF_TURNS else kind) for x, kind in pairs]


def _special_token(header: Header, name: str) -> str | None:
    tokens, number = _setting(header, "tokens"), _setting(header, f"{name}_token_id", -1)
    return tokens[number] if 0 <= number < len(tokens) else None


def _merges(header: Header, vocabulary: dict[str, int]) -> list[tuple[str, str]]:
    pairs = (merge.partition(" ")[::2] for merge in _setting(header, "merges", ()))
    return [(a, b) for a, b in pairs if {a, b, a + b} <= vocabulary.keys()]


def _byte_pairs(header: Header, vocabulary: dict[str, int]) -> Tokenizer:
    if (name := _setting(header, "pre", "default")) not in _PATTERNS:
        raise Error(f"its pre-tokenizer {name!r} is not one of {', '.join(sorted(_PATTERNS))}")
    merges = _merges(header, vocabulary)
    tokenizer = Tokenizer(
        BPE(vocabulary, merges, ignore_merges=name in _LIKE_LLAMA3 + _LIKE_TEKKEN)
    )
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _PATTERNS[name]]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentence_pieces(header: Header, vocabulary: dict[str, int]) -> Tokenizer:
    tokens = _setting(header, "tokens")
    scores = dict(zip(tokens, _setting(header, "scores") or [0.0] * len(tokens)))
    has_merges, unknown = _setting(header, "model") == "gemma4", _special_token(header, "unknown")
    merges = _merges(header, vocabulary) if has_merges else generate_merges(vocabulary, scores)
    tokenizer = Tokenizer(BPE(vocabulary, merges, unk_token=unknown, byte_fallback=True))
    encoding: list[Any] = [normalizers.Replace(" ", _SPACE)]
    decoding = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if _setting(header, "add_space_prefix", not has_merges):
        encoding.append(normalizers.Prepend(_SPACE))
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(encoding)
    tokenizer.decoder = decoders.Sequence(decoding)
    return tokenizer


def _add_whole_tokens(header: Header, tokenizer: Tokenizer) -> None:
    kinds = TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED
    tokenizer.add_tokens(
        [
            AddedToken(token, normalized=False, special=kind != TokenType.USER_DEFINED)
            for token, kind in _token_types(header)
            if kind in kinds and token
        ]
    )


def _add_first_and_last(header: Header, tokenizer: Tokenizer) -> None:
    usually_starts = (
        _setting(header, "model") != "gpt2"
        or _setting(header, "pre") in _LIKE_LLAMA3 + _LIKE_TEKKEN
    )
    template, marks = ["$A"], []
    for name, default, place in ("bos", usually_starts, 0), ("eos", False, 2):
        if _setting(header, f"add_{name}_token", default) and (
            text := _special_token(header, name)
        ):
            template.insert(place, name)
            marks.append({"id": name, "ids": [tokenizer.token_to_id(text)], "tokens": [text]})
    tokenizer.post_processor = TemplateProcessing(single=template, special_tokens=marks)


def read_tokenizer(path: str | Path) -> Any:
    """The file's tokenizer, as transformers has them."""
    header = read_header(Path(path))
    builders = {"gpt2": _byte_pairs, "llama": _sentence_pieces, "gemma4": _sentence_pieces}
    try:
        if (kind := _setting(header, "model")) not in builders:
            raise Error(f"it is of the kind {kind!r}, and not one of {', '.join(builders)}")
        vocabulary = {token: at for at, token in enumerate(header["tokenizer.ggml.tokens"])}
        tokenizer = builders[kind](header, vocabulary)
    except Error as error:
        raise Error(f"cannot read the tokenizer of {path}: {error}") from None
    _add_whole_tokens(header, tokenizer)
    _add_first_and_last(header, tokenizer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        chat_template=header.metadata.get("tokenizer.chat_template"),
        clean_up_tokenization_spaces=False,
        **{f"{ours}_token": _special_token(header, key) for ours, key in _SPECIAL_KEYS.items()},
    )


def generation_config(header: Header) -> Any:
    """A file names one token that ends a text, and often not the one that ends a turn."""
    ends = {x: at for at, x in enumerate(_setting(header, "tokens", ())) if x in _ENDS_OF_TURNS}
    if "<|return|>" in ends:  # For gpt-oss, this ends only one message of a turn.
        ends.pop("<|end|>", None)
    stops = [_setting(header, f"{name}_token_id") for name in ("eos", "eot", "eom")]
    stops += ends.values()
    return transformers.GenerationConfig(
        bos_token_id=_setting(header, "bos_token_id"),
        pad_token_id=_setting(header, "padding_token_id"),
        eos_token_id=[number for number in dict.fromkeys(stops) if number is not None] or None,
    )
