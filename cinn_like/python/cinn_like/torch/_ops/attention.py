"""Scaled dot-product attention, forward and backward, in the spellings that stream."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from .interface import Unsupported
from .literals import wide_type
from .reductions import softmax_or_zero
from .sizes import Size, is_empty, known, same, same_shape, shape_of
from .table import Argument, Call, is_number, lowers
from .term import Term

# With wider heads the compiler would store all the scores.
WIDEST_HEAD = 256
# Dropout hashes a query's seed and a key's position in 32 bits, since it must keep up with tensor
# cores. The step is 2^32 over the golden ratio. The mixer's factor, shift and factor are the middle
# of MurmurHash3's finaliser, whose last shift would not change the top bits.
POSITION_STEP = 0x9E3779B9
MIXER = (0x85EBCA6B, 13, 0xC2B2AE35)


def _shared_among(x: Term, heads: Size) -> Term:
    batch, own, *rest = x.shape
    if same(own, heads) or same(own, 1):
        return x
    spread = x.unsqueeze(2).broadcast([batch, own, heads // own, *rest])
    return spread.reshape([batch, heads, *rest])


def _scale(call: Call, q: Term, scale: Argument) -> Term:
    dtype = wide_type(q.dtype)
    if scale is None and not isinstance(q.shape[3], int):
        return q.size(q.shape[3], dtype).map("rsqrt")
    return call.term(1 / math.sqrt(q.shape[3]) if scale is None else scale, dtype)


def _require_heads(q: Term, k: Term, v: Term) -> None:
    if q.rank != 4 or is_empty(q.shape) or is_empty(k.shape):
        raise Unsupported("it is not a batch of heads with queries and keys")
    if not (known(q.shape[3] <= WIDEST_HEAD) and known(v.shape[3] <= WIDEST_HEAD)):
        raise Unsupported(f"its heads may be wider than {WIDEST_HEAD}")


def _require_aligned_mask(q: Term, k: Term, causal: bool) -> None:
    """Flash attention alone aligns the last query with the last key."""
    if causal and not known(q.shape[-2] == k.shape[-2]):
        raise Unsupported("it is causal, and its queries and keys may differ in number")


def _scores(q: Term, k: Term, mask: Term | None, causal: bool, scale: Term) -> Term:
    scores = q.unrounded_product(k.swap(2, 3)).wide() * scale
    if mask and mask.dtype == torch.bool:
        scores = mask.where(scores, -math.inf)
    elif mask:
        scores = scores + mask.to(scores.dtype)
    if causal:
        scores = (scores.positions(3) <= scores.positions(2)).where(scores, -math.inf)
    return scores


def _attend(
    call: Call,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    dropout: Argument,
    causal: bool,
    scale: Argument,
) -> list[Term]:
    if not is_number(dropout, 0):
        raise Unsupported("it has dropout, and sizes or settings that ours does not take")
    _require_heads(q, k, v)
    k, v = (_shared_among(x, q.shape[1]) for x in (k, v))
    scores = _scores(q, k, mask, causal, _scale(call, q, scale))
    weights = softmax_or_zero(scores, 3) if mask else scores.emit("softmax")
    y = weights.to(v.dtype) @ v
    return [y, _log_sums(call, scores)] if 1 in call.used else [y]


def _log_sums(call: Call, scores: Term) -> Term:
    """As PyTorch's kernels give them: 0 for a row that sees no key, and perhaps padded."""
    shape = shape_of(call.result[1].shape)
    if is_empty(shape):
        return scores.constant(0)
    most = scores.reduce("reduce_max", [3], keep=True)
    sums = (scores - most).map("exp").sum([3], keep=True)
    log_sums = most.equals(-math.inf).where(0, sums.map("log") + most)
    return log_sums.pad(2, 0, shape[2] - scores.shape[2], math.inf).reshape(shape)


@lowers("cinn_like::attention_backward", cheap=False)
def backward(
    call: Call,
    form: str,
    grad: Term,
    q: Term,
    k: Term,
    v: Term,
    y: Term,
    log_sums: Term,
    mask: Term | None,
    mask_needs_grad: bool,
    causal: bool,
    scale: Argument,
) -> list[Term]:
    _require_heads(q, k, v)
    _require_aligned_mask(q, k, causal and form == "flash_attention")
    if not same(q.shape[3], v.shape[3]):
        raise Unsupported("its keys and values differ in width")
    if log_sums.dtype != wide_type(q.dtype):
        raise Unsupported("it is in float64, and PyTorch saves its rows' sums in float32")
    log_sums = log_sums.slice(2, 0, q.shape[2])
    settings = mask, None, 0.0, causal, scale
    return gradients(call, grad, y, log_sums, None, mask_needs_grad, q, k, v, *settings)


def least_kept(chance: float) -> int:
    """The hash from which on a weight is kept."""
    return min(round(chance * 2**32), 2**32 - 1)


def _kept(scores: Term, seeds: Term | None, chance: float) -> Callable[[Term], Term]:
    """Zeroes the dropped elements of a tensor like the scores."""
    if seeds is None:
        return lambda x: x
    first, shift, second = MIXER
    z = seeds.unsqueeze(3).to(torch.uint32) ^ (scores.positions(3).to(torch.uint32) * POSITION_STEP)
    z = z * first
    is_kept = (z ^ (z >> shift)) * second >= least_kept(chance)
    return lambda x: is_kept.where(x, 0)


@lowers("cinn_like::dropout_attention", cheap=False)
def with_dropout(
    call: Call,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    seeds: Term | None,
    chance: float,
    causal: bool,
    scale: Argument,
) -> list[Term]:
    """The result, and each row's maximum and logarithm of its sum."""
    k, v = (_shared_among(x, q.shape[1]) for x in (k, v))
    scores = _scores(q, k, mask, causal, _scale(call, q, scale))
    weights = _kept(scores, seeds, chance)(softmax_or_zero(scores, 3))
    y = weights.to(v.dtype).unrounded_product(v).wide() * (1 / (1 - chance))
    most = scores.reduce("reduce_max", [3], keep=True)
    sums = (scores - most).map("exp").sum([3], keep=True)
    is_hidden = most.equals(-math.inf)
    most, logs = is_hidden.where(0, most), is_hidden.where(0, sums.map("log"))
    return [y, most.reshape(q.shape[:3]), logs.reshape(q.shape[:3])]


@lowers("cinn_like::dropout_attention_backward", cheap=False)
def gradients(
    call: Call,
    grad: Term,
    y: Term,
    most: Term,
    logs: Term | None,
    mask_needs_grad: bool,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    seeds: Term | None,
    chance: float,
    causal: bool,
    scale: Argument,
) -> list[Term]:
    """Each product has its scores on the left, and so becomes the end of a chain."""
    keys, values = (_shared_among(x, q.shape[1]) for x in (k, v))
    factor, rows = _scale(call, q, scale), [*q.shape[:3], 1]
    shifted = _scores(q, keys, mask, causal, factor) - most.reshape(rows)
    weights = (shifted - logs.reshape(rows) if logs else shifted).map("exp")
    kept = _kept(weights, seeds, chance)

    def dropped(x: Term) -> Term:
        return kept(x * (1 / (1 - chance))) if chance else x

    offsets = (y.wide() * grad.wide()).sum([3], keep=True)
    of_scores = weights * (dropped(grad.unrounded_product(values.swap(2, 3)).wide()) - offsets)
    of_products = (of_scores * factor).to(q.dtype)
    found = [
        of_products @ keys,
        _summed_to(of_products.swap(2, 3), q, k),
        _summed_to(dropped(weights).to(v.dtype).swap(2, 3), grad, v),
    ]
    if mask and mask_needs_grad:
        shape = (*[1] * (4 - mask.rank), *mask.shape)
        shared = [axis for axis in range(4) if same(shape[axis], 1)]
        found.append(of_scores.sum(shared).reshape(mask.shape))
    return found


def _summed_to(left: Term, right: Term, x: Term) -> Term:
    """Their product, summed over the heads and the batch that shared each of x's matrices."""
    if same_shape(x.shape[:2], left.shape[:2]):
        return left @ right
    batch, heads, *rest = x.shape
    each = left.unrounded_product(right).wide()
    each = each.reshape([left.shape[0], heads, left.shape[1] // heads, *rest])
    return each.sum([2] if same(batch, left.shape[0]) else [0, 2]).reshape(x.shape)


@lowers("_scaled_dot_product_flash_attention_for_cpu", cheap=False)
def on_cpu(
    call: Call,
    q: Term,
    k: Term,
    v: Term,
    dropout: Argument,
    causal: bool,
    mask: Term | None,
    scale: Argument,
) -> list[Term]:
    return _attend(call, q, k, v, mask, dropout, causal, scale)


@lowers("_scaled_dot_product_flash_attention", cheap=False)
def flash(
    call: Call,
    q: Term,
    k: Term,
    v: Term,
    dropout: Argument,
    causal: bool,
    debug: bool,
    scale: Argument,
) -> list[Term]:
    _require_aligned_mask(q, k, causal)
    return _attend(call, q, k, v, None, dropout, causal, scale)


@lowers("_scaled_dot_product_efficient_attention", cheap=False)
def efficient(
    call: Call,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    with_log_sum_exp: bool,
    dropout: Argument,
    causal: bool,
    scale: Argument,
) -> list[Term]:
    return _attend(call, q, k, v, mask, dropout, causal, scale)


@lowers("_scaled_dot_product_cudnn_attention", cheap=False)
def cudnn(
    call: Call,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    with_log_sum_exp: bool,
    dropout: Argument,
    causal: bool,
    debug: bool,
    scale: Argument,
) -> list[Term]:
    return _attend(call, q, k, v, mask, dropout, causal, scale)
