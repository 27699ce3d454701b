"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from .interface import Unsupported
from .literals import lowest
from .sizes import Size, elements, fixed, is_empty, larger, replaced, same
from .table import Argument, Call, lowers
from .term import Term, iota

Sizes = Sequence[Size]


def _per_axis(numbers: Sizes | int, rank: int) -> list[int]:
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
        _per_axis(numbers, len(kernel) - 2) for numbers in (strides, pads, dilations, extra or [0])
    )
    if x.rank != weights.rank or (transposed and max(strides) > 1):
        raise Unsupported("PyTorch is faster at a transposed convolution with strides")
    after = [pad - more for pad, more in zip(pads, extra, strict=True)] if transposed else pads
    x = x.broadcast(replaced(x.shape, 1, kernel[0] if transposed else kernel[1] * groups))
    return x.emit(
        "conv_transpose" if transposed else "conv",
        weights,
        *([call.term(bias)] if bias else []),
        gives=call.shape,
        strides=strides,
        pads=[*pads, *after],
        dilations=dilations,
        groups=groups,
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
    steps = [_per_axis(numbers, rank) for numbers in (strides, pads, dilations)]
    if transposed or not same(groups, 1) or steps != [window, [0] * rank, [1] * rank]:
        raise Unsupported("PyTorch is faster at this gradient, unless the windows tile the image")
    batch, _, *counts = grad.shape
    rows, depth, spatial = batch * elements(counts), channels * math.prod(window), range(2, rank + 2)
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
    x_grad = x_grad.reshape([batch, channels, *(n * w for n, w in zip(counts, window, strict=True))])
    for axis in spatial:
        x_grad = x_grad.pad(axis, 0, x.shape[axis] - x_grad.shape[axis])
    results = (x_grad, weights_grad, grad.sum([0, *spatial]))
    return [result if wanted else None for wanted, result in zip(mask, results, strict=True)]


@dataclass(frozen=True)
class _Pool:
    """A window over the last axes of a tensor."""

    sizes: list[int]
    strides: list[int]
    pads: list[int]
    dilations: list[int]

    @staticmethod
    def of(rank: int, sizes: Sizes, strides: Sizes, pads: Sizes, dilations: Sizes = (1,)) -> _Pool:
        return _Pool(*(_per_axis(n, rank) for n in (sizes, strides or sizes, pads, dilations)))

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def span(self, i: int) -> int:
        return (self.sizes[i] - 1) * self.dilations[i] + 1

    def apply(self, op: str, x: Term, shape: Sizes, round_up: bool, **fields: bool) -> Term:
        """One of the format's pools, which want a batch."""
        _refuse_empty(x)
        batch = [1] * (self.rank + 2 - x.rank)
        y = x.reshape([*batch, *x.shape]).emit(
            op,
            gives=[*batch, *shape],
            window=self.sizes,
            strides=self.strides,
            pads=self.pads * 2,
            dilations=self.dilations,
            round_up=round_up,
            **fields,
        )
        return y.restated().reshape(shape)

    def slide(self, x: Term, counts: Sizes, fill: float) -> Term:
        """[..., windows..., elements of a window...]"""
        first = x.rank - self.rank
        for i, count in enumerate(counts):
            reach = (count - 1) * self.strides[i] + self.span(i) - self.pads[i]
            x = x.pad(first + i, self.pads[i], larger(reach - x.shape[first + i], 0), fill)
        axes = range(first, x.rank)
        return x.view(
            [
                *x.whole()[:first],
                *zip(counts, axes, self.strides, strict=True),
                *zip(self.sizes, axes, self.dilations, strict=True),
            ]
        )

    def covering(self, y: Term, image: Sizes, fill: float) -> Term:
        """The results whose windows may hold each element: [..., n0, candidates0, n1, ...]."""
        for i in reversed(range(self.rank)):
            axis = y.rank - 1 - 2 * (self.rank - 1 - i)
            stride, count = self.strides[i], y.shape[axis]
            position = iota(y.context, image[i], self.pads[i]).along(0, 2)
            window = position / stride - iota(y.context, -(-self.span(i) // stride))
            inside = window.map("clamp", 0, y.size(count - 1))
            holds = window.equals(inside) & (position - window * stride < self.span(i))
            holds = holds.reshape([*holds.shape, *[1] * (y.rank - axis - 1)])
            y = holds.where(y.take(axis, inside), fill)
        return y

    def sum_candidates(self, x: Term) -> Term:
        return x.sum(range(x.rank + 1 - 2 * self.rank, x.rank, 2))

    def divisors(self, x: Term, counts: Sizes, with_padding: bool) -> Term:
        """How many elements each window averages."""
        total = x.constant(1, torch.int64)
        for i, extent in enumerate(x.shape[-self.rank :]):
            margin = self.pads[i] if with_padding else 0
            start = iota(x.context, counts[i]) * self.strides[i] - self.pads[i]
            end = (start + self.sizes[i]).map("min", x.size(extent + margin))
            total = total * (end - start.map("max", -margin)).along(i, self.rank)
        return total


def _pools(rank: int) -> None:
    @lowers(f"max_pool{rank}d_with_indices", cheap=False)
    def max_pool(call: Call, x: Term, *window: Argument) -> list[Term]:
        pool = _Pool.of(rank, *window[:4])
        y = pool.apply("max_pool", x, call.shape, window[4])
        if 1 not in call.used:
            return [y]
        image, counts = x.shape[-rank:], call.shape[-rank:]
        values = pool.slide(x.rounded(), counts, lowest(x.dtype))
        nowhere, inner = 1 << 62, range(x.rank, x.rank + rank)
        places = pool.slide(iota(call.context, elements(image)).reshape(image), counts, nowhere)
        # The first of equal elements wins, but the last NaN.
        keys = values.equals(values.reduce("reduce_max", inner, keep=True)).where(places, nowhere)
        if x.dtype.is_floating_point:
            keys = values.map("is_nan").where(-places, keys)
        return [y, abs(keys.reduce("reduce_min", inner))]

    @lowers(f"max_pool{rank}d_with_indices_backward", cheap=False)
    def max_pool_backward(call: Call, grad: Term, x: Term, *window: Argument) -> Term:
        _refuse_empty(x)
        pool, image = _Pool.of(rank, *window[:4]), x.shape[-rank:]
        places = iota(call.context, elements(image)).reshape([n for s in image for n in (s, 1)])
        won = pool.covering(window[5], image, -1).equals(places)
        return pool.sum_candidates(won.where(pool.covering(grad, image, 0), 0))

    @lowers(f"avg_pool{rank}d", cheap=False)
    def average_pool(call: Call, x: Term, *window: Argument) -> Term:
        pool, (round_up, with_padding, divisor) = _Pool.of(rank, *window[:3]), window[3:]
        if divisor is None and x.dtype.is_floating_point:
            return pool.apply("average_pool", x, call.shape, round_up, count_padding=with_padding)
        _refuse_empty(x)
        counts = call.shape[-rank:]
        total = pool.slide(x.wide(), counts, 0).sum(range(x.rank, x.rank + rank))
        return total / call.term(divisor or pool.divisors(x, counts, with_padding), total.dtype)

    @lowers(f"avg_pool{rank}d_backward", cheap=False)
    def average_pool_backward(call: Call, grad: Term, x: Term, *window: Argument) -> Term:
        _refuse_empty(x)
        pool, (_, with_padding, divisor) = _Pool.of(rank, *window[:3]), window[3:]
        grad = grad.wide()
        grad /= call.term(divisor or pool.divisors(x, grad.shape[-rank:], with_padding), grad.dtype)
        return pool.sum_candidates(pool.covering(grad, x.shape[-rank:], 0))

    @lowers(f"_adaptive_avg_pool{rank}d", cheap=False)
    def adaptive_average_pool(call: Call, x: Term, counts: Sizes) -> Term:
        _refuse_empty(x)
        x = x.wide()
        for axis in range(x.rank - rank, x.rank):
            x = _adaptive_mean(x, axis, fixed(call.shape[axis], "the result's size"))
        return x


def _adaptive_mean(x: Term, axis: int, count: int) -> Term:
    extent = fixed(x.shape[axis], "the image's size")
    if count == 0:
        raise Unsupported("its result is empty")
    if extent % count == 0:
        return x.reshape(replaced(x.shape, axis, count, extent // count)).mean([axis + 1])
    window = iota(x.context, count).along(0, 2)
    start, end = window * extent / count, ((window + 1) * extent + (count - 1)) / count
    positions = start + iota(x.context, extent // count + 2)
    trailing = [1] * (x.rank - axis - 1)
    inside = (positions < end).reshape([*positions.shape, *trailing])
    total = inside.where(x.take(axis, positions.map("min", extent - 1)), 0).sum([axis + 1])
    return total / (end - start).to(x.dtype).along(axis, x.rank)


_pools(2)
_pools(3)
