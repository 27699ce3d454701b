"""Lowers JAX's gathers and scatters. An index out of range is clamped or dropped."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._graph import Graph
from ._tensor import Tensor, Unsupported, constant, lowers, others, positions

_COMBINERS = {
    "scatter": None,
    "scatter-add": "sum",
    "scatter-mul": "product",
    "scatter-max": "max",
    "scatter-min": "min",
}


def _clamped(start: Tensor, last: int) -> tuple[Tensor, Tensor]:
    """As an int64 from 0 to `last`, and whether it was that already."""
    if start.dtype == np.uint64:
        start = start.map("min", last + 1)
    start = start.to(np.int64)
    within = start.map("max", 0).map("min", last)
    return within, within.test("equal", start)


def _coordinate(indices: Tensor, number: int) -> Tensor:
    return indices.slice(len(indices.shape) - 1, number, 1).reshape(indices.shape[:-1])


@lowers("gather")
def gather(graph: Graph, result: Any, x: Tensor, indices: Tensor, **given: Any) -> Tensor:
    """The indexed axes become one, and each other axis follows one of the result's."""
    dims, sizes, rank = given["dimension_numbers"], given["slice_sizes"], result.ndim
    if 0 in x.shape or given["mode"].name == "ONE_HOT":
        raise Unsupported("its operand is empty, or its mode is one_hot")
    listed = others(rank, dims.offset_dims)
    kept = others(len(x.shape), dims.collapsed_slice_dims, dims.operand_batching_dims)
    follows = dict(zip(kept, dims.offset_dims, strict=True))
    follows |= {
        a: listed[b]
        for a, b in zip(dims.operand_batching_dims, dims.start_indices_batching_dims, strict=True)
    }
    position, is_inside = (
        constant(graph, np.asarray(0, np.int64)),
        constant(graph, np.asarray(True)),
    )
    indexed = sorted(dims.start_index_map)
    for axis in indexed:
        start = _coordinate(indices, dims.start_index_map.index(axis)).spread(listed, rank)
        start, fits = _clamped(start, x.shape[axis] - sizes[axis])
        if axis in follows:
            start = start.map("add", positions(graph, sizes[axis], follows[axis], rank))
        position, is_inside = (
            position.map("mul", x.shape[axis]).map("add", start),
            is_inside.map("and", fits),
        )
    for axis in others(len(x.shape), indexed, dims.operand_batching_dims):
        x = x.slice(axis, 0, sizes[axis])
    rest = others(len(x.shape), indexed)
    followed = [axis for axis in rest if axis in follows]
    table = x.transpose([*indexed, *rest]).reshape(
        [math.prod(x.shape[a] for a in indexed), *(x.shape[a] for a in followed)]
    )
    axes = [-1, *(follows[axis] for axis in followed)]
    found = table.op(
        "general_gather", result.shape, position.broadcast(result.shape), axes=axes, clamps=True
    )
    return (
        is_inside.where(found, given["fill_value"])
        if given["mode"].name == "FILL_OR_DROP"
        else found
    )


@lowers("dynamic_slice")
def dynamic_slice(graph: Graph, result: Any, x: Tensor, *starts: Tensor, **_: Any) -> Tensor:
    for axis, (start, size) in enumerate(zip(starts, result.shape, strict=True)):
        if size != x.shape[axis]:
            shape, rank = [size if a == axis else n for a, n in enumerate(x.shape)], result.ndim
            index = _clamped(start, x.shape[axis] - size)[0].map(
                "add", positions(graph, size, axis, rank)
            )
            axes = [-1 if a == axis else a for a in range(rank)]
            x = x.op("general_gather", shape, index.broadcast(shape), axes=axes, clamps=True)
    return x


def _scatter(
    combiner: str | None,
    graph: Graph,
    result: Any,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    **given: Any,
) -> Tensor:
    """As [batch, rows, width], where each update is a whole row."""
    dims = given["dimension_numbers"]
    batch, indexed = list(dims.operand_batching_dims), list(dims.scatter_dims_to_operand_dims)
    window = others(len(x.shape), batch, dims.inserted_window_dims)
    is_whole = [updates.shape[a] for a in dims.update_window_dims] == [x.shape[a] for a in window]
    if sorted(indexed) != sorted(dims.inserted_window_dims) or not is_whole or 0 in x.shape:
        raise Unsupported("it does not write whole rows")
    if (combiner is None and given["update_jaxpr"] is not None) or x.dtype == bool:
        raise Unsupported("it applies a function, or writes bools")
    row, is_inside = constant(graph, np.zeros((), np.int64)), constant(graph, np.asarray(True))
    for number, axis in enumerate(indexed):
        start, fits = _clamped(_coordinate(indices, number), x.shape[axis] - 1)
        row, is_inside = row.map("mul", x.shape[axis]).map("add", start), is_inside.map("and", fits)
    row = (row if given["mode"].name == "CLIP" else is_inside.where(row, -1)).broadcast(
        indices.shape[:-1]
    )

    def merged(y: Tensor, *groups: Sequence[int]) -> Tensor:
        order = [axis for group in groups for axis in group]
        return y.transpose(order).reshape(
            [math.prod(y.shape[axis] for axis in group) for group in groups]
        )

    shared = list(dims.scatter_indices_batching_dims)
    own, listed = (
        others(len(row.shape), shared),
        others(len(updates.shape), dims.update_window_dims),
    )
    data = merged(x, batch, indexed, window)
    updates = merged(
        updates, [listed[a] for a in shared], [listed[a] for a in own], dims.update_window_dims
    )
    written = data.op("scatter", data.shape, merged(row, shared, own), updates, combiner=combiner)
    order = [*batch, *indexed, *window]
    return written.reshape([x.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


for _name, _combiner in _COMBINERS.items():
    lowers(_name)(functools.partial(_scatter, _combiner))
