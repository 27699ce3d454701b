"""Attention with dropout, as one op for each pass. Neither stores a score or a mask.

Each query draws a random number, its seed. Whether a weight is kept is a hash of that seed and the
key's position, which the backward pass computes again.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ._ops.attention import MIXER, POSITION_STEP, WIDEST_HEAD, least_kept
from ._ops.literals import wide_type
from ._ops.sizes import known

aten = torch.ops.aten

_SETTINGS = "Tensor? mask, Tensor? seeds, float chance, bool causal, float? scale"
_FORWARD, _BACKWARD = "cinn_like::dropout_attention", "cinn_like::dropout_attention_backward"
# The results are the attention, each row's maximum, and the logarithm of its sum.
torch.library.define(
    _FORWARD, f"(Tensor q, Tensor k, Tensor v, {_SETTINGS}) -> (Tensor, Tensor, Tensor)"
)
torch.library.define(
    _BACKWARD,
    "(Tensor grad, Tensor y, Tensor most, Tensor? logs, bool mask_needs_grad, "
    f"Tensor q, Tensor k, Tensor v, {_SETTINGS}) -> Tensor[]",
)
DROPOUT_ATTENTION = torch.ops.cinn_like.dropout_attention.default
_GRADIENTS = torch.ops.cinn_like.dropout_attention_backward.default

# An op's arguments, by the names in its schema.
Given = Mapping[str, Any]


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, chance: float, causal: bool, scale: Any
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The result, each row's log-sum-exp, and the seeds."""
    seeds = None
    if chance:
        seeds = aten.randint.low(0, 1 << 31, q.shape[:3], dtype=torch.int32, device=q.device)
    y, most, logs = DROPOUT_ATTENTION(q, k, v, mask, seeds, chance, causal, scale)
    return y, most + logs, seeds


def can_attend(q: Tensor, k: Tensor, v: Tensor, chance: Any, scale: Any) -> bool:
    if not (isinstance(chance, float) and 0 <= chance < 1) or isinstance(scale, torch.SymFloat):
        return False
    if any(x.is_nested or x.ndim != 4 or not known(x.numel() > 0) for x in (q, k, v)):
        return False
    widths = (n.node.hint if isinstance(n, torch.SymInt) else n for n in (q.size(3), v.size(3)))
    return all(width is not None and width <= WIDEST_HEAD for width in widths)


def forward(form: str, given: Given) -> Any:
    """The results of a GPU's fused op, or NotImplemented to keep that. Autograd hands its
    `philox_seed` to the backward op, and nothing else can read it, so that result is our seeds."""
    q, k, v, chance = given["query"], given["key"], given["value"], given.get("dropout_p", 0.0)
    causal, scale = given.get("is_causal", False), given.get("scale")
    if not can_attend(q, k, v, chance, scale) or not chance or given.get("return_debug_mask"):
        return NotImplemented
    # Flash attention alone aligns the last query with the last key.
    if form == "flash_attention" and causal and not known(q.size(2) == k.size(2)):
        return NotImplemented
    if form != "efficient_attention" and not known(q.size(3) == v.size(3)):
        return NotImplemented
    y, log_sums, seeds = attend(q, k, v, given.get("attn_bias"), chance, causal, scale)
    offset = q.new_zeros((), dtype=torch.int64)
    # The model's views rely on each kernel's own strides.
    if form == "efficient_attention":
        log_sums = aten.constant_pad_nd(log_sums, [0, -q.size(2) % 32], math.inf)
        return y.transpose(1, 2).contiguous().transpose(1, 2), log_sums, seeds, offset
    log_sums = log_sums.unsqueeze(3) if form == "cudnn_attention" else log_sums
    y = aten.copy(torch.empty_like(q), y)
    return y, log_sums, None, None, q.size(2), k.size(2), seeds, offset, q.new_empty(0)


def backward(given: Given) -> Any:
    """The gradients of the query, the key, the value and the mask; or NotImplemented."""
    if (seeds := given.get("philox_seed")) is None or seeds.dtype != torch.int32:
        return NotImplemented
    grad, q, k, v = [*given.values()][:4]
    mask = given.get("attn_bias")
    mask_needs_grad = mask is not None and given.get("grad_input_mask", [False])[-1]
    most = given["logsumexp"].flatten(2).narrow(2, 0, q.size(2))
    settings = mask, seeds, given["dropout_p"], given.get("is_causal", False), given.get("scale")
    found = _GRADIENTS(grad, given["out"], most, None, mask_needs_grad, q, k, v, *settings)
    return (*found, None)[:4]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.mark_non_differentiable(*output[1:])
    ctx.settings = inputs[5:]


def _differentiate(ctx: Any, grad: Tensor, *unused: Any) -> tuple[Tensor | None, ...]:
    y, most, logs, *inputs = ctx.saved_tensors
    mask_needs_grad = inputs[3] is not None and ctx.needs_input_grad[3]
    found = _GRADIENTS(grad, y, most, logs, mask_needs_grad, *inputs, *ctx.settings)
    return (*found, *[None] * 5)[:8]


def _forward_shapes(q: Tensor, k: Tensor, v: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    rows = (q.new_empty(q.shape[:3], dtype=wide_type(q.dtype)) for _ in range(2))
    return q.new_empty((*q.shape[:3], v.size(3))), *rows


def _backward_shapes(*args: Any) -> list[Tensor]:
    """A gradient is laid out as its input, whose projection's own gradients then read it."""
    return [torch.empty_like(x) for x in args[5 : 8 + args[4]]]


torch.library.register_fake(_FORWARD, _forward_shapes)
torch.library.register_fake(_BACKWARD, _backward_shapes)
torch.library.register_autograd(_FORWARD, _differentiate, setup_context=_save)


# The rest runs only if the compiler refuses one of the ops. It drops the same weights.


def _scores(q: Tensor, k: Tensor, mask: Tensor | None, causal: bool, scale: float) -> Tensor:
    scores = q @ k.mT * scale
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if causal:
        scores = scores.where(torch.ones_like(scores[0, 0], dtype=torch.bool).tril(), -math.inf)
    return scores


def _dropped(x: Tensor, seeds: Tensor | None, chance: float) -> Tensor:
    if seeds is None:
        return x
    word, (first, shift, second) = (1 << 32) - 1, MIXER
    z = seeds.unsqueeze(3) ^ (torch.arange(x.size(3), device=x.device) * POSITION_STEP & word)
    z = z * first & word
    return x * (((z ^ (z >> shift)) * second & word) >= least_kept(chance)) / (1 - chance)


def _wide_heads(q: Tensor, *others: Tensor) -> list[Tensor]:
    """With a head for each of the queries'."""
    return [
        x.to(wide_type(q.dtype)).repeat_interleave(q.size(1) // x.size(1), 1) for x in (q, *others)
    ]


def _run_forward(q: Tensor, k: Tensor, v: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    mask, seeds, chance, causal, scale = settings
    queries, keys, values = _wide_heads(q, k, v)
    scores = _scores(queries, keys, mask, causal, q.size(3) ** -0.5 if scale is None else scale)
    most = scores.amax(3, keepdim=True)
    is_hidden = most == -math.inf
    logs = (scores - most).exp().sum(3, keepdim=True).log().masked_fill(is_hidden, 0)
    most = most.masked_fill(is_hidden, 0)
    y = _dropped((scores - most - logs).exp(), seeds, chance) @ values
    return y.to(q.dtype).contiguous(), most.squeeze(3).contiguous(), logs.squeeze(3).contiguous()


def _run_backward(*args: Any) -> list[Tensor]:
    grad, y, most, logs, _, q, k, v, mask, seeds, chance, causal, scale = args
    scale = q.size(3) ** -0.5 if scale is None else scale
    queries, keys, values, grad = _wide_heads(q, k, v, grad)
    shifted = _scores(queries, keys, mask, causal, scale) - most.unsqueeze(3)
    weights = (shifted if logs is None else shifted - logs.unsqueeze(3)).exp()
    offsets = (y * grad).sum(3, keepdim=True)
    of_scores = weights * (_dropped(grad @ values.mT, seeds, chance) - offsets)
    shared = of_scores.mT @ queries * scale, _dropped(weights, seeds, chance).mT @ grad
    found = [
        of_scores @ keys * scale,
        *(torch.unflatten(x, 1, (k.size(1), -1)).sum(2) for x in shared),
        of_scores,
    ]
    pairs = zip(_backward_shapes(*args), found, strict=False)
    return [result.copy_(x.sum_to_size(result.shape)) for result, x in pairs]


torch.library.impl(_FORWARD, "default", _run_forward)
torch.library.impl(_BACKWARD, "default", _run_backward)
