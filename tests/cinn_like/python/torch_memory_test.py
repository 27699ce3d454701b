"""A backward pass frees saved tensors as it goes, unless someone still needs them."""

import itertools

import pytest
import torch
from torch_harness import CPU, allocations

LAYERS, WIDTH = 4, 512


def network():
    torch.manual_seed(0)
    layers = ((torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh()) for _ in range(LAYERS))
    return torch.nn.Sequential(*itertools.chain(*layers))


def peak(function):
    return max(itertools.accumulate(allocations(function)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_training_step_peaks_no_higher_than_eagers(dynamic):
    model, x = network(), torch.randn(WIDTH, WIDTH)
    compiled = CPU.compile(lambda x: model(x).square().mean(), dynamic)

    def step(function):
        return torch.autograd.grad(function(x), list(model.parameters()))

    torch.testing.assert_close(step(compiled), step(compiled.eager))
    assert peak(lambda: step(compiled)) <= peak(lambda: step(compiled.eager))


def test_what_is_retained_or_held_keeps_its_values():
    model, x = network(), torch.randn(WIDTH, WIDTH)
    compiled = CPU.compile(lambda x: (hidden := model[:4](x), model[4:](hidden).square().mean()))
    hidden, loss = compiled(x)
    before, weights = hidden.clone(), list(model.parameters())
    gradients = [torch.autograd.grad(loss, weights, retain_graph=keep) for keep in (True, False)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)
    assert torch.equal(hidden, before)


def test_a_small_backward_pass_stays_one_region():
    layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8))
    compiled = CPU.compile(layers)
    compiled.check_gradients(CPU.randn(4, 8, requires_grad=True))
    assert len(compiled.regions) == 2


def test_tied_weights_get_one_gradient_without_a_third_tensor():
    def tied(w, tokens):
        return (torch.nn.functional.embedding(tokens, w, padding_idx=2).sin() @ w.T).tanh()

    compiled = CPU.compile(tied)
    w, tokens = CPU.randn(2000, 64).div(8).requires_grad_(), torch.tensor([1, 2, 1, 1999])
    compiled.check_gradients(w, tokens, rtol=1e-4, atol=1e-4)
    assert peak(lambda: torch.autograd.grad(compiled(w, tokens).sum(), w)) < 2.5 * w.nbytes
