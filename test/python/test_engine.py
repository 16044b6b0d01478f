"""Requests, their settings and their ends. The scheduler's policy is tested in test/unit/Engine."""

import collections
import os
import queue
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from decoders import VOCABULARY, decoder, greedy, prompts_of
from driver_calls import take_calls

import partita
from partita.errors import BadRequest, QueueFull, TooLong

TWO_STAGES = {"model.layers.1": 1, "": 0}


def llama(**settings):
    return decoder("llama", **{"num_hidden_layers": 2, "max_position_embeddings": 4096} | settings)


def mask_of(*tokens):
    return sum(1 << token for token in tokens).to_bytes(VOCABULARY // 8, "little")


@pytest.fixture(scope="module")
def model():
    return llama()


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    partita.Engine(model, target="host", device_map=TWO_STAGES, cache_tokens=4096).save(folder)
    return folder


@pytest.fixture
def engine(saved):
    with partita.Engine(saved) as engine:
        yield engine


def test_threads_share_an_engine(model, engine):
    prompts = prompts_of(1, 33, 600, 5, 64, 17)
    expected = greedy(model, prompts, 8)
    with ThreadPoolExecutor(6) as pool:
        streams = pool.map(lambda prompt: list(engine.stream(prompt, 8)), prompts)
        assert engine.generate(prompts, 8) == list(streams) == expected
    assert engine.generate(torch.tensor([prompts[1]]), 8) == [expected[1]]
    report = engine.report()
    assert report.reused_tokens == 32 and report.transfers and not report.fallbacks
    assert all(device.kernels for device in report.devices) and len(report.devices) == 2
    assert report.placement["model.layers.1.mlp.up_proj.weight"] == (1,)
    assert engine.metrics().used_tokens == 0


def test_requests_take_turns_in_a_small_cache(model, saved):
    engine, prompts = partita.Engine(saved, cache_tokens=160), prompts_of(30, 31, 29)
    with pytest.raises(TooLong, match=r"request 1: .* the cache holds 160 tokens"):
        engine.generate(prompts_of(3, 160), 1)
    assert engine.generate(prompts, 40) == greedy(model, prompts, 40)
    assert len(engine.generate(prompts_of(150))[0]) == 10


def test_penalties_and_biases_follow_their_definitions(model, engine):
    (prompt,), expected = prompts_of(9), []
    for _ in range(12):
        logits = model(torch.tensor([prompt + expected])).logits[0, -1].detach()
        seen = list({*prompt, *expected})
        logits[seen] = torch.where(logits > 0, logits / 1.3, logits * 1.3)[seen]
        for token, count in collections.Counter(expected).items():
            logits[token] -= 0.25 * count - 2
        logits[7] += 1.5
        expected.append(logits.argmax().item())
    penalties = {"repetition_penalty": 1.3, "presence_penalty": -2, "frequency_penalty": 0.25}
    assert engine.generate([prompt], 12, logit_bias={7: 1.5}, **penalties) == [expected]


def test_draws_follow_the_distribution(model, engine):
    (prompt,) = prompts_of(6)
    expected = (model(torch.tensor([prompt])).logits[0, -1].detach() / 0.8).softmax(0)
    expected[expected < 0.2 * expected.max()] = 0
    drawn = torch.tensor(engine.generate([prompt] * 3000, 1, temperature=0.8, min_p=0.2))
    shares = drawn.flatten().bincount(minlength=VOCABULARY) / 3000
    assert (
        not shares[expected == 0].any() and (shares - expected / expected.sum()).abs().max() < 0.05
    )


def test_a_seed_ignores_neighbours_and_guesses(model, saved, engine):
    prompt, *others = [[5, 6, 7] * 4, *prompts_of(40, 3)]
    settings = {"max_new_tokens": 50, "temperature": 0.3, "top_k": 3, "top_p": 0.9, "seed": 3}
    settings["logit_bias"] = {5: 9, 6: 9, 7: 9}
    (alone,) = engine.generate([prompt], **settings)
    assert alone != engine.generate([prompt], **settings | {"seed": 4})[0]
    for draft in (None, "ngram", saved):
        with partita.Engine(saved, draft=draft) as other:
            assert other.generate([*others, prompt], **settings)[-1] == alone
            assert bool(other.metrics().accepted_tokens) == bool(draft)


def test_a_stop_token_ends_the_output(engine):
    prompts = prompts_of(4)
    (whole,) = engine.generate(prompts, 9)
    assert engine.generate(prompts, 9, stop_tokens=[whole[3]]) == [
        whole[: whole.index(whole[3]) + 1]
    ]
    assert engine.generate(prompts, 0) == [[]] and engine.generate([]) == []


def test_masks_and_log_probabilities(model, engine):
    (tokens,), events = prompts_of(5), queue.SimpleQueue()
    request = engine.submit(
        tokens, 4, logprobs=3, mask=mask_of(0, 1), on_event=lambda: events.put(1)
    )
    for step in range(4):
        events.get(timeout=60)
        (token,) = request.read(wait=False)
        expected = model(torch.tensor([tokens])).logits[0, -1].detach().log_softmax(0)
        assert token.id == 2 * step + expected[2 * step : 2 * step + 2].argmax()
        assert token.logprob == pytest.approx(expected[token.id].item(), abs=1e-4)
        ids, values = zip(*token.alternatives, strict=True)
        assert list(ids) == expected.topk(3).indices.tolist()
        assert values == pytest.approx(expected.topk(3).values.tolist(), abs=1e-4)
        tokens.append(token.id)
        request.allow(mask_of(2 * step + 2, 2 * step + 3))
    assert request.finish_reason == "length"


def test_events_may_wait_for_several_tokens(engine):
    events = queue.SimpleQueue()
    request = engine.submit([1], 300, on_event=lambda: events.put(1), event_tokens=1000)
    events.get(timeout=60)
    assert len(request.read(wait=False)) == 300


@pytest.mark.parametrize(
    ("prompts", "settings", "message"),
    [
        ([1, 2], {}, "put a single prompt in a list"),
        (["text"], {}, "not text"),
        ([[]], {}, "the prompt is empty"),
        ([[1], [1.5]], {}, "prompt 1 must be a list of token ids"),
        (numpy.array([[1, VOCABULARY]]), {}, "token 1 of the prompt is 96"),
        ([[1]], {"max_new_tokens": -1}, "must not be negative"),
        ([[1]], {"temperature": float("nan")}, "the temperature is nan"),
        ([[1]], {"top_p": 1.5}, "top-p is 1.5"),
        ([[1]], {"seed": "7"}, "seed must be a whole number"),
        ([[1]], {"do_sample": True}, "unknown setting 'do_sample'"),
        ([[1]], {"logit_bias": {-1: 1}}, "token 0 of the logit biases is -1"),
    ],
)
def test_a_bad_request_is_refused(engine, prompts, settings, message):
    with pytest.raises(BadRequest, match=message):
        engine.generate(prompts, **settings)
    assert engine.metrics().prompt_tokens == 0


def test_a_dropped_request_makes_room(saved):
    engine = partita.Engine(saved, max_running=1, max_queue=1)
    held, stream = engine.submit([1], mask=mask_of(1)), engine.stream([2], 3)
    with pytest.raises(QueueFull):
        engine.submit([3])
    del held
    assert len(list(stream)) == 3 and engine.metrics().cancelled_requests == 1


def test_ctrl_c_cancels_only_its_own_call(saved):
    engine = partita.Engine(saved, max_running=1)
    held = engine.submit([1], 2, mask=mask_of(1))
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        engine.generate([[2], [3]], 5)
    assert engine.metrics().cancelled_requests == 2
    assert held.read()[0].id == 1 and held.finish_reason is None


def test_closing_ends_those_who_wait(saved):
    engine = partita.Engine(saved, max_running=1)
    held, stream = engine.submit([1], mask=mask_of(1)), engine.stream([2], 5)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(engine.generate, [[2]], 5), pool.submit(list, stream)]
        engine.close()
        for call in calls:
            with pytest.raises(partita.Error, match=r"the engine (is closed|has stopped)"):
                call.result()
    held.read()
    assert held.finish_reason == "cancelled" and len(engine.report().devices) == 2


def test_an_engine_lives_as_long_as_its_requests(saved):
    engine = partita.Engine(saved)
    alive, stream = weakref.ref(engine), engine.stream([1], 5)
    del engine
    assert alive() and len(list(stream)) == 5
    assert not alive()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_its_own(saved, engine):
    expected, busy = engine.generate([[1]], 5), engine.stream([2], 2000)
    if not (child := os.fork()):
        try:
            with pytest.raises(partita.Error, match="forked"):
                engine.generate([[1]], 5)
            engine.close()
            os._exit(partita.Engine(saved).generate([[1]], 5) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and len(list(busy)) == 2000


def test_a_decode_step_is_one_graph_launch(model, saved, gpu_target, monkeypatch):
    monkeypatch.setenv("PARTITA_CUDA_GRAPHS", "strict")
    engine = partita.Engine(saved, target=gpu_target)
    for prompts in (prompts_of(2, 3, 4, 5, 6, 7, 8, 9), prompts_of(3, 4, 5, 6, 7, 8), [[4]]):
        assert engine.generate(prompts, 4) == greedy(model, prompts, 4)
    if gpu_target == "sim":
        engine.generate([[5]], 12)
        take_calls()
        engine.generate([[6]], 5)
        calls = take_calls()
        assert calls["cuGraphLaunch"] == 5 and not calls["cuLaunchKernel"] + calls["cuMemAlloc_v2"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "placement",
    [
        {"tensor_parallel": 2},
        {"tensor_parallel": 2, "device_map": TWO_STAGES},
        {"device_map": {"model.layers.1": "cpu", "": 0}},
        {"device_map": "balanced", "devices": 2},
    ],
)
def test_placements(model, target, placement):
    engine, prompts = partita.Engine(model, target=target, **placement), prompts_of(3, 40, 9)
    assert engine.generate(prompts, 6) == greedy(model, prompts, 6)
    report = engine.report()
    assert all(device.kernels for device in report.devices)
    assert bool(report.collectives) == ("tensor_parallel" in placement)


def test_neighbours_change_no_bit_on_host():
    """In 16 bits, any other order of a sum soon changes a drawn token."""
    sizes = {"hidden_size": 256, "intermediate_size": 600, "head_dim": 64}
    model = llama(dtype=torch.bfloat16, initializer_range=0.05, **sizes)
    prompt, *others = prompts_of(300, 490, 1, 9, 70)

    def reply(neighbours):
        with partita.Engine(model, target="host") as engine:
            asked = [*neighbours, prompt]
            requests = [engine.submit(x, 40, logprobs=0, temperature=1, seed=3) for x in asked]
            return [token[:2] for some in iter(requests[-1].read, []) for token in some]

    assert reply(others) == reply([])
