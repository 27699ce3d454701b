"""The usual call: dense NumPy arrays in, new ones out, at the shapes of the call before."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dlpack import describe
from ._native import Tensor

Signature = list[tuple[np.dtype[Any], tuple[int, ...]]]


def signature_of(tensors: Sequence[Any]) -> Signature | None:
    """Their types and shapes, if all are dense arrays in native byte order."""
    if all(type(x) is np.ndarray and x.flags.c_contiguous and x.dtype.isnative for x in tensors):
        return [(x.dtype, x.shape) for x in tensors]
    return None


class ArrayCall:
    """Describes the tensors once, which would otherwise take longer than a small model's run."""

    def __init__(self, inputs: Signature, results: Sequence[NDArray[Any]]) -> None:
        self.inputs, self._outputs = inputs, [(x.dtype, x.shape) for x in results]
        described = [describe(0, dtype.name, shape) for dtype, shape in inputs + self._outputs]
        self._described = (Tensor * len(described))(*described)

    def prepare(self, inputs: Sequence[NDArray[Any]]) -> tuple[list[Any], tuple[object, ...]]:
        """New results, and the tensors as cinn_like_run takes them. They last as long as this."""
        results = [np.empty(shape, dtype) for dtype, shape in self._outputs]
        tensors = type(self._described).from_buffer_copy(self._described)
        for i, array in enumerate((*inputs, *results)):
            tensors[i].data = array.ctypes.data
        outputs = ctypes.byref(tensors, len(inputs) * ctypes.sizeof(Tensor))
        return results, (tensors, len(inputs), outputs, len(results))
