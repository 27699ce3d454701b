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


@torch.library.custom_op("cinn_like_test::two_noises", mutates_args=())
def two_noises(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn_like(x), torch.randn_like(x)


@torch.library.custom_op("cinn_like_test::fill_with_noise", mutates_args=["x"])
def fill_with_noise(x: torch.Tensor) -> None:
    x.uniform_()


@torch.library.custom_op(
    "cinn_like_test::tagged_noise", mutates_args=(), tags=[torch.Tag.nondeterministic_seeded]
)
def tagged_noise(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


noise.register_fake(torch.empty_like)
tagged_noise.register_fake(torch.empty_like)
two_noises.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))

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


@pytest.mark.parametrize("share", [0.0, 1.0])
def test_a_checkpoint_does_not_draw_a_custom_ops_numbers_again(share):
    def filled(like):
        fill_with_noise(result := like.clone())
        return result

    def in_a_branch(like):
        return torch.cond(like.sum() > 0, lambda t: noise(t), lambda t: t + 1, (like,))

    draws = noise, tagged_noise, lambda like: torch.add(*two_noises(like)), filled, in_a_branch

    def scale(x, draw):
        return checkpoint(lambda x: x * draw(x.detach()), x, use_reentrant=False)

    def scaled(xs):
        return [scale(x, draw) for x, draw in zip(xs, draws, strict=True)]

    xs = [torch.ones(256, requires_grad=True) for _ in draws]
    with budget(share):
        ys = CPU.compile(scaled, fallback="allow")(xs)
        gradients = torch.autograd.grad(ys, xs, [torch.ones(256)] * len(xs))
    assert all(y.std() > 0.2 for y in ys)
    assert [*map(torch.equal, gradients, ys)] == [True] * len(draws)


def test_a_checkpoint_saves_no_numbers_that_pytorch_can_draw_again():
    def scaled(x):
        return checkpoint(lambda x: x * tagged_noise(x.detach()), x, use_reentrant=False)

    saved, x = [], torch.ones(256, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: x):
        CPU.compile(scaled, fallback="allow")(x)
    assert [t.data_ptr() for t in saved if t.is_floating_point()] == [x.data_ptr()]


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
