"""Pooling. On a GPU, each element of a gradient looks for the windows that hold it."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from .convolutions import Sizes, has_channels_last, per_axis
from .interface import Unsupported
from .literals import lowest
from .sizes import Size, elements, fixed, is_empty, larger, replaced
from .table import Argument, Call, lowers
from .term import Term, iota
from .updates import Update


@dataclass(frozen=True)
class _Pool:
    """A window over the last axes of a tensor."""

    sizes: list[int]
    strides: list[int]
    pads: list[int]
    dilations: list[int]

    @staticmethod
    def of(rank: int, sizes: Sizes, strides: Sizes, pads: Sizes, dilations: Sizes = (1,)) -> _Pool:
        return _Pool(*(per_axis(n, rank) for n in (sizes, strides or sizes, pads, dilations)))

    @property
    def rank(self) -> int:
        return len(self.sizes)

    def span(self, i: int) -> int:
        return (self.sizes[i] - 1) * self.dilations[i] + 1

    def apply(self, op: str, call: Call, x: Term, round_up: bool, **fields: Argument) -> Term:
        """One of the format's pools. Unless the channels are last, each is an image of its own."""
        shape, lead = call.shape, x.shape[: -self.rank]
        if len(lead) < 2 or not has_channels_last(call.first):
            lead = (elements(lead), 1)
        y = x.reshape([*lead, *x.shape[-self.rank :]]).emit(
            op,
            gives=[*lead, *shape[-self.rank :]],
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
        if is_empty(call.shape):
            return [call.term(0), call.term(0)]
        pool = _Pool.of(rank, *window[:4])
        y = pool.apply("max_pool", call, x, window[4])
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
        pool, image = _Pool.of(rank, *window[:4]), x.shape[-rank:]
        if call.first.is_cpu:
            # A CPU gathers slowly, and adds in order quickly.
            if x.rank == rank + 2 and has_channels_last(call.first):
                batch, channels = x.shape[:2]
                last = [0, *range(2, x.rank), 1]
                at = window[5].permute(last) * channels + iota(call.context, channels)
                each = (batch, elements(grad.shape[1:]))
                zeros = grad.constant(0).broadcast([batch, elements(x.shape[1:])])
                sums = Update(grad.permute(last).reshape(each), [0, at.reshape(each)], "sum")
                pixels = sums.scattered(zeros).reshape([batch, *image, channels])
                return pixels.permute([0, rank + 1, *range(1, rank + 1)])
            lines = (elements(x.shape[:-rank]), elements(grad.shape[-rank:]))
            zeros = grad.constant(0).broadcast([lines[0], elements(image)])
            sums = Update(grad.reshape(lines), [0, window[5].reshape(lines)], "sum")
            return sums.scattered(zeros).reshape(x.shape)
        places = iota(call.context, elements(image)).reshape([n for s in image for n in (s, 1)])
        won = pool.covering(window[5], image, -1).equals(places)
        return pool.sum_candidates(won.where(pool.covering(grad, image, 0), 0))

    @lowers(f"avg_pool{rank}d", cheap=False)
    def average_pool(call: Call, x: Term, *window: Argument) -> Term:
        pool, (round_up, with_padding, divisor) = _Pool.of(rank, *window[:3]), window[3:]
        if divisor is None and x.dtype.is_floating_point:
            return pool.apply("average_pool", call, x, round_up, count_padding=with_padding)
        counts = call.shape[-rank:]
        total = pool.slide(x.wide(), counts, 0).sum(range(x.rank, x.rank + rank))
        return total / call.term(divisor or pool.divisors(x, counts, with_padding), total.dtype)

    @lowers(f"avg_pool{rank}d_backward", cheap=False)
    def average_pool_backward(call: Call, grad: Term, x: Term, *window: Argument) -> Term:
        pool, (_, with_padding, divisor) = _Pool.of(rank, *window[:3]), window[3:]
        grad = grad.wide()
        grad /= call.term(divisor or pool.divisors(x, grad.shape[-rank:], with_padding), grad.dtype)
        return pool.sum_candidates(pool.covering(grad, x.shape[-rank:], 0))

    @lowers(f"_adaptive_avg_pool{rank}d", cheap=False)
    def adaptive_pool(call: Call, x: Term, counts: Sizes) -> Term:
        x = x.wide()
        for axis in range(x.rank - rank, x.rank):
            x = _adaptive_mean(x, axis, *_fixed_sizes(x.shape[axis], call.shape[axis]))
        return x

    @lowers(f"_adaptive_avg_pool{rank}d_backward", cheap=False)
    def adaptive_pool_backward(call: Call, grad: Term, x: Term) -> Term:
        grad = grad.wide()
        for axis in range(x.rank - rank, x.rank):
            extent, count = _fixed_sizes(x.shape[axis], grad.shape[axis])
            start, end = _stretches(grad, extent, count)
            shares = grad / (end - start).to(grad.dtype).along(axis, x.rank)
            # The windows that hold an element are its own stretch of the windows.
            grad = _sum_stretches(shares, axis, count, extent)
        return grad


def _fixed_sizes(*sizes: Size) -> list[int]:
    if is_empty(sizes):
        raise Unsupported("its image is empty")
    return [fixed(size, "the image's size") for size in sizes]


def _stretches(x: Term, extent: int, count: int) -> tuple[Term, Term]:
    """Where `count` equal parts of an axis start and end, rounded outwards. Both are columns."""
    part = iota(x.context, count).along(0, 2)
    return part * extent / count, ((part + 1) * extent + (count - 1)) / count


def _sum_stretches(x: Term, axis: int, extent: int, count: int) -> Term:
    start, end = _stretches(x, extent, count)
    longest = max(-(-(i + 1) * extent // count) - i * extent // count for i in range(count))
    positions = start + iota(x.context, longest)
    inside = (positions < end).reshape([count, longest, *[1] * (x.rank - axis - 1)])
    return inside.where(x.take(axis, positions.map("min", extent - 1)), 0).sum([axis + 1])


def _adaptive_mean(x: Term, axis: int, extent: int, count: int) -> Term:
    if extent % count == 0:
        return x.reshape(replaced(x.shape, axis, count, extent // count)).mean([axis + 1])
    start, end = _stretches(x, extent, count)
    return _sum_stretches(x, axis, extent, count) / (end - start).to(x.dtype).along(axis, x.rank)


_pools(2)
_pools(3)
