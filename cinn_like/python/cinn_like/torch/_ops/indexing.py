"""Ops that read at positions which a tensor gives. An index out of range fails the run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from .._names import describe
from .interface import Unsupported
from .sizes import Shape, Size, elements, is_empty, joint_shape
from .table import Argument, Call, lowers
from .term import Term, iota


def never_negative(indices: Term, extent: Size) -> Term:
    """For ops whose indices cannot count from the end, as ours can: puts those out of range."""
    indices = indices.to(torch.int64)
    return (indices < 0).where(indices.size(extent), indices)


def checked(indices: Term, extent: Size) -> Term:
    """The indices, from 0 to the extent. It is the gather that counts from the end and checks."""
    return iota(indices.context, extent).take(0, indices)


def required(call: Call, condition: Term, fault: str, integers: Term) -> Term:
    """The integers, whose use fails the run with the text of `fault` unless the condition holds."""
    assert call.node is not None
    with call.context.graph.named(f"{describe(call.node)}: {fault}"):
        return integers + checked(condition.where(integers.size(0), 2), 2)


def with_an_axis(x: Term) -> Term:
    return x if x.rank else x.reshape([1])


@lowers("embedding")
def embedding(call: Call, table: Term, indices: Term, *for_the_gradient: Argument) -> Term:
    return index_select(call, table, 0, indices)


@lowers("index_select")
def index_select(call: Call, x: Term, dim: int, indices: Term) -> Term:
    x, axis = with_an_axis(x), x.axis(dim)
    return _source(x).take(axis, never_negative(indices, x.shape[axis])).reshape(call.shape)


@lowers("gather")
def gather(call: Call, x: Term, dim: int, indices: Term, sparse_grad: bool) -> Term:
    x, axis = with_an_axis(x), x.axis(dim)
    indices = never_negative(with_an_axis(indices), x.shape[axis])
    return _source(x).take_along(axis, indices).reshape(call.shape)


@lowers("take")
def take(call: Call, x: Term, indices: Term) -> Term:
    return _source(x).reshape([elements(x.shape)]).take(0, indices)


def _source(x: Term) -> Term:
    if is_empty(x.shape):
        raise Unsupported("it indexes an empty tensor")
    return x


@dataclass(frozen=True)
class Subscript:
    """The tensors between the brackets of x[...], as one index into their axes taken together."""

    axes: list[int]
    others: list[int]
    extents: Shape
    indices: list[Term]
    # Where the indices' own axes come among the others in the result.
    place: int

    @staticmethod
    def of(x: Term, subscripts: Sequence[Term | None]) -> Subscript:
        axes = [axis for axis, index in enumerate(subscripts) if index is not None]
        indices = [index for index in subscripts if index is not None]
        if any(index.dtype in (torch.bool, torch.uint8) for index in indices):
            raise Unsupported("a mask selects a number of elements that depends on the data")
        if not axes or is_empty(extents := tuple(x.shape[axis] for axis in axes)):
            raise Unsupported("it indexes an empty axis")
        others = [axis for axis in range(x.rank) if axis not in axes]
        adjacent = axes[-1] - axes[0] + 1 == len(axes)
        return Subscript(axes, others, extents, indices, axes[0] if adjacent else 0)

    @property
    def shape(self) -> Shape:
        return joint_shape(*(index.shape for index in self.indices))

    def positions(self) -> Term:
        position = checked(self.indices[0], self.extents[0])
        for index, extent in zip(self.indices[1:], self.extents[1:], strict=True):
            position = position * position.size(extent) + checked(index, extent)
        return position


@lowers("index.Tensor _unsafe_index.Tensor")
def index(call: Call, x: Term, subscripts: Sequence[Term | None]) -> Term:
    s = Subscript.of(x, subscripts)
    if len(s.axes) == 1:
        return x.take(s.place, s.indices[0])
    x = x.permute([*s.others[: s.place], *s.axes, *s.others[s.place :]])
    merged = (*x.shape[: s.place], elements(s.extents), *x.shape[s.place + len(s.axes) :])
    return x.reshape(merged).take(s.place, s.positions())
