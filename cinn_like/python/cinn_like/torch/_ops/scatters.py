"""Ops that write at positions which a tensor gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from .indexing import Subscript, checked, never_negative, with_an_axis
from .interface import Unsupported
from .reductions import scan
from .sizes import Size, elements, is_empty, known, replaced, same, same_shape
from .table import Argument, Call, is_number, lowers
from .term import Term
from .updates import Update, is_of_state, without_repeats

_COMBINERS = {"add": "sum", "multiply": "product", "prod": "product", "amax": "max", "amin": "min"}


def add_to_rows(x: Term, rows: Term, updates: Term) -> Term:
    """`updates` has a row of the matrix x for each of `rows`. One for no row of x is dropped."""
    return Update(updates, [rows.unsqueeze(rows.rank), rows.rank], "sum").scattered(x)


@lowers("index_put _unsafe_index_put", cheap=False)
def index_put(
    call: Call, x: Term, subscripts: Sequence[Term | None], values: Term, accumulate: bool
) -> Term:
    values = call.term(values)
    *skipped, mask = subscripts
    if mask and mask.dtype == torch.bool and not any(skipped) and same(elements(values.shape), 1):
        value = values.reshape([])
        if accumulate:
            value = x.map("or" if x.dtype == torch.bool else "add", value)
        trailing = x.rank - len(skipped) - mask.rank
        return mask.reshape([*mask.shape, *[1] * trailing]).where(value, x)
    s = Subscript.of(x, subscripts)
    if is_empty(s.shape):
        return x
    rest = [x.shape[axis] for axis in s.others]
    shape = (*rest[: s.place], *s.shape, *rest[s.place :])
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :]).broadcast(shape)
    coordinates: dict[int, Term | int] = {
        axis: i if i < s.place else i + len(s.shape) for i, axis in enumerate(s.others)
    }
    for axis, index, extent in zip(s.axes, s.indices, s.extents, strict=True):
        coordinates[axis] = checked(index, extent).reshape(
            [*index.shape, *[1] * len(rest[s.place :])]
        )
    in_order = [coordinates[axis] for axis in range(x.rank)]
    return Update(values, in_order, "sum" if accumulate else None).applied(call, x)


def _scatter_slices(
    call: Call, x: Term, dim: int, indices: Term, new: Term, combiner: str | None
) -> Term:
    if is_empty(indices.shape):
        return x
    table, axis = with_an_axis(x), x.axis(dim)
    rows = checked(indices, table.shape[axis]).along(axis, table.rank)
    new = new.broadcast(replaced(table.shape, axis, elements(indices.shape)))
    coordinates = replaced(tuple(range(table.rank)), axis, rows)
    return Update(new, coordinates, combiner).applied(call, table).reshape(x.shape)


def _from_zero(indices: Term, x: Term, dim: int) -> Term:
    return never_negative(indices, with_an_axis(x).shape[x.axis(dim)])


@lowers("index_add", cheap=False)
def index_add(call: Call, x: Term, dim: int, indices: Term, new: Term, alpha: Argument) -> Term:
    if not is_number(alpha, 1):
        new = new.map("and" if x.dtype == torch.bool else "mul", call.term(alpha))
    return _scatter_slices(call, x, dim, _from_zero(indices, x, dim), new, "sum")


@lowers("index_copy", cheap=False)
def index_copy(call: Call, x: Term, dim: int, indices: Term, new: Term) -> Term:
    return _scatter_slices(call, x, dim, _from_zero(indices, x, dim), new, None)


@lowers("index_fill.int_Scalar index_fill.int_Tensor", cheap=False)
def index_fill(call: Call, x: Term, dim: int, indices: Term, value: Argument) -> Term:
    return _scatter_slices(call, x, dim, indices, call.term(value), None)


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce", cheap=False)
def scatter(
    call: Call, x: Term, dim: int, indices: Term, new: Argument, reduce: str | None = None
) -> Term:
    if is_empty(indices.shape):
        return x
    shape, axis, combiner = x.shape, x.axis(dim), reduce and _COMBINERS.get(reduce, reduce)
    x, new = with_an_axis(x), call.term(new)
    written = with_an_axis(indices).shape
    indices = with_an_axis(without_repeats(call, indices, 2))
    indices = checked(_from_zero(indices, x, axis), x.shape[axis])
    new = new.view([(n, i, 1) for i, n in enumerate(written)]) if new.rank else new
    is_one_a_line = same_shape(written, replaced(x.shape, axis, 1))
    if is_one_a_line and x.dtype != torch.bool and not is_of_state(call):
        # With one update for each line, every element can look for its own, which fuses.
        op = {"sum": "add", "product": "mul"}.get(combiner or "", combiner)
        return (
            x.positions(axis).equals(indices).where(x.map(op, new) if op else new, x).reshape(shape)
        )
    new = new.broadcast(written)
    coordinates = [
        indices if i == axis else i if same(written[i], extent) else new.positions(i)
        for i, extent in enumerate(x.shape)
    ]
    return Update(new, coordinates, combiner).applied(call, x).reshape(shape)


lowers("scatter_add", cheap=False)(
    lambda call, x, dim, at, new: scatter(call, x, dim, at, new, "sum")
)


@lowers("scatter_reduce.two", cheap=False)
def scatter_reduce(
    call: Call, x: Term, dim: int, indices: Term, new: Term, reduce: str, include_self: bool
) -> Term:
    if reduce == "mean" or not include_self:
        # No one of its several scatters stands for the node.
        call = replace(call, node=None)
    if not include_self:
        # A maximum or minimum may as well start from any one of its updates.
        start = {"sum": 0, "mean": 0, "prod": 1}.get(reduce, new)
        x = scatter(call, x, dim, indices, start)
    if reduce != "mean":
        return scatter(call, x, dim, indices, new, reduce)
    if not x.dtype.is_floating_point:
        raise Unsupported("it is a mean of integers")
    counts = scatter(call, x.constant(include_self).broadcast(x.shape), dim, indices, 1, "sum")
    return scatter(call, x, dim, indices, new, "sum") / counts.map("max", 1)


@lowers("masked_scatter", cheap=False)
def masked_scatter(call: Call, x: Term, mask: Term, new: Term) -> Term:
    count = elements(call.shape)
    if is_empty(new.shape):
        raise Unsupported("it has no elements to write")
    mask = mask.broadcast(call.shape).reshape([count])
    seen = scan(mask.to(torch.int64), 0, "sum")
    chosen = new.reshape([elements(new.shape)]).take(0, mask.where(seen - 1, 0))
    return mask.reshape(call.shape).where(chosen.reshape(call.shape), x)


def embedded_rows(indices: Term, padding: Size) -> Term:
    """The forward pass has checked the indices, and an update for no row is dropped."""
    rows = indices.to(torch.int64)
    return rows if known(padding < 0) else rows.equals(rows.size(padding)).where(-1, rows)


@lowers("cinn_like::add_embedding_backward", cheap=False)
def add_embedding_backward(call: Call, x: Term, grad: Term, indices: Term, padding: Size) -> Term:
    if is_empty(grad.shape):
        return x
    return add_to_rows(x, embedded_rows(indices, padding), grad)


@lowers("embedding_dense_backward", cheap=False)
def embedding_backward(
    call: Call, grad: Term, indices: Term, count: Size, padding: Size, by_frequency: bool
) -> Term:
    zeros = call.term(0).broadcast(call.shape)
    if is_empty(grad.shape):
        return zeros
    rows = embedded_rows(indices, padding)
    if by_frequency:
        grad = grad.wide()
        grad /= tally(rows, count).take_clamped(0, rows).to(grad.dtype)
    return add_to_rows(zeros, rows, grad)


def tally(rows: Term, count: Size) -> Term:
    """A column that says how often each of `count` rows is named."""
    ones = rows.constant(1).broadcast([*rows.shape, 1])
    return add_to_rows(rows.constant(0).broadcast([count, 1]), rows, ones)


@lowers("histc", cheap=False)
def histogram(call: Call, x: Term, bins: Size, low: Argument, high: Argument) -> Term:
    if not all(isinstance(end, int | float) and math.isfinite(end) for end in (low, high)):
        raise Unsupported("its range is symbolic or infinite")
    if low >= high:
        raise Unsupported("it takes its range from the data")
    if is_empty(x.shape):
        return call.term(0)
    x = x.rounded().wide() if x.dtype.is_floating_point else x.to(torch.int64)
    start, end = x.constant(low), x.constant(high)
    places = ((x - start) * x.size(bins, x.dtype) / (end - start)).to(torch.int64)
    rows = ((x >= start) & (x <= end)).where(places.map("min", x.size(bins - 1)), -1)
    return tally(rows, bins).reshape(call.shape)
