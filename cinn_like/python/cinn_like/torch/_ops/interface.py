"""What the lowerings and their caller say to each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import torch
from torch import fx

from ..._graph import Graph, Value

if TYPE_CHECKING:
    from .updates import Update

DTYPES: dict[torch.dtype, str] = {
    getattr(torch, name): name
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"),
    )
}
SCALAR_DTYPES = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}


class Unsupported(Exception):
    """The op is left to PyTorch. The text is the reason that a user reads."""


@dataclass(frozen=True)
class Operand:
    """A logical tensor in a graph. It has no strides."""

    value: Value
    dtype: torch.dtype
    shape: tuple[int | torch.SymInt, ...]


class Context(Protocol):
    graph: Graph
    # Whether the node that is being lowered gives CPU tensors.
    is_on_cpu: bool
    # Whether the weights are compiled in, so that laying them out costs a run nothing.
    has_constant_weights: bool
    # What each node that is one scatter wrote into its first argument. None is nothing.
    updates: dict[fx.Node, Update | None]

    def extent(self, size: int | torch.SymInt) -> int | str:
        """The size as the graph format writes it. May raise Unsupported."""

    def scalar(self, value: torch.SymInt | torch.SymFloat | torch.SymBool) -> Value:
        """A symbolic argument of the node, in its type of SCALAR_DTYPES. May raise Unsupported."""

    def seed(self) -> Value:
        """An int64 scalar of its own for one random op, drawn afresh at each call."""
