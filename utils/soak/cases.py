"""The requests of the soak, and what each must be answered with."""

import dataclasses
import json
import random
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from utils.soak.model import CORPUS

Json = dict[str, Any]
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
_SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "東京"]}, "is_warm": {"type": "boolean"}},
    "required": ["city", "is_warm"],
    "additionalProperties": False,
}
_VALID = [{"city": city, "is_warm": x} for city in ("Oslo", "東京") for x in (False, True)]
# Two logits that are closer may change places with the order of a sum.
_TIE = 1e-3

# Each with its status.
BAD_REQUESTS = [
    (CHAT, b'{"messages": [', 400),
    (CHAT, b'{"messages": []}', 400),
    (CHAT, b'{"messages": [{"role": "user", "content": "\\ud800"}]}', 400),
    (COMPLETIONS, b'{"prompt": "a", "temperature": NaN}', 400),
    (COMPLETIONS, b'{"prompt": [1, 99999999]}', 400),
    (COMPLETIONS, b'{"prompt": "a", "max_tokens": 99999999}', 400),
    (COMPLETIONS, b'{"prompt": "a", "model": "no such model"}', 404),
    (COMPLETIONS, b" " * (5 << 20), 413),
    (
        COMPLETIONS,
        b'{"prompt": "a", "response_format": '
        b'{"type": "json_schema", "json_schema": {"schema": {"type": "no such type"}}}}',
        400,
    ),
    ("/v1/nothing", b"{}", 404),
    ("/health", b"{}", 405),
]


@dataclasses.dataclass
class Case:
    kind: str
    path: str
    body: Json
    text: str | None = None
    """transformers' answer, if it has one."""

    def check(self, texts: list[str]) -> None:
        """Judges the answer that the request gets alone, which it must then always get."""
        if self.text is not None and texts != [self.text]:
            raise AssertionError(f"{self.body} got {texts}, but transformers gives {self.text!r}")
        if self.kind in ("schema", "tool") and any(json.loads(x) not in _VALID for x in texts):
            raise AssertionError(f"{self.body} got {texts}, which its schema forbids")


class Reference:
    def __init__(self, source: str) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        self._model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)

    def greedy(self, messages: list[Json], limit: int) -> tuple[str, int]:
        """The reply, and a limit that keeps it short of the first tie."""
        prompt = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        output = self._model.generate(
            **prompt,
            max_new_tokens=limit,
            do_sample=False,
            repetition_penalty=1.0,
            output_logits=True,
            return_dict_in_generate=True,
        )
        best = torch.cat(output.logits).topk(2).values
        ties = (best[:, 0] - best[:, 1] < _TIE).nonzero().flatten().tolist()
        limit = max(min(ties, default=limit), 1)
        new = output.sequences[0, prompt["input_ids"].shape[1] :][:limit]
        return self._tokenizer.decode(new, skip_special_tokens=True), limit


def make_cases(count: int, reference: Reference | None, rng: random.Random) -> Iterator[Case]:
    words = " ".join(CORPUS).split()
    shared = {"role": "system", "content": " ".join(rng.choices(words, k=60))}
    for index in range(count):
        question = " ".join(rng.choices(words, k=rng.choice([1, 5, 20, 90])))
        messages = [shared] * rng.randrange(2) + [{"role": "user", "content": question}]
        limit = rng.randint(1, 40)
        chat = {"messages": messages, "max_tokens": limit, "temperature": 0}
        drawn = {"temperature": 0.9, "top_k": 40, "seed": index, "n": rng.randint(1, 3)}
        kind = ("greedy", "stop", "drawn", "greedy", "schema", "tool", "batch", "greedy")[index % 8]
        if kind in ("greedy", "stop"):
            text = None
            if reference:
                text, chat["max_tokens"] = reference.greedy(messages, limit)
            if kind == "stop":
                stop = chat["stop"] = (text or "")[5:8] or "e"
                text = text and text.partition(stop)[0]
            yield Case(kind, CHAT, chat, text)
        elif kind == "drawn":
            yield Case(kind, CHAT, chat | drawn | {"presence_penalty": 0.5, "logprobs": True})
        elif kind == "schema":
            wanted = {"type": "json_schema", "json_schema": {"name": "place", "schema": _SCHEMA}}
            yield Case(kind, CHAT, chat | drawn | {"max_tokens": 100, "response_format": wanted})
        elif kind == "tool":
            tools = [{"type": "function", "function": {"name": "weather", "parameters": _SCHEMA}}]
            call = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
            yield Case(kind, CHAT, chat | call | {"max_tokens": 150})
        else:
            body = {"prompt": [question, CORPUS[0]], "max_tokens": limit, "echo": True}
            yield Case(kind, COMPLETIONS, body | drawn)
