"""The open dimensions of an exported program, and what it has assumed of them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from .._graph import Graph, Value
from ._ops import Unsupported
from ._sizes import Symbol, size_of, text_of

_LARGEST_DIM = 1 << 40
# By the name of SymPy's class.
_REAL_OPS = {
    "Add": "add",
    "Mul": "mul",
    "FloatPow": "pow",
    "Pow": "pow",
    "FloatTrueDiv": "div",
    "IntTrueDiv": "div",
    "ToFloat": "copy",
    "OpaqueUnaryFn_sqrt": "sqrt",
}


class Dimensions:
    """Declares them in the graph, each named after its `Dim`, or else its first input and axis."""

    def __init__(
        self, graph: Graph, program: ExportedProgram, inputs: Mapping[str, torch.Tensor]
    ) -> None:
        self._graph = graph
        self._names: dict[Symbol, Symbol] = {}
        self._facts: Any = None
        for name, tensor in inputs.items():
            for axis, size in enumerate(tensor.shape):
                for symbol in getattr(size_of(size), "free_symbols", set()) - self._names.keys():
                    self._facts = size.node.shape_env  # type: ignore[attr-defined]
                    self._declare(symbol, f"{name}_{axis}", program.range_constraints.get(symbol))

    def _declare(self, symbol: Symbol, fallback: str, bounds: Any) -> None:
        sources = self._facts.var_to_sources.get(symbol, [])
        named = [self._facts.source_name_to_debug_name.get(source.name, "") for source in sources]
        name = next((n for n in named if n.isidentifier()), fallback)
        bounds = bounds or self._facts.var_to_range[symbol]
        extent = self._graph.dim(
            name,
            # Tracing takes an automatic size to be 2 or more, and PyTorch runs the result at 1 too.
            min=1 if bounds.lower == 2 and name == fallback else int(bounds.lower),
            max=int(bounds.upper) if bounds.upper < _LARGEST_DIM else None,
            hint=int(self._facts.size_hint(symbol, allow_none=True) or 0) or None,
        )
        self._names[symbol] = sympy.Symbol(extent, **symbol.assumptions0)

    def extent(self, size: Any) -> int | str:
        size = size_of(size)
        if isinstance(size, int):
            return size
        if not size.free_symbols <= self._names.keys():
            raise Unsupported("a size depends on the data")
        return text_of(size.xreplace(self._names))

    def real(self, number: Any) -> Value:
        """A formula of sizes that need not be whole, as a float64."""
        if number.is_number:
            return self._graph.op("constant", type="float64", value=float(number))
        if number.is_integer:
            return self._graph.op(
                "cast", self._graph.op("extent", value=self.extent(number)), to="float64"
            )
        if (op := _REAL_OPS.get(type(number).__name__)) is None:
            raise Unsupported(f"we cannot compute {number.xreplace(self._names)}")
        first, *rest = map(self.real, number.args)
        return (
            functools.reduce(functools.partial(self._graph.op, op), rest, first)
            if rest
            else self._graph.op(op, first)
        )

    def require_guards(self) -> None:
        """Tracing has assumed these, as by taking one side of an `if`."""
        for guard in self._facts.guards if self._facts else ():
            self.require(self._facts.replace(guard.expr))

    def require(self, condition: Any) -> None:
        if condition is not sympy.true:
            name = f"torch.export's guard {condition.xreplace(self._names)}"
            self._graph.require(name, self._slack(sympy.to_nnf(condition, simplify=False)))

    def _slack(self, condition: Any) -> str:
        """An extent that is negative where the condition fails."""
        if isinstance(condition, sympy.And | sympy.Or):
            form = "min({}, {})" if isinstance(condition, sympy.And) else "max({}, {})"
            return functools.reduce(form.format, map(self._slack, condition.args))
        if not isinstance(condition, sympy.core.relational.Relational):
            raise Unsupported(f"it assumes {condition}")
        a, b = map(self.extent, condition.args)
        over, under = f"({a}) - ({b})", f"({b}) - ({a})"
        return {
            "==": f"min({over}, {under})",
            "!=": f"max({over}, {under}) - 1",
            ">=": over,
            ">": f"{over} - 1",
            "<=": under,
            "<": f"{under} - 1",
        }[condition.rel_op]
