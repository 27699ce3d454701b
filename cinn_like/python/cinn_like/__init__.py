"""An operator-fusion compiler for GPUs and CPUs. docs/python.md is this package's manual."""

from ._errors import (
    Error,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
)
from ._graph import Graph, Value

__all__ = [
    "Error",
    "Graph",
    "InvalidArgumentError",
    "NotFoundError",
    "OutOfMemoryError",
    "UnavailableError",
    "UnsupportedError",
    "Value",
]
