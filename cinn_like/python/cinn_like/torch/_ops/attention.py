"""The forward pass of scaled dot-product attention, in the spelling that FindAttention streams.

Only the first result is given. The backward pass needs no other: see `_decompositions.py`.
"""

from __future__ import annotations

import math

import torch

from .interface import Unsupported
from .reductions import softmax_or_zero
from .sizes import Size, is_empty, known, same
from .table import Argument, Call, is_number, lowers
from .term import Term

# With wider heads the compiler would store all the scores.
_WIDEST_HEAD = 256


def _shared_among(x: Term, heads: Size) -> Term:
    batch, own, *rest = x.shape
    if same(own, heads) or same(own, 1):
        return x
    spread = x.unsqueeze(2).broadcast([batch, own, heads // own, *rest])
    return spread.reshape([batch, heads, *rest])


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
        raise Unsupported(
            "our streaming attention has no dropout, and this one was not taken apart"
        )
    if q.rank != 4 or is_empty(q.shape) or is_empty(k.shape):
        raise Unsupported("it is not a batch of heads with queries and keys")
    if not (known(q.shape[3] <= _WIDEST_HEAD) and known(v.shape[3] <= _WIDEST_HEAD)):
        raise Unsupported(f"its heads may be wider than {_WIDEST_HEAD}")
    k, v = (_shared_among(x, q.shape[1]) for x in (k, v))
    scores = q.unrounded_product(k.swap(2, 3)).wide()
    if scale is None and isinstance(q.shape[3], int):
        scale = 1 / math.sqrt(q.shape[3])
    elif scale is None:
        scale = q.size(q.shape[3], scores.dtype).map("rsqrt")
    scores = scores * call.term(scale, scores.dtype)
    if mask and mask.dtype == torch.bool:
        scores = mask.where(scores, -math.inf)
    elif mask:
        scores = scores + mask.to(scores.dtype)
    if causal:
        scores = (scores.positions(3) <= scores.positions(2)).where(scores, -math.inf)
    weights = softmax_or_zero(scores, 3) if mask else scores.emit("softmax")
    return [weights.to(v.dtype) @ v]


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
    if causal and not known(q.shape[-2] == k.shape[-2]):
        # This kernel alone aligns the last query with the last key.
        raise Unsupported("it is causal, and its queries and keys may differ in number")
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
