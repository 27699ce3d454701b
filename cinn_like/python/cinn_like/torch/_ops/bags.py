"""`embedding_bag`: a gather of rows, and a reduction of each bag's run of them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from .indexing import never_negative, required
from .interface import Unsupported
from .scatters import add_to_rows, embedded_rows, tally
from .sizes import Size, is_empty, shape_of
from .table import Call, lowers
from .term import Term, concat
from .updates import Update

_SUM, _MEAN, _MAX = range(3)


@dataclass(frozen=True)
class _Bags:
    # Of each bag, as positions among the indices.
    starts: Term
    ends: Term
    index_count: Size

    @staticmethod
    def of(offsets: Term, indices: Term, count: Size) -> _Bags:
        """There is one offset more than `count` if the last bag's end is given."""
        (total,) = indices.shape
        bounds = concat([offsets.to(torch.int64), offsets.size(total).reshape([1])], 0)
        return _Bags(bounds.slice(0, 0, count), bounds.slice(0, 1, count), total)

    def reduce(self, combiner: str, values: Term) -> Term:
        return values.reduce_runs(combiner, self.starts, self.ends - self.starts)

    def owners(self) -> Term:
        """Each index's bag. That of an index after the last bag is the number of bags."""
        ended = tally(self.ends, self.index_count)
        return ended.reshape([self.index_count]).emit("scan", axis=0, combiner="sum")


@lowers("_embedding_bag _embedding_bag_forward_only", cheap=False)
def embedding_bag(
    call: Call,
    table: Term,
    indices: Term,
    offsets: Term,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Term | None,
    has_last_offset: bool,
    padding: int,
) -> list[Term]:
    """The result, each index's bag, each bag's size, and the row that each maximum is from."""
    if is_empty(call.shape):
        return [call.term(0)] * 4
    if is_empty(table.shape) or is_empty(indices.shape):
        raise Unsupported("its table or its indices are empty")
    bags = _checked(call, _Bags.of(offsets, indices, call.shape[0]))
    indices = never_negative(indices, table.shape[0])
    values, sizes = table.take(0, indices).wide(), (bags.ends - bags.starts).unsqueeze(1)
    counts = indices.map("not_equal", padding).unsqueeze(1)
    if weights:
        values = values * weights.wide().unsqueeze(1)
    if padding >= 0:
        values, sizes = counts.where(values, 0), bags.reduce("sum", counts.to(torch.int64))
    if mode == _MAX:
        winners = indices.take_clamped(0, _first_maxima(bags, values, counts))
        y, winners = table.take_along_clamped(0, winners), (sizes > 0).where(winners, 0)
        y = (sizes > 0).where(y, 0)
    else:
        y, winners = bags.reduce("sum", values), sizes.constant(0)
        y = y / sizes.map("max", 1).to(y.dtype) if mode == _MEAN else y
    _, owners_shape, sizes_shape, _ = (shape_of(fake.shape) for fake in call.result)
    owners = call.term(0) if is_empty(owners_shape) else bags.owners()
    sizes = sizes.reshape(call.shape[:1]).pad(0, 0, sizes_shape[0] - call.shape[0])
    return [y, owners, sizes, winners]


def _checked(call: Call, bags: _Bags) -> _Bags:
    starts, ends = bags.starts, bags.ends
    is_sound = (starts <= ends) & (ends <= ends.size(bags.index_count))
    is_sound &= (starts.positions(0) > 0) | starts.equals(0)
    fault = "the offsets must start at 0, and rise to at most the number of indices"
    return _Bags(starts, required(call, is_sound, fault, ends), bags.index_count)


def _first_maxima(bags: _Bags, values: Term, counts: Term) -> Term:
    """Their positions among the indices. As in eager, a NaN wins only if it is first in its bag."""
    owners, nowhere = bags.owners(), values.size(bags.index_count)
    places = counts.where(values.positions(0), nowhere)
    is_first = bags.reduce("min", places).take_clamped(0, owners).equals(places)
    for_nan = is_first.where(values.constant(math.inf), -math.inf)
    ranks = counts.where(values.map("is_nan").where(for_nan, values), -math.inf)
    is_most = bags.reduce("max", ranks).take_clamped(0, owners).equals(ranks)
    return bags.reduce("min", is_most.where(places, nowhere))


@lowers("_embedding_bag_backward", cheap=False)
def backward(
    call: Call,
    grad: Term,
    indices: Term,
    offsets: Term,
    owners: Term,
    sizes: Term,
    winners: Term,
    row_count: Size,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Term | None,
    padding: int,
) -> Term:
    if sparse or by_frequency:
        raise Unsupported("its gradient is sparse, or is scaled by the indices' frequency")
    zeros = call.term(0).broadcast(call.shape)
    if is_empty(grad.shape) or is_empty(indices.shape):
        return zeros
    grad, count = grad.wide(), grad.shape[0]
    sizes = sizes.slice(0, 0, count).unsqueeze(1)
    if mode == _MAX:
        rows = (sizes > 0).where(winners.to(torch.int64), -1)
        return Update(grad, [rows, 1], "sum").scattered(zeros)
    if mode == _MEAN:
        grad = grad / sizes.map("max", 1).to(grad.dtype)
    # PyTorch's forward pass may leave the owners out.
    owners = _Bags.of(offsets, indices, count).owners()
    shares = grad.take_clamped(0, owners)
    if weights:
        shares = shares * weights.wide().unsqueeze(1)
    rows = (owners < owners.size(count)).where(embedded_rows(indices, padding), -1)
    return add_to_rows(zeros, rows, shares)


@lowers("_embedding_bag_per_sample_weights_backward", cheap=False)
def weights_backward(
    call: Call,
    grad: Term,
    table: Term,
    indices: Term,
    offsets: Term,
    owners: Term,
    mode: int,
    padding: int,
) -> Term:
    if is_empty(grad.shape):
        return call.term(0)
    owners, rows = (
        _Bags.of(offsets, indices, grad.shape[0]).owners(),
        embedded_rows(indices, padding),
    )
    products = grad.take_clamped(0, owners).wide() * table.take_clamped(0, rows).wide()
    return ((owners < owners.size(grad.shape[0])) & (rows >= 0)).where(products.sum([1]), 0)
