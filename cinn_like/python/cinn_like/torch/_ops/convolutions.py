"""Convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from .interface import Unsupported
from .sizes import Size, elements, fixed, is_empty, replaced, same
from .table import Call, lowers
from .term import Term

Sizes = Sequence[Size]


def per_axis(numbers: Sizes | int, rank: int) -> list[int]:
    listed = [fixed(n, "the window") for n in ([numbers] if isinstance(numbers, int) else numbers)]
    return listed * rank if len(listed) == 1 else listed


def _refuse_empty(*tensors: Term) -> None:
    if any(is_empty(x.shape) for x in tensors):
        raise Unsupported("a tensor is empty")


@lowers("convolution", cheap=False)
def convolution(
    call: Call,
    x: Term,
    weights: Term,
    bias: Term | None,
    strides: Sizes,
    pads: Sizes,
    dilations: Sizes,
    transposed: bool,
    extra: Sizes,
    groups: Size,
) -> Term:
    _refuse_empty(x, weights)
    kernel = [fixed(size, "the weights' shape") for size in weights.shape]
    groups = fixed(groups, "the number of groups")
    strides, pads, dilations, extra = (
        per_axis(numbers, len(kernel) - 2) for numbers in (strides, pads, dilations, extra or [0])
    )
    if transposed and max(strides) > 1:
        raise Unsupported("PyTorch is faster at a transposed convolution with strides")
    after = [pad - more for pad, more in zip(pads, extra, strict=True)] if transposed else pads
    x = x.broadcast(replaced(x.shape, 1, kernel[0] if transposed else kernel[1] * groups))
    precision = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    return x.emit(
        "conv_transpose" if transposed else "conv",
        weights,
        *([call.term(bias)] if bias else []),
        gives=call.shape,
        strides=strides,
        pads=[*pads, *after],
        dilations=dilations,
        groups=groups,
        tf32=(call.first.is_cuda and precision == "tf32") or None,
    ).restated()


@lowers("convolution_backward", cheap=False)
def convolution_backward(
    call: Call,
    grad: Term,
    x: Term,
    weights: Term,
    bias_shape: Sizes | None,
    strides: Sizes,
    pads: Sizes,
    dilations: Sizes,
    transposed: bool,
    extra: Sizes,
    groups: Size,
    mask: Sequence[bool],
) -> list[Term | None]:
    """Only where the windows tile the image, as patches do: then it is two plain matmuls."""
    _refuse_empty(x, weights)
    outputs, channels, *window = (fixed(size, "the weights' shape") for size in weights.shape)
    rank = len(window)
    steps = [per_axis(numbers, rank) for numbers in (strides, pads, dilations)]
    if transposed or not same(groups, 1) or steps != [window, [0] * rank, [1] * rank]:
        raise Unsupported("PyTorch is faster at this gradient, unless the windows tile the image")
    batch, _, *counts = grad.shape
    rows, depth, spatial = (
        batch * elements(counts),
        channels * math.prod(window),
        range(2, rank + 2),
    )
    flat = grad.permute([0, *spatial, 1]).reshape([rows, outputs])
    patches = x.view(
        [
            (batch, 0, 1),
            *zip(counts, spatial, window, strict=True),
            (channels, 1, 1),
            *zip(window, spatial, [1] * rank, strict=True),
        ]
    )
    weights_grad = (flat.swap(0, 1) @ patches.reshape([rows, depth])).reshape(weights.shape)
    x_grad = (flat @ weights.reshape([outputs, depth])).reshape(patches.shape)
    x_grad = x_grad.permute([0, rank + 1, *(a for i in spatial for a in (i - 1, i + rank))])
    x_grad = x_grad.reshape(
        [batch, channels, *(n * w for n, w in zip(counts, window, strict=True))]
    )
    for axis in spatial:
        x_grad = x_grad.pad(axis, 0, x.shape[axis] - x_grad.shape[axis])
    results = (x_grad, weights_grad, grad.sum([0, *spatial]))
    return [result if wanted else None for wanted, result in zip(mask, results, strict=True)]
