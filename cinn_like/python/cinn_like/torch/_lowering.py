"""Writes nodes of a traced graph into one graph of ours."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch.utils._pytree import tree_leaves

from .._graph import Graph, Value
from . import _layouts
from ._layouts import Layout
from ._names import describe
from ._ops import DTYPES, Operand, Unsupported, lower
from ._ops.interface import SCALAR_DTYPES
from ._ops.updates import Update
from ._sizes import SCALARS, Shape, Source, Symbol, size_of, symbols_in, text_of

# Odd, and with its bits well mixed, so that the seeds of one call's random ops are far apart.
SEED_STEP = 0x1E3779B97F4A7C15


class Lowering:
    """The context of the op table. A node that has not been added becomes an input when read."""

    has_constant_weights = False

    def __init__(self, sources: Mapping[Symbol, Source]) -> None:
        self.graph = Graph()
        # A node gives a tensor or a scalar, and None stands for the random seed.
        self.inputs: dict[fx.Node | None, Layout] = {}
        self.outputs: dict[fx.Node, Layout] = {}
        self.dims: list[Symbol] = []
        self.results: dict[fx.Node | None, Any] = {}
        self.is_on_cpu = True
        self.updates: dict[fx.Node, Update | None] = {}
        self._sources = sources
        self._seeds = 0
        self._node: fx.Node | None = None

    def extent(self, size: Any) -> int | str:
        size = size_of(size)
        if isinstance(size, int):
            return size
        for symbol in sorted(size.free_symbols.difference(self.dims), key=str):
            self._source_of(symbol).declare(self.graph)
            self.dims.append(symbol)
        return text_of(size)

    def seed(self) -> Value:
        self._seeds += 1
        step = self._seeds * SEED_STEP % (1 << 63)
        return self.graph.op("xor", self._scalar_input(None, "seed", torch.int64), step)

    def scalar(self, value: torch.SymInt | torch.SymFloat | torch.SymBool) -> Value:
        """A symbolic argument of the node, as PyTorch works it out for each call."""
        assert self._node is not None
        for argument in self._node.all_input_nodes:
            if argument.meta.get("val") is value:
                return self._scalar_input(argument, argument.name, SCALAR_DTYPES[type(value)])
        raise Unsupported(f"the scalar {value} is not known to the call")

    def add(self, node: fx.Node) -> None:
        """Raises Unsupported."""
        with self.graph.named(describe(node)):
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._argument)
            self._node = node
            if node.target is operator.getitem:
                self.results[node] = operator.getitem(*args)
            else:
                results = tree_leaves(node.meta["val"])
                self.is_on_cpu = not any(getattr(x, "is_cuda", False) for x in results)
                self.results[node] = lower(self, node, args, kwargs)

    def add_constant(self, node: fx.Node, number: float) -> None:
        dtype = node.meta["val"].dtype
        value = self.graph.op("constant", name=node.name, type=DTYPES[dtype], value=number)
        self.results[node] = Operand(value, dtype, ())

    def add_input(self, node: fx.Node) -> None:
        self._argument(node)

    def add_output(self, node: fx.Node, like: fx.Node) -> None:
        """It is written with the strides of `like`."""
        with self.graph.named(describe(node)):
            value = self.results[node].value
            self.outputs[node] = _layouts.write(self.graph, node.name, value, like.meta["val"])

    def finish(self) -> list[Shape]:
        """Adds an empty input for each dimension that no other's shape gives, and lists those."""
        given = {size for layout in self.inputs.values() for size in layout.declared}
        shapes = [(symbol, 0) for symbol in self.dims if symbol not in given]
        for symbol, _ in shapes:
            self.graph.input(f"size {symbol}", "int8", [str(symbol), 0])
        return list(shapes)

    def symbols(self) -> list[Symbol]:
        """All that a call needs the values of. Raises Unsupported."""
        layouts = (*self.inputs.values(), *self.outputs.values())
        sizes = [size for layout in layouts for size in (*layout.shape, *layout.strides)]
        found = sorted(symbols_in(sizes).union(self.dims), key=str)
        for symbol in found:
            self._source_of(symbol)
        for size in sizes if found else ():
            text_of(size)
        return found

    def _source_of(self, symbol: Symbol) -> Source:
        if symbol not in self._sources:
            raise Unsupported("a size depends on the data")
        return self._sources[symbol]

    def _scalar_input(self, node: fx.Node | None, name: str, dtype: torch.dtype) -> Value:
        if node not in self.inputs:
            self.results[node] = self.graph.input(name, DTYPES[dtype])
            self.inputs[node] = Layout(dtype, (), (), ())
        value: Value = self.results[node]
        return value

    def _argument(self, node: fx.Node) -> Any:
        value = node.meta["val"]
        if isinstance(value, (*SCALARS, int, float)):
            return value
        if node not in self.results:
            read, self.inputs[node] = _layouts.read(self.graph, node.name, value, self.extent)
            self.results[node] = Operand(read, value.dtype, tuple(value.shape))
        return self.results[node]
