"""The backward pass sees the values that the forward pass had, whatever the memory budget."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_harness import CPU


def budget(share):
    return torch._functorch.config.patch(activation_memory_budget=share)


@torch.library.custom_op("cinn_like_test::noise", mutates_args=())
def noise(x: torch.Tensor) -> torch.Tensor:
    """It does not say that it is random."""
    return torch.rand_like(x)


noise.register_fake(torch.empty_like)

SCALINGS = [
    lambda x: F.dropout(x, 0.5),
    lambda x: x * torch.randn_like(x),
    lambda x: x * torch.empty_like(x).bernoulli_(0.5),
    lambda x: x * torch.randint(5, x.shape),
    lambda x: x * noise(x.detach()),
    lambda x: checkpoint(F.dropout, x, 0.5, use_reentrant=False),
]


@pytest.mark.parametrize("share", [0.0, 0.5])
def test_random_numbers_are_not_drawn_again(share):
    def scaled(xs, w):
        return [scale(x @ w) for scale, x in zip(SCALINGS, xs, strict=True)]

    # With ones as operands, each result is its own random factor, and so is its gradient.
    xs = [torch.ones(16, 16, requires_grad=True) for _ in SCALINGS]
    with budget(share):
        ys = CPU.compile(scaled, fallback="allow")(xs, torch.eye(16))
        gradients = torch.autograd.grad(ys, xs, [torch.ones(16, 16)] * len(xs))
    assert all(y.std() > 0.2 for y in ys)
    torch.testing.assert_close(list(gradients), ys)


def test_equal_random_ops_draw_different_numbers_in_training():
    def pairs(x):
        like = x.detach()
        draws = (
            torch.randn_like,
            lambda t: torch.randint_like(t, 1000),
            lambda t: t.clone().uniform_(),
            lambda t: t.clone().normal_(),
            noise,
        )
        return [x * (draw(like) - draw(like)) for draw in draws]

    differences = CPU.compile(pairs, fallback="allow")(torch.ones(64, requires_grad=True))
    assert [bool(d.count_nonzero() > 56) for d in differences] == [True] * 5


class Scaled(torch.autograd.Function):
    """Only the backward pass reads its copy of the state."""

    @staticmethod
    def forward(ctx, x, state):
        ctx.save_for_backward(state + 1)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0], None


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_nothing_is_computed_again_from_a_changed_buffer(share):
    def step(x, state, mean, variance):
        y = Scaled.apply((x * (state[1:] + 1).sqrt()).sin(), state[:-1])
        y = F.batch_norm(y, mean, variance, training=True).sin()
        state.mul_(0.5).add_(x.detach().square().mean())
        return y

    x, found = CPU.randn(6, 4, requires_grad=True), []
    with budget(share):
        for function in (CPU.compile(step), step):
            buffers = torch.ones(5), torch.zeros(4), torch.ones(4)
            loss = function(x, *buffers).sum() + function(x, *buffers).square().sum()
            found.append((torch.autograd.grad(loss, x), buffers))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_a_budget_of_zero_still_saves_only_the_input_of_plain_ops():
    saved, x = [], CPU.randn(8, 8, requires_grad=True)
    compiled = CPU.compile(lambda x: ((x @ x).sin() @ x).sin())
    with budget(0.0), torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: x):
        compiled(x)
    assert [tensor.data_ptr() for tensor in saved] == [x.data_ptr()]
