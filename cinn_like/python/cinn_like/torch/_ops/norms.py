"""Layer, RMS, group and batch norms, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .interface import Unsupported
from .sizes import Size, is_empty
from .table import Argument, Call, lowers
from .term import Term

Results = list[Term | None]


def _inverse_root(call: Call, mean_square: Term, epsilon: Argument) -> Term:
    return 1 / (mean_square + call.term(epsilon, mean_square.dtype)).map("sqrt")


def _moments(x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    if is_empty([x.count(axes)]):
        raise Unsupported("it normalises over no elements")
    mean = x.mean(axes, keep=True)
    centred = x - mean
    return mean, (centred * centred).mean(axes, keep=True)


def _affine(x: Term, weight: Term | None, bias: Term | None = None) -> Term:
    x = x * weight.to(x.dtype) if weight else x
    return x + bias.to(x.dtype) if bias else x


def _through_norm(grad: Term, normal: Term, scale: Term, axes: Sequence[int]) -> Term:
    """The gradient of x, from that of `normal`, which is (x - mean) * scale."""
    return (grad - grad.mean(axes, keep=True) - normal * (grad * normal).mean(axes, True)) * scale


def _wanted(mask: Sequence[bool], *results: Term) -> Results:
    return [result if wanted else None for wanted, result in zip(mask, results, strict=True)]


def _split_axes(x: Term, normalized: Sequence[Size]) -> tuple[range, range]:
    first = x.rank - len(normalized)
    return range(first), range(first, x.rank)


@lowers("native_layer_norm", cheap=False)
def layer_norm(
    call: Call, x: Term, shape: Sequence[Size], weight: Term, bias: Term, epsilon: Argument
) -> Results:
    x = x.wide()
    mean, variance = _moments(x, _split_axes(x, shape)[1])
    scale = _inverse_root(call, variance, epsilon)
    return [_affine((x - mean) * scale, weight, bias), mean, scale]


@lowers("native_layer_norm_backward", cheap=False)
def layer_norm_backward(
    call: Call,
    grad: Term,
    x: Term,
    shape: Sequence[Size],
    mean: Term,
    scale: Term,
    weight: Term | None,
    bias: Term | None,
    mask: Sequence[bool],
) -> Results:
    x, (rows, inner) = x.wide(), _split_axes(x, shape)
    grad, mean, scale = (t.to(x.dtype) for t in (grad, mean, scale))
    normal = (x - mean) * scale
    x_grad = _through_norm(_affine(grad, weight), normal, scale, inner)
    return _wanted(mask, x_grad, (grad * normal).sum(rows), grad.sum(rows))


@lowers("_fused_rms_norm", cheap=False)
def rms_norm(
    call: Call, x: Term, shape: Sequence[Size], weight: Term | None, epsilon: Argument
) -> Results:
    x = x.wide()
    epsilon = torch.finfo(x.dtype).eps if epsilon is None else epsilon
    scale = _inverse_root(call, (x * x).mean(_split_axes(x, shape)[1], keep=True), epsilon)
    return [_affine(x * scale, weight), scale.reshape(call.result[1].shape)]


@lowers("_fused_rms_norm_backward", cheap=False)
def rms_norm_backward(
    call: Call,
    grad: Term,
    x: Term,
    shape: Sequence[Size],
    scale: Term,
    weight: Term | None,
    mask: Sequence[bool],
) -> Results:
    x, (rows, inner) = x.wide(), _split_axes(x, shape)
    grad = grad.to(x.dtype)
    scale = scale.to(x.dtype).reshape([*x.shape[: len(rows)], *[1] * len(inner)])
    normal, weighted = x * scale, _affine(grad, weight)
    x_grad = (weighted - normal * (weighted * normal).mean(inner, keep=True)) * scale
    return _wanted(mask, x_grad, (grad * normal).sum(rows))


def _in_groups(x: Term, batch: Size, channels: Size, area: Size, groups: int) -> Term:
    return x.wide().reshape([batch, groups, channels // groups, area])


@lowers("native_group_norm", cheap=False)
def group_norm(
    call: Call,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    epsilon: Argument,
) -> Results:
    grouped = _in_groups(x, batch, channels, area, groups)
    mean, variance = _moments(grouped, [2, 3])
    scale = _inverse_root(call, variance, epsilon)
    normal = ((grouped - mean) * scale).reshape(x.shape)
    y = _affine(normal, *(t and t.along(1, x.rank) for t in (weight, bias)))
    return [y, mean.reshape([batch, groups]), scale.reshape([batch, groups])]


@lowers("native_group_norm_backward", cheap=False)
def group_norm_backward(
    call: Call,
    grad: Term,
    x: Term,
    mean: Term,
    scale: Term,
    weight: Term | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    mask: Sequence[bool],
) -> Results:
    grouped, grad = (_in_groups(t, batch, channels, area, groups) for t in (x, grad))
    mean, scale = (t.to(grad.dtype).reshape([batch, groups, 1, 1]) for t in (mean, scale))
    normal = (grouped - mean) * scale
    weighted = _affine(grad, weight and weight.reshape([groups, channels // groups, 1]))
    x_grad = _through_norm(weighted, normal, scale, [2, 3]).reshape(x.shape)
    return _wanted(
        mask, x_grad, *(t.sum([0, 3]).reshape([channels]) for t in (grad * normal, grad))
    )


def _all_but_channels(x: Term) -> list[int]:
    return [0, *range(2, x.rank)]


@lowers("_native_batch_norm_legit_functional", cheap=False)
def batch_norm(
    call: Call,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    running_mean: Term | None,
    running_variance: Term | None,
    training: bool,
    momentum: Argument,
    epsilon: Argument,
) -> Results:
    """The result, the mean and the scale that it used, and the new running mean and variance."""
    x, axes = x.wide(), _all_but_channels(x)
    weight, bias = (t and t.along(1, x.rank) for t in (weight, bias))
    running = [t.to(x.dtype) for t in (running_mean, running_variance) if t]
    mean, variance = _moments(x, axes) if training else (t.along(1, x.rank) for t in running)
    scale = _inverse_root(call, variance, epsilon)
    y = _affine((x - mean) * _affine(scale, weight), None, bias)
    mean, variance, scale = (t.reshape([x.shape[1]]) for t in (mean, variance, scale))
    if training and running:
        count, share = x.size(x.count(axes), x.dtype), call.term(momentum, x.dtype)
        latest = (mean, variance * (count / (count - 1)))
        running = [
            old * (1 - share) + new * share for old, new in zip(running, latest, strict=True)
        ]
    if is_empty(call.result[1].shape):
        mean = scale = x.constant(0)
    return [y, mean, scale, *running]


@lowers("_native_batch_norm_legit.no_stats", cheap=False)
def batch_norm_alone(
    call: Call, x: Term, weight: Term, bias: Term, training: bool, *rates: Argument
) -> Results:
    if not training:
        raise Unsupported("it has no statistics to use")
    return batch_norm(call, x, weight, bias, None, None, True, *rates)


@lowers("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    call: Call, x: Term, weight: Term, bias: Term, mean: Term, variance: Term, *rates: Argument
) -> Results:
    return batch_norm(call, x, weight, bias, mean, variance, False, *rates)[:3]


@lowers("native_batch_norm_backward", cheap=False)
def batch_norm_backward(
    call: Call,
    grad: Term,
    x: Term,
    weight: Term | None,
    running_mean: Term,
    running_variance: Term,
    mean: Term,
    scale: Term,
    training: bool,
    epsilon: Argument,
    mask: Sequence[bool],
) -> Results:
    x, axes = x.wide(), _all_but_channels(x)
    if not training:
        mean, scale = running_mean, _inverse_root(call, running_variance.to(x.dtype), epsilon)
    grad = grad.to(x.dtype)
    mean, scale = (t.to(x.dtype).along(1, x.rank) for t in (mean, scale))
    normal, factor = (x - mean) * scale, _affine(scale, weight and weight.along(1, x.rank))
    x_grad = _through_norm(grad, normal, factor, axes) if training else grad * factor
    return _wanted(mask, x_grad, (grad * normal).sum(axes), grad.sum(axes))
