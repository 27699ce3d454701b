"""Takes a GPU's fused attention with dropout apart, as our streaming kernel drops nothing.

Autograd hands the forward op's `philox_seed` to the backward op, and nothing else can read it. Here
that result is the mask of the weights that were kept. The weights themselves are computed again.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten

# The scores pass through memory, so with more keys PyTorch's kernel saves too much to do without.
_MOST_KEYS = 1024

# An op's arguments, by the names in its schema.
Given = Mapping[str, Any]


def forward(form: str, given: Given) -> Any:
    """The results of the fused op, or NotImplemented to keep that."""
    if not _comes_apart(form, given):
        return NotImplemented
    q, k, v = given["query"], given["key"], given["value"]
    scores = _scores(given, q, k)
    dropped, kept = aten.native_dropout(_weights(given, scores), given["dropout_p"], True)
    y = dropped.to(v.dtype) @ _shared(v, q)
    log_sums, offset = scores.logsumexp(3), q.new_zeros((), dtype=torch.int64)
    # The model's views rely on each kernel's own strides.
    if form == "efficient_attention":
        log_sums = aten.constant_pad_nd(log_sums, [0, -q.size(2) % 32], math.inf)
        return y.transpose(1, 2).contiguous().transpose(1, 2), log_sums, kept, offset
    log_sums = log_sums.unsqueeze(3) if form == "cudnn_attention" else log_sums
    y = aten.copy(torch.empty_like(q), y)
    return y, log_sums, None, None, q.size(2), k.size(2), kept, offset, q.new_empty(0)


def backward(given: Given) -> Any:
    """The gradients of the query, the key, the value and the mask; or NotImplemented."""
    if (kept := given.get("philox_seed")) is None or kept.dtype != torch.bool:
        return NotImplemented
    # Through aliases, or the partitioner would save the forward pass's scores instead.
    q, k, v = (aten.alias(given[name]) for name in ("query", "key", "value"))
    mask = given.get("attn_bias")
    grad, factor = given.get("grad_out", given.get("grad_out_")), 1 / (1 - given["dropout_p"])
    weights = _weights(given, _scores(given, q, k))
    dropped = aten.native_dropout_backward(weights, kept, factor)
    of_weights = aten.native_dropout_backward(_wide_product(grad, _shared(v, q).mT), kept, factor)
    of_scores = aten._softmax_backward_data(of_weights, weights, 3, weights.dtype)
    of_products = (of_scores * _scale(given)).to(q.dtype)
    of_mask = None
    if mask is not None and given.get("grad_input_mask", [False])[-1]:
        of_mask = of_scores.sum_to_size(mask.shape).to(mask.dtype)
    return (
        of_products @ _shared(k, q),
        _summed(of_products.mT @ q, k),
        _summed(dropped.to(v.dtype).mT @ grad, v),
        of_mask,
    )


def _comes_apart(form: str, given: Given) -> bool:
    q, k, v, chance = given["query"], given["key"], given["value"], given.get("dropout_p", 0.0)
    if not (isinstance(chance, float) and 0 < chance < 1) or given.get("return_debug_mask"):
        return False
    if q.is_nested or q.ndim != 4:
        return False
    keys = k.size(2).node.hint if isinstance(k.size(2), torch.SymInt) else k.size(2)
    if keys is None or keys > _MOST_KEYS:
        return False
    # Flash attention alone aligns the last query with the last key.
    if form == "flash_attention" and given.get("is_causal"):
        return statically_known_true(q.size(2) == k.size(2))
    return form != "cudnn_attention" or statically_known_true(q.size(3) == v.size(3))


def _shared(x: Tensor, q: Tensor) -> Tensor:
    """With a head for each of the queries'."""
    return x.unsqueeze(2).expand(-1, -1, q.size(1) // x.size(1), -1, -1).flatten(1, 2)


def _summed(grad: Tensor, x: Tensor) -> Tensor:
    """Over the heads that shared each of x's."""
    return grad if grad.size(1) == x.size(1) else torch.unflatten(grad, 1, (x.size(1), -1)).sum(2)


def _wide_product(a: Tensor, b: Tensor) -> Tensor:
    """In float32, as the fused kernels hold their scores."""
    if a.dtype == torch.float32:
        return a @ b
    products = torch.bmm(a.flatten(0, 1), b.flatten(0, 1), torch.float32)
    return torch.unflatten(products, 0, a.shape[:2])


def _scale(given: Given) -> Any:
    scale = given.get("scale")
    return given["query"].size(3) ** -0.5 if scale is None else scale


def _scores(given: Given, q: Tensor, k: Tensor) -> Tensor:
    scores: Tensor = _wide_product(q, _shared(k, q).mT) * _scale(given)
    if (mask := given.get("attn_bias")) is not None:
        scores = scores + mask
    if given.get("is_causal"):
        queries, keys = (torch.arange(n, device=q.device) for n in scores.shape[2:])
        scores = scores.masked_fill(keys > queries.unsqueeze(1), -math.inf)
    return scores


def _weights(given: Given, scores: Tensor) -> Tensor:
    """A mask may hide a whole row, which then gives zeros."""
    weights: Tensor = (
        scores.softmax(3) if given.get("attn_bias") is None else aten._safe_softmax(scores, 3)
    )
    return weights
