"""The graph that a loop over the classes runs for one chunk of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher

from .._ops.literals import wide_type
from .._ops.products import MATMUL
from .._ops.sizes import replaced
from .axes import CLASS_AXIS, RESHAPES, SHAPED, Fold, operand_axes, value

aten = torch.ops.aten

# A node of the outer graph, and the axis of which the body gets a chunk, or None for all of it.
Operand = tuple[fx.Node, int | None]


@dataclass(frozen=True)
class End:
    """A node that reads the marked `source`, and is not marked itself."""

    node: fx.Node
    source: fx.Node
    # How it folds the classes, or the axis on which it keeps them.
    how: Fold | int

    @property
    def classes(self) -> int:
        return int(value(self.source).size(self.source.meta[CLASS_AXIS]))


class Body:
    """Its arguments are `sizes`, the chunk's classes, `operands`, and then the ends' own.

    An end that keeps the classes has its part of the result, which the body overwrites. One that
    folds them has the values in `carried`, and the body returns their next ones in the same order.
    """

    def __init__(
        self,
        ends: Sequence[End],
        is_inside: Callable[[fx.Node], bool],
        width: int,
        sizes: Sequence[torch.SymInt],
    ) -> None:
        self.graph = fx.Graph()
        self.operands: list[Operand] = []
        # The nodes of the outer graph, other than the ends, that it has a chunk of.
        self.computed: set[fx.Node] = set()
        # By end: what each carried tensor starts from. The first one is the end's result.
        self.carried: list[list[float]] = []
        self._is_inside, self._width = is_inside, width
        self._chunks: dict[Operand, fx.Node] = {}
        self._inputs: list[fx.Node] = []
        self._origin = ends[0].node
        like = value(ends[0].source)
        mode = like.fake_mode
        with mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
            for size in sizes:
                self._input("size", size)
            self._classes = self._input("classes", like.new_empty(width, dtype=torch.int64))
            parts = [self._part(end) for end in ends]
            results, copies = [], []
            for end, part in zip(ends, parts, strict=True):
                self._origin = end.node
                if isinstance(end.how, Fold):
                    results += self._folded(end.how, part)
                else:
                    self.carried.append([])
                    place = self._input("part", self._narrowed(value(end.node), end.how))
                    copies.append((place, part[0]))
            for copy in copies:
                self._emit(aten.copy_.default, *copy)
        self.graph.output(results)
        self.results = [value(node) for node in results]
        self.graph.eliminate_dead_code()

    def _input(self, name: str, fake: Any) -> fx.Node:
        node = self.graph.placeholder(f"{name}_{len(self.graph.nodes)}")
        if self._inputs:
            self._inputs[-1].append(node)
        node.meta["val"] = fake
        self._inputs.append(node)
        return node

    def _emit(self, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
        node = self.graph.call_function(op, args, kwargs)
        fakes, named = fx.node.map_arg((args, kwargs), value)
        node.meta = {key: x for key, x in self._origin.meta.items() if "stack" in key}
        node.meta["val"] = op(*fakes, **named)
        return node

    def _chunk(self, node: fx.Node, axis: int | None) -> fx.Node:
        if (node, axis) not in self._chunks:
            axes = None if axis is None or not self._is_inside(node) else operand_axes(node, axis)
            if axis is not None and axes is not None:
                found = self._computed(node, axis, axes)
                self.computed.add(node)
            else:
                self.operands.append((node, axis))
                found = self._input(node.name, self._narrowed(value(node), axis))
            self._chunks[node, axis] = found
        return self._chunks[node, axis]

    def _narrowed(self, x: Any, axis: int | None) -> Any:
        return x if axis is None else x.narrow(axis, 0, self._width)

    def _computed(self, node: fx.Node, axis: int, axes: dict[fx.Node, int | None]) -> fx.Node:
        args, kwargs = fx.node.map_arg(
            (node.args, node.kwargs), lambda x: self._chunk(x, axes.get(x))
        )
        self._origin, op = node, node.target
        if op in (aten.squeeze.dim, aten.squeeze.dims):
            # A last chunk of one class must keep its axis.
            given: Any = node.args
            dims = [given[1]] if isinstance(given[1], int) else given[1]
            op = aten.squeeze.dims
            args = (args[0], [d for d in dims if d % value(given[0]).ndim != axes[given[0]]])
        if op in (*RESHAPES[:2], *SHAPED):
            shape: Any = args[1]
            args = (args[0], list(replaced(tuple(shape), axis, self._width)), *args[2:])
        if op in RESHAPES[:2]:
            # A chunk has other strides than the whole. In a region the copy costs nothing.
            dense = self._emit(aten.clone.default, args[0], memory_format=torch.contiguous_format)
            args = (dense, *args[1:])
        found = self._emit(op, *args, **kwargs)
        if CLASS_AXIS in node.meta:
            found.meta[CLASS_AXIS] = axis
        return found

    def _part(self, end: End) -> list[fx.Node]:
        """What this chunk alone gives."""
        node, axis = end.node, end.source.meta[CLASS_AXIS]
        args: Any = node.args
        if not isinstance(end.how, Fold):
            return [self._computed(node, end.how, operand_axes(node, end.how) or {})]
        wide = wide_type(value(node).dtype)
        if node.target is aten.mm.default:
            left, right = self._chunk(args[0], 1), self._chunk(args[1], 0)
            self._origin = node
            return [self._emit(MATMUL, left, right, wide)]
        if end.how is Fold.EXP_SUM:
            x = self._chunk(args[0].args[0].args[0], axis)
            self._origin = node
            most = self._emit(aten.amax.default, x, *args[1:])
            powers = self._emit(aten.exp.default, self._emit(aten.sub.Tensor, x, most))
            return [self._emit(aten.sum.dim_IntList, powers, *args[1:], dtype=wide), most]
        x = self._chunk(end.source, axis)
        self._origin = node
        if end.how is Fold.MAX:
            return [self._emit(node.target, x, *args[1:], **node.kwargs)]
        if end.how is Fold.SUM:
            return [self._emit(node.target, x, *args[1:], **{**node.kwargs, "dtype": wide})]
        return [self._picked(x, axis, self._checked(args[2], end.classes), wide)]

    def _checked(self, index: fx.Node, classes: int) -> fx.Node:
        """An index that is in no chunk must fail the call, as it does a gather."""
        every = self._emit(aten.arange.default, classes, device=value(index).device)
        table = self._emit(aten.unsqueeze.default, every, 1)
        found = self._emit(aten.embedding.default, table, self._chunk(index, None))
        return self._emit(aten.squeeze.dim, found, -1)

    def _picked(self, x: fx.Node, axis: int, index: fx.Node, dtype: torch.dtype) -> fx.Node:
        """Zero for a row whose class is in another chunk."""
        first = self._emit(aten.select.int, self._classes, 0, 0)
        place = self._emit(aten.sub.Tensor, index, first)
        nearest = self._emit(aten.clamp.default, place, 0, self._width - 1)
        found = self._emit(aten.gather.default, x, axis, nearest)
        found = self._emit(aten._to_copy.default, found, dtype=dtype)
        return self._emit(
            aten.masked_fill.Scalar, found, self._emit(aten.ne.Tensor, place, nearest), 0
        )

    def _folded(self, how: Fold, part: Sequence[fx.Node]) -> list[fx.Node]:
        starts = {Fold.MAX: [-math.inf], Fold.EXP_SUM: [0.0, -math.inf]}.get(how, [0.0])
        self.carried.append(starts)
        old = [self._input("carried", value(x).new_empty(value(x).shape)) for x in part]
        if how is not Fold.EXP_SUM:
            op = aten.maximum.default if how is Fold.MAX else aten.add.Tensor
            return [self._emit(op, old[0], part[0])]
        most = self._emit(aten.maximum.default, old[1], part[1])
        totals = [self._rescaled(total, own, most) for total, own in (old, part)]
        return [self._emit(aten.add.Tensor, *totals), most]

    def _rescaled(self, total: fx.Node, own: fx.Node, most: fx.Node) -> fx.Node:
        """A chunk whose classes are all masked adds nothing, although its own sum is NaN."""
        factor = self._emit(aten.exp.default, self._emit(aten.sub.Tensor, own, most))
        is_masked = self._emit(aten.eq.Scalar, own, -math.inf)
        scaled = self._emit(aten.mul.Tensor, total, factor)
        return self._emit(aten.masked_fill.Scalar, scaled, is_masked, 0)
