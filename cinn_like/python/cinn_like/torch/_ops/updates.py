"""A write to some elements of a tensor, and the one scatter that makes it.

The tensor itself is only reshaped, which lets the compiler write into an input where it lies.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from .._op_kinds import is_view
from .interface import Unsupported
from .sizes import Size, elements, formula, known, same, typical
from .table import Call
from .term import Term, iota

aten = torch.ops.aten

_UPDATES = frozenset(
    getattr(aten, name)
    for name in """slice_scatter select_scatter index_put _unsafe_index_put index_copy index_add
    index_fill scatter scatter_add scatter_reduce""".split()
)


@dataclass(frozen=True)
class Update:
    values: Term
    # For each axis of the tensor, where the values go. A term broadcasts against the values, and is
    # in range. An int is the axis of the values that covers the whole of this one.
    coordinates: Sequence[Term | int]
    combiner: str | None = None

    @staticmethod
    def of_all(values: Term) -> Update:
        return Update(values, range(values.rank))

    def in_slice(self, axis: int, start: Size, step: Size) -> Update:
        """The same update, seen from the tensor that this one is a slice of."""
        coordinates, values = list(self.coordinates), self.values
        at = coordinates[axis]
        if isinstance(at, int) and same(step, 1):
            coordinates[axis] = iota(values.context, values.shape[at], start).along(at, values.rank)
        else:
            at = values.positions(at) if isinstance(at, int) else at
            coordinates[axis] = at * at.size(step) + at.size(start)
        return replace(self, coordinates=coordinates)

    def in_selection(self, axis: int, index: Size) -> Update:
        """The same update, seen from the tensor that this one is selected from."""
        coordinates = list(self.coordinates)
        coordinates.insert(axis, self.values.size(index))
        return replace(self, coordinates=coordinates)

    def applied(self, call: Call, x: Term) -> Term:
        """`x` is the call's first argument, or is laid out like it."""
        order = _memory_order(call, x)
        ordered = replace(self, coordinates=[self.coordinates[axis] for axis in order])
        y = ordered.scattered(x.permute(order)).permute([order.index(a) for a in range(x.rank)])
        if call.node is not None:
            call.context.updates[call.node] = self
        return y

    def scattered(self, x: Term) -> Term:
        """Whole axes at the start are the scatter's batch, and those at the end are its width."""
        values, coordinates = self.values, self.coordinates
        given = [c.reshape(_ranked(c, values.rank)) for c in coordinates if isinstance(c, Term)]
        batch: list[int] = []
        width: list[int] = []
        for at in reversed(coordinates):
            if isinstance(at, Term) or not all(same(c.shape[at], 1) for c in given):
                break
            width.insert(0, at)
        end = x.rank - len(width)
        for at in coordinates[:end]:
            if isinstance(at, Term):
                break
            batch.append(at)
        listed = [axis for axis in range(values.rank) if axis not in (*batch, *width)]

        rows = values.size(0)
        for axis in range(len(batch), end):
            at = coordinates[axis]
            at = values.positions(at) if isinstance(at, int) else at
            rows = at if axis == len(batch) else rows * rows.size(x.shape[axis]) + at
        order, outer = [*batch, *listed, *width], x.shape[: len(batch)]
        count, length = values.count(listed), elements(x.shape[end:])
        rows = rows.broadcast([1 if i in width else n for i, n in enumerate(values.shape)])
        combiner = self.combiner
        if x.dtype == torch.bool:
            combiner = {"sum": "max", "product": "min"}.get(combiner or "", combiner)
        table = x.reshape([*outer, elements(x.shape[len(batch) : end]), length])
        return table.emit(
            "scatter",
            rows.permute(order).reshape([*outer, count]),
            values.permute(order).reshape([*outer, count, length]),
            combiner=combiner,
        ).reshape(x.shape)


def _ranked(x: Term, rank: int) -> list[Size]:
    return [*[1] * (rank - x.rank), *x.shape]


def _memory_order(call: Call, x: Term) -> list[int]:
    """The axes from the slowest to the fastest, if the call updates an input."""
    axes = list(range(x.rank))
    if not is_of_state(call):
        return axes
    strides = _first_argument(call.node).meta["val"].stride()
    long = [axis for axis in axes if not same(x.shape[axis], 1)]
    try:
        by_stride = iter(sorted(long, key=lambda axis: -typical(strides[axis])))
    except Unsupported:
        return axes
    return [next(by_stride) if axis in long else axis for axis in axes]


def _first_argument(node: fx.Node | None) -> fx.Node:
    assert node is not None and isinstance(node.args[0], fx.Node)
    return node.args[0]


def is_of_state(call: Call) -> bool:
    """Whether the call's first argument is a mutated input, but for views and earlier updates."""
    node = call.node
    while node and (is_view(node) or _is_update(node)):
        node = _first_argument(node)
    if node is None or node.op != "placeholder":
        return False
    return any(user.target is aten.copy_.default and user.args[0] is node for user in node.users)


def of_part(call: Call, part: Term, view: Any) -> Update | None:
    """What a `slice_scatter` or a `select_scatter` changes in the part that it replaces.

    PyTorch traces `x[0][at] = y` as a view of x, an update of that view, and the view put back.
    It ends `x[0] += y` by copying the part onto itself, which changes nothing.
    """
    assert call.node is not None
    whole, new, *where = call.node.args
    assert isinstance(new, fx.Node)

    def is_the_part(x: Any) -> bool:
        return isinstance(x, fx.Node) and x.target is view and _are_alike(x.args, (whole, *where))

    updates = call.context.updates
    copied = new.args[:2] if new.target is aten.copy.default else [new]
    if all(map(is_the_part, copied)):
        update = None
    elif new in updates and part.rank and is_the_part(new.args[0]):
        update = updates[new]
    else:
        update = Update.of_all(part)
    if update is None:
        updates[call.node] = None
    return update


def _is_update(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _UPDATES


def _are_alike(a: Any, b: Any) -> bool:
    """Of arguments. PyTorch traces a view anew for each use."""
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    if not (isinstance(a, fx.Node) and isinstance(b, fx.Node)) or a is b:
        return bool(a == b)
    if isinstance(size := a.meta.get("val"), torch.SymInt):
        return bool(formula(size) == formula(b.meta.get("val")))
    return (
        is_view(a) and a.target is b.target and a.kwargs == b.kwargs and _are_alike(a.args, b.args)
    )


def without_repeats(call: Call, indices: Term, argument: int) -> Term:
    """One element along each axis on which this argument of the call is expanded."""
    source = call.node.args[argument] if call.node else None
    for axis, stride in enumerate(
        source.meta["val"].stride() if isinstance(source, fx.Node) else ()
    ):
        if same(stride, 0) and known(indices.shape[axis] > 0):
            indices = indices.slice(axis, 0, 1)
    return indices
