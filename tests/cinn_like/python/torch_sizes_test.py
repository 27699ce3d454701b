"""Symbolic sizes, Python's numbers and random numbers under the backend."""

import torch
from torch_harness import CPU, on


@on("cpu", "sim")
def test_one_compilation_serves_every_size(place):
    def block(x, w):
        return (x.flatten(0, 1) @ w).softmax(-1).view(len(x), -1) / x.shape[1]

    compiled = place.compile(block, dynamic=None)
    w = place.randn(8, 4, requires_grad=True)
    for batch, length in ((3, 5), (2, 17), (9, 2)):
        x = place.randn(batch, length, 8, requires_grad=True)
        torch._dynamo.mark_dynamic(x, (0, 1))
        compiled.check_gradients(x, w)
    assert sorted(report.phase for report in compiled.reports) == ["backward", "forward"]


@on("cpu")
def test_symbolic_strides_and_sizes_that_no_input_has(place):
    def shapes(turned, sliced, n):
        return turned + 1, sliced * 2, torch.arange(n // 2, device=turned.device) + n

    compiled = place.compile(shapes, dynamic=True)
    for n in (6, 11):
        compiled.check(place.randn(n + 1, n + 2).t(), place.randn(n + 3, 2 * n)[:, 1:5], n)
    assert len(compiled.reports) == 1


@on("cpu")
def test_pythons_numbers_are_arguments(place):
    compiled = place.compile(lambda x, shift, scale: (x + shift) * scale, dynamic=True)
    for shift, scale in ((3, 0.5), (-7, 2.5), (2**40, -1.25)):
        compiled.check(place.randn(5), shift, scale)
    assert len(compiled.reports) == 1


@on("cpu")
def test_a_size_may_depend_on_the_data(place):
    def positive(x):
        return (x * 2)[x > 0].exp() + 1

    compiled = place.compile(positive, fallback="allow")
    for x in (place.randn(20), place.randn(20), -place.randn(20).abs()):
        compiled.check(x)
    assert len(compiled.reports) == 1 and len(compiled.regions) == 2


@on("cpu", "sim")
def test_dropout_is_fused_and_follows_the_seed(place):
    def drop_twice(x):
        return torch.stack([torch.nn.functional.dropout(x, 0.25) for _ in range(2)])

    compiled = place.compile(drop_twice)
    x = torch.ones(4000, device=place.device, requires_grad=True)
    torch.manual_seed(5)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(5)
    assert torch.equal(compiled(x), first) and not torch.equal(second, first)
    kept = first != 0
    assert abs(kept.float().mean() - 0.75) < 0.02
    assert abs(kept.all(0).float().mean() - 0.75**2) < 0.03
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first.sum(0))
    assert len(compiled.regions) == 1


def test_a_checkpoint_drops_the_same_elements_again():
    def checkpointed(x):
        def inner(x):
            return torch.nn.functional.dropout(x, 0.5) * x

        return torch.utils.checkpoint.checkpoint(inner, x, use_reentrant=False)

    x = torch.ones(200, requires_grad=True)
    y = CPU.compile(checkpointed, fallback="allow")(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_cheap_values_are_computed_again_and_not_saved():
    saved = []
    x = CPU.randn(64, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        CPU.compile(lambda x: x.sin().cos().tanh().sin())(x)
    assert len(saved) == 1
