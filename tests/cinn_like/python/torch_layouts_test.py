"""PyTorch's rules for types, strides, aliases and mutation hold under the backend."""

import pytest
import torch
from cinn_like.torch import backend
from torch_harness import CPU, on, ops_run_by_pytorch


def copies(compiled, *inputs):
    return [op for op in ops_run_by_pytorch(compiled, *inputs) if "copy" in op or op == "clone"]


@on("cpu")
def test_types_are_promoted(place):
    def mix(half, whole, flag, scalar):
        return half * scalar, whole / 2, whole + flag, half + whole, whole * 0.5, flag * scalar

    half = place.randn(5, dtype=torch.float16)
    whole = torch.arange(5, dtype=torch.int32, device=place.device)
    place.compile(mix).check(half, whole, half > 0, place.randn(dtype=torch.float64))


@on("cpu", "sim")
def test_strided_inputs_are_read_where_they_lie(place):
    inputs = (
        place.randn(8, 6, 4).permute(2, 0, 1),
        place.randn(4, 16, 20)[:, ::2, 4:10],
        place.randn(8, 1).expand(4, 8, 6),
        place.randn(4, 13).unfold(1, 6, 1),
        place.randn(),
    )
    compiled = place.compile(lambda *xs: [x * 2 for x in xs])
    compiled.check(*inputs)
    assert copies(compiled, *inputs) == []


@on("cpu", "sim")
def test_an_offset_may_change_between_calls(place):
    def step(x, total):
        total += x
        return x.exp()

    compiled = place.compile(step)
    for offset in (0, 1, 2):
        compiled.check(place.randn(40)[offset:][:32], place.randn(40)[2 - offset :][:32])
    assert len(compiled.reports) == 1


@on("cpu")
def test_empty_tensors(place):
    compiled = place.compile(lambda x, y: (x + y, x.sum(0), torch.cat([x, y[None]])))
    compiled.check(place.randn(0, 3), place.randn(3))


@on("cpu", "sim")
def test_outputs_have_eagers_strides(place):
    def layouts(image, x):
        return image.relu(), x.t().sin(), x.t().contiguous(), x.cos()[:, ::2], x.exp().t()

    image = place.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    place.compile(layouts).check(image, place.randn(4, 6))


@on("cpu")
def test_outputs_alias_what_eagers_do(place):
    def aliases(x):
        y = x + 1
        return x[1], y, y.t(), x.clone(), x + 1

    x = place.randn(3, 4)
    row, y, turned, clone, again = place.compile(aliases).check(x)
    assert row.data_ptr() == x[1].data_ptr() and turned.data_ptr() == y.data_ptr()
    assert len({t.data_ptr() for t in (x, y, clone, again)}) == 4


@on("cpu", "sim")
def test_an_update_is_written_in_place(place):
    def update(p, m, g):
        m.lerp_(g, 0.1)
        p.mul_(0.99).addcdiv_(m, g.abs() + 1, value=-0.01)

    compiled = place.compile(update)
    inputs = [place.randn(67, 33).t() for _ in range(3)]
    version = inputs[0]._version
    compiled.check(*inputs)
    assert inputs[0]._version > version
    assert copies(compiled, *inputs) == []


@on("cpu", "sim")
def test_an_update_that_reads_other_elements_goes_through_a_copy(place):
    def update(turned, swapped, other, read_later, part, returned):
        turned.copy_(turned.t() + turned)
        kept = swapped.clone()
        swapped.copy_(other)
        other.copy_(kept)
        product = (read_later + 1) @ turned @ read_later
        read_later += 1
        part[::2] *= 3
        fresh = returned * 2
        returned.copy_(fresh)
        return product, fresh

    inputs = [place.randn(40, 40) for _ in range(6)]
    _, fresh = place.compile(update).check(*inputs, atol=1e-3, rtol=1e-4)
    assert fresh.data_ptr() != inputs[-1].data_ptr()


@on("cpu")
def test_a_fallback_reads_an_input_as_it_was(place):
    def update(x, y):
        old = x.clone()
        x += 1
        return torch.linalg.solve(y + 9 * torch.eye(4, device=y.device), old), torch.dist(
            old, y.lgamma()
        )

    place.compile(update, fallback="allow").check(place.randn(4, 4), place.randn(4, 4))


@on("cpu")
def test_a_view_that_pytorch_makes_shows_an_input_as_it_was(place):
    def update(x, y):
        common = torch.gcd(x[:8].view(torch.int32), (y * 1000).int())
        x += 1
        return common

    place.compile(update, fallback="allow").check(place.randn(16), place.randn(8))


@on("cpu")
@pytest.mark.parametrize("rows", [(slice(0, 3), slice(1, 4)), (slice(1, 2), slice(0, 3, 2))])
def test_a_mutated_input_may_share_its_storage_with_another(place, rows):
    def update(a, b):
        a.mul_(2)
        return b + 1

    ours = place.randn(4, 8)
    theirs = ours.clone()
    result = place.compile(update, fallback="allow")(*(ours[part] for part in rows))
    torch.testing.assert_close((result, ours), (update(*(theirs[part] for part in rows)), theirs))


@on("cpu")
def test_a_compiled_adamw_follows_eagers(place):
    def train(compile):
        torch.manual_seed(1)
        weights = [place.randn(*shape, requires_grad=True) for shape in ((17, 5), (5,))]
        optimizer = torch.optim.AdamW(weights, lr=0.1, foreach=True)
        step = compile(optimizer.step)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            step()
        return weights

    torch.compiler.reset()
    settings = {"backend": backend, "options": {"fallback": "error"}}
    torch.testing.assert_close(train(lambda f: torch.compile(f, **settings)), train(lambda f: f))


@on("cpu")
def test_autocast_chooses_the_types(place):
    def layer(x, w):
        with torch.autocast(place.device, torch.bfloat16):
            return (x @ w).relu()

    x, w = (place.randn(16, 16, requires_grad=True) for _ in range(2))
    compiled = place.compile(layer)
    compiled.check_gradients(x, w, atol=0.05, rtol=0.02)
    assert compiled(x, w).dtype == torch.bfloat16


def test_a_hook_may_give_back_a_saved_tensor_with_other_strides():
    def turned(x):
        return x.t().contiguous().t()

    with torch.autograd.graph.saved_tensors_hooks(turned, lambda x: x):
        CPU.compile(torch.sin).check_gradients(CPU.randn(3, 5, requires_grad=True))


@on("cpu")
def test_a_gradient_may_be_a_negated_view_or_zeros_without_memory(place):
    def conjugate(y):
        return (torch.complex(y.detach(), y).conj() * (2 + 3j)).real

    compiled, x = place.compile(torch.sin), place.randn(1, requires_grad=True)
    for loss in (torch.clone, conjugate, torch.sgn, torch.clone):
        ours, eager = (torch.autograd.grad(loss(f(x)).sum(), x) for f in (compiled, torch.sin))
        torch.testing.assert_close(ours, eager)


def test_a_saved_tensor_that_comes_back_on_another_device_is_refused():
    x = CPU.randn(3, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x.to("meta")):
        y = CPU.compile(torch.sin)(x).sum()
    with pytest.raises(RuntimeError, match="is on meta, but was traced on cpu"):
        y.backward()


def test_a_graph_may_be_retained_after_one_that_was_not():
    compiled = CPU.compile(lambda x: (x @ x).relu() @ x)
    x = CPU.randn(4, 4, requires_grad=True)
    expected = torch.autograd.grad(compiled(x).sum(), x)
    y = compiled(x).sum()
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(y, x, retain_graph=True), expected)


@pytest.mark.parametrize("differentiable", [False, True])
def test_the_backward_pass_recomputes_nothing_from_a_changed_input(differentiable):
    def step(x, state):
        y = (x * (state.t() + 1)).sin() * (state + 2)
        state.add_(5)
        return y

    compiled = CPU.compile(step)
    x, start = CPU.randn(4, 4, requires_grad=True), CPU.randn(4, 4, requires_grad=differentiable)
    ours, eager = (torch.autograd.grad(f(x, start.clone()).sum(), x) for f in (compiled, step))
    torch.testing.assert_close(ours, eager)
