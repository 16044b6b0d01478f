"""`generate` over the default cache, which grows in place."""

import copy
import weakref

import pytest
import torch
import transformers
from comparison import assert_close_in_norm, compile_strictly
from models import build, even_map, tokens

from partita.generation import buckets


def _generate_both(compiled, reference, prompt, ours=None, theirs=None, **settings):
    settings |= {"do_sample": False, "return_dict_in_generate": True, "output_logits": True}
    actual = compiled.generate(prompt, past_key_values=ours, **settings)
    expected = reference.generate(prompt, past_key_values=theirs, **settings)
    assert torch.equal(actual.sequences.cpu(), expected.sequences)
    assert_close_in_norm(torch.stack(actual.logits), torch.stack(expected.logits))
    for a, b in zip(actual.past_key_values.layers, expected.past_key_values.layers, strict=True):
        assert type(a) is type(b)
        assert a.get_seq_length() == b.get_seq_length()
        assert_close_in_norm(a.keys, b.keys)
        assert_close_in_norm(a.values, b.values)
    return actual, expected


@pytest.mark.parametrize("family", ["llama", pytest.param("gemma2", marks=pytest.mark.exhaustive)])
def test_two_graphs_serve_every_batch_and_length(family, one_target, monkeypatch):
    monkeypatch.setattr(buckets, "_LEAST_ROOM", 3)
    model, _ = build(family)
    reference, compiled = copy.deepcopy(model), compile_strictly(model, one_target, even_map(model))
    for batch, length in ((1, 6), (3, 9), (2, 2), (1, 1)):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[1:, :1] = 0
        _generate_both(
            compiled, reference, tokens(batch, length), attention_mask=mask, max_new_tokens=11
        )
    _generate_both(compiled, reference, tokens(1, 5), num_beams=2, max_new_tokens=5)
    assert compiled.report().compilations == 2


def test_a_window_holds_only_its_rows_and_a_cache_can_be_continued(one_target, monkeypatch):
    monkeypatch.setattr(buckets, "_LEAST_ROOM", 3)
    model, _ = build("mistral")
    reference, compiled = copy.deepcopy(model), compile_strictly(model, one_target)
    ours, theirs = _generate_both(compiled, reference, tokens(1, 7), max_new_tokens=20)
    assert compiled.report().compilations == 2
    keys = ours.past_key_values.layers[0].keys
    assert keys.untyped_storage().nbytes() < 3 * keys.nbytes
    caches = ours.past_key_values, theirs.past_key_values
    _generate_both(compiled, reference, theirs.sequences, *caches, max_new_tokens=4)


def test_no_token_copies_the_cache_and_a_processor_may_read_it(one_target):
    model, _ = build("llama")
    cache, seen = transformers.DynamicCache(config=model.config), []

    def read_cache(ids, scores):
        keys = cache.layers[1].keys
        seen.append((keys.shape[2] == ids.shape[1], keys.data_ptr(), keys, keys.clone()))
        return scores

    compiled, threads = compile_strictly(model, one_target), torch.get_num_threads()
    compiled.generate(
        tokens(1, 4), past_key_values=cache, logits_processor=[read_cache], max_new_tokens=9
    )
    assert torch.get_num_threads() == threads
    assert all(is_current and torch.equal(now, then) for is_current, _, now, then in seen)
    assert len({address for _, address, _, _ in seen[1:]}) == 1


def _filled_buckets():
    cache = transformers.DynamicCache()
    for layer in range(3):
        cache.update(torch.randn(1, 2, 4, 8), torch.randn(1, 2, 4, 8), layer)
    return cache, buckets.Buckets(cache, lambda *_, **__: ({}, ()))


def _add_tokens(room, count):
    mask = torch.ones(1, room.cache.get_seq_length() + count, dtype=torch.int64)
    room.call({"attention_mask": mask, "position_ids": mask[:, -count:]})


@pytest.mark.parametrize("allocations", [0, 3])
def test_a_cache_survives_running_out_of_memory_as_it_grows(allocations, monkeypatch):
    (cache, room), with_room, left = _filled_buckets(), buckets._with_room, iter(range(allocations))
    before = copy.deepcopy(cache)

    def allocate(*args):
        if next(left, None) is None:
            raise MemoryError
        return with_room(*args)

    monkeypatch.setattr(buckets, "_with_room", allocate)
    with pytest.raises(MemoryError):
        _add_tokens(room, 1)
    room.catch_up()
    for a, b in zip(cache.layers, before.layers, strict=True):
        assert type(a) is type(b)
        assert torch.equal(a.keys, b.keys)
        assert torch.equal(a.values, b.values)


def test_a_growing_cache_holds_only_one_layer_twice(monkeypatch):
    (_, room), with_room, made, alive = _filled_buckets(), buckets._with_room, [], []

    def allocate(*args):
        made.append(weakref.ref(rows := with_room(*args)))
        alive.append(sum(x() is not None for x in made))
        return rows

    monkeypatch.setattr(buckets, "_with_room", allocate)
    _add_tokens(room, 1)
    _add_tokens(room, 100)
    assert (len(made), max(alive)) == (12, 8)
