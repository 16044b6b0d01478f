"""Turns requests into work for the engine. This may take long, so it runs in threads."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from partita.serving.errors import ApiError
from partita.serving.escaping import Escaper
from partita.serving.grammar import Constraint, Grammars
from partita.serving.protocol import ChatRequest, Common, CompletionRequest, Function, Message
from partita.serving.template import ChatTemplate, Json, TemplateError
from partita.serving.tokenizer import Tokenizer
from partita.serving.tools.derivation import derive_syntax
from partita.serving.tools.mending import mend_calls, mend_tools
from partita.serving.tools.prompt import spell_out
from partita.serving.tools.reader import CallReader
from partita.serving.tools.syntax import HERMES, Syntax

if TYPE_CHECKING:
    from partita.engine import Engine


@dataclasses.dataclass
class Prompt:
    ids: list[int]
    max_new_tokens: int
    echo: str = ""


@dataclasses.dataclass
class Job:
    """Each prompt gets `copies` replies."""

    prompts: list[Prompt]
    copies: int
    seed: int | None
    settings: dict[str, Any]
    stop_tokens: frozenset[int]
    stops: Sequence[str]
    hidden: frozenset[int]
    logprobs: int | None
    is_streamed: bool
    continues: bool = False
    constraint: Constraint | None = None
    first_mask: bytes | None = None
    new_call_reader: Callable[[], CallReader] | None = None

    def keywords(self, reply: int) -> dict[str, Any]:
        """The engine's settings."""
        prompt, copy = divmod(reply, self.copies)
        return self.settings | {
            "max_new_tokens": self.prompts[prompt].max_new_tokens,
            "seed": None if self.seed is None else self.seed + copy,
            "stop_tokens": sorted(self.stop_tokens),
        }

    @property
    def needs_each_token(self) -> bool:
        """Whether a client waits for each, or any may end a reply without the engine knowing."""
        return bool(self.is_streamed or self.stops or self.new_call_reader or self.constraint)

    def constrain(self, constraint: Constraint) -> None:
        self.constraint, self.first_mask = constraint, constraint.next_mask()


class JobMaker:
    def __init__(self, engine: "Engine", chat_template: Path | None = None) -> None:
        self.tokenizer = Tokenizer(engine.text_folder)
        assert engine.text_folder
        self.template = ChatTemplate(engine.text_folder, chat_template)
        self._vocabulary, self._context = engine.vocabulary, engine.context
        self._text_ends = frozenset(engine.stop_tokens)
        # A generation config often lacks the token that ends a turn.
        end = self.tokenizer.end
        self._turn_ends = self._text_ends.union(
            [] if end is None or end >= self._vocabulary else [end]
        )
        self._grammars = Grammars(self.tokenizer, self._vocabulary, self._turn_ends)

        added = {x: id for x, id in self.tokenizer.added.items() if _is_marker(x)}
        special = {x for x, id in added.items() if id in self.tokenizer.special}
        # Some models' role markers are not flagged as special. Others, such as `<think>`, belong
        # in what the application and the model wrote, and templates look for them there.
        control = special.union(filter(self.template.mentions, added))
        self.tokenizer.drop_breaks(control)
        self._escape_special = Escaper(special).escape
        self._escape_control = Escaper(control).escape

    def close(self) -> None:
        self.template.close()

    def for_completion(self, request: CompletionRequest, default_tokens: int | None = 16) -> Job:
        """The default length is OpenAI's."""
        if request.best_of not in (None, request.n):
            raise ApiError("best_of is supported only if it equals n", "best_of")
        if request.echo and request.logprobs is not None:
            raise ApiError("echo with logprobs is not supported: prompts get no logprobs", "echo")
        prompts = []
        for given in request.prompt:
            is_text = isinstance(given, str)
            ids = self._encode(given, "prompt", is_raw=True) if isinstance(given, str) else given
            prompt = self._fit(ids, request.max_tokens, "prompt")
            if request.max_tokens is None and default_tokens:
                prompt.max_new_tokens = min(prompt.max_new_tokens, default_tokens)
            if request.echo:
                prompt.echo = str(given) if is_text else self.tokenizer.decode(ids)
            prompts.append(prompt)

        schema = request.answer_schema
        ends = self._text_ends if schema is None else self._turn_ends
        job = self._job(request, prompts, ends, request.logprobs)
        job.continues = True
        if schema is not None:
            job.constrain(self._grammars.for_json(schema))
        return _checked(job, request)

    def for_chat(self, request: ChatRequest) -> Job:
        if request.top_logprobs and not request.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true", "top_logprobs")
        functions = _callable_functions(request)
        is_forced = request.tool_choice.type in ("required", "function")
        has_grammar = request.answer_schema is not None or any(x.strict for x in functions)

        # Grammars spell arguments only in JSON. Where the model may choose to call under one, it
        # must be asked for that; where it must call, the grammar alone leads it.
        has_calls = any(x.tool_calls or x.role == "tool" for x in request.messages)
        own = self._own_syntax if functions or has_calls else None
        if own and own.notation and functions and has_grammar and not is_forced:
            own = None
        syntax = HERMES if own is None or (own.notation and is_forced) else own

        text = self._render(request, bool(functions), knows_tools=own is not None)
        limit = request.max_completion_tokens or request.max_tokens
        prompt = self._fit(self._encode(text, "messages", is_raw=False), limit, "messages")
        logprobs = (request.top_logprobs or 0) if request.logprobs else None
        job = self._job(request, [prompt], self._turn_ends, logprobs)
        if not functions:
            if request.answer_schema is not None:
                job.constrain(self._grammars.for_json(request.answer_schema))
            return _checked(job, request)

        # A model that never learned to call would not know when to stop.
        is_single = not request.parallel_tool_calls or request.tool_choice.type == "function"
        is_single |= is_forced and own is None
        if is_forced:
            schemas = {x.name: _arguments_schema(x) for x in functions}
            job.constrain(self._grammars.for_calls(syntax, schemas, is_single))
        elif has_grammar:
            schemas = {
                x.name: _arguments_schema(x) if x.strict else {"type": "object"} for x in functions
            }
            answer = request.answer_schema
            job.constrain(self._grammars.for_calls_or_answer(syntax, schemas, is_single, answer))
        parameters = {x.name: x.parameters or {} for x in functions}
        job.new_call_reader = lambda: CallReader(syntax, parameters, is_forced, is_single)
        job.hidden -= {id for token, id in self.tokenizer.added.items() if syntax.spells(token)}
        return _checked(job, request)

    @functools.cached_property
    def _own_syntax(self) -> Syntax | None:
        ends = filter(None, (self.tokenizer.decode([id]) for id in self._turn_ends))
        return derive_syntax(self.template, list(ends))

    def _render(self, request: ChatRequest, has_tools: bool, knows_tools: bool) -> str:
        variables = dict(request.chat_template_kwargs)
        if request.reasoning_effort is not None:
            if not self.template.mentions("reasoning_effort"):
                raise ApiError("the chat template takes no reasoning_effort", "reasoning_effort")
            variables["reasoning_effort"] = request.reasoning_effort
        messages = [
            self._escape_control(x) if x["role"] in ("user", "tool") else self._escape_special(x)
            for x in _for_template(request.messages)
        ]
        tools = self._escape_control([x.as_given for x in request.tools] if has_tools else [])
        variables = self._escape_control(variables)
        if not knows_tools:
            messages, tools = spell_out(messages, tools), []
        else:
            with contextlib.suppress(TemplateError):
                return self.template.render(messages, tools or None, variables=variables)
            messages, tools = mend_calls(messages), mend_tools(tools)
        try:
            return self.template.render(messages, tools or None, variables=variables)
        except TemplateError as error:
            raise ApiError(str(error), "messages") from None

    def _encode(self, text: str, param: str, is_raw: bool) -> list[int]:
        """A template writes the special tokens of its own text."""
        if len(text) > self._context and len(text) > self._context * self.tokenizer.longest_token:
            raise self._too_long(f"the prompt has {len(text)} characters", param)
        return self.tokenizer.encode(text, add_special_tokens=is_raw)

    def _fit(self, ids: list[int], limit: int | None, param: str) -> Prompt:
        if not ids:
            raise ApiError("the prompt is empty", param)
        room = self._context - len(ids)
        if room < (limit or 1):
            wish = f"and the reply may have {limit}" if limit else "which leaves none for a reply"
            raise self._too_long(f"the prompt has {len(ids)} tokens, {wish}", param)
        self._check_tokens(ids, param)
        return Prompt(ids, limit or room)

    def _too_long(self, finding: str, param: str) -> ApiError:
        message = f"the maximum context length is {self._context} tokens, but {finding}"
        return ApiError(message, param, code="context_length_exceeded")

    def _check_tokens(self, ids: Sequence[int], param: str) -> None:
        for id in (min(ids), max(ids)) if ids else ():
            if not 0 <= id < self._vocabulary:
                raise ApiError(f"token {id} is not among the model's {self._vocabulary}", param)

    def _job(
        self, request: Common, prompts: list[Prompt], ends: frozenset[int], logprobs: int | None
    ) -> Job:
        bias = {int(id): value for id, value in request.logit_bias.items()}
        self._check_tokens(list(bias), "logit_bias")
        self._check_tokens(request.stop_token_ids, "stop_token_ids")
        top_k = request.top_k if 0 < request.top_k < self._vocabulary else None
        settings = {
            "temperature": request.temperature,
            "top_k": top_k if request.top_p else 1,
            "top_p": request.top_p if 0 < request.top_p < 1 else None,
            "min_p": request.min_p or None,
            "repetition_penalty": request.repetition_penalty,
            "presence_penalty": request.presence_penalty,
            "frequency_penalty": request.frequency_penalty,
            "logit_bias": bias or None,
        }
        # Special tokens add no text, so as stop strings they would never be found.
        special = self.tokenizer.special
        named = special.intersection(map(self.tokenizer.added.get, request.stop))
        stop_tokens = named.union(request.stop_token_ids, () if request.ignore_eos else ends)
        return Job(
            prompts=prompts,
            copies=request.n,
            seed=request.seed,
            settings=settings,
            stop_tokens=stop_tokens,
            stops=request.stop,
            hidden=special,
            logprobs=logprobs,
            is_streamed=request.stream,
        )


def _is_marker(token: str) -> bool:
    """Added tokens may also be spaces, or words such as `user`, which any text may have."""
    return len(token.strip()) > 1 and not token.strip().isalnum()


def _checked(job: Job, request: Common) -> Job:
    if job.constraint and request.ignore_eos:
        raise ApiError("ignore_eos cannot go with a schema or a forced call", "ignore_eos")
    return job


def _callable_functions(request: ChatRequest) -> list[Function]:
    functions = {tool.function.name: tool.function for tool in request.tools}
    if len(functions) < len(request.tools):
        raise ApiError("two tools have the same name", "tools")
    choice = request.tool_choice
    if choice.function:
        if choice.function.name not in functions:
            raise ApiError("tool_choice names a function that is not in tools", "tool_choice")
        return [functions[choice.function.name]]
    if choice.type == "required" and not functions:
        raise ApiError("tool_choice requires a call, but there are no tools", "tool_choice")
    return [] if choice.type == "none" else list(functions.values())


def _arguments_schema(function: Function) -> Json:
    """A function that lists its parameters takes no others, unless it says so."""
    schema = {"type": "object"} | (function.parameters or {"properties": {}})
    if schema["type"] != "object":
        raise ApiError(f"the parameters of {function.name} must have the type object", "tools")
    is_closed = "properties" in schema and schema.keys().isdisjoint(
        ("allOf", "anyOf", "oneOf", "$ref")
    )
    return {"additionalProperties": False} | schema if is_closed else schema


def _for_template(messages: Sequence[Message]) -> list[Json]:
    """In transformers' conventions."""
    converted = []
    called: dict[str | None, str] = {}
    for message in messages:
        entry = message.model_dump(exclude_none=True)
        entry["role"] = "system" if message.role == "developer" else message.role
        entry.setdefault("content", "")
        if not message.tool_calls:
            entry.pop("tool_calls", None)
        called |= {call.id: call.function.name for call in message.tool_calls or ()}
        if message.tool_call_id in called:
            entry.setdefault("name", called[message.tool_call_id])
        converted.append(entry)
    return converted
