"""The counter-based generator, which only MLIR reaches."""

import torch
from running import run_text

PROGRAM = """
!bits = tensor<67xi64>
func.func @main(%key: !bits, %stream: !bits, %counter: !bits) -> !bits {
  %0 = partita.philox key %key stream %stream counter %counter : (!bits, !bits, !bits) -> !bits
  return %0 : !bits
}
"""
WORD = 1 << 32


def philox(key, stream, counter):
    (k1, k0), (c3, c2), (c1, c0) = (divmod(x % WORD**2, WORD) for x in (key, stream, counter))
    for _ in range(10):
        (high0, low0), (high2, low2) = divmod(0xD2511F53 * c0, WORD), divmod(0xCD9E8D57 * c2, WORD)
        c0, c1, c2, c3 = high2 ^ c1 ^ k0, low2, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return c1 * WORD + c0


def test_bits(target, tmp_path):
    operands = torch.randint(-(2**63), 2**63 - 1, (3, 67))
    operands[:, 0], operands[:, 1] = 0, -1
    (result,) = run_text(PROGRAM, tmp_path, target, list(operands))
    bits = [x % WORD**2 for x in result.tolist()]
    # The published answers of Philox4x32-10 for words of all zeros and of all ones.
    assert bits[:2] == [0xE169C58D_6627E8D5, 0x41C83B0E_408F276D]
    assert bits == [philox(*row) for row in operands.T.tolist()]
