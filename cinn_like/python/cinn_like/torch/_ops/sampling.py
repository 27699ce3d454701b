"""Draws categories by their weights."""

from __future__ import annotations

import math

import torch

from .indexing import required
from .interface import Unsupported
from .random import standard_exponential, uniform_of_shape
from .sizes import Size, is_empty, same
from .table import Call, lowers
from .term import Term

# PyTorch takes at most 2^24 categories.
_CATEGORY_BITS = 24
# Shares are whole numbers of this part, so their running sums are exact, in int64 and in float64.
_UNIT = 2.0**-52


@lowers("multinomial", cheap=False)
def multinomial(call: Call, weights: Term, count: Size, replacement: bool) -> Term:
    if is_empty(weights.shape):
        raise Unsupported("it has no categories")
    weights, axis = weights.rounded().wide(), weights.rank - 1
    # A weight that is negative or NaN counts as infinite.
    most = (weights >= 0).where(weights, math.inf).reduce("reduce_max", [axis], keep=True)
    if replacement and not same(count, 1):
        chosen = _by_running_sums(call, (weights / most).to(torch.float64), axis)
    else:
        # Each category waits for a time whose rate is its weight, and the first to come are drawn.
        speeds = weights / most / standard_exponential(call, weights.shape, weights.dtype)
        is_one = same(count, 1)
        chosen = (
            speeds.reduce("argmax", [axis], keep=True)
            if is_one
            else speeds.sort("argsort", axis, count, descending=True)
        )
    fault = "the probabilities have inf, nan or an element < 0, or are all 0"
    return required(call, (most > 0) & (most < math.inf), fault, chosen)


def _by_running_sums(call: Call, weights: Term, axis: int) -> Term:
    """A binary search, for the first category whose running sum is over a uniform number."""
    categories = weights.shape[axis]
    shares = (weights / weights.sum([axis], keep=True) / _UNIT).cast(torch.int64)
    sums = shares.emit("scan", axis=axis, combiner="sum")
    total = sums.slice(axis, categories - 1, 1)
    drawn = uniform_of_shape(call, call.shape, torch.float64) * total.to(torch.float64)
    target = drawn.cast(torch.int64).map("min", total - 1)
    passed = target.constant(0).broadcast(call.shape)
    bits = (categories - 1).bit_length() if isinstance(categories, int) else _CATEGORY_BITS
    for bit in reversed(range(bits)):
        is_passed = sums.take_along_clamped(axis, passed + ((1 << bit) - 1)) <= target
        passed = is_passed.where(passed + (1 << bit), passed)
    return passed
