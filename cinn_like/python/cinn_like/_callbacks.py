"""Python functions that the library calls in the middle of a run."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arguments import numpy_type
from ._dlpack import as_bits
from ._errors import InvalidArgumentError
from ._native import DTYPE_NAMES, Function, Tensor, check

# No exception can pass through the library, so it waits here for the call to end.
_pending = threading.local()


def returning_status(function: Callable[..., None]) -> Callable[..., int]:
    def call(_user: object, *arguments: object) -> int:
        try:
            function(*arguments)
        except BaseException as error:
            _pending.error = error
            return 1
        return 0

    return call


def checked_call(function: Callable[..., int], *arguments: object) -> None:
    """Calls the library, and raises what a callback has raised, or else its own failure."""
    if status := function(*arguments):
        if (error := vars(_pending).pop("error", None)) is not None:
            raise error
        check(status)


def _as_array(tensor: Tensor) -> NDArray[Any]:
    dtype, shape = numpy_type(DTYPE_NAMES[tensor.code, tensor.bits]), tensor.shape[: tensor.ndim]
    return np.empty(shape, dtype) if 0 in shape else as_bits(tensor, None).view(dtype)


def as_function(name: str, function: Callable[..., Any]) -> object:
    """`function` takes arrays of its own, and returns one or a tuple of them."""

    def call(inputs: Any, input_count: int, outputs: Any, output_count: int) -> None:
        given = function(*(_as_array(inputs[i]).copy() for i in range(input_count)))
        results = given if isinstance(given, tuple) else (given,)
        if len(results) != output_count:
            raise InvalidArgumentError(f"{name!r} gives {len(results)} values, not {output_count}")
        for i, result in enumerate(map(np.asarray, results)):
            room = _as_array(outputs[i])
            if result.shape != room.shape or not np.can_cast(result.dtype, room.dtype, "same_kind"):
                raise InvalidArgumentError(
                    f"{name!r} gives {result.dtype}{list(result.shape)}, but the model needs "
                    f"{room.dtype}{list(room.shape)}"
                )
            room[...] = result

    return Function(returning_status(call))
