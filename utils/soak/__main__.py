"""Sends a server mixed requests from many clients, with disconnects and bad ones among them.

Each request is first answered alone, and checked against transformers or its schema. Under load it
must get that answer again, streamed or not, and the server's resident size must stay flat.
Flags that are not listed go to `partita serve`.
"""

import argparse
import asyncio
import collections
import contextlib
import io
import json
import random
import sys
import tempfile
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from utils.soak.cases import BAD_REQUESTS, Case, Json, Reference, make_cases
from utils.soak.model import save_chat_model
from utils.soak.process import serving

_MIB = 1 << 20
_SAMPLES = 10
# Between the middle of the run, when the cache and the heap have filled, and its end.
_ALLOWED_GROWTH = 4 * _MIB


def _text_of(choice: Json) -> str:
    message = choice.get("message") or choice.get("delta") or {}
    arguments = "".join(call["function"]["arguments"] for call in message.get("tool_calls", ()))
    return arguments or message.get("content") or choice.get("text", "")


class _Soak:
    def __init__(self, session: aiohttp.ClientSession, rng: random.Random) -> None:
        self._session, self._rng = session, rng
        self.counts: collections.Counter[str] = collections.Counter()
        self.failures: list[str] = []
        self.sizes: list[float] = []

    async def ask(self, case: Case, is_streamed: bool) -> tuple[list[str], list[str], int]:
        """Each reply's text and finish reason, and the number of tokens."""
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        body = case.body | streaming if is_streamed else case.body
        async with self._session.post(case.path, json=body) as response:
            text = await response.text()
        if response.status != 200:
            raise AssertionError(f"{body} got {response.status} {text}")
        events = text.split("\n\n")[:-2] if is_streamed else [text]
        chunks = [json.loads(event.removeprefix("data: ")) for event in events]
        texts: dict[int, str] = collections.defaultdict(str)
        reasons = {}
        for choice in (choice for chunk in chunks for choice in chunk["choices"]):
            texts[choice["index"]] += _text_of(choice)
            reasons[choice["index"]] = choice["finish_reason"]
        order, tokens = sorted(texts), chunks[-1]["usage"]["total_tokens"]
        return [texts[i] for i in order], [reasons[i] for i in order], tokens

    async def _ask_badly(self) -> None:
        path, body, status = self._rng.choice(BAD_REQUESTS)
        headers = {"Content-Type": "application/json"}
        async with self._session.post(path, data=io.BytesIO(body), headers=headers) as response:
            if response.status != status or not (await response.json())["error"]["message"]:
                raise AssertionError(f"{body[:100]!r} got {response.status}, not {status}")

    async def _leave(self, case: Case) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._rng.choice([0.001, 0.02, 0.2])):
                await self.ask(
                    Case(case.kind, case.path, case.body | {"max_tokens": 200}), self._coin()
                )

    def _coin(self) -> bool:
        return self._rng.random() < 0.5

    async def send_one(self, case: Case, expected: object) -> None:
        (kind,) = self._rng.choices([case.kind, "bad", "disconnect"], [8, 1, 1])
        try:
            if kind == "bad":
                await self._ask_badly()
            elif kind == "disconnect":
                await self._leave(case)
            elif (answer := await self.ask(case, self._coin())) != expected:
                raise AssertionError(f"{case.body} got {answer}, but alone {expected}")
        except (AssertionError, aiohttp.ClientError, KeyError, TimeoutError) as error:
            self.failures.append(f"{kind}: {error!r}")
        self.counts[kind] += 1

    async def metrics(self) -> dict[str, float]:
        async with self._session.get("/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        return {sample.name: sample.value for family in families for sample in family.samples}

    async def check_idle(self) -> None:
        gauges = [
            "partita_queue_places",
            "partita_running",
            "partita_waiting",
            "partita_used_tokens",
        ]
        for _ in range(100):
            metrics = await self.metrics()
            if not (busy := {name: metrics[name] for name in gauges if metrics[name]}):
                return
            await asyncio.sleep(0.1)
        self.failures.append(f"the server is not idle at the end: {busy}")

    async def run(self, cases: list[Case], requests: int, clients: int) -> None:
        alone = [await self.ask(case, is_streamed=False) for case in cases]
        for case, (texts, _, _) in zip(cases, alone):
            case.check(texts)
        numbers = iter(range(1, requests + 1))

        async def client() -> None:
            for number in numbers:
                await self.send_one(*self._rng.choice(list(zip(cases, alone))))
                if number % max(requests // _SAMPLES, 1) == 0:
                    self.sizes.append((await self.metrics())["process_resident_memory_bytes"])
                    print(f"{number:6} requests, {self.sizes[-1] / _MIB:7.1f} MiB resident")

        await asyncio.gather(*(client() for _ in range(clients)))
        await self.check_idle()
        middle, last = max(self.sizes[: len(self.sizes) // 2 + 1]), self.sizes[-1]
        if last > middle + _ALLOWED_GROWTH:
            self.failures.append(f"memory grew from {middle / _MIB:.1f} to {last / _MIB:.1f} MiB")


async def _soak(
    url: str, cases: list[Case], rng: random.Random, flags: argparse.Namespace
) -> _Soak:
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        soak = _Soak(session, rng)
        await soak.run(cases, flags.requests, flags.clients)
    return soak


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__, allow_abbrev=False)
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="by default a tiny Llama")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--cases", type=int, default=64, help="how many distinct requests")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--no-reference",
        action="store_true",
        help="for a source that transformers cannot load; otherwise both compute in float32",
    )
    flags, server_flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as folder:
        if flags.source is None:
            save_chat_model(Path(folder))
        source, rng = flags.source or folder, random.Random(flags.seed)
        cases = list(
            make_cases(flags.cases, None if flags.no_reference else Reference(source), rng)
        )
        # A cache this small soon fills, so that requests wait and later growth is a leak.
        defaults = ["--cache-tokens=4096", *([] if flags.no_reference else ["--dtype=float32"])]
        with serving(source, *defaults, *server_flags) as (process, url):
            soak = asyncio.run(_soak(url, cases, rng, flags))
            process.terminate()
            if status := process.wait(60):
                soak.failures.append(f"SIGTERM ended the server with status {status}")

    print(", ".join(f"{count} {kind}" for kind, count in soak.counts.most_common()))
    print(*soak.failures[:20], f"{len(soak.failures)} failures", sep="\n")
    return int(bool(soak.failures))


if __name__ == "__main__":
    sys.exit(main())
