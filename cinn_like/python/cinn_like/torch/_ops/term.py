"""Tensors of a graph under construction, with the operators that lowerings are written in.

Operands broadcast, and a Python number takes the type of the tensor beside it. Nothing promotes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..._graph import Value
from .casts import to_integer
from .interface import DTYPES, Context, Unsupported
from .literals import FLOAT8S, NARROW_FLOATS, as_element, wide_type
from .sizes import (
    Shape,
    Size,
    elements,
    formula,
    joint_shape,
    replaced,
    same,
    same_shape,
    shape_of,
)

_PREDICATES = {"is_nan", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_MOVES = {
    "cast",
    "bit_cast",
    "reshape",
    "view",
    "transpose",
    "broadcast",
    "concat",
    "gather",
    "general_gather",
    "select",
}


def type_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPES:
        raise Unsupported(f"{dtype} is not one of our types")
    return DTYPES[dtype]


class Term:
    def __init__(
        self, context: Context, value: Value, dtype: torch.dtype, shape: Sequence[Size]
    ) -> None:
        self.context = context
        self.value = value
        self.dtype = dtype
        self.shape = shape_of(shape)
        self.rank = len(self.shape)

    def emit(
        self,
        op: str,
        *others: Term | float,
        gives: Sequence[Size] | None = None,
        dtype: torch.dtype | None = None,
        **fields: Any,
    ) -> Term:
        """Any op of the format, on this and the others. `gives` is the result's shape."""
        if op not in _MOVES and any(
            isinstance(x, Term) and x.dtype in FLOAT8S for x in (self, *others)
        ):
            raise Unsupported("it has arithmetic on float8")
        args = [
            x.value if isinstance(x, Term) else as_element(x, self.dtype) for x in (self, *others)
        ]
        value = self.context.graph.op(op, *args, **fields)
        return Term(
            self.context, value, dtype or self.dtype, self.shape if gives is None else gives
        )

    def _extents(self, sizes: Sequence[Size]) -> list[int | str]:
        return [self.context.extent(size) for size in shape_of(sizes)]

    def axis(self, dim: int) -> int:
        """A 0-d tensor takes the dims 0 and -1, as in PyTorch."""
        return dim % max(self.rank, 1)

    # Sources

    def constant(self, number: float, dtype: torch.dtype | None = None) -> Term:
        return constant(self.context, number, dtype or self.dtype)

    def size(self, size: Size, dtype: torch.dtype = torch.int64) -> Term:
        return extent(self.context, size).to(dtype)

    def positions(self, axis: int) -> Term:
        """Each element's coordinate on `axis`, shaped to broadcast."""
        return iota(self.context, self.shape[axis]).along(axis, self.rank)

    # Types

    def to(self, dtype: torch.dtype) -> Term:
        if dtype == self.dtype:
            return self
        # PyTorch converts a float8 through float32, in both directions.
        if torch.float32 not in (self.dtype, dtype) and {self.dtype, dtype} & {*FLOAT8S}:
            return self.rounded().to(torch.float32).to(dtype)
        if self.dtype.is_floating_point and not dtype.is_floating_point:
            x = self.rounded()
            return x.cast(dtype) if dtype == torch.bool else to_integer(x, dtype)
        return self.cast(dtype)

    def cast(self, dtype: torch.dtype) -> Term:
        """The format's own conversion, which saturates a float that an integer cannot hold."""
        return self.emit("cast", to=type_name(dtype), dtype=dtype)

    def wide(self) -> Term:
        return self.to(wide_type(self.dtype))

    def rounded(self) -> Term:
        """Without the extra precision that 16-bit arithmetic keeps, which a step would show."""
        return self.emit("cast", to=DTYPES[self.dtype]) if self.dtype in NARROW_FLOATS else self

    # Elementwise

    def map(self, op: str, *others: Term | float) -> Term:
        shape = joint_shape(self.shape, *(x.shape for x in others if isinstance(x, Term)))
        rest = [x._fitted(shape) if isinstance(x, Term) else x for x in others]
        dtype = torch.bool if op in _PREDICATES else self.dtype
        return self._fitted(shape).emit(op, *rest, gives=shape, dtype=dtype)

    def where(self, a: Term | float, b: Term | float) -> Term:
        """`a` where this is true, and `b` elsewhere. One of them is a tensor."""
        typed = a if isinstance(a, Term) else b
        assert isinstance(typed, Term)
        chosen = self.map(
            "select", *(x if isinstance(x, Term) else typed.constant(x) for x in (a, b))
        )
        return Term(self.context, chosen.value, typed.dtype, chosen.shape)

    def __add__(self, other: Term | float) -> Term:
        return self.map("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.map("sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.constant(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.map("mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.map("div", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.constant(other) / self

    def __neg__(self) -> Term:
        return self.map("neg")

    def __abs__(self) -> Term:
        return self.map("abs")

    def __invert__(self) -> Term:
        return self.map("not")

    def __and__(self, other: Term | float) -> Term:
        return self.map("and", other)

    def __or__(self, other: Term | float) -> Term:
        return self.map("or", other)

    def __xor__(self, other: Term | float) -> Term:
        return self.map("xor", other)

    def __rshift__(self, other: Term | int) -> Term:
        return self.map("shift_right", other)

    def __lt__(self, other: Term | float) -> Term:
        return self.map("less", other)

    def __le__(self, other: Term | float) -> Term:
        return self.map("less_equal", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.map("greater", other)

    def __ge__(self, other: Term | float) -> Term:
        return self.map("greater_equal", other)

    def equals(self, other: Term | float) -> Term:
        return self.map("equal", other)

    def is_infinite(self) -> Term:
        return abs(self).equals(math.inf)

    # Moving elements

    def view(self, axes: Sequence[tuple[Size, int, int]], starts: Sequence[Size] = ()) -> Term:
        """Each of the result's axes is its size, the axis that it walks along, and its step."""
        shape, sources, steps = zip(*axes, strict=True) if axes else ((), (), ())
        return self.emit(
            "view",
            gives=shape,
            shape=self._extents(shape),
            axes=list(sources) or None,
            steps=list(steps) or None,
            starts=self._extents(starts) or None,
        )

    def whole(self) -> list[tuple[Size, int, int]]:
        """The view that changes nothing."""
        return [(size, axis, 1) for axis, size in enumerate(self.shape)]

    def restated(self) -> Term:
        """With its sizes in our own formulas, after an op that works them out in others."""
        return self if all(isinstance(n, int) for n in self.shape) else self.view(self.whole())

    def _fitted(self, shape: Shape) -> Term:
        """Sizes that only a guard makes equal to those of `shape` are rewritten as these."""
        ends = shape[len(shape) - self.rank :]
        fit = [own if same(own, 1) else size for own, size in zip(self.shape, ends, strict=True)]
        if same_shape(fit, self.shape):
            return self
        return self.view([(size, axis, 1) for axis, size in enumerate(fit)])

    def broadcast(self, shape: Sequence[Size]) -> Term:
        shape = shape_of(shape)
        x = self._fitted(shape)
        if same_shape(x.shape, shape):
            return x
        return x.emit("broadcast", gives=shape, shape=self._extents(shape))

    def reshape(self, shape: Sequence[Size]) -> Term:
        shape = shape_of(shape)
        if same_shape(shape, self.shape):
            return self
        x, count, own = self, elements(shape), elements(self.shape)
        if not (same(count, own) and _is_polynomial(*shape, *self.shape)):
            # Only PyTorch may know the two counts to be equal, as n and 2*(n/2) are for an even n.
            changed = [n for n in shape if not same(n, 1)]
            if not same_shape(changed, [n for n in self.shape if not same(n, 1)]):
                x = self.emit("reshape", gives=[own], shape=[-1])
                product = "*".join(f"({size})" for size in self._extents(shape)) or 1
                x = x.emit("view", shape=[product], axes=[0], steps=[1])
        return x.emit("reshape", gives=shape, shape=self._extents(shape))

    def unsqueeze(self, axis: int) -> Term:
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def along(self, axis: int, rank: int) -> Term:
        """A vector, shaped to broadcast along one axis of `rank`."""
        return self.reshape((elements(self.shape), *[1] * (rank - axis - 1)))

    def permute(self, order: Sequence[int]) -> Term:
        if list(order) == list(range(self.rank)):
            return self
        return self.emit("transpose", gives=[self.shape[i] for i in order], axes=list(order))

    def swap(self, a: int, b: int) -> Term:
        order = list(range(self.rank))
        if order:
            order[a], order[b] = order[b], order[a]
        return self.permute(order)

    def slice(self, axis: int, start: Size, count: Size, step: int = 1) -> Term:
        if same(start, 0) and step == 1 and same(count, self.shape[axis]):
            return self
        axes = self.whole()
        axes[axis] = (count, axis, step)
        return self.view(axes, replaced((0,) * self.rank, axis, start))

    def pad(self, axis: int, before: Size, after: Size, fill: Term | float = 0) -> Term:
        """A negative count removes elements."""
        if same(before, 0) and same(after, 0):
            return self
        first, last = self._extents((before, after))
        shape = replaced(self.shape, axis, before + self.shape[axis] + after)
        return self.emit("pad", fill, gives=shape, axis=axis, before=first, after=last)

    def take(self, axis: int, indices: Term) -> Term:
        shape = replaced(self.shape, axis, *indices.shape)
        return self.emit("gather", indices, gives=shape, axis=axis)

    def take_along(self, axis: int, indices: Term) -> Term:
        return self.emit("gather_elements", indices, gives=indices.shape, axis=axis)

    def take_clamped(self, axis: int, indices: Term) -> Term:
        """As `take`, but it cannot fail: an index out of range reads the last element."""
        shape, after = replaced(self.shape, axis, *indices.shape), self.rank - axis - 1
        spread = indices.reshape([*indices.shape, *[1] * after]).broadcast(shape)
        follows = [*range(axis), -1, *range(len(shape) - after, len(shape))]
        return self.emit("general_gather", spread, gives=shape, axes=follows, clamps=True)

    def take_along_clamped(self, axis: int, indices: Term) -> Term:
        follows = [-1 if i == axis else i for i in range(self.rank)]
        return self.emit("general_gather", indices, gives=indices.shape, axes=follows, clamps=True)

    def sort(self, op: str, axis: int, count: Size, descending: bool) -> Term:
        """The first `count` elements in order for "sort", and their positions for "argsort"."""
        return self.emit(
            op,
            gives=replaced(self.shape, axis, count),
            dtype=torch.int64 if op == "argsort" else self.dtype,
            axis=axis,
            count=str(*self._extents([count])),
            descending=descending or None,
        )

    # Reductions

    def reduce(self, op: str, axes: Sequence[int], keep: bool = False) -> Term:
        """No axes means no reduction."""
        position = op in ("argmax", "argmin")
        if not axes:
            return self.constant(0, torch.int64).broadcast(self.shape) if position else self
        shape = [1 if i in axes else n for i, n in enumerate(self.shape) if keep or i not in axes]
        dtype = torch.int64 if position else self.dtype
        return self.emit(op, gives=shape, dtype=dtype, axes=list(axes), keep_dims=keep or None)

    def sum(self, axes: Sequence[int], keep: bool = False) -> Term:
        return self.reduce("sum", axes, keep)

    def mean(self, axes: Sequence[int], keep: bool = False) -> Term:
        return self.reduce("mean", axes, keep)

    def reduce_runs(self, combiner: str, firsts: Term, lengths: Term) -> Term:
        """Of a matrix: one row for each run of its rows."""
        shape = (*firsts.shape, self.shape[1])
        return self.emit("ragged_reduce", firsts, lengths, gives=shape, combiner=combiner)

    def count(self, axes: Sequence[int]) -> Size:
        return elements(self.shape[axis] for axis in axes)

    def __matmul__(self, other: Term) -> Term:
        """Of matrices, or of batches of them."""
        return self._product("matmul", other)

    def unrounded_product(self, other: Term) -> Term:
        """As `@`, but the next op gets the float32 sum of 16-bit operands, whatever the plan."""
        narrow = self.dtype in NARROW_FLOATS
        return self._product("matmul", other, sum="unrounded" if narrow else None)

    def _product(self, op: str, other: Term, **fields: Any) -> Term:
        batch = joint_shape(self.shape[:-2], other.shape[:-2])
        left = self._fitted((*batch, *self.shape[-2:]))
        right = other._fitted((*batch, self.shape[-1], other.shape[-1]))
        return left.emit(op, right, gives=(*batch, self.shape[-2], other.shape[-1]), **fields)


def _is_polynomial(*sizes: Size) -> bool:
    return all(isinstance(size, int) or formula(size).is_polynomial() for size in sizes)


def constant(context: Context, number: float, dtype: torch.dtype) -> Term:
    if dtype in FLOAT8S:
        return constant(context, number, torch.float32).to(dtype)
    value = context.graph.op("constant", type=type_name(dtype), value=as_element(number, dtype))
    return Term(context, value, dtype, ())


def extent(context: Context, size: Size) -> Term:
    """A size as an int64 scalar."""
    (size,) = shape_of([size])
    if isinstance(size, int):
        return constant(context, size, torch.int64)
    return Term(context, context.graph.op("extent", value=context.extent(size)), torch.int64, ())


def iota(context: Context, count: Size, start: Size = 0) -> Term:
    length, first = (context.extent(size) for size in shape_of((count, start)))
    return Term(
        context, context.graph.op("iota", shape=[length], start=first), torch.int64, [count]
    )


def concat(parts: Sequence[Term], axis: int) -> Term:
    first, *rest = [part for part in parts if not same(part.shape[axis], 0)] or parts[:1]
    if not rest:
        return first
    rest = [part.broadcast(replaced(first.shape, axis, part.shape[axis])) for part in rest]
    shape = replaced(first.shape, axis, sum(part.shape[axis] for part in (first, *rest)))
    return first.emit("concat", *rest, gives=shape, axis=axis)
