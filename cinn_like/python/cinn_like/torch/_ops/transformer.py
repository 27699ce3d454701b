"""The two ops of PyTorch's fast path, which its transformer modules take in eval mode."""

from __future__ import annotations

import math

import torch

from .activations import gelu, relu
from .interface import Unsupported
from .norms import layer_norm
from .products import addmm
from .sizes import is_empty, same_shape
from .table import Argument, Call, lowers
from .term import Term

# The values of `mask_type`.
_FOR_EACH_PAIR, _FOR_EACH_KEY, _FOR_EACH_SCORE = range(3)


def _linear(call: Call, x: Term, weight: Term, bias: Term) -> Term:
    rows = call.term(x).reshape([x.count([0, 1]), x.shape[2]])
    y = addmm(call, bias, rows, call.term(weight).swap(0, 1), 1, 1)
    return y.reshape([*x.shape[:2], weight.shape[0]])


def _hidden(mask: Term, mask_type: int | None, scores: Term) -> Term:
    """The fast path adds no mask to the scores. Any value but zero hides its key."""
    batch, _, queries, keys = scores.shape
    hidden = mask.to(torch.bool)
    if mask_type == _FOR_EACH_KEY and same_shape(mask.shape, (batch, keys)):
        return hidden.reshape([batch, 1, 1, keys])
    if mask_type == _FOR_EACH_PAIR and same_shape(mask.shape, (queries, keys)):
        return hidden
    if mask_type == _FOR_EACH_SCORE and same_shape(mask.shape, scores.shape):
        return hidden
    raise Unsupported("its mask does not have the shape that its `mask_type` says")


def _attend(
    call: Call,
    inputs: tuple[Term, Term, Term],
    heads: int,
    weight: Term,
    bias: Term,
    mask: Term | None,
    mask_type: int | None,
) -> tuple[Term, Term]:
    """The heads' results side by side, and their weights. FindAttention streams this spelling."""
    query = inputs[0]
    if query.rank != 3 or is_empty(query.shape):
        raise Unsupported("it is not a batch of sequences with elements")
    if not all(same_shape(x.shape, query.shape) for x in inputs):
        raise Unsupported("its queries, keys and values may differ in shape")
    batch, length, width = query.shape
    if not isinstance(width, int) or width % heads or not same_shape(bias.shape, [3 * width]):
        raise Unsupported("its width is symbolic, or does not fit its heads and weights")
    starts = range(0, 3 * width, width)
    if all(x.value is query.value for x in inputs):
        joined = _linear(call, query, weight, bias)
        parts = [joined.slice(2, start, width) for start in starts]
    else:
        parts = [
            _linear(call, x, weight.slice(0, start, width), bias.slice(0, start, width))
            for x, start in zip(inputs, starts, strict=True)
        ]
    q, k, v = (x.reshape([batch, length, heads, width // heads]).swap(1, 2) for x in parts)
    scores = q.unrounded_product(k.swap(2, 3)).wide() * (width // heads) ** -0.5
    if mask:
        scores = _hidden(mask, mask_type, scores).where(-math.inf, scores)
    weights = scores.emit("softmax")
    return (weights.to(v.dtype) @ v).swap(1, 2).reshape(query.shape), weights


@lowers("_native_multi_head_attention", cheap=False)
def multi_head_attention(
    call: Call,
    query: Term,
    key: Term,
    value: Term,
    width: int,
    heads: int,
    in_weight: Term,
    in_bias: Term,
    out_weight: Term,
    out_bias: Term,
    mask: Term | None,
    need_weights: bool,
    average: bool,
    mask_type: int | None,
) -> list[Term]:
    y, weights = _attend(call, (query, key, value), heads, in_weight, in_bias, mask, mask_type)
    y = _linear(call, y, out_weight, out_bias)
    if not need_weights:
        return [y, y.constant(0)]
    return [y, weights.mean([1]) if average else weights]


@lowers("_transformer_encoder_layer_fwd", cheap=False)
def encoder_layer(
    call: Call,
    x: Term,
    width: int,
    heads: int,
    in_weight: Term,
    in_bias: Term,
    out_weight: Term,
    out_bias: Term,
    use_gelu: bool,
    norm_first: bool,
    epsilon: Argument,
    first_gain: Term,
    first_shift: Term,
    second_gain: Term,
    second_shift: Term,
    up_weight: Term,
    up_bias: Term,
    down_weight: Term,
    down_bias: Term,
    mask: Term | None,
    mask_type: int | None,
) -> Term:
    def attention(x: Term) -> Term:
        y, _ = _attend(call, (x, x, x), heads, in_weight, in_bias, mask, mask_type)
        return _linear(call, y, out_weight, out_bias)

    def feed_forward(x: Term) -> Term:
        y = _linear(call, x, up_weight, up_bias)
        # On a GPU, eager's GELU here is the epilogue of a matmul, which has only the tanh form.
        form = "none" if call.first.is_cpu else "tanh"
        y = gelu(call, y, form) if use_gelu else relu(call, y)
        return _linear(call, y, down_weight, down_bias)

    def norm(x: Term, gain: Term, shift: Term) -> Term:
        return call.term(layer_norm(call, x, [width], gain, shift, epsilon)[0])

    x = call.term(x)
    if norm_first:
        x = x + attention(norm(x, first_gain, first_shift))
        return x + feed_forward(norm(x, second_gain, second_shift))
    x = norm(x + attention(x), first_gain, first_shift)
    return norm(x + feed_forward(x), second_gain, second_shift)
