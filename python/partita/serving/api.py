"""The routes of the server. All of this runs on the event loop, and so must be quick."""

import asyncio
import dataclasses
import functools
import json
import time
import traceback
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from partita.errors import BadRequest, Error
from partita.serving import guards
from partita.serving.errors import ApiError, log
from partita.serving.generation import Backend, Generation, Update, Waker
from partita.serving.jobs import JobMaker
from partita.serving.metrics import Metrics
from partita.serving.protocol import ChatRequest, Common, CompletionRequest, parse
from partita.serving.responses import ChatShape, CompletionShape, Shape
from partita.serving.template import Json

if TYPE_CHECKING:
    from partita.engine import Engine

_CLIENT_LEFT = 499
_to_json = json.JSONEncoder(separators=(",", ":")).encode


@dataclasses.dataclass(frozen=True)
class Settings:
    max_queue: int
    max_body_bytes: int
    api_key: str | None = None


@dataclasses.dataclass(frozen=True)
class _Model:
    names: Sequence[str]
    jobs: JobMaker
    backend: Backend
    created: int

    def check_name(self, name: str | None) -> None:
        if name and name not in self.names:
            message = f"there is no such model; this server has {self.names[0]!r}"
            raise ApiError(message, "model", status=404, code="model_not_found")

    def describe(self) -> Json:
        return {
            "id": self.names[0],
            "object": "model",
            "created": self.created,
            "owned_by": "partita",
            "max_model_len": self.backend.engine.context,
        }


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, web.HTTPException):
        return ApiError(error.reason, status=error.status)
    if isinstance(error, BadRequest):
        return ApiError(str(error))
    if isinstance(error, Error):
        log(str(error))
        return ApiError(str(error), status=500)
    # Its message may quote a user's text.
    stack = "".join(traceback.format_tb(error.__traceback__))
    log(f"a request failed with {type(error).__name__}:\n{stack}")
    return ApiError("the server failed; its log says where", status=500)


def _error_response(error: Exception) -> web.Response:
    answer = _as_api_error(error)
    response = web.json_response(answer.body(), status=answer.status)
    if isinstance(error, web.HTTPMethodNotAllowed):
        response.headers["Allow"] = error.headers["Allow"]
    elif answer.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif answer.status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def _event(content: Json) -> bytes:
    return f"data: {_to_json(content)}\n\n".encode()


class Api:
    def __init__(self, settings: Settings, is_local: bool) -> None:
        self._settings, self._is_local = settings, is_local
        self._model: _Model | None = None
        self._is_draining = False
        self._queue = guards.Queue(settings.max_queue)
        self._metrics = Metrics()
        self._metrics.queued.set_function(lambda: self._queue.taken)
        # Apart, so that new requests never hold up the masks of running ones.
        self._job_threads = ThreadPoolExecutor(4, "partita-job")
        self._mask_threads = ThreadPoolExecutor(4, "partita-mask")

        self.application = web.Application(
            middlewares=[self._guard], client_max_size=settings.max_body_bytes
        )
        self.application.add_routes(
            [
                web.post("/v1/chat/completions", self._chat),
                web.post("/v1/completions", self._complete),
                web.get("/v1/models", self._list_models),
                web.get("/v1/models/{name:.+}", self._show_model),
                web.get("/health", self._health),
                web.get("/metrics", self._show_metrics),
            ]
        )

    async def offer(self, engine: "Engine", jobs: JobMaker, names: Sequence[str]) -> None:
        backend = Backend(engine, jobs.tokenizer, Waker(), self._mask_threads)
        self._metrics.watch(engine)
        self._model = _Model(names, jobs, backend, int(time.time()))

    async def drain(self) -> None:
        """Refuses new requests, and waits for the others."""
        self._is_draining = True
        await self._queue.wait_until_empty()

    def close(self) -> None:
        self._job_threads.shutdown(cancel_futures=True)
        self._mask_threads.shutdown(cancel_futures=True)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        status = _CLIENT_LEFT
        try:
            if request.path != "/health":
                self._check_sender(request)
            response = await handler(request)
            status = response.status
        except ConnectionError:
            response = web.Response(status=status)
        except Exception as error:
            response = _error_response(error)
            status = response.status
        finally:
            resource = request.match_info.route.resource
            self._metrics.responses.labels(resource.canonical if resource else "", status).inc()
        return response

    def _check_sender(self, request: web.Request) -> None:
        if self._settings.api_key:
            guards.check_key(request, self._settings.api_key)
            return
        guards.check_origin(request)
        if self._is_local:
            guards.check_host(request)

    def _ready_model(self) -> _Model:
        if self._is_draining:
            raise ApiError("the server is shutting down", status=503, code="shutting_down")
        if self._model is None:
            raise ApiError("the model is loading", status=503, code="loading")
        return self._model

    async def _health(self, _: web.Request) -> web.Response:
        self._ready_model()
        return web.json_response({"status": "ok"})

    async def _show_metrics(self, _: web.Request) -> web.Response:
        text = prometheus_client.generate_latest(self._metrics.registry)
        kind = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
        return web.Response(body=text, headers={"Content-Type": kind})

    async def _list_models(self, _: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [self._ready_model().describe()]})

    async def _show_model(self, request: web.Request) -> web.Response:
        model = self._ready_model()
        model.check_name(request.match_info["name"])
        return web.json_response(model.describe())

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        return await self._answer(request, ChatRequest)

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        return await self._answer(request, CompletionRequest)

    async def _answer(
        self, request: web.Request, kind: type[ChatRequest | CompletionRequest]
    ) -> web.StreamResponse:
        start, model = time.monotonic(), self._ready_model()
        in_thread = functools.partial(asyncio.get_running_loop().run_in_executor, self._job_threads)
        with self._queue.enter() as hold:
            asked = await in_thread(parse, kind, await guards.read_body(request))
            model.check_name(asked.model)
            hold(asked.reply_count)
            shape: Shape
            if isinstance(asked, ChatRequest):
                job = await in_thread(model.jobs.for_chat, asked)
                shape = ChatShape(model.names[0], asked.logprobs)
            else:
                job = await in_thread(model.jobs.for_completion, asked)
                shape = CompletionShape(model.names[0], asked.logprobs is not None)

            with Generation(model.backend, job) as generation:
                updates = self._timed(generation, start, asked.stream)
                if asked.stream:
                    return await _stream(request, asked, shape, generation, updates)
                replies: list[list[Update]] = [[] for _ in range(asked.reply_count)]
                async for update in updates:
                    replies[update.index].append(update)
            # While the request holds its place, so that a shutdown waits for this too.
            response = web.json_response(shape.whole(replies, generation.usage()), dumps=_to_json)
            await response.prepare(request)
            await response.write_eof()
            return response

    async def _timed(
        self, generation: Generation, start: float, is_streamed: bool
    ) -> AsyncIterator[Update]:
        first = await anext(generation)
        if is_streamed:
            self._metrics.first_output.observe(time.monotonic() - start)
        yield first
        async for update in generation:
            yield update
        self._metrics.duration.observe(time.monotonic() - start)


async def _stream(
    request: web.Request,
    asked: Common,
    shape: Shape,
    generation: Generation,
    updates: AsyncIterator[Update],
) -> web.StreamResponse:
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    try:
        await response.write(b"".join(map(_event, shape.opening_chunks(asked.reply_count))))
        async for update in updates:
            await response.write(_event(shape.chunk(update)))
        if asked.stream_options and asked.stream_options.include_usage:
            await response.write(_event(shape.usage_chunk(generation.usage())))
    except ConnectionError:
        raise
    except Exception as error:
        # The status has been sent.
        await response.write(_event(_as_api_error(error).body()))
    await response.write_eof(b"data: [DONE]\n\n")
    return response
