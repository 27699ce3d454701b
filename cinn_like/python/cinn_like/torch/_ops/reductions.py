"""Reductions, softmaxes and scans."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from .arithmetic import truth
from .interface import Unsupported
from .literals import wide_type
from .table import Argument, Call, lowers
from .term import Term

Dims = Sequence[int] | int | None


def axes_of(x: Term, dims: Dims) -> list[int]:
    """No dims, or an empty list of them, means all."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(map(x.axis, dims)) if dims and x.rank else list(range(x.rank))


def _fold(names: str, op: str) -> None:
    @lowers(names, cheap=False)
    def fold(call: Call, x: Term, dims: Dims = None, keep: bool = False) -> Term:
        name = op
        if call.dtype == torch.bool:
            name = {"sum": "reduce_max", "product": "reduce_min"}.get(op, op)
        return call.term(x).reduce(name, axes_of(x, dims), keep)


_fold("sum sum.dim_IntList", "sum")
_fold("prod prod.dim_int", "product")
_fold("mean mean.dim", "mean")
_fold("amax max", "reduce_max")
_fold("amin min", "reduce_min")


def _logical(name: str, op: str) -> None:
    @lowers(f"{name} {name}.dim {name}.dims", cheap=False)
    def logical(call: Call, x: Term, dims: Dims = None, keep: bool = False) -> Term:
        # Here alone, an empty list means no axes.
        return truth(x).reduce(op, [] if dims == [] else axes_of(x, dims), keep)


_logical("any", "reduce_max")
_logical("all", "reduce_min")


def _extreme(name: str) -> None:
    @lowers(f"arg{name}", cheap=False)
    def position(call: Call, x: Term, dim: int | None, keep: bool) -> Term:
        return x.rounded().reduce(f"arg{name}", axes_of(x, dim), keep)

    @lowers(f"{name}.dim", cheap=False)
    def with_position(call: Call, x: Term, dim: int, keep: bool) -> list[Term]:
        return [x.reduce(f"reduce_{name}", axes_of(x, dim), keep), position(call, x, dim, keep)]


_extreme("max")
_extreme("min")


@lowers("aminmax", cheap=False)
def aminmax(call: Call, x: Term, dim: int | None, keep: bool) -> list[Term]:
    return [x.reduce(op, axes_of(x, dim), keep) for op in ("reduce_min", "reduce_max")]


@lowers("var_mean.correction", cheap=False)
def var_mean(call: Call, x: Term, dims: Dims, correction: Argument, keep: bool) -> list[Term]:
    x, axes = x.wide(), axes_of(x, dims)
    mean = x.mean(axes, keep=True)
    centred = x - mean
    lost = call.term(1 if correction is None else correction, x.dtype)
    variance = (centred * centred).sum(axes, keep) / (x.size(x.count(axes), x.dtype) - lost).map(
        "max", 0
    )
    return [variance, mean.reshape(variance.shape)]


@lowers("std_mean.correction", cheap=False)
def std_mean(call: Call, *arguments: Argument) -> list[Term]:
    variance, mean = var_mean(call, *arguments)
    return [variance.map("sqrt"), mean]


lowers("var.correction", cheap=False)(lambda call, *arguments: var_mean(call, *arguments)[0])
lowers("std.correction", cheap=False)(lambda call, *arguments: std_mean(call, *arguments)[0])


@lowers("linalg_vector_norm", cheap=False)
def vector_norm(
    call: Call, x: Term, order: Argument, dims: Dims = None, keep: bool = False
) -> Term:
    if not isinstance(order, int | float):
        raise Unsupported("the norm's order is symbolic")
    x, axes = call.term(x, wide_type(call.dtype)), axes_of(x, dims)
    if order == 0:
        return x.map("not_equal", 0).to(x.dtype).sum(axes, keep)
    if math.isinf(order):
        return abs(x).reduce("reduce_max" if order > 0 else "reduce_min", axes, keep).map("max", 0)
    if order == 2:
        return (x * x).sum(axes, keep).map("sqrt")
    return abs(x).map("pow", order).sum(axes, keep).map("pow", 1 / order)


@lowers("norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dtype norm.ScalarOpt_dim_dtype", cheap=False)
def norm(call: Call, x: Term, order: Argument, dims: Dims = None, keep: bool = False) -> Term:
    return vector_norm(call, x, 2 if order is None else order, dims, keep)


@lowers("_weight_norm_interface", cheap=False)
def weight_norm(call: Call, direction: Term, length: Term, dim: int) -> list[Term]:
    v = direction.wide()
    norms = (v * v).sum([a for a in range(v.rank) if a != v.axis(dim)], keep=True).map("sqrt")
    return [v * (length.wide().reshape(norms.shape) / norms), norms.reshape(length.shape)]


@lowers("_weight_norm_interface_backward", cheap=False)
def weight_norm_backward(
    call: Call, gradient: Term, direction: Term, length: Term, norms: Term, dim: int
) -> list[Term]:
    v, dw = direction.wide(), gradient.wide()
    sums = (dw * v).sum([a for a in range(v.rank) if a != v.axis(dim)], keep=True)
    g, norms = (x.to(v.dtype).reshape(sums.shape) for x in (length, norms))
    return [g / norms * (dw - v * (sums / (norms * norms))), (sums / norms).reshape(length.shape)]


@lowers("_cdist_forward", cheap=False)
def distances(call: Call, a: Term, b: Term, order: Argument, mode: int | None) -> Term:
    differences = a.wide().unsqueeze(a.rank - 1) - b.wide().unsqueeze(b.rank - 2)
    return vector_norm(call, differences, order, -1)


@lowers("logsumexp", cheap=False)
def logsumexp(call: Call, x: Term, dims: Dims, keep: bool) -> Term:
    x, axes = call.term(x).wide(), axes_of(x, dims)
    most = x.reduce("reduce_max", axes, keep=True)
    # This is the sum that a softmax of x has too.
    shifted = (x - most).map("exp").sum(axes, keep=True).map("log")
    return most.is_infinite().where(most, shifted + most).reshape(call.shape)


def _along(op: str, x: Term, dim: int, **fields: Argument) -> Term:
    return x.reshape(x.shape or [1]).emit(op, axis=x.axis(dim), **fields).reshape(x.shape)


@lowers("_softmax", cheap=False)
def softmax(call: Call, x: Term, dim: int, to_float: bool) -> Term:
    return _along("softmax", call.term(x), dim)


@lowers("_log_softmax", cheap=False)
def log_softmax(call: Call, x: Term, dim: int, to_float: bool) -> Term:
    return _along("log_softmax", call.term(x), dim)


def softmax_or_zero(x: Term, dim: int) -> Term:
    """Zeros for a row that is -inf throughout, spelled as FindAttention knows it."""
    hidden = x.reduce("reduce_max", axes_of(x, dim), keep=True).equals(-math.inf)
    return hidden.where(0, _along("softmax", x, dim))


lowers("_safe_softmax", cheap=False)(lambda call, x, dim: softmax_or_zero(call.term(x), dim))


@lowers("_softmax_backward_data", cheap=False)
def softmax_backward(call: Call, grad: Term, y: Term, dim: int, dtype: torch.dtype) -> Term:
    grad, y = grad.wide(), y.wide()
    return y * (grad - (grad * y).sum(axes_of(y, dim), keep=True))


@lowers("_log_softmax_backward_data", cheap=False)
def log_softmax_backward(call: Call, grad: Term, y: Term, dim: int, dtype: torch.dtype) -> Term:
    grad, y = grad.wide(), y.wide()
    return grad - y.map("exp") * grad.sum(axes_of(y, dim), keep=True)


def scan(x: Term, dim: int, combiner: str) -> Term:
    if x.dtype == torch.bool:
        raise Unsupported("it adds up bools")
    return _along("scan", x, dim, combiner=combiner)


lowers("cumsum", cheap=False)(lambda call, x, dim: scan(call.term(x), dim, "sum"))
lowers("cumprod", cheap=False)(lambda call, x, dim: scan(call.term(x), dim, "product"))
