"""A call that changes an input gives eager's results, however its inputs share memory."""

import warnings

import numpy as np
import pytest
import torch
from torch_harness import CPU, on

import cinn_like


def update(x, y):
    x.mul_(2)
    return x + y


def check(compiled, place, cut):
    """`cut` takes the inputs from one tensor."""
    ours, theirs = (torch.arange(96.0, device=place.device) for _ in range(2))
    found, expected = compiled(*cut(ours)), compiled.eager(*cut(theirs))
    torch.testing.assert_close((found, ours), (expected, theirs))


def shifted(first, second, count=16):
    return lambda t: (t[first:][:count], t[second:][:count])


@on("cpu")
@pytest.mark.parametrize("traced", [(0, 32), (0, 4)], ids=["apart", "overlapping"])
def test_the_overlap_may_differ_from_the_first_calls(place, traced):
    compiled = place.compile(update, fallback="allow")
    for starts in (traced, (0, 4), (4, 0), (8, 8), (0, 15), (0, 16), (32, 36), traced):
        check(compiled, place, shifted(*starts))


def test_a_symbolic_size_may_grow_into_the_other_input():
    compiled, ours = CPU.compile(update, dynamic=True, fallback="allow"), torch.empty(96)
    compiled(torch.ones(5), torch.ones(5))
    for count in (8, 16, 17):
        theirs, cut = ours.copy_(torch.arange(96.0)).clone(), shifted(0, 16, count)
        found = compiled(*(x.detach() for x in cut(ours)))
        torch.testing.assert_close((found, ours), (update(*cut(theirs)), theirs))


def test_tensors_with_storages_of_their_own_may_overlap():
    def through_numpy(t):
        return tuple(torch.from_numpy(np.asarray(part)) for part in shifted(0, 4)(t))

    check(CPU.compile(update, fallback="allow"), CPU, through_numpy)


def test_training_on_inputs_that_come_to_overlap():
    def step(w, state, other):
        state.add_(1)
        return (w * (other + 1)).sin()

    compiled, w = CPU.compile(step, fallback="allow"), CPU.randn(16, requires_grad=True)
    compiled(w, torch.ones(16), torch.ones(16))
    ours, theirs = (f(w, *shifted(0, 4)(torch.arange(20.0))).sum() for f in (compiled, step))
    torch.testing.assert_close(torch.autograd.grad(ours, w), torch.autograd.grad(theirs, w))


def test_interleaved_or_unchanged_inputs_stay_compiled():
    def cut(t):
        left, right = t[:32].view(4, 8).split(4, 1)
        return left, right, t[32:48].view(4, 4), t[36:52].view(4, 4)

    compiled = CPU.compile(lambda x, y, a, b: update(x, y) + a * b)
    compiled(*(cut(torch.zeros(96))[i] for i in range(4)))
    check(compiled, CPU, cut)


@pytest.mark.filterwarnings("ignore:cinn_like leaves these ops")
@pytest.mark.filterwarnings("error:cinn_like leaves this call")
def test_beside_an_overlap_unchanged_views_may_move_and_grow():
    def step(a, b, x, y):
        return update(x, y), a * b

    compiled = CPU.compile(step, dynamic=True, fallback="warn")
    for first, second, count in ((2, 3, 5), (9, 7, 5), (4, 30, 11)):
        read = shifted(first, second, count)(torch.arange(50.0))
        check(compiled, CPU, lambda t, read=read: (*read, *shifted(0, 4)(t)))


def test_beside_an_overlap_another_changed_input_may_come_to_overlap():
    compiled = CPU.compile(lambda a, b, x, y: update(a, b) + update(x, y), fallback="allow")
    for is_shared in (False, True):
        ours, theirs = ([torch.arange(20.0) for _ in range(3)] for _ in range(2))
        found, expected = (
            f(t[0][:16], t[0 if is_shared else 1][4:], *shifted(0, 4)(t[2]))
            for f, t in ((compiled, ours), (compiled.eager, theirs))
        )
        torch.testing.assert_close((found, ours), (expected, theirs))


def test_such_a_call_is_a_fallback():
    compiled, t = CPU.compile(update), torch.ones(20)
    compiled(torch.ones(16), torch.ones(16))
    with pytest.raises(cinn_like.UnsupportedError, match="do not share memory in the way"):
        compiled(*shifted(0, 4)(t))
    assert t.tolist() == [1] * 20

    compiled = CPU.compile(update, fallback="warn")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "cinn_like")
        compiled(torch.ones(16), torch.ones(16))
    with pytest.warns(match="leaves this call to PyTorch"):
        compiled(*shifted(0, 4)(t))
