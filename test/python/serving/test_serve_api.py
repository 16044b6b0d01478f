"""OpenAI's API, through OpenAI's client."""

import json

import openai
import pydantic
import pytest
from prometheus_client.parser import text_string_to_metric_families
from scripted import HELLO, wait_until

TEXT = "Übersetze: 你好, 世界 🙂🙃. The river runs to the sea."


def test_chat(served, engine):
    engine.say(TEXT)
    assert served.chat_both_ways() == (TEXT, [], "stop")
    answer = served.chat()
    assert answer.object == "chat.completion" and answer.model == "tiny"
    prompt = engine.tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    assert engine.requests[-1].prompt == prompt
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(prompt), len(engine.script) + 1)
    assert usage.prompt_tokens_details.cached_tokens == 2

    *chunks, last = served.chat(stream=True, stream_options={"include_usage": True})
    assert chunks[0].choices[0].delta.role == "assistant"
    assert last.usage == usage and not last.choices


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_a_limit_ends_the_reply(served, engine, name):
    engine.say("The river runs to the sea")
    text = engine.tokenizer.decode(engine.script[:3])
    assert served.chat_both_ways(**{name: 3}) == (text, [], "length")


def test_a_stop_string_ends_the_reply_and_its_request(served, engine):
    engine.say(TEXT)
    assert served.chat_both_ways(stop=["你们", "界 🙂"]) == ("Übersetze: 你好, 世", [], "stop")
    assert all(request.is_cancelled for request in engine.requests)
    assert served.chat_both_ways(stop="sea.!")[0] == TEXT


def test_a_special_token_adds_no_text_but_may_stop(served, engine):
    engine.say("a<|q|>b")
    assert served.chat_both_ways()[0] == "ab"
    assert served.chat_both_ways(stop="<|q|>")[0] == "a"


def test_settings_reach_the_engine(served, engine):
    own = {"top_k": 5, "min_p": 0.1, "repetition_penalty": 1.5}
    shared = {"temperature": 0.5, "top_p": 0.9, "presence_penalty": 1, "frequency_penalty": -1}
    served.chat(n=2, seed=7, logit_bias={"3": -100}, user=None, extra_body=own, **shared)
    for copy, request in enumerate(engine.requests):
        expected = own | shared | {"seed": 7 + copy, "logit_bias": {3: -100}}
        assert {key: request.settings[key] for key in expected} == expected


def test_parameters_that_change_no_reply_are_taken(served, engine):
    engine.say(TEXT)
    unused = {"store": True, "service_tier": "flex", "prompt_cache_retention": "24h"}
    tool = {"type": "function", "function": {"name": "f", "return": {"type": "string"}}}
    assert served.chat_both_ways(tools=[tool], **unused)[0] == TEXT


def test_the_engine_is_heard_less_often_if_no_token_matters(served, engine):
    served.chat()
    served.chat(stop="a")
    list(served.chat(stream=True))
    assert [x.settings["event_tokens"] > 1 for x in engine.requests] == [True, False, False]


def test_completions_of_several_prompts(served, engine):
    engine.say(" sea")
    answer = served.complete(["The", "A"], n=2, echo=True)
    texts = ["The sea", "The sea", "A sea", "A sea"]
    assert [(x.index, x.text) for x in answer.choices] == list(enumerate(texts))
    prompts = engine.tokenizer(["The", "A"])["input_ids"]
    assert [x.prompt for x in engine.requests[::2]] == prompts
    assert answer.usage.prompt_tokens == sum(map(len, prompts))
    assert engine.requests[0].settings["max_new_tokens"] == 16

    streamed = [""] * 4
    for chunk in served.complete([[5, 6], [7]], n=2, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == [" sea"] * 4 and engine.requests[-1].prompt == [7]


def test_logprobs(served, engine):
    engine.say("The 世 river")
    scores = served.chat(logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert b"".join(bytes(x.bytes) for x in scores).decode() == "The 世 river"
    assert {tuple(y.logprob for y in x.top_logprobs) for x in scores} == {(-0.5, -9999)}
    chunks = served.chat(logprobs=True, top_logprobs=2, stream=True)
    assert [y for x in chunks if (z := x.choices[0].logprobs) for y in z.content] == scores

    engine.say("The river runs")
    old = served.complete(logprobs=1, stop=" runs").choices[0].logprobs
    assert (old.tokens, old.text_offset) == (["The", " river"], [0, 3])
    assert old.top_logprobs == [{"The": -0.5}, {" river": -0.5}]


class Place(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=6)
    days: list[bool] = pydantic.Field(max_length=3)
    height: int = pydantic.Field(ge=-5, le=900)


def test_a_schema_confines_a_model_that_ignores_it(served, engine):
    answer = served.client.chat.completions.parse(
        model="tiny", messages=HELLO, response_format=Place, n=8, seed=1
    )
    assert len({x.message.parsed.model_dump_json() for x in answer.choices}) > 4


def test_a_schema_allows_what_fits_it(served, engine):
    engine.say(text := json.dumps({"city": "東京", "days": [1, None]}, ensure_ascii=False))
    assert served.chat_both_ways(response_format={"type": "json_object"}) == (text, [], "stop")


def test_models_and_health(served):
    assert [x.id for x in served.client.models.list()] == ["tiny"]
    assert served.client.models.retrieve("tiny").max_model_len == 2000
    with pytest.raises(openai.NotFoundError):
        served.client.models.retrieve("other/model")
    assert served.send(None, "/health", "GET") == (200, {"status": "ok"})


def test_metrics_hold_nothing_of_a_users(served, engine):
    served.chat()
    served.send({"model": "secret", "prompt": "secret"})
    served.send(None, "/v1/models/secret", "GET")
    served.send(None, "/secret", "GET")
    connection = served.start(None, "/metrics", "GET")
    text = connection.getresponse().read().decode()
    connection.close()
    assert "secret" not in text
    samples = [x for family in text_string_to_metric_families(text) for x in family.samples]
    values = {(x.name, *x.labels.values()): x.value for x in samples}
    assert values["partita_generated_tokens_total",] == len(engine.requests)
    assert values["partita_http_responses_total", "/v1/completions", "404"] == 1
    assert values["partita_request_seconds_count",] >= 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels(served, engine, stream):
    engine.hold_after = 0
    connection = served.start({"prompt": "a", "n": 2, "stream": stream})
    wait_until(lambda: len(engine.requests) == 2)
    connection.close()
    wait_until(lambda: all(request.is_cancelled for request in engine.requests))


def test_a_failed_step_is_told(served, engine):
    engine.say("The river runs")
    engine.hold_after, engine.has_failed = 1, True
    with pytest.raises(openai.InternalServerError, match="the device was lost"):
        served.chat()
    with pytest.raises(openai.APIError, match="the device was lost"):
        list(served.chat(stream=True))
