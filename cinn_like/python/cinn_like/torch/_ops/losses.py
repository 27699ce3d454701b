"""The negative log-likelihood, which with a log-softmax makes the cross entropy."""

from __future__ import annotations

import torch

from .indexing import never_negative
from .interface import Unsupported
from .sizes import Size, is_empty
from .table import Call, lowers
from .term import Term

_NONE, _MEAN, _SUM = range(3)


def _targets(x: Term, target: Term, ignored: Size) -> tuple[int, Term, Term]:
    """The axis of the classes, which targets count, and the targets with 0 for the others."""
    if is_empty(x.shape):
        raise Unsupported("its input is empty")
    axis = min(x.rank - 1, 1)
    target = target.to(torch.int64).reshape([*x.shape[:axis], 1, *x.shape[axis + 1 :]])
    counted = target.map("not_equal", target.size(ignored))
    return axis, counted, counted.where(target, 0)


@lowers("nll_loss_forward nll_loss2d_forward", cheap=False)
def nll_loss(
    call: Call, x: Term, target: Term, weights: Term | None, reduction: int, ignored: Size
) -> list[Term]:
    axis, counted, target = _targets(x, target, ignored)
    target = never_negative(target, x.shape[axis])
    loss = -x.take_along(axis, target).wide()
    weight = weights.take(0, target).wide() if weights else loss.constant(1)
    loss = counted.where(loss * weight, 0)
    if reduction == _NONE and x.rank > 1:
        return [loss.reshape(call.shape), loss.constant(0)]
    total, count = (t.sum(range(x.rank)) for t in (loss, counted.where(weight, 0)))
    return [total / count if reduction == _MEAN else total, count]


@lowers("nll_loss_backward nll_loss2d_backward")
def nll_loss_backward(
    call: Call,
    grad: Term,
    x: Term,
    target: Term,
    weights: Term | None,
    reduction: int,
    ignored: Size,
    count: Term,
) -> Term:
    axis, counted, target = _targets(x, target, ignored)
    grad = -grad.wide().reshape(target.shape if reduction == _NONE else [])
    if reduction == _MEAN:
        grad = grad / count.wide()
    if weights:
        grad = grad * weights.take(0, target).wide()
    return (x.positions(axis).equals(target) & counted).where(grad, 0)
