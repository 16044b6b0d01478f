"""Bindings for partita-c/engine.h."""

import ctypes
import enum
import functools
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_double, c_float, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

from partita.errors import BadRequest
from partita.native.library import load_library
from partita.native.owners import Parameters
from partita.native.runtime import ExecutableReports, Program, Statistic, check

ALTERNATIVES = 20
UNLIMITED = 2**63 - 1
# Python handles Ctrl-C only between waits.
_WAIT_MILLISECONDS = 50


class Finish(enum.IntEnum):
    NONE = 0
    STOP = 1
    LENGTH = 2
    CANCELLED = 3
    FAILED = 4


class Metrics(NamedTuple):
    """The fields of PartitaEngineMetrics. The first five are gauges, and the rest counters."""

    running: int
    waiting: int
    cache_tokens: int
    used_tokens: int
    kept_tokens: int
    finished_requests: int
    cancelled_requests: int
    failed_requests: int
    prompt_tokens: int
    reused_tokens: int
    generated_tokens: int
    preemptions: int
    steps: int
    drafted_tokens: int
    accepted_tokens: int


class _EngineOptions(ctypes.Structure):
    _fields_ = (
        ("structSize", c_size_t),
        ("draftProgram", c_void_p),
        ("draftParameters", c_void_p),
        ("draftsNgrams", c_int32),
        ("maxRunning", c_int32),
        ("maxQueue", c_int32),
        ("keptTokens", c_int64),
    )


class _EngineInfo(ctypes.Structure):
    _fields_ = (
        ("vocabulary", c_int64),
        ("context", c_int64),
        ("stageCount", c_int32),
        ("deviceCount", c_int32),
        ("meshSize", c_int32),
    )


class RequestOptions(ctypes.Structure):
    _fields_ = (
        ("structSize", c_size_t),
        ("prompt", c_void_p),
        ("promptSize", c_int64),
        ("maxNewTokens", c_int64),
        ("stopTokens", c_void_p),
        ("stopTokenCount", c_int64),
        ("temperature", c_double),
        ("topK", c_int64),
        ("topP", c_double),
        ("minP", c_double),
        ("seed", c_uint64),
        ("hasSeed", c_int32),
        ("reportsLogProbabilities", c_int32),
        ("repetitionPenalty", c_double),
        ("presencePenalty", c_double),
        ("frequencyPenalty", c_double),
        ("biasedTokens", c_void_p),
        ("biases", c_void_p),
        ("biasCount", c_int64),
        ("mask", c_void_p),
        ("maskWords", c_int64),
        ("tag", c_uint64),
        ("tokensPerNews", c_int64),
    )


class LogProbabilities(ctypes.Structure):
    _fields_ = (
        ("chosen", c_float),
        ("alternatives", c_float * ALTERNATIVES),
        ("likeliest", c_int32 * ALTERNATIVES),
    )


class _Progress(ctypes.Structure):
    _fields_ = (("count", c_int64), ("reusedTokens", c_int64), ("finish", c_int))


@functools.cache
def _library() -> ctypes.CDLL:
    handle = pointer = c_void_p
    return load_library(
        "PartitaRuntime",
        {
            "partitaEngineCreate": (handle, [handle, handle, POINTER(_EngineOptions), pointer]),
            "partitaEngineStop": (None, [handle]),
            "partitaEngineDestroy": (None, [handle]),
            "partitaEngineGetInfo": (POINTER(_EngineInfo), [handle]),
            "partitaEngineGetMetrics": (handle, [handle, pointer]),
            "partitaEngineGetStatistic": (c_int64, [handle, c_int32, c_int]),
            "partitaEngineGetExecutable": (handle, [handle, c_int32]),
            "partitaEngineSubmit": (handle, [handle, pointer, c_int64, pointer]),
            "partitaEngineWaitForNews": (c_int64, [handle, pointer, c_int64]),
            "partitaRequestWait": (c_int32, [handle, c_int64, c_int32]),
            "partitaRequestRead": (handle, [handle, c_int64, pointer, pointer, POINTER(_Progress)]),
            "partitaRequestAllow": (handle, [handle, pointer, c_int64]),
            "partitaRequestCancel": (None, [handle]),
            "partitaRequestDestroy": (None, [handle]),
        },
    )


class Model(NamedTuple):
    program: Program
    parameters: Parameters


class Reading(NamedTuple):
    tokens: list[int]
    log_probabilities: list[LogProbabilities]
    reused_tokens: int
    finish: Finish


class Request:
    def __init__(self, handle: c_void_p) -> None:
        self._handle = handle
        # At exit, another thread may still be waiting for it.
        weakref.finalize(self, _library().partitaRequestDestroy, handle).atexit = False

    def wait(self, count: int) -> None:
        """Returns once that many tokens are unread, or the request has ended."""
        while not _library().partitaRequestWait(self._handle, count, _WAIT_MILLISECONDS):
            pass

    def read(self, with_probabilities: bool = False) -> Reading:
        capacity, progress = 64, _Progress()
        tokens: list[int] = []
        reports: list[LogProbabilities] = []
        while True:
            ids = (c_int64 * capacity)()
            rows = (LogProbabilities * capacity)() if with_probabilities else None
            check(_library().partitaRequestRead(self._handle, capacity, ids, rows, progress))
            tokens += ids[: progress.count]
            reports += rows[: progress.count] if rows else ()
            # The read after a failed request's last token raises its error.
            if progress.count < capacity and progress.finish != Finish.FAILED:
                return Reading(tokens, reports, progress.reusedTokens, Finish(progress.finish))

    def allow(self, address: int, words: int) -> None:
        check(_library().partitaRequestAllow(self._handle, address, words), BadRequest)

    def cancel(self) -> None:
        _library().partitaRequestCancel(self._handle)


class Engine:
    def __init__(
        self,
        model: Model,
        draft: Model | None = None,
        *,
        lender: object,
        drafts_ngrams: bool,
        max_running: int = 0,
        max_queue: int = 0,
        kept_tokens: int = 0,
    ) -> None:
        """`lender` keeps borrowed weights alive."""
        options = _EngineOptions(ctypes.sizeof(_EngineOptions))
        if draft:
            options.draftProgram = draft.program.handle
            options.draftParameters = draft.parameters.handle
        options.draftsNgrams, options.keptTokens = drafts_ngrams, kept_tokens
        options.maxRunning, options.maxQueue = max_running, max_queue
        self._handle = handle = c_void_p()
        destroy = _library().partitaEngineDestroy
        # This comes first, so that Ctrl-C cannot leave the engine without an owner.
        weakref.finalize(self, lambda _: destroy(handle), lender).atexit = False
        handles = model.program.handle, model.parameters.handle
        check(_library().partitaEngineCreate(*handles, options, ctypes.byref(self._handle)))
        info = _library().partitaEngineGetInfo(self._handle).contents
        self.vocabulary: int = info.vocabulary
        self.context: int = info.context
        self.device_count: int = info.deviceCount
        self.mesh_size: int = info.meshSize

    def submit(self, options: Sequence[RequestOptions]) -> list[Request]:
        count, size = len(options), ctypes.sizeof(c_void_p)
        handles = (c_void_p * count)()
        requests = [Request(c_void_p.from_buffer(handles, index * size)) for index in range(count)]
        listed = (RequestOptions * count)(*options)
        check(_library().partitaEngineSubmit(self._handle, listed, count, handles), BadRequest)
        return requests

    def wait_for_news(self) -> list[int]:
        """Returns the tags of requests, or none once the engine has stopped."""
        tags = (c_uint64 * 256)()
        return list(tags[: _library().partitaEngineWaitForNews(self._handle, tags, len(tags))])

    def metrics(self) -> Metrics:
        values = (c_int64 * len(Metrics._fields))()
        check(_library().partitaEngineGetMetrics(self._handle, values))
        return Metrics(*values)

    def statistic(self, device: int, statistic: Statistic) -> int:
        return int(_library().partitaEngineGetStatistic(self._handle, device, statistic))

    def executables(self) -> list[ExecutableReports]:
        """They are valid for as long as this object lives."""
        found: list[ExecutableReports] = []
        while handle := _library().partitaEngineGetExecutable(self._handle, len(found)):
            found.append(ExecutableReports(c_void_p(handle)))
        return found

    def stop(self) -> None:
        _library().partitaEngineStop(self._handle)
