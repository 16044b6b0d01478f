"""An engine that says what a test tells it to, and a server in this process to offer it."""

import collections
import contextlib
import http.client
import json
import random
import time

import numpy
import openai

from partita.errors import Error
from partita.serving.api import Settings
from partita.serving.jobs import JobMaker
from partita.serving.server import Server

Token = collections.namedtuple("Token", "id logprob alternatives")
HELLO = [{"role": "user", "content": "Hello"}]


class ScriptedRequest:
    """Follows its script for as long as the mask allows, and then takes any allowed token."""

    def __init__(self, engine, prompt, settings):
        self.prompt, self.settings = prompt, settings
        self.finish_reason, self.reused_tokens, self.is_cancelled = None, 2, False
        self._engine, self._script = engine, collections.deque(engine.script)
        self._rng, self._count = random.Random(settings["seed"] or 0), 0
        self._mask, self._is_masked = settings["mask"], settings["mask"] is not None
        self.wake = settings["on_event"]
        self.wake()

    def read(self, wait):
        assert not wait
        is_held = self._engine.hold_after is not None and self._count >= self._engine.hold_after
        if is_held and self._engine.has_failed:
            raise Error("the device was lost")
        if is_held or self.finish_reason or (self._is_masked and self._mask is None):
            return []
        id, wanted = self._choose(), self.settings["logprobs"]
        self._count += 1
        if id in self.settings["stop_tokens"]:
            self.finish_reason = "stop"
        elif self._count == self.settings["max_new_tokens"]:
            self.finish_reason = "length"
        elif not self._is_masked:
            self.wake()
        if wanted is None:
            return [Token(id, None, [])]
        return [Token(id, -0.5, [(id, -0.5), (65, -numpy.inf)][:wanted])]

    def _choose(self):
        id = self._script.popleft() if self._script else self._engine.stop_tokens[0]
        if not self._is_masked:
            return id
        assert len(self._mask) == 4 * -(-self._engine.vocabulary // 32)
        allowed = numpy.unpackbits(numpy.frombuffer(self._mask, "u1"), bitorder="little")
        self._mask = None
        return id if allowed[id] else int(self._rng.choice(allowed.nonzero()[0]))

    def allow(self, mask):
        self._mask = mask
        self.wake()

    def cancel(self):
        self.is_cancelled = self.finish_reason is None


class _Metrics(int):
    def __getattr__(self, name):
        return int(self)


class ScriptedEngine:
    def __init__(self, folder, tokenizer):
        self.text_folder, self.tokenizer, self.context = folder, tokenizer, 2000
        # Padded, as most models' are.
        self.vocabulary = len(tokenizer) // 64 * 64 + 64
        self.stop_tokens = (tokenizer.eos_token_id,)
        self.reset()

    def reset(self):
        self.script, self.requests, self.hold_after, self.has_failed = [], [], None, False

    def say(self, text):
        self.script = self.tokenizer.encode(text, add_special_tokens=False)

    def release(self):
        self.hold_after = None
        for request in self.requests:
            request.wake()

    def submit(self, prompt, **settings):
        self.requests.append(ScriptedRequest(self, prompt, settings))
        return self.requests[-1]

    def metrics(self):
        return _Metrics(len(self.requests))

    @property
    def last_prompt(self):
        return self.tokenizer.decode(self.requests[-1].prompt)


class Served:
    def __init__(self, server, engine, jobs):
        self.server, self.engine, self.jobs = server, engine, jobs
        self.client = client_for(server.url)

    def chat(self, messages=HELLO, **parameters):
        return self.client.chat.completions.create(model="tiny", messages=messages, **parameters)

    def complete(self, prompt="Hello", **parameters):
        return self.client.completions.create(model="tiny", prompt=prompt, **parameters)

    def chat_both_ways(self, **parameters):
        """The reply's text, calls and finish reason, which its stream must add up to."""
        whole = self.chat(**parameters).choices[0]
        calls = [(x.function.name, x.function.arguments) for x in whole.message.tool_calls or ()]
        text, names, arguments = "", {}, collections.defaultdict(str)
        for chunk in self.chat(stream=True, **parameters):
            (choice,) = chunk.choices
            text += choice.delta.content or ""
            for part in choice.delta.tool_calls or ():
                assert bool(part.id) == bool(part.function.name) == (part.index not in names)
                names.setdefault(part.index, part.function.name)
                arguments[part.index] += part.function.arguments
        answer = text, list(zip(names.values(), arguments.values())), choice.finish_reason
        assert answer == (whole.message.content or "", calls, whole.finish_reason)
        return answer

    def connect(self):
        return http.client.HTTPConnection(self.server.url.removeprefix("http://"), timeout=60)

    def start(self, body, path="/v1/completions", method="POST", **headers):
        connection = self.connect()
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, {"Content-Type": "application/json"} | headers)
        return connection

    def send(self, *arguments, **keywords):
        with contextlib.closing(self.start(*arguments, **keywords)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)


_HTTP_CLIENT = openai.DefaultHttpxClient(trust_env=False)


def client_for(url):
    return openai.OpenAI(
        base_url=f"{url}/v1", api_key="key", max_retries=0, timeout=120, http_client=_HTTP_CLIENT
    )


@contextlib.contextmanager
def offering(engine, chat_template=None, max_queue=16, max_body_bytes=1 << 20, api_key=None):
    settings = Settings(max_queue, max_body_bytes, api_key)
    jobs = JobMaker(engine, chat_template)
    with contextlib.closing(jobs), Server("127.0.0.1", 0, settings) as server:
        server.offer(engine, jobs, ["tiny"])
        yield Served(server, engine, jobs)


def wait_until(condition):
    for _ in range(12000):
        if condition():
            return
        time.sleep(0.005)
    raise AssertionError("it never happened")
