"""An operator-fusion compiler for GPUs and CPUs. docs/python.md is this package's manual."""

from ._compile import compile, load
from ._dlpack import Array
from ._errors import (
    Error,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
)
from ._graph import Graph, Value
from ._inspect import MismatchError, Report, bench, check, explain
from ._model import Model
from ._native import Spec
from ._native import version as _version
from ._paths import cmake_prefix_path, include_dir, runtime_library

__version__ = _version()

__all__ = [
    "Array",
    "Error",
    "Graph",
    "InvalidArgumentError",
    "MismatchError",
    "Model",
    "NotFoundError",
    "OutOfMemoryError",
    "Report",
    "Spec",
    "UnavailableError",
    "UnsupportedError",
    "Value",
    "bench",
    "check",
    "cmake_prefix_path",
    "compile",
    "explain",
    "include_dir",
    "load",
    "runtime_library",
]
