"""Ops that move elements by their positions alone. A view is a value like any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from .._op_kinds import starts_its_storage
from .interface import Unsupported
from .sizes import (
    Size,
    elements,
    fixed,
    from_start,
    is_empty,
    known,
    larger,
    replaced,
    same,
    shape_of,
    smaller,
    typical,
)
from .table import Argument, Call, lowers
from .term import Term, concat, iota, type_name
from .updates import is_of_state, of_part

# The result's shape says all that these do.
lowers("alias alias_copy clone detach lift_fresh_copy expand expand_copy")(lambda call, x, *_: x)
lowers(
    "view view_copy _unsafe_view _reshape_alias unsqueeze unsqueeze_copy squeeze squeeze.dim "
    "squeeze.dims squeeze_copy squeeze_copy.dim squeeze_copy.dims"
)(lambda call, x, *_: x.reshape(call.shape))

lowers("permute permute_copy")(lambda call, x, dims: x.permute([x.axis(dim) for dim in dims]))
lowers("transpose.int transpose_copy.int")(lambda call, x, a, b: x.swap(a, b))
lowers("t t_copy")(lambda call, x: x.swap(0, -1))


def _bound(position: Size, extent: Size) -> Size:
    """An end of a slice, inside the axis."""
    return smaller(larger(from_start(position, extent), 0), extent)


@lowers("slice.Tensor slice_copy.Tensor")
def slice_(call: Call, x: Term, dim: int, start: Size, end: Size, step: Size) -> Term:
    axis = x.axis(dim)
    count = call.shape[axis]
    first = 0 if start is None else _bound(start, x.shape[axis])
    return x.slice(axis, first, count, 1 if known(count <= 1) else fixed(step, "the step"))


@lowers("select.int select_copy.int")
def select(call: Call, x: Term, dim: int, index: Size) -> Term:
    axis = x.axis(dim)
    return x.slice(axis, from_start(index, x.shape[axis]), 1).reshape(call.shape)


@lowers("split.Tensor split_with_sizes split_with_sizes_copy unsafe_split.Tensor")
def split(call: Call, x: Term, sizes: Argument, dim: int) -> list[Term]:
    axis, start, parts = x.axis(dim), 0, []
    for fake in call.result:
        parts.append(x.slice(axis, start, fake.shape[axis]))
        start = start + fake.shape[axis]
    return parts


@lowers("unbind.int unbind_copy.int")
def unbind(call: Call, x: Term, dim: int) -> list[Term]:
    return [select(call, x, dim, index) for index in range(len(call.result))]


@lowers("view.dtype")
def reinterpret(call: Call, x: Term) -> Term:
    if call.dtype.itemsize != x.dtype.itemsize or call.dtype == torch.bool:
        raise Unsupported("it changes the size of the elements, or gives bools")
    x = x.to(torch.uint8) if x.dtype == torch.bool else x
    return x.emit("bit_cast", to=type_name(call.dtype), dtype=call.dtype)


@lowers("cat")
def cat(call: Call, parts: Sequence[Term], dim: int) -> Term:
    # An empty vector may stand among tensors of any rank.
    rank = len(call.shape)
    return concat([call.term(part) for part in parts if part.rank == rank], dim % rank)


@lowers("stack")
def stack(call: Call, parts: Sequence[Term], dim: int) -> Term:
    axis = dim % len(call.shape)
    return concat([call.term(part).unsqueeze(axis) for part in parts], axis)


@lowers("flip")
def flip(call: Call, x: Term, dims: Sequence[int]) -> Term:
    for axis in map(x.axis, dims if x.rank else ()):
        x = x.slice(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers("repeat")
def repeat(call: Call, x: Term, repeats: Sequence[Size]) -> Term:
    shape = (*[1] * (len(repeats) - x.rank), *x.shape)
    x = x.reshape([n for size in shape for n in (1, size)])
    return x.broadcast([n for pair in zip(repeats, shape, strict=True) for n in pair]).reshape(
        call.shape
    )


@lowers("unfold unfold_copy")
def unfold(call: Call, x: Term, dim: int, size: Size, step: Size) -> Term:
    if x.rank == 0:
        return x
    axis, axes = x.axis(dim), x.whole()
    axes[axis] = (call.shape[axis], axis, fixed(step, "the step"))
    return x.view([*axes, (size, axis, 1)])


def _in_memory_order(
    call: Call, x: Term, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> tuple[list[int], Callable[[Term], Term]]:
    """The order of x's axes in memory, and what views a vector of its elements by these strides.
    The view must lie within a dense tensor."""
    assert call.node is not None
    source = call.node.all_input_nodes[0]
    own = source.meta["val"].stride()
    order = sorted(range(x.rank), key=lambda axis: -typical(own[axis]))
    extents, steps = (
        [x.shape[axis] for axis in order],
        [fixed(stride, "a stride") for stride in strides],
    )
    is_dense = all(
        same(extents[i], 1) or known(own[axis] == elements(extents[i + 1 :]))
        for i, axis in enumerate(order)
    )
    last = (offset or 0) + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    if (
        (offset is not None and not starts_its_storage(source))
        or not is_dense
        or not known(last < elements(x.shape))
    ):
        raise Unsupported("it may reach memory that is not its tensor's")
    axes = [(size, 0 if step else -1, step) for size, step in zip(shape, steps, strict=True)]
    return order, lambda flat: flat.view(axes, [offset or 0])


@lowers("as_strided")
def as_strided(
    call: Call, x: Term, sizes: Argument, strides: Sequence[Size], offset: Size | None
) -> Term:
    order, view = _in_memory_order(call, x, call.shape, strides, offset)
    return view(x.permute(order).reshape([elements(x.shape)]))


@lowers("as_strided_scatter", cheap=False)
def as_strided_scatter(
    call: Call, x: Term, part: Term, sizes: Argument, strides: Sequence[Size], offset: Size | None
) -> Term:
    order, view = _in_memory_order(call, x, part.shape, strides, offset)
    x, total, count = x.permute(order), elements(x.shape), elements(part.shape)
    places = view(iota(call.context, total)).reshape([count])
    written = x.reshape([total, 1]).emit("scatter", places, call.term(part).reshape([count, 1]))
    return written.reshape(x.shape).permute([order.index(axis) for axis in range(x.rank)])


def _matrices_last(x: Term, first: int, second: int) -> list[int]:
    pair = [x.axis(first), x.axis(second)]
    return [axis for axis in range(x.rank) if axis not in pair] + pair


@lowers("diagonal diagonal_copy")
def diagonal(call: Call, x: Term, offset: int, first: int, second: int) -> Term:
    x = x.permute(_matrices_last(x, first, second))
    *batch, rows, columns = x.shape
    start = offset if offset >= 0 else -offset * columns
    positions = iota(call.context, call.shape[-1]) * x.size(columns + 1) + x.size(start)
    return x.reshape([*batch, rows * columns]).take(len(batch), positions)


@lowers("diagonal_scatter")
def diagonal_scatter(call: Call, x: Term, new: Term, offset: int, first: int, second: int) -> Term:
    if is_empty(new.shape):
        return x
    order = _matrices_last(x, first, second)
    x = x.permute(order)
    rows, columns = x.positions(x.rank - 2), x.positions(x.rank - 1)
    along = (rows if offset >= 0 else columns.unsqueeze(0)).map("min", x.size(new.shape[-1] - 1))
    y = columns.equals(rows + offset).where(call.term(new).take(new.rank - 1, along), x)
    return y.permute([order.index(axis) for axis in range(x.rank)])


@lowers("tril")
def tril(call: Call, x: Term, offset: Size) -> Term:
    return (x.positions(x.rank - 1) <= x.positions(x.rank - 2) + x.size(offset)).where(x, 0)


@lowers("triu")
def triu(call: Call, x: Term, offset: Size) -> Term:
    return (x.positions(x.rank - 1) >= x.positions(x.rank - 2) + x.size(offset)).where(x, 0)


def _padded_axes(x: Term, pads: Sequence[Size]) -> list[tuple[int, Size, Size]]:
    pads = shape_of(pads)
    return [(x.rank - 1 - i, pads[2 * i], pads[2 * i + 1]) for i in range(len(pads) // 2)]


@lowers("constant_pad_nd")
def constant_pad(call: Call, x: Term, pads: Sequence[Size], value: Argument) -> Term:
    for axis, before, after in _padded_axes(x, pads):
        x = x.pad(axis, before, after, call.term(value))
    return x


@lowers("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(call: Call, x: Term, pads: Sequence[Size]) -> Term:
    for axis, before, _ in _padded_axes(x, pads):
        last = x.size(x.shape[axis] - 1)
        x = x.take(axis, last - abs(last - abs(iota(call.context, call.shape[axis], -before))))
    return x


@lowers("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(call: Call, x: Term, pads: Sequence[Size]) -> Term:
    for axis, before, _ in _padded_axes(x, pads):
        positions = iota(call.context, call.shape[axis], -before)
        x = x.take(axis, positions.map("clamp", 0, x.size(x.shape[axis] - 1)))
    return x


@lowers("slice_scatter")
def slice_scatter(
    call: Call, x: Term, new: Term, dim: int, start: Size, end: Size, step: Size
) -> Term:
    if is_empty(new.shape):
        return x
    if new.rank != x.rank:
        raise Unsupported("the new elements have another rank")
    axis = x.axis(dim)
    extent, count, new = x.shape[axis], new.shape[axis], call.term(new)
    first = 0 if start is None else _bound(start, extent)
    if is_of_state(call):
        update = of_part(call, new, torch.ops.aten.slice.Tensor)
        if update is None:
            return x
        if same(step, 1) and same(count, extent):
            return update.applied(call, x) if update.values is not new else new
        return update.in_slice(axis, first, step).applied(call, x)
    if same(step, 1) or same(count, 1):
        rest = x.slice(axis, first + count, extent - first - count)
        return concat([x.slice(axis, 0, first), new, rest], axis)
    offsets, stride = iota(call.context, extent, -first), x.size(step)
    nearest = (offsets / stride).map("clamp", 0, x.size(count - 1))
    return (nearest * stride).equals(offsets).along(axis, x.rank).where(new.take(axis, nearest), x)


@lowers("select_scatter")
def select_scatter(call: Call, x: Term, new: Term, dim: int, index: Size) -> Term:
    axis, new = x.axis(dim), call.term(new)
    index = from_start(index, x.shape[axis])
    if is_of_state(call):
        update = of_part(call, new.reshape(replaced(x.shape, axis)), torch.ops.aten.select.int)
        return update.in_selection(axis, index).applied(call, x) if update else x
    return x.positions(axis).equals(x.size(index)).where(new.reshape(replaced(x.shape, axis, 1)), x)


@lowers("slice_backward")
def slice_backward(call: Call, grad: Term, sizes: Argument, *where: Argument) -> Term:
    return slice_scatter(call, call.term(0).broadcast(call.shape), grad, *where)


@lowers("select_backward")
def select_backward(call: Call, grad: Term, sizes: Argument, dim: int, index: Size) -> Term:
    return select_scatter(call, call.term(0).broadcast(call.shape), grad, dim, index)
