"""How PyTorch's strided tensors meet a program, whose own are all dense and row-major."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sympy
import torch
from torch.utils._sympy import functions

from .._graph import Graph, Value
from ._ops import DTYPES
from ._sizes import Shape, Size, shape_of, size_of

Extent = Callable[[Size], int | str]


@dataclass(frozen=True)
class Layout:
    """One tensor of a program: as PyTorch has it, and as the program declares its memory."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape
    declared: Shape


def _unless_empty(stride: Size) -> Size:
    """PyTorch writes max(1, n) into strides, which differs from n only in an empty tensor."""
    if isinstance(stride, int):
        return stride
    simple = stride.replace(
        lambda e: isinstance(e, functions.Max | sympy.Max) and len(e.args) == 2 and e.args[0] == 1,
        lambda e: e.args[1],
    )
    return size_of(sympy.expand(simple))


def memory_order(shape: Shape, strides: Shape) -> list[int] | None:
    """The axes from the slowest to the fastest, if the tensor is provably dense."""
    axes = list(range(len(shape)))
    if 0 in shape:
        return axes
    by_stride = {_unless_empty(strides[axis]): axis for axis in axes if shape[axis] != 1}
    order: list[int] = []
    step: Size = 1
    while (axis := by_stride.pop(_unless_empty(step), None)) is not None:
        order.insert(0, axis)
        step *= shape[axis]
    units = [axis for axis in axes if shape[axis] == 1]
    if len(units) + len(order) < len(axes):
        return None
    return axes if order == sorted(order) else units + order


def is_dense(tensor: torch.Tensor) -> bool:
    order = memory_order(shape_of(tensor.shape), shape_of(tensor.stride()))
    return order is not None and size_of(tensor.storage_offset()) == 0


def can_hold(memory: torch.Tensor, value: torch.Tensor) -> bool:
    """Whether the first is dense, and has the other's device, type and shape."""
    kinds = [(t.device, t.dtype, shape_of(t.shape)) for t in (memory, value)]
    order = memory_order(shape_of(memory.shape), shape_of(memory.stride()))
    return kinds[0] == kinds[1] and order is not None


def _row_major(tensor: torch.Tensor) -> Layout:
    shape = shape_of(tensor.shape)
    strides: list[Size] = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return Layout(tensor.dtype, shape, tuple(strides), shape)


def read(graph: Graph, name: str, tensor: torch.Tensor, extent: Extent) -> tuple[Value, Layout]:
    """Declares an input for the tensor's memory, and gives the tensor's value. The layout is the
    tensor's own, unless that cannot be read where it lies."""
    shape, strides = shape_of(tensor.shape), shape_of(tensor.stride())

    def declare(declared: Shape) -> tuple[Value, Layout]:
        value = graph.input(name, DTYPES[tensor.dtype], [extent(size) for size in declared])
        return value, Layout(tensor.dtype, shape, strides, declared)

    stored = tuple(1 if step == 0 and n != 0 else n for n, step in zip(shape, strides, strict=True))
    if (order := memory_order(stored, strides)) is not None:
        value, layout = declare(tuple(stored[axis] for axis in order))
        if order != sorted(order):
            value = graph.op("transpose", value, axes=[order.index(a) for a in sorted(order)])
        if stored != shape:
            value = graph.op("broadcast", value, shape=[extent(size) for size in shape])
        return value, layout

    known = torch.fx.experimental.symbolic_shapes.statically_known_true
    if all(isinstance(step, int) for step in strides) and all(known(n > 0) for n in tensor.shape):
        span = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        value, layout = declare((size_of(span),))
        axes = [0 if step else -1 for step in strides]
        extents = [extent(size) for size in shape]
        return graph.op("view", value, shape=extents, axes=axes, steps=strides, starts=[0]), layout

    return declare(shape)[0], _row_major(tensor)


def write(graph: Graph, name: str, value: Value, tensor: torch.Tensor) -> Layout:
    """Declares an output for the tensor's memory. The layout is its own, if that is dense."""
    shape, strides = shape_of(tensor.shape), shape_of(tensor.stride())
    order = memory_order(shape, strides)
    if order is not None and order != sorted(order):
        value = graph.op("transpose", value, axes=order)
    graph.output(name, value)
    if order is None:
        return _row_major(tensor)
    return Layout(tensor.dtype, shape, strides, tuple(shape[axis] for axis in order))


def copied(tensor: torch.Tensor, strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A copy with these strides. Along an axis whose stride is 0 it takes the first element."""
    copy = torch.empty_strided(tensor.shape, strides, dtype=dtype, device=tensor.device)
    distinct = tuple(slice(None if step else 1) for step in strides)
    copy[distinct].copy_(tensor[distinct])
    return copy
