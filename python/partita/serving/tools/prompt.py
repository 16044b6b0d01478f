"""Puts tools, calls and results into plain messages, for a template that has no place for them."""

import json
from collections.abc import Sequence

from partita.serving.template import Json
from partita.serving.tools.syntax import HERMES


def _spell_call(name: str, arguments: Json | str) -> str:
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return f"{HERMES.before}{name}{HERMES.after_name}{arguments}{HERMES.after}"


def _describe(tools: Sequence[Json]) -> str:
    listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    return (
        f"You can call these functions:\n{listing}\n\n"
        f"To call one, write:\n{_spell_call('NAME', '{...}')}"
    )


def _as_plain(message: Json) -> Json:
    if message["role"] == "tool":
        result = f"<tool_response>\n{message['content']}\n</tool_response>"
        return {"role": "user", "content": result}
    if "tool_calls" not in message:
        return message
    functions = [call["function"] for call in message["tool_calls"]]
    calls = [_spell_call(x["name"], x["arguments"]) for x in functions]
    return {"role": "assistant", "content": "\n".join(filter(None, [message["content"], *calls]))}


def spell_out(messages: Sequence[Json], tools: Sequence[Json]) -> list[Json]:
    plain: list[Json] = []
    follows_result = False
    for message in messages:
        turn = _as_plain(message)
        # Many templates demand that roles alternate.
        if follows_result and turn["role"] == "user":
            turn = {**turn, "content": f"{plain.pop()['content']}\n{turn['content']}"}
        plain.append(turn)
        follows_result = message["role"] == "tool"
    if tools:
        # A new system message would displace the template's own, or be refused.
        texts = [plain[0]["content"], _describe(tools)]
        content = "\n\n".join(texts if plain[0]["role"] == "system" else reversed(texts))
        plain[0] = {**plain[0], "content": content}
    return plain
