"""Ops that write at positions which a tensor gives."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .indexing import Subscript, checked, never_negative, with_an_axis
from .interface import Unsupported
from .reductions import scan
from .sizes import Size, elements, is_empty, known, replaced, same, same_shape, typical
from .table import Argument, Call, is_number, lowers
from .term import Term

# On a GPU each thread of our scatter walks through all the indices, where PyTorch's takes one.
_MOST_INDICES_ON_A_GPU = 1024
# On a CPU only the width of a row is shared among threads.
_MOST_INDICES_ON_A_CPU = 1 << 16

_COMBINERS = {"add": "sum", "multiply": "product", "prod": "product", "amax": "max", "amin": "min"}


def _scatter_rows(x: Term, axes: int, rows: Term, updates: Term, combiner: str | None) -> Term:
    """`rows` are positions within the first `axes` axes, and `updates` has a row for each."""
    count, width = elements(rows.shape), elements(x.shape[axes:])
    if x.dtype == torch.bool:
        combiner = {"sum": "max", "product": "min"}.get(combiner or "", combiner)
    table = x.reshape([elements(x.shape[:axes]), width])
    rows, updates = rows.reshape([count]), updates.reshape([count, width])
    return table.emit("scatter", rows, updates, combiner=combiner).reshape(x.shape)


def _refuse_if_large(call: Call, indices: Term) -> None:
    most = _MOST_INDICES_ON_A_CPU if call.first.is_cpu else _MOST_INDICES_ON_A_GPU
    if typical(elements(indices.shape)) > most:
        raise Unsupported("PyTorch is faster at scattering this many updates")


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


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
    own = range(s.place, s.place + len(s.shape))
    values = values.permute([*own, *(axis for axis in range(len(shape)) if axis not in own)])
    order, rows = [*s.axes, *s.others], s.positions()
    _refuse_if_large(call, rows)
    y = _scatter_rows(x.permute(order), len(s.axes), rows, values, "sum" if accumulate else None)
    return y.permute(_inverse(order))


def _scatter_slices(
    call: Call, x: Term, dim: int, indices: Term, new: Term, combiner: str | None
) -> Term:
    if is_empty(indices.shape):
        return x
    _refuse_if_large(call, indices)
    table, axis = with_an_axis(x), x.axis(dim)
    rows = checked(indices, table.shape[axis])
    new = new.broadcast(replaced(table.shape, axis, elements(indices.shape)))
    y = _scatter_rows(table.swap(0, axis), 1, rows, new.swap(0, axis), combiner)
    return y.swap(0, axis).reshape(x.shape)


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
    indices = checked(_from_zero(with_an_axis(indices), x, axis), x.shape[axis])
    new = new.view([(n, i, 1) for i, n in enumerate(indices.shape)]) if new.rank else new
    if same_shape(indices.shape, replaced(x.shape, axis, 1)) and x.dtype != torch.bool:
        # With one update for each line, every element can look for its own, which fuses.
        op = {"sum": "add", "product": "mul"}.get(combiner or "", combiner)
        return (
            x.positions(axis).equals(indices).where(x.map(op, new) if op else new, x).reshape(shape)
        )
    _refuse_if_large(call, indices)
    position = indices.constant(0)
    for i, extent in enumerate(x.shape):
        position = position * x.size(extent) + (indices if i == axis else indices.positions(i))
    return _scatter_rows(x, x.rank, position, new.broadcast(indices.shape), combiner).reshape(shape)


lowers("scatter_add", cheap=False)(
    lambda call, x, dim, at, new: scatter(call, x, dim, at, new, "sum")
)


@lowers("scatter_reduce.two", cheap=False)
def scatter_reduce(
    call: Call, x: Term, dim: int, indices: Term, new: Term, reduce: str, include_self: bool
) -> Term:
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
    seen = scan(call, mask.to(torch.int64), 0, "sum")
    chosen = new.reshape([elements(new.shape)]).take(0, mask.where(seen - 1, 0))
    return mask.reshape(call.shape).where(chosen.reshape(call.shape), x)


def _embedded_rows(indices: Term, padding: Size) -> Term:
    """The forward pass has checked the indices, and an update for no row is dropped."""
    rows = indices.to(torch.int64)
    return rows if known(padding < 0) else rows.equals(rows.size(padding)).where(-1, rows)


@lowers("cinn_like::add_embedding_backward", cheap=False)
def add_embedding_backward(call: Call, x: Term, grad: Term, indices: Term, padding: Size) -> Term:
    if is_empty(grad.shape):
        return x
    return _scatter_rows(x, 1, _embedded_rows(indices, padding), grad, "sum")


@lowers("embedding_dense_backward", cheap=False)
def embedding_backward(
    call: Call, grad: Term, indices: Term, count: Size, padding: Size, by_frequency: bool
) -> Term:
    zeros = call.term(0).broadcast(call.shape)
    if is_empty(grad.shape):
        return zeros
    rows = _embedded_rows(indices, padding)
    total = _scatter_rows(zeros, 1, rows, grad, "sum")
    if not by_frequency:
        return total
    none = rows.constant(0).broadcast([count, 1])
    uses = _scatter_rows(none, 1, rows, rows.constant(1).broadcast(rows.shape), "sum")
    return total.wide() / uses.map("max", 1).to(total.wide().dtype)
