"""Bad requests, limits, keys and shutdown."""

import copy
import json
import random
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from scripted import HELLO, offering, wait_until

from partita.errors import Error
from partita.serving.api import Settings
from partita.serving.server import Server
from utils.soak.cases import BAD_REQUESTS, CHAT, COMPLETIONS

TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {}}]}
NO_SCHEMA = {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/nowhere"}}}


@pytest.mark.parametrize(
    "fields, param, words",
    [
        ({"messages": "Hi"}, "messages", "valid list"),
        ({"messages": [{"role": "king", "content": "a"}]}, "messages[0].role", "'user'"),
        ({"messages": [{"role": "user"}]}, "messages[0]", "needs content"),
        ({"messages": [IMAGE]}, "messages[0].content", "only parts of text"),
        ({"messages": [{"role": "user", "content": "a " * 9000}]}, "messages", "is 2000 tokens"),
        ({"max_tokens": 2000}, "messages", "may have 2000"),
        ({"max_tokens": 0}, "max_tokens", "greater than or equal to 1"),
        ({"temperature": "1"}, "temperature", "valid number"),
        ({"n": 17}, "n", "the queue holds 16"),
        ({"stop": [""]}, "stop[0]", "at least 1"),
        ({"logit_bias": {"9999": 1}}, "logit_bias", "token 9999"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"temprature": 1}, "temprature", "not supported"),
        ({"tools": [TOOL, TOOL]}, "tools", "same name"),
        ({"tool_choice": "required"}, "tool_choice", "no tools"),
        ({"response_format": NO_SCHEMA}, "response_format", "nowhere"),
    ],
)
def test_an_error_names_its_parameter(served, engine, fields, param, words):
    status, answer = served.send({"messages": HELLO} | fields, CHAT)
    error = answer["error"]
    assert (status, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert words in error["message"] and not engine.requests


def test_bad_requests_harm_no_other(served, engine):
    engine.say("The river")
    engine.hold_after = 1
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(served.chat)
        wait_until(lambda: engine.requests)
        for path, body, expected in [*BAD_REQUESTS, (CHAT, b"[" * 9999, 400), (CHAT, b"\xff", 400)]:
            status, answer = served.send(body, path)
            assert status == expected and set(answer["error"]) == {
                "message",
                "type",
                "param",
                "code",
            }
        engine.release()
        assert running.result().choices[0].message.content == "The river"


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def test_no_damaged_request_is_the_servers_fault(served):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turns = [
        {"role": "user", "content": [{"type": "text", "text": "a"}]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "b"},
    ]
    schema = {"type": "json_schema", "json_schema": {"schema": {"enum": [1]}}}
    choice = {"type": "function", "function": {"name": "f"}}
    bodies = {
        CHAT: {"messages": turns, "tools": [TOOL], "tool_choice": choice, "stop": ["a"]},
        COMPLETIONS: {"prompt": [[1], [2]], "response_format": schema, "logit_bias": {"1": 1}},
    }
    values = [None, True, -1, 10**30, 0.5, "", "a", [], [[]], [None], {}, {"type": []}]
    rng = random.Random(0)
    for path in [CHAT, CHAT, COMPLETIONS] * 80:
        body = copy.deepcopy(bodies[path])
        parent, key = rng.choice(list(_places(body)))
        parent[key] = rng.choice(values)
        assert served.send(body | {"max_tokens": 2}, path)[0] in (200, 400), body


def test_a_body_needs_no_type_and_may_have_a_byte_order_mark(served):
    body = json.dumps({"prompt": "a"}).encode("utf-8-sig")
    assert served.send(body, **{"Content-Type": "application/x-www-form-urlencoded"})[0] == 200


def test_a_body_in_chunks_has_the_same_limit(served):
    status, answer = served.send(iter([b" " * 600_000] * 2))
    assert status == 413 and "1048576 bytes" in answer["error"]["message"]


def test_a_full_queue_refuses_until_it_has_room(served, engine):
    engine.hold_after = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(served.chat, n=16)
        wait_until(lambda: len(engine.requests) == 16)
        with pytest.raises(openai.RateLimitError, match="queue of 16"):
            served.chat()
        engine.release()
        running.result()
    wait_until(lambda: served.send({"prompt": "a"})[0] == 200)


def test_a_key_guards_all_but_health(engine):
    with offering(engine, api_key="right") as served:
        with pytest.raises(openai.AuthenticationError):
            served.chat()
        assert served.send(None, "/metrics", "GET")[0] == 401
        assert served.send(None, "/health", "GET")[0] == 200
        assert served.client.with_options(api_key="right").models.list().data


def test_without_a_key_web_pages_are_refused(served):
    assert served.send({"prompt": "a"}, Origin="http://page.invalid")[0] == 403
    assert served.send({"prompt": "a"}, Host="page.invalid")[0] == 403
    assert served.send({"prompt": "a"}, Host="localhost:1")[0] == 200


def test_a_port_in_use_is_named(served):
    port = int(served.server.url.rpartition(":")[2])
    with pytest.raises(Error, match=f"cannot listen on 127.0.0.1 port {port}"):
        Server("127.0.0.1", port, Settings(1, 1))


def test_draining_finishes_what_runs_and_refuses_the_rest(engine):
    engine.say("The river")
    engine.hold_after = 1
    with ThreadPoolExecutor(2) as pool:
        with offering(engine) as served:
            running = pool.submit(served.chat)
            wait_until(lambda: engine.requests)
            draining = pool.submit(served.server.drain)
            wait_until(lambda: served.send(None, "/health", "GET")[0] == 503)
            assert served.send({"prompt": "a"})[0] == 503 and not draining.done()
            engine.release()
            draining.result()
        assert running.result().choices[0].message.content == "The river"
