"""The requests of OpenAI's API. A parameter that is not listed here is refused."""

import contextlib
from typing import Annotated, Any, Literal, TypeVar

import pydantic
import pydantic_core
from pydantic import BeforeValidator, ConfigDict, Field

from partita.serving.errors import ApiError

MAX_CHOICES = 128

_Item = TypeVar("_Item")
_List = Annotated[list[_Item], Field(fail_fast=True)]
_TokenId = Annotated[int, Field(ge=0)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Count = Annotated[int, Field(ge=1)]
_Alternatives = Annotated[int, Field(ge=0, le=20)]
_Stop = Annotated[str, Field(min_length=1, max_length=1000)]


class _Object(pydantic.BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise ValueError("expected an object")
        return {key: value for key, value in fields.items() if value is not None}


class _Echoed(_Object):
    """Clients send replies back as they got them, with additions of their own."""

    model_config = ConfigDict(extra="ignore")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _join_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
            raise ValueError('only parts of text are supported: {"type": "text", "text": "..."}')
        texts.append(part[kind])
    return "".join(texts)


def _parse_arguments(text: Any) -> Any:
    """A model's own mistakes come back as history, and stay text."""
    if isinstance(text, str):
        with contextlib.suppress(ValueError):
            parsed = pydantic_core.from_json(text or "{}", allow_inf_nan=False)
            return parsed if isinstance(parsed, dict) else text
    return text


class CalledFunction(_Echoed):
    name: str
    arguments: Annotated[dict[str, Any] | str, BeforeValidator(_parse_arguments)]


class ToolCall(_Echoed):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(_Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str | None, BeforeValidator(_join_parts)] = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: _List[ToolCall] | None = None
    tool_call_id: str | None = None
    audio: None = None
    function_call: None = None

    @pydantic.model_validator(mode="after")
    def _check_role(self) -> "Message":
        if self.content is None and self.role != "assistant":
            raise ValueError(f"a {self.role} message needs content")
        if self.tool_calls and self.role != "assistant":
            raise ValueError("only an assistant message may have tool_calls")
        if self.role == "tool" and self.tool_call_id is None:
            raise ValueError("a tool message needs a tool_call_id")
        return self


class Function(_Object):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool = False
    returns: dict[str, Any] | None = Field(alias="return", default=None)
    """transformers' `get_json_schema` adds it."""


class Tool(_Object):
    type: Literal["function"]
    function: Function
    as_given: dict[str, Any]
    """For the template, whose text depends on the order of the members."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _keep(cls, fields: Any) -> Any:
        return fields | {"as_given": fields} if isinstance(fields, dict) else fields


class NamedFunction(_Object):
    name: str


class ToolChoice(_Object):
    type: Literal["none", "auto", "required", "function"]
    function: NamedFunction | None = None

    @pydantic.model_validator(mode="after")
    def _check_function(self) -> "ToolChoice":
        if (self.type == "function") != (self.function is not None):
            raise ValueError(
                'a function is chosen by {"type": "function", "function": {"name": …}}'
            )
        return self


def _as_choice(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


class JsonSchema(_Object):
    name: str | None = None
    description: str | None = None
    schema_: dict[str, Any] = Field(alias="schema", default_factory=dict)
    strict: bool = False


class ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @pydantic.model_validator(mode="after")
    def _check_schema(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema, and no other, needs the member json_schema")
        return self


class StreamOptions(_Object):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class Common(_Object):
    model: str | None = None
    max_tokens: _Count | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions | None = None
    stop: Annotated[_List[_Stop], Field(max_length=16), BeforeValidator(_listed)] = []
    stop_token_ids: _List[_TokenId] = []
    ignore_eos: bool = False
    response_format: ResponseFormat | None = None

    temperature: Annotated[float, Field(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Field(ge=0, le=1)] = 1.0
    top_k: Annotated[int, Field(ge=-1)] = 0
    min_p: Annotated[float, Field(ge=0, le=1)] = 0.0
    seed: int | None = None
    presence_penalty: _Penalty = 0.0
    frequency_penalty: _Penalty = 0.0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    logit_bias: Annotated[
        dict[
            Annotated[str, Field(pattern=r"^[0-9]{1,10}$")],
            Annotated[float, Field(ge=-100, le=100)],
        ],
        Field(max_length=1024),
    ] = {}

    # None of these changes a reply.
    user: str | None = None
    metadata: dict[str, Any] | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_options: dict[str, Any] | None = None
    prompt_cache_retention: str | None = None
    prediction: dict[str, Any] | None = None
    service_tier: str | None = None
    store: bool = False

    @property
    def reply_count(self) -> int:
        return self.n

    @property
    def answer_schema(self) -> dict[str, Any] | None:
        wanted = self.response_format
        if wanted is None or wanted.type == "text":
            return None
        return wanted.json_schema.schema_ if wanted.json_schema else {"type": "object"}


class ChatRequest(Common):
    messages: Annotated[_List[Message], Field(min_length=1)]
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _Alternatives | None = None
    tools: Annotated[_List[Tool], Field(max_length=128)] = []
    tool_choice: Annotated[ToolChoice, BeforeValidator(_as_choice)] = ToolChoice(type="auto")
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = {}
    modalities: _List[Literal["text"]] = []


def _as_prompts(prompt: Any) -> Any:
    is_one = not isinstance(prompt, list) or not prompt or isinstance(prompt[0], int)
    prompts = [prompt] if is_one else prompt
    for x in prompts:
        if not isinstance(x, str) and not (isinstance(x, list) and set(map(type, x)) <= {int}):
            raise ValueError("expected a string, an array of token ids, or an array of those")
    return prompts


class CompletionRequest(Common):
    prompt: Annotated[list[str | list[int]], BeforeValidator(_as_prompts)]
    logprobs: _Alternatives | None = None
    echo: bool = False
    best_of: int | None = None
    suffix: Literal[""] = ""

    @property
    def reply_count(self) -> int:
        return self.n * len(self.prompt)


Request = TypeVar("Request", bound=Common)


def parse(kind: type[Request], body: bytes) -> Request:
    try:
        # Unlike `json`, this refuses lone surrogates and deep nesting.
        fields = pydantic_core.from_json(body.decode("utf-8-sig"), allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(f"the body is not valid JSON: {error}") from None
    try:
        return kind.model_validate(fields)
    except pydantic.ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
    steps = (f"[{x}]" if isinstance(x, int) else f".{x[:100]}" for x in first["loc"])
    param = "".join(steps).removeprefix(".")
    if first["type"] in ("extra_forbidden", "none_required"):
        raise ApiError(f"{param} is not supported", param, code="unsupported_parameter")
    reason = first["msg"].removeprefix("Value error, ")
    raise ApiError(f"{param or 'the body'}: {reason}", param or None)
