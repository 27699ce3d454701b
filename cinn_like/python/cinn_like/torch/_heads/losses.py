"""The ops of a loss, as elementwise ops and reductions that `axes` can follow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._log_softmax import log_softmax
from .._ops.literals import wide_type

aten = torch.ops.aten

_NONE, _MEAN, _SUM = range(3)


def _wide(x: Tensor) -> Tensor:
    return x.to(wide_type(x.dtype))


def classes_of(x: Tensor, axis: int) -> Tensor:
    """Each element's class, shaped to broadcast."""
    shape = [-1 if i == axis % x.ndim else 1 for i in range(x.ndim)]
    return torch.arange(x.size(axis), device=x.device).view(shape)


def _log_softmax_backward(grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return _wide(grad) - _wide(y).exp() * _wide(grad).sum(dim, keepdim=True)


def _logsumexp(x: Tensor, dims: list[int], keep: bool = False) -> Tensor:
    x = _wide(x)
    most = x.amax(dims, keepdim=True)
    found = torch.where(most.isinf(), most, (x - most).exp().sum(dims, keepdim=True).log() + most)
    return found if keep else found.squeeze(dims)


def _targets(target: Tensor, weights: Tensor | None, ignored: int) -> tuple[Tensor, Tensor, Any]:
    """With an axis for the classes: the targets or 0, which of them count, and their weights."""
    counted = (target != ignored).unsqueeze(1)
    target = torch.where(counted, target.unsqueeze(1).long(), 0)
    if weights is None:
        return target, counted, 1.0
    return target, counted, _wide(weights).index_select(0, target.flatten()).view(target.shape)


def _nll_loss(
    x: Tensor, target: Tensor, weights: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    target, counted, weight = _targets(target, weights, ignored)
    loss = torch.where(counted, -_wide(x.gather(1, target)) * weight, 0)
    if reduction == _NONE:
        return loss.squeeze(1), loss.new_zeros(())
    count = (counted.to(loss.dtype) if weights is None else torch.where(counted, weight, 0)).sum()
    return loss.sum() / count if reduction == _MEAN else loss.sum(), count


def _nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignored: int,
    count: Tensor,
) -> Tensor:
    target, counted, weight = _targets(target, weights, ignored)
    grad = -_wide(grad.unsqueeze(1) if reduction == _NONE else grad)
    grad = grad / _wide(count) if reduction == _MEAN else grad
    return torch.where(classes_of(x, 1) == target, torch.where(counted, grad * weight, 0), 0)


def _scatter_add(x: Tensor, dim: int, index: Tensor, new: Tensor) -> Tensor:
    """The gradient of a gather, with one index for each row."""
    classes = classes_of(x, dim)
    index = classes.flatten().index_select(0, index.flatten()).view(index.shape)
    return torch.where(classes == index, x + new, x)


# By op: its replacement, and the place among its arguments of a tensor like the logits.
REWRITES: dict[Any, tuple[Callable[..., Any], int]] = {
    aten._log_softmax.default: (lambda x, dim, to_float: log_softmax(x, dim), 0),
    aten._log_softmax_backward_data.default: (_log_softmax_backward, 1),
    aten.logsumexp.default: (_logsumexp, 0),
    aten.nll_loss_forward.default: (_nll_loss, 0),
    aten.nll_loss2d_forward.default: (_nll_loss, 0),
    aten.nll_loss_backward.default: (_nll_loss_backward, 1),
    aten.nll_loss2d_backward.default: (_nll_loss_backward, 1),
    aten.scatter_add.default: (_scatter_add, 0),
}
