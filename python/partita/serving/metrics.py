"""What `/metrics` tells Prometheus."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

if TYPE_CHECKING:
    from partita.engine import Engine

# Fields of `Engine.metrics()`.
_GAUGES = {
    "running": "Requests in the batch",
    "waiting": "Requests that wait for room in the batch or the cache",
    "cache_tokens": "Tokens that the cache can hold",
    "used_tokens": "Room in the cache that requests hold",
    "kept_tokens": "Room in the cache that holds prefixes for reuse",
}
_COUNTERS = {
    "finished_requests": "Requests that reached a stop token or their length",
    "cancelled_requests": "Requests ended by a disconnect, a stop string or a last tool call",
    "failed_requests": "Requests whose step failed",
    "prompt_tokens": "Tokens in prompts",
    "reused_tokens": "Tokens of prompts that were found in the cache",
    "generated_tokens": "Tokens generated",
    "preemptions": "Times that a request had to give up its room",
    "steps": "Steps of the model",
    "drafted_tokens": "Tokens proposed by speculation",
    "accepted_tokens": "Proposed tokens that were right",
}
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class _EngineCollector(Collector):
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        values = self._engine.metrics()
        for name, meaning in _GAUGES.items():
            yield GaugeMetricFamily(f"partita_{name}", meaning, getattr(values, name))
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"partita_{name}", meaning, getattr(values, name))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=registry)
        self.responses = prometheus_client.Counter(
            "partita_http_responses",
            "Responses; 499 stands for a client that left",
            ["route", "status"],
            registry=registry,
        )
        self.queued = prometheus_client.Gauge(
            "partita_queue_places", "Places of the queue that are taken", registry=registry
        )
        self.first_output = prometheus_client.Histogram(
            "partita_first_output_seconds",
            "From a request to the first of its stream",
            buckets=_SECONDS,
            registry=registry,
        )
        self.duration = prometheus_client.Histogram(
            "partita_request_seconds",
            "From a request to the last of its reply",
            buckets=_SECONDS,
            registry=registry,
        )

    def watch(self, engine: "Engine") -> None:
        self.registry.register(_EngineCollector(engine))
