"""Sorts. All are stable, and NaN is the greatest value."""

from __future__ import annotations

from .indexing import with_an_axis
from .sizes import Size, is_empty
from .table import Call, lowers
from .term import Term


def _first_in_order(call: Call, x: Term, dim: int, descending: bool) -> list[Term]:
    if is_empty(call.shape):
        return [call.term(0), call.term(0)]
    axis, x = x.axis(dim), with_an_axis(x).rounded()
    count = call.shape[axis] if call.shape else 1
    return [x.sort(op, axis, count, descending).reshape(call.shape) for op in ("sort", "argsort")]


lowers("sort", cheap=False)(_first_in_order)


@lowers("sort.stable", cheap=False)
def stable_sort(call: Call, x: Term, stable: bool | None, dim: int, descending: bool) -> list[Term]:
    return _first_in_order(call, x, dim, descending)


@lowers("topk", cheap=False)
def topk(call: Call, x: Term, k: Size, dim: int, largest: bool, in_order: bool) -> list[Term]:
    return _first_in_order(call, x, dim, largest)
