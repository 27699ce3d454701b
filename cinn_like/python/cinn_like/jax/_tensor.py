"""A value of our graph with its type, and the table from JAX's primitives to their lowerings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .._graph import Graph, Value
from .._native import DTYPES

_Function = TypeVar("_Function", bound=Callable[..., Any])

LOWERINGS: dict[str, Callable[..., Any]] = {}


class Unsupported(Exception):
    """The primitive stays with XLA. The text is the reason that a user reads."""


def lowers(names: str) -> Callable[[_Function], _Function]:
    """Enters a function for these primitives. It gets the graph, the abstract value of the first
    result, the operands and the parameters. What it returns is converted and broadcast."""

    def enter(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(names.split(), function))
        return function

    return enter


def type_name(dtype: Any) -> str:
    # XLA packs 4-bit types, and our 8-bit floats have no arithmetic.
    name = str(dtype)
    if name not in DTYPES or name.endswith("int4") or name.startswith("float8"):
        raise Unsupported(f"it has a tensor of {name}")
    return name


@dataclass(frozen=True)
class Tensor:
    graph: Graph
    value: Value
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.name

    def op(
        self, op: str, shape: Sequence[int], *others: Tensor, dtype: Any = None, **fields: Any
    ) -> Tensor:
        """Adds an op whose result has that shape, and this type unless another is given."""
        value = self.graph.op(op, self.value, *(x.value for x in others), **fields)
        return Tensor(
            self.graph, value, self.dtype if dtype is None else np.dtype(dtype), tuple(shape)
        )

    def number(self, number: float) -> Tensor:
        return constant(self.graph, np.asarray(number).astype(self.dtype))

    def map(self, op: str, *others: Tensor | float, dtype: Any = None) -> Tensor:
        tensors = [x if isinstance(x, Tensor) else self.number(x) for x in others]
        return self.op(
            op, np.broadcast_shapes(self.shape, *(x.shape for x in tensors)), *tensors, dtype=dtype
        )

    def test(self, op: str, *others: Tensor | float) -> Tensor:
        return self.map(op, *others, dtype=bool)

    def where(self, chosen: Tensor, otherwise: Tensor | float) -> Tensor:
        other = otherwise if isinstance(otherwise, Tensor) else chosen.number(otherwise)
        return self.map("select", chosen, other, dtype=chosen.dtype)

    def to(self, dtype: Any) -> Tensor:
        if np.dtype(dtype) == self.dtype:
            return self
        return self.op("cast", self.shape, dtype=dtype, to=type_name(np.dtype(dtype)))

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return self._shaped("reshape", shape)

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        return self._shaped("broadcast", shape)

    def spread(self, axes: Sequence[int], rank: int) -> Tensor:
        """Its axes go to those places, which ascend, and the other axes have the extent 1."""
        sizes = dict(zip(axes, self.shape, strict=True))
        return self.reshape([sizes.get(axis, 1) for axis in range(rank)])

    def transpose(self, order: Sequence[int]) -> Tensor:
        if list(order) == sorted(order):
            return self
        return self.op("transpose", [self.shape[axis] for axis in order], axes=order)

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> Tensor:
        if (start, count, step) == (0, self.shape[axis], 1):
            return self
        axes = range(len(self.shape))
        shape = [count if a == axis else size for a, size in enumerate(self.shape)]
        steps, starts = (
            [step if a == axis else 1 for a in axes],
            [start * (a == axis) for a in axes],
        )
        return self._with_shape("view", shape, axes=list(axes), steps=steps, starts=starts)

    def _shaped(self, op: str, shape: Sequence[int]) -> Tensor:
        return self if tuple(shape) == self.shape else self._with_shape(op, shape)

    def _with_shape(self, op: str, shape: Sequence[int], **fields: Any) -> Tensor:
        value = self.graph.op(op, self.value, shape=shape, **fields)
        return Tensor(self.graph, value, self.dtype, tuple(shape))


def constant(graph: Graph, array: np.typing.NDArray[Any]) -> Tensor:
    return Tensor(graph, graph.constant(array), array.dtype, array.shape)


def positions(graph: Graph, count: int, axis: int = 0, rank: int = 1) -> Tensor:
    """The int64 numbers from 0, along one axis."""
    return Tensor(graph, graph.op("iota", shape=[count]), np.dtype(np.int64), (count,)).spread(
        [axis], rank
    )


def others(rank: int, *listed: Sequence[int]) -> list[int]:
    """The axes that are in none of the lists."""
    return [axis for axis in range(rank) if not any(axis in axes for axes in listed)]
