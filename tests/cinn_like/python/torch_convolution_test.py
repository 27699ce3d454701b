"""Convolutions of many shapes and their gradients, in both layouts."""

import pytest
import torch
from torch import nn
from torch_harness import on

LAYERS = {
    "padded": (lambda: nn.Conv2d(5, 19, 3, padding=1), (2, 5, 9, 21)),
    "large": (lambda: nn.Conv2d(3, 4, 5, 2, 2), (2, 3, 50, 67)),
    "pointwise with a stride": (lambda: nn.Conv2d(6, 20, 1, 2), (3, 6, 8, 7)),
    "groups": (lambda: nn.Conv2d(6, 9, (2, 3), (3, 1), (1, 2), (1, 2), 3), (2, 6, 9, 18)),
    "depthwise": (lambda: nn.Conv2d(4, 8, (3, 5), 2, (1, 2), groups=4), (2, 4, 11, 40)),
    "patches": (lambda: nn.Conv2d(3, 8, 4, 4), (2, 3, 13, 12)),
    "one axis": (lambda: nn.Conv1d(3, 5, 4, 2, 3, 3), (2, 3, 70)),
    "three axes": (lambda: nn.Conv3d(2, 3, 3, (1, 2, 1), 1), (1, 2, 4, 7, 6)),
    "transposed": (lambda: nn.ConvTranspose2d(6, 4, 4, 2, 1, groups=2), (2, 6, 5, 17)),
    "uneven phases": (lambda: nn.ConvTranspose2d(3, 4, (3, 2), (2, 3), (1, 0), 1), (2, 3, 5, 6)),
    "long stride": (lambda: nn.ConvTranspose1d(5, 1, 64, 16, 8), (1, 5, 9)),
    "max pool": (lambda: nn.MaxPool2d(3, 2, 1), (2, 3, 11, 38)),
}


@on("cpu")
@pytest.mark.parametrize("is_last", [False, True], ids=["channels first", "channels last"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradients_are_exact(place, name, is_last):
    make, shape = LAYERS[name]
    layer = make().to(place.device)
    for parameter in layer.parameters():
        parameter.data = (2 * place.randn(*parameter.shape)).round()
    x = (2 * place.randn(*shape)).round()
    if is_last or x.is_cuda:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    leaves = [x.requires_grad_(), *layer.parameters()]
    expected, actual = layer(x), place.compile(layer)(x)
    grad = (2 * place.randn(*expected.shape)).round()
    torch.testing.assert_close(
        [actual, *torch.autograd.grad(actual, leaves, grad)],
        [expected, *torch.autograd.grad(expected, leaves, grad)],
        rtol=0,
        atol=0,
    )


@on("cpu", "sim")
def test_an_infinity_reaches_only_its_own_outputs(place):
    x, weights = place.randn(1, 2, 6, 6), place.randn(2, 3, 3, 3)
    x[0, 0, 2, 3] = weights[1, 2, 0, 1] = torch.inf
    x, weights = x.abs(), weights.abs()
    y = place.compile(lambda x, w: torch.conv_transpose2d(x, w, stride=2))(x, weights)
    assert y[0, :2].isinf().sum() == 2 * 9 and not y[0, :2].isnan().any()
    assert (
        y[0, 2, 0:12:2, 1:13:2].isinf().all() and y[0, 2, 1::2, ::2].isfinite().sum() == 6 * 7 - 2
    )
