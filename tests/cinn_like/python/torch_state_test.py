"""An update of part of an input, such as a KV cache, writes only that part."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch_harness import CPU, largest_allocation, on, ops_run_by_pytorch

SHAPE = (2, 3, 512, 16)


def assign(*subscripts):
    def update(cache, new, at):
        key = tuple(at if s is AT else s for s in subscripts)
        cache[key] = new.flatten()[: cache[key].numel()].view(cache[key].shape)

    return update


AT, ALL = object(), slice(None)
BY_INDEX = {
    "index_copy_": lambda cache, new, at: cache.index_copy_(2, at, new),
    "index_add_": lambda cache, new, at: cache.index_add_(2, at, new),
    "index_fill_": lambda cache, new, at: cache.index_fill_(2, at, 3.0),
    "scatter_": lambda cache, new, at: cache.scatter_(2, at[:, None].expand_as(new), new),
    "scatter_ of one": lambda cache, new, at: cache.scatter_(2, at[1].expand(2, 3, 1, 16), new),
    "after slices": assign(ALL, ALL, AT),
    "of each sequence": lambda cache, new, at: cache.__setitem__(
        (torch.arange(2, device=at.device), ALL, at), new[:, :, 0]
    ),
    "of a layer": assign(1, ALL, AT),
    "of some heads": lambda cache, new, at: cache[:, 1:].index_copy_(2, at, new[:, 1:]),
    "transposed": lambda cache, new, at: cache.transpose(1, 2).index_copy_(
        1, at, new.transpose(1, 2)
    ),
}
BY_POSITION = {
    "slice": assign(ALL, ALL, slice(7, 9)),
    "slice with steps": assign(ALL, ALL, slice(-9, None, 5)),
    "select": assign(ALL, ALL, -3),
    "in place of itself": lambda cache, new, at: cache[:, :, 5].add_(1),
    "nested": assign(1, slice(1, 3), slice(7, 9), slice(2, 8)),
}


def arguments(place):
    return place.randn(*SHAPE), place.randn(2, 3, 2, 16), torch.tensor([5, 2], device=place.device)


def assert_not_copied(compiled, cache, *others):
    assert not {"copy_", "_foreach_copy_"} & set(ops_run_by_pytorch(compiled, cache, *others))
    assert largest_allocation(lambda: compiled(cache, *others)) < cache.nbytes // 8
    assert all('op: "scatter"' in region.graph.text() for region in compiled.regions)


def returning_nothing(update):
    def step(*inputs):
        update(*inputs)

    return step


@on("cpu", "sim")
@pytest.mark.parametrize("name", [*BY_INDEX, *BY_POSITION])
def test_an_update_is_in_place(place, name):
    compiled = place.compile(returning_nothing((BY_INDEX | BY_POSITION)[name]))
    compiled.check(*arguments(place))
    if place is CPU:
        assert_not_copied(compiled, *arguments(place))


@pytest.mark.parametrize("name", ["index_copy_", "after slices", "slice"])
def test_a_cache_may_be_permuted_in_memory(name):
    compiled = CPU.compile(returning_nothing((BY_INDEX | BY_POSITION)[name]))
    cache, *others = arguments(CPU)
    cache = cache.transpose(1, 2).contiguous().transpose(1, 2)
    compiled.check(cache, *others)
    assert_not_copied(compiled, cache, *others)


@on("cpu")
def test_bounds_may_be_symbolic(place):
    def step(cache, new, start):
        cache[:, :, start : start + new.shape[2]] = new
        cache[:, :, -1] = new[:, :, 0]

    compiled, cache = place.compile(step, dynamic=True), place.randn(*SHAPE)
    for start, count in (7, 4), (400, 12):
        compiled.check(cache, place.randn(2, 3, count, 16), start)
    assert len(compiled.reports) == 1
    if place is CPU:
        assert_not_copied(compiled, cache, place.randn(2, 3, 4, 16), 9)


@on("cpu", "sim")
def test_updates_may_read_what_they_overwrite(place):
    def step(cache, new, at):
        before = cache[0, 0].sum(0)
        cache[:, :, 5] += 1
        cache[0, :, :-1] = cache[0, :, 1:].clone()
        cache[1] = cache[0].index_copy(1, at, new[0])
        cache[0, 1] = cache[0, 2].index_fill(0, at, 2.0)
        return before, cache[:, :, :8] * 2

    place.compile(step).check(*arguments(place), rtol=1e-5, atol=1e-4)


def test_layers_may_share_one_cache_and_a_sampler_may_follow():
    def step(cache, new, at):
        y = new[0]
        for layer in range(len(cache)):
            cache[layer].index_copy_(1, at, y)
            y = cache[layer, :, :2] + 1
        shares, tokens = y.flatten().softmax(0).topk(1)
        return tokens[shares.multinomial(1)]

    compiled = CPU.compile(step)
    compiled.check(*arguments(CPU))
    assert_not_copied(compiled, *arguments(CPU))


VIEWS = [
    lambda x: x[:],
    lambda x: x[1:],
    lambda x: x[..., ::2],
    lambda x: x[-1] if x.ndim > 1 else x,
    lambda x: x[..., 0] if x.ndim > 1 else x,
    lambda x: x.transpose(0, -1),
]
WRITES = [
    lambda x, at: x.fill_(3),
    lambda x, at: x.add_(1),
    lambda x, at: x.__setitem__(slice(1), x[:1].mul_(2)),
    lambda x, at: x.index_add_(0, at, x.new_ones(3, *x.shape[1:])),
    lambda x, at: x.index_put_((at,) * min(x.ndim, 2), x.new_ones(()), accumulate=True),
    lambda x, at: x.index_fill_(-1, at[:0], 5),
    lambda x, at: x[(0,) * x.ndim].index_fill_(0, at[:1], 7),
    lambda x, at: x.scatter_add_(-1, at.expand(*x.shape[:-1], 3), x.new_ones(*x.shape[:-1], 3)),
    lambda x, at: x.scatter_reduce_(
        -1, at.expand(*x.shape[:-1], 3), x.new_ones(*x.shape[:-1], 3), "sum", include_self=False
    ),
]


@pytest.mark.parametrize("dynamic", [False, True])
def test_updates_through_any_views_follow_one_another(dynamic):
    draw = random.Random(int(dynamic))
    programs = [
        [(draw.choices(VIEWS, k=draw.randint(0, 3)), draw.choice(WRITES)) for _ in range(3)]
        for _ in range(4 if dynamic else 12)
    ]

    def step(caches, at):
        for cache, program in zip(caches, programs, strict=True):
            for views, write in program:
                part = cache
                for view in views:
                    part = view(part)
                write(part, at)

    compiled = CPU.compile(step, dynamic)
    compiled.check([CPU.randn(9, 10, 11) for _ in programs], torch.tensor([0, 1, 0]))


@pytest.mark.parametrize("name", BY_INDEX)
def test_a_bad_index_leaves_the_cache_as_it_was(name):
    compiled = CPU.compile(returning_nothing(BY_INDEX[name]))
    cache, new, _ = arguments(CPU)
    before = cache.clone()
    with pytest.raises(IndexError, match=r"torch_state_test.py.*out of range"):
        compiled(cache, new, torch.tensor([3, SHAPE[2]]))
    assert torch.equal(cache, before)


@on("cpu", "sim")
def test_attention_reads_the_cache_where_it_lies(place):
    def step(keys, values, q, new, at):
        keys.index_copy_(2, at, new)
        values[:, :, at] = -new
        seen = torch.arange(keys.shape[2], device=at.device)[None] <= at
        return F.scaled_dot_product_attention(q, keys, values, seen, enable_gqa=True)

    compiled, at = place.compile(step), torch.tensor([300], device=place.device)
    shapes = (2, 2, 2048, 32), (2, 2, 2048, 32), (2, 6, 1, 32), (2, 2, 1, 32)
    inputs = [place.randn(*shape) for shape in shapes]
    compiled.check(*inputs, at)
    if place is CPU:
        assert_not_copied(compiled, *inputs, at)


def test_weights_are_read_at_their_elements_alignment():
    weights, x = CPU.randn(512 * 256 + 2)[2:].view(512, 256), CPU.randn(1, 256)
    compiled = CPU.compile(lambda x, w: F.linear(x, w))
    compiled.check(x, weights, rtol=1e-5, atol=1e-4)
    assert largest_allocation(lambda: compiled(x, weights)) < weights.nbytes // 8
