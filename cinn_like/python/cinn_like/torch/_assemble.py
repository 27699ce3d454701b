"""Joins compiled regions and PyTorch's nodes into one Python function."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from ._call import Call
from ._layouts import Layout, copied
from ._partition import Region
from ._sizes import Shape, Symbol, evaluate, shape_of, symbols_in
from ._survey import Role, Survey


def assemble(
    module: fx.GraphModule,
    found: Survey,
    steps: Sequence[Region | fx.Node],
    calls: Mapping[Region, Call],
) -> Callable[[list[Any]], Any]:
    """The function empties its list of arguments, so that each is freed after its last use."""
    assembly = _Assembly(module, found)
    for step in steps:
        if isinstance(step, Region):
            assembly.add_region(step, calls[step])
        else:
            assembly.add_node(step)
    run = functools.partial(fx.GraphModule(module, assembly.graph).forward)
    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _seed_on(device: torch.device) -> torch.Tensor:
    """From the device's own generator, which also advances when a CUDA graph is replayed."""
    return torch.empty((), dtype=torch.int64, device=device).random_()


def _scalar_on(scalar: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A fill takes the value as an argument. A copy would wait, and could not be captured."""
    number = scalar.item() if isinstance(scalar, torch.Tensor) else scalar
    return torch.full((), number, dtype=dtype, device=device)


class _Assembly:
    def __init__(self, module: fx.GraphModule, found: Survey) -> None:
        self.graph = fx.Graph()
        self._found = found
        self._values: dict[fx.Node, Any] = {}
        self._symbols: dict[Symbol, fx.Node] = {}
        # The regions' results, and whether each was written over the input that it replaces.
        self._is_in_place: dict[fx.Node, bool] = {}
        # Copies of results into inputs, which wait to be made together: by device and type.
        self._copies: dict[Any, list[tuple[fx.Node, fx.Node]]] = {}
        arguments = self.graph.placeholder("arguments")
        for index, node in enumerate(module.graph.find_nodes(op="placeholder")):
            self._values[node] = self._call(operator.getitem, arguments, index)
        self.graph.call_method("clear", (arguments,))

    def add_node(self, node: fx.Node) -> None:
        operands = node.all_input_nodes
        if node.target is not torch.ops.aten.copy_.default or operands[-1] not in self._is_in_place:
            self._flush_copies()
            self.value_of(node)
            return
        changed, result = operands
        self._values[node] = self.value_of(changed)
        if not self._is_in_place[result]:
            kind = changed.meta["val"].device, changed.meta["val"].dtype
            self._copies.setdefault(kind, []).append((self._values[node], self._values[result]))

    def _flush_copies(self) -> None:
        while self._copies:
            _, pairs = self._copies.popitem()
            self._call(torch._foreach_copy_, *map(list, zip(*pairs, strict=True)))

    def value_of(self, node: fx.Node) -> Any:
        """Has PyTorch compute the node, unless it is there already."""
        if node not in self._values:
            finding = self._found.findings[node]
            if finding.role is Role.SIZE:
                size = self._evaluated(shape_of([node.meta["val"]]))
                self._values[node] = self._call(operator.getitem, size, 0)
            elif finding.device is not None and node.meta.get("val") is None:
                self._values[node] = None
            else:
                self._values[node] = self.graph.node_copy(node, self.value_of)
        return self._values[node]

    def add_region(self, region: Region, call: Call) -> None:
        self._flush_copies()
        inputs, outputs = region.lowering.inputs, region.lowering.outputs
        results = self._call(
            call.on_gpu if region.device.type == "cuda" else call.on_host,
            tuple(map(self._symbol, region.symbols)),
            *(self._input(node, layout, region.device) for node, layout in inputs.items()),
        )
        for index, (node, layout) in enumerate(outputs.items()):
            value = self._call(operator.getitem, results, index)
            strides = shape_of(node.meta["val"].stride())
            if strides != layout.strides and node not in region.updates:
                value = self._call(copied, value, self._evaluated(strides), layout.dtype)
            self._values[node] = value
            self._is_in_place[node] = index in call.overwritten

    def _call(self, function: Callable[..., Any], *args: Any) -> fx.Node:
        return self.graph.call_function(function, args)

    def _input(self, node: fx.Node | None, layout: Layout, device: torch.device) -> Any:
        if node is None:
            return self._call(_seed_on, device)
        traced = node.meta["val"]
        if not isinstance(traced, torch.Tensor) or traced.device != device:
            return self._call(_scalar_on, self.value_of(node), layout.dtype, device)
        if shape_of(traced.stride()) != layout.strides:
            return self.graph.call_method("contiguous", (self.value_of(node),))
        return self.value_of(node)

    def _symbol(self, symbol: Symbol) -> fx.Node:
        if symbol not in self._symbols:
            source = self._found.sources[symbol]
            value = self.value_of(source.node)
            if source.method is not None:
                value = self.graph.call_method(source.method, (value, source.axis))
            self._symbols[symbol] = value
        return self._symbols[symbol]

    def _evaluated(self, shape: Shape) -> fx.Node:
        def sizes(values: dict[str, int]) -> tuple[int, ...]:
            return evaluate(shape, values)

        return self._call(sizes, {s.name: self._symbol(s) for s in symbols_in(shape)})
