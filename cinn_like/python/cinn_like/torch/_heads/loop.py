"""Runs a compiled body on each chunk of the classes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from .._sizes import evaluate, shape_of
from .axes import Fold, value
from .body import Body, End

Compiler = Callable[[fx.Graph], Callable[[list[Any]], Any]]


class Loop:
    def __init__(
        self,
        ends: Sequence[End],
        width: int,
        make_body: Callable[[int], Body],
        sizes: Sequence[torch.SymInt],
        compiler: Compiler,
    ) -> None:
        self._classes, self._width = ends[0].classes, width
        # The last chunk may be narrower.
        bodies = {n: make_body(n) for n in (width, self._classes % width) if n}
        body = bodies[width]
        self.operands = [node for node, _ in body.operands]
        self.computed = body.computed
        self._axes = [axis for _, axis in body.operands]
        self._symbols = [str(size.node.expr) for size in sizes]
        self._device = value(ends[0].node).device
        # The fake value of each end's result, and where that is in the state.
        self.results: list[Tensor] = []
        self._places: list[int] = []
        # For each tensor of the state: its layout, and its first value or the axis of its classes.
        self._state: list[tuple[Any, Any, torch.dtype, float | None, int | None]] = []
        carried = iter(body.results)
        for end, starts in zip(ends, body.carried, strict=True):
            axis = None if isinstance(end.how, Fold) else end.how
            fakes = [next(carried) for _ in starts] or [value(end.node)]
            self.results.append(fakes[0])
            self._places.append(len(self._state))
            for x, start in zip(fakes, starts or [None], strict=True):  # type: ignore[list-item]
                self._state.append((shape_of(x.shape), shape_of(x.stride()), x.dtype, start, axis))
        self._functions = {n: compiler(each.graph) for n, each in bodies.items()}

    def run(self, sizes: Sequence[int], operands: Sequence[Any]) -> list[Tensor]:
        values = dict(zip(self._symbols, sizes, strict=True))
        state, axes = [], [*self._axes]
        for shape, strides, dtype, first, axis in self._state:
            layout = evaluate(shape, values), evaluate(strides, values)
            x = torch.empty_strided(*layout, dtype=dtype, device=self._device)
            state.append(x if first is None else x.fill_(first))
            axes.append(axis)
        del x
        carried = [i for i, (*_, axis) in enumerate(self._state) if axis is None]
        classes = torch.arange(self._classes, device=self._device)
        for start in range(0, self._classes, self._width):
            width = min(self._width, self._classes - start)
            chunks = [
                x if axis is None else x.narrow(axis, start, width)
                for x, axis in zip((classes, *operands, *state), (0, *axes), strict=True)
            ]
            chunks[:0] = sizes
            for place, x in zip(carried, self._functions[width](chunks), strict=True):
                state[place] = x
        return [state[place] for place in self._places]
