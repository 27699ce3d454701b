"""The generator behind dropout and the other random ops. Bounds are five standard deviations."""

import math

import torch
from cinn_like.torch._ops.random import _bits
from cinn_like.torch._ops.table import Call
from torch_harness import on

import cinn_like

COUNT = 1 << 20
MASK = (1 << 64) - 1


def split_mix(state):
    """As published, one number after another."""
    while True:
        z = state = (state + 0x9E3779B97F4A7C15) & MASK
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & MASK
        z = (z ^ z >> 27) * 0x94D049BB133111EB & MASK
        yield z ^ z >> 31


def assert_uniform(*coordinates):
    """Pearson's test, on 4,096 equal cells of the unit line, square or cube."""
    cells, side = 0, round(4096 ** (1 / len(coordinates)))
    for x in coordinates:
        cells = cells * side + (x.double().flatten() * side).long().clamp(max=side - 1)
    expected = cells.numel() / 4096
    statistic = ((cells.bincount(minlength=4096) - expected) ** 2 / expected).sum()
    assert abs(statistic - 4095) < 5 * math.sqrt(2 * 4095)


def test_the_generator_is_split_mix():
    class Seeded:
        graph = cinn_like.Graph()
        extent = staticmethod(int)

        def seed(self):
            return self.graph.op("constant", type="int64", value=-1234567)

    Seeded.graph.output("bits", _bits(Call(Seeded(), torch.empty(5, 7))).value)
    found = cinn_like.compile(Seeded.graph, device="cpu")()
    numbers = split_mix(-1234567 & MASK)
    assert found.flatten().tolist() == [next(numbers) for _ in range(35)]
    assert next(split_mix(0)) == 0xE220A8397B1DCDAF


@on("cpu")
def test_numbers_are_uniform_and_independent(place):
    def draw(x):
        return torch.rand_like(x), torch.rand_like(x), torch.randn_like(x)

    compiled, x = place.compile(draw), place.randn(COUNT // 1024, 1024)
    (a, b, normal), (later, _, _) = compiled(x), compiled(x)
    assert_uniform(a)
    assert_uniform(a * 4096 % 1)
    assert_uniform(torch.special.ndtr(normal))
    # Between neighbours on either axis, between ops, and between calls.
    assert_uniform(a[:, ::2], a[:, 1::2])
    assert_uniform(a[:-1:3], a[1::3], a[2::3])
    assert_uniform(a, b, later)
    assert normal.isfinite().all() and normal.abs().max() > 4


@on("cpu")
def test_ranges_exclude_their_upper_end(place):
    def draw(x):
        whole = torch.randint(-3, 4, x.shape, device=x.device)
        return torch.rand_like(x), torch.empty_like(x).uniform_(2, 3), whole, x.bernoulli()

    x = torch.full([COUNT], 0.25, dtype=torch.bfloat16, device=place.device)
    unit, shifted, whole, coins = place.compile(draw)(x)
    assert (unit.min(), shifted.min(), whole.min(), whole.max()) == (0, 2, -3, 3)
    assert unit.max() < 1 and shifted.max() < 3
    assert abs(coins.double().mean() - 0.25) < 5 * math.sqrt(0.25 * 0.75 / COUNT)


@on("cpu")
def test_dropout_keeps_its_share_and_its_gradient_has_the_same_mask(place):
    compiled = place.compile(lambda x: torch.nn.functional.dropout(x, 0.1))
    x = torch.ones(COUNT, device=place.device, requires_grad=True)
    y = compiled(x)
    y.sum().backward()
    torch.testing.assert_close(y.unique().cpu(), torch.tensor([0, 1 / 0.9]))
    assert abs((y == 0).double().mean() - 0.1) < 5 * math.sqrt(0.1 * 0.9 / COUNT)
    assert torch.equal(x.grad, y)
