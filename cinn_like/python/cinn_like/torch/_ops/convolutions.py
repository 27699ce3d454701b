"""Convolutions and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from .interface import Unsupported
from .sizes import Size, fixed, is_empty, replaced, same
from .table import Call, lowers
from .term import Term

Sizes = Sequence[Size]

# A CPU's vectors take every element or every other one.
_LONGEST_VECTOR_STRIDE = 2
# With fewer pixels in a line, or channels in a group, they are mostly idle.
_FEWEST_LANES = 8


def per_axis(numbers: Sizes | int, rank: int) -> list[int]:
    listed = [fixed(n, "the window") for n in ([numbers] if isinstance(numbers, int) else numbers)]
    return listed * rank if len(listed) == 1 else listed


@dataclass(frozen=True)
class _Convolution:
    kernel: list[int]
    strides: list[int]
    pads: list[int]
    dilations: list[int]
    groups: int
    tf32: bool
    channels_first: bool

    @staticmethod
    def of(image: torch.Tensor, weights: Term, *window: Sizes, groups: Size) -> _Convolution:
        """It is computed in the layout that `image` has."""
        if is_empty(image.shape) or is_empty(weights.shape):
            raise Unsupported("a tensor is empty")
        kernel = [fixed(size, "the weights' shape") for size in weights.shape]
        strides, pads, dilations = (per_axis(numbers, len(kernel) - 2) for numbers in window)
        precision = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
        is_fixed = _has_fixed_sides(image)
        is_narrow = is_fixed and kernel[1] == 1 and image.shape[-1] // strides[-1] < _FEWEST_LANES
        return _Convolution(
            *(kernel, strides, pads, dilations),
            groups=fixed(groups, "the number of groups"),
            tf32=image.is_cuda and precision == "tf32",
            channels_first=image.is_cpu
            and not weights.context.has_constant_weights
            and is_fixed
            and not (is_narrow or has_channels_last(image)),
        )

    def for_images(self) -> _Convolution:
        """For an op whose vectors run along the larger image."""
        is_near = self.strides[-1] <= _LONGEST_VECTOR_STRIDE
        return replace(self, channels_first=self.channels_first and is_near)

    def _emit(self, op: str, x: Term, *others: Term, after: Sizes, **fields: Any) -> Term:
        return x.emit(
            op,
            *others,
            strides=self.strides,
            pads=[*self.pads, *after],
            dilations=self.dilations,
            groups=self.groups,
            tf32=self.tf32 or None,
            channels_first=self.channels_first or None,
            **fields,
        )

    def forward(self, x: Term, *operands: Term, shape: Sizes) -> Term:
        x = x.broadcast(replaced(x.shape, 1, self.kernel[1] * self.groups))
        y = self.for_images()._emit("conv", x, *operands, after=self.pads, gives=shape)
        return y.restated()

    def transposed(self, x: Term, *operands: Term, shape: Sizes, extra: Sizes) -> Term:
        x = x.broadcast(replaced(x.shape, 1, self.kernel[0]))
        after = [pad - more for pad, more in zip(self.pads, extra, strict=True)]
        y = self.for_images()._emit("conv_transpose", x, *operands, after=after, gives=shape)
        return y.restated()

    def input_gradient(self, grad: Term, weights: Term, shape: Sizes) -> Term:
        """The last window may leave up to a stride's elements unread."""
        steps = zip(
            shape[2:], self.kernel[2:], self.strides, self.pads, self.dilations, strict=True
        )
        extra = [
            (n + 2 * pad - (size - 1) * dilation - 1) % stride if isinstance(n, int) else stride - 1
            for n, size, stride, pad, dilation in steps
        ]
        return self.transposed(grad, weights, shape=shape, extra=extra)

    def weights_gradient(self, x: Term, grad: Term) -> Term:
        x = x.broadcast(replaced(x.shape, 1, self.kernel[1] * self.groups))
        grad = grad.broadcast(replaced(grad.shape, 1, self.kernel[0]))
        fields = {"window": self.kernel[2:], "gives": self.kernel}
        return self._emit("conv_weights_gradient", x, grad, after=self.pads, **fields)


def _has_fixed_sides(image: torch.Tensor) -> bool:
    return all(isinstance(size, int) for size in image.shape[2:])


def has_channels_last(image: torch.Tensor) -> bool:
    return isinstance(step := image.stride(1), int) and step == 1 and not same(image.shape[1], 1)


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
    conv = _Convolution.of(call.first, weights, strides, pads, dilations, groups=groups)
    operands = [weights, *([call.term(bias)] if bias else [])]
    if not transposed:
        return conv.forward(x, *operands, shape=call.shape)
    return conv.transposed(x, *operands, shape=call.shape, extra=per_axis(extra or [0], x.rank - 2))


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
    assert call.node is not None and isinstance(call.node.args[1], torch.fx.Node)
    image = call.node.args[1].meta["val"]
    conv = _Convolution.of(image, weights, strides, pads, dilations, groups=groups)
    # Only patches that tile the image can be read in either order.
    has_patches = conv.strides == conv.kernel[2:] and not any(conv.pads)
    suits_layout = has_channels_last(image) or (image.is_cpu and _has_fixed_sides(image))
    if not (suits_layout or has_patches):
        raise Unsupported("PyTorch is faster at this gradient, unless the channels are last")
    weighing = conv if suits_layout else replace(conv, channels_first=True)
    results: list[Term | None] = [None, None, grad.sum([0, *range(2, x.rank)]) if mask[2] else None]
    if transposed:
        more = zip(per_axis(extra or [0], x.rank - 2), conv.strides, strict=True)
        if any(padding >= stride for padding, stride in more):
            raise Unsupported("its output padding is a whole stride")
    if mask[0] and transposed:
        results[0] = conv.forward(grad, weights, shape=x.shape)
    elif mask[0]:
        results[0] = conv.input_gradient(grad, weights, x.shape)
    if mask[1]:
        results[1] = weighing.weights_gradient(*((grad, x) if transposed else (x, grad)))
    return results
