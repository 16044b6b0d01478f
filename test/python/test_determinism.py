"""`torch.use_deterministic_algorithms`. Only scatters have an order that can vary."""

import pytest
import torch
from comparison import compile_strictly


@pytest.fixture(autouse=True)
def _deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_scatters_have_the_bits_of_a_loop(target):
    def function(rows, index):
        table, spread = rows.new_zeros(3, 40), index[:, None].expand(rows.shape)
        sums = table.index_add(0, index, rows), table[0].index_add(0, index, rows[:, 0])
        return *sums, table.index_copy(0, index, rows), table.T.scatter(1, spread.T, rows.T).T

    compiled = compile_strictly(function, target)
    for count in (3000, 77):
        rows, index = (
            torch.randn(count, 40) * 10 ** torch.randn(count, 1),
            torch.randint(3, [count]),
        )
        sums, last = torch.zeros(3, 40), torch.zeros(3, 40)
        for row, place in zip(rows, index):
            sums[place] += row
            last[place] = row
        expected = sums, torch.cat([sums[:, 0], torch.zeros(37)]), last, last
        torch.testing.assert_close(
            [x.cpu() for x in compiled(rows, index)], expected, rtol=0, atol=0
        )


def test_empty_tensors_are_filled(one_target):
    def function(x):
        return torch.empty_like(x), x.new_empty(2, dtype=torch.int16)

    x = torch.ones(3)
    actual = [result.cpu() for result in compile_strictly(function, one_target)(x)]
    torch.testing.assert_close(actual, function(x), equal_nan=True)
