"""An activation checkpoint stays in one region, and draws the same numbers in both passes."""

import pytest
import torch
import torch.nn.functional as F
from cinn_like.torch._report import recording
from torch.utils.checkpoint import checkpoint
from torch_harness import CPU, on


def checkpointed(function, *inputs):
    return checkpoint(function, *inputs, use_reentrant=False)


def with_backward(compiled, *inputs):
    """The results, the gradients of their sum, and the tensors that were saved."""
    saved, leaves = [], [x for x in inputs if x.requires_grad]
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        results = compiled(*inputs)
    with recording() as reports:
        gradients = torch.autograd.grad(sum(y.sum() for y in results), leaves)
    compiled.reports += reports
    return results, gradients, saved


@on("cpu")
def test_each_kind_of_draw_is_repeated_from_one_seed(place):
    scalings = [
        lambda x: F.dropout(x, 0.25),
        lambda x: F.dropout(x, 0.25),
        lambda x: F.dropout(x.T, 0.25).T,
        lambda x: F.dropout1d(x, 0.25),
        lambda x: x * torch.bernoulli(x.detach() / 4) * 4,
        lambda x: x * torch.rand(x.shape, device=x.device) * 2,
        lambda x: x * (torch.randn_like(x) + 1),
    ]
    compiled = place.compile(
        lambda *xs: [checkpointed(f, x) for f, x in zip(scalings, xs, strict=True)], dynamic=True
    )
    # With ones as operands, each result is its own random factor, and so is its gradient.
    xs = [torch.ones(2000, 6, device=place.device, requires_grad=True) for _ in scalings]
    ys, gradients, saved = with_backward(compiled, *xs)
    torch.testing.assert_close(list(gradients), ys)
    assert [y.mean().item() for y in ys] == pytest.approx([1] * 7, abs=0.06)
    assert [y.var().item() for y in ys] == pytest.approx([1 / 3] * 4 + [3, 1 / 3, 1], rel=0.1)
    assert not torch.equal(ys[0], ys[1])
    assert not torch.equal(ys[0], compiled(*xs)[0])
    assert len(compiled.regions) == 2
    inputs = {x.data_ptr() for x in xs}
    assert [(x.dtype, x.shape) for x in saved if x.data_ptr() not in inputs] == [(torch.int64, ())]


@on("cpu")
def test_gradients_of_stacked_blocks_follow_the_masks_that_were_drawn(place):
    def block(x, w):
        dropped = F.dropout((x @ w).exp(), 0.5)
        return x + dropped.sin(), (dropped != 0).float()

    def model(x, w):
        x, first = checkpointed(block, x, w)
        x, second = checkpointed(block, x, w)
        return x, first, second

    compiled = place.compile(model)
    x, w = place.randn(6, 8, requires_grad=True), (place.randn(8, 8) / 8).requires_grad_()
    (y, *masks), gradients, _ = with_backward(compiled, x, w)
    expected = x
    for mask in masks:
        expected = expected + ((expected @ w).exp() * mask * 2).sin()
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected.sum(), (x, w)))
    assert len(compiled.regions) == 2


def test_attention_without_dropout_needs_no_generator():
    def attend(q):
        return F.scaled_dot_product_attention(q, q, q).sin()

    compiled = CPU.compile(lambda q: checkpointed(attend, q), fallback="allow")
    compiled.check_gradients(CPU.randn(1, 2, 6, 8, requires_grad=True))
    assert not compiled.reports[0].fallbacks
    assert not [op for op in compiled.fallbacks if "rng" in op]


def test_pytorch_would_draw_the_same_numbers_if_one_pass_fell_back():
    def draw(seed):
        dtypes = torch.bfloat16, torch.float32, torch.float64
        return [torch.ops.cinn_like.seeded_rand(seed, 12345, [5, 7], dtype) for dtype in dtypes]

    CPU.compile(draw).check(torch.tensor(0x7EDCBA9876543210), rtol=0, atol=0)
