"""Gives a template what it demands of tools and calls, where OpenAI's API does not."""

from collections.abc import Sequence

from partita.serving.template import Json
from partita.serving.tools.syntax import CALL_ID


def mend_tools(tools: Sequence[Json]) -> list[Json]:
    """Each gets parameters, and a description for itself and for each of those."""

    def described(entry: Json) -> Json:
        return entry | {"description": entry.get("description") or ""}

    def mend(function: Json) -> Json:
        schema = {"type": "object", "properties": {}} | (function.get("parameters") or {})
        if isinstance(properties := schema["properties"], dict):
            schema["properties"] = {
                name: described(x) if isinstance(x, dict) else x for name, x in properties.items()
            }
        return described(function) | {"parameters": schema}

    return [tool | {"function": mend(tool["function"])} for tool in tools]


def mend_calls(messages: Sequence[Json]) -> list[Json]:
    """Ids become like this server's own, and malformed arguments become none."""
    ids: dict[str, str] = {}

    def renamed(id: str) -> str:
        return ids.setdefault(id, str(len(ids)).zfill(len(CALL_ID)))

    def mend(call: Json) -> Json:
        function = call["function"]
        if isinstance(function["arguments"], str):
            function = function | {"arguments": {}}
        return call | {"id": renamed(call["id"]), "function": function}

    mended = [dict(message) for message in messages]
    for message in mended:
        if "tool_calls" in message:
            message["tool_calls"] = list(map(mend, message["tool_calls"]))
        if "tool_call_id" in message:
            message["tool_call_id"] = renamed(message["tool_call_id"])
    return mended
