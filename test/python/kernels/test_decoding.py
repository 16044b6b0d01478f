"""What a step of decoding is made of: norms in products, groups of kernels, split attention."""

import pytest
import torch
from cases import Cases, check_sizes, eager_result, sample
from comparison import assert_matches, compile_strictly
from torch.nn import functional as F
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

import partita

DTYPES = [torch.float32, torch.bfloat16]


def weight(*shape, dtype):
    return sample(*shape, dtype=dtype, scale=shape[-1] ** -0.5)


def gated_block(x, gain, gate, up, down):
    normed = F.rms_norm(x, gain.shape, gain, 1e-5)
    return x + F.linear(F.silu(F.linear(normed, gate)) * F.linear(normed, up), down)


def projections(x, gain, bias, *weights):
    normed = F.layer_norm(x, gain.shape, gain, bias)
    return [normed @ w for w in weights]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_rows_computed_by_their_products(target, dtype):
    # Eager rounds between the steps, as we do.
    cases = Cases(eager_result)
    for rows, width, inner in [(1, 64, 96), (1, 1031, 37), (3, 40, 56)]:
        x, gain = sample(rows, width, dtype=dtype), sample(width, dtype=dtype)
        weights = [weight(*s, dtype=dtype) for s in [(inner, width)] * 2 + [(width, inner)]]
        cases.add(gated_block, x, gain, *weights)
    # A row too long for a block's registers, and matrices that need blocks of different sizes.
    x, gain, bias = (sample(*s, 9001, dtype=dtype) for s in [(1,), (), ()])
    cases.add(projections, x, gain, bias, *(weight(n, 9001, dtype=dtype).T for n in (3, 20)))
    x, gain, bias = (sample(*s, 48, dtype=dtype) for s in [(33,), (), ()])
    cases.add(projections, x, gain, bias, *(weight(48, n, dtype=dtype) for n in (2, 24, 2000)))
    cases.check(target)


def test_groups_keep_the_order_of_reads_and_writes(target):
    def step(position, cache, x, y):
        before = position * 2
        position += 1
        cache.index_copy_(0, position, x.softmax(-1))
        return before, cache.sum(0), y.T.contiguous(), y.amax(1), y[:0] + 1

    compiled = compile_strictly(step, target)
    ours = [torch.tensor([0]), sample(5, 70), sample(1, 70), sample(40, 50)]
    eager = [x.clone() for x in ours]
    for _ in range(2):
        assert_matches((compiled(*ours), ours), (step(*eager), eager))


def test_groups_of_symbolic_sizes(target):
    def function(x, y):
        return x.exp(), y.sum(1), torch.cat([x, y[0]])

    sizes = [(5, 9), (4096, 64), (1031, 2)]
    check_sizes(function, target, lambda n: [sample(n[0]), sample(3, n[1])], sizes)


def repeated_heads(query, key, value, mask=None):
    def repeat(x):
        return x[:, :, None].expand(-1, -1, query.shape[1] // x.shape[1], -1, -1).flatten(1, 2)

    return F.scaled_dot_product_attention(query, repeat(key), repeat(value), mask).transpose(1, 2)


def attention_inputs(batch, queries, keys, dtype=torch.float32):
    shapes = [(6, queries, 32), (2, keys, 32), (2, keys, 20)]
    return [sample(batch, *shape, dtype=dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_attention_over_a_long_cache(target, dtype):
    cases = Cases()
    filled = torch.arange(700) < torch.tensor([130, 0, 700]).view(3, 1, 1, 1)
    cases.add(repeated_heads, *attention_inputs(3, 1, 700, dtype), filled)
    cases.add(repeated_heads, *attention_inputs(1, 3, 512, dtype), sample(6, 3, 512, dtype=dtype))
    cases.add(repeated_heads, *attention_inputs(2, 2, 50, dtype))
    query, key, value = attention_inputs(1, 1, 300, dtype)
    # The parts' greatest scores are too far apart for exp.
    cases.add(repeated_heads, query, key * torch.linspace(0, 60, 300)[:, None].to(dtype), value)
    # Such a mask makes every score the same, so parts of unequal length count unequally.
    least = torch.full((1, 257), torch.finfo(dtype).min, dtype=dtype)
    query, key, value = attention_inputs(1, 1, 257, dtype)
    cases.add(
        repeated_heads, query, key, value + torch.linspace(0, 4, 257)[:, None].to(dtype), least
    )
    cases.check(target)


def test_attention_over_a_growing_cache(target):
    check_sizes(
        repeated_heads, target, lambda n: attention_inputs(1, 1, n, torch.float16), [3, 65, 2049]
    )


@pytest.mark.parametrize("bad", [9, -10, 2**40])
def test_a_bad_position_fails_its_own_call_and_writes_nowhere(target, bad):
    def append(x, cache, position):
        cache.index_copy_(0, position + 1, x @ x.T)
        return cache[position].sum(0)

    compiled, x = compile_strictly(append, target), sample(2, 8)
    ours, theirs = torch.zeros(9, 2), torch.zeros(9, 2)
    for start in range(3):  # Enough for a graph to replay the call.
        position = torch.tensor([start, 6])
        assert_matches((compiled(x, ours, position), ours), (append(x, theirs, position), theirs))
    with pytest.raises(partita.Error, match="out of range for dimension 0, of size 9"):
        compiled(x, ours, torch.tensor([bad, bad]))
    assert_matches((compiled(x, ours, position), ours), (append(x, theirs, position), theirs))


@torch.no_grad()
def test_a_layer_of_llama_takes_few_kernels(target):
    def count_kernels(layers):
        config = LlamaConfig(
            hidden_size=64,
            intermediate_size=96,
            num_attention_heads=4,
            num_key_value_heads=2,
            num_hidden_layers=layers,
            vocab_size=50,
        )
        model = LlamaForCausalLM(config).eval()
        prompt, token = torch.randint(50, (1, 9)), torch.randint(50, (1, 1))
        caches = [StaticCache(config, max_cache_len=300) for _ in range(2)]
        for cache in caches:
            model(prompt, past_key_values=cache)
        expected = model(token, past_key_values=caches[0]).logits
        compiled = compile_strictly(model, target)
        assert_matches(compiled(token, past_key_values=caches[1]).logits, expected)
        return compiled.report().devices[0].kernels

    assert count_kernels(2) - count_kernels(1) <= 8
