"""Choosing and ranking tokens, against transformers' own processors."""

import math

import pytest
import torch
import transformers
from running import run_calls

PROGRAM = """
!logits = tensor<?x{vocabulary}x{element}, #partita.sizes<rows>>
!chosen = tensor<?xi32, #partita.sizes<rows>>
!draws = tensor<?x6xi32, #partita.sizes<drawn>>
!settings = tensor<?x3xf32, #partita.sizes<drawn>>
!adjusted = tensor<?x2xi32, #partita.sizes<adjusted>>
!adjustments = tensor<?x2xf32, #partita.sizes<adjusted>>
!masks = tensor<?x{words}xi32, #partita.sizes<masks>>
!reported = tensor<?xi32, #partita.sizes<reported>>
!logarithms = tensor<?x21xf32, #partita.sizes<reported>>
!likeliest = tensor<?x20xi32, #partita.sizes<reported>>
func.func @main(%logits: !logits, %draws: !draws, %settings: !settings, %adjusted: !adjusted,
    %adjustments: !adjustments, %masks: !masks, %reported: !reported)
    -> (!chosen, !logarithms, !likeliest)
    attributes {{partita.symbols = #partita.symbols<rows, drawn, adjusted, masks, reported>}} {{
  %chosen = partita.choose_tokens %logits draws %draws, %settings adjust %adjusted, %adjustments
      masks %masks : (!logits, !draws, !settings, !adjusted, !adjustments, !masks) -> !chosen
  %logarithms, %likeliest = partita.rank_tokens %logits chosen %chosen rows %reported count 20
      : (!logits, !chosen, !reported) -> (!logarithms, !likeliest)
  return %chosen, %logarithms, %likeliest : !chosen, !logarithms, !likeliest
}}
"""
WORD = 1 << 32


def draw(row, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, **others):
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    return {"row": row, "seed": 0, "counter": 0, "adjust": {}, "allowed": None} | settings | others


def operands(logits, draws=(), reported=()):
    def table(rows, columns, dtype=torch.int32):
        wide = torch.float32 if dtype.is_floating_point else torch.int64
        return torch.tensor(rows, dtype=wide).to(dtype).reshape(len(rows), columns)

    words = math.ceil(logits.shape[1] / 32)
    fields, masks = [], []
    for d in draws:
        if d["allowed"] is not None:
            bits = sum(1 << token for token in d["allowed"])
            masks.append([bits >> 32 * word & WORD - 1 for word in range(words)])
        mask = -1 if d["allowed"] is None else len(masks) - 1
        fields.append([d["row"], d["top_k"], mask, *divmod(d["seed"], WORD)[::-1], d["counter"]])
    return [
        logits,
        table(fields, 6),
        table([[d["temperature"], d["top_p"], d["min_p"]] for d in draws], 3, torch.float32),
        table([[n, token] for n, d in enumerate(draws) for token in d["adjust"]], 2),
        table([pair for d in draws for pair in d["adjust"].values()], 2, torch.float32),
        table(masks, words),
        torch.tensor(reported, dtype=torch.int32),
    ]


def run(folder, target, *calls):
    logits = calls[0][0]
    element = {torch.float32: "f32", torch.bfloat16: "bf16"}[logits.dtype]
    size = logits.shape[1]
    text = PROGRAM.format(vocabulary=size, words=math.ceil(size / 32), element=element)
    (folder / "model.mlir").write_text(text)
    return run_calls(folder, target, [("main", call) for call in calls], devices=1)


def gumbel_noise(seed, counter, vocabulary):
    k1, k0 = divmod(seed, WORD)
    c0, c1, c2, c3 = (torch.arange(vocabulary).numpy().astype("uint64"), 0, counter, 0)
    for _ in range(10):
        (high0, low0), (high2, low2) = divmod(0xD2511F53 * c0, WORD), divmod(0xCD9E8D57 * c2, WORD)
        c0, c1, c2, c3 = high2 ^ c1 ^ k0, low2, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return -(-(-torch.tensor((c0 % 2**31 + 0.5) / 2**31)).log1p()).log()


def expected_token(logits, d):
    scores = logits[d["row"]].double()
    for token, (penalty, bias) in d["adjust"].items():
        scores[token] = scores[token] * (1 / penalty if scores[token] > 0 else penalty) + bias
    if d["allowed"] is not None:
        scores[[token not in d["allowed"] for token in range(len(scores))]] = -math.inf
    if d["temperature"] == 0:
        return scores.argmax().item()
    scores = scores[None] / d["temperature"]
    for warper in (
        transformers.TopKLogitsWarper(d["top_k"] or scores.numel()),
        transformers.TopPLogitsWarper(d["top_p"]),
        transformers.MinPLogitsWarper(d["min_p"]),
    ):
        scores = warper(None, scores)
    return (scores[0] + gumbel_noise(d["seed"], d["counter"], scores.numel())).argmax().item()


def random_draw(row, vocabulary):
    def pick(*choices):
        return choices[torch.randint(len(choices), ()).item()]

    some = torch.randperm(vocabulary)[: vocabulary // 2].tolist()
    return draw(
        row,
        pick(0.0, 0.7, 1.0, 5.0, 5.0),
        pick(0, 0, 1, 3, 9, vocabulary + 1),
        pick(1.0, 1.0, 0.0, 0.3, 0.8),
        pick(0.0, 0.0, 0.6, 1.0),
        seed=torch.randint(2**63 - 1, ()).item() * 2 + 1,
        counter=pick(0, 7, WORD - 1),
        adjust=pick({}, {token: (1.5, pick(0.0, 2.0, -math.inf)) for token in some[1:9]}),
        allowed=pick(None, None, set(some)),
    )


def assert_ranked(logits, reported, chosen, logarithms, likeliest):
    exact = logits[reported].float().log_softmax(1)
    order = logits[reported].sort(descending=True, stable=True).indices[:, :20]
    count = order.shape[1]
    assert likeliest[:, :count].tolist() == order.tolist()
    assert (likeliest[:, count:] == -1).all() and (logarithms[:, 1 + count :] == -math.inf).all()
    tokens = torch.cat([chosen[reported, None], order], 1)
    torch.testing.assert_close(logarithms[:, : 1 + count], exact.gather(1, tokens))


def check_random_draws(folder, target, vocabulary, rows):
    logits = torch.randn(rows + 1, vocabulary) * 3
    draws = [random_draw(row, vocabulary) for row in range(rows, 0, -1)]
    (results,) = run(folder, target, operands(logits, [*draws, draw(-1)], [rows, 0]))
    expected = [logits[0].argmax().item(), *(expected_token(logits, d) for d in draws[::-1])]
    assert results[0].tolist() == expected
    assert_ranked(logits, [rows, 0], *results)


def test_random_draws(target, tmp_path):
    check_random_draws(tmp_path, target, 2100, 200 if target == "host" else 8)


@pytest.mark.exhaustive
def test_large_vocabulary(target, tmp_path):
    check_random_draws(tmp_path, target, 151_936, 24 if target == "host" else 2)


def test_ties_and_bad_logits(target, tmp_path):
    logits = torch.tensor(
        [[1, 3, 3, 0, -0.0], [-0.0, -1, 0, -2, -3], [0, math.nan, 9, math.nan, 0], [-math.inf] * 5]
    ).bfloat16()
    bad = [draw(0, allowed=()), draw(1, math.nan), draw(2, allowed={1}), draw(3, allowed={4})]
    tied = logits[:1].repeat(16, 1)
    cuts = [draw(n, 9.0, *((1, 1.0), (0, 0.01))[n // 8], seed=n) for n in range(16)]
    greedy, (chosen, *_), (among_ties, *_) = run(
        tmp_path, target, operands(logits, [], [0, 1]), operands(logits, bad), operands(tied, cuts)
    )
    assert greedy[0].tolist() == logits.argmax(1).tolist()
    assert_ranked(logits, [0, 1], *greedy)
    assert chosen.tolist() == [0, 0, 1, 4]
    assert [set(half.tolist()) for half in among_ties.chunk(2)] == [{1, 2}, {1, 2}]
