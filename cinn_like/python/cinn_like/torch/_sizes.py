"""PyTorch's symbolic sizes: as extents of the graph format, and as numbers during a call.

Nothing here adds a guard.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any, TypeAlias

import sympy
import torch
from torch import fx
from torch.utils._sympy import functions

from .._graph import Graph
from ._ops import Unsupported

Size: TypeAlias = "int | sympy.Expr"
Shape: TypeAlias = "tuple[Size, ...]"
Symbol: TypeAlias = sympy.Symbol

SCALARS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_LARGEST_DIM = 1 << 40
_OPERATORS = (
    (sympy.Add, " + "),
    (sympy.Mul, "*"),
    (functions.FloorDiv, "/"),
    ((sympy.Mod, functions.Mod, functions.PythonMod), "%"),
)
_FUNCTIONS = (((sympy.Max, functions.Max), "max"), ((sympy.Min, functions.Min), "min"))


def size_of(size: Any) -> Size:
    """Of an int, a SymInt or an expression. It is an int if it is known."""
    if isinstance(size, int):
        return size
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(expression) if expression.is_Integer else expression


def shape_of(sizes: Iterable[Any]) -> Shape:
    return tuple(map(size_of, sizes))


def symbols_in(sizes: Iterable[Size]) -> set[Symbol]:
    return {symbol for size in sizes if not isinstance(size, int) for symbol in size.free_symbols}


@functools.lru_cache(maxsize=4096)
def text_of(size: Size) -> str:
    """In the graph format, where division rounds down."""
    if isinstance(size, int) or size.is_Integer:
        return str(size) if size >= 0 else f"(0 - {-size})"
    if size.is_Symbol and size.is_integer:
        return str(size.name)
    if size.is_Pow and size.exp.is_Integer and size.exp > 0:
        return "(" + "*".join([text_of(size.base)] * int(size.exp)) + ")"
    if isinstance(size, functions.CeilToInt) and isinstance(size.args[0], functions.IntTrueDiv):
        dividend, divisor = size.args[0].args
        if divisor.is_positive:
            return f"({text_of(dividend + divisor - 1)}/{text_of(divisor)})"
    for kind, operator in _OPERATORS:
        if isinstance(size, kind):
            return "(" + operator.join(map(text_of, size.args)) + ")"
    for kind, name in _FUNCTIONS:
        if isinstance(size, kind):
            return functools.reduce(f"{name}({{}}, {{}})".format, map(text_of, size.args))
    raise Unsupported(f"the size {size} is not integer arithmetic")


@functools.lru_cache(maxsize=4096)
def _code_of(size: Size) -> CodeType:
    return compile(text_of(size).replace("/", "//"), "<size>", "eval")


def evaluate(shape: Shape, values: Mapping[str, int]) -> tuple[int, ...]:
    """With the symbols' values by name. SymPy's own substitution is a hundred times slower."""
    return tuple(s if isinstance(s, int) else eval(_code_of(s), {}, values) for s in shape)


@dataclass(frozen=True)
class Source:
    """Where a call finds a symbol's value: in a node, or in a size or stride of its tensor."""

    node: fx.Node
    size: torch.SymInt
    method: str | None = None
    axis: int = 0

    def declare(self, graph: Graph) -> None:
        """As a dimension, with all that the guards so far promise of it."""
        symbol, facts = self.size.node.expr, self.size.node.shape_env
        bounds = facts.var_to_range[symbol]
        if bounds.lower < 0:
            raise Unsupported(f"the integer {symbol} may be negative, so it is no size")
        multiples = (m.args[1] for m in facts.divisible if m.args[0] == symbol)
        graph.dim(
            symbol.name,
            min=int(bounds.lower),
            max=int(bounds.upper) if bounds.upper < _LARGEST_DIM else None,
            divisor=max((int(m) for m in multiples if m.is_Integer), default=None),
            hint=self.size.node.hint,
        )


def find_sources(node: fx.Node, sources: dict[Symbol, Source]) -> None:
    """Adds the symbols that this node is the first to give."""
    value = node.meta.get("val")
    offers = []
    if isinstance(value, torch.SymInt):
        offers.append(Source(node, value))
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
        for method in ("size", "stride"):
            for axis, size in enumerate(getattr(value, method)()):
                if isinstance(size, torch.SymInt):
                    offers.append(Source(node, size, method, axis))
    for offer in offers:
        if offer.size.node.expr.is_Symbol:
            sources.setdefault(offer.size.node.expr, offer)
